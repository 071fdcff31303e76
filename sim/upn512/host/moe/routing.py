"""Which experts each rank's tokens go to, and where the experts live."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from upn512.numerics.formats import Array
from upn512.protocol import InputError
from upn512.protocol.shim import MAX_LISTED

from ..runtime.checks import items_of, truth, whole_number
from .tokens import MAX_TOKENS

NO_EXPERT = -1
MAX_EXPERTS = 1 << 16
PATTERNS = ("uniform", "skewed")
_SKEW = 0.8
"""In skewed routing the n-th most popular expert is wanted in proportion to n to the minus this."""
_SCORES_AT_ONCE = 1 << 20
_MOST_RANKS = 1 << 16
_LARGEST_SEED = (1 << 128) - 1


@dataclass(frozen=True)
class Routing:
    """For each rank, its tokens' expert numbers and gate weights, as tokens by choices.

    Experts are dealt to the ranks in blocks. An expert number of -1 is no choice.
    """

    experts: int
    ids: tuple[Array, ...]
    weights: tuple[Array, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "experts", _checked_experts(self.experts))
        object.__setattr__(
            self, "ids", tuple(_numbers("expert numbers", ids) for ids in items_of("ids", self.ids))
        )
        weights_of = (
            _numbers("weights", row).astype(np.float32) for row in items_of("weights", self.weights)
        )
        object.__setattr__(self, "weights", tuple(weights_of))
        if not self.ids or len(self.ids) != len(self.weights):
            raise InputError("routing needs expert numbers and weights for each of at least one rank")
        for rank, (ids, weights) in enumerate(zip(self.ids, self.weights, strict=True)):
            if ids.ndim != 2 or ids.shape != weights.shape or ids.shape[1] != self.ids[0].shape[1]:
                raise InputError(f"rank {rank}'s expert numbers and weights must both be tokens by choices")
            if ids.size and ids.dtype.kind not in "iu":
                raise InputError(f"expert numbers must be whole numbers, not {ids.dtype}")
            if (wrong := ids[(ids < NO_EXPERT) | (ids >= self.experts)]).size:
                raise InputError(f"a token chooses expert {wrong[0]}, but there are only {self.experts}")
            if (
                ids.shape[1] > MAX_LISTED
                and (most := max(map(len, self.destinations(rank)), default=0)) > MAX_LISTED
            ):
                raise InputError(f"a token's experts are on {most} ranks; the limit is {MAX_LISTED}")

    @classmethod
    def random(
        cls,
        ranks: int,
        tokens: int,
        *,
        experts: int = 256,
        choices: int = 8,
        skewed: bool = False,
        seed: int = 0,
    ) -> "Routing":
        """`tokens` for each rank, each with `choices` different experts and weights that add up to one."""
        ranks, tokens = _checked_ranks(ranks), whole_number("a rank's tokens", tokens, 0, MAX_TOKENS)
        experts = _checked_experts(experts)
        choices = whole_number(f"a token's choices of {experts} experts", choices, 1, experts)
        generator = np.random.default_rng(whole_number("the seed", seed, 0, _LARGEST_SEED))
        popularity = -_SKEW * np.log1p(generator.permutation(experts)) if truth("skewed", skewed) else 0.0
        ids = np.empty((ranks * tokens, choices), np.int32)
        step = max(1, _SCORES_AT_ONCE // experts)
        for start in range(0, len(ids), step):
            rows = ids[start : start + step]
            # The top scores under Gumbel noise are a weighted draw without replacement.
            scores = popularity + generator.gumbel(size=(len(rows), experts))
            rows[:] = np.argsort(-scores, axis=1)[:, :choices]
        return cls.dealt(ranks, ids, generator.dirichlet(np.ones(choices), len(ids)), experts=experts)

    @classmethod
    def dealt(
        cls, ranks: int, ids: ArrayLike, weights: ArrayLike | None = None, *, experts: int
    ) -> "Routing":
        """Deal one list of tokens to the ranks in turn. Without weights, a token's choices count alike."""
        ranks, numbers = _checked_ranks(ranks), _numbers("expert numbers", ids)
        if numbers.ndim != 2:
            raise InputError(f"expert numbers must be tokens by choices, not of shape {numbers.shape}")
        chosen = numbers != NO_EXPERT
        gates = (
            chosen / np.maximum(1, chosen.sum(axis=1, keepdims=True))
            if weights is None
            else _numbers("weights", weights)
        )
        if gates.shape != numbers.shape:
            raise InputError(f"weights must be tokens by choices, {numbers.shape}, not {gates.shape}")
        return cls(
            experts,
            tuple(numbers[rank::ranks] for rank in range(ranks)),
            tuple(gates[rank::ranks] for rank in range(ranks)),
        )

    @property
    def ranks(self) -> int:
        return len(self.ids)

    @property
    def choices(self) -> int:
        return int(self.ids[0].shape[1])

    def homes(self, ids: Array) -> Array:
        """The rank of each expert in `ids`, and -1 for no choice."""
        return np.where(ids == NO_EXPERT, NO_EXPERT, ids.astype(np.int64) * self.ranks // self.experts)

    def destinations(self, rank: int) -> list[list[int]]:
        """For each of a rank's tokens, the ranks that hold its experts, once each."""
        return [sorted(set(row) - {NO_EXPERT}) for row in self.homes(self.ids[rank]).tolist()]


def _checked_experts(experts: int) -> int:
    return whole_number("the number of experts", experts, 1, MAX_EXPERTS)


def _checked_ranks(ranks: int) -> int:
    return whole_number("the number of ranks", ranks, 1, _MOST_RANKS)


def _numbers(name: str, values: ArrayLike) -> Array:
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{name} must have the same number of choices for each token") from None
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise InputError(f"{name} must be real numbers, not {array.dtype}")
    return array
