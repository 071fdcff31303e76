"""When a link that is up does more harm than good, and how long it is then held down."""

from collections import deque

from ..interface.messages import Grade, LinkCounts
from ..runtime.timing import Timing

_TOLERATED_SHARE = 0.6
"""Of a link's time, what replays may take."""
_ERRORS_TO_TRIP = 8
"""How far beyond that share the errors must go, so that one burst is not enough."""
_FLAPS_TO_TRIP = 3
_LONGEST_HOLD_TIMEOUTS = 4
_FORGIVEN_TIMEOUTS = 2
"""A link that has served for this long starts again from the shortest hold."""


class Dampener:
    """One link's record. Errors raise a penalty that time wears off, as in route flap dampening."""

    def __init__(self, timing: Timing, replay_timer: int) -> None:
        self._timing = timing
        self._error_cycles = 2 * timing.frame + timing.link_round_trip
        self._timeout_cycles = 2 * replay_timer
        self._penalty = 0.0
        self._noted = 0
        self._flaps: deque[int] = deque(maxlen=_FLAPS_TO_TRIP)
        self._pause = 0
        self._released = 0
        self.trouble: tuple[int, Grade] | None = None
        """When the link last tripped, and whether it was noisy or flapping."""

    @property
    def last_flap(self) -> int:
        """When the link last lost its signal, or -1."""
        return self._flaps[-1] if self._flaps else -1

    def is_calm(self, now: int) -> bool:
        """Whether time has worn off every error and flap."""
        return not self._penalty and (not self._flaps or now - self.last_flap > self._flap_window)

    @property
    def _flap_window(self) -> int:
        return self._timing.suspicion + 16 * self._timing.management

    def note(self, now: int, rise: LinkCounts, *, fell: bool) -> Grade | None:
        """Take the errors since the last call. Returns the link's grade if they trip it."""
        self._penalty = max(0.0, self._penalty - _TOLERATED_SHARE * (now - self._noted))
        self._noted = now
        self._penalty += (rise.replays + rise.damaged) * self._error_cycles
        self._penalty += rise.replay_timeouts * self._timeout_cycles
        flaps = max(rise.signal_losses, fell)
        self._flaps.extend([now] * min(flaps, _FLAPS_TO_TRIP))
        if flaps and len(self._flaps) == _FLAPS_TO_TRIP and now - self._flaps[0] <= self._flap_window:
            self.trouble = now, Grade.FLAPPING
        elif self._penalty > _ERRORS_TO_TRIP * self._error_cycles and rise != LinkCounts() and not flaps:
            self._penalty = _ERRORS_TO_TRIP * self._error_cycles
            self.trouble = now, Grade.NOISY
        else:
            return None
        return self.trouble[1]

    def next_pause(self, now: int, *, again: bool) -> int:
        """How long to hold the link down: twice as long as last time, unless that is long ago."""
        timing = self._timing
        if not again and now - self._released >= _FORGIVEN_TIMEOUTS * timing.timeout:
            self._pause = 0
        self._pause = min(2 * max(self._pause, timing.retry), _LONGEST_HOLD_TIMEOUTS * timing.timeout)
        return self._pause

    def release(self, now: int) -> None:
        """The link has passed its test."""
        self._released = now
        self._penalty = 0.0
        self.trouble = None
