"""What `algo="auto"` stands for. It rests only on what all ranks know alike, so they choose alike."""

from functools import lru_cache

from upn512.protocol import DType

from ..collectives.call import Algo, Call
from ..collectives.estimate import estimate
from ..collectives.sizes import Sizing
from ..moe.loads import link_payloads
from ..moe.routing import Routing

_LAYER_HOPS = 2.6
"""What the agreement and the pulls of a layer through the switch cost, in hops. Measured on the model."""


@lru_cache(maxsize=256)
def choose(call: Call, sizing: Sizing) -> Call:
    """`call` with the exact algorithm that the estimate finds fastest, if it left that open."""
    if call.algo is not Algo.AUTO:
        return call
    # A ring rounds at every hop, and a pull is never faster than a push.
    algos = [Algo.DIRECT] if call.kind.reduces else [Algo.DIRECT, Algo.RING]
    if sizing.slots and (call.dtype in sizing.config.dtypes or not call.kind.reduces):
        algos.append(Algo.SWITCH)
    return min((call._replace(algo=algo) for algo in algos), key=lambda each: estimate(each, sizing).cycles)


def choose_for_layer(algo: Algo, routing: Routing, hidden: int, sizing: Sizing, *, overlap: bool) -> Algo:
    """The switch, if the bytes that it saves the busiest link outweigh its further hops."""
    if algo is not Algo.AUTO:
        return algo
    if not (overlap and sizing.slots and DType.BF16 in sizing.config.dtypes):
        return Algo.DIRECT
    direct, switch = (link_payloads(routing, hidden, in_switch=each).max() for each in (False, True))
    hop = sizing.hop + 2 * sizing.config.slot_bytes
    return Algo.SWITCH if direct - switch > _LAYER_HOPS * hop * sizing.planes else Algo.DIRECT
