"""Q1 to Q3: the queue behind an output of a tiled crossbar."""

from collections import deque
from collections.abc import Callable
from typing import Generic, NamedTuple

from upn512.protocol import SwitchConfig
from upn512.protocol.config import OUTPUT_QUEUE_RUNS, VCS

from .clock import Clock, Timer
from .voq import T


class _Frame(NamedTuple, Generic[T]):
    item: T
    beats: int
    arrives: int


class OutputQueue(Generic[T]):
    """Times are those of matches, so `send` adds the pipeline's depth. Frames start `spacing` cycles apart.

    `show_room(vc, room)` is called whenever a VC gains or loses room.
    """

    def __init__(
        self,
        clock: Clock,
        config: SwitchConfig,
        spacing: int,
        send: Callable[[T], None],
        show_room: Callable[[int, bool], None],
    ) -> None:
        self._clock, self._limit, self._spacing = clock, config.output_queue_beats, spacing
        self._send, self._show_room = send, show_room
        self._waiting: list[deque[_Frame[T]]] = [deque() for _ in range(VCS)]
        self._sink_room, self._room = [True] * VCS, [True] * VCS
        self._leaving_vc, self._lag, self._free = VCS - 1, 0, 0
        """Of the frame that left last: its VC, how long it had waited, and when it ends."""
        self._timer = Timer(clock, self.update)

    def add(self, item: T, vc: int, beats: int) -> None:
        """A frame begins to arrive."""
        self._waiting[vc].append(_Frame(item, beats, self._clock.now))
        self.update()

    def set_sink_room(self, vc: int, room: bool) -> None:
        """Say whether the link takes a frame of this VC."""
        self._sink_room[vc] = room
        if room and self._waiting[vc]:
            self.update()

    def update(self) -> None:
        """Start a frame if one can go, and show the room that there is now."""
        now = self._clock.now
        if now >= self._free:
            for vc in (1 - self._leaving_vc, self._leaving_vc):
                if self._waiting[vc] and self._sink_room[vc]:
                    item, beats, arrives = self._waiting[vc].popleft()
                    self._leaving_vc, self._lag, self._free = (
                        vc,
                        now - arrives,
                        now + max(beats, self._spacing),
                    )
                    self._send(item)
                    break
        wake = self._free if self._free > now and any(self._waiting) else None
        for vc, frames in enumerate(self._waiting):
            leaving = max(0, min(self._lag, self._free - now)) if vc == self._leaving_vc else 0
            excess = leaving + sum(min(frame.beats, now - frame.arrives) for frame in frames) - self._limit
            if excess >= 0 and leaving > excess:
                drained = self._free - (leaving - excess - 1)
                wake = min(wake or drained, drained)
            if self._room[vc] != (excess < 0 and len(frames) < OUTPUT_QUEUE_RUNS):
                self._room[vc] ^= True
                self._show_room(vc, self._room[vc])
        if wake != self._timer.deadline:
            self._timer.set(wake)
