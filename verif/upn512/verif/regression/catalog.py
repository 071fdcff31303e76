"""Which tests there are, and which cases a suite or a name stands for."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import cache
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from typing import Any, NamedTuple

from upn512.protocol import InputError
from upn512.verif.benches import BENCHES
from upn512.verif.kit.bench import VARIANTS, Bench, Test, configure

from .job import Case

BENCH_SUITES = {
    "smoke": "short tests of the whole switch",
    "switch": "longer tests of the whole switch",
    "blocks": "each block alone, against its golden model",
    "nightly": "every test in every variant, with coverage targets",
}
CHECK_SUITES = {
    "link": "long random runs of the link block, with faults",
    "formal": "proofs of the real blocks at small sizes",
    "arithmetic": "the RTL's arithmetic against exact references",
    "faults": "collectives under link, plane and rank faults",
}
"""Each is the package of that name in `upn512.verif`, with `names()` and `run(name, seed)`."""

MUTATION = "mutation"
SUITES = BENCH_SUITES | CHECK_SUITES | {MUTATION: "faults put into each block, which its tests must notice"}
MAX_CASES = 100_000
_PACKAGE = Path(__file__).parent.parent


class Selection(NamedTuple):
    """What to run. `patterns` are test names, with or without their bench, and may hold `*`."""

    suite: str | None = None
    patterns: Sequence[str] = ()
    simulators: Sequence[str] = ("verilator",)
    seeds: Sequence[int] = (1,)
    variants: Sequence[str] = ()
    settings: Mapping[str, Any] = {}
    """`SwitchConfig` fields that override every variant's."""
    modules: Sequence[Path] = ()


class Description(NamedTuple):
    """A line of the listing."""

    name: str
    suite: str
    variants: tuple[str, ...]
    summary: str


def tests(modules: Sequence[Path] = ()) -> dict[str, Test]:
    """Every bench test, ours and those of `modules`, by name."""
    benches = [*map(builtin_bench, BENCHES), *(bench for path in modules for bench in _load(path))]
    wanted = {path.resolve() for path in modules}
    return {
        name: test
        for bench in benches
        for name, test in bench.tests.items()
        if (origin := Path(test.body.__code__.co_filename)).is_relative_to(_PACKAGE) or origin in wanted
    }


def find(name: str, modules: Sequence[Path] = ()) -> Test:
    """One test, importing no bench but its own."""
    known = {bench.name: bench for path in modules for bench in _load(path)}
    bench = name.partition(".")[0]
    return (known.get(bench) or builtin_bench(bench)).tests[name]


def checks(suite: str) -> dict[str, str]:
    """What each check of one of `CHECK_SUITES` shows, by name."""
    return {f"{suite}.{name}": text for name, text in import_module(f"upn512.verif.{suite}").names().items()}


def describe(cases: Sequence[Case], modules: Sequence[Path] = ()) -> list[Description]:
    """Each test or check among `cases`, once."""
    known = {
        name: Description(name, suite, (), summary)
        for suite in {case.bench for case in cases if not case.simulator}
        for name, summary in checks(suite).items()
    }
    known |= {name: Description(name, t.suite, t.variants, t.summary) for name, t in tests(modules).items()}
    return [known[name] for name in dict.fromkeys(case.test for case in cases)]


def run_check(name: str, seed: int) -> Mapping[str, object]:
    """Run one of `checks`, and return its figures."""
    suite, _, check = name.partition(".")
    figures: Mapping[str, object] = import_module(f"upn512.verif.{suite}").run(check, seed)
    return figures


def select(selection: Selection) -> list[Case]:
    """The cases of a selection. A name that matches nothing is refused."""
    if not selection.seeds or selection.seeds[MAX_CASES:]:
        raise InputError(f"--seeds must be from 1 to {MAX_CASES:,}")
    if unknown := [variant for variant in selection.variants if variant not in VARIANTS]:
        raise InputError(f"{unknown[0]!r} is not one of the variants {', '.join(VARIANTS)}")
    known = tests(selection.modules) if selection.suite not in CHECK_SUITES else {}
    names = _matching(list(_names(selection, known)), selection)
    if len(names) * len(selection.seeds) > MAX_CASES:
        raise InputError(f"a run has at most {MAX_CASES:,} tests times seeds")
    cases = []
    for name in names:
        if name not in known:
            cases += [Case(name, seed) for seed in selection.seeds]
            continue
        test = known[name]
        for variant in selection.variants or test.variants[: None if selection.suite == "nightly" else 1]:
            config = configure(variant, selection.settings)
            if (lack := test.needs(config)) is None:
                cases += [
                    Case(name, seed, variant, simulator, config)
                    for simulator in selection.simulators
                    for seed in selection.seeds
                ]
            elif len(names) == 1:
                raise InputError(f"{name} needs {lack}")
    return list(dict.fromkeys(cases))


def _names(selection: Selection, known: Mapping[str, Test]) -> Iterator[str]:
    suite = selection.suite or (None if selection.patterns else "smoke")
    yield from (name for name, test in known.items() if suite in (None, "nightly", test.suite))
    # Checks are long, so only a suite's name, or a name that no bench test has, brings them in.
    unmatched = {
        p.partition(".")[0] for p in selection.patterns if not any(_matches(name, p) for name in known)
    }
    for other in CHECK_SUITES:
        if other == suite or (suite is None and other in unmatched):
            yield from checks(other)


def _matching(names: list[str], selection: Selection) -> list[str]:
    chosen: dict[str, None] = {}
    for pattern in selection.patterns or ["*"]:
        found = [name for name in names if _matches(name, pattern)]
        if not found and selection.patterns:
            nearest = get_close_matches(pattern, [*names, *(name.partition(".")[2] for name in names)], n=1)
            hint = f"did you mean {nearest[0]!r}?" if nearest else "`--list` shows the tests"
            where = f" of suite {selection.suite}" if selection.suite else ""
            raise InputError(f"no test{where} matches {pattern!r}; {hint}")
        chosen |= dict.fromkeys(found)
    return list(chosen)


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or any(fnmatchcase(part, pattern) for part in (name, *name.split(".", 1)))


def builtin_bench(name: str) -> Bench:
    """One of `BENCHES`."""
    module = import_module(f"upn512.verif.benches.{BENCHES[name]}")
    return next(value for value in vars(module).values() if isinstance(value, Bench) and value.name == name)


def _load(path: Path) -> list[Bench]:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    return _import_file(path.resolve())


@cache
def _import_file(path: Path) -> list[Bench]:
    name = "upn_user_" + re.sub(r"\W", "_", str(path))
    loader = SourceFileLoader(name, str(path))
    spec = spec_from_loader(name, loader)
    assert spec is not None
    sys.modules[name] = module = module_from_spec(spec)
    try:
        loader.exec_module(module)
    except Exception as error:
        raise InputError(f"{path} does not import: {type(error).__name__}: {error}") from error
    return [value for value in vars(module).values() if isinstance(value, Bench)]
