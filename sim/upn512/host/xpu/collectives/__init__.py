"""One rank's part in collectives. docs/collectives.md gives the algorithms."""

from .member import Member
from .replies import PythonMember

__all__ = ["Member", "PythonMember"]
