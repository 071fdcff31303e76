"""A run's merged coverage, held against the plan."""

from collections import Counter
from dataclasses import dataclass

from upn512.verif import plan
from upn512.verif.regression.lines import Point
from upn512.verif.regression.runner import Results


@dataclass(frozen=True)
class Coverage:
    """Hits in every planned bin and at every line that counts."""

    bins: dict[str, int]
    lines: dict[Point, int]
    excluded: Counter[plan.Exclusion]

    @classmethod
    def of(cls, results: Results) -> "Coverage":
        seen = results.bins
        bins = {name: seen[name] for entry in plan.entries().values() for name in entry.bins}
        lines: dict[Point, int] = {}
        excluded: Counter[plan.Exclusion] = Counter()
        for point, hits in results.points.hits().items():
            reasons = (e for e in plan.exclusions() if e.matches(point.module, point.text, point.kind))
            if not hits and (exclusion := next(reasons, None)):
                excluded[exclusion] += 1
            else:
                lines[point] = hits
        return cls(bins, lines, excluded)

    @property
    def holes(self) -> list[str]:
        """The planned bins without a hit."""
        return [name for name, hits in self.bins.items() if not hits]

    @property
    def bin_fraction(self) -> float:
        return 1 - len(self.holes) / len(self.bins) if self.bins else 0.0

    @property
    def lines_hit(self) -> int:
        return sum(hits > 0 for hits in self.lines.values())

    @property
    def line_fraction(self) -> float | None:
        """None if the run did not measure it."""
        return self.lines_hit / len(self.lines) if self.lines else None

    def shortfall(self) -> str | None:
        """Why this coverage does not sign the design off, if it does not."""
        if self.holes:
            return f"{len(self.holes)} planned bins were not hit, among them {', '.join(self.holes[:5])}"
        if self.line_fraction is not None and self.line_fraction < plan.LINE_TARGET:
            return f"line coverage is {self.line_fraction:.1%}, under {plan.LINE_TARGET:.0%}"
        return None
