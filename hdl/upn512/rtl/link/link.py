"""The link block: MAC, link layer retry and credits.

tx ------> ReplayBuffer -----> TxScheduler -> TxEncoder -> txd
             |        |          ^      ^
tx_room <- Admission  |   frames |      | control words
             ^        v          |      |
           CreditSender, LlrSender, LlrReceiver, CreditReceiver <- rx_free
                                 ^      ^
                          frames |      | control words
rx <------------------------ RxFramer <- RxDecoder <------ rxd
"""

from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.config import VCS
from upn512.protocol.link import RxState, TxState

from ..common.beats import beat_layout
from ..common.data_ram import EccSignature
from ..common.pipeline import flop
from ..phy import xgmii_ports
from .admission import Admission
from .credits import CreditReceiver, CreditSender
from .layouts import EVENTS_LAYOUT, SETTINGS_LAYOUT, STATUS_LAYOUT, chars_signature, free_layout
from .llr_receiver import LlrReceiver
from .llr_sender import LlrSender
from .pause import PauseControl, PauseReceiver, PauseSender
from .replay_buffer import ReplayBuffer, depth_bits
from .rx_decoder import RxDecoder
from .rx_framer import RxFramer
from .signal_monitor import SignalMonitor
from .timers import Ticker
from .tx_encoder import TxEncoder
from .tx_scheduler import TxScheduler


def common_ports(config: SwitchConfig) -> dict[str, Any]:
    """The management ports, which every form of the link has."""
    return {
        "settings": In(SETTINGS_LAYOUT),
        "status": Out(STATUS_LAYOUT),
        "events": Out(EVENTS_LAYOUT),
        "ecc": Out(EccSignature),
        **({"pause": Out(PauseControl())} if config.pause_frames else {}),
    }


def _arbitrate(m: Module, winner: Any, first: Any, second: Any) -> None:
    """Pass on one of two offered words. `first` has priority."""
    m.d.comb += [
        winner.valid.eq(first.valid | second.valid),
        winner.urgent.eq(first.urgent | second.urgent),
        winner.body.eq(Mux(first.valid, first.body, second.body)),
        first.taken.eq(winner.taken & first.valid),
        second.taken.eq(winner.taken & ~first.valid),
    ]


