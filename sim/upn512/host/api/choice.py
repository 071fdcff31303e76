"""What `algo="auto"` stands for. It rests only on what all ranks know alike, so they choose alike."""

from functools import lru_cache

from ..collectives.call import Algo, Call, Collective
from ..collectives.estimate import estimate
from ..collectives.sizes import Sizing
from ..moe.loads import link_payloads
from ..moe.routing import Routing

_LAYER_HOPS = 2.6
"""What the agreement and the pulls of a layer through the switch cost, in hops. Measured on the model."""


def flattened(call: Call, leaves: int) -> Call:
    """`hierarchical` is `switch` within one leaf, and for what only copies: that crosses each trunk once."""
    flat = call.algo is Algo.HIERARCHICAL and (leaves < 2 or not call.kind.reduces)
    return call._replace(algo=Algo.SWITCH) if flat else call


@lru_cache(maxsize=256)
def choose(call: Call, sizing: Sizing) -> Call:
    """`call` with the exact algorithm that the estimate finds fastest, if it left that open."""
    if call.algo is not Algo.AUTO:
        return call
    in_switch = sizing.slots and not call.lacking(sizing.config)
    if call.counts is not None:
        # Through the switch the largest block crosses its rank's link once, and not once for each peer.
        copies = call.kind is not Collective.ALL_TO_ALL
        return call._replace(algo=Algo.SWITCH if in_switch and copies else Algo.DIRECT)
    # A ring rounds at every hop, and a pull is never faster than a push.
    algos = [Algo.DIRECT] if call.kind.reduces else [Algo.DIRECT, Algo.RING]
    if in_switch:
        algos.append(Algo.SWITCH)
    return min((call._replace(algo=algo) for algo in algos), key=lambda each: estimate(each, sizing).cycles)


def choose_for_layer(combine: Call, routing: Routing, sizing: Sizing, *, overlap: bool) -> Algo:
    """The switch, if the bytes that it saves the busiest link outweigh its further hops."""
    if combine.algo is not Algo.AUTO:
        return combine.algo
    if not (overlap and sizing.slots) or combine.lacking(sizing.config):
        return Algo.DIRECT
    direct, switch = (
        link_payloads(routing, combine.elements, in_switch=each).max() for each in (False, True)
    )
    hop = sizing.hop + 2 * sizing.config.slot_bytes
    return Algo.SWITCH if direct - switch > _LAYER_HOPS * hop * sizing.planes else Algo.DIRECT
