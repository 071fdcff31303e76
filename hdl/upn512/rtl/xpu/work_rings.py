"""Fetches descriptors from the work rings, checks them, and hands them on."""

from typing import Any

from amaranth.hdl import Array, Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.commands import WORD
from upn512.protocol.config import FCS_BYTES, ceil_div
from upn512.protocol.shim import TO_GROUP
from upn512.protocol.transport import TAGGED_BYTES, TRANSPORT_BYTES, Opcode, Status
from upn512.protocol.xpu.config import ADDRESS_BITS, RING_ENTRIES, bits_for
from upn512.protocol.xpu.rings import DESCRIPTOR, PEERS_OFFSET, Event, Work, descriptor_bytes

from ..common.bitsets import RoundRobin
from ..common.pipeline import flop
from .dealer import STOP
from .headers import dispatch_offset
from .landings import NOTE_BYTES, PIECE_BITS, note_of
from .layouts import OPCODE_BITS, STATUS_BITS, Layouts, Route, reading
from .parts import assign, copy, stream_of

_RING_BITS = bits_for(RING_ENTRIES)


class WorkRings(wiring.Component):
    """Ring 0 is for transfers, and ring 1 + c for the collectives of context c. They take turns.

    Members
    -------
    base
        The rings in memory.
    doorbell, ring, producer
        A write to the doorbell.
    stop
        The groups that software stops.
    consumers
        Each ring's next entry.
    takes_jobs, active
        There is room for a SEND; the contexts that are at work.
    read
        The DMA.
    jobs, landings, directories, collectives
        The descriptors, by the block that serves them.
    records
        The completions of those that are bad, and of CANCELs.
    """

    def __init__(self, layouts: Layouts) -> None:
        self.layouts = layouts
        descriptors, groups = stream_of(layouts.descriptor), layouts.config.groups
        super().__init__(
            {
                "base": In(ADDRESS_BITS),
                "doorbell": In(1),
                "ring": In(8),
                "producer": In(_RING_BITS),
                "stop": In(stream_of(16)),
                "consumers": Out(_RING_BITS).array(1 + groups),
                "takes_jobs": In(1),
                "active": In(groups),
                "read": Out(reading(64)),
                "jobs": Out(stream_of(layouts.job)),
                "landings": Out(descriptors),
                "directories": Out(descriptors),
                "collectives": Out(descriptors),
                "records": Out(stream_of(layouts.record)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, beat, burst = self.layouts.config, self.read.beat, self.read.burst
        producers = [Signal(_RING_BITS, name=f"producer{index}") for index in range(len(self.consumers))]
        for index, producer in enumerate(producers):
            with m.If(self.doorbell & (self.ring == index)):
                m.d.sync += producer.eq(self.producer)
        filled = Cat(
            producer != consumer for producer, consumer in zip(producers, self.consumers, strict=True)
        )
        wanting = flop(m, filled & Cat(self.takes_jobs, ~self.active), "wanting")
        turn, ring = RoundRobin(m, wanting, "turn"), Signal(range(len(producers)))
        consumer = Array(self.consumers)[ring]

        words = PEERS_OFFSET // WORD + ceil_div(config.peers, 64)
        raw, word, status = Signal(64 * words), Signal(range(words)), Signal(STATUS_BITS)
        work, stops = Signal(self.layouts.descriptor), Signal()
        field = {name: raw[8 * at : 8 * (at + size)] for name, (at, size, _) in DESCRIPTOR.items()}
        m.d.comb += [*assign(work, **field), work.peers.eq(raw[8 * PEERS_OFFSET :])]
        m.d.comb += [
            entries.payload.eq(work) for entries in (self.landings, self.directories, self.collectives)
        ]
        with m.If(stops):
            m.d.comb += assign(self.collectives.payload, work=STOP, group=self.stop.payload)
        self._describe_job(m, work)
        event = Mux(status == Status.OK, Event.CANCELLED, Event.FAULT)
        m.d.comb += assign(self.records.payload, event=event, status=status, cookie=work.cookie)
        m.d.comb += [burst.payload.beats.eq(words), burst.payload.narrow.eq(1), beat.ready.eq(1)]
        bad = flop(m, self._faults(field, work, ring), "faults").any()

        def hand(state: str, entries: Any, then: str) -> None:
            with m.State(state):
                m.d.comb += entries.valid.eq(1)
                with m.If(entries.ready):
                    m.next = then

        with m.FSM(name="rings"):
            with m.State("IDLE"):
                m.d.sync += [
                    ring.eq(turn.choice),
                    word.eq(0),
                    status.eq(Status.OK),
                    stops.eq(self.stop.valid),
                ]
                with m.If(self.stop.valid):
                    m.d.sync += ring.eq(self.stop.payload[: self.layouts.context] + 1)
                    m.next = "STOP"
                with m.Elif(wanting.any()):
                    m.next = "LOCATE"
            hand("STOP", self.collectives, "EMPTY")
            with m.State("EMPTY"):
                m.d.sync += consumer.eq(Array(producers)[ring])
                m.d.comb += self.stop.ready.eq(1)
                m.next = "REST"
            with m.State("LOCATE"):
                turn.served(ring, 1)
                place = Cat(consumer, ring) * descriptor_bytes(config)
                m.d.sync += burst.payload.address.eq((self.base[8:] << 8) + place)
                m.next = "FETCH"
            hand("FETCH", burst, "TAKE")
            with m.State("TAKE"):
                with m.If(beat.valid):
                    m.d.sync += word.eq(word + 1)
                    for index in range(words):
                        with m.If(word == index):
                            m.d.sync += raw.word_select(index, 64).eq(beat.payload.data)
                    with m.If(beat.payload.error):
                        m.d.sync += status.eq(Status.MEMORY_ERROR)
                    with m.If(beat.payload.last):
                        m.next = "CHECK"
            with m.State("CHECK"):
                m.d.sync += consumer.eq(consumer + 1)
                m.next = "SORT"
            with m.State("SORT"):
                lands = (work.work == Work.GATHER) & (work.expected != 0) & ~work.flags.no_landing
                with m.If(status != Status.OK):
                    m.next = "REPORT"
                with m.Elif(bad):
                    m.d.sync += status.eq(Status.BAD_DESCRIPTOR)
                    m.next = "REPORT"
                with m.Elif(work.work == Work.SEND):
                    m.next = "JOB"
                with m.Elif(work.work == Work.CANCEL):
                    m.next = "CANCEL"
                with m.Elif(work.work.matches(Work.LAND, Work.PLACE)):
                    m.next = "LANDING"
                with m.Elif(work.work == Work.ANSWER):
                    m.next = "DIRECTORY"
                with m.Elif(lands):
                    m.next = "GATHER"
                with m.Else():
                    m.next = "COLLECTIVE"
            hand("JOB", self.jobs, "REST")
            hand("CANCEL", self.landings, "REPORT")
            hand("LANDING", self.landings, "REST")
            hand("DIRECTORY", self.directories, "REST")
            hand("GATHER", self.landings, "COLLECTIVE")
            hand("COLLECTIVE", self.collectives, "REST")
            hand("REPORT", self.records, "REST")
            with m.State("REST"):
                m.next = "IDLE"
        return m

    def _describe_job(self, m: Module, work: Any) -> None:
        job, flags = self.jobs.payload, work.flags
        route = Mux(flags.listed, Route.LISTED, Mux(flags.to_group, Route.GROUP, Route.UNICAST))
        m.d.comb += [*copy(job, work), *assign(job, vc=flags.response, route=route, address=work.source)]
        m.d.comb += assign(job, noted=flags.noted, note=note_of(work), counted=flags.counted)
        m.d.comb += assign(job, plane=work.slot, pinned=work.opcode == Opcode.LOOPBACK)

    def _faults(self, field: dict[str, Any], work: Any, ring: Any) -> Any:
        """A bit for each reason to refuse the descriptor."""
        config, flags = self.layouts.config, work.flags
        room = config.switch.max_frame_bytes - FCS_BYTES - Mux(flags.noted, NOTE_BYTES, 0)
        room -= Mux(flags.listed, dispatch_offset(config.switch), TAGGED_BYTES + TRANSPORT_BYTES)
        sends, multicasts = work.work == Work.SEND, flags.listed | flags.to_group
        deals, gathers = work.work.matches(Work.REDUCE, Work.PULL), work.work == Work.GATHER
        gathered = config.switch.max_frame_bytes - FCS_BYTES - NOTE_BYTES - TAGGED_BYTES - TRANSPORT_BYTES
        numbered = (work.opcode >= Opcode.DATA) & (work.opcode < 1 << OPCODE_BITS)
        no_peer = work.peer >= config.peers
        return Cat(
            (field["work"] == 0) | (field["work"] > max(Work)) | (field["priority"] > 7),
            field["source"][ADDRESS_BITS:].any() | field["target"][ADDRESS_BITS:].any(),
            (sends | deals | gathers & work.peers.any()) & (field["size"] == 0),
            sends & (field["size"] > room),
            sends & ~numbered & (work.opcode != Opcode.LOOPBACK),
            sends & Mux(multicasts, work.peers == 0, no_peer),
            (work.work == Work.LAND) & (no_peer | (work.expected > work.length)),
            work.work.matches(Work.PLACE, Work.ANSWER) & (field["block"] > PIECE_BITS),
            (deals | gathers) & (ring != work.group[: self.layouts.context] + 1),
            (deals | gathers) & (field["slot"][config.slot_bits :].any() | no_peer & (work.peer != TO_GROUP)),
            deals & ((field["size"] > config.switch.slot_bytes) | (field["blocks"] > config.peers)),
            deals & ((field["block"] >= field["blocks"]) | (work.offset > work.length)),
            (work.work == Work.PULL) & ~flags.to_group & (work.peers == 0),
            gathers & ((field["size"] > gathered) | (work.count != 1)),
        )
