import json
import os
import subprocess
import sys
from typing import NamedTuple

import pytest


class Job(NamedTuple):
    stdout: str
    stderr: str
    report: dict | None


@pytest.fixture(scope="session")
def torchrun(tmp_path_factory):
    """Runs a script on 4 ranks. Keywords become the UPN_ variables."""

    def run(*command, **settings):
        report = tmp_path_factory.mktemp("job") / "report.json"
        variables = {f"UPN_{name.upper()}": str(value) for name, value in settings.items()}
        done = subprocess.run(
            [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=4", *command],
            env=os.environ | variables | {"UPN_REPORT": str(report), "OMP_NUM_THREADS": "1"},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return Job(done.stdout, done.stderr, json.loads(report.read_text()) if report.exists() else None)

    return run
