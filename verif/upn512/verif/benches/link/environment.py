"""One end of a link, facing the Python partner."""

from collections import Counter, deque
from collections.abc import Iterable

from upn512.model.link import Delivery, LinkPartner
from upn512.protocol.config import VCS
from upn512.protocol.link import (
    LINK_EVENTS,
    WORD_BYTES,
    Char,
    Event,
    RxState,
    TxState,
    Word,
    fabric_settings,
    keeps_mean_gap,
    pack_settings,
    reset_settings,
    unpack_status,
)
from upn512.protocol.pause import PAUSE_EVENTS, pack_pause_settings, reset_pause_settings, unpack_pause_status
from upn512.rtl.common.beats import beat_layout
from upn512.rtl.link import Link, free_layout
from upn512.verif.agents.agent import Listener
from upn512.verif.agents.beats import Assembler, BeatCodec, BeatDriver, StreamFrame
from upn512.verif.agents.ports import LINK_DELAY, Damage, End, PortsAgent, Transmit
from upn512.verif.kit.bench import Bench
from upn512.verif.kit.checks import Failure
from upn512.verif.kit.environment import Environment
from upn512.verif.kit.pins import Pin, StructPin
from upn512.verif.scoreboards.in_order import Carried, InOrder
from upn512.verif.sequences.frames import Frames

_CHARACTERS = frozenset(Char)
_PAUSE_PINS = ("pause_settings", "pause_congested", "pause_status", "pause_events")
_STATUS_CYCLES = 4
"""The fields of the status follow the settings, and each other, within this time."""


