"""Every example runs as it stands. Each checks its own results."""

import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"
# my_tests.py is a module for `upn regress`, and tests/verif/test_benches.py runs it.
SCRIPTS = sorted(set(EXAMPLES.glob("*.py")) - {EXAMPLES / "my_tests.py"})


def test_each_semantic_has_an_example():
    assert {"memory", "messages", "tensors"} <= {script.stem for script in SCRIPTS}


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_example(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out
