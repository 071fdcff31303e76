"""A pipeline without stalls, written one stage after another."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal, Value


class Pipeline:
    """Named values that travel with a beat for up to `depth` cycles.

    `pipe[name]` is a value as the current stage sees it; one from an earlier stage is delayed as
    needed. Every register loads only when its stage holds a beat, so an idle stage neither toggles
    nor costs simulation time.
    """

    def __init__(self, m: Module, name: str, valid: Any, depth: int, **values: Any) -> None:
        self._m = m
        self._stages = [name]
        self._values = {key: (0, value) for key, value in values.items()}
        occupied = Signal(depth, name=f"{name}_occupied")
        self._valids = [self._named(f"{name}_valid", valid), *occupied]
        m.d.sync += occupied.eq(occupied << 1 | self._valids[0])

    @property
    def cycle(self) -> int:
        """Cycles from the first stage to the current one."""
        return len(self._stages) - 1

    @property
    def valid(self) -> Any:
        """Whether the current stage holds a beat."""
        return self._valids[self.cycle]

    def __getitem__(self, key: str) -> Any:
        cycle, value = self._values[key]
        for source in range(cycle, self.cycle):
            value = self._register(source, key, value)
        self._values[key] = (self.cycle, value)
        return value

    def advance(self, stage: str, *, reset: bool = False, **values: Any) -> None:
        """Register `values`, and move on to the stage called `stage`."""
        self._stages.append(stage)
        for key, value in values.items():
            self._values[key] = (self.cycle, self._register(self.cycle - 1, key, value, reset))

    def wait_until(self, cycle: int) -> None:
        """Add stages that only delay."""
        while self.cycle < cycle:
            self.advance(f"{self._stages[0]}_delay{self.cycle + 1}")

    def wire(self, key: str, value: Any, *, costly: bool = False) -> Any:
        """Name a value that the current stage uses more than once. A `costly` one is zero when idle."""
        return self._named(f"{self._stages[-1]}_{key}", Mux(self.valid, value, 0) if costly else value)

    def _named(self, name: str, value: Any) -> Any:
        signal = Signal(value.shape(), name=name)
        self._m.d.comb += signal.eq(value)
        return signal

    def _register(self, source: int, key: str, value: Any, reset: bool = False) -> Any:
        signal = Signal(value.shape(), name=f"{self._stages[source + 1]}_{key}", reset_less=not reset)
        with self._m.If(self._valids[source]):
            self._m.d.sync += Value.cast(signal).eq(value)
        return signal
