"""Reductions: in the switch where it has the type and the operation, and otherwise by the hosts."""

import functools
from typing import Any

import numpy as np

from upn512.host.api import Group
from upn512.host.collectives.call import Call, Collective, block_start
from upn512.numerics import dtype_of, numpy_dtype
from upn512.numerics.formats import Array
from upn512.protocol import DType, InputError, Op

from .messages import Kind, Post

_OPERANDS = {numpy_dtype(dtype) for dtype in DType}
_EXACT = {op.name.lower(): op for op in Op}
_STEPS: dict[str, tuple[np.ufunc, str]] = {
    "sum": (np.add, "biufc"),
    "avg": (np.add, "fc"),
    "product": (np.multiply, "biufc"),
    "min": (np.minimum, "biuf"),
    "max": (np.maximum, "biuf"),
    "band": (np.bitwise_and, "biu"),
    "bor": (np.bitwise_or, "biu"),
    "bxor": (np.bitwise_xor, "biu"),
}
"""How a host joins two operands, and NumPy's kinds of type for which that has a meaning."""


async def reduction(group: Group, post: Post, inputs: list[Array], root: int, algo: str) -> Any:
    """Each rank's result, from each rank's bytes."""
    dtype = _checked_type(post)
    data = [each.view(dtype) for each in inputs]
    counts = [size // dtype.itemsize for size in post.sizes]
    if dtype not in _OPERANDS or post.op not in _EXACT:
        return await _in_rank_order(group, post, data, counts, algo)
    call = Call(Collective(post.kind), dtype=dtype_of(dtype), op=_EXACT[post.op])
    if algo == "switch" and call.lacking(group.sizing.config):
        algo = "direct"
    if post.kind is Kind.REDUCE_SCATTER:
        return await group.reduce_scatter(data, counts=counts, op=post.op, algo=algo)
    if post.kind is Kind.REDUCE:
        return await group.reduce(data, root=root, op=post.op, algo=algo)
    return await group.all_reduce(data, op=post.op, algo=algo)


async def _in_rank_order(group: Group, post: Post, data: list[Array], counts: list[int], algo: str) -> Any:
    """Rank i receives block i from all ranks and reduces it from rank 0 upwards. Then it is passed on."""
    ranks, scatters = len(group), post.kind is Kind.REDUCE_SCATTER
    if not scatters:
        counts = np.diff([block_start(data[0].size, ranks, block) for block in range(ranks + 1)]).tolist()
    blocks = await group.all_to_all(data, counts=[counts] * ranks, algo=algo)
    totals = [_fold(each.reshape(ranks, count), post.op) for each, count in zip(blocks, counts, strict=True)]
    return totals if scatters else await group.all_gather(totals, counts=counts, algo=algo)


def _fold(operands: Array, op: str) -> Array:
    with np.errstate(all="ignore"):
        total: Array = functools.reduce(_STEPS[op][0], operands)
        return total / total.dtype.type(len(operands)) if op == "avg" else total


def _checked_type(post: Post) -> np.dtype[Any]:
    if post.dtype not in np.sctypeDict:
        raise InputError(f"the hosts have no arithmetic for {post.dtype}")
    dtype = np.dtype(post.dtype)
    kind = "f" if "float" in dtype.name else dtype.kind
    if post.op not in _STEPS or kind not in _STEPS[post.op][1]:
        raise InputError(f"{post.op} is not defined for {post.dtype}")
    return dtype
