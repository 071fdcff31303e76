"""The sending half of the transport: numbers, planes, and the memory of what is unacknowledged."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.config import VCS
from upn512.protocol.ethernet import MIN_LENGTH
from upn512.protocol.transport import NUMBER_BYTES, TAGGED_BYTES, TRANSPORT_BYTES, Opcode, Status
from upn512.protocol.xpu.rings import Event

from ..common.assertions import invariant
from ..common.bitsets import RoundRobin, gate, lowest, one_hot
from ..common.pipeline import flop
from ..common.ram import Ram
from .layouts import EVENTS, FRAMES, Layouts, Route
from .parts import assign, copy, first_of, offer, stream_of, swapped, taken, ticker

_ENTRIES, _REQUEST_SPAN = 256, 128
"""Numbers from the oldest unsettled one on. Half are kept for responses, lest those wait for requests."""
_OVERDUE_TICKS = 3
_MOST_FOLLOWING = 7
"""So many probes follow a multicast through its queue. Later ones go singly, in case its group is gone."""
_CEILING_FRACTION = 3
"""The window's ceiling (T13) counts eighths of a segment."""


class Outbox(wiring.Component):
    """A segment goes again only when it is reported lost (T4), or its plane has failed (T5).

    Members
    -------
    commands, responses
        Segments from the two buffers.
    takes_commands, number
        One from `commands` would be taken at once, and get this number.
    answers
        ACKs, LOSTs and REPLYs.
    cut
        Segments from memory, of which `window` may be unacknowledged.
    window, overdue
        That limit, and the cycles after which a segment is probed.
    reach
        For each plane, the ports to use it for.
    direct, fetched
        What leaves: without a read of memory, by VC; and with one.
    receipts, withdrawn
        What became of segments.
    abandon, abandoned
        Stop waiting for this peer.
    records
        A completion for each job whose segments are all settled.
    freed
        The frames of the responses' buffer that are no longer needed.
    oldest, oldest_peer, waiting
        The oldest unsettled number, a peer that owes it, and whether there is one.
    events
        What it counts.
    """

    def __init__(self, layouts: Layouts) -> None:
        self.layouts = layouts
        segments, numbered = stream_of(layouts.segment), stream_of(layouts.numbered)
        super().__init__(
            {
                "commands": In(segments),
                "responses": In(segments),
                "takes_commands": Out(1),
                "number": Out(32),
                "answers": In(stream_of(layouts.answer)),
                "cut": In(segments),
                "window": In(8),
                "overdue": In(28),
                "reach": In(layouts.reach),
                "direct": Out(numbered).array(VCS),
                "fetched": Out(numbered),
                "receipts": In(stream_of(layouts.receipt)),
                "withdrawn": In(stream_of(layouts.receipt)),
                "abandon": In(1),
                "abandoned": In(layouts.port),
                "records": Out(stream_of(layouts.record)),
                "freed": Out(FRAMES),
                "oldest": Out(32),
                "oldest_peer": Out(layouts.port),
                "waiting": Out(1),
                "events": Out(EVENTS),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        layouts, peers = self.layouts, self.layouts.config.peers
        state = {
            "owed": peers,
            "lost": peers,
            "probed": peers,
            "plane": layouts.plane,
            "stamp": 3,
            "followed": range(_MOST_FOLLOWING + 1),
            "failed": 1,
        }
        m.submodules.segments = self._segments = Ram(layouts.segment, _ENTRIES)
        m.submodules.states = self._states = Ram(data.StructLayout(state), _ENTRIES)
        self._again = stream_of(layouts.numbered).create(path=("again",))
        self._span, self._unacknowledged = (
            Signal(range(_ENTRIES + 1), name="span"),
            Signal(8, name="in_window"),
        )
        self._ceiling = Signal(8 + _CEILING_FRACTION, init=(256 << _CEILING_FRACTION) - 1, name="ceiling")
        self._now = Signal(3, name="now")
        m.d.sync += [self.events.eq(0), self.freed.eq(0)]
        self._numbers = Signal(name="numbers")
        retires, opens = self._keep(m)
        # While the oldest segments keep settling, the others only wait their turn.
        with m.If(ticker(m, self.overdue[1:], "tick", restart=flop(m, retires, "retired"))):
            m.d.sync += self._now.eq(self._now + 1)
        fills = flop(m, self._send(m), "filled")
        m.d.sync += self._span.eq(self._span + self._numbers - retires)
        m.d.sync += self._unacknowledged.eq(self._unacknowledged + fills - opens)
        m.d.comb += self.waiting.eq(self._span != 0)
        invariant(m, self._span <= _ENTRIES, "no number is given while its entry is in use")
        return m

    def _send(self, m: Module) -> Any:
        """Take one segment in two cycles. Returns a pulse for each that fills the window."""
        layouts, again, (requests, responses) = self.layouts, self._again, self.direct
        staged, fresh, planning = Signal(layouts.numbered), Signal(), Signal()
        free_direct, free_fetched = [offer(m, way) for way in self.direct], offer(m, self.fetched)
        may_request, may_respond = self._span < _REQUEST_SPAN, self._span < _ENTRIES
        below_ceiling = self._unacknowledged < self._ceiling[_CEILING_FRACTION:]
        in_window = flop(m, (self._unacknowledged < self.window) & below_ceiling, "window_open")
        answer = Signal(layouts.segment)
        m.d.comb += [*copy(answer, self.answers.payload), *assign(answer, vc=1, buffered=1, pinned=1)]
        m.d.comb += answer.length.eq(Mux(answer.opcode == Opcode.REPLY, 0, NUMBER_BYTES))
        free_again = Mux(again.payload.buffered, Mux(again.payload.vc, *reversed(free_direct)), free_fetched)
        # These three are chosen a cycle ahead. The two from the buffers, whose latency counts, fill the gaps.
        planned = [
            (again, again.payload, free_again),
            (self.answers, answer, free_direct[1] & may_respond),
            (self.cut, self.cut.payload, free_fetched & may_request & in_window),
        ]
        chosen = flop(
            m, first_of(Cat(source.valid & free & ~planning for source, _, free in planned)), "chosen"
        )
        gap, responds = ~planning & ~chosen.any(), self.responses.valid & free_direct[1] & may_respond
        m.d.comb += self.takes_commands.eq(free_direct[0] & may_request)
        m.d.comb += self.responses.ready.eq(gap & responds)
        m.d.comb += self.commands.ready.eq(gap & ~responds & self.takes_commands)
        m.d.comb += [
            source.ready.eq(goes & ~planning) for (source, _, _), goes in zip(planned, chosen, strict=True)
        ]
        m.d.sync += planning.eq(~planning & chosen.any() | taken(self.responses) | taken(self.commands))
        m.d.sync += [staged.sequence.eq(self.number), fresh.eq(1), *copy(staged, self.commands.payload)]
        with m.If(responds):
            m.d.sync += copy(staged, self.responses.payload)
        for (source, segment, _), goes in zip(planned, chosen, strict=True):
            with m.If(goes):
                m.d.sync += [
                    *copy(staged, segment),
                    fresh.eq((source is not again) & (segment.opcode >= Opcode.DATA)),
                ]

        receivers = Mux(staged.route == Route.UNICAST, one_hot(staged.peer, len(staged.peers)), staged.peers)
        planes = range(layouts.config.planes)
        reaching = Cat((receivers & ~self.reach[plane]) == 0 for plane in planes)
        # With no plane in common a multicast goes anyway, and repairs reach the rest.
        usable = Mux(reaching.any(), reaching, Cat(self.reach[plane].any() for plane in planes))[
            : len(planes)
        ]
        turn, plane = RoundRobin(m, usable, "plane_turn"), Signal(layouts.plane)
        turn.served(turn.choice, planning & ~staged.pinned)
        pinned = Mux(usable.bit_select(staged.plane, 1), staged.plane, lowest(m, usable, "first_plane"))
        m.d.comb += plane.eq(Mux(staged.pinned, pinned, turn.choice))
        headers = TAGGED_BYTES + TRANSPORT_BYTES
        padded = Mux(staged.length < MIN_LENGTH - headers, MIN_LENGTH, staged.length + headers)
        for way, goes in (
            (requests, staged.buffered & ~staged.vc),
            (responses, staged.buffered & staged.vc),
            (self.fetched, ~staged.buffered),
        ):
            with m.If(planning & goes):
                m.d.sync += [way.valid.eq(receivers.any()), way.payload.eq(staged)]
                m.d.sync += assign(way.payload, plane=plane, floor=self.oldest, frame_length=padded)

        segment, state = self._segments.write_data, self._states.write_data
        m.d.comb += [self._numbers.eq(planning & fresh), *copy(segment, staged)]
        m.d.comb += [
            self._segments.write_address.eq(self.number),
            self._segments.write_enable.eq(self._numbers),
        ]
        with m.If(self._numbers):
            m.d.comb += [*self._states.write(self.number, 0), *assign(state, owed=receivers, plane=plane)]
            m.d.comb += assign(state, stamp=self._now, failed=~receivers.any())
            m.d.sync += self.number.eq(self.number + 1)
        return self._numbers & ~staged.buffered & receivers.any()

    def _keep(self, m: Module) -> tuple[Any, Any]:
        """Visit one entry at a time. Returns the pulses for one that retires, and opens the window."""
        layouts, again, peers = self.layouts, self._again, self.layouts.config.peers
        segment, state = Signal(layouts.segment), Signal(self._states.shape)
        receipt, received = Signal(layouts.receipt), Signal()
        cursor, was_owed, in_range = Signal(range(_ENTRIES)), Signal(), Signal()
        retires, opens, reports = Signal(), Signal(), Signal()
        survey = Signal(data.StructLayout({"lost": 1, "probed": 1, "given_up": 1, "abandoned": peers}))
        index, tail = receipt.number[: len(cursor)], self.oldest[: len(cursor)]
        m.d.comb += [*self._segments.read(index), *self._states.read(index)]
        m.d.comb += [self._states.write_address.eq(index), self._states.write_data.eq(state)]
        may_offer = offer(m, again)
        status = Mux(state.failed, Status.GIVEN_UP, Status.OK)
        m.d.comb += assign(self.records.payload, event=Event.SENT, cookie=segment.cookie, status=status)

        with m.FSM(name="keeper"):
            with m.State("IDLE"):
                m.next = "READ"
                with m.If(self.withdrawn.valid):
                    m.d.comb += self.withdrawn.ready.eq(1)
                    m.d.sync += [receipt.eq(self.withdrawn.payload), received.eq(1)]
                with m.Elif(self.receipts.valid):
                    m.d.comb += self.receipts.ready.eq(1)
                    m.d.sync += [receipt.eq(self.receipts.payload), received.eq(1)]
                with m.Elif(cursor < self._span):
                    m.d.sync += [receipt.number.eq(self.oldest + cursor), received.eq(0)]
                with m.Else():
                    m.d.sync += cursor.eq(0)
                    m.next = "IDLE"
            with m.State("READ"):
                m.d.sync += in_range.eq((receipt.number - self.oldest)[:32] < self._span)
                m.next = "LOAD"
            with m.State("LOAD"):
                m.d.sync += [segment.eq(self._segments.read_data), state.eq(self._states.read_data)]
                with m.If(~in_range):
                    m.next = "IDLE"
                with m.Elif(received):
                    m.next = "RECEIPT"
                with m.Else():
                    m.next = "SURVEY"
            with m.State("SURVEY"):
                lost, probed = state.lost & state.owed, state.probed & state.owed
                abandoned = gate(self.abandon, one_hot(self.abandoned, peers)) & state.owed
                m.d.sync += assign(state, lost=lost, probed=probed)
                m.d.sync += assign(survey, lost=lost.any(), probed=probed.any())
                m.d.sync += assign(survey, given_up=abandoned.any(), abandoned=abandoned)
                m.d.sync += reports.eq(segment.last & (segment.cookie != 0))
                m.d.sync += receipt.peer.eq(lowest(m, Mux(lost.any(), lost, probed)[:peers], "peer_in_turn"))
                m.next = "VISIT"
            with m.State("RECEIPT"):
                named = Mux(receipt.withdrawn, -1, one_hot(receipt.peer, peers))[:peers] & state.owed
                m.d.sync += was_owed.eq(state.owed.any())
                with m.If(receipt.lost):
                    m.d.sync += state.lost.eq(state.lost | named)
                with m.Else():
                    m.d.sync += assign(
                        state, owed=state.owed & ~named, failed=state.failed | receipt.withdrawn
                    )
                    m.d.sync += self.events.progress.eq(named.any() & (segment.opcode != Opcode.QUERY))
                    with m.If(named.any() & ~segment.buffered):
                        self._follow_marks(m, receipt.marked)
                m.next = "STORE"
            with m.State("VISIT"):
                self._visit(m, segment, state, survey, receipt, may_offer)
                m.d.sync += was_owed.eq(state.owed.any())
                with m.If((index == tail) & state.owed.any()):
                    m.d.sync += self.oldest_peer.eq(lowest(m, state.owed, "first_owing"))
                with m.If((index == tail) & ~state.owed.any()):
                    m.next = "RETIRE"
                with m.Else():
                    m.d.sync += cursor.eq(cursor + 1)
                    m.next = "STORE"
            with m.State("STORE"):
                with m.If(~self._numbers):
                    m.d.comb += self._states.write_enable.eq(1)
                    with m.If(was_owed & ~state.owed.any()):
                        m.d.comb += opens.eq(~segment.buffered)
                        with m.If(segment.opcode == Opcode.RESPONSES):
                            m.d.sync += self.freed.eq(
                                gate(segment.buffered, one_hot(segment.address, FRAMES))
                            )
                    m.next = "IDLE"
            with m.State("RETIRE"):
                m.d.comb += self.records.valid.eq(reports)
                with m.If(~reports | self.records.ready):
                    m.d.comb += retires.eq(1)
                    m.d.sync += self.oldest.eq(self.oldest + 1)
                    m.next = "IDLE"
        return retires, opens

    def _follow_marks(self, m: Module, marked: Any) -> None:
        ceiling, one = self._ceiling, 1 << _CEILING_FRACTION
        least = Mux(self._unacknowledged < ceiling[_CEILING_FRACTION:], self._unacknowledged * one, ceiling)
        with m.If(marked):
            m.d.sync += ceiling.eq(Mux(least < one + one // 2, one, least - one // 2))
        with m.Elif(~ceiling.all()):
            m.d.sync += ceiling.eq(ceiling + 1)

    def _visit(self, m: Module, segment: Any, state: Any, survey: Any, place: Any, may_offer: Any) -> None:
        """Take one step for a segment: give up a peer, leave a plane, repair, probe, or find it overdue."""
        again, peers, planes = self._again.payload, self.layouts.config.peers, self.layouts.config.planes
        elsewhere = 0
        for plane in range(planes):
            elsewhere |= self.reach[plane]
        stranded = state.owed & ~self.reach[state.plane] & elsewhere if planes > 1 else state.owed[:0]
        lost, probed, number, peer = state.lost, state.probed, place.number, place.peer
        singly = survey.lost | (state.followed == _MOST_FOLLOWING)
        with m.If(may_offer):
            m.d.sync += [*copy(again, segment), again.sequence.eq(number)]
            m.d.sync += assign(again, peer=peer, peers=probed, plane=state.plane, pinned=1)
            with m.If(singly):
                m.d.sync += again.route.eq(Route.UNICAST)
            with m.If(~survey.lost):
                # It takes the queue of the segments from memory, so that it cannot pass them.
                m.d.sync += assign(again, opcode=Opcode.PROBE, buffered=0, length=0, noted=1, cookie=0)
                m.d.sync += again.note.eq(swapped(number))
        with m.If(survey.given_up):
            m.d.sync += assign(state, owed=state.owed & ~survey.abandoned, failed=1)
        with m.Elif(survey.lost | survey.probed):
            with m.If(may_offer):
                m.d.sync += [self._again.valid.eq(1), state.stamp.eq(self._now)]
                m.d.sync += state.lost.eq(lost & ~one_hot(peer, peers))
                m.d.sync += assign(self.events, retries=survey.lost, probes=~survey.lost)
                with m.If(singly):
                    m.d.sync += assign(state, probed=probed & ~one_hot(peer, peers), followed=_MOST_FOLLOWING)
                with m.Else():
                    m.d.sync += assign(state, probed=0, followed=state.followed + 1)
        with m.Elif(stranded.any()):
            m.d.sync += assign(state, lost=stranded, plane=Mux(state.plane == planes - 1, 0, state.plane + 1))
        with m.Elif((self._now - state.stamp)[:3] >= _OVERDUE_TICKS):
            m.d.sync += state.probed.eq(state.owed)
