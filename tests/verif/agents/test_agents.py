"""The agents outside `upn regress`, under cocotb's own runner and Makefile."""

import ast
import os
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from cocotb_tools.runner import get_runner

from upn512.tools import tool_env

HERE = Path(__file__).parent
TESTS = [
    node.name
    for node in ast.parse((HERE / "on_harness.py").read_text()).body
    if isinstance(node, ast.AsyncFunctionDef) and node.decorator_list
]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("harness")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "environ", tool_env("iverilog"))
        patch.delenv("PYTEST_CURRENT_TEST")
        patch.syspath_prepend(HERE)
        runner = get_runner("icarus")
        runner.build(
            sources=[HERE / "harness.sv"], hdl_toplevel="harness", build_dir=folder, timescale=("1ns", "1ps")
        )
        return ElementTree.parse(runner.test("on_harness", "harness", seed=1)).findall(".//testcase")


@pytest.mark.parametrize("name", TESTS)
def test_on_a_foreign_design(results, name):
    cases = [case for case in results if case.get("name").partition("/")[0] == name]
    assert cases
    assert [item.text for case in cases for item in case if item.tag in ("failure", "error", "skipped")] == []


def test_only_the_overridden_sequence_of_the_example_catches_its_fault(tmp_path):
    folder = shutil.copytree(HERE.parents[2] / "examples" / "own_dut", tmp_path / "own_dut")
    env = tool_env("iverilog") | {"COCOTB_RANDOM_SEED": "1"}
    done = subprocess.run(["make", "FAULT=1"], cwd=folder, env=env, capture_output=True, text=True)
    cases = ElementTree.parse(folder / "results.xml").findall(".//testcase")
    assert [case.get("name") for case in cases if case.find("failure") is not None] == ["LongestFramesTest"]
    assert len(cases) == 3 and done.returncode
    assert "the design sent a damaged frame" in done.stdout
