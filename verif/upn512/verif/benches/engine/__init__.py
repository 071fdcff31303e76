"""Tests of the slot rules."""

from itertools import cycle, permutations, product

from upn512.protocol import DType, Op
from upn512.protocol.config import MAX_PAYLOAD_OFFSET
from upn512.protocol.ethernet import MIN_LENGTH
from upn512.protocol.operands import widen_code
from upn512.protocol.shim import HEADER_BYTES, TO_GROUP, Computation, Kind, payload_offset, signature_fields
from upn512.verif.sequences.slots import ADVANCING, GENERATIONS, MISMATCHING, REPEATING, RETRYING

from .environment import BENCH, EngineEnv

__all__ = ["BENCH"]


def _decoded(env: EngineEnv, kind: Kind) -> list[Computation]:
    replies = (Computation.decode(sent.frame.data, env.ethertype) for sent in env.replies)
    return [reply for reply in replies if reply.kind == kind]


async def _next_reply(env: EngineEnv, count: int) -> None:
    await env.until(lambda: len(env.replies) > count, "a reply to pass the stalled one")


def _some_ports_shut(env: EngineEnv) -> None:
    env.taker.open = [
        env.random.choice([-1, -1, 0, env.random.getrandbits(env.config.ports)]) for _ in range(2)
    ]
    env.taker.idle = env.random.random() < 0.7


