"""The buffers of a symmetric collective: their checks, and the form in which an xPU takes them."""

from typing import Any

import numpy as np

from upn512.numerics import dtype_of, numpy_dtype
from upn512.numerics.formats import Array
from upn512.protocol import DType, InputError

from ..collectives.call import Algo, Call, Collective, named
from ..interface.work import SymmetricWork
from ..runtime.loop import Handle
from ..runtime.memory import Region, as_array, as_bytes, is_plain, native
from .caller import Caller, Prepared
from .choice import choose

_OPERAND_TYPES = {numpy_dtype(dtype) for dtype in DType}


def array_of(data: Any, caller: Caller) -> Array:
    """A rank's buffer, given as an array or as a region of its own memory."""
    if isinstance(data, Region):
        if data.port != caller.endpoint.number:
            raise InputError(f"rank {caller.rank} is xPU {caller.endpoint.number}, so it cannot use {data}")
        return data.array
    if not isinstance(data, np.ndarray | np.generic):
        raise InputError(f"expected a NumPy array or a region, not {type(data).__name__}")
    return as_array(np.asarray(data))


def whole_call(caller: Caller, call: Call, algo: str, data: Array) -> Call:
    """`call` with its algorithm and the type and length of `data`, if the group can make it."""
    element = native(data.dtype)
    if call.kind.reduces or element in _OPERAND_TYPES:
        call = call._replace(dtype=dtype_of(element), opaque=None, elements=data.size)
    else:
        call = call._replace(dtype=DType.INT32, opaque=element, elements=data.size)
    call = call._replace(algo=named(Algo, algo))
    call.check(caller.sizing.ranks)
    call = choose(call, caller.sizing)
    caller.check(call)
    return call


def new_output(kind: Collective, data: Array, ranks: int, leading: tuple[int, ...] = ()) -> Array:
    """An output for `data`: of the same shape if it has as many elements, and flat otherwise."""
    flat = kind in (Collective.REDUCE_SCATTER, Collective.ALL_GATHER)
    shape = (kind.output_count(data.size, ranks),) if flat else data.shape
    return np.empty((*leading, *shape), native(data.dtype))


def prepare(caller: Caller, call: Call, data: Array, out: Array) -> Prepared:
    """Check one rank's output against its `whole_call`."""
    count = call.kind.output_count(call.elements, caller.sizing.ranks)
    if (native(out.dtype), out.size) != (native(data.dtype), count):
        raise InputError(f"out must hold {count} {call.type_name}, not {out.size} {out.dtype.name}")
    if not out.flags.writeable:
        raise InputError("out must be writable")

    def launch() -> Handle[Any]:
        # An xPU writes plain bytes, so any other layout is filled from a copy at the end.
        plain = out if is_plain(out) else np.empty(out.shape, native(out.dtype))
        source, target = as_bytes(data), as_bytes(plain)
        own_block = caller.rank * len(target) if call.kind is Collective.REDUCE_SCATTER else 0
        in_place = call.kind.reduces and source.ctypes.data + own_block == target.ctypes.data
        if not in_place and np.may_share_memory(source, target):
            source = source.copy()
        if call.kind is Collective.REDUCE and caller.rank != call.root:
            target[:] = source
        handle = caller.post(SymmetricWork(caller.group, caller.called, call, source, target))
        return handle if plain is out else handle.map(lambda _: np.copyto(out, plain))

    return launch
