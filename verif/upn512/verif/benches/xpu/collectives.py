"""Collectives, with the design as one rank among golden ones."""

import numpy as np

from upn512.engine.faults import PlaneDown
from upn512.host.api import Group
from upn512.host.collectives.call import Algo, Call, Collective
from upn512.host.collectives.reference import reference
from upn512.numerics import random_tensor
from upn512.protocol import DType, Op

from .bench import fails, noise, test
from .environment import OWN, XpuEnv, label, losing


def run_collective(env: XpuEnv, group: Group, kind: Collective, elements: int, **options: object) -> None:
    call = Call(kind, dtype=DType.INT32, priority=env.random.randrange(8))._replace(**options)  # type: ignore[arg-type]
    call = call.of(call.dtype, elements)
    inputs = random_tensor((len(group), elements), call.dtype, env.random.getrandbits(16))
    outputs = group.start(call, inputs, None).wait()
    if kind is not Collective.BARRIER:
        env.compare(f"the outputs of {call}", reference(call, inputs).tobytes(), outputs.tobytes())
    env.cover(f"U{10 if kind.reduces else 11}.{kind}")


@test(suite="blocks")
def reductions(env: XpuEnv) -> None:
    """Each reduction is one descriptor and one doorbell, whatever its length, root and operation."""
    group = env.group([2, OWN, 0], number=env.random.getrandbits(16))
    cases = [(Collective.ALL_REDUCE, 1001, 0), (Collective.REDUCE, 150, 1), (Collective.REDUCE, 3, 2)]
    cases += [(Collective.REDUCE_SCATTER, 3 * 171, 0), (Collective.ALL_REDUCE, 0, 0)]
    for kind, elements, root in cases:
        run_collective(env, group, kind, elements, root=root, op=env.random.choice([Op.SUM, Op.MIN, Op.MAX]))
    env.expect_counts(doorbells=len(cases), retries=0, probes=0, strays=0, drop_tx=0, memory_errors=0)


@test(variants=("xpu_wide",), mixed_precision=True)
def wider_results(env: XpuEnv) -> None:
    """A wider result lands at twice its operands' offset."""
    group = env.group([OWN, 3, 0])
    for kind in (Collective.ALL_REDUCE, Collective.REDUCE_SCATTER):
        run_collective(env, group, kind, 3 * 701, dtype=DType.FP8E4M3, out_dtype=DType.BF16, op=Op.AVG)
    env.cover("U10.wider")


@test()
def gathers(env: XpuEnv) -> None:
    """All-gather, broadcast and barrier are one descriptor each. A lost multicast is repaired by unicast."""
    group = env.group([OWN, 2, 0], number=env.random.getrandbits(16))
    cases = [(Collective.ALL_GATHER, 401, 0), (Collective.BROADCAST, 333, 0), (Collective.BROADCAST, 333, 1)]
    for kind, elements, root in [*cases, (Collective.BARRIER, 0, 0)]:
        run_collective(env, group, kind, elements, root=root)
    env.expect_counts(doorbells=4, retries=0)
    env.outward = losing("DATA")
    run_collective(env, group, Collective.ALL_GATHER, 300)
    env.expect_counts(retries=2)
    env.cover("U15.multicast_repair")


@test()
def groups_side_by_side(env: XpuEnv) -> None:
    """A context that waits for a late rank holds up no other."""
    late, prompt = env.group([0, OWN], 1, number=4), env.group([OWN, 2], 1, number=7)
    data = random_tensor((2, 700), DType.INT32, 1)
    waiting = late.ranks[1].all_reduce(data[1])
    run_collective(env, prompt, Collective.ALL_REDUCE, 900)
    run_collective(env, prompt, Collective.ALL_GATHER, 200, algo=Algo.RING)
    env.pause(2 * env.hosts.setup.hardware_slot_retry + 500)
    since = len(env.sent)
    env.pause(env.hosts.setup.hardware_slot_retry + 100)
    repeats = [len(each.data) for _, each in env.sent[since:] if label(each.data) == "slot_PUSH"]
    env.within("the longest repeat to a slot that has the operand", 60, 68, max(repeats))
    env.compare(
        "the sums",
        [data.sum(0, np.int32).tolist()] * 2,
        [each.tolist() for each in env.wait(late.ranks[0].all_reduce(data[0]), waiting)],
    )
    env.cover("U10.contexts", "U16.without_operand")


@test()
def lost_chunks(env: XpuEnv) -> None:
    """A lost contribution or result is repeated, and a doubled result is taken once."""
    group = env.group([0, OWN, 2])
    for way, chosen in (
        ("outward", losing("slot_PUSH")),
        ("inward", losing("slot_RESULT")),
        ("inward", losing("slot_RESULT", 9, 2)),
    ):
        setattr(env, way, chosen)
        run_collective(env, group, Collective.ALL_REDUCE, 1100)
    env.cover("U16.repeat")


@test()
def new_binding(env: XpuEnv) -> None:
    """After a lost plane the context is stopped, and goes on with the chunks that any rank lacks."""
    group = env.group([0, OWN, 2])
    env.loop.call_later(900, lambda: env.fabric.inject(PlaneDown(1)))
    run_collective(env, group, Collective.REDUCE_SCATTER, 3 * 1500)
    run_collective(env, group, Collective.ALL_GATHER, 100)
    data = random_tensor((3, 40), DType.INT32, 2)
    for handle in [
        rank.all_reduce(row[: 40 - (rank is group.ranks[1])])
        for rank, row in zip(group.ranks, data, strict=True)
    ]:
        fails(env, handle, "39 int32")
    run_collective(env, group, Collective.ALL_REDUCE, 40)
    env.cover("U17.stop")


@test()
def dispatch_and_combine(env: XpuEnv) -> None:
    """Tokens take the counter's places whichever piece comes first, and pulls are answered."""
    group = env.group([2, 0, OWN], number=env.random.getrandbits(16))
    for algo, count, width in (("switch", 4, 330), ("switch", 18, 2), ("direct", 3, 200)):
        tokens = [noise(env, count * width * 4).view(np.int32).reshape(count, width) for _ in range(3)]
        ranks = [
            [env.random.sample(range(3), env.random.randint(0, 3)) for _ in range(count)] for _ in range(3)
        ]
        env.inward = losing("DATA", 1) if count == 4 else env.inward
        dispatched = group.dispatch(tokens, ranks, algo=algo).wait()
        for rank, got in enumerate(dispatched):
            wanted = {
                (source, row) for source in range(3) for row in range(count) if rank in ranks[source][row]
            }
            env.compare("the tokens' origins", sorted(wanted), sorted(got.origins))
            env.compare("the tokens", [tokens[a][b].tolist() for a, b in got.origins], got.tokens.tolist())
        sums = group.combine(dispatched, [got.tokens for got in dispatched], algo=algo).wait()
        expected = [
            own * np.array([len(each) for each in lists], np.int32)[:, None]
            for own, lists in zip(tokens, ranks, strict=True)
        ]
        env.compare("the sums", [each.tolist() for each in expected], [each.tolist() for each in sums])
    run_collective(env, group, Collective.ALL_REDUCE, 500, algo=Algo.PULL)
    env.cover("U12.placed", "U12.out_of_order", "U13.listed", "U13.whole_group", "U13.answered")
