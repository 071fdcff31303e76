"""Sizes a fabric for each link medium: switches, links, buffers, slots, RAM, cost and reliability."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import count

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
from upn512.export.blocks import convert_block
from upn512.protocol import DType, InputError, SwitchConfig
from upn512.protocol.config import PATHS, VCS, ceil_div, plain, whole
from upn512.protocol.link import fabric_settings

FEWEST_XPUS, MOST_XPUS = 64, 1024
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


def engine_ram_bytes(config: SwitchConfig) -> int:
    """Data in a port's accumulators, and in the two results that each slot keeps."""
    payload = config.slots * config.slot_bytes
    return math.ceil(payload * _accumulator_growth(config.dtypes, config.ports)) + 2 * payload


@cache
def _accumulator_growth(dtypes: tuple[DType, ...], ports: int) -> float:
    """Accumulator bits for each bit of payload, read off a small ALU."""
    small = SwitchConfig(ports=ports, dtypes=dtypes, slots=1, slot_bytes=64)
    bits = sum(ram.width * ram.depth * ram.copies for ram in convert_block("alu", small).rams())
    return bits / (8 * small.slot_bytes)


def plan_fabric(
    xpus: int, planes: int, config: SwitchConfig, clock_mhz: float, inputs: Mapping[str, Figure] = INPUTS
) -> list[Design]:
    """A design for each medium. Past copper's reach, copper racks are joined by a tier of retimed optics."""
    xpus, planes, clock_mhz = whole("xpus", xpus), whole("planes", planes), plain(clock_mhz)
    check_clock(clock_mhz)
    if not FEWEST_XPUS <= xpus <= MOST_XPUS:
        raise InputError(f"a plan is for {FEWEST_XPUS} to {MOST_XPUS} xPUs, not {xpus}")
    if not 1 <= planes <= MOST_PLANES:
        raise InputError(f"a plan has from 1 to {MOST_PLANES} planes, not {planes}")
    media = {name: Medium(name, *(inputs[f"{name}.{field}"] for field in _MEDIUM_FIELDS)) for name in MEDIA}
    # A sum over all xPUs needs their guard bits, however many switches it passes.
    config, designs = replace(config, ports=xpus), []
    for name, medium in media.items():
        racks = ceil_div(xpus, max(1, int(inputs["copper.xpus"].value))) if name == "copper" else 1
        tiers = [medium] if racks == 1 else [medium, media["retimed"]]
        switches = planes if racks == 1 else planes * (racks + 1)
        designs.append(_design(tiers, switches, xpus * planes, config, clock_mhz, inputs))
    return designs


def _design(
    tiers: list[Medium],
    switches: int,
    links: int,
    config: SwitchConfig,
    clock_mhz: float,
    inputs: Mapping[str, Figure],
) -> Design:
    """Every tier has `links` links, so that nothing is oversubscribed."""

    def total(field: str) -> float:
        return sum(inputs[f"{medium.name}.{field}"].value for medium in tiers)

    delay = max(medium.link_delay(clock_mhz) for medium in tiers)
    sized = _sized_for(config, delay, tiers[-1].name)
    # A link to an xPU has one end at a switch, and a link between tiers both.
    ports = links * (2 * len(tiers) - 1)
    codewords = 2 * links * clock_mhz * 1e6 * config.beat_bytes / CODEWORD_BYTES
    lost = codewords * sum(medium.codeword_loss for medium in tiers)
    buffers, accumulators = ports * port_ram_bytes(sized), ports * engine_ram_bytes(sized)
    return Design(
        medium="+".join(medium.name for medium in tiers),
        tiers=len(tiers),
        switches=switches,
        switch_ports=ports,
        links=links * len(tiers),
        link_delay=delay,
        replay_timer=fabric_settings(sized, delay)["replay_timer_max"],
        buffer_bytes=sized.buffer_bytes,
        replay_bytes=sized.replay_bytes,
        ram_bytes=buffers,
        relative_cost=total("cost") / inputs["retimed.cost"].value,
        hours_between_failures=inputs["retimed.mtbf_hours"].value
        * inputs["retimed.failure_rate"].value
        / (links * total("failure_rate")),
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
