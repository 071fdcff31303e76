"""One end of a link, at a switch or at an xPU, and the cable that joins two."""

from collections.abc import Callable, Mapping
from typing import Protocol

from upn512.protocol import SwitchConfig
from upn512.protocol.config import VCS
from upn512.protocol.link import REPEAT_CYCLES, Fault, RxState, TxState, WordType, fault_beats

from . import latency
from .channel import Channel, ControlWord, Flight, Packet
from .clock import Clock, Timer
from .line import Line
from .receiver import Receiver
from .sender import Sender

_DETECTION_CYCLES = 4
"""From the first fault sequence on the pins until the link acts on it."""
_FOR_THE_RECEIVER = (WordType.INIT, WordType.CC_INIT, WordType.CC_UPDATE)
_COUNTED = {
    word_type: f"llr_rx_{word_type.name.lower()}_ctl_os"
    for word_type in (WordType.ACK, WordType.NACK, WordType.INIT, WordType.INIT_ECHO)
}


class LinkUser(Protocol):
    """What stands behind a link end."""

    def room_changed(self, vc: int) -> None:
        """The sender's `room` for a VC has changed."""

    def frame_starts(self, flight: Flight) -> None:
        """A frame that will pass if it is intact has been sent, and its first beat is on its way."""

    def frame_ends(self, flight: Flight, good: bool) -> None:
        """A frame has arrived whole. If it is good, it holds credits until the receiver's `free`."""


