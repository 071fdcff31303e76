"""The first half of building a frame whose payload is in memory: its header, and the read of that payload."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from upn512.protocol.commands import HEADER_WORDS, WORD
from upn512.protocol.config import VCS
from upn512.protocol.shim import HEADER_BYTES, MAX_LISTED, payload_offset
from upn512.protocol.transport import NUMBER_BYTES, TAGGED_BYTES, TRANSPORT_BYTES, Opcode

from ..common.bitsets import RoundRobin, lowest
from .frame_store import whole_units
from .headers import LIST_BYTES, dispatch_header, dispatch_offset, tagged_header, transport_header
from .layouts import LENGTH_BITS, Burst, Layouts, Route
from .parts import assign, stream_of, swapped

PART = data.StructLayout({"word": 64, "count": 6, "last": 1})
"""`count` bytes of a header. Those past the eighth are zeros."""
_LIST, _TRANSPORT, _PAD, _NOTE = HEADER_WORDS, 10, 13, 14
"""The first part of each piece of a header that can follow the Ethernet header and the shim."""


def body_layout(layouts: Layouts) -> data.StructLayout:
    """What follows a header. The payload has `length` bytes, from lane `skip` of the first beat read."""
    return data.StructLayout(
        {
            "vc": 1,
            "plane": layouts.plane,
            "length": LENGTH_BITS,
            "skip": range(layouts.config.switch.beat_bytes),
        }
        | {"bad": 1, "cookie": 16, "numbered": 1, "sequence": 32}
    )


def _parts(*spans: range) -> int:
    return sum(1 << part for span in spans for part in span)


class HeaderWriter(wiring.Component):
    """Its three clients take turns. A client keeps its entry until the header has been written.

    Members
    -------
    port
        This xPU's port.
    segments, chunks, operands
        The transport's frames, the dealer's and the answerer's.
    room
        The VCs with room for another largest frame.
    parts, bodies
        Each frame's header, and the rest of its description.
    burst
        The read of its payload.
    """

    def __init__(self, layouts: Layouts) -> None:
        self.layouts = layouts
        super().__init__(
            {
                "port": In(layouts.port),
                "segments": In(stream_of(layouts.numbered)),
                "chunks": In(stream_of(layouts.shim)),
                "operands": In(stream_of(layouts.shim)),
                "room": In(VCS),
                "parts": Out(stream_of(PART)),
                "bodies": Out(stream_of(body_layout(layouts))),
                "burst": Out(stream_of(Burst)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, clients = self.layouts.config.switch, (self.segments, self.chunks, self.operands)
        segment, body, size = self.segments.payload, self.bodies.payload, config.beat_bytes
        wanting = Cat(client.valid & self.room.bit_select(client.payload.vc, 1) for client in clients)
        turn, chosen = RoundRobin(m, wanting, "turn"), Signal(range(len(clients)))
        shim = Signal(self.layouts.shim)
        m.d.comb += shim.eq(Mux(chosen[1], self.operands.payload, self.chunks.payload))
        transports, dispatches = chosen == 0, segment.route == Route.LISTED
        address, unlisted = Signal.like(shim.address), Signal.like(shim.peers)
        ports, listing = Signal(MAX_LISTED * self.layouts.port), Signal(range(MAX_LISTED))
        steps, length, has_payload = Signal(_NOTE + 1), Signal(LENGTH_BITS), Signal()

        note_bytes = Mux(segment.opcode == Opcode.PROBE, NUMBER_BYTES, WORD)
        m.d.sync += length.eq(segment.length + Mux(segment.noted, note_bytes, 0))
        tagged = Cat(tagged_header(segment, self.port), Const(0, 8 * (HEADER_BYTES - TAGGED_BYTES)))
        start = Mux(
            transports,
            Mux(dispatches, dispatch_header(config, segment, self.port, length), tagged),
            shim.header,
        )
        entries = [ports.word_select(index, self.layouts.port) for index in range(MAX_LISTED)]
        listed = Cat(swapped(Cat(entry, Const(0, 16))[:16]) for entry in entries)
        words = Cat(start, listed, transport_header(segment, length), Const(0, 64), segment.note)
        listed_pad = payload_offset(size, LIST_BYTES) - HEADER_BYTES - LIST_BYTES
        dispatch_pad = dispatch_offset(config) - HEADER_BYTES - LIST_BYTES - TRANSPORT_BYTES
        pad = Mux(transports, dispatch_pad, Mux(shim.listed, listed_pad, payload_offset(size) - HEADER_BYTES))

        step, ends, part = Signal(range(len(steps))), Signal(), Signal(PART)
        following, rest = lowest(m, steps, "next_step"), (steps & (steps - 1))[: len(steps)]
        advance = [step.eq(following), steps.eq(rest), ends.eq(~rest.any())]
        m.d.comb += assign(part, word=words.word_select(step, 64), count=WORD, last=ends)
        with m.If(step == _PAD):
            m.d.comb += part.count.eq(pad)
        with m.Elif(step == _NOTE):
            m.d.comb += part.count.eq(note_bytes)
        with m.Elif((step == TAGGED_BYTES // WORD) & transports & ~dispatches):
            m.d.comb += part.count.eq(TAGGED_BYTES % WORD)
        free = ~self.parts.valid | self.parts.ready
        with m.If(self.parts.ready):
            m.d.sync += self.parts.valid.eq(0)

        bits = exact_log2(size)
        m.d.comb += assign(self.burst.payload, address=address[bits:] << bits)
        m.d.comb += self.burst.payload.beats.eq(whole_units(address[:bits] + body.length, size))
        with m.FSM(name="header"):
            with m.State("IDLE"):
                m.d.sync += chosen.eq(turn.choice)
                with m.If(wanting.any() & self.bodies.ready):
                    turn.served(turn.choice, 1)
                    m.next = "DESCRIBE"
            with m.State("DESCRIBE"):
                either = {
                    name: Mux(transports, segment[name], shim[name])
                    for name in ("vc", "plane", "length", "cookie")
                }
                m.d.sync += assign(body, **either, skip=Mux(transports, segment.address, shim.address), bad=0)
                m.d.sync += assign(
                    body, numbered=transports & (segment.opcode >= Opcode.DATA), sequence=segment.sequence
                )
                m.d.sync += has_payload.eq(either["length"] != 0)
                m.d.sync += address.eq(Mux(transports, segment.address, shim.address))
                m.d.sync += unlisted.eq(Mux(transports, segment.peers, shim.peers))
                lists = Mux(transports, dispatches, shim.listed)
                shim_parts = _parts(range(HEADER_WORDS)) | Mux(lists, _parts(range(_LIST, _TRANSPORT)), 0)
                tagged_parts = _parts(range(TAGGED_BYTES // WORD + 1))
                behind = _parts(range(_TRANSPORT, _PAD)) | segment.noted << _NOTE
                pads = (pad != 0) & (~transports | dispatches)
                m.d.sync += steps.eq(
                    Mux(transports & ~dispatches, tagged_parts, shim_parts) | Mux(transports, behind, 0)
                )
                m.d.sync += steps[_PAD].eq(pads)
                m.next = "READ"
                with m.If(lists):
                    m.next = "LIST"
            with m.State("LIST"):
                port = Mux(unlisted.any(), lowest(m, unlisted, "next_port"), ports[: self.layouts.port])
                m.d.sync += [ports.eq(Cat(port[: self.layouts.port], ports)), listing.eq(listing + 1)]
                m.d.sync += unlisted.eq(unlisted & (unlisted - 1))
                with m.If(listing == MAX_LISTED - 1):
                    m.next = "LISTED"
            with m.State("LISTED"):
                m.d.sync += body.bad.eq(unlisted.any())
                m.next = "READ"
            with m.State("READ"):
                m.d.comb += self.burst.valid.eq(has_payload)
                with m.If(~has_payload | self.burst.ready):
                    m.d.comb += self.bodies.valid.eq(1)
                    m.d.sync += advance
                    m.next = "WRITE"
            with m.State("WRITE"):
                with m.If(free):
                    m.d.sync += [self.parts.valid.eq(1), self.parts.payload.eq(part), *advance]
                    with m.If(part.last):
                        for number, client in enumerate(clients):
                            m.d.comb += client.ready.eq(chosen == number)
                        m.next = "IDLE"
        return m
