"""Sizes a fabric for each link medium: switches, links, buffers, slots, RAM, cost and reliability."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import count
from typing import NamedTuple

from upn512.engine.media import (
    CODEWORD_BYTES,
    MEDIA,
    NS_PER_METRE,
    Figure,
    Medium,
    assumed,
    check_clock,
    published,
)
from upn512.export.verilog import convert
from upn512.protocol import DType, InputError, SwitchConfig
from upn512.protocol.config import PATHS, VCS, ceil_div, plain, whole
from upn512.protocol.link import fabric_settings
from upn512.rtl.reduce.alu import Alu

FEWEST_XPUS, MOST_XPUS = 64, 16384
MOST_PORTS = 1024
MOST_PLANES = 1024
_MEDIUM_FIELDS = ("length_m", "latency_ns", "raw_ber")

INPUTS: dict[str, Figure] = {
    "copper.cost": published(0.5, "about half of optics"),
    "retimed.cost": published(1.0, "the unit"),
    "lpo.cost": published(0.7, "about 30% less without the DSP"),
    "npo.cost": assumed(0.65, "published only as over 30% less"),
    "copper.failure_rate": published(1 / 6, "about a sixth of retimed optics"),
    "retimed.failure_rate": published(1.0, "the unit"),
    "lpo.failure_rate": published(1 / 3, "expected to be over 3 times as reliable"),
    "npo.failure_rate": published(1 / 3, "expected to be over 3 times as reliable"),
    "retimed.mtbf_hours": assumed(1e6, "one link with both its modules"),
    "copper.xpus": published(128, "the most that copper joins in one tier: 64 to 128"),
    **{
        f"{name}.{field}": getattr(medium, field)
        for name, medium in MEDIA.items()
        for field in _MEDIUM_FIELDS
    },
}
"""What a plan rests on, beside `NS_PER_METRE`. Each can be given another value."""


class Tiers(NamedTuple):
    """Leaves and spines of `ports` ports. Each leaf has a trunk to each spine."""

    ports: int
    leaves: int
    spines: int

    @classmethod
    def of(cls, xpus: int | None, ports: int | None, leaves: int | None, spines: int | None) -> "Tiers":
        """By default the smallest switch, with half its ports up, and the fewest leaves."""

        def shape(radix: int) -> Tiers:
            up = radix - radix // 2 if spines is None else spines
            return cls(radix, ceil_div(xpus or 0, max(1, radix - up)) if leaves is None else leaves, up)

        if xpus is None and (ports is None or leaves is None):
            raise InputError("two tiers need the number of xPUs, or else the ports and the leaves")
        shapes = [shape(radix) for radix in (range(2, MOST_PORTS + 1) if ports is None else [ports])]
        for each in shapes:
            if 2 <= each.leaves <= each.ports and 1 <= each.spines < each.ports and each.xpus >= (xpus or 1):
                return each
        last = shapes[-1]
        raise InputError(
            f"{last.leaves} leaves and {last.spines} spines of {last.ports} ports cannot hold "
            f"{xpus or 'any'} xPUs: a spine needs a port for each of two leaves or more, "
            "and a leaf one for each spine and xPU"
        )

    @property
    def xpus(self) -> int:
        return self.leaves * (self.ports - self.spines)


@dataclass(frozen=True)
class Design:
    """The fabric, built from one medium."""

    medium: str
    tiers: int
    switches: int
    switch_ports: int
    links: int
    link_delay: int
    """Cycles, one way, on the longest kind of link."""
    replay_timer: int
    buffer_bytes: int
    replay_bytes: int
    """The two fields of the configuration, raised where line rate needs it."""
    ram_bytes: int
    """Ingress and replay buffers of all switches."""
    relative_cost: float
    """Of the links, against one tier of retimed optics."""
    hours_between_failures: float
    """Of any link."""
    seconds_between_replays: float
    """For codewords that FEC loses on any link, with all of them busy."""
    slots: int
    """The field of the configuration, raised until a group of two reaches line rate or it is at its limit."""
    line_rate_ranks: int
    """The smallest group that these slots let all-reduce at line rate."""
    accumulator_ram_bytes: int
    """Accumulators and kept results of all switches."""
    total_ram_bytes: int


def inputs_with(changes: Mapping[str, float]) -> dict[str, Figure]:
    """`INPUTS` with the user's own values, which are marked as given."""
    for name, value in changes.items():
        if name not in INPUTS:
            raise InputError(f"{name!r} is not one of the plan's inputs: {', '.join(INPUTS)}")
        may_be_zero = name.endswith(_MEDIUM_FIELDS)
        if not (0 if may_be_zero else 1e-9) <= value <= 1e12:
            raise InputError(f"{name} must be from {0 if may_be_zero else 1e-9} to 1e12, not {value}")
    given = {name: Figure(value, "given", "") for name, value in changes.items()}
    return INPUTS | given | {"ns_per_metre": NS_PER_METRE}


def port_ram_bytes(config: SwitchConfig) -> int:
    """Data in a port's frame buffer with its spare frame, its other two buffers and its output queues."""
    ingress = 2 * VCS * config.buffer_bytes + config.max_frame_cells * config.cell_bytes
    queues = (VCS + 1) * PATHS * config.output_queue_depth * config.beat_bytes if config.tile_ports else 0
    return ingress + queues + config.replay_bytes


