"""The base of every component that runs on a context's clock."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from random import Random
from typing import Any, Self

import cocotb
from pyuvm import ConfigDB, uvm_analysis_export, uvm_component, uvm_root, uvm_scoreboard

from upn512.protocol import InputError

from .checks import Failure, Mismatch, show
from .context import Context

_REQUIRED: Any = object()


class Part(uvm_component):
    """A UVM component that the sampling loop calls. It overrides the hooks that it needs."""

    def __init__(self, name: str, parent: Any) -> None:
        super().__init__(name, parent)
        self.context = self.find_context()
        self.dut = self.context.dut
        self.config = self.context.config
        # Its own stream, so that one component's draws never shift another's.
        self.random = Random(f"{self.context.seed} {self.get_full_name()}")

    @classmethod
    def create(cls, name: str = "", parent: Any = None, **settings: object) -> Self:
        """Make one through the factory. `settings` fill the keys that the ConfigDB has no value for."""
        for key, value in settings.items():
            if not ConfigDB().exists(parent, name, key):
                ConfigDB().set(parent, name, key, value)
        part: Self = super().create(name, parent)
        return part

    def setting(self, key: str, default: Any = _REQUIRED) -> Any:
        """This component's value in the ConfigDB."""
        value = ConfigDB().get(self, "", key, default)
        if value is _REQUIRED:
            raise InputError(
                f"{self.get_full_name()} needs `{key}`: give it to `create`, or set it in the ConfigDB"
            )
        return value

    def find_context(self) -> Context:
        """The ConfigDB's `context`, or else that of the nearest ancestor with one."""
        context: Context | None = self.setting("context", None)
        ancestor = self.get_parent()
        while context is None and ancestor is not None:
            context, ancestor = getattr(ancestor, "context", None), ancestor.get_parent()
        if context is None:
            raise InputError(
                f"{self.get_full_name()} has no design: make it a child of `Standalone(Context(dut))`, "
                'or first call `ConfigDB().set(None, "*", "context", Context(dut))`'
            )
        return context

    def start_of_simulation_phase(self) -> None:
        if not self.context.parts:
            self.context.start(part for part in _parts_under(uvm_root()) if part.context is self.context)

    @property
    def cycle(self) -> int:
        return self.context.cycle

    def restart(self) -> None:
        """The design is being reset: forget everything, and drive idle values."""

    def sample(self) -> None:
        """A rising edge: read what the pins held in the cycle that it ends."""

    def drive(self) -> None:
        """Every part has sampled: set the inputs of the next cycle."""

    def hook(self, name: str) -> Callable[[], None] | None:
        """`sample` or `drive`, if the loop has to call it."""
        return None if getattr(type(self), name) is getattr(Part, name) else getattr(self, name)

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
        hits = self.context.bins
        for name in bins:
            hits[name] += 1

    async def cycles(self, count: int) -> None:
        """Let `count` cycles pass."""
        context, end = self.context, self.cycle + count
        if count > 0:
            await context.wait(lambda: context.cycle >= end)

    async def until(self, condition: Callable[[], object], what: str, limit: int = 5000) -> None:
        """Wait for a condition, which is tried after each edge. `limit` cycles without it are a hang."""
        if condition():
            return
        context, deadline = self.context, self.cycle + limit
        await context.wait(lambda: condition() or context.cycle >= deadline)
        if not condition():
            raise self.hang(f"{what}, for {limit} cycles")

    async def drain(self, limit: int = 5000) -> None:
        """Wait until no part has anything unfinished."""
        await self.until(self.drained, "the traffic to drain", limit)

    def drained(self) -> bool:
        """Whether no part has anything unfinished."""
        return not any(self.context.unfinished())

    def hang(self, what: str) -> Failure:
        """The failure for a wait that did not end."""
        return self.context.hang(what)

    def beside(self, work: Awaitable[Any]) -> Any:
        """Start `work` concurrently, and return its task."""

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


class Scoreboard(Part, uvm_scoreboard):
    """Compares what monitors publish with a golden model. `waits` lists what it still expects."""

    def check_phase(self) -> None:
        self.context.check()


class Listener(uvm_analysis_export):
    """An analysis export that calls a function."""

    def __init__(self, name: str, parent: Any, write: Any) -> None:
        super().__init__(name, parent)
        self.write = write
