"""A test of one's own. Run it with `upn regress --module examples/my_tests.py --test ping_pong`."""

from upn512.verif.agents.ports import Transmit
from upn512.verif.benches.switch import BENCH, SwitchEnv


@BENCH.test()
async def ping_pong(env: SwitchEnv) -> None:
    """Two ports exchange frames over noisy links, and each link counts what it accepted."""
    await env.bring_up([0, 1])
    env.links.ends[0].tamper = env.links.lossy(0.2)
    env.scoreboard.timed = False
    await env.send(Transmit(port, env.frames.plain(port, 1 - port, 64)) for port in (0, 1, 0, 1))
    env.compare("frames accepted", 2, await env.bus.read("rx_frames", port=0), port=0)
    env.cover("mine.ping_pong")
