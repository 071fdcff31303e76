"""Resets, arbitrary bytes and flipped RAM bits."""

from collections.abc import Awaitable, Callable

from upn512.model.link import Fate
from upn512.protocol.ethernet import MIN_LENGTH
from upn512.protocol.link import WordType
from upn512.protocol.shim import TO_GROUP, Kind
from upn512.verif.agents.ports import Transmit, spoil
from upn512.verif.scoreboards.switch import REPLY_CYCLES
from upn512.verif.sequences.collectives import SlotRun
from upn512.verif.sequences.ingress import IngressProbes

from .environment import BENCH, SWITCH_COUNTERS, SwitchEnv
from .forwarding import mixed_traffic
from .reduction import every_slot
from .smoke import SHAPES


async def _reset_at_every_cycle(env: SwitchEnv, begin: Callable[[], Awaitable[list[Transmit]]]) -> None:
    """Cut what `begin` starts after 1, 2, 3...

    cycles, until it finishes first. Its frames are then sent again.
    """
    for cycles in range(1, 2000):
        items = await begin()
        await env.links.play(items)
        await env.cycles(cycles)
        finished = not any(env.scoreboard.waits()) and not any(env.links.waits())
        await env.reset()
        # The partners are new and the scoreboard is empty, so anything stale that leaves now fails the test.
        await env.send([*items, Transmit(0, env.frames.plain(0, 1, MIN_LENGTH))])
        counters = [end.partner.counters for end in env.links.ends]
        env.compare(
            "damaged or numbered frames",
            [],
            [name for c in counters for name in +c if name not in ("rx_frames", "tx_frames")],
        )
        if finished:
            env.context.figures["resets"] = cycles
            return
    raise env.hang("an undisturbed run to finish")


@BENCH.test()
async def reset_in_a_frame(env: SwitchEnv) -> None:
    """After a reset at any beat of a frame's way through, nothing stale comes out and the next frame
    passes.
    """

    async def begin() -> list[Transmit]:
        return [Transmit(0, env.frames.plain(0, 1, 100))]

    await _reset_at_every_cycle(env, begin)
    env.cover("reset.frame")


@BENCH.test(suite="nightly")
async def reset_in_a_reduction(env: SwitchEnv) -> None:
    """After a reset at any beat of a reduction, no group, slot or result survives."""
    members = [0, 1]

    async def begin() -> list[Transmit]:
        # Neither of these binds anything, so the same frames must now be dropped.
        await env.bus.write_each(members, compute_enable=1)
        await env.send(previous)
        await env.bus.check("slots_bound", 1)
        binding = await env.bind_slot([1], 0, await env.make_group(members, 5), members)
        fields = env.frames.signature(length=16, destination=TO_GROUP, **binding)
        previous[:] = [
            Transmit(rank, env.frames.computation(Kind.PUSH, rank, 1, carrier=b"", **fields))
            for rank in members
        ]
        return previous

    previous: list[Transmit] = []
    await _reset_at_every_cycle(env, begin)
    env.cover("reset.reduction_in_the_switch")


@BENCH.test(suite="nightly")
async def reset_in_a_replay(env: SwitchEnv) -> None:
    """After a reset at any beat of a replay, nothing is sent again and the link comes up afresh."""

    async def begin() -> list[Transmit]:
        await env.bring_up([1])
        env.links.ends[1].partner.tamper_rx = spoil(WordType.FRAME, Fate.CORRUPT)
        env.scoreboard.timed = False
        return [Transmit(0, env.frames.plain(0, 1, MIN_LENGTH)) for _ in range(2)]

    await _reset_at_every_cycle(env, begin)
    env.cover("reset.replay_in_the_switch")


