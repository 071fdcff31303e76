"""Gives whole frames to the links."""

from typing import Any

from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from upn512.protocol.commands import FRAME_WORDS, HEADER_WORDS
from upn512.protocol.config import VCS, ceil_div
from upn512.protocol.transport import Opcode

from ..common.beats import beat_layout, check_stream
from ..common.bitsets import RoundRobin
from ..common.pipeline import flop
from ..common.ram import Ram
from .headers import tagged_header, transport_header
from .layouts import FRAMES, LENGTH_BITS, BufferWrite, Layouts
from .parts import assign, stream_of, swapped


class Transmitter(wiring.Component):
    """Sends one beat a cycle, over all planes together. Its four sources take turns by the frame.

    Members
    -------
    port
        This xPU's port.
    direct, buffers
        For each VC: the segments whose payload is in its buffer, or that have none; and the writes to it.
    built, read, read_vc, data
        The assembler's frames.
    tx, room
        Each link's stream, and its VCs with room.
    usable, halt
        The planes that reach anybody. Frames for the others are dropped, and all during `halt`.
    dropped
        A pulse for each of those.
    """

    def __init__(self, layouts: Layouts) -> None:
        self.layouts = layouts
        config, planes = layouts.config.switch, layouts.config.planes
        super().__init__(
            {
                "port": In(layouts.port),
                "direct": In(stream_of(layouts.numbered)).array(VCS),
                "buffers": In(BufferWrite).array(VCS),
                "built": In(stream_of(layouts.built)).array(VCS),
                "read": Out(1),
                "read_vc": Out(1),
                "data": In(config.width),
                "tx": Out(beat_layout(config)).array(planes),
                "room": In(VCS).array(planes),
                "usable": In(planes),
                "halt": In(1),
                "dropped": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config = self.layouts.config.switch
        size, lanes = config.beat_bytes, config.width // 64
        sources, rooms = (*self.direct, *self.built), Array(self.room)
        usable = flop(m, Mux(self.halt, 0, self.usable), "open_planes")
        drops = [~usable.bit_select(source.payload.plane, 1) for source in sources]
        drops[VCS:] = [
            drop | source.payload.bad for drop, source in zip(drops[VCS:], self.built, strict=True)
        ]
        wanting = Cat(
            source.valid & (drop | rooms[source.payload.plane][number % VCS])
            for number, (source, drop) in enumerate(zip(sources, drops, strict=True))
        )
        turn = RoundRobin(m, wanting, "turn")
        step = Signal(
            data.StructLayout(
                {"valid": 1, "first": 1, "last": 1, "empty": range(size), "vc": 1, "built": 1, "drop": 1}
                | {"plane": self.layouts.plane}
            )
        )
        left, index = Signal(LENGTH_BITS), Signal(range(FRAME_WORDS // lanes))
        m.d.sync += self.dropped.eq(step.valid & step.last & step.drop)
        m.d.comb += [self.read.eq(step.valid & step.built), self.read_vc.eq(step.vc)]
        with m.If(step.valid):
            m.d.sync += [left.eq(left - size), index.eq(index + 1)]
            m.d.sync += assign(step, valid=~step.last, first=0, last=left <= 2 * size)
            for number, source in enumerate(sources):
                m.d.comb += source.ready.eq(step.last & (Cat(step.vc, step.built) == number))
        with m.Elif(wanting.any()):
            turn.served(turn.choice, 1)
            for number, source in enumerate(sources):
                length = source.payload.frame_length if number < VCS else source.payload.length
                with m.If(turn.choice == number):
                    m.d.sync += [left.eq(length), index.eq(0)]
                    m.d.sync += assign(step, valid=1, first=1, last=length <= size, empty=-length)
                    m.d.sync += assign(step, vc=number % VCS, built=number // VCS, plane=source.payload.plane)
                    m.d.sync += step.drop.eq(drops[number])

        fetched, beat = Signal.like(step), Signal.like(self.tx[0])
        m.d.sync += fetched.eq(step)
        m.d.sync += assign(beat, first=fetched.first, last=fetched.last, vc=fetched.vc)
        m.d.sync += beat.empty.eq(Mux(fetched.last, fetched.empty, 0))
        m.d.sync += beat.data.eq(Mux(fetched.built, self.data, self._direct_beat(m, step, index)))
        for plane, tx in enumerate(self.tx):
            goes = flop(m, fetched.valid & ~fetched.drop & (fetched.plane == plane), f"goes{plane}")
            m.d.comb += [tx.eq(beat), tx.valid.eq(goes)]
            check_stream(m, tx, f"tx{plane}")
        return m

    def _direct_beat(self, m: Module, step: Any, index: Any) -> Any:
        """One cycle after `index`: that beat of the header, then of the buffer's frame, and then zeros."""
        lanes = self.layouts.config.switch.width // 64
        lane_bits = exact_log2(lanes)
        segment = Signal(self.layouts.numbered)
        m.d.comb += segment.eq(Mux(step.vc, self.direct[1].payload, self.direct[0].payload))
        number = Mux(segment.opcode < Opcode.DATA, swapped(segment.note[:32]), 0)
        header = Cat(tagged_header(segment, self.port), transport_header(segment, segment.length), number)
        header_beats = ceil_div(HEADER_WORDS, lanes)
        header = Cat(header, Const(0, 64 * lanes * header_beats - len(header)))
        beats = Array(header.word_select(beat, 64 * lanes) for beat in range(header_beats))
        in_header = flop(
            m, Mux(index < header_beats, beats[index[: (header_beats - 1).bit_length()]], 0), "header"
        )
        # The buffers are read a beat ahead, which leaves a cycle for the way from them.
        ahead, words = Mux(step.valid, index + 1, 0)[: len(index)], []
        for lane in range(lanes):
            rams = [Ram(64, FRAMES * FRAME_WORDS // lanes) for _ in range(VCS)]
            for number, (ram, write) in enumerate(zip(rams, self.buffers, strict=True)):
                m.submodules[f"buffer{number}_lane{lane}"] = ram
                m.d.comb += ram.write(
                    write.word[lane_bits:], write.data, write.enable & (write.word[:lane_bits] == lane)
                )
                m.d.comb += ram.read(Cat(ahead, self.direct[number].payload.address))
            word = index * lanes + lane
            stored = flop(
                m, (word >= HEADER_WORDS) & (word - HEADER_WORDS < segment.length[3:]), f"stored{lane}"
            )
            payload = flop(m, Mux(step.vc, rams[1].read_data, rams[0].read_data), f"payload{lane}")
            words.append(Mux(stored, payload, in_header.word_select(lane, 64)))
        return Cat(words)
