"""Where DATA lands: in a pull's or a receive's buffer, at a rank's block, or at the next token's place."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.transport import KEY_BITS, TAG_BITS
from upn512.protocol.xpu.config import ADDRESS_BITS
from upn512.protocol.xpu.registers import MEMBER_ENTRY
from upn512.protocol.xpu.rings import Event, Work

from ..common.bitsets import one_hot
from ..common.pipeline import flop
from ..common.ram import Ram
from .layouts import LENGTH_BITS, Layouts, TableAccess, Words
from .parts import States, Table, assign, state_machine, stream_of, swapped

NOTE_BYTES = 8
PIECE_BITS = 12
_TOKEN_BITS, _TOKEN_BYTES_BITS = 20, 19
_POSTED = data.StructLayout(
    {
        "armed": 1,
        "tokens": 1,
        "ranked": 1,  # each rank has a block of `length` bytes
        "key": 64,
        "note": 64,
        "left": 32,
        "address": ADDRESS_BITS,
        "length": 32,
        "size": LENGTH_BITS,
        "shift": 4,
        "cookie": 16,
    }
)


def note_of(descriptor: Any) -> Any:
    """The bytes that begin each of a collective's segments."""
    return Cat(
        swapped(descriptor.total_length), swapped(descriptor.tag), descriptor.arithmetic, descriptor.phase
    )


