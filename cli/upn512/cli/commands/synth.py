"""Synthesise the switch or one block with Yosys, and report its area and critical path.

For ECP5 the netlist is also placed and routed on an LFE5U-85, which gives the clock.
"""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from typing import TYPE_CHECKING

from upn512.cli import options
from upn512.cli.printing import fields, note, table
from upn512.cli.report import Report
from upn512.export.blocks import BLOCKS, convert_block
from upn512.protocol import InputError, SwitchConfig
from upn512.workloads.access import reading

if TYPE_CHECKING:
    from upn512.export.synth import Synthesis

MOST_PORTS = 64
"""The crossbar grows with the square of the radix; beyond this Yosys needs more than a workstation."""
_LIBERTY_BYTES = 1 << 30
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
    config = options.config_from(args)
    if args.block in ("switch", "crossbar") and config.ports > MOST_PORTS:
        raise InputError(
            f"the {args.block} can be synthesised with up to {MOST_PORTS} ports, not {config.ports}"
        )
    if args.seed >> 31:
        raise InputError(f"the seed must be below {1 << 31}, not {args.seed}")
    if args.liberty:
        with reading(args.liberty, _LIBERTY_BYTES):
            pass

    result = timed = _synthesise(args, config)
    notes = [f"Not routed: {result.too_large}."] if result.too_large and not args.no_route else []
    slots = config.slots
    while notes and args.block == "reduce" and slots > 1 and "block RAMs" in (timed.too_large or ""):
        slots //= 2
        timed = _synthesise(args, replace(config, slots=slots))
        if not timed.too_large:
            notes = [f"Routed with {slots} slots: with {config.slots}, {result.too_large}."]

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


def _synthesise(args: Namespace, config: SwitchConfig) -> "Synthesis":
    from upn512.export.synth import synthesise

    note(f"Synthesising the {args.block} for {args.target}; a first run can take minutes")
    return synthesise(
        convert_block(args.block, config),
        args.target,
        liberty=args.liberty,
        route=not args.no_route,
        seed=args.seed,
        flatten=args.block != "switch",
    )


def _summary(result: "Synthesis", timed: "Synthesis") -> str:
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
