"""Sweep collectives over sizes, through the switch and by the unicast baselines.

The columns are nccl-tests'. `speedup` is the row's time over that of `switch`, so the switch wins
where it is above 1. --engine estimate simulates nothing, and so takes any size.

  upn bench collectives --plot all-reduce.png
  upn bench collectives --collectives all-gather,broadcast --sizes 4KiB,1MiB --compare model
  upn bench collectives --engine estimate --ports 512 --sizes 1GiB
"""

from argparse import ArgumentParser, Namespace
from itertools import groupby

from upn512.bench.collectives import bus_factor, run_collective, size_of
from upn512.bench.estimate import estimate
from upn512.bench.measure import gigabytes_per_second
from upn512.bench.plot import Series, save_plot
from upn512.cli import options
from upn512.cli.printing import progress, table
from upn512.cli.report import Report
from upn512.cli.workloads import fabric, sweep, tensors
from upn512.cli.workloads.sweep import Row
from upn512.host.collectives.call import SYMMETRIC, Algo, Call, Collective
from upn512.host.collectives.sizes import Sizing
from upn512.host.manager.ledger import DEFAULT_SLOTS
from upn512.numerics import random_tensor
from upn512.protocol import InputError, SwitchConfig
from upn512.workloads.values import format_size

_ESTIMATE = "estimate"
_SIZES = [256 << 2 * step for step in range(6)]
_COLUMNS = {
    "size": "size (B)",
    "count": "count",
    "dtype": "type",
    "redop": "redop",
    "root": "root",
    "algo": "algo",
    "time_us": "time (us)",
    "algbw": "algbw (GB/s)",
    "busbw": "busbw (GB/s)",
    "wrong": "#wrong",
    "cycles": "cycles",
    "wire_bytes": "wire (B)",
    "speedup": "speedup",
    "bottleneck": "bottleneck",
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--collectives",
        "--collective",
        type=options.list_of(options.choice(*map(str, SYMMETRIC))),
        default=["all-reduce"],
        metavar="NAME,...",
        help="default all-reduce",
    )
    add(
        "--algos",
        "--algo",
        type=options.list_of(options.choice(*map(str, Algo))),
        default=["switch", "ring", "direct"],
        metavar="NAME,...",
        help="of switch, pull, ring and direct (default all but pull)",
    )
    add(
        "--sizes",
        "--size",
        type=options.list_of(options.size),
        default=_SIZES,
        metavar="BYTES,...",
        help="each rank's larger buffer, rounded down to whole blocks (default 256 to 256KiB)",
    )
    tensors.add_operand_options(parser)
    fabric.add_fabric_options(parser, ("rtl", "model", _ESTIMATE))
    sweep.add_sweep_options(parser, ("model", _ESTIMATE))


def run(args: Namespace) -> Report:
    fabric.check_fabric_options(args)
    sweep.check_sweep_options(args)
    config, others = options.config_from(args), list(dict.fromkeys(args.compare))
    calls = _calls(args, config, {args.engine, *others})
    rows = []
    with progress("collectives", len(calls)) as update:
        for call in calls:
            rows.append(row := _row(args, config, call, args.engine))
            for engine in others:
                sweep.add_error(row, engine, _row(args, config, call, engine)["cycles"])
            update(len(rows))
    in_switch = {
        (row["collective"], row["size"]): row["cycles"] for row in rows if row["algo"] == Algo.SWITCH
    }
    for row in rows:
        cycles = in_switch.get((row["collective"], row["size"]))
        row["speedup"] = row["cycles"] / cycles if cycles else None
    title = fabric.describe_fabric(args, config)
    sweep.save_rows(args, rows)
    if args.plot:
        _plot(args, rows, title)
    parts = [
        title,
        *(_table(list(some), others) for _, some in groupby(rows, key=lambda row: row["collective"])),
    ]
    parts += [sweep.error_summary(rows, engine) for engine in others]
    data = {"engine": args.engine, **fabric.fabric_data(args, config), "rows": rows}
    return Report(data, "\n\n".join(parts), sweep.failure_of(rows))


