"""The options that describe a simulated fabric and its faults."""

import re
from argparse import ArgumentParser, Namespace, _ActionsContainer
from dataclasses import replace

from upn512.bench.testbed import Testbed
from upn512.cli import options
from upn512.engine import faults
from upn512.engine.factory import ENGINES
from upn512.engine.faults import Fault
from upn512.engine.xpus import MEMORY_LATENCY, XPUS
from upn512.host.interface.setup import UPLINKS
from upn512.protocol import InputError, SwitchConfig
from upn512.protocol.topology import Topology
from upn512.workloads.values import parse_choice, parse_count

_FAILURES = {
    "link": faults.LinkDown,
    "plane": faults.PlaneDown,
    "spine": faults.SpineDown,
    "rank": faults.Silence,
}
_REPAIRS = {"link": faults.LinkUp, "plane": faults.PlaneUp, "spine": faults.SpineUp, "rank": faults.Resume}
_FORMS = "link:PORT@CYCLE, plane:N@CYCLE, spine:N@CYCLE or rank:N@CYCLE"


def add_engine_option(parser: _ActionsContainer, engines: tuple[str, ...] = ENGINES) -> None:
    """Add `--engine`."""
    parser.add_argument(
        "--engine", type=options.choice(*engines), default="rtl", help=f"{' or '.join(engines)} (default rtl)"
    )


def add_fabric_options(parser: ArgumentParser, engines: tuple[str, ...] = ENGINES) -> None:
    """Add the switch's options, the seed, and those that `testbed_from` reads."""
    options.add_config_options(parser)
    options.add_seed_option(parser)
    group = parser.add_argument_group("fabric")
    add = group.add_argument
    add_engine_option(group, engines)
    add("--planes", type=options.count, default=1, metavar="N", help="switches, each linked to every xPU")
    add("--ber", type=options.number, default=0.0, help="bit errors after FEC, on every link, both ways")
    add("--raw-ber", type=options.number, default=0.0, metavar="P", help="with --phy: bit errors before FEC")
    add(
        "--ppm", type=options.number, default=0.0, metavar="N", help="with --phy: how far line clocks are off"
    )
    add("--link-delay", type=options.count, metavar="CYCLES", help=options.LINK_DELAY_HELP)
    options.add_clock_option(parser)


def add_tier_options(parser: ArgumentParser) -> None:
    """Add `--leaves`, `--spines` and `--uplink`, which `testbed_from` reads."""
    options.add_tier_options(parser)
    parser.add_argument(
        "--uplink",
        type=options.choice(*UPLINKS),
        default=UPLINKS[0],
        help="in two tiers, how a leaf picks a spine: for each packet (default), or by a hash of the flow",
    )


def add_xpu_options(parser: ArgumentParser) -> None:
    """Add `--xpu` and `--memory-latency`, which `testbed_from` reads."""
    add = parser.add_argument
    add("--xpu", type=options.choice(*XPUS), default=XPUS[0], help="the xPUs: python (default) or rtl")
    add(
        "--memory-latency",
        type=options.count,
        default=MEMORY_LATENCY,
        metavar="CYCLES",
        help=f"of an RTL xPU's memory (default {MEMORY_LATENCY})",
    )


def add_group_options(parser: ArgumentParser) -> None:
    """Add `--slots`, which `testbed_from` reads."""
    parser.add_argument(
        "--slots",
        type=options.count,
        metavar="N",
        help="the group's slots in each engine (default: as needed); a switch with fewer gets that many",
    )


def testbed_from(args: Namespace, config: SwitchConfig | None = None) -> Testbed:
    """The fabric that the options describe, around `config` or else the switch that they describe."""
    config, link = config or options.config_from(args), options.link_from(args)
    if (slots := getattr(args, "slots", None)) is not None and not 1 <= slots <= config.slots:
        config = replace(config, slots=slots)
    fabric = args.engine, args.planes, args.ber, link.link_delay, link.clock_mhz
    management_delay = getattr(args, "management_delay", None)
    uplink = getattr(args, "uplink", UPLINKS[0])
    xpus = getattr(args, "xpu", XPUS[0]), getattr(args, "memory_latency", MEMORY_LATENCY)
    return Testbed(config, *fabric, args.seed, slots, management_delay, args.raw_ber, args.ppm, uplink, *xpus)


def plain_testbed(args: Namespace, engine: str = "rtl") -> Testbed:
    """One plane of clean links, for a command without the options of `add_fabric_options`."""
    config, link = options.config_from(args), options.link_from(args)
    return Testbed(config, engine, link_delay=link.link_delay, clock_mhz=link.clock_mhz, seed=args.seed)


def add_fault_options(parser: ArgumentParser) -> None:
    """Add `--fail` and `--repair`, which `faults_from` reads, and `--management-delay`."""
    group = parser.add_argument_group(
        "faults",
        f"Each is {_FORMS}, and may be repeated. A link or a spine is plane 0's.",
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
    group.add_argument(
        "--management-delay",
        type=options.count,
        metavar="CYCLES",
        help="of a message between the manager and an xPU (default 2 us)",
    )


def _parse_fault(text: str) -> tuple[str, int, int]:
    match = re.fullmatch(r"([^:@]+):([^:@]+)@([^:@]+)", text)
    if match is None:
        raise InputError(f"{text!r} is not {_FORMS}")
    return parse_choice(match[1], _FAILURES), parse_count(match[2]), parse_count(match[3])


def faults_from(args: Namespace, config: SwitchConfig, ranks: int) -> list[tuple[Fault, int]]:
    """The faults and repairs with their cycles. One that names nothing in this fabric is refused."""
    topology = Topology.of(config, args.planes)
    counts = {"link": topology.links, "plane": args.planes, "spine": config.spines, "rank": ranks}
    scheduled: list[tuple[Fault, int]] = []
    for entries, makers in ((args.fail, _FAILURES), (args.repair, _REPAIRS)):
        for what, number, cycle in entries:
            if what == "spine":
                topology.checked_spine(number)
            if number >= counts[what]:
                raise InputError(
                    f"there is no {what} {number}: they are numbered from 0 to {counts[what] - 1}"
                )
            scheduled.append((makers[what](number), cycle))
    return scheduled
