"""A fence whose source turns to junk at any moment."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal

from upn512.protocol import SwitchConfig
from upn512.rtl.crossbar.fence import Fence
from upn512.rtl.crossbar.interface import Geometry

from .harness import Harness, flag, later

_MOST_BEATS = 12


class FenceHarness(Harness):
    """Until the halt, a source keeps the timing of `crossbar.interface`, with any lengths and runs.

    The solver chooses when it halts, everything that it gives from then on, and the grants.
    """

    def __init__(self, *, forwarding: bool) -> None:
        sizes: dict[str, Any] = {"slot_bytes": 64, "max_frame_bytes": 32 * _MOST_BEATS}
        config = SwitchConfig(ports=2, width=256, traffic_classes=1, **sizes)
        self.shape = shape = Geometry(config, forwarding)
        super().__init__(
            choices={
                "halt": 1,
                "grant": 1,
                "source": 2,
                "vc": 1,
                "beats": 4,
                "more": 1,
                "junk": shape.flit.size + 2,
            },
            holds=(
                "starts_on_time",
                "ends_on_time",
                "one_done",
                "frees_output",
                "only_poison",
                "keeps_vc",
                "right_size",
            ),
            reaches=("frame_cut", "grant_after_halt", "grant_while_finishing"),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.fence = fence = Fence(self.shape)
        forwarding, beat, halted = self.shape.forwarding, fence.flit.beat, flag(m, "halted", self.halt)

        # The scheduler grants again six cycles after `done`, at the earliest.
        since_done = [later(m, f"done{age}_", fence.done, age) for age in range(1, 9)]
        granted = Signal()
        held = flag(m, "held", granted, fence.done)
        queue_vc, reply_vc = later(m, "queue_vc", self.vc), Signal()
        with m.If(~halted):
            m.d.sync += reply_vc.eq(self.vc)
        replying = later(m, "before", reply_vc) == reply_vc  # an offer stands before it is granted
        m.d.comb += [fence.halted.eq(halted), fence.turn.queue.cos.eq(self.vc)]
        m.d.comb += fence.reply_vc.eq(Mux(later(m, "in_reset", halted), self.junk[0], reply_vc))
        source = self.source if forwarding else 0
        m.d.comb += Cat(fence.turn.start_multicast, fence.turn.start).eq(granted << source)
        m.d.comb += granted.eq(self.grant & ~held & ~Cat(since_done[:5]).any() & (replying | (source != 2)))
        vc = Signal()
        if forwarding:
            with m.If(granted):
                m.d.sync += vc.eq(Cat(0, 1, reply_vc, queue_vc).bit_select(source, 1))
        length = self._source(m, fence, granted, vc)
        with m.If(halted):
            m.d.comb += Cat(fence.i_done, fence.i_more, fence.i_flit).eq(self.junk)

        due, ends = later(m, "due", granted, 3), beat.valid & beat.last & ~fence.more
        open_run = flag(m, "open_run", beat.valid & ~ends, ends)
        count, stuck, run_vc = Signal(5), Signal(6), Signal()
        with m.If(beat.valid):
            m.d.sync += [count.eq(Mux(beat.last, 0, count + 1)), run_vc.eq(beat.vc)]
        m.d.sync += stuck.eq(Mux(halted & held, stuck + 1, 0))
        whole = Signal(4)
        with m.If(beat.valid & beat.first):
            m.d.sync += whole.eq(Mux(halted, 7, length))
        m.d.comb += [
            self.starts_on_time.eq(Mux(due, beat.valid & beat.first & ~open_run, open_run | ~beat.valid)),
            self.ends_on_time.eq(~since_done[-1] | ~open_run | ends),
            self.one_done.eq(~fence.done | held),
            self.frees_output.eq(stuck <= _MOST_BEATS + 3),
            self.only_poison.eq(~(halted & beat.valid) | (beat.bad & (beat.data == 0))),
            self.keeps_vc.eq(~beat.valid | (beat.vc == Mux(due, vc, run_vc))),
            # A contribution never shrinks, and one that the fence makes up is longer than a header.
            self.right_size.eq(
                (count < _MOST_BEATS) & (forwarding | ~ends | Mux(beat.first, ~halted, count + 1 >= whole))
            ),
            self.frame_cut.eq(halted & ~later(m, "was_halted", halted) & beat.valid & ~beat.first),
            self.grant_after_halt.eq(due & later(m, "long_halted", halted, 4)),
            self.grant_while_finishing.eq(halted & granted & open_run),
        ]
        return m

    def _source(self, m: Module, fence: Fence, granted: Any, vc: Any) -> Any:
        """Drive the fence as a sound source does. Returns the length of the frame whose beat it gives."""
        beats = Mux((self.beats == 0) | (self.beats > _MOST_BEATS), 1, self.beats)
        left, length, more, first = Signal(4), Signal(4), Signal(), Signal()
        start = granted | (more & (left <= 1) & ~first)
        continues = self.more & self.shape.forwarding
        m.d.sync += [first.eq(start), left.eq(Mux(start, beats, left - left.any()))]
        with m.If(start):
            m.d.sync += [more.eq(continues), length.eq(beats)]
        m.d.comb += fence.i_done.eq(~more & Mux(length <= 7, first, left == 7))
        beat = fence.i_flit.beat
        m.d.comb += Cat(beat.valid, beat.first, beat.last, beat.vc, fence.i_more).eq(
            later(m, "read", Cat(left.any(), first, left == 1, vc, more), 2)
        )
        m.d.comb += beat.data.eq(self.junk)
        return later(m, "length", length, 2)
