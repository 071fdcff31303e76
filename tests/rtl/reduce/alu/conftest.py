"""The ALUs that several test files share."""

import pytest

from upn512.protocol import SwitchConfig
from upn512.verif.arithmetic.bench import AluBench
from upn512.verif.arithmetic.suite import full_bench


@pytest.fixture(scope="session")
def bench():
    return full_bench()


@pytest.fixture(scope="session")
def ecc_bench():
    return AluBench(SwitchConfig(ecc=True))
