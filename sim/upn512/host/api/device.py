"""An xPU as its user sees it. docs/api.md describes every call."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from upn512.numerics import dtype_of
from upn512.protocol import DType, InputError
from upn512.protocol.commands import CommandKind
from upn512.protocol.routes import unicast_bytes
from upn512.protocol.transport import MAX_TRANSFER_BYTES

from ..interface import work
from ..interface.endpoint import Endpoint
from ..interface.request import LARGEST_ADDRESS, LARGEST_TAG, Piece, Request
from ..interface.setup import Setup
from ..interface.work import Access, Message, Signal
from ..runtime.checks import items_of, one_of, truth, whole_number
from ..runtime.loop import Handle, Loop
from ..runtime.memory import Address, Bytes, Data, Region, as_array, as_bytes, writable_bytes
from .arguments import Shape, Type, checked_layout, checked_priority

T = TypeVar("T")
Array = NDArray[Any]
Place = Region | Address

MAX_ACCESS_BYTES = 256
CONFIRMATIONS = ("explicit", "implicit")


class Device:
    """Every operation returns a `Handle` at once, having copied the data that it was given."""

    def __init__(self, endpoint: Endpoint, setup: Setup, loop: Loop) -> None:
        self.number = endpoint.number
        self.port = setup.topology.ports[self.number]
        self.register = endpoint.memory.register
        self.deregister = endpoint.memory.deregister
        self._post = endpoint.post
        self._loop = loop
        self._xpus = setup.topology.xpus
        self._request_bytes = unicast_bytes(setup.config)
        self.largest_access = min(MAX_ACCESS_BYTES, self._request_bytes - Request.size(1))
        """The most bytes in a load or a store."""

    def __repr__(self) -> str:
        return f"<xPU {self.number}>"

    # Memory

    def load(self, source: Place, size: int, *, priority: int = 0) -> Handle[bytes]:
        """Read 1 to 256 bytes of another xPU's memory."""
        size = whole_number("a load's size", size, 1, self.largest_access)
        return self._post(work.Load(self._access("loads", "from", [(source, size, None)], priority)))

    def store(
        self, target: Place, data: Data, *, enables: Iterable[bool] | None = None, priority: int = 0
    ) -> Handle[None]:
        """Write 1 to 256 bytes of another xPU's memory, or those of them that `enables` marks."""
        size = whole_number("a store's size", as_array(data).nbytes, 1, self.largest_access)
        marks = (
            None
            if enables is None
            else tuple(truth("each of enables", each) for each in items_of("enables", enables, size))
        )
        access = self._access("stores", "to", [(target, size, None)], priority)
        return self._post(work.Store(access, as_bytes(data).tobytes(), marks))

    def fetch_add(self, target: Place, value: int, *, size: int = 8, priority: int = 0) -> Handle[int]:
        """Add to an integer of 4 or 8 bytes in another xPU's memory, atomically. Gives its old value."""
        return self._atomic(CommandKind.ADD, "adds", target, [value], size, priority)

    def swap(self, target: Place, value: int, *, size: int = 8, priority: int = 0) -> Handle[int]:
        """Replace such an integer, atomically. Gives its old value."""
        return self._atomic(CommandKind.SWAP, "swaps", target, [value], size, priority)

    def compare_swap(
        self, target: Place, expected: int, value: int, *, size: int = 8, priority: int = 0
    ) -> Handle[int]:
        """Replace such an integer if it is `expected`, atomically. Gives its old value."""
        return self._atomic(
            CommandKind.COMPARE_SWAP, "compares and swaps", target, [expected, value], size, priority
        )

    def _atomic(
        self, kind: CommandKind, verb: str, target: Place, values: list[int], size: int, priority: int
    ) -> Handle[int]:
        if (size := whole_number("an atomic's size", size, 4, 8)) not in (4, 8):
            raise InputError(f"an atomic's size must be 4 or 8, not {size}")
        if (address := self._address(target).address) % size:
            raise InputError(
                f"an atomic of {size} bytes needs an address that {size} divides, not {address:#x}"
            )
        limit = 1 << 8 * size
        numbers = (whole_number("an atomic's operand", value, -limit // 2, limit - 1) for value in values)
        operands = tuple((number % limit).to_bytes(size, "little") for number in numbers)
        return self._post(
            work.Atomic(self._access(verb, "at", [(target, size, None)], priority), kind, operands)
        )

    def fence(self) -> Handle[None]:
        """Hold later accesses, pushes and pulls until all earlier ones have taken effect."""
        return self._post(work.Fence())

    # Messages

    def send(self, port: int, data: Data, *, tag: int = 0, priority: int = 0) -> Handle[None]:
        """Send a message to xPU number `port`. It waits here until the receiver has posted a buffer."""
        whole_number("a message's size", as_array(data).nbytes, 0, MAX_TRANSFER_BYTES)
        peer, tag, priority = self._xpu(port), _tag(tag), checked_priority(priority)
        return self._post(work.Send(peer, as_bytes(data).copy(), tag, priority))

    def recv(self, source: int | None = None, buffer: Data | None = None, *, tag: int = 0) -> Handle[Message]:
        """Take the next message with this tag from `source`, or from anyone, into `buffer` or a new one."""
        view = None if buffer is None else writable_bytes(buffer)
        return self._post(work.Receive(None if source is None else self._xpu(source), view, _tag(tag)))

    # Tensors

    def push(
        self,
        target: Place,
        tensor: Array,
        *,
        confirm: str = "explicit",
        compress: bool = False,
        signal: int | None = None,
        priority: int = 0,
    ) -> Handle[None]:
        """Write a tensor into another xPU's memory."""
        return self.push_batch(
            [(target, tensor)], confirm=confirm, compress=compress, signal=signal, priority=priority
        )

    def push_batch(
        self,
        tensors: Iterable[tuple[Place, Array]],
        *,
        confirm: str = "explicit",
        compress: bool = False,
        signal: int | None = None,
        priority: int = 0,
    ) -> Handle[None]:
        """Write several tensors into one xPU's memory, all or none, with one confirmation."""
        pairs = (items_of("a place and its tensor", each, 2) for each in items_of("a batch", tensors))
        batch = [(place, as_array(tensor)) for place, tensor in pairs]
        access = self._access(
            "pushes",
            "to",
            [(place, tensor.nbytes, _compressed(tensor.dtype, compress)) for place, tensor in batch],
            priority,
            explicit=one_of("confirm", confirm, CONFIRMATIONS) == "explicit",
            signal=None if signal is None else _tag(signal),
        )
        return self._post(work.Push(access, access.request.pack([as_bytes(tensor) for _, tensor in batch])))

    def pull(
        self,
        source: Place,
        shape: Shape | None = None,
        dtype: Type | None = None,
        *,
        compress: bool = False,
        priority: int = 0,
    ) -> Handle[Array]:
        """Read a tensor from another xPU's memory. A whole region has its array's shape and type."""
        if isinstance(source, Region):
            shape = source.array.shape if shape is None else shape
            dtype = source.array.dtype if dtype is None else dtype
        if shape is None or dtype is None:
            raise InputError("a pull from an address needs a shape and a type")
        return self._pull([(source, shape, dtype)], compress, priority, lambda arrays: arrays[0])

    def pull_batch(
        self, tensors: Iterable[tuple[Place, Shape, Type]], *, compress: bool = False, priority: int = 0
    ) -> Handle[list[Array]]:
        """Read several tensors from one xPU's memory, as they were in one cycle."""
        return self._pull(tensors, compress, priority, lambda arrays: arrays)

    def stream(
        self, start: Place, *, compress: bool = False, signal: int | None = None, priority: int = 0
    ) -> "Stream":
        """Push or pull tensor after tensor, from `start` on, each as soon as it is asked for."""
        signal = None if signal is None else _tag(signal)
        return Stream(
            self, self._address(start), truth("compress", compress), signal, checked_priority(priority)
        )

    def signal(self, number: int = 0) -> Handle[Signal]:
        """Wait for the next push with this signal to land in this xPU's memory."""
        return self._post(work.AwaitSignal(_tag(number)))

    def _pull(
        self,
        tensors: Iterable[tuple[Place, Shape, Type]],
        compress: bool,
        priority: int,
        choose: Callable[[list[Array]], T],
    ) -> Handle[T]:
        triples = (items_of("a place, shape and type", each, 3) for each in items_of("a batch", tensors))
        batch = [(place, *checked_layout(shape, dtype)) for place, shape, dtype in triples]
        ranges = [(place, size, _compressed(dtype, compress)) for place, _, dtype, size in batch]
        access = self._access("pulls", "from", ranges, priority)

        def arrays(wire: Bytes) -> T:
            parts = zip(access.request.unpack(wire), batch, strict=True)
            return choose([part.view(dtype).reshape(shape) for part, (_, shape, dtype, _) in parts])

        return self._post(work.Pull(access)).map(arrays)

    def _access(
        self,
        verb: str,
        way: str,
        ranges: Iterable[tuple[Place, int, DType | None]],
        priority: int,
        **options: Any,
    ) -> Access:
        placed = [(self._address(place), size, dtype) for place, size, dtype in ranges]
        if len({place.port for place, _, _ in placed}) != 1:
            raise InputError("a batch has at least one tensor, and all on the same xPU")
        if Request.size(len(placed)) > self._request_bytes:
            most = (self._request_bytes - Request.size(0)) // (Request.size(1) - Request.size(0))
            raise InputError(f"a batch has at most {most} tensors, not {len(placed)}")
        request = Request(
            tuple(Piece(place.address, size, dtype) for place, size, dtype in placed), **options
        )
        sizes, (peer, address) = [piece.size for piece in request.pieces], placed[0][0]
        whole_number("an operation's size", max(request.wire_size, *sizes), 0, MAX_TRANSFER_BYTES)
        what = f"xPU {self.number} {verb} {sum(sizes)} bytes {way} {address:#x} on xPU {peer}"
        return Access(peer, request, checked_priority(priority), what)

    def _address(self, place: Place) -> Address:
        if not isinstance(place, Region | Address):
            raise InputError(f"expected a region, or `region.at(offset)`, not {place!r}")
        return Address(self._xpu(place.port), whole_number("an address", place.address, 0, LARGEST_ADDRESS))

    def _xpu(self, number: int) -> int:
        return whole_number("an xPU", number, 0, self._xpus - 1)


class Stream:
    """A cursor in another xPU's memory. Its pushes are confirmed together, by `close`."""

    def __init__(
        self, device: Device, start: Address, compress: bool, signal: int | None, priority: int
    ) -> None:
        self._device = device
        self._compress = compress
        self._signal = signal
        self._priority = priority
        self.position = start

    def push(self, tensor: Array) -> Handle[None]:
        """Write the next tensor."""
        handle = self._device.push(
            self.position,
            tensor,
            confirm="implicit",
            compress=self._compress,
            signal=self._signal,
            priority=self._priority,
        )
        self.position = self.position.at(as_array(tensor).nbytes)
        return handle

    def pull(self, shape: Shape, dtype: Type) -> Handle[Array]:
        """Read the next tensor."""
        handle = self._device.pull(
            self.position, shape, dtype, compress=self._compress, priority=self._priority
        )
        self.position = self.position.at(checked_layout(shape, dtype)[2])
        return handle

    def close(self) -> Handle[None]:
        """A fence: it ends when everything has taken effect, and fails if a push was refused."""
        return self._device.fence()


def _tag(tag: int) -> int:
    return whole_number("a tag or signal", tag, 0, LARGEST_TAG)


def _compressed(dtype: np.dtype[Any], compress: bool) -> DType | None:
    if not truth("compress", compress):
        return None
    operand = dtype_of(dtype)
    if operand.format is None:
        raise InputError(f"only floats can be compressed, not {operand.label}")
    return operand
