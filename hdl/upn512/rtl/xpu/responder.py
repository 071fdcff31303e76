"""The answer channels of the AXI4 slave. Bursts end in the order in which they were taken."""

from typing import Any

from amaranth.hdl import Array, Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.commands import FRAME_WORDS, HEADER_WORDS, PAD_BYTES, WORD
from upn512.protocol.transport import Status

from ..common.assertions import invariant
from ..common.bitsets import one_hot
from ..common.fifo import Fifo
from ..common.pipeline import flop
from ..common.ram import Ram
from .axi import SLAVE_ERROR
from .layouts import FRAMES, STATUS_BITS, Layouts, Words
from .packer import COUNT_BITS, MOST_COMMANDS, STEP, Step, requests, slave
from .parts import stream_of

_FRAME_BITS = (FRAMES - 1).bit_length()


class Responder(wiring.Component):
    """Keeps each frame's responses until the frames before it have been answered.

    Members
    -------
    s_axi
        The channels B and R.
    steps, sent, retires
        The packer's commands and frames; a pulse for each frame that is finished.
    leaves, peer
        A pulse for each frame that leaves, and a cycle later where it goes.
    service, words, accepted
        A RESPONSES, its payload, and whether it counts.
    abandon, abandoned
        Fail the frames for this peer.
    timeout, waiting
        Fail the oldest frame after this many cycles in which the transport was not `waiting` for anything.
    """

    def __init__(self, layouts: Layouts) -> None:
        self.layouts = layouts
        super().__init__(
            {
                "s_axi": Out(requests(slave(), answers=True)),
                "steps": In(stream_of(STEP)),
                "sent": In(COUNT_BITS),
                "retires": Out(1),
                "leaves": In(1),
                "peer": In(layouts.port),
                "service": In(layouts.service()),
                "words": Out(Words),
                "accepted": In(1),
                "abandon": In(1),
                "abandoned": In(layouts.port),
                "timeout": In(32),
                "waiting": In(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.responses = ram = Ram(64, FRAMES * FRAME_WORDS)
        m.submodules.pending = steps = Fifo(STEP, FRAMES * (MOST_COMMANDS + 1), registered=True)
        wiring.connect(m, wiring.flipped(self.steps), steps.i)
        invariant(m, ~steps.i.valid | steps.i.ready, "there is room for the steps of every frame")
        peers = Array(Signal(self.layouts.port, name=f"peer{frame}") for frame in range(FRAMES))
        unanswered, answered, failed = Signal(FRAMES), Signal(FRAMES), Signal(FRAMES)
        self._retired = Signal(COUNT_BITS, name="retired")
        newest, oldest = flop(m, self.sent[:_FRAME_BITS], "newest"), self._retired[:_FRAME_BITS]
        left = flop(m, self.leaves, "left")
        with m.If(left):
            m.d.sync += peers[newest].eq(self.peer)

        silent, expires = Signal(32), Signal()
        waits = unanswered.bit_select(oldest, 1) & ~flop(m, self.waiting, "waited") & ~expires
        m.d.sync += [silent.eq(Mux(waits, silent + 1, 0)), expires.eq(waits & (silent == self.timeout - 1))]
        given_up = Cat(self.abandon & (peer == self.abandoned) for peer in peers)
        fails = unanswered & (given_up | Mux(expires, one_hot(oldest, FRAMES), 0))
        (copied, awaited), retires = self._copy(m, ram, peers, unanswered), Signal()
        ends = fails | Mux(self.accepted & awaited, one_hot(copied, FRAMES), 0)
        m.d.sync += self.retires.eq(retires)
        m.d.sync += unanswered.eq(unanswered & ~ends | Mux(left, one_hot(newest, FRAMES), 0))
        gone = Mux(retires, one_hot(oldest, FRAMES), 0)
        m.d.sync += [answered.eq((answered | ends) & ~gone), failed.eq((failed | fails) & ~gone)]
        # The oldest frame's state has a register of its own, which is valid a cycle after that has changed.
        is_answered = flop(
            m,
            ((answered | fails).bit_select(oldest, 1) | self.accepted & awaited & (copied == oldest))
            & ~retires,
            "is_answered",
        )
        self._answer(
            m, ram, steps, is_answered, flop(m, (failed | fails).bit_select(oldest, 1), "has_failed"), retires
        )
        return m

    def _copy(self, m: Module, ram: Ram, peers: Any, unanswered: Any) -> tuple[Any, Any]:
        """Copy a RESPONSES to its frame, if that awaits one. Returns the frame, and whether it does."""
        segment, words = self.service.segment, self.words
        frame, at, copying, awaited = Signal(_FRAME_BITS), Signal(range(FRAME_WORDS)), Signal(), Signal()
        count, most = (segment.length - PAD_BYTES)[3:], FRAME_WORDS - HEADER_WORDS
        m.d.comb += [words.start.eq(self.service.start), words.offset.eq(HEADER_WORDS * WORD)]
        m.d.comb += words.count.eq(flop(m, Mux((count == 0) | (count > most), 1, count), "count"))
        named = segment.key[:_FRAME_BITS]
        in_flight = (segment.key[:COUNT_BITS] - self._retired)[:COUNT_BITS] < FRAMES
        with m.If(~unanswered.bit_select(frame, 1)):
            m.d.sync += awaited.eq(0)
        with m.If(self.service.start):
            m.d.sync += [frame.eq(named), at.eq(HEADER_WORDS), copying.eq(1)]
            m.d.sync += awaited.eq(
                in_flight & unanswered.bit_select(named, 1) & (peers[named] == segment.peer)
            )
        with m.If(copying & words.valid):
            m.d.sync += [at.eq(at + 1), copying.eq(~words.last)]
        m.d.comb += ram.write(Cat(at, frame), words.data, copying & words.valid & awaited)
        m.d.comb += self.service.done.eq(copying & words.valid & words.last)
        return frame, awaited

    def _answer(self, m: Module, ram: Ram, steps: Fifo, answered: Any, failed: Any, retires: Any) -> None:
        axi, step = self.s_axi, steps.o.payload
        at, advances = Signal(range(FRAME_WORDS), init=HEADER_WORDS), Signal()
        place = Mux(advances, at + 1, at)[: len(at)]
        m.d.comb += ram.read(Cat(place, self._retired[:_FRAME_BITS]))
        m.d.sync += at.eq(place)
        # The RAM shows the word at `at`, unless that was being written.
        shows = answered & ~flop(
            m,
            (ram.write_enable & (ram.write_address == Cat(at, self._retired[:_FRAME_BITS]))),
            "stale",
        )
        word = Mux(failed, 0, ram.read_data)
        status, results = Signal(STATUS_BITS), Signal.like(step.results)
        with m.If(axi.bready):
            m.d.sync += axi.bvalid.eq(0)
        with m.If(axi.rready):
            m.d.sync += axi.rvalid.eq(0)

        def end_write(status: Any, old: Any = 0) -> None:
            m.d.sync += [axi.bvalid.eq(1), axi.bid.eq(step.id), axi.bresp.eq(Mux(status, SLAVE_ERROR, 0))]
            m.d.sync += [axi.buser.eq(old), axi.buser[64:].eq(status)]

        writes, earlier = step.step == Step.WRITE, Signal(STATUS_BITS)
        with m.FSM(name="responder"):
            with m.State("STATUS"):
                own = Mux(failed, Status.GIVEN_UP, ram.read_data[:STATUS_BITS])
                first = Mux(earlier, earlier, own)
                with m.If(~steps.o.valid | axi.bvalid):
                    pass
                with m.Elif(step.step == Step.FENCE):
                    m.d.comb += steps.o.ready.eq(~axi.rvalid)
                    with m.If(~axi.rvalid):
                        end_write(0)
                with m.Elif(shows & (step.step == Step.END_OF_FRAME)):
                    m.d.comb += [steps.o.ready.eq(1), retires.eq(1)]
                    m.d.sync += [self._retired.eq(self._retired + 1), at.eq(HEADER_WORDS)]
                with m.Elif(shows):
                    m.d.comb += advances.eq(1)
                    m.d.sync += [status.eq(own), results.eq(step.results)]
                    with m.If(step.results != 0):
                        m.next = "RESULTS"
                    with m.Else():
                        m.d.comb += steps.o.ready.eq(1)
                        m.d.sync += earlier.eq(Mux(step.ends, 0, first))
                        with m.If(step.ends):
                            end_write(first)
            with m.State("RESULTS"):
                with m.If(writes | ~axi.rvalid | axi.rready):
                    m.d.comb += [advances.eq(1), steps.o.ready.eq(results == 1)]
                    m.d.sync += results.eq(results - 1)
                    with m.If(writes):
                        end_write(status, word)
                    with m.Else():
                        m.d.sync += [
                            axi.rvalid.eq(1),
                            axi.rid.eq(step.id),
                            axi.rdata.eq(word),
                            axi.ruser.eq(status),
                        ]
                        m.d.sync += axi.rresp.eq(Mux(status, SLAVE_ERROR, 0))
                        m.d.sync += axi.rlast.eq(step.ends & (results == 1))
                    with m.If(results == 1):
                        m.next = "STATUS"
