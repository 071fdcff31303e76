"""The RTL link with a user attached, behind the same interface as the golden `LinkPartner`."""

import random
from collections import Counter, deque
from collections.abc import Mapping
from functools import cache

from upn512.model.link import Delivery
from upn512.protocol import SwitchConfig
from upn512.protocol.config import LOOKAHEAD_BEATS, LOOKAHEAD_FRAMES, VCS
from upn512.protocol.link import LINK_EVENTS, pack_settings, reset_settings, unpack_status
from upn512.rtl.common.beats import beat_layout
from upn512.rtl.link import Link, StreamLink, free_layout

from .verilated import Build, Verilated

_RESERVATION_CYCLES = 40


@cache
def _build(config: SwitchConfig, stream: bool) -> Build:
    return Build(StreamLink(config) if stream else Link(config, contiguous=True))


class RtlEnd:
    """What both forms of the link share. It checks the rules of the receive stream as it reads it."""

    stream: bool

    def __init__(
        self, config: SwitchConfig, settings: Mapping[str, int] | None = None, seed: int = 0
    ) -> None:
        self.config = config
        self.pins = Verilated(_build(config, self.stream), seed)
        self.random = random.Random(seed)
        self.settings = dict(reset_settings(config) if settings is None else settings)
        self.received: deque[Delivery] = deque()
        self.poisoned: deque[Delivery] = deque()
        self.counters: Counter[str] = Counter()
        self.violations: list[str] = []
        self.hold = [False] * VCS
        self.cycle = 0
        self.started: list[int] = []
        """The cycle in which each frame's first beat was handed over."""
        self._written: dict[str, int] = {}
        self.reset()

    def reset(self) -> None:
        """Reset the link and its user. Settings and logs stay."""
        self.pins.reset()
        self.held = [0] * VCS
        self._queues: list[deque[tuple[int, bytes, bool]]] = [deque() for _ in range(VCS)]
        self._beats: deque[dict[str, int]] = deque()
        self._arriving = bytearray()
        self._offered = self._arrival = 0
        self._last_good = -2

    def send(self, frame: bytes, vc: int = 0, *, poisoned: bool = False) -> None:
        """Queue a frame. Frames are handed over in order, except past a VC without room."""
        self._offered += 1
        self._queues[vc].append((self._offered, frame, poisoned))

    def release(self, vc: int) -> None:
        """Stop holding a VC's credits."""
        self.hold[vc] = False

    @property
    def status(self) -> dict[str, int]:
        return unpack_status(self.pins["status"])

    @property
    def ready(self) -> bool:
        return bool(self.status["ready"])

    @property
    def backlog(self) -> int:
        """Frames that the link has not taken whole."""
        return sum(map(len, self._queues)) + bool(self._beats)

    @property
    def idle(self) -> bool:
        return not self.backlog and bool(self.status["tx_empty"])

    def step(self, rxd: int, rxc: int) -> tuple[int, int]:
        """Take a beat from the wire and return this cycle's beat on the transmit pins."""
        pins = self.pins
        if self._written != self.settings:
            self._written = dict(self.settings)
            pins["settings"] = pack_settings(self.settings)
        events = pins["events"]
        while events:
            self.counters[LINK_EVENTS[events.bit_length() - 1].name] += 1
            events ^= 1 << events.bit_length() - 1
        freed = [
            0 if self.hold[vc] else min(self.held[vc], self.config.max_frame_cells + 2) for vc in range(VCS)
        ]
        self.held = [held - count for held, count in zip(self.held, freed, strict=True)]
        self._drive(freed)
        pins["rxd"], pins["rxc"] = rxd, rxc
        beat = pins["txd"], pins["txc"]
        pins.tick()
        self.cycle += 1
        return beat

    def _drive(self, freed: list[int]) -> None:
        raise NotImplementedError

    def _load(self, allowed: list[bool]) -> None:
        """Cut the oldest frame of an allowed VC into beats, with junk in the unused bytes."""
        heads = [(queue[0][0], vc) for vc, queue in enumerate(self._queues) if queue and allowed[vc]]
        if self._beats or not heads:
            return
        vc, size = min(heads)[1], self.config.beat_bytes
        _, frame, poisoned = self._queues[vc].popleft()
        self.started.append(self.cycle)
        for low in range(0, len(frame), size):
            part, last = frame[low : low + size], low + size >= len(frame)
            empty = size - len(part)
            data = int.from_bytes(part + self.random.randbytes(empty), "little")
            sideband = {"first": low == 0, "last": last, "bad": last and poisoned}
            self._beats.append({"data": data, "empty": empty, "valid": 1, "vc": vc, **sideband})

    def _collect(self, part: bytes | None, vc: int, *, last: int, bad: int, charged: int) -> None:
        """Take a received beat, or None for a cycle without one."""
        if part is None:
            if self._arriving:
                self.violations.append(f"cycle {self.cycle}: a gap inside a received frame")
            return
        if not self._arriving:
            self._arrival = self.cycle
        self._arriving += part
        if len(self._arriving) > self.config.max_frame_beats * self.config.beat_bytes:
            self.violations.append(f"cycle {self.cycle}: a received frame is too long")
        if not last:
            return
        delivery = Delivery(bytes(self._arriving), vc, bool(bad), self._arrival, self.cycle)
        self._arriving.clear()
        if not bad:
            if self.cycle - self._last_good < 2 or not charged:
                self.violations.append(
                    f"cycle {self.cycle}: a good frame is uncharged or too close to the last"
                )
            self._last_good = self.cycle
        if charged:
            (self.poisoned if bad else self.received).append(delivery)
            self.held[vc] += self.config.cells(len(delivery.data))
            if self.settings["credit_enable"] and self.held[vc] > self.config.credits:
                self.violations.append(f"cycle {self.cycle}: VC {vc} holds {self.held[vc]} credits")


