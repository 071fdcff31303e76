"""Run one collective on a simulated fabric, and check it against the golden model.

COLLECTIVE is all-reduce, reduce, reduce-scatter, all-gather, broadcast, all-to-all, barrier or moe.

  upn run all-reduce --input gradients.safetensors --ber 1e-5 --output sum.safetensors
  upn run all-gather --preset 100g --ports 4 --size 64KiB --algo ring
  upn run all-reduce --size 1MiB --planes 2 --fail plane:0@20000
  upn run all-reduce --dtype fp8e4m3 --op avg --out-dtype bf16
  upn run all-reduce --size 1MiB --phy 25gbase-r --raw-ber 4e-4 --ppm 100
  upn run all-reduce --size 1MiB --leaves 4 --spines 4 --fail spine:1@20000
  upn run all-reduce --xpu rtl --planes 2 --ber 1e-6 --fail plane:1@900
  upn run moe --tokens 4 --routing skewed
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from upn512.bench.collectives import (
    bus_factor,
    check_runnable,
    count_for_size,
    make_call,
    run_collective,
    size_of,
)
from upn512.bench.measure import Costs, Progress
from upn512.bench.moe import check_switch, in_file_order, run_moe, useful_bytes
from upn512.bench.testbed import Testbed
from upn512.cli import options
from upn512.cli.arguments import collective, fabric, moe
from upn512.cli.printing import fields, note, progress
from upn512.cli.report import Report
from upn512.engine import Cluster
from upn512.host.api import Group
from upn512.host.api.arguments import checked_priority
from upn512.host.collectives.call import SYMMETRIC, Algo, Call, Collective, moe_algo
from upn512.host.moe.loads import link_payloads
from upn512.numerics import random_tensor
from upn512.numerics.formats import Array
from upn512.protocol import DType, InputError
from upn512.workloads.access import check_writable
from upn512.workloads.tensors import DEFAULT_NAME, Tensor, check_output, read_tensor, write_tensor
from upn512.workloads.values import format_size

DEFAULT_SIZE = 64 << 10
_MOE = "moe"
_RECORDINGS = {
    "waves": "the switch's signals, as FST",
    "pcap": "every frame, for Wireshark",
    "trace": "a timeline of the links, for Perfetto",
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("collective", type=options.choice(*map(str, SYMMETRIC), _MOE), metavar="COLLECTIVE")
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--input", type=options.path, metavar="F", help=".npy, .safetensors or its index; ranks first"
    )
    source.add_argument(
        "--size", type=options.size, metavar="BYTES", help="each rank's larger buffer, of seeded data (64KiB)"
    )
    add("--tensor", metavar="NAME", help="which tensor of the input, if it has several")
    add("--output", type=options.path, metavar="F", help=".safetensors or .npy, for the result")
    add(
        "--algo",
        type=options.choice(*map(str, Algo)),
        default="switch",
        help="switch (default), pull, ring, direct, hierarchical, or auto for the fastest exact one",
    )
    collective.add_operand_options(parser)
    add("--routing", metavar="F", help="for moe: uniform (default), skewed, or a .npy or JSON Lines file")
    moe.add_layer_options(parser)
    fabric.add_group_options(parser)
    fabric.add_fabric_options(parser)
    fabric.add_tier_options(parser)
    fabric.add_xpu_options(parser)
    fabric.add_fault_options(parser)
    group = parser.add_argument_group("recordings")
    for name, what in _RECORDINGS.items():
        group.add_argument(f"--{name}", type=options.path, metavar="F", help=f"write {what}")


def run(args: Namespace) -> Report:
    testbed = fabric.testbed_from(args, collective.config_from(args))
    _check_files(args)
    if args.collective == _MOE:
        return _run_moe(args, testbed)
    return _run_symmetric(args, testbed, Collective(args.collective))


def _check_files(args: Namespace) -> None:
    if args.tensor is not None and args.input is None:
        raise InputError("--tensor chooses among the tensors of a file, so it needs --input")
    recordings = {name: path for name in _RECORDINGS if (path := getattr(args, name)) is not None}
    others = {"input": args.input, "output": args.output, "config": args.config, "routing": args.routing}
    taken = {Path(path).resolve(): name for name, path in others.items() if path}
    for name, path in recordings.items():
        check_writable(path)
        if taken.setdefault(path.resolve(), name) != name:
            raise InputError(f"--{name} and --{taken[path.resolve()]} name the same file, {path}")


@contextmanager
def _simulation(args: Namespace, testbed: Testbed, ranks: int) -> Iterator[tuple[Cluster, Group, Progress]]:
    faults = fabric.faults_from(args, testbed.config, ranks)
    recordings = {name: path for name in _RECORDINGS if (path := getattr(args, name)) is not None}
    testbed.warn()
    with testbed.open(faults=faults, **recordings) as cluster, progress(args.collective, 100, "%") as update:
        group = cluster.group(range(ranks), slots=testbed.slots)
        yield cluster, group, lambda done: update(int(100 * done))


def _run_symmetric(args: Namespace, testbed: Testbed, kind: Collective) -> Report:
    if given := [
        name for name in ("routing", "experts", "tokens", "top_k", "layer") if getattr(args, name) is not None
    ]:
        raise InputError(f"--{given[0].replace('_', '-')} is for moe, not for {kind}")
    if args.out_dtype is not None and not kind.reduces:
        raise InputError(f"--out-dtype is the type of a reduction's result, and {kind} reduces nothing")
    if kind is Collective.BARRIER and args.output is not None:
        raise InputError("a barrier has no output")
    testbed, call, tensor = _symmetric_work(args, testbed, kind)
    ranks = len(tensor.values)
    with _simulation(args, testbed, ranks) as (cluster, group, update):
        outcome = run_collective(cluster, group, call, tensor.values, update)
    outputs = outcome.outputs
    if outputs is not None and kind not in (Collective.ALL_GATHER, Collective.REDUCE_SCATTER):
        outputs = outputs.reshape(tensor.shape)
    size = size_of(call, ranks)
    data = {
        "collective": str(kind),
        "algo": str(call.algo),
        "chosen": str(outcome.algo),
        "dtype": call.dtype.label,
        "out_dtype": call.result_dtype.label,
        "op": call.op,
        "ranks": ranks,
        "count": call.elements,
        "size": size,
        "inexact": outcome.inexact,
    }
    lines: list[tuple[str, object]] = [
        ("collective", f"{call._replace(algo=outcome.algo)}, on {ranks} ranks of {format_size(size)}")
    ]
    if outcome.algo.inexact and kind.reduces:
        lines.append(("inexact", f"{outcome.inexact:,} elements differ from the exact result, rounded once"))
    volumes = size, size * bus_factor(kind, ranks)
    return _finish(args, testbed, outcome.costs, outcome.wrong, volumes, data, lines, outputs, tensor.name)


def _symmetric_work(args: Namespace, testbed: Testbed, kind: Collective) -> tuple[Testbed, Call, Tensor]:
    """Everything that can be refused is, before any data is made up."""
    if args.input is None:
        tensor, ranks, dtype = None, testbed.config.xpus, collective.default_dtype(args, testbed.config)
        count = _count(kind, args.size, dtype, ranks)
    else:
        tensor = read_tensor(args.input, args.tensor, args.dtype, saturate=args.saturate)
        (ranks, count), dtype = tensor.values.shape, tensor.dtype
        if not testbed.config.leaves:
            testbed = fabric.testbed_from(args, collective.config_from(args, ports=max(2, ranks)))
        if ranks > (ports := testbed.config.xpus):
            room = (
                f"the leaves have only {ports} xPUs"
                if testbed.config.leaves
                else f"the switch has only {ports} ports"
            )
            raise InputError(f"{args.input} has {ranks} ranks, but {room}")
    count *= kind is not Collective.BARRIER
    call = make_call(
        kind,
        Algo(args.algo),
        dtype,
        count,
        ranks,
        args.op,
        args.saturate,
        args.root,
        args.priority,
        args.out_dtype,
    )
    check_runnable(call, ranks, testbed.config)
    fabric.faults_from(args, testbed.config, ranks)
    if args.output is not None:
        check_output(args.output, call.result_dtype)
    shape = ranks, call.elements
    return testbed, call, tensor or Tensor(DEFAULT_NAME, random_tensor(shape, dtype, args.seed), dtype, shape)


def _count(kind: Collective, size: int | None, dtype: DType, ranks: int) -> int:
    count = count_for_size(kind, DEFAULT_SIZE if size is None else size, dtype, ranks)
    if size is None or kind is Collective.BARRIER:
        return count
    if size % dtype.itemsize:
        raise InputError(
            f"--size {size} is not a whole number of {dtype.label} elements of {dtype.itemsize} bytes"
        )
    if kind is not Collective.ALL_GATHER:
        return size // dtype.itemsize
    if (gathered := count * ranks * dtype.itemsize) != size:
        note(f"--size is rounded down to {gathered:,} bytes, so that each of the {ranks} ranks gives as many")
    return count


def _run_moe(args: Namespace, testbed: Testbed) -> Report:
    if args.input is not None:
        raise InputError(
            "moe makes up its tokens from --seed; give their experts with --routing, not --input"
        )
    if args.dtype not in (None, DType.BF16) or not args.op.adds or args.saturate:
        raise InputError(
            "moe dispatches in fp8e4m3 and sums in bf16: --dtype, --saturate and --op min or max do not apply"
        )
    if args.size is not None:
        note("--size does not apply to moe: --tokens and --hidden give its size")
    config, algo, priority = testbed.config, moe_algo(args.algo), checked_priority(args.priority)
    check_switch(config, algo, args.op, args.out_dtype)
    if args.output is not None:
        check_output(args.output, DType.BF16 if args.out_dtype is None else args.out_dtype)
    routing = moe.routing_from(
        args, "uniform" if args.routing is None else args.routing, config.xpus, args.tokens
    )
    with _simulation(args, testbed, config.xpus) as (cluster, group, update):
        outcome = run_moe(
            cluster,
            group,
            routing,
            args.hidden,
            algo,
            seed=args.seed,
            overlap=not args.no_overlap,
            priority=priority,
            op=args.op,
            out_dtype=args.out_dtype,
            progress=update,
        )
    outputs = in_file_order(outcome.outputs)
    data = {
        "collective": _MOE,
        "algo": str(algo),
        "chosen": str(outcome.algo),
        "ranks": config.xpus,
        "tokens": len(outputs),
        "experts": routing.experts,
        "hidden": args.hidden,
        "payload_bytes": outcome.payload_bytes,
        "bound_cycles": outcome.bound_cycles,
    }
    lines: list[tuple[str, object]] = [
        ("collective", f"moe by {outcome.algo}: {moe.describe_layer(args, routing)}"),
        (
            "payload",
            f"{outcome.payload_bytes:,} bytes sent; the busiest link needs {outcome.bound_cycles:,} cycles",
        ),
    ]
    volumes = (
        useful_bytes(routing, args.hidden),
        float(link_payloads(routing, args.hidden, in_switch=False)[0].mean()),
    )
    return _finish(args, testbed, outcome.costs, outcome.wrong, volumes, data, lines, outputs, DEFAULT_NAME)


def _finish(
    args: Namespace,
    testbed: Testbed,
    costs: Costs,
    wrong: int,
    volumes: tuple[float, float],
    data: dict[str, Any],
    lines: list[tuple[str, object]],
    outputs: Array | None,
    name: str,
) -> Report:
    """Write the output if it is right, and report. `volumes` are the bytes behind algbw and busbw."""
    algbw, busbw = (testbed.gigabytes_per_second(volume, costs.cycles) for volume in volumes)
    share = testbed.of_line_rate(volumes[0], costs.cycles)
    elements = 0 if outputs is None else outputs.size
    failure = f"{wrong:,} of {elements:,} elements differ from the reference" if wrong else None
    data |= {
        "wrong": wrong,
        "algbw": algbw,
        "busbw": busbw,
        **asdict(costs),
        **testbed.summary(),
        "slots": testbed.group_slots,
    }
    del data["host_share"]  # The same command gives the same report.
    lines.insert(1, ("fabric", testbed))
    if outputs is not None:
        lines.insert(2, ("result", failure or f"all {elements:,} elements match the reference, bit for bit"))
    lines += [
        ("time", f"{costs.cycles:,} cycles, {costs.cycles / testbed.clock_mhz:,.2f} us"),
        (
            "bandwidth",
            f"algbw {algbw:.3g} GB/s ({share:.0%} of line rate), busbw {busbw:.3g} GB/s",
        ),
        (
            "wire",
            f"{costs.wire_bytes:,} bytes; busiest link at {costs.busiest_link:.0%} of line rate",
        ),
        ("bottleneck", costs.bottleneck),
        ("recovery", f"{costs.llr_replays:,} link replays, {costs.e2e_retries:,} end-to-end retries"),
    ]
    if testbed.xpu == "rtl":
        lines.append(("doorbells", f"{costs.doorbells:,}, over all ranks"))
    if testbed.config.fec:
        lines.append(("FEC", f"{costs.fec_corrected:,} codewords corrected, {costs.fec_failed:,} failed"))
    if costs.failover_cycles is not None:
        lines.append(("failover", f"{costs.failover_cycles:,} cycles"))
    if args.output is not None and outputs is not None and not wrong:
        write_tensor(args.output, outputs, name)
        lines.append(("output", f"{args.output}: {' x '.join(map(str, outputs.shape))}"))
    return Report(data, fields(lines), failure)
