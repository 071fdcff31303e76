"""Golden models that give a block's outputs in every cycle.

`step` takes one cycle's inputs and returns its outputs.
"""

from .beats import Beat, split_beats
from .crossbar import CrossbarModel, Delivery, Offer, Room, Turn
from .parser import ParserInputs, ParserModel, Route
from .turns import Cast

__all__ = [
    "Beat",
    "Cast",
    "CrossbarModel",
    "Delivery",
    "Offer",
    "ParserInputs",
    "ParserModel",
    "Room",
    "Route",
    "Turn",
    "split_beats",
]
