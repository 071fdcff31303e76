"""Fixtures and settings that all tests share."""

import json
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, settings

from upn512.cli.main import main

# The same examples on every run, and no verdict that depends on the machine's speed.
settings.register_profile(
    "upn512",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("upn512")


def pytest_collection_modifyitems(items):
    """The benches go first. They take longest, and would leave one worker idle at the end."""
    items.sort(key=lambda item: item.path.parent.name != "verif")


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


@pytest.fixture
def upn(capfd):
    """Runs the `upn` command in this process: `upn("doctor", "--json").json`."""

    def run(*words):
        capfd.readouterr()
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capfd.readouterr())

    return run
