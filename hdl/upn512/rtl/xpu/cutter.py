"""Cuts the bytes that are to be sent into segments."""

from typing import Any

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..common.bitsets import one_hot
from ..common.fifo import Fifo
from ..common.pipeline import flop
from .layouts import LENGTH_BITS, Layouts, Route
from .parts import assign, copy, merge, stream_of, taken
from .tensors import JOB_BITS

_JOBS, _OWN_JOBS, _SPARE = 512, 128, 32
_TURN = 4


class Cutter(wiring.Component):
    """Jobs begin in the order in which they came, and then take turns of four segments.

    Members
    -------
    posted, takes_posted
        The jobs of descriptors, which may fill a quarter of the queue.
    gathered
        The multicasts of collectives.
    pulled, room
        The jobs of peers' pulls, and how many more may come.
    o
        The segments.
    abandon, abandoned
        End the unicast jobs for this peer with a segment for nobody, and leave it out of the others.
    busy
        A job is in the queue or in hand.
    """

    def __init__(self, layouts: Layouts) -> None:
        self.layouts = layouts
        jobs = stream_of(layouts.job)
        super().__init__(
            {
                "posted": In(jobs),
                "takes_posted": Out(1),
                "gathered": In(jobs),
                "pulled": In(jobs),
                "room": Out(JOB_BITS),
                "o": Out(stream_of(layouts.segment)),
                "abandon": In(1),
                "abandoned": In(layouts.port),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.jobs = jobs = Fifo(self.layouts.job, _JOBS)
        job, segment = Signal(self.layouts.job), self.o.payload
        again = stream_of(self.layouts.job).create(path=("again",))
        merge(m, jobs.i, [again, self.gathered, self.pulled, self.posted], "source")
        m.d.sync += self.takes_posted.eq(jobs.level < _OWN_JOBS)
        m.d.sync += self.room.eq(Mux(jobs.level < _JOBS - _SPARE, _JOBS - _SPARE - jobs.level, 0))

        length, last, turn = Signal(LENGTH_BITS), Signal(), Signal(range(_TURN))
        m.d.comb += [again.payload.eq(job), *copy(segment, job), *assign(segment, length=length, last=last)]
        with m.FSM(name="cutter") as fsm:
            with m.State("IDLE"):
                m.d.comb += jobs.o.ready.eq(1)
                m.d.sync += turn.eq(0)
                with m.If(jobs.o.valid):
                    m.d.sync += job.eq(jobs.o.payload)
                    m.next = "CUT"
            with m.State("CUT"):
                m.d.sync += [last.eq(job.length <= job.size), length.eq(job.size)]
                with m.If(job.length <= job.size):
                    m.d.sync += length.eq(job.length)
                with m.If(self.abandon):
                    m.d.sync += job.peers.eq(job.peers & ~one_hot(self.abandoned, len(job.peers)))
                with m.If(self.abandon & (job.route == Route.UNICAST) & (job.peer == self.abandoned)):
                    m.d.sync += [last.eq(1), *assign(job, route=Route.GROUP, peers=0)]
                m.next = "OFFER"
            with m.State("OFFER"):
                m.d.comb += self.o.valid.eq(1)
                with m.If(taken(self.o)):
                    m.d.sync += assign(job, address=job.address + length, length=job.length - length)
                    m.d.sync += [job.offset.eq(job.offset + Mux(job.counted, 1, length)), turn.eq(turn + 1)]
                    with m.If(last):
                        m.next = "IDLE"
                    with m.Elif((turn == _TURN - 1) & jobs.o.valid):
                        m.next = "YIELD"
                    with m.Else():
                        m.next = "CUT"
            with m.State("YIELD"):
                m.d.comb += again.valid.eq(1)
                with m.If(again.ready):
                    m.next = "IDLE"
        m.d.comb += self.busy.eq(flop(m, ~fsm.ongoing("IDLE") | jobs.o.valid | (jobs.level != 0), "working"))
        return m
