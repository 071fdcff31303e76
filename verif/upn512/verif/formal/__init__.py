"""Formal proofs of the real blocks at small sizes: the regression suite `formal`. See docs/formal.md."""

from collections.abc import Callable, Mapping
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
    """What is proved, its harness, and how `Prover.prove` goes about it."""

    summary: str
    harness: Callable[[], Harness]
    induction: int | None = None
    depth: int | None = None


PROOFS = {
    "llr": Proof("Frames arrive once and in order, whatever is lost or damaged.", LlrHarness, induction=8),
    "credits": Proof("The receiver's buffer never overflows.", CreditHarness, induction=12),
    "slots": Proof("No rank is added twice, and generations do not mix.", SlotHarness),
    "crossbar-grants": Proof(
        "An output has one input at a time, and only waiting frames are granted.",
        partial(CrossbarHarness, ports=3, forwarding=False),
    ),
    "crossbar-multicast": Proof(
        "An output has one input at a time, also with multicast.",
        partial(CrossbarHarness, ports=2, forwarding=True),
    ),
    "crossbar-turns": Proof(
        "While an input asks, every other wins at most once.", partial(ArbiterHarness, ports=5)
    ),
    "crossbar-starvation": Proof(
        "At most 8 frames pass one that waits.",
        partial(CrossbarHarness, ports=2, forwarding=False, most_passed=8, starvation_limit=1),
        depth=46,
    ),
}


def names() -> dict[str, str]:
    """The proofs that `run` takes, and what each shows."""
    return {name: proof.summary for name, proof in PROOFS.items()}


def run(name: str, seed: int = 0) -> Mapping[str, int | str]:
    """Prove one harness's properties and reach its covers, or raise `RunError`. `seed` has no effect."""
    if name not in PROOFS:
        raise InputError(f"there is no proof {name!r}; choose from {', '.join(PROOFS)}")
    _, build, induction, depth = PROOFS[name]
    harness = build()
    prover = Prover(name, harness)
    covers = {f"{cover}_cycle": prover.reach(cover, COVER_DEPTH) for cover in harness.reaches}
    prover.prove(induction=induction, depth=depth)
    return {"comparisons": len(harness.holds), "depth": depth or "unbounded", **covers}
