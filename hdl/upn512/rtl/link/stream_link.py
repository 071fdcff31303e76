"""The link block on its own, with AXI4-Stream on its user side."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.config import FCS_BYTES, VCS

from ..common.beats import beat_layout
from ..phy import attach_phy, line_ports, status_layout
from .checks import lane_of
from .layouts import free_layout
from .link import Link, common_ports


class _PacedLink(Link):
    """Takes beats while any space is left, so that a frame need not wait for room for a largest one.

    Members
    -------
    tx_can_start
        The VCs on which a largest frame can begin now.
    tx_space
        A beat can be pushed in this cycle.
    """

    paced = True


class StreamLink(wiring.Component):
    """One end of a link. Frames are stored whole before they leave, and passed up as they arrive.

    docs/link-layer.md has the rules.

    Members
    -------
    rxd, rxc
        The receive pins: XGMII characters, and the control bit of each.
    txd, txc
        The transmit pins.
    tx_clk, tx_serdes, rx_clk, rx_serdes
        With a PHY, in place of those: a transceiver's two clocks, and 64 line bits for each lane on each.
    phy_status
        With a PHY, its counters and flags.
    settings
        The link's settings. They may change in any cycle.
    status
        The link's state, credits and signal.
    events
        A one-cycle pulse for each event, to be counted.
    ecc
        Error injection and error events of the replay buffer.
    pause
        With `pause_frames`: the settings, status and events of PAUSE and PFC.
    s_axis_tdata, s_axis_tvalid, s_axis_tready, s_axis_tlast
        The frames to send, without FCS.
    s_axis_tkeep
        The bytes in use. Null bytes may only follow the data of a last beat; any other poisons the frame.
    s_axis_tuser
        Bit 0, on the first beat: the VC. Bit 1, on the last beat: poison the frame.
    tx_room
        The VCs on which a frame that is first offered now will not wait for credits.
    tx_giant
        A pulse for each frame that was too long. It leaves cut short and poisoned.
    m_axis_tdata, m_axis_tkeep, m_axis_tvalid, m_axis_tlast
        The received frames, without FCS. There is no `tready`: credits are the back-pressure.
    m_axis_tuser
        Bit 0: the VC. On the last beat, bit 1: the frame is bad; bit 2: it holds credits.
    credit_return
        For each VC, the credits that the user gives back in this cycle.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        ports = {
            "s_axis_tdata": In(config.width),
            "s_axis_tkeep": In(config.beat_bytes),
            "s_axis_tvalid": In(1),
            "s_axis_tready": Out(1),
            "s_axis_tlast": In(1),
            "s_axis_tuser": In(2),
            "tx_room": Out(VCS),
            "tx_giant": Out(1),
            "m_axis_tdata": Out(config.width),
            "m_axis_tkeep": Out(config.beat_bytes),
            "m_axis_tvalid": Out(1),
            "m_axis_tlast": Out(1),
            "m_axis_tuser": Out(3),
            "credit_return": In(free_layout(config).elem_shape).array(VCS),
        }
        phy = {"phy_status": Out(status_layout(config))} if config.phy else {}
        super().__init__(line_ports(config) | common_ports(config) | ports | phy)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.link = link = _PacedLink(self.config, contiguous=False)
        wiring.connect(m, wiring.flipped(self.ecc), link.ecc)
        if self.config.pause_frames:
            wiring.connect(m, wiring.flipped(self.pause), link.pause)
        attach_phy(m, self.config, self, link, status_to=self)
        rx = link.rx
        m.d.comb += [
            link.settings.eq(self.settings),
            link.rx_free.eq(Cat(self.credit_return)),
            self.status.eq(link.status),
            self.events.eq(link.events),
            self.tx_room.eq(link.tx_room),
            self.m_axis_tdata.eq(rx.data),
            self.m_axis_tkeep.eq(Const((1 << self.config.beat_bytes) - 1) >> rx.empty),
            self.m_axis_tvalid.eq(rx.valid),
            self.m_axis_tlast.eq(rx.last),
            self.m_axis_tuser.eq(Cat(rx.vc, rx.bad, link.rx_charged)),
        ]

        # One register stands between the stream and the link, so `tready` depends on no input.
        beat = Signal(beat_layout(self.config))
        passes = link.tx_space & (~beat.first | link.tx_can_start.bit_select(beat.vc, 1))
        m.d.comb += [
            link.tx.eq(beat),
            link.tx.valid.eq(beat.valid & passes),
            self.s_axis_tready.eq(~beat.valid | passes),
        ]
        m.d.sync += self.tx_giant.eq(0)
        with m.If(self.s_axis_tready):
            m.d.sync += beat.valid.eq(0)
            with m.If(self.s_axis_tvalid):
                self._accept(m, beat)
        return m

    def _accept(self, m: Module, beat: Any) -> None:
        """Load a beat. A giant is cut at the largest size and poisoned, and its rest is dropped."""
        config, keep, last = self.config, self.s_axis_tkeep, self.s_axis_tlast
        index = Signal(range(config.max_frame_beats))
        first = Signal(init=1)
        at_limit = Signal()
        truncating = Signal()
        least_empty = -(config.max_frame_bytes - FCS_BYTES) % config.beat_bytes
        giant = at_limit & (~last | keep[config.beat_bytes - least_empty :].any())
        top = Signal.like(keep)
        misplaced_null = Signal()
        had_misplaced_null = Signal()
        m.d.comb += [
            top.eq(keep & ~(keep >> 1)),
            misplaced_null.eq(~keep[0] | (keep[1:] & ~keep[:-1]).any() | (~last & ~keep[-1])),
        ]
        m.d.sync += [
            beat.data.eq(self.s_axis_tdata),
            beat.empty.eq(Mux(giant | misplaced_null, least_empty, ~lane_of(top))),
            beat.valid.eq(~truncating),
            beat.first.eq(first),
            beat.last.eq(last | giant),
            beat.bad.eq(self.s_axis_tuser[1] | giant | misplaced_null | had_misplaced_null),
            had_misplaced_null.eq(~last & (had_misplaced_null | misplaced_null)),
            first.eq(last),
            index.eq(Mux(last, 0, index + 1)),
            at_limit.eq(~last & ~truncating & (index == config.max_frame_beats - 2)),
            truncating.eq(~last & (truncating | giant)),
            self.tx_giant.eq(giant),
        ]
        with m.If(first):
            m.d.sync += beat.vc.eq(self.s_axis_tuser[0])
