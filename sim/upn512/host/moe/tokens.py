"""Tokens as they travel between ranks."""

from dataclasses import dataclass

import numpy as np

from upn512.numerics import BLOCK_VALUES
from upn512.numerics.formats import Array
from upn512.protocol.config import ceil_div

Origin = tuple[int, int]
"""A token's rank, and its row there."""
Destinations = tuple[tuple[int, ...], ...]
"""For each token, its ranks."""

MAX_TOKENS = 1 << 20
MAX_TOKEN_BYTES = 1 << 18


@dataclass(frozen=True, eq=False)
class Dispatched:
    """What one rank has after a dispatch, and needs for the combine."""

    tokens: Array
    """The rows received, in the order of arrival."""
    origins: tuple[Origin, ...]
    destinations: Destinations
    """Where this rank's own tokens went."""
    rank: int


def token_layout(hidden: int, choices: int) -> np.dtype[np.void]:
    """What a layer sends for each token: its FP8 values and their scales, its experts and their weights."""
    return np.dtype(
        [
            ("scales", "<f4", (ceil_div(hidden, BLOCK_VALUES),)),
            ("weights", "<f4", (choices,)),
            ("ids", "<i4", (choices,)),
            ("values", "u1", (hidden,)),
        ]
    )
