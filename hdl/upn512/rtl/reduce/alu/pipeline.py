"""A pipeline without stalls, written one stage after another."""

from typing import Any, Self

from amaranth.hdl import Module, Signal, Value


class Pipeline:
    """Named values that travel with a beat. Use it in a `with` block, whose end adds the registers to `m`.

    `pipe[name]` is a value as the current stage sees it; one from an earlier stage is delayed as
    needed. Every register loads only when its stage holds a beat, so an idle stage neither toggles
    nor costs simulation time.
    """

    def __init__(self, m: Module, name: str, valid: Any, depth: int, **values: Any) -> None:
        self._m = m
        self._stages = [name]
        self._values = {key: (0, value) for key, value in values.items()}
        self._occupied = Signal(depth, name=f"{name}_occupied")
        self._valids = [valid, *self._occupied]
        self._loads: list[list[Any]] = [[] for _ in range(depth)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        m, entering = self._m, self._valids[0]
        # Last stage first: each register is then read before it is written, and Verilator needs no copy.
        with m.If(entering | self._occupied.any()):
            for cycle, loads in reversed(list(enumerate(self._loads))):
                with m.If(self._valids[cycle]):
                    m.d.sync += loads
            m.d.sync += self._occupied.eq(self._occupied << 1 | entering)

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

    def _register(self, source: int, key: str, value: Any, reset: bool = False) -> Any:
        signal = Signal(value.shape(), name=f"{self._stages[source + 1]}_{key}", reset_less=not reset)
        self._loads[source].append(Value.cast(signal).eq(value))
        return signal
