"""Size a fabric of 64 to 16,384 xPUs, in one tier or two, for each link medium. Nothing is simulated."""

from argparse import ArgumentParser, Namespace
from dataclasses import astuple, fields

from upn512.bench.plan import INPUTS, MOST_PORTS, MOST_XPUS, Design, Tiers, inputs_with, plan_fabric
from upn512.cli import options
from upn512.cli.printing import cell, table, write_csv
from upn512.cli.report import Report
from upn512.protocol import InputError
from upn512.workloads.access import check_writable
from upn512.workloads.values import parse_choice, parse_number

_DEFAULT_XPUS = 512
_DURATIONS = ((365.25 * 86400, "years"), (86400, "days"), (3600, "hours"), (60, "minutes"), (1, "s"))
_ROWS = {
    "tiers": lambda design: design.tiers,
    "switches": lambda design: design.switches,
    "switch ports": lambda design: design.switch_ports,
    "links": lambda design: design.links,
    "link delay, cycles": lambda design: design.link_delay,
    "replay timer, cycles": lambda design: design.replay_timer,
    "buffer_bytes": lambda design: design.buffer_bytes,
    "replay_bytes": lambda design: design.replay_bytes,
    "slots": lambda design: design.slots,
    "smallest group at line rate": lambda design: design.line_rate_ranks,
    "buffer RAM, MiB": lambda design: design.ram_bytes / 2**20,
    "accumulator RAM, MiB": lambda design: design.accumulator_ram_bytes / 2**20,
    "RAM of all switches, MiB": lambda design: design.total_ram_bytes / 2**20,
    "relative cost of links": lambda design: design.relative_cost,
    "time between link failures": lambda design: _duration(3600 * design.hours_between_failures),
    "time between replays": lambda design: _duration(design.seconds_between_replays),
}


def add_arguments(parser: ArgumentParser) -> None:
    options.add_config_options(parser)
    options.add_tier_options(parser)
    add = parser.add_argument
    add(
        "--xpus",
        type=options.count,
        metavar="N",
        help=f"64 to {MOST_XPUS} (default: the ports, or {_DEFAULT_XPUS}); over {MOST_PORTS} take two tiers",
    )
    add("--planes", type=options.count, default=8, metavar="N", help="links of each xPU (default 8)")
    options.add_clock_option(parser)
    add(
        "--set",
        type=options.argument(_parse_change),
        action="append",
        default=[],
        metavar="INPUT=VALUE",
        help="replace one of the inputs that the plan lists, such as lpo.raw_ber=2e-4",
    )
    add("--csv", type=options.path, metavar="FILE", help="write the designs")


def run(args: Namespace) -> Report:
    if args.csv:
        check_writable(args.csv)
    given, tiers = options.given_settings(args), None
    xpus = given.get("ports", _DEFAULT_XPUS) if args.xpus is None else args.xpus
    shape = [given.get(name) for name in Tiers._fields]
    if given.keys() & {"leaves", "spines"} or MOST_PORTS < xpus <= MOST_XPUS:
        tiers = Tiers.of(args.xpus, *shape)
        xpus = tiers.xpus if args.xpus is None else xpus
    config, inputs = options.config_from(args, one_tier=True), inputs_with(dict(args.set))
    clock_mhz = options.link_from(args).clock_mhz
    designs = plan_fabric(xpus, args.planes, config, clock_mhz, inputs, tiers)
    if args.csv:
        write_csv(args.csv, [field.name for field in fields(Design)], map(astuple, designs))
    link_gbps = config.width * clock_mhz / 1000
    text = (
        f"{xpus} xPUs with {args.planes} links of {link_gbps:g} Gb/s each "
        f"({config.width} bits at {clock_mhz:g} MHz){_describe(tiers, xpus)}",
        table(
            ("", *(design.medium for design in designs)),
            [(label, *map(value, designs)) for label, value in _ROWS.items()],
        ),
        table(("input", "value", "basis", ""), [(name, *figure) for name, figure in inputs.items()]),
    )
    data = {
        "xpus": xpus,
        "planes": args.planes,
        "width": config.width,
        "clock_mhz": clock_mhz,
        "link_gbps": link_gbps,
        **(tiers._asdict() if tiers else {}),
        "designs": designs,
        "inputs": {name: figure._asdict() for name, figure in inputs.items()},
    }
    return Report(data, "\n\n".join(text))


def _describe(tiers: Tiers | None, xpus: int) -> str:
    if tiers is None:
        return ""
    down = tiers.ports - tiers.spines
    text = f"\neach plane: {tiers.leaves} leaves and {tiers.spines} spines of {tiers.ports} ports, "
    text += (
        f"with {down} xPUs on a leaf, oversubscribed {down / tiers.spines:.3g} to 1"
        if down > tiers.spines
        else f"with {down} xPUs on a leaf"
    )
    return text + f"\nupn generate builds switches for at most {MOST_PORTS} xPUs" * (xpus > MOST_PORTS)


def _parse_change(text: str) -> tuple[str, float]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"{text!r} is not INPUT=VALUE")
    return parse_choice(name, INPUTS), parse_number(value)


def _duration(seconds: float) -> str:
    if seconds > 1000 * _DURATIONS[0][0]:
        return "over 1,000 years"
    length, unit = next((entry for entry in _DURATIONS if seconds >= 2 * entry[0]), _DURATIONS[-1])
    return f"{cell(float(f'{seconds / length:.3g}'))} {unit}"
