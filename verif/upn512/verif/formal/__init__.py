"""Formal proofs of the real blocks at small sizes: the regression suite `formal`. See docs/formal.md."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from upn512.protocol import InputError

from .credits import CreditHarness
from .crossbar import ArbiterHarness, CrossbarHarness
from .harness import Harness
from .llr import LlrHarness
from .sby import Prover
from .slots import SlotHarness

__all__ = ["PROOFS", "names", "run"]

COVER_DEPTH = 80


class Proof(NamedTuple):
    """A harness, and how `Prover.prove` goes about it."""

    harness: Callable[[], Harness]
    induction: int | None = None
    depth: int | None = None


PROOFS = {
    "llr": Proof(LlrHarness, induction=8),
    "credits": Proof(CreditHarness, induction=12),
    "slots": Proof(SlotHarness),
    "crossbar-grants": Proof(partial(CrossbarHarness, ports=3, forwarding=False)),
    "crossbar-multicast": Proof(partial(CrossbarHarness, ports=2, forwarding=True)),
    "crossbar-turns": Proof(partial(ArbiterHarness, ports=5)),
    "crossbar-starvation": Proof(
        partial(CrossbarHarness, ports=2, forwarding=False, most_passed=8, starvation_limit=1), depth=46
    ),
}


def names() -> Sequence[str]:
    """The proofs that `run` takes."""
    return list(PROOFS)


def run(name: str, seed: int = 0) -> Mapping[str, int | str]:
    """Prove one harness's properties and reach its covers, or raise `RunError`. `seed` has no effect."""
    if name not in PROOFS:
        raise InputError(f"there is no proof {name!r}; choose from {', '.join(PROOFS)}")
    build, induction, depth = PROOFS[name]
    harness = build()
    prover = Prover(name, harness)
    covers = {f"{cover}_cycle": prover.reach(cover, COVER_DEPTH) for cover in harness.reaches}
    prover.prove(induction=induction, depth=depth)
    return {"comparisons": len(harness.holds), "depth": depth or "unbounded", **covers}
