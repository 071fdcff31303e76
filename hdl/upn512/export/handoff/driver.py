"""The C driver for bring-up, groups and slots, and the header with the frame layouts."""

from upn512.export.verilog import Design
from upn512.protocol import DType, Op, SwitchConfig, ethernet, shim
from upn512.protocol.link import MAX_LINK_DELAY, fabric_settings
from upn512.protocol.registers import Access, address_bits, global_registers

from .render import render

_SWITCHES = ("mode_local", "mode_remote", "credit_enable", "port_enable")
"""The settings that start a link, and so are written last."""


def driver_files(design: Design, config: SwitchConfig) -> dict[str, str]:
    """The three files, by name."""
    top, registers = design.top, global_registers(config)
    names = {"design": design, "top": top, "TOP": top.upper(), "words": registers["select"].words}
    header = render(
        "driver.h", **names, config=config, address_bits=address_bits(config), max_link_delay=MAX_LINK_DELAY
    )
    constants = [name for name, register in registers.items() if register.access is Access.CONSTANT]
    frames = render(
        "frames.h",
        **names,
        constants=_frame_constants(config),
        enumerations={"KIND": shim.Kind, "OP": Op, "DTYPE": DType},
        fields=shim.FIELDS,
    )
    return {
        f"{top}_driver.h": header,
        f"{top}_driver.c": render("driver.c", **names, constants=constants, link_writes=_link_writes(config)),
        f"{top}_frames.h": frames,
    }


def _link_writes(config: SwitchConfig) -> list[tuple[str, int, int]]:
    """Each link setting's value with no delay, and what a cycle of delay adds to it."""
    near, far = fabric_settings(config, 0), fabric_settings(config, 1)
    names = sorted(near.keys() - {"stall_timeout"}, key=lambda name: (name in _SWITCHES, name))
    return [(name, near[name], far[name] - near[name]) for name in names]


def _frame_constants(config: SwitchConfig) -> dict[str, tuple[object, str]]:
    return {
        "PORT_PREFIX": (f"{ethernet.PORT_PREFIX:#010x}", "The first four bytes of an xPU's address"),
        "GROUP_PREFIX": (f"{ethernet.GROUP_PREFIX:#010x}", "Those of a group's address"),
        "SHIM_ETHERTYPE": (f"{shim.SHIM_ETHERTYPE:#x}", "The EtherType out of reset"),
        "TO_GROUP": (f"{shim.TO_GROUP:#x}", "The destination that sends a result to every member"),
        "HEADER_BYTES": (shim.HEADER_BYTES, "The list of ports starts here, with two bytes to an entry"),
        "MAX_LISTED": (shim.MAX_LISTED, "Entries in that list"),
        "BEAT_BYTES": (config.beat_bytes, "A payload starts on a multiple of this"),
        "PAYLOAD_OFFSET": (shim.payload_offset(config.beat_bytes), "Where it starts if no ports are listed"),
        "SLOT_BYTES": (config.slot_bytes, "The most that a slot reduces at once"),
        "MIN_LENGTH": (ethernet.MIN_LENGTH, "A shorter frame is padded with zeros"),
    }
