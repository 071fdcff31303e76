"""The latencies in the data sheets. The bench and the examples measure them, and tests compare."""

from upn512.export.blocks import config_of
from upn512.protocol import SwitchConfig
from upn512.rtl.crossbar.interface import GRANT_TO_DATA, START_CYCLE
from upn512.rtl.crossbar.tiled.layouts import LATENCY as TILED_LATENCY
from upn512.rtl.ingress.parser import PARSER_LATENCY
from upn512.rtl.ingress.router import ROUTER_LATENCY
from upn512.rtl.reduce.alu import Alu
from upn512.rtl.reduce.replier import ROUTE_CYCLES

_FORWARDING = {64: 26, 128: 27, 256: 28, 512: 28}
_LINK, _ENGINE, _OUTPUT_QUEUE, _STORE = 14, 18, 3, 14


def latencies(block: str, config: SwitchConfig) -> list[tuple[str, int]]:
    """What each latency runs between, and its cycles. The first is the block's own; its parts follow."""
    flat = START_CYCLE + GRANT_TO_DATA
    crossbar, queue = (TILED_LATENCY, _OUTPUT_QUEUE) if config.tile_ports else (flat, 0)
    config = config_of(block, config)
    each = {
        "switch": (
            "Idle switch, storing and forwarding: start character in to start character out, "
            "plus one cycle for each beat of the frame",
            _FORWARDING[config.width] + crossbar + queue - flat + ROUTER_LATENCY * bool(config.leaves),
        ),
        "link": (
            "Two idle links at width 64, back to back: last beat on `s_axis` to first beat on `m_axis`",
            _LINK,
        ),
        "xpu": ("At width 64: an 8-byte store offered on `s_axi` to its frame's start character", _STORE),
        "parser": ("Parser: a beat in to that beat and its verdict out", PARSER_LATENCY),
        "crossbar": ("Crossbar: a waiting frame to its first beat out", crossbar),
        "reduce": (
            "Engine at width 64: last contribution's first beat to the result's offer",
            _ENGINE + config.divider_cycles + ROUTE_CYCLES * bool(config.leaves),
        ),
        "alu": ("ALU: a final beat to its result", Alu.latency_of(config)),
    }
    if config.phy is not None and block in ("switch", "xpu", "link", "phy"):
        each["phy"] = (
            "Two PHYs, back to back: `txd` to `rxd`, about. The other rows leave them out",
            config.phy_cycles,
        )
    parts = {"switch": ("parser", "crossbar", "alu"), "reduce": ("alu",)}
    names = dict.fromkeys((block, *parts.get(block, ()), *each.keys() & {"phy"}))
    return [each[name] for name in names]
