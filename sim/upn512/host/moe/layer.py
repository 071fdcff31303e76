"""A mixture-of-experts layer on one rank: dispatch in FP8, the experts' work, and combine in BF16."""

from collections.abc import Callable

import numpy as np

from upn512.numerics import BLOCK_VALUES, compress, convert, numpy_dtype
from upn512.numerics.formats import Array, widen
from upn512.protocol import DType, InputError
from upn512.protocol.config import ceil_div

from ..collectives.call import Call, Collective
from ..collectives.member import Member
from ..loop import Handle
from ..memory import Bytes, as_bytes
from . import dispatch
from .combine import Combine, SwitchCombine, combine_class
from .dispatch import Dispatch, Origin, check_tokens
from .routing import Routing

TOKENS_AHEAD = 1
"""How far dispatch runs ahead of an owner's pulls. Further, and the two would no longer overlap."""
_E4M3 = numpy_dtype(DType.FP8E4M3)


def token_layout(hidden: int, choices: int) -> np.dtype[np.void]:
    """What travels for each token: its FP8 values with their scales, and its experts with their weights."""
    return np.dtype(
        [
            ("scales", "<f4", (ceil_div(hidden, BLOCK_VALUES),)),
            ("weights", "<f4", (choices,)),
            ("ids", "<i4", (choices,)),
            ("values", "u1", (hidden,)),
        ]
    )


class _Layer:
    """With `overlap` a token is combined while later ones are still being dispatched."""

    def __init__(self, member: Member, routing: Routing, experts: Array, call: Call, overlap: bool) -> None:
        self._member = member
        self._routing = routing
        self._experts = experts
        self._call = call
        self._overlap = overlap
        self._layout = token_layout(call.elements, routing.choices)
        self._held: list[tuple[Origin, Bytes]] = []

    def begin(self, sending: Dispatch) -> Handle[Array]:
        summing = combine_class(self._call)(self._member, self._call, sending.destinations)
        if self._overlap:
            sending.on_token = lambda origin, token: summing.supply(origin, self._partial(token))
        else:
            sending.on_token = lambda origin, token: self._held.append((origin, token))
            sending.handle.then(lambda _: self._combine_held(summing))
        if isinstance(summing, SwitchCombine):
            summing.paused = not self._overlap
            if self._overlap:
                sending.allowed = TOKENS_AHEAD
                summing.on_pulling = lambda token: sending.release(token + 1 + TOKENS_AHEAD)
                summing.handle.then(lambda _: sending.release(len(sending.destinations)))
        summing.launch()
        sending.launch()
        return self._member.network.loop.spawn(self._both(sending, summing), summing.handle.what)

    def _combine_held(self, summing: Combine) -> None:
        for origin, token in self._held:
            summing.supply(origin, self._partial(token))
        if isinstance(summing, SwitchCombine):
            summing.paused = False
            self._member.slots.wake()

    @staticmethod
    async def _both(sending: Dispatch, summing: Combine) -> Array:
        await sending.handle
        outputs: Array = await summing.handle
        return outputs

    def _partial(self, data: Bytes) -> Bytes:
        """The token times the weighted sum of this rank's chosen experts, rounded once."""
        token = data.view(self._layout)[0]
        values = (
            widen(token["values"].view(_E4M3))
            * np.repeat(widen(token["scales"]), BLOCK_VALUES)[: self._call.elements]
        )
        here = self._routing.homes(token["ids"]) == self._member.rank
        with np.errstate(all="ignore"):
            gain = sum(
                float(weight) * widen(self._experts[e])
                for e, weight in zip(token["ids"][here], token["weights"][here], strict=True)
            )
            return as_bytes(convert(gain * values, DType.BF16))


def prepare(
    member: Member, tokens: Array, routing: Routing, experts: Array, algo: str, overlap: bool
) -> Callable[[], Handle[Array]]:
    """Check one rank's arguments, and compress its tokens. The result starts the layer."""
    check_tokens("tokens", tokens)
    ids, hidden = routing.ids[member.rank], tokens.shape[-1]
    if tokens.shape != (len(ids), hidden):
        raise InputError(
            f"rank {member.rank} has routing for {len(ids)} tokens, but tokens of shape {tokens.shape}"
        )
    if not isinstance(experts, np.ndarray) or experts.shape != (routing.experts, hidden):
        raise InputError(f"experts must be an array of {routing.experts} vectors of {hidden} values")
    packed = np.empty(len(ids), token_layout(hidden, routing.choices))
    values, packed["scales"] = compress(tokens)
    packed["values"], packed["ids"], packed["weights"] = (
        values.view(np.uint8),
        ids,
        routing.weights[member.rank],
    )
    rows = packed.view(np.uint8).reshape(len(ids), packed.itemsize)
    make_dispatch = dispatch.prepare(member, rows, routing.destinations(member.rank), algo)
    call = Call(Collective.COMBINE, dispatch.moe_algo(algo), DType.BF16, hidden)
    member.check(call, reduces=True)
    return lambda: _Layer(member, routing, experts, call, overlap).begin(make_dispatch())
