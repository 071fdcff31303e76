"""The base of every bench's environment."""

from typing import Any

from cocotb.clock import Clock
from pyuvm import uvm_env

from upn512.rtl.common.reset import RESET_STAGES

from .context import PERIOD_PS, Context
from .part import Part

__all__ = ["PERIOD_PS", "Context", "Environment", "Part"]


class Environment(Part, uvm_env):
    """Drives its context's clock and reset."""

    reset_tree = False
    """Whether the design delays its reset through a tree when it has tiles."""

    def __init__(self, name: str, parent: Any) -> None:
        super().__init__(name, parent)
        self.context.follows_reset = False

    async def run_phase(self) -> None:
        clock = self.context.pins[self.context.clock]
        clock.park()
        Clock(clock.handle, PERIOD_PS, "ps", impl="gpi").start(start_high=False)

    async def start(self) -> None:
        """Bring the design to the state in which every test of this bench begins."""
        await self.reset()

    async def finish(self) -> None:
        """The checks that follow every test's body."""

    async def reset(self, cycles: int = 1) -> None:
        """Reset the design and every part."""
        stages = RESET_STAGES if self.reset_tree and self.config.tile_ports else 0
        self._drive_reset(asserted=True)
        self.context.enter_reset()
        await self.cycles(cycles + stages)
        self._drive_reset(asserted=False)
        if stages:
            await self.cycles(stages)
        self.context.in_reset = False

    def _drive_reset(self, *, asserted: bool) -> None:
        context = self.context
        if context.reset is not None:
            context.pins[context.reset].drive(context.reset_level == asserted)

    def check_phase(self) -> None:
        self.context.check()
