"""Which benches judge mutants, and in which modules."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from upn512.protocol import InputError

MAX_MUTANTS = 10_000


@dataclass(frozen=True)
class Target:
    """A bench, whose design gets `share` parts of a run's mutants."""

    block: str
    bench: str
    share: int
    spared: tuple[str, ...] = ()
    """Instances that another target mutates."""
    settings: tuple[tuple[str, int], ...] = ()
    """Changes to the bench's first variant."""


TARGETS = (
    Target("link", "link", 4, spared=("llr_sender", "llr_receiver", "credit_sender", "credit_receiver")),
    Target("parser", "parser", 4),
    Target("crossbar", "crossbar", 4),
    Target("engine", "engine", 4, spared=("alu",)),
    Target("alu", "alu", 4),
    Target("registers", "registers", 4, settings=(("ports", 2),)),
    *(
        Target("link", bench, 1)
        for bench in ("llr_sender", "llr_receiver", "credit_sender", "credit_receiver")
    ),
)


def share_out(count: int, patterns: Sequence[str] = ()) -> dict[Target, int]:
    """`count` mutants over the targets whose block or bench matches a pattern; by default over all."""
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
        chosen[min(chosen, key=lambda target: (chosen[target] + 0.5) / target.share)] += 1
    return {target: mutants for target, mutants in chosen.items() if mutants}
