"""The payloads of requests, and the form in which tensors travel."""

import struct
from typing import NamedTuple

import numpy as np

from upn512.numerics import BLOCK_VALUES, compress, decompress, numpy_dtype
from upn512.protocol import DType, InputError
from upn512.protocol.config import ceil_div

from ..runtime.memory import Bytes, as_bytes

_UNCOMPRESSED = 0xFF
_PIECE = struct.Struct(">QIB")
_OPTIONS = struct.Struct(">??I")
OFFER = struct.Struct(">III")
"""One message in an OFFER: its operation, tag and size."""
LARGEST_TAG = (1 << 32) - 1
LARGEST_ADDRESS = (1 << 64) - 1


class Piece(NamedTuple):
    """A range of a target's memory. With `compressed`, it holds that type and travels as FP8."""

    address: int
    size: int
    compressed: DType | None = None

    @property
    def wire_size(self) -> int:
        """Bytes that the range takes on a link."""
        if self.compressed is None:
            return self.size
        values = self.size // self.compressed.itemsize
        return values + ceil_div(values, BLOCK_VALUES) * DType.FP32.itemsize

    def overlaps(self, other: "Piece") -> bool:
        """Whether the two share a byte."""
        return self.address < other.address + other.size and other.address < self.address + self.size

    def pack(self, data: Bytes) -> Bytes:
        """The range's bytes as they travel: if compressed, the values and then the scales."""
        if self.compressed is None:
            return data
        return np.concatenate([as_bytes(part) for part in compress(data.view(numpy_dtype(self.compressed)))])

    def unpack(self, wire: Bytes) -> Bytes:
        """The range's bytes from what travelled."""
        if self.compressed is None:
            return wire
        values, scales = np.split(wire, [self.size // self.compressed.itemsize])
        fp8, fp32 = numpy_dtype(DType.FP8E4M3), numpy_dtype(DType.FP32)
        return as_bytes(decompress(values.view(fp8), scales.view(fp32), self.compressed))


class Request(NamedTuple):
    """The ranges of an access, and the payload of a PUSH or a PULL."""

    pieces: tuple[Piece, ...]
    explicit: bool = True
    signal: int | None = None

    @staticmethod
    def size(pieces: int) -> int:
        """Bytes in a request."""
        return _OPTIONS.size + pieces * _PIECE.size

    @property
    def wire_size(self) -> int:
        """Bytes that all pieces take on a link."""
        return sum(piece.wire_size for piece in self.pieces)

    def encode(self) -> bytes:
        """The payload."""
        pieces = b"".join(
            _PIECE.pack(address, size, _UNCOMPRESSED if dtype is None else dtype)
            for address, size, dtype in self.pieces
        )
        return _OPTIONS.pack(self.explicit, self.signal is not None, self.signal or 0) + pieces

    @classmethod
    def decode(cls, payload: bytes) -> "Request":
        """Read a payload, or raise `InputError`."""
        try:
            explicit, signalled, signal = _OPTIONS.unpack_from(payload)
            pieces = tuple(
                Piece(address, size, None if code == _UNCOMPRESSED else DType(code))
                for address, size, code in _PIECE.iter_unpack(payload[_OPTIONS.size :])
            )
        except (struct.error, ValueError) as error:
            raise InputError(f"not a request: {error}") from None
        for _, size, dtype in pieces:
            if dtype is not None and (dtype.format is None or size % dtype.itemsize):
                raise InputError("only whole floats can be compressed")
        if not pieces:
            raise InputError("the request names no range")
        return cls(pieces, explicit, signal if signalled else None)

    def pack(self, parts: list[Bytes]) -> Bytes:
        """A copy of the pieces' bytes as they travel, end to end."""
        return np.concatenate([piece.pack(part) for piece, part in zip(self.pieces, parts, strict=True)])

    def unpack(self, wire: Bytes) -> list[Bytes]:
        """Each piece's bytes from what travelled."""
        parts = np.split(wire, np.cumsum([piece.wire_size for piece in self.pieces[:-1]], dtype=np.int64))
        return [piece.unpack(part) for piece, part in zip(self.pieces, parts, strict=True)]
