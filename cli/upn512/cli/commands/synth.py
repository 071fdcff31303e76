"""Synthesise the switch or one block with Yosys, and report its area and critical path.

For ECP5 the netlist is also placed and routed on an LFE5U-85, which gives the clock.
"""

from argparse import ArgumentParser, Namespace

from upn512.bench.synthesis import measure_block
from upn512.cli import options
from upn512.cli.printing import fields, note, table
from upn512.cli.report import Report
from upn512.export.blocks import BLOCKS
from upn512.export.synth import Synthesis

_COLUMNS = {
    "ecp5": ("eq", "luts", "carries", "ffs", "block_rams", "lut_rams", "dsps"),
    "xilinx": ("luts", "carries", "ffs", "block_rams", "lut_rams", "dsps"),
    "asic": ("gates", "ffs", "macros"),
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--target", type=options.choice(*_COLUMNS), required=True, metavar="|".join(_COLUMNS))
    parser.add_argument("--block", type=options.choice(*BLOCKS), default="switch", metavar="|".join(BLOCKS))
    parser.add_argument("--liberty", type=options.path, metavar="FILE", help="cell library for asic")
    parser.add_argument("--no-route", action="store_true", help="skip place-and-route on ecp5")
    options.add_config_options(parser)
    options.add_seed_option(parser)


def run(args: Namespace) -> Report:
    cost = measure_block(
        args.block,
        options.config_from(args),
        args.target,
        liberty=args.liberty,
        route=not args.no_route,
        seed=args.seed,
        starting=lambda: note(
            f"Synthesising the {args.block} for {args.target}; a first run can take minutes"
        ),
    )
    result, timed, notes = cost.mapped, cost.timed, cost.notes
    columns = _COLUMNS[args.target]
    blocks = {name or "(top)": [getattr(area, c) for c in columns] for name, area in result.blocks.items()}
    total = [getattr(result.area, column) for column in columns]
    data = {
        "target": args.target,
        "block": args.block,
        **dict(zip(columns, total, strict=True)),
        "cell_area": result.cell_area,
        "fmax_mhz": timed.fmax_mhz,
        "critical_path": timed.path,
        "latches": result.area.latches,
        "ram_ffs": result.area.ram_ffs,
        "blocks": {name: dict(zip(columns, row, strict=True)) for name, row in blocks.items()},
        "cells": result.area.cells,
        "notes": notes,
        "netlist": result.folder / "netlist.json",
        "routing_log": timed.routing_log,
    }
    areas = table(("block", *columns), [*((name, *row) for name, row in blocks.items()), ("total", *total)])
    text = "\n\n".join([areas, _summary(result, timed), *notes])
    return Report(
        data, text, f"the netlist holds {result.area.latches} latches" if result.area.latches else None
    )


def _summary(result: Synthesis, timed: Synthesis) -> str:
    path = timed.path
    delays = f", {path.logic_ns} ns of logic and {path.routing_ns} ns of routing" if timed.fmax_mhz else ""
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
    }
    return fields((label, value) for label, value in lines.items() if value)
