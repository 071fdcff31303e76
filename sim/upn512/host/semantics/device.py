"""An xPU as its user sees it. docs/api.md describes every call."""

import math
from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from upn512.numerics import dtype_of, numpy_dtype
from upn512.protocol import DType, InputError
from upn512.protocol.ethernet import ETHERNET_FIELDS
from upn512.protocol.transport import MAX_TRANSFER_BYTES

from ..checks import whole_number
from ..loop import Handle
from ..memory import Address, Data, Region, as_bytes, writable_bytes
from ..xpu import Xpu
from . import initiator
from .calls import Calls
from .messages import Message, Messages
from .ordering import Ordering
from .target import Signal, Target
from .wire import LARGEST_ADDRESS, LARGEST_TAG, Piece, Request

T = TypeVar("T")
Array = NDArray[Any]
Place = Region | Address
Shape = int | Sequence[int]
Type = DType | DTypeLike

MAX_ACCESS_BYTES = 256
CONFIRMATIONS = ("explicit", "implicit")


class Device:
    """Every operation returns a `Handle` at once, having copied the data that it was given."""

    def __init__(self, xpu: Xpu) -> None:
        self.port = xpu.port
        self.register = xpu.memory.register
        self.deregister = xpu.memory.deregister
        self._ports = xpu.network.config.ports
        self._request_bytes = xpu.transport.segment_bytes
        self._largest_access = min(MAX_ACCESS_BYTES, self._request_bytes - Request.size(1))
        self._loop = xpu.network.loop
        self._calls = Calls(xpu)
        self._ordering = Ordering(self._calls)
        self._target = Target(self._calls)
        self._messages = Messages(self._calls)

    def __repr__(self) -> str:
        return f"<xPU {self.port}>"

    # Memory

    def load(self, source: Place, size: int, *, priority: int = 0) -> Handle[bytes]:
        """Read 1 to 256 bytes of another xPU's memory."""
        port, request = self._request(
            [(source, whole_number("a load's size", size, 1, self._largest_access), None)]
        )
        what, priority = self._words("loads", "from", port, request), _priority(priority)
        return self._issue(
            "memory", port, request, what, lambda: initiator.load(self._calls, port, request, priority, what)
        )

    def store(self, target: Place, data: Data, *, priority: int = 0) -> Handle[None]:
        """Write 1 to 256 bytes of another xPU's memory."""
        payload = as_bytes(data)
        size = whole_number("a store's size", len(payload), 1, self._largest_access)
        port, bare = self._request([(target, size, None)])
        request = bare._replace(data=payload.tobytes())
        what, priority = self._words("stores", "to", port, request), _priority(priority)
        return self._issue(
            "memory",
            port,
            request,
            what,
            lambda: initiator.store(self._calls, port, request, priority, what),
            write=True,
        )

    def fence(self) -> Handle[None]:
        """Hold later loads, stores, pushes and pulls until all earlier ones have taken effect."""
        return self._ordering.fence()

    # Messages

    def send(self, port: int, data: Data, *, tag: int = 0, priority: int = 0) -> Handle[None]:
        """Send a message. It waits here until the receiver has posted a buffer for it."""
        payload = as_bytes(data)
        whole_number("a message's size", len(payload), 0, MAX_TRANSFER_BYTES)
        return self._messages.send(self._port(port), payload.copy(), _tag(tag), _priority(priority))

    def recv(self, source: int | None = None, buffer: Data | None = None, *, tag: int = 0) -> Handle[Message]:
        """Take the next message with this tag from `source`, or from anyone, into `buffer` or a new one."""
        view = None if buffer is None else writable_bytes(buffer)
        return self._messages.receive(None if source is None else self._port(source), view, _tag(tag))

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
        if confirm not in CONFIRMATIONS:
            raise InputError(f"confirm must be {' or '.join(CONFIRMATIONS)}, not {confirm!r}")
        batch = list(tensors)
        parts = [as_bytes(tensor) for _, tensor in batch]
        port, bare = self._request(
            (place, len(part), _compressible(np.asarray(tensor).dtype) if compress else None)
            for (place, tensor), part in zip(batch, parts, strict=True)
        )
        request = bare._replace(
            explicit=confirm == "explicit", signal=None if signal is None else _tag(signal)
        )
        what, priority, wire = (
            self._words("pushes", "to", port, request),
            _priority(priority),
            request.pack(parts),
        )
        return self._issue(
            "tensor",
            port,
            request,
            what,
            lambda: initiator.push(self._calls, port, request, wire, priority, what),
            write=True,
        )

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
        batch = self.pull_batch([(source, shape, dtype)], compress=compress, priority=priority)

        async def only() -> Array:
            return (await batch)[0]

        return self._loop.spawn(only(), batch.what)

    def pull_batch(
        self, tensors: Iterable[tuple[Place, Shape, Type]], *, compress: bool = False, priority: int = 0
    ) -> Handle[list[Array]]:
        """Read several tensors from one xPU's memory, as they were in one cycle."""
        batch = [(place, _shape(shape), _numpy_type(dtype)) for place, shape, dtype in tensors]
        port, request = self._request(
            (place, math.prod(shape) * dtype.itemsize, _compressible(dtype) if compress else None)
            for place, shape, dtype in batch
        )
        what, priority = self._words("pulls", "from", port, request), _priority(priority)

        async def arrays() -> list[Array]:
            parts = await initiator.pull(self._calls, port, request, priority, what)
            return [
                part.view(dtype).reshape(shape) for part, (_, shape, dtype) in zip(parts, batch, strict=True)
            ]

        return self._issue("tensor", port, request, what, arrays)

    def stream(
        self, start: Place, *, compress: bool = False, signal: int | None = None, priority: int = 0
    ) -> "Stream":
        """Push or pull tensor after tensor, from `start` on, each as soon as it is asked for."""
        return Stream(self, self._address(start), compress, signal, priority)

    def signal(self, number: int = 0) -> Handle[Signal]:
        """Wait for the next push with this signal to land in this xPU's memory."""
        return self._target.signal(_tag(number))

    def _issue(
        self,
        semantic: str,
        port: int,
        request: Request,
        what: str,
        task: Callable[[], Coroutine[Any, Any, T]],
        *,
        write: bool = False,
    ) -> Handle[T]:
        def start() -> Handle[T]:
            return self._loop.spawn(task(), what)

        return self._ordering.issue(
            semantic, port, request.pieces, start, what, write=write, explicit=request.explicit
        )

    def _request(self, ranges: Iterable[tuple[Place, int, DType | None]]) -> tuple[int, Request]:
        placed = [(self._address(place), size, dtype) for place, size, dtype in ranges]
        if len({place.port for place, _, _ in placed}) != 1:
            raise InputError("a batch has at least one tensor, and all on the same xPU")
        if Request.size(len(placed)) > self._request_bytes:
            most = (self._request_bytes - Request.size(0)) // (Request.size(1) - Request.size(0))
            raise InputError(f"a batch has at most {most} tensors, not {len(placed)}")
        request = Request(tuple(Piece(place.address, size, dtype) for place, size, dtype in placed))
        largest = max(request.wire_size, *(piece.size for piece in request.pieces))
        whole_number("an operation's size", largest, 0, MAX_TRANSFER_BYTES)
        return placed[0][0].port, request

    def _address(self, place: Place) -> Address:
        if not isinstance(place, Region | Address):
            raise InputError(f"expected a region, or `region.at(offset)`, not {place!r}")
        return Address(self._port(place.port), whole_number("an address", place.address, 0, LARGEST_ADDRESS))

    def _port(self, port: int) -> int:
        return whole_number("a port", port, 0, self._ports - 1)

    def _words(self, verb: str, way: str, port: int, request: Request) -> str:
        size = sum(piece.size for piece in request.pieces)
        return f"xPU {self.port} {verb} {size} bytes {way} {request.pieces[0].address:#x} on xPU {port}"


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
        self.position = self.position.at(len(as_bytes(tensor)))
        return handle

    def pull(self, shape: Shape, dtype: Type) -> Handle[Array]:
        """Read the next tensor."""
        handle = self._device.pull(
            self.position, shape, dtype, compress=self._compress, priority=self._priority
        )
        self.position = self.position.at(math.prod(_shape(shape)) * _numpy_type(dtype).itemsize)
        return handle

    def close(self) -> Handle[None]:
        """A fence: it ends when everything has taken effect, and fails if a push was refused."""
        return self._device.fence()


def _priority(priority: int) -> int:
    return whole_number("a priority", priority, 0, (1 << ETHERNET_FIELDS["priority"].bits) - 1)


def _tag(tag: int) -> int:
    return whole_number("a tag or signal", tag, 0, LARGEST_TAG)


def _shape(shape: Shape) -> tuple[int, ...]:
    sides = shape if isinstance(shape, Sequence) else (shape,)
    return tuple(whole_number("a dimension", side, 0, MAX_TRANSFER_BYTES) for side in sides)


def _numpy_type(dtype: Type) -> np.dtype[Any]:
    named = {each.label: each for each in DType}.get(dtype, dtype) if isinstance(dtype, str) else dtype
    try:
        found = numpy_dtype(named) if isinstance(named, DType) else np.dtype(named)
    except TypeError:
        raise InputError(f"{dtype!r} is not a type of element") from None
    if found.hasobject or not found.itemsize:
        raise InputError(f"{dtype!r} is not a type of number")
    return found if found.isnative else found.newbyteorder()


def _compressible(dtype: np.dtype[Any]) -> DType:
    operand = dtype_of(dtype)
    if operand.format is None:
        raise InputError(f"only floats can be compressed, not {operand.label}")
    return operand
