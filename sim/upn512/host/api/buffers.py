"""The buffers of a symmetric collective: their checks, and the form in which an xPU takes them."""

from typing import Any

import numpy as np

from upn512.numerics import convert, dtype_of, numpy_dtype
from upn512.numerics.formats import Array
from upn512.protocol import DType, InputError

from ..collectives.call import Algo, Call, Collective, named
from ..interface.work import SymmetricWork
from ..runtime.loop import Handle
from ..runtime.memory import Region, as_array, as_bytes, is_plain, native
from .caller import Caller, Prepared
from .choice import choose, flattened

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
        call = call.of(dtype_of(element), data.size)
    else:
        call = call._replace(dtype=DType.INT32, opaque=element, elements=data.size)
    call = call._replace(algo=named(Algo, algo))
    call.check(caller.sizing.ranks)
    call = choose(flattened(call, len(caller.staged.leaves) if caller.staged else 1), caller.sizing)
    caller.check(call)
    return call


def new_output(caller: Caller, call: Call, data: Array, leading: tuple[int, ...] = ()) -> Array:
    """An output for `data`: of the same shape if it always has as many elements, and flat otherwise."""
    flat = call.kind in (Collective.REDUCE_SCATTER, Collective.ALL_GATHER) or call.counts is not None
    shape = (call.output_count(caller.rank, caller.sizing.ranks),) if flat else data.shape
    return np.empty((*leading, *shape), _result_type(call))


def _result_type(call: Call) -> np.dtype[Any]:
    return numpy_dtype(call.result_dtype) if call.opaque is None else call.opaque


def prepare(caller: Caller, call: Call, data: Array, out: Array) -> Prepared:
    """Check one rank's output against its `whole_call`."""
    count = call.output_count(caller.rank, caller.sizing.ranks)
    if (native(out.dtype), out.size) != (_result_type(call), count):
        name = call.type_name if call.out_dtype is None else call.out_dtype.label
        raise InputError(f"out must hold {count} {name}, not {out.size} {out.dtype.name}")
    if not out.flags.writeable:
        raise InputError("out must be writable")
    staged = caller.staged if call.algo is Algo.HIERARCHICAL else None
    if staged:
        staged.prepare(call)

    def launch() -> Handle[Any]:
        # An xPU writes plain bytes, so any other layout is filled from a copy at the end.
        plain = out if is_plain(out) else np.empty(out.shape, native(out.dtype))
        source, target = as_bytes(data), as_bytes(plain)
        before = caller.rank * count if call.counts is None else sum(call.counts[: caller.rank])
        own_block = before * call.itemsize if call.kind is Collective.REDUCE_SCATTER else 0
        aligned = call.out_dtype is None and source.ctypes.data + own_block == target.ctypes.data
        in_place = call.kind.reduces and aligned
        if not in_place and np.may_share_memory(source, target):
            source = source.copy()
        if call.kind is Collective.REDUCE and caller.rank != call.root:
            target[:] = as_bytes(convert(source.view(numpy_dtype(call.dtype)), call.result_dtype))
        if staged:
            handle = staged.start(caller, call, source, target)
        else:
            handle = caller.post(SymmetricWork(caller.group, caller.called, call, source, target))
        return handle if plain is out else handle.map(lambda _: np.copyto(out, plain))

    return launch
