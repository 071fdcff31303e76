"""Credits, and the promise of room."""

from functools import partial
from itertools import product

from upn512.model.link import Fate
from upn512.protocol.config import LOOKAHEAD_BEATS, LOOKAHEAD_FRAMES, VCS
from upn512.protocol.ethernet import MIN_LENGTH
from upn512.protocol.link import REPORT_CYCLES, Word, WordType
from upn512.verif.agents.ports import LINK_DELAY, spoil

from .environment import BENCH, LinkEnv


@BENCH.test()
async def credits(env: LinkEnv) -> None:
    """A VC without credit stops, each way, and the other goes on; lost updates are repaired by the next."""
    await env.bring_up()
    count = env.config.credits + 3
    for vc in range(VCS):
        env.hold[vc] = env.partner.hold[vc] = True
        before = env.inward.delivered, env.outward.delivered
        env.push(count, MIN_LENGTH, vc=vc)
        await env.offer(count, MIN_LENGTH, vc=vc)
        await env.offer(3, vc=1 - vc)
        await env.cycles(14 * count + 4 * env.config.max_frame_beats + 100)
        env.compare("frames that came in", env.config.credits + 3, env.inward.delivered - before[0])
        least = env.config.credits - env.config.reserve_cells + 1
        env.within("frames that went out", least, least + 2, env.outward.delivered - before[1])
        env.compare(
            "room and cells held",
            (1 << 1 - vc, env.config.credits),
            (env.pins["tx_room"].read(), env.status[f"rx_held_vc{vc}"]),
        )
        env.end.tamper, env.partner.tamper_rx = (
            spoil(WordType.CREDIT, Fate.LOSE, Fate.CORRUPT) for _ in range(2)
        )
        env.hold[vc] = False
        env.partner.release(vc)
        await env.settle()
        env.cover(f"link.out_of_credit.vc{vc}")
    await env.credits_return()


