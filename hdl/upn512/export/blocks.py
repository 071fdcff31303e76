"""The blocks that can be generated alone, and their Verilog in the build cache.

Importing this module, and a cache hit, import neither Amaranth nor the RTL.
"""

from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from upn512.protocol import InputError, SwitchConfig
from upn512.protocol.phy import PHY_MODES
from upn512.protocol.xpu.config import XpuConfig
from upn512.tools import cached, source_digest

if TYPE_CHECKING:
    from .verilog import Design


class Block(NamedTuple):
    """Where a block's class is, and what the block does."""

    module: str
    name: str
    summary: str


BLOCKS = {
    "switch": Block("upn512.rtl", "Switch", "the whole switch"),
    "xpu": Block(
        "upn512.rtl.xpu", "Xpu", "an accelerator's end: loads and stores, DMA and collectives, on AXI4"
    ),
    "link": Block("upn512.rtl.link", "StreamLink", "MAC, link layer retry and credits, on AXI4-Stream"),
    "phy": Block("upn512.rtl.phy", "Phy", "64b/66b, RS-FEC and clock crossing, from XGMII to a transceiver"),
    "parser": Block("upn512.rtl.ingress", "Parser", "header checks and routing of one port"),
    "crossbar": Block("upn512.rtl.crossbar", "build_crossbar", "schedulers, arbiters and data path"),
    "reduce": Block("upn512.rtl.reduce", "Engine", "one port's reduction engine"),
    "alu": Block("upn512.rtl.reduce.alu", "Alu", "the exact arithmetic of the reduction engine"),
}
_WITH_CONTROL_RAMS = ("link", "parser", "reduce")
"""The blocks whose control RAMs a port protects, and which alone need `Protected` for that."""


def config_of(block: str, config: SwitchConfig) -> SwitchConfig:
    """What a block is built with. A PHY without a mode takes the first that fits its width."""
    if block != "phy" or config.phy is not None:
        return config
    return replace(config, phy=next(name for name, mode in PHY_MODES.items() if config.width in mode.widths))


def build_block(block: str, config: SwitchConfig, *, planes: int = 1) -> Any:
    """The Amaranth component of a block."""
    if block not in BLOCKS:
        raise InputError(f"the block must be one of {', '.join(BLOCKS)}, not {block!r}")
    if planes != 1 and block != "xpu":
        raise InputError(f"only an xPU has planes, not the {block}")
    if block == "xpu":
        XpuConfig(config, planes)
    build = getattr(import_module(BLOCKS[block].module), BLOCKS[block].name)
    component = build(config, planes) if block == "xpu" else build(config_of(block, config))
    if config.ecc and block in _WITH_CONTROL_RAMS:
        from upn512.rtl.common.protection import Protected

        return Protected(component)
    return component


def convert_block(
    block: str, config: SwitchConfig, *, prefix: str = "upn", ram_test_bits: int = 0, planes: int = 1
) -> "Design":
    """A block as Verilog, with the top module `<prefix>_<block>`, and a RAM test bus of that many bits."""
    from .verilog import check_prefix, convert, with_ram_test
    from .verilog.ram_test import check_ram_test_bits

    prefix, config = check_prefix(prefix), config_of(block, config)
    check_ram_test_bits(ram_test_bits)
    design = convert(build_block(block, config, planes=planes), block, prefix=prefix, config=config)
    return with_ram_test(design, ram_test_bits)


@dataclass(frozen=True)
class CachedVerilog:
    """A block's files in the cache."""

    top: str
    folder: Path

    @property
    def sources(self) -> list[Path]:
        """The Verilog files."""
        return [self.folder / name for name in (self.folder / "files.f").read_text().split()]

    @property
    def vlt(self) -> Path:
        """The Verilator configuration that makes the copies of a block share their code."""
        return self.folder / f"{self.top}.vlt"


def write_for_verilator(design: "Design", folder: Path) -> None:
    """Write the files of a `CachedVerilog`."""
    design.write(folder)
    (folder / f"{design.top}.vlt").write_text(design.verilator_config())


def cached_verilog(
    block: str, config: SwitchConfig, *, prefix: str = "upn", planes: int = 1
) -> CachedVerilog:
    """A block's Verilog for simulation or synthesis, converted only if its sources have changed."""

    def build(folder: Path) -> None:
        write_for_verilator(convert_block(block, config, prefix=prefix, planes=planes), folder)

    sources = source_digest("protocol", "rtl", "export/verilog")
    folder = cached("verilog", [sources, Path(__file__), block, config, prefix, planes], build)
    return CachedVerilog(next(folder.glob("*.vlt")).stem, folder)