def engine_ram_bytes(config: SwitchConfig, ranks: int | None = None) -> int:
    """Data in a port's accumulators, for sums of `ranks`, and in the two results that each slot keeps."""
    payload = config.slots * config.slot_bytes
    return math.ceil(payload * _accumulator_growth(config.dtypes, ranks or config.xpus)) + 2 * payload


@cache
def _accumulator_growth(dtypes: tuple[DType, ...], ranks: int) -> float:
    """Accumulator bits for each bit of payload, read off a small ALU."""
    small = SwitchConfig(dtypes=dtypes, slots=1, slot_bytes=64)
    rams = convert(Alu(small, operands=ranks), "alu", config=small).rams()
    bits = sum(ram.width * ram.depth * ram.copies for ram in rams)
    return bits / (8 * small.slot_bytes)


def plan_fabric(
    xpus: int,
    planes: int,
    config: SwitchConfig,
    clock_mhz: float,
    inputs: Mapping[str, Figure] = INPUTS,
    tiers: Tiers | None = None,
) -> list[Design]:
    """A design for each medium: with `tiers` if they are given, or if one switch is too small.

    Copper never leaves a rack, so racks, or leaves on copper, are joined by retimed optics.
    """
    xpus, planes, clock_mhz = whole("xpus", xpus), whole("planes", planes), plain(clock_mhz)
    check_clock(clock_mhz)
    if not FEWEST_XPUS <= xpus <= MOST_XPUS:
        raise InputError(f"a plan is for {FEWEST_XPUS} to {MOST_XPUS} xPUs, not {xpus}")
    if not 1 <= planes <= MOST_PLANES:
        raise InputError(f"a plan has from 1 to {MOST_PLANES} planes, not {planes}")
    media = {name: Medium(name, *(inputs[f"{name}.{field}"] for field in _MEDIUM_FIELDS)) for name in MEDIA}
    if tiers is None and xpus > MOST_PORTS:
        tiers = Tiers.of(xpus, None, None, None)
    # The sizes depend on the switches along a path, and not on their radix.
    config = replace(config, ports=2, leaves=2 * bool(tiers), spines=int(bool(tiers)))
    rack, designs = max(1, int(inputs["copper.xpus"].value)), []
    for name, medium in media.items():
        upper = media["retimed"] if name == "copper" else medium
        if tiers is not None:
            if name == "copper" and tiers.ports - tiers.spines > rack:
                continue
            switches = tiers.leaves + tiers.spines
            links, ports = [(medium, xpus), (upper, tiers.leaves * tiers.spines)], switches * tiers.ports
        elif name == "copper" and xpus > rack:
            # A link to an xPU has one end at a switch, and a link between tiers both.
            links, switches, ports = [(medium, xpus), (upper, xpus)], ceil_div(xpus, rack) + 1, 3 * xpus
        else:
            links, switches, ports = [(medium, xpus)], 1, xpus
        designs.append(_design(links, switches, ports, planes, config, clock_mhz, inputs))
    return designs


def _design(
    links: list[tuple[Medium, int]],
    switches: int,
    ports: int,
    planes: int,
    config: SwitchConfig,
    clock_mhz: float,
    inputs: Mapping[str, Figure],
) -> Design:
    """One plane has these switches and ports, and each tier's medium and links. The xPUs' come first."""
    tiers, xpus, ports = [medium for medium, _ in links], links[0][1], planes * ports

    def total(field: str) -> float:
        return planes * sum(number * inputs[f"{medium.name}.{field}"].value for medium, number in links)

    delay = max(medium.link_delay(clock_mhz) for medium in tiers)
    sized = _sized_for(config, delay, tiers[-1].name)
    codewords = 2 * planes * clock_mhz * 1e6 * config.beat_bytes / CODEWORD_BYTES
    lost = codewords * sum(number * medium.codeword_loss for medium, number in links)
    buffers, accumulators = ports * port_ram_bytes(sized), ports * engine_ram_bytes(sized, xpus)
    return Design(
        medium="+".join(dict.fromkeys(medium.name for medium in tiers)),
        tiers=len(tiers),
        switches=planes * switches,
        switch_ports=ports,
        links=planes * sum(number for _, number in links),
        link_delay=delay,
        replay_timer=fabric_settings(sized, delay)["replay_timer_max"],
        buffer_bytes=sized.buffer_bytes,
        replay_bytes=sized.replay_bytes,
        ram_bytes=buffers,
        relative_cost=total("cost") / (planes * xpus * inputs["retimed.cost"].value),
        hours_between_failures=inputs["retimed.mtbf_hours"].value
        * inputs["retimed.failure_rate"].value
        / total("failure_rate"),
        seconds_between_replays=1 / lost if lost else math.inf,
        slots=sized.slots,
        line_rate_ranks=next(n for n in count(2) if sized.line_rate_slots(n, delay) <= sized.slots),
        accumulator_ram_bytes=accumulators,
        total_ram_bytes=buffers + accumulators,
    )


def _sized_for(config: SwitchConfig, link_delay: int, medium: str) -> SwitchConfig:
    sized = config.sized_for(link_delay)
    needed = sized.line_rate_sizes(link_delay)
    for name in ("replay_bytes", "buffer_bytes"):
        if needed[name] > (most := getattr(sized, name)):
            raise InputError(
                f"no switch can fill a {medium} link of {link_delay} cycles: {name} is at most {most}"
            )
    return sized
