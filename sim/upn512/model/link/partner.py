"""The far end of a link, at its pins."""

from collections import Counter, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto

from upn512.protocol import SwitchConfig
from upn512.protocol.config import FCS_BYTES, VCS
from upn512.protocol.link import (
    MIN_DATA_BYTES,
    REMOTE_FAULT,
    REPEAT_CYCLES,
    Char,
    Fault,
    FrameAction,
    RxState,
    TxState,
    Word,
    WordType,
    reset_settings,
)

from .credits import CreditReceiver, CreditSender
from .llr import LlrReceiver, LlrSender, Outgoing
from .pause import PauseFlow
from .xgmii import Decoder, Encoder, Verdict, WireFrame, with_fcs


class Fate(Enum):
    """What the wire does to one frame or control word."""

    PASS = auto()
    CORRUPT = auto()
    LOSE = auto()


Tamper = Callable[[Word, bytes | None], Fate | None]
"""Chooses the fate of a frame, given its preamble and data, or of a control word, given it and None."""


@dataclass(frozen=True)
class Delivery:
    """A frame that the link accepted, without its FCS, and the cycles of its start and terminate."""

    data: bytes
    vc: int
    poisoned: bool
    start_cycle: int
    end_cycle: int


def _flipped(octets: bytes) -> bytes:
    middle = len(octets) // 2
    return octets[:middle] + bytes([octets[middle] ^ 1]) + octets[middle + 1 :]


