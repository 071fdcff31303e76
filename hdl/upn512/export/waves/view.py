"""A GTKWave save file, and the filters that turn codes into names."""

import math
from collections.abc import Iterator
from pathlib import Path

from upn512.tools import write_atomically

from .blocks import INPUT, INSIDE, OUTPUT, Block, Names, Trace, join

FILTERS = "gtkwave-filters"
_MARK = "[*] Written by upn512. Once saved from GTKWave, this view is no longer replaced."
_HEX, _BINARY, _RIGHT, _LABEL, _HIDDEN, _FILTERED = 0x2, 0x8, 0x20, 0x200, 0x1000, 0x2000
_CLOSED, _BEGIN, _END = 0x400000, 0x800000, 0x1000000
_CYCLES_SHOWN = 24
_STRETCHES = 5  # of 200 pixels, each of which GTKWave fills with 2 ** -zoom units of time


def view_path(waves: Path) -> Path:
    """Where `gtkwave --autosavename` looks for the view of these waves."""
    return waves.with_suffix(".gtkw") if waves.suffix != ".gtkw" else waves.with_name(f"{waves.name}.gtkw")


def write_view(
    waves: Path, block: Block, *, root: str = "", period_ps: int, cycle: int, lead: int
) -> Path | None:
    """Write a view of `waves` beside it, with the marker on `cycle`, `lead` cycles from the left edge.

    `root` is the scope above `block`. Returns None for waves that went to a pipe, or whose path a save
    file cannot hold.
    """
    waves = waves.absolute()
    view, filters = view_path(waves), waves.parent / FILTERS
    if (waves.exists() and not waves.is_file()) or not str(waves).isprintable():
        return None
    if view.exists() and not view.read_bytes().startswith(_MARK.encode()):
        return view
    filters.mkdir(exist_ok=True)
    files = {}
    for names, width in dict.fromkeys((t.names, t.width) for _, t in block.walk() if t.names):
        files[names] = filters / f"{names.title}.txt"
        digits = math.ceil(width / 4)
        write_atomically(files[names], "".join(f"{code:0{digits}X} {name}\n" for code, name in names.values))
    zoom = -math.log2(_CYCLES_SHOWN * period_ps / _STRETCHES)
    top = join(root, block.scope)
    clock = (Trace(name, name, 1, 0, 1) for name in ("clk", "rst"))
    own = [
        Block(role, "", traces)
        for role in (INPUT, OUTPUT, INSIDE)
        if (traces := tuple(trace for trace in block.traces if trace.role == role))
    ]
    lines = [
        _MARK,
        f'[dumpfile] "{waves}"',
        f'[savefile] "{view}"',
        f"[timestart] {max(0, cycle - lead) * period_ps}",
        "[size] 1600 900",
        f"*{zoom:f} {cycle * period_ps}" + " -1" * 26,
        "[signals_width] 330",
        *(line for trace in clock for line in _trace(top, trace, files)),
    ]
    groups = [*own, *block.children]
    opened = next((group for group in own if group.title == OUTPUT), groups[0])
    for group in groups:
        lines += _group(top, group, files, closed=group is not opened)
    write_atomically(view, "".join(f"{line}\n" for line in lines))
    return view


def _group(parent: str, block: Block, files: dict[Names, Path], *, closed: bool = True) -> Iterator[str]:
    if next(block.walk(), None) is None:
        return
    path = join(parent, block.scope)
    yield from (f"@{_LABEL | _BEGIN | _CLOSED * closed:x}", f"-{block.title}")
    for child in block.children:
        yield from _group(path, child, files)
    for trace in block.traces:
        yield from _trace(path, trace, files)
    yield from (f"@{_LABEL | _END | (_CLOSED | _HIDDEN) * closed:x}", f"-{block.title}")


def _trace(path: str, trace: Trace, files: dict[Names, Path]) -> Iterator[str]:
    yield f"@{_RIGHT | (_HEX if trace.width > 1 else _BINARY) | _FILTERED * bool(trace.names):x}"
    if trace.names:
        yield f"^{list(files).index(trace.names) + 1} {files[trace.names]}"
    signal = f"{path}.{trace.signal}" + f"[{trace.size - 1}:0]" * (trace.size > 1)
    # GTKWave numbers the bits of a vector from the highest.
    bits = [
        f"({trace.size - 1 - bit}){signal}" for bit in reversed(range(trace.low, trace.low + trace.width))
    ]
    label = trace.label.replace(".", "/")  # GTKWave would hide what stands before a dot
    if trace.width == trace.size:
        yield f"+{{{label}}} {signal}"
    elif trace.width == 1:
        yield f"+{{{label}}} {bits[0]}"
    else:
        yield f"#{{{label}}} {' '.join(bits)}"
