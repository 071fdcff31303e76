"""Named port speeds, each with its clock and link. `SwitchConfig.preset` sizes a switch for one."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from .errors import InputError
from .phy import find_phy


class Preset(NamedTuple):
    """A port speed, and the link that goes with it."""

    name: str
    width: int
    clock_mhz: float
    link_delay: int
    """Cycles, one way."""
    options: Mapping[str, Any] = {}
    """The generation options that it turns on."""

    def with_phy(self, phy: str | None, width: int | None = None) -> "Preset":
        """This preset with a width and a clock that suit a PHY. It keeps its own width if it can."""
        if phy is None:
            return self
        mode = find_phy(phy)
        width = next(each for each in (width, self.width, *mode.widths) if each in mode.widths)
        return self._replace(width=width, clock_mhz=mode.core_mhz(width))


_FULL_RATE: dict[str, Any] = {
    "tile_ports": 32,
    "packed_starts": True,
    "pause_frames": True,
    "mixed_precision": True,
}
DEFAULT_PRESET = Preset("10g", 64, 156.25, 16)
PRESETS = {
    preset.name: preset
    for preset in (
        DEFAULT_PRESET,
        Preset("100g", 128, 800.0, 200, _FULL_RATE),
        Preset("400g", 512, 800.0, 480, _FULL_RATE),
    )
}


def find_preset(name: str) -> Preset:
    """The preset of that name, in any letter case."""
    if (key := str(name).strip().lower()) not in PRESETS:
        raise InputError(f"the preset must be one of {', '.join(PRESETS)}, not {name!r}")
    return PRESETS[key]
