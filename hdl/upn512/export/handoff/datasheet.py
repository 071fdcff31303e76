"""The data sheet: options, ports, RAMs and latencies of one generated block."""

import re
from collections.abc import Iterable, Sequence

from upn512.export.blocks import BLOCKS
from upn512.export.verilog import Design, Port, settings
from upn512.protocol import SwitchConfig
from upn512.protocol.registers import PAGE_BYTES, address_bits

from .latencies import latencies
from .xpu import planes_of


def port_families(design: Design) -> dict[str, Port]:
    """The top module's ports, with one entry such as `p<i>_rxd` for all that differ only in a port number."""
    return {re.sub(r"^(p|in|out)\d+_", r"\1<i>_", port.name): port for port in design.ports}


def datasheet(design: Design, block: str, config: SwitchConfig) -> str:
    """The data sheet, in Markdown."""
    ports = port_families(design)
    rams, has_line = design.rams(), any(name.endswith("serdes") for name in ports)
    last = (planes_of(design) if block == "xpu" else config.ports) - 1
    sections = [
        f"# {design.top}",
        f"{design.header[0]}\n\nThis is {BLOCKS[block].summary}. It has not run on a board or in silicon.",
        "## Parameters",
        "These were fixed at generation; the Verilog has no parameters to set.",
        _table(
            ("Option", "Value"), ((f"`{name}`", f"`{value}`") for name, value in settings(config).items())
        ),
        "## Ports",
        "Every port is synchronous to the rising edge of `clk`"
        + (", but `tx_serdes` to that of `tx_clk` and `rx_serdes` to that of `rx_clk`" if has_line else "")
        + ". `rst` is active high."
        + (f" `<i>` runs from 0 to {last}." if any("<i>" in name for name in ports) else ""),
        _table(
            ("Port", "Direction", "Bits"),
            [("`clk`", "in", 1), ("`rst`", "in", 1)]
            + [(f"`{name}`", "out" if port.output else "in", port.width) for name, port in ports.items()],
        ),
    ]
    for name, port in ports.items():
        if port.fields:
            rows = (
                (f"`{field}`", f"{low + bits - 1}:{low}" if bits > 1 else low)
                for field, low, bits in port.fields
            )
            sections += [f"### Fields of `{name}`", _table(("Field", "Bits"), rows)]
    if block in ("switch", "xpu"):
        bits = address_bits(config) if block == "switch" else PAGE_BYTES.bit_length() - 1
        sections += [
            "## Registers",
            f"The AXI4-Lite slave decodes the low {bits} address bits and ignores the rest, so its base may "
            f"be any multiple of {1 << bits:#x}. It takes only whole, aligned words.",
        ]
    sections += ["## Latencies", _table(("From, to", "Cycles"), latencies(block, config)), "## RAMs"]
    if rams:
        total = sum(ram.width * ram.depth * ram.copies for ram in rams)
        sections += [
            f"{total:,} bits in all. `{design.ram}.v` says what a macro in their place must do.",
            _table(("Instance", "Width", "Depth", "Copies"), ((f"`{ram.name}`", *ram[1:]) for ram in rams)),
        ]
    else:
        sections.append("None.")
    if design.ram_test_bits:
        sections += [
            "## RAM test bus",
            f"`ram_test_control` reaches every `{design.ram}`. A chain runs from `ram_test_in` through all "
            f"{sum(ram.copies for ram in rams):,} of them to `ram_test_out`, in the order of "
            f"`{design.top}_ram_chain.csv`. Each has {design.ram_test_bits} bits, whose meaning is your "
            f"wrapper's. The design only carries them, on wires, and `{design.ram}.v` passes the chain "
            "straight on. Hold `rst` high while a test runs.",
        ]
    return "\n\n".join(sections) + "\n"


def _table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = (headers, ["---"] * len(headers), *rows)
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
