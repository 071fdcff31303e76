"""What a mixture-of-experts layer must give, worked out on whole arrays."""

from collections.abc import Sequence

import numpy as np

from upn512.numerics import BLOCK_VALUES, compress, convert, reduce
from upn512.numerics.formats import Array, widen
from upn512.protocol import DType, Op

from .routing import NO_EXPERT, Routing


def reference(tokens: Sequence[Array], routing: Routing, experts: Array) -> list[Array]:
    """Each rank's output, for its `tokens[rank][token, hidden]` and the vectors `experts[expert, hidden]`."""
    return [
        _outputs(rows, routing.homes(ids), ids, weights, experts)
        for rows, ids, weights in zip(tokens, routing.ids, routing.weights, strict=True)
    ]


def _outputs(rows: Array, homes: Array, ids: Array, weights: Array, experts: Array) -> Array:
    values, scales = compress(rows)
    outputs = convert(np.zeros(rows.shape), DType.BF16)
    for token in range(len(rows)):
        seen = widen(values[token]) * np.repeat(widen(scales[token]), BLOCK_VALUES)[: rows.shape[1]]
        gains: dict[int, Array] = {}
        with np.errstate(all="ignore"):
            for home, expert, weight in zip(homes[token], ids[token], weights[token], strict=True):
                if home != NO_EXPERT:
                    gains[home] = gains.get(home, 0.0) + float(weight) * widen(experts[expert])
            if gains:
                outputs[token] = reduce(convert(np.stack(list(gains.values())) * seen, DType.BF16), Op.SUM)
    return outputs