class Link(wiring.Component):
    """One end of a link, with pushed frame streams on its user side. docs/link-layer.md has the rules.

    With `contiguous`, the beats of a pushed frame come in consecutive cycles, and it starts to leave at
    once. Without it, a frame leaves when it has been stored whole.

    Members
    -------
    rxd, rxc
        The receive pins: XGMII characters, and the control bit of each.
    txd, txc
        The transmit pins.
    tx_hold
        From a PHY, if there is one: start no frame and no control word.
    settings
        The link's settings. They may change in any cycle.
    status
        The link's state, credits and signal.
    events
        A one-cycle pulse for each event, to be counted.
    ecc
        Error injection and error events of the replay buffer.
    pause
        With `pause_frames`: the settings, status and events of PAUSE and PFC.
    tx
        The frames to send, without FCS.
    tx_room
        The VCs on which another frame may be pushed.
    tx_llr
        Frames that start now leave with LLR.
    rx
        The received frames, without FCS.
    rx_charged
        With a last beat: the frame holds credits, which the user must give back.
    rx_free
        For each VC, the credits that the user gives back in this cycle.
    """

    paced = False

    def __init__(self, config: SwitchConfig, *, contiguous: bool) -> None:
        self.config = config
        self.contiguous = contiguous
        ports = {
            "tx": In(beat_layout(config)),
            "tx_room": Out(VCS),
            "tx_llr": Out(1),
            "rx": Out(beat_layout(config)),
            "rx_charged": Out(1),
            "rx_free": In(free_layout(config)),
        }
        pacing = {"tx_can_start": Out(VCS), "tx_space": Out(1)} if self.paced else {}
        hold = {"tx_hold": In(1)} if config.phy else {}
        super().__init__(xgmii_ports(config) | common_ports(config) | ports | pacing | hold)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, settings = self.config, self.settings
        m.submodules.monitor = monitor = SignalMonitor(config)
        m.submodules.ticker = ticker = Ticker(config)
        m.submodules.decoder = decoder = RxDecoder(config)
        m.submodules.framer = framer = RxFramer(config)
        m.submodules.llr_receiver = receiver = LlrReceiver()
        m.submodules.credit_receiver = credit_receiver = CreditReceiver(
            credits=config.credits, amount=free_layout(config).elem_shape
        )
        m.submodules.admission = admission = Admission(config, paced=self.paced)
        m.submodules.buffer = buffer = ReplayBuffer(config, contiguous=self.contiguous)
        m.submodules.llr_sender = sender = LlrSender(depth_bits=depth_bits(config))
        m.submodules.credit_sender = credit_sender = CreditSender()
        m.submodules.scheduler = scheduler = TxScheduler(config)
        m.submodules.encoder = encoder = TxEncoder(config)

        # Receive.
        line = chars_signature(config).create(path=("line",))
        m.d.sync += [line.chars.eq(self.rxd), line.control.eq(self.rxc)]
        wiring.connect(m, line, decoder.line, monitor.line)
        wiring.connect(m, decoder.aligned, framer.aligned)
        wiring.connect(m, framer.arrival, receiver.arrival)
        wiring.connect(m, decoder.llr, receiver.word_rx, sender.word_rx)
        wiring.connect(m, decoder.credit, credit_receiver.word_rx, credit_sender.word_rx)
        m.d.comb += [self.rx.eq(framer.rx), self.rx_charged.eq(framer.charged)]
        self._count_cells(m, credit_receiver)

        # Admit.
        wiring.connect(m, buffer.occupancy, admission.occupancy)
        wiring.connect(m, sender.policy, admission.policy)
        wiring.connect(m, credit_sender.balance, admission.balance)
        m.d.comb += [
            buffer.tx.eq(self.tx),
            credit_sender.charge.eq(buffer.charge),
            credit_sender.low_credit.eq(admission.low_credit),
            credit_sender.empty.eq(sender.empty),
            credit_sender.resync.eq(sender.window.purging),
            self.tx_room.eq(admission.room),
            self.tx_llr.eq(sender.departure.numbered),
        ]
        if self.paced:
            m.d.comb += [self.tx_can_start.eq(admission.can_start), self.tx_space.eq(admission.space)]

        # Send.
        wiring.connect(m, sender.window, buffer.window)
        head, departure, tagged = buffer.head, sender.departure, settings.mode_remote | settings.credit_enable
        if config.pause_frames:
            pauser = self._add_pause(m, framer, sender, credit_receiver, monitor)
            wiring.connect(m, head, pauser.stored)
            wiring.connect(m, departure, pauser.permit)
            head, departure, tagged = pauser.head, pauser.departure, tagged & ~pauser.inserting
        wiring.connect(m, head, scheduler.head)
        wiring.connect(m, departure, scheduler.departure)
        _arbitrate(m, scheduler.llr, sender.word_tx, receiver.word_tx)
        _arbitrate(m, scheduler.credit, credit_sender.word_tx, credit_receiver.word_tx)
        wiring.connect(m, scheduler.schedule, encoder.schedule)
        m.d.comb += [
            credit_sender.sent.eq(buffer.sent),
            credit_sender.sending.eq(flop(m, buffer.head.take, "sending")),
            credit_sender.llr.eq(flop(m, sender.departure.numbered, "numbered")),
            scheduler.pause.eq(credit_sender.pause),
            self.txd.eq(encoder.txd),
            self.txc.eq(encoder.txc),
        ]

        if config.phy:
            m.d.comb += scheduler.hold.eq(self.tx_hold)

        # Settings, time and signal.
        wiring.connect(m, wiring.flipped(self.ecc), buffer.ecc)
        wiring.connect(m, monitor.fault, scheduler.fault)
        wiring.connect(m, ticker.ticks, sender.ticks, receiver.ticks, credit_receiver.ticks)
        credits_on = settings.credit_enable & settings.port_enable
        m.d.comb += [block.settings.eq(settings) for block in (ticker, admission, buffer, sender)]
        m.d.comb += [
            decoder.enable.eq(settings.port_enable),
            receiver.enable.eq(settings.mode_local & settings.port_enable),
            credit_receiver.enable.eq(credits_on),
            credit_sender.enable.eq(credits_on),
            credit_sender.first_count.eq(settings.init_credit),
            scheduler.enable.eq(settings.port_enable),
            scheduler.tagged.eq(tagged),
            sender.signal_lost.eq(monitor.signal_lost),
        ]

        # Report.
        events = 0
        for block in (monitor, decoder, framer, receiver, admission, sender, credit_sender, scheduler):
            events |= block.events.as_value()
        m.d.sync += self.events.eq(events)
        m.d.sync += self.events.llr_tx_discard.eq(sender.events.llr_tx_discard | buffer.window.refused)
        self._report(m, monitor, sender, receiver, credit_sender, credit_receiver)
        return m

    def _add_pause(
        self,
        m: Module,
        framer: RxFramer,
        sender: LlrSender,
        credit_receiver: CreditReceiver,
        monitor: SignalMonitor,
    ) -> PauseSender:
        """Add both halves of PAUSE and PFC. Return the one that must go before the scheduler."""
        pause, settings = self.pause, self.settings
        m.submodules.pause_receiver = pause_receiver = PauseReceiver(self.config)
        m.submodules.pause_sender = pause_sender = PauseSender(self.config)
        wiring.connect(m, framer.inspection, pause_receiver.frames)
        m.d.comb += [
            pause_receiver.settings.eq(pause.settings),
            pause_sender.settings.eq(pause.settings),
            pause_sender.enable.eq(settings.port_enable & ~settings.credit_enable),
            pause_sender.in_service.eq(settings.port_enable),
            pause_sender.congested.eq(pause.congested),
            pause_sender.signal_lost.eq(monitor.signal_lost),
            # A replay goes on: its frames were sent before the pause, and holding it up would end in a flush.
            pause_sender.hold.eq(pause_receiver.paused & (sender.state != TxState.REPLAY)),
            pause.status.pause_received.eq(pause_receiver.paused),
            pause.status.pfc_received.eq(pause_receiver.paused_priorities),
            pause.status.pause_sent.eq(pause_sender.pause_sent),
            pause.status.pfc_sent.eq(pause_sender.pfc_sent),
        ]
        m.d.sync += [
            pause_sender.held.eq(sum(credit_receiver.held)),
            pause.events.eq(pause_receiver.events.as_value() | pause_sender.events.as_value()),
        ]
        return pause_sender

    def _count_cells(self, m: Module, credit_receiver: CreditReceiver) -> None:
        """Tell the credit receiver the cells of each charged frame, and the cells given back."""
        rx = self.rx
        # The count starts one cell high, so its upper bits are the length in cells, rounded up.
        beats = Signal(
            range(self.config.max_frame_beats + 2 * self.config.cell_beats), init=self.config.cell_beats
        )
        with m.If(rx.valid):
            m.d.sync += beats.eq(Mux(rx.last, beats.init, beats + 1))
        cells = beats[self.config.cell_beats.bit_length() - 1 :]
        m.d.sync += credit_receiver.freed.eq(self.rx_free)
        m.d.sync += [
            credit_receiver.charged[vc].eq(Mux(self.rx_charged & (rx.vc == vc), cells, 0))
            for vc in range(VCS)
        ]

    def _report(
        self,
        m: Module,
        monitor: SignalMonitor,
        sender: LlrSender,
        receiver: LlrReceiver,
        credit_sender: CreditSender,
        credit_receiver: CreditReceiver,
    ) -> None:
        settings, status = self.settings, self.status
        ready = Signal()
        m.d.sync += ready.eq(
            settings.port_enable
            & ~monitor.signal_lost
            & (~settings.mode_remote | self.tx_llr)
            & (~settings.mode_local | (receiver.state != RxState.OFF))
            & (~settings.credit_enable | credit_sender.balance.synced)
        )
        m.d.comb += [
            status.ready.eq(ready),
            status.llr_tx_state.eq(sender.state),
            status.llr_rx_state.eq(receiver.state),
            status.signal_lost.eq(monitor.signal_lost),
            status.credits_synced.eq(credit_sender.balance.synced),
            status.tx_empty.eq(sender.empty),
        ]
        for vc in range(VCS):
            m.d.comb += status[f"tx_credits_vc{vc}"].eq(credit_sender.balance.available[vc])
            m.d.comb += status[f"rx_held_vc{vc}"].eq(credit_receiver.held[vc])
