"""Formal proofs of the real blocks at small sizes: the regression suite `formal`. See docs/formal.md."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from upn512.export.blocks import BLOCKS, build_block
from upn512.protocol import DType, InputError, SwitchConfig

from .credits import CreditHarness
from .crossbar import ArbiterHarness, CrossbarHarness
from .equivalence import prove_equivalent
from .fence import FenceHarness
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
    "tiled-grants": Proof(
        "With tiles, an output has two inputs at a time, and each beat arrives once.",
        partial(CrossbarHarness, ports=3, forwarding=False, tile_ports=2),
    ),
    "tiled-multicast": Proof(
        "The same with multicast.", partial(CrossbarHarness, ports=2, forwarding=True, tile_ports=2)
    ),
    "tiled-starvation": Proof(
        "With tiles, at most 8 frames pass one that waits.",
        partial(CrossbarHarness, ports=2, forwarding=False, tile_ports=2, most_passed=8, starvation_limit=1),
        depth=46,
    ),
    "tiled-turns": Proof(
        "With tiles, an input that waits for one output is passed by at most 4 frames.",
        partial(
            CrossbarHarness,
            ports=3,
            forwarding=False,
            tile_ports=2,
            most_passed=4,
            starvation_limit=32,
            alone=True,
        ),
        depth=46,
    ),
    "fence-frames": Proof(
        "A halted port finishes every grant on time, with poison only.",
        partial(FenceHarness, forwarding=True),
    ),
    "fence-contributions": Proof(
        "The same for contributions, which never shrink.", partial(FenceHarness, forwarding=False)
    ),
}

_NARROW = SwitchConfig(
    ports=3, slots=2, slot_bytes=64, groups=2, max_frame_bytes=256, buffer_bytes=1024, replay_bytes=1024
)
_WIDE = replace(_NARROW, ports=2, width=256, dtypes=(DType.FP8E5M2,), ecc=True, buffer_bytes=2048)
_UNPROVED = ("phy",)
"""The proof knows one clock, and the PHY has three."""
_EQUIVALENCES = {f"verilog-{block}": (block, _NARROW) for block in BLOCKS if block not in _UNPROVED} | {
    # The engine's own proof covers the other types.
    "verilog-switch": ("switch", replace(_NARROW, dtypes=(DType.FP8E4M3,))),
    "verilog-wide-switch": ("switch", _WIDE),
    "verilog-tiled-switch": ("switch", replace(_NARROW, dtypes=(DType.INT32,), tile_ports=2)),
    "verilog-wide-link": ("link", _WIDE),
    "verilog-xpu": ("xpu", replace(_NARROW, max_frame_bytes=512, buffer_bytes=2048, replay_bytes=2048)),
}
"""Between them, every module of the design."""


def names() -> dict[str, str]:
    """The proofs that `run` takes, and what each shows."""
    return {name: proof.summary for name, proof in PROOFS.items()} | {
        name: f"The Verilog of the {block} block at width {config.width} is equivalent to Amaranth's own."
        for name, (block, config) in _EQUIVALENCES.items()
    }


def run(name: str, seed: int = 0) -> Mapping[str, int | str]:
    """Prove one harness's properties and reach its covers, or raise `RunError`. `seed` has no effect."""
    if name in _EQUIVALENCES:
        return prove_equivalent(partial(build_block, *_EQUIVALENCES[name]))
    if name not in PROOFS:
        raise InputError(f"there is no proof {name!r}; choose from {', '.join(names())}")
    _, build, induction, depth = PROOFS[name]
    harness = build()
    prover = Prover(name, harness)
    covers = {f"{cover}_cycle": prover.reach(cover, COVER_DEPTH) for cover in harness.reaches}
    prover.prove(induction=induction, depth=depth)
    return {"comparisons": len(harness.holds), "depth": depth or "unbounded", **covers}
