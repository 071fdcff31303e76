"""Event pulses."""

from collections.abc import Iterable

from amaranth.lib import data


def events_layout(names: Iterable[str]) -> data.StructLayout:
    """One bit for each event, high for a cycle each time that it happens."""
    return data.StructLayout(dict.fromkeys(names, 1))
