"""The one way to start an engine."""

from os import PathLike
from pathlib import Path

from upn512.host.runtime.checks import one_of, whole_number
from upn512.protocol import InputError, SwitchConfig
from upn512.protocol.link import MAX_LINK_DELAY
from upn512.protocol.topology import MAX_PLANES

from .base import Engine
from .faults import check_error_rate
from .line import Line
from .media import Medium, find_medium

ENGINES = ("rtl", "model")


def check_fabric(
    *, engine: str = "rtl", planes: int = 1, ber: float = 0.0, link_delay: int = 16, seed: int = 0
) -> None:
    """Refuse what `open_fabric` would, without building anything."""
    one_of("the engine", engine, ENGINES)
    whole_number("planes", planes, 1, MAX_PLANES)
    whole_number("the link delay", link_delay, 0, MAX_LINK_DELAY)
    whole_number("the seed", seed, 0, (1 << 64) - 1)
    check_error_rate(ber)


def open_fabric(
    config: SwitchConfig,
    *,
    engine: str = "rtl",
    planes: int = 1,
    ber: float = 0.0,
    link_delay: int = 16,
    seed: int = 0,
    medium: Medium | str | None = None,
    clock_mhz: float | None = None,
    waves: str | PathLike[str] | None = None,
    raw_ber: float = 0.0,
    ppm: float = 0.0,
) -> Engine:
    """Switches and xPU links just out of reset: plain Ethernet, until a manager turns more on.

    `ber` is the rate of bit errors after FEC, on every link and both ways. A `medium` adds lost
    codewords, and replaces `link_delay` with its own delay at `clock_mhz`. `waves` names an FST file.
    With a PHY, `raw_ber` and a medium's errors strike the line's bits, and its clocks are off by `ppm`.
    """
    if not isinstance(config, SwitchConfig):
        raise InputError(f"config must be a SwitchConfig, not {config!r}")
    line = Line.of(config, clock_mhz, ber=ber, raw_ber=raw_ber, ppm=ppm)
    codeword_loss = 0.0
    if medium is not None:
        profile = find_medium(medium)
        link_delay, codeword_loss = profile.link_delay(line.clock_mhz), profile.codeword_loss
        if config.phy is not None:
            line, codeword_loss = line._replace(ber=line.ber or profile.raw_ber.value), 0.0
    check_fabric(engine=engine, planes=planes, ber=ber, link_delay=link_delay, seed=seed)
    arguments = config, int(planes), int(link_delay), line.ber, codeword_loss, int(seed)
    if engine == "rtl":
        from .rtl import RtlEngine

        line_rate = config.line_mode.line_mhz / line.clock_mhz if config.phy else 0.0
        clocks = round(1e6 / line.clock_mhz), line.ppm, line_rate
        return RtlEngine(*arguments, None if waves is None else Path(waves), *clocks)
    if waves is not None:
        raise InputError("waves need the rtl engine: the model has no signals")
    from .model import ModelEngine

    return ModelEngine(*arguments, line.clock_mhz)
