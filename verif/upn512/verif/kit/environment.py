"""The base of every environment, and the one pyuvm test that runs any test body in one."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, field
from random import Random
from typing import Any, ClassVar

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import Event, RisingEdge
from pyuvm import uvm_component, uvm_env, uvm_test

from upn512.protocol import SwitchConfig

from .checks import Failure, Mismatch, show
from .pins import Pin

PERIOD_PS = 6400
_WAITS_SHOWN = 12


@dataclass
class Context:
    """One run of one test: what it was given, and what it has counted."""

    dut: Any
    config: SwitchConfig
    seed: int
    environment: type["Environment"]
    body: Callable[[Any], Awaitable[None]]
    cycle_limit: int
    cycle: int = 0
    """Rising edges since the test began; in a run of this test alone, time in the waves over the period."""
    comparisons: int = 0
    bins: Counter[str] = field(default_factory=Counter)
    figures: dict[str, object] = field(default_factory=dict)
    failure: Exception | None = None
    """What stopped the clock. cocotb tells the test only that it was cancelled."""


class Part(uvm_component):
    """A component on the environment's clock. It overrides the hooks that it needs."""

    def __init__(self, name: str, parent: Any) -> None:
        super().__init__(name, parent)
        self.context = BenchTest.context
        self.dut = self.context.dut
        self.config = self.context.config
        # Its own stream, so that one component's draws never shift another's.
        self.random = Random(f"{self.context.seed} {self.get_full_name()}")

    @property
    def cycle(self) -> int:
        return self.context.cycle

    def restart(self) -> None:
        """The design is being reset: forget everything, and drive idle values."""

    def sample(self) -> None:
        """A rising edge: read what the pins held in the cycle that it ends."""

    def drive(self) -> None:
        """Every part has sampled: set the inputs of the next cycle."""

    def waits(self) -> Iterable[str]:
        """What is unfinished here, each as a sentence that says who waits for whom."""
        return ()

    def compare(self, what: str, expected: object, actual: object, port: int | None = None) -> None:
        """Count a comparison, and fail the test on a difference."""
        self.context.comparisons += 1
        if expected != actual:
            raise Mismatch(what, expected, actual, port)

    def within(self, what: str, low: float, high: float, actual: float, port: int | None = None) -> None:
        """Count a comparison, and fail the test unless `low <= actual <= high`."""
        self.context.comparisons += 1
        if not low <= actual <= high:
            raise Mismatch(what, f"{low:g} to {high:g}", show(actual), port)

    def cover(self, *bins: str) -> None:
        """Count a hit in coverage bins."""
        self.context.bins.update(bins)


class Environment(Part, uvm_env):
    """Owns the clock and reset.

    One coroutine calls every part, which is several times faster than one each.
    """

    def __init__(self, name: str, parent: Any) -> None:
        super().__init__(name, parent)
        self._reset = Pin(self.dut, "rst")
        self._in_reset = True
        self._waiters: list[tuple[Callable[[], object], Event]] = []
        self._parts: list[Part] = []

    def end_of_elaboration_phase(self) -> None:
        self._parts = list(_parts_under(self))

    async def run_phase(self) -> None:
        Clock(self.dut.clk, PERIOD_PS, "ps", impl="gpi").start(start_high=False)
        edge = RisingEdge(self.dut.clk)
        hooks = [
            getattr(part, name)
            for name in ("sample", "drive")
            for part in self._parts
            if getattr(type(part), name) is not getattr(Part, name)
        ]
        try:
            while True:
                await edge
                self._tick(hooks)
        except Exception as error:
            self.context.failure = error
            raise

    def _tick(self, hooks: list[Callable[[], None]]) -> None:
        if not self._in_reset:
            for hook in hooks:
                hook()
        self.context.cycle += 1
        if self.cycle > self.context.cycle_limit:
            raise self.hang(f"the test's end, {self.context.cycle_limit} cycles after its start")
        for waiter in [waiter for waiter in self._waiters if waiter[0]()]:
            self._waiters.remove(waiter)
            waiter[1].set()

    async def start(self) -> None:
        """Bring the design to the state in which every test of this bench begins."""
        await self.reset()

    async def finish(self) -> None:
        """The checks that follow every test's body."""

    async def reset(self, cycles: int = 1) -> None:
        """Reset the design and every part."""
        self._in_reset = True
        self._reset.drive(1)
        for part in self._parts:
            part.restart()
        await self.cycles(cycles)
        self._reset.drive(0)
        self._in_reset = False

    async def cycles(self, count: int) -> None:
        """Let `count` cycles pass."""
        end = self.cycle + count
        await self.until(lambda: self.cycle >= end, "time", count)

    async def until(self, condition: Callable[[], object], what: str, limit: int = 5000) -> None:
        """Wait for a condition, which is tried after each edge. `limit` cycles without it are a hang."""
        if condition():
            return
        deadline, woken = self.cycle + limit, Event()
        self._waiters.append((lambda: condition() or self.cycle >= deadline, woken))
        await woken.wait()
        if not condition():
            raise self.hang(f"{what}, for {limit} cycles")

    async def drain(self, limit: int = 5000) -> None:
        """Wait until no part has anything unfinished."""
        await self.until(self.drained, "the traffic to drain", limit)

    def drained(self) -> bool:
        """Whether no part has anything unfinished."""
        return next(self._unfinished(), None) is None

    def hang(self, what: str) -> Failure:
        """The failure for a wait that did not end."""
        return Failure("the test hung", self._with_waits(f"it waited for {what}"))

    def check_phase(self) -> None:
        if not self.drained():
            raise Failure("work was left over", self._with_waits("the test ended too early"))
        if not self.context.comparisons:
            raise Failure("the test compared nothing")

    def _unfinished(self) -> Iterator[str]:
        return (wait for part in self._parts for wait in part.waits())

    def _with_waits(self, text: str) -> str:
        waits = list(self._unfinished())
        more = [f"and {len(waits) - _WAITS_SHOWN} more"] * (len(waits) > _WAITS_SHOWN)
        return "\n  ".join([text, *waits[:_WAITS_SHOWN], *more])

    def beside(self, work: Awaitable[Any]) -> Any:
        """Start `work` beside the test's body, and return its task."""

        async def guarded() -> Any:
            try:
                return await work
            except Exception as error:
                self.context.failure = error
                raise

        return cocotb.start_soon(guarded())


def _parts_under(component: Any) -> Iterator[Part]:
    for child in component.get_children():
        yield from _parts_under(child)
    if isinstance(component, Part):
        yield component


class BenchTest(uvm_test):
    """Builds the context's environment and runs its test body there."""

    context: ClassVar[Context]

    def build_phase(self) -> None:
        self.env = self.context.environment.create("env", self)

    async def run_phase(self) -> None:
        self.raise_objection()
        await self.env.beside(self._run())
        self.drop_objection()

    async def _run(self) -> None:
        await self.env.start()
        before = self.context.comparisons
        await self.context.body(self.env)
        # What the environment checks around every test does not show that this test checked anything.
        if self.context.comparisons == before:
            self.env.check_phase()
            raise Failure("the test compared nothing")
        await self.env.finish()
