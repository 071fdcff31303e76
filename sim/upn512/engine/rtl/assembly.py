"""Builds a large tiled switch from its parts, since Verilator's time and memory grow with every instance."""

import ctypes
import struct
from collections.abc import Iterator
from ctypes import c_uint64, c_void_p

from upn512.export.parts import Parts, Piece, cached_parts
from upn512.protocol import SwitchConfig

from .build import CONTROL_PINS, part_library
from .native import load_parts

_WIRE = struct.Struct("=QQIHH")
"""As in assembled.cpp."""
_PORT_PINS = ("rxd", "rxc", "txd", "txc")

_Addresses = dict[tuple[int | None, str | int], int]


def assemble(fabric: ctypes.CDLL, config: SwitchConfig, seed: int) -> int:
    """A switch for the fabric whose library this is."""
    netlist = cached_parts(config)
    libraries = {name: load_parts(part_library(config, kind)) for name, kind in netlist.kinds.items()}
    top = [*CONTROL_PINS, *(f"p{port}_{pin}" for port in range(config.ports) for pin in _PORT_PINS)]
    switch: int = fabric.upn_assembled_new(config.ports, listed := (c_uint64 * len(top))())
    addresses: _Addresses = {(None, pin): address for pin, address in zip(top, listed, strict=True)}
    driven, kinds = {(part, pin) for part, pin, _ in netlist.drivers}, []
    for kind, library in libraries.items():
        parts = [part for part, its_kind in enumerate(netlist.parts) if its_kind == kind]
        pins = [(part, pin) for part in parts for pin in netlist.kinds[kind].pins]
        kinds.append(library.upn_parts_new(len(parts), seed, listed := (c_uint64 * (2 * len(pins)))()))
        for pin, address, size in zip(pins, listed[::2], listed[1::2], strict=True):
            addresses[pin] = address
            if pin in driven:
                ctypes.memset(address, 0, size)  # Verilator needs the bits above a pin's width clear
    from_inputs, from_parts = _wires(netlist, addresses)
    wires = b"".join(from_inputs + from_parts)
    fabric.upn_assembled_join(
        switch, (c_void_p * len(kinds))(*kinds), len(kinds), wires, len(from_inputs), len(wires) // _WIRE.size
    )
    return switch


def _wires(netlist: Parts, addresses: _Addresses) -> tuple[list[bytes], list[bytes]]:
    """The wires from the switch's inputs, and those from parts. Constants are set here."""
    from_inputs: list[bytes] = []
    from_parts: list[bytes] = []
    gathered: dict[tuple[Piece, ...], int] = {}
    for part, pin, pieces in netlist.drivers:
        target, low = addresses[part, pin], 0
        size = (sum(piece.width for piece in pieces) + 7) // 8
        first = pieces[0]
        if isinstance(first.pin, int):
            ctypes.memmove(target, first.pin.to_bytes(size, "little"), size)
        elif len(pieces) == 1 and first.part is None:
            from_inputs.append(_WIRE.pack(target, addresses[first[:2]], size, 0, 0))
        elif first.part is not None and pieces == [_whole(netlist, first.part, first.pin)]:
            from_parts.append(_WIRE.pack(target, addresses[first[:2]], size, 0, 0))
        elif (earlier := gathered.setdefault(tuple(pieces), target)) != target:
            from_parts.append(_WIRE.pack(target, earlier, size, 0, 0))
        else:
            for piece in pieces:
                from_parts += _piece_wires(target, low, addresses[piece[:2]], piece)
                low += piece.width
    return from_inputs, from_parts


def _whole(netlist: Parts, part: int, pin: str) -> Piece:
    return Piece(part, pin, 0, netlist.kinds[netlist.parts[part]].pins[pin])


def _piece_wires(target: int, low: int, source: int, piece: Piece) -> Iterator[bytes]:
    whole_bytes = 0 if low % 8 or piece.low % 8 else piece.width // 8
    if whole_bytes:
        yield _WIRE.pack(target + low // 8, source + piece.low // 8, whole_bytes, 0, 0)
    for bit in range(8 * whole_bytes, piece.width):
        (to_byte, to_bit), (from_byte, from_bit) = divmod(low + bit, 8), divmod(piece.low + bit, 8)
        yield _WIRE.pack(target + to_byte, source + from_byte, 0, to_bit, from_bit)
