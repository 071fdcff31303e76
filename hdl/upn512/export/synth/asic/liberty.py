"""Reads Liberty files: what the flow must know of each cell, and copies that the tools load quickly."""

import codecs
import gzip
import json
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

from upn512.protocol import InputError
from upn512.tools import cached

LIBERTY_BYTES = 1 << 30
_TOKEN = re.compile(r'"[^"]*"|/\*.*?\*/|[{}]', re.DOTALL)
_HEADER = re.compile(r"(\w+)\s*\(\s*([^()]*?)\s*\)[\s\\]*$")
_ATTRIBUTE = re.compile(r'(\w+)\s*:\s*(?:"([^"]*)"|([^;\s]+))')
_UNUSED = re.compile(r"\w+_power|(output_current|receiver_capacitance|ccsn|ecsm)\w*")
"""Groups for power and for current-source models, which are most of a modern library."""
_WIRE_LOAD = re.compile(r"\bdefault_wire_load\w*\s*:[^;\n]*;?")
_NANOSECONDS = {"ps": 1e-3, "ns": 1.0, "us": 1e3}
_FEMTOFARADS = {"ff": 1.0, "pf": 1e3}


@dataclass(frozen=True)
class Cell:
    """A standard cell. Capacitances are in fF."""

    name: str
    area: float
    inputs: dict[str, float]
    """The capacitance of each input but the clock."""
    outputs: list[str]
    clock: str | None
    data: str
    """A flip-flop's clock pin, and its next state."""
    is_buffer: bool
    max_load: float
    timed: bool
    file: str


@dataclass(frozen=True)
class Library:
    """The cells of all the files."""

    folder: Path
    files: dict[str, tuple[float, float]]
    """The copies in `folder`, each with its units of time and capacitance in ns and fF."""
    cells: dict[str, Cell]

    @cached_property
    def buffer(self) -> Cell | None:
        """Of the three smallest buffers, the strongest for its area. One without delays does not count."""
        buffers = sorted((c for c in self.cells.values() if c.is_buffer and c.timed), key=lambda c: c.area)
        return max(buffers[:3], key=lambda cell: cell.max_load / (cell.area or 1), default=None)

    @property
    def delay_cells(self) -> list[str]:
        """The buffers with under a third of the strength of `buffer`, which are for fixing hold times."""
        least = self.buffer.max_load / 3 if self.buffer else 0
        return [cell.name for cell in self.cells.values() if cell.is_buffer and 0 < cell.max_load < least]

    @property
    def links(self) -> dict[str, str]:
        """Each file under a name that needs no quoting in a script, and that no other library has."""
        return {f"{self.folder.name}-{file}": file for file in self.files}

    def link(self, folder: Path) -> None:
        """Make `links` appear in a folder."""
        for link, file in self.links.items():
            (folder / link).symlink_to(self.folder / file)


@dataclass
class _Group:
    kind: str
    name: str
    start: int
    body: int
    end: int = 0
    children: list["_Group"] = field(default_factory=list)

    def attributes(self, text: str) -> dict[str, str]:
        own = re.sub(r"/\*.*?\*/", "", _without(text, self.body, self.end, self.children), flags=re.DOTALL)
        return {name: quoted or plain for name, quoted, plain in _ATTRIBUTE.findall(own)}

    def each(self, kind: str) -> list["_Group"]:
        return [child for child in self.children if child.kind == kind]

    def unused(self) -> Iterator["_Group"]:
        for child in self.children:
            yield from [child] if _UNUSED.fullmatch(child.kind) else child.unused()


def read_library(paths: Sequence[Path]) -> Library:
    """The library that some Liberty files, plain or gzipped, make up together."""

    def build(folder: Path) -> None:
        files: dict[str, tuple[float, float]] = {}
        cells: dict[str, Cell] = {}
        origins: dict[str, Path] = {}
        for path in paths:
            name = f"cells{len(files)}.lib"
            origins[name] = path
            try:
                text = _text(path)
                library = _parse(text)
                files[name] = _units(text, library)
                found = [_cell(text, group, name, files[name][1]) for group in library.each("cell")]
            except (OSError, EOFError, ValueError, zlib.error) as error:
                raise InputError(f"{path}: {error}") from error
            if twice := next((cell.name for cell in found if cell.name in cells), None):
                other = origins[cells[twice].file]
                raise InputError(
                    f"{path}: the cell {twice} is also in {other}; give one corner's files, once"
                )
            cells |= {cell.name: cell for cell in found}
            text = _without(text, library.start, library.end, list(library.unused()))
            (folder / name).write_text(_WIRE_LOAD.sub("", text) + "\n")
        (folder / "cells.json").write_text(json.dumps([files, [asdict(cell) for cell in cells.values()]]))

    folder = cached("liberty", [Path(__file__), list(paths)], build)
    files, cells = json.loads((folder / "cells.json").read_text())
    return Library(folder, files, {cell["name"]: Cell(**cell) for cell in cells})


