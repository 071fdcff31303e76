"""The test and repair bus, driven through a mock macro."""

import re
import tarfile
from pathlib import Path

import pytest

from upn512.export.blocks import convert_block
from upn512.export.handoff import handoff_files, replace_folder
from upn512.protocol import SwitchConfig

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def folder(tiny, tmp_path_factory):
    path = tmp_path_factory.mktemp("ram_test")
    replace_folder(path, handoff_files(convert_block("switch", tiny, ram_test_bits=8), "switch", tiny))
    return path


def with_wrapper(folder, wrapper):
    return [wrapper, *(name for name in (folder / "files.f").read_text().split() if name != "upn_ram.v")]


def test_each_macro_gets_its_own_repair_word_and_reports_back(folder, icarus):
    chain = (folder / "upn_switch_ram_chain.csv").read_text().splitlines()[1:]
    shapes = [row.split(",") for row in (folder / "upn_switch_rams.csv").read_text().splitlines()[1:]]
    assert len(chain) == sum(int(copies) for _, _, copies, _ in shapes)
    output = icarus(folder, f"-Ptester.RAMS={len(chain)}", *with_wrapper(folder, HERE / "mock_macro.v"))
    assert sorted(re.findall(r".*,.*", output.replace("tester.switch.", ""))) == sorted(chain)
    assert re.findall(r"^out (\w+)", output, re.MULTILINE) == [str(n) for n in reversed(range(len(chain)))]
    failing = sum(row.endswith(",2") for row in chain)
    assert failing and f"failed {failing}\n" in output


def test_the_folder_with_a_bus_passes_lint_and_its_bench(folder, lint, icarus):
    assert lint(folder, "upn_switch") == []
    assert icarus(folder, "-Wall", "-f", "files.f", "-f", "bench/files.f").splitlines()[-1].startswith("PASS")
    assert "| `ram_test_out` | out | 8 |" in (folder / "upn_switch.md").read_text()


def test_without_the_flag_the_released_wrapper_fits(generate, icarus, tmp_path):
    with tarfile.open(HERE.parent / "release/6071ce0/generated-parser.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    folder, example = generate("link", SwitchConfig()), HERE.parents[1] / "examples/blocks/link.v"
    output = icarus(folder, "-g2012", "-I", ".", *with_wrapper(folder, tmp_path / "upn_ram.v"), example)
    assert output.splitlines()[-1].startswith("PASS")
    assert not any("ram_test" in path.read_text() for path in folder.glob("*.*"))


@pytest.mark.parametrize(
    ("block", "bits", "cause"), [("crossbar", 4, "has no RAM"), ("switch", 1025, "from 0 to 1024 bits")]
)
def test_an_impossible_bus_is_refused(block, bits, cause, upn, tmp_path):
    result = upn("generate", "--block", block, "--ram-test-bits", bits, "--out", tmp_path / "out")
    assert result.status == 2 and cause in result.stderr and not (tmp_path / "out").exists()
