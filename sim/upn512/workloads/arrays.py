"""The headers of .npy and .safetensors files, which say what an array is before any of it is read.

NumPy's loader drops the byte order of BF16 and fails on FP8 E5M2, and safetensors' has no FP8 for
NumPy, so the two headers are read here.
"""

import ast
import json
import math
import os
import re
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from upn512.numerics import numpy_dtype
from upn512.numerics.formats import Array
from upn512.protocol import DType, InputError

from .access import decode
from .values import format_size, suggestion

NPY_MAGIC = b"\x93NUMPY"
MAX_NPY_HEADER_BYTES = 1 << 16
MAX_SAFETENSORS_HEADER_BYTES = 16 << 20
MAX_INDEX_BYTES = 64 << 20

_INDEX_START_BYTES = 64
_UNKNOWN_FORMAT = "it is neither a .npy nor a .safetensors file"
_SAFETENSORS_TYPES: dict[str, np.dtype[Any]] = {
    "BF16": numpy_dtype(DType.BF16),
    "F8_E4M3": numpy_dtype(DType.FP8E4M3),
    "F8_E5M2": numpy_dtype(DType.FP8E5M2),
    "BOOL": np.dtype(bool),
    **{f"F{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}
_OTHER_FORMATS = {
    b"PK\x03\x04": "it is a ZIP archive (.npz or torch.save): save the array with numpy.save or safetensors",
    b"version https://git-lfs": "it is a Git LFS pointer: fetch the file with `git lfs pull`",
    b"\x1f\x8b": "it is compressed with gzip: unpack it first",
    **{bytes([0x80, protocol]): "it is a pickle, which is never loaded" for protocol in range(2, 6)},
}


@dataclass(frozen=True)
class StoredArray:
    """Where an array lies in a file, and how it is laid out."""

    name: str | None
    shape: tuple[int, ...]
    element: np.dtype[Any]
    """In this machine's byte order. Raw bytes have kind `V` and type `numpy.void`."""
    offset: int
    big_endian: bool = False
    fortran_order: bool = False

    @property
    def count(self) -> int:
        """Elements in the array."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """Bytes that they take in the file."""
        return self.count * self.element.itemsize

    def load(self, file: BinaryIO) -> Array:
        """The array, in C order and this machine's byte order."""
        present = max(0, file.seek(0, os.SEEK_END) - self.offset)
        if present < self.nbytes:
            raise InputError(f"it is truncated: {present:,} of the array's {self.nbytes:,} bytes are there")
        file.seek(self.offset)
        words = np.fromfile(file, f"{'>' if self.big_endian else '<'}u{self.element.itemsize}", self.count)
        words = words.reshape(self.shape, order="F" if self.fortran_order else "C")
        return words.astype(f"=u{self.element.itemsize}", order="C", copy=False).view(self.element)


def find_shard(file: BinaryIO, name: str | None = None) -> tuple[str, str] | None:
    """If the file is the index of a sharded .safetensors: the tensor's name and its shard's path."""
    start = file.read(_INDEX_START_BYTES)
    file.seek(0)
    if _is_safetensors(start) or start.startswith((NPY_MAGIC, *_OTHER_FORMATS)) or b"{" not in start:
        return None
    if len(data := file.read(MAX_INDEX_BYTES + 1)) > MAX_INDEX_BYTES:
        raise InputError(
            f"{_UNKNOWN_FORMAT}, and over the limit of {format_size(MAX_INDEX_BYTES)} for an index"
        )
    try:
        index = json.loads(decode(data))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{_UNKNOWN_FORMAT}, nor the JSON index of one: {error}") from error
    if not isinstance(index, dict) or not isinstance(shards := index.get("weight_map"), dict):
        raise InputError("it is JSON, but has no `weight_map` as the index of a sharded .safetensors does")
    name = _choose(list(shards), name)
    shard = shards[name].replace("\\", "/") if isinstance(shards[name], str) else ""
    if not shard or not shard.isprintable() or shard.startswith("/") or ".." in shard.split("/"):
        raise InputError(
            f"the shard of {name!r}, {shards[name]!r:.80}, is not a file under the index's folder"
        )
    return name, shard


def find_array(file: BinaryIO, name: str | None = None) -> StoredArray:
    """The file's array, or the tensor `name` among several. The format is told by content, not by name."""
    start = file.read(32)
    if start.startswith(NPY_MAGIC):
        if name is not None:
            raise InputError("a .npy file holds one array without a name: leave out --tensor")
        return _npy(file)
    if _is_safetensors(start):
        return _safetensors(file, name)
    for magic, cause in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise InputError(cause)
    raise InputError(_UNKNOWN_FORMAT if start else "it is empty")


def _is_safetensors(start: bytes) -> bool:
    return start[4:8] == bytes(4) and start[8:].lstrip().startswith(b"{")


def _header(file: BinaryIO, length_bytes: int, limit: int) -> bytes:
    field = file.read(length_bytes)
    length = int.from_bytes(field, "little")
    if length > limit:
        raise InputError(f"its header of {length:,} bytes is over the limit of {format_size(limit)}")
    header = file.read(length)
    if len(field) < length_bytes or len(header) < length:
        raise InputError("it is truncated within its header")
    return header


def _shape(shape: object) -> tuple[int, ...]:
    if not isinstance(shape, list | tuple) or len(shape) > 32:
        raise InputError("its header is damaged: the shape is not a list of up to 32 lengths")
    if not all(type(length) is int and length >= 0 for length in shape):
        raise InputError("its header is damaged: the shape holds something other than lengths")
    # One axis of length 0 makes the size 0, which would let huge other axes pass the size limits.
    if math.prod(length or 1 for length in shape) >= 1 << 56:
        raise InputError("its header is damaged: the shape is impossibly large")
    return tuple(shape)


def _npy(file: BinaryIO) -> StoredArray:
    file.seek(len(NPY_MAGIC))
    version = file.read(2)
    if len(version) == 2 and version[0] not in (1, 2, 3):
        raise InputError(f"it is .npy version {version[0]}, and only 1 to 3 are read")
    text = _header(file, 2 if version[:1] == b"\x01" else 4, MAX_NPY_HEADER_BYTES).decode("latin-1")
    try:
        header = ast.literal_eval(re.sub(r"(?<=\d)L\b", "", text).strip())  # Python 2 wrote 8L
        descr, shape, fortran_order = header["descr"], header["shape"], header["fortran_order"]
    except (SyntaxError, ValueError, TypeError, KeyError, RecursionError, MemoryError) as error:
        raise InputError("its .npy header is damaged") from error
    if isinstance(descr, str) and descr.lstrip("<>|=").startswith("O"):
        raise InputError("it holds pickled Python objects, which are never loaded: save an array of numbers")
    code = re.fullmatch(r"([<>|=]?)(b1|[iuf][1248]|V[12])", descr) if isinstance(descr, str) else None
    if code is None:
        raise InputError(f"its elements, {descr!r:.60}, are not real numbers of up to 64 bits")
    # ml_dtypes saves E5M2 as "f1", which NumPy itself does not know, and its other types as raw bytes.
    element = numpy_dtype(DType.FP8E5M2) if code[2] == "f1" else np.dtype(code[2])
    stored = StoredArray(None, _shape(shape), element, file.tell(), code[1] == ">", bool(fortran_order))
    if (extra := file.seek(0, os.SEEK_END) - stored.offset - stored.nbytes) > 0:
        raise InputError(f"{extra:,} bytes follow its array: it is damaged, or several were saved into it")
    return stored


def _safetensors(file: BinaryIO, name: str | None) -> StoredArray:
    file.seek(0)
    text = _header(file, 8, MAX_SAFETENSORS_HEADER_BYTES)
    data_start = file.tell()
    try:
        entries = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError("its .safetensors header is damaged") from error
    entries.pop("__metadata__", None)
    name = _choose(list(entries), name)
    match entries[name]:
        case {"dtype": str(code), "shape": shape, "data_offsets": [int(begin), int(end)]} if begin >= 0:
            if code not in _SAFETENSORS_TYPES:
                raise InputError(f"tensor {name!r} has the type {code!r:.20}, which is not supported")
            stored = StoredArray(name, _shape(shape), _SAFETENSORS_TYPES[code], data_start + begin)
            if end - begin == stored.nbytes and end < 1 << 60:
                return stored
    raise InputError(f"its header is damaged: the type, shape and offsets of {name!r} do not agree")


def _choose(names: list[str], wanted: str | None) -> str:
    if not names:
        raise InputError("it holds no tensor")
    if wanted in names:
        return str(wanted)
    alike = names if wanted is None else [name for name in names if name.casefold() == wanted.casefold()]
    if len(alike) == 1:
        return alike[0]
    listing = ", ".join(repr(name) for name in sorted(names)[:12]) + (", ..." if len(names) > 12 else "")
    if wanted is None:
        raise InputError(f"it holds {len(names)} tensors, so choose one with --tensor: {listing}")
    raise InputError(f"it has no tensor {wanted!r}, only {listing}{suggestion(wanted, names[:2000])}")
