"""Sites for a switch's block RAMs on an LFE5U-85.

On a full part nextpnr scatters the RAMs of each port over the die, and the logic follows them.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from upn512.protocol.config import ceil_div

_BLOCK_RAM = "DP16KD"
_BANDS = ((22, 46), (82, 70))
"""The part's rows of block RAMs, in pairs, each with the outer row first."""
_COLUMNS = [
    (first + 2 * index, index) for first in (*range(4, 59, 9), *range(69, 115, 9)) for index in range(4)
]


def fix_block_rams(modules: dict[str, Any], top: str) -> None:
    """Give the block RAMs of a Yosys JSON netlist their sites."""
    rams = dict(_block_rams(modules, top, ""))
    for path, site in plan(rams).items():
        rams[path]["attributes"] = {**rams[path].get("attributes", {}), "BEL": site}


def plan(rams: Iterable[str]) -> dict[str, str]:
    """Sites by instance path. Each port gets a stretch of two rows, with its engine towards the die's edge.

    Empty if there are no ports, or if a port's RAMs do not fit its stretch.
    """
    ports: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for path in sorted(rams, key=_by_number):
        if match := re.match(r"(port\d+)\.(engine\w*\.alu\.slice\d+|\w+)", path):
            ports[match[1]][match[2]].append(path)
    per_band = ceil_div(len(ports), len(_BANDS))
    sites = {}
    for number, blocks in enumerate(ports.values()):
        band, place = divmod(number, per_band)
        span = len(_COLUMNS) // per_band
        columns, on_left = _COLUMNS[place * span :][:span], 2 * place < per_band
        for y, row in zip(_BANDS[band], _two_rows(blocks, on_left), strict=True):
            if len(row) > span:
                return {}
            for path, (x, index) in zip(
                row, columns if on_left else columns[span - len(row) :], strict=False
            ):
                sites[path] = f"X{x}/Y{y}/EBR{index}"
    return sites


def _two_rows(blocks: dict[str, list[str]], on_left: bool) -> list[list[str]]:
    """From the edge inwards: ALU slices, the rest of the engine, then the others, ending with the buffers.

    The RAMs of a block stay side by side, and their bits rise from left to right as carries do.
    """
    engine = sorted((name for name in blocks if name.startswith("engine")), key=lambda name: "." not in name)
    rows: list[list[str]] = [[], []]
    for name in [*engine, *sorted(blocks.keys() - engine, reverse=True)]:
        row = min(rows, key=len)
        row[:] = row + blocks[name] if on_left else blocks[name] + row
    return rows


def _by_number(path: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(8), path)


def _block_rams(modules: dict[str, Any], name: str, prefix: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Every block RAM below a module. Each instance gets its own module, so that sites can differ."""
    cells = modules[name]["cells"] = dict(modules[name]["cells"])
    for instance, cell in cells.items():
        path, inner = prefix + instance, modules.get(cell["type"])
        if cell["type"] == _BLOCK_RAM:
            cells[instance] = dict(cell)
            yield path, cells[instance]
        elif inner and "blackbox" not in inner["attributes"]:
            own = f"{cell['type']}@{path}"
            modules[own], cells[instance] = dict(inner), {**cell, "type": own}
            yield from _block_rams(modules, own, f"{path}.")
