"""Writes arriving frames into an ingress buffer."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.events import BUFFER_EVENTS

from ..common.assertions import invariant
from ..common.bitsets import gate
from ..common.events import events_layout
from ..common.pipeline import flop
from ..crossbar.interface import Geometry
from .cells import Allocation, cell_count, chain_layout, descriptor_layout, usable_cells, word_layout
from .parser import Parsed


class Ending(wiring.Signature):
    """The end of a frame that cuts through, seen from the writer.

    Members
    -------
    valid
        The frame has ended. This and the next two hold until `taken`.
    beats
        Its length.
    charged
        It holds credits.
    taken
        The reader has started the frame, and takes its length now.
    """

    def __init__(self, config: SwitchConfig) -> None:
        super().__init__(
            {
                "valid": Out(1),
                "beats": Out(range(config.max_frame_beats + 1)),
                "charged": Out(1),
                "taken": In(1),
            }
        )


class Writer(wiring.Component):
    """Writes every frame along the free list, and keeps those that fit and are routed to its crossbar.

    A frame is queued with its last beat, or with `route.early` if it cuts through.

    Members
    -------
    i
        The frames, with their routes.
    free_list
        Where the cells come from.
    released
        The cells that the reader gives back.
    writing, address, word
        The write port of the data RAM.
    frame
        The descriptor to queue.
    push, queue
        Append `frame` to this virtual output queue.
    push_multicast
        Append `frame` to a multicast queue.
    ending
        Tells the reader how long a frame that cut through turned out to be.
    events
        A pulse when a frame is dropped for lack of room, and one when a frame cuts through.
    """

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        config = geometry.config
        super().__init__(
            {
                "i": In(Parsed(config)),
                "free_list": Out(Allocation(geometry)),
                "released": In(chain_layout(geometry)),
                "writing": Out(1),
                "address": Out(range(cell_count(geometry) * config.cell_beats)),
                "word": Out(word_layout(config)),
                "frame": Out(descriptor_layout(geometry)),
                "push": Out(1),
                "queue": Out(geometry.queue),
                "push_multicast": Out(1),
                "ending": Out(Ending(config)),
                "events": Out(events_layout(BUFFER_EVENTS)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        shape, config = self.geometry, self.geometry.config
        beat, route, free_list = self.i.beat, self.i.route, self.free_list

        # The size of the frame, counting the beat that arrives now.
        beats = Signal(range(config.max_frame_beats + 1), init=1)
        cells = Signal(range(config.max_frame_cells + 2), init=1)
        offset = Signal(range(config.cell_beats))
        ends, next_cell = beat.valid & beat.last, beat.valid & (offset.all() | beat.last)
        spilled, fits = Signal(), Signal()
        with m.If(ends):
            m.d.sync += [beats.eq(1), offset.eq(0), cells.eq(1), spilled.eq(0)]
        with m.Elif(beat.valid):
            m.d.sync += [beats.eq(beats + 1), offset.eq(offset + 1), cells.eq(cells + offset.all())]
            m.d.sync += spilled.eq(~fits)

        # As a register, `left` keeps a subtraction off the critical path to the free list's RAM address.
        left = Signal(signed(len(free_list.free) + 1), init=usable_cells(shape) - 1)
        change = gate(self.released.valid, self.released.count) - next_cell
        m.d.sync += left.eq(Mux(free_list.drop, free_list.free, left) + change)
        m.d.comb += fits.eq(~spilled & ~left[-1])
        invariant(m, left == free_list.free - cells, "the cells left are the free ones less the frame's")

        # Write the beat, and at the frame's end keep it or drop it.
        cutting = Signal()
        wanted = route.forward if shape.forwarding else route.contribute
        multicast = route.multicast if shape.forwarding else Const(0)
        stored = wanted & fits & ~cutting
        m.d.comb += [
            self.writing.eq(beat.valid & fits),
            self.address.eq(Cat(offset, free_list.cell)),
            self.word.data.eq(beat.data),
            self.word.empty.eq(gate(beat.last, beat.empty)),
            self.word.bad.eq(beat.last & ~wanted),
            free_list.step.eq(next_cell & fits),
            free_list.keep.eq(stored | (ends & cutting)),
            free_list.taken.eq(cells),
            free_list.drop.eq(ends & ~free_list.keep),
        ]
        m.d.sync += self.events.drop_overflow.eq(wanted & ~free_list.keep)

        # Queue it.
        cut = self._cut_through(m, cutting, beats) if shape.forwarding else Const(0)
        m.d.comb += [
            self.frame.cell.eq(free_list.front),
            self.frame.beats.eq(gate(~cut, beats)),
            self.frame.vc.eq(beat.vc),
            self.push.eq(cut | (stored & ~multicast)),
            self.queue.port.eq(route.port),
            self.push_multicast.eq(stored & multicast),
            self.frame.tclass.eq(route.tclass),
            self.queue.cos.eq(Cat(beat.vc[: shape.vcs - 1], route.tclass)),
        ]
        invariant(m, ~(cutting & beat.valid) | fits, "a frame that cuts through has room")
        return m

    def _cut_through(self, m: Module, cutting: Any, beats: Any) -> Any:
        """Whether the arriving frame cuts through now. This drives `cutting`, which is high until it ends.

        Only one frame at a time may be queued without its length. None may while the spare cells hold a
        frame that the link rejected.
        """
        ending, kept = self.ending, self.free_list.keep
        spare_in_use, cut = Signal(), Signal()
        just_kept = flop(m, kept, "just_kept")  # pushes must be two cycles apart
        has_room = flop(m, self.free_list.free >= self.geometry.config.max_frame_cells, "has_room")
        m.d.comb += cut.eq(self.i.route.early & has_room & ~just_kept & ~ending.valid & ~spare_in_use)
        m.d.sync += self.events.cut_through_frames.eq(cut)
        with m.If(cut):
            m.d.sync += cutting.eq(1)
        with m.If(ending.taken):
            m.d.sync += ending.valid.eq(0)
        with m.If(self.released.valid & ~self.released.charged):
            m.d.sync += spare_in_use.eq(0)
        with m.If(cutting & kept):
            m.d.sync += [cutting.eq(0), spare_in_use.eq(~self.i.charged)]
            m.d.sync += [ending.beats.eq(beats), ending.charged.eq(self.i.charged), ending.valid.eq(1)]
        return cut
