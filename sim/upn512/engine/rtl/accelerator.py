"""The Python side of a Verilated xPU: its memory, its two slave buses and its interrupt."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

from upn512.host.interface.accelerator import Burst, Ended
from upn512.host.runtime.memory import Bytes
from upn512.protocol.commands import WORD

from .native import records

_ENDED = struct.Struct("=3Q")


class RtlAccelerator:
    """An `Accelerator`. `check` raises once the fabric has been closed, and `offered` notes new work."""

    def __init__(
        self, library: ctypes.CDLL, handle: int, check: Callable[[], object], offered: Callable[[], object]
    ) -> None:
        self._library, self._handle, self._check = library, handle, check
        self.offered = offered
        self._news = self._call("news")
        self._tickets = count(1)
        self._waiting: dict[int, Ended] = {}
        self._arrays: dict[int, Bytes] = {}
        self.on_interrupt: Callable[[], object] = lambda: None

    def map(self, address: int, array: Bytes) -> None:
        self._arrays[address] = array
        self._call("map", address, array.ctypes.data, len(array))

    def unmap(self, address: int) -> None:
        self._call("unmap", address)
        del self._arrays[address]

    def write(self, address: int, value: int, then: Ended | None = None) -> None:
        self._call("register", address, value, True, self._ticket(then))

    def read(self, addresses: Sequence[int], then: Ended) -> None:
        for index, address in enumerate(addresses, 1):
            self._call("register", address, 0, False, self._ticket(then if index == len(addresses) else None))

    def access(self, burst: Burst, then: Ended) -> None:
        self.offered()
        arguments = burst.address, burst.beats, burst.user, burst.priority, self._ticket(then)
        if burst.data is None:
            self._call("load", *arguments)
        else:
            assert len(burst.data) == WORD * burst.beats == WORD * len(burst.strobes)
            self._call("store", *arguments, burst.data, burst.strobes)

    def halt(self, halted: bool) -> None:
        """Drive the `halt` pin."""
        self._call("halt", halted)

    def serve(self) -> None:
        """Hand on the accesses that have ended, and the interrupt."""
        self._check()
        if size := self._news[1]:
            data = ctypes.create_string_buffer(size)
            self._call("take_ended", data)
            for (ticket, status), result in records(data.raw, _ENDED):
                self._waiting.pop(ticket)(status, result)
        if self._news[0]:
            self.on_interrupt()

    def _ticket(self, then: Ended | None) -> int:
        if then is None:
            return 0
        ticket = next(self._tickets)
        self._waiting[ticket] = then
        return ticket

    def _call(self, name: str, *arguments: object) -> Any:
        self._check()
        return getattr(self._library, f"upn_xpu_{name}")(self._handle, *arguments)
