"""PAUSE and priority flow control (PFC), for partners without credits."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.config import FCS_BYTES, MIN_FRAME_BYTES, ceil_div
from upn512.protocol.pause import (
    CELL_BITS,
    LEAST_REFRESH_CYCLES,
    PAUSE_EVENTS,
    PAUSE_HEADER,
    PAUSE_SETTINGS,
    PAUSE_STATUS,
    PFC_HEADER,
    PRIORITIES,
    QUANTUM_BYTES,
    SOURCE_BYTES,
)

from ..common.assertions import invariant
from ..common.bitsets import gate
from ..common.events import events_layout
from ..common.pipeline import flop, latch_on
from .layouts import Departure, head_signature, inspection_signature

PAUSE_SETTINGS_LAYOUT = data.StructLayout({setting.name: setting.bits for setting in PAUSE_SETTINGS})
PAUSE_STATUS_LAYOUT = data.StructLayout({field.name: field.bits for field in PAUSE_STATUS})
PAUSE_EVENTS_LAYOUT = events_layout(event.name for event in PAUSE_EVENTS)


class PauseControl(wiring.Signature):
    """The management of PAUSE and PFC, seen from the link.

    Members
    -------
    settings
        What is sent and obeyed, and when. They may change in any cycle.
    congested
        Priorities to pause even below `pause_xoff`, if they are in `pfc_send`.
    status
        Who is paused. The user must hold back frames of the priorities in `pfc_received`.
    events
        A one-cycle pulse for each PAUSE or PFC frame.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "settings": In(PAUSE_SETTINGS_LAYOUT),
                "congested": In(PRIORITIES),
                "status": Out(PAUSE_STATUS_LAYOUT),
                "events": Out(PAUSE_EVENTS_LAYOUT),
            }
        )


def hysteresis(m: Module, level: Any, xoff: Any, xon: Any, name: str) -> Any:
    """A flag that rises when `level` is above `xoff`, and falls when it is above neither that nor `xon`."""
    above = Signal(name=name)
    m.d.sync += above.eq((level > xoff) | (above & (level > xon)))
    return above


def _swapped(field: Any) -> Any:
    """A field of 16 bits to or from its order on the wire."""
    return Cat(field[8:], field[:8])


