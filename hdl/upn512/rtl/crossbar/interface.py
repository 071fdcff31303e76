"""What a crossbar and the blocks around it tell each other.

A match on the flat crossbar takes a fixed number of cycles, counted from the one in which a waiting frame
and a free output are both visible:

| Cycle | What happens |
|---|---|
| 0 | each input notes which of its frames could go |
| 1 | it picks one output, or asks for the multicast bus |
| 2 | each output finds the requests that name it |
| 3 | it picks one |
| 4 | the input learns what it won; `turn.probe` lets the queue look up its head |
| 5 | `turn.start` |
| 8 | the source's first beat enters the crossbar |
| 9 | it leaves |

A source pulses `done` in cycle 5 + max(1, beats - 6). The cycle after that is cycle 0 of the next
match, so frames of at least `MATCH_CYCLES` beats follow each other without a gap.
`tiled.layouts` has the cycles of the tiled crossbar.
"""

from dataclasses import dataclass
from typing import Any

from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.config import PATHS, VCS

from ..common.beats import beat_layout

MATCH_CYCLES = 7
START_CYCLE = 5
GRANT_TO_DATA = 4
"""Cycles from an output's grant (cycle 4) to the first beat at the crossbar's input."""

REPLY_SOURCE = VCS
"""The engine's number as a multicast source. The frame buffer's queues for the two VCs are 0 and 1."""


@dataclass(frozen=True)
class Geometry:
    """The shape of the forwarding crossbar, or of the contribution crossbar, without VCs or multicast."""

    config: SwitchConfig
    forwarding: bool

    @property
    def role(self) -> str:
        """What the names of its blocks start with."""
        return "forward" if self.forwarding else "contribute"

    @property
    def runs(self) -> bool:
        """Whether a grant may carry several frames. An engine is no faster than a match, so it gets one."""
        return self.forwarding and bool(self.config.tile_ports)

    @property
    def vcs(self) -> int:
        return VCS if self.forwarding else 1

    @property
    def classes(self) -> int:
        return self.config.traffic_classes

    @property
    def cos_count(self) -> int:
        """Classes of service, and so queues for each output. CoS k is VC k % vcs in class k // vcs."""
        return self.vcs * self.classes

    @property
    def multicast_sources(self) -> int:
        """Sources that offer one frame to a set of outputs."""
        return VCS + 1 if self.forwarding else 0

    @property
    def queue(self) -> data.StructLayout:
        """The number of a virtual output queue."""
        return data.StructLayout({"port": range(self.config.ports), "cos": range(self.cos_count)})

    @property
    def waiting(self) -> data.ArrayLayout:
        """For each CoS, the outputs whose queue holds a frame."""
        return data.ArrayLayout(self.config.ports, self.cos_count)

    @property
    def multicast(self) -> data.StructLayout:
        """A frame for a set of outputs. The scheduler may start it up to 6 cycles after the offer ends."""
        return data.StructLayout({"ports": self.config.ports, "vc": 1, "tclass": range(self.classes)})

    @property
    def turn(self) -> data.StructLayout:
        """What an input's scheduler tells its sources."""
        return data.StructLayout(
            {
                "served": self.config.ports,  # with a start: the outputs that take the frame
                "queue": self.queue,  # with `probe`
                "probe": 1,
                "start": 1,  # the head of the probed queue goes
                "start_multicast": self.multicast_sources,  # the frame of this multicast source goes
                "idle": 1,  # the input is not sending, and is not holding out for an output
            }
        )

    @property
    def flit(self) -> data.StructLayout:
        """A beat with its traffic class: what crosses the crossbar in one cycle."""
        return data.StructLayout({"beat": beat_layout(self.config), "tclass": range(self.classes)})

    @property
    def path(self) -> data.StructLayout:
        """What leaves a tiled crossbar on one path in one cycle."""
        return data.StructLayout(
            {"flit": self.flit, "more": int(self.runs), "origin": range(self.config.ports)}
        )

    @property
    def room(self) -> data.StructLayout:
        """What an output's sink tells the crossbar."""
        return data.StructLayout(
            {
                "vcs": self.vcs,  # it takes a largest frame of this VC
                "classes": self.classes,  # this class has not used up its share
                "blocked": self.vcs,  # this VC has lacked room for so long that no input should wait
            }
        )


class Source(wiring.Signature):
    """A crossbar input, seen from the block that feeds it.

    Members
    -------
    waiting
        For each CoS, the outputs whose queue holds a frame.
    turn
        The scheduler's decisions: which queue to look up, and which frame to start.
    done
        A pulse that announces the end of the frame being sent.
    flit
        The frame's beats, with its traffic class.
    more
        On a tiled forwarding crossbar, with each beat: another frame follows under the same grant. Only
        the run's last frame is announced by `done`.
    multicast<i>
        What multicast source i offers: the outputs that still lack its frame, the VC and the class.
    """

    def __init__(self, geometry: Geometry, multicast_sources: int | None = None) -> None:
        count = geometry.multicast_sources if multicast_sources is None else multicast_sources
        super().__init__(
            {
                "waiting": Out(geometry.waiting),
                "turn": In(geometry.turn),
                "done": Out(1),
                "flit": Out(geometry.flit),
                **({"more": Out(1)} if geometry.runs else {}),
                **{f"multicast{index}": Out(geometry.multicast) for index in range(count)},
            }
        )


class ReplySource(wiring.Signature):
    """The part of a forwarding crossbar's input that a reduction engine uses, seen from the engine.

    Members
    -------
    offer
        The ports that still lack the next reply, with its VC and class.
    turn
        The scheduler's decisions. The top bit of `start_multicast` starts the reply.
    done
        A pulse that announces the end of the reply being sent.
    flit
        The reply's beats, with its traffic class.
    """

    def __init__(self, geometry: Geometry) -> None:
        super().__init__(
            {
                "offer": Out(geometry.multicast),
                "turn": In(geometry.turn),
                "done": Out(1),
                "flit": Out(geometry.flit),
            }
        )


class Sink(wiring.Signature):
    """A crossbar output, seen from the block that it feeds.

    Members
    -------
    room
        The VCs and classes that may send to this output.
    free
        No input holds the output.
    flit
        The beats that leave the crossbar, with their traffic class.
    origin
        The input that `flit` comes from.
    """

    def __init__(self, geometry: Geometry) -> None:
        super().__init__(
            {
                "room": Out(geometry.room),
                "free": In(1),
                "flit": In(geometry.flit),
                "origin": In(range(geometry.config.ports)),
            }
        )


class PathSink(wiring.Signature):
    """An output of a tiled crossbar, seen from the queue that it feeds.

    Members
    -------
    room
        The VCs and classes that may send to this output. Each path may then still bring a run.
    free
        No input holds a path.
    path<i>
        The beats that leave on path i, with their class, their `more` and their input.
    """

    def __init__(self, geometry: Geometry) -> None:
        paths = {f"path{path}": In(geometry.path) for path in range(PATHS)}
        super().__init__({"room": Out(geometry.room), "free": In(1), **paths})


def multicast_offers(source: Any) -> list[Any]:
    """The `multicast<i>` members of a `Source`, in order."""
    return [getattr(source, name) for name in source.signature.members if name.startswith("multicast")]
