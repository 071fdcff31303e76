"""Every port sending at once. `upn bench speed` times this test."""

import random
import time

from upn512.protocol import SwitchConfig
from upn512.verif.agents.ports import Transmit
from upn512.verif.sequences.frames import Frames

from .environment import BENCH, SwitchEnv

CPU_SECONDS = "cpu_seconds"
_FRAMES_EACH = 40
_FRAME_BYTES = 1020


def ring_traffic(config: SwitchConfig, rng: random.Random) -> list[Transmit]:
    """Long frames from each port to the next."""
    frames = Frames(config, rng)
    length = min(_FRAME_BYTES, frames.longest)
    ports = [port for _ in range(_FRAMES_EACH) for port in range(config.ports)]
    return [Transmit(port, frames.plain(port, (port + 1) % config.ports, length)) for port in ports]


@BENCH.test()
async def line_rate(env: SwitchEnv) -> None:
    """With LLR and credits on, every port streams frames to its neighbour, and all arrive in order."""
    await env.bring_up()
    traffic = ring_traffic(env.config, random.Random(0))
    began = time.process_time()
    await env.send(traffic)
    env.context.figures[CPU_SECONDS] = round(time.process_time() - began, 4)
