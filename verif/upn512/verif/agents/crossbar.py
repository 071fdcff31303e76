"""Sources and sinks for every port of a crossbar, keeping the timing of `rtl.crossbar.interface`."""

from collections import deque
from collections.abc import Iterable
from random import Random
from typing import Any, NamedTuple

from upn512.model.cycle import Beat, Delivery, Multicast, Offer, Room, Turn, split_beats
from upn512.rtl.crossbar.interface import GRANT_TO_DATA, MATCH_CYCLES, Geometry
from upn512.verif.kit.checks import Failure
from upn512.verif.kit.pins import Pin, StructPin

from .agent import Agent
from .beats import BeatCodec

Flit = tuple[Beat, int]
"""A beat and its traffic class."""


class Parcel(NamedTuple):
    """A frame at input `source` for the set `outputs`: in a queue, or at the multicast source `multicast`."""

    source: int
    outputs: int
    data: bytes
    vc: int = 0
    traffic_class: int = 0
    multicast: int | None = None

    @property
    def queue(self) -> str:
        """Frames of one queue to one output keep their order."""
        return (
            f"VC {self.vc} class {self.traffic_class}"
            if self.multicast is None
            else f"multicast source {self.multicast}"
        )


class _Source:
    """The queues of one input."""

    def __init__(self, dut: Any, port: int, shape: Geometry, random: Random) -> None:
        self.port, self.shape = port, shape
        self._waiting_pin, self._done_pin = Pin(dut, f"in{port}_waiting"), Pin(dut, f"in{port}_done")
        self._turn_pin = StructPin(dut, f"in{port}_turn", shape.turn)
        self._flit_pin = StructPin(dut, f"in{port}_lane", shape.flit)
        self._multicast_pins = [
            StructPin(dut, f"in{port}_cast{index}", shape.multicast)
            for index in range(shape.multicast_sources)
        ]
        self._codec = BeatCodec(self._flit_pin, shape.config, random, "beat.")
        self._queues: dict[tuple[int, int], deque[Parcel]] = {}
        self._multicasts: list[deque[Parcel]] = [deque() for _ in range(shape.multicast_sources)]
        self._waiting = [0] * shape.cos_count
        self._probed: tuple[int, int] | None = None
        self._flits: dict[int, Flit] = {}
        self._done_at = -1

    def enqueue(self, parcel: Parcel) -> None:
        if parcel.multicast is not None:
            self._multicasts[parcel.multicast].append(parcel)
            return
        cos = parcel.traffic_class * self.shape.vcs + parcel.vc
        self._queues.setdefault((parcel.outputs.bit_length() - 1, cos), deque()).append(parcel)
        self._waiting[cos] |= parcel.outputs

    def read(self) -> Turn:
        probe, start, multicast, idle = self._turn_pin.fields(
            "probe", "start", "start_multicast", "idle"
        ).values()
        served = self._turn_pin.field("served") if start or multicast else 0
        queue = (self._turn_pin.field("queue.port"), self._turn_pin.field("queue.cos")) if probe else None
        return Turn(queue, bool(start), multicast, served, bool(idle))

    def follow(self, turn: Turn, now: int) -> None:
        """Act on the turn of the cycle before `now`."""
        if turn.start or turn.start_multicast:
            parcel = self._take(turn)
            beats = split_beats(parcel.data, self.shape.config.beat_bytes, parcel.vc)
            first = now + GRANT_TO_DATA - 2
            self._flits |= {first + index: (beat, parcel.traffic_class) for index, beat in enumerate(beats)}
            self._done_at = now + max(0, len(beats) - MATCH_CYCLES)
        self._probed = turn.probe

    def _take(self, turn: Turn) -> Parcel:
        queue = self._multicasts[turn.start_multicast.bit_length() - 1] if turn.start_multicast else None
        if queue is None and self._probed:
            queue = self._queues.get(self._probed)
        if not queue or turn.served & ~queue[0].outputs:
            raise Failure("a start without a frame", f"port {self.port}, {turn}")
        parcel = queue.popleft()
        if rest := parcel.outputs & ~turn.served:
            queue.appendleft(parcel._replace(outputs=rest))
        elif not queue and parcel.multicast is None and self._probed:
            self._waiting[self._probed[1]] &= ~parcel.outputs
        return parcel

    def drive(self, now: int) -> Offer[Flit]:
        ports, flit = self.shape.config.ports, self._flits.pop(now, None)
        multicasts = [
            Multicast(q[0].outputs, q[0].vc, q[0].traffic_class) if q else Multicast()
            for q in self._multicasts
        ]
        for pin, multicast in zip(self._multicast_pins, multicasts, strict=True):
            pin.drive(pin.pack(ports=multicast.ports, vc=multicast.vc, tclass=multicast.traffic_class))
        self._waiting_pin.drive(sum(outputs << cos * ports for cos, outputs in enumerate(self._waiting)))
        self._done_pin.drive(now == self._done_at)
        beat, traffic_class = flit or (None, 0)
        self._flit_pin.drive(self._codec.pack(beat) | self._flit_pin.pack(tclass=traffic_class))
        return Offer(tuple(self._waiting), multicasts, now == self._done_at, flit, bool(beat and beat.last))


class _Sink:
    """The pins of one output."""

    def __init__(self, dut: Any, port: int, shape: Geometry, random: Random) -> None:
        self._room = StructPin(dut, f"out{port}_room", shape.room)
        self._flit = StructPin(dut, f"out{port}_lane", shape.flit)
        self._free, self._origin = Pin(dut, f"out{port}_free"), Pin(dut, f"out{port}_origin")
        self._codec = BeatCodec(self._flit, shape.config, random, "beat.")

    def drive(self, room: Room) -> None:
        self._room.drive(self._room.pack(**room._asdict()))

    def read(self) -> Delivery[Flit]:
        free, beat = bool(self._free.read()), self._codec.read()
        return (
            Delivery(free, self._origin.read(), (beat, self._flit.field("tclass")))
            if beat
            else Delivery(free)
        )


class CrossbarAgent(Agent[Parcel]):
    """Set `rooms` to stall outputs.

    `offers`, `rooms_shown`, `turns` and `deliveries` are this cycle's pins.
    """

    def __init__(self, name: str, parent: Any, shape: Geometry) -> None:
        super().__init__(name, parent)
        self.shape = shape
        self.open = Room((1 << shape.vcs) - 1, (1 << shape.classes) - 1)

    def restart(self) -> None:
        ports = range(self.config.ports)
        self._sources = [_Source(self.dut, port, self.shape, self.random) for port in ports]
        self._sinks = [_Sink(self.dut, port, self.shape, self.random) for port in ports]
        self.rooms = [self.open for _ in ports]
        self.turns = [Turn() for _ in ports]
        self.drive()

    def enqueue(self, parcel: Parcel) -> None:
        self._sources[parcel.source].enqueue(parcel)

    def sample(self) -> None:
        self.turns = [source.read() for source in self._sources]
        self.deliveries = [sink.read() for sink in self._sinks]

    def drive(self) -> None:
        for source, turn in zip(self._sources, self.turns, strict=True):
            source.follow(turn, self.cycle + 1)
        self.offers = [source.drive(self.cycle + 1) for source in self._sources]
        self.rooms_shown = list(self.rooms)
        for sink, room in zip(self._sinks, self.rooms, strict=True):
            sink.drive(room)

    def waits(self) -> Iterable[str]:
        return (f"input {port} is sending" for port, offer in enumerate(self.offers) if offer.flit)
