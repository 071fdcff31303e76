"""Options that several commands share, and `type=` converters for argparse."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from upn512.protocol import PRESETS, InputError, Preset, SwitchConfig
from upn512.protocol.phy import PHY_MODES
from upn512.protocol.presets import DEFAULT_PRESET
from upn512.workloads import values
from upn512.workloads.config import read_settings

T = TypeVar("T")

LINK_DELAY_HELP = f"one way (default: the preset's, or {DEFAULT_PRESET.link_delay})"


def argument(parse: Callable[[str], T]) -> Callable[[str], T]:
    """Wrap a parser for argparse, which would otherwise drop the message of its `InputError`."""

    def convert(text: str) -> T:
        try:
            return parse(text)
        except InputError as error:
            raise ArgumentTypeError(str(error)) from error

    return convert


size = argument(values.parse_size)
count = argument(values.parse_count)
number = argument(values.parse_number)
dtype = argument(values.parse_dtype)
op = argument(values.parse_op)


def path(text: str) -> Path:
    """A file's path. The shell leaves the `~` of `--output=~/x` alone, so it is expanded here."""
    if not text:
        raise ArgumentTypeError("the path is empty")
    return Path(text).expanduser() if text.startswith("~/") else Path(text)


def choice(*names: str) -> Callable[[str], str]:
    """One of `names`, in any letter case and with any separators."""
    return argument(lambda text: values.parse_choice(text, names))


def list_of(convert: Callable[[str], T]) -> Callable[[str], list[T]]:
    """Values separated by commas."""
    return lambda text: [convert(item) for item in text.strip(", ").split(",")]


def add_config_options(parser: ArgumentParser) -> None:
    """Add `--preset`, `--config`, `--ports`, `--width` and `--phy`, which `config_from` reads."""
    group = parser.add_argument_group("switch")
    group.add_argument(
        "--preset",
        type=choice(*PRESETS),
        metavar="NAME",
        help=f"{', '.join(PRESETS)}: width, clock and link delay, with buffers and slots sized for them",
    )
    group.add_argument(
        "--config", type=path, metavar="FILE.toml", help="overrides the preset; flags override both"
    )
    group.add_argument("--ports", type=count, metavar="N", help="number of ports, 2 to 1024")
    group.add_argument("--width", type=count, metavar="BITS", help="bits a cycle: 64, 128, 256 or 512")
    group.add_argument(
        "--phy",
        type=choice(*PHY_MODES),
        metavar="MODE",
        help=f"{', '.join(PHY_MODES)}: a PHY in each port, with a width, clock and buffers that suit it",
    )


def add_planes_option(parser: ArgumentParser) -> None:
    """Add `--planes`, for a command that takes `--block`."""
    parser.add_argument("--planes", type=count, default=1, metavar="N", help="links of an xpu (default 1)")


def add_tier_options(parser: ArgumentParser) -> None:
    """Add `--leaves` and `--spines`, which `config_from` reads. A command without them refuses two tiers."""
    group = parser.add_argument_group(
        "two tiers", "Switches of --ports ports. Each leaf has a link to each spine, and xPUs on the rest."
    )
    group.add_argument("--leaves", type=count, metavar="L", help="number of leaves, from 2 to --ports")
    group.add_argument("--spines", type=count, metavar="S", help="number of spines")


def add_seed_option(parser: ArgumentParser, default: int | None = 1) -> None:
    """Add `--seed`."""
    parser.add_argument(
        "--seed",
        type=count,
        default=default,
        metavar="N",
        help="seed of all randomness (default %(default)s)",
    )


def given_settings(args: Namespace) -> dict[str, Any]:
    """The `SwitchConfig` fields that the user set one by one: the file's, overridden by flags."""
    if "file_settings" not in args:  # a pipe can be read only once
        args.file_settings = read_settings(args.config) if args.config else {}
    settings: dict[str, Any] = args.file_settings
    if "leaves" not in args and (settings.get("leaves") or settings.get("spines")):
        raise InputError(f"this command is for one switch, and {args.config} sets leaves or spines")
    flags = {name: getattr(args, name, None) for name in ("ports", "width", "phy", "leaves", "spines")}
    return settings | {name: value for name, value in flags.items() if value is not None}


def settings_from(args: Namespace) -> dict[str, Any]:
    """The `SwitchConfig` fields that the user chose. With a preset, that is all of them."""
    return asdict(config_from(args)) if args.preset else given_settings(args)


def config_from(args: Namespace, *, one_tier: bool = False, **defaults: Any) -> SwitchConfig:
    """The configuration that the user chose. `defaults` stand for fields that they left unset.

    `one_tier` leaves out their leaves and spines.
    """
    settings = defaults | given_settings(args)
    if one_tier:
        settings.update(leaves=0, spines=0)
    if args.preset or settings.get("phy") or settings.get("leaves"):
        preset = args.preset or DEFAULT_PRESET.name
        return SwitchConfig.preset(preset, link_delay=link_from(args).link_delay, **settings)
    return SwitchConfig(**settings)


def add_clock_option(parser: ArgumentParser) -> None:
    """Add `--clock-mhz`, which `link_from` reads."""
    parser.add_argument(
        "--clock-mhz",
        type=number,
        metavar="MHZ",
        help=f"default: one that suits the PHY, the preset's, or {DEFAULT_PRESET.clock_mhz}",
    )


def link_from(args: Namespace) -> Preset:
    """The preset, with the clock, and the link delay or medium, of the command's flags if it has them."""
    flags: dict[str, Any] = {name: getattr(args, name, None) for name in ("clock_mhz", "link_delay")}
    given = given_settings(args)
    preset = PRESETS.get(args.preset, DEFAULT_PRESET).with_phy(given.get("phy"), given.get("width"))
    link = preset._replace(**{name: value for name, value in flags.items() if value is not None})
    if medium := getattr(args, "medium", None):
        from upn512.engine.media import MEDIA

        return link._replace(link_delay=MEDIA[medium].link_delay(link.clock_mhz))
    return link
