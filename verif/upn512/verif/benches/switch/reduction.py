"""Reductions through the whole switch."""

from upn512.protocol.link import wire_cycles
from upn512.protocol.shim import FIELDS, TO_GROUP, Kind
from upn512.verif.agents.ports import Transmit
from upn512.verif.scoreboards.switch import REPLY_CYCLES
from upn512.verif.sequences.collectives import SlotRun
from upn512.verif.sequences.slots import MISMATCHING, SlotTraffic

from .environment import BENCH, SwitchEnv
from .forwarding import mixed_traffic
from .smoke import SHAPES


async def every_slot(env: SwitchEnv, rounds: int) -> tuple[int, list[SlotRun]]:
    """A group of all ports, and hosts for up to three slots on each. Some push and some pull."""
    group, runs = await env.make_group(env.ports), []
    for slot in sorted({0, env.config.slots // 2, env.config.slots - 1}):
        binding = await env.bind_slot(env.ports, slot, group, env.ports)
        runs += [
            SlotRun(env.frames, owner, env.ports, rounds, pull=(owner + slot) % 3 == 0, **binding)
            for owner in env.ports
        ]
    return group, runs


@BENCH.test(variants=(*SHAPES, "wide"))
async def all_engines(env: SwitchEnv) -> None:
    """Every engine reduces at once, beside other traffic and across the wrap of the generation."""
    await env.bring_up()
    group, runs = await every_slot(env, 6)
    await env.links.play(mixed_traffic(env, group, 30))
    await env.run_slots(runs)
    await env.audit()
    env.cover("H1.pushes_follow_results", "H3.every_pull_answered")


@BENCH.test(variants=SHAPES)
async def all_engines_with_noise(env: SwitchEnv) -> None:
    """The same while links lose and corrupt, and ports withhold credits."""
    await env.bring_up()
    _, runs = await every_slot(env, 4)
    env.add_noise(0.1)
    running = env.beside(env.run_slots(runs))
    while not running.done():
        partner, vc = env.random.choice(env.links.ends).partner, env.random.getrandbits(1)
        partner.hold[vc] = True
        await env.cycles(env.random.randint(50, 400))
        partner.release(vc)
    env.add_noise(0)
    await env.audit()


@BENCH.test(variants=("small", "six"), least_ports=4, slots=2, traffic_classes=2)
async def priority_reduction(env: SwitchEnv) -> None:
    """A PUSH of class 1 passes the full queues of class 0 on the way to its engine; one of class 0 waits."""
    await env.bring_up()
    config, frames, scoreboard = env.config, env.frames, env.scoreboard
    group = await env.make_group(env.ports)
    binding = await env.bind_slot([0], 0, group, [0])
    scoreboard.timed = False

    def push(rank: int, **fields: int) -> Transmit:
        fields = frames.signature(destination=TO_GROUP, length=config.slot_bytes, **binding | fields)
        return Transmit(rank, frames.computation(Kind.PUSH, rank, 0, carrier=b"", **fields))

    # The bulk is for an unbound slot, so the engine takes it and drops it.
    bulk = [[push(rank, slot=1, priority=0) for _ in range(4 * config.credits)] for rank in env.ports]
    delays = []
    for priority in (0, 1):
        binding["generation"] += priority
        bulk[0].insert(3 * config.credits, push(0, priority=priority))
        await env.send(item for items in bulk for item in items)
        del bulk[0][3 * config.credits]
        result = scoreboard.delivered[0][priority]
        delays.append(result.left - result.stored)
    frame = int(wire_cycles(config, len(bulk[0][0].data)))
    env.context.figures |= {"class_0_cycles": delays[0], "class_1_cycles": delays[1]}
    env.within("cycles to the result in class 1", 1, REPLY_CYCLES + 2 * frame, delays[1], 0)
    env.within("cycles to the result in class 0", 2 * delays[1], float("inf"), delays[0], 0)
    env.cover("X7.whole_switch")
    # The bulk causes no frame, so `send` has not waited for what is still in the buffers.
    await env.cycles(config.ports * config.buffer_bytes // config.beat_bytes)


@BENCH.test(variants=SHAPES, least_ports=3)
async def slot_rules(env: SwitchEnv) -> None:
    """Repeats, strays and quarrels get the model's replies, counters, status and interrupt causes."""
    await env.bring_up()
    group = await env.make_group(env.ports)
    owner, _, *others = env.random.sample(env.ports, env.config.ports)
    for _ in range(3):
        await env.bind_slot([owner], env.config.slots - 1, group, others)
        for rank, frame in SlotTraffic(env.frames, env.model.ports[owner].engine).sequence(18, MISMATCHING):
            await env.send([Transmit(rank, frame, int(FIELDS["kind"].read(frame) == Kind.ANSWER))])
        for name in ("slots_bound", "slots_busy", "missing", "irq_cause"):
            await env.bus.check(name, owner)
    await env.bus.write("slot_unbind", env.config.slots - 1 << 16, owner)
    await env.send([Transmit(rank, frame)])
    await env.bus.check("slots_bound", owner)
    await env.audit()
