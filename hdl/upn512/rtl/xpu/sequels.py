"""What follows a received frame, once its payload is in memory: answers, completions and settled chunks."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.transport import Opcode, Status

from ..common.assertions import invariant
from ..common.fifo import Fifo
from .layouts import STATUS_BITS, Layouts
from .parts import Table, assign, copy, stream_of

_WAITING, _ANSWERS = 16, 64
_UNREPORTED = data.StructLayout({"status": STATUS_BITS, "deferred": 1})


class Sequels(wiring.Component):
    """Acts in the order of arrival. So an ACK means that the segment's bytes have been written.

    Members
    -------
    i
        One for each frame, and for each number of a probe.
    done, error
        The end of each write.
    answers
        ACKs, LOSTs and REPLYs.
    takes_requests
        The answers of all that may be waiting, and of one more request, will find room.
    records, settled
        Completions, and the results that have landed.
    dropped
        A pulse for each ACK or LOST that found no room. A probe will ask for it again.
    """

    def __init__(self, layouts: Layouts) -> None:
        self.layouts = layouts
        super().__init__(
            {
                "i": In(stream_of(layouts.sequel)),
                "done": In(1),
                "error": In(1),
                "answers": Out(stream_of(layouts.answer)),
                "takes_requests": Out(1),
                "records": Out(stream_of(layouts.record)),
                "settled": Out(stream_of(layouts.settled)),
                "dropped": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.waiting = waiting = Fifo(self.layouts.sequel, _WAITING // 2, registered=True)
        m.submodules.writes = writes = Fifo(1, _WAITING)
        m.submodules.unsent = answers = Fifo(self.layouts.answer, _ANSWERS, registered=True)
        wiring.connect(m, wiring.flipped(self.i), waiting.i)
        wiring.connect(m, answers.o, wiring.flipped(self.answers))
        m.d.comb += [writes.i.valid.eq(self.done), writes.i.payload.eq(self.error)]
        invariant(m, ~self.done | writes.i.ready, "no more writes end than sequels wait")
        m.d.sync += [self.takes_requests.eq(answers.level < _ANSWERS - 3 * _WAITING), self.dropped.eq(0)]

        sequel, answer = waiting.o.payload, answers.i.payload
        effect = sequel.effect
        unreported = Table(m, "unreported", _UNREPORTED, effect.peer)
        status, replies, records = Signal(STATUS_BITS), Signal(), Signal()
        # The last push that lost a write. Its last segment must not confirm it.
        failed, push = (
            Signal(1 + len(effect.peer) + len(effect.operation)),
            Cat(1, effect.peer, effect.operation),
        )
        m.d.comb += [*copy(answer, effect, "offset"), answer.note.eq(sequel.sequence)]
        m.d.comb += [*copy(self.records.payload, effect), self.records.payload.status.eq(status)]
        m.d.comb += [*copy(self.settled.payload, effect), self.settled.payload.error.eq(status != Status.OK)]

        with m.FSM(name="sequel"):
            with m.State("IDLE"):
                error = sequel.written & writes.o.payload
                of_push = effect.reply | effect.remember
                with m.If(waiting.o.valid & (~sequel.written | writes.o.valid)):
                    m.d.comb += writes.o.ready.eq(sequel.written)
                    lost_write = error | (of_push & (failed == push))
                    m.d.sync += status.eq(Mux(lost_write, Status.MEMORY_ERROR, effect.status))
                    m.d.sync += replies.eq(effect.reply & (effect.final | error))
                    m.d.sync += records.eq(effect.record & (effect.final | error))
                    with m.If(error & of_push):
                        m.d.sync += failed.eq(push)
                    m.next = "ACKNOWLEDGE"
            with m.State("ACKNOWLEDGE"):
                room = answers.level < _ANSWERS - _WAITING
                m.d.comb += answer.opcode.eq(Mux(sequel.lost, Opcode.LOST, Opcode.ACK))
                m.d.comb += answer.offset.eq(sequel.marked)
                m.d.comb += answers.i.valid.eq(sequel.acknowledge & room)
                m.d.sync += self.dropped.eq(sequel.acknowledge & ~room)
                unreported.load()
                m.next = "REMEMBER"
            with m.State("REMEMBER"):
                entry = unreported.entry
                with m.If(effect.remember & (entry.status == Status.OK)):
                    m.d.sync += entry.status.eq(status)
                with m.If(effect.defer):
                    m.d.sync += entry.deferred.eq(1)
                with m.If(effect.fence):
                    m.d.sync += [entry.eq(0), status.eq(entry.status)]
                    m.d.sync += [replies.eq(~entry.deferred), records.eq(entry.deferred)]
                m.next = "REPLY"
            with m.State("REPLY"):
                unreported.store()
                m.d.comb += assign(answer, opcode=Opcode.REPLY, key=effect.operation, offset=status)
                m.d.comb += answers.i.valid.eq(replies)
                with m.If(~replies | answers.i.ready):
                    m.next = "REPORT"
            with m.State("REPORT"):
                m.d.comb += [self.records.valid.eq(records), self.settled.valid.eq(effect.settle)]
                with m.If(Mux(effect.settle, self.settled.ready, ~records | self.records.ready)):
                    m.next = "RELEASE"
            with m.State("RELEASE"):
                m.d.comb += waiting.o.ready.eq(1)
                m.next = "IDLE"
        return m