class PushEnd(RtlEnd):
    """`Link`, as the switch uses it. The user pushes as much and as late as rule L27 allows."""

    stream = False

    def reset(self) -> None:
        super().reset()
        self._fields = {
            name: (field.offset, (1 << field.width) - 1) for name, field in beat_layout(self.config)
        }
        self._free_bits = free_layout(self.config).size // VCS
        # For each VC: the last cycle with room, and the beats and frames pushed since.
        self._reservations = [[-_RESERVATION_CYCLES, 0, 0] for _ in range(VCS)]

    def _drive(self, freed: list[int]) -> None:
        pins, size = self.pins, self.config.beat_bytes
        pins["rx_free"] = freed[0] | freed[1] << self._free_bits
        word = pins["rx"]
        if word >> self._fields["valid"][0] & 1:
            rx = {name: word >> low & mask for name, (low, mask) in self._fields.items()}
            if rx["first"] != (not self._arriving):
                self.violations.append(f"cycle {self.cycle}: `first` is {rx['first']}")
            part = rx["data"].to_bytes(size, "little")[: size - rx["empty"]]
            self._collect(part, rx["vc"], last=rx["last"], bad=rx["bad"], charged=pins["rx_charged"])
        else:
            self._collect(None, 0, last=0, bad=0, charged=0)

        room = pins["tx_room"]
        for vc in range(VCS):
            if room >> vc & 1:
                self._reservations[vc] = [self.cycle, 0, 0]
        if not self._beats:
            self._load(
                [
                    self.cycle - cycle < _RESERVATION_CYCLES
                    and beats <= LOOKAHEAD_BEATS
                    and frames <= LOOKAHEAD_FRAMES
                    for cycle, beats, frames in self._reservations
                ]
            )
        if self._beats:
            beat = self._beats.popleft()
            pins["tx"] = sum(value << self._fields[name][0] for name, value in beat.items())
            for reservation in self._reservations:
                reservation[1] += 1
                reservation[2] += beat["last"]
        else:
            junk = self.random.getrandbits(self._fields["bad"][0] + 1)
            pins["tx"] = junk & ~(1 << self._fields["valid"][0])


class StreamEnd(RtlEnd):
    """`StreamLink`. `pauses` is the chance that the user offers nothing in a cycle."""

    stream = True
    pauses = 0.0

    def reset(self) -> None:
        super().reset()
        self._offering = False

    def _drive(self, freed: list[int]) -> None:
        pins, size = self.pins, self.config.beat_bytes
        pins["credit_return_0"], pins["credit_return_1"] = freed
        self.counters["tx_giant"] += pins["tx_giant"]
        user, part = pins["m_axis_tuser"], None
        if pins["m_axis_tvalid"]:
            part = pins["m_axis_tdata"].to_bytes(size, "little")[: pins["m_axis_tkeep"].bit_length()]
        self._collect(part, user & 1, last=pins["m_axis_tlast"], bad=user & 2, charged=user & 4)

        if self._offering or self.random.random() >= self.pauses:
            self._load([bool(pins["tx_room"] >> vc & 1) for vc in range(VCS)])
            self._offering = bool(self._beats)
        pins["s_axis_tvalid"] = self._offering
        if self._offering:
            beat = self._beats[0]
            pins["s_axis_tdata"], pins["s_axis_tlast"] = beat["data"], beat["last"]
            pins["s_axis_tkeep"] = (1 << size - beat["empty"]) - 1
            pins["s_axis_tuser"] = (beat["vc"] if beat["first"] else 1 - beat["vc"]) | beat["bad"] << 1
            if pins["s_axis_tready"]:
                self._beats.popleft()
                self._offering = False
