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


def encode(word: Any) -> Any:
    """A word with check bits after each `WORD_BITS` of it."""
    bits = Value.cast(word)
    parts = (bits[low : low + WORD_BITS] for low in range(0, len(bits), WORD_BITS))
    return Cat(Cat(part, _check_bits(part)) for part in parts)


def decode(m: Module, encoded: Any, shape: Any) -> tuple[Any, Any, Any]:
    """The word of `shape` in `encoded`, and whether a part of it had one bit flipped, and whether two."""
    width, repaired, singles, doubles, low = Shape.cast(shape).width, [], [], [], 0
    for index, start in enumerate(range(0, width, WORD_BITS)):
        word = encoded[low : low + min(WORD_BITS, width - start)]
        checks, columns = _columns(len(word))
        low += len(word) + checks
        syndrome = Signal(checks, name=f"syndrome{index}")
        m.d.comb += syndrome.eq(_check_bits(word) ^ encoded[low - checks : low])
        repaired.append(word ^ Cat(syndrome == column for column in columns))
        singles.append(syndrome.xor())
        doubles.append(syndrome.any() & ~syndrome.xor())
    return Cat(repaired), Cat(singles).any(), Cat(doubles).any()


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
        encoded = encode(self.write_data)
        m.submodules.words = words = Ram(len(encoded), self.depth)
        flips = Cat(self.ecc.inject.any(), self.ecc.inject[1])
        m.d.comb += words.write(self.write_address, encoded ^ flips, self.write_enable)
        m.d.comb += words.read(self.read_address, self.read_enable)
        repaired, single, double = decode(m, words.read_data, self.shape)

        fresh = Signal()
        m.d.sync += fresh.eq(self.read_enable)
        m.d.comb += [
            self.read_data.eq(repaired),
            self.ecc.corrected.eq(fresh & single),
            self.ecc.failed.eq(fresh & double),
        ]
        return m


def join_ecc(m: Module, outer: Any, *inner: Any) -> None:
    """Pass `outer`'s injection to each of `inner`, and their events back, registered."""
    m.d.comb += [port.inject.eq(outer.inject) for port in inner]
    m.d.sync += [
        outer.corrected.eq(Cat(port.corrected for port in inner).any()),
        outer.failed.eq(Cat(port.failed for port in inner).any()),
    ]
