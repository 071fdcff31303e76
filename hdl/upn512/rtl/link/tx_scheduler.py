"""Who has the wire in each cycle: a frame, the gap after it, or a control word."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.config import FCS_BYTES, ceil_div
from upn512.protocol.link import BODY_BITS, GAP_BYTES, PLAIN_BODY, WORD_BYTES, WordType

from ..common.beats import beat_layout
from .checks import table
from .layouts import EVENTS_LAYOUT, SEQ_BODY, Departure, OfferedWord

SLOT_LAYOUT = data.StructLayout({"body": BODY_BITS, "valid": 1})


def plan_signature(config: SwitchConfig) -> wiring.Signature:
    """What the encoder sends. The words of a cycle go on the wire before its beat."""
    return wiring.Signature(
        {
            "beat": Out(beat_layout(config)),
            "preamble": Out(SLOT_LAYOUT),
            "llr": Out(SLOT_LAYOUT),
            "credit": Out(SLOT_LAYOUT),
            "shifted": Out(1),  # width 64: this frame starts in lane 4
            "fault": Out(1),
        }
    )


def _gap_after(used: int, shifted: int, deficit: int) -> tuple[int, int, int]:
    """At width 64, after a last beat of `used` bytes: cycles to wait, the next shift and the deficit."""
    end = 4 * shifted + used + FCS_BYTES
    owed = deficit + end % 4
    start = end - end % 4 + GAP_BYTES + (4 if owed > 3 else 0)
    return start // WORD_BYTES, start // 4 % 2, owed % 4


class TxScheduler(wiring.Component):
    """Starts frames as early as the gap allows, and places control words between them.

    At width 64 a word takes a cycle of its own. Wider, the LLR word has the last eight bytes of a
    beat, which every gap leaves free, and the credit word the eight before them.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        super().__init__(
            {
                "enable": In(1),
                "tagged": In(1),  # frames outside LLR must still name their VC
                "head": In(beat_layout(config)),
                "take": Out(1),
                "departure": In(Departure),
                "llr": In(OfferedWord),
                "credit": In(OfferedWord),
                "plan": Out(plan_signature(config)),
                "events": Out(EVENTS_LAYOUT),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        head, departure, plan = self.head, self.departure, self.plan
        busy = Signal()
        free = Signal()
        rested = Signal()  # the last cycle was free and unused, so no word has waited long
        yielding = Signal()
        start, done = departure.start, departure.done
        m.d.comb += [
            start.eq(free & head.valid & departure.allowed & ~yielding),
            self.take.eq(start | busy),
            done.eq(self.take & head.last),
            departure.poisoned.eq(head.bad),
            self.events.tx_frames.eq(done),
        ]

        llr_ready = Signal()  # LLR words are never sent in consecutive cycles
        m.d.sync += [
            busy.eq(self.take & ~head.last),
            rested.eq(free & ~start & ~self.llr.taken & ~self.credit.taken),
            llr_ready.eq(~self.llr.taken),
        ]
        narrow = self.config.beat_bytes == WORD_BYTES
        pause = (self._narrow if narrow else self._wide)(m, free, rested, llr_ready, yielding)
        wait = Signal(2)
        with m.If(self.take):
            m.d.sync += [wait.eq(Mux(head.last, pause, 0)), free.eq(head.last & (pause == 0))]
        with m.Else():
            m.d.sync += [wait.eq(Mux(wait[1], wait - 1, 0)), free.eq(~wait[1])]

        tag = Signal(SEQ_BODY)
        m.d.comb += [
            tag.type.eq(WordType.FRAME),
            tag.seq.eq(Mux(departure.retained, departure.seq, 0)),
            tag.vc.eq(head.vc),
            tag.llr.eq(departure.retained),
            plan.preamble.body.eq(Mux(departure.retained | self.tagged, tag.as_value(), PLAIN_BODY)),
            plan.preamble.valid.eq(start),
            plan.llr.eq(Cat(self.llr.body, self.llr.taken)),
            plan.credit.eq(Cat(self.credit.body, self.credit.taken)),
            plan.beat.eq(head),
            plan.beat.valid.eq(self.take),
            plan.beat.first.eq(~busy),
            plan.fault.eq(~self.enable & rested & ~start),
        ]
        return m

    def _narrow(self, m: Module, free: Any, rested: Any, llr_ready: Any, yielding: Any) -> Any:
        llr, credit, shifted = self.llr, self.credit, self.plan.shifted
        spare = free & ~self.departure.start
        m.d.comb += [
            yielding.eq(~rested & ((llr.urgent & llr_ready) | credit.urgent)),
            llr.taken.eq(spare & llr.valid & llr_ready),
            credit.taken.eq(spare & credit.valid & ~(llr.valid & llr_ready)),
        ]
        deficit = Signal(2)
        case = Cat(self.head.empty, shifted, deficit)
        gaps = [
            _gap_after(WORD_BYTES - index % 8, index >> 3 & 1, index >> 4) for index in range(1 << len(case))
        ]
        with m.If(self.departure.done):
            m.d.sync += Cat(shifted, deficit).eq(
                table(case, [shift | owed << 1 for _, shift, owed in gaps], 3)
            )
        with m.Elif(spare & ~llr.valid & ~credit.valid):
            m.d.sync += [shifted.eq(0), deficit.eq(0)]
        return table(case, [cycles for cycles, _, _ in gaps], 2)

    def _wide(self, m: Module, free: Any, rested: Any, llr_ready: Any, yielding: Any) -> Any:
        llr, credit, size = self.llr, self.credit, self.config.beat_bytes
        ends = [WORD_BYTES + size - empty + FCS_BYTES for empty in range(size)]
        beats = [ceil_div(end + GAP_BYTES, size) for end in ends]
        roomy = [int(count * size - end > 2 * WORD_BYTES) for end, count in zip(ends, beats, strict=True)]
        credit_fits = Signal()
        with m.If(self.departure.done):
            m.d.sync += credit_fits.eq(table(self.head.empty, roomy, 1))
        with m.Elif(free):
            m.d.sync += credit_fits.eq(1)
        m.d.comb += [
            yielding.eq(credit.urgent & ~credit_fits),
            llr.taken.eq(free & llr.valid & llr_ready),
            credit.taken.eq(free & credit.valid & credit_fits),
        ]
        return table(self.head.empty, [count - 1 for count in beats], 2)
