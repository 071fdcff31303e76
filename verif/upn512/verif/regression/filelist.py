"""File lists (`files.f`), as simulators and `upn generate` write them."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from upn512.export.verilog import FILE_LIST
from upn512.protocol import InputError
from upn512.workloads.access import decode, reading

MAX_LIST_BYTES = 1 << 20
MAX_LISTS = 1000
SYSTEMVERILOG_SUFFIXES = (".sv", ".svh")

# A comment starts only where a word could, so `rtl//top.v` is a path.
_COMMENT = re.compile(r'("[^"\n]*")|(?<!\S)(?:/\*.*?\*/|(?://|#)[^\n]*)', re.DOTALL)
_WORD = re.compile(r'(?:"[^"]*"|\S)+')
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\}|\((\w+)\))")
_MACRO = re.compile(r"[A-Za-z_]\w*(=.*)?", re.ASCII)
_JOINED = re.compile(r"(-[ID])(.+)|(-[-\w]+)=(.+)")
_SYSTEMVERILOG = re.compile(r"--?sv|-sverilog|-g20(05-sv|09|12)")
_WITHOUT_EFFECT = re.compile(r"-W.*|\+v2k|\+acc.*|\+lint.*|\+timescale\+.*|-full64|-g200[15]|-mfcu")
"""Options for warnings, and for settings that every bench build makes itself."""


@dataclass(frozen=True)
class FileList:
    """Verilog sources, and what a simulator needs to compile them. Every path is absolute."""

    sources: tuple[Path, ...]
    include_folders: tuple[Path, ...] = ()
    defines: tuple[str, ...] = ()
    """Each is `NAME` or `NAME=VALUE`."""
    library_folders: tuple[Path, ...] = ()
    """Where a module that no source defines has a file of its name."""
    library_suffixes: tuple[str, ...] = (".v", ".sv")
    systemverilog: bool = False
    top: str | None = None

    @property
    def verilog(self) -> list[Path]:
        """The sources without Verilator's configuration files."""
        return [path for path in self.sources if path.suffix != ".vlt"]

    @property
    def valued_defines(self) -> list[str]:
        """Each as `NAME=VALUE`. Simulators differ on the value of a bare name, so it is 1 for all."""
        return [macro if "=" in macro else f"{macro}=1" for macro in self.defines]


def read_file_list(path: Path) -> FileList:
    """Read a list, and the lists that it names. A folder stands for its `files.f`."""
    if path.is_dir():
        path = path / FILE_LIST
    reader = _Reader()
    reader.read(path, [path.parent, Path()])
    if not reader.sources:
        raise InputError(f"{path}: it lists no file")
    return FileList(
        tuple(reader.sources.values()),
        tuple(dict.fromkeys([*reader.include_folders, path.parent.absolute()])),
        tuple(reader.defines.values()),
        tuple(dict.fromkeys(reader.library_folders)),
        tuple(dict.fromkeys(reader.library_suffixes)) or FileList.library_suffixes,
        reader.systemverilog,
        reader.top,
    )


