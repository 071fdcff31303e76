"""The register map as SystemRDL, and the C header and reference that PeakRDL makes of it."""

import re
import sys
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

from upn512.export.verilog import Design
from upn512.protocol import SwitchConfig
from upn512.protocol.registers import (
    FIRST_PORT_PAGE,
    GLOBAL_PAGE,
    PAGE_BYTES,
    SELECTED_PAGE,
    Access,
    BitField,
    Register,
    global_registers,
    port_registers,
)
from upn512.protocol.xpu.config import XpuConfig
from upn512.protocol.xpu.registers import xpu_registers
from upn512.tools import cached, run_tool

_PROPERTIES = {
    Access.CONSTANT: "sw = r; hw = na;",
    Access.STATUS: "sw = r; hw = w;",
    Access.COUNTER: "sw = r; hw = na; counter;",
    Access.SETTING: "sw = rw; hw = r;",
    Access.COMMAND: "sw = w; hw = r; swmod;",
    Access.CLEAR: "sw = rw; hw = r; onwrite = woclr; hwset;",
}


def register_files(design: Design, config: SwitchConfig) -> dict[str, str]:
    """The three files of a switch, by name."""
    top = design.top
    # The reference would otherwise repeat a port's registers for every port.
    header, reference = (
        system_rdl(top, config, global_page="global"),
        system_rdl(top, config, every_port=False),
    )
    return _files(design, system_rdl(top, config), header, reference)


def xpu_register_files(design: Design, config: XpuConfig) -> dict[str, str]:
    """The three files of an xPU, by name."""
    top = design.top
    page = _page(f"{top}_page", "Registers of the xPU", xpu_registers(config).values())
    lines = [
        *page,
        f"addrmap {top} {{",
        '    name = "UPN512 xPU";',
        "    littleendian;",
        f"    {top}_page xpu @ 0x0;",
        "};",
    ]
    source = "\n".join(lines) + "\n"
    return _files(design, source, source, source)


def _files(design: Design, source: str, for_header: str, for_reference: str) -> dict[str, str]:
    top = design.top

    def build(folder: Path) -> None:
        (folder / "none.toml").touch()  # keeps a user's own PeakRDL settings out of the result
        for exporter, suffix, description in (
            ("c-header", "h", for_header),
            ("markdown", "md", for_reference),
        ):
            (folder / "map.rdl").write_text(description)
            options = ["--peakrdl-cfg", "none.toml", "map.rdl", "-o", f"{top}.{suffix}"]
            run_tool([sys.executable, "-m", "peakrdl", exporter, *options], cwd=folder)

    versions = [metadata.version(name) for name in ("peakrdl-cheader", "peakrdl-markdown")]
    made = cached("registers", [source, versions, Path(__file__)], build)
    reference = (made / f"{top}.md").read_text().replace("map.rdl", f"{top}.rdl")
    return {
        f"{top}.rdl": f"{design.comment('//')}\n{source}",
        f"{top}.h": design.comment("//") + "\n" + _portable((made / f"{top}.h").read_text(), top),
        f"{top}.md": f"<!--\n{design.comment(' ')}-->\n{reference}",
    }


def _portable(header: str, top: str) -> str:
    """PeakRDL's header in C99, and with whole words: RISC-V moves a packed struct's members by the byte."""
    header = header.replace("__attribute__ ((__packed__)) ", "")
    header = header.replace("#include <assert.h>", "#if __STDC_HOSTED__\n#include <assert.h>\n#endif")
    return re.sub(
        r'static_assert\((.*), ".*"\);', rf"typedef char {top}_has_no_padding[\1 ? 1 : -1];", header
    )


def system_rdl(top: str, config: SwitchConfig, every_port: bool = True, global_page: str = "common") -> str:
    """The register map of one configuration. C calls the first page `global`, which SystemVerilog cannot."""
    per_port = port_registers(config).values()
    writable = [register for register in per_port if register.access.writable]
    first_port = FIRST_PORT_PAGE * PAGE_BYTES
    lines = [
        *_page(f"{top}_global", "Registers of the whole switch", global_registers(config).values()),
        *_page(f"{top}_selected", "A write here reaches every port in `select`", writable, write_only=True),
        *_page(f"{top}_port", f"Registers of port i, at {first_port:#x} + i x {PAGE_BYTES:#x}", per_port),
        f"addrmap {top} {{",
        f'    name = "UPN512 switch with {config.ports} ports";',
        "    littleendian;",
        f"    {top}_global {global_page} @ {GLOBAL_PAGE * PAGE_BYTES:#x};",
        f"    {top}_selected selected @ {SELECTED_PAGE * PAGE_BYTES:#x};",
        f"    {top}_port port[{config.ports if every_port else 1}] @ {first_port:#x} += {PAGE_BYTES:#x};",
        "};",
    ]
    return "\n".join(lines) + "\n"


def _page(name: str, doc: str, registers: Iterable[Register], write_only: bool = False) -> Iterator[str]:
    yield f"regfile {name} {{"
    yield f"    desc = {_string(doc)};"
    for register in registers:
        properties = "sw = w; hw = r;" if write_only else _PROPERTIES[register.access]
        whole, rest = divmod(register.bits, 32)
        # A register of several words is an array. A last word that is not full stands after it.
        if register.words == 1:
            yield from _register(register, properties, register.name, 0, register.bits)
            continue
        yield from _register(register, properties, f"{register.name}[{whole}]", 0, 32)
        if rest:
            yield from _register(register, properties, f"{register.name}_last", whole, rest)
    yield "};\n"


def _register(register: Register, properties: str, name: str, word: int, bits: int) -> Iterator[str]:
    yield "    reg {"
    yield f"        desc = {_string(register.doc)};"
    for field in register.fields or (BitField("value", 0, bits, ""),):
        reset = register.reset >> 32 * word + field.low & (1 << field.bits) - 1
        doc = f" desc = {_string(field.doc)};" if field.doc else ""
        place = f"{field.name}[{field.low + field.bits - 1}:{field.low}]"
        # What a status register reads after reset is up to the logic behind it.
        known = register.access is not Access.STATUS
        yield f"        field {{ {properties}{doc} }} {place}{f' = {reset:#x}' if known else ''};"
    yield f"    }} {name} @ {register.offset + 4 * word:#05x};"


def _string(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
