"""Sources and sinks for every port of a crossbar, keeping the timing of `rtl.crossbar.interface`."""

from collections import deque
from collections.abc import Iterable
from random import Random
from typing import Any, NamedTuple

from upn512.model.cycle import Beat, Delivery, Multicast, Offer, PathDelivery, Room, Turn, split_beats
from upn512.protocol.config import PATHS
from upn512.rtl.crossbar.interface import GRANT_TO_DATA, MATCH_CYCLES, Geometry
from upn512.verif.kit.checks import Failure
from upn512.verif.kit.pins import Pin, StructPin

from .agent import Agent
from .beats import BeatCodec
from .paths import PathPin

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
        self._more_pin = Pin(dut, f"in{port}_more") if shape.runs else None
        self._codec = BeatCodec(self._flit_pin, shape.config, random, "beat.")
        self._queues: dict[tuple[int, int], deque[Parcel]] = {}
        self._multicasts: list[deque[Parcel]] = [deque() for _ in range(shape.multicast_sources)]
        self._waiting = [0] * shape.cos_count
        self._probed: tuple[int, int] | None = None
        self._flits: dict[int, tuple[Flit, bool]] = {}
        """By cycle, each with its `more`."""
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

    def follow(self, turn: Turn, now: int, gaps: Iterable[int]) -> None:
        """Act on the turn of the cycle before `now`. A run may have one more frame after each of `gaps`."""
        if turn.start or turn.start_multicast:
            for gap in (*gaps, None):
                parcel = self._take(turn)
                beats = split_beats(parcel.data, self.shape.config.beat_bytes, parcel.vc)
                more = gap is not None and turn.start and bool(self._probed and self._queues[self._probed])
                for cycle, beat in enumerate(beats, now + GRANT_TO_DATA - 2):
                    self._flits[cycle] = (beat, parcel.traffic_class), more
                if gap is None or not more:
                    self._done_at = now + max(0, len(beats) - MATCH_CYCLES)
                    break
                now += len(beats) + gap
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
        ports, (flit, more) = self.shape.config.ports, self._flits.pop(now, (None, False))
        if self._more_pin:
            self._more_pin.drive(more)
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
        return Offer(
            tuple(self._waiting), multicasts, now == self._done_at, flit, bool(beat and beat.last), more
        )


class _Sink:
    """The pins of one output."""

    def __init__(self, dut: Any, port: int, shape: Geometry, random: Random) -> None:
        self._room = StructPin(dut, f"out{port}_room", shape.room)
        self._free = Pin(dut, f"out{port}_free")
        paths = range(PATHS if shape.config.tile_ports else 0)
        self._paths = [PathPin(dut, f"out{port}_path{path}", shape, random) for path in paths]
        if not self._paths:
            self._flit = StructPin(dut, f"out{port}_lane", shape.flit)
            self._origin = Pin(dut, f"out{port}_origin")
            self._codec = BeatCodec(self._flit, shape.config, random, "beat.")

    def drive(self, room: Room) -> None:
        self._room.drive(self._room.pack(**room._asdict()))

    def read(self) -> Delivery[Flit] | PathDelivery[Flit]:
        if self._paths:
            return PathDelivery(bool(self._free.read()), tuple(path.read() for path in self._paths))
        free, beat = bool(self._free.read()), self._codec.read()
        return (
            Delivery(free, self._origin.read(), (beat, self._flit.field("tclass")))
            if beat
            else Delivery(free)
        )


class CrossbarAgent(Agent[Parcel]):
    """Set `rooms` to stall outputs. Where grants carry runs, `run_frames` is the range of their lengths, and
    with `run_gaps` their frames may be a cycle apart.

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
        self.run_frames, self.run_gaps = (1, 1), True
        self.turns = [Turn() for _ in ports]
        self.drive()

    def enqueue(self, parcel: Parcel) -> None:
        self._sources[parcel.source].enqueue(parcel)

    def sample(self) -> None:
        self.turns = [source.read() for source in self._sources]
        self.deliveries = [sink.read() for sink in self._sinks]

    def drive(self) -> None:
        for source, turn in zip(self._sources, self.turns, strict=True):
            frames = self.random.randint(*self.run_frames) if turn.start and self.shape.runs else 1
            source.follow(
                turn, self.cycle + 1, [self.random.randint(0, self.run_gaps) for _ in range(frames - 1)]
            )
        self.offers = [source.drive(self.cycle + 1) for source in self._sources]
        self.rooms_shown = list(self.rooms)
        for sink, room in zip(self._sinks, self.rooms, strict=True):
            sink.drive(room)

    def waits(self) -> Iterable[str]:
        return (f"input {port} is sending" for port, offer in enumerate(self.offers) if offer.flit)
