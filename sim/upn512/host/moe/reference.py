"""What a mixture-of-experts layer must give, worked out on whole arrays."""

from collections.abc import Sequence

import numpy as np

from upn512.numerics import BLOCK_VALUES, compress, convert, reduce
from upn512.numerics.formats import Array, widen
from upn512.protocol import DType, Op

from .routing import NO_EXPERT, Routing


def reference(
    tokens: Sequence[Array], routing: Routing, experts: Array, op: Op = Op.SUM, out_dtype: DType | None = None
) -> list[Array]:
    """Each rank's output, for its `tokens[rank][token, hidden]` and the vectors `experts[expert, hidden]`."""
    return [
        _outputs(
            rows,
            routing.homes(ids),
            ids,
            weights,
            experts,
            op,
            DType.BF16 if out_dtype is None else out_dtype,
        )
        for rows, ids, weights in zip(tokens, routing.ids, routing.weights, strict=True)
    ]


def _outputs(
    rows: Array, homes: Array, ids: Array, weights: Array, experts: Array, op: Op, dtype: DType
) -> Array:
    values, scales = compress(rows)
    outputs = convert(np.zeros(rows.shape), dtype)
    for token in range(len(rows)):
        seen = widen(values[token]) * np.repeat(widen(scales[token]), BLOCK_VALUES)[: rows.shape[1]]
        gains: dict[int, Array] = {}
        with np.errstate(all="ignore"):
            for home, expert, weight in zip(homes[token], ids[token], weights[token], strict=True):
                if home != NO_EXPERT:
                    gains[home] = gains.get(home, 0.0) + float(weight) * widen(experts[expert])
            if gains:
                partials = convert(np.stack(list(gains.values())) * seen, DType.BF16)
                outputs[token] = reduce(partials, op, out_dtype=dtype)
    return outputs