class LinkPartner:
    """MAC, LLR and credits. Call `step` once a cycle.

    - `settings` may be changed at any time. Frame actions other than best effort block.
    - `received` collects good frames and `poisoned` the poisoned ones.
    - Credits go back at once, except on a VC whose `hold` entry is set; `release` gives those back.
    - `tamper_tx` and `tamper_rx` damage what this end sends and receives.
    - With `packed`, a wide port begins frames and words on any 8-byte boundary.
    - `pause` sends and obeys PAUSE and PFC. Frames wait behind one whose priority is paused.
    - `counters` has the link's events by name. `violations` lists the far end's breaches of credits,
      lanes and gaps.
    """

    def __init__(self, config: SwitchConfig, settings: Mapping[str, int] | None = None) -> None:
        self.config = config
        self.settings = dict(reset_settings(config) if settings is None else settings)
        self.received: deque[Delivery] = deque()
        self.poisoned: deque[Delivery] = deque()
        self.counters: Counter[str] = Counter()
        self.pause = PauseFlow(config, self.counters)
        self.hold = [False] * VCS
        self.tamper_tx: Tamper | None = None
        self.tamper_rx: Tamper | None = None
        self.packed = False
        self.cycle = 0
        self._overdrafts: list[str] = []
        self.reset()

    def reset(self) -> None:
        """Forget the link's state and the frames that wait, as a reset would. Settings and logs stay."""
        self.sender, self.receiver = LlrSender(self.counters), LlrReceiver(self.counters)
        self.credit_sender, self.credit_receiver = CreditSender(), CreditReceiver(self.config.credits)
        self.credit_sender.consumed = [self.settings["init_credit"]] * VCS
        self._encoder, self._decoder = Encoder(self.config), Decoder(self.config, self.cycle)
        self._queues: list[deque[tuple[int, Outgoing]]] = [deque() for _ in range(VCS)]
        self._words: deque[Word] = deque()
        self.pause.reset()
        self._offered = self._flushes = 0
        self._llr_rest = self._credit_rest = 0
        self._sending = self._may_have_leaked = False

    def send(self, frame: bytes, vc: int = 0, *, poisoned: bool = False) -> None:
        """Queue a frame without its FCS. Frames leave in order, except past a VC that lacks credit."""
        self.send_raw(with_fcs(frame.ljust(MIN_DATA_BYTES, b"\0"), poisoned=poisoned), vc)

    def send_raw(self, octets: bytes, vc: int = 0, *, ending: int = Char.TERMINATE) -> None:
        """Queue bytes with no padding or FCS added. LLR would replay a bad frame until it flushes."""
        self._offered += 1
        self._queues[vc].append((self._offered, Outgoing(octets, vc, ending)))

    def send_word(self, word: Word) -> None:
        """Send a control word that the protocol did not call for."""
        self._words.append(word)

    def release(self, vc: int) -> None:
        """Stop holding a VC's credits, and give back those held."""
        self.hold[vc] = False
        self.credit_receiver.held[vc] = 0
        self.credit_receiver.changed = True

    @property
    def backlog(self) -> int:
        """Frames that have not been sent yet."""
        return sum(map(len, self._queues))

    @property
    def idle(self) -> bool:
        """Whether every frame has left and, with LLR, been acknowledged."""
        return not (self.backlog or self.sender.window or self._sending)

    @property
    def ready(self) -> bool:
        """As the link's status field of that name."""
        settings = self.settings
        return bool(
            settings["port_enable"]
            and not self._decoder.signal.lost
            and (not settings["mode_remote"] or self.sender.llr_active)
            and (not settings["mode_local"] or self.receiver.state is not RxState.OFF)
            and (not settings["credit_enable"] or self.credit_sender.synced)
        )

    @property
    def fault(self) -> Fault | None:
        """The link fault that this end has detected."""
        return self._decoder.signal.fault

    @property
    def violations(self) -> list[str]:
        return self._overdrafts + self._decoder.violations

    def step(self, rxd: int, rxc: int) -> tuple[int, int]:
        """Take a beat from the wire and return the beat to send."""
        settings, size = self.settings, self.config.beat_bytes
        was_lost = self._decoder.signal.lost
        for item in self._decoder.step(rxd, rxc):
            if not settings["port_enable"]:
                break
            if isinstance(item, WireFrame):
                self._take_frame(item)
            else:
                self._take_word(item)
        if self._decoder.signal.lost and not was_lost:
            self.counters["signal_loss"] += 1
        self._tick()
        if self._encoder.free:
            self._sending = False
            if (self.fault is Fault.LOCAL or not settings["port_enable"]) and self._encoder.empty:
                return int.from_bytes(REMOTE_FAULT * (size // 4), "little"), int("0001" * (size // 4), 2)
            if settings["port_enable"] and not self.fault:
                self._encoder.packed = self.packed
                self._transmit()
        return self._encoder.step()

    def _tick(self) -> None:
        settings, receiver = self.settings, self.receiver
        self.cycle += 1
        self.sender.tick(settings, self.cycle, signal_lost=self._decoder.signal.lost, sending=self._sending)
        if self.sender.signal_timed_out and self._sends_without_llr():
            self.counters["llr_tx_discard"] += self.backlog
            for queue in self._queues:
                queue.clear()
        spaced = self.cycle % max(settings["ctlos_target_spacing"] // self.config.beat_bytes, 16) == 0
        if settings["mode_local"] and settings["port_enable"]:
            receiver.due |= self.cycle % REPEAT_CYCLES == 0 if receiver.state is RxState.OFF else spaced
        else:
            receiver.state, receiver.due = RxState.OFF, False
        self.credit_receiver.due |= spaced
        credits_on = bool(settings["credit_enable"] and settings["port_enable"])
        self.pause.tick(
            sum(self.credit_receiver.held), may_send=bool(settings["port_enable"]) and not credits_on
        )
        if not credits_on:
            self.credit_sender.consumed = [settings["init_credit"]] * VCS
            self.credit_sender.synced = self.credit_receiver.synced = False
        if self._flushes != self.sender.flushes:
            self._flushes, self.credit_sender.synced = self.sender.flushes, False
        llr = self.sender.llr_active
        if llr and self._may_have_leaked:
            self._may_have_leaked = self.credit_sender.synced = False
        short = min(map(self.credit_sender.available, range(VCS))) < self.config.reserve_cells
        empty = credits_on and not self.sender.window and not self._sending
        self.credit_sender.tick(empty=empty, starved=short and not llr)

    def _sends_without_llr(self) -> bool:
        actions = {TxState.INIT: "init_llr_frame_action", TxState.FLUSH: "flush_llr_frame_action"}
        if self.sender.state in actions:
            return self.settings[actions[self.sender.state]] == FrameAction.BEST_EFFORT
        return self.sender.state is TxState.OFF

    def _take_word(self, word: Word | None) -> None:
        fate = self.tamper_rx(word, None) if word and self.tamper_rx else None
        if word is None or fate is Fate.CORRUPT:
            self.counters["rx_bad_control_word"] += 1
        elif fate is not Fate.LOSE:
            if word.type <= WordType.INIT_ECHO:
                self.counters[f"llr_rx_{word.type.name.lower()}_ctl_os"] += 1
            if word.type is WordType.INIT and self.settings["mode_local"]:
                self.receiver.initialise(word.seq)
            self.sender.receive_word(self.settings, word)
            if self.settings["credit_enable"]:
                self.credit_sender.receive_word(word)
                self.credit_receiver.receive_word(word)

    def _take_frame(self, frame: WireFrame) -> None:
        preamble, verdict = frame.preamble, frame.verdict
        fate = self.tamper_rx(preamble, frame.data) if preamble and self.tamper_rx else None
        if fate is Fate.LOSE:
            return
        if fate is Fate.CORRUPT:
            verdict = Verdict.BAD_FCS
        good, poisoned = verdict is Verdict.GOOD, verdict is Verdict.POISONED
        if not good:
            self.counters[verdict.value] += 1
        if preamble is None or (
            preamble.llr and not self.receiver.accepts(preamble.seq, intact=good or poisoned)
        ):
            return
        if good and not preamble.llr and self.pause.take(frame.data):
            return
        size = self.config.beat_bytes
        if good or poisoned:
            delivery = Delivery(frame.data, preamble.vc, poisoned, frame.start // size, frame.end // size)
            (self.poisoned if poisoned else self.received).append(delivery)
            self.counters["rx_frames"] += good
        if good or (poisoned and preamble.llr):
            self._charge(preamble.vc, self.config.cells(len(frame.data)))

    def _charge(self, vc: int, cells: int) -> None:
        credit_receiver = self.credit_receiver
        credit_receiver.received[vc] += cells
        needed, credits = credit_receiver.held[vc] + cells, credit_receiver.credits
        if credit_receiver.synced and needed > credits:
            self._overdrafts.append(f"cycle {self.cycle}: VC {vc} needs {needed} credits of {credits}")
        if self.hold[vc]:
            credit_receiver.held[vc] += cells
        else:
            credit_receiver.changed = True

    def _transmit(self) -> None:
        self._llr_rest, self._credit_rest = max(self._llr_rest - 1, 0), max(self._credit_rest - 1, 0)
        while True:
            word = self._word(idle=False)
            if not word and (choice := self._pause_frame() or self.sender.next_frame() or self._admit()):
                return self._put_frame(*choice)
            if not (word := word or self._word(idle=True)):
                return None
            self._put_word(word)
            if not (self._encoder.fills_gaps and self._encoder.free):
                return None

    def _word(self, *, idle: bool) -> Word | None:
        """The next control word, of the kinds that have rested for long enough."""
        if not self._llr_rest:
            if self._words and not self._credit_rest:
                return self._words.popleft()
            if self.sender.state is TxState.INIT and self.sender.init_due:
                self.sender.init_due = False
                return Word(WordType.INIT, seq=self.sender.base)
            if word := self.receiver.word(idle=idle):
                return word
        if self._credit_rest:
            return None
        return self.credit_receiver.word(idle=idle) or (self.credit_sender.word() if idle else None)

    def _pause_frame(self) -> tuple[Word, Outgoing] | None:
        frame = self.pause.next_frame()
        return (Word(WordType.PLAIN), Outgoing(with_fcs(frame), 0, Char.TERMINATE)) if frame else None

    def _admit(self) -> tuple[Word, Outgoing] | None:
        """Charge the oldest frame that has credit, and give it a preamble."""
        settings, sender = self.settings, self.sender
        if self.credit_sender.paused or not (sender.llr_active or self._sends_without_llr()):
            return None
        for _, frame in sorted(queue[0] for queue in self._queues if queue):
            if self.pause.holds_back(frame.octets):
                continue
            cells = self.config.cells(max(len(frame.octets) - FCS_BYTES, 1))
            if (
                settings["credit_enable"] and self.credit_sender.available(frame.vc) < cells
            ) or not sender.has_room(settings):
                continue
            self._queues[frame.vc].popleft()
            self.credit_sender.consumed[frame.vc] += cells
            if sender.llr_active:
                sender.window.append(frame)
                return sender.next_frame()
            self._may_have_leaked = self.credit_sender.synced
            tagged = settings["mode_remote"] or settings["credit_enable"]
            return Word(WordType.FRAME, vc=frame.vc) if tagged else Word(WordType.PLAIN), frame
        return None

    def _put_word(self, word: Word) -> None:
        if word.type < WordType.CREDIT:
            self._llr_rest = 2 + self._encoder.fills_gaps
        else:
            self._credit_rest = 1 + self._encoder.fills_gaps
        if word.type <= WordType.INIT_ECHO:
            self.counters[f"llr_tx_{word.type.name.lower()}_ctl_os"] += 1
        fate = self.tamper_tx(word, None) if self.tamper_tx else None
        if fate is not Fate.LOSE:
            raw = word.encode(ordered_sets=self.config.ordered_sets)
            self._encoder.add_word(
                _flipped(raw) if fate is Fate.CORRUPT else raw, credit=word.type >= WordType.CREDIT
            )

    def _put_frame(self, preamble: Word, frame: Outgoing) -> None:
        self._sending = True
        self.counters["tx_frames"] += 1
        fate = self.tamper_tx(preamble, frame.octets[:-FCS_BYTES]) if self.tamper_tx else None
        if fate is not Fate.LOSE:
            octets = _flipped(frame.octets) if fate is Fate.CORRUPT else frame.octets
            self._encoder.add_frame(preamble.encode(), octets, frame.ending)