class WireEnv(Environment):
    """The pins, settings, status and events that every form of the link has, and a scoreboard each way."""

    def build_phase(self) -> None:
        self.links = PortsAgent.create("links", self, pins=[""])
        self.outward, self.inward = (
            InOrder("outward", self, "the partner"),
            InOrder("inward", self, "the user"),
        )
        self.frames = Frames(self.config, self.random)
        self._listeners = Listener("entered", self, self._entered), Listener("left", self, self._left)
        self.pins = {
            name: Pin(self.dut, name)
            for name in (
                "settings",
                "status",
                "events",
                "tx_room",
                "ecc_inject",
                "ecc_corrected",
                "ecc_failed",
                *_PAUSE_PINS * self.config.pause_frames,
            )
        }

    def connect_phase(self) -> None:
        self.links.entered.connect(self._listeners[0])
        self.links.left.connect(self._listeners[1])

    def restart(self) -> None:
        self.settings = reset_settings(self.config)
        self.counters: Counter[str] = Counter()
        self.status = unpack_status(0)
        self._readiness: deque[bool] = deque(maxlen=_STATUS_CYCLES)
        self.configure()
        self.pins["ecc_inject"].drive(0)
        self.pause_settings, self.pause_status = reset_pause_settings(self.config), unpack_pause_status(0)
        if self.config.pause_frames:
            self.configure_pause()
            self.pins["pause_congested"].drive(0)

    @property
    def end(self) -> End:
        return self.links.ends[0]

    @property
    def partner(self) -> LinkPartner:
        return self.end.partner

    def configure(self, **settings: int) -> None:
        """Change settings of the design's end."""
        self.settings |= settings
        self.pins["settings"].drive(pack_settings(self.settings))

    def configure_pause(self, **settings: int) -> None:
        """Change the design's settings of PAUSE and PFC."""
        self.pause_settings |= settings
        self.pins["pause_settings"].drive(pack_pause_settings(self.pause_settings))

    def starts_sent(self) -> list[int]:
        """The lanes of the start characters on the transmit pins."""
        data, control = self.end.heard
        chars = data.to_bytes(self.config.beat_bytes, "little")
        return [lane for lane, char in enumerate(chars) if control >> lane & 1 and char == Char.START]

    async def bring_up(self, **overrides: int) -> None:
        """Turn on LLR and credits at both ends."""
        settings = fabric_settings(self.config, LINK_DELAY) | overrides
        self.configure(init_seq=settings["init_seq"], init_credit=settings["init_credit"])
        await self.cycles(2)
        self.configure(**settings)
        self.partner.settings.update(settings)
        self.partner.reset()
        await self.cycles(3)
        await self.ready()

    async def ready(self) -> None:
        await self.until(lambda: self.status["ready"] and self.partner.ready, "both ends to be ready")

    def _entered(self, item: Transmit) -> None:
        if item.damage is None:
            self.inward.expect(Carried(item.data, item.vc))

    def _left(self, arrival: tuple[int, Delivery]) -> None:
        _, delivery = arrival
        # The bytes of a poisoned frame mean nothing.
        self.outward.check(
            Carried(b"" if delivery.poisoned else delivery.data, delivery.vc, delivery.poisoned)
        )

    def sample(self) -> None:
        self.status = unpack_status(self.pins["status"].read())
        self._check_ready()
        self.cover(
            f"link.tx_{TxState(self.status['llr_tx_state']).name}",
            f"link.rx_{RxState(self.status['llr_rx_state']).name}",
        )
        for way, (data, control) in (("sent", self.end.heard), ("received", self.end.driven)):
            self.cover(*self._characters(way, data.to_bytes(self.config.beat_bytes, "little"), control))
        self.counters.update(name for name in ("ecc_corrected", "ecc_failed") if self.pins[name].read())
        self._count("events", LINK_EVENTS)
        if self.config.pause_frames:
            self.pause_status = unpack_pause_status(self.pins["pause_status"].read())
            self._count("pause_events", PAUSE_EVENTS)

    def _count(self, pin: str, kinds: Iterable[Event]) -> None:
        if events := self.pins[pin].read():
            names = [event.name for bit, event in enumerate(kinds) if events >> bit & 1]
            self.counters.update(names)
            self.cover(*(f"link.{name}" for name in names))

    def _check_ready(self) -> None:
        settings, status = self.settings, self.status
        needs = (
            settings["port_enable"] and not status["signal_lost"],
            status["llr_tx_state"] in (TxState.ADVANCE, TxState.REPLAY) or not settings["mode_remote"],
            status["llr_rx_state"] != RxState.OFF or not settings["mode_local"],
            status["credits_synced"] or not settings["credit_enable"],
        )
        self._readiness.append(ready := all(needs))
        if self._readiness.count(ready) == _STATUS_CYCLES and status["ready"] != ready:
            raise Failure("wrong `ready`", f"the status is {status}")

    def _characters(self, way: str, chars: bytes, control: int) -> Iterable[str]:
        """The bins of the starts, ends and control words in a beat."""
        form = "narrow" if self.config.width == 64 else "wide"
        for lane, char in enumerate(chars):
            if not control >> lane & 1:
                continue
            if way == "sent" and char not in _CHARACTERS:
                raise Failure("an unknown control character", f"{char:#04x} in lane {lane}")
            if char == Char.START:
                if way == "sent" and lane and not keeps_mean_gap(self.config):
                    raise Failure("a start outside lane 0", f"in lane {lane}")
                yield f"link.{way}.start.{form}.lane{lane}"
            elif char == Char.TERMINATE:
                yield f"link.{way}.terminate.lane{lane % 8}"
            elif char == Char.WORD:
                sets = self.config.ordered_sets
                if word := Word.decode(chars[lane : lane + WORD_BYTES], ordered_sets=sets):
                    yield f"link.{way}.{word.type.name}.{form}"
                    yield from [f"link.{way}.ordered_set.{form}"] * sets

    def counted(self, **expected: int) -> None:
        """Compare some of the design's event counts."""
        self.compare("events", expected, {name: self.counters[name] for name in expected})


