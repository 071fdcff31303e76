"""The PHY of one port.

              core clock           |   tx_clk and rx_clk
txd -> BlockEncoder -> ElasticBuffer -> Scrambler ----> BlockSender or FecSender -----> tx_serdes
rxd <- BeatDecoder <-- ElasticBuffer <- Descrambler <-- BlockReceiver or FecReceiver <- rx_serdes
"""

from typing import Any

from amaranth.hdl import (
    Cat,
    ClockDomain,
    ClockSignal,
    DomainRenamer,
    Module,
    Mux,
    ResetInserter,
    ResetSignal,
    Signal,
)
from amaranth.lib import cdc, data, wiring
from amaranth.lib.wiring import In, Out, connect

from upn512.protocol import SwitchConfig
from upn512.protocol.link import WORD_BYTES
from upn512.protocol.phy import (
    BLOCK_BITS,
    ERROR_BLOCK,
    LANE_BITS,
    LOCAL_FAULT_BLOCK,
    PAYLOAD_BITS,
    phy_status,
)

from ..common.pipeline import latch_on
from .ber_monitor import BerMonitor
from .coding import BeatDecoder, BlockEncoder
from .elastic import ElasticBuffer
from .error_search import verdict_layout
from .fec import FecReceiver, FecSender
from .pcs import BlockReceiver, BlockSender
from .scrambler import Descrambler, Scrambler
from .streams import bad_syncs, filled, pushed

_RESET_CYCLES, _LINE_RESET_CYCLES = 32, 8
"""A FIFO's reset must last until both of its pointers have crossed."""


def status_layout(config: SwitchConfig) -> data.StructLayout:
    """The PHY's counters and flags."""
    return data.StructLayout(phy_status(config.line_mode))


def xgmii_ports(config: SwitchConfig) -> dict[str, Any]:
    """The pins of a MAC."""
    chars, control = config.width, config.beat_bytes
    return {"rxd": In(chars), "rxc": In(control), "txd": Out(chars), "txc": Out(control)}


def line_ports(config: SwitchConfig) -> dict[str, Any]:
    """A port's pins: XGMII, or with a PHY those of a transceiver."""
    if config.phy is None:
        return xgmii_ports(config)
    bits = config.line_mode.lanes * LANE_BITS
    return {"tx_clk": In(1), "tx_serdes": Out(bits), "rx_clk": In(1), "rx_serdes": In(bits)}


def attach_phy(
    m: Module, config: SwitchConfig, outer: Any, link: Any, *, status_to: Any, name: str = "phy"
) -> Any:
    """Join a link to the pins of `outer`, through a PHY if there is one. Return what `txd` drives."""
    inner = link
    if config.phy is not None:
        m.submodules[name] = inner = Phy(config)
        m.d.comb += [inner.txd.eq(link.txd), inner.txc.eq(link.txc), link.tx_hold.eq(inner.tx_hold)]
        m.d.comb += [
            link.rxd.eq(inner.rxd),
            link.rxc.eq(inner.rxc),
            status_to.phy_status.eq(inner.phy_status),
        ]
    for pin, member in line_ports(config).items():
        ends = getattr(inner, pin), getattr(outer, pin)
        sink, source = ends if member.flow == In else reversed(ends)
        m.d.comb += sink.eq(source)
    return outer if inner is link else inner