@BENCH.test(variants=SHAPES)
async def arbitrary_bytes(env: SwitchEnv) -> None:
    """Frames of arbitrary bytes, then arbitrary characters on the pins, leave a port that forwards as
    before.
    """
    probes = IngressProbes(env.frames, 0, await env.make_group(env.ports), env.ports)
    random, end = env.random, env.links.ends[0]
    for _ in range(30):
        length = random.randint(1, env.frames.longest + 8)
        junk = (probes.scrambled()[: random.choice([0, 6, 15, 20, 48])] + random.randbytes(length))[:length]
        await env.links.play([Transmit(0, junk), Transmit(0, probes.plain())])
    await env.settle()
    env.predicted = SWITCH_COUNTERS
    specials = [0xFB, 0xFB, 0xFD, 0xFE, 0x07, 0x5C, 0x9C, 0x55, 0xD5]
    preamble = int.from_bytes(b"\xfb" + b"\x55" * 6 + b"\xd5", "little")

    def garbage(data: int, control: int) -> tuple[int, int]:
        size, draw = env.config.beat_bytes, random.random()
        if draw < 0.1:
            return int.from_bytes(probes.plain()[:size], "little") << 64 & (1 << 8 * size) - 1 | preamble, 1
        if draw < 0.7:
            return random.getrandbits(8 * size), 0
        return int.from_bytes(bytes(random.choices(specials, k=size)), "little"), random.getrandbits(size)

    for _ in range(8):
        end.noise = garbage
        await env.cycles(random.randint(1, 120))
        end.noise = None
        await env.cycles(12)
        await env.send([Transmit(0, probes.plain())])
    env.cover("fuzz.passes_after_junk_on_the_pins")


@BENCH.test(variants=("ecc",), ecc=True)
async def single_errors(env: SwitchEnv) -> None:
    """With one bit flipped in every word of every data RAM, all frames and results are right, and it is
    counted.
    """
    await env.bring_up()
    group, runs = await every_slot(env, 1)
    await env.bus.write_each(env.ports, ecc_inject=1)
    await env.links.play(mixed_traffic(env, group, 10))
    await env.run_slots(runs)
    for port in env.ports:
        env.within("`ecc_corrected`", 1, float("inf"), await env.bus.read("ecc_corrected", port), port)
        await env.bus.check("ecc_failed", port)
    env.cover("ecc.switch.corrected")


@BENCH.test(variants=("ecc",), ecc=True, least_ports=3)
async def double_errors(env: SwitchEnv) -> None:
    """Two flipped bits in any data RAM lose a frame or poison it, and are counted.

    Nothing wrong passes as good.
    """
    await env.bring_up()
    group, scoreboard = await env.make_group(env.ports), env.scoreboard
    scoreboard.timed = False
    # A contribution whose header is damaged disagrees with the others.
    scoreboard.lossy = scoreboard.may_poison = scoreboard.may_freeze = True

    async def damaged(place: str, port: int, items: list[Transmit]) -> None:
        before = await env.bus.read("ecc_failed", port), scoreboard.lost.total()
        await env.bus.write("ecc_inject", 2, port)
        await env.links.play(items[:1])
        await env.cycles(REPLY_CYCLES)
        await env.bus.write("ecc_inject", 0, port)
        await env.links.play(items[1:])
        await env.settle_with_losses()
        env.within(
            f"`ecc_failed` in the {place}",
            before[0] + 1,
            float("inf"),
            await env.bus.read("ecc_failed", port),
            port,
        )
        env.within(
            f"frames withheld after an error in the {place}",
            before[1] + 1,
            float("inf"),
            scoreboard.lost.total(),
        )
        env.cover(f"ecc.switch.detected.{place}")

    await damaged("frame_buffer", 0, [Transmit(0, env.frames.plain(0, 1))])
    await damaged("replay_buffer", 1, [Transmit(0, env.frames.plain(0, 1))])
    for place, port in (("contribution_buffer", 0), ("accumulator", 1)):
        binding = await env.bind_slot([1], 0, group, env.ports)
        await damaged(
            place,
            port,
            SlotRun(
                env.frames, 1, env.ports, 1, pull=False, length=64, destination=TO_GROUP, **binding
            ).start(),
        )
    scoreboard.lossy = scoreboard.may_poison = scoreboard.may_freeze = False
    binding = await env.bind_slot([1], 0, group, env.ports)
    await env.run_slots([SlotRun(env.frames, 1, env.ports, 2, pull=False, **binding)])
    env.predicted = ()
