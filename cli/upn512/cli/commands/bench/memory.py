"""Time small loads or stores from one xPU to another: one alone, and many back to back.

upn bench memory --op store --bytes 64 --xpu rtl
"""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from upn512.bench.memory import OPERATIONS, run_accesses
from upn512.cli import options
from upn512.cli.arguments import fabric
from upn512.cli.printing import fields
from upn512.cli.report import Report


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--op", type=options.choice(*OPERATIONS), default="store", help="load or store (default)")
    add("--bytes", type=options.size, default=64, metavar="N", help="of each access, up to 256 (default 64)")
    add(
        "--count",
        type=options.count,
        default=10_000,
        metavar="N",
        help="accesses back to back (default 10000)",
    )
    fabric.add_fabric_options(parser)
    fabric.add_xpu_options(parser)


def run(args: Namespace) -> Report:
    testbed = fabric.testbed_from(args)
    testbed.warn()
    result = run_accesses(testbed, args.op, args.bytes, args.count)
    besides = f", besides the memory's {result.memory_latency:,}" if result.memory_latency else ""
    lines = [
        ("accesses", f"{result.count:,} {result.op}s of {result.bytes} bytes, in {result.frames:,} frames"),
        ("fabric", testbed),
        ("goodput", f"payload is {result.goodput:.3f} of a link's line rate"),
        ("latency", f"{result.latency_cycles:,} cycles when idle{besides}"),
        ("issue", f"{result.issue_cycles:,} cycles to the first beat on the pins"),
    ]
    return Report(asdict(result) | testbed.summary(), fields(lines))
