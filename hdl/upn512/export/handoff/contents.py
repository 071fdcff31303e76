"""What goes into the folder."""

import re
from collections import Counter, defaultdict
from importlib import metadata

from upn512.export.blocks import BLOCKS, config_of
from upn512.export.verilog import FILE_LIST, Design, ram_chain, unused_signals
from upn512.protocol import SwitchConfig
from upn512.protocol.link import fabric_settings, pack_settings, reset_settings
from upn512.protocol.xpu.config import XpuConfig

from . import xpu
from .bench import bench_files
from .datasheet import datasheet, port_families
from .driver import driver_files
from .registers import register_files, xpu_register_files
from .render import render

_PERIOD_NS = 6.4


def handoff_files(design: Design, block: str, config: SwitchConfig) -> dict[str, str]:
    """Every file of a block's folder, by relative path. The switch and the xPU have the three subfolders."""
    top, config = design.top, config_of(block, config)
    files = design.sources()
    files[FILE_LIST] = "".join(f"{name}\n" for name in files)
    if block == "switch":
        files |= {f"bench/{name}": text for name, text in bench_files(design, config).items()}
        files |= {f"registers/{name}": text for name, text in register_files(design, config).items()}
        if not config.leaves:  # the driver takes a port's number for its xPU's
            files |= {f"driver/{name}": text for name, text in driver_files(design, config).items()}
    else:
        if block == "xpu":
            unit = XpuConfig(config, xpu.planes_of(design))
            parts = {"bench": xpu.bench_files, "registers": xpu_register_files, "driver": xpu.driver_files}
            for folder, make in parts.items():
                files |= {f"{folder}/{name}": text for name, text in make(design, unit).items()}
        files[f"{top}.vh"] = _field_header(design, block, config)
    if design.ram_test_bits:
        rows = (f"{at},{ram.name},{ram.width},{ram.depth}\n" for at, ram in enumerate(ram_chain(design)))
        files[f"{top}_ram_chain.csv"] = "position,instance,width,depth\n" + "".join(rows)
    return files | {
        f"{top}.sdc": _constraints(design, config),
        f"{top}.vlt": render("waivers.vlt", design=design, unused=unused_signals(design)),
        f"{top}.core": render(
            "fusesoc.core",
            design=design,
            version=metadata.version("upn512"),
            summary=BLOCKS[block].summary,
            bench=[name for name in files if re.fullmatch(r"bench/.*\.v", name)],
        ),
        f"{top}.md": datasheet(design, block, config),
        f"{top}_rams.csv": _ram_manifest(design),
    }


def _constraints(design: Design, config: SwitchConfig) -> str:
    """The SDC. Each PHY brings two clocks, whose names are those of their pins."""
    line_clocks = [port.name for port in design.ports if re.fullmatch(r"(p\d+_)?[tr]x_clk", port.name)]
    core = [
        port for port in design.ports if port.name not in line_clocks and not port.name.endswith("serdes")
    ]
    inputs, outputs = (
        dict.fromkeys(re.sub(r"\d+", "*", port.name) + "*" for port in core if port.output == output)
        for output in (False, True)
    )
    period = 1000 / config.line_mode.core_mhz(config.width) if line_clocks else _PERIOD_NS
    return render(
        "constraints.sdc",
        design=design,
        config=config,
        period=period,
        inputs=inputs,
        outputs=outputs,
        line_clocks=line_clocks,
    )


def _field_header(design: Design, block: str, config: SwitchConfig) -> str:
    """Macros for the width of each port and the bits of each field."""
    macros = {}
    for name, port in port_families(design).items():
        stem = name.replace("<i>", "")
        macros[f"{stem}_width"] = str(port.width)
        macros |= {f"{stem}__{field}": f"{low + bits - 1}:{low}" for field, low, bits in port.fields}
    if block == "link":
        for name, settings in (("plain", reset_settings(config)), ("fabric", fabric_settings(config, 16))):
            macros[f"settings_{name}"] = f"{design.width_of('settings')}'h{pack_settings(settings):x}"
    lines = (
        f"`define {f'{design.top}_{name}'.replace('.', '_').upper()} {text}\n"
        for name, text in macros.items()
    )
    return design.comment("//") + "\n" + "".join(lines)


def _ram_manifest(design: Design) -> str:
    """One row for each shape of RAM, which is what a memory compiler needs."""
    copies: Counter[tuple[int, int]] = Counter()
    users = defaultdict(list)
    for ram in design.rams():
        copies[ram.width, ram.depth] += ram.copies
        users[ram.width, ram.depth].append(ram.name)
    rows = (f"{w},{d},{copies[w, d]},{' '.join(users[w, d])}\n" for w, d in sorted(copies))
    return "width,depth,copies,instances\n" + "".join(rows)
