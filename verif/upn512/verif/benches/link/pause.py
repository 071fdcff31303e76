"""PAUSE and priority flow control, with `pause_frames`."""

from collections.abc import Callable
from itertools import pairwise, product

from upn512.model.link import Fate, with_fcs
from upn512.protocol.ethernet import MIN_LENGTH
from upn512.protocol.link import Word, WordType
from upn512.protocol.pause import (
    PAUSE_HEADER,
    PFC_HEADER,
    PRIORITIES,
    QUANTA_BITS,
    QUANTUM_BYTES,
    SOURCE_BYTES,
    pause_frame,
    pause_headroom,
    pfc_frame,
)
from upn512.verif.agents.ports import LINK_DELAY, Transmit, spoil

from .environment import BENCH, LinkEnv
from .line import Line

_EVERY_PRIORITY = (1 << PRIORITIES) - 1
_LONGEST = (1 << QUANTA_BITS) - 1
_EFFECT_CYCLES = 20
"""From a pause frame's end on `rxd` to the last start on `txd` that it lets through."""
_VARIANTS = ("ordered", "packed", "packed_wide")
pause_test = BENCH.test(variants=_VARIANTS, pause_frames=True)
long_pause_test = BENCH.test(suite="nightly", variants=_VARIANTS, pause_frames=True)


def _cycles(env: LinkEnv, quanta: int) -> int:
    return quanta * QUANTUM_BYTES // env.config.beat_bytes


async def _receive(env: LinkEnv, frame: bytes) -> None:
    await Line(env).frame(with_fcs(frame)).play()


def _listen(env: LinkEnv) -> list[tuple[int, bytes]]:
    """From now on, the cycle and the bytes of each PAUSE or PFC frame that the link sends."""
    heard: list[tuple[int, bytes]] = []

    def listen(word: Word, data: bytes | None) -> None:
        if data and data.startswith((PAUSE_HEADER, PFC_HEADER)):
            env.compare("a pause frame's preamble", WordType.PLAIN, word.type)
            heard.append((env.cycle, data))

    env.partner.tamper_rx = listen
    return heard


async def _lasts(env: LinkEnv, running: Callable[[], object], limit: int) -> int:
    """Wait for something to begin, and return for how many cycles it goes on."""
    await env.until(running, "the pause to begin")
    began = env.cycle
    await env.until(lambda: not running(), "the pause to end", limit + 10)
    return env.cycle - began


@pause_test
async def pause_obeyed(env: LinkEnv) -> None:
    """PAUSE stops new frames for its time, or until the next PAUSE. The frame on the wire finishes."""
    env.configure_pause(pause_obey=1)
    starts: list[int] = []
    for ended_early in (False, True):
        env.push(30)
        await env.cycles(30)
        await _receive(env, pause_frame(_LONGEST if ended_early else 150))
        await env.cycles(_EFFECT_CYCLES)
        starts.clear()
        for _ in range(_cycles(env, 150) - _EFFECT_CYCLES):
            await env.cycles(1)
            starts += env.starts_sent()
        env.compare("starts during a pause", [], starts)
        if ended_early:
            await _receive(env, pause_frame(0))
        await env.until(env.starts_sent, "frames to go on", _EFFECT_CYCLES + 4)
        await env.settle()
    env.counted(rx_pause_frames=3, rx_pfc_frames=0, rx_frames=0, llr_tx_discard=0)
    env.compare("frames passed up as bad, and cells held", (3, 0), (env.rejected, env.status["rx_held_vc0"]))
    env.cover("link.pause.obeyed")


