"""Which benches judge mutants, and in which modules."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache

from upn512.export.verilog import Design, convert
from upn512.protocol import InputError, SwitchConfig
from upn512.verif.kit.bench import configure
from upn512.verif.regression import catalog

from .mutants import count_operators

MAX_MUTANTS = 10_000
_LINK_PARTS = ("llr_sender", "llr_receiver", "credit_sender", "credit_receiver")
_MIXED = (("mixed_precision", True),)
_LINK_OPTIONS = (("width", 128), ("packed_starts", True), ("ordered_sets", True), ("pause_frames", True))
_PCS_PARTS = ("encoder0", "tx_buffer", "rx_buffer", "scrambler", "descrambler", "decoder0")


@dataclass(frozen=True)
class Target:
    """A bench whose design gets mutants."""

    block: str
    bench: str
    spared: tuple[str, ...] = ()
    """Instances that another target mutates."""
    settings: tuple[tuple[str, int | str], ...] = ()
    """Changes to the bench's first variant."""

    @property
    def config(self) -> SwitchConfig:
        return configure(catalog.builtin_bench(self.bench).variants[0], dict(self.settings))

    def design(self) -> Design:
        """The Verilog that is mutated."""
        config = self.config
        return convert(catalog.builtin_bench(self.bench).design(config), self.bench, config=config)


TARGETS = (
    Target("link", "link", spared=_LINK_PARTS),
    Target("link", "link", spared=_LINK_PARTS, settings=_LINK_OPTIONS),
    Target("parser", "parser", settings=_MIXED),
    Target("router", "router"),
    Target("buffer", "buffer"),
    Target("crossbar", "crossbar"),
    Target("crossbar", "crossbar", settings=(("tile_ports", 2),)),
    Target("crossbar", "fence"),
    Target("crossbar", "contribution_fence"),
    Target("egress", "egress"),
    Target("egress", "output_queue"),
    Target("engine", "engine", spared=("alu",), settings=_MIXED),
    Target("alu", "alu", settings=_MIXED),
    Target("registers", "registers", settings=(("ports", 2),)),
    Target("xpu", "xpu", spared=("link0", "link1")),
    Target("phy", "phy"),
    Target("phy", "phy", spared=_PCS_PARTS, settings=(("phy", "25gbase-r"), ("marker_period", 16))),
    *(Target("link", bench) for bench in _LINK_PARTS),
)


@cache
def size(target: Target) -> int:
    """The operators in the target's modules."""
    return count_operators(target.design(), target.spared)


def share_out(count: int, patterns: Sequence[str] = ()) -> dict[Target, int]:
    """`count` mutants in the ratio of the targets' sizes. `patterns` choose targets by block or bench."""
    if not 1 <= count <= MAX_MUTANTS:
        raise InputError(f"--count must be from 1 to {MAX_MUTANTS:,}, not {count}")
    chosen: dict[Target, int] = {}
    for pattern in patterns or ["*"]:
        found = [t for t in TARGETS if fnmatchcase(t.block, pattern) or fnmatchcase(t.bench, pattern)]
        if not found:
            names = dict.fromkeys(name for target in TARGETS for name in (target.block, target.bench))
            raise InputError(f"no block matches {pattern!r}; mutants are made in {', '.join(names)}")
        chosen |= dict.fromkeys(found, 0)
    for _ in range(count):
        chosen[min(chosen, key=lambda target: (chosen[target] + 0.5) / size(target))] += 1
    return {target: mutants for target, mutants in chosen.items() if mutants}
