"""Frames and words to XGMII characters."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.config import FCS_BYTES
from upn512.protocol.link import BODY_BITS, POISON, REMOTE_FAULT, WORD_BYTES, Char, packs_starts

from ..common.assertions import invariant
from ..common.pipeline import delay, flop, latch_on
from .checks import FCS_BITS, FCS_START, bytes_of, data_of, fcs_advance, fcs_unwind, lane_of, repeated
from .tx_scheduler import schedule_signature

WORD_BITS = 8 * WORD_BYTES
_IDLE = bytes([Char.IDLE])


class TxEncoder(wiring.Component):
    """Adds preamble, FCS, terminate and idles, and never stalls.

    The CRC runs over whole beats, so it also takes the zeros in the unused bytes of a last beat. Later
    stages undo those zeros; each stage handles two bits of their count. A preamble is on the pins 3
    cycles after it was scheduled at width 64, 4 at width 128, and 5 on wider ports.

    Members
    -------
    schedule
        The beat, preamble and control words to send.
    txd, txc
        The transmit pins: characters, and the control bit of each.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        self.idles = repeated(_IDLE, config.width)
        self.every_lane = (1 << config.beat_bytes) - 1
        steps = range(config.beat_bytes.bit_length() - 1)
        # The last stage also poisons, so it has the least to undo.
        pairs = (steps[low : low + 2] for low in steps[::2])
        self.unwind_stages = sorted(pairs, key=lambda pair: (len(pair), pair[0]), reverse=True)
        super().__init__(
            {
                "schedule": In(schedule_signature(config)),
                "txd": Out(config.width, init=self.idles),
                "txc": Out(config.beat_bytes, init=self.every_lane),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        stages = len(self.unwind_stages)
        if self.config.beat_bytes == WORD_BYTES:
            self._narrow(m, stages)
        else:
            self._wide(m, stages)
        with m.If(delay(m, self.schedule.fault, stages, "fault")):
            m.d.sync += self.txd.eq(repeated(REMOTE_FAULT, self.config.width))
            m.d.sync += self.txc.eq(int("0001" * (self.config.beat_bytes // 4), 2))
        return m

    def _fcs(self, m: Module) -> tuple[Any, Any, Any]:
        """Return the sideband and data of the beat in the last unwinding stage, and the FCS a cycle later."""
        beat = self.schedule.beat
        layout = data.StructLayout({"empty": len(beat.empty), "valid": 1, "last": 1, "bad": 1})
        mixed = Signal(self.config.width)
        state = Signal(FCS_BITS, name="crc", reset_less=True)
        m.d.comb += mixed.eq(beat.data ^ Mux(beat.first, FCS_START, state))
        with m.If(beat.valid):
            m.d.sync += state.eq(fcs_advance(mixed))

        sideband = Cat(beat.empty, beat.valid, beat.valid & beat.last, beat.bad)
        for stage, steps in enumerate(self.unwind_stages):
            sideband = delay(m, sideband, 1, f"sideband{stage}_")
            for step in steps:
                unwound = Signal(FCS_BITS, name=f"unwound{step}")
                m.d.comb += unwound.eq(Mux(layout(sideband).empty[step], fcs_unwind(state, 1 << step), state))
                state = unwound
            if stage == len(self.unwind_stages) - 1:
                state = ~state ^ Mux(layout(sideband).bad, POISON, 0)
            # Held, because the FCS may spill into the next beat.
            held = Signal(FCS_BITS, name=f"fcs{stage}", reset_less=True)
            with m.If(layout(sideband).last):
                m.d.sync += held.eq(state)
            state = held
        payload = delay(m, Mux(beat.valid, beat.data, 0), len(self.unwind_stages), "payload")
        return layout(sideband), payload, state

    def _frames(self, m: Module) -> tuple[Any, Any, Any]:
        """Frames with their trailers, data starting in lane 0.

        Return the registers for characters and control bits, and the FCS to OR into the characters.
        """
        size = self.config.beat_bytes
        sideband, payload, fcs = self._fcs(m)

        def trailer(name: str, pattern: int) -> Any:
            """The lanes of a pattern that follows the data, in this beat or spilled from the last."""
            placed = Signal(size + FCS_BYTES + 1, name=f"{name}_placed")
            m.d.comb += placed.eq(
                Mux(sideband.last, Const(pattern << size, len(placed)) >> sideband.empty, 0)
            )
            return placed[:size] | delay(m, placed[size:], 1, f"{name}_spilled")

        fcs_lanes = Signal(size)
        terminate = Signal(size)
        gap = Signal(size)
        data_lanes = Mux(
            sideband.last, Const(self.every_lane) >> sideband.empty, sideband.valid.replicate(size)
        )
        m.d.comb += [
            fcs_lanes.eq(trailer("fcs", (1 << FCS_BYTES) - 1)),
            terminate.eq(trailer("terminate", 1 << FCS_BYTES)),
            gap.eq(~(data_lanes | fcs_lanes)),
        ]
        chars = Signal(self.config.width, init=self.idles)
        control = Signal(size, init=self.every_lane)
        rotation = Signal(2)
        idle_to_terminate = repeated(bytes([Char.IDLE ^ Char.TERMINATE]), self.config.width)
        fill = (bytes_of(gap) & self.idles) ^ (bytes_of(terminate) & idle_to_terminate)
        m.d.sync += [chars.eq(payload | fill), control.eq(gap)]
        with m.If(sideband.last):
            m.d.sync += rotation.eq(sideband.empty)

        rotated = Signal(FCS_BITS)
        m.d.comb += rotated.eq(Cat(fcs, fcs).bit_select(Cat(Const(0, 3), rotation), FCS_BITS))
        return (
            chars,
            control,
            rotated.replicate(size // FCS_BYTES) & bytes_of(delay(m, fcs_lanes, 1, "fcs_lanes")),
        )

    def _narrow(self, m: Module, stages: int) -> None:
        schedule = self.schedule
        chars, control, fcs = self._frames(m)
        body = Signal(BODY_BITS, reset_less=True)
        m.d.sync += body.eq(Mux(schedule.preamble.place, schedule.preamble.body, schedule.llr.body))
        preamble = delay(m, schedule.preamble.place, 1, "preamble")
        word = delay(m, schedule.llr.place | schedule.credit.place, 1, "word")
        with m.If(preamble | word):
            lead = Mux(preamble, Const(Char.START, 8), Const(Char.WORD, 8))
            m.d.sync += [chars.eq(Cat(lead, data_of(body))), control.eq(1)]
        if self.config.ordered_sets:
            with m.If(word):
                m.d.sync += chars[8:].eq(data_of(body, ordered_set=True))

        # A frame keeps its shift until the next start or word, by when the gap has flushed it out.
        shift = delay(m, schedule.shifted, 1, "shift")
        shifted = Signal()
        with m.If(preamble | word):
            m.d.sync += shifted.eq(preamble & shift)
        whole = Signal(WORD_BITS)
        carried = Signal(WORD_BITS // 2, init=repeated(_IDLE, WORD_BITS // 2))
        carried_control = Signal(WORD_BYTES // 2, init=0xF)
        m.d.comb += whole.eq(chars | fcs)
        with m.If(shifted):
            m.d.sync += [Cat(self.txd, carried).eq(Cat(carried, whole))]
            m.d.sync += [Cat(self.txc, carried_control).eq(Cat(carried_control, control))]
        with m.Else():
            m.d.sync += [self.txd.eq(whole), carried.eq(carried.init)]
            m.d.sync += [self.txc.eq(control), carried_control.eq(carried_control.init)]

    def _wide(self, m: Module, stages: int) -> None:
        chars, control, fcs = self._frames(m)
        block = Const(0, 0)  # of the preamble of the frame in `chars`
        if packs_starts(self.config):
            place = delay(m, self.schedule.preamble.place, stages, "coming_place")
            block = latch_on(m, place.any(), lane_of(place), "start_block", reset=True)
        frame_chars = self._behind_preamble(m, chars | fcs, self.idles, block, "carried")
        frame_control = self._behind_preamble(m, control, self.every_lane, block, "carried_control")
        m.d.sync += [self.txd.eq(frame_chars), self.txc.eq(frame_control)]

        for name, lead, cycles in (
            ("preamble", Char.START, stages + 1),
            ("credit", Char.WORD, stages),
            ("llr", Char.WORD, stages),
        ):
            scheduled = getattr(self.schedule, name)
            body = delay(m, scheduled.body, cycles, f"{name}_body")
            word = Signal(WORD_BITS, name=f"{name}_word")
            ordered_set = self.config.ordered_sets and lead is Char.WORD
            m.d.comb += word.eq(Cat(Const(lead, 8), data_of(body, ordered_set=ordered_set)))
            for index, here in enumerate(delay(m, scheduled.place, cycles, f"{name}_place")):
                with m.If(here):
                    m.d.sync += self.txd.word_select(index, WORD_BITS).eq(word)
                    m.d.sync += self.txc.word_select(index, WORD_BYTES).eq(1)
                    covered = frame_control.word_select(index, WORD_BYTES)
                    invariant(m, covered.all(), f"the {name} word in block {index} covers no frame")

    def _behind_preamble(self, m: Module, beat: Any, idle: int, block: Any, name: str) -> Any:
        """Move each `beat` up past the preamble's `block`. What overflows is carried into the next beat.

        Beats are held as their difference from `idle`, so that an OR joins the end of one frame to the next.
        """
        block_bits = len(beat) * WORD_BYTES // self.config.beat_bytes
        distance = Cat(Const(0, block_bits.bit_length() - 1), block)
        moved = Signal(len(beat) + (block_bits << len(block)), name=f"{name}_moved")
        joined = Signal(len(beat), name=f"{name}_joined")
        m.d.comb += moved.eq(Cat(Const(0, block_bits), beat ^ idle) << distance)
        m.d.comb += joined.eq((moved[: len(beat)] | flop(m, moved[len(beat) :], name)) ^ idle)
        return joined
