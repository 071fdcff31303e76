"""A port's two ingress buffers and its credit return, without the link, the parser and the crossbars."""

from typing import Any

from amaranth.hdl import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from upn512.protocol import SwitchConfig
from upn512.protocol.config import VCS
from upn512.rtl.crossbar import Geometry
from upn512.rtl.ingress import Buffer, CreditReturn
from upn512.rtl.ingress.parser import Parsed

BUFFERS = {"frames": True, "contributions": False}
"""Each buffer's name, and whether it feeds the forwarding crossbar."""
_OUTWARD = ("crossbar", "in_use", "events", "ecc")


class IngressBuffers(wiring.Component):
    """Joined as in `Port`.

    Members
    -------
    i
        Every frame of the port, with its route.
    frames, contributions
        The other members of each `Buffer`.
    freed
        The VCs that get a credit back in this cycle.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        self._buffers = {name: Buffer(Geometry(config, forwarding)) for name, forwarding in BUFFERS.items()}
        outward = {
            name: Out(wiring.Signature({member: buffer.signature.members[member] for member in _OUTWARD}))
            for name, buffer in self._buffers.items()
        }
        super().__init__({"i": In(Parsed(config)), **outward, "freed": Out(VCS)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.credit_return = credit_return = CreditReturn(self.config)
        connect(m, flipped(self.i), credit_return.i, *(buffer.i for buffer in self._buffers.values()))
        for name, buffer in self._buffers.items():
            m.submodules[name] = buffer
            pins = getattr(self, name)
            connect(m, buffer.credits, getattr(credit_return, name))
            connect(m, buffer.crossbar, flipped(pins.crossbar))
            connect(m, buffer.ecc, flipped(pins.ecc))
            m.d.comb += [pins.in_use.eq(buffer.in_use), pins.events.eq(buffer.events)]
        m.d.comb += self.freed.eq(credit_return.freed)
        return m
