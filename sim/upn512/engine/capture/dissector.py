"""The Wireshark dissector: dissector.lua.j2, filled in from the protocol's layouts."""

import json
from collections.abc import Mapping
from importlib import resources

from upn512.protocol import shim, transport
from upn512.protocol.ethernet import ETHERNET_FIELDS, Field

from .facts import ENUMS, LINK_MARKS, LINK_NUMBERS

_HEXADECIMAL = ("next_ethertype", "key")


def dissector() -> str:
    """A Lua script for Wireshark and tshark."""
    from jinja2 import Environment, StrictUndefined

    environment = Environment(
        undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    template = resources.files(__package__).joinpath("dissector.lua.j2").read_text()
    # Wireshark hands over the bytes behind the Ethernet header, whose last field is the EtherType.
    ethernet_bytes = ETHERNET_FIELDS["ethertype"].offset + ETHERNET_FIELDS["ethertype"].size
    shim_fields = {"priority": ETHERNET_FIELDS["priority"], **shim.SHIM_FIELDS}
    return environment.from_string(template).render(
        shim=shim,
        transport=transport,
        ethernet_bytes=ethernet_bytes,
        shim_layout=_layout("upn", shim_fields, ethernet_bytes),
        transport_layout=_layout("upn_transport", transport.TRANSPORT_FIELDS, 0),
        enums={**ENUMS, "status": transport.Status},
        link_numbers=LINK_NUMBERS,
        link_marks=LINK_MARKS,
    )


def _layout(protocol: str, fields: Mapping[str, Field], start: int) -> list[str]:
    """A Lua table row for each field, with its offset counted from `start`."""
    rows = []
    for name, field in fields.items():
        mask = hex((1 << field.bits) - 1 << field.shift) if field.bits < 8 * field.size else "nil"
        arguments = (
            f'"{protocol}.{name}", "{name}"',
            "base.HEX" if name in _HEXADECIMAL else "base.DEC",
            f"names.{name}" if name in ENUMS else "nil",
            mask,
            json.dumps(field.doc),
        )
        place = f'"{name}", {field.offset - start}, {field.size}, {field.shift}, {field.bits}'
        rows.append(f"{{{place}, ProtoField.uint{8 * field.size}({', '.join(arguments)})}},")
    return rows
