"""The whole switch as a leaf or as a spine. The bench plays its xPUs and the rest of the fabric."""

from collections.abc import Iterator, Sequence
from typing import Any

from upn512.model.portsets import set_of
from upn512.protocol.events import REPLY_ROUTE_EVENTS
from upn512.protocol.registers import port_registers
from upn512.protocol.shim import TO_GROUP, Kind
from upn512.protocol.tiers import Role
from upn512.verif.agents.ports import Transmit
from upn512.verif.sequences.frames import with_fields

from .environment import BENCH, SwitchEnv

VARIANTS = ("tiers", "tiers_tiled")
_LEAF = 1


async def become_leaf(env: SwitchEnv, members: Sequence[int], *, spray: bool = False) -> int:
    """Be leaf 1, with a group on every port. Returns the group."""
    edges = env.config.edge_ports
    env.predicted += ("drop_route", *REPLY_ROUTE_EVENTS)
    await env.bring_up()
    await env.bus.write_each(env.ports, leaf=_LEAF, spray=spray, role=Role.UPLINK, compute_enable=1)
    await env.bus.write_each(range(edges), role=Role.EDGE)
    group = env.random.getrandbits(16)
    await env.bus.stage(members=set_of(members))
    await env.bus.write_each(env.ports, group_bind=group)
    return group


async def command(env: SwitchEnv, name: str, **fields: int) -> None:
    await env.bus.write_each(env.ports, **{name: port_registers(env.config)[name].pack(**fields)})


def any_frames(env: SwitchEnv, group: int, count: int) -> Iterator[Transmit]:
    """Frames of every kind on every port. Some are forged, and some of a kind that only trunks may carry."""
    config, random, frames = env.config, env.random, env.frames
    xpus = range(config.xpus)
    for port in random.choices(env.ports, k=count):
        rules = env.model.ports[port].rules
        source = random.randrange(config.xpus + 1) if rules.trunk or random.random() < 0.1 else rules.port
        target, number = random.randrange(config.xpus + 1), group ^ (random.random() < 0.1)
        signature = frames.signature(group=number, destination=random.choice([TO_GROUP, *xpus]))
        push = frames.computation(Kind.PUSH, source, target, **signature)
        reply = with_fields(push, kind=random.choice(list(Kind)[4:]))
        frame = random.choice(
            [
                frames.plain(source, target, priority=random.choice([None, 0, 7])),
                frames.multicast(source, number),
                frames.dispatch(source, number, frames.subset(xpus)[:3]),
                push,
                with_fields(push, kind=Kind.REQUEST),
                reply,
                frames.multicast(source, number)[:6] + reply[6:],
            ]
        )
        yield Transmit(port, frame, random.getrandbits(1))


@BENCH.test(variants=VARIANTS, leaves=3)
async def as_a_leaf(env: SwitchEnv) -> None:
    """A leaf checks its xPUs, trusts its trunks, and takes one uplink: hashed, in turn or planned."""
    config = env.config
    await env.send(item._replace(vc=0) for item in any_frames(env, 0, 10))
    group = await become_leaf(env, range(1, config.xpus))
    await env.send(any_frames(env, group, 120))
    await env.bus.write_each(range(config.edge_ports), spray=1, check_source=1)
    await command(env, "path_block", leaf=0, spine=0)
    await command(env, "plan_bind", target=config.xpus - 1, spine=1)
    await env.send(any_frames(env, group, 120))
    await command(env, "path_block", leaf=0, spine=1)
    await command(env, "plan_unbind", target=config.xpus - 1)
    await env.bus.stage(members=set_of(range(config.xpus - 1)))
    await env.bus.write_each(range(config.edge_ports), reach_load=1)
    await env.send(any_frames(env, group, 80))
    await command(env, "path_unblock", leaf=0, spine=0)
    await env.send(any_frames(env, group, 40))
    for name in ("drop_source", "drop_malformed", "drop_group", "drop_tenant", "drop_route"):
        env.within(name, 1, float("inf"), sum(env.model.counter(port, name) for port in env.ports))
    await env.audit()
    env.cover("W1.no_role", "W1.leaf", "W2.edge", "W2.trunk", "W3.leaf")


@BENCH.test(variants=VARIANTS, leaves=3)
async def as_a_spine(env: SwitchEnv) -> None:
    """A spine sends one copy to each other leaf that needs it, and its engines get nothing."""
    group = await become_leaf(env, range(1, env.config.xpus))
    await env.bus.write_each(env.ports, role=Role.UNUSED)
    await env.bus.write_each(range(env.config.leaves), role=Role.DOWNLINK)
    await env.send(any_frames(env, group, 250))
    env.compare(
        "frames at engines", 0, sum(env.model.counter(port, "reduce_drop_epoch") for port in env.ports)
    )
    await env.audit()
    env.cover("W1.spine", "W3.spine")


@BENCH.test(variants=VARIANTS, leaves=3)
async def replies_across_leaves(env: SwitchEnv) -> None:
    """An engine adds ranks of all leaves, and its replies go up once for the group or once for each rank."""
    config, random, frames = env.config, env.random, env.frames
    size, members = config.edge_ports, list(range(1, config.xpus))
    group, port = await become_leaf(env, members), size - 1
    owner, binding = _LEAF * size + port, await env.bind_slot([port], 0, group, members)
    env.scoreboard.timed = False

    async def send(kind: Kind, rank: int, **fields: Any) -> None:
        ingress = rank - _LEAF * size if rank // size == _LEAF else random.randrange(size, config.ports)
        frame = frames.computation(kind, rank, owner, **signature | fields)
        await env.send([Transmit(ingress, frame, int(kind == Kind.ANSWER))])

    for turn, destination in enumerate([TO_GROUP, members[0], owner, None, TO_GROUP, None, TO_GROUP]):
        if turn == 3:
            await env.bus.write("spray", 1, port)
        for spine in range(config.spines * (turn == 5)):
            await command(env, "path_block", leaf=0, spine=spine)
        generation = binding["generation"] + turn & 0xFFFFFFFF
        signature = frames.signature(**binding | {"generation": generation}, destination=destination or 0)
        ranks = random.sample(members, len(members))
        if destination is None:
            ranks = [members[0], *set(ranks[:3]) - {members[0]}]
            await send(Kind.REQUEST, owner, ports=tuple(ranks))
        for rank in [*ranks[:1], *ranks, members[0], members[-1], owner]:
            await send(Kind.ANSWER if destination is None else Kind.PUSH, rank)
    env.compare("generations", 7, env.model.counter(port, "reduce_completed"), port)
    env.within("replies without a route", 1, 99, env.model.counter(port, "reduce_drop_route"), port)
    await env.bus.check("missing", port)
    await env.audit()
    env.cover("W9.to_the_group", "W9.to_one_rank", "W10.stranded")
