"""Which experts each token goes to, from a .npy array or a JSON Lines trace."""

import json
import logging
import re
from array import array
from collections.abc import Collection, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from upn512.numerics.formats import Array
from upn512.protocol import InputError
from upn512.protocol.config import plain

from .access import decode, reading
from .arrays import NPY_MAGIC, find_array
from .values import squash, suggestion

MAX_FILE_BYTES = 256 << 20
MAX_TOKENS = 1 << 20
MAX_CHOICES = 64
MAX_EXPERT = 65535
MAX_LAYERS = 65536
NO_EXPERT = -1

_log = logging.getLogger(__name__)
_IDS = "topk_ids"
_WEIGHTS = "topk_weights"
_LAYER = "layer"
_SPELLINGS = {"topkids": _IDS, "topkweights": _WEIGHTS}
_SPELLINGS |= dict.fromkeys(("layer", "layeridx", "layerid"), _LAYER)
_LARGEST_WEIGHT = float(np.finfo(np.float32).max)
_EXPERT_RULE = f"an expert from 0 to {MAX_EXPERT}, or {NO_EXPERT} for none"
_BETWEEN_RECORDS = re.compile(r"(?:[\s,\x1e]+|(?:#|//)[^\n]*)*+")


class StoredRouting(NamedTuple):
    """Tokens by choices. A token with fewer choices than others is padded with `NO_EXPERT`, of weight 0."""

    ids: NDArray[np.int32]
    weights: NDArray[np.float32] | None


def read_routing(path: Path, layer: int | None = None) -> StoredRouting:
    """Read a routing file, or one `layer` of it. The format is told by content, not by name."""
    if (layer := plain(layer)) is not None and type(layer) is not int:
        raise InputError(f"the layer must be a whole number, not {layer!r}")
    with reading(path, MAX_FILE_BYTES) as file:
        is_npy = file.read(len(NPY_MAGIC)) == NPY_MAGIC
        file.seek(0)
        return _from_npy(file, layer) if is_npy else _from_json(decode(file.read()), layer)


def _from_npy(file: BinaryIO, layer: int | None) -> StoredRouting:
    stored = find_array(file)
    if stored.element.kind not in "iuf" or len(stored.shape) not in (1, 2, 3):
        raise InputError(
            f"it holds {stored.element} of shape {stored.shape}, "
            "not expert numbers as tokens x choices or tokens x layers x choices"
        )
    tokens, *rest = stored.shape
    layers, choices = [1, 1, *rest][-2:]
    _check_limits(tokens, choices)
    if not 1 <= layers <= MAX_LAYERS:
        raise InputError(f"its shape is {stored.shape}, but it must have from 1 to {MAX_LAYERS:,} layers")
    _check_layer(layer, range(layers))
    ids = stored.load(file).reshape(tokens, layers, choices)[:, layer or 0]
    if (wrong := np.argwhere(~_are_experts(ids))).size:
        token, choice = wrong[0]
        raise InputError(f"token {token}: {ids[token, choice]} is not {_EXPERT_RULE}")
    return StoredRouting(ids.astype(np.int32), None)


def _are_experts(ids: Array) -> Array:
    with np.errstate(invalid="ignore"):
        numbers = ids.astype(np.float64)
        valid: Array = (numbers >= NO_EXPERT) & (numbers <= MAX_EXPERT) & (numbers == np.floor(numbers))
    return valid


def _from_json(text: str, layer: int | None) -> StoredRouting:
    ids, weights, lengths = array("i"), array("f"), array("i")
    weighted: bool | None = None
    layers: set[int] = set()
    for position, record in _records(text):
        try:
            if (token := _token(_in_layer(record, layer, layers))) is None:
                continue
            token_ids, token_weights = token
            _check_limits(len(lengths) + 1, len(token_ids))
            if token_ids and weighted is None:
                weighted = token_weights is not None
            if token_ids and weighted != (token_weights is not None):
                raise InputError(f"some tokens have {_WEIGHTS} and some do not")
        except InputError as error:
            raise InputError(f"{_line(text, position)}: {error}") from error
        ids.extend(token_ids)
        weights.extend(token_weights or ())
        lengths.append(len(token_ids))
    if layers:
        _check_layer(layer, layers)
    if not lengths:
        raise InputError(
            f'no line has {_IDS}: a token is written {{"{_IDS}": [3, 7], "{_WEIGHTS}": [0.6, 0.4]}}'
        )
    used = np.arange(max(1, max(lengths))) < np.array(lengths)[:, None]
    routing = StoredRouting(
        np.full(used.shape, NO_EXPERT, np.int32), np.zeros(used.shape, np.float32) if weighted else None
    )
    routing.ids[used] = ids
    if routing.weights is not None:
        routing.weights[used] = weights
    return routing


