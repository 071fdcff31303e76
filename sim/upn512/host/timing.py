"""The hosts' timers, which follow from the size of a frame and the length of a link."""

from dataclasses import dataclass

from upn512.protocol import InputError, SwitchConfig

_PREAMBLE_AND_GAP_BEATS = 3
_FRAMES_IN_A_ROUND_TRIP = 7
"""A frame waits behind another, is stored by its link and crosses two; its acknowledgement waits thrice."""
_PIPELINE_CYCLES = 160
"""Four link ends and the switch, there and back."""
_CYCLES_FOR_EACH_PORT = 16
"""A small frame from every other port may be ahead in a queue."""


@dataclass(frozen=True)
class Timing:
    """Times in cycles."""

    frame: int
    """A largest frame on a link."""
    round_trip: int
    """A largest frame to its acknowledgement, when every link is busy and no queue has built up."""
    retry: int
    """Silence after which a host asks what became of a frame."""
    timeout: int
    """Silence after which an operation fails."""

    @classmethod
    def of(cls, config: SwitchConfig, link_delay: int, timeout: int | None = None) -> "Timing":
        """The timers for a fabric. A `timeout` too short for a few retries is refused."""
        frame = config.max_frame_beats + _PREAMBLE_AND_GAP_BEATS
        round_trip = _FRAMES_IN_A_ROUND_TRIP * frame + 4 * link_delay + _PIPELINE_CYCLES
        retry = 2 * round_trip + _CYCLES_FOR_EACH_PORT * config.ports
        if timeout is None:
            # In an incast from every port, a sender gets one frame through in each round.
            timeout = max(12 * retry, 3 * config.ports * frame)
        if type(timeout) is not int or timeout < 4 * round_trip:
            raise InputError(f"timeout must be at least {4 * round_trip} cycles here, not {timeout!r}")
        return cls(frame, round_trip, min(retry, timeout // 8), timeout)

    @property
    def heartbeat(self) -> int:
        """The time between the manager's looks at links and switches."""
        return self.round_trip // 2

    @property
    def stall(self) -> int:
        """How long a switch keeps frames for a port that takes none. Others must outlast it."""
        return self.timeout // 4

    @property
    def patience(self) -> int:
        """How long a wait goes on with no progress anywhere. Operations fail first, as they know why."""
        return 3 * self.timeout