class LineReceiver(wiring.Component):
    """The receive clock's side: line bits to plain blocks, or to local fault.

    Members
    -------
    serdes
        The lanes' bits.
    o
        Descrambled blocks.
    lock, high_ber
        The flags of the same names.
    verdict
        With FEC, what became of each codeword while there was lock. It holds until the next.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config, mode = config, config.line_mode
        ports = {"serdes": In(mode.lanes * LANE_BITS), "o": Out(pushed(mode.lanes * BLOCK_BITS))}
        verdict = {"verdict": Out(pushed(verdict_layout(mode)))} if mode.correctable else {}
        super().__init__(ports | {"lock": Out(1), "high_ber": Out(1)} | verdict)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        mode = self.config.line_mode
        front: Any = FecReceiver(self.config) if mode.correctable else BlockReceiver()
        lost = front.lost if mode.correctable else 0
        if mode.correctable:
            m.submodules.fec = ResetInserter(front.give_up)(front)
            counted = front.verdict.valid & front.lock
            m.d.sync += self.verdict.valid.eq(counted)
            m.d.comb += self.verdict.payload.eq(
                latch_on(m, counted, front.verdict.payload, "kept", reset=True)
            )
        else:
            m.submodules.pcs = front
        m.submodules.descrambler = descrambler = Descrambler(mode.lanes)
        m.submodules.monitor = monitor = BerMonitor(self.config)
        connect(m, front.o, descrambler.i)
        m.d.comb += [
            front.serdes.eq(self.serdes),
            monitor.lock.eq(front.lock),
            monitor.tested.eq(front.o.valid),
            monitor.bad.eq(Mux(lost, 0, bad_syncs(front.o.payload))),
            self.lock.eq(front.lock),
            self.high_ber.eq(monitor.high_ber),
        ]
        m.d.sync += [
            self.o.valid.eq(descrambler.o.valid),
            self.o.payload.eq(Mux(lost, filled(ERROR_BLOCK, mode.lanes), descrambler.o.payload)),
        ]
        with m.If(~front.lock | monitor.high_ber):
            m.d.sync += [self.o.valid.eq(1), self.o.payload.eq(filled(LOCAL_FAULT_BLOCK, mode.lanes))]
        return m


class Phy(wiring.Component):
    """A PCS, with RS-FEC in the faster modes, between XGMII and a transceiver. docs/phy.md has the rules.

    Members
    -------
    txd, txc
        What is to be sent, in every cycle of `clk`: XGMII characters, and the control bit of each.
    tx_hold
        Asks for idles: finish the frame, and start no other frame or control word.
    rxd, rxc
        What was received, in every cycle of `clk`.
    tx_clk, tx_serdes
        The transceiver's transmit clock, and 64 bits for each lane in each of its cycles, bit 0 first.
    rx_clk, rx_serdes
        The recovered clock, and 64 bits for each lane in each of its cycles, at any alignment.
    phy_status
        Counters and flags, on `clk`.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config, status = config, status_layout(config)
        core = {name: pin.flip() for name, pin in xgmii_ports(config).items()} | {"tx_hold": Out(1)}
        super().__init__(core | line_ports(config) | {"phy_status": Out(status)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        self._make_domains(m)
        self._transmit(m)
        self._receive(m)
        return m

    def _make_domains(self, m: Module) -> None:
        """`core` is `sync` with a longer reset, which also reaches `transmit` and `receive`."""
        left, resetting = Signal(range(_RESET_CYCLES), init=_RESET_CYCLES - 1), Signal(init=1)
        with m.If(resetting):
            m.d.sync += [left.eq(left - 1), resetting.eq(left != 0)]
        m.domains.core = core = ClockDomain(local=True)
        m.d.comb += [core.clk.eq(ClockSignal()), core.rst.eq(ResetSignal() | resetting)]
        for name, clock in (("transmit", self.tx_clk), ("receive", self.rx_clk)):
            m.domains += (domain := ClockDomain(name, local=True))
            m.d.comb += domain.clk.eq(clock)
            m.submodules[f"{name}_reset"] = cdc.ResetSynchronizer(
                core.rst, domain=name, stages=_LINE_RESET_CYCLES
            )

    def _count(self, m: Module, name: str, amount: Any) -> None:
        m.d.core += self.phy_status[name].eq(self.phy_status[name] + amount)

    def _transmit(self, m: Module) -> None:
        config, mode = self.config, self.config.line_mode
        buffer = ElasticBuffer(config, writer="core", reader="transmit", transmit=True)
        scrambler, sender = Scrambler(mode.lanes), FecSender(config) if mode.correctable else BlockSender()
        for index in range(config.beat_bytes // WORD_BYTES):
            m.submodules[f"encoder{index}"] = encoder = BlockEncoder(mode)
            column = Cat(self.txd.word_select(index, PAYLOAD_BITS), self.txc.word_select(index, WORD_BYTES))
            m.d.comb += [
                encoder.column.eq(column),
                buffer.i.payload.word_select(index, BLOCK_BITS).eq(encoder.block),
            ]
        m.submodules.tx_buffer = buffer
        m.submodules.scrambler = DomainRenamer("transmit")(scrambler)
        m.submodules.sender = DomainRenamer("transmit")(sender)
        m.submodules.tx_rate_error = rate_error = cdc.PulseSynchronizer("transmit", "core")
        connect(m, buffer.o, scrambler.i)
        connect(m, scrambler.o, sender.i)
        m.d.comb += [
            buffer.i.valid.eq(1),
            self.tx_hold.eq(buffer.hold),
            self.tx_serdes.eq(sender.serdes),
            rate_error.i.eq(buffer.rate_error),
        ]
        self._count(m, "phy_tx_rate_errors", rate_error.o)

    def _receive(self, m: Module) -> None:
        config, mode, status = self.config, self.config.line_mode, self.phy_status
        receiver, decoder = LineReceiver(config), BeatDecoder(mode, config.beat_bytes // WORD_BYTES)
        m.submodules.receiver = DomainRenamer("receive")(receiver)
        m.submodules.rx_buffer = buffer = ElasticBuffer(
            config, writer="receive", reader="core", transmit=False
        )
        m.submodules.decoder = DomainRenamer("core")(decoder)
        flags = Signal(2)
        m.submodules.flags = cdc.FFSynchronizer(Cat(receiver.lock, receiver.high_ber), flags, o_domain="core")
        connect(m, receiver.o, buffer.i)
        m.d.comb += [
            receiver.serdes.eq(self.rx_serdes),
            buffer.o.ready.eq(1),
            decoder.blocks.eq(buffer.o.payload),
            decoder.fault.eq(buffer.starved),
            self.rxd.eq(decoder.rxd),
            self.rxc.eq(decoder.rxc),
        ]
        m.d.core += [status.phy_lock.eq(flags[0] & ~buffer.starved), status.phy_high_ber.eq(flags[1])]
        self._count(m, "phy_rx_rate_errors", buffer.rate_error)
        if mode.correctable:
            # A verdict stays as it is for a codeword's time, so only its pulse needs a synchroniser.
            m.submodules.judged = judged = cdc.PulseSynchronizer("receive", "core")
            m.d.comb += judged.i.eq(receiver.verdict.valid)
            verdict = Signal.like(receiver.verdict.payload)
            m.d.core += verdict.as_value().eq(Mux(judged.o, receiver.verdict.payload.as_value(), 0))
            self._count(m, "fec_corrected", verdict.symbols.as_value().any())
            self._count(m, "fec_failed", verdict.failed)
            for lane, symbols in enumerate(verdict.symbols):
                self._count(m, f"fec_symbols_lane{lane}", symbols)
