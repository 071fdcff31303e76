"""The ingress checks P1 to P6, W2 and W3, and the traffic class of F4."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from upn512.protocol import DType, SwitchConfig
from upn512.protocol.config import MAX_PAYLOAD_OFFSET
from upn512.protocol.ethernet import GROUP_PREFIX, PORT_PREFIX, VLAN_ETHERTYPE
from upn512.protocol.operands import widened_to
from upn512.protocol.shim import HEADER_BYTES, MAX_LISTED, Kind, read_fields

from .portsets import set_of


class Group(NamedTuple):
    """An entry of a port's group table."""

    number: int
    members: int


@dataclass
class IngressRules:
    """What the manager has told one port's parser."""

    port: int
    """In two tiers, the number of its xPU."""
    reach: int
    compute_enable: bool = False
    check_source: bool = False
    groups: dict[int, Group] = field(default_factory=dict)
    """By table entry."""
    trunk: bool = False


class Verdict(NamedTuple):
    """What becomes of a good frame: exactly one of `drop`, `outputs` and `engine` says."""

    drop: str | None = None
    """The counter of the check that failed."""
    outputs: int = 0
    """The set of ports on which it leaves."""
    engine: int | None = None
    """The port whose engine takes it."""
    multicast: bool = False
    traffic_class: int = 0
    shim: bool = False
    stranded: bool = False
    """In two tiers: the frame leaves, but the copy for other leaves does not."""
    turn: int | None = None
    """In two tiers: the spine, if the frame takes it in turn."""


def listed_ports(frame: bytes, fields: Mapping[str, int]) -> int:
    """The set of ports in a well-formed shim's list."""
    return set_of(struct.unpack_from(f">{fields['listed']}H", frame, HEADER_BYTES))


def classify(config: SwitchConfig, rules: IngressRules, shim_ethertype: int, frame: bytes) -> Verdict:
    """The verdict on any frame of a legal length, without its FCS. In two tiers it names xPUs, not ports."""
    fields = read_fields(frame)
    sender, target = 0 if rules.trunk else 1 << rules.port, fields["target"]
    shim = rules.compute_enable and fields["ethertype"] == shim_ethertype
    to_group = fields["target_prefix"] == GROUP_PREFIX
    reply = shim and rules.trunk and fields["kind"] >= Kind.RESULT

    if _forged(config, rules, fields, shim):
        return Verdict("drop_source")
    if not to_group and (fields["target_prefix"] != PORT_PREFIX or target >= config.xpus):
        return Verdict("drop_unknown")
    if shim and not reply and _malformed(config, None if rules.trunk else rules.port, fields, len(frame)):
        return Verdict("drop_malformed")

    kind = fields["kind"] if shim else None
    listed = listed_ports(frame, fields) if kind in (Kind.DISPATCH, Kind.REQUEST) else 0
    members = 0
    if to_group or (shim and not rules.trunk):
        number = target if to_group else fields["group"]
        entry = rules.groups.get(number % config.groups)
        members = entry.members if entry and entry.number == number else 0
        belongs = members if rules.trunk else members & sender
        if not belongs or listed & ~members or (not shim and members == sender):
            return Verdict("drop_group")

    if kind == Kind.DISPATCH:
        addressed = listed
    elif kind == Kind.REQUEST:
        addressed = sender | listed | (members if fields["whole_group"] else 0)
    elif kind == Kind.NOTICE and to_group:
        addressed = members & ~(1 << fields["destination"])
    else:
        addressed = members & ~sender if to_group else 1 << target
    if addressed & ~rules.reach:
        return Verdict("drop_tenant")

    priority = fields["priority"] if shim or fields["ethertype"] == VLAN_ETHERTYPE else 0
    traffic_class = class_of(config, priority)
    if shim and not reply and kind != Kind.DISPATCH:
        return Verdict(engine=target, traffic_class=traffic_class, shim=True)
    return Verdict(outputs=addressed, multicast=to_group, traffic_class=traffic_class, shim=shim)


def class_of(config: SwitchConfig, priority: int) -> int:
    """The traffic class of a priority."""
    return min(priority, config.traffic_classes - 1)


def _forged(config: SwitchConfig, rules: IngressRules, fields: Mapping[str, int], shim: bool) -> bool:
    """P1, and W2."""
    if not (shim if rules.trunk else rules.check_source or (shim and config.leaves)):
        return False
    allowed = fields["source"] < config.xpus if rules.trunk else fields["source"] == rules.port
    return fields["source_prefix"] != PORT_PREFIX or not allowed


def _malformed(config: SwitchConfig, port: int | None, fields: Mapping[str, int], length: int) -> bool:
    kind, offset, listed = fields["kind"], fields["payload_offset"], fields["listed"]
    address = fields["target_prefix"], fields["target"]
    if kind == Kind.DISPATCH:
        well_addressed = address == (GROUP_PREFIX, fields["group"])
    elif kind == Kind.REQUEST:
        well_addressed = address == (PORT_PREFIX, port)
    else:
        well_addressed = kind in (Kind.PUSH, Kind.ANSWER) and address[0] == PORT_PREFIX
    if (
        not well_addressed
        or listed > MAX_LISTED
        or not HEADER_BYTES + 2 * listed <= offset <= MAX_PAYLOAD_OFFSET
        or offset % config.beat_bytes
        or length < offset + (0 if kind == Kind.REQUEST else fields["length"])
    ):
        return True
    if kind == Kind.DISPATCH:
        return listed == 0
    if fields["dtype"] not in config.dtypes:
        return True
    dtype = DType(fields["dtype"])
    wider = widened_to(fields["widen"]) if config.mixed_precision else None
    return (
        fields["op"] not in config.ops(dtype)
        or wider not in (None, *dtype.wider)
        or fields["slot"] >= config.slots
        or fields["length"] * (1 if wider is None else 2) > config.slot_bytes
        or fields["length"] % dtype.itemsize != 0
    )
