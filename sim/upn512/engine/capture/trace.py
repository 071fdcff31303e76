"""A timeline in the Trace Event JSON format, which Perfetto opens."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import BinaryIO, NamedTuple

from upn512.engine.faults import Direction
from upn512.engine.tap import ControlSeen, FaultSeen, FrameSeen, TapEvent
from upn512.protocol.link import WordType

from .facts import LINK_MARKS, link_facts, segment_of, shim_of, value_name
from .slots import Generation, SlotWatcher

_WORDS_SHOWN = frozenset(
    word.name for word in (WordType.NACK, WordType.INIT, WordType.RESTART, WordType.CC_INIT)
)
"""The others flow on a healthy link too, and would bury these."""
_SHIM_SHOWN = ("group", "slot", "epoch", "generation", "collective", "chunk", "length")
_WAYS = {Direction.UP: "to the switch", Direction.DOWN: "from the switch"}


class _Track(NamedTuple):
    group: str
    name: str


class _Slice(NamedTuple):
    name: str
    category: str
    start: int
    end: int
    facts: Mapping[str, object]


class TraceWriter:
    """Each port is a process, with a thread for each direction of its link and for each of its slots."""

    def __init__(self, file: BinaryIO, nanoseconds: Callable[[int], int], trunks: range = range(0)) -> None:
        self._file = file
        self._nanoseconds = nanoseconds
        self._slots = SlotWatcher(self._add_generation, trunks)
        self._ids: dict[str | _Track, int] = {}
        self._latest: dict[_Track, _Slice] = {}
        self._end = 0
        self._separator = b""
        file.write(b'{"displayTimeUnit":"ns","traceEvents":[')

    def add(self, event: TapEvent) -> None:
        """Write an event. They come in the order of their cycles."""
        self._end = max(self._end, event.end if isinstance(event, FrameSeen) else event.cycle)
        match event:
            case FrameSeen():
                self._add_frame(event)
            case ControlSeen(cycle, plane, port, direction, kind, value) if kind in _WORDS_SHOWN:
                track = _Track(_port_name(plane, port), f"control words {_WAYS[direction]}")
                self._instant(track, kind, "control", {"cycle": cycle, "value": value}, cycle)
            case FaultSeen(cycle, fault):
                facts = {name: getattr(value, "name", value) for name, value in asdict(fault).items()}
                track = _Track("faults", "injected")
                self._instant(track, type(fault).__name__, "fault", {"cycle": cycle, **facts}, cycle)

    def finish(self) -> None:
        """Write what is still open, and the end of the file."""
        self._slots.finish(self._end)
        for track, last in self._latest.items():
            self._write_slice(track, last)
        self._file.write(b"\n]}\n")

    def _add_frame(self, seen: FrameSeen) -> None:
        name, facts = "Ethernet", link_facts(seen) | {"bytes": len(seen.frame)}
        if segment := segment_of(seen.frame):
            name = f"transport {value_name('opcode', segment.opcode)}"
            facts |= {"segment": segment.sequence, "key": hex(segment.key), "offset": segment.offset}
        if header := shim_of(seen.frame):
            name = value_name("kind", header["kind"])
            facts |= {field: header[field] for field in ("source", "target", *_SHIM_SHOWN)}
            self._slots.see(seen, header)
        # Perfetto colours a slice by its name, so the marks make these frames stand out.
        name = " ".join([*(mark for mark in LINK_MARKS if mark in facts), name])
        track = _Track(_port_name(seen.plane, seen.port), _WAYS[seen.direction])
        self._slice(track, _Slice(name, "replay" if seen.replay else "frame", seen.cycle, seen.end, facts))

    def _add_generation(self, generation: Generation) -> None:
        slot, header = generation.slot, generation.header
        facts = {
            "cycle": generation.start,
            "outcome": generation.outcome,
            "ranks": " ".join(map(str, generation.ranks)),
            **{field: value_name(field, header[field]) for field in ("op", "dtype")},
            **{field: header[field] for field in _SHIM_SHOWN},
        }
        mark = "" if generation.outcome == "complete" else f"{generation.outcome} "
        name = f"{mark}generation {header['generation']}"
        track = _Track(_port_name(slot.plane, slot.owner), f"slot {slot.number}")
        self._slice(track, _Slice(name, "slot", generation.start, generation.end, facts))

    def _slice(self, track: _Track, new: _Slice) -> None:
        """Perfetto drops slices that overlap on a track, so each waits to be cut at the next one's start."""
        if last := self._latest.get(track):
            self._write_slice(track, last._replace(end=min(last.end, new.start)))
        self._latest[track] = new

    def _write_slice(self, track: _Track, item: _Slice) -> None:
        start, end = self._nanoseconds(item.start), self._nanoseconds(max(item.start, item.end))
        times = {"ph": "X", "ts": start / 1000, "dur": (end - start) / 1000}
        self._write(name=item.name, cat=item.category, **times, **self._place(track), args=item.facts)

    def _instant(self, track: _Track, name: str, category: str, facts: object, cycle: int) -> None:
        times = {"ph": "i", "s": "t", "ts": self._nanoseconds(cycle) / 1000}
        self._write(name=name, cat=category, **times, **self._place(track), args=facts)

    def _place(self, track: _Track) -> dict[str, int]:
        if track.group not in self._ids:
            self._ids[track.group] = process = len(self._ids) + 1
            self._write(name="process_name", ph="M", pid=process, args={"name": track.group})
        process = self._ids[track.group]
        if track not in self._ids:
            self._ids[track] = thread = len(self._ids) + 1
            self._write(name="thread_name", ph="M", pid=process, tid=thread, args={"name": track.name})
        return {"pid": process, "tid": self._ids[track]}

    def _write(self, **event: object) -> None:
        self._file.write(self._separator + b"\n" + json.dumps(event, separators=(",", ":")).encode())
        self._separator = b","


def _port_name(plane: int, port: int) -> str:
    # Perfetto puts its own number behind the name.
    return f"[plane {plane} port {port}]"
