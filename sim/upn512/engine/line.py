"""The clocks and the errors of a fabric's lines."""

from typing import NamedTuple

from upn512.host.runtime.checks import real_number
from upn512.protocol import InputError, SwitchConfig
from upn512.protocol.presets import DEFAULT_PRESET

from .faults import check_error_rate
from .media import check_clock

MOST_PPM = 1000
"""Ten times what a line's clock may be off by."""


class Line(NamedTuple):
    """What is the same on every link."""

    clock_mhz: float = DEFAULT_PRESET.clock_mhz
    """The core's clock."""
    ber: float = 0.0
    """Bit errors on the pins. With a PHY those are raw line bits."""
    ppm: float = 0.0
    """On even ports the xPU's PHY sends this much too fast and the switch's too slowly. Odd ones swap."""

    @classmethod
    def of(
        cls, config: SwitchConfig, clock_mhz: float | None, *, ber: float, raw_ber: float, ppm: float
    ) -> "Line":
        """The lines of a switch, by default at a clock that suits it. What does not apply is refused."""
        usual = DEFAULT_PRESET.with_phy(config.phy, config.width).clock_mhz
        clock_mhz = check_clock(usual if clock_mhz is None else clock_mhz)
        check_error_rate(ber)
        check_error_rate(raw_ber)
        ppm = real_number("ppm", ppm, -MOST_PPM, MOST_PPM)
        if config.phy is None:
            if raw_ber or ppm:
                raise InputError("raw_ber and ppm (--raw-ber, --ppm) need phy (--phy)")
            return cls(clock_mhz, float(ber))
        if ber:
            raise InputError("with a PHY, errors strike the line: give raw_ber (--raw-ber) in place of ber")
        config.line_mode.check_core(config.width, clock_mhz)
        return cls(clock_mhz, float(raw_ber), ppm)
