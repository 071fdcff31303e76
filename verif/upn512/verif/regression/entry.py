"""The module that cocotb loads in the simulator: one cocotb test for each case of the job."""

import faulthandler
import pickle
import time
import traceback
from pathlib import Path
from typing import Any

import cocotb
from cocotb.triggers import Timer
from pyuvm import ConfigDB, uvm_factory, uvm_root, uvm_test

from upn512.verif.kit.bench import Test
from upn512.verif.kit.checks import Failure
from upn512.verif.kit.context import PERIOD_PS, Context

from . import catalog
from .job import JOB_FILE, OUTCOMES_FILE, Case, Job, Outcome

_job: Job = pickle.loads(Path(JOB_FILE).read_bytes())
_failed: list[Case] = []


class BenchTest(uvm_test):
    """Builds the environment of the ConfigDB's `test`, and runs the test's body in it."""

    def build_phase(self) -> None:
        self.test: Test = self.cdb_get("test")
        for original, override in self.test.overrides.items():
            uvm_factory().set_type_override_by_type(original, override)
        self.env = self.test.bench.environment.create("env", self)

    async def run_phase(self) -> None:
        self.raise_objection()
        await self.env.beside(self._run())
        self.drop_objection()

    async def _run(self) -> None:
        await self.env.start()
        before = self.env.context.comparisons
        await self.test.body(self.env)
        # Comparisons made in `start` and `finish` do not show that this test checked anything.
        if self.env.context.comparisons == before:
            self.env.check_phase()
            raise Failure("the test compared nothing")
        await self.env.finish()


@cocotb.test()
@cocotb.parametrize(index=range(len(_job.cases)))
async def case(dut: Any, index: int) -> None:
    """Run one case, and record its verdict whatever ends it."""
    options, case = _job.options, _job.cases[index]
    if _failed and options.fail_fast:
        return
    assert case.config is not None
    cocotb.log.info("%s", case.label)
    # A thread outside Python, so that it also ends a simulator that never returns.
    faulthandler.dump_traceback_later(options.timeout, exit=True)
    outcome, start = Outcome(case), time.monotonic()
    test = catalog.find(case.test, options.modules)
    context = Context(dut, case.config, case.seed, cycle_limit=test.cycles)
    try:
        for name, value in case.ties:
            dut[name].value = value
        ConfigDB().clear()
        ConfigDB().set(None, "uvm_test_top", "test", test)
        ConfigDB().set(None, "uvm_test_top.env", "context", context)
        await uvm_root().run_test(BenchTest, keep_set={ConfigDB})
    except BaseException as error:
        outcome.cause, outcome.message = _explain(context.failure or error, context.cycle)
        _failed.append(case)
        raise
    finally:
        faulthandler.cancel_dump_traceback_later()
        outcome.cycles, outcome.comparisons, outcome.bins = context.cycle, context.comparisons, context.bins
        outcome.figures, outcome.seconds = context.figures, time.monotonic() - start
        with Path(OUTCOMES_FILE).open("ab") as file:
            pickle.dump(outcome, file)


@cocotb.test(skip=not _job.options.waves)
async def margin(dut: Any) -> None:
    """GTKWave opens at time 0 if a view reaches past the end of its waves, so let some time pass."""
    for level in (0, 1):  # a file ends at its last change
        await Timer(32 * PERIOD_PS, "ps")
        dut.rst.value = level
    await Timer(PERIOD_PS, "ps")


def _explain(error: BaseException, cycle: int) -> tuple[str, str]:
    if isinstance(error, Failure):
        return error.cause, f"cycle {cycle}: {error}"
    if not isinstance(error, Exception):
        return "a task of the bench failed", f"cycle {cycle}: a task of the bench failed; the log names it"
    place = traceback.extract_tb(error.__traceback__)[-1]
    cause = f"{type(error).__name__} in {place.name}"
    return cause, f"cycle {cycle}: {cause}: {error} ({place.filename}:{place.lineno})"
