"""The verdict on a whole run, and the files and record that report it."""

from dataclasses import dataclass
from pathlib import Path

from upn512.tools import write_atomically
from upn512.verif.regression.catalog import Selection
from upn512.verif.regression.runner import Results

from .coverage import Coverage
from .junit import junit_xml
from .page import html_page

_CASE_KEYS = ("test", "variant", "simulator", "seed")
_OUTCOME_KEYS = ("passed", "cycles", "comparisons", "figures", "waves")


@dataclass(frozen=True)
class Summary:
    """`failure` says why the run fails, if it does."""

    results: Results
    coverage: Coverage
    failure: str | None

    @property
    def page(self) -> Path:
        return self.results.options.out / "report.html"

    @property
    def junit(self) -> Path:
        return self.results.options.out / "junit.xml"

    def record(self) -> dict[str, object]:
        """The run as plain data."""
        results = self.results
        return {
            "passed": results.passed,
            "failed": results.failed,
            "coverage": self.coverage.bin_fraction,
            "line_coverage": self.coverage.line_fraction,
            "holes": self.coverage.holes,
            "failures": [
                {
                    "cause": cause,
                    "cases": [outcome.case.label for outcome in outcomes],
                    "message": outcomes[0].message,
                    "command": outcomes[0].command(results.options),
                }
                for cause, outcomes in results.failures.items()
            ],
            "cases": [
                {key: getattr(outcome.case, key) for key in _CASE_KEYS}
                | {key: getattr(outcome, key) for key in _OUTCOME_KEYS}
                for outcome in results.outcomes
            ],
            "report": self.page,
            "junit": self.junit,
        }


def write_reports(results: Results, selection: Selection) -> Summary:
    """Judge a run, and write its web page and JUnit file. Only a whole nightly run must meet the targets."""
    coverage, failure = Coverage.of(results), None
    if not results.outcomes:
        failure = "no test ran"
    elif results.failed:
        failure = f"{results.failed} of {len(results.outcomes)} cases failed"
    elif selection.suite == "nightly" and not (
        selection.patterns or selection.variants or selection.settings
    ):
        failure = coverage.shortfall()
    summary = Summary(results, coverage, failure)
    title = f"upn512 regression: {selection.suite or ', '.join(selection.patterns) or 'smoke'}"
    write_atomically(summary.junit, junit_xml(results))
    write_atomically(summary.page, html_page(title, results, coverage, failure))
    return summary
