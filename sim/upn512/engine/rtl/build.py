"""The cached libraries: a switch or each kind of its parts, and the loop with the xPU's link block.

They are apart so that one link block serves every radix, and one switch any number of planes.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path

from upn512.engine.media import CODEWORD_BYTES
from upn512.export.blocks import cached_verilog
from upn512.export.parts import Kind
from upn512.protocol import SwitchConfig
from upn512.protocol.config import ceil_div
from upn512.protocol.link import GAP_BYTES, LINK_EVENTS, LOCAL_FAULT, Char, keeps_mean_gap
from upn512.tools import cached, verilate_library

_HERE = Path(__file__).parent
_SHARED = _HERE / "verilated_block.h"
_PROBES = _HERE / "probes.vlt"
_RANDOM_START = ("--x-initial", "unique")
# Verilator numbers the index of a lookup table afresh in each instance, and then cannot share their code.
_SHARE_CODE = ("-fno-table",)
# Sets of ports would otherwise be copied by one statement a word, which is N x N statements at the top.
_LOOP_OVER_SETS = ("--expand-limit", "4")
_HIGH_RADIX = 128
_AXI_PINS = (
    *(channel + pin for channel in ("aw", "w", "b", "ar", "r") for pin in ("valid", "ready")),
    *("awaddr", "awprot", "wdata", "wstrb", "bresp", "araddr", "arprot", "rdata", "rresp"),
)
CONTROL_PINS = ("rst", "irq", *(f"s_axil_{pin}" for pin in _AXI_PINS))
"""The pins of a switch that belong to no port, without the clock."""


def switch_library(config: SwitchConfig, *, waves: bool = False) -> Path:
    """The Verilated switch, built now if it is not in the cache."""
    verilog = cached_verilog("switch", config)
    sizes = _sizes(config, {"EACH_PORT(X)": _each(range(config.ports))})
    return verilate_library(
        top=verilog.top,
        verilog=verilog.sources,
        vlt=[verilog.vlt, _PROBES],
        cpp=[_HERE / "switch.cpp", _SHARED, sizes],
        flags=(
            *_RANDOM_START,
            *_SHARE_CODE,
            *(_LOOP_OVER_SETS if len(config.port_spans[0]) > _HIGH_RADIX else ()),
        ),
        trace=waves,
    )


def xpu_library(config: SwitchConfig, planes: int, *, waves: bool = False) -> Path:
    """The Verilated xPU with its memory and buses, built now if it is not in the cache."""
    verilog = cached_verilog("xpu", config, planes=planes)
    sizes = _sizes(config, {"EACH_PLANE(X)": _each(range(planes)), **_line_macros(config)})
    return verilate_library(
        top=verilog.top,
        verilog=verilog.sources,
        vlt=[verilog.vlt],
        cpp=[_HERE / "accelerator.cpp", _HERE / "channel.h", _SHARED, sizes],
        flags=_RANDOM_START,
        trace=waves,
    )


def part_library(config: SwitchConfig, kind: Kind) -> Path:
    """One kind of a switch's parts, built now if it is not in the cache."""
    verilog, model = kind.verilog, f"V{kind.verilog.top}"
    macros = {
        "MODEL": model,
        "MODEL_HEADER": f'"{model}.h"',
        "STATE_HEADER": f'"{model}__Syms.h"',
        "EACH_PIN(X)": _each(kind.pins),
        "RAM_BYTES": sum(words * _stored_bytes(width) for width, words in kind.rams),
    }
    return verilate_library(
        top=verilog.top,
        verilog=verilog.sources,
        vlt=[verilog.vlt],
        cpp=[_HERE / "part.cpp", _SHARED, _sizes(config, macros)],
        flags=(*_RANDOM_START, *_SHARE_CODE),
    )


def _stored_bytes(bits: int) -> int:
    """What Verilator takes for a vector."""
    return 4 * ceil_div(bits, 32) if bits > 16 else ceil_div(bits, 8)


def fabric_library(config: SwitchConfig) -> Path:
    """The loop and the link block, built now if they are not in the cache."""
    link = SwitchConfig(
        ports=2,
        slot_bytes=64,
        width=config.width,
        buffer_bytes=config.buffer_bytes,
        replay_bytes=config.replay_bytes,
        max_frame_bytes=config.max_frame_bytes,
        ecc=config.ecc,
        packed_starts=config.packed_starts,
        ordered_sets=config.ordered_sets,
        phy=config.phy,
        marker_period=config.marker_period,
    )
    verilog = cached_verilog("link", link, prefix="xpu")
    sizes = _sizes(
        link,
        {
            "CELL_BYTES": link.cell_bytes,
            "MAX_FRAME_CELLS": link.max_frame_cells,
            "EACH_CONTROL_PIN(X)": _each(CONTROL_PINS),
            "LINK_EVENTS": len(LINK_EVENTS),
            **_line_macros(link),
        },
    )
    return verilate_library(
        top=verilog.top,
        verilog=verilog.sources,
        vlt=[verilog.vlt, _PROBES],
        cpp=[
            _HERE / "fabric.cpp",
            _HERE / "assembled.cpp",
            _HERE / "xpu.h",
            _HERE / "channel.h",
            _HERE / "serial.h",
            _SHARED,
            sizes,
        ],
        flags=_RANDOM_START,
    )


def _line_macros(config: SwitchConfig) -> dict[str, object]:
    """What channel.h needs."""
    return {
        "CODEWORD_BEATS": CODEWORD_BYTES // config.beat_bytes,
        "GAP_BYTES": GAP_BYTES,
        "KEEPS_MEAN_GAP": int(keeps_mean_gap(config)),
        "LOCAL_FAULT": ", ".join(map(str, LOCAL_FAULT)),
        **{f"CHAR_{character.name}": character.value for character in Char},
    }


def _each(items: Iterable[object]) -> str:
    return " ".join(f"X({item})" for item in items)


def _sizes(config: SwitchConfig, more: Mapping[str, object]) -> Path:
    lanes = config.line_mode.lanes if config.phy else 0
    macros = {"BEAT_BYTES": config.beat_bytes, "PHY_LANES": lanes, **more}
    text = "".join(f"#define {name} {value}\n" for name, value in macros.items())
    return cached("engine-sizes", [text], lambda folder: (folder / "sizes.h").write_text(text)) / "sizes.h"
