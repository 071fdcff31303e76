"""One job runs every check of ranks.py on the model, since starting torch is slow."""

import ast
import json
from pathlib import Path

import pytest

pytestmark = pytest.mark.torch
SCRIPT = Path(__file__).with_name("ranks.py")
CHECKS = [
    node.name
    for node in ast.parse(SCRIPT.read_text()).body
    if isinstance(node, ast.FunctionDef) and node.name.startswith("check_")
]


@pytest.fixture(scope="module")
def failures(torchrun, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    torchrun(SCRIPT, folder, engine="model")
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(4)]


@pytest.mark.parametrize("check", CHECKS)
def test_every_rank_passes(failures, check):
    if failed := [f"rank {rank}: {each[check]}" for rank, each in enumerate(failures) if each[check]]:
        pytest.fail("\n".join(failed), pytrace=False)
