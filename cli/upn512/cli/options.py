"""Options that several commands share, and `type=` converters for argparse."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from upn512.protocol import InputError, SwitchConfig

from . import values
from .files.config import read_settings

T = TypeVar("T")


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
    """Add `--config`, `--ports` and `--width`, which `config_from` reads."""
    group = parser.add_argument_group("switch")
    group.add_argument("--config", type=path, metavar="FILE.toml", help="configuration; flags override it")
    group.add_argument("--ports", type=count, metavar="N", help="number of ports, 2 to 1024")
    group.add_argument("--width", type=count, metavar="BITS", help="bits a cycle: 64, 128, 256 or 512")


def add_seed_option(parser: ArgumentParser, default: int | None = 1) -> None:
    """Add `--seed`."""
    parser.add_argument(
        "--seed",
        type=count,
        default=default,
        metavar="N",
        help="seed of all randomness (default %(default)s)",
    )


def settings_from(args: Namespace) -> dict[str, Any]:
    """The `SwitchConfig` fields that the user set: the file's, overridden by flags."""
    settings = read_settings(args.config) if args.config else {}
    flags = {"ports": args.ports, "width": args.width}
    return settings | {name: value for name, value in flags.items() if value is not None}


def config_from(args: Namespace, **defaults: Any) -> SwitchConfig:
    """The configuration that the user chose. `defaults` stand for fields that they left unset."""
    return SwitchConfig(**(defaults | settings_from(args)))
