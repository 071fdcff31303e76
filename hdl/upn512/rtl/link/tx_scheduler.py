"""The choice of what to send in each cycle: a frame, the gap after it, or a control word."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.config import FCS_BYTES, ceil_div
from upn512.protocol.link import BODY_BITS, GAP_BYTES, PLAIN_BODY, WORD_BYTES, WordType, packs_starts

from ..common.assertions import invariant
from ..common.beats import beat_layout
from ..common.pipeline import flop
from .checks import table
from .layouts import EVENTS_LAYOUT, SEQ_BODY, Departure, LinkFault, OfferedWord, head_signature


def schedule_signature(config: SwitchConfig) -> wiring.Signature:
    """What the encoder sends. The words of a cycle go on the wire before its beat.

    A word's `place` has a bit for each 8-byte block of a beat, and is 0 if there is no word. On ports wider
    than 64 bits, control words go in the beat before that of a preamble of the same cycle. At 64 bits a
    cycle has one word at most, and `llr.body` is the body of either kind.
    """
    word = data.StructLayout({"body": BODY_BITS, "place": config.beat_bytes // WORD_BYTES})
    return wiring.Signature(
        {
            "beat": Out(beat_layout(config)),  # frame data
            "preamble": Out(word),  # with a frame's first beat
            "llr": Out(word),  # an LLR control word
            "credit": Out(word),  # a credit control word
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
    a beat, which every gap leaves free, and the credit word has the eight before them. With packed starts
    they have the last two blocks that frames have left free in a beat.

    Members
    -------
    enable
        While it is low, remote fault fills the idle line.
    fault
        During a link fault no frame starts and no word is sent. On local fault, remote fault fills the line.
    pause
        No frame starts in the next cycle.
    hold
        With a PHY: no frame starts and no word is sent in the next cycle.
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
        self.blocks = config.beat_bytes // WORD_BYTES
        super().__init__(
            {
                "enable": In(1),
                "fault": In(LinkFault),
                "pause": In(1),
                **({"hold": In(1)} if config.phy else {}),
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
        if self.config.phy:
            faulted |= self.hold
        word_first_next = Signal()
        stopped = flop(m, faulted | self.pause | word_first_next, "stopped")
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
        invariant(m, ~(busy & start), "a frame starts after the one before has ended")
        if packs_starts(self.config):
            gap, free = self._packed(m, line_free)
            self._place_words(m, free, llr_ready, faulted)
            no_frame_shows = was_idle & free.all()
        else:
            invariant(m, ~(busy & (self.llr.taken | self.credit.taken)), "control words go between frames")
            if self.blocks == 1:
                gap = self._narrow(m, line_free, llr_ready, word_first_next)
            else:
                gap = self._wide(m, line_free, llr_ready, word_first)
            m.d.comb += [
                schedule.preamble.place[0].eq(start),
                schedule.llr.place[-1].eq(self.llr.taken),
                schedule.credit.place[max(self.blocks - 2, 0)].eq(self.credit.taken),
            ]
            no_frame_shows = was_idle
        wait = Signal(2)
        with m.If(self.head.take):
            m.d.sync += [wait.eq(Mux(head.last, gap, 0)), line_free.eq(head.last & (gap == 0))]
        with m.Else():
            m.d.sync += [wait.eq(Mux(wait[1], wait - 1, 0)), line_free.eq(~wait[1])]

        preamble = Signal(SEQ_BODY)
        llr_goes_first = self.llr.valid & llr_ready
        m.d.comb += [
            preamble.type.eq(WordType.FRAME),
            preamble.seq.eq(Mux(departure.numbered, departure.seq, 0)),
            preamble.vc.eq(head.vc),
            preamble.llr.eq(departure.numbered),
            schedule.preamble.body.eq(Mux(departure.numbered | self.tagged, preamble.as_value(), PLAIN_BODY)),
            schedule.llr.body.eq(Mux(llr_goes_first | (self.blocks > 1), self.llr.body, self.credit.body)),
            schedule.credit.body.eq(self.credit.body),
            schedule.beat.eq(head),
            schedule.beat.valid.eq(self.head.take),
            schedule.beat.first.eq(~busy),
            schedule.fault.eq(
                (~self.enable | flop(m, self.fault.local, "local_fault")) & no_frame_shows & ~start
            ),
        ]
        return m

    def _narrow(self, m: Module, line_free: Any, llr_ready: Any, word_first_next: Any) -> Any:
        llr, credit, shifted = self.llr, self.credit, self.schedule.shifted
        no_frame = line_free & ~self.departure.start
        m.d.comb += [
            # Decided a cycle ahead, because `start` enables the whole path from the replay buffer.
            word_first_next.eq((llr.urgent & ~llr.taken) | (credit.urgent & ~credit.taken)),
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

    def _wide(self, m: Module, line_free: Any, llr_ready: Any, word_first: Any) -> Any:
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

    def _packed(self, m: Module, line_free: Any) -> tuple[Any, Any]:
        """Return the cycles to wait after a last beat, and the blocks of the beat before that are free."""
        head, start, size, blocks = self.head.beat, self.departure.start, self.config.beat_bytes, self.blocks
        block = Signal(range(blocks))  # of this frame's preamble; after its last beat, of the next one's
        deficit = Signal(range(WORD_BYTES))

        # Places count from the beat that goes on the wire for the cycle of the frame's last beat.
        tails = [size - empty + FCS_BYTES for empty in range(size)]
        first_free = Signal(range(2 * blocks + 2))  # the block behind the terminate's
        ideal = Signal(range(2 * size + 3 * WORD_BYTES))  # the next start, in bytes, with a gap of 12
        roomy = Signal(range(2 * blocks + 4))  # the next start, in blocks, with room for both words
        m.d.comb += [
            first_free.eq(
                block + table(head.empty, [tail // WORD_BYTES + 2 for tail in tails], len(first_free))
            ),
            ideal.eq(
                Cat(deficit, block)
                + table(head.empty, [tail + WORD_BYTES + GAP_BYTES for tail in tails], len(ideal))
            ),
            roomy.eq(block + table(head.empty, [tail // WORD_BYTES + 4 for tail in tails], len(roomy))),
        ]
        urgent = flop(m, self.llr.urgent | self.credit.urgent, "urgent")
        following = Signal.like(roomy)
        m.d.comb += following.eq(Mux(urgent, roomy, ideal[len(deficit) :]))
        cycles = following[len(block) :]
        # The encoder and the partner's receiver need another cycle if FCS and terminate overflow the beat.
        least_cycles = Mux(head.empty <= FCS_BYTES, 2, 1)
        too_early = cycles < least_cycles
        with m.If(self.departure.done):
            m.d.sync += [
                block.eq(Mux(too_early, 0, following)),
                deficit.eq(Mux(too_early | urgent, 0, ideal)),
            ]
        with m.Elif(line_free & ~start):
            m.d.sync += [block.eq(0), deficit.eq(0)]

        used = Signal(2 * blocks + 1)  # by frames, from the first block of the beat before
        until_end = Mux(head.last, Cat(first_free > index for index in range(len(used))), (1 << blocks) - 1)
        from_start = Cat(*(~start | (block <= index) for index in range(blocks)), Const(-1, blocks + 1))
        m.d.sync += used.eq(used[blocks:] | Mux(self.head.take, until_end & from_start, 0))
        m.d.comb += self.schedule.preamble.place.eq(Cat(start & (block == index) for index in range(blocks)))
        free = ~used[:blocks]
        return Mux(too_early, least_cycles, cycles) - 1, free

    def _place_words(self, m: Module, free: Any, llr_ready: Any, faulted: Any) -> None:
        """Put the control words in the last two of the `free` blocks, which are always side by side."""
        llr, credit = self.llr, self.credit
        # Words move about within the beat, so each kind rests a cycle longer, lest a PCS's shift bunch them.
        m.d.sync += [
            llr_ready.eq(~faulted & ~llr.taken & ~flop(m, llr.taken, "llr_sent")),
            self.credit_ready.eq(~faulted & ~credit.taken),
        ]
        last = Signal(self.blocks, name="last_free")
        second = Signal(self.blocks, name="second_last_free")
        m.d.comb += [
            last.eq(free & ~(free >> 1)),
            second.eq(free & (last >> 1)),
            llr.taken.eq(llr.valid & llr_ready & free.any()),
            credit.taken.eq(credit.valid & self.credit_ready & (second.any() | (free.any() & ~llr.taken))),
            self.schedule.llr.place.eq(Mux(llr.taken, last, 0)),
            self.schedule.credit.place.eq(Mux(credit.taken, Mux(second.any(), second, last), 0)),
        ]
        invariant(m, (last & (last - 1)) == 0, "the free blocks of a beat are side by side: {:#x}", free)
