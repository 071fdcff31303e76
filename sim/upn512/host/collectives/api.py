"""The symmetric collectives as methods, and the checks on their arguments."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from upn512.numerics import dtype_of
from upn512.numerics.formats import Array
from upn512.protocol import InputError, Op

from ..checks import whole_number
from ..loop import Handle
from ..memory import Region, as_bytes, writable_bytes
from .call import Algo, Call, Collective, named
from .copying import Copying
from .direct import DirectReduction
from .member import Member
from .operation import Buffers, Symmetric
from .pull import PullReduction
from .push import PushReduction
from .ring import PairwiseExchange, Ring

_REDUCTIONS = {Algo.SWITCH: PushReduction, Algo.PULL: PullReduction, Algo.DIRECT: DirectReduction}


class Collectives(ABC):
    """Each method starts a collective and returns its handle, whose value is `out` or a new array.

    `out` may be `data`. Both belong to the collective until its handle ends.
    """

    def all_reduce(
        self,
        data: Any,
        out: Any = None,
        *,
        op: Op | str = "sum",
        saturate: bool = False,
        algo: str = "switch",
    ) -> Handle[Any]:
        """Every rank gets the reduction of all ranks' data."""
        return self.start(_call(Collective.ALL_REDUCE, algo, op, saturate), data, out)

    def reduce(
        self,
        data: Any,
        out: Any = None,
        *,
        root: int = 0,
        op: Op | str = "sum",
        saturate: bool = False,
        algo: str = "switch",
    ) -> Handle[Any]:
        """The root gets the reduction, and every other rank its own data."""
        return self.start(_call(Collective.REDUCE, algo, op, saturate, root), data, out)

    def reduce_scatter(
        self,
        data: Any,
        out: Any = None,
        *,
        op: Op | str = "sum",
        saturate: bool = False,
        algo: str = "switch",
    ) -> Handle[Any]:
        """Rank i gets block i of the reduction."""
        return self.start(_call(Collective.REDUCE_SCATTER, algo, op, saturate), data, out)

    def all_gather(self, data: Any, out: Any = None, *, algo: str = "switch") -> Handle[Any]:
        """Every rank gets all ranks' data, one after the other."""
        return self.start(_call(Collective.ALL_GATHER, algo), data, out)

    def broadcast(self, data: Any, out: Any = None, *, root: int = 0, algo: str = "switch") -> Handle[Any]:
        """Every rank gets the root's data. The others' data gives only the shape and type."""
        return self.start(_call(Collective.BROADCAST, algo, root=root), data, out)

    def all_to_all(self, data: Any, out: Any = None, *, algo: str = "switch") -> Handle[Any]:
        """Block j of rank i becomes block i of rank j."""
        return self.start(_call(Collective.ALL_TO_ALL, algo), data, out)

    def barrier(self, *, algo: str = "switch") -> Handle[Any]:
        """Ends once every rank has called it."""
        return self.start(_call(Collective.BARRIER, algo), None, None)

    @abstractmethod
    def start(self, call: Call, data: Any, out: Any) -> Handle[Any]:
        """Start any symmetric collective. The call's type and length are taken from `data`."""


def _call(kind: Collective, algo: str, op: Op | str = Op.SUM, saturate: bool = False, root: int = 0) -> Call:
    if not isinstance(op, Op):
        if str(op).upper() not in Op.__members__:
            raise InputError(f"{op!r} is not one of the operations sum, min, max")
        op = Op[op.upper()]
    root = whole_number("the root", root, 0, (1 << 16) - 1)
    return Call(kind, named(Algo, algo), op=op, saturate=bool(saturate), root=root)


def array_of(data: Any, member: Member) -> Array:
    """A rank's buffer, given as an array or as a region of its own memory."""
    if isinstance(data, Region):
        if data.port != member.port:
            raise InputError(f"rank {member.rank} is on port {member.port}, so it cannot use {data}")
        return data.array
    if not isinstance(data, np.ndarray | np.generic):
        raise InputError(f"expected a NumPy array or a region, not {type(data).__name__}")
    return np.asarray(data)


def new_output(kind: Collective, data: Array, ranks: int, leading: tuple[int, ...] = ()) -> Array:
    """An output for `data`: of the same shape if it has as many elements, and flat otherwise."""
    flat = kind in (Collective.REDUCE_SCATTER, Collective.ALL_GATHER)
    shape = (kind.output_count(data.size, ranks),) if flat else data.shape
    return np.empty((*leading, *shape), data.dtype if data.dtype.isnative else data.dtype.newbyteorder())


def prepare(member: Member, call: Call, data: Any, out: Any) -> tuple[Call, Buffers]:
    """Check one rank's arguments, and change nothing."""
    ranks = member.sizing.ranks
    source = np.empty(0, np.int32) if call.kind is Collective.BARRIER else array_of(data, member)
    call = call._replace(dtype=dtype_of(source.dtype), elements=source.size)
    call.check(ranks)
    member.check(call, reduces=call.kind.reduces)
    target = new_output(call.kind, source, ranks) if out is None else array_of(out, member)
    count = call.kind.output_count(call.elements, ranks)
    if (dtype_of(target.dtype), target.size) != (call.dtype, count):
        raise InputError(f"out must hold {count} {call.dtype.label}, not {target.size} {target.dtype.name}")
    value = None if call.kind is Collective.BARRIER else target
    return call, Buffers(as_bytes(source), writable_bytes(target), value)


def launch(member: Member, call: Call, buffers: Buffers) -> Handle[Any]:
    """Start one rank's part of a prepared collective."""
    source, target = buffers.source, buffers.target
    own_block = member.rank * len(target) if call.kind is Collective.REDUCE_SCATTER else 0
    in_place = call.kind.reduces and source.ctypes.data + own_block == target.ctypes.data
    if not in_place and np.may_share_memory(source, target):
        buffers = buffers._replace(source=source.copy())
    if call.kind is Collective.REDUCE and member.rank != call.root:
        target[:] = buffers.source
    return _algorithm(call)(member, call, buffers).launch()


def _algorithm(call: Call) -> type[Symmetric]:
    if call.algo is Algo.RING:
        return PairwiseExchange if call.kind is Collective.ALL_TO_ALL else Ring
    return _REDUCTIONS[call.algo] if call.kind.reduces else Copying
