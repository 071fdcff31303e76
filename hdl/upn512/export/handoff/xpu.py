"""What only an xPU's folder has: its C driver, and a bench of two xPUs and a switch."""

import re
from dataclasses import replace
from typing import Any

from upn512.export.blocks import build_block
from upn512.export.verilog import FILE_LIST, Design, convert
from upn512.protocol import DType, Op
from upn512.protocol.commands import ADDRESS_BITS, CommandKind
from upn512.protocol.link import (
    LINK_SETTINGS,
    MAX_LINK_DELAY,
    Char,
    fabric_settings,
    pack_fields,
    pack_settings,
)
from upn512.protocol.registers import (
    Access,
    global_address,
    global_registers,
    port_register_address,
    port_registers,
)
from upn512.protocol.routes import unicast_bytes
from upn512.protocol.shim import SHIM_FIELDS, TO_GROUP
from upn512.protocol.transport import Opcode, Status
from upn512.protocol.xpu import access, rings
from upn512.protocol.xpu.config import (
    MAILBOX_CELLS,
    OFFSET_BITS,
    REGION_BITS,
    RING_ENTRIES,
    XpuConfig,
    bits_for,
)
from upn512.protocol.xpu.registers import REGION_ENTRY, SLOT_ENTRY, Table, xpu_registers

from .render import render

_GROUP, _EPOCH, _CHUNKS, _COOKIE = 5, 1, 5, 9
_CHUNK_BYTES, _NOTE_BYTES = 128, 8
_MEMORY = {"WORK": 0x0000, "COMPLETIONS": 0x100, "SOURCE": 0x200, "TARGET": 0x600, "SHARED": 0xA00}
"""Where things are in each xPU's memory. The bench has only these few bytes, which repeat."""


def planes_of(design: Design) -> int:
    """The links of a generated xPU."""
    return sum(re.fullmatch(r"p\d+_status", port.name) is not None for port in design.ports)


def driver_files(design: Design, config: XpuConfig) -> dict[str, str]:
    """The three files, by name."""
    top, switch, registers = design.top, config.switch, xpu_registers(config)
    near, far = fabric_settings(switch, 0), fabric_settings(switch, 1)
    names = {
        "design": design,
        "top": top,
        "TOP": top.upper(),
        "config": config,
        "registers": registers,
        "rings": rings,
        "descriptor_bytes": rings.descriptor_bytes(config),
    }
    constants = {
        "PEERS": config.peers,
        "PLANES": config.planes,
        "CONTEXTS": config.groups,
        "SLOTS": switch.slots,
        "SLOT_BYTES": switch.slot_bytes,
        "RING_ENTRIES": RING_ENTRIES,
        "MAILBOX_CELLS": MAILBOX_CELLS,
        "CELL_BYTES": config.cell_bytes,
        "REGIONS": 1 << REGION_BITS,
        "REGION_SHIFT": OFFSET_BITS,
        "PORT_SHIFT": ADDRESS_BITS,
        "AWUSER_FENCE": access.FENCE,
        "TO_GROUP": TO_GROUP,
    }
    enumerations = {"WORK": rings.Work, "FLAG": rings.Flag, "EVENT": rings.Event, "OPCODE": Opcode}
    enumerations |= {"STATUS": Status, "AWUSER": CommandKind, "OP": Op, "DTYPE": DType}
    source = render(
        "xpu_driver.c",
        **names,
        constants=[name for name, register in registers.items() if register.access is Access.CONSTANT],
        settings=[(bits, near[name], far[name] - near[name], name) for name, bits, _ in LINK_SETTINGS],
        slot_bits=bits_for(switch.slots),
        port_bits=bits_for(config.peers),
        segment_bytes=unicast_bytes(switch) - _NOTE_BYTES,
        itemsizes=[dtype.itemsize for dtype in DType],
        max_link_delay=MAX_LINK_DELAY,
        dtype=switch.dtypes[0],
        fields=SHIM_FIELDS,
        Table=Table,
        entries={"region": REGION_ENTRY, "slot": SLOT_ENTRY},
    )
    return {
        f"{top}_rings.h": render("xpu_rings.h", **names, constants=constants, enumerations=enumerations),
        f"{top}_driver.h": render("xpu_driver.h", **names),
        f"{top}_driver.c": source,
    }


