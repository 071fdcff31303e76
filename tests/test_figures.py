"""`make figures`: the manual shows what was measured, and a run can be partial and can resume."""

import re
import runpy
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FIGURES = runpy.run_path(str(ROOT / "scripts" / "figures.py"))
Manual, main = FIGURES["Manual"], FIGURES["main"]
BARRIER = '{{ upn("run barrier --engine model --ports", 2).cycles|f(",") }} cycles\n'


def test_no_part_was_edited_by_hand_and_each_has_one_template():
    parts = list(Manual(ROOT).parts())
    assert [part.name for part in parts if part.edited] == [], "run `make figures`"
    assert sorted(f"{part.name}.md.j2" for part in parts) == sorted(
        path.name for path in (ROOT / "docs" / "figures").iterdir()
    )


@pytest.fixture
def project(tmp_path):
    """Two parts, of which the second needs files from outside."""
    for folder in ("docs/figures", "hdl"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "hdl" / "source").write_text(str(tmp_path))
    (tmp_path / "docs/figures/barrier.md.j2").write_text(BARRIER)
    (tmp_path / "docs/figures/outside.md.j2").write_text('{{ given("CELLS", "*.lib")|length }}\n' + BARRIER)
    places = (f"<!-- make figures: {name} -->\n<!-- end -->\n" for name in ("barrier", "outside"))
    (tmp_path / "README.md").write_text("Before\n" + "Between\n".join(places))
    return tmp_path


def states(root):
    manual = Manual(root)
    return [manual.state(part) for part in manual.parts()]


def test_a_run_takes_what_it_can_and_resumes_without_measuring_again(project, monkeypatch, capsys):
    monkeypatch.delenv("CELLS", raising=False)
    assert main([], project) == 1
    assert "set CELLS to a folder that holds *.lib" in capsys.readouterr().err
    assert states(project) == ["current", "edited"]
    page = project / "README.md"
    assert re.match(r"Before\n<!--.*\n\d+ cycles\n<!-- end \w+ \w+ -->\nBetween\n", page.read_text())

    (project / "one.lib").touch()
    monkeypatch.setenv("CELLS", str(project))
    monkeypatch.setattr(subprocess, "run", None)
    assert main(["outside"], project) == 0
    assert states(project) == ["current", "current"]

    (project / "docs/figures/outside.md.j2").write_text(BARRIER)
    page.write_text(page.read_text().replace(" cycles", "0 cycles", 1))
    assert states(project) == ["edited", "stale"]


@pytest.mark.parametrize(
    ("folder", "stale"),
    [("hdl", {"synth", "run", "regress"}), ("sim", {"run", "regress"}), ("verif", {"regress"})],
)
def test_a_part_goes_stale_only_with_the_sources_of_its_commands(tmp_path, folder, stale):
    commands = ("synth", "run", "regress")
    for name in ("docs/figures", folder):
        (tmp_path / name).mkdir(parents=True)
    for name in commands:
        (tmp_path / f"docs/figures/{name}.md.j2").write_text(f'{{{{ upn("{name}") if false else "" }}}}\n')
    places = (f"<!-- make figures: {name} -->\n<!-- end -->\n" for name in commands)
    (tmp_path / "README.md").write_text("".join(places))
    assert main([], tmp_path) == 0
    (tmp_path / folder / "source").touch()
    assert states(tmp_path) == ["stale" if name in stale else "current" for name in commands]


def test_a_command_that_fails_leaves_its_page_alone(project, capsys):
    (project / "docs/figures/barrier.md.j2").write_text(BARRIER.replace("2)", "1)"))
    before = (project / "README.md").read_text()
    assert main(["barrier"], project) == 1
    assert "--ports 1` failed" in capsys.readouterr().err
    assert (project / "README.md").read_text() == before


@pytest.mark.parametrize(
    ("printed", "taken"), [('{"killed": 0.5}', True), ('{"error": "no tool"}', False), ("", False)]
)
def test_a_score_below_its_goal_is_published_but_an_error_is_not(project, monkeypatch, printed, taken):
    (project / "docs/figures/barrier.md.j2").write_text('{{ upn("regress", scored_by="killed").killed }}\n')
    monkeypatch.setattr(
        subprocess, "run", lambda words, **_: subprocess.CompletedProcess(words, 1, printed, "")
    )
    assert main(["barrier"], project) == (not taken)
    assert ("\n0.5\n" in (project / "README.md").read_text()) == taken


def test_an_example_runs_again_once_it_is_edited(project):
    (project / "examples").mkdir()
    template = project / "docs/figures/barrier.md.j2"
    for word in ("old", "new"):
        (project / "examples/say.py").write_text(f"import sys; print('first'); print('{word}', sys.argv[1])")
        template.write_text('{{ example("say.py", "two words")[1] }}' + f"{{# {word} #}}\n\n")
        assert main(["barrier"], project) == 0
        assert f"-->\n{word} two words\n<!--" in (project / "README.md").read_text()


def test_an_unknown_part_is_refused(project, capsys):
    with pytest.raises(SystemExit):
        main(["barier"], project)
    assert "the parts are barrier, outside" in capsys.readouterr().err
