"""The area and the clock of the switch or of one block."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from upn512.export.blocks import convert_block
from upn512.export.synth import LIBERTY_BYTES, Synthesis, liberty_files, synthesise
from upn512.protocol import InputError, SwitchConfig
from upn512.protocol.config import whole
from upn512.workloads.access import reading

MOST_PORTS = 64
"""For an FPGA. The crossbar grows with the square of the radix, and these flows take it whole."""


@dataclass(frozen=True)
class BlockCost:
    mapped: Synthesis
    """The block as configured, which gives the area."""
    timed: Synthesis
    """What gives the clock: the same, or an engine with fewer slots if only that fits the FPGA."""
    notes: list[str]


def measure_block(
    block: str,
    config: SwitchConfig,
    target: str,
    *,
    liberty: Path | Sequence[Path] | None = None,
    route: bool = True,
    seed: int = 1,
    planes: int = 1,
    starting: Callable[[], object] = lambda: None,
) -> BlockCost:
    """Synthesise a block, and route it where the target allows. `starting` is called before each run."""
    if target != "asic" and block in ("switch", "crossbar") and config.ports > MOST_PORTS:
        raise InputError(
            f"the {block} can be synthesised for {target} with up to {MOST_PORTS} ports, not {config.ports}"
        )
    if (seed := whole("the seed", seed)) >> 31:
        raise InputError(f"the seed must be below {1 << 31}, not {seed}")
    for file in liberty_files(liberty):
        with reading(file, LIBERTY_BYTES):
            pass

    def run(slots: int) -> Synthesis:
        starting()
        design = convert_block(block, replace(config, slots=slots), planes=planes)
        return synthesise(design, target, liberty=liberty, route=route, seed=seed, flatten=block != "switch")

    slots = config.slots
    mapped = timed = run(slots)
    notes = [f"Not routed: {mapped.too_large}."] if mapped.too_large and route else []
    while notes and block == "reduce" and slots > 1 and "block RAMs" in (timed.too_large or ""):
        slots //= 2
        timed = run(slots)
        if not timed.too_large:
            notes = [f"Routed with {slots} slots: with {config.slots}, {mapped.too_large}."]
    if mapped.untimed:
        notes.append(f"Not timed: {mapped.untimed}. The deepest path is counted within one mapped block.")
    elif target == "asic":
        notes.append("Wires, the clock tree and the RAMs are not timed, and are not in the cell area.")
    return BlockCost(mapped, timed, notes)
