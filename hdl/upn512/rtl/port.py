"""One port of the switch: everything between its pins and the two crossbars."""

from typing import Any

from amaranth.hdl import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from upn512.protocol import SwitchConfig
from upn512.protocol.config import VCS
from upn512.protocol.pause import PFC_QUEUE_BEATS
from upn512.protocol.tiers import Role

from .common.data_ram import EccSignature, join_ecc
from .common.events import join_events
from .common.interfaces import bundle
from .common.pipeline import delay, flop
from .common.protection import Halt, protect
from .containment import RUNNING, drain_sink, fence_source, send_remote_fault
from .control.port_registers import ControlBus, PortRegisters
from .crossbar import Geometry, PathSink, Sink, Source
from .crossbar.input_mux import InputMux
from .egress import Egress, OutputQueue
from .ingress import Buffer, CreditReturn, Parser
from .ingress.class_occupancy import ClassOccupancy
from .ingress.parser import PARSER_LATENCY, Parsed
from .ingress.router import ROUTER_LATENCY, Router
from .link import Link
from .phy import attach_phy, line_ports
from .reduce import Engine


class Port(wiring.Component):
    """A link, a parser, two ingress buffers, a reduction engine, an egress and their registers.

    ```
    rxd -> link -> parser -+-> contributions -> contribute_in    contribute_out -> engine
                           +-> frames -> input mux <---------------------------------+
                                             +-> forward_in      forward_out -> egress -> link -> txd
    ```

    In two tiers a router follows the parser.

    Members
    -------
    number
        The port's number. It is an input, so that all ports are one module.
    rxd, rxc, txd, txc
        The XGMII pins.
    tx_clk, tx_serdes, rx_clk, rx_serdes
        With a PHY, the transceiver's pins in their place.
    forward_in, forward_out
        This port's input and output of the forwarding crossbar.
    contribute_in, contribute_out
        This port's input and output of the contribution crossbar.
    takes_cut_through
        Frames to this port may leave before their end has arrived (rule F6).
    cut_through_ports
        The `takes_cut_through` of every port.
    control
        The register bus.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        self.forwarding, self.contributing = (
            Geometry(config, forwarding=True),
            Geometry(config, forwarding=False),
        )
        sink = PathSink if config.tile_ports else Sink
        super().__init__(
            {
                "number": In(range(config.ports)),
                **line_ports(config),
                "forward_in": Out(Source(self.forwarding)),
                "forward_out": Out(sink(self.forwarding)),
                "contribute_in": Out(Source(self.contributing)),
                "contribute_out": Out(sink(self.contributing)),
                "takes_cut_through": Out(1),
                "cut_through_ports": In(config.ports),
                "control": Out(ControlBus(config)),
            }
        )

    def elaborate(self, platform: Any) -> Any:
        m = Module()
        config = self.config
        m.submodules.link = link = Link(config, contiguous=True)
        m.submodules.parser = parser = Parser(config)
        m.submodules.frames = frames = Buffer(self.forwarding)
        m.submodules.contributions = contributions = Buffer(self.contributing)
        m.submodules.credit_return = credit_return = CreditReturn(config)
        m.submodules.engine = engine = Engine(config)
        m.submodules.input_mux = input_mux = InputMux(self.forwarding)
        m.submodules.egress = egress = Egress(config)
        m.submodules.registers = registers = PortRegisters(config)

        # From the pins to the crossbars.
        xgmii = attach_phy(m, config, self, link, status_to=registers)
        m.d.comb += parser.i.eq(link.rx)
        routers = [self._add_router(m, parser, frames, engine, registers)] if config.leaves else []
        routed, latency = routers[0] if routers else parser, PARSER_LATENCY + ROUTER_LATENCY * len(routers)
        charged = delay(m, link.rx.valid & link.rx.last & link.rx_charged, latency, "charged")
        parsed = bundle(Parsed(config), beat=routed.o, route=routed.route, charged=charged)
        connect(m, parsed, frames.i, contributions.i, credit_return.i)
        connect(m, frames.crossbar, input_mux.frames)
        connect(m, input_mux.o, flipped(self.forward_in))
        connect(m, contributions.crossbar, flipped(self.contribute_in))

        # Credits, back to the link.
        connect(m, frames.credits, credit_return.frames)
        connect(m, contributions.credits, credit_return.contributions)
        m.d.comb += [link.rx_free[vc].eq(credit_return.freed[vc]) for vc in range(VCS)]

        # A tiled crossbar delivers on two paths, which a queue merges.
        forwarded, contribution, queues = flipped(self.forward_out), flipped(self.contribute_out), []
        if config.tile_ports:
            m.submodules.forward_queue = forward_queue = OutputQueue(self.forwarding)
            m.submodules.contribute_queue = contribute_queue = OutputQueue(self.contributing)
            connect(m, forwarded, forward_queue.crossbar)
            connect(m, contribution, contribute_queue.crossbar)
            forwarded, contribution = forward_queue.o, contribute_queue.o
            queues = [forward_queue.ecc, contribute_queue.ecc]

        # Through the engine, which always has room (rule S12).
        m.d.comb += [contribution.room.vcs.eq(1), contribution.room.classes.eq(-1)]
        m.d.comb += engine.i.eq(contribution.flit.beat)
        if not config.leaves:
            m.d.comb += [engine.origin.eq(contribution.origin), parser.cut_through.eq(self.cut_through_ports)]
        connect(m, engine.replies, input_mux.replies)

        # From the forwarding crossbar to the pins.
        connect(m, forwarded, egress.crossbar)
        m.d.comb += [link.tx.eq(egress.o), egress.link_room.eq(link.tx_room)]
        m.d.sync += self.takes_cut_through.eq(registers.cut_through & link.tx_llr)

        # Settings, status and events.
        connect(m, flipped(self.control), registers.control)
        connect(m, registers.parser, parser.control)
        connect(m, registers.engine, engine.control)
        ecc = EccSignature.create(path=("ecc",))
        join_ecc(m, ecc, link.ecc, frames.ecc, contributions.ecc, engine.ecc, *queues)
        counting: tuple[Any, ...] = (link, parser, frames, contributions, engine, *routers)
        join_events(m, registers.events, *(block.events for block in counting))
        number = routers[0].place.address if routers else self.number
        m.d.comb += [
            link.settings.eq(registers.link_settings),
            registers.link_status.eq(link.status),
            parser.number.eq(number),
            engine.number.eq(number),
            egress.weights.eq(registers.weights),
            registers.buffer_cells.eq(frames.in_use + contributions.in_use),
            ecc.inject.eq(registers.ecc_inject),
            registers.events.ecc_corrected.eq(ecc.corrected),
            registers.events.ecc_failed.eq(ecc.failed),
        ]

        # PAUSE and PFC.
        if config.pause_frames:
            m.submodules.classes = classes = ClassOccupancy(config)
            connect(m, parsed, classes.i)
            connect(m, frames.credits, classes.frames)
            connect(m, contributions.credits, classes.contributions)
            join_events(m, registers.events, link.pause.events)
            m.d.comb += [
                classes.settings.eq(registers.class_settings),
                link.pause.settings.eq(registers.pause_settings),
                link.pause.congested.eq(classes.congested),
                registers.pause_status.eq(link.pause.status),
                egress.paused.eq(link.pause.status.pfc_received),
            ]
            # What waits in the link still leaves after its class has been paused, so let little wait.
            with m.If(flop(m, registers.pause_settings.pfc_obey.any(), "obeys_pfc")):
                m.d.comb += link.settings.queue_bytes_max.eq(PFC_QUEUE_BEATS * config.beat_bytes)
        if not config.ecc:
            return m

        # Check bits on all other RAMs, and what the port shows once an error there has halted it.
        halt, events = Halt(), registers.events
        halted = halt.halted
        fence_source(m, halted, self.forwarding, input_mux.o, self.forward_in)
        fence_source(m, halted, self.contributing, contributions.crossbar, self.contribute_in)
        drain_sink(m, halted, self.forwarding, self.forward_out, events.llr_tx_discard)
        drain_sink(m, halted, self.contributing, self.contribute_out, events.reduce_drop_epoch)
        send_remote_fault(m, halted, xgmii.txd, xgmii.txc)
        m.d.comb += [
            registers.halted.eq(halted),
            events.ecc_corrected.eq(ecc.corrected | halt.corrected),
            events.ecc_failed.eq(ecc.failed | halt.failed),
        ]
        return protect(m, platform, halt, registers.ecc_inject_control, RUNNING)

    def _add_router(
        self, m: Module, parser: Parser, frames: Buffer, engine: Engine, registers: PortRegisters
    ) -> Router:
        m.submodules.router = router = Router(self.config)
        m.d.comb += [
            router.number.eq(self.number),
            router.settings.eq(registers.router_settings),
            router.command.eq(registers.path_command),
            router.cut_through.eq(self.cut_through_ports),
            router.waiting.eq(frames.crossbar.waiting),
            router.buffer_cells.eq(registers.buffer_cells),
            router.i.eq(parser.o),
            router.addressed.eq(parser.route),
            parser.trunk.eq(router.place.role >= Role.UPLINK),
            parser.cut_through.eq(-1),
            engine.place.eq(router.place),
        ]
        return router
