"""Blocks that hold nothing but instances and wires.

A switch repeats a few blocks up to 1,024 times. A `Structure` names each type of block once and
lists the connections, so it elaborates in Amaranth like any component, and the Verilog writer can
also print it directly while converting each type of block only once.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from amaranth.hdl import Array, Cat, ClockDomain, ClockSignal, Const, DomainRenamer, Module, Signal, Value
from amaranth.lib import wiring


@dataclass(frozen=True)
class Pin:
    """An output of an instance, or with no instance an input of the structure. `name` is flattened."""

    instance: str | None
    name: str
    width: int


@dataclass(frozen=True)
class Constant:
    """A fixed value."""

    value: int
    width: int


@dataclass(frozen=True)
class Bits:
    """`width` bits of a pin or a bus, from bit `low`."""

    source: "Pin | Bus"
    low: int
    width: int


@dataclass(frozen=True, eq=False)
class Bus:
    """A named concatenation, first part in the low bits."""

    name: str
    parts: tuple["Net", ...]

    @property
    def width(self) -> int:
        return sum(part.width for part in self.parts)


@dataclass(frozen=True, eq=False)
class Table:
    """A named array of equally wide nets."""

    name: str
    entries: tuple["Net", ...]


@dataclass(frozen=True)
class Lookup:
    """The entry of `table` at `index`. The index is in range whenever the value is used."""

    table: Table
    index: Pin

    @property
    def width(self) -> int:
        return self.table.entries[0].width


Net = Pin | Constant | Bits | Bus | Lookup


def planes(name: str, pins: Sequence[Pin], low: int = 0, bits: int | None = None) -> Bus:
    """Transpose one pin of several blocks: for each of the chosen bits, the blocks that have it high."""
    chosen = range(low, pins[0].width if bits is None else low + bits)
    return Bus(name, tuple(Bits(pin, bit, 1) for bit in chosen for pin in pins))


def flat_ports(component: Any) -> Iterator[tuple[str, Any, Any]]:
    """Each port of a component as (name joined by underscores, flow, plain value)."""
    for path, member, value in component.signature.flatten(component):
        yield "_".join(map(str, path)), member.flow, Value.cast(value)


class BlockType:
    """A type of block: `build` makes one, and every one that it makes is the same."""

    def __init__(self, name: str, build: Callable[[], Any]) -> None:
        self.name = name
        self.build = build
        sample = build()
        sample._MustUse__silence = True  # the sample only lends its port list
        ports = list(flat_ports(sample))
        self.inputs = {port: len(value) for port, flow, value in ports if flow == wiring.In}
        self.outputs = {port: len(value) for port, flow, value in ports if flow == wiring.Out}


class Instance:
    """One block in a structure. `instance[name]` is an output; assign to `instance[name]` for an input."""

    def __init__(self, name: str, block_type: BlockType) -> None:
        self.name = name
        self.block_type = block_type
        self.inputs: dict[str, Net] = {}
        self.reset: Pin | None = None
        """What resets the block, if not the structure's own reset."""

    def __getitem__(self, port: str) -> Pin:
        return Pin(self.name, port, self.block_type.outputs[port])

    def __setitem__(self, port: str, net: Net) -> None:
        if net.width != self.block_type.inputs[port]:
            raise ValueError(f"{self.name}.{port} has {self.block_type.inputs[port]} bits, not {net.width}")
        self.inputs[port] = net


class Structure(wiring.Component):
    """A component described by `instances` and by `outputs`, the nets that drive its own outputs."""

    def __init__(self, members: Mapping[str, Any]) -> None:
        super().__init__(dict(members))
        self.instances: list[Instance] = []
        self.outputs: dict[str, Net] = {}
        self._widths = {name: len(value) for name, _, value in flat_ports(self)}

    def input(self, name: str) -> Pin:
        """One of the structure's own inputs."""
        return Pin(None, name, self._widths[name])

    def add(self, name: str, block_type: BlockType) -> Instance:
        """Add an instance."""
        self.instances.append(Instance(name, block_type))
        return self.instances[-1]

    def add_each(self, name: str, block_type: BlockType, count: int) -> Sequence[Instance]:
        """Add `count` instances, numbered from 0."""
        return [self.add(f"{name}{index}", block_type) for index in range(count)]

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        pins: dict[tuple[str | None, str], Any] = {(None, name): value for name, _, value in flat_ports(self)}
        domains: dict[Pin, Any] = {}
        for instance in self.instances:
            if missing := instance.block_type.inputs.keys() - instance.inputs.keys():
                raise ValueError(f"{instance.name} has unconnected inputs: {', '.join(sorted(missing))}")
            block = instance.block_type.build()
            pins.update({(instance.name, name): value for name, _, value in flat_ports(block)})
            if instance.reset and instance.reset not in domains:
                domains[instance.reset] = ClockDomain(f"reset_by_{instance.reset.instance}", local=True)
                m.domains += domains[instance.reset]
            m.submodules[instance.name] = (
                DomainRenamer(domains[instance.reset].name)(block) if instance.reset else block
            )
        buses: dict[Bus, Any] = {}

        def value_of(net: Net) -> Any:
            match net:
                case Pin():
                    return pins[net.instance, net.name]
                case Constant():
                    return Const(net.value, net.width)
                case Bits():
                    return value_of(net.source)[net.low : net.low + net.width]
                case Lookup():
                    return Array(map(value_of, net.table.entries))[value_of(net.index)]
                case Bus():
                    if net not in buses:
                        buses[net] = Signal(net.width, name=net.name)
                        m.d.comb += buses[net].eq(Cat(map(value_of, net.parts)))
                    return buses[net]

        for instance in self.instances:
            m.d.comb += [pins[instance.name, port].eq(value_of(net)) for port, net in instance.inputs.items()]
        for reset, domain in domains.items():
            m.d.comb += [domain.clk.eq(ClockSignal()), domain.rst.eq(value_of(reset))]
        m.d.comb += [pins[None, port].eq(value_of(net)) for port, net in self.outputs.items()]
        return m
