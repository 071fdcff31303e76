"""A RAM for payload, with optional SECDED."""

from typing import Any

from amaranth.hdl import Cat, Module, Shape, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from .ram import Ram

WORD_BITS = 128
"""The most data bits under one set of check bits."""


class Ecc(wiring.Signature):
    """Error injection and error events, seen from the block that holds the RAMs.

    Members
    -------
    inject
        Flip this many bits (1 or 2) in every word that is written.
    corrected
        A pulse: one flipped bit was corrected.
    failed
        A pulse: two flipped bits were found.
    """

    def __init__(self) -> None:
        super().__init__({"inject": In(2), "corrected": Out(1), "failed": Out(1)})


EccSignature = Ecc()


def _columns(bits: int) -> tuple[int, list[int]]:
    """A Hsiao code: the number of check bits, and an odd-weight check pattern for each data bit."""
    checks = 3
    while 2 ** (checks - 1) - checks < bits:
        checks += 1
    odd = [value for value in range(2**checks) if value.bit_count() % 2 and value.bit_count() > 1]
    return checks, sorted(odd, key=int.bit_count)[:bits]


def _check_bits(word: Any) -> Any:
    checks, columns = _columns(len(word))
    masks = (sum((column >> row & 1) << bit for bit, column in enumerate(columns)) for row in range(checks))
    return Cat((word & mask).xor() for mask in masks)


class DataRam(Ram):
    """A `Ram` that, with `ecc`, corrects one flipped bit in a word and detects two.

    The latency stays one cycle. `ecc.corrected` and `ecc.failed` pulse in the cycle after a read, so
    raise `read_enable` only for words that were written. Without `ecc` they stay low.
    """

    def __init__(self, shape: Any, depth: int, *, ecc: bool) -> None:
        super().__init__(shape, depth)
        self.protected = ecc
        self.ecc = EccSignature.create(path=("ecc",))

    def elaborate(self, platform: Any) -> Any:
        if not self.protected:
            return super().elaborate(platform)
        m = Module()
        written = Value.cast(self.write_data)
        width = Shape.cast(self.shape).width
        parts = [written[low : low + WORD_BITS] for low in range(0, width, WORD_BITS)]
        encoded = Cat(Cat(part, _check_bits(part)) for part in parts)
        m.submodules.words = words = Ram(len(encoded), self.depth)
        flips = Cat(self.ecc.inject.any(), self.ecc.inject[1])
        m.d.comb += words.write(self.write_address, encoded ^ flips, self.write_enable)
        m.d.comb += words.read(self.read_address, self.read_enable)

        repaired, singles, doubles, low = [], [], [], 0
        for index, part in enumerate(parts):
            checks, columns = _columns(len(part))
            word = words.read_data[low : low + len(part)]
            low += len(part) + checks
            syndrome = Signal(checks, name=f"syndrome{index}")
            m.d.comb += syndrome.eq(_check_bits(word) ^ words.read_data[low - checks : low])
            repaired.append(word ^ Cat(syndrome == column for column in columns))
            singles.append(syndrome.xor())
            doubles.append(syndrome.any() & ~syndrome.xor())

        fresh = Signal()
        m.d.sync += fresh.eq(self.read_enable)
        m.d.comb += [
            self.read_data.eq(Cat(repaired)),
            self.ecc.corrected.eq(fresh & Cat(singles).any()),
            self.ecc.failed.eq(fresh & Cat(doubles).any()),
        ]
        return m


def join_ecc(m: Module, outer: Any, *inner: Any) -> None:
    """Pass `outer`'s injection to each of `inner`, and their events back, registered."""
    m.d.comb += [port.inject.eq(outer.inject) for port in inner]
    m.d.sync += [
        outer.corrected.eq(Cat(port.corrected for port in inner).any()),
        outer.failed.eq(Cat(port.failed for port in inner).any()),
    ]
