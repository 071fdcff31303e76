"""The headers of the frames that the xPU sends."""

from typing import Any

from amaranth.hdl import Cat, Const, Mux

from upn512.protocol import SwitchConfig
from upn512.protocol.ethernet import ETHERNET_FIELDS, GROUP_PREFIX, PORT_PREFIX, VLAN_ETHERTYPE
from upn512.protocol.shim import FIELDS, HEADER_BYTES, MAX_LISTED, SHIM_ETHERTYPE, Kind, payload_offset
from upn512.protocol.transport import TAGGED_BYTES, TRANSPORT_BYTES, TRANSPORT_ETHERTYPE, TRANSPORT_FIELDS

from .layouts import Route
from .parts import header_of, swapped

LIST_BYTES = 2 * MAX_LISTED
"""A list always has 16 entries. The last port repeats."""


def _addresses(segment: Any, port: Any) -> dict[str, Any]:
    unicast = segment.route == Route.UNICAST
    return {
        "target_prefix": Mux(unicast, PORT_PREFIX, GROUP_PREFIX),
        "target": Mux(unicast, segment.peer, segment.group),
        "source_prefix": PORT_PREFIX,
        "source": port,
        "priority": segment.priority,
    }


def tagged_header(segment: Any, port: Any) -> Any:
    """The Ethernet header with a priority tag."""
    tagged = header_of(
        ETHERNET_FIELDS, TAGGED_BYTES - 2, ethertype=VLAN_ETHERTYPE, **_addresses(segment, port)
    )
    return Cat(tagged, swapped(Const(TRANSPORT_ETHERTYPE, 16)))


def transport_header(segment: Any, length: Any) -> Any:
    """Every segment asks for its acknowledgement at once."""
    fields = {name: segment[name] for name in ("opcode", "sequence", "floor", "key", "offset")}
    return header_of(TRANSPORT_FIELDS, TRANSPORT_BYTES, ack_now=1, length=length, **fields)


def dispatch_offset(config: SwitchConfig) -> int:
    """Where the payload of a DISPATCH starts."""
    return payload_offset(config.beat_bytes, LIST_BYTES + TRANSPORT_BYTES)


def dispatch_header(config: SwitchConfig, segment: Any, port: Any, length: Any) -> Any:
    """The Ethernet header and the shim of a DISPATCH."""
    return header_of(
        FIELDS,
        HEADER_BYTES,
        **_addresses(segment, port),
        ethertype=SHIM_ETHERTYPE,
        kind=Kind.DISPATCH,
        next_ethertype=TRANSPORT_ETHERTYPE,
        payload_offset=dispatch_offset(config),
        listed=MAX_LISTED,
        group=segment.group,
        length=length,
    )
