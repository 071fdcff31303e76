"""The module that cocotb loads in the simulator: one cocotb test for each case of the job."""

import faulthandler
import pickle
import time
import traceback
from pathlib import Path
from typing import Any

import cocotb
from cocotb.simtime import convert, get_sim_time
from cocotb.triggers import Timer
from pyuvm import ConfigDB, uvm_factory, uvm_root, uvm_test

from upn512.protocol import InputError
from upn512.verif.kit.bench import Test
from upn512.verif.kit.checks import Failure
from upn512.verif.kit.context import PERIOD_PS, Context

from . import catalog
from .job import JOB_FILE, RECORDS_FILE, Case, Job, Outcome, Start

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
    _record(Start(get_sim_time("step"), convert(PERIOD_PS, "ps", to="step")))
    context = None
    try:
        context = Context(dut, case.config, case.seed, cycle_limit=test.cycles)
        for name, value in case.ties:
            dut[name].value = value
        ConfigDB().clear()
        ConfigDB().set(None, "uvm_test_top", "test", test)
        ConfigDB().set(None, "uvm_test_top.env", "context", context)
        await uvm_root().run_test(BenchTest, keep_set={ConfigDB})
    except BaseException as error:
        reason = (context and context.failure) or error
        outcome.cause, outcome.message = _explain(reason, context.cycle if context else 0)
        outcome.error = not isinstance(reason, AssertionError)
        _failed.append(case)
        raise
    finally:
        faulthandler.cancel_dump_traceback_later()
        if context:
            outcome.cycles, outcome.comparisons = context.cycle, context.comparisons
            outcome.bins, outcome.figures = context.bins, context.figures
        outcome.seconds = time.monotonic() - start
        _record(outcome)


@cocotb.test(skip=not _job.options.waves)
async def margin(dut: Any) -> None:
    """GTKWave opens at time 0 if a view reaches past the end of its waves, so let some time pass."""
    for level in (0, 1):  # a file ends at its last change
        await Timer(32 * PERIOD_PS, "ps")
        dut.rst.value = level
    await Timer(PERIOD_PS, "ps")


def _record(record: Start | Outcome) -> None:
    with Path(RECORDS_FILE).open("ab") as file:
        pickle.dump(record, file)


def _explain(error: BaseException, cycle: int) -> tuple[str, str]:
    if isinstance(error, Failure):
        return error.cause, f"cycle {cycle}: {error}"
    if isinstance(error, InputError):
        return "the bench does not fit the design", f"cycle {cycle}: {error}"
    if not isinstance(error, Exception):
        cause = "the simulation or a task of the bench stopped"
        return cause, f"cycle {cycle}: {cause}; the log says why"
    place = traceback.extract_tb(error.__traceback__)[-1]
    cause = f"{type(error).__name__} in {place.name}"
    return cause, f"cycle {cycle}: {cause}: {error} ({place.filename}:{place.lineno})"
