"""The choice of what to send in each cycle: a frame, the gap after it, or a control word."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.config import FCS_BYTES, ceil_div
from upn512.protocol.link import BODY_BITS, GAP_BYTES, PLAIN_BODY, WORD_BYTES, WordType

from ..common.assertions import invariant
from ..common.beats import beat_layout
from ..common.pipeline import flop
from .checks import table
from .layouts import EVENTS_LAYOUT, SEQ_BODY, Departure, LinkFault, OfferedWord, head_signature

WORD_LAYOUT = data.StructLayout({"body": BODY_BITS, "valid": 1})


def schedule_signature(config: SwitchConfig) -> wiring.Signature:
    """What the encoder sends. The words of a cycle go on the wire before its beat."""
    return wiring.Signature(
        {
            "beat": Out(beat_layout(config)),  # frame data
            "preamble": Out(WORD_LAYOUT),  # with a frame's first beat
            "llr": Out(WORD_LAYOUT),  # an LLR control word
            "credit": Out(WORD_LAYOUT),  # a credit control word
            "shifted": Out(1),  # width 64: this frame starts in lane 4
            "fault": Out(1),  # send remote fault in place of idles
        }
    )


def _gap_after(used: int, shifted: int, deficit: int) -> tuple[int, int, int]:
    """At width 64, after a last beat of `used` bytes: cycles to wait, the next shift and the deficit."""
    end = 4 * shifted + used + FCS_BYTES
    next_deficit = deficit + end % 4
    start = end - end % 4 + GAP_BYTES + (4 if next_deficit > 3 else 0)
    return start // WORD_BYTES, start // 4 % 2, next_deficit % 4


class TxScheduler(wiring.Component):
    """Starts frames as early as the gap allows, and places control words between them.

    At width 64 a word takes a cycle of its own. On wider ports the LLR word has the last eight bytes of
    a beat, which every gap leaves free, and the credit word has the eight before them.

    Members
    -------
    enable
        While it is low, remote fault fills the idle line.
    fault
        During a link fault no frame starts and no word is sent. On local fault, remote fault fills the line.
    pause
        No frame starts in the next cycle.
    tagged
        Frames without LLR get a preamble that names their VC, in place of Ethernet's own.
    head
        The replay buffer's next beat.
    departure
        Whether a frame may start, its number, and the report of its start and end.
    llr, credit
        The control words that wait to be sent.
    schedule
        What the encoder is to send.
    events
        A pulse for each event that this block sees.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        self.credit_ready = Signal()
        super().__init__(
            {
                "enable": In(1),
                "fault": In(LinkFault),
                "pause": In(1),
                "tagged": In(1),
                "head": In(head_signature(config)),
                "departure": In(Departure),
                "llr": In(OfferedWord),
                "credit": In(OfferedWord),
                "schedule": Out(schedule_signature(config)),
                "events": Out(EVENTS_LAYOUT),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        head, departure, schedule = self.head.beat, self.departure, self.schedule
        busy = Signal()
        line_free = Signal()
        was_idle = Signal()  # the line was free in the cycle before, and nothing was sent
        word_first = Signal()
        start, done = departure.start, departure.done
        faulted = self.fault.local | self.fault.remote
        stopped = flop(m, faulted | self.pause, "stopped")
        m.d.comb += [
            start.eq(line_free & head.valid & departure.allowed & ~word_first & ~stopped),
            self.head.take.eq(start | busy),
            done.eq(self.head.take & head.last),
            departure.poisoned.eq(head.bad),
            self.events.tx_frames.eq(done),
        ]

        llr_ready = Signal()  # LLR words are never sent in consecutive cycles
        m.d.sync += [
            busy.eq(self.head.take & ~head.last),
            was_idle.eq(line_free & ~start & ~self.llr.taken & ~self.credit.taken),
            llr_ready.eq(~self.llr.taken & ~faulted),
            self.credit_ready.eq(~faulted),
        ]
        invariant(m, ~(busy & (self.llr.taken | self.credit.taken)), "control words go between frames")
        invariant(m, ~(busy & start), "a frame starts after the one before has ended")
        narrow = self.config.beat_bytes == WORD_BYTES
        gap = (self._narrow if narrow else self._wide)(m, line_free, was_idle, llr_ready, word_first)
        wait = Signal(2)
        with m.If(self.head.take):
            m.d.sync += [wait.eq(Mux(head.last, gap, 0)), line_free.eq(head.last & (gap == 0))]
        with m.Else():
            m.d.sync += [wait.eq(Mux(wait[1], wait - 1, 0)), line_free.eq(~wait[1])]

        preamble = Signal(SEQ_BODY)
        m.d.comb += [
            preamble.type.eq(WordType.FRAME),
            preamble.seq.eq(Mux(departure.numbered, departure.seq, 0)),
            preamble.vc.eq(head.vc),
            preamble.llr.eq(departure.numbered),
            schedule.preamble.body.eq(Mux(departure.numbered | self.tagged, preamble.as_value(), PLAIN_BODY)),
            schedule.preamble.valid.eq(start),
            schedule.llr.eq(Cat(self.llr.body, self.llr.taken)),
            schedule.credit.eq(Cat(self.credit.body, self.credit.taken)),
            schedule.beat.eq(head),
            schedule.beat.valid.eq(self.head.take),
            schedule.beat.first.eq(~busy),
            schedule.fault.eq((~self.enable | flop(m, self.fault.local, "local_fault")) & was_idle & ~start),
        ]
        return m

    def _narrow(self, m: Module, line_free: Any, was_idle: Any, llr_ready: Any, word_first: Any) -> Any:
        llr, credit, shifted = self.llr, self.credit, self.schedule.shifted
        no_frame = line_free & ~self.departure.start
        m.d.comb += [
            word_first.eq(~was_idle & ((llr.urgent & llr_ready) | credit.urgent)),
            llr.taken.eq(no_frame & llr.valid & llr_ready),
            credit.taken.eq(no_frame & credit.valid & self.credit_ready & ~(llr.valid & llr_ready)),
        ]
        deficit = Signal(2)
        case = Cat(self.head.beat.empty, shifted, deficit)
        gaps = [
            _gap_after(WORD_BYTES - index % 8, index >> 3 & 1, index >> 4) for index in range(1 << len(case))
        ]
        with m.If(self.departure.done):
            m.d.sync += Cat(shifted, deficit).eq(
                table(case, [shift | next_deficit << 1 for _, shift, next_deficit in gaps], 3)
            )
        with m.Elif(no_frame & ~llr.valid & ~credit.valid):
            m.d.sync += [shifted.eq(0), deficit.eq(0)]
        return table(case, [cycles for cycles, _, _ in gaps], 2)

    def _wide(self, m: Module, line_free: Any, was_idle: Any, llr_ready: Any, word_first: Any) -> Any:
        llr, credit, size = self.llr, self.credit, self.config.beat_bytes
        ends = [WORD_BYTES + size - empty + FCS_BYTES for empty in range(size)]
        beats = [ceil_div(end + GAP_BYTES, size) for end in ends]
        long_gaps = [int(count * size - end > 2 * WORD_BYTES) for end, count in zip(ends, beats, strict=True)]
        credit_fits = Signal()
        with m.If(self.departure.done):
            m.d.sync += credit_fits.eq(table(self.head.beat.empty, long_gaps, 1))
        with m.Elif(line_free):
            m.d.sync += credit_fits.eq(1)
        m.d.comb += [
            word_first.eq(credit.urgent & ~credit_fits),
            llr.taken.eq(line_free & llr.valid & llr_ready),
            credit.taken.eq(line_free & credit.valid & self.credit_ready & credit_fits),
        ]
        return table(self.head.beat.empty, [count - 1 for count in beats], 2)
