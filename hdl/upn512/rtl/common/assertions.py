"""Assertions of a block's invariants. In the Verilog they stand under the macro `UPN_ASSERTIONS`."""

from typing import Any

from amaranth.hdl import Assert, Format, Module, ResetSignal, Value


def invariant(m: Module, holds: Any, message: str, *values: Any, domain: str = "sync") -> None:
    """Assert that `holds` is true at every clock edge outside reset, within any enclosing `m.If`.

    `message` states the invariant. Each `{}` or `{:#x}` in it shows one of `values`.
    """
    in_reset = ResetSignal(domain, allow_reset_less=True)
    m.d[domain] += Assert(in_reset | Value.cast(holds).bool(), Format(message, *values), src_loc_at=1)


def assume_power_up(register: Any) -> None:
    """Give a register its `init` at power-up only where assertions run. The design does not need it."""
    register.power_up_for_assertions = True
