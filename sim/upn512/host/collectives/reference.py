"""What each collective must give, worked out on whole arrays."""

import numpy as np

from upn512.numerics import reduce
from upn512.numerics.formats import Array

from .call import Algo, Call, Collective, block_start


def reference(call: Call, inputs: Array) -> Array:
    """The outputs for `inputs[ranks, elements]`. Rows that are all alike share their memory."""
    ranks, count = inputs.shape
    if call.kind.reduces:
        total = _ring_total(call, inputs) if call.algo is Algo.RING and ranks > 1 else _total(call, inputs)
        if call.kind is Collective.ALL_REDUCE:
            return np.broadcast_to(total, inputs.shape)
        if call.kind is Collective.REDUCE_SCATTER:
            return total.reshape(ranks, count // ranks)
        outputs = inputs.copy()
        outputs[call.root] = total
        return outputs
    if call.kind is Collective.ALL_GATHER:
        return np.broadcast_to(inputs.reshape(-1), (ranks, ranks * count))
    if call.kind is Collective.ALL_TO_ALL:
        return inputs.reshape(ranks, ranks, count // ranks).swapaxes(0, 1).reshape(ranks, count)
    return np.broadcast_to(inputs[call.root], inputs.shape)


def _total(call: Call, operands: Array) -> Array:
    return reduce(operands, call.op, saturate=call.saturate)


def _ring_total(call: Call, inputs: Array) -> Array:
    """Block b starts at rank b + 1 and is rounded at every hop up to rank b. A reduce is the root's block."""
    ranks, count = inputs.shape
    if call.kind is Collective.REDUCE:
        last = np.full(count, call.root)
    else:
        last = np.repeat(
            np.arange(ranks), np.diff([block_start(count, ranks, block) for block in range(ranks + 1)])
        )
    columns = np.arange(count)
    partial: Array = inputs[(last + 1) % ranks, columns]
    for hop in range(2, ranks + 1):
        partial = _total(call, np.stack([partial, inputs[(last + hop) % ranks, columns]]))
    return partial
