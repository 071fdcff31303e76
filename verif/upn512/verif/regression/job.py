"""What the runner hands to a worker, and what comes back. All of it is plain data that pickles."""

import shlex
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from upn512.protocol import SwitchConfig

from .commercial import PRODUCTS
from .filelist import FileList

SIMULATORS = ("verilator", "icarus", *PRODUCTS)
DEFAULT_TIMEOUT = 1800.0
JOB_FILE = "job.pickle"
RECORDS_FILE = "records.pickle"
"""The two files through which a worker and its simulator talk. Each case adds a `Start` and an `Outcome`."""


@dataclass(frozen=True)
class Case:
    """One test with one configuration, simulator and seed. A check without a bench has only a seed."""

    test: str
    seed: int
    variant: str = ""
    simulator: str = ""
    config: SwitchConfig | None = None
    ties: tuple[tuple[str, int], ...] = ()
    """Further inputs of the top module in `Options.verilog`, and their constant values."""

    @property
    def bench(self) -> str:
        """The bench or suite that the test belongs to."""
        return self.test.partition(".")[0]

    @property
    def label(self) -> str:
        """A name that is unique in a run, and safe for a file."""
        return "-".join(filter(None, (self.test, self.variant, self.simulator, str(self.seed))))


@dataclass(frozen=True)
class Options:
    """How every case of a run is built and simulated."""

    out: Path
    """Receives logs and waves."""
    waves: bool = False
    line_coverage: bool = False
    fail_fast: bool = False
    timeout: float = DEFAULT_TIMEOUT
    """Seconds that one test may take."""
    modules: tuple[Path, ...] = ()
    """Python files with further tests."""
    verilog: FileList | None = None
    """Sources that stand in for the generated ones."""
    arguments: tuple[str, ...] = ()
    """The options of `upn regress` that a reproduction must repeat."""


@dataclass(frozen=True)
class Job:
    """Cases that share a build, and so one start of the simulator."""

    cases: tuple[Case, ...]
    options: Options


class Start(NamedTuple):
    """When a case began, and its clock's period, in steps of the simulator."""

    time: int
    period: int


@dataclass
class Outcome:
    """The verdict on a case."""

    case: Case
    cause: str = ""
    """The kind of failure, the same for every case that fails in the same way; empty for a pass."""
    message: str = ""
    cycles: int = 0
    comparisons: int = 0
    seconds: float = 0.0
    bins: Counter[str] = field(default_factory=Counter)
    figures: dict[str, object] = field(default_factory=dict)
    waves: Path | None = None
    log: Path | None = None
    error: bool = False
    """No verdict on the design: the build, the simulator, a worker or the test's own code broke."""

    @property
    def passed(self) -> bool:
        return not self.cause

    def command(self, options: Options) -> str:
        """The command that runs this case alone, with waves if it has a bench."""
        case = self.case
        words = ["upn", "regress", *options.arguments, "--test", case.test, "--seed", str(case.seed)]
        if case.simulator:
            words += ["--variant", case.variant, "--sim", case.simulator, "--waves"]
        return shlex.join(words)
