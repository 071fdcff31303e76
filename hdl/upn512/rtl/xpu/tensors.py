"""The target's side of pushes, pulls and fences."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.routes import unicast_bytes
from upn512.protocol.transport import BASE_BITS, OPERATION_BITS, TAG_BITS, Opcode, Status
from upn512.protocol.xpu.rings import Event

from ..common.pipeline import delay
from .layouts import LENGTH_BITS, LOOKUP_CYCLES, STATUS_BITS, Layouts, Lookup, Words
from .parts import States, Table, assign, state_machine, stream_of, swapped

_OPTIONS_BYTES, _PIECE_BYTES = 6, 13
_UNCOMPRESSED = 0xFF
JOB_BITS = 10
_PUSH = data.StructLayout(
    {
        "used": 1,
        "open": 1,
        "operation": OPERATION_BITS,
        "left": 32,
        "explicit": 1,
        "signalled": 1,
        "signal": 32,
        "address": BASE_BITS,  # of the first tensor
        "size": 32,
    }
)


class Tensors(wiring.Component):
    """Checks every range of a request before any byte moves. Compressed tensors are left to software.

    Members
    -------
    service, words
        The segment, and its payload.
    lookup
        The regions.
    jobs, job_room
        The ranges that a pull asks for, and how many the queue can take.
    """

    def __init__(self, layouts: Layouts) -> None:
        self.layouts = layouts
        super().__init__(
            {
                "service": In(layouts.service()),
                "words": Out(Words),
                "lookup": Out(Lookup),
                "jobs": Out(stream_of(layouts.job)),
                "job_room": In(JOB_BITS),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        segment, outcome = self.service.segment, self.service.outcome
        writes = segment.opcode == Opcode.WRITE
        operation = Signal(OPERATION_BITS)
        m.d.sync += operation.eq(Mux(writes, segment.key[BASE_BITS:], segment.key))
        self._outcome = Signal.like(outcome, name="found")
        m.d.comb += [outcome.eq(self._outcome), outcome.effect.operation.eq(operation)]
        self._pushes = Table(m, "pushes", _PUSH, Cat(operation[:TAG_BITS], segment.peer))
        self._checks = Signal(name="checks")
        self._checked = delay(m, self._checks, LOOKUP_CYCLES, "checking")
        m.d.sync += self.service.done.eq(0)
        with state_machine(m, "tensors", self._request(m, operation), self._write(m, operation)):
            with m.State("IDLE"):
                with m.If(self.service.start):
                    m.d.sync += self._outcome.eq(0)
                    with m.If(writes):
                        m.next = "FIND"
                    with m.Elif(segment.opcode == Opcode.FENCE):
                        m.d.sync += assign(self._outcome.effect, fence=1, final=1, event=Event.FENCE)
                        m.d.sync += [self._outcome.effect.key.eq(segment.key), self.service.done.eq(1)]
                    with m.Else():
                        m.next = "OPTIONS"
        return m

    def _end(self, m: Module) -> None:
        m.d.sync += self.service.done.eq(1)
        m.next = "IDLE"

    def _request(self, m: Module, operation: Any) -> States:
        segment, outcome, words, lookup = self.service.segment, self._outcome, self.words, self.lookup
        entry, job = self._pushes.entry, self.jobs.payload
        pushes = segment.opcode == Opcode.PUSH
        at, pieces, total = Signal(LENGTH_BITS), Signal(JOB_BITS + 1), Signal(33)
        address, size, compressed, status = Signal(64), Signal(32), Signal(), Signal(STATUS_BITS)
        sending, ended, end = Signal(), Signal(), Signal(LENGTH_BITS)
        m.d.sync += [end.eq(segment.start + segment.length), ended.eq(at >= end)]
        m.d.comb += assign(
            job,
            opcode=Opcode.DATA,
            vc=1,
            peer=segment.peer,
            priority=segment.priority,
            key=Cat(Const(1), operation, segment.peer),
            offset=total,
            address=self._outcome.address,
            length=size,
            size=unicast_bytes(self.layouts.config.switch),
        )
        m.d.comb += [lookup.length.eq(size), lookup.write.eq(segment.opcode != Opcode.PULL)]
        m.d.comb += lookup.address.eq(Cat(address[:BASE_BITS], address[BASE_BITS:].any()))
        self._range = address, size
        yield
        with m.State("OPTIONS"):
            m.d.comb += [words.start.eq(1), words.offset.eq(segment.start), words.count.eq(1)]
            m.d.sync += [
                at.eq(segment.start + _OPTIONS_BYTES),
                pieces.eq(0),
                total.eq(0),
                status.eq(0),
                compressed.eq(0),
            ]
            m.d.sync += sending.eq(0)
            m.next = "TAKE_OPTIONS"
        with m.State("TAKE_OPTIONS"):
            with m.If(words.valid):
                m.d.sync += assign(entry, explicit=words.data[:8].any(), signalled=words.data[8:16].any())
                m.d.sync += entry.signal.eq(swapped(words.data[16:48]))
                m.next = "PIECE"
        with m.State("PIECE"):
            m.d.comb += [words.start.eq(1), words.offset.eq(at), words.count.eq(2)]
            m.d.sync += [at.eq(at + _PIECE_BYTES), pieces.eq(pieces + 1)]
            m.next = "TAKE_PIECE"
        with m.State("TAKE_PIECE"):
            with m.If(words.valid & ~words.last):
                m.d.sync += address.eq(swapped(words.data))
            with m.Elif(words.valid):
                m.d.sync += size.eq(swapped(words.data[:32]))
                m.d.sync += compressed.eq(compressed | (words.data[32:40] != _UNCOMPRESSED))
                m.next = "CHECK"
        with m.State("CHECK"):
            m.d.comb += self._checks.eq(1)
            with m.If(pieces == 1):
                m.d.sync += assign(entry, address=address, size=size)
            m.next = "CHECKED"
        with m.State("CHECKED"):
            with m.If(self._checked):
                m.d.sync += [
                    outcome.address.eq(lookup.physical),
                    status.eq(Mux(status, status, lookup.status)),
                ]
                # An empty range is sent only if there is nothing else to send.
                with m.If(sending & ((size != 0) | (ended & (total == 0)))):
                    m.next = "SEND"
                with m.Else():
                    m.next = "NEXT"
        with m.State("SEND"):
            m.d.comb += self.jobs.valid.eq(1)
            with m.If(self.jobs.ready):
                m.next = "NEXT"
        with m.State("NEXT"):
            m.d.sync += total.eq(Cat((total + size)[:32], (total + size)[32:].any()))
            with m.If(~ended):
                m.next = "PIECE"
            with m.Elif(sending):
                self._end(m)
            with m.Else():
                m.next = "DECIDE"
        with m.State("DECIDE"):
            m.d.sync += assign(entry, used=1, open=status == Status.OK, operation=operation, left=total)
            with m.If(compressed | total[32] | (at != end)):
                m.d.sync += [outcome.mail.eq(1), outcome.effect.defer.eq(pushes & ~entry.explicit)]
                self._end(m)
            with m.Elif(pushes | (status != Status.OK)):
                confirms = entry.explicit | ~pushes
                m.d.sync += assign(outcome.effect, reply=confirms, remember=~confirms, status=status)
                m.d.sync += outcome.effect.final.eq(status != Status.OK)
                with m.If(pushes):
                    m.next = "STORE"
                with m.Else():
                    self._end(m)
            with m.Elif(pieces > self.job_room):
                m.d.sync += outcome.refused.eq(1)
                self._end(m)
            with m.Else():
                m.d.sync += [sending.eq(1), at.eq(segment.start + _OPTIONS_BYTES), total.eq(0)]
                m.next = "PIECE"
        with m.State("STORE"):
            self._pushes.store()
            self._end(m)

    def _write(self, m: Module, operation: Any) -> States:
        segment, outcome, entry, lookup = self.service.segment, self._outcome, self._pushes.entry, self.lookup
        address, size = self._range
        ahead = Signal(OPERATION_BITS)
        yield
        with m.State("FIND"):
            m.d.sync += [address.eq((segment.key + segment.offset)[:BASE_BITS]), size.eq(segment.length)]
            m.next = "LOAD"
        with m.State("LOAD"):
            self._pushes.load()
            m.d.comb += self._checks.eq(1)
            m.next = "COMPARE"
        with m.State("COMPARE"):
            m.d.sync += ahead.eq(operation - entry.operation)
            m.next = "LAND"
        with m.State("LAND"):
            refused = lookup.status != Status.OK
            ends = refused | (entry.left <= segment.length)
            with m.If(~self._checked):
                pass
            with m.Elif(~entry.used | ((ahead != 0) & ~ahead[-1])):
                # It has overtaken its request.
                m.d.sync += outcome.refused.eq(1)
                self._end(m)
            with m.Elif((ahead != 0) | ~entry.open):
                self._end(m)
            with m.Else():
                m.d.sync += assign(entry, left=entry.left - segment.length, open=~ends)
                m.d.sync += assign(
                    outcome,
                    start=segment.start,
                    count=Mux(refused, 0, segment.length),
                    address=lookup.physical,
                )
                m.d.sync += assign(
                    outcome.effect,
                    final=ends,
                    status=lookup.status,
                    reply=entry.explicit,
                    remember=~entry.explicit,
                    record=entry.signalled,
                    event=Event.SIGNAL,
                    key=entry.address,
                    offset=entry.signal,
                    length=entry.size,
                )
                m.next = "STORE"
