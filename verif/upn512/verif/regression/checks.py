"""Running a proof or a sweep, which needs no bench."""

import time
import traceback

from upn512.protocol import InputError, RunError

from . import catalog
from .job import Case, Outcome


def run_check(case: Case) -> Outcome:
    """The verdict on one case of a suite in `catalog.CHECK_SUITES`."""
    outcome, start = Outcome(case), time.monotonic()
    try:
        outcome.figures = dict(catalog.run_check(case.test, case.seed))
    except (RunError, InputError, AssertionError) as error:
        outcome.cause, outcome.message = _cause(error, case), str(error)
    except Exception as error:
        outcome.cause, outcome.message = f"{type(error).__name__} in {_origin(error)}", traceback.format_exc()
        outcome.error = True
    else:
        outcome.comparisons = int(str(outcome.figures.pop("comparisons", 0)))
        if not outcome.comparisons:
            outcome.cause = outcome.message = "the test compared nothing"
    outcome.seconds = time.monotonic() - start
    return outcome


def _cause(error: BaseException, case: Case) -> str:
    """The `cause` that the error, or one behind it, names. Otherwise, where the first of them was raised."""
    while not hasattr(error, "cause") and error.__cause__ is not None:
        error = error.__cause__
    return str(getattr(error, "cause", f"{case.test} failed in {_origin(error)}"))


def _origin(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    return frames[-1].name if frames else "another process"
