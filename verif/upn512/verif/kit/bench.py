"""A design with its environment, its configurations and its tests."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from upn512.protocol import InputError, SwitchConfig

from .environment import Environment

Body = TypeVar("Body", bound=Callable[[Any], Awaitable[None]])

_SMALL: dict[str, Any] = {
    **{"ports": 4, "slots": 2, "slot_bytes": 128, "groups": 2, "traffic_classes": 2},
    **{"max_frame_bytes": 324, "buffer_bytes": 2048, "replay_bytes": 1024},
}
_PAUSING: dict[str, Any] = {"ports": 3, "dtypes": ("int32",), "pause_frames": True}
VARIANTS: dict[str, Mapping[str, Any]] = {
    "tiny": {"ports": 3, "dtypes": ("fp8e4m3", "int32"), "slot_bytes": 64, "max_frame_bytes": 256},
    "small": {"ports": 4},
    "ecc": {"ports": 3, "dtypes": ("fp16", "int32"), "ecc": True, "width": 128, "traffic_classes": 1},
    "five": {"ports": 5, "width": 256, "dtypes": ("fp8e5m2", "int32"), "slots": 3, "traffic_classes": 3},
    "six": {"ports": 6, "width": 128, "dtypes": ("int32",)},
    "eight": {"ports": 8, "dtypes": ("int32",)},
    "wide": {"ports": 8, "width": 512, "dtypes": ("int32",), "slots": 1, "traffic_classes": 1},
    "ordered": _PAUSING | {"ordered_sets": True},
    "packed": _PAUSING | {"width": 128, "packed_starts": True, "tile_ports": 32},
    "packed_wide": _PAUSING | {"width": 512, "packed_starts": True, "ordered_sets": True},
    "mixed": {"ports": 5, "width": 128, "mixed_precision": True},
    "mixed_ecc": {
        **{"ports": 3, "width": 512, "dtypes": ("fp16", "fp8e4m3", "int32"), "slots": 3, "slot_bytes": 64},
        **{"mixed_precision": True, "ecc": True},
    },
    "many": {"ports": 33, "dtypes": ("int32",)},
    "tiled": {"ports": 5, "tile_ports": 2, "width": 128, "dtypes": ("fp16", "int32"), "ecc": True},
    "one-tile": {"ports": 4, "tile_ports": 32, "width": 512, "dtypes": ("int32",), "traffic_classes": 3},
    "tiers": {"ports": 6, "leaves": 3, "spines": 3, "dtypes": ("int32",)},
    "tiers_tiled": {
        **{"ports": 4, "leaves": 3, "spines": 2, "tile_ports": 2, "width": 256},
        **{"dtypes": ("fp16", "int32"), "ecc": True, "mixed_precision": True},
    },
    "xpu": {"ports": 3, "dtypes": ("int32",), "slots": 3, "slot_bytes": 256, "max_frame_bytes": 644},
    "xpu_wide": {
        "ports": 5,
        "width": 512,
        "slot_bytes": 512,
        "max_frame_bytes": 1024,
        "mixed_precision": True,
    },
    "xpu_packed": {
        "ports": 3,
        "width": 128,
        "slot_bytes": 256,
        "max_frame_bytes": 512,
        "packed_starts": True,
    },
    "phy10": {"phy": "10gbase-r", "max_frame_bytes": 4224},
    "phy25": {"phy": "25gbase-r", "max_frame_bytes": 4224, "marker_period": 16},
    **{
        f"phy100x{width}": {"phy": "100gbase-r", "max_frame_bytes": 4224, "marker_period": 16, "width": width}
        for width in (128, 256, 512)
    },
    "default": {name: getattr(SwitchConfig(), name) for name in _SMALL},
}
"""Named configurations. Buffers are small unless set, so that short tests fill and wrap them."""


def configure(variant: str, settings: Mapping[str, Any]) -> SwitchConfig:
    """A variant with the user's `settings` on top, and the sizes that neither sets grown to fit."""
    chosen = {**VARIANTS[variant], **settings}
    scale = max(1, chosen.get("width", 64) // 128)
    frame = chosen.get("max_frame_bytes") or chosen.get("slot_bytes", _SMALL["slot_bytes"]) + 196
    room = 1 << (frame - 1).bit_length()
    sizes = {"buffer_bytes": max(2048 * scale, 4 * room), "replay_bytes": max(1024 * scale, 2 * room)}
    return SwitchConfig(**(_SMALL | sizes | {"max_frame_bytes": frame} | chosen))


@dataclass(frozen=True)
class Test:
    """A coroutine that drives an environment."""

    __test__ = False

    name: str
    bench: "Bench"
    body: Callable[[Any], Awaitable[None]]
    suite: str
    """The shortest suite that holds it. `nightly` holds every test."""
    variants: tuple[str, ...]
    """`nightly` runs them all, and any other suite the first."""
    least_ports: int
    requires: Mapping[str, object]
    cycles: int
    overrides: Mapping[type, type] = field(default_factory=dict)

    def needs(self, config: SwitchConfig) -> str | None:
        """What a configuration lacks for this test, if anything."""
        if config.ports < self.least_ports:
            return f"at least {self.least_ports} ports"
        wrong = [
            f"{name} = {value}" for name, value in self.requires.items() if getattr(config, name) != value
        ]
        return " and ".join(wrong).lower() or None

    @property
    def summary(self) -> str:
        return " ".join((inspect.getdoc(self.body) or "").split("\n\n")[0].split())


@dataclass(frozen=True)
class Bench:
    """`design` makes the Amaranth component, whose exported Verilog `environment` drives."""

    name: str
    design: Callable[[SwitchConfig], Any]
    environment: type[Environment]
    variants: tuple[str, ...]
    suite: str = "blocks"
    backdoor: bool = False
    """Whether tests may write its RAMs' `words`, as with `ecc`. Otherwise Verilator shows only the pins."""
    tests: dict[str, Test] = field(default_factory=dict)

    @property
    def top(self) -> str:
        """The name of the top module."""
        return f"upn_{self.name}"

    def test(
        self,
        *,
        suite: str | None = None,
        variants: tuple[str, ...] | None = None,
        least_ports: int = 2,
        cycles: int = 200_000,
        overrides: Mapping[type, type] | None = None,
        **requires: object,
    ) -> Callable[[Body], Body]:
        """Add a coroutine as the test `<bench>.<its name>`. It hangs if it runs for more than `cycles`.

        `overrides` are the factory's type overrides, set before the environment is built. `requires` gives
        values of `SwitchConfig` fields; the test is left out of any configuration that has other values.
        """

        def add(body: Body) -> Body:
            name = f"{self.name}.{body.__name__}"
            if name in self.tests:
                raise InputError(f"there are two tests named {name}")
            if unknown := set(variants or ()) - VARIANTS.keys():
                raise InputError(f"{name} asks for {min(unknown)!r}; the variants are {', '.join(VARIANTS)}")
            chosen = variants or self.variants
            self.tests[name] = Test(
                name, self, body, suite or self.suite, chosen, least_ports, requires, cycles, overrides or {}
            )
            return body

        return add

    @property
    def source(self) -> Path:
        """The file that describes the design, if it is not a block of the switch as it stands."""
        return Path(inspect.getfile(self.design))
