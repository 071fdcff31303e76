"""The second half of building a frame: joins its header to its payload, in a ring for each VC."""

from typing import Any

from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.commands import WORD
from upn512.protocol.config import MAX_PAYLOAD_OFFSET, VCS
from upn512.protocol.ethernet import MIN_LENGTH
from upn512.protocol.transport import Status
from upn512.protocol.xpu.config import bits_for
from upn512.protocol.xpu.rings import Event

from ..common.assertions import invariant
from ..common.fifo import Fifo
from ..common.pipeline import flop
from ..common.ram import Ram
from .frame_store import whole_units
from .header_writer import PART, body_layout
from .layouts import LENGTH_BITS, Layouts, read_beat
from .parts import assign, stream_of
from .realigner import Realigner

_BODIES, _PARTS, _BUILT = 16, 128, 16
_READ_AHEAD_BEATS = 128
"""With three largest frames, a ring covers a memory's latency of this many cycles and more."""


def ring_beats(layouts: Layouts) -> int:
    """The beats in each VC's ring."""
    return 1 << bits_for(3 * layouts.config.switch.max_frame_beats + _READ_AHEAD_BEATS)


class Assembler(wiring.Component):
    """Room is claimed before a payload is read, so a VC that cannot send never stalls the DMA.

    Members
    -------
    room
        The VCs with room for another largest frame. It counts a frame three cycles after its description.
    parts, bodies, beat
        The headers, the descriptions and the payloads.
    built
        The whole frames of each VC. Each must be read, in order, even if it is `bad`.
    read, read_vc, data
        Read a VC's next beat; it comes one cycle later.
    records, withdrawn
        A frame's payload could not be read, or its list was too long.
    """

    def __init__(self, layouts: Layouts) -> None:
        self.layouts = layouts
        width = layouts.config.switch.width
        super().__init__(
            {
                "room": Out(VCS),
                "parts": In(stream_of(PART)),
                "bodies": In(stream_of(body_layout(layouts))),
                "beat": In(stream_of(read_beat(width))),
                "built": Out(stream_of(layouts.built)).array(VCS),
                "read": In(1),
                "read_vc": In(1),
                "data": Out(width),
                "records": Out(stream_of(layouts.record)),
                "withdrawn": Out(stream_of(layouts.receipt)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config = self.layouts.config.switch
        m.submodules.headers = parts = Fifo(PART, _PARTS, registered=True)
        m.submodules.descriptions = bodies = Fifo(body_layout(self.layouts), _BODIES, registered=True)
        tag = data.StructLayout({"vc": 1, "frame": self.layouts.built, "payload": LENGTH_BITS})
        m.submodules.realigner = realigner = Realigner(config.width, tag)
        wiring.connect(m, wiring.flipped(self.parts), parts.i)
        wiring.connect(m, wiring.flipped(self.bodies), bodies.i)
        self._store(m, realigner.o)

        part, body, beat, size = parts.o.payload, bodies.o.payload, self.beat, config.beat_bytes
        run = Signal.like(realigner.i)
        m.d.sync += realigner.i.eq(run)
        total, left, skip, failed = Signal(LENGTH_BITS), Signal(LENGTH_BITS), Signal.like(body.skip), Signal()
        m.d.comb += [run.tag.vc.eq(body.vc), run.tag.payload.eq(body.length), run.data.eq(beat.payload.data)]
        m.d.comb += assign(run.tag.frame, length=total, plane=body.plane, bad=failed | body.bad)
        status = Mux(body.bad, Status.BAD_DESCRIPTOR, Status.MEMORY_ERROR)
        m.d.comb += assign(self.records.payload, event=Event.FAULT, cookie=body.cookie, status=status)
        m.d.comb += assign(self.withdrawn.payload, number=body.sequence, withdrawn=1)
        with m.If(run.valid):
            m.d.sync += total.eq(Mux(run.end, 0, total + run.count))
        with m.FSM(name="assembler"):
            with m.State("HEADER"):
                m.d.comb += [
                    *assign(run, valid=parts.o.valid, data=part.word, count=part.count),
                    parts.o.ready.eq(1),
                ]
                m.d.sync += [left.eq(body.length), skip.eq(body.skip), failed.eq(0)]
                with m.If(parts.o.valid & part.last):
                    m.next = "END"
                    with m.If(body.length != 0):
                        m.next = "PAYLOAD"
            with m.State("PAYLOAD"):
                count = Mux(beat.payload.last, left, size - skip)
                m.d.comb += [*assign(run, valid=beat.valid, skip=skip, count=count), beat.ready.eq(1)]
                with m.If(beat.valid):
                    m.d.sync += [
                        left.eq(left - (size - skip)),
                        skip.eq(0),
                        failed.eq(failed | beat.payload.error),
                    ]
                    with m.If(beat.payload.last):
                        m.next = "END"
            with m.State("END"):
                short = total < MIN_LENGTH
                m.d.comb += assign(run, valid=1, data=0, count=Mux(short, WORD // 2, 0), end=~short)
                with m.If(short):
                    pass
                with m.Elif(failed | body.bad):
                    m.next = "REPORT"
                with m.Else():
                    m.d.comb += bodies.o.ready.eq(1)
                    m.next = "HEADER"
            with m.State("REPORT"):
                m.d.comb += self.records.valid.eq(body.cookie != 0)
                with m.If((body.cookie == 0) | self.records.ready):
                    m.next = "WITHDRAW"
            with m.State("WITHDRAW"):
                m.d.comb += self.withdrawn.valid.eq(body.numbered)
                with m.If(~body.numbered | self.withdrawn.ready):
                    m.d.comb += bodies.o.ready.eq(1)
                    m.next = "HEADER"
        return m

    def _store(self, m: Module, beat: Any) -> None:
        config, depth = self.layouts.config.switch, ring_beats(self.layouts)
        m.submodules.frames = ram = Ram(config.width, VCS * depth)
        written, read = (
            Array(Signal(range(depth), name=f"{name}{vc}") for vc in range(VCS))
            for name in ("written", "read")
        )
        m.d.comb += ram.write(Cat(written[beat.tag.vc], beat.tag.vc), beat.data, beat.valid)
        m.d.comb += [*ram.read(Cat(read[self.read_vc], self.read_vc)), self.data.eq(ram.read_data)]
        with m.If(beat.valid):
            m.d.sync += written[beat.tag.vc].eq(written[beat.tag.vc] + 1)
        with m.If(self.read):
            m.d.sync += read[self.read_vc].eq(read[self.read_vc] + 1)

        for vc in range(VCS):
            m.submodules[f"built{vc}"] = built = Fifo(self.layouts.built, _BUILT, registered=True)
            wiring.connect(m, built.o, wiring.flipped(self.built[vc]))
            ends = beat.end & (beat.tag.vc == vc)
            m.d.comb += [built.i.valid.eq(ends), built.i.payload.eq(beat.tag.frame)]
            # A frame claims its payload and a longest header, and gives back what it did not need at its end.
            claimed, frames = Signal(range(depth + 1), name=f"claimed{vc}"), Signal(5, name=f"frames{vc}")
            claims = self.bodies.valid & (self.bodies.payload.vc == vc)
            change = Signal(signed(len(claimed) + 1), name=f"change{vc}")
            claim = Mux(claims, self._most_beats(self.bodies.payload.length), 0)
            excess = self._most_beats(beat.tag.payload) - whole_units(
                beat.tag.frame.length, config.beat_bytes
            )
            m.d.sync += change.eq(claim - flop(m, Mux(ends, excess, 0)[:6], f"excess{vc}"))
            m.d.sync += claimed.eq(claimed + change - (self.read & (self.read_vc == vc)))
            m.d.sync += frames.eq(frames + claims - (built.o.valid & built.o.ready))
            most = self._most_beats(Const(config.max_frame_bytes))
            m.d.sync += self.room[vc].eq((claimed + most <= depth) & (frames < _BUILT))
            invariant(m, claimed <= depth, "a ring holds all that has claimed room in it")

    def _most_beats(self, payload: Any) -> Any:
        return whole_units(payload + (MAX_PAYLOAD_OFFSET + WORD), self.layouts.config.switch.beat_bytes)
