"""The options that describe a simulated fabric and its faults."""

import re
from argparse import ArgumentParser, Namespace
from typing import Any

from upn512.cli import options
from upn512.cli.printing import note
from upn512.engine import Cluster, faults
from upn512.engine.factory import check_fabric
from upn512.engine.faults import Fault
from upn512.engine.media import DEFAULT_CLOCK_MHZ, check_clock
from upn512.protocol import InputError, SwitchConfig
from upn512.workloads.values import parse_choice, parse_count

_FAILURES = {"link": faults.LinkDown, "plane": faults.PlaneDown, "rank": faults.Silence}
_REPAIRS = {"link": faults.LinkUp, "plane": faults.PlaneUp, "rank": faults.Resume}
_FORMS = "link:PORT@CYCLE, plane:N@CYCLE or rank:N@CYCLE"


def add_fabric_options(parser: ArgumentParser, engines: tuple[str, ...] = ("rtl", "model")) -> None:
    """Add the switch's options, the seed, and those that `open_cluster` reads."""
    options.add_config_options(parser)
    options.add_seed_option(parser)
    group = parser.add_argument_group("fabric")
    add = group.add_argument
    add(
        "--engine", type=options.choice(*engines), default="rtl", help=f"{' or '.join(engines)} (default rtl)"
    )
    add("--planes", type=options.count, default=1, metavar="N", help="switches, each linked to every xPU")
    add("--ber", type=options.number, default=0.0, help="bit errors after FEC, on every link, both ways")
    add("--link-delay", type=options.count, default=16, metavar="CYCLES", help="one way (default 16)")
    add(
        "--clock-mhz",
        type=options.number,
        default=DEFAULT_CLOCK_MHZ,
        metavar="MHZ",
        help="default %(default)s",
    )


def add_fault_options(parser: ArgumentParser) -> None:
    """Add `--fail` and `--repair`, which `faults_from` reads."""
    group = parser.add_argument_group(
        "faults", f"Each is {_FORMS}, and may be repeated. A link is plane 0's."
    )
    for name, action in (("--fail", "break"), ("--repair", "mend")):
        group.add_argument(
            name,
            type=options.list_of(options.argument(_parse_fault)),
            action="extend",
            default=[],
            metavar="WHAT@CYCLE",
            help=f"{action} it this many cycles after the first frame",
        )


def _parse_fault(text: str) -> tuple[str, int, int]:
    match = re.fullmatch(r"([^:@]+):([^:@]+)@([^:@]+)", text)
    if match is None:
        raise InputError(f"{text!r} is not {_FORMS}")
    return parse_choice(match[1], _FAILURES), parse_count(match[2]), parse_count(match[3])


def faults_from(args: Namespace, config: SwitchConfig, ranks: int) -> list[tuple[Fault, int]]:
    """The faults and repairs with their cycles. One that names nothing in this fabric is refused."""
    counts = {"link": config.ports, "plane": args.planes, "rank": ranks}
    scheduled: list[tuple[Fault, int]] = []
    for entries, makers in ((args.fail, _FAILURES), (args.repair, _REPAIRS)):
        for what, number, cycle in entries:
            if number >= counts[what]:
                raise InputError(
                    f"there is no {what} {number}: they are numbered from 0 to {counts[what] - 1}"
                )
            scheduled.append((makers[what](number), cycle))
    return scheduled


def check_fabric_options(args: Namespace) -> None:
    """Refuse an impossible fabric before any input is made or read."""
    check_clock(args.clock_mhz)
    check_fabric(planes=args.planes, ber=args.ber, link_delay=args.link_delay, seed=args.seed)


def open_cluster(args: Namespace, config: SwitchConfig, **more: Any) -> Cluster:
    """The cluster that the options describe. `more` adds to its arguments, or overrides them."""
    chosen = {
        name: getattr(args, name) for name in ("engine", "planes", "ber", "link_delay", "clock_mhz", "seed")
    }
    cluster = Cluster(config, **(chosen | more))
    for warning in cluster.fabric.warnings:
        note(f"warning: {warning}")
    return cluster


def describe_fabric(args: Namespace, config: SwitchConfig, engine: str | None = None) -> str:
    """The fabric in one line."""
    words = [f"{config.ports} ports of {config.width} bits at {args.clock_mhz:g} MHz"]
    if args.planes > 1:
        words.append(f"{args.planes} planes")
    words.append(f"link delay {args.link_delay}")
    if args.ber:
        words.append(f"bit error rate {args.ber:g}")
    return f"{engine or args.engine}: {', '.join(words)}"


def fabric_data(args: Namespace, config: SwitchConfig) -> dict[str, object]:
    """The fabric's keys in a JSON report."""
    chosen = {name: getattr(args, name) for name in ("planes", "ber", "link_delay", "clock_mhz", "seed")}
    return {"ports": config.ports, "width": config.width, **chosen}
