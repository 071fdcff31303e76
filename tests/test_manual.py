"""The commands and programs that the README and the manual print."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

from upn512.cli.main import parse
from upn512.tools import tool_env

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FRAGMENTS = {"agents.md", "torch.md", "verification.md"}
"""Their programs need a simulator or torchrun around them, and run as the examples that they quote."""


def blocks(page, languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    return [text for language, text in found if language in languages]


COMMANDS = [
    shlex.split(line, comments=True)[1:]
    for page in PAGES
    for text in blocks(page, ("sh",))
    for line in text.splitlines()
    if line.startswith("upn ")
]
RUNS = [
    pytest.param(words, id=" ".join(words), marks=[pytest.mark.matrix] * bool({"--fail", "moe"} & {*words}))
    for words in COMMANDS
    if words[0] == "run"
]
NOT_RUN = re.compile(
    r"^(make|pip|apt-get|gtkwave|torchrun|\. |cd examples)|--liberty|traces/|--scheduler|mutation"
)
"""Lines that other targets run, or that need a screen or a file of the reader's."""
SLOW = re.compile(r"upn (run|bench|regress|synth)|fusesoc|--phy|--leaves|--block xpu")
SCRIPTS = [
    pytest.param(script, id=page.stem, marks=[pytest.mark.matrix] * bool(SLOW.search(script)))
    for page in PAGES
    for text in blocks(page, ("sh",))
    if (script := "\n".join(line for line in text.splitlines() if not NOT_RUN.search(line)))
]
PROGRAMS = [
    pytest.param(text, id=page.stem, marks=[pytest.mark.matrix] * ("Cluster(" in text))
    for page in PAGES
    for text in blocks(page, ("python",))
    if page.name not in FRAGMENTS and text.startswith(("import ", "from "))
]


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A working directory that has the examples, and takes what is written."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)


def test_every_command_is_one_that_upn_takes():
    assert len(COMMANDS) > 30
    for words in COMMANDS:
        parse(words)


@pytest.mark.parametrize("words", RUNS)
def test_every_run_is_exact_on_the_model_at_a_smaller_size(words, checkout, upn):
    smaller = [{"rtl": "python", "1MiB": "256KiB", "1M": "64K"}.get(word, word) for word in words]
    assert upn(*smaller, "--engine", "model", "--json").json["wrong"] == 0


@pytest.mark.parametrize("script", SCRIPTS)
def test_every_script_runs_as_printed(script, checkout):
    done = subprocess.run(["bash", "-ec", script], env=tool_env(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_make_target_exists():
    targets = re.search(r"^\.PHONY: (.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)[1].split()
    named = {name for page in PAGES for name in re.findall(r"(?:`|^)make ([a-z-]+)", page.read_text(), re.M)}
    assert {"demo", "nightly"} <= named <= set(targets)


@pytest.mark.parametrize("program", PROGRAMS)
def test_every_program_runs(program, checkout):
    names = {}
    exec(program, names)
    if "cluster" in names:
        names["cluster"].close()


def test_every_link_leads_to_a_file_and_a_heading():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)\s]+)\)", page.read_text(encoding="utf-8")):
            name, _, anchor = target.partition("#")
            path = page.parent / name if name else page
            assert path.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
                anchors = {re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings}
                assert anchor in anchors, f"{page.name} links to {target}"
