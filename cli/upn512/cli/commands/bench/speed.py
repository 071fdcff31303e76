"""Measure the rtl engine: its start, its speed beside cocotb, and how it grows with the tensor."""

import subprocess
import sys
import time
from argparse import ArgumentParser, Namespace

from upn512.bench.scale import measure_all_reduce
from upn512.cli import options
from upn512.cli.printing import fields, note
from upn512.cli.report import Report
from upn512.engine.factory import check_fabric
from upn512.protocol import InputError, RunError
from upn512.verif.speed import race
from upn512.workloads.limits import check_memory
from upn512.workloads.values import format_size

_GROWTH = 10
_LEAST_BYTES = 1024
_COPIES = 4


def add_arguments(parser: ArgumentParser) -> None:
    options.add_config_options(parser)
    options.add_seed_option(parser)
    help_text = f"the smaller of two all-reduces, for each rank; the other is {_GROWTH} times as large"
    parser.add_argument("--size", type=options.size, default=256 * 1024, metavar="BYTES", help=help_text)


def run(args: Namespace) -> Report:
    config = options.config_from(args)
    check_fabric(seed=args.seed)
    if args.size < _LEAST_BYTES:
        raise InputError(f"--size must be at least {_LEAST_BYTES} bytes, not {args.size}")
    sizes = (args.size, _GROWTH * args.size)
    check_memory(_COPIES * config.ports * sizes[1], f"an all-reduce of {format_size(sizes[1])}")

    note("running cocotb and the rtl engine on the same frames")
    times = race(config, args.seed)
    note("running the all-reduces")
    small, large = (measure_all_reduce(config, size, args.seed) for size in sizes)
    tensors = 2 * config.ports * (sizes[1] - sizes[0])
    data = {
        "engine": "rtl",
        "ports": config.ports,
        "width": config.width,
        "start_seconds": _warm_start(args),
        "times_cocotb": times.cocotb_seconds / times.engine_seconds,
        "host_share": large.host_share,
        "cycles_per_second": large.cycles_per_second,
        "time_growth": large.cpu_seconds / small.cpu_seconds,
        "memory_per_tensor_byte": (large.peak_bytes - small.peak_bytes) / tensors,
        "wrong": small.wrong + large.wrong,
    }
    lines = [
        ("warm start", f"{data['start_seconds']:.2f} s for a whole `upn run barrier`"),
        ("beside cocotb", f"{data['times_cocotb']:.1f} times as fast, on {times.frames} frames"),
        ("all-reduce", f"{large.cycles_per_second:,.0f} cycles/s, {large.host_share:.0%} of it in Python"),
        (f"{_GROWTH} times the tensor", f"{data['time_growth']:.1f} times the CPU time"),
        ("memory", f"{data['memory_per_tensor_byte']:.2f} bytes more for each byte more of input and output"),
    ]
    return Report(data, fields(lines), "an all-reduce was wrong" if data["wrong"] else None)


def _warm_start(args: Namespace) -> float:
    chosen = [
        f"--{name}={getattr(args, name)}" for name in ("config", "ports", "width") if getattr(args, name)
    ]
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "upn512.cli", "run", "barrier", *chosen], capture_output=True, text=True
    )
    if done.returncode:
        raise RunError(f"`upn run barrier` failed: {done.stderr.strip()}")
    return time.perf_counter() - began
