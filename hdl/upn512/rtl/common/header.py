"""Reading the headers of a frame stream."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Signal
from amaranth.lib import data

from upn512.protocol import SwitchConfig
from upn512.protocol.ethernet import Field
from upn512.protocol.shim import FIELDS, HEADER_BYTES, MAX_LISTED

from .bitsets import gate, one_hot
from .pipeline import flop, latch_on


def fields_layout(names: tuple[str, ...]) -> data.StructLayout:
    """A struct of these header fields."""
    return data.StructLayout({name: FIELDS[name].bits for name in names})


def field_bits(frame: Any, field: Field) -> Any:
    """The bits of `field` in a vector that holds a frame, first byte lowest."""
    octets = [frame[8 * index : 8 * index + 8] for index in range(field.offset, field.offset + field.size)]
    return Cat(reversed(octets))[field.shift : field.shift + field.bits]


class HeaderReader:
    """Collects the header and the list of ports of each frame in the stream `beat`.

    One cycle after a beat, `at[k]` says that it was beat k of its frame, and `field` gives what has
    arrived so far. One cycle later still, `listed_ports` holds the list so far, and `unknown_port`
    whether it names a port that does not exist. All stay until the next frame overwrites them.
    """

    def __init__(self, m: Module, config: SwitchConfig, beat: Any, previous: Any) -> None:
        """`previous` is the data of `beat`, one cycle later."""
        size = config.beat_bytes
        arriving = [beat.valid & beat.first]
        for index in range(1, (HEADER_BYTES + 2 * MAX_LISTED - 1) // size + 1):
            arriving.append(flop(m, arriving[-1] & ~beat.last, f"arriving{index}"))
        self.at = flop(m, Cat(arriving), "at_beat")
        self._header = Cat(
            latch_on(m, arriving[low // size], beat.data[: 8 * min(size, HEADER_BYTES - low)], f"header{low}")
            for low in range(0, HEADER_BYTES, size)
        )
        self._m = m
        self._fields: dict[str, Any] = {}
        self.listed_ports = Signal(config.xpus, reset_less=True)
        self.unknown_port = Signal(reset_less=True)
        self._collect_list(config, self._entries_in_use(config, beat, arriving), previous)

    def field(self, name: str) -> Any:
        """A field of `FIELDS`."""
        if name not in self._fields:
            self._fields[name] = Signal(FIELDS[name].bits, name=f"header_{name}")
            self._m.d.comb += self._fields[name].eq(field_bits(self._header, FIELDS[name]))
        return self._fields[name]

    def _entries_in_use(self, config: SwitchConfig, beat: Any, arriving: list[Any]) -> dict[int, Any]:
        """For each byte of a beat: whether an entry of the list starts there in the previous beat."""
        size, length = config.beat_bytes, FIELDS["listed"]
        length_index = length.offset // size
        in_this_beat = field_bits(Cat(Const(0, 8 * size * length_index), beat.data), length)
        in_use: dict[int, Any] = {}
        for entry in range(MAX_LISTED):
            index, byte = divmod(HEADER_BYTES + 2 * entry, size)
            listed = in_this_beat if index == length_index else self.field("listed")
            in_use[byte] = in_use.get(byte, 0) | (arriving[index] & (listed > entry))
        return {byte: flop(self._m, used, f"entry_at{byte}") for byte, used in in_use.items()}

    def _collect_list(self, config: SwitchConfig, in_use: dict[int, Any], previous: Any) -> None:
        first = HEADER_BYTES // config.beat_bytes
        ports, unknown = gate(~self.at[first], self.listed_ports), ~self.at[first] & self.unknown_port
        for byte, used in in_use.items():
            port = field_bits(previous, Field(byte, 2, 0, 16, "An entry of the list"))
            ports |= gate(used, one_hot(port, config.xpus))
            unknown |= used & (port >= Const(config.xpus, 16))
        with self._m.If(self.at[first:].any()):
            self._m.d.sync += [self.listed_ports.eq(ports), self.unknown_port.eq(unknown)]
