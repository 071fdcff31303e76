"""The steps of the ASIC flow, and the sums over the copies of each block."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from upn512.export.verilog import Design
from upn512.protocol import InputError

from ..netlist import Area, CriticalPath, Netlist, block_of
from ..result import Synthesis
from .circuit import Circuit
from .fold import fold
from .liberty import read_library
from .mapping import Mapper
from .timing import UntimedError, slowest_paths
from .wiring import wire_up

_Place = tuple[tuple[str, ...], str, int]
"""The path of a group of blocks, their module and their number."""


def synthesise_asic(design: Design, liberty: Sequence[Path]) -> Synthesis:
    """Map a design to the cells of some Liberty files and time it, or without any to generic gates."""
    library = read_library(liberty) if liberty else None
    wiring, multiplexers = wire_up(design)
    mapper = Mapper(replace(design, modules=multiplexers | design.modules), library)
    try:
        flip_flop = mapper.flip_flop(library) if library else None
    except InputError as error:
        raise InputError(f"{', '.join(map(str, liberty))}: {error}") from error
    for _, module, _ in wiring.blocks():
        mapper.map(module)
    netlists = mapper.netlists
    places = [inner for place in wiring.blocks() for inner in _with_inner(place, netlists)]
    blocks = _areas(places, netlists)

    paths: dict[str, CriticalPath] = {}
    log = None
    try:
        if not (library and flip_flop):
            raise UntimedError("generic gates have no delays, so give a cell library with --liberty")
        if not library.buffer:
            raise UntimedError("the library has no buffer with delay tables")
        if foreign := _foreign(blocks, {*library.cells, design.ram}):
            raise UntimedError(f"the library has no cell for {foreign}")
        circuit = Circuit(library, flip_flop, netlists)
        for block, count in fold(wiring, circuit, library.buffer).items():
            blocks[block] += Area(gates=count, cells=Counter({library.buffer.name: count}))
        paths, log = slowest_paths(circuit, library.buffer)
        untimed, path = None, max(paths.values(), key=lambda path: path.logic_ns or 0)
    except UntimedError as error:
        untimed, path = str(error), _deepest(places, netlists)

    if library:
        for area in blocks.values():
            area.cell_area = sum(
                library.cells[c].area * n for c, n in area.cells.items() if c in library.cells
            )
    total = sum(blocks.values(), Area())
    return Synthesis(
        total,
        {block: blocks[block] for block in sorted({*blocks, *paths})},
        path,
        mapper.gather(),
        fmax_mhz=path.fmax_mhz,
        cell_area=total.cell_area if library else None,
        block_paths=paths,
        timing_log=log,
        untimed=untimed,
    )


def _with_inner(place: _Place, netlists: Mapping[str, Netlist]) -> Iterator[_Place]:
    """A block, and the blocks inside it that were mapped apart."""
    yield place
    path, module, copies = place
    for instance, inner in netlists[module].apart.items():
        yield from _with_inner(((*path, *instance.split(".")), inner, copies), netlists)


def _areas(places: Sequence[_Place], netlists: Mapping[str, Netlist]) -> defaultdict[str, Area]:
    own = {name: netlist.areas() for name, netlist in netlists.items()}
    blocks: defaultdict[str, Area] = defaultdict(Area)
    for path, module, copies in places:
        for inner, area in own[module].items():
            blocks[block_of([*path, *inner.split(".")])] += area * copies
    return blocks


def _foreign(blocks: Mapping[str, Area], known: set[str]) -> str:
    return ", ".join(sorted({cell for area in blocks.values() for cell in area.cells} - known))


def _deepest(places: Sequence[_Place], netlists: Mapping[str, Netlist]) -> CriticalPath:
    """The path through the most cells within one mapped block."""
    paths = {name: netlist.deepest() for name, netlist in netlists.items()}
    steps, module, _ = max(places, key=lambda place: paths[place[1]].levels)
    prefix, path = "".join(f"{step}." for step in steps if step), paths[module]
    return replace(path, start=prefix + path.start, end=prefix + path.end)
