"""The hierarchy of an elaborated design, and the signals that cross each boundary."""

from collections.abc import Iterator
from typing import Any

from amaranth.hdl import Fragment, Instance, Module, Shape, Signal
from amaranth.hdl._ir import RequirePosedge
from amaranth.hdl._mem import MemoryInstance
from amaranth.hdl._xfrm import TransformedElaboratable
from amaranth.lib import wiring

from upn512.rtl.common.structure import flat_ports

from .assertions import find_assertions
from .cells import Cell, Platform, foreign_cell, is_ram, ram_cell
from .domains import Domains, signals_of
from .errors import DesignError, Unsupported, within
from .memories import memory_cell
from .names import identifier, snake_case
from .nodes import Graph, Node
from .statements import Statement, simplify, writes
from .values import Values

Signals = dict[int, Any]
"""Signals by id, in order of first use: a signal's `==` builds hardware, so it cannot be a key."""

_OUTSIDE = "its parent"


class Scope:
    """One Amaranth module, which becomes one Verilog module."""

    def __init__(self, fragment: Any, path: str, domains: Domains, own: bool = False) -> None:
        self.path = path
        self.domains = domains.inside(fragment)
        origins = [o for o in fragment.origins or () if not isinstance(o, Module | TransformedElaboratable)]
        self.component = next((origin for origin in origins if isinstance(origin, wiring.Component)), None)
        self.block = self.component if self.component is not None else next(iter(origins), None)
        """The object that was elaborated, unless it is a bare `Module`."""
        self.kind = snake_case(type(self.block).__name__) if origins else "logic"
        module = type(self.block).__module__
        self.own = own if not origins or module.startswith("amaranth.lib.") else module.startswith("upn512.")
        """Whether it is one of the project's blocks, or a part of the library inside one."""
        ports = flat_ports(self.component) if self.component is not None else ()
        self.declared = [port for port in ports if len(port[2])]

        self.graph = Graph()
        self.nodes: dict[int, Node] = {}
        """What each signal is called here. One that nothing drives keeps its initial value."""
        self.values = Values(self.graph, self.read, self.domains.resolve)
        self.comb: list[Statement] = simplify(fragment.statements.get("comb", ()), self.values)
        clocked = {domain: body for domain, body in fragment.statements.items() if domain != "comb"}
        self.clocked = {domain: simplify(body, self.values) for domain, body in clocked.items()}
        self.assertions = {
            domain: list(find_assertions(body, self.values)) for domain, body in fragment.statements.items()
        }
        for signal in (signal for domain in clocked for signal in signals_of(self.domains[domain])):
            self.values.need(signal)
        self.driven: Signals = {id(write.signal): write.signal for write in writes(self.statements)}
        self.inputs: Signals = {}
        self.outputs: Signals = {}
        self.pins: Signals = {}
        """The top's inputs that are the clocks and resets of domains other than `sync`."""

        self.children: list[tuple[str, Scope]] = []
        self.cells: list[Cell] = []
        self.from_cells: set[int] = set()
        for child, name, _ in fragment.subfragments:
            self._add_submodule(child, name)

    @property
    def statements(self) -> list[Statement]:
        """Those of all domains."""
        return [statement for body in (self.comb, *self.clocked.values()) for statement in body]

    def read(self, signal: Any) -> Node:
        return self.nodes.get(id(signal)) or self.graph.const(signal.init, len(signal))

    def walk(self) -> Iterator["Scope"]:
        """This scope and all below it, parents first."""
        yield self
        for _, child in self.children:
            yield from child.walk()

    def port_signals(self, flow: Any = None) -> Signals:
        """The signals of the signature, or those of one direction."""
        ports = (value for _, direction, value in self.declared if flow in (None, direction))
        return {id(value): value for value in ports if isinstance(value, Signal)}

    def _add_submodule(self, child: Any, name: str | None) -> None:
        if type(child) is Fragment:
            with within(path := f"{self.path}.{name or 'unnamed'}"):
                scope = Scope(child, path, self.domains, self.own)
            self.children.append((name or scope.kind, scope))
        elif isinstance(child, Instance):
            self._add_cell(foreign_cell(name, child))
        elif isinstance(child, MemoryInstance):
            if not (Shape.cast(child._data.shape).width and child._data.depth and child._read_ports):
                return
            if is_ram(child):
                self._add_cell(ram_cell(name or "ram", child, self.domains))
            else:
                self._add_cell(memory_cell(name or "memory", child, self.domains, own=self.own))
        elif not isinstance(child, RequirePosedge):
            raise Unsupported(type(child).__name__)
        elif self.domains[child._domain].clk_edge != "pos":
            raise DesignError(f"the domain {child._domain} must have a rising edge here")

    def _add_cell(self, cell: Cell) -> None:
        self.cells.append(cell)
        for value in cell.inputs.values():
            self.values.need(value)
        for port, target in cell.outputs.items():
            signal = self.domains.resolve(target)
            if not isinstance(signal, Signal):
                signal = Signal(len(target), name=f"{cell.name}_{port}")
                self._join(target, signal, cell)
            elif id(signal) in self.driven:
                raise DesignError(f"{signal.name} is driven by both {cell.name} and something else")
            cell.outputs[port] = self.driven[id(signal)] = signal
            self.from_cells.add(id(signal))
            self.values.need(signal)

    def _join(self, target: Any, output: Any, cell: Cell) -> None:
        """Let a cell's output drive slices of signals."""
        statements = simplify([target.eq(output)], self.values)
        for write in writes(statements):
            others = (other for other in writes(self.statements) if other.signal is write.signal)
            if id(write.signal) in self.from_cells or any(other.mask & write.mask for other in others):
                raise DesignError(f"{write.signal.name} is driven by both {cell.name} and something else")
            self.driven[id(write.signal)] = write.signal
        self.comb += statements


