"""Results as JUnit XML, for CI servers."""

import re
from itertools import groupby
from xml.etree import ElementTree

from upn512.verif.regression.job import Outcome
from upn512.verif.regression.runner import Results

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def junit_xml(results: Results) -> bytes:
    """One test suite for each bench. A case that reached no verdict is an error, not a failure."""
    root = ElementTree.Element("testsuites", _totals(results.outcomes))
    by_bench = sorted(results.outcomes, key=lambda outcome: outcome.case.bench)
    for bench, group in groupby(by_bench, key=lambda outcome: outcome.case.bench):
        outcomes = list(group)
        suite = ElementTree.SubElement(root, "testsuite", _totals(outcomes), name=bench, skipped="0")
        for outcome in outcomes:
            name, seconds = outcome.case.label, f"{outcome.seconds:.3f}"
            case = ElementTree.SubElement(suite, "testcase", classname=bench, name=name, time=seconds)
            if not outcome.passed:
                tag = "error" if outcome.error else "failure"
                failure = ElementTree.SubElement(case, tag, message=_NOT_XML.sub("?", outcome.cause))
                failure.text = _NOT_XML.sub("?", f"{outcome.message}\n{outcome.command(results.options)}")
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))


def _totals(outcomes: list[Outcome]) -> dict[str, str]:
    errors = sum(outcome.error for outcome in outcomes)
    return {
        "tests": str(len(outcomes)),
        "failures": str(sum(not outcome.passed for outcome in outcomes) - errors),
        "errors": str(errors),
        "time": f"{sum(outcome.seconds for outcome in outcomes):.3f}",
    }
