"""The xPU's network interface, as a whole."""

from types import SimpleNamespace
from typing import Any

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from upn512.protocol import SwitchConfig
from upn512.protocol.config import VCS
from upn512.protocol.transport import TAG_BITS
from upn512.protocol.xpu.config import REGION_BITS, XpuConfig
from upn512.protocol.xpu.registers import Table
from upn512.protocol.xpu.rings import Work

from ..common.pipeline import delay, flop
from ..control.manager_port import AxiLite
from ..link.layouts import EVENTS_LAYOUT, STATUS_LAYOUT
from ..link.link import Link
from ..phy import attach_phy, line_ports, status_layout
from .answerer import Answerer
from .assembler import Assembler
from .completions import Completions
from .cutter import Cutter
from .dealer import Dealer
from .dma import Dma, master
from .executor import Executor
from .frame_reader import FrameReader
from .frame_store import FrameStore
from .header_writer import HeaderWriter
from .landings import Landings
from .layouts import LOOKUP_CYCLES, Layouts
from .outbox import Outbox
from .packer import Packer, slave
from .parts import assign, taken
from .receiver import Receiver
from .regions import Regions
from .registers import Registers
from .responder import Responder
from .sequels import Sequels
from .tensors import Tensors
from .transmitter import Transmitter
from .work_rings import WorkRings


