"""Time a mixture-of-experts layer through the switch and by unicast.

`bound` is the time that the busiest link needs for its payload alone, with that algorithm. `speedup`
is the row's time over that of `switch`. The baseline sends a token once to each rank that needs it.

  upn bench moe
  upn bench moe --ports 16 --tokens 64 --routing uniform
"""

from argparse import ArgumentParser, Namespace

from upn512.bench.measure import gigabytes_per_second
from upn512.bench.moe import MoeRun, run_moe, useful_bytes
from upn512.bench.plot import Series, save_plot
from upn512.cli import options
from upn512.cli.printing import progress, table
from upn512.cli.report import Report
from upn512.cli.workloads import fabric, sweep, tokens
from upn512.cli.workloads.sweep import Row
from upn512.host.collectives.call import Algo
from upn512.host.moe import Routing
from upn512.host.moe.routing import PATTERNS
from upn512.protocol import SwitchConfig

_ALGOS = (Algo.SWITCH, Algo.DIRECT)
_COLUMNS = {
    "routing": "routing",
    "tokens": "tokens",
    "algo": "algo",
    "time_us": "time (us)",
    "algbw": "algbw (GB/s)",
    "wrong": "#wrong",
    "cycles": "cycles",
    "of_bound": "bound / time",
    "payload_bytes": "payload (B)",
    "wire_bytes": "wire (B)",
    "speedup": "speedup",
    "bottleneck": "bottleneck",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--routing",
        action="append",
        metavar="F",
        help="uniform, skewed, or a .npy or JSON Lines file; may be repeated (default both patterns)",
    )
    tokens.add_layer_options(parser, several=True)
    fabric.add_fabric_options(parser)
    sweep.add_sweep_options(parser, ("model",))


def run(args: Namespace) -> Report:
    fabric.check_fabric_options(args)
    sweep.check_sweep_options(args)
    config, others = options.config_from(args), list(dict.fromkeys(args.compare))
    tokens.check_switch(config, Algo.SWITCH)
    layers = [
        (source, tokens.routing_from(args, source, config.ports, count))
        for source in dict.fromkeys(args.routing or PATTERNS)
        for count in (sorted(set(args.tokens)) if args.tokens else [None])
    ]
    rows: list[Row] = []
    with progress("moe", len(layers) * len(_ALGOS)) as update:
        for source, routing in layers:
            outcomes = {}
            for algo in _ALGOS:
                outcomes[algo] = _layer(args, config, routing, algo, args.engine)
                rows.append(row := _row(args, source, routing, algo, outcomes[algo], outcomes[Algo.SWITCH]))
                for engine in others:
                    sweep.add_error(row, engine, _layer(args, config, routing, algo, engine).costs.cycles)
                update(len(rows))
    title = fabric.describe_fabric(args, config)
    sweep.save_rows(args, rows)
    if args.plot:
        _plot(args, rows, title)
    cells = [[*(row[key] for key in _COLUMNS), *sweep.error_cells(row, others)] for row in rows]
    routing = layers[0][1]
    lines = [
        title,
        f"Tokens of {args.hidden:,} values, top {routing.choices} of {routing.experts} experts.",
        "",
        table([*_COLUMNS.values(), *others], cells),
        _verdict(rows),
        *(sweep.error_summary(rows, engine) for engine in others),
    ]
    data = {"engine": args.engine, **fabric.fabric_data(args, config), "hidden": args.hidden, "rows": rows}
    return Report(data, "\n".join(lines), sweep.failure_of(rows))


def _layer(args: Namespace, config: SwitchConfig, routing: Routing, algo: Algo, engine: str) -> MoeRun:
    with fabric.open_cluster(args, config, engine=engine) as cluster:
        overlap = not args.no_overlap
        group = cluster.group(slots=config.slots)
        return run_moe(cluster, group, routing, args.hidden, algo, seed=args.seed, overlap=overlap)


def _row(
    args: Namespace, source: str, routing: Routing, algo: Algo, outcome: MoeRun, in_switch: MoeRun
) -> Row:
    costs = outcome.costs
    return {
        "engine": costs.engine,
        "routing": source,
        "tokens": len(routing.ids[0]),
        "algo": str(algo),
        "cycles": costs.cycles,
        "time_us": costs.cycles / args.clock_mhz,
        "algbw": gigabytes_per_second(useful_bytes(routing, args.hidden), costs.cycles, args.clock_mhz),
        "wrong": outcome.wrong,
        "bound_cycles": outcome.bound_cycles,
        "of_bound": outcome.bound_cycles / costs.cycles if costs.cycles else None,
        "payload_bytes": outcome.payload_bytes,
        "wire_bytes": costs.wire_bytes,
        "speedup": costs.cycles / in_switch.costs.cycles if in_switch.costs.cycles else None,
        "bottleneck": costs.bottleneck,
        "host_share": costs.host_share,
    }


def _verdict(rows: list[Row]) -> str:
    losses = [
        f"{row['routing']} routing of {row['tokens']} tokens"
        for row in rows
        if row["algo"] == Algo.DIRECT and (row["speedup"] or 0) <= 1
    ]
    return (
        f"The switch does not win with {', '.join(losses)}." if losses else "The switch wins in every case."
    )


def _plot(args: Namespace, rows: list[Row], title: str) -> None:
    curves: dict[str, list[Row]] = {}
    for row in rows:
        # Between two dollar signs, a file's name would be set as a formula.
        curves.setdefault(f"{row['algo']}, {row['routing']}".replace("$", r"\$"), []).append(row)
    series = [
        Series(label, [row["tokens"] for row in points], [row["time_us"] for row in points])
        for label, points in curves.items()
    ]
    save_plot(args.plot, series, title=f"moe\n{title}", xlabel="tokens on each rank", ylabel="time, us")
