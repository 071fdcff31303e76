"""One port of the switch: everything between its pins and the two crossbars."""

from typing import Any

from amaranth.hdl import Module, Mux
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.config import VCS

from .common.bitsets import gate
from .common.data_ram import EccSignature, join_ecc
from .common.pipeline import flop
from .control.port_registers import PortRegisters, control_signature
from .crossbar import Geometry
from .crossbar.interface import REPLY_SOURCE
from .egress import Egress
from .ingress import Buffer, CreditReturn, Parser
from .ingress.parser import PARSER_LATENCY
from .link import Link
from .reduce import Engine


class Port(wiring.Component):
    """Link, parser, two ingress buffers, reduction engine, egress and registers.

    Its number is an input, so that all ports are one module.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        forwarding, contributing = Geometry(config, forwarding=True), Geometry(config, forwarding=False)
        super().__init__(
            {
                "number": In(range(config.ports)),
                "rxd": In(config.width),
                "rxc": In(config.beat_bytes),
                "txd": Out(config.width),
                "txc": Out(config.beat_bytes),
                "forward_in": Out(forwarding.source),
                "forward_out": Out(forwarding.sink),
                "contribute_in": Out(contributing.source),
                "contribute_out": Out(contributing.sink),
                "takes_cut_through": Out(1),
                "cut_through_ports": In(config.ports),
                "control": Out(control_signature(config)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config = self.config
        m.submodules.link = link = Link(config, contiguous=True)
        m.submodules.parser = parser = Parser(config)
        m.submodules.frames = frames = Buffer(Geometry(config, forwarding=True))
        m.submodules.contributions = contributions = Buffer(Geometry(config, forwarding=False))
        m.submodules.credit_return = credit_return = CreditReturn(config, sources=3)
        m.submodules.engine = engine = Engine(config)
        m.submodules.egress = egress = Egress(config)
        m.submodules.registers = registers = PortRegisters(config)

        # Pins, link, parser, buffers, crossbar inputs.
        m.d.comb += [link.rxd.eq(self.rxd), link.rxc.eq(self.rxc), parser.i.eq(link.rx)]
        charged = link.rx.valid & link.rx.last & link.rx_charged
        for stage in range(PARSER_LATENCY):
            charged = flop(m, charged, f"charged{stage}")
        for buffer, source in ((frames, self.forward_in), (contributions, self.contribute_in)):
            m.d.comb += [buffer.i.eq(parser.o), buffer.route.eq(parser.route), buffer.charged.eq(charged)]
            m.d.comb += [source.waiting.eq(buffer.waiting), buffer.turn.eq(source.turn)]
        m.d.comb += [
            self.contribute_in.flit.eq(contributions.flit),
            self.contribute_in.done.eq(contributions.done),
        ]
        m.d.comb += [
            getattr(self.forward_in, f"multicast{vc}").eq(getattr(frames, f"multicast{vc}"))
            for vc in range(VCS)
        ]

        # Credits go back when a frame has left a buffer, or when neither kept it.
        m.d.comb += [
            credit_return.sources[0].eq(frames.credits),
            credit_return.sources[1].eq(contributions.credits),
        ]
        m.d.sync += credit_return.sources[2].cells.eq(
            gate(charged & ~frames.kept & ~contributions.kept, frames.cells)
        )
        m.d.sync += credit_return.sources[2].vc.eq(charged & parser.o.vc)
        m.d.comb += [link.rx_free[vc].eq(credit_return.freed[vc]) for vc in range(VCS)]

        # The engine never holds back contributions, and its replies share this port's crossbar input.
        m.d.comb += [
            self.contribute_out.room.vcs.eq(1),
            self.contribute_out.room.classes.eq(1),
            engine.i.eq(self.contribute_out.flit.beat),
            engine.origin.eq(self.contribute_out.origin),
            engine.replies.turn.eq(self.forward_in.turn),
            getattr(self.forward_in, f"multicast{REPLY_SOURCE}").eq(engine.replies.offer),
            self.forward_in.flit.eq(Mux(engine.replies.flit.beat.valid, engine.replies.flit, frames.flit)),
            self.forward_in.done.eq(engine.replies.done | frames.done),
        ]

        # Crossbar output, egress, link, pins.
        wiring.connect(m, wiring.flipped(self.forward_out), egress.crossbar)
        m.d.comb += [link.tx.eq(egress.o), egress.link_room.eq(link.tx_room)]
        m.d.comb += [self.txd.eq(link.txd), self.txc.eq(link.txc)]
        m.d.sync += self.takes_cut_through.eq(registers.cut_through & link.tx_llr)

        # Settings, status and events.
        wiring.connect(m, wiring.flipped(self.control), registers.control)
        ecc = EccSignature.create(path=("ecc",))
        join_ecc(m, ecc, link.ecc, frames.ecc, contributions.ecc, engine.ecc)
        m.d.comb += [
            link.settings.eq(registers.link_settings),
            registers.link_status.eq(link.status),
            parser.number.eq(self.number),
            parser.settings.eq(registers.parser_settings),
            parser.reach.eq(registers.reach),
            parser.cut_through.eq(self.cut_through_ports),
            parser.group_command.eq(registers.group_command),
            parser.members.eq(self.control.members),
            registers.buffer_cells.eq(frames.in_use + contributions.in_use),
            engine.number.eq(self.number),
            engine.ethertype.eq(self.control.shared.shim_ethertype),
            engine.command.eq(registers.slot_command),
            engine.members.eq(self.control.members),
            registers.binding.eq(engine.binding),
            registers.slots_bound.eq(engine.bound),
            registers.slots_busy.eq(engine.busy),
            registers.missing.eq(engine.missing),
            egress.weights.eq(registers.weights),
            ecc.inject.eq(registers.ecc_inject),
            registers.events.drop_overflow.eq(frames.overflow | contributions.overflow),
            registers.events.cut_through_frames.eq(frames.cuts),
            registers.events.ecc_corrected.eq(ecc.corrected),
            registers.events.ecc_failed.eq(ecc.failed),
        ]
        for block in (link, parser, engine):
            m.d.comb += [
                registers.events[name].eq(block.events[name]) for name in block.events.shape().members
            ]
        return m
