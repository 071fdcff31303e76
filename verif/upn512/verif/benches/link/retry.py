"""Losses, flushes and restarts."""

from collections import Counter
from functools import partial

from upn512.model.link import Fate
from upn512.protocol.ethernet import MIN_LENGTH
from upn512.protocol.link import (
    REPEAT_CYCLES,
    SEQ_BITS,
    Char,
    FrameAction,
    TxState,
    Word,
    WordType,
    fabric_settings,
)
from upn512.verif.agents.ports import LINK_DELAY, spoil

from .environment import BENCH, LinkEnv

SEQS = 1 << SEQ_BITS


async def _reach(env: LinkEnv, state: TxState) -> None:
    await env.until(lambda: env.status["llr_tx_state"] == state, f"the sender to be in {state.name}")


async def _works_again(env: LinkEnv) -> None:
    await env.cycles(20)
    await env.ready()
    await env.credits_return()
    for direction in (env.inward, env.outward):
        direction.give_up()
    env.push(4)
    await env.offer(4)
    await env.settle()


@BENCH.test()
async def recovery_by_nack_and_timer(env: LinkEnv) -> None:
    """A gap is repaired by NACK.

    Losing only the last frame, the NACK or the ACKs is repaired by the timer.
    """
    await env.bring_up()
    sent = 0
    for name, lost, word, timeouts in (
        ("gap", 0, None, 0),
        ("last_frame", 2, None, 1),
        ("nack", 1, WordType.NACK, 1),
    ):
        env.counters.clear()
        env.partner.tamper_rx = spoil(WordType.FRAME, Fate.LOSE, seq=sent + lost)
        env.end.tamper = spoil(word, Fate.LOSE)
        sent += len(env.push(3, MIN_LENGTH))
        await env.settle()
        env.counted(llr_tx_replay=1, replay_timeout=timeouts)
        env.cover(f"link.lost_{name}")
    env.counters.clear()
    env.partner.tamper_rx = lambda word, data: Fate.LOSE if word.type is WordType.ACK else None
    await env.offer(2, MIN_LENGTH)
    await env.until(lambda: env.counters["llr_rx_duplicate_seq"] >= 2, "the partner to replay")
    env.partner.tamper_rx = None
    await env.settle()
    env.counted(rx_frames=2, llr_tx_nack_ctl_os=0)


@BENCH.test()
async def wrap_and_stale_ack(env: LinkEnv) -> None:
    """From two short of the wrap, with number 0 lost and a stale ACK injected, six frames come once
    each, in order.
    """
    await env.bring_up(init_seq=SEQS - 2)
    env.partner.tamper_rx, env.end.tamper = (
        spoil(WordType.FRAME, Fate.LOSE, seq=0),
        spoil(WordType.FRAME, Fate.LOSE, seq=0),
    )
    env.push(6, MIN_LENGTH)
    await env.offer(6, MIN_LENGTH)
    await env.until(lambda: env.outward.delivered == 2, "the frames before the wrap")
    env.partner.send_word(Word(WordType.ACK, seq=SEQS - 9))
    await env.settle()
    env.compare("frames each way", (6, 6), (env.outward.delivered, env.inward.delivered))
    env.counted(llr_rx_ack_nack_seq_error=1, llr_tx_replay=1, llr_tx_nack_ctl_os=1)
    env.cover("link.stale_ack")


@BENCH.test()
async def forged_number(env: LinkEnv) -> None:
    """Frame 0 is lost and a flipped bit turns frame 1's number into 0: it is not delivered as frame 0."""
    await env.bring_up()
    one, zero = (Word(WordType.FRAME, seq=seq, llr=1).encode() for seq in (1, 0))
    size, flipped = env.config.beat_bytes, list[int]()

    def forge(data: int, control: int) -> tuple[int, int]:
        octets = data.to_bytes(size, "little")
        if flipped or one[:4] not in octets:
            return data, control
        flipped.append(env.cycle)
        return int.from_bytes(octets.replace(one[:4], zero[:4]), "little"), control

    env.end.tamper, env.end.noise = spoil(WordType.FRAME, Fate.LOSE, seq=0), forge
    await env.offer(3, MIN_LENGTH, vc=0)
    await env.settle()
    env.counted(rx_bad_preamble=1, rx_frames=3)
    env.cover("link.forged_number")


