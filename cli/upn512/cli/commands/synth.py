"""Synthesise the switch or one block with Yosys, and report its area and critical path.

For ECP5 the netlist is also placed and routed on an LFE5U-85, which gives the clock. For an ASIC the
clock comes from OpenSTA, if that is installed and --liberty gives a cell library.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Collection
from typing import Any

from upn512.bench.synthesis import measure_block
from upn512.cli import options
from upn512.cli.printing import fields, note, table
from upn512.cli.report import Report
from upn512.export.blocks import BLOCKS
from upn512.export.synth import Area, Synthesis

_COLUMNS = {
    "ecp5": ("eq", "luts", "carries", "ffs", "block_rams", "lut_rams", "dsps"),
    "xilinx": ("luts", "carries", "ffs", "block_rams", "lut_rams", "dsps"),
    "asic": ("gates", "ffs", "macros", "ram_bits"),
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--target", type=options.choice(*_COLUMNS), required=True, metavar="|".join(_COLUMNS))
    parser.add_argument("--block", type=options.choice(*BLOCKS), default="switch", metavar="|".join(BLOCKS))
    parser.add_argument(
        "--liberty",
        type=options.path,
        action="append",
        metavar="FILE",
        help="cell library for asic, plain or gzipped; repeat it for a library in several files",
    )
    parser.add_argument("--no-route", action="store_true", help="skip place-and-route on ecp5")
    options.add_config_options(parser)
    options.add_tier_options(parser)
    options.add_planes_option(parser)
    options.add_seed_option(parser)


def run(args: Namespace) -> Report:
    cost = measure_block(
        args.block,
        options.config_from(args),
        args.target,
        liberty=args.liberty,
        route=not args.no_route,
        seed=args.seed,
        planes=args.planes,
        starting=lambda: note(
            f"Synthesising the {args.block} for {args.target}; a first run can take minutes"
        ),
    )
    result, timed, notes = cost.mapped, cost.timed, cost.notes
    columns = _COLUMNS[args.target]
    if result.cell_area is not None:
        columns += ("cell_area",)

    def row(names: Collection[str]) -> dict[str, Any]:
        area = sum((result.blocks[name] for name in names), Area())
        values = {column: getattr(area, column) for column in columns}
        if result.block_paths:
            paths = (result.block_paths[name] for name in names if name in result.block_paths)
            path = max(paths, key=lambda path: path.logic_ns or 0, default=None)
            values |= {"fmax_mhz": path and path.fmax_mhz, "critical_path": path}
        return values

    blocks, total = {name or "(top)": row([name]) for name in result.blocks}, row(result.blocks)
    parts = {part: row(names) for part, names in _parts(result).items()} if args.target == "asic" else {}
    data = {
        "target": args.target,
        "block": args.block,
        **total,
        "cell_area": result.cell_area,
        "fmax_mhz": timed.fmax_mhz,
        "critical_path": timed.path,
        "latches": result.area.latches,
        "ram_ffs": result.area.ram_ffs,
        "blocks": blocks,
        "parts": parts,
        "cells": result.area.cells,
        "notes": notes,
        "netlist": result.folder / "netlist.json",
        "routing_log": timed.routing_log,
        "timing_log": timed.timing_log,
    }
    rows = {**blocks, **{f"all of {part}": values for part, values in parts.items()}, "total": total}
    shown = [column for column in total if column != "critical_path"]
    areas = table(("block", *shown), [(name, *(values[c] for c in shown)) for name, values in rows.items()])
    text = "\n\n".join([areas, _summary(result, timed), *notes])
    return Report(
        data, text, f"the netlist holds {result.area.latches} latches" if result.area.latches else None
    )


def _parts(result: Synthesis) -> dict[str, list[str]]:
    """The top module's instances that hold several blocks, such as the ports and each crossbar."""
    parts: dict[str, list[str]] = {}
    for name in result.blocks:
        parts.setdefault(name.partition(".")[0], []).append(name)
    return {part: names for part, names in parts.items() if len(names) > 1}


def _summary(result: Synthesis, timed: Synthesis) -> str:
    path = timed.path
    delays = f", {path.logic_ns} ns of logic" if timed.fmax_mhz else ""
    delays += f" and {path.routing_ns} ns of routing" if timed.routing_log else ""
    lines = {
        "cell area": result.cell_area,
        "RAM bits in flip-flops": result.area.ram_ffs,
        "clock": timed.fmax_mhz and f"{timed.fmax_mhz} MHz",
        "critical path" if timed.fmax_mhz else "deepest path": f"{path.levels} cells{delays}",
        "  from": path.start,
        "  through": ", ".join(path.through),
        "  to": path.end,
        "netlist": result.folder / "netlist.json",
        "routing log": timed.routing_log,
        "timing log": timed.timing_log,
    }
    return fields((label, value) for label, value in lines.items() if value)
