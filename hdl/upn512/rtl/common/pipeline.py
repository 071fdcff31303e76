"""Pipeline registers. Make them outside any `m.If`, which would become their enable."""

from typing import Any

from amaranth.hdl import Module, Signal
from amaranth.lib import data


def flop(m: Module, value: Any, name: str) -> Any:
    """`value` one cycle later; 0 after reset."""
    register = Signal(len(value), name=name)
    m.d.sync += register.eq(value)
    return register


def delay(m: Module, value: Any, cycles: int, name: str) -> Any:
    """`value` that many cycles later; 0 after reset."""
    for stage in range(cycles):
        value = flop(m, value, f"{name}{stage}")
    return value


def latch_on(m: Module, enable: Any, value: Any, name: str, *, reset: bool = False) -> Any:
    """`value` as it was when `enable` was last high. Before that it is unknown, or with `reset` 0."""
    register = Signal(value.shape(), name=name, reset_less=not reset)
    with m.If(enable):
        m.d.sync += register.eq(value)
    return register


def delay_beats(m: Module, beat: Any, cycles: int, name: str) -> Any:
    """A frame stream, `cycles` later. Only `valid` is reset."""
    layout = beat.shape()
    for stage in range(1, cycles + 1):
        held = latch_on(m, beat.valid, beat, f"{name}{stage}_held")
        valid = flop(m, beat.valid, f"{name}{stage}_valid")
        beat = with_valid(m, layout, held, valid, f"{name}{stage}")
    return beat


def with_valid(m: Module, layout: data.StructLayout, fields: Any, valid: Any, name: str) -> Any:
    """`fields` with its `valid` member replaced."""
    merged = Signal(layout, name=name)
    m.d.comb += [merged.eq(fields), merged.valid.eq(valid)]
    return merged
