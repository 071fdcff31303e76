"""The hierarchy of an elaborated design, and the signals that cross each boundary."""

from collections.abc import Iterator
from typing import Any

from amaranth.hdl import ClockSignal, Fragment, Instance, Module, Shape, Signal, Value
from amaranth.hdl._mem import MemoryInstance
from amaranth.lib import wiring

from upn512.rtl.common.structure import flat_ports

from .assertions import find_assertions
from .names import snake_case
from .nodes import Graph, Node
from .statements import simplify, writes
from .values import Values

Signals = dict[int, Any]
"""Signals by id, in order of first use: a signal's `==` builds hardware, so it cannot be a key."""


class _Platform:
    def get_ram(self, ram: Any) -> Any:
        return Instance(
            "ram",
            p_WIDTH=Shape.cast(ram.shape).width,
            p_DEPTH=ram.depth,
            i_clk=ClockSignal(),
            i_write_enable=ram.write_enable,
            i_write_address=ram.write_address,
            i_write_data=Value.cast(ram.write_data),
            i_read_enable=ram.read_enable,
            i_read_address=ram.read_address,
            o_read_data=Value.cast(ram.read_data),
        )


class Scope:
    """One Amaranth module, which becomes one Verilog module."""

    def __init__(self, fragment: Any, path: str) -> None:
        if isinstance(fragment, MemoryInstance) or set(fragment.statements) - {"comb", "sync"}:
            raise ValueError(f"{path}: only `Ram` and the `sync` domain have a Verilog form")
        self.path = path
        origins = [origin for origin in fragment.origins or () if not isinstance(origin, Module)]
        components = [origin for origin in origins if isinstance(origin, wiring.Component)]
        self.kind = snake_case(type((components or origins)[0]).__name__) if origins else "logic"
        self.declared = [port for port in flat_ports(components[0]) if len(port[2])] if components else []

        self.graph = Graph()
        self.nodes: dict[int, Node] = {}
        """What each signal is called here. One that nothing drives keeps its initial value."""
        self.values = Values(self.graph, self.read)
        self.comb = simplify(fragment.statements.get("comb", ()), self.values)
        self.sync = simplify(fragment.statements.get("sync", ()), self.values)
        self.assertions = {
            domain: list(find_assertions(body, self.values)) for domain, body in fragment.statements.items()
        }
        self.driven: Signals = {id(write.signal): write.signal for write in writes(self.comb + self.sync)}
        self.inputs: Signals = {}
        self.outputs: Signals = {}

        self.children: list[tuple[str, Scope]] = []
        self.rams: list[tuple[str, Any]] = []
        for child, name, _ in fragment.subfragments:
            if not isinstance(child, Instance):
                scope = Scope(child, f"{path}.{name or 'unnamed'}")
                self.children.append((name or scope.kind, scope))
            elif child.type != "ram":
                raise ValueError(f"{path}: the foreign module {child.type} has no Verilog form")
            elif child.parameters["WIDTH"]:
                self.rams.append((name or "ram", child))
                for value, direction in child.ports.values():
                    self.values.need(value)
                    if direction == "o":
                        self.driven[id(value)] = value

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


def elaborate(component: Any, name: str) -> Scope:
    """Elaborate a component, and give every scope in it its inputs and outputs."""
    top = Scope(Fragment.get(component, _Platform()), name)
    drivers: dict[int, str] = dict.fromkeys(top.port_signals(wiring.In), "its parent")
    for scope in top.walk():
        for key, signal in scope.driven.items():
            if key in drivers:
                raise ValueError(f"{signal.name} is driven by both {drivers[key]} and {scope.path}")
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
    _find_ports(top, drivers)
    _drop_unused_outputs(top, set())
    return top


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
