"""Two link ends and the wires between them."""

import math
import random
from collections import deque
from collections.abc import Callable

from upn512.model.link import LinkPartner
from upn512.protocol import RunError, SwitchConfig
from upn512.protocol.link import LOCAL_FAULT, Char

from .ends import RtlEnd

End = LinkPartner | RtlEnd


class Wire:
    """One direction: a delay, bit errors at rate `ber`, and local fault while `cut`."""

    def __init__(self, config: SwitchConfig, delay: int, seed: int) -> None:
        size = config.beat_bytes
        self._width = config.width
        self._beats = deque([(int.from_bytes(bytes([Char.IDLE]) * size, "little"), (1 << size) - 1)] * delay)
        self._fault = int.from_bytes(LOCAL_FAULT * (size // 4), "little"), int("0001" * (size // 4), 2)
        self._random = random.Random(seed)
        self._clean_bits = math.inf
        self._ber = 0.0
        self.cut = False

    def set_ber(self, ber: float) -> None:
        self._ber = ber
        self._clean_bits = self._draw()

    def _draw(self) -> float:
        return self._random.expovariate(self._ber) if self._ber else math.inf

    def put(self, data: int, control: int) -> None:
        while self._clean_bits < self._width:
            data ^= 1 << int(self._clean_bits)
            self._clean_bits += 1 + self._draw()
        self._clean_bits -= self._width
        self._beats.append(self._fault if self.cut else (data, control))

    def get(self) -> tuple[int, int]:
        return self._beats.popleft()


class Rig:
    """Ends `a` and `b`, with `delay` cycles from one's transmit pins to the other's receive pins."""

    def __init__(self, a: End, b: End, *, delay: int = 16, seed: int = 0) -> None:
        self.a, self.b = a, b
        self.ab = Wire(a.config, delay, 2 * seed)
        self.ba = Wire(b.config, delay, 2 * seed + 1)
        self.cycle = 0

    def run(self, cycles: int) -> None:
        for _ in range(cycles):
            self.ab.put(*self.a.step(*self.ba.get()))
            self.ba.put(*self.b.step(*self.ab.get()))
        self.cycle += cycles

    def until(self, condition: Callable[[], object], limit: int = 50_000, *, every: int = 1) -> None:
        """Run until `condition` holds, or raise `RunError` after `limit` cycles."""
        end = self.cycle + limit
        while not condition():
            if self.cycle >= end:
                states = [side.status for side in (self.a, self.b) if isinstance(side, RtlEnd)]
                raise RunError(f"cycle {self.cycle}: still waiting after {limit} cycles; status {states}")
            self.run(every)

    def bring_up(self, limit: int = 5_000) -> None:
        """Run until both ends are ready and their first credits have arrived."""
        self.run(4)
        self.until(lambda: self.a.ready and self.b.ready, limit)
        self.run(4)

    def drain(self, limit: int = 200_000) -> None:
        """Run until both ends have stayed idle long enough for the last frame and credit to arrive."""
        for _ in range(2):
            self.until(lambda: self.a.idle and self.b.idle, limit, every=16)
            self.run(128)
