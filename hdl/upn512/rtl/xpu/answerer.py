"""Answers the engines' PULLs from memory (H3)."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.ethernet import PORT_PREFIX
from upn512.protocol.shim import FIELDS, HEADER_BYTES, Kind
from upn512.protocol.xpu.config import ADDRESS_BITS

from ..common.header import field_bits
from ..common.pipeline import flop
from .landings import PIECE_BITS
from .layouts import LENGTH_BITS, Layouts, reading
from .parts import Table, assign, header_of, offer, stream_of
from .receiver import pull_layout

_DIRECTORY = data.StructLayout(
    {"collective": 32, "address": ADDRESS_BITS, "rows": 32, "size": LENGTH_BITS, "shift": 4, "cookie": 16}
)


class Answerer(wiring.Component):
    """Finds an operand through its group's directory, with a row for each token and a word for each port.

    Members
    -------
    port
        This xPU's port.
    work
        ANSWER descriptors.
    pulls, idle
        The PULLs; there is room for one.
    agreeing
        The contexts that must not answer yet, lest their agreement's slot move on and forget it.
    read
        The DMA.
    frames
        The ANSWERs.
    stray
        A pulse for each PULL that got none. Its owner will ask again.
    """

    def __init__(self, layouts: Layouts) -> None:
        self.layouts = layouts
        super().__init__(
            {
                "port": In(layouts.port),
                "work": In(stream_of(layouts.descriptor)),
                "pulls": In(stream_of(pull_layout(layouts))),
                "idle": Out(1),
                "agreeing": In(layouts.config.groups),
                "read": Out(reading(64)),
                "frames": Out(stream_of(layouts.shim)),
                "stray": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        work, pull, context = (
            self.work.payload,
            Signal(pull_layout(self.layouts)),
            Signal(self.layouts.context),
        )
        directories = Table(m, "directories", _DIRECTORY, context)
        entry, frame, burst, beat = directories.entry, self.frames.payload, self.read.burst, self.read.beat
        field = {name: field_bits(pull.header, place) for name, place in FIELDS.items()}
        row, piece, operand, known = Signal(32), Signal(PIECE_BITS), Signal(ADDRESS_BITS), Signal()
        within = flop(m, piece * entry.size, "within")
        answer = field | {"target_prefix": PORT_PREFIX, "target": field["source"], "source": self.port}
        header = header_of(FIELDS, HEADER_BYTES, **(answer | {"kind": Kind.ANSWER}))
        may_send = offer(m, self.frames)
        m.d.comb += assign(burst.payload, beats=1, narrow=1, address=operand)
        m.d.comb += beat.ready.eq(1)
        m.d.sync += self.stray.eq(0)
        with m.FSM(name="answerer"):
            with m.State("IDLE"):
                m.d.comb += [self.idle.eq(1), self.pulls.ready.eq(1)]
                with m.If(self.pulls.valid):
                    m.d.sync += pull.eq(self.pulls.payload)
                    m.d.sync += context.eq(field_bits(self.pulls.payload.header, FIELDS["group"]))
                    m.next = "READ"
                with m.Elif(self.work.valid):
                    m.d.sync += assign(entry, collective=work.key, address=work.source, rows=work.count)
                    m.d.sync += assign(entry, size=work.size, shift=work.block, cookie=work.cookie)
                    m.d.sync += context.eq(work.group)
                    m.next = "ARM"
            with m.State("ARM"):
                directories.store()
                m.d.comb += self.work.ready.eq(1)
                m.next = "IDLE"
            with m.State("READ"):
                m.next = "LOAD"
            with m.State("LOAD"):
                directories.load()
                m.next = "SPLIT"
            with m.State("SPLIT"):
                m.d.sync += row.eq(field["chunk"] >> entry.shift)
                m.d.sync += piece.eq(field["chunk"] & ~(Const(-1, PIECE_BITS) << entry.shift))
                m.d.sync += known.eq(
                    (field["collective"] == entry.collective) & ~self.agreeing.bit_select(context, 1)
                )
                m.next = "LOCATE"
            with m.State("LOCATE"):
                word = Cat(field["source"][: self.layouts.port], row)
                m.d.sync += operand.eq((entry.address[3:] + word) << 3)
                m.next = "FETCH"
                with m.If(
                    ~known | (row >= entry.rows) | (field["length"] > self.layouts.config.switch.slot_bytes)
                ):
                    m.d.sync += self.stray.eq(1)
                    m.next = "IDLE"
            with m.State("FETCH"):
                m.d.comb += burst.valid.eq(1)
                with m.If(burst.ready):
                    m.next = "AWAIT"
            with m.State("AWAIT"):
                with m.If(beat.valid):
                    m.d.sync += [operand.eq(beat.payload.data), known.eq(~beat.payload.error)]
                    m.next = "ANSWER"
            with m.State("ANSWER"):
                with m.If(~known | (operand == 0)):
                    m.d.sync += self.stray.eq(1)
                    m.next = "IDLE"
                with m.Elif(may_send):
                    m.d.sync += assign(frame, header=header, vc=1, plane=pull.plane, cookie=entry.cookie)
                    m.d.sync += assign(frame, address=operand + within, length=field["length"])
                    m.d.sync += self.frames.valid.eq(1)
                    m.next = "IDLE"
        return m
