"""The C functions of the libraries, and the records that they hand over."""

import ctypes
import struct
from collections.abc import Iterator
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_uint32, c_uint64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from upn512.protocol import RunError


class Progress(ctypes.Structure):
    """As in fabric.cpp."""

    _fields_ = tuple(
        (name, c_uint64)
        for name in ("now", "arrival_bytes", "drained", "tap_bytes", "answered", "refused", "value")
    )


# The result, then the arguments after the fabric itself.
_FABRIC_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "new": (c_void_p, c_int, c_int, c_void_p, c_int, c_uint64, c_double, c_double, c_double, c_uint64),
    "delete": (None,),
    "power_on": (None, c_int),
    "attach": (None, c_void_p, c_void_p, c_int),
    "progress": (POINTER(Progress),),
    "advance": (c_bool, c_uint64, c_uint64),
    "take_arrivals": (None, c_void_p),
    "take_drained": (None, c_void_p),
    "start_tapping": (None,),
    "take_tap": (None, c_void_p),
    "send": (None, c_int, c_int, c_char_p, c_uint64),
    "backlog": (POINTER(c_uint64), c_int),
    "link_counters": (POINTER(c_uint64), c_int),
    "discard": (None, c_int),
    "hold": (None, c_int, c_bool),
    "deafen": (None, c_int, c_bool),
    "configure": (None, c_int, c_char_p, c_uint64),
    "link_status": (None, c_int, c_void_p, c_uint64),
    "phy_status": (None, c_int, c_void_p, c_uint64),
    "set_channel": (None, c_int, c_bool, c_double),
    "usage": (None, c_int, c_void_p),
    "reset": (None, c_int, c_int),
    "irq": (c_bool, c_int),
    "begin_access": (None, c_int, c_uint32, c_bool, c_uint32),
    "end_access": (None,),
}
_XPU_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "news": (POINTER(c_uint64),),
    "take_ended": (None, c_void_p),
    "map": (None, c_uint64, c_void_p, c_uint64),
    "unmap": (None, c_uint64),
    "halt": (None, c_bool),
    "register": (None, c_uint32, c_uint32, c_bool, c_uint64),
    "load": (None, c_uint64, c_int, c_int, c_int, c_uint64),
    "store": (None, c_uint64, c_int, c_int, c_int, c_uint64, c_char_p, c_char_p),
}


@cache
def load_fabric(path: Path) -> ctypes.CDLL:
    """The library of the loop, whose functions are `upn_` and the names above."""
    library = _load(path)
    _declare(library, "upn", _FABRIC_FUNCTIONS)
    library.upn_assembled_new.restype, library.upn_assembled_new.argtypes = c_void_p, [c_int, c_void_p]
    library.upn_assembled_join.argtypes = [c_void_p, c_void_p, c_int, c_char_p, c_int, c_int]
    return library


@cache
def load_switch(path: Path) -> ctypes.CDLL:
    """The library of a switch."""
    library = _load(path)
    library.upn_switch_new.restype, library.upn_switch_new.argtypes = c_void_p, [c_uint64, c_char_p, c_uint64]
    return library


@cache
def load_xpu(path: Path) -> ctypes.CDLL:
    """The library of an xPU."""
    library = _load(path)
    _declare(library, "upn_xpu", _XPU_FUNCTIONS)
    library.upn_xpu_new.restype, library.upn_xpu_new.argtypes = (
        c_void_p,
        [c_uint64, c_uint64, c_char_p, c_uint64],
    )
    return library


@cache
def load_parts(path: Path) -> ctypes.CDLL:
    """The library of one kind of a switch's parts."""
    library = _load(path)
    library.upn_parts_new.restype, library.upn_parts_new.argtypes = c_void_p, [c_int, c_uint64, c_void_p]
    return library


def records(data: bytes, header: struct.Struct) -> Iterator[tuple[list[int], bytes]]:
    """The numbers and the body of each of channel.h's `Records`."""
    position = 0
    while position < len(data):
        *numbers, length = header.unpack_from(data, position)
        position += header.size + length
        yield numbers, data[position - length : position]


def _declare(library: ctypes.CDLL, prefix: str, functions: dict[str, tuple[Any, ...]]) -> None:
    for name, (result, *arguments) in functions.items():
        function = getattr(library, f"{prefix}_{name}")
        function.restype, function.argtypes = result, [c_void_p, *arguments]


def _load(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise RunError(
            f"cannot load a cached build ({error}): delete {path.parent} to build it again"
        ) from error
