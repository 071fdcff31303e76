"""The clock domains that a module can name."""

from collections.abc import Mapping
from typing import Any

from amaranth.hdl import ClockDomain, ClockSignal, Const, ResetSignal

from .errors import DesignError


class Domains:
    """Those that a module and its parents define. Any other name is a domain of the surroundings."""

    def __init__(self, defined: Mapping[str, Any], external: dict[str, Any]) -> None:
        self.defined = defined
        self.external = external
        """The domains that are used but not defined, shared by the whole design."""

    def inside(self, fragment: Any) -> "Domains":
        """The domains of a submodule."""
        return Domains({**self.defined, **fragment.domains}, self.external)

    def __getitem__(self, name: str) -> Any:
        if name in self.defined:
            return self.defined[name]
        if name not in self.external:
            self.external[name] = ClockDomain(name)
        return self.external[name]

    def resolve(self, value: Any) -> Any:
        """The signal that a `ClockSignal` or `ResetSignal` stands for. Any other value stands for itself."""
        if isinstance(value, ClockSignal):
            return self[value.domain].clk
        if not isinstance(value, ResetSignal):
            return value
        if (reset := self[value.domain].rst) is not None:
            return reset
        if not value.allow_reset_less:
            raise DesignError(f"the domain {value.domain} is reset-less, but its reset is used")
        return Const(0, 1)


def signals_of(domain: Any) -> list[Any]:
    """The clock of a domain, and its reset if it has one."""
    return [signal for signal in (domain.clk, domain.rst) if signal is not None]
