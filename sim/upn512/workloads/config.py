"""A switch's configuration, from TOML."""

import logging
import re
import tomllib
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

from upn512.protocol import DType, InputError, SwitchConfig

from .access import decode, reading
from .values import parse_count, parse_dtype, parse_size, squash, suggestion

MAX_CONFIG_BYTES = 1 << 20

_log = logging.getLogger(__name__)
_FIELDS = {field.name: field.type for field in fields(SwitchConfig)}
_SPELLINGS = {squash(name): name for name in _FIELDS}
_TRUTH = {
    "true": True,
    "yes": True,
    "on": True,
    "1": True,
    "false": False,
    "no": False,
    "off": False,
    "0": False,
}
_TYPOGRAPHY = str.maketrans("\u201c\u201d\u2018\u2019\u00a0\u202f", "\"\"''  ", "\u200b")
_ASSIGNMENT = re.compile(r"\s*(?P<key>\w[\w -]*?)\s*=(?P<value>[^#]*)(#.*)?")


def read_settings(path: Path) -> dict[str, Any]:
    """The `SwitchConfig` fields that a file sets. Ranges are not checked here, since flags may override."""
    settings: dict[str, Any] = {}
    with reading(path, MAX_CONFIG_BYTES) as file:
        for key, value in _entries(_parse(decode(file.read()))):
            name = _SPELLINGS.get(squash(key))
            if name is None:
                hint = suggestion(key, _FIELDS, cutoff=0.5) or f"; the keys are {', '.join(_FIELDS)}"
                raise InputError(f"unknown key {key!r}{hint}")
            if name in settings:
                raise InputError(f"{name} is set twice")
            try:
                settings[name] = _convert(name, value)
            except InputError as error:
                raise InputError(f"{name}: {error}") from error
    if not settings:
        _log.warning("%s sets nothing, so the defaults apply", path)
    return settings


def _parse(text: str) -> dict[str, Any]:
    lines = text.translate(_TYPOGRAPHY).split("\n")
    try:
        return tomllib.loads("\n".join(_quote_bare_words(line) for line in lines))
    except (ValueError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        culprit = f": {lines[int(place[1]) - 1].strip()[:80]!r}" if place else ""
        cause = (
            "a key is set twice" if "overwrite" in str(error) else "it is not TOML of the form `key = value`"
        )
        raise InputError(f"{cause}: {error}{culprit}") from error


def _quote_bare_words(line: str) -> str:
    """Make TOML of `buffer_bytes = 64KiB`, `ecc = True` and `dtypes = [bf16, fp32]`."""
    match = _ASSIGNMENT.fullmatch(line) if len(line) < 500 else None
    if match is None:
        return line
    value = match["value"].strip()
    bare = re.fullmatch(r"[\w.,+ \t-]+|\[[\w., \t-]+\]", value)
    return f'"{match["key"]}" = ' + (f'"{value.strip("[]")}"' if bare else value)


def _entries(document: dict[str, Any]) -> Iterator[tuple[str, object]]:
    """The keys at the top, and those under a `[switch]` heading."""
    for key, value in document.items():
        if isinstance(value, dict) and squash(key) == "switch":
            yield from value.items()
        elif isinstance(value, dict) and squash(key) not in _SPELLINGS:
            raise InputError(f"unknown table [{key}]: keys stand at the top of the file, or under [switch]")
        else:
            yield key, value


def _convert(name: str, value: object) -> object:
    if name == "dtypes":
        return _dtypes(value)
    if _FIELDS[name] is bool:
        if squash(str(value)) not in _TRUTH:
            raise InputError(f"{value!r} is neither true nor false")
        return _TRUTH[squash(str(value))]
    if _FIELDS[name] is int:
        return parse_size(str(value)) if name.endswith("_bytes") else parse_count(str(value))
    return value


def _dtypes(value: object) -> tuple[DType, ...]:
    names = re.findall(r"[^\s,;]+", value) if isinstance(value, str) else value
    if not isinstance(names, list):
        raise InputError(f'{value!r} is not a list of types such as ["bf16", "fp32"]')
    if [squash(str(name)) for name in names] == ["all"]:
        return tuple(DType)
    return tuple(parse_dtype(str(name)) for name in names)