@BENCH.test()
async def every_type(env: EngineEnv) -> None:
    """Pushes and pulls of every type and operation, back to back, give the exact result."""
    await env.bind(0, range(env.config.ports))
    for dtype in env.config.dtypes:
        for op in env.config.ops(dtype):
            length = dtype.itemsize * env.random.randint(1, env.config.slot_bytes // dtype.itemsize)
            await env.send(env.traffic(dtype=dtype, op=op, length=length, pull=False).generation(0), gaps=[0])
            await env.drain()


@BENCH.test(variants=("mixed", "mixed_ecc"), mixed_precision=True)
async def means_and_wider_results(env: EngineEnv) -> None:
    """In all slots at once, a mean divides by the ranks that were added, and a wider result leaves whole."""
    config, slots = env.config, range(env.config.slots)
    floats = [dtype for dtype in config.dtypes if dtype.format]
    for dtype, pull in product(floats, (False, True)):
        for widen in (0, *map(widen_code, dtype.wider)):
            for slot in slots:
                await env.bind(slot, env.random.choice([None, range(config.ports)]))
            traffic = env.traffic(dtype=dtype, op=Op.AVG, widen=widen, pull=pull, destination=TO_GROUP)
            await env.send(traffic.sequence(4 * config.ports, RETRYING))
            await env.settle()


@BENCH.test(variants=("ecc", "small", "five", "wide"))
async def closest_contributions(env: EngineEnv) -> None:
    """One-beat contributions to one slot, back to back, all count: even a late payload just before an
    early one.
    """
    size, ranks = env.config.beat_bytes, [env.port, (env.port + 1) % env.config.ports]
    await env.bind(0, ranks)
    for offset in range(payload_offset(size), MAX_PAYLOAD_OFFSET + 1, size):
        traffic = env.traffic(pull=False, destination=TO_GROUP, dtype=DType.INT32, op=Op.SUM, length=size)
        late, early = (traffic.step(0, "advance", carrier=bytes(n)) for n in (offset - HEADER_BYTES, 0))
        await env.send([(late[0], late[1][: max(MIN_LENGTH, offset + size)]), early], gaps=[0])
        await env.drain()
    env.cover(f"S9.closest.width{env.config.width}")


@BENCH.test()
async def random_rules(env: EngineEnv) -> None:
    """Repeats, strays and quarrels meet the right rule, while ports stall and slots are bound again."""
    for slot in range(env.config.slots):
        await env.bind(slot)
    for _ in range(24):
        _some_ports_shut(env)
        await env.send(
            env.traffic().sequence(10, env.random.choice([ADVANCING, RETRYING, RETRYING, MISMATCHING]))
        )
        for slot, state in list(env.model.slots.items()):
            if env.random.random() < (0.7 if state.frozen else 0.1):
                await env.bind(slot)
        if env.random.random() < 0.3:
            await env.settle()


@BENCH.test(least_ports=3)
async def each_rule(env: EngineEnv) -> None:
    """Each kind of stray or repeated frame, in both modes, gets its own reply before the next comes."""
    members = [env.port, (env.port + 1) % env.config.ports]
    await env.bind(0, members)
    for pull in (False, True, False):
        traffic = env.traffic(pull=pull, destination=env.port)
        steps = [
            traffic.step(0, "finished"),
            traffic.step(0, "unasked"),
            traffic.step(0, "advance", whole_group=pull),
        ]
        strays = [
            "repeat",
            "repeat",
            "repeat",
            "old",
            "ahead",
            "epoch",
            "epoch",
            "non_member",
            *["finished"] * 4,
        ]
        steps += [*(traffic.step(0, action) for action in strays), *traffic.generation(0)]
        for step in steps:
            await env.send([step])
            await env.drain()
    await env.unbind(0)
    await env.send(steps[-1:])


@BENCH.test(least_ports=3)
async def repeat_is_not_added(env: EngineEnv) -> None:
    """Contributions 1, 2, a repeat of 2, then 3 sum to 6, and the repeat learns who is missing."""
    ranks = [(env.port + step) % env.config.ports for step in range(3)]
    await env.bind(0, ranks)
    slot = env.model.slots[0]
    fields = {"group": slot.group, "epoch": slot.epoch, "generation": slot.open, "dtype": DType.INT32}
    for value in (1, 2, 2, 3):
        rank, payload = ranks[value - 1], value.to_bytes(4, "little")
        await env.send([(rank, env.frames.computation(Kind.PUSH, rank, env.port, payload=payload, **fields))])
        await env.settle()
    env.compare("sum", [6], [int.from_bytes(reply.payload, "little") for reply in _decoded(env, Kind.RESULT)])
    missing = [int.from_bytes(reply.payload, "little") for reply in _decoded(env, Kind.MISSING)]
    env.compare("missing ranks", [1 << ranks[2]], missing)


@BENCH.test()
async def each_disagreement(env: EngineEnv) -> None:
    """Any field of the signature, or the other mode, freezes the slot; it still serves its kept result."""
    slots = cycle(range(env.config.slots))
    for action, pull in [
        *((name, env.random.random() < 0.5) for name in signature_fields(env.config)),
        ("mode", False),
        ("mode", True),
    ]:
        slot = next(slots)
        await env.bind(slot, range(env.config.ports))
        traffic = env.traffic(
            pull=pull, length=8, **{"dtype": env.config.dtypes[0]} if action == "widen" else {}
        )
        await env.send(traffic.generation(slot))
        await env.send([traffic.step(slot, "advance", whole_group=pull), traffic.step(slot, action)])
        await env.drain()
        await env.send(traffic.step(slot, then) for then in ("advance", "finished", "mode"))
        await env.drain()


@BENCH.test()
async def generation_wraps(env: EngineEnv) -> None:
    """From two short of the wrap, six generations complete in order, and each repeat gets the kept result."""
    await env.bind(0, range(env.config.ports), GENERATIONS - 2)
    traffic = env.traffic(pull=False, destination=TO_GROUP)
    for _ in range(6):
        frames = list(traffic.generation(0))
        for batch in (frames, frames[:1], [traffic.step(0, "old")]):
            await env.send(batch)
            await env.drain()
    expected = [(number - 2) % GENERATIONS for number in range(6) for _ in ("result", "kept result")]
    env.compare("generations", expected, [reply.generation for reply in _decoded(env, Kind.RESULT)])


@BENCH.test()
async def racing_generations(env: EngineEnv) -> None:
    """A rank that does not wait for results never tears one: the frame that needs a busy bank is dropped."""
    await env.bind(0, [env.port])
    longest = {"length": env.config.slot_bytes, "carrier": bytes(MAX_PAYLOAD_OFFSET - HEADER_BYTES)}
    for delay in range(16):
        traffic = env.traffic(pull=False, destination=TO_GROUP, dtype=DType.INT32)
        await env.send([traffic.step(0, "advance", **longest)])
        await env.cycles(delay)
        await env.send(
            [traffic.step(0, "advance", length=4 * step, carrier=b"") for step in (1, 2, 3)], gaps=[0]
        )
        await env.settle()


@BENCH.test()
async def binding_in_traffic(env: EngineEnv) -> None:
    """A bind or unbind at any moment lets nothing of the old binding start afterwards, and harms no
    other slot.
    """
    for slot in range(env.config.slots):
        await env.bind(slot)
    for attempt in range(20):
        _some_ports_shut(env)
        sending = env.beside(env.send(env.traffic().sequence(6, RETRYING), gaps=[0, 0, 1]))
        await env.cycles(env.random.randint(1, 60))
        slot = env.random.randrange(env.config.slots)
        if attempt % 4 == 0:
            await env.unbind(slot)
            await sending
        await env.bind(slot)
        await sending
    await env.bind(env.config.slots)
    await env.settle()
    env.cover("R5.absent_slot")


@BENCH.test()
async def stalled_port(env: EngineEnv) -> None:
    """A reply that nobody takes holds up no other, whether the input is idle or busy."""
    for idle in (True, False):
        await env.bind(0, range(env.config.ports))
        traffic = env.traffic(pull=True)
        await env.send([traffic.step(0, "advance", ports=(), whole_group=False)])
        await env.settle()
        env.taker.open, env.taker.idle, before = [0, -1], idle, len(env.replies)
        await env.send([traffic.step(0, "advance", whole_group=True)])
        await env.cycles(20)
        await env.send([traffic.step(0, "repeat", whole_group=True)])
        await _next_reply(env, before)
        env.cover("S12.passes_a_stalled_reply")
        await env.settle()


@BENCH.test()
async def each_place_of_a_list(env: EngineEnv) -> None:
    """Every entry of a request's list is pulled from, and the bytes after the list name nobody."""
    everyone = range(env.config.ports)
    await env.bind(0, everyone)
    for ports in env.frames.telling_lists(everyone):
        traffic = env.traffic(pull=True, length=0)
        await env.send([traffic.step(0, "advance", ports=ports, whole_group=False)])
        await env.drain()
        await env.send(traffic.generation(0))
        await env.drain()


@BENCH.test()
async def busy_table(env: EngineEnv) -> None:
    """No reply is lost or invented while repeats meet, in any cycle, replies that only some ports take."""
    everyone = range(env.config.ports)
    for _ in range(40):
        for slot in range(env.config.slots):
            await env.bind(slot, everyone)
        sending = env.beside(env.send(env.traffic(length=0).sequence(24, REPEATING), gaps=range(8)))
        while not sending.done():
            env.taker.open = [env.random.getrandbits(env.config.ports) for _ in range(2)]
            await env.cycles(env.random.randint(1, 30))
        await env.settle()


@BENCH.test(slots=2)
async def stalled_slot(env: EngineEnv) -> None:
    """A stalled result holds up no other slot's pull, nor a stalled pull another's result."""
    for results, pulls in permutations(range(env.config.slots), 2):
        for stalled in (results, pulls):
            for slot in (results, pulls):
                await env.bind(slot, [env.port])
            frames = {
                results: env.traffic(pull=False, destination=TO_GROUP).step(results, "advance"),
                pulls: env.traffic(pull=True).step(pulls, "advance", whole_group=True),
            }
            env.taker.open, before = [-1, 0] if stalled == results else [0, -1], len(env.replies)
            await env.send([frames.pop(stalled)])
            await env.cycles(30)
            await env.send(frames.values())
            await _next_reply(env, before)
            await env.settle()


@BENCH.test(variants=("five",), least_ports=3, slots=3, traffic_classes=3)
async def replies_by_class(env: EngineEnv) -> None:
    """A result of a higher class waits for one reply at most, however many of a lower class are owed."""
    pair = [env.port, (env.port + 1) % env.config.ports]
    for high_slot in range(env.config.slots):
        for slot in range(env.config.slots):
            await env.bind(slot, pair)
        env.taker.open, env.taker.idle, before = [0, 0], False, len(env.replies)
        for slot in sorted(range(env.config.slots), key=lambda slot: slot == high_slot):
            high = slot == high_slot
            traffic = env.traffic(pull=False, destination=TO_GROUP if high else env.port, priority=7 * high)
            await env.send(traffic.generation(slot), gaps=[0])
        await env.cycles(40)
        await env.settle()
        classes = [sent.offer.traffic_class for sent in env.replies[before:]]
        env.compare("replies of the top class and others", (1, 4), (classes.count(2), classes.count(0)))
        env.within("replies before that of the top class", 0, 1, classes.index(2))
    env.cover("X8.reply_passes")


@BENCH.test(slots=2, traffic_classes=2, variants=("small",))
async def class_of_each_reply(env: EngineEnv) -> None:
    """In either slot and bank, a result or a pull makes another give way only if its class is higher."""
    pair = [env.port, (env.port + 1) % env.config.ports]
    for slot, earlier, pull, priority in product(range(2), range(2), (False, True), range(2)):
        for each in range(2):
            await env.bind(each, pair)
        # The generations before leave the other class in both banks.
        for _ in range(2 + earlier):
            await env.send(env.traffic(pull=False, priority=1 - priority, length=8).generation(slot))
            await env.settle()
        env.taker.open, env.taker.idle, before = [1 << env.port] * 2, False, len(env.replies)
        stalled = env.traffic(pull=False, destination=TO_GROUP, priority=0, length=8)
        await env.send(stalled.generation(1 - slot))
        await env.cycles(80)
        traffic = env.traffic(pull=pull, destination=TO_GROUP, priority=priority, length=8)
        await env.send(
            [traffic.step(slot, "advance", whole_group=True)] if pull else traffic.generation(slot)
        )
        await env.cycles(80)
        env.compare("replies that have left", 1 + priority, len(env.replies) - before)
        await env.settle()


@BENCH.test(slots=2, traffic_classes=2, variants=("small",))
async def reply_gives_way(env: EngineEnv) -> None:
    """A result that some port has taken gives way to a higher class at once, and resumes afterwards."""
    pair = [env.port, (env.port + 1) % env.config.ports]
    for slot in range(2):
        await env.bind(slot, pair)
    env.taker.open, env.taker.idle = [0, 1 << env.port], False
    for slot in range(2):
        await env.send(
            env.traffic(pull=False, destination=TO_GROUP, priority=slot, length=8).generation(slot)
        )
        await env.cycles(80)
        env.compare("results that have left", slot + 1, len(env.replies))
    await env.settle()
    env.cover("X8.reply_gives_way")


@BENCH.test()
async def reset_in_a_reduction(env: EngineEnv) -> None:
    """After a reset at any cycle of a reduction or its result, no slot is bound and nothing stale comes
    out.
    """
    for moment in range(1, 1000):
        await env.bind(0, [env.port, (env.port + 1) % env.config.ports])
        traffic = env.traffic(pull=False, destination=TO_GROUP, length=16)
        frames = [traffic.step(0, "advance", carrier=b"") for _ in range(2)]
        sending = env.beside(env.send(frames, gaps=[0]))
        await env.cycles(moment)
        finished = bool(env.replies)
        sending.cancel()
        await env.reset()
        await env.send(frames[1:], gaps=[0])
        env.compare("bound and busy slots", (0, 0), (env.pins["bound"].read(), env.pins["busy"].read()))
        if finished:
            return env.cover("reset.reduction")
    raise env.hang("the result of an undisturbed reduction")


@BENCH.test(variants=("ecc", "mixed_ecc"), ecc=True)
async def single_errors(env: EngineEnv) -> None:
    """One flipped bit in every accumulator, template and result changes no reply, and is counted."""
    env.pins["ecc_inject"].drive(1)
    await env.bind(0, range(env.config.ports))
    await env.send(env.traffic().sequence(40, RETRYING))
    await env.settle()
    env.compare("corrected and failed", (True, 0), (env.seen["ecc_corrected"] > 0, env.seen["ecc_failed"]))
    env.cover("ecc.engine.corrected")


@BENCH.test(variants=("ecc", "mixed_ecc"), ecc=True)
async def double_errors(env: EngineEnv) -> None:
    """Two flipped bits at any moment give a poisoned result or the right one, and a new binding is clean."""
    env.may_poison = True
    fixed = {"pull": False, "destination": TO_GROUP, "length": env.config.slot_bytes}
    for moment in range(0, 1000, 3):
        await env.bind(0, range(env.config.ports))
        sending = env.beside(env.send(env.traffic(**fixed).generation(0), gaps=[0]))
        await env.cycles(moment)
        before, failed, over = (
            len(env.replies),
            env.seen["ecc_failed"],
            sending.done() and not any(env.waits()),
        )
        env.pins["ecc_inject"].drive(2)
        await env.cycles(3)
        env.pins["ecc_inject"].drive(0)
        await sending
        await env.settle()
        poisoned = any(sent.frame.bad for sent in env.replies[before:])
        env.compare("poisoning after a double error", env.seen["ecc_failed"] > failed, poisoned)
        env.cover(*["S15.stored_word"] * poisoned)
        if over:
            break
    for bad, rebind in ((True, False), (False, False), (False, True)):
        if rebind:
            await env.bind(0, range(env.config.ports))
        await env.send(env.traffic(**fixed).generation(0), bad=bad)
        await env.settle()
        env.compare("poisoning after a damaged contribution", not rebind, env.replies[-1].frame.bad)
    env.cover("S15.contribution", "S15.clean_after_bind")
