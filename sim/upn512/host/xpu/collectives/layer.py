"""A mixture-of-experts layer on one rank: dispatch in FP8, the experts' work, and combine in BF16."""

import numpy as np

from upn512.numerics import BLOCK_VALUES, convert, numpy_dtype
from upn512.numerics.formats import Array, widen
from upn512.protocol import DType

from ...interface.work import LayerWork
from ...moe.tokens import Origin, token_layout
from ...runtime.memory import Bytes, as_bytes
from .combine import SwitchCombine, new_combine
from .dispatch import Dispatch
from .membership import Membership
from .slots import python_slots

TOKENS_AHEAD = 1
"""How far dispatch runs ahead of an owner's pulls. Further, and the two would no longer overlap."""
_E4M3 = numpy_dtype(DType.FP8E4M3)


class Experts:
    """One rank's share of a layer's compute."""

    def __init__(self, work: LayerWork, rank: int) -> None:
        self._rank = rank
        self._routing = work.routing
        self._experts = work.experts
        self._call = work.combine
        self._layout = token_layout(work.combine.elements, work.routing.choices)

    def partial(self, data: Bytes) -> Bytes:
        """The token times the weighted sum of this rank's chosen experts, rounded once."""
        token = data.view(self._layout)[0]
        values = (
            widen(token["values"].view(_E4M3))
            * np.repeat(widen(token["scales"]), BLOCK_VALUES)[: self._call.elements]
        )
        here = self._routing.homes(token["ids"]) == self._rank
        with np.errstate(all="ignore"):
            gain = sum(
                float(weight) * widen(self._experts[e])
                for e, weight in zip(token["ids"][here], token["weights"][here], strict=True)
            )
            return as_bytes(convert(gain * values, DType.BF16))


class Layer:
    """Joins a dispatch to a combine. With `overlap` a token is combined while later ones are dispatched."""

    def __init__(self, member: Membership, work: LayerWork) -> None:
        self._member = member
        self._partial = Experts(work, member.rank).partial
        overlap = work.overlap and not member.lockstep
        self._held: list[tuple[Origin, Bytes]] = []
        self.sending = sending = Dispatch(member, work)
        self.summing = summing = new_combine(member, work.number + 1, work.combine, work.destinations)
        if overlap:
            sending.on_token = lambda origin, token: summing.supply(origin, self._partial(token))
        else:
            sending.on_token = lambda origin, token: self._held.append((origin, token))
            sending.handle.then(lambda _: self._combine_held())
        if isinstance(summing, SwitchCombine):
            summing.paused = not overlap
            if overlap:
                sending.allowed = TOKENS_AHEAD
                summing.on_pulling = lambda token: sending.release(token + 1 + TOKENS_AHEAD)
                summing.handle.then(lambda _: sending.release(len(sending.destinations)))

    async def outputs(self) -> Array:
        """The sums, once both collectives have ended."""
        await self.sending.handle
        sums: Array = await self.summing.handle
        return sums

    def _combine_held(self) -> None:
        for origin, token in self._held:
            self.summing.supply(origin, self._partial(token))
        if isinstance(self.summing, SwitchCombine):
            self.summing.paused = False
            python_slots(self._member).wake()
