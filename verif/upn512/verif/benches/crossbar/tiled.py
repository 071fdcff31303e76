"""Tests of what only a tiled crossbar does."""

from collections import Counter
from itertools import pairwise

from upn512.model.cycle.crossbar import STARVATION_LIMIT
from upn512.rtl.crossbar.tiled.layouts import LATENCY

from .environment import BENCH, CrossbarEnv

tiled_test = BENCH.test(variants=("tiled",), least_ports=4, tile_ports=2)


@tiled_test
async def every_pair(env: CrossbarEnv) -> None:
    """From any input to any output of an idle crossbar, a frame takes the same number of cycles."""
    await env.cycles(5)
    for source in env.ports:
        for output in env.ports:
            await env.send([env.parcel(source, 1 << output, 1)])
            await env.until(lambda: any(any(offer.waiting) for offer in env.agent.offers), "a frame to wait")
            shown = env.cycle
            await env.drain()
            env.compare("cycles until it leaves", LATENCY, env.arrived[output][-1][0] - shown, output)
    env.cover(f"X9.every_pair.{env.role}")


@tiled_test
async def two_at_a_time(env: CrossbarEnv) -> None:
    """Two of three inputs send to one output together, and the third follows."""
    beats, output = 40, env.ports[-1]
    await env.send(env.parcel(source, 1 << output, beats) for source in (0, 1, 3))
    await env.drain()
    first, second, third = (cycle for cycle, _ in env.arrived[output])
    env.compare("cycles between the first two", 8, second - first, output)
    env.within("cycles until the third", beats, beats + 8, third - first, output)
    env.cover(f"X10.two_paths.{env.role}")


@tiled_test
async def losers_keep_their_turn(env: CrossbarEnv) -> None:
    """Whatever their frames' length and whenever they begin, all inputs get one output equally often."""
    for beats in (1, 8, 9, 12, 15, 16, 17, 23):
        await env.reset()
        for source in env.random.sample(env.ports, len(env.ports)):
            await env.send(env.parcel(source, 0b10, beats) for _ in range(16))
            await env.cycles(env.random.randint(1, 4))
        await env.until(lambda: len(env.arrived[1]) >= 12 * len(env.ports), "twelve rounds")
        shares = Counter(parcel.source for _, parcel in env.arrived[1][2 * len(env.ports) :])
        for source in env.ports:
            env.within(f"share of ten rounds of {beats} beats", 9, 11, shares[source], source)
    await env.reset()
    env.cover(f"X11.in_turn.{env.role}")


@tiled_test
async def runs_follow_without_a_gap(env: CrossbarEnv) -> None:
    """Short frames under one grant cross back to back, and so do runs that end in a long frame."""
    env.agent.run_frames, env.agent.run_gaps = (4, 4), False
    lengths = [2, 1, 3, 7] * 6
    await env.send(env.parcel(0, 1 << env.ports[-1], beats) for beats in lengths)
    await env.drain()
    spacing = [later - earlier for (earlier, _), (later, _) in pairwise(env.arrived[-1])]
    env.compare("cycles between frames", lengths[1:], spacing)
    env.cover("X12.runs")


@tiled_test
async def starved_input_goes_first(env: CrossbarEnv) -> None:
    """A frame whose output is closed whenever its input is free leaves long before the traffic ends."""
    floods, output = 3 * STARVATION_LIMIT, env.ports[-1]
    victims: list[dict[str, int]] = [{}, {"vc": 1}, {"multicast": 1}] if env.forwarding else [{}]
    for fields in victims:
        await env.reset()
        await env.send(env.parcel(0, 0b1, 24) for _ in range(floods))
        # The output has room only while input 0 is in the middle of a frame.
        env.agent.rooms[output] = shut = env.agent.open._replace(vcs=0)
        await env.cycles(30)
        await env.send([env.parcel(0, 1 << output, 1, **fields)])
        while not env.arrived[output]:
            await env.until(lambda: env.agent.turns[0].start or env.model.inputs[0].guard.urgent, "its turn")
            env.agent.rooms[output] = env.agent.open
            await env.cycles(6)
            env.agent.rooms[output] = shut
            await env.cycles(6)
        env.within(
            "frames that passed it", 4, (8 if fields else STARVATION_LIMIT) + 8, len(env.arrived[0]), 0
        )
    await env.reset()
