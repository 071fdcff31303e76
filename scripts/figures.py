"""Measure the manual's figures, and write them into its pages.

A part is a template in docs/figures, and the place between two marks in a page. The template runs its own
commands. Their results are cached, so a run that was stopped goes on where it was.
"""

import argparse
import json
import os
import re
import shlex
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from upn512.protocol import InputError, RunError
from upn512.tools import cached, write_atomically
from upn512.tools.cache import digest, tree_digest

ROOT = Path(__file__).resolve().parent.parent
_SOURCES = ("cli", "hdl", "sim")
_SOURCES_OF = {
    "synth": ("cli/upn512/cli/commands", "examples/configs", "hdl", "sim/upn512/bench"),
    "regress": (*_SOURCES, "verif"),
}
"""The commands whose results depend on other folders than `_SOURCES`."""
_COMMAND = re.compile(r'\b(?:upn|example)\("?(\w+)')
_MARKED = re.compile(
    r"(?<=<!-- make figures: )(?P<name>[\w-]+) -->\n(?P<text>.*?)<!-- end(?P<stamps>( \w+)*) -->", re.DOTALL
)
_STAMP_DIGITS = 8


class Part(NamedTuple):
    """One marked place. Its stamps are hashes: of the sources that it was measured on, and of its text."""

    name: str
    page: Path
    text: str
    stamps: list[str]

    @property
    def edited(self) -> bool:
        """Whether its text is not what was measured."""
        return self.stamps[1:] != [_stamp(self.text)]


class Manual:
    """The pages under `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._templates = root / "docs" / "figures"
        self._digests = {
            name: tree_digest(root / name) for name in set(_SOURCES).union(*_SOURCES_OF.values())
        }

    def parts(self) -> Iterator[Part]:
        """Every part, in the order of the pages."""
        for page in [*sorted(self.root.glob("docs/*.md")), self.root / "README.md"]:
            for match in _MARKED.finditer(page.read_text(encoding="utf-8")):
                yield Part(match["name"], page, match["text"], match["stamps"].split())

    def state(self, part: Part) -> str:
        """ "current", "stale" if the sources or its template have changed since, or "edited"."""
        if part.edited:
            return "edited"
        return "current" if part.stamps[0] == self._taken_on(part) else "stale"

    def take(self, part: Part) -> None:
        """Measure a part, and rewrite its place."""
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(self._templates),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
            extensions=["jinja2.ext.do"],
        )
        environment.filters |= {"f": format, "where": _where, "median": statistics.median}
        template = environment.get_template(f"{part.name}.md.j2")
        text = template.render(upn=self._upn, example=self._example, given=_given)
        marked = f"{part.name} -->\n{text}<!-- end {self._taken_on(part)} {_stamp(text)} -->"
        page = part.page.read_text(encoding="utf-8")
        write_atomically(part.page, _MARKED.sub(lambda m: marked if m["name"] == part.name else m[0], page))

    def _taken_on(self, part: Part) -> str:
        template = self._templates / f"{part.name}.md.j2"
        return _stamp([self._sources(*_COMMAND.findall(template.read_text(encoding="utf-8"))), template])

    def _sources(self, *commands: str) -> list[str]:
        """Hashes of the folders that these commands' results depend on."""
        folders = {folder for command in commands for folder in _SOURCES_OF.get(command, _SOURCES)}
        return [self._digests[folder] for folder in sorted(folders)]

    def _upn(self, *pieces: object, scored_by: str = "") -> Any:
        """What `upn` prints for these arguments under `--json`. It may fail if it gives `scored_by`."""
        command = " ".join(filter(None, map(str, pieces)))
        words = ["-m", "upn512.cli", *shlex.split(command), "--json"]
        return json.loads(self._output(f"upn {command}", self._sources(words[2]), *words, score=scored_by))

    def _example(self, name: str, *arguments: str) -> list[str]:
        """The lines that a program in examples/ prints."""
        title = shlex.join(["python", f"examples/{name}", *arguments])
        return self._output(
            title, self._sources(name), self.root / "examples" / name, *arguments
        ).splitlines()

    def _output(self, title: str, sources: list[str], *words: str | Path, score: str = "") -> str:
        def run(folder: Path) -> None:
            print(f"  {title}", flush=True)
            command = [sys.executable, *words]
            done = subprocess.run(command, cwd=self.root, capture_output=True, encoding="utf-8", check=False)
            if done.returncode and not (score and score in json.loads(done.stdout or "{}")):
                raise RunError(f"`{title}` failed:\n{done.stderr[-2000:]}")
            (folder / "output").write_text(done.stdout, encoding="utf-8")

        return (cached("figures", [sources, *words], run) / "output").read_text(encoding="utf-8")


def _stamp(content: object) -> str:
    return digest([content])[:_STAMP_DIGITS]


def _where(rows: Sequence[dict[str, Any]], **values: Any) -> dict[str, Any]:
    """The one row that has these values."""
    found = [row for row in rows if values.items() <= row.items()]
    if len(found) != 1:
        raise RunError(f"{len(found)} rows have {values}")
    return found[0]


def _given(variable: str, pattern: str) -> list[str]:
    """Files that are not part of the project, from the folder that an environment variable names."""
    files = sorted(Path(os.environ[variable]).resolve().rglob(pattern)) if variable in os.environ else []
    if not files:
        raise InputError(f"set {variable} to a folder that holds {pattern}")
    return [shlex.quote(str(file)) for file in files]


def main(arguments: Sequence[str] | None = None, root: Path = ROOT) -> int:
    """Returns the exit status: 1 if a part could not be taken."""
    parser = argparse.ArgumentParser(prog="make figures ARGS=", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all that are not current")
    parser.add_argument("--list", action="store_true", help="show each part's page and state")
    args, manual = parser.parse_args(arguments), Manual(root)
    parts = {part.name: part for part in manual.parts()}
    if unknown := [name for name in args.parts if name not in parts]:
        parser.error(f"there is no part {unknown[0]!r}; the parts are {', '.join(parts)}")
    failed = []
    for part in (parts[name] for name in args.parts or parts):
        print(f"{part.name:<18}{part.page.name:<18}{manual.state(part)}", flush=True)
        if not args.list and manual.state(part) != "current":
            try:
                manual.take(part)
            except (InputError, RunError) as error:
                print(f"  not taken: {error}", file=sys.stderr)
                failed.append(part.name)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
