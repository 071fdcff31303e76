"""One clock domain of one test, and the loop that samples and drives all its components."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Protocol

import cocotb
from cocotb.triggers import Event, RisingEdge

from upn512.protocol import SwitchConfig

from .checks import Failure
from .pins import Pins

PERIOD_PS = 6400
_WAITS_SHOWN = 12


class Clocked(Protocol):
    """What the loop needs of a component. `Part` says what each method means."""

    def restart(self) -> None: ...
    def hook(self, name: str) -> Callable[[], None] | None: ...
    def waits(self) -> Iterable[str]: ...


@dataclass(eq=False)
class Context:
    """The design, its clock and reset, and what the test has counted.

    Components find it in the ConfigDB under `context`. A design with several clocks has one for each.
    """

    dut: Any
    config: SwitchConfig = field(default_factory=SwitchConfig)
    """Gives the agents their width, largest frame and credits."""
    seed: int = field(default_factory=lambda: cocotb.RANDOM_SEED)
    _: KW_ONLY
    clock: str = "clk"
    reset: str | None = "rst"
    reset_level: int = 1
    """The value of the reset pin while it is asserted."""
    cycle_limit: float = math.inf
    cycle: int = field(default=0, init=False)
    """Rising edges since the test began."""
    comparisons: int = field(default=0, init=False)
    bins: Counter[str] = field(default_factory=Counter, init=False)
    figures: dict[str, object] = field(default_factory=dict, init=False)
    failure: Exception | None = field(default=None, init=False)
    """What stopped the loop. cocotb tells the test only that it was cancelled."""

    def __post_init__(self) -> None:
        self.pins = Pins(self.dut)
        self._edge = RisingEdge(self.pins[self.clock].handle)
        self._reset = None if self.reset is None else self.pins[self.reset].handle
        self.parts: list[Clocked] = []
        self.in_reset = True
        self.follows_reset = True
        """Whether the loop watches the reset pin. An `Environment` drives the pin, so it clears this."""
        self._waiters: list[tuple[Callable[[], object], Event]] = []

    def start(self, parts: Iterable[Clocked]) -> None:
        """Start the loop. One coroutine that calls every part is several times faster than one for each."""
        self.parts = list(parts)
        if self.follows_reset:
            self.enter_reset()
        cocotb.start_soon(self._run())

    def enter_reset(self) -> None:
        """Restart every part, and call none until `in_reset` is cleared."""
        self.in_reset = True
        for part in self.parts:
            part.restart()

    async def _run(self) -> None:
        hooks = [hook for name in ("sample", "drive") for part in self.parts if (hook := part.hook(name))]
        try:
            while True:
                await self._edge
                if self.follows_reset:
                    self._follow_reset()
                if not self.in_reset:
                    for hook in hooks:
                        hook()
                self.cycle += 1
                if self.cycle > self.cycle_limit:
                    raise self.hang(f"the test's end, {self.cycle_limit} cycles after its start")
                if self._waiters:
                    self._wake()
        except Exception as error:
            error.add_note(f"in cycle {self.cycle} of {self.clock}")
            self.failure = error
            raise

    def _follow_reset(self) -> None:
        # An unknown reset counts as asserted.
        if self._reset is None or self._reset.value == 1 - self.reset_level:
            self.in_reset = False
        elif not self.in_reset:
            self.enter_reset()

    def _wake(self) -> None:
        for waiter in [waiter for waiter in self._waiters if waiter[0]()]:
            self._waiters.remove(waiter)
            waiter[1].set()

    async def wait(self, condition: Callable[[], object]) -> None:
        """Return after the first edge at which `condition` holds."""
        woken = Event()
        self._waiters.append((condition, woken))
        await woken.wait()

    def unfinished(self) -> Iterator[str]:
        """What every part waits for."""
        return (wait for part in self.parts for wait in part.waits())

    def hang(self, what: str) -> Failure:
        """The failure for a wait that did not end."""
        return Failure("the test hung", self._with_waits(f"it waited for {what}"))

    def check(self) -> None:
        """Fail a test that left work unfinished, or compared nothing."""
        if any(self.unfinished()):
            raise Failure("work was left over", self._with_waits("the test ended too early"))
        if not self.comparisons:
            raise Failure("the test compared nothing")

    def _with_waits(self, text: str) -> str:
        waits = list(self.unfinished())
        more = [f"and {len(waits) - _WAITS_SHOWN} more"] * (len(waits) > _WAITS_SHOWN)
        return "\n  ".join([text, *waits[:_WAITS_SHOWN], *more])