class LinkEnd:
    """A sender and a receiver. `settings` is read live; call `settings_changed` after a change."""

    partner: "LinkEnd"

    def __init__(
        self,
        clock: Clock,
        config: SwitchConfig,
        settings: Mapping[str, int],
        count: Callable[[str], None],
        user: LinkUser,
        outgoing: Channel,
        incoming: Channel,
        *,
        paced: bool = False,
    ) -> None:
        self._clock, self._settings, self._count, self._user = clock, settings, count, user
        self._outgoing, self._incoming = outgoing, incoming
        self._line = line = Line(clock, config, settings, count, outgoing)
        self.sender = Sender(clock, config, settings, count, line, user.room_changed, paced)
        self.receiver = Receiver(config, settings, count, line.post)
        line.next_flight, line.has_frames, line.carry = self.sender.next_flight, self._has_frames, self._carry
        self.fault: Fault | None = None
        self._sends_remote_fault = self._receives_remote_fault = False
        self._clearing_cycles = fault_beats(config)
        self._transmit_cycles = latency.TRANSMIT[config.width]
        self._born = clock.now
        self._signal_timer = Timer(clock, self._judge_signal)
        self._repeat_timer = Timer(clock, self._repeat)

    def join(self, partner: "LinkEnd") -> None:
        """Plug this end in. What is on its way to the end that it replaces is lost."""
        if replaced := getattr(partner, "partner", None):
            self._receives_remote_fault = replaced._receives_remote_fault
            self._sends_remote_fault = replaced._sends_remote_fault
        self.partner, partner.partner = partner, self
        self._signal_to_partner()
        self.signal_changed()
        partner.signal_changed()

    def halt(self) -> None:
        """Fall silent for good, as a reset begins."""
        self._line.halt()
        self.sender.halt()
        self._signal_timer.set(None)

    def settings_changed(self) -> None:
        """Follow the settings."""
        self.receiver.settings_changed()
        self.sender.settings_changed()
        self._repeat_timer.set(self._clock.now + 1)
        self._signal_to_partner()
        self._clock.at(self._clock.now + REPEAT_CYCLES, self.partner.sender.report)

    def signal_changed(self) -> None:
        """Look at the incoming signal again, after the time that the RTL takes to believe a change."""
        clearing = 0 if self._arriving_fault() else self._clearing_cycles
        self._signal_timer.set(self._clock.now + _DETECTION_CYCLES + clearing)

    @property
    def signal_lost(self) -> bool:
        """As the status field of that name."""
        return self.fault is not None

    def status(self) -> dict[str, int]:
        """The fields of `LINK_STATUS`."""
        settings, sender = self._settings, self.sender
        llr_active = sender.state in (TxState.ADVANCE, TxState.REPLAY)
        ready = (
            settings["port_enable"]
            and not self.signal_lost
            and (llr_active or not settings["mode_remote"])
            and (self.receiver.state != RxState.OFF or not settings["mode_local"])
            and (sender.synced or not settings["credit_enable"])
        )
        status = {
            "ready": int(ready),
            "llr_tx_state": int(sender.state),
            "llr_rx_state": int(self.receiver.state),
            "signal_lost": int(self.signal_lost),
            "credits_synced": int(sender.synced),
            "tx_empty": int(not sender.buffer),
        }
        for vc in range(VCS):
            status[f"tx_credits_vc{vc}"] = sender.limit[vc] - sender.consumed[vc] if sender.synced else 0
            status[f"rx_held_vc{vc}"] = self.receiver.held[vc]
        return status

    def put(self, packet: Packet, first_beat: int) -> None:
        """Send a frame whose first beat the link end gets, or may use, at that cycle."""
        self.sender.put(packet, first_beat + self._transmit_cycles)

    def _has_frames(self) -> bool:
        return bool(self.sender.buffer)

    def _carry(self, item: Flight | ControlWord) -> None:
        arrival = self._clock.now + self._outgoing.delay
        if isinstance(item, Flight):
            self.partner._user.frame_starts(item)
            self._clock.at(arrival + item.beats + 1 + latency.RECEIVE, self._frame_crossed, item)
        else:
            self._clock.at(arrival + latency.CONTROL, self._word_crossed, item, self._clock.now)

    def _frame_crossed(self, flight: Flight) -> None:
        channel, partner = self._outgoing, self.partner
        start = flight.start + channel.delay
        headless = channel.damages(start, start + 1, word=True)
        damaged = headless or channel.damages(start + 1, start + flight.beats + 2, onward=True)
        if channel.observer:
            channel.observer(flight, flight.start, damaged)
        # A reset at either end cuts the frame.
        replaced = partner.partner is not self and partner.partner._born < flight.start + flight.beats
        unseen = headless or start < partner._born
        if headless and not channel.dark:
            partner._count("rx_bad_preamble")
        partner._user.frame_ends(flight, not unseen and partner.receiver.accept(flight, damaged or replaced))

    def _word_crossed(self, word: ControlWord, sent: int) -> None:
        channel, partner = self._outgoing, self.partner
        damaged = channel.damages(sent + channel.delay, sent + channel.delay + 1, word=True)
        if channel.observer:
            channel.observer(word, sent, damaged)
        if damaged:
            if not channel.dark:
                partner._count("rx_bad_control_word")
                self._repeat_timer.set(self._clock.now + REPEAT_CYCLES)
        elif partner._settings["port_enable"]:
            if word.type in _COUNTED:
                partner._count(_COUNTED[word.type])
            (partner.receiver if word.type in _FOR_THE_RECEIVER else partner.sender).receive_word(word)

    def _arriving_fault(self) -> Fault | None:
        return Fault.LOCAL if self._incoming.dark else Fault.REMOTE if self._receives_remote_fault else None

    def _signal_to_partner(self) -> None:
        """Start or stop sending remote fault."""
        sends = self.fault is Fault.LOCAL or not self._settings["port_enable"]
        if sends != self._sends_remote_fault:
            self._sends_remote_fault = sends
            arrival = self._clock.now + self._transmit_cycles + self._outgoing.delay
            self._clock.at(arrival, self._remote_fault_crossed, sends)

    def _remote_fault_crossed(self, present: bool) -> None:
        far_end = self.partner.partner.partner  # either end may have been reset since
        far_end._receives_remote_fault = present
        far_end.signal_changed()

    def _judge_signal(self) -> None:
        was_lost, self.fault = self.signal_lost, self._arriving_fault()
        lost = self.signal_lost
        self._signal_to_partner()
        if lost != was_lost:
            self._line.set_faulted(lost)
            self.sender.signal_changed(lost)
            if lost:
                self._count("signal_loss")
        if not lost:
            self.partner._repeat()

    def _repeat(self) -> None:
        self.receiver.repeat()
        self.sender.report()
