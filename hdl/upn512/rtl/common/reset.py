"""The stages of a reset tree."""

from collections.abc import Iterable
from typing import Any

from amaranth.hdl import Module, ResetSignal, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import Out

from .assertions import assume_power_up
from .structure import BlockType, Instance, Structure

RESET_STAGES = 3
"""The cycles by which a tiled switch delays its reset. Blocks that talk to each other all get the same."""


class ResetStage(wiring.Component):
    """A register in the reset tree.

    Members
    -------
    o
        This block's own reset, a cycle later.
    """

    def __init__(self) -> None:
        super().__init__({"o": Out(1)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        late = Signal(init=1, reset_less=True)
        assume_power_up(late)  # or the blocks behind it would assert before the reset has reached them
        m.d.sync += late.eq(ResetSignal())
        m.d.comb += self.o.eq(late)
        return m


_STAGE = BlockType("reset_stage", ResetStage)


def add_reset_stage(structure: Structure, name: str, blocks: Iterable[Instance]) -> Instance:
    """Add a stage that resets `blocks`, which may be further stages."""
    stage = structure.add(name, _STAGE)
    for block in blocks:
        block.reset = stage["o"]
    return stage