def _calls(args: Namespace, config: SwitchConfig, engines: set[str]) -> list[Call]:
    dtype, ranks, calls = tensors.default_dtype(args, config), config.ports, []
    if _ESTIMATE in engines and (args.ber or Algo.PULL in args.algos):
        raise InputError("the estimate covers neither bit errors nor the pull algorithm")
    for kind in map(Collective, args.collectives):
        algos = [Algo(algo) for algo in args.algos if kind.reduces or algo != Algo.PULL]
        for size in [0] if kind is Collective.BARRIER else sorted(args.sizes):
            count = tensors.count_for_size(kind, size, dtype, ranks)
            calls += [tensors.call_from(args, kind, algo, dtype, count, ranks) for algo in algos]
    if not calls:
        raise InputError("only collectives that reduce have a pull algorithm")
    if engines != {_ESTIMATE}:
        for call in calls:
            tensors.check_runnable(call, ranks, config)
    return list(dict.fromkeys(calls))


def _row(args: Namespace, config: SwitchConfig, call: Call, engine: str) -> Row:
    ranks, wrong, host_share = config.ports, None, None
    if engine == _ESTIMATE:
        sizing = Sizing(config, ranks, args.planes, min(DEFAULT_SLOTS, config.slots), args.link_delay)
        cycles, wire_bytes, bottleneck = estimate(call, sizing)
    else:
        # A fabric of its own gives each point the figure that `upn run` gives.
        with fabric.open_cluster(args, config, engine=engine) as cluster:
            inputs = random_tensor((ranks, call.elements), call.dtype, args.seed)
            outcome = run_collective(cluster, cluster.group(), call, inputs)
        costs, wrong = outcome.costs, outcome.wrong
        cycles, wire_bytes, bottleneck, host_share = (
            costs.cycles,
            costs.wire_bytes,
            costs.bottleneck,
            costs.host_share,
        )
    size = size_of(call, ranks)
    algbw = gigabytes_per_second(size, cycles, args.clock_mhz)
    return {
        "engine": engine,
        "collective": str(call.kind),
        "algo": str(call.algo),
        "size": size,
        "count": call.elements // (ranks if call.kind.splits else 1),
        "dtype": call.dtype.label,
        "redop": call.op.name.lower() if call.kind.reduces else "none",
        "root": call.root if call.kind.rooted else -1,
        "cycles": cycles,
        "time_us": cycles / args.clock_mhz,
        "algbw": algbw,
        "busbw": algbw * bus_factor(call.kind, ranks),
        "wrong": wrong,
        "wire_bytes": wire_bytes,
        "bottleneck": bottleneck,
        "host_share": host_share,
    }


def _table(rows: list[Row], others: list[str]) -> str:
    cells = [[*(row[key] for key in _COLUMNS), *sweep.error_cells(row, others)] for row in rows]
    lines = [rows[0]["collective"], table([*_COLUMNS.values(), *others], cells)]
    baselines = [row for row in rows if row["speedup"] is not None and not Algo(row["algo"]).in_switch]
    losses = []
    for size, rivals in groupby(baselines, key=lambda row: row["size"]):
        best = min(rivals, key=lambda row: row["speedup"])
        if best["speedup"] <= 1:
            losses.append(f"{format_size(size)} ({best['algo']} takes {best['speedup']:.2f} of its time)")
    if baselines:
        lines.append(
            f"The switch does not win at {', '.join(losses)}." if losses else "The switch wins at every size."
        )
    return "\n".join(lines)


def _plot(args: Namespace, rows: list[Row], title: str) -> None:
    kinds = list(dict.fromkeys(row["collective"] for row in rows))
    curves: dict[str, list[Row]] = {}
    for row in rows:
        curves.setdefault(
            f"{row['collective']}, {row['algo']}" if len(kinds) > 1 else row["algo"], []
        ).append(row)
    series = [
        Series(label, [row["size"] for row in points], [row["algbw"] for row in points])
        for label, points in curves.items()
    ]
    heading = f"{', '.join(kinds)}\n{title}"
    log = any(row["size"] for row in rows)
    save_plot(args.plot, series, title=heading, xlabel="bytes on each rank", ylabel="algbw, GB/s", xlog=log)