def _records(text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object and its position. Objects may span lines, or be the items of one JSON array."""
    decoder = json.JSONDecoder(object_pairs_hook=_known_keys)
    position = _skip(text, 0)
    in_array = text.startswith("[", position)
    position = _skip(text, position + in_array)
    while position < len(text) and not (in_array and text[position] == "]"):
        try:
            record, end = decoder.raw_decode(text, position)
        except InputError as error:
            raise InputError(f"{_line(text, position)}: {error}") from error
        except (ValueError, RecursionError) as error:
            raise InputError(f"{_line(text, position)} is not JSON: {error}") from error
        if not isinstance(record, dict):
            raise InputError(f'{_line(text, position)} is not an object such as {{"{_IDS}": [3, 7]}}')
        yield position, record
        position = _skip(text, end)
    if in_array and (position == len(text) or _skip(text, position + 1) < len(text)):
        raise InputError("it starts a JSON array but does not end with that array's `]`")


def _skip(text: str, position: int) -> int:
    gap = _BETWEEN_RECORDS.match(text, position)
    return gap.end() if gap else position


def _line(text: str, position: int) -> str:
    number = text.count("\n", 0, position) + 1
    return f"line {number}"


@lru_cache(maxsize=1024)
def _canonical(key: str) -> str:
    return _SPELLINGS.get(squash(key), key)


def _known_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for key, value in pairs:
        name = _canonical(key)
        if name in record and name in (_IDS, _WEIGHTS):
            raise InputError(f"{name} is given twice")
        record[name] = value
    return record


@lru_cache(maxsize=1024)
def _misspelling(key: str, name: str) -> str:
    return suggestion(key, [name], cutoff=0.8)


def _in_layer(record: dict[str, Any], layer: int | None, seen: set[int]) -> dict[str, Any]:
    """The part of a record that is in `layer`, which may be nothing. Adds the record's layers to `seen`."""
    ids = record.get(_IDS)
    if isinstance(ids, list) and ids and all(isinstance(row, list) for row in ids) and _LAYER not in record:
        seen.update(range(len(ids)))
        _check_layer(layer or 0, range(len(ids)))
        weights = record.get(_WEIGHTS)
        if weights is not None and not (isinstance(weights, list) and len(weights) == len(ids)):
            raise InputError(f"{_IDS} has {len(ids)} layers, but {_WEIGHTS} does not")
        return record | {_IDS: ids[layer or 0], _WEIGHTS: weights and weights[layer or 0]}
    if layer is None or ids is None:
        return record
    if not re.fullmatch(r"\d{1,9}(\.0*)?", number := str(record.get(_LAYER, 0)).strip()):
        raise InputError(f"its {_LAYER}, {number!r:.40}, is not a whole number")
    seen.add(own := int(float(number)))
    return record if own == layer else {}


def _check_layer(layer: int | None, layers: Collection[int]) -> None:
    if layer is None:
        if len(layers) > 1:
            _log.warning(
                "the routing has %d layers, and layer 0 is used: --layer chooses another", len(layers)
            )
    elif layer not in layers:
        raise InputError(f"it has no layer {layer}: its layers go from {min(layers)} to {max(layers)}")


def _token(record: dict[str, Any]) -> tuple[list[int], list[float] | None] | None:
    """A record's experts and weights, or None if it is metadata."""
    # Ignoring a misspelt key would silently drop a token, or its weights.
    for name in (_IDS, _WEIGHTS):
        for key, value in () if name in record else record.items():
            if isinstance(value, list) and (hint := _misspelling(key, name)):
                raise InputError(f"unknown key {key!r}{hint}")
    if _IDS not in record:
        if _WEIGHTS in record:
            raise InputError(f"it has {_WEIGHTS} but no {_IDS}")
        return None
    ids = _numbers(_IDS, record[_IDS])
    for expert in ids:
        if not (NO_EXPERT <= expert <= MAX_EXPERT and expert.is_integer()):
            raise InputError(f"{expert:.10g} is not {_EXPERT_RULE}")
    weights = None if record.get(_WEIGHTS) is None else _numbers(_WEIGHTS, record[_WEIGHTS])
    if weights is not None and len(weights) != len(ids):
        raise InputError(f"it has {len(ids)} {_IDS} but {len(weights)} {_WEIGHTS}")
    for weight in weights or ():
        if not abs(weight) <= _LARGEST_WEIGHT:
            raise InputError(f"the weight {weight} is not a finite FP32 number")
    return [int(expert) for expert in ids], weights


def _numbers(name: str, value: Any) -> list[float]:
    items = value if isinstance(value, list) else [value]
    try:
        if not any(isinstance(item, bool) for item in items):
            return [float(item) for item in items]
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{name} must be a list of numbers for one token, not {json.dumps(value):.60}")


def _check_limits(tokens: int, choices: int) -> None:
    if tokens > MAX_TOKENS:
        raise InputError(f"it has more than the limit of {MAX_TOKENS:,} tokens")
    if choices > MAX_CHOICES:
        raise InputError(f"{choices} experts for a token are over the limit of {MAX_CHOICES}")