def _in_cycles(config: SwitchConfig, quanta: Any) -> Any:
    return Cat(Const(0, (QUANTUM_BYTES // config.beat_bytes).bit_length() - 1), quanta)


class PauseReceiver(wiring.Component):
    """Claims the PAUSE and PFC frames that are to be obeyed, and times their pauses.

    Members
    -------
    settings
        The link's pause settings.
    frames
        The frames that arrive.
    paused, paused_priorities
        A PAUSE is running; the priorities for which a PFC pause is.
    events
        A pulse for each event that this block sees.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        super().__init__(
            {
                "settings": In(PAUSE_SETTINGS_LAYOUT),
                "frames": In(inspection_signature(config)),
                "paused": Out(1),
                "paused_priorities": Out(PRIORITIES),
                "events": Out(PAUSE_EVENTS_LAYOUT),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        settings, frames, size = self.settings, self.frames, self.config.beat_bytes
        field_bytes = range(len(PFC_HEADER), len(PFC_HEADER) + 2 * (1 + PRIORITIES))
        at_beat = [frames.first]
        for beat in range(1, ceil_div(field_bytes.stop, size)):
            at_beat.append(flop(m, at_beat[-1], f"at_beat{beat}"))

        def byte(place: int) -> Any:
            return frames.data.word_select(place % size, 8)

        def matches(header: bytes, obeyed: Any, name: str) -> Any:
            parts = []
            for beat in range(ceil_div(len(header), size)):
                places = [at for at in range(len(header)) if at // size == beat and at not in SOURCE_BYTES]
                same = Cat(byte(place) == header[place] for place in places).all()
                parts.append(latch_on(m, at_beat[beat], obeyed & same, f"{name}{beat}", reset=True))
            return Cat(parts).all()

        is_pause = matches(PAUSE_HEADER, settings.pause_obey, "is_pause")
        is_pfc = matches(PFC_HEADER, settings.pfc_obey.any(), "is_pfc")
        m.d.comb += [
            frames.claimed.eq(is_pause | is_pfc),
            self.events.rx_pause_frames.eq(frames.taken & is_pause),
            self.events.rx_pfc_frames.eq(frames.taken & is_pfc),
        ]

        # The first field is a PAUSE's time, or the priorities that a PFC frame names.
        first, *times = (
            latch_on(m, at_beat[place // size], Cat(byte(place + 1), byte(place)), f"field{index}")
            for index, place in enumerate(field_bytes[::2])
        )
        self._time(m, "pause", settings.pause_obey, self.events.rx_pause_frames, first, self.paused)
        for priority, (quanta, paused) in enumerate(zip(times, self.paused_priorities, strict=True)):
            named = self.events.rx_pfc_frames & first[priority]
            self._time(m, f"priority{priority}", settings.pfc_obey[priority], named, quanta, paused)
        return m

    def _time(self, m: Module, name: str, obeyed: Any, load: Any, quanta: Any, paused: Any) -> None:
        cycles = _in_cycles(self.config, quanta)
        left = Signal(len(cycles), name=f"{name}_cycles_left")
        m.d.sync += paused.eq(left.any())
        with m.If(~obeyed):
            m.d.sync += left.eq(0)
        with m.Elif(load):
            m.d.sync += left.eq(cycles)
        with m.Elif(left.any()):
            m.d.sync += left.eq(left - 1)


class PauseSender(wiring.Component):
    """Stands before the scheduler. It puts PAUSE and PFC frames ahead of stored ones, and obeys a PAUSE.

    Members
    -------
    settings
        The link's pause settings.
    enable
        While it is low, no pause is asked for, and those that run are ended.
    in_service
        While it is low, no frame starts.
    held
        The cells that received frames hold.
    congested
        Priorities to pause whatever `held` is.
    signal_lost
        The partner may be losing its state, so the pauses are sent again.
    hold
        No stored frame may start.
    stored, permit
        The replay buffer's next beat, and the LLR sender's permission for it.
    head, departure
        The same for the scheduler, or a pause frame in their place.
    inserting
        `head` shows a pause frame.
    pause_sent, pfc_sent
        What the latest frames have asked for.
    events
        A pulse for each event that this block sees.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        super().__init__(
            {
                "settings": In(PAUSE_SETTINGS_LAYOUT),
                "enable": In(1),
                "in_service": In(1),
                "held": In(CELL_BITS),
                "congested": In(PRIORITIES),
                "signal_lost": In(1),
                "hold": In(1),
                "stored": In(head_signature(config)),
                "permit": In(Departure),
                "head": Out(head_signature(config)),
                "departure": Out(Departure),
                "inserting": Out(1),
                "pause_sent": Out(1),
                "pfc_sent": Out(PRIORITIES),
                "events": Out(PAUSE_EVENTS_LAYOUT),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        settings, inserting, take = self.settings, self.inserting, self.head.take
        full = hysteresis(m, self.held, settings.pause_xoff, settings.pause_xon, "full")
        pause_wanted = flop(m, self.enable & settings.pause_send & full, "pause_wanted")
        crowded = self.congested | full.replicate(PRIORITIES)
        pfc_wanted = flop(m, gate(self.enable, settings.pfc_send & crowded), "pfc_wanted")
        pause_stale, pfc_stale = Signal(), Signal()
        pause_due = (pause_wanted != self.pause_sent) | (pause_wanted & pause_stale)
        pfc_due = (pfc_wanted != self.pfc_sent) | (pfc_wanted.any() & pfc_stale)

        # The frame's fields follow the need until the frame is shown.
        is_pause = latch_on(m, ~inserting, pause_due, "is_pause")
        stops = latch_on(m, ~inserting, pause_wanted, "stops")
        stopped = latch_on(m, ~inserting, pfc_wanted, "stopped")
        named = latch_on(m, ~inserting, pfc_wanted | self.pfc_sent, "named")
        quanta = latch_on(m, ~inserting, _swapped(settings.pause_quanta), "quanta")
        with m.If(inserting & is_pause):
            m.d.sync += [self.pause_sent.eq(stops), pause_stale.eq(0)]
        with m.Elif(inserting):
            m.d.sync += [self.pfc_sent.eq(stopped), pfc_stale.eq(0)]
        with m.If(self._refresh(m, self.pause_sent | self.pfc_sent.any()) | self.signal_lost):
            m.d.sync += [pause_stale.eq(1), pfc_stale.eq(1)]

        def header(octets: bytes) -> Any:
            return Const(int.from_bytes(octets, "little"), 8 * len(octets))

        pause = Cat(header(PAUSE_HEADER), gate(stops, quanta))
        pfc = Cat(header(PFC_HEADER), Const(0, 8), named, *(gate(bit, quanta) for bit in stopped))
        frame = Signal(8 * MIN_FRAME_BYTES)
        m.d.comb += frame.eq(Mux(is_pause, pause, pfc))
        self._insert(m, frame)
        with m.If(~take | self.head.beat.last):
            m.d.sync += inserting.eq(Mux(inserting, ~take, pause_due | pfc_due))
        m.d.comb += [
            self.events.tx_pause_frames.eq(inserting & self.departure.done & is_pause),
            self.events.tx_pfc_frames.eq(inserting & self.departure.done & ~is_pause),
        ]
        return m

    def _refresh(self, m: Module, pausing: Any) -> Any:
        """A pulse each time that half of a pause has gone by."""
        half = _in_cycles(self.config, self.settings.pause_quanta)[1:]
        elapsed = Signal(len(half))
        tick = Signal()
        m.d.sync += [
            tick.eq(~tick & (elapsed >= half) & (elapsed >= LEAST_REFRESH_CYCLES)),
            elapsed.eq(Mux(pausing & ~tick, elapsed + 1, 0)),
        ]
        return tick

    def _insert(self, m: Module, frame: Any) -> None:
        """While `inserting`, the scheduler takes `frame`, and the buffer and the LLR sender see nothing."""
        head, departure, permit, width = self.head, self.departure, self.permit, self.config.width
        index = Signal(range(len(frame) // width))
        m.d.comb += [departure.seq.eq(permit.seq), permit.poisoned.eq(departure.poisoned)]
        with m.If(self.inserting):
            m.d.sync += index.eq(index + head.take)
            m.d.comb += [
                head.beat.data.eq(frame.word_select(index, width)),
                head.beat.valid.eq(1),
                head.beat.last.eq(index.all()),
                head.beat.empty.eq(Mux(index.all(), FCS_BYTES, 0)),
                departure.allowed.eq(self.in_service),
            ]
        with m.Else():
            m.d.comb += [
                head.beat.eq(self.stored.beat),
                self.stored.take.eq(head.take),
                departure.allowed.eq(permit.allowed & ~self.hold),
                departure.numbered.eq(permit.numbered),
                permit.start.eq(departure.start),
                permit.done.eq(departure.done),
            ]
        invariant(m, self.inserting | (index == 0), "a pause frame is sent whole")
