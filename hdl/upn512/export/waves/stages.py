"""The whole switch, regrouped from its hierarchy into the stages that a frame passes."""

from upn512.export.blocks import build_block
from upn512.protocol import SwitchConfig

from .blocks import OUTPUT, Block
from .cache import cached_outline

PORTS_SHOWN = 8
"""GTKWave loads every trace of a view, also those in closed groups, so a view has to be small."""
_LEVELS_SHOWN = 2

_LINK_IN = ("monitor", "decoder", "framer", "llr_receiver", "credit_receiver")
_LINK_OUT = ("admission", "credit_sender", "buffer", "llr_sender", "scheduler", "encoder")
_CROSSBAR = ("scheduler{}", "arbiter{}", "row{span}.scheduler{place}", "column{span}.arbiter{place}")
_STAGES = {
    "link in": [f"port{{}}.link.{name}" for name in _LINK_IN],
    "parser": ["port{}.parser"],
    "ingress buffers": ["port{}.frames", "port{}.contributions", "port{}.credit_return"],
    "contribution crossbar": [f"contribute.{name}" for name in _CROSSBAR],
    "reduction engine": ["port{}.contribute_queue", "port{}.engine"],
    "forwarding crossbar": [f"forward.{name}" for name in _CROSSBAR],
    "egress": ["port{}.forward_queue", "port{}.egress"],
    "link out": [f"port{{}}.link.{name}" for name in _LINK_OUT],
    "registers": ["port{}.registers"],
}


def switch_view(config: SwitchConfig) -> Block:
    """The first `PORTS_SHOWN` ports, each by pipeline stage, and the register bus."""
    switch = cached_outline(lambda: build_block("switch", config), "upn_switch", [config])
    ports = [_port(switch, config, number) for number in range(min(config.ports, PORTS_SHOWN))]
    pins = tuple(trace for trace in switch.traces if not trace.signal.startswith("p"))
    bus = Block("register bus", "", pins, tuple(switch.find("manager")))
    return switch._replace(traces=(), children=(*ports, bus))


def _port(switch: Block, config: SwitchConfig, number: int) -> Block:
    span, place = divmod(number, len(config.port_spans[0]))

    def stage(title: str, paths: list[str]) -> Block:
        found = (
            block for path in paths for block in switch.find(path.format(number, span=span, place=place))
        )
        blocks = tuple(_trim(block, _LEVELS_SHOWN) for block in found)
        return blocks[0]._replace(title=title) if len(blocks) == 1 else Block(title, "", (), blocks)

    pins = Block(
        "pins", "", tuple(trace for trace in switch.traces if trace.signal.startswith(f"p{number}_"))
    )
    return Block(f"port {number}", "", (), (pins, *(stage(title, paths) for title, paths in _STAGES.items())))


def _trim(block: Block, levels: int) -> Block:
    """The outputs and named values of a block, and of `levels - 1` levels of blocks inside it."""
    traces = tuple(trace for trace in block.traces if trace.role == OUTPUT or trace.names)
    children = tuple(_trim(child, levels - 1) for child in block.children if levels > 1)
    return block._replace(traces=traces, children=children)