def _text(path: Path) -> str:
    data = path.read_bytes()
    if data.startswith(b"\x1f\x8b"):
        with gzip.open(path) as file:
            data = file.read(LIBERTY_BYTES + 1)
        if len(data) > LIBERTY_BYTES:
            raise ValueError(f"it unpacks to more than the limit of {LIBERTY_BYTES >> 30} GiB")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Only comments have letters beyond ASCII.
    text = data.decode("utf-16" if wide else "latin-1").encode("ascii", "ignore").decode()
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _parse(text: str) -> _Group:
    """The file's `library` group, with the extent of each group inside it."""
    stack = [_Group("file", "", 0, 0)]
    for token in _TOKEN.finditer(text):
        if token[0] == "{":
            line = text.rfind("\n", 0, max(0, text.rfind("(", 0, token.start()))) + 1
            if not (header := _HEADER.search(text, line, token.start())):
                raise ValueError("it is not a Liberty file: a brace opens no group")
            stack.append(_Group(header[1], header[2].strip('"'), header.start(), token.end()))
            stack[-2].children.append(stack[-1])
        elif token[0] == "}" and len(stack) > 1:
            stack.pop().end = token.end()
    if len(stack) > 1:
        raise ValueError(f"it ends inside the group {stack[-1].kind} ({stack[-1].name})")
    if len(libraries := stack[0].each("library")) != 1:
        raise ValueError(f"a Liberty file holds one library group, and this has {len(libraries)}")
    return libraries[0]


def _without(text: str, start: int, end: int, groups: list[_Group]) -> str:
    starts, ends = [start, *(group.end for group in groups)], [*(group.start for group in groups), end]
    return "".join(text[low:high] for low, high in zip(starts, ends, strict=True))


def _units(text: str, library: _Group) -> tuple[float, float]:
    time = re.fullmatch(r"([\d.]+) *([pnu]s)", library.attributes(text).get("time_unit", "1ns").lower())
    if not time:
        raise ValueError("its time_unit is not in ps, ns or us")
    load = re.search(r'capacitive_load_unit\s*\(\s*([\d.]+)\s*,\s*"?([fpFP][fF])', text)
    femtofarads = float(load[1]) * _FEMTOFARADS[load[2].lower()] if load else _FEMTOFARADS["pf"]
    return float(time[1]) * _NANOSECONDS[time[2]], femtofarads


def _cell(text: str, group: _Group, file: str, femtofarads: float) -> Cell:
    if not re.fullmatch(r"[\w$.+-]+", group.name):
        raise ValueError(f"the cell {group.name[:60]!r} has a name that the tools cannot take")
    own = group.attributes(text)
    pins = {pin.name: pin.attributes(text) for pin in group.each("pin")}
    state = next((ff.attributes(text) for ff in group.each("ff")), {})
    clock, data = (state.get(name, "").strip("!'() ") for name in ("clocked_on", "next_state"))
    inputs = {
        name: float(pin.get("capacitance", 0)) * femtofarads
        for name, pin in pins.items()
        if pin.get("direction") == "input" and name != clock
    }
    outputs = {name: pin for name, pin in pins.items() if pin.get("direction") == "output"}
    functions = [pin.get("function", "").strip("() ") for pin in outputs.values()]
    plain = own.get("dont_use") != "true" and not any("three_state" in pin for pin in outputs.values())
    return Cell(
        name=group.name,
        area=float(own.get("area", 0)),
        inputs=inputs,
        outputs=list(outputs),
        clock=clock or None,
        data=data,
        is_buffer=plain and len(inputs) == 1 and functions == list(inputs),
        max_load=max((float(pin.get("max_capacitance", 0)) for pin in outputs.values()), default=0)
        * femtofarads,
        timed=any(arc.each("cell_rise") for pin in group.each("pin") for arc in pin.each("timing")),
        file=file,
    )
