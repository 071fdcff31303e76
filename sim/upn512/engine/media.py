"""Link media: length, latency and errors, with forward error correction as whole lost codewords."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from upn512.host.runtime.checks import real_number
from upn512.protocol import InputError
from upn512.protocol.phy import MESSAGE_SYMBOLS, SYMBOL_BITS
from upn512.protocol.presets import DEFAULT_PRESET

from .faults import check_error_rate

DEFAULT_CLOCK_MHZ = DEFAULT_PRESET.clock_mhz

CORRECTABLE_SYMBOLS = 15
CODEWORD_BYTES = 640
"""Port bytes in one RS(544,514) codeword: its 5,140 message bits hold twenty 257-bit blocks."""


class Figure(NamedTuple):
    """An input, and whether it is `published` or `assumed`."""

    value: float
    basis: str
    note: str


def published(value: float, note: str) -> Figure:
    """A figure that public material gives."""
    return Figure(value, "published", note)


def assumed(value: float, note: str) -> Figure:
    """A figure of our own choosing."""
    return Figure(value, "assumed", note)


NS_PER_METRE = published(5.0, "signals travel at about two thirds of the speed of light in fibre and copper")


def check_clock(clock_mhz: float) -> float:
    """The clock as a float, unless no switch runs at it."""
    return real_number("the clock in MHz", clock_mhz, 0.001, 100_000)


def codeword_loss(raw_ber: float, correctable: int = CORRECTABLE_SYMBOLS) -> float:
    """The chance that a codeword has more wrong symbols than can be corrected, for independent errors."""
    check_error_rate(raw_ber)
    wrong = -math.expm1(SYMBOL_BITS * math.log1p(-raw_ber))
    symbols = MESSAGE_SYMBOLS + 2 * correctable
    tail = math.fsum(
        math.comb(symbols, count) * wrong**count * (1 - wrong) ** (symbols - count)
        for count in range(correctable + 1, symbols + 1)
    )
    return min(tail, 1.0)


@dataclass(frozen=True)
class Medium:
    """What a link is made of. `dataclasses.replace` gives variants."""

    name: str
    length_m: Figure
    latency_ns: Figure
    """One way, in everything but the cable: SerDes, FEC and any DSP."""
    raw_ber: Figure
    """Before FEC."""

    def __post_init__(self) -> None:
        check_error_rate(self.raw_ber.value)
        for name in ("length_m", "latency_ns"):
            if not 0 <= getattr(self, name).value < math.inf:
                raise InputError(f"{name} must be 0 or more, not {getattr(self, name).value}")

    @property
    def delay_ns(self) -> float:
        """From one end to the other."""
        return self.length_m.value * NS_PER_METRE.value + self.latency_ns.value

    def link_delay(self, clock_mhz: float = DEFAULT_CLOCK_MHZ) -> int:
        """Cycles from one end to the other."""
        check_clock(clock_mhz)
        return max(1, math.ceil(self.delay_ns * clock_mhz / 1000))

    @property
    def codeword_loss(self) -> float:
        """The chance that FEC loses a codeword."""
        return codeword_loss(self.raw_ber.value)


_SERDES_AND_FEC = assumed(100, "SerDes and RS(544,514) at both ends")
_ACROSS_RACKS = assumed(30, "across a row of racks")

MEDIA = {
    medium.name: medium
    for medium in (
        Medium("copper", assumed(2, "within a rack"), _SERDES_AND_FEC, assumed(1e-6, "a passive cable")),
        Medium(
            "retimed",
            _ACROSS_RACKS,
            assumed(200, "SerDes and RS(544,514), and 50 ns in the DSP of each module"),
            assumed(1e-6, "a DSP restores the signal at each end"),
        ),
        Medium(
            "lpo", _ACROSS_RACKS, _SERDES_AND_FEC, assumed(1e-4, "no DSP, and a long trace to the module")
        ),
        Medium("npo", _ACROSS_RACKS, _SERDES_AND_FEC, assumed(1e-5, "no DSP, and a short trace")),
    )
}


def find_medium(medium: Medium | str) -> Medium:
    """A medium, or the profile of that name."""
    if isinstance(medium, Medium):
        return medium
    if (name := str(medium).strip().lower()) not in MEDIA:
        raise InputError(f"medium must be one of {', '.join(MEDIA)}, not {medium!r}")
    return MEDIA[name]
