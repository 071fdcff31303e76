"""Dispatch, combine and the whole layer: their checks, and the form in which an xPU takes their tokens."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from upn512.numerics import compress, dtype_of
from upn512.numerics.formats import Array
from upn512.protocol import DType, InputError, Op
from upn512.protocol.operands import check_reduction
from upn512.protocol.shim import MAX_LISTED

from ..collectives.call import Algo, Call, Collective, moe_algo
from ..interface.work import CombineWork, DispatchWork, LayerWork
from ..moe.routing import Routing
from ..moe.tokens import MAX_TOKEN_BYTES, MAX_TOKENS, Destinations, Dispatched, Origin, token_layout
from ..runtime.checks import items_of, truth, whole_number
from ..runtime.loop import Handle
from ..runtime.memory import Bytes, as_bytes, native
from .arguments import Type, checked_op, checked_out_dtype, checked_priority
from .caller import Caller, Prepared

NO_DESTINATION = -1


def prepare_dispatch(
    caller: Caller, tokens: Array, destinations: Sequence[Sequence[int]], algo: str, priority: int
) -> Prepared:
    """Check one rank's arguments."""
    call = _dispatch_call(caller, _row_bytes("tokens", tokens), algo, priority)
    lists = _destinations(caller, destinations, len(tokens))

    def received(value: tuple[Bytes, tuple[Origin, ...]]) -> Dispatched:
        rows, origins = value
        typed = np.frombuffer(rows, native(tokens.dtype)).reshape(len(origins), *tokens.shape[1:])
        return Dispatched(typed, origins, lists, caller.rank)

    def launch() -> Handle[Any]:
        rows = as_bytes(tokens).reshape(len(tokens), call.nbytes)
        return caller.post(DispatchWork(caller.group, caller.called, call, rows, lists)).map(received)

    return launch


def combine_call(algo: str, priority: int, op: Op | str = Op.SUM, out_dtype: Type | None = None) -> Call:
    """A combine that has yet to be given its type and length."""
    return Call(
        Collective.COMBINE,
        moe_algo(algo),
        op=checked_op(op),
        priority=checked_priority(priority),
        out_dtype=checked_out_dtype(out_dtype),
    )


def prepare_combine(caller: Caller, dispatched: Dispatched, partials: Array, call: Call) -> Prepared:
    """Check one rank's arguments."""
    if not isinstance(dispatched, Dispatched) or dispatched.rank != caller.rank:
        raise InputError(f"rank {caller.rank} can combine only what its own dispatch returned")
    _row_bytes("partials", partials)
    origins = dispatched.origins
    if partials.shape[:-1] != (len(origins),):
        raise InputError(f"partials must have a row for each of {len(origins)} tokens, not {partials.shape}")
    call = _whole_combine(caller, call, dtype_of(partials.dtype), partials.shape[1])

    def launch() -> Handle[Any]:
        rows = as_bytes(partials).reshape(len(partials), call.nbytes)
        return caller.post(
            CombineWork(caller.group, caller.called, call, dispatched.destinations, origins, rows)
        )

    return launch


def prepare_layer(
    caller: Caller, tokens: Array, routing: Routing, experts: Array, combine: Call, overlap: bool
) -> Prepared:
    """Check one rank's arguments, and compress its tokens."""
    _row_bytes("tokens", tokens)
    ids, hidden = routing.ids[caller.rank], tokens.shape[-1]
    if tokens.shape != (len(ids), hidden):
        raise InputError(
            f"rank {caller.rank} has routing for {len(ids)} tokens, but tokens of shape {tokens.shape}"
        )
    if not isinstance(experts, np.ndarray) or experts.shape != (routing.experts, hidden):
        raise InputError(f"experts must be an array of {routing.experts} vectors of {hidden} values")
    if not np.can_cast(experts.dtype, np.float64, "same_kind"):
        raise InputError(f"experts must hold real numbers, not {experts.dtype.name}")
    packed = np.empty(len(ids), token_layout(hidden, routing.choices))
    values, packed["scales"] = compress(tokens)
    packed["values"], packed["ids"], packed["weights"] = (
        values.view(np.uint8),
        ids,
        routing.weights[caller.rank],
    )
    rows = packed.view(np.uint8).reshape(len(ids), packed.itemsize)
    call = _dispatch_call(caller, _row_bytes("tokens", rows), combine.algo, combine.priority)
    lists = _destinations(caller, routing.destinations(caller.rank), len(rows))
    rest = (
        _whole_combine(caller, combine, DType.BF16, hidden),
        routing,
        experts,
        truth("overlap", overlap),
    )
    return lambda: caller.post(LayerWork(caller.group, caller.called, call, rows, lists, *rest))


def _algo(name: str) -> Algo:
    """Alone, a dispatch or a combine relieves only one end of its transfers, so the switch gains nothing."""
    algo = moe_algo(name)
    return Algo.DIRECT if algo is Algo.AUTO else algo


def _dispatch_call(caller: Caller, size: int, algo: str, priority: int) -> Call:
    # Tokens are opaque, so the call counts their bytes.
    call = Call(Collective.DISPATCH, _algo(algo), DType.FP8E4M3, size, priority=checked_priority(priority))
    caller.check(call)
    return call


def _whole_combine(caller: Caller, call: Call, dtype: DType, elements: int) -> Call:
    call = call.of(dtype, elements)._replace(algo=_algo(call.algo))
    check_reduction(dtype, call.op, call.out_dtype)
    caller.check(call)
    return call


def _row_bytes(name: str, rows: Array) -> int:
    """The bytes in each of a rank's rows, if they are within the limits."""
    if not isinstance(rows, np.ndarray) or rows.ndim < 2 or rows.dtype.hasobject or not rows.itemsize:
        raise InputError(f"{name} must be a NumPy array with a row for each token")
    size = rows.itemsize * math.prod(rows.shape[1:])
    if len(rows) > MAX_TOKENS or size > MAX_TOKEN_BYTES:
        raise InputError(f"a rank has at most {MAX_TOKENS:,} tokens of {MAX_TOKEN_BYTES:,} bytes each")
    return size


def _destinations(caller: Caller, destinations: Sequence[Sequence[int]], tokens: int) -> Destinations:
    given, last = items_of("destinations", destinations), caller.sizing.ranks - 1
    if len(given) != tokens:
        raise InputError(f"there are {tokens} tokens but {len(given)} lists of destinations")
    lists = []
    for ranks in given:
        each = items_of("each token's destinations", ranks)
        named = dict.fromkeys(whole_number("a destination", rank, NO_DESTINATION, last) for rank in each)
        lists.append(tuple(rank for rank in named if rank != NO_DESTINATION))
    if (most := max(map(len, lists), default=0)) > MAX_LISTED:
        raise InputError(f"a token goes to at most {MAX_LISTED} ranks, not {most}")
    return tuple(lists)
