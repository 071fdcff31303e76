"""The tensors of a collective, in and out, with ranks on the first axis."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy

from upn512.numerics import convert, numpy_dtype
from upn512.numerics.formats import Array
from upn512.protocol import DType, InputError, RunError
from upn512.tools import replacing

from .access import check_writable, reading
from .arrays import StoredArray, find_array, find_shard
from .limits import check_memory
from .values import format_size

MAX_FILE_BYTES = 16 << 30
MAX_TENSOR_BYTES = 1 << 30
MAX_RANKS = 1024
DEFAULT_NAME = "tensor"

_log = logging.getLogger(__name__)
_OPERANDS = {numpy_dtype(dtype): dtype for dtype in DType}
_RAW_IN_NPY = (DType.BF16, DType.FP8E4M3, DType.FP8E5M2)


@dataclass(frozen=True)
class Tensor:
    """A collective's input."""

    name: str
    values: Array
    """Ranks by elements, in C order."""
    dtype: DType
    shape: tuple[int, ...]
    """The shape in the file, before the axes after the first were flattened."""


def read_tensor(
    path: Path, name: str | None = None, dtype: DType | None = None, *, saturate: bool = False
) -> Tensor:
    """Read a .npy file, or one tensor of a .safetensors file or index, converted to `dtype` if given."""
    with ExitStack() as files:
        file = files.enter_context(reading(path, MAX_FILE_BYTES))
        if shard := find_shard(file, name):
            name = shard[0]
            file = files.enter_context(reading(path.parent / shard[1], MAX_FILE_BYTES))
        stored = find_array(file, name)
        dtype = _operand_type(stored, dtype)
        _check_limits(stored, dtype)
        values = stored.load(file).reshape(stored.shape[0], stored.count // stored.shape[0])
        if stored.element.type is np.void:
            values = values.view(numpy_dtype(dtype))
        elif stored.element != numpy_dtype(dtype):
            if stored.element.kind == "u" and stored.element.itemsize == dtype.itemsize and dtype.format:
                _log.warning(
                    "%s: its %s elements are converted as numbers, not as bits", path, stored.element
                )
            values = convert(values, dtype, saturate=saturate)
    return Tensor(DEFAULT_NAME if stored.name is None else stored.name, values, dtype, stored.shape)


def check_output(path: Path, dtype: DType) -> None:
    """Refuse, before simulating, an output that cannot be written or cannot hold `dtype`."""
    if path.suffix.lower() not in (".npy", ".safetensors"):
        raise InputError(f"cannot write {path}: the name must end in .npy or .safetensors")
    if path.suffix.lower() == ".npy" and dtype in _RAW_IN_NPY:
        raise InputError(f"cannot write {path}: .npy has no {dtype.label} type, so use .safetensors")
    check_writable(path)


def write_tensor(path: Path, values: Array, name: str = DEFAULT_NAME) -> None:
    """Write an array of an operand type in the format that `path` ends in: whole, or not at all."""
    check_output(path, _OPERANDS[values.dtype])
    values = np.ascontiguousarray(values)
    try:
        with replacing(path) as scratch, scratch.open("wb") as file:
            if path.suffix.lower() == ".npy":
                np.save(file, values, allow_pickle=False)
            else:
                file.write(safetensors.numpy.save({name: values}))
    except OSError as error:
        raise RunError(f"could not write {path}: {error.strerror or error}") from error


def _operand_type(stored: StoredArray, wanted: DType | None) -> DType:
    if stored.element.type is np.void:
        candidates = [dtype for dtype in _RAW_IN_NPY if dtype.itemsize == stored.element.itemsize]
        if wanted is None or wanted not in candidates:
            flags = " or ".join(f"--dtype {dtype.label}" for dtype in candidates)
            raise InputError(f"it holds raw {stored.element.itemsize}-byte elements: say which with {flags}")
    if wanted is not None:
        return wanted
    if stored.element not in _OPERANDS:
        raise InputError(f"the switch has no {stored.element} type: convert the values with --dtype")
    return _OPERANDS[stored.element]


def _check_limits(stored: StoredArray, dtype: DType) -> None:
    if not stored.shape:
        raise InputError("it holds a single number, not ranks by elements")
    if not 1 <= stored.shape[0] <= MAX_RANKS:
        raise InputError(
            f"its shape is {stored.shape}, but the first axis counts ranks, from 1 to {MAX_RANKS}: "
            "save it as ranks by elements"
        )
    size = max(stored.nbytes, stored.count * dtype.itemsize)
    if size > MAX_TENSOR_BYTES:
        raise InputError(f"its tensor of {size:,} bytes is over the limit of {format_size(MAX_TENSOR_BYTES)}")
    check_memory(2 * size, "reading it")