@BENCH.test()
async def replay_limit(env: LinkEnv) -> None:
    """Frame 5 is always corrupted: the link flushes at the replay limit, reports it and starts again."""
    await env.bring_up(replay_count_max=3)
    env.partner.tamper_rx = lambda word, data: Fate.CORRUPT if data and word.seq == 5 else None
    env.outward.lossy = True
    env.push(8, MIN_LENGTH)
    await env.until(lambda: env.counters["flush_replay_limit"], "the flush")
    await _works_again(env)
    env.counted(flush_replay_limit=1, llr_tx_replay=3, llr_tx_discard=3)
    env.compare("frames lost", 3, env.outward.lost)


@BENCH.test()
async def repeated_words(env: LinkEnv) -> None:
    """With no answer, INIT and RESTART each go out once in 64 cycles."""
    env.configure(mode_local=1, mode_remote=1)
    words: Counter[WordType] = Counter()

    def lose(word: Word, data: bytes | None) -> Fate:
        words[word.type] += 1
        return Fate.LOSE

    env.partner.tamper_rx = lose
    await env.cycles(2 * REPEAT_CYCLES)
    words.clear()
    await env.cycles(8 * REPEAT_CYCLES)
    env.compare("words in 8 periods", {WordType.INIT: 8, WordType.RESTART: 8}, dict(words))


@BENCH.test()
async def other_flushes(env: LinkEnv) -> None:
    """Signal loss, data age and a partner's reset each flush once; the link comes back with every credit."""
    for cause in ("flush_signal_loss", "flush_data_age", "flush_partner_reset"):
        await env.reset()
        await env.bring_up(data_age_timeout=900 * (cause == "flush_data_age"), replay_count_max=255)
        env.partner.tamper_rx = lambda word, data: Fate.LOSE if data else None
        env.outward.lossy = True
        env.push(2, MIN_LENGTH)
        await env.cycles(40)
        env.end.dark = cause == "flush_signal_loss"
        if cause == "flush_partner_reset":
            env.partner.reset()
        await env.until(partial(env.counters.get, cause), cause)
        env.compare("signal_lost", env.end.dark, env.status["signal_lost"])
        env.end.dark, env.partner.tamper_rx = False, None
        await _works_again(env)
        env.counted(**{cause: 1}, llr_tx_discard=2)


@BENCH.test()
async def frame_actions(env: LinkEnv) -> None:
    """In INIT and in FLUSH, frames are discarded, held or sent without LLR, as the settings say."""
    for state in (TxState.INIT, TxState.FLUSH):
        for action in FrameAction:
            await env.reset()
            if state is TxState.FLUSH:
                await env.bring_up(credit_enable=0, re_init_on_flush=0)
                env.partner.send_word(Word(WordType.RESTART))
            env.configure(mode_remote=1, **{f"{state.name.lower()}_llr_frame_action": action})
            await _reach(env, state)
            await env.cycles(8)
            env.push(2, MIN_LENGTH)
            await env.cycles(70)
            seen = env.counters["llr_tx_discard"], len(env.unpushed), env.outward.delivered
            env.compare(
                "frames discarded, held and sent", tuple(2 * (action is other) for other in FrameAction), seen
            )
            env.cover(f"link.{state.name.lower()}.{action.name.lower()}")
    await env.reset()