class LinkEnv(WireEnv):
    """The link as the switch uses it: frames are pushed when it shows room, and credits go back later."""

    def build_phase(self) -> None:
        super().build_phase()
        dut, config = self.dut, self.config
        self.stream = BeatDriver("tx", self)
        self._rx = BeatCodec(StructPin(dut, "rx", beat_layout(config)), config, self.random)
        self._charged, self._llr = Pin(dut, "rx_charged"), Pin(dut, "tx_llr")
        self._free = StructPin(dut, "rx_free", free_layout(config))

    def restart(self) -> None:
        super().restart()
        self.hold = [False] * VCS
        """The user keeps the credits of these VCs."""
        self.expect_poisoned = False
        """Frames pushed now should leave poisoned."""
        self.rejected = 0
        """Frames that came up marked bad."""
        self.unpushed: deque[StreamFrame] = deque()
        self._held: list[deque[int]] = [deque() for _ in range(VCS)]
        self._assembler = Assembler()
        self._free.drive(0)

    def push(
        self, count: int, length: int | None = None, *, vc: int | None = None, bad: bool = False
    ) -> list[bytes]:
        """Queue frames at the user's side. With credits or LLR on, their VCs are random unless given."""
        frames = [self._frame(length) for _ in range(count)]
        self.unpushed += (StreamFrame(frame, self._choose(vc), bad) for frame in frames)
        return frames

    def push_now(self, frame: bytes, vc: int = 0, bad: bool = False) -> None:
        """Push a frame next, whether or not the link shows room."""
        self.stream.enqueue(StreamFrame(frame, vc, bad))
        poisoned = bad or self.expect_poisoned
        self.outward.expect(Carried(b"" if poisoned else frame, vc, poisoned))

    async def offer(
        self, count: int, length: int | None = None, *, vc: int | None = None, damage: Damage | None = None
    ) -> None:
        """Queue frames at the partner."""
        await self.links.play(
            Transmit(0, self._frame(length), self._choose(vc), damage) for _ in range(count)
        )

    def _frame(self, length: int | None) -> bytes:
        """A link reads no header, so every byte is random."""
        return self.random.randbytes(self.frames.length() if length is None else length)

    def _choose(self, vc: int | None) -> int:
        if vc is not None:
            return vc
        return self.random.getrandbits(1) & (self.settings["mode_remote"] | self.settings["credit_enable"])

    async def settle(self) -> None:
        """Wait until every frame has come and been acknowledged, and its events have shown."""
        while not self.drained():
            await self._next_delivery()
        await self.until(lambda: self.status["tx_empty"], "the last acknowledgement")
        await self.cycles(LINK_DELAY + 12)

    async def _next_delivery(self) -> None:
        before = self.outward.delivered + self.inward.delivered
        await self.until(
            lambda: self.outward.delivered + self.inward.delivered > before or self.drained(),
            "the next frame",
            2500,
        )

    async def credits_return(self) -> None:
        """Wait until both ends hold every credit again."""

        def held() -> list[int]:
            return [
                count
                for vc in range(VCS)
                for count in (self.status[f"tx_credits_vc{vc}"], self.partner.credit_sender.available(vc))
            ]

        await self.until(lambda: held() == [self.config.credits] * 2 * VCS, "every credit to return")
        self.compare(
            "credits held by frames", [0] * VCS, [self.status[f"rx_held_vc{vc}"] for vc in range(VCS)]
        )

    def sample(self) -> None:
        super().sample()
        room, beat = self.pins["tx_room"].read(), self.stream.beat
        self.compare(
            "tx_llr", self.status["llr_tx_state"] in (TxState.ADVANCE, TxState.REPLAY), bool(self._llr.read())
        )
        if self.unpushed and room >> self.unpushed[0].vc & 1 and (beat is None or beat.last):
            self.push_now(*self.unpushed.popleft()[:3])
        self.passing_up = self._rx.read()
        if received := self._assembler.take(self.passing_up):
            self._receive(received)

    def _receive(self, frame: StreamFrame) -> None:
        if self._charged.read():
            self._held[frame.vc].append(self.config.cells(len(frame.data)))
            self.within(
                "cells held",
                1,
                self.config.credits if self.settings["credit_enable"] else 1e9,
                sum(self._held[frame.vc]),
            )
        self.cover(
            f"link.passed_up.{'bad' if frame.bad else 'good'}.{'charged' if self._charged.read() else 'free'}"
        )
        if frame.bad:
            self.rejected += 1
        else:
            self.inward.check(Carried(frame.data, frame.vc))

    def drive(self) -> None:
        returning = [
            vc for vc in range(VCS) if self._held[vc] and not self.hold[vc] and self.random.random() < 0.3
        ]
        self._free.drive(self._free.pack(**{str(vc): self._held[vc].popleft() for vc in returning}))

    def waits(self) -> Iterable[str]:
        if self.unpushed:
            yield f"the user waits for room on VC {self.unpushed[0].vc}; the link's status is {self.status}"


BENCH = Bench(
    "link",
    lambda config: Link(config, contiguous=True),
    LinkEnv,
    ("small", "ecc", "five", "wide", "ordered", "packed", "packed_wide"),
)
