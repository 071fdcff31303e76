"""The link block on its own, between cocotbext-axi's streams and the Python partner."""

import itertools
import logging

from cocotbext.axi import AxiStreamBus, AxiStreamFrame, AxiStreamMonitor, AxiStreamSource

from upn512.protocol.config import VCS
from upn512.protocol.ethernet import pad
from upn512.rtl.link import StreamLink
from upn512.verif.agents.ports import Transmit
from upn512.verif.kit.bench import Bench
from upn512.verif.kit.pins import Pin
from upn512.verif.scoreboards.in_order import Carried

from .link.environment import WireEnv

_VC, _BAD, _CHARGED = 1, 2, 4


class StreamEnv(WireEnv):
    """Gives each frame's credits back as soon as it has come."""

    def build_phase(self) -> None:
        super().build_phase()
        self._returns = [Pin(self.dut, f"credit_return_{vc}") for vc in range(VCS)]
        for pin in (*self._returns, Pin(self.dut, "s_axis_tvalid")):
            pin.drive(0)

    async def start(self) -> None:
        await self.reset()
        logging.getLogger(f"cocotb.{self.dut._name}").setLevel(logging.WARNING)
        self.source = AxiStreamSource(AxiStreamBus.from_prefix(self.dut, "s_axis"), self.dut.clk)
        self._monitor = AxiStreamMonitor(AxiStreamBus.from_prefix(self.dut, "m_axis"), self.dut.clk)

    def push(self, frame: bytes, vc: int, *, poisoned: bool = False) -> None:
        """Offer a frame of any length. One that is too long must leave poisoned."""
        self.source.send_nowait(AxiStreamFrame(frame, tuser=vc | poisoned << 1))
        poisoned |= len(frame) > self.frames.longest
        self.outward.expect(Carried(b"" if poisoned else pad(frame), vc, poisoned))

    def drive(self) -> None:
        cells = [0] * VCS
        if not self._monitor.empty():
            frame = self._monitor.recv_nowait(compact=False)
            data, user = bytes(itertools.compress(frame.tdata, frame.tkeep)), frame.tuser[-1]
            cells[user & _VC] = self.config.cells(len(data)) if user & _CHARGED else 0
            if not user & _BAD:
                self.inward.check(Carried(data, user & _VC))
        for pin, count in zip(self._returns, cells, strict=True):
            pin.drive(count)


BENCH = Bench("stream_link", StreamLink, StreamEnv, ("small", "five", "packed"))


@BENCH.test()
async def paused_streams(env: StreamEnv) -> None:
    """Over a noisy link, frames from a source that pauses arrive whole: short ones padded, giants
    poisoned.
    """
    random, frames = env.random, env.frames
    await env.bring_up()
    env.end.tamper = env.partner.tamper_rx = env.links.lossy(0.1)
    env.source.set_pause_generator(itertools.cycle([random.random() < 0.3 for _ in range(97)]))
    for length in random.sample([1, 14, 59, frames.longest + 1, 3 * frames.longest, *[None] * 25], 30):
        env.push(frames.plain(0, 1, length), random.getrandbits(1), poisoned=random.random() < 0.1)
    await env.links.play(Transmit(0, frames.plain(1, 0), random.getrandbits(1)) for _ in range(40))
    await env.drain(50_000)
    env.cover("link.axi_stream.padded", "link.axi_stream.giant")


@BENCH.test()
async def null_bytes(env: StreamEnv) -> None:
    """A null byte anywhere but behind the data of a last beat poisons its frame, and no other."""
    size = env.config.beat_bytes
    length = 64 + 2 * size
    half_a_beat, scattered = range(size // 2, size), range(length - size + 2, length - size + 4)
    for nulls in (
        half_a_beat,
        scattered,
        range(length - size, length),
        *([place] for place in range(length - 1)),
    ):
        keep = [int(place not in nulls) for place in range(length)]
        env.source.send_nowait(AxiStreamFrame(env.random.randbytes(length), tkeep=keep, tuser=0))
        env.outward.expect(Carried(b"", 0, poisoned=True))
        env.push(env.frames.plain(0, 1), 0)
    await env.drain(50_000)
    env.cover("link.axi_stream.null_bytes")
