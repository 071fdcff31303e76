"""What a crossbar and the blocks around it tell each other.

A match takes a fixed number of cycles, counted from the one in which a waiting frame and a free
output are both visible:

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
"""

from dataclasses import dataclass

from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.config import VCS

from ..common.beats import beat_layout

MATCH_CYCLES = 7
START_CYCLE = 5
GRANT_TO_DATA = 4
"""Cycles from an output's grant (cycle 4) to the first beat at the crossbar's input."""

REPLY_SOURCE = VCS
"""The multicast source after the ingress buffer's own, one for each VC."""


@dataclass(frozen=True)
class Geometry:
    """The shape of the forwarding crossbar, or of the plainer one that carries contributions."""

    config: SwitchConfig
    forwarding: bool

    @property
    def vcs(self) -> int:
        return VCS if self.forwarding else 1

    @property
    def classes(self) -> int:
        return self.config.traffic_classes if self.forwarding else 1

    @property
    def cos_count(self) -> int:
        """Queues for each output. CoS k holds VC k % vcs and class k // vcs."""
        return self.vcs * self.classes

    @property
    def multicast_sources(self) -> int:
        """Sources that offer one frame to a set of outputs."""
        return VCS + 1 if self.forwarding else 0

    @property
    def queue(self) -> data.StructLayout:
        return data.StructLayout({"port": range(self.config.ports), "cos": range(self.cos_count)})

    @property
    def waiting(self) -> data.ArrayLayout:
        """For each cos, the outputs whose queue holds a frame."""
        return data.ArrayLayout(self.config.ports, self.cos_count)

    @property
    def multicast(self) -> data.StructLayout:
        """A frame for a set of outputs. It may be started up to 6 cycles after it last showed."""
        return data.StructLayout({"ports": self.config.ports, "vc": 1, "tclass": range(self.classes)})

    @property
    def turn(self) -> data.StructLayout:
        """An input's scheduler, to its sources."""
        return data.StructLayout(
            {
                "served": self.config.ports,  # with a start: the outputs that take the frame
                "queue": self.queue,  # with `probe`
                "probe": 1,
                "start": 1,  # the head of the probed queue goes
                "start_multicast": self.multicast_sources,  # the frame of this multicast source goes
                "idle": 1,  # the input is idle, and waits for nothing in particular
            }
        )

    @property
    def flit(self) -> data.StructLayout:
        """A beat on its way through."""
        return data.StructLayout({"beat": beat_layout(self.config), "tclass": range(self.classes)})

    @property
    def room(self) -> data.StructLayout:
        """An output's sink, to the crossbar."""
        return data.StructLayout(
            {
                "vcs": self.vcs,  # it takes a largest frame of this VC
                "classes": self.classes,  # this class has not used up its share
                "blocked": self.vcs,  # it has had no room for so long that nobody should wait for it
            }
        )

    @property
    def source(self) -> wiring.Signature:
        """A crossbar input, seen from the block that feeds it."""
        members = {
            "waiting": Out(self.waiting),
            "turn": In(self.turn),
            "done": Out(1),
            "flit": Out(self.flit),
        }
        members.update({f"multicast{index}": Out(self.multicast) for index in range(self.multicast_sources)})
        return wiring.Signature(members)

    @property
    def reply_source(self) -> wiring.Signature:
        """The part of a crossbar input that a reduction engine uses, seen from the engine."""
        return wiring.Signature(
            {"offer": Out(self.multicast), "turn": In(self.turn), "done": Out(1), "flit": Out(self.flit)}
        )

    @property
    def sink(self) -> wiring.Signature:
        """A crossbar output, seen from the block that it feeds."""
        return wiring.Signature(
            {
                "room": Out(self.room),
                "free": In(1),  # no input has the output
                "flit": In(self.flit),
                "origin": In(range(self.config.ports)),  # the input that `flit` comes from
            }
        )
