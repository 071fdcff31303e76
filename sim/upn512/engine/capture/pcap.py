"""Frames as a pcapng file, with an Ethernet interface for each link."""

import struct
from collections.abc import Callable
from typing import BinaryIO

from upn512.engine.faults import Direction
from upn512.engine.tap import FrameSeen, TapEvent

from .facts import link_facts

_SECTION, _INTERFACE, _PACKET = 0x0A0D0D0A, 1, 6
_BYTE_ORDER, _ETHERNET = 0x1A2B3C4D, 1
_END, _COMMENT, _NAME, _FLAGS, _APPLICATION, _RESOLUTION = 0, 1, 2, 2, 4, 9
_NANOSECONDS = bytes([9])
_AT_THE_SWITCH = {Direction.UP: struct.pack("<I", 1), Direction.DOWN: struct.pack("<I", 2)}
"""The packet flags for inbound and outbound."""


class PcapWriter:
    """Packets hold a frame's own bytes, so any tool reads them. What the link adds is in their comments."""

    def __init__(self, file: BinaryIO, nanoseconds: Callable[[int], int]) -> None:
        self._file = file
        self._nanoseconds = nanoseconds
        self._interfaces: dict[tuple[int, int], int] = {}
        self._block(_SECTION, struct.pack("<IHHq", _BYTE_ORDER, 1, 0, -1), (_APPLICATION, b"upn512"))
        self._interface(0, 0)  # libpcap refuses a file without one

    def add(self, event: TapEvent) -> None:
        """Write the event, if it is a frame."""
        if not isinstance(event, FrameSeen):
            return
        interface, size = self._interface(event.plane, event.port), len(event.frame)
        head = struct.pack("<5I", interface, *divmod(self._nanoseconds(event.cycle), 1 << 32), size, size)
        facts = link_facts(event).items()
        comment = " ".join(name if value is True else f"{name}={value}" for name, value in facts)
        flags = _AT_THE_SWITCH[event.direction]
        self._block(_PACKET, head + event.frame, (_COMMENT, comment.encode()), (_FLAGS, flags))

    def finish(self) -> None:
        """The format has no trailer."""

    def _interface(self, plane: int, port: int) -> int:
        if (plane, port) not in self._interfaces:
            self._interfaces[plane, port] = len(self._interfaces)
            options = (_NAME, f"plane{plane}.port{port}".encode()), (_RESOLUTION, _NANOSECONDS)
            self._block(_INTERFACE, struct.pack("<HHI", _ETHERNET, 0, 0), *options)
        return self._interfaces[plane, port]

    def _block(self, kind: int, body: bytes, *options: tuple[int, bytes]) -> None:
        parts = [struct.pack("<HH", code, len(value)) + value for code, value in (*options, (_END, b""))]
        content = b"".join(part + bytes(-len(part) % 4) for part in (body, *parts))
        length = struct.pack("<I", len(content) + 12)
        self._file.write(struct.pack("<I", kind) + length + content + length)
