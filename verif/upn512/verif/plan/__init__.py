"""The test plan: each rule of the specification, with the tests and coverage bins that stand for it."""

import itertools
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

LINE_TARGET = 0.95
_FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class Entry:
    """A rule of the specification, or a requirement that has no id there."""

    rule: str
    title: str
    tests: tuple[str, ...]
    """Names that `upn regress --list` shows, in which `*` is a wildcard, or pytest's `file::function`."""
    bins: tuple[str, ...]
    software: bool = False
    """The rule binds hosts, so no RTL bin can stand for it."""


@dataclass(frozen=True)
class Exclusion:
    """Points of line coverage that no test can reach: those whose module, source line and kind all match."""

    module: str
    text: str
    reason: str
    kind: str = ".*"

    def matches(self, module: str, text: str, kind: str) -> bool:
        return bool(
            re.fullmatch(self.module, module) and re.search(self.text, text) and re.fullmatch(self.kind, kind)
        )


def parse(document: Mapping[str, Any]) -> dict[str, Entry]:
    """The entries of a plan, by rule."""
    return {
        rule: Entry(
            rule,
            table["title"],
            tuple(table.get("tests", ())),
            tuple(name for pattern in table.get("bins", ()) for name in _expand(pattern)),
            table.get("software", False),
        )
        for rule, table in document.items()
    }


def _expand(pattern: str) -> Iterator[str]:
    """The cross that braces describe: `{a,b}.{x,y}` is four names."""
    pieces = [piece.split(",") for piece in re.split(r"[{}]", pattern)]
    return ("".join(choice) for choice in itertools.product(*pieces))


@cache
def entries() -> dict[str, Entry]:
    """The project's plan."""
    return parse(tomllib.loads((_FOLDER / "plan.toml").read_text()))


@cache
def exclusions() -> tuple[Exclusion, ...]:
    """What the line coverage leaves out."""
    tables = tomllib.loads((_FOLDER / "exclusions.toml").read_text()).get("exclude", ())
    return tuple(Exclusion(**table) for table in tables)


def rules_in(text: str) -> set[str]:
    """The rule ids that a page of the specification defines: in bold, opening a list item or table row."""
    return set(re.findall(r"^\s*(?:[-|]\s*)?\*\*([A-Z]{1,2}\d+)\*\*", text, re.MULTILINE))


def faults(plan: Mapping[str, Entry], rules: Collection[str], tests: Collection[str]) -> list[str]:
    """What keeps a plan from standing for these rules with these tests."""
    found = [f"rule {rule} is not in the plan" for rule in sorted(rules) if rule not in plan]
    for rule, entry in plan.items():
        if re.fullmatch(r"[A-Z]{1,2}\d+", rule) and rule not in rules:
            found.append(f"the plan's {rule} is no rule of the specification")
        if not entry.tests:
            found.append(f"{rule} has no test")
        if not entry.bins and not entry.software:
            found.append(f"{rule} has no coverage bin")
        found += [
            f"{rule} names {test}, which does not exist"
            for test in entry.tests
            if not any(fnmatchcase(name, test) for name in tests)
        ]
    return found
