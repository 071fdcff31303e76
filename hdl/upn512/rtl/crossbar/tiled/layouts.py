"""What the parts of a tiled crossbar tell each other.

Inputs form *rows* and outputs *columns*, of `tile_ports` each, and a *tile* stands where a row meets a
column. Every choice takes two steps, among tiles and within one. A match is counted from the cycle in
which an input sees both a waiting frame and an open output:

| Cycle | What happens |
|---|---|
| 0 | the input notes the columns in which each of its sources could go |
| 1 | it picks a class, a source and a column |
| 2 | if it is idle, it picks an output of that column, or all that are open to a multicast |
| 3 | each tile nominates one input for each output |
| 4 | the output picks one nomination, and gives it a free path |
| 5 | the tile tells the input |
| 6 | `turn.probe` |
| 7 | `turn.start` |
| 10 | the source's first beat enters the row |
| 13 | it leaves the crossbar |

Cycles 0 and 1 never pause, so the cycle after `done` is cycle 2 of the next match. A source therefore has
the same timing as on the flat crossbar.
"""

from amaranth.lib import data

from upn512.protocol.config import PATHS

from ..interface import Geometry

START_CYCLE = 7
GRANT_TO_ROW = 6
"""Cycles from a grant (cycle 5) until a tile holds the first beat."""
LATENCY = 13
SETTLE_CYCLES = 2
"""How long an output must have been open before an input asks for it, unless that input is starved."""


def status_layout(geometry: Geometry) -> data.StructLayout:
    """What an output shows to all inputs."""
    return data.StructLayout(
        {
            "open": geometry.vcs,  # a path is free, and this VC has room
            "eligible": geometry.classes,
            "blocked": geometry.vcs,
        }
    )


def nomination_layout(geometry: Geometry) -> data.StructLayout:
    """A tile's best request for one output."""
    return data.StructLayout(
        {
            "tclass": geometry.classes,  # one-hot, or 0 without a request
            "ahead": 1,  # the class's last winner is in this row, before this input
            "contested": 1,  # other inputs of the row asked too
        }
    )


def grant_layout(geometry: Geometry) -> data.StructLayout:
    """What an output tells every tile of its column. It is 0 without a grant."""
    return data.StructLayout({"tclass": geometry.classes, "path": PATHS})


def word_layout(geometry: Geometry) -> data.StructLayout:
    """What an input puts on its row in one cycle."""
    return data.StructLayout({"flit": geometry.flit, "more": int(geometry.runs)})
