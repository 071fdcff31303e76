"""What each collective must give, worked out on whole arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from upn512.numerics import convert, extend_mean, reduce
from upn512.numerics.formats import Array
from upn512.protocol import Op

from .call import Algo, Call, Collective, block_start
from .hierarchy import Leaves, finished, stage


def reference(call: Call, inputs: Array, leaves: Leaves = ()) -> Array:
    """The outputs for `inputs[ranks, elements]`. Rows that are all alike share their memory.

    Only `hierarchical` depends on the `leaves`.
    """
    ranks, count = inputs.shape
    if call.kind.reduces:
        counts = np.diff([block_start(count, ranks, block) for block in range(ranks + 1)])
        total = _total(call, inputs, counts, leaves)
        if call.kind is Collective.ALL_REDUCE:
            return np.broadcast_to(total, inputs.shape)
        if call.kind is Collective.REDUCE_SCATTER:
            return total.reshape(ranks, count // ranks)
        outputs = _in_result_type(call, inputs)
        outputs[call.root] = total
        return outputs
    if call.kind is Collective.ALL_GATHER:
        return np.broadcast_to(inputs.reshape(-1), (ranks, ranks * count))
    if call.kind is Collective.ALL_TO_ALL:
        return inputs.reshape(ranks, ranks, count // ranks).swapaxes(0, 1).reshape(ranks, count)
    return np.broadcast_to(inputs[call.root], inputs.shape)


def uneven_reference(call: Call, inputs: Sequence[Array], counts: Any) -> list[Array]:
    """Each rank's output for flat `inputs`. An all-to-all's `counts` are by sender and receiver."""
    if call.kind is Collective.ALL_GATHER:
        return [np.concatenate(inputs)] * len(inputs)
    if call.kind is Collective.REDUCE_SCATTER:
        return np.split(_total(call, np.stack(inputs), counts), np.cumsum(counts)[:-1])
    blocks = [np.split(row, np.cumsum(sent)[:-1]) for row, sent in zip(inputs, counts, strict=True)]
    return [np.concatenate(received) for received in zip(*blocks, strict=True)]


def _in_result_type(call: Call, inputs: Array) -> Array:
    return inputs.copy() if call.out_dtype is None else convert(inputs, call.out_dtype)


def _total(call: Call, inputs: Array, counts: Any, leaves: Leaves = ()) -> Array:
    if call.algo is Algo.HIERARCHICAL and len(leaves) > 1:
        each = stage(call)
        partials = [_total(each, convert(inputs[list(ranks)], each.dtype), None) for ranks in leaves]
        return finished(call, _total(each, np.stack(partials), None), len(inputs))
    if call.algo is Algo.RING and len(inputs) > 1:
        return _ring_total(call, _in_result_type(call, inputs), counts)
    return reduce(inputs, call.op, saturate=call.saturate, out_dtype=call.out_dtype)


def _ring_total(call: Call, inputs: Array, counts: Any) -> Array:
    """Block b starts at rank b + 1 and is rounded at every hop up to rank b. A reduce is the root's block."""
    ranks, count = inputs.shape
    last = (
        np.full(count, call.root) if call.kind is Collective.REDUCE else np.repeat(np.arange(ranks), counts)
    )
    columns = np.arange(count)
    partial: Array = inputs[(last + 1) % ranks, columns]
    for hop in range(2, ranks + 1):
        operand = inputs[(last + hop) % ranks, columns]
        if call.op is Op.AVG:
            partial = extend_mean(partial, hop - 1, operand, saturate=call.saturate)
        else:
            partial = reduce(np.stack([partial, operand]), call.op, saturate=call.saturate)
    return partial
