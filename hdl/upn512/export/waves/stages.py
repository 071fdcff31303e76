"""The whole switch, regrouped from its hierarchy into the stages that a frame passes."""

from upn512.export.blocks import build_block
from upn512.protocol import SwitchConfig

from .blocks import OUTPUT, Block, cached_outline

PORTS_SHOWN = 8
"""GTKWave loads every trace of a view, also those in closed groups, so a view has to be small."""
_LEVELS_SHOWN = 2

_RECEIVING = ("monitor", "decoder", "framer", "receiver", "lender")
_STAGES = {
    "parser": ("port{}.parser",),
    "ingress buffers": ("port{}.frames", "port{}.contributions", "port{}.refunds"),
    "contribution crossbar": ("contribute.scheduler{}", "contribute.arbiter{}"),
    "reduction engine": ("port{}.engine",),
    "forwarding crossbar": ("forward.scheduler{}", "forward.arbiter{}"),
    "egress": ("port{}.egress",),
}


def switch_view(config: SwitchConfig) -> Block:
    """The first `PORTS_SHOWN` ports, each by pipeline stage, and the register bus."""
    switch = cached_outline(lambda: build_block("switch", config), "upn_switch", [config])
    ports = [_port(switch, number) for number in range(min(config.ports, PORTS_SHOWN))]
    pins = tuple(trace for trace in switch.traces if not trace.signal.startswith("p"))
    bus = Block("register bus", "", pins, (switch.child("manager"),))
    return switch._replace(traces=(), children=(*ports, bus))


def _port(switch: Block, number: int) -> Block:
    def stage(title: str, *paths: str) -> Block:
        blocks = tuple(_trim(switch.child(path.format(number)), _LEVELS_SHOWN) for path in paths)
        return blocks[0]._replace(title=title) if len(blocks) == 1 else Block(title, "", (), blocks)

    link = _trim(switch.child(f"port{number}.link"), _LEVELS_SHOWN)
    receiving = tuple(block for block in link.children if block.scope in _RECEIVING)
    sending = tuple(block for block in link.children if block.scope not in _RECEIVING)
    stages = (
        Block("pins", "", tuple(trace for trace in switch.traces if trace.signal.startswith(f"p{number}_"))),
        link._replace(title="link in", children=receiving),
        *(stage(title, *paths) for title, paths in _STAGES.items()),
        Block("link out", link.scope, (), sending),
        stage("registers", "port{}.registers"),
    )
    return Block(f"port {number}", "", (), stages)


def _trim(block: Block, levels: int) -> Block:
    """The outputs and named values of a block, and of `levels - 1` levels of blocks inside it."""
    traces = tuple(trace for trace in block.traces if trace.role == OUTPUT or trace.names)
    children = tuple(_trim(child, levels - 1) for child in block.children if levels > 1)
    return block._replace(traces=traces, children=children)
