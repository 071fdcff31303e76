"""The buffers that back the credits of the xPU's links."""

from typing import Any

from amaranth.hdl import Array, Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from upn512.protocol.config import VCS
from upn512.protocol.xpu.config import bits_for

from ..common.beats import beat_layout
from ..common.fifo import Fifo
from ..common.pipeline import flop
from ..common.ram import Ram
from ..link.layouts import free_layout
from .layouts import LENGTH_BITS, Layouts
from .parts import assign, copy

_FRAME = data.StructLayout({"length": LENGTH_BITS, "charged": 1})


def queue_signature(layouts: Layouts) -> wiring.Signature:
    """The frames of one link and VC, oldest first."""
    return wiring.Signature(
        {
            "valid": Out(1),  # `frame` has come whole and good
            "frame": Out(layouts.stored),
            "ready": In(1),
            "arriving": Out(1),  # no frame waits, and the one at `frame.base` has begun
            "spoiled": Out(1),  # the frame that was arriving has been dropped
            "written": Out(range(layouts.ring_beats)),  # the beat that will be written next
        }
    )


def whole_units(length: Any, unit: int) -> Any:
    """The beats or cells of `unit` bytes that `length` bytes take."""
    return (length + (unit - 1))[exact_log2(unit) :]


class FrameStore(wiring.Component):
    """One link's received frames, in a ring for each VC. Frames are released in the order of arrival.

    Members
    -------
    rx, rx_charged, rx_free
        The link's frames and credits.
    halt
        Drop every frame.
    queues
        The frames of each VC.
    address, data
        A beat, by its VC and its place in the ring, one cycle later.
    release, released
        A frame that is no longer needed.
    dropped
        A pulse for each good frame that was not kept.
    """

    def __init__(self, layouts: Layouts, plane: int) -> None:
        self.layouts, self.plane = layouts, plane
        config = layouts.config.switch
        super().__init__(
            {
                "rx": In(beat_layout(config)),
                "rx_charged": In(1),
                "rx_free": Out(free_layout(config)),
                "halt": In(1),
                "queues": Out(queue_signature(layouts)).array(VCS),
                "address": In(range(VCS * layouts.ring_beats)),
                "data": Out(config.width),
                "release": In(1),
                "released": In(layouts.stored),
                "dropped": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, rx, bits = self.layouts.config.switch, self.rx, bits_for(self.layouts.ring_beats)
        m.submodules.beats = ram = Ram(config.width, VCS * self.layouts.ring_beats)
        # These count one bit further than the ring, to tell full from empty.
        written, begun, freed = (
            Array(Signal(bits + 1, name=f"{name}{vc}") for vc in range(VCS))
            for name in ("written", "begun", "freed")
        )
        so_far, overflowed = Signal(LENGTH_BITS), Signal()
        fulls = Signal(VCS)
        full = fulls.bit_select(rx.vc, 1)
        length = so_far + config.beat_bytes - rx.empty
        ends, room = rx.valid & rx.last, Signal(VCS)
        kept = ~rx.bad & ~overflowed & ~full & ~self.halt & room.bit_select(rx.vc, 1)
        m.d.comb += ram.write(Cat(written[rx.vc][:bits], rx.vc), rx.data, rx.valid & ~full)
        m.d.comb += [*ram.read(self.address), self.data.eq(ram.read_data)]
        m.d.sync += self.dropped.eq(ends & ~rx.bad & ~kept)
        with m.If(rx.valid):
            m.d.sync += so_far.eq(Mux(rx.last, 0, so_far + config.beat_bytes))
            m.d.sync += overflowed.eq(~rx.last & (overflowed | full))
        for vc in range(VCS):
            advances, undoes = rx.valid & (rx.vc == vc) & ~fulls[vc], ends & (rx.vc == vc) & ~kept
            following = (written[vc] + 1)[: bits + 1]
            stays, goes_on, goes_back = (
                (each ^ freed[vc]) == 1 << bits for each in (written[vc], following, begun[vc])
            )
            m.d.sync += written[vc].eq(Mux(undoes, begun[vc], Mux(advances, following, written[vc])))
            m.d.sync += fulls[vc].eq(Mux(undoes, goes_back, Mux(advances, goes_on, stays)))
            with m.If(ends & (rx.vc == vc) & kept):
                m.d.sync += begun[vc].eq(following)

        unkept = flop(m, ends & self.rx_charged & ~kept, "unkept")
        unkept_vc, unkept_length = flop(m, rx.vc, "unkept_vc"), flop(m, length, "unkept_length")
        for vc, queue in enumerate(self.queues):
            m.submodules[f"frames{vc}"] = frames = Fifo(_FRAME, max(32, 1 << bits_for(config.credits)))
            mine, base = rx.vc == vc, Signal(bits, name=f"base{vc}")
            # A frame that finds none before it passes the FIFO.
            head, none_stored = Signal(_FRAME, name=f"head{vc}"), (frames.level == 0) & ~frames.o.valid
            first = none_stored & ~queue.valid
            m.d.comb += [room[vc].eq(frames.i.ready), frames.i.valid.eq(ends & kept & mine & ~first)]
            m.d.comb += assign(frames.i.payload, length=length, charged=self.rx_charged)
            m.d.comb += [*copy(queue.frame, head), *assign(queue.frame, vc=vc, plane=self.plane, base=base)]
            m.d.comb += [frames.o.ready.eq(~queue.valid), queue.written.eq(written[vc])]
            m.d.comb += queue.arriving.eq(rx.valid & mine & ~rx.last & first)
            m.d.comb += queue.spoiled.eq(ends & mine & ~kept & first)
            with m.If(~queue.valid):
                m.d.sync += queue.valid.eq(frames.o.valid | (ends & kept & mine & first))
                m.d.sync += head.eq(Mux(frames.o.valid, frames.o.payload, frames.i.payload))
            with m.Elif(queue.ready):
                m.d.sync += [queue.valid.eq(0), base.eq(base + whole_units(head.length, config.beat_bytes))]

            releases = self.release & (self.released.vc == vc)
            with m.If(releases):
                m.d.sync += freed[vc].eq(freed[vc] + whole_units(self.released.length, config.beat_bytes))
            returned = [
                flop(m, Mux(goes, whole_units(size, config.cell_bytes), 0), f"{name}_cells{vc}")
                for name, goes, size in (
                    ("released", releases & self.released.charged, self.released.length),
                    ("unkept", unkept & (unkept_vc == vc), unkept_length),
                )
            ]
            owed = Signal(range(2 * config.credits + 1), name=f"owed{vc}")
            given = Mux(owed > config.max_frame_cells, config.max_frame_cells, owed)
            m.d.sync += [self.rx_free[vc].eq(given), owed.eq(owed + sum(returned) - given)]
        return m
