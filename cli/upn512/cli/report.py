"""What a command hands back."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, is_dataclass
from enum import Enum
from pathlib import PurePath


@dataclass(frozen=True)
class Report:
    """A command's result: `data` is printed under `--json`, and `text` otherwise."""

    data: Mapping[str, object]
    text: str
    failure: str | None = None
    """Why the run or check failed. The result is still printed, and the exit status is 1."""


def to_json(data: Mapping[str, object]) -> str:
    """One line of strict JSON. A number that is not finite becomes null."""
    return json.dumps(_plain(data), allow_nan=False)


def _plain(value: object) -> object:
    if isinstance(value, Enum):
        return value.name.lower()
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {str(_plain(key)): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if is_dataclass(value) and not isinstance(value, type):
        return _plain(asdict(value))
    if hasattr(value, "tolist"):  # NumPy's scalars and arrays, without the cost of importing it
        return _plain(value.tolist())
    return value
