"""The hosts' timers, which follow from the size of a frame, the length of a link and its buffers."""

from dataclasses import dataclass

from upn512.protocol import SwitchConfig
from upn512.protocol.config import ceil_div

from .checks import whole_number

LONGEST = 1 << 48
"""The most cycles that a user may ask for."""
MANAGEMENT_NS = 2000
"""What a management message takes unless the user says otherwise: one hop of a plain Ethernet."""

_PREAMBLE_AND_GAP_BEATS = 3
_FRAMES_IN_A_ROUND_TRIP = 7
"""A frame waits behind another, is stored by its link and crosses two; its acknowledgement waits thrice."""
_STORES = 3
"""Of those frame times, the ones that the frame itself takes."""
_FRAMES_AT_A_TRUNK = 3
"""What each further switch adds: the frame is stored, and it and its acknowledgement each wait."""
_PIPELINE_CYCLES = 160
"""Four link ends and the switch, there and back."""
_LINK_PIPELINE_CYCLES = 32
"""The two ends of one link, there and back."""
_SMALL_FRAME_CYCLES = 16
_LEAST_ROUND_TRIPS = 4
"""A timeout leaves room for a few retries."""


@dataclass(frozen=True)
class Timing:
    """Times in cycles."""

    frame: int
    """A largest frame on a link."""
    link_round_trip: int
    """From one end of a link to the other and back."""
    frame_turn: int
    """From one largest frame to the next on a busy link: more than `frame` if its buffers are too small."""
    round_trip: int
    """A largest frame to its acknowledgement, when every link is busy and no queue has built up."""
    retry: int
    """Silence after which an xPU asks what became of a frame."""
    timeout: int
    """Silence after which an operation fails, unless the manager finds that it only waits its turn."""
    management: int
    """A message between the manager and an xPU, either way."""
    trunks: int = 0
    """The most trunks between two xPUs."""

    @classmethod
    def of(
        cls, config: SwitchConfig, xpus: int, link_delay: int, management: int, timeout: int | None = None
    ) -> "Timing":
        """The timers for a fabric. A `timeout` too short for a few retries is refused."""
        frame = config.max_frame_beats + _PREAMBLE_AND_GAP_BEATS
        link_round_trip = config.round_trip(link_delay) + _LINK_PIPELINE_CYCLES
        trunks = config.hops - 1
        frames = _FRAMES_IN_A_ROUND_TRIP + trunks * _FRAMES_AT_A_TRUNK
        round_trip = frames * frame + 2 * config.path_round_trip(link_delay) + config.hops * _PIPELINE_CYCLES
        # In one round trip a link moves no more frames than its credits and its replay buffer cover.
        spare_cells = config.credits - config.reserve_cells
        large = min(spare_cells // config.max_frame_cells + 1, config.replay_bytes // config.max_frame_bytes)
        frame_turn = max(frame, ceil_div(link_round_trip, max(1, large)))
        small_turn = max(_SMALL_FRAME_CYCLES, ceil_div(link_round_trip, spare_cells + 1))
        # A small frame from every other xPU may be ahead in a queue.
        retry = 2 * (round_trip + frames * (frame_turn - frame)) + small_turn * xpus
        if timeout is None:
            # In an incast from every xPU, a sender gets one frame through in each round.
            timeout = max(12 * retry, 3 * xpus * frame_turn)
        timeout = whole_number("timeout", timeout, _LEAST_ROUND_TRIPS * round_trip, LONGEST)
        management = whole_number("management_delay", management, 0, LONGEST)
        retry = min(retry, timeout // 8)
        return cls(frame, link_round_trip, frame_turn, round_trip, retry, timeout, management, trunks)

    @property
    def idle_round_trip(self) -> int:
        """A largest frame to its acknowledgement, when it waits behind no other."""
        return (
            self.round_trip
            - (_FRAMES_IN_A_ROUND_TRIP - _STORES + self.trunks * (_FRAMES_AT_A_TRUNK - 1)) * self.frame
        )

    @property
    def link_poll(self) -> int:
        """The time between an xPU's looks at its links."""
        return self.round_trip // 8

    @property
    def heartbeat(self) -> int:
        """The time between the manager's looks at the switches."""
        return 4 * self.link_poll

    @property
    def message_step(self) -> int:
        """What is allowed for one management message."""
        return self.management + self.heartbeat

    @property
    def suspicion(self) -> int:
        """Silence after which an xPU asks the manager for a verdict, and again as often."""
        return ceil_div(self.timeout, 2)

    def deadline(self, timeout: int, messages: int) -> list[int]:
        """The pauses after which that many management messages about work with `timeout` are overdue."""
        return [ceil_div(timeout, 2), *[self.message_step] * messages]

    @property
    def stall(self) -> int:
        """How long a switch keeps frames for a port that takes none. Others must outlast it."""
        return self.timeout // 4

    @property
    def hang(self) -> int:
        """How long a wait goes on with no progress anywhere. Operations fail first, as they know why."""
        return 3 * self.timeout + 8 * self.management
