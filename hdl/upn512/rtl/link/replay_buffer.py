"""The replay buffer, which is also the egress FIFO."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.config import MIN_FRAME_BYTES, VCS
from upn512.protocol.link import MIN_DATA_BYTES

from ..common.assertions import invariant
from ..common.beats import beat_layout
from ..common.data_ram import DataRam, EccSignature, join_ecc
from ..common.ram import Ram
from .checks import bytes_of
from .layouts import SETTINGS_LAYOUT, head_signature
from .llr_sender import window_signature


def depth_bits(config: SwitchConfig) -> int:
    """Log2 of the most frames that the buffer could hold, which are all of the smallest size."""
    return (config.replay_bytes // MIN_FRAME_BYTES).bit_length() - 1


def occupancy_signature(config: SwitchConfig) -> wiring.Signature:
    """How full the buffer is, and which new frames it must discard."""
    return wiring.Signature(
        {
            "pushed": Out(1),  # a beat is pushed now, which the counts do not show yet
            "used_beats": Out(range(config.replay_bytes // config.beat_bytes + 1)),  # not yet freed
            "used_frames": Out(depth_bits(config) + 1),  # not yet freed
            "queue_ok": Out(1),  # at most `queue_bytes_max` bytes wait to be sent
            "refuse": In(VCS),  # discard the frames of these VCs that begin now
        }
    )


class ReplayBuffer(wiring.Component):
    """Stores pushed frames until the LLR sender frees them. It reads them out, and again after a rewind.

    A beat shows on `head` three cycles after it was pushed. Frames come out padded to the smallest size,
    with their unused bytes zero. Frame boundaries have a RAM of their own, so a data error can do no
    more than poison a frame.

    Members
    -------
    settings
        The link's settings.
    tx
        The frames to store.
    occupancy
        How full the buffer is, and the VCs whose new frames it must discard.
    charge
        A pulse on a frame's VC for each cell of it that is stored.
    sent
        A pulse on a frame's VC for each cell of it that is taken from `head`.
    window
        The frames that are stored, and the LLR sender's orders to free, rewind and purge.
    head
        The next beat to send.
    ecc
        Error injection and error events of the data RAM.
    """

    def __init__(self, config: SwitchConfig, *, contiguous: bool) -> None:
        self.config = config
        self.contiguous = contiguous
        self.beats = config.replay_bytes // config.beat_bytes
        self.min_beats = MIN_FRAME_BYTES // config.beat_bytes
        super().__init__(
            {
                "settings": In(SETTINGS_LAYOUT),
                "tx": In(beat_layout(config)),
                "occupancy": Out(occupancy_signature(config)),
                "charge": Out(VCS),
                "sent": Out(VCS),
                "window": In(window_signature(depth_bits(config))),
                "head": Out(head_signature(config)),
                "ecc": Out(EccSignature),
            }
        )
        self.sideband_layout = data.StructLayout(
            {"empty": range(config.beat_bytes), "last": 1, "vc": 1, "bad": 1}
        )
        # Beat addresses with a wrap bit: tail <= read <= committed <= write.
        self.tail = Signal(self.beats.bit_length())
        self.read = Signal.like(self.tail)
        self.committed = Signal.like(self.tail)  # the end of the last complete frame
        self.write = Signal.like(self.tail)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, window = self.config, self.window
        m.submodules.payload = payload = DataRam(config.width, self.beats, ecc=config.ecc)
        m.submodules.sidebands = sidebands = Ram(self.sideband_layout, self.beats)
        m.submodules.starts = starts = Ram(len(self.write), 1 << depth_bits(config))
        join_ecc(m, self.ecc, payload.ecc)
        self._store(m, payload, sidebands, starts)
        rewinding = self._free(m, starts)
        self._fetch(m, payload, sidebands, rewinding)
        self._count_sent(m)

        def in_beats(setting: Any) -> Any:
            return setting[config.beat_bytes.bit_length() - 1 :]

        outstanding = Signal.like(self.read)
        queued = Signal.like(self.read)
        m.d.sync += [
            self.occupancy.used_beats.eq(self.write - self.tail),
            self.occupancy.used_frames.eq(window.written - window.oldest),
            outstanding.eq(self.read - self.tail),
            queued.eq(self.write - self.read),
            window.bytes_ok.eq(outstanding < in_beats(self.settings.outstanding_bytes_max)),
            self.occupancy.queue_ok.eq(queued <= in_beats(self.settings.queue_bytes_max)),
        ]
        occupancy, frames = self.occupancy, 1 << depth_bits(config)
        invariant(m, occupancy.used_beats <= self.beats, "no beat is overwritten: {}", occupancy.used_beats)
        invariant(m, occupancy.used_frames <= frames, "no frame is overwritten: {}", occupancy.used_frames)
        invariant(m, ~self.head.take | self.head.beat.valid, "a beat is taken only once it has been fetched")
        return m

    def _store(self, m: Module, payload: DataRam, sidebands: Ram, starts: Ram) -> None:
        config, window, tx = self.config, self.window, self.tx
        refused = Signal()
        storing = Signal()
        m.d.comb += refused.eq(self.occupancy.refuse.bit_select(tx.vc, 1) | window.purging)
        m.d.comb += storing.eq(tx.valid & Mux(tx.first, ~refused, window.writing))
        m.d.comb += self.occupancy.pushed.eq(tx.valid)
        m.d.sync += window.refused.eq(tx.valid & tx.first & refused)

        # A frame that needs padding ends in its first cell, so `beat_in_cell` is enough to find one.
        beat_in_cell = Signal(range(config.cell_beats))
        past_first_cell = Signal()
        least_empty = self.min_beats * config.beat_bytes - MIN_DATA_BYTES
        short = (beat_in_cell < self.min_beats - 1) | (
            (beat_in_cell == self.min_beats - 1) & (tx.empty > least_empty)
        )
        sideband = Signal(self.sideband_layout)
        lanes = Signal(config.beat_bytes)
        every_lane = Const((1 << config.beat_bytes) - 1, config.beat_bytes)
        m.d.comb += [
            lanes.eq(Mux(tx.last, every_lane >> tx.empty, every_lane)),
            sideband.empty.eq(Mux(tx.last, Mux(short & ~past_first_cell, least_empty, tx.empty), 0)),
            sideband.last.eq(tx.last),
            sideband.vc.eq(tx.vc),
            sideband.bad.eq(tx.last & tx.bad),
            payload.write(self.write, tx.data & bytes_of(lanes), storing),
            sidebands.write(self.write, sideband, storing),
            starts.write(window.written + 1, self.write + 1, storing & tx.last),
        ]

        m.d.sync += self.charge.eq(Mux(storing & (beat_in_cell == 0), Cat(~tx.vc, tx.vc), 0))
        with m.If(storing):
            m.d.sync += [
                self.write.eq(self.write + 1),
                window.writing.eq(~tx.last),
                beat_in_cell.eq(beat_in_cell + 1),
            ]
            with m.If(beat_in_cell.all()):
                m.d.sync += past_first_cell.eq(1)
            with m.If(tx.last):
                m.d.sync += [
                    self.committed.eq(self.write + 1),
                    window.written.eq(window.written + 1),
                    beat_in_cell.eq(0),
                    past_first_cell.eq(0),
                ]

    def _count_sent(self, m: Module) -> None:
        head, take = self.head.beat, self.head.take
        taken_of_cell = Signal(range(self.config.cell_beats))
        m.d.sync += self.sent.eq(Mux(take & (taken_of_cell == 0), Cat(~head.vc, head.vc), 0))
        with m.If(take):
            m.d.sync += taken_of_cell.eq(Mux(head.last, 0, taken_of_cell + 1))

    def _free(self, m: Module, starts: Ram) -> Any:
        """Move the tail to the oldest frame. Return a flag that is high until a rewind can use it."""
        window = self.window
        previous_oldest = Signal.like(window.oldest)
        looked_up = Signal()
        m.d.comb += starts.read(window.oldest, window.oldest != previous_oldest)
        m.d.sync += [previous_oldest.eq(window.oldest), looked_up.eq(starts.read_enable)]
        with m.If(looked_up):
            m.d.sync += self.tail.eq(starts.read_data)
        settling = Signal(2)
        m.d.sync += settling.eq(Cat(window.rewind, window.rewind | settling[0]))
        return window.rewind | settling[1]

    def _fetch(self, m: Module, payload: DataRam, sidebands: Ram, rewinding: Any) -> None:
        """Two stages that stall together: the RAMs' outputs, then `head`."""
        head = self.head.beat
        fetched = Signal()
        beat = Signal(self.config.width, reset_less=True)
        sideband = Signal(self.sideband_layout)
        valid = Signal()
        beats_taken = Signal(self.min_beats - 1)  # of this frame, as a thermometer code
        long_enough = beats_taken[-1] if len(beats_taken) else Const(1)
        m.d.comb += [
            head.valid.eq(valid),
            head.data.eq(beat),
            head.empty.eq(sideband.empty),
            head.last.eq(sideband.last & long_enough),
            head.vc.eq(sideband.vc),
            head.bad.eq(sideband.bad),
        ]

        advance = Signal()
        stored = Signal()
        padding = self.head.take & sideband.last & ~long_enough
        m.d.comb += [
            advance.eq(~valid | (self.head.take & (~sideband.last | long_enough))),
            stored.eq(self.read != (self.write if self.contiguous else self.committed)),
            payload.read(self.read, advance & stored),
            sidebands.read(self.read, advance & stored),
        ]
        with m.If(self.head.take):
            m.d.sync += beats_taken.eq(Mux(head.last, 0, Cat(1, beats_taken)))

        damaged = Signal()
        if self.config.ecc:
            was_damaged = Signal()
            m.d.comb += damaged.eq(payload.ecc.failed | was_damaged)
            m.d.sync += was_damaged.eq(damaged & ~advance)
        with m.If(advance):
            m.d.sync += [fetched.eq(stored), valid.eq(fetched), beat.eq(payload.read_data)]
            with m.If(stored):
                m.d.sync += self.read.eq(self.read + 1)
            with m.If(fetched):
                m.d.sync += sideband.eq(sidebands.read_data)
        # Unused bytes must stay zero for the FCS, so a damaged beat is wiped.
        with m.If(padding | (advance & damaged)):
            m.d.sync += beat.eq(0)
        with m.If(rewinding):
            m.d.sync += [self.read.eq(self.tail), fetched.eq(0), valid.eq(0)]
        if self.config.ecc:
            frame_damaged = Signal()
            m.d.comb += head.bad.eq(sideband.bad | frame_damaged)
            with m.If(advance):
                m.d.sync += frame_damaged.eq(damaged | (frame_damaged & valid & ~sideband.last))