class Landings(wiring.Component):
    """Has 16 landings for each peer and one for each group. DATA that matches none goes to software.

    Members
    -------
    service, words
        The segment, and its payload.
    work
        LAND, CANCEL, PLACE and GATHER descriptors. They must not meet a segment.
    table
        Software's writes to the table of members, of which this block keeps each port's rank.
    moved
        A pulse for each context whose data has come.
    """

    def __init__(self, layouts: Layouts) -> None:
        self.layouts = layouts
        super().__init__(
            {
                "service": In(layouts.service()),
                "words": Out(Words),
                "work": In(stream_of(layouts.descriptor)),
                "table": In(TableAccess),
                "moved": Out(layouts.config.groups),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        layouts, segment, work = self.layouts, self.service.segment, self.work.payload
        index = Signal(TAG_BITS + layouts.port + 1)
        self._posted = posted = Table(m, "posted", _POSTED, index)
        self._grouped, self._context = index[-1], index[: layouts.context]
        self._placing = Signal(layouts.config.groups, name="placing")
        m.submodules.ranks = self._ranks = ranks = Ram(layouts.port, 1 << layouts.context + layouts.port)
        member = data.StructLayout(MEMBER_ENTRY)(self.table.payload.data[: sum(MEMBER_ENTRY.values())])
        m.d.comb += [
            *ranks.write(self.table.payload.index, member.rank, self.table.valid),
            self.table.ready.eq(1),
        ]
        m.d.comb += ranks.read(Cat(segment.peer, self._context))

        def place_of(key: Any, peer: Any) -> Any:
            of_group = Const(1 << len(index) - 1) | key[32:][: layouts.context]
            return Mux(key[KEY_BITS:].any(), of_group, Cat(key[1:][:TAG_BITS], peer))

        self._token = Signal(_TOKEN_BITS, name="token")
        begun = {"open": 1, "token": _TOKEN_BITS, "context": layouts.context, "collective": 16}
        begun |= {"left": _TOKEN_BYTES_BITS, "address": ADDRESS_BITS}
        self._tokens = Table(m, "tokens", data.StructLayout(begun), Cat(self._token[:TAG_BITS], segment.peer))
        m.d.sync += [self.service.done.eq(0), self.moved.eq(0)]
        with state_machine(m, "landings", self._land(m), self._place_token(m)):
            with m.State("IDLE"):
                with m.If(self.service.start):
                    m.d.sync += [index.eq(place_of(segment.key, segment.peer)), self.service.outcome.eq(0)]
                    m.next = "READ"
                with m.Elif(self.work.valid):
                    m.d.sync += index.eq(place_of(work.key, work.peer))
                    m.d.sync += assign(
                        posted.entry,
                        armed=work.work != Work.CANCEL,
                        tokens=work.work == Work.PLACE,
                        ranked=work.blocks > 1,
                        key=work.key,
                        note=note_of(work),
                        left=work.expected,
                        address=work.target,
                        length=work.length,
                        size=work.size,
                        shift=work.block,
                        cookie=work.cookie,
                    )
                    m.next = "ARM"
            with m.State("ARM"):
                posted.store()
                m.d.comb += self.work.ready.eq(1)
                with m.If(self._grouped):
                    m.d.sync += self._placing.bit_select(self._context, 1).eq(posted.entry.tokens)
                m.next = "IDLE"
        return m

    def _end(self, m: Module) -> None:
        m.d.sync += self.service.done.eq(1)
        m.next = "IDLE"

    def _land(self, m: Module) -> States:
        segment, outcome, words = self.service.segment, self.service.outcome, self.words
        entry, grouped = self._posted.entry, self._grouped
        matches, fits, note = Signal(), Signal(), Signal(64)
        times, unit = Signal(PIECE_BITS), Signal(32)
        product = flop(m, (times * unit)[:ADDRESS_BITS], "product")
        # Bytes from the start of the block or token; and from the landing's address.
        within, self._place = Signal(32), Signal(ADDRESS_BITS, name="place")
        yield
        with m.State("READ"):
            m.d.comb += [words.start.eq(grouped), words.offset.eq(segment.start), words.count.eq(1)]
            skipped = Mux(grouped, NOTE_BYTES, 0)
            m.d.sync += assign(outcome, start=segment.start + skipped, count=segment.length - skipped)
            m.next = "LOAD"
        with m.State("LOAD"):
            self._posted.load()
            m.next = "MATCH"
        with m.State("MATCH"):
            m.d.sync += [matches.eq(entry.armed & (entry.key == segment.key)), note.eq(words.data)]
            piece = segment.offset & ~(Const(-1, PIECE_BITS) << entry.shift)
            rank = Mux(entry.ranked, self._ranks.read_data, 0)
            m.d.sync += [
                times.eq(Mux(entry.tokens, piece, rank)),
                self._token.eq(segment.offset >> entry.shift),
            ]
            m.d.sync += unit.eq(Mux(entry.tokens, entry.size, entry.length))
            with m.If(~grouped | words.valid):
                m.next = "MULTIPLY"
        with m.State("MULTIPLY"):
            with m.If(grouped & ((note != entry.note) | (segment.length < NOTE_BYTES))):
                m.d.sync += matches.eq(0)
            m.next = "LOCATE"
        with m.State("LOCATE"):
            m.d.sync += within.eq(Mux(entry.tokens, product, segment.offset))
            m.d.sync += self._place.eq(product + Mux(entry.tokens, 0, segment.offset))
            self._tokens.load()
            m.next = "BOUND"
        with m.State("BOUND"):
            m.d.sync += fits.eq(within + outcome.count <= entry.length)
            m.next = "DECIDE"
        with m.State("DECIDE"):
            m.d.sync += assign(outcome.effect, record=1, cookie=entry.cookie)
            with m.If(~matches | ~fits):
                m.d.sync += [outcome.mail.eq(1), outcome.effect.cookie.eq(0)]
                self._end(m)
            with m.Elif(entry.tokens):
                m.next = "TOKEN"
            with m.Else():
                ends = entry.left <= outcome.count
                m.d.sync += assign(entry, left=entry.left - outcome.count, armed=~ends)
                m.d.sync += assign(outcome.effect, event=Event.LANDED, final=ends)
                m.d.sync += outcome.address.eq(entry.address + self._place)
                m.next = "STORE"
        with m.State("STORE"):
            self._posted.store()
            m.d.sync += self.moved.eq(Mux(grouped, one_hot(self._context, len(self.moved)), 0))
            self._end(m)

    def _place_token(self, m: Module) -> States:
        """A token's first piece takes the counter's place, whichever piece that is."""
        outcome, entry, begun = self.service.outcome, self._posted.entry, self._tokens.entry
        same_context, collective = begun.context == self._context, entry.key[:16]
        live = Mux(same_context, begun.collective == collective, self._placing.bit_select(begun.context, 1))
        occupied = flop(m, begun.open & live, "occupied")
        by_another = flop(m, ~same_context | (begun.token != self._token), "by_another")
        no_room = flop(m, entry.left < entry.length, "no_room")
        yield
        with m.State("TOKEN"):
            m.next = "PIECE"
            with m.If(occupied):
                with m.If(by_another):
                    m.d.sync += outcome.refused.eq(1)
                    self._end(m)
            with m.Elif(no_room):
                m.d.sync += [outcome.mail.eq(1), outcome.effect.cookie.eq(0)]
                self._end(m)
            with m.Else():
                m.d.sync += assign(begun, token=self._token, context=self._context, collective=collective)
                m.d.sync += assign(begun, left=entry.length, address=entry.address)
                m.d.sync += assign(
                    entry, left=entry.left - entry.length, address=entry.address + entry.length
                )
        with m.State("PIECE"):
            ends = begun.left <= outcome.count
            m.d.sync += assign(begun, left=begun.left - outcome.count, open=~ends)
            m.d.sync += outcome.address.eq(begun.address + self._place)
            m.d.sync += assign(
                outcome.effect, event=Event.TOKEN, final=ends, key=begun.address, offset=self._token
            )
            m.next = "STORE_TOKEN"
        with m.State("STORE_TOKEN"):
            self._tokens.store()
            m.next = "STORE"
