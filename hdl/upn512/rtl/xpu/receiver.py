"""Reads the headers of received frames, keeps rules T2 and T4, and hands each frame to its service."""

from typing import Any

from amaranth.hdl import Array, Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.commands import HEADER_WORDS, PAD_BYTES, WORD
from upn512.protocol.config import VCS
from upn512.protocol.ethernet import PORT_PREFIX, VLAN_ETHERTYPE, Field
from upn512.protocol.shim import FIELDS, HEADER_BYTES, SHIM_ETHERTYPE, Kind
from upn512.protocol.tiers import MARK_BIT, MARK_BYTE
from upn512.protocol.transport import (
    NUMBER_BYTES,
    REFUSED,
    TAGGED_BYTES,
    TRANSPORT_BYTES,
    TRANSPORT_ETHERTYPE,
    TRANSPORT_FIELDS,
    Opcode,
)
from upn512.protocol.xpu.config import ADDRESS_BITS, MAILBOX_CELLS, bits_for
from upn512.protocol.xpu.rings import Event

from ..common.bitsets import RoundRobin
from ..common.header import field_bits
from ..common.pipeline import flop
from .frame_store import queue_signature
from .layouts import EVENTS, LENGTH_BITS, OPCODE_BITS, Layouts, Words
from .parts import States, assign, copy, offer, state_machine, stream_of, swapped
from .seen import SEEN_CYCLES, Seen

SERVICES = ("responses", "tensors", "landings")
_TAGGED_TYPE = Field(TAGGED_BYTES - 2, 2, 0, 16, "The EtherType behind a priority tag")


def pull_layout(layouts: Layouts) -> data.StructLayout:
    """A PULL from an engine."""
    return data.StructLayout({"header": 8 * HEADER_BYTES, "plane": layouts.plane})


