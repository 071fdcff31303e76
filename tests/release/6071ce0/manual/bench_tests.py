"""Uses what docs/verification.md offers to a test of one's own."""

from upn512.verif.agents.ports import Transmit
from upn512.verif.benches.switch import BENCH, SwitchEnv


@BENCH.test(suite="switch", variants=("small",))
async def manual(env: SwitchEnv) -> None:
    """Every documented member of the environment works."""
    await env.reset()
    await env.bring_up(ports=[0, 1])
    await env.bus.write(name="check_source", value=1, port=0)
    await env.bus.check(name="check_source", port=0)
    env.add_noise(rate=0.001)
    env.scoreboard.timed = False
    await env.send([Transmit(0, env.frames.plain(0, 1, env.random.randrange(64, 128)))])
    await env.cycles(2)
    await env.until(lambda: env.links.ends[0].partner.ready, "the link")
    env.within("frames sent", 1, 9, await env.bus.read(name="tx_frames", port=1), port=1)
    env.cover("mine.manual")