@long_pause_test
async def pause_times(env: LinkEnv) -> None:
    """A pause lasts exactly its quanta. PFC sets the time of each obeyed priority that it names."""
    env.configure_pause(pause_obey=1, pfc_obey=_EVERY_PRIORITY)
    for quanta in (1, 2, 4, 8, 16, 32, 64, 128, 257):
        await _receive(env, pause_frame(quanta))
        cycles = _cycles(env, quanta)
        env.compare("a pause", cycles, await _lasts(env, lambda: env.pause_status["pause_received"], cycles))
    for priority in range(PRIORITIES):
        cycles = _cycles(env, quanta := env.random.randrange(1, 24))
        await _receive(env, pfc_frame({priority: quanta}))
        alone = await _lasts(env, lambda: env.pause_status["pfc_received"] == 1 << priority, cycles)  # noqa: B023
        env.compare(f"the pause of priority {priority}", cycles, alone)
    paused = 0
    for _ in range(40):
        obeyed, named = (env.random.getrandbits(PRIORITIES) for _ in range(2))
        times = {at: env.random.choice([0, 1 << env.random.randrange(12, 16)]) for at in range(PRIORITIES)}
        env.configure_pause(pfc_obey=obeyed | 1)
        unnamed = bytearray(pfc_frame(times))
        unnamed[len(PFC_HEADER) + 1] = named
        await _receive(env, bytes(unnamed))
        await env.cycles(_EFFECT_CYCLES)
        paused = (paused & ~named | named & sum(bool(times[at]) << at for at in times)) & (obeyed | 1)
        env.compare("paused priorities", paused, env.pause_status["pfc_received"])
    env.cover("link.pause.times")


