"""One rank's part in collectives. docs/collectives.md gives the algorithms."""

from .member import Member

__all__ = ["Member"]
