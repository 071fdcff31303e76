"""The streams between the parts of the PHY."""

from typing import Any

from amaranth.hdl import Cat, Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.phy import BLOCK_BITS, CONTROL_SYNC


def pushed(bits: Any) -> wiring.Signature:
    """A stream that never waits."""
    return wiring.Signature({"payload": Out(bits), "valid": Out(1)})


def pulled(bits: Any) -> wiring.Signature:
    """A stream that always has a word."""
    return wiring.Signature({"payload": Out(bits), "ready": In(1)})


def feed(m: Module, source: Any, sink: Any) -> None:
    """Connect a `pulled` stream to an ordinary one."""
    m.d.comb += [sink.payload.eq(source.payload), sink.valid.eq(1), source.ready.eq(sink.ready)]


def blocks_of(word: Any) -> list[Any]:
    """The 66-bit blocks of a word, in sending order."""
    return [word[low : low + BLOCK_BITS] for low in range(0, len(word), BLOCK_BITS)]


def filled(block: int, count: int) -> int:
    """A word of equal blocks."""
    return sum(block << BLOCK_BITS * index for index in range(count))


def has_type(block: Any, *types: int) -> Any:
    """Whether a block is a control block of one of these types."""
    return block[:10].matches(*(CONTROL_SYNC | block_type << 2 for block_type in types))


def bad_syncs(word: Any) -> Any:
    """A bit for each block of a word, set if its sync bits are equal."""
    return Cat(block[0] == block[1] for block in blocks_of(word))