def bench_files(design: Design, config: XpuConfig) -> dict[str, str]:
    """The bench and a switch of two ports for it, by file name."""
    dtype, own = config.switch.dtypes[0], xpu_registers(config)
    least: dict[str, Any] = {
        "slots": 1,
        "groups": 1,
        "traffic_classes": 1,
        "tile_ports": 0,
        "leaves": 0,
        "spines": 0,
    }
    least |= dict.fromkeys(("ecc", "pause_frames", "mixed_precision"), False)
    small = replace(config.switch, ports=2, dtypes=(dtype,), **least)
    switch = convert(build_block("switch", small), "switch", prefix=f"{design.prefix}_fabric", config=small)
    chunk_bytes, settings, registers = (
        min(_CHUNK_BYTES, small.slot_bytes),
        fabric_settings(small, 0),
        port_registers(small),
    )
    tensor_bytes = _CHUNKS * chunk_bytes - 3 * dtype.itemsize
    slots = [config.slot_index(0, port, 0) for port in range(2)]
    descriptor = rings.pack_descriptor(
        config,
        work=rings.Work.REDUCE,
        cookie=_COOKIE,
        group=_GROUP,
        opcode=dtype << SHIM_FIELDS["dtype"].shift,
        source=_MEMORY["SOURCE"],
        target=_MEMORY["TARGET"] + dtype.itemsize,
        length=tensor_bytes,
        total_length=tensor_bytes,
        size=chunk_bytes,
        count=_CHUNKS,
        blocks=1,
        peer=TO_GROUP,
        slot=slots[0],
    )

    def table(kind: Table, index: int, layout: dict[str, int], **entry: int) -> list[tuple[str, int]]:
        command = own["table_command"].pack(table=kind, index=index)
        return [
            ("table_data", pack_fields(layout, dict.fromkeys(layout, 0) | entry)),
            ("table_command", command),
        ]

    ring = 1 + _GROUP % config.groups
    writes = [
        ("completion_base", _MEMORY["COMPLETIONS"]),
        ("link0_reach", 0b11),
        ("link0_settings", pack_settings(settings)),
        *table(Table.WRITE_REGION, 1, REGION_ENTRY, base=_MEMORY["SHARED"], size=64, valid=1, writable=1),
        *table(Table.WRITE_SLOT, slots[0], SLOT_ENTRY, epoch=_EPOCH, next=slots[1]),
        *table(Table.WRITE_SLOT, slots[1], SLOT_ENTRY, epoch=_EPOCH, next=slots[0]),
    ]
    text = render(
        "xpu_bench.v",
        design=design,
        switch=switch,
        config=small,
        dtype=dtype,
        memory=_MEMORY,
        tensor_bytes=tensor_bytes,
        descriptor=int.from_bytes(descriptor, "little"),
        descriptor_bytes=len(descriptor),
        own=own,
        writes=[
            (name, own[name].offset + 4 * word, value >> 32 * word & 0xFFFFFFFF)
            for name, value in writes
            for word in reversed(range(own[name].words))
        ],
        doorbell=own["doorbell"].pack(ring=ring, producer=1),
        link_writes={name: value for name, value in settings.items() if value != registers[name].reset},
        at=lambda name: f"'h{global_address(global_registers(small)[name]):x}",
        at_port=lambda name: f"'h{port_register_address(registers[name], None):x}",
        registers=registers,
        shared=access.bus_address(1, 1 << OFFSET_BITS),
        completion={name: member.offset for name, member in rings.COMPLETION.items()},
        numbers={
            "GROUP": _GROUP,
            "EPOCH": _EPOCH,
            "COOKIE": _COOKIE,
            "REDUCED": int(rings.Event.REDUCED),
            "ADD": int(CommandKind.ADD),
        },
        idle=int(Char.IDLE),
        mode=small.line_mode if small.phy else None,
    )
    files = switch.sources() | {f"{design.top}_bench.v": text}
    return files | {FILE_LIST: "".join(f"bench/{name}\n" for name in files)}
