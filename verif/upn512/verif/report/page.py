"""One self-contained web page with a run's results, merged coverage and holes."""

from collections import defaultdict
from fnmatch import fnmatchcase

from jinja2 import Environment, PackageLoader, StrictUndefined

from upn512.verif import plan
from upn512.verif.regression import lines
from upn512.verif.regression.job import Outcome
from upn512.verif.regression.runner import Results

from .coverage import Coverage


def html_page(title: str, results: Results, coverage: Coverage, failure: str | None) -> str:
    """The page. It needs no network and runs no script."""
    by_test: dict[str, list[Outcome]] = defaultdict(list)
    for outcome in results.outcomes:
        by_test[outcome.case.test].append(outcome)
    modules: dict[str, dict[lines.Point, int]] = defaultdict(dict)
    for point, hits in coverage.lines.items():
        modules[point.module][point] = hits

    def verdict(pattern: str) -> str:
        outcomes = [o for name, found in by_test.items() if fnmatchcase(name, pattern) for o in found]
        return "idle" if not outcomes else "good" if all(o.passed for o in outcomes) else "bad"

    templates = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    templates.filters["grouped"] = "{:,}".format
    return templates.get_template("page.html").render(
        title=title,
        results=results,
        coverage=coverage,
        failure=failure,
        by_test=by_test,
        entries=plan.entries().values(),
        modules=modules,
        variant=lines.VARIANT,
        verdict=verdict,
    )
