"""Golden models that give a block's outputs in every cycle.

`step` takes one cycle's inputs and returns its outputs.
"""

from .beats import Beat, split_beats
from .buffer import Arrival, BufferModel, BufferOutputs, CreditReturnModel
from .crossbar import CrossbarModel, Delivery, Offer, Room, Turn
from .egress import EgressModel
from .fairness import Multicast
from .output_queue import OutputQueueModel
from .parser import ParserInputs, ParserModel, Route
from .tiled import Carried, PathDelivery, TiledCrossbarModel

__all__ = [
    "Arrival",
    "Beat",
    "BufferModel",
    "BufferOutputs",
    "Carried",
    "CreditReturnModel",
    "CrossbarModel",
    "Delivery",
    "EgressModel",
    "Multicast",
    "Offer",
    "OutputQueueModel",
    "ParserInputs",
    "ParserModel",
    "PathDelivery",
    "Room",
    "Route",
    "TiledCrossbarModel",
    "Turn",
    "split_beats",
]