class Receiver(wiring.Component):
    """Takes one frame at a time. It starts on a frame that is still arriving, but acts only on good ones.

    A request is taken only when its answer will find room, so requests never hold up responses.

    Members
    -------
    queues
        The stored frames, by plane and then VC.
    frame, arrived, written, words
        The frame in hand, and the reading of its words.
    hold, idle
        Begin no frame; none is in hand.
    takes_requests
        Every answer to a request would find room.
    commands
        The executor.
    responses, tensors, landings
        The services for RESPONSES; PUSH, WRITE, PULL and FENCE; and DATA.
    accepted
        A pulse: the RESPONSES that has been copied was good and new.
    slots, pulls
        The engines' replies, and their PULLs.
    receipts
        The numbers in an ACK or a LOST.
    moves, sequels
        For every frame: its payload's way to memory, and what follows that.
    mailbox_base, cells_taken
        The mailbox, for what software must see.
    events
        What it counts.
    """

    def __init__(self, layouts: Layouts) -> None:
        self.layouts = layouts
        super().__init__(
            {
                "queues": In(queue_signature(layouts)).array(VCS * layouts.config.planes),
                "frame": Out(layouts.stored),
                "arrived": Out(1),
                "written": Out(range(layouts.ring_beats)),
                "words": Out(Words),
                "hold": In(1),
                "idle": Out(1),
                "takes_requests": In(1),
                **{name: Out(layouts.service()) for name in SERVICES},
                "commands": Out(stream_of(layouts.arrival)),
                "accepted": Out(1),
                "slots": Out(layouts.slot_query()),
                "pulls": Out(stream_of(pull_layout(layouts))),
                "receipts": Out(stream_of(layouts.receipt)),
                "moves": Out(stream_of(layouts.move)),
                "sequels": Out(stream_of(layouts.sequel)),
                "mailbox_base": In(ADDRESS_BITS),
                "cells_taken": In(bits_for(MAILBOX_CELLS) + 1),
                "events": Out(EVENTS),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.seen = self._seen = Seen(self.layouts)
        self._header = Signal(8 * HEADER_BYTES)
        self._segment = Signal(self.layouts.arrival)
        self._complete, self._spoiled = Signal(name="complete"), Signal(name="spoiled")
        self._dispatched = Signal(name="dispatched")
        """The header's transport fields were read again, from behind a list of ports."""
        self._settling = Signal(range(SEEN_CYCLES + 1), name="settling")
        self._cells = Signal.like(self.cells_taken, name="cells")
        self._pending = Signal(self.layouts.move, name="move"), Signal(self.layouts.sequel, name="sequel")
        with m.If(self._settling != 0):
            m.d.sync += self._settling.eq(self._settling - 1)
        m.d.sync += [self.events.eq(0), self.landings.start.eq(0), self.tensors.start.eq(0)]
        self._describe(m)
        self._follow_arrival(m)
        self._wire_outputs(m)
        parts = (self._pick, self._parse, self._take_reply, self._take_list, self._take_segment)
        with state_machine(m, "receiver", *(part(m) for part in parts), self._finish(m)):
            pass
        return m

    def _shim(self, name: str) -> Any:
        return field_bits(self._header, FIELDS[name])

    def _transport(self, name: str) -> Any:
        return field_bits(self._header[8 * TAGGED_BYTES :], TRANSPORT_FIELDS[name])

    def _opcode_is(self, m: Module, name: str, *opcodes: Opcode) -> Any:
        """A flag that is ready when the header's last word has come."""
        return flop(m, self._transport("opcode").matches(*opcodes), name)

    def _describe(self, m: Module) -> None:
        segment, start = self._segment, Signal(8)
        self._start = start
        m.d.comb += assign(
            segment,
            peer=self._shim("source"),
            plane=self.frame.plane,
            priority=self._shim("priority"),
            start=start,
            **{name: self._transport(name) for name in ("opcode", "key", "offset", "length")},
        )
        m.d.comb += [getattr(self, name).segment.eq(segment) for name in SERVICES]
        m.d.comb += self.commands.payload.eq(segment)
        opcode = self._transport("opcode")
        self._numbered = flop(m, (opcode >= Opcode.DATA) & (opcode < 1 << OPCODE_BITS), "numbered")
        self._has_commands = self._opcode_is(m, "has_commands", Opcode.COMMANDS)
        self._has_data = self._opcode_is(m, "has_data", Opcode.DATA)
        self._for_tensors = self._opcode_is(
            m, "for_tensors", Opcode.PUSH, Opcode.WRITE, Opcode.PULL, Opcode.FENCE
        )
        unusable = (segment.length < PAD_BYTES + WORD) | self.frame.vc | self._dispatched
        self._no_commands = flop(m, unusable, "no_commands")
        self._follows = flop(m, segment.offset > self._transport("floor"), "follows")
        self._number, self._asks = Signal(32, name="number"), Signal(name="asks")
        # A freed group's multicast may reach an xPU that its floor was not meant for.
        trusted = self._shim("target_prefix") == PORT_PREFIX
        self._trusted = Signal(name="trusted")
        m.d.comb += [
            self._seen.peer.eq(segment.peer),
            self._seen.number.eq(Mux(self._asks, self._number, self._transport("sequence"))),
            self._seen.floor.eq(
                Mux(flop(m, trusted, "unicast") | self._trusted, self._transport("floor"), 0)
            ),
        ]

    def _pick(self, m: Module) -> States:
        queues, (move, sequel) = self.queues, self._pending
        open_ = Cat(index % VCS or self.takes_requests for index in range(len(queues)))
        whole, begun = (
            Cat(getattr(queue, name) for queue in queues) & open_ for name in ("valid", "arriving")
        )
        candidates = Mux(whole.any(), whole, begun)[: len(queues)]
        turn = RoundRobin(m, candidates, "turn")
        yield
        with m.State("IDLE"):
            m.d.comb += self.idle.eq(1)
            m.d.sync += [move.eq(0), sequel.eq(0), self._complete.eq(0), self._spoiled.eq(0)]
            m.d.sync += [self._dispatched.eq(0), self._asks.eq(0), self._trusted.eq(0)]
            m.d.sync += self._start.eq(TAGGED_BYTES + TRANSPORT_BYTES)
            turn.served(turn.choice, candidates.any() & ~self.hold)
            for index, queue in enumerate(queues):
                with m.If(turn.choice == index):
                    m.d.sync += assign(self.frame, vc=queue.frame.vc, plane=queue.frame.plane)
                    m.d.sync += self.frame.base.eq(queue.frame.base)
            with m.If(candidates.any() & ~self.hold):
                m.next = "BEGIN"

    def _follow_arrival(self, m: Module) -> None:
        """Take the frame in hand from its queue once it is whole."""
        chosen = Cat(self.frame.vc, self.frame.plane)
        m.d.comb += self.arrived.eq(self._complete | self._spoiled)
        m.d.sync += self.written.eq(Array(queue.written for queue in self.queues)[chosen])
        for index, queue in enumerate(self.queues):
            with m.If((chosen == index) & ~self.idle & ~self.arrived):
                m.d.comb += queue.ready.eq(1)
                m.d.sync += [self._complete.eq(queue.valid), self._spoiled.eq(queue.spoiled)]
                with m.If(queue.valid):
                    m.d.sync += assign(self.frame, length=queue.frame.length, charged=queue.frame.charged)

    def _read(self, m: Module, offset: Any, count: int) -> None:
        m.d.comb += [self.words.start.eq(1), self.words.offset.eq(offset), self.words.count.eq(count)]

    def _parse(self, m: Module) -> States:
        header, words, index = self._header, self.words, Signal(range(HEADER_WORDS))
        # These read early words, so they are ready when the last has come.
        known = (self._shim("source_prefix") == PORT_PREFIX) & (
            self._shim("source") < self.layouts.config.peers
        )
        is_tagged = self._shim("ethertype") == VLAN_ETHERTYPE
        tagged = flop(
            m, known & is_tagged & (field_bits(header, _TAGGED_TYPE) == TRANSPORT_ETHERTYPE), "tagged"
        )
        shim = flop(m, known & (self._shim("ethertype") == SHIM_ETHERTYPE), "shim")
        kind = self._shim("kind")
        responds = self._opcode_is(m, "responds", Opcode.RESPONSES)
        lists = self._opcode_is(m, "lists", Opcode.ACK, Opcode.LOST, Opcode.PROBE)
        loops_back = self._opcode_is(m, "loops_back", Opcode.LOOPBACK)
        end = flop(m, self._start + self._transport("length"), "end")
        self._end, self._cut_short = end, flop(m, end > self.frame.length, "cut_short")
        self._whole = flop(m, self._complete & ~self.idle, "whole")
        yield
        with m.State("BEGIN"):
            self._read(m, 0, HEADER_WORDS)
            m.d.sync += index.eq(0)
            m.next = "HEADER"
        with m.State("HEADER"):
            with m.If(words.valid):
                m.d.sync += index.eq(index + 1)
                for word in range(HEADER_WORDS):
                    with m.If(index == word):
                        m.d.sync += header.word_select(word, 64).eq(words.data)
                with m.If(index == (TAGGED_BYTES + TRANSPORT_FIELDS["key"].offset - 1) // WORD):
                    m.d.sync += self._settling.eq(SEEN_CYCLES)
                with m.If(words.last & tagged & responds):
                    # Responses are copied as they come. They count only once the frame has proved good.
                    m.d.comb += self.responses.start.eq(1)
                    m.next = "RESPONSES"
                with m.Elif(words.last):
                    m.next = "SORT"
        with m.State("SORT"):
            with m.If(self._spoiled):
                m.next = "IDLE"
            with m.Elif(self._whole):
                with m.If(tagged | self._dispatched):
                    with m.If(self._cut_short):
                        m.next = "STRAY"
                    with m.Elif(self._numbered):
                        self._sort_segment(m)
                    with m.Elif(lists):
                        m.next = "LIST"
                    with m.Elif(loops_back):
                        self._mail(m)
                    with m.Else():
                        m.next = "STRAY"
                with m.Elif(shim & (kind == Kind.DISPATCH)):
                    m.next = "DISPATCH"
                with m.Elif(shim & kind.matches(Kind.RESULT, Kind.NOTICE, Kind.MISSING)):
                    m.next = "REPLY"
                with m.Elif(shim & (kind == Kind.PULL)):
                    m.next = "PULL"
                with m.Elif(shim & (kind == Kind.ERROR)):
                    m.next = "SLOT_MAIL"
                with m.Else():
                    m.next = "STRAY"
        with m.State("DISPATCH"):
            # Read the transport header again, into the place that it has in a tagged frame.
            first = TAGGED_BYTES // WORD
            self._read(m, HEADER_BYTES + 2 * self._shim("listed") - TAGGED_BYTES % WORD, HEADER_WORDS - first)
            m.d.sync += [
                index.eq(first),
                self._dispatched.eq(1),
                self._start.eq(self._shim("payload_offset")),
            ]
            m.next = "HEADER"
            with m.If(self._shim("next_ethertype") != TRANSPORT_ETHERTYPE):
                m.d.comb += words.start.eq(0)
                m.next = "STRAY"

    def _take_reply(self, m: Module) -> States:
        config, query, (move, sequel) = self.layouts.config, self.slots, self._pending
        slot_bits, kind = bits_for(config.switch.slots), self._shim("kind")
        m.d.comb += assign(
            query.reply.payload,
            slot=Cat(self._shim("slot")[:slot_bits], self._segment.peer, self.frame.plane),
            context=self._shim("group"),
            epoch=self._shim("epoch"),
            generation=self._shim("generation"),
            missing=kind == Kind.MISSING,
        )
        m.d.comb += assign(self.pulls.payload, header=self._header, plane=self.frame.plane)
        yield
        with m.State("REPLY"):
            m.d.comb += query.reply.valid.eq(1)
            with m.If(query.reply.ready):
                m.next = "FINISH"
                with m.If(query.awaited & (kind == Kind.MISSING)):
                    m.next = "SLOT_MAIL"
                with m.Elif(query.awaited):
                    count = Mux(kind == Kind.RESULT, query.count, 0)
                    m.d.sync += assign(
                        move, start=self._shim("payload_offset"), count=count, address=query.address
                    )
                    m.d.sync += assign(
                        sequel.effect, settle=1, final=1, context=self._shim("group"), life=query.life
                    )
                    m.d.sync += self.events.progress.eq(1)
        with m.State("PULL"):
            m.d.comb += self.pulls.valid.eq(1)
            with m.If(self.pulls.ready):
                m.next = "FINISH"
        with m.State("SLOT_MAIL"):
            count = Mux(kind == Kind.MISSING, self._shim("length"), 0)
            m.d.sync += assign(move, start=self._shim("payload_offset"), count=count)
            key = Cat(self._shim("collective"), self._shim("epoch"), self._shim("group"))
            m.d.sync += assign(sequel.effect, event=Event.SLOT_MAIL, opcode=kind, key=key, length=count)
            m.next = "MAIL"

    def _take_list(self, m: Module) -> States:
        """The numbers of an ACK or a LOST go to the outbox. Each of a PROBE's gets an answer."""
        segment, (_, sequel) = self._segment, self._pending
        at, ended = Signal(LENGTH_BITS), Signal()
        m.d.sync += ended.eq(at + NUMBER_BYTES > self._end)
        lost = segment.opcode == Opcode.LOST
        m.d.comb += assign(self.receipts.payload, number=self._number, peer=segment.peer, lost=lost)
        m.d.comb += self.receipts.payload.marked.eq(segment.offset[0] & ended)
        yield
        with m.State("LIST"):
            m.d.sync += [at.eq(segment.start), self._asks.eq(1)]
            m.d.sync += ended.eq(segment.length < NUMBER_BYTES)
            m.next = "NEXT_NUMBER"
        with m.State("NEXT_NUMBER"):
            m.d.sync += [at.eq(at + NUMBER_BYTES), sequel.acknowledge.eq(0)]
            with m.If(ended):
                m.next = "FINISH"
            with m.Else():
                self._read(m, at, 1)
                m.next = "NUMBER"
        with m.State("NUMBER"):
            with m.If(self.words.valid):
                m.d.sync += [self._number.eq(swapped(self.words.data[:32])), self._settling.eq(SEEN_CYCLES)]
                with m.If(segment.opcode == Opcode.PROBE):
                    m.next = "PROBED"
                with m.Else():
                    m.next = "RECEIPT"
        with m.State("RECEIPT"):
            m.d.comb += self.receipts.valid.eq(1)
            with m.If(self.receipts.ready):
                m.next = "NEXT_NUMBER"
        with m.State("PROBED"):
            m.d.sync += assign(sequel, acknowledge=1, lost=~self._seen.has, sequence=self._number)
            m.d.sync += sequel.effect.key.eq(segment.key)
            with m.If(self._settling == 0):
                m.next = "ANSWER"
        with m.State("ANSWER"):
            self._hand_over(m, "NEXT_NUMBER", release=False)

    def _sort_segment(self, m: Module) -> None:
        segment, seen, (_, sequel) = self._segment, self._seen, self._pending
        m.d.sync += assign(sequel, acknowledge=1, sequence=self._transport("sequence"))
        with m.If(self._settling != 0):
            pass
        with m.Elif(seen.has):
            m.d.sync += self.events.duplicates.eq(1)
            m.next = "FINISH"
        with m.Elif(~seen.fits):
            m.next = "REFUSE"
        with m.Elif(self._has_commands):
            # `offset` is one more than the number of the COMMANDS that must be executed first.
            with m.If(self._no_commands):
                m.d.sync += self.events.strays.eq(1)
                m.next = "ACCEPT"
            with m.Elif(self._follows):
                m.d.sync += [self._number.eq(segment.offset - 1), self._asks.eq(1)]
                m.d.sync += self._settling.eq(SEEN_CYCLES)
                m.next = "FOLLOWS"
            with m.Else():
                self._execute(m)
        with m.Elif(self._has_data):
            m.d.sync += self.landings.start.eq(1)
            m.next = "SERVE"
        with m.Elif(self._for_tensors):
            m.d.sync += self.tensors.start.eq(1)
            m.next = "SERVE"
        with m.Else():
            self._mail(m)

    def _take_segment(self, m: Module) -> States:
        seen, (move, sequel) = self._seen, self._pending
        copied = Signal()
        yield
        with m.State("FOLLOWS"):
            with m.If(self._settling == 0):
                m.d.sync += [self._asks.eq(0), self._settling.eq(SEEN_CYCLES)]
                m.next = "REFUSE"
                with m.If(seen.has):
                    m.next = "EXECUTE"
        with m.State("EXECUTE"):
            self._execute(m)
        with m.State("SERVE"):
            for service in (self.tensors, self.landings):
                outcome = service.outcome
                with m.If(service.done):
                    m.d.sync += [*copy(move, outcome), sequel.effect.eq(outcome.effect)]
                    m.next = "ACCEPT"
                    with m.If(outcome.refused):
                        m.next = "REFUSE"
                    with m.Elif(outcome.mail):
                        self._mail(m)
                    with m.Else():
                        m.d.sync += [self._trusted.eq(1), self._settling.eq(SEEN_CYCLES)]
        with m.State("RESPONSES"):
            m.d.sync += assign(sequel, acknowledge=1, sequence=self._transport("sequence"))
            m.d.sync += copied.eq(copied | self.responses.done)
            with m.If((copied | self.responses.done) & (self._whole | self._spoiled) & (self._settling == 0)):
                m.d.sync += copied.eq(0)
                with m.If(self._spoiled):
                    m.next = "IDLE"
                with m.Elif(self._cut_short):
                    m.next = "STRAY"
                with m.Elif(seen.has):
                    m.d.sync += self.events.duplicates.eq(1)
                    m.next = "FINISH"
                with m.Elif(seen.fits):
                    m.d.comb += self.accepted.eq(1)
                    m.next = "ACCEPT"
                with m.Else():
                    m.next = "REFUSE"
        with m.State("ACCEPT"):
            with m.If(self._settling == 0):
                m.d.comb += seen.add.eq(1)
                m.d.sync += self.events.progress.eq(self._segment.opcode != Opcode.QUERY)
                m.next = "FINISH"
        with m.State("REFUSE"):
            m.d.sync += [move.count.eq(0), sequel.effect.eq(0), sequel.effect.key.eq(REFUSED)]
            m.d.sync += [sequel.lost.eq(1), self.events.refusals.eq(1)]
            m.next = "FINISH"

    def _execute(self, m: Module) -> None:
        m.d.comb += self.commands.valid.eq(1)
        with m.If(self.commands.ready):
            m.d.sync += self._pending[0].commands.eq(1)
            m.next = "ACCEPT"

    def _mail(self, m: Module) -> None:
        """Give the segment to software."""
        segment, (move, sequel) = self._segment, self._pending
        m.d.sync += assign(move, start=segment.start, count=segment.length)
        m.d.sync += [*copy(sequel.effect, segment), sequel.effect.event.eq(Event.MAIL)]
        m.next = "MAIL"

    def _finish(self, m: Module) -> States:
        move, sequel = self._pending
        cells, cell_bits = self._cells, bits_for(self.layouts.config.cell_bytes)
        yield
        with m.State("MAIL"):
            full = (cells ^ self.cells_taken) == MAILBOX_CELLS
            m.d.sync += move.address.eq((self.mailbox_base[8:] << 8) + (cells[:-1] << cell_bits))
            m.d.sync += assign(sequel.effect, record=1, final=1, cell=cells)
            with m.If(~full):
                m.d.sync += cells.eq(cells + 1)
                m.next = "FINISH"
                with m.If(sequel.acknowledge):
                    m.next = "ACCEPT"
            with m.Elif(sequel.acknowledge):
                m.next = "REFUSE"
            with m.Else():
                m.next = "STRAY"
        with m.State("STRAY"):
            m.d.sync += [move.count.eq(0), sequel.eq(0), self.events.strays.eq(1)]
            m.next = "FINISH"
        with m.State("FINISH"):
            self._hand_over(m, "IDLE", release=True)

    def _hand_over(self, m: Module, then: str, *, release: bool) -> None:
        with m.If(self._may_hand_over):
            m.d.comb += [self.sequels.valid.eq(1), self._hands_move.eq(release)]
            m.next = then

    def _wire_outputs(self, m: Module) -> None:
        move, sequel = self._pending
        self._may_hand_over = offer(m, self.moves) & self.sequels.ready
        self._hands_move = Signal(name="hands_move")
        with m.If(self._hands_move):
            m.d.sync += [self.moves.payload.eq(move), self.moves.valid.eq(1)]
            m.d.sync += assign(self.moves.payload, frame=self.frame)
        m.d.comb += [self.sequels.payload.eq(sequel), self.sequels.payload.written.eq(move.count != 0)]
        m.d.comb += self.sequels.payload.marked.eq(self._header[8 * MARK_BYTE + MARK_BIT] & self._numbered)
        m.d.comb += assign(
            self.sequels.payload.effect,
            peer=self._segment.peer,
            plane=self.frame.plane,
            priority=self._segment.priority,
        )
