"""The users of the frame stores' read ports: the parsers, the executor, and the mover of payloads."""

from typing import Any

from amaranth.hdl import Array, Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from upn512.protocol.commands import HEADER_WORDS
from upn512.protocol.config import VCS

from ..common.fifo import Fifo
from ..common.pipeline import delay, flop
from .frame_store import whole_units
from .layouts import LENGTH_BITS, CommandWords, Layouts, Words, writing
from .parts import assign, stream_of
from .realigner import Realigner

_BEATS, _IN_FLIGHT = 16, 7
_STEP = data.StructLayout({"read": 1, "valid": 1, "last": 1})


class FrameReader(wiring.Component):
    """A word comes three cycles after its `start`, or four from an odd offset. Payloads yield to words.

    Members
    -------
    address, data
        The read port of every store, and what each has read.
    release, released
        A frame that its store may overwrite.
    frame
        The frame whose words are read.
    arrived, written
        It has come whole; or else, the beat that it has reached.
    words
        Its readers, of which one reads at a time.
    commands
        The executor, which reads on while the others turn to later frames.
    moves
        The payloads to write to memory, and the frames to release.
    memory
        The DMA writer.
    idle
        No payload waits.
    """

    def __init__(self, layouts: Layouts, readers: int) -> None:
        self.layouts = layouts
        width = layouts.config.switch.width
        super().__init__(
            {
                "address": Out(range(VCS * layouts.ring_beats)),
                "data": In(data.ArrayLayout(width, layouts.config.planes)),
                "release": Out(1),
                "released": Out(layouts.stored),
                "frame": In(layouts.stored),
                "arrived": In(1),
                "written": In(range(layouts.ring_beats)),
                "words": In(Words).array(readers),
                "commands": In(CommandWords),
                "moves": In(stream_of(layouts.move)),
                "memory": Out(writing(width)),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        plane, beat = Signal(self.layouts.plane), Signal.like(self.memory.beat.payload.data)
        planes = [self.data[index] for index in range(self.layouts.config.planes)]
        m.d.sync += beat.eq(Array(planes)[flop(m, plane, "read_plane")] if len(planes) > 1 else planes[0])
        reads_word, reads_command, all_read = Signal(), Signal(), Signal(2)
        self._move(m, plane, beat, reads_word | reads_command, all_read)
        self._read_commands(m, plane, beat, reads_command, reads_word, all_read)
        self._read_words(m, plane, beat, reads_word)
        return m

    def _fetch(
        self, m: Module, frame: Any, plane: Any, beat: Any, word: Any, step: Any, name: str
    ) -> tuple[Any, Any]:
        """Read a word while `step` says so. Returns that step when its word has come, and the word."""
        lane_bits = exact_log2(len(beat) // 64)
        with m.If(step.read):
            m.d.comb += [self.address.eq(Cat(word[lane_bits:], frame.vc)), plane.eq(frame.plane)]
            m.d.sync += word.eq(word + 1)
        late = _STEP(delay(m, step.as_value(), 2, name))
        return late, beat.word_select(
            delay(m, word[:lane_bits], 2, f"{name}_lane"), 64
        ) if lane_bits else beat

    def _read_commands(
        self, m: Module, plane: Any, beat: Any, reads: Any, yields: Any, all_read: Any
    ) -> None:
        commands, lane_bits = self.commands, exact_log2(len(beat) // 64)
        frame, word = Signal.like(self.frame), Signal(len(self.frame.base) + lane_bits)
        left, reading, step = Signal.like(commands.count), Signal(), Signal(_STEP)
        m.d.comb += [
            reads.eq(reading & ~flop(m, commands.pause, "paused") & ~yields),
            commands.idle.eq(~reading),
        ]
        m.d.comb += assign(step, read=reads, valid=reads, last=left == 1)
        late, value = self._fetch(m, frame, plane, beat, word, step, "command")
        m.d.comb += [commands.valid.eq(late.valid), commands.last.eq(late.last), commands.data.eq(value)]
        with m.If(reads):
            m.d.sync += [left.eq(left - 1), reading.eq(~step.last), all_read.eq(all_read + step.last)]
        with m.If(~reading):
            m.d.sync += [frame.eq(self.frame), word.eq((self.frame.base << lane_bits) + HEADER_WORDS)]
            m.d.sync += [left.eq(commands.count), reading.eq(commands.start)]

    def _read_words(self, m: Module, plane: Any, beat: Any, reads: Any) -> None:
        lane_bits = exact_log2(len(beat) // 64)
        word, step = Signal(len(self.frame.base) + lane_bits), Signal(_STEP)
        left, reading, turn, primes = Signal.like(self.words[0].count), Signal(), Signal(3), Signal()
        m.d.comb += reads.eq(reading & (self.arrived | (word[lane_bits:] != self.written)))
        m.d.comb += assign(step, read=reads, valid=reads & ~primes, last=left == 1)
        late, newer = self._fetch(m, self.frame, plane, beat, word, step, "word")
        with m.If(reads):
            m.d.sync += primes.eq(0)
            with m.If(~primes):
                m.d.sync += [left.eq(left - 1), reading.eq(~step.last)]
        for reader in self.words:
            with m.If(reader.start):
                m.d.sync += [word.eq((self.frame.base << lane_bits) + reader.offset[3:]), reading.eq(1)]
                m.d.sync += [left.eq(reader.count), turn.eq(reader.offset), primes.eq(reader.offset[:3] != 0)]

        older, shifted = Signal(64), Signal(64)
        with m.If(late.read):
            m.d.sync += older.eq(newer)
        m.d.comb += shifted.eq(Mux(turn == 0, newer, Cat(older, newer).bit_select(8 * turn, 64)))
        for reader in self.words:
            m.d.comb += [reader.valid.eq(late.valid), reader.last.eq(late.last), reader.data.eq(shifted)]

    def _move(self, m: Module, plane: Any, beat: Any, yields: Any, all_read: Any) -> None:
        size = len(beat) // 8
        bits = exact_log2(size)
        m.submodules.realigner = realigner = Realigner(len(beat), 1)
        m.submodules.beats = beats = Fifo(self.memory.beat.payload.shape(), _BEATS)
        wiring.connect(m, beats.o, wiring.flipped(self.memory.beat))
        m.d.comb += [beats.i.valid.eq(realigner.o.valid), beats.i.payload.data.eq(realigner.o.data)]
        m.d.comb += beats.i.payload.strobes.eq(realigner.o.strobes)

        move, burst = Signal(self.layouts.move), self.memory.burst
        place, skip, left = Signal.like(move.frame.base), Signal(bits), Signal(LENGTH_BITS)
        run = Signal(data.StructLayout({"valid": 1, "skip": bits, "count": bits + 1, "end": 1}))
        room = flop(m, beats.level < _BEATS - _IN_FLIGHT, "room")
        m.d.comb += [self.address.eq(Cat(place, move.frame.vc)), plane.eq(move.frame.plane)]
        m.d.comb += [self.released.eq(move.frame), burst.payload.address.eq(move.address[bits:] << bits)]
        m.d.comb += burst.payload.beats.eq(whole_units(move.address[:bits] + move.count, size))
        released = Signal.like(all_read)
        m.d.sync += self.release.eq(0)
        with m.FSM(name="mover"):
            with m.State("IDLE"):
                m.d.comb += [self.moves.ready.eq(1), self.idle.eq(~self.moves.valid & ~beats.o.valid)]
                with m.If(self.moves.valid):
                    m.d.sync += move.eq(self.moves.payload)
                    m.next = "BEGIN"
            with m.State("BEGIN"):
                m.d.sync += [place.eq(move.frame.base + move.start[bits:]), skip.eq(move.start)]
                m.d.sync += left.eq(move.count)
                m.d.comb += burst.valid.eq(move.count != 0)
                with m.If(move.count == 0):
                    with m.If(~move.commands | (released != all_read)):
                        m.d.sync += [self.release.eq(1), released.eq(released + move.commands)]
                        m.next = "IDLE"
                with m.Elif(burst.ready):
                    m.d.comb += assign(run, valid=1, end=1, skip=move.address)
                    m.next = "COPY"
            with m.State("COPY"):
                rest = (size - skip)[: bits + 1]
                with m.If(room & ~yields):
                    m.d.comb += assign(run, valid=1, skip=skip, count=Mux(left <= rest, left, rest))
                    m.d.sync += [place.eq(place + 1), skip.eq(0), left.eq(left - rest)]
                    with m.If(left <= rest):
                        m.next = "END"
            with m.State("END"):
                m.d.comb += assign(run, valid=1, end=1)
                m.d.sync += self.release.eq(1)
                m.next = "IDLE"
        for name in ("copying", "copied"):
            run, before = Signal.like(run, name=name), run
            m.d.sync += run.eq(before)
        m.d.comb += assign(
            realigner.i, valid=run.valid, data=beat, skip=run.skip, count=run.count, end=run.end
        )