def elaborate(component: Any, name: str, *, in_structure: bool = False) -> Scope:
    """Elaborate a component, and give every scope in it its inputs and outputs."""
    with within(name):
        fragment = Fragment.get(component, Platform())
        if type(fragment) is not Fragment:
            wrapper = Fragment()
            wrapper.add_subfragment(fragment)
            fragment, wrapper.origins = wrapper, fragment.origins[:1]
        _share_domains(fragment, name, in_structure)
        top = Scope(fragment, name, Domains({}, {}))
        drivers = _find_drivers(top)
        _find_pins(top, drivers, in_structure)
    _find_ports(top, drivers)
    top.inputs |= top.pins
    _drop_unused_outputs(top, set())
    return top


def _share_domains(fragment: Any, name: str, in_structure: bool) -> None:
    """Make the domains that are not local known to the whole design, as Amaranth does."""
    try:
        fragment._propagate_domains_up((name,))
    except AssertionError:
        raise DesignError("a module and its submodule define one domain, which is not local") from None
    for domain in fragment.domains.values():
        if in_structure and not domain.local:
            raise Unsupported(f"the domain {domain.name}, which is not local to its block of a Structure,")


def _find_drivers(top: Scope) -> dict[int, str]:
    """The path of the scope that drives each signal."""
    external = (signal for domain in top.domains.external.values() for signal in signals_of(domain))
    drivers: dict[int, str] = dict.fromkeys((*top.port_signals(wiring.In), *map(id, external)), _OUTSIDE)
    for scope in top.walk():
        for key, signal in scope.driven.items():
            if key in drivers:
                raise DesignError(f"{signal.name} is driven by both {drivers[key]} and {scope.path}")
            drivers[key] = scope.path
    # A port that nothing drives is tied off on its driver's side, so that a module does not depend on
    # how it is used.
    for scope in top.walk():
        for ports in (
            scope.port_signals(wiring.Out),
            *(c.port_signals(wiring.In) for _, c in scope.children),
        ):
            scope.driven |= {key: signal for key, signal in ports.items() if key not in drivers}
            drivers |= dict.fromkeys(ports, scope.path)
    return drivers


def _find_pins(top: Scope, drivers: dict[int, str], in_structure: bool) -> None:
    """Take the top's domains from pins, unless the design drives their clocks.

    Those of `sync` are the `clk` and `rst` that every module has. Any other is a signal like the rest.
    """
    defined = top.domains.defined if not in_structure else {}
    idle = {name: domain for name, domain in defined.items() if id(domain.clk) not in drivers}
    for name, domain in sorted((top.domains.external | idle).items()):
        for pin, signal in zip(("clk", "rst"), signals_of(domain), strict=False):
            if drivers.setdefault(id(signal), _OUTSIDE) != _OUTSIDE or id(signal) in top.port_signals():
                continue
            if name != "sync":
                top.pins[id(signal)] = signal
                continue
            del drivers[id(signal)]
            for scope in top.walk():
                scope.nodes[id(signal)] = scope.graph.wire(pin, 1)
    pins = {"clk", "rst", *(identifier(signal.name) for signal in top.pins.values())}
    if taken := pins.intersection(identifier(name) for name, _, _ in top.declared):
        raise Unsupported(f"a port named {min(taken)}, as a domain's pin is,")


def _find_ports(scope: Scope, drivers: dict[int, str]) -> None:
    used = scope.port_signals() | scope.values.signals
    scope.outputs = dict(scope.driven)
    for _, child in scope.children:
        _find_ports(child, drivers)
        used |= child.inputs
        scope.outputs |= child.outputs
    scope.inputs = {
        key: signal for key, signal in used.items() if key in drivers and key not in scope.outputs
    }


def _drop_unused_outputs(scope: Scope, wanted: set[int]) -> None:
    declared = scope.port_signals()
    scope.outputs = {key: signal for key, signal in scope.outputs.items() if key in wanted or key in declared}
    used = {*scope.outputs, *scope.values.signals}.union(*(child.inputs for _, child in scope.children))
    for _, child in scope.children:
        _drop_unused_outputs(child, used)
