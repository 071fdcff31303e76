"""The calls that users make. Each checks its arguments and posts work to an xPU's `Endpoint`."""

from .device import Device
from .group import Group, Rank
from .job import Job

__all__ = ["Device", "Group", "Job", "Rank"]
