"""The target's side of loads, stores and atomics."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol.commands import (
    ALL_BYTES,
    ATOMIC_ENABLES,
    COMMAND_FIELDS,
    FRAME_WORDS,
    HEADER_WORDS,
    MOST_WORDS,
    PAD_BYTES,
    WORD,
    CommandKind,
)
from upn512.protocol.transport import Opcode, Status
from upn512.protocol.xpu.config import ADDRESS_BITS

from ..common.assertions import invariant
from ..common.bitsets import highest, lowest, one_hot
from ..common.fifo import Fifo
from ..common.pipeline import flop
from .layouts import (
    FRAMES,
    LENGTH_BITS,
    LOOKUP_CYCLES,
    STATUS_BITS,
    BufferWrite,
    CommandWords,
    Layouts,
    Lookup,
    reading,
    writing,
)
from .parts import assign, copy, stream_of, taken

COMMAND = data.StructLayout(COMMAND_FIELDS)
_STEP = {"stores": 1, "loads": 1, "executed": 1, "status": STATUS_BITS, "last": 1, "results": 6, "answers": 1}
_CHECKED = data.StructLayout(_STEP | {"kind": 3, "words": 6, "address": ADDRESS_BITS})
_QUEUED, _OPERANDS, _UNDER_WAY = 16, 64, 8
"""The commands and the words that wait, and the words that may still come after a pause."""


class Executor(wiring.Component):
    """Executes commands in order, one word a cycle, and answers each frame of them with one frame.

    Reads wait for earlier writes to end, and writes for earlier reads. An atomic waits for both.

    Members
    -------
    segments, words
        A COMMANDS, and its payload.
    available
        A frame of the buffer is free for the next responses.
    lookup
        The regions.
    read, write
        The DMA.
    buffer, responses
        The responses' words, and their segment.
    freed
        The frames of the buffer that have been acknowledged.
    """

    def __init__(self, layouts: Layouts) -> None:
        self.layouts = layouts
        super().__init__(
            {
                "segments": In(stream_of(layouts.arrival)),
                "words": Out(CommandWords),
                "available": Out(1),
                "lookup": Out(Lookup),
                "read": Out(reading(64)),
                "write": Out(writing(64)),
                "buffer": Out(BufferWrite),
                "responses": Out(stream_of(layouts.segment)),
                "freed": In(FRAMES),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        asker: dict[str, Any] = {
            "peer": self.layouts.port,
            "plane": self.layouts.plane,
            "priority": 3,
            "key": 32,
        }
        asker = asker | {"address": range(FRAMES)}
        m.submodules.frames = frames = Fifo(data.StructLayout(asker), FRAMES)
        m.submodules.lengths = lengths = Fifo(data.StructLayout(asker | {"length": LENGTH_BITS}), FRAMES)
        m.submodules.checked = checked = Fifo(_CHECKED, _QUEUED)
        m.submodules.operands = operands = Fifo(self.write.beat.payload.shape(), _OPERANDS, registered=True)
        m.submodules.steps = steps = Fifo(data.StructLayout(_STEP), _QUEUED, registered=True)

        used = Signal(FRAMES)
        frame = lowest(m, ~used, "free_frame")
        m.d.sync += used.eq(used & ~self.freed | Mux(taken(self.segments), one_hot(frame, FRAMES), 0))
        m.d.comb += [self.available.eq(~used.all()), frames.i.valid.eq(taken(self.segments))]
        m.d.comb += [*copy(frames.i.payload, self.segments.payload), frames.i.payload.address.eq(frame)]
        invariant(
            m, ~taken(self.segments) | self.available, "commands are taken only with room for responses"
        )

        response = self.responses.payload
        m.d.comb += [*copy(response, lengths.o.payload), self.responses.valid.eq(lengths.o.valid)]
        m.d.comb += assign(response, opcode=Opcode.RESPONSES, vc=1, buffered=1, pinned=1)
        m.d.comb += lengths.o.ready.eq(self.responses.ready)

        old, has_old = Signal(64), Signal(2)
        self._check(m, checked, operands)
        self._issue(m, checked, operands, steps, old, has_old)
        self._collect(m, frames, lengths, steps, old, has_old)
        return m

    def _check(self, m: Module, checked: Fifo, operands: Fifo) -> None:
        """Tell commands from their data, and drop the data of those that are refused."""
        segment, words, lookup = self.segments.payload, self.words, self.lookup
        count = (segment.length - PAD_BYTES)[3:][: len(words.count) + 3]
        reading = Signal()
        most = FRAME_WORDS - HEADER_WORDS
        unread, owed = Signal.like(words.count), Signal(COMMAND_FIELDS["words"])
        m.d.comb += [words.start.eq(taken(self.segments)), self.segments.ready.eq(words.idle & ~reading)]
        m.d.comb += words.count.eq(flop(m, Mux(count > most, most, count), "count"))
        crowded = (checked.level >= _QUEUED - _UNDER_WAY) | (operands.level >= _OPERANDS - 2 * _UNDER_WAY)
        m.d.comb += words.pause.eq(crowded)

        command = COMMAND(words.data)
        stores, loads = command.kind == CommandKind.STORE, command.kind == CommandKind.LOAD
        follow = Mux(
            stores, command.words, Mux(loads, 0, Mux(command.kind == CommandKind.COMPARE_SWAP, 2, 1))
        )
        stage = Signal(
            data.StructLayout(
                {"valid": 1, "leads": 1, "word": 64, "follow": len(owed), "unread": len(unread)}
                | {"closes": 1, "malformed": 1, "last": 1}
            )
        )
        with m.If(~reading):
            m.d.sync += [unread.eq(words.count), owed.eq(0), reading.eq(words.start)]
        with m.Elif(words.valid):
            m.d.sync += reading.eq(~words.last)
            m.d.sync += [unread.eq(unread - 1), owed.eq(Mux(owed == 0, follow, owed - 1))]
        m.d.sync += assign(
            stage, valid=words.valid, leads=owed == 0, word=words.data, follow=follow, unread=unread
        )
        m.d.sync += assign(stage, closes=owed == 1)

        command = COMMAND(stage.word)
        size = Cat(highest(command.last), (command.words - 1)[: len(command.words)]) + command.last.any()
        m.d.comb += [
            lookup.address.eq(command.word << 3),
            lookup.length.eq(size),
        ]
        m.d.comb += lookup.write.eq(command.kind != CommandKind.LOAD)
        atomic = (
            (command.words == 1) & (command.first == command.last) & command.first.matches(*ATOMIC_ENABLES)
        )
        known = (command.kind <= CommandKind.LOAD) | (atomic & (command.kind <= CommandKind.COMPARE_SWAP))
        whole = (command.words != 0) & (command.words <= MOST_WORDS) & (stage.follow < stage.unread)
        for step in range(LOOKUP_CYCLES):
            stage, before = Signal.like(stage, name=f"checking{step}"), stage
            m.d.sync += stage.eq(before)
            if not step:
                m.d.sync += assign(stage, malformed=~(known & whole), last=before.follow + 1 >= before.unread)

        command, status = COMMAND(stage.word), Mux(stage.malformed, Status.MALFORMED, lookup.status)
        keeps, enables, last_enables = Signal(), Signal(WORD), Signal(WORD)
        m.d.comb += assign(checked.i.payload, kind=command.kind, words=command.words, last=stage.last)
        stores, loads = command.kind == CommandKind.STORE, command.kind == CommandKind.LOAD
        results = Mux(stores, 0, Mux(loads, command.words, 1))
        m.d.comb += assign(
            checked.i.payload, stores=stores, loads=loads, results=results, answers=results != 0
        )
        m.d.comb += assign(
            checked.i.payload, status=status, executed=status == Status.OK, address=lookup.physical
        )
        m.d.comb += assign(operands.i.payload, data=stage.word, strobes=enables)
        with m.If(stage.closes):
            m.d.comb += operands.i.payload.strobes.eq(enables & last_enables)
        with m.If(stage.valid & stage.leads):
            m.d.comb += checked.i.valid.eq(1)
            m.d.sync += [
                keeps.eq(status == Status.OK),
                enables.eq(command.first),
                last_enables.eq(command.last),
            ]
        with m.Elif(stage.valid):
            m.d.comb += operands.i.valid.eq(keeps)
            m.d.sync += enables.eq(ALL_BYTES)
        invariant(m, ~checked.i.valid | checked.i.ready, "a pause leaves room for the commands under way")
        invariant(m, ~operands.i.valid | operands.i.ready, "a pause leaves room for the words under way")

    def _issue(self, m: Module, checked: Fifo, operands: Fifo, steps: Fifo, old: Any, has_old: Any) -> None:
        command, operand, write = checked.o.payload, operands.o.payload, self.write
        for burst in (self.read.burst, write.burst):
            m.d.comb += assign(burst.payload, address=command.address, beats=command.words, narrow=1)
        m.d.comb += [*copy(steps.i.payload, command), write.beat.payload.eq(operand)]
        # An operand passes only behind its store's burst. An atomic's stay until it is alone.
        m.d.comb += [write.beat.valid.eq(operands.o.valid), operands.o.ready.eq(write.beat.ready)]
        reads, drained, result = Signal(), ~steps.o.valid & (steps.level == 0), Signal.like(operand)
        adds, compares = Signal(), Signal()
        with m.FSM(name="issue"):
            with m.State("NEXT"):
                loads = command.loads
                goes = checked.o.valid & steps.i.ready
                with m.If(~command.executed):
                    m.d.comb += [steps.i.valid.eq(goes), checked.o.ready.eq(goes)]
                with m.Elif(loads | command.stores):
                    goes &= drained | (reads == loads)
                    m.d.comb += [self.read.burst.valid.eq(goes & loads), write.burst.valid.eq(goes & ~loads)]
                    with m.If(taken(self.read.burst) | taken(write.burst)):
                        m.d.comb += [steps.i.valid.eq(1), checked.o.ready.eq(1)]
                        m.d.sync += reads.eq(loads)
                with m.Else():
                    m.d.comb += self.read.burst.valid.eq(goes & drained)
                    with m.If(taken(self.read.burst)):
                        m.d.comb += steps.i.valid.eq(1)
                        m.next = "OPERAND"
            with m.State("OPERAND"):
                lanes = Cat(bit.replicate(8) for bit in operand.strobes)
                m.d.sync += assign(result, data=operand.data & lanes, strobes=operand.strobes)
                m.d.sync += [
                    adds.eq(command.kind == CommandKind.ADD),
                    compares.eq(command.kind == CommandKind.COMPARE_SWAP),
                ]
                with m.If(has_old[0] & operands.o.valid):
                    m.d.comb += operands.o.ready.eq(1)
                    m.next = "COMPUTE"
            with m.State("COMPUTE"):
                differs = Cat(
                    result.data.word_select(lane, 8) != old.word_select(lane, 8) for lane in range(WORD)
                )
                with m.If(adds):
                    m.d.sync += result.data.eq(result.data + old)
                with m.If(has_old[1] | (compares & (differs & result.strobes).any())):
                    m.d.sync += result.strobes.eq(0)
                m.next = "UPDATE"
                with m.If(compares):
                    m.next = "REPLACEMENT"
            with m.State("REPLACEMENT"):
                m.d.comb += operands.o.ready.eq(1)
                with m.If(operands.o.valid):
                    m.d.sync += result.data.eq(operand.data)
                    m.next = "UPDATE"
            with m.State("UPDATE"):
                m.d.comb += write.burst.valid.eq(1)
                with m.If(write.burst.ready):
                    m.next = "RESULT"
            with m.State("RESULT"):
                m.d.comb += [write.beat.valid.eq(1), write.beat.payload.eq(result), operands.o.ready.eq(0)]
                with m.If(write.beat.ready):
                    m.d.comb += checked.o.ready.eq(1)
                    m.d.sync += reads.eq(0)
                    m.next = "NEXT"

    def _collect(self, m: Module, frames: Fifo, lengths: Fifo, steps: Fifo, old: Any, has_old: Any) -> None:
        """Write each command's results, and then its status before them."""
        m.submodules.writes = writes = Fifo(1, _QUEUED)
        m.d.comb += [writes.i.valid.eq(self.write.done), writes.i.payload.eq(self.write.error)]
        step, beat, buffer = steps.o.payload, self.read.beat, self.buffer
        # The words of this command's status and of its next result.
        at, following = (
            Signal(range(FRAME_WORDS), init=HEADER_WORDS + step, name=f"word{step}") for step in (0, 1)
        )
        results, collected, failed = Signal.like(step.results), Signal(), Signal()
        executed, loads = step.executed, step.loads
        m.d.comb += copy(lengths.i.payload, frames.o.payload)
        m.d.comb += lengths.i.payload.length.eq(
            Cat(Const(PAD_BYTES, 3), (following - HEADER_WORDS)[: len(at)])
        )
        m.d.sync += buffer.enable.eq(0)
        with m.If(steps.o.valid & step.answers & ~collected):
            m.d.comb += beat.ready.eq(executed)
            with m.If(beat.valid | ~executed):
                m.d.sync += [buffer.enable.eq(1), buffer.word.eq(Cat(following, frames.o.payload.address))]
                m.d.sync += [buffer.data.eq(Mux(executed, beat.payload.data, 0)), following.eq(following + 1)]
                m.d.sync += [results.eq(results + 1), collected.eq(results + 1 == step.results)]
                m.d.sync += [failed.eq(failed | executed & beat.payload.error), old.eq(beat.payload.data)]
                m.d.sync += has_old.eq(Cat(executed & ~loads, beat.payload.error))
        with m.Elif(steps.o.valid & (~executed | loads | writes.o.valid)):
            wrote = executed & ~loads
            status = Mux(failed | wrote & writes.o.payload, Status.MEMORY_ERROR, step.status)
            m.d.comb += [steps.o.ready.eq(1), writes.o.ready.eq(wrote)]
            m.d.comb += [lengths.i.valid.eq(step.last), frames.o.ready.eq(step.last)]
            m.d.sync += [buffer.enable.eq(1), buffer.word.eq(Cat(at, frames.o.payload.address))]
            m.d.sync += [buffer.data.eq(status), results.eq(0), collected.eq(0), failed.eq(0), has_old.eq(0)]
            m.d.sync += at.eq(Mux(step.last, HEADER_WORDS, following))
            m.d.sync += following.eq(Mux(step.last, HEADER_WORDS, following) + 1)