class Xpu(wiring.Component):
    """Everything between an accelerator's buses and its links. docs/xpu.md has the rules.

    ```
    s_axi -> packer ----------------+
    rings -> cutter ----------------+-> outbox -+----------------------------+-> transmitter -> links
          -> dealer, answerer ------------------+-> header writer, assembler +
    m_axi <- frame reader <- stores <---------------------------------------------------------- links
    s_axi <- responder, executor, tensors, landings <- receiver -> sequels -> completions
    ```

    Members
    -------
    p<i>_rxd, p<i>_rxc, p<i>_txd, p<i>_txc
        The link to plane i: XGMII data, and a control bit for each byte.
    p<i>_tx_clk, p<i>_tx_serdes, p<i>_rx_clk, p<i>_rx_serdes, p<i>_phy_status
        With a PHY, in place of those: a transceiver's clocks and line bits, and the PHY's counters.
    p<i>_status, p<i>_events
        That link's state, and a pulse for each of its events.
    s_axi
        Loads, stores, atomics and fences.
    m_axi
        The DMA, to the xPU's own memory.
    s_axil
        The registers and doorbells.
    irq
        High while completions are unread, or a link's change has not been cleared.
    halt
        The accelerator has stopped: drop every frame, both ways. The links stay up.
    """

    def __init__(self, config: SwitchConfig, planes: int = 1) -> None:
        self.config = XpuConfig(config, planes)
        pins = line_ports(config) | {"status": Out(STATUS_LAYOUT), "events": Out(EVENTS_LAYOUT)}
        pins |= {"phy_status": Out(status_layout(config))} if config.phy else {}
        self._pins = tuple(pins)
        super().__init__(
            {f"p{plane}_{name}": pin for plane in range(planes) for name, pin in pins.items()}
            | {"s_axi": Out(slave()), "m_axi": In(master(config.width)), "s_axil": Out(AxiLite)}
            | {"irq": Out(1), "halt": In(1)}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        layouts = Layouts(self.config)
        blocks = {
            "registers": Registers(layouts, counted=4),
            "dma": Dma(self.config.switch.width, readers=3, writers=2),
            "rings": WorkRings(layouts),
            "completions": Completions(layouts, sources=5),
            "command_regions": Regions(),
            "tensor_regions": Regions(),
            "packer": Packer(layouts),
            "responder": Responder(layouts),
            "cutter": Cutter(layouts),
            "outbox": Outbox(layouts),
            "dealer": Dealer(layouts),
            "answerer": Answerer(layouts),
            "header_writer": HeaderWriter(layouts),
            "assembler": Assembler(layouts),
            "transmitter": Transmitter(layouts),
            "reader": FrameReader(layouts, readers=4),
            "receiver": Receiver(layouts),
            "executor": Executor(layouts),
            "tensors": Tensors(layouts),
            "landings": Landings(layouts),
            "sequels": Sequels(layouts),
        }
        for name, block in blocks.items():
            m.submodules[name] = block
        parts = SimpleNamespace(**blocks)
        cleared = self._after_clearing(m, layouts)
        stores = [self._link(m, parts, layouts, plane) for plane in range(self.config.planes)]
        self._control(m, parts, cleared, stores)
        self._accesses(m, parts, cleared)
        self._sending(m, parts)
        self._receiving(m, parts, cleared)
        return m

    def _after_clearing(self, m: Module, layouts: Layouts) -> Any:
        """High once the largest table has been cleared."""
        bits = max(REGION_BITS, TAG_BITS + layouts.port + 1, self.config.slot_bits)
        cycles = Signal(bits + 1)
        with m.If(~cycles[-1]):
            m.d.sync += cycles.eq(cycles + 1)
        return flop(m, cycles[-1], "cleared")

    def _link(self, m: Module, parts: Any, layouts: Layouts, plane: int) -> FrameStore:
        config, registers = self.config.switch, parts.registers
        m.submodules[f"link{plane}"] = link = Link(config, contiguous=True)
        m.submodules[f"store{plane}"] = store = FrameStore(layouts, plane)
        pins = SimpleNamespace(**{name: getattr(self, f"p{plane}_{name}") for name in self._pins})
        attach_phy(m, config, pins, link, status_to=pins, name=f"phy{plane}")
        was_ready = flop(m, link.status.ready, f"was_ready{plane}")
        m.d.comb += [
            link.settings.eq(registers.settings[f"link{plane}_settings"]),
            registers.status[f"link{plane}_status"].eq(link.status),
            registers.link_events[plane].eq(link.events),
            registers.raised.link_changed[plane].eq(link.status.ready != was_ready),
            pins.status.eq(link.status),
            pins.events.eq(link.events),
            link.tx.eq(parts.transmitter.tx[plane]),
            parts.transmitter.room[plane].eq(link.tx_room),
            parts.outbox.reach[plane].eq(registers.settings[f"link{plane}_reach"]),
            store.rx.eq(link.rx),
            store.rx_charged.eq(link.rx_charged),
            link.rx_free.eq(store.rx_free),
            store.halt.eq(self.halt),
            store.address.eq(parts.reader.address),
            parts.reader.data[plane].eq(store.data),
            store.release.eq(parts.reader.release & (parts.reader.released.plane == plane)),
            store.released.eq(parts.reader.released),
        ]
        m.d.comb += parts.transmitter.usable[plane].eq(parts.outbox.reach[plane].any())
        for vc in range(VCS):
            connect(m, store.queues[vc], parts.receiver.queues[VCS * plane + vc])
        return store

    def _control(self, m: Module, parts: Any, cleared: Any, stores: list[FrameStore]) -> None:
        registers, rings, dealer, outbox = parts.registers, parts.rings, parts.dealer, parts.outbox
        settings, completions = registers.settings, parts.completions
        connect(m, flipped(self.s_axil), registers.s_axil)
        connect(m, flipped(self.m_axi), parts.dma.m_axi)
        connect(m, registers.stop, rings.stop)
        connect(m, rings.read, parts.dma.narrow_read[0])
        connect(m, completions.write, parts.dma.narrow_write[0])
        reporters = (parts.assembler, rings, dealer, outbox, parts.sequels)
        for block, records in zip(reporters, completions.records, strict=True):
            connect(m, block.records, records)
        m.d.sync += self.irq.eq(completions.pending | registers.link_changed)
        m.d.comb += [
            registers.enable.eq(cleared),
            rings.base.eq(settings.work_base),
            rings.doorbell.eq(registers.doorbell),
            rings.ring.eq(registers.ring),
            rings.producer.eq(registers.producer),
            completions.base.eq(settings.completion_base),
            completions.taken.eq(settings.completions_taken),
            *(registers.status[f"consumer{ring}"].eq(at) for ring, at in enumerate(rings.consumers)),
            *assign(
                registers.status, slot_generation=dealer.generation, busy=outbox.waiting | parts.cutter.busy
            ),
            *assign(registers.status, oldest=outbox.oldest, oldest_peer=outbox.oldest_peer),
            *assign(registers.raised, moved=dealer.moved | parts.landings.moved, heard=dealer.heard),
        ]
        for block in (parts.packer, dealer, parts.answerer, parts.header_writer, parts.transmitter):
            m.d.comb += block.port.eq(settings.port)
        for block in (parts.responder, parts.cutter, outbox):
            m.d.comb += [block.abandon.eq(settings.abandon[16]), block.abandoned.eq(settings.abandon)]
        *counted, others = registers.events
        m.d.comb += [
            events.eq(block.events)
            for events, block in zip(counted, (parts.receiver, outbox, dealer), strict=True)
        ]
        m.d.comb += assign(others, strays=parts.answerer.stray, memory_errors=parts.dma.failed)
        m.d.comb += others.drop_rx.eq(Cat(store.dropped for store in stores).any())
        m.d.comb += others.drop_tx.eq(parts.transmitter.dropped | parts.sequels.dropped)

    def _accesses(self, m: Module, parts: Any, cleared: Any) -> None:
        packer, responder, outbox = parts.packer, parts.responder, parts.outbox
        for block in (packer, responder):
            for name, member in block.s_axi.signature.members.items():
                inner, outer = getattr(block.s_axi, name), getattr(self.s_axi, name)
                m.d.comb += inner.eq(outer) if member.flow == In else outer.eq(inner)
        connect(m, packer.steps, responder.steps)
        connect(m, packer.commands, outbox.commands)
        connect(m, packer.buffer, parts.transmitter.buffers[0])
        m.d.comb += [
            packer.enable.eq(cleared),
            packer.may_send.eq(outbox.takes_commands),
            packer.number.eq(outbox.number),
            packer.retires.eq(responder.retires),
            responder.sent.eq(packer.sent),
            responder.leaves.eq(taken(packer.commands)),
            responder.peer.eq(packer.commands.payload.peer),
            responder.accepted.eq(parts.receiver.accepted),
            responder.timeout.eq(parts.registers.settings.access_timeout),
            responder.waiting.eq(outbox.waiting),
        ]

    def _sending(self, m: Module, parts: Any) -> None:
        rings, cutter, outbox, dealer = parts.rings, parts.cutter, parts.outbox, parts.dealer
        writer, assembler, transmitter = parts.header_writer, parts.assembler, parts.transmitter
        for source, sink in (
            (rings.jobs, cutter.posted),
            (rings.collectives, dealer.work),
            (rings.directories, parts.answerer.work),
            (dealer.jobs, cutter.gathered),
            (parts.tensors.jobs, cutter.pulled),
            (cutter.o, outbox.cut),
            (outbox.fetched, writer.segments),
            (dealer.frames, writer.chunks),
            (parts.answerer.frames, writer.operands),
            (parts.answerer.read, parts.dma.narrow_read[1]),
            (writer.parts, assembler.parts),
            (writer.bodies, assembler.bodies),
            (writer.burst, parts.dma.wide_read.burst),
            (parts.dma.wide_read.beat, assembler.beat),
            (assembler.withdrawn, outbox.withdrawn),
            *zip(outbox.direct, transmitter.direct, strict=True),
            *zip(assembler.built, transmitter.built, strict=True),
        ):
            connect(m, source, sink)
        settings = parts.registers.settings
        m.d.comb += [
            rings.takes_jobs.eq(cutter.takes_posted),
            rings.active.eq(dealer.active),
            parts.tensors.job_room.eq(cutter.room),
            outbox.window.eq(settings.window),
            outbox.overdue.eq(settings.overdue),
            dealer.retry.eq(settings.slot_retry),
            parts.answerer.agreeing.eq(dealer.agreeing),
            writer.room.eq(assembler.room),
            assembler.read.eq(transmitter.read),
            assembler.read_vc.eq(transmitter.read_vc),
            transmitter.data.eq(assembler.data),
            transmitter.halt.eq(self.halt),
        ]

    def _receiving(self, m: Module, parts: Any, cleared: Any) -> None:
        receiver, reader, executor, sequels = parts.receiver, parts.reader, parts.executor, parts.sequels
        readers = (receiver, parts.responder, parts.tensors, parts.landings)
        for source, sink in (
            *zip((block.words for block in readers), reader.words, strict=True),
            (receiver.commands, executor.segments),
            (executor.words, reader.commands),
            (receiver.responses, parts.responder.service),
            (receiver.tensors, parts.tensors.service),
            (receiver.landings, parts.landings.service),
            (receiver.slots, parts.dealer.slots),
            (receiver.pulls, parts.answerer.pulls),
            (receiver.receipts, parts.outbox.receipts),
            (receiver.moves, reader.moves),
            (receiver.sequels, sequels.i),
            (reader.memory, parts.dma.wide_write),
            (executor.lookup, parts.command_regions.lookup),
            (parts.tensors.lookup, parts.tensor_regions.lookup),
            (executor.read, parts.dma.narrow_read[2]),
            (executor.write, parts.dma.narrow_write[1]),
            (executor.buffer, parts.transmitter.buffers[1]),
            (executor.responses, parts.outbox.responses),
            (sequels.answers, parts.outbox.answers),
            (sequels.settled, parts.dealer.settled),
        ):
            connect(m, source, sink)
        settings = parts.registers.settings
        m.d.comb += [
            reader.frame.eq(receiver.frame),
            reader.arrived.eq(receiver.arrived),
            reader.written.eq(receiver.written),
            receiver.takes_requests.eq(sequels.takes_requests & executor.available & parts.answerer.idle),
            receiver.mailbox_base.eq(settings.mailbox_base),
            receiver.cells_taken.eq(settings.cells_taken),
            executor.freed.eq(parts.outbox.freed),
            sequels.done.eq(parts.dma.wide_write.done),
            sequels.error.eq(parts.dma.wide_write.error),
        ]
        self._share_tables(m, parts, cleared)

    def _share_tables(self, m: Module, parts: Any, cleared: Any) -> None:
        """Regions and landings change only between two frames, and a CANCEL also waits for the writes."""
        access, posted, receiver = parts.registers.table, parts.rings.landings, parts.receiver
        regions, landings, dealer = (
            (parts.command_regions, parts.tensor_regions),
            parts.landings,
            parts.dealer,
        )
        of_regions = access.payload.table == Table.WRITE_REGION
        # The executor checks its last command a few cycles after that has been read.
        waits = access.valid & of_regions & receiver.idle & parts.reader.idle
        writes_region = waits & delay(m, waits, LOOKUP_CYCLES, "quiet")
        may_post = receiver.idle & (parts.reader.idle | (posted.payload.work != Work.CANCEL))
        m.d.comb += [
            receiver.hold.eq(~cleared | posted.valid | access.valid & of_regions),
            *(block.table.payload.eq(access.payload) for block in (*regions, landings, dealer)),
            *(block.table.valid.eq(writes_region) for block in regions),
            landings.table.valid.eq(access.valid & (access.payload.table == Table.WRITE_MEMBER)),
            dealer.table.valid.eq(access.valid & ~of_regions),
            access.ready.eq(writes_region | dealer.table.ready),
            landings.work.payload.eq(posted.payload),
            landings.work.valid.eq(posted.valid & may_post),
            posted.ready.eq(landings.work.ready),
        ]
