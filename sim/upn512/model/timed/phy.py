"""One direction of a link between two PHYs: which codewords it loses, and what its receiver counts."""

import math
import random
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable

import numpy as np

from upn512.protocol import SwitchConfig
from upn512.protocol.phy import CODEWORD_BLOCKS, PAYLOAD_BITS, SYMBOL_BITS, phy_status

from .channel import Channel

_KEPT_LOSSES = 4096


class PhyChannel(Channel):
    """Its error rate is that of the raw line. `loss` gives the chance of a lost codeword at a rate."""

    def __init__(
        self,
        config: SwitchConfig,
        delay: int,
        clock_mhz: float,
        loss: Callable[[float, int], float],
        rng: random.Random,
    ) -> None:
        super().__init__(delay + config.phy_cycles, config.width + config.beat_bytes // 4, 1, 0.0, rng)
        self.stretch = config.beat_bytes / config.line_bytes(clock_mhz)
        self._counts: Counter[str] = Counter()
        self._mode, self._loss_at = config.line_mode, loss
        self._cycles = CODEWORD_BLOCKS * PAYLOAD_BITS / config.width * self.stretch
        self._numbers = np.random.default_rng(rng.getrandbits(64))
        self._wrong = self._loss = 0.0
        self._high_ber = False
        self._counted = 0
        """The codewords before this one are counted."""
        self._lost: list[int] = []
        self._next_lost = math.inf

    def change(self, now: int, dark: bool, ber: float) -> None:
        mode = self._mode
        if not mode.correctable:
            self._high_ber = 2 * ber * mode.high_ber_blocks(0) >= mode.high_ber_syncs
            return super().change(now, dark or self._high_ber, ber)
        self._count_until(now)
        self._wrong = 0.0 if dark else -math.expm1(SYMBOL_BITS * math.log1p(-ber))
        self._loss = 0.0 if dark else self._loss_at(ber, mode.correctable)
        self._draw_after(max([self._counted - 1, *self._lost[-1:]]))
        return super().change(now, dark, 0.0)

    def damages(self, start: int, end: int, *, word: bool = False, onward: bool = False) -> bool:
        first, last = int(start / self._cycles), int((end - 1) / self._cycles)
        self._lose_until(last + 1)
        place = bisect_left(self._lost, first)
        lost = place < len(self._lost) and self._lost[place] <= last
        return lost or super().damages(start, end, word=word, onward=onward)

    def phy_status(self, now: int) -> dict[str, int]:
        self._count_until(now)
        flags = {"phy_lock": int(self._high_ber or not self.dark), "phy_high_ber": int(self._high_ber)}
        return {name: self._counts[name] for name in phy_status(self._mode)} | flags

    def restart(self, now: int) -> None:
        self._count_until(now)
        self._counts.clear()

    def _draw_after(self, codeword: int) -> None:
        self._next_lost = codeword + int(self._numbers.geometric(self._loss)) if self._loss else math.inf

    def _lose_until(self, codeword: int) -> None:
        while self._next_lost < codeword:
            self._lost.append(int(self._next_lost))
            self._counts["fec_failed"] += 1
            self._draw_after(self._lost[-1])
        del self._lost[:-_KEPT_LOSSES]

    def _count_until(self, now: int) -> None:
        mode, codeword = self._mode, int(now / self._cycles)
        self._lose_until(codeword)
        passed, self._counted = codeword - self._counted, codeword
        symbols, wrong = mode.codeword_symbols, self._wrong
        if not passed or not wrong:
            return
        counts = range(1, mode.correctable + 1)
        chances = [math.comb(symbols, n) * wrong**n * (1 - wrong) ** (symbols - n) for n in counts]
        codewords = self._numbers.multinomial(passed, [*chances, 0.0])[:-1]
        self._counts["fec_corrected"] += int(codewords.sum())
        for lane, count in enumerate(
            self._numbers.multinomial(codewords @ counts, [1 / mode.lanes] * mode.lanes)
        ):
            self._counts[f"fec_symbols_lane{lane}"] += int(count)
