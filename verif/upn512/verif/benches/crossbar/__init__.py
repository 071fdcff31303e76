"""Tests of scheduling."""

from collections import Counter
from itertools import pairwise

from upn512.model.cycle import Room
from upn512.model.cycle.crossbar import STARVATION_LIMIT
from upn512.model.portsets import set_of
from upn512.rtl.crossbar.interface import MATCH_CYCLES
from upn512.verif.agents.crossbar import Parcel

from . import tiled
from .environment import BENCH, FLAT, CrossbarEnv

__all__ = ["BENCH", "tiled"]


def _any_parcel(env: CrossbarEnv) -> Parcel:
    random, shape = env.random, env.shape
    source, beats = random.choice(env.ports), random.choice([1, 2, 6, 7, 8, 9, random.randint(1, 20)])
    cos = {"vc": random.randrange(shape.vcs), "traffic_class": random.randrange(shape.classes)}
    if shape.multicast_sources and random.random() < 0.25:
        outputs = random.randrange(1, 1 << len(env.ports))
        return env.parcel(source, outputs, beats, multicast=random.randrange(shape.multicast_sources), **cos)
    return env.parcel(source, 1 << random.choice(env.ports), beats, **cos)


@BENCH.test()
async def random_traffic(env: CrossbarEnv) -> None:
    """Unicast and multicast of every VC and class, at light and heavy load, while outputs lose and
    regain room.
    """
    random, agent = env.random, env.agent
    agent.run_frames = 1, 4
    for load in (1, 6, 2, 0):
        for _ in range(20):
            await env.send(_any_parcel(env) for _ in range(random.randint(0, load) * len(env.ports) // 2))
            vcs, classes = random.getrandbits(env.shape.vcs), random.getrandbits(env.shape.classes)
            shut = Room(vcs, classes, random.getrandbits(env.shape.vcs) & ~vcs)
            agent.rooms[random.choice(env.ports)] = random.choice([shut, agent.open, agent.open])
            await env.cycles(random.randint(1, 25))
    agent.rooms = [agent.open for _ in env.ports]
    await env.drain()


@BENCH.test()
async def sparse_offers(env: CrossbarEnv) -> None:
    """Few frames at a time meet outputs in every state, so that each alone decides what its input does."""
    random, agent = env.random, env.agent
    for _ in range(150):
        for port in env.ports:
            vcs = random.getrandbits(env.shape.vcs)
            blocked = random.getrandbits(env.shape.vcs) & ~vcs
            agent.rooms[port] = Room(
                vcs, random.choice([-1, random.getrandbits(8)]) & agent.open.classes, blocked
            )
        await env.send(_any_parcel(env) for _ in range(len(env.ports)))
        await env.cycles(12)
        agent.rooms = [agent.open for _ in env.ports]
        await env.drain()


@BENCH.test(variants=("small", "tiny", "five", "six", "eight", "tiled"), least_ports=3)
async def fair_shares(env: CrossbarEnv) -> None:
    """Inputs 0, 1 and the last saturate one output, and each gets 100 of 300 frames, give or take one."""
    inputs, output = (0, 1, env.ports[-1]), env.random.choice(env.ports)
    await env.send(env.parcel(source, 1 << output, 1 + source % 8) for source in inputs for _ in range(104))
    await env.until(lambda: len(env.arrived[output]) >= 300, "300 frames")
    shares = Counter(parcel.source for _, parcel in env.arrived[output][:300])
    for source in inputs:
        env.within("share of 300 frames", 99, 101, shares[source], source)
    env.cover(f"X2.{env.config.ports}_ports")
    await env.drain()


@BENCH.test()
async def back_to_back(env: CrossbarEnv) -> None:
    """In a permutation, frames of at least a match's length follow each other without a gap."""
    targets = env.random.sample(env.ports, len(env.ports))
    lengths = [MATCH_CYCLES, MATCH_CYCLES, MATCH_CYCLES + 1, 20, MATCH_CYCLES]
    await env.send(
        env.parcel(source, 1 << targets[source], beats) for source in env.ports for beats in lengths
    )
    await env.drain()
    for port, arrived in enumerate(env.arrived):
        spacing = [later - earlier for (earlier, _), (later, _) in pairwise(arrived)]
        env.compare("cycles between frames", lengths[1:], spacing, port)
    env.cover("X1.no_gap")


@BENCH.test(least_ports=3)
async def stalled_output(env: CrossbarEnv) -> None:
    """A frame for an output, VC or class without room holds up no other frame of its input."""
    agent, top = env.agent, env.shape.classes - 1
    agent.rooms[0] = Room(0, agent.open.classes, blocked=agent.open.vcs)
    agent.rooms[1] = Room(0b10, agent.open.classes, blocked=0b01)
    agent.rooms[2] = Room(agent.open.vcs, 1 << top)
    await env.cycles(2 + 4 * env.tiled)
    held = [env.parcel(0, 0b001, 8), env.parcel(0, 0b010, 8), env.parcel(0, 0b001, 8, multicast=0)]
    held += [env.parcel(0, 0b100, 8)] * bool(top)
    passing = [env.parcel(0, 0b010, 8, vc=1) for _ in range(10)]
    passing += [env.parcel(0, 0b100, 8, traffic_class=top) for _ in range(10)]
    await env.send(held + passing)
    await env.cycles(8 * len(passing) + 20 + 20 * env.tiled)
    env.compare("frames past the stalled ones", [0, 10, 10], [len(arrived) for arrived in env.arrived[:3]])
    env.cover("X1.passes_a_stalled_queue", "X4.blocked_output_not_awaited")
    agent.rooms = [agent.open for _ in env.ports]
    await env.drain()


@BENCH.test()
async def multicast_stalls(env: CrossbarEnv) -> None:
    """Two inputs multicast long frames to the same two outputs, which stall in turn: each copy arrives
    once.
    """
    outputs, agent = (0, env.ports[-1]), env.agent
    await env.send(
        env.parcel(source, set_of(outputs), 30, multicast=0) for source in (0, 1) for _ in range(6)
    )
    for turn in range(12):
        agent.rooms[outputs[turn % 2]] = agent.open._replace(vcs=0)
        agent.rooms[outputs[1 - turn % 2]] = agent.open
        await env.cycles(env.random.randint(40, 70))
        if turn == 0:
            env.within("copies while the other output stalls", 1, 2, len(env.arrived[outputs[1]]), outputs[1])
    agent.rooms = [agent.open for _ in env.ports]
    await env.drain()
    env.compare("copies", [12, 12], [len(env.arrived[output]) for output in outputs])
    env.cover("X3.outputs_stall_in_turn")


@BENCH.test(variants=FLAT, least_ports=3, tile_ports=0)
async def nobody_starves(env: CrossbarEnv) -> None:
    """A frame whose output is taken whenever its input is free still leaves, long before the traffic ends."""
    floods = 2 * STARVATION_LIMIT + 16
    victims: list[dict[str, int]] = [{}, {"vc": 1}, {"multicast": 1}] if env.forwarding else [{}]
    for fields in victims:
        await env.reset()
        # Two streams of equal frames, half a frame apart, so that input 0 and output 2 are never free
        # together.
        await env.send(env.parcel(0, 0b010, 12) for _ in range(floods))
        await env.cycles(6)
        await env.send(env.parcel(1, 0b100, 12) for _ in range(floods))
        await env.cycles(24)
        victim = env.parcel(0, 0b100, 12, **fields)
        await env.send([victim])
        await env.until(
            lambda: any(parcel.source == 0 for _, parcel in env.arrived[2]), "the passed-over frame"
        )
        env.within(
            "frames that passed it", 4, (8 if fields else STARVATION_LIMIT) + 8, len(env.arrived[1]), 0
        )
    await env.reset()


@BENCH.test(variants=("small", "tiled"), least_ports=4, traffic_classes=2)
async def classes_take_turns(env: CrossbarEnv) -> None:
    """One input of class 1 gets half of an output from three of class 0, which share the rest evenly."""
    counts = {0: 24, 1: 24, 2: 24, 3: 64}
    await env.send(
        env.parcel(source, 0b1, 8, traffic_class=source // 3)
        for source, count in counts.items()
        for _ in range(count)
    )
    await env.drain()
    shares = Counter(parcel.source for _, parcel in env.arrived[0][:120])
    for source, share in enumerate((20, 20, 20, 60)):
        env.within("share of 120 frames", share - 1, share + 1, shares[source], source)
    env.cover(f"X2.classes.{env.role}")


@BENCH.test(variants=("small", "tiled"), least_ports=4, traffic_classes=2)
async def higher_class_first(env: CrossbarEnv) -> None:
    """A frame of class 1 passes its input's backlog, even if its output is never free when the input is."""
    beats = 20
    for fields in [{}, {"vc": 1}, {"multicast": 1}] if env.forwarding else [{}]:
        for phase in (1, 7, 13):
            await env.reset()
            await env.send(env.parcel(0, 1 << output, beats) for output in (0, 1, 3) * 4)
            await env.cycles(phase)
            await env.send(env.parcel(1, 0b100, beats) for _ in range(12))
            await env.cycles(2 * beats + env.random.randrange(beats))
            sent = env.cycle
            await env.send([env.parcel(0, 0b100, 1, traffic_class=1, **fields)])
            await env.drain()
            (left,) = [cycle for cycle, parcel in env.arrived[2] if parcel.traffic_class]
            # It waits for the frame on its input, and then for the one on its output.
            env.within("cycles until it leaves", 1, 2 * beats + 2 * MATCH_CYCLES, left - sent, 0)
    env.cover(f"X7.passes_a_backlog.{env.role}")


@BENCH.test(variants=("small", "tiled"), least_ports=3, traffic_classes=2)
async def lower_class_moves(env: CrossbarEnv) -> None:
    """Class 0 is not held up by a blocked frame of class 1, nor starved by a flood of them."""
    agent = env.agent
    agent.rooms[1] = Room(0, agent.open.classes, blocked=agent.open.vcs)
    await env.cycles(2)
    await env.send([env.parcel(0, 0b010, 8, traffic_class=1), *(env.parcel(0, 0b100, 8) for _ in range(5))])
    await env.cycles(5 * 8 + 20)
    env.compare("frames past the blocked one", 5, len(env.arrived[2]), 0)
    await env.reset()
    await env.send(env.parcel(0, 0b010, 8, traffic_class=1) for _ in range(3 * STARVATION_LIMIT))
    await env.send([env.parcel(0, 0b100, 8)])
    await env.until(lambda: env.arrived[2], "the frame of class 0")
    env.within("frames that passed it", 4, 12, len(env.arrived[1]), 0)
    await env.reset()
    env.cover(f"X7.lower_class_moves.{env.role}")


@BENCH.test(variants=("tiled",), tile_ports=2)
async def tiled_traffic(env: CrossbarEnv) -> None:
    """The two tests with random traffic, on tiles."""
    await random_traffic(env)
    await sparse_offers(env)