class _Reader:
    """Collects the entries of nested lists. `bases` are the folders in which a relative path is tried."""

    def __init__(self) -> None:
        self.sources: dict[Path, Path] = {}
        self.include_folders: list[Path] = []
        self.defines: dict[str, str] = {}
        self.library_folders: list[Path] = []
        self.library_suffixes: list[str] = []
        self.systemverilog = False
        self.top: str | None = None
        self._open: list[Path] = []
        self._lists = 0

    def read(self, path: Path, bases: list[Path]) -> None:
        self._lists += 1
        if path.resolve() in self._open:
            raise InputError(f"{path} includes itself")
        if self._lists > MAX_LISTS or len(self._open) > 50:
            raise InputError(f"lists may nest 50 deep, and number {MAX_LISTS:,}")
        self._open.append(path.resolve())
        line = 0

        def words(text: str) -> Iterator[str]:
            nonlocal line
            for line, entries in enumerate(_without_comments(text).split("\n"), 1):  # noqa: B007
                yield from _words(entries, bases)

        with reading(path, MAX_LIST_BYTES) as file:
            remaining = words(decode(file.read()))
        try:
            for word in remaining:
                self._entry(word, remaining, bases)
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from error
        self._open.pop()

    def _entry(self, word: str, rest: Iterator[str], bases: list[Path]) -> None:
        if _SYSTEMVERILOG.fullmatch(word):
            self.systemverilog = True
        elif _WITHOUT_EFFECT.fullmatch(word):
            return
        elif word.startswith("+"):
            name, _, values = word[1:].partition("+")
            for value in re.findall(r'(?:"[^"]*"|[^+])+', values) or [""]:
                self._option(f"+{name}+", iter([value] if value else []), bases)
        elif joined := _JOINED.fullmatch(word):
            self._option(joined[1] or joined[3], iter([joined[2] or joined[4]]), bases)
        elif word.startswith("-"):
            self._option(word, rest, bases)
        else:
            self._source(_find(word, bases, "file"))

    def _option(self, name: str, rest: Iterator[str], bases: list[Path]) -> None:
        def value() -> str:
            if (word := next(rest, None)) is None:
                raise InputError(f"{name} needs a value")
            return word

        match name:
            case "-f" | "-file":
                nested = _find(value(), bases, "file")
                self.read(nested, [*bases, nested.parent])
            case "-F":
                nested = _find(value(), bases, "file")
                self.read(nested, [nested.parent, *bases])
            case "+incdir+" | "-incdir" | "-I":
                self.include_folders.append(_find(value(), bases, "folder"))
            case "+define+" | "-define" | "-D":
                if not _MACRO.fullmatch(macro := value()):
                    raise InputError(f"{macro[:200]!r} is not a macro: write NAME or NAME=VALUE")
                self.defines[macro.partition("=")[0]] = macro
            case "-v":
                self._source(_find(value(), bases, "file"))
            case "-y":
                self.library_folders.append(_find(value(), bases, "folder"))
            case "+libext+":
                self.library_suffixes.append(value())
                self.systemverilog |= ".sv" in self.library_suffixes
            case "-top" | "--top" | "--top-module":
                self.top = value()
            case "-timescale" | "--timescale":
                value()
            case _:
                raise InputError(f"the option {name[:200]!r} is not supported")

    def _source(self, path: Path) -> None:
        if path.suffix.lower() in (".vhd", ".vhdl", ".c", ".cc", ".cpp"):
            raise InputError(f"{path.name} is not Verilog or SystemVerilog")
        self.sources.setdefault(path.resolve(), path)
        self.systemverilog |= path.suffix.lower() in SYSTEMVERILOG_SUFFIXES


def _without_comments(text: str) -> str:
    return _COMMENT.sub(lambda found: found[1] or " " + "\n" * found[0].count("\n"), text)


def _words(line: str, bases: list[Path]) -> list[str]:
    """The words of a line, with variables replaced. A file alone on its line needs no quotes."""
    line = line.strip().removesuffix("\\").strip()
    if any(os.path.isfile(base / line) for base in bases) and not line.startswith(("+", "-")):
        return [line]
    return [_VARIABLE.sub(_value_of, word) for word in _WORD.findall(line)]


def _value_of(variable: re.Match[str]) -> str:
    name = variable[1] or variable[2] or variable[3]
    if name not in os.environ:
        raise InputError(f"the environment variable {name} is not set")
    return os.environ[name]


def _find(word: str, bases: list[Path], kind: str) -> Path:
    exists = os.path.isfile if kind == "file" else os.path.isdir
    name = os.path.expanduser(word.replace('"', "").replace("\\", "/"))
    for candidate in (base / spelling for base in bases for spelling in (word, name)):
        if exists(candidate):
            return candidate.absolute()
    raise InputError(f"it lists {str(bases[0] / name)[:200]!r}, which is not a {kind}")
