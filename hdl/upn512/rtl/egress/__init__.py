"""Output queues, and traffic classes before a link."""

from .egress import Egress
from .output_queue import OutputQueue

__all__ = ["Egress", "OutputQueue"]
