"""A job's fabric, as environment variables choose it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from upn512.engine import Cluster
from upn512.engine.capture import check_outputs
from upn512.host.runtime.checks import one_of, real_number
from upn512.protocol import InputError, SwitchConfig
from upn512.workloads.config import read_settings

_ALGOS = ("switch", "direct", "ring", "auto")
_LONGEST_PATIENCE = 1_000_000
_READERS: dict[str, Callable[[str], Any]] = {
    "engine": str.lower,
    "preset": str.lower,
    "config": Path,
    "planes": int,
    "ber": float,
    "seed": int,
    "algo": lambda text: one_of("it", text.lower(), _ALGOS),
    "patience": lambda text: real_number("it", float(text), 0, _LONGEST_PATIENCE),
    "trace": Path,
    "report": Path,
}


@dataclass(frozen=True)
class Settings:
    """Each field is set by the variable `UPN_` and its name in capitals."""

    engine: str = "rtl"
    preset: str = "100g"
    config: Path | None = None
    planes: int = 1
    ber: float = 0.0
    seed: int = 0
    algo: str = "switch"
    patience: float = 10.0
    """Seconds for which the fabric holds others up for a rank that might still post something."""
    trace: Path | None = None
    report: Path | None = None

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> Self:
        """A variable that is empty counts as not set."""
        given = {}
        for name, reader in _READERS.items():
            variable = f"UPN_{name.upper()}"
            try:
                if text := environment.get(variable, "").strip():
                    given[name] = reader(text)
            except ValueError as error:
                raise InputError(f"{variable}: {error}") from error
        check_outputs(UPN_REPORT=given.get("report"), UPN_TRACE=given.get("trace"))
        return cls(**given)

    def open(self, ranks: int) -> Cluster:
        """A cluster whose xPU n is rank n."""
        # FSDP reduces by the mean, so the switch has it under every preset.
        fields: dict[str, Any] = {"ports": max(2, ranks), "mixed_precision": True}
        fields |= read_settings(self.config) if self.config else {}
        if fields["ports"] < ranks:
            raise InputError(f"{self.config} gives {fields['ports']} ports, and the job has {ranks} ranks")
        return Cluster(
            SwitchConfig.preset(self.preset, **fields),
            preset=self.preset,
            xpu_ports=range(ranks),
            engine=self.engine,
            planes=self.planes,
            ber=self.ber,
            seed=self.seed,
            trace=self.trace,
        )
