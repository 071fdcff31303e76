"""Link faults and signal loss."""

from functools import partial
from itertools import product

from upn512.model.link import with_fcs
from upn512.protocol.ethernet import MIN_LENGTH
from upn512.protocol.link import (
    FAULT_SEQUENCES,
    LOCAL_FAULT,
    REMOTE_FAULT,
    SIGNAL_CYCLES,
    WORD_BYTES,
    Char,
    Fault,
    fault_beats,
)

from .environment import BENCH, LinkEnv
from .line import PREAMBLE, Line

_SEQUENCES = {Fault.LOCAL: LOCAL_FAULT, Fault.REMOTE: REMOTE_FAULT}
_PIPELINE_CYCLES = 6
_CODEWORD_BYTES = 640


@BENCH.test()
async def signal_streaks(env: LinkEnv) -> None:
    """Eight garbled beats in a row lose the signal, and count once; eight good ones bring it back."""
    size, losses = env.config.beat_bytes, 0
    garbling = Char.SEQUENCE if env.config.ordered_sets else Char.ERROR
    errors = int.from_bytes(bytes([garbling]) * size, "little"), (1 << size) - 1

    def garble(on: bool) -> None:
        env.end.noise = (lambda *_: errors) if on else None

    await env.cycles(4)
    for garbled in (True, False):
        for beats in (SIGNAL_CYCLES - 1, SIGNAL_CYCLES):
            lost = garbled == (beats == SIGNAL_CYCLES)
            garble(garbled)
            await env.cycles(beats)
            garble(not garbled)
            await env.cycles(SIGNAL_CYCLES - 2)
            losses += garbled and lost
            env.compare(f"signal_lost after {beats} beats", lost, bool(env.status["signal_lost"]))
            garble(lost)
            await env.cycles(5 * SIGNAL_CYCLES)
            env.counted(signal_loss=losses)
    env.cover("link.signal_streaks")


@BENCH.test(variants=("ordered", "packed_wide"), ordered_sets=True)
async def lost_codewords(env: LinkEnv) -> None:
    """Error characters for the length of a few codewords spoil the frames that they touch, and no others.

    The signal is not lost, and LLR replays those frames without a flush.
    """
    size = env.config.beat_bytes
    for offset in range(0, 3 * size, WORD_BYTES):
        line = Line(env).idle(offset).frame(with_fcs(env.random.randbytes(MIN_LENGTH))).idle(11)
        line.add(PREAMBLE + env.random.randbytes(72))
        line.add(bytes([Char.ERROR]) * 2 * _CODEWORD_BYTES, (1 << 2 * _CODEWORD_BYTES) - 1)
        line.add(env.random.randbytes(16), 0).add(bytes([Char.TERMINATE])).idle(11)
        line.frame(with_fcs(env.random.randbytes(MIN_LENGTH)))
        env.compare("events", {"rx_frames": 2, "rx_bad_fcs": 1}, await line.judge())
        env.counted(signal_loss=0)

    await env.bring_up(pcs_lost_timeout=1)
    errors = int.from_bytes(bytes([Char.ERROR]) * size, "little"), (1 << size) - 1
    for _ in range(4):
        env.push(8)
        await env.offer(8)
        await env.cycles(env.random.randrange(8, 24))
        env.end.noise = lambda *_: errors
        await env.cycles(_CODEWORD_BYTES // size)
        env.end.noise = None
        await env.settle()
    env.within("replays by the partner", 1, 12, env.partner.counters["llr_tx_replay"])
    env.counted(signal_loss=0, flush_signal_loss=0, llr_tx_discard=0)
    env.cover("link.lost_codeword")


@BENCH.test()
async def sparse_fault_sequences(env: LinkEnv) -> None:
    """Four sequences of one type set a fault, in any fourth lane and up to 128 columns apart.

    Three do not, nor four that are further apart or of both types. 128 columns without one clear it.
    """
    size, window = env.config.beat_bytes, fault_beats(env.config)
    four = [Fault.LOCAL] * FAULT_SEQUENCES
    cases = [
        (four, 1, True),
        (four, window, True),
        ([Fault.REMOTE] * FAULT_SEQUENCES, 3, True),
        (four[1:], 1, False),
        (four, window + 1, False),
        ([*four[1:], Fault.REMOTE, *four[1:]], 2, False),
    ]
    for (faults, apart, sets), lane in product(cases, (0, 4, size - 4)):
        line = Line(env)
        for number, fault in enumerate(faults):
            line.idle(bool(number) * (apart - 1) * size + lane, 1).add(_SEQUENCES[fault]).idle(0, size)
        env.counters.clear()
        await line.play()
        await env.cycles(window)
        env.compare(
            f"signal_lost after {len(faults)} sequences {apart} beats apart", sets, env.status["signal_lost"]
        )
        answer = Fault.REMOTE if sets and faults[0] is Fault.LOCAL else None
        env.compare("the fault that the partner sees", answer, env.partner.fault)
        await env.cycles(_PIPELINE_CYCLES)
        env.compare("signal_lost after 128 clean columns", False, env.status["signal_lost"])
        env.counted(signal_loss=sets)
        await env.until(lambda: not env.partner.fault, "the partner's fault to clear")
    env.cover("link.sparse_faults")


@BENCH.test()
async def one_way_break(env: LinkEnv) -> None:
    """Whichever way is broken, both ends stop sending, and frames wait until the fault has cleared."""
    for fault, llr in product(Fault, (False, True)):
        await env.reset()
        if llr:
            await env.bring_up()
        env.configure(pcs_lost_timeout=0)
        env.partner.settings["pcs_lost_timeout"] = 0
        beat = next(
            Line(env).add(_SEQUENCES[fault] * (env.config.beat_bytes // 4), _every_fourth(env)).beats()
        )
        env.end.noise = partial(lambda beat, *_: beat, beat)
        await env.cycles(30)
        env.compare("the partner's fault", Fault.REMOTE if fault is Fault.LOCAL else None, env.partner.fault)
        env.push(20, MIN_LENGTH)
        if fault is Fault.LOCAL:
            await env.offer(20, MIN_LENGTH)
        await env.cycles(400)
        env.compare("frames sent", (0, 0), (env.counters["tx_frames"], env.partner.counters["tx_frames"]))
        env.end.noise = None
        await env.settle()
        env.counted(tx_frames=20, llr_tx_discard=0, signal_loss=1)
        env.cover(f"link.{fault.name.lower()}_fault")


def _every_fourth(env: LinkEnv) -> int:
    return int("0001" * (env.config.beat_bytes // 4), 2)


@BENCH.test()
async def lasting_fault_without_retry(env: LinkEnv) -> None:
    """Without LLR too, frames wait for the signal only until `pcs_lost_timeout`, and are then counted."""
    env.configure(pcs_lost_timeout=200)
    env.end.dark = True
    await env.cycles(30)
    env.push(40, MIN_LENGTH)
    await env.cycles(150)
    env.counted(llr_tx_discard=0)
    await env.until(lambda: env.counters["llr_tx_discard"] == 40, "every frame to be discarded")
    env.outward.give_up()
    env.end.dark = False
    await env.ready()
    await env.cycles(fault_beats(env.config))
    env.push(3)
    await env.settle()
    env.counted(tx_frames=3, llr_tx_discard=40)
    env.cover("link.lasting_fault")
