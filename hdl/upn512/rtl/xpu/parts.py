"""Small pieces of logic that the xPU's blocks share."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream

from upn512.protocol.ethernet import Field

from ..common.ram import Ram


def stream_of(shape: Any) -> Any:
    """The signature of a stream."""
    return stream.Signature(shape)


def taken(entries: Any) -> Any:
    """High in the cycle in which a stream passes an entry."""
    return entries.valid & entries.ready


def assign(struct: Any, /, **fields: Any) -> list[Any]:
    """Statements that set fields of a struct."""
    return [struct[name].eq(value) for name, value in fields.items()]


def copy(target: Any, source: Any, *but: str) -> list[Any]:
    """Statements that set each field of a struct to the field of that name in another, if it has one."""
    names = [name for name in target.shape().members if name in source.shape().members and name not in but]
    return [target[name].eq(source[name]) for name in names]


def offer(m: Module, entries: Any) -> Any:
    """Make a stream's output a register, which empties when it is taken. Returns whether it is free."""
    with m.If(entries.ready):
        m.d.sync += entries.valid.eq(0)
    return ~entries.valid


def merge(m: Module, sink: Any, sources: Sequence[Any], name: str) -> None:
    """Pass on the first of several streams that has an entry, which it must keep. Choosing takes a cycle."""
    chosen, valid = Signal(len(sources), name=name), Cat(source.valid for source in sources)
    m.d.comb += [sink.valid.eq(chosen.any()), sink.payload.eq(sources[-1].payload)]
    for source, passes in zip(sources, chosen, strict=True):
        m.d.comb += source.ready.eq(passes & sink.ready)
        with m.If(passes):
            m.d.comb += sink.payload.eq(source.payload)
    with m.If(~sink.valid):
        m.d.sync += chosen.eq(first_of(valid))
    with m.Elif(sink.ready):
        m.d.sync += chosen.eq(0)


def first_of(members: Any) -> Any:
    """The set that holds only the lowest member of a small set."""
    return Cat(member & ~members[:index].any() for index, member in enumerate(members))


def header_of(fields: Mapping[str, Field], size: int, **values: Any) -> Any:
    """`size` bytes of a header, first byte lowest. Fields that `values` lacks are zero."""
    bits: list[Any] = [Const(0, 1)] * (8 * size)
    for name, value in values.items():
        field, value = fields[name], Value.cast(value)
        for index in range(min(field.bits, len(value))):
            byte, bit = divmod(field.shift + index, 8)
            bits[8 * (field.offset + field.size - 1 - byte) + bit] = value[index]
    return Cat(bits)


def swapped(value: Any) -> Any:
    """`value` with its bytes in the other order."""
    return Cat(value[low : low + 8] for low in reversed(range(0, len(value), 8)))


def ticker(m: Module, period: Any, name: str, restart: Any = 0) -> Any:
    """A pulse once in `period` cycles, counted from the last `restart`, and none if that is 0."""
    left, tick = Signal(len(period), name=f"{name}_left"), Signal(name=name)
    m.d.sync += [tick.eq(left == 1), left.eq(Mux((left <= 1) | restart, period, left - 1))]
    return tick


States = Iterator[None]
"""Part of a state machine: logic that is always active, a `yield`, and then states."""


@contextmanager
def state_machine(m: Module, name: str, *parts: States) -> Iterator[None]:
    """A state machine with the states of the `with` body, the first of which is initial, and of `parts`."""
    for part in parts:
        next(part)
    with m.FSM(name=name):
        yield
        for part in parts:
            next(part, None)


class Table:
    """A RAM with one working `entry`, which is filled with zeros in the `depth` cycles after reset.

    The entry at `address` can be loaded one cycle after the address has been set.
    """

    def __init__(self, m: Module, name: str, layout: data.StructLayout, address: Any) -> None:
        self._m = m
        depth = 1 << len(address)
        m.submodules[name] = ram = Ram(layout, depth)
        self.entry = Signal(layout, name=f"{name}_entry")
        self.stored = ram.read_data
        """What `load` would fetch."""
        self._store = Signal(name=f"{name}_store")
        cleared = Signal(len(address) + 1, name=f"{name}_cleared")
        with m.If(~cleared[-1]):
            m.d.sync += cleared.eq(cleared + 1)
        m.d.comb += ram.read(address)
        m.d.comb += ram.write(Mux(cleared[-1], address, cleared), self.entry, self._store | ~cleared[-1])

    def load(self) -> None:
        """Fetch the entry, within any enclosing `m.If`."""
        self._m.d.sync += self.entry.eq(self.stored)

    def store(self) -> None:
        """Write the entry back."""
        self._m.d.comb += self._store.eq(1)
