"""An egress by rules E1 to E3: which VCs and classes may send to a link."""

from collections import deque
from collections.abc import Sequence

from upn512.protocol import SwitchConfig
from upn512.protocol.config import FCS_BYTES, VCS, ceil_div
from upn512.protocol.link import GAP_BYTES, WORD_BYTES
from upn512.protocol.registers import WEIGHT_BYTES

from .beats import Beat
from .crossbar import Room

IDLE_CYCLES = 10


class EgressModel:
    """Balances are in beats. A beat, a weight and the end of a round each show two cycles later."""

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        self.balances = [0] * config.traffic_classes
        self.active: set[int] = set()
        self._without_room = deque([[0] * VCS] * 2, maxlen=2)
        """For how long each VC had lacked room, two cycles ago and one."""
        self._idle = 0
        self._charge: tuple[int, int] | None = None
        self._quanta: list[int] | None = None
        """Set when a round has ended."""

    def step(self, flit: tuple[Beat, int] | None, free: bool, link_room: int, weights: Sequence[int]) -> Room:
        config = self.config
        eligible = {index for index, balance in enumerate(self.balances) if balance >= 0}
        blocked = sum(
            (cycles >= 2 * config.max_frame_beats) << vc for vc, cycles in enumerate(self._without_room[0])
        )
        self._without_room.append(
            [0 if link_room >> vc & 1 else cycles + 1 for vc, cycles in enumerate(self._without_room[1])]
        )
        if config.traffic_classes > 1:
            self._share(eligible, weights)
            self._idle = self._idle + 1 if free and link_room and self._idle < IDLE_CYCLES else 0
            overhead = ceil_div(WORD_BYTES + FCS_BYTES + GAP_BYTES, config.beat_bytes)
            self._charge = (flit[1], 1 + overhead * flit[0].first) if flit else None
        return Room(link_room, sum(1 << index for index in eligible), blocked)

    def _share(self, eligible: set[int], weights: Sequence[int]) -> None:
        round_ends = not (self._quanta or self.active & eligible) and len(eligible) < len(self.balances)
        if self._quanta:
            self.balances = [min(0, old) + new for old, new in zip(self.balances, self._quanta, strict=True)]
        if self._idle == IDLE_CYCLES:
            self.active -= eligible
        if self._charge:
            traffic_class, cost = self._charge
            self.balances[traffic_class] -= cost
            self.active.add(traffic_class)
        unit = WEIGHT_BYTES // self.config.beat_bytes
        self._quanta = [max(1, weight) * unit for weight in weights] if round_ends else None
