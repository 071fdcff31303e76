"""The payload that a mixture-of-experts layer puts on each link."""

import numpy as np

from upn512.numerics.formats import Array
from upn512.protocol import DType

from .routing import Routing
from .tokens import token_layout


def link_payloads(routing: Routing, hidden: int, *, in_switch: bool) -> Array:
    """The bytes that each rank must send (row 0) and receive (row 1)."""
    token, partial = token_layout(hidden, routing.choices).itemsize, hidden * DType.BF16.itemsize
    loads = np.zeros((2, routing.ranks), np.int64)
    up, down = loads
    for owner in range(routing.ranks):
        for ranks in routing.destinations(owner):
            if remote := [rank for rank in ranks if rank != owner]:
                copies = 1 if in_switch else len(remote)
                up[owner] += copies * token
                down[remote] += token
                # The slot must have the owner's own partial too, or the sum would be rounded twice.
                up[ranks if in_switch else remote] += partial
                down[owner] += copies * partial
    return loads
