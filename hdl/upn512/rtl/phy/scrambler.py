"""The scrambler and the descrambler (rule Y4)."""

from typing import Any

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.phy import BLOCK_BITS, CONTROL_SYNC, PAYLOAD_BITS, SCRAMBLER_TAPS

from .streams import blocks_of, filled, pulled, pushed


def key(line: Any, bits: int) -> Any:
    """What is XORed into the first `bits` of a payload. `line` starts with the scrambled one before it."""
    near, far = (line[PAYLOAD_BITS - tap :][:bits] for tap in SCRAMBLER_TAPS)
    return near ^ far


class Scrambler(wiring.Component):
    """Scrambles the payloads of `count` blocks a word. Its output register is its state.

    Members
    -------
    i, o
        The blocks. Each transfer on `o` is also one on `i`.
    """

    def __init__(self, count: int) -> None:
        super().__init__({"i": In(pulled(count * BLOCK_BITS)), "o": Out(pulled(count * BLOCK_BITS))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        ones = (1 << BLOCK_BITS) - 1 - CONTROL_SYNC
        word = Signal(len(self.o.payload), init=filled(ones, len(self.o.payload) // BLOCK_BITS))
        before, scrambled, near = word[-PAYLOAD_BITS:], [], min(SCRAMBLER_TAPS)
        for index, block in enumerate(blocks_of(self.i.payload)):
            head, payload = Signal(near, name=f"head{index}"), Signal(PAYLOAD_BITS, name=f"payload{index}")
            m.d.comb += [
                head.eq(block[2:] ^ key(before, near)),
                payload.eq(block[2:] ^ key(Cat(before, head), PAYLOAD_BITS)),
            ]
            scrambled += [block[:2], payload]
            before = payload
        m.d.comb += [self.i.ready.eq(self.o.ready), self.o.payload.eq(word)]
        with m.If(self.o.ready):
            m.d.sync += word.eq(Cat(scrambled))
        return m


class Descrambler(wiring.Component):
    """Descrambles the payloads of `count` blocks a word, within the cycle.

    Members
    -------
    i, o
        The blocks.
    """

    def __init__(self, count: int) -> None:
        super().__init__({"i": In(pushed(count * BLOCK_BITS)), "o": Out(pushed(count * BLOCK_BITS))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        before = Signal(PAYLOAD_BITS)
        with m.If(self.i.valid):
            m.d.sync += before.eq(self.i.payload[-PAYLOAD_BITS:])
        plain = []
        for block in blocks_of(self.i.payload):
            plain += [block[:2], block[2:] ^ key(Cat(before, block[2:]), PAYLOAD_BITS)]
            before = block[2:]
        m.d.comb += [self.o.payload.eq(Cat(plain)), self.o.valid.eq(self.i.valid)]
        return m
