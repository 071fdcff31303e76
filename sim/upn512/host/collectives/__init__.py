"""Collectives on a group of xPUs. docs/collectives.md describes them."""

from .group import Group, Rank

__all__ = ["Group", "Rank"]
