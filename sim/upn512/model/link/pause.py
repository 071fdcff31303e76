"""PAUSE and priority flow control at one end of a link."""

from collections import Counter

from upn512.protocol import SwitchConfig
from upn512.protocol.ethernet import ETHERNET_FIELDS, VLAN_ETHERTYPE
from upn512.protocol.pause import (
    LEAST_REFRESH_CYCLES,
    PAUSE_HEADER,
    PFC_HEADER,
    PRIORITIES,
    QUANTUM_BYTES,
    SOURCE_BYTES,
    pause_frame,
    pfc_frame,
    reset_pause_settings,
)


def _has_header(frame: bytes, header: bytes) -> bool:
    return all(frame[at] == octet for at, octet in enumerate(header) if at not in SOURCE_BYTES)


class PauseFlow:
    """Rules L36 to L39. `settings` may change at any time, and `congested` has a bit for each priority."""

    def __init__(self, config: SwitchConfig, counters: Counter[str]) -> None:
        self.settings = reset_pause_settings(config)
        self.congested = 0
        self._counters = counters
        self._quantum_cycles = QUANTUM_BYTES // config.beat_bytes
        self.reset()

    def reset(self) -> None:
        """Forget all pauses, both ways."""
        self._now = self._pause_ends = self._refresh_at = 0
        self._pfc_ends = [0] * PRIORITIES
        self._full = self._pause_wanted = self.pause_sent = self._pause_stale = self._pfc_stale = False
        self._pfc_wanted = self.pfc_sent = 0

    @property
    def pause_received(self) -> bool:
        """Whether the far end has paused this one."""
        return bool(self.settings["pause_obey"]) and self._now < self._pause_ends

    @property
    def pfc_received(self) -> int:
        """The priorities that the far end has paused."""
        running = sum((self._now < end) << priority for priority, end in enumerate(self._pfc_ends))
        return running & self.settings["pfc_obey"]

    def holds_back(self, frame: bytes) -> bool:
        """Whether a new frame must wait. Its priority is that of its 802.1Q tag, or 0."""
        tagged = ETHERNET_FIELDS["ethertype"].read(frame) == VLAN_ETHERTYPE
        priority = ETHERNET_FIELDS["priority"].read(frame) if tagged else 0
        return self.pause_received or bool(self.pfc_received >> priority & 1)

    def tick(self, held: int, *, may_send: bool) -> None:
        """One cycle of time, in which received frames hold `held` cells."""
        settings = self.settings
        self._now += 1
        self._full = held > settings["pause_xoff"] or (self._full and held > settings["pause_xon"])
        self._pause_wanted = may_send and self._full and bool(settings["pause_send"])
        self._pfc_wanted = settings["pfc_send"] & (-1 if self._full else self.congested) if may_send else 0
        if self._now >= self._refresh_at:
            half = settings["pause_quanta"] * self._quantum_cycles // 2
            self._pause_stale = self._pfc_stale = True
            self._refresh_at = self._now + max(half, LEAST_REFRESH_CYCLES)
        if not (self.pause_sent or self.pfc_sent):
            self._refresh_at = self._now

    def take(self, frame: bytes) -> bool:
        """Obey a good frame that came without LLR. Return False if it is not one to obey."""
        if not (self.settings["pause_obey"] or self.settings["pfc_obey"]):
            return False
        places = range(len(PFC_HEADER), len(PFC_HEADER) + 2 * (1 + PRIORITIES), 2)
        first, *times = (int.from_bytes(frame[at : at + 2], "big") for at in places)
        if self.settings["pause_obey"] and _has_header(frame, PAUSE_HEADER):
            self._counters["rx_pause_frames"] += 1
            self._pause_ends = self._now + first * self._quantum_cycles
            return True
        if self.settings["pfc_obey"] and _has_header(frame, PFC_HEADER):
            self._counters["rx_pfc_frames"] += 1
            for priority, quanta in enumerate(times):
                if (first & self.settings["pfc_obey"]) >> priority & 1:
                    self._pfc_ends[priority] = self._now + quanta * self._quantum_cycles
            return True
        return False

    def next_frame(self) -> bytes | None:
        """The PAUSE or PFC frame that is due, if any."""
        quanta = self.settings["pause_quanta"]
        if self._pause_wanted != self.pause_sent or (self._pause_wanted and self._pause_stale):
            self._counters["tx_pause_frames"] += 1
            self.pause_sent, self._pause_stale = self._pause_wanted, False
            return pause_frame(quanta * self.pause_sent)
        if self._pfc_wanted != self.pfc_sent or (self._pfc_wanted and self._pfc_stale):
            self._counters["tx_pfc_frames"] += 1
            named = [at for at in range(PRIORITIES) if (self._pfc_wanted | self.pfc_sent) >> at & 1]
            self.pfc_sent, self._pfc_stale = self._pfc_wanted, False
            return pfc_frame({priority: quanta * (self.pfc_sent >> priority & 1) for priority in named})
        return None