@BENCH.test()
async def outstanding_limits(env: LinkEnv) -> None:
    """No new frame starts while the limit of frames, or of bytes, is unacknowledged."""
    # Short enough that the replay buffer would hold a fourth, and longer than the count's slack.
    length = max(128, 4 * env.config.beat_bytes)
    for name, limit, frames in (
        ("outstanding_frames_max", 2, 2),
        ("outstanding_bytes_max", 2 * length + 3 * length // 4, 3),
    ):
        await env.reset()
        await env.bring_up(replay_timer_max=0, data_age_timeout=0, **{name: limit})
        env.end.tamper = lambda word, data: Fate.LOSE if word.type is WordType.ACK else None
        env.push(6, length)
        await env.cycles(300)
        env.compare("frames unacknowledged", frames, env.outward.delivered)
        env.end.tamper = None
        await env.settle()
        env.cover(f"link.{name}")


@BENCH.test()
async def out_of_service(env: LinkEnv) -> None:
    """A disabled port discards frames and sends remote fault, and works again when it is enabled."""
    await env.bring_up()
    env.configure(port_enable=0)
    await env.until(lambda: not env.partner.ready, "the partner to see the fault")
    env.push(3, MIN_LENGTH)
    await env.cycles(60)
    env.counted(llr_tx_discard=3, tx_frames=0)
    env.configure(port_enable=1)
    await env.cycles(200)
    await _works_again(env)
    env.cover("link.out_of_service")


@BENCH.test()
async def reset_in_a_replay(env: LinkEnv) -> None:
    """After a reset at any cycle of a frame each way and its replay, nothing stale comes out of either
    side.
    """
    for cycles in range(1, 1000):
        await env.bring_up(credit_enable=0)
        env.partner.tamper_rx, env.end.tamper = (
            spoil(WordType.FRAME, Fate.CORRUPT, seq=0),
            spoil(WordType.FRAME, Fate.CORRUPT, seq=0),
        )
        env.push(1, MIN_LENGTH)
        await env.offer(1, MIN_LENGTH)
        await env.cycles(cycles)
        finished = env.outward.delivered and env.inward.delivered
        await env.reset()
        await env.cycles(16)
        env.compare(
            "events and rejected frames",
            ({}, {}, 0),
            (dict(env.counters), dict(env.partner.counters), env.rejected),
        )
        if finished:
            return env.cover("reset.replay")
    raise env.hang("an undisturbed replay")


@BENCH.test()
async def nack_for_the_frame_on_the_wire(env: LinkEnv) -> None:
    """A NACK that comes while the only frame is still leaving starts a replay without the timer."""
    await env.bring_up()
    env.partner.tamper_rx = spoil(WordType.FRAME, Fate.LOSE, seq=0)
    env.push(1, env.frames.longest)
    await env.until(lambda: env.end.heard[0] & 0xFF == Char.START, "the preamble")
    env.partner.send_word(Word(WordType.NACK, seq=SEQS - 1))
    await env.settle()
    env.counted(llr_tx_replay=1, replay_timeout=0)


@BENCH.test()
async def ends_start_at_different_times(env: LinkEnv) -> None:
    """Nothing is lost while LLR and credits come on under traffic, at one end and then at the other."""
    settings = fabric_settings(env.config, LINK_DELAY)
    for design_first in (True, False):
        await env.reset()
        env.push(30, 100)
        await env.offer(30, 100)
        for design in (design_first, not design_first):
            await env.cycles(1600 // env.config.beat_bytes)
            env.configure(**settings) if design else env.partner.settings.update(settings)
        await env.settle()
        await env.ready()
        await env.credits_return()


@BENCH.test()
async def plain_frame_at_an_llr_receiver(env: LinkEnv) -> None:
    """A frame without LLR passes a receiver that expects numbered ones, and changes nothing there."""
    await env.bring_up()
    env.partner.settings |= {"mode_remote": 0, "credit_enable": 0}
    await env.offer(1, vc=0)
    await env.settle()
    env.counted(rx_frames=1, llr_rx_ok=0, llr_tx_nack_ctl_os=0)
