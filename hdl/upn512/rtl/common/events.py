"""Event pulses."""

from collections.abc import Iterable
from typing import Any

from amaranth.hdl import Cat, Module
from amaranth.lib import data


def events_layout(names: Iterable[str]) -> data.StructLayout:
    """One bit for each event, high for a cycle each time that it happens."""
    return data.StructLayout(dict.fromkeys(names, 1))


def join_events(m: Module, outer: Any, *inner: Any) -> None:
    """Raise each event of `outer` while any of `inner` raises the event of that name."""
    for name in outer.shape().members:
        if sources := [events[name] for events in inner if name in events.shape().members]:
            m.d.comb += outer[name].eq(Cat(sources).any())
