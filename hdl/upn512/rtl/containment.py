"""What a port shows to the rest of the switch once a RAM error has halted it (rules M4 to M6)."""

from typing import Any

from amaranth.hdl import Module, Signal

from upn512.protocol.link import REMOTE_FAULT

from .common.assertions import invariant
from .common.pipeline import flop
from .crossbar.fence import Fence
from .crossbar.interface import Geometry, multicast_offers
from .link.checks import repeated

RUNNING = ("registers", "forward_fence", "contribute_fence")
"""The blocks of a port that a halt does not reset."""


def fence_source(m: Module, halted: Any, geometry: Geometry, inner: Any, outer: Any) -> None:
    """Put a `Fence` between a source and the crossbar input `outer`, which `m` has already joined."""
    m.submodules[f"{geometry.role}_fence"] = fence = Fence(geometry)
    m.d.comb += [fence.halted.eq(halted), fence.turn.eq(outer.turn)]
    m.d.comb += [fence.reply_vc.eq(offer.vc) for offer in multicast_offers(inner)[-1:]]
    for name in ("done", "flit", *["more"] * geometry.runs):
        m.d.comb += getattr(fence, f"i_{name}").eq(getattr(inner, name))
        m.d.comb += getattr(outer, name).eq(getattr(fence, name))


def drain_sink(m: Module, halted: Any, geometry: Geometry, sink: Any, dropped: Any) -> None:
    """From the halt on, let a crossbar output take everything, and pulse `dropped` for each frame."""
    members = sink.signature.members
    flits = [getattr(sink, name).flit for name in members if name.startswith("path")] or [sink.flit]
    uncounted = Signal(2, name=f"{geometry.role}_uncounted")
    with m.If(halted):
        left = uncounted + sum(flit.beat.valid & flit.beat.last for flit in flits) - uncounted.any()
        m.d.sync += uncounted.eq(left)
        m.d.comb += [sink.room.vcs.eq(-1), sink.room.classes.eq(-1), sink.room.blocked.eq(0)]
        invariant(m, left < 4, "every discarded frame is counted")
    with m.If(uncounted.any()):
        m.d.comb += dropped.eq(1)


def send_remote_fault(m: Module, halted: Any, txd: Any, txc: Any) -> None:
    """From the cycle after the halt, when the link is in reset, tell its partner that it is down."""
    with m.If(flop(m, halted, "faulting")):
        m.d.comb += [txd.eq(repeated(REMOTE_FAULT, len(txd))), txc.eq(int("0001" * (len(txc) // 4), 2))]
