"""Verilator's line coverage, merged over runs.

Each configuration has other Verilog, so the figure is that of one: the whole switch in `VARIANT`.
A block's bench in that variant holds the same modules, and adds to their counts.
"""

import re
from collections import Counter
from functools import cache
from pathlib import Path
from typing import NamedTuple

from .job import Case

VARIANT = "small"
BENCH = "switch"


class Point(NamedTuple):
    """A block of statements or an arm of a condition."""

    module: str
    line: int
    column: int
    kind: str
    text: str


class Points:
    """Hits at each point, and which points belong to the whole switch."""

    def __init__(self) -> None:
        self._hits: Counter[Point] = Counter()
        self._switch: set[Point] = set()

    def update(self, other: "Points") -> None:
        self._hits.update(other._hits)
        self._switch |= other._switch

    def add(self, point: Point, hits: int, *, whole_switch: bool) -> None:
        self._hits[_anywhere(point)] += hits
        if whole_switch:
            self._switch.add(point)

    def hits(self) -> dict[Point, int]:
        """Every point of the whole switch, with its hits in any bench."""
        return {point: self._hits[_anywhere(point)] for point in sorted(self._switch)}


def _anywhere(point: Point) -> Point:
    # The writer numbers modules of one name in the order in which a design uses them.
    return point._replace(module=re.sub(r"_\d+$", "", point.module))


def counts(case: Case) -> bool:
    """Whether a case's lines enter the figure."""
    return case.simulator == "verilator" and case.variant == VARIANT


def read_points(path: Path, bench: str) -> Points:
    """The points in one of Verilator's coverage files."""
    lines_of = cache(lambda source: source.read_bytes().splitlines())
    points = Points()
    for record in re.finditer(r"^C '(.*)' (\d+)$", path.read_text(), re.MULTILINE):
        keys = dict(item.split("\x02", 1) for item in record[1].split("\x01") if item)
        source, line = Path(keys["f"]), int(keys["l"])
        text = lines_of(source)[line - 1].decode(errors="replace").strip()
        point = Point(source.stem, line, int(keys.get("n", 0)), keys["o"], text)
        points.add(point, int(record[2]), whole_switch=bench == BENCH)
    return points