@BENCH.test()
async def late_pushes(env: LinkEnv) -> None:
    """In the cycle in which room falls, the link still takes its lookahead and then a largest frame."""
    await env.bring_up()
    lengths = [MIN_LENGTH] * min(LOOKAHEAD_FRAMES, LOOKAHEAD_BEATS * env.config.beat_bytes // MIN_LENGTH)
    for starved in ("credits", "replay buffer"):
        env.partner.hold[0] = starved == "credits"
        env.end.tamper = (
            None
            if starved == "credits"
            else lambda word, data: Fate.LOSE if word.type is WordType.ACK else None
        )
        await env.until(lambda: env.pins["tx_room"].read() & 1, "room")
        # Frames far apart, so that the room that each finds is up to date.
        while env.pins["tx_room"].read() & 1:
            env.push_now(env.frames.plain(0, 1, MIN_LENGTH))
            await env.cycles(MIN_LENGTH // env.config.beat_bytes + 6)
            if starved == "credits":
                await env.settle()
        if starved == "credits":
            env.compare(
                "credits left when room falls", env.config.reserve_cells - 1, env.status["tx_credits_vc0"]
            )
        # The last of those counts as the first of the lookahead.
        for length in (*lengths[1:], env.frames.longest):
            env.push_now(env.frames.plain(0, 1, length))
        await env.cycles(2 * env.config.max_frame_beats + LOOKAHEAD_BEATS)
        env.end.tamper = None
        env.partner.release(0)
        await env.settle()
        await env.credits_return()
    env.cover("link.pushed_after_room_fell")


@BENCH.test()
async def credits_without_retry(env: LinkEnv) -> None:
    """With credits alone, the credits of frames lost on the wire come back once the sender is quiet."""
    await env.bring_up(mode_local=0, mode_remote=0)
    env.inward.lossy = env.outward.lossy = True
    env.end.tamper = env.partner.tamper_rx = env.links.lossy(0.3)
    env.push(25)
    await env.offer(25)
    await env.until(lambda: not env.unpushed and env.partner.idle, "every frame to be sent", 20_000)
    await env.cycles(4 * env.config.replay_bytes // env.config.beat_bytes)
    env.end.tamper = env.partner.tamper_rx = None
    env.inward.give_up()
    env.outward.give_up()
    await env.credits_return()
    env.cover(*["link.leak_repaired"] * bool(env.inward.lost and env.outward.lost))


@BENCH.test()
async def stall_timeout(env: LinkEnv) -> None:
    """A VC that has had no room for `stall_timeout` discards and counts its frames, until room returns."""
    await env.bring_up()
    env.configure(stall_timeout=150)
    env.partner.hold[1] = env.outward.lossy = True
    env.push(env.config.credits + 5, MIN_LENGTH, vc=1)
    await env.until(lambda: not env.unpushed, "the stalled frames to be taken")
    await env.cycles(30)
    env.outward.give_up()
    env.counted(tx_stall_timeout=1, llr_tx_discard=env.outward.lost)
    env.partner.release(1)
    await env.credits_return()
    await env.cycles(4)
    env.push(4, vc=1)
    await env.settle()


@BENCH.test()
async def stall_times(env: LinkEnv) -> None:
    """Each VC gives up exactly `stall_timeout` cycles after its room fell, and counts that once."""
    pattern = env.random.getrandbits(9)
    for vc, limit in product(range(VCS), (pattern + 1, (pattern ^ 511) + 1, 1 << 23)):
        await env.reset()
        await env.bring_up()
        env.partner.hold[vc] = True
        for _ in range(env.config.credits - env.config.reserve_cells):
            env.push(1, MIN_LENGTH, vc=vc)
            await env.settle()
        env.configure(stall_timeout=limit)
        env.push(1, MIN_LENGTH, vc=vc)
        rooms = ""
        for _ in range(600):
            await env.cycles(1)
            rooms += str(env.pins["tx_room"].read() >> vc & 1)
        # The last run of cycles without room, which must not end if the limit is far off.
        wait = len(rooms.rstrip("1").rpartition("1")[2])
        env.within("cycles without room", *((limit + 2,) * 2 if limit < 600 else (550, 600)), wait)
        env.counted(tx_stall_timeout=int(limit < 600))


def _lose_vc(vc: int, word: Word, data: bytes | None) -> Fate | None:
    return Fate.LOSE if data and word.vc == vc else None


async def _push_until(env: LinkEnv, busy: int, watched: int, *, room: bool) -> int:
    """Keep one VC busy until another has room, or has none. Returns the cycles that it took."""
    start = env.cycle
    while (env.status[f"tx_credits_vc{watched}"] >= env.config.reserve_cells) != room:
        if not env.unpushed:
            env.push(1, env.frames.longest, vc=busy)
        await env.cycles(1)
    env.unpushed.clear()
    return env.cycle - start


@BENCH.test(cycles=20_000)
async def leak_beside_a_busy_vc(env: LinkEnv) -> None:
    """With credits alone, those lost on one VC come back in a bounded time while the other never rests."""
    for vc in range(VCS):
        await env.reset()
        await env.bring_up(mode_local=0, mode_remote=0)

        await env.credits_return()
        env.outward.lossy, env.partner.tamper_rx = True, partial(_lose_vc, vc)
        await _push_until(env, vc, vc, room=False)
        waited = await _push_until(env, 1 - vc, vc, room=True)
        env.within("cycles without room", 1, REPORT_CYCLES + 8 * env.config.max_frame_beats + 100, waited)
        await env.until(lambda: env.status["tx_empty"] and not env.unpushed, "the last frame")
        await env.credits_return()
        env.outward.give_up()
    env.cover("link.leak_beside_a_busy_vc")


@BENCH.test()
async def reports_wait_for_replays(env: LinkEnv) -> None:
    """The count of consumed credits never overtakes a frame that has yet to be replayed."""
    await env.bring_up()
    reports: list[tuple[int, int]] = []

    def lose_three_times(word: Word, data: bytes | None) -> Fate | None:
        if word.type is WordType.CC_UPDATE:
            reports.append((word.vc0, env.outward.delivered))
        return Fate.LOSE if data and env.counters["llr_tx_replay"] < 3 else None

    env.partner.tamper_rx = lose_three_times
    env.push(1, MIN_LENGTH, vc=0)
    await env.settle()
    await env.cycles(100)
    env.compare("each report's credits, and the frames that had come", {(1, 1)}, set(reports) - {(0, 0)})


@BENCH.test()
async def held_credits_survive_a_reset(env: LinkEnv) -> None:
    """After the partner's reset, it gets no credit for the cells that its earlier frames still hold."""
    await env.bring_up()
    env.hold[1] = True
    await env.offer(3, MIN_LENGTH, vc=1)
    await env.settle()
    env.partner.reset()
    await env.cycles(100)
    await env.ready()
    env.compare("the partner's credits", env.config.credits - 3, env.partner.credit_sender.available(1))
    env.hold[1] = False
    await env.credits_return()


@BENCH.test()
async def prompt_answers(env: LinkEnv) -> None:
    """An idle link acknowledges a frame and returns its credits within a few cycles."""
    await env.bring_up()
    await env.offer(1, MIN_LENGTH, vc=0)
    await env.until(lambda: env.inward.delivered, "the frame")
    await env.until(lambda: env.partner.idle, "the ACK", LINK_DELAY + 10)
    await env.until(lambda: not env.status["rx_held_vc0"], "the user to free the cell")
    partners = env.partner.credit_sender
    await env.until(lambda: partners.available(0) == env.config.credits, "the credit", LINK_DELAY + 10)
    env.counted(llr_tx_nack_ctl_os=0)


@BENCH.test(variants=("small",))
async def no_needless_pause(env: LinkEnv) -> None:
    """Without LLR, a busy sender that has credits never pauses to report them."""
    reports: list[Word] = []
    await env.bring_up(mode_local=0, mode_remote=0)
    for frame in range(REPORT_CYCLES // 16):
        env.push(1, MIN_LENGTH, vc=0)
        await env.cycles(20)
        if frame == 3:
            env.partner.tamper_rx = lambda word, _: reports.extend([word] * (word.type is WordType.CC_UPDATE))
    env.compare("reports, and shortages", (0, 0), (len(reports), env.counters["credit_stall_vc0"]))
    await env.settle()


@BENCH.test()
async def short_queue(env: LinkEnv) -> None:
    """With `queue_bytes_max`, fewer frames wait in a link that cannot send them."""
    taken = []
    beyond = (1 << bit for bit in range(env.config.replay_bytes.bit_length() - 1, 21))
    for limit in (env.config.beat_bytes, *beyond):
        await env.reset()
        env.configure(queue_bytes_max=limit, pcs_lost_timeout=0)
        env.end.dark = True
        await env.cycles(20)
        for _ in range(30):
            env.push(1, MIN_LENGTH)
            await env.cycles(20)
        taken.append(30 - len(env.unpushed))
        env.end.dark = False
        await env.settle()
    env.within("frames taken under the limit", 1, min(3, taken[1] - 1), taken[0])
    env.compare("frames taken under limits beyond the buffer", [taken[1]] * len(taken[1:]), taken[1:])
