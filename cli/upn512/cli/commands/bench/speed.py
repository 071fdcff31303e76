"""Measure the rtl engine: its start, its speed beside cocotb, and how it grows with the tensor."""

import subprocess
import sys
import time
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from upn512.bench.scale import GROWTH, check_growth, measure_growth
from upn512.cli import options
from upn512.cli.arguments import fabric
from upn512.cli.printing import fields, note
from upn512.cli.report import Report
from upn512.protocol import RunError
from upn512.verif.speed import race


def add_arguments(parser: ArgumentParser) -> None:
    options.add_config_options(parser)
    options.add_seed_option(parser)
    help_text = f"the smaller of two all-reduces, for each rank; the other is {GROWTH} times as large"
    parser.add_argument("--size", type=options.size, default=256 * 1024, metavar="BYTES", help=help_text)


def run(args: Namespace) -> Report:
    testbed = fabric.plain_testbed(args)
    config = testbed.config
    check_growth(testbed, args.size)

    note("running cocotb and the rtl engine on the same frames")
    times = race(config, args.seed)
    note("running the all-reduces")
    growth = measure_growth(testbed, args.size)
    data = {
        "engine": "rtl",
        "ports": config.ports,
        "width": config.width,
        **testbed.link,
        "start_seconds": _warm_start(args),
        "times_cocotb": times.cocotb_seconds / times.engine_seconds,
        **asdict(growth),
    }
    lines = [
        ("fabric", str(testbed)),
        ("warm start", f"{data['start_seconds']:.2f} s for a whole `upn run barrier`"),
        ("beside cocotb", f"{data['times_cocotb']:.1f} times as fast, on {times.frames} frames"),
        ("all-reduce", f"{growth.cycles_per_second:,.0f} cycles/s, {growth.host_share:.0%} of it in Python"),
        (f"{GROWTH} times the tensor", f"{data['time_growth']:.1f} times the CPU time"),
        ("memory", f"{data['memory_per_tensor_byte']:.2f} bytes more for each byte more of input and output"),
    ]
    return Report(data, fields(lines), "an all-reduce was wrong" if data["wrong"] else None)


def _warm_start(args: Namespace) -> float:
    chosen = [
        f"--{name}={getattr(args, name)}"
        for name in ("preset", "config", "ports", "width")
        if getattr(args, name)
    ]
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "upn512.cli", "run", "barrier", *chosen], capture_output=True, text=True
    )
    if done.returncode:
        raise RunError(f"`upn run barrier` failed: {done.stderr.strip()}")
    return time.perf_counter() - began
