"""Time a training step from a workload file or a trace, with the switch and by the best unicast.

It reads SimAI and AICB workloads, PyTorch profiler traces and Chakra traces, also gzipped, in a folder or
in an archive. No data moves: times come from the estimate, and transfers in flight together share links.

  upn replay examples/data/transformer.txt --preset 100g --plot step.png
  upn replay gpt13b.txt --preset 400g --planes 8 --ports 128 --trace step.json
  upn replay traces/rank*.json.gz --preset 100g --json
"""

from argparse import ArgumentParser, Namespace
from dataclasses import fields as fields_of
from typing import Any

from upn512.bench.replay import Replay, Xpu, replay
from upn512.bench.replay.pictures import save_chart, save_timeline
from upn512.bench.testbed import ESTIMATE, Testbed
from upn512.cli import options
from upn512.cli.arguments import sweep
from upn512.cli.printing import cell, fields, table
from upn512.cli.report import Report
from upn512.protocol import InputError
from upn512.workloads.access import check_writable
from upn512.workloads.jobs import read_job

_LARGEST_DOMAIN = 512
_NO_GAIN = 1.005
_COLLECTIVE_COLUMNS = {
    "collective": "collective",
    "group": "group",
    "ranks": "ranks",
    "domains": "domains",
    "count": "count",
    "bytes": "bytes",
    "switch_algo": "algo",
    "switch_us": "time (us)",
    "switch_exposed_us": "exposed",
    "unicast_algo": "unicast",
    "unicast_us": "time (us)",
    "unicast_exposed_us": "exposed",
    "speedup": "speedup",
}
_ALGORITHM_COLUMNS = {
    "algo": "always by",
    "step_us": "step (us)",
    "read_bytes": "xPU reads (B)",
    "written_bytes": "writes (B)",
    "added_bytes": "adds (B)",
    "memory_us": "memory time (us)",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", type=options.path, metavar="FILE", help="a workload, or some ranks' traces"
    )
    options.add_config_options(parser)
    options.add_tier_options(parser)
    add = parser.add_argument_group(
        "fabric",
        f"--ports is the size of a scale-up domain: by default the job's, up to {_LARGEST_DOMAIN}. "
        "With --leaves and --spines, a domain is two tiers.",
    ).add_argument
    add("--xpus", type=options.count, metavar="N", help="the job's size (default: the file's, or --ports)")
    add("--planes", type=options.count, default=1, metavar="N", help="switches, each linked to every xPU")
    add("--link-delay", type=options.count, metavar="CYCLES", help=options.LINK_DELAY_HELP)
    options.add_clock_option(parser)
    for name, metavar, meaning in (
        ("memory_bandwidth", "GB/S", "of an xPU, for reads and writes together"),
        ("scale_out_gbps", "GBPS", "an xPU's rate to other domains, each way"),
        ("scale_out_us", "US", "the latency of a step between domains"),
    ):
        flag, text = f"--{name.replace('_', '-')}", f"{meaning} (default %(default)g)"
        add(flag, type=options.number, default=getattr(Xpu, name), metavar=metavar, help=text)
    sweep.add_file_options(parser)
    parser.add_argument(
        "--trace", "--timeline", type=options.path, metavar="FILE.json", help="write a timeline for Perfetto"
    )


def run(args: Namespace) -> Report:
    xpu = Xpu(**{field.name: getattr(args, field.name) for field in fields_of(Xpu)})
    _check_outputs(args)
    job = read_job(*args.files, xpus=args.xpus, default_xpus=_testbed(args).config.xpus)
    testbed = _testbed(args)
    if not testbed.config.leaves:
        testbed = _testbed(args, ports=max(2, min(job.xpus, _LARGEST_DOMAIN)))
    testbed.warn()
    result = replay(job, testbed, xpu)
    summary = result.summary()
    if summary["by_collective"]:
        sweep.write_rows(args, testbed, summary["by_collective"])
    if args.plot:
        save_chart(args.plot, result)
    if args.trace:
        save_timeline(args.trace, result)
    return Report(summary, _text(result))


def _testbed(args: Namespace, **defaults: Any) -> Testbed:
    config, link = options.config_from(args, **defaults), options.link_from(args)
    return Testbed(config, ESTIMATE, args.planes, link_delay=link.link_delay, clock_mhz=link.clock_mhz)


def _check_outputs(args: Namespace) -> None:
    sweep.check_file_options(args)
    if args.trace:
        check_writable(args.trace)
    taken = {path.resolve() for path in args.files}
    for path in filter(None, (args.csv, args.plot, args.trace)):
        if path.resolve() in taken:
            raise InputError(f"cannot write {path}: it is an input, or another output")
        taken.add(path.resolve())


def _text(result: Replay) -> str:
    job, xpu, summary = result.job, result.xpu, result.summary()
    totals = job.collectives.values()
    count, nbytes = (sum(total[key] for total in totals) for key in ("count", "bytes"))
    head: list[tuple[str, object]] = [
        ("job", f"{job.format}, {job.xpus:,} xPUs"),
        (f"rank {summary['rank']} lists", f"{count:,} collectives of {nbytes:,} B in all"),
        ("fabric", str(result.testbed)),
        ("xPU memory", f"{xpu.memory_bandwidth:g} GB/s"),
    ]
    if len(listed := summary["listed_by_rank"]) > 1:
        head.insert(2, (f"{len(listed)} ranks list", f"{sum(listed.values()):,} transfers"))
    if job.xpus > result.testbed.config.xpus:
        head.append(
            ("scale-out", f"{xpu.scale_out_gbps:g} Gb/s for each xPU, {xpu.scale_out_us:g} us a step")
        )
    if summary["steps"] > 1:
        head.append(("steps", f"{summary['steps']}; all figures below are their mean"))
    if summary["measured_us"]:
        head.append(("measured step", f"{cell(summary['measured_us'])} us, where the trace was taken"))
    times = [
        ["step", *summary["step_us"].values()],
        ["compute", summary["compute_us"], summary["compute_us"]],
        ["exposed communication", *summary["exposed_us"].values()],
        ["pipeline bubble", *summary["bubble_us"].values()],
        ["idle", *summary["idle_us"].values()],
    ]
    verdict = f"With the switch a step is {result.speedup:.2f} times as fast."
    parts = [
        fields(head),
        table(["us", "with the switch", "best unicast"], [row for row in times if any(row[1:])]),
        verdict if result.speedup >= _NO_GAIN else "The switch gains no time.",
    ]
    for key, columns in (("by_collective", _COLLECTIVE_COLUMNS), ("by_algorithm", _ALGORITHM_COLUMNS)):
        parts.append(table([*columns.values()], [[row[name] for name in columns] for row in summary[key]]))
    return "\n\n".join([*parts, "\n".join(map(cell, result.notes))])
