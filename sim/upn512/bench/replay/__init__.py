"""Times a training job with the switch and by unicast, from the estimate, without moving its data."""

from .costs import Xpu
from .result import Replay, replay

__all__ = ["Replay", "Xpu", "replay"]
