"""The one way to start an engine."""

from os import PathLike
from pathlib import Path

from upn512.host.runtime.checks import one_of, whole_number
from upn512.protocol import InputError, SwitchConfig
from upn512.protocol.link import MAX_LINK_DELAY
from upn512.protocol.topology import MAX_PLANES

from .base import Engine
from .faults import check_error_rate
from .media import DEFAULT_CLOCK_MHZ, Medium, check_clock, find_medium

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
    clock_mhz: float = DEFAULT_CLOCK_MHZ,
    waves: str | PathLike[str] | None = None,
) -> Engine:
    """Switches and xPU links just out of reset: plain Ethernet, until a manager turns more on.

    `ber` is the rate of bit errors after FEC, on every link and both ways. A `medium` adds lost
    codewords, and replaces `link_delay` with its own delay at `clock_mhz`. `waves` names an FST file.
    """
    if not isinstance(config, SwitchConfig):
        raise InputError(f"config must be a SwitchConfig, not {config!r}")
    clock_mhz = check_clock(clock_mhz)
    codeword_loss = 0.0
    if medium is not None:
        profile = find_medium(medium)
        link_delay, codeword_loss = profile.link_delay(clock_mhz), profile.codeword_loss
    check_fabric(engine=engine, planes=planes, ber=ber, link_delay=link_delay, seed=seed)
    arguments = config, int(planes), int(link_delay), float(ber), codeword_loss, int(seed)
    if engine == "rtl":
        from .rtl import RtlEngine

        return RtlEngine(*arguments, None if waves is None else Path(waves), round(1e6 / clock_mhz))
    if waves is not None:
        raise InputError("waves need the rtl engine: the model has no signals")
    from .model import ModelEngine

    return ModelEngine(*arguments)