@long_pause_test
async def frames_that_do_not_pause(env: LinkEnv) -> None:
    """Pause frames that are damaged, numbered, not obeyed or wrong in one bit are frames like any other."""
    frames = pause_frame(_LONGEST), pfc_frame(dict.fromkeys(range(PRIORITIES), _LONGEST))

    async def pass_up(*items: Transmit) -> None:
        await env.links.play(items)
        await env.settle()
        env.compare("the status", {0}, set(env.pause_status.values()))

    await pass_up(*(Transmit(0, frame) for frame in frames))
    for frame, obeyed in zip(frames, ({"pfc_obey": 1}, {"pfc_obey": 0, "pause_obey": 1}), strict=True):
        env.configure_pause(**obeyed)
        await pass_up(Transmit(0, frame))
    env.configure_pause(pfc_obey=_EVERY_PRIORITY)
    await pass_up(
        *(Transmit(0, frame, damage=damage) for frame in frames for damage in ("bad_fcs", "poisoned"))
    )
    for frame in frames:
        # One bit of the opcode tells the two kinds apart.
        bits = [bit for bit in range(8 * len(PAUSE_HEADER)) if bit // 8 not in SOURCE_BYTES and bit != 112]
        flipped = (int.from_bytes(frame, "little") ^ 1 << bit for bit in bits)
        await pass_up(*(Transmit(0, number.to_bytes(MIN_LENGTH, "little")) for number in flipped))
    await env.bring_up(credit_enable=0)
    await pass_up(*(Transmit(0, frame) for frame in frames))
    env.counted(rx_pause_frames=0, rx_pfc_frames=0)
    await _receive(env, frames[0][:6] + env.random.randbytes(6) + frames[0][12:])
    await env.until(lambda: env.pause_status["pause_received"], "a pause from any source address")
    env.cover("link.pause.ignored")


@long_pause_test
async def pauses_sent(env: LinkEnv) -> None:
    """A user who takes nothing pauses the partner within the headroom, for as long as it takes.

    That holds with and without LLR, while frames leave, and while the link is itself paused.
    """
    quanta, xoff = 2 * env.config.max_frame_beats + 120, 6
    for pfc, retry in product((0, 0x81), (0, 1)):
        await env.reset()
        await env.bring_up(credit_enable=0, mode_local=retry, mode_remote=retry)
        env.configure_pause(pause_obey=1, pause_send=int(not pfc), pfc_send=pfc)
        env.configure_pause(pause_quanta=quanta, pause_xoff=xoff, pause_xon=2)
        env.partner.pause.settings |= {"pause_obey": 1, "pfc_obey": _EVERY_PRIORITY}
        heard, env.hold = _listen(env), [True, True]
        env.push(40)
        await env.offer(40, env.random.choice([MIN_LENGTH, None]))
        await env.until(lambda: len(heard) == 2, "the pause to be refreshed", 4000)  # noqa: B023
        env.partner.pause.settings |= {"pause_send": 1, "pause_xoff": -1, "pause_xon": -1}
        await env.until(lambda: len(heard) == 5, "more refreshes", 4000)  # noqa: B023
        held = env.status["rx_held_vc0"] + env.status["rx_held_vc1"]
        env.within("cells held", xoff + 1, xoff + pause_headroom(env.config, LINK_DELAY), held)
        status = {"pause_received": 1, "pfc_received": 0, "pause_sent": int(not pfc), "pfc_sent": pfc}
        env.compare("the status", status, env.pause_status)
        stop, go = (pfc_frame({0: n, 7: n}) if pfc else pause_frame(n) for n in (quanta, 0))
        env.compare("the frames", {stop}, {frame for _, frame in heard})
        env.within("cycles between refreshes", 0, 4, heard[-1][0] - heard[-2][0] - _cycles(env, quanta) // 2)
        env.partner.pause.settings["pause_send"], env.hold = 0, [False, False]
        await env.settle()
        await env.cycles(40)
        env.compare("the last frame", go, heard[-1][1])
        env.counted(tx_pause_frames=len(heard) * (not pfc), tx_pfc_frames=len(heard) * bool(pfc))
        env.counted(llr_tx_replay=0, llr_tx_discard=0)
        env.cover(f"link.pause.sent.{'pfc' if pfc else 'pause'}")


@pause_test
async def pause_thresholds(env: LinkEnv) -> None:
    """A pause begins above `pause_xoff` and ends at `pause_xon`. With credits on, none is sent."""
    env.partner.pause.settings["pause_obey"] = 1
    env.hold = [True, True]
    await env.offer(5, MIN_LENGTH)
    await env.settle()
    for xoff, xon, pausing in ((5, 0, 0), (4, 0, 1), (9, 4, 1), (9, 5, 0), (4, 9, 1), (1 << 14, 1 << 14, 0)):
        env.configure_pause(pause_send=1, pause_xoff=xoff, pause_xon=xon)
        await env.cycles(40)
        env.compare(f"pausing between {xon} and {xoff}", bool(pausing), env.partner.pause.pause_received)
    await env.bring_up()
    env.configure_pause(pause_xoff=0, pause_xon=0)
    await env.cycles(40)
    env.counted(tx_pause_frames=4)
    env.hold = [False, False]
    await env.credits_return()


@pause_test
async def congested_priorities(env: LinkEnv) -> None:
    """The user pauses single priorities. Each frame names those that are paused, or have just been."""
    env.partner.pause.settings["pfc_obey"] = _EVERY_PRIORITY
    heard, sent = _listen(env), [0]
    for _ in range(30):
        congested, lossless = (env.random.getrandbits(PRIORITIES) for _ in range(2))
        env.configure_pause(pfc_send=lossless)
        env.pins["pause_congested"].drive(congested)
        await env.cycles(30)
        sent += [congested & lossless] * (congested & lossless != sent[-1])
        env.compare("paused priorities", sent[-1], env.partner.pause.pfc_received)
    expected = [
        pfc_frame({at: _LONGEST * (now >> at & 1) for at in range(PRIORITIES) if (now | before) >> at & 1})
        for before, now in pairwise(sent)
    ]
    env.compare("the frames", expected, [frame for _, frame in heard])

    # The partner may have been reset while the signal was away.
    env.configure_pause(pfc_send=3)
    env.pins["pause_congested"].drive(2)
    await env.cycles(30)
    env.end.dark = True
    await env.cycles(30)
    env.partner.pause.reset()
    env.end.dark = False
    await env.until(lambda: env.partner.pause.pfc_received == 2, "the pause to be sent again", 400)
    env.cover("link.pause.congested")


@pause_test
async def replay_during_a_pause(env: LinkEnv) -> None:
    """A PAUSE does not hold up a replay, so it causes no flush however long it is."""
    await env.bring_up(credit_enable=0)
    env.configure_pause(pause_obey=1)
    env.partner.tamper_rx = spoil(WordType.FRAME, Fate.LOSE)
    env.push(1)
    await env.until(env.starts_sent, "the first frame")
    env.partner.pause.settings |= {"pause_send": 1, "pause_xoff": -1}
    await env.until(lambda: env.pause_status["pause_received"], "the pause")
    await env.settle()
    env.push(1)
    await env.cycles(3 * env.settings["replay_timer_max"])
    env.counted(tx_frames=2, llr_tx_replay=1)
    env.partner.pause.settings["pause_send"] = 0
    await env.settle()
    env.cover("link.pause.replay")
