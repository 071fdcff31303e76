"""The PHY against a golden partner, on three clocks."""

from collections.abc import Iterable
from itertools import permutations

from upn512.model.phy.blocks import ERRORS, IDLES, Column, decode, encode
from upn512.model.phy.reed_solomon import generator
from upn512.protocol.link import REMOTE_FAULT
from upn512.protocol.phy import (
    BLOCK_BITS,
    CODEWORD_BLOCKS,
    IDLE_BLOCK,
    LANE_BITS,
    LOCK_SYNCS,
    MAX_SKEW_WORDS,
    REALIGN_CODEWORDS,
    SPARE_IDLE_WORDS,
    SYMBOL_BITS,
    UNLOCK_CODEWORDS,
    UNLOCK_SYNCS,
    WRONG_NIBBLES,
)
from upn512.rtl.phy import Phy
from upn512.verif.kit.bench import Bench

from .environment import FASTEST, FAULTS, NOMINAL, PhyEnv
from .traffic import any_column, control_word, frame

_FOUR_LANES = ("phy100x128", "phy100x256", "phy100x512")
_EACH_MODE = ("phy10", "phy25", _FOUR_LANES[1])
_BAD_SYNC = IDLE_BLOCK | 3

BENCH = Bench("phy", Phy, PhyEnv, ("phy10", "phy25", *_FOUR_LANES))
_with_fec = BENCH.test(suite="nightly", variants=_EACH_MODE[1:], fec=True)
_without_fec = BENCH.test(variants=_EACH_MODE[:1], fec=False)


def _frames(env: PhyEnv, count: int, longest: int = 200) -> list[list[Column]]:
    random, lanes = env.random, (0, 4) if env.mode.lanes == 1 else (0,)
    return [frame(random, random.randint(64, longest), lane=random.choice(lanes)) for _ in range(count)]


async def _check_traffic(env: PhyEnv) -> None:
    await env.both_ways(_frames(env, 3))
    env.compare("beats of local fault", 0, env.fault_beats)


@BENCH.test()
async def frames_and_words(env: PhyEnv) -> None:
    """Frames of every ending, control words and gaps cross in both directions, and past the next markers."""
    runs = _frames(env, 100 if env.config.fec else 24)
    runs += [[control_word(env.random)] for _ in runs[::3]]
    runs += [[IDLES] * env.random.randint(1, 20) for _ in runs[::6]]
    env.random.shuffle(runs)
    await env.both_ways(runs)
    env.compare("beats of local fault", 0, env.fault_beats)
    env.expect_counts()
    env.cover("Y1.frames", "Y2.control_word", f"Y4.{env.mode.name}")


@BENCH.test(variants=_EACH_MODE)
async def every_block(env: PhyEnv) -> None:
    """Columns of every type, good and bad, are encoded; blocks of every type, in any order, are decoded."""
    # A PHY adds and deletes nothing in a run without idles, while its clocks are nearly equal.
    env.set_rate(NOMINAL)
    await env.cycles(env.line_cycles(200))
    columns = [any_column(env.random) for _ in range(500)]
    env.sending.append([*columns, ERRORS])
    blocks = [encode(column, env.mode) for column in columns]
    # Transcoding carries no bad type. Bad sync headers are few, for the sake of lock.
    damage = [1 << bit for bit in range(10 if env.config.fec else 2, BLOCK_BITS)]
    blocks = [block ^ env.random.choice(damage) * (env.random.random() < 0.2) for block in blocks]
    blocks[100], blocks[200] = _BAD_SYNC, _BAD_SYNC ^ 3
    env.driver.waiting += blocks
    await env.drain()
    env.within("bad blocks", 10, 200, sum(decode(block, env.mode) is None for block in blocks))
    env.cover("Y1.every_type", "Y3.bad_and_out_of_order", *["Y7.bad_sync"] * env.config.fec)


@BENCH.test(suite="nightly")
async def saturated(env: PhyEnv) -> None:
    """Largest and smallest frames, back to back, arrive whole at both ends of the core's range."""
    largest = env.config.max_frame_bytes
    for name, rate in (("fastest", FASTEST), ("slowest", NOMINAL)):
        env.set_rate(rate)
        runs = [frame(env.random, largest - short) for short in range(4)] + _frames(env, 80, 72)
        env.sent.gaps.clear()
        await env.both_ways(runs)
        line_time = len(env.sent.gaps) + sum(env.sent.gaps[1:])
        env.within("line time over the frames' own", 0.99, 1.02, line_time / sum(map(len, runs)))
        env.cover(f"Y13.{name}")
    env.expect_counts()


@BENCH.test(suite="nightly")
async def drift(env: PhyEnv) -> None:
    """Each direction gains or loses the idles that the clocks' difference calls for, and no more."""
    markers = len(env.mode.markers) / (env.config.marker_codewords * CODEWORD_BLOCKS) if env.config.fec else 0
    for rate in (0.96, 1.03):
        env.set_rate(rate)
        await env.restart_link()
        gap = [IDLES] * 3 * max(env.count, env.mode.lanes)
        runs = [run + gap for run in _frames(env, 300, 100)]
        await env.both_ways(runs)
        drift = (1 - (1 - markers) / rate) * sum(map(len, runs))
        env.within("idles deleted towards the line, over the drift", 0.5, 1.5, -env.sent.gained / drift)
        env.within("idles added towards the core, over the drift", 0.5, 1.5, env.received.gained / drift)
        env.expect_counts()


@BENCH.test(suite="nightly")
async def spare_idles(env: PhyEnv) -> None:
    """A sender that has no idles is asked for some, which a partner with a slower clock can delete."""
    env.set_rate(NOMINAL)
    words = SPARE_IDLE_WORDS * env.mode.lanes
    env.sending += ([control_word(env.random)] for _ in range(words + 200 * env.count))
    await env.drain(env.line_cycles(2 * words))
    spare = max(env.count, env.mode.lanes) + env.mode.lanes
    first = next((index for index, gap in enumerate(env.sent.gaps) if index > 200 and gap >= spare), 0)
    env.within("blocks before the spare idles", words - 200, words + 32 * env.count, first)
    env.cover("Y14.spare_idles")


@BENCH.test(suite="nightly")
async def faults_fill_the_line(env: PhyEnv) -> None:
    """Fault sequences are deleted like idles, so a link can send nothing else for ever."""
    env.set_rate(1.25)
    env.sent.checking = False
    env.sending.append([Column(REMOTE_FAULT * 2, 0x11)] * 600 * env.count)
    await env.drain()
    await env.cycles(100)
    env.expect_counts()
    env.cover("Y12.fault_sequences")


@BENCH.test(suite="nightly")
async def clocks_out_of_range(env: PhyEnv) -> None:
    """A buffer that runs over or dry spoils the frame, counts it, and carries the next."""
    for name, rate in (("fast", 1.6), ("slow", 0.6)):
        await env.restart_link()
        env.set_rate(rate)
        env.sent.checking = env.received.checking = False
        run = frame(env.random, 2 * env.config.max_frame_bytes * env.mode.lanes)
        env.sending.append(run)
        env.offer(run)
        await env.until(lambda: ERRORS in env.beat, "error characters")
        await env.drain(20_000)
        env.set_rate(1.024)
        await env.cycles(600)
        for counter, errors in env.status.fields("phy_tx_rate_errors", "phy_rx_rate_errors").items():
            env.within(counter, 1, len(run), errors)
        env.sent.restart()
        await env.relock(1)
        await _check_traffic(env)
        env.cover(f"Y15.core_too_{name}")


@BENCH.test(suite="nightly", variants=_EACH_MODE)
async def no_signal(env: PhyEnv) -> None:
    """A dark line and a stopped clock both give local fault."""
    env.received.checking = False
    env.driver.sender = None
    await env.until(lambda: not env.locked and env.beat[0] in FAULTS, "local fault", 800)
    await env.cycles(env.line_cycles(REALIGN_CODEWORDS * CODEWORD_BLOCKS))
    env.driver.switch_on([0 for _ in env.lanes])
    await env.relock(1000)
    await _check_traffic(env)
    env.driver.running = False
    await env.until(lambda: not env.locked and env.beat[0] in FAULTS, "local fault", 600)
    env.cover("Y15.dark", "Y15.clock_stopped")


@BENCH.test(suite="nightly", variants=_EACH_MODE[:1], fec=False)
async def every_bit_slip(env: PhyEnv) -> None:
    """Block lock is lost and found again at each of the 66 offsets."""
    for _ in range(BLOCK_BITS):
        env.received.checking = False
        env.driver.slip(0, 5)
        await env.until(lambda: not env.locked, "loss of lock", 3 * LOCK_SYNCS)
        await env.cycles(LOCK_SYNCS)
        env.compare("beat without lock", True, env.beat[0] in FAULTS)
        await env.relock(1000)
        env.offer(frame(env.random, 64))
        await env.drain()
    env.cover("Y5.every_offset")


@_without_fec
async def bad_syncs(env: PhyEnv) -> None:
    """Fifteen bad sync headers keep lock, and the next gives high BER. Enough in a row end lock."""
    env.set_rate(NOMINAL)
    env.driver.waiting += [_BAD_SYNC] * (UNLOCK_SYNCS - 1) + [IDLE_BLOCK] * LOCK_SYNCS
    await _check_traffic(env)
    env.received.checking = False
    env.driver.waiting.append(_BAD_SYNC ^ 3)
    await env.cycles(LOCK_SYNCS)
    env.compare("flags", {"phy_lock": 1, "phy_high_ber": 1}, env.status.fields("phy_lock", "phy_high_ber"))
    env.compare("beat under high BER", True, env.beat[0] in FAULTS)
    env.driver.waiting += [_BAD_SYNC] * (2 * UNLOCK_SYNCS - 1)
    await env.until(lambda: not env.locked, "loss of lock", LOCK_SYNCS)
    await env.relock(1000)
    await _check_traffic(env)
    env.cover("Y5.kept", "Y5.lost")


@BENCH.test(suite="nightly", variants=_EACH_MODE)
async def high_ber(env: PhyEnv) -> None:
    """High BER is set at its count, and cleared by the first whole window without it."""
    window = env.mode.high_ber_blocks(env.config.marker_codewords)
    spoilt = 4 if env.config.fec else 1
    sparse = [_BAD_SYNC] + [IDLE_BLOCK] * 7
    env.received.checking = False
    start = env.cycle
    env.driver.waiting += sparse * ((env.mode.high_ber_syncs - 1) // spoilt)
    await env.cycles(env.line_cycles(len(env.driver.waiting)) + 400)
    env.compare("high BER under the count", 0, env.status.field("phy_high_ber"))
    env.driver.waiting += sparse
    await env.until(lambda: env.status.field("phy_high_ber") and env.beat[0] in FAULTS, "high BER", 500)
    await env.until(lambda: not env.status.field("phy_high_ber"), "its end", env.line_cycles(2 * window))
    env.within("cycles", 1.9 * window / env.count, env.line_cycles(2 * window), env.cycle - start)
    await env.relock(100)
    await _check_traffic(env)
    env.cover("Y6.set", "Y6.cleared")


def _errors(env: PhyEnv, places: Iterable[int]) -> dict[int, int]:
    return {place: env.random.randrange(1, 1 << SYMBOL_BITS) for place in places}


def _anywhere(env: PhyEnv, count: int) -> dict[int, int]:
    return _errors(env, env.random.sample(range(env.mode.codeword_symbols), count))


async def _strike(env: PhyEnv, patterns: list[dict[int, int]]) -> None:
    """Put errors into consecutive codewords that are full of frames, and compare the counters."""
    env.driver.errors += patterns
    while len(env.driver.waiting) < len(patterns) * CODEWORD_BLOCKS:
        env.offer(_frames(env, 1)[0])
    await env.drain(20_000)
    await env.cycles(300)
    env.expect_counts()


@_with_fec
async def correctable_errors(env: PhyEnv) -> None:
    """Any count of errors up to t is corrected: anywhere, side by side, at both edges, and in the parity."""
    t, n = env.mode.correctable, env.mode.codeword_symbols
    patterns = [_anywhere(env, count) for count in range(t + 1)]
    for count in range(1, t + 1):
        patterns += [_errors(env, range(count)), _errors(env, range(n - count, n))]
    patterns += [_errors(env, range(low, low + t)) for low in (5, 512 - t, 510)]
    patterns += [_errors(env, [0, n - 1]), _errors(env, range(1, 4 * t, 4)), dict.fromkeys(range(t), 1023)]
    await _strike(env, patterns)
    env.compare("corrected codewords", len(patterns) - 1, env.status.field("fec_corrected"))
    env.compare("beats of local fault", 0, env.fault_beats)
    env.cover("Y9.every_count", "Y9.first_symbols", "Y9.last_symbols", f"Y8.{env.mode.name}")


@_with_fec
async def uncorrectable_errors(env: PhyEnv) -> None:
    """Beyond t errors the PHY does as the golden decoder, and two lost codewords in a row keep lock."""
    t, n = env.mode.correctable, env.mode.codeword_symbols
    env.set_rate(NOMINAL)
    lost = [_anywhere(env, count) for count in (t + 1, t + 1, t + 2, t + 3, 2 * t, 2 * t + 1, 100, n)]
    # With its first terms cut off, a codeword is that many errors from one which is too long to be sent.
    lost += [dict(enumerate(generator(t)[cut:])) for cut in (1, t)]
    await _strike(env, [each for pair in zip(lost[::2], lost[1::2], strict=True) for each in (*pair, {})])
    env.compare("failed codewords", len(lost), env.status.field("fec_failed"))
    # These errors are most of a codeword, so the decoder adds the rest. They all lie in the parity.
    await _strike(env, [dict(list(enumerate(generator(t), n - 2 * t - 1))[t:])])
    env.compare("miscorrected codewords", 1, env.status.field("fec_corrected"))
    env.compare("beats of local fault", 0, env.fault_beats)
    env.cover("Y9.failed", "Y9.root_outside", "Y9.miscorrected", "Y11.lock_kept")


@_with_fec
async def lost_codewords(env: PhyEnv) -> None:
    """Three lost codewords in a row end lock, and the next good one brings it back without a marker."""
    env.received.checking = False
    for count in (UNLOCK_CODEWORDS, REALIGN_CODEWORDS - 1):
        env.driver.errors += (_anywhere(env, 40) for _ in range(count))
        await env.until(lambda: not env.locked, "loss of lock", env.line_cycles(9 * CODEWORD_BLOCKS))
        await env.until(lambda: env.locked, "lock", env.line_cycles((count - 1) * CODEWORD_BLOCKS))
    env.compare("local fault was shown", True, env.fault_beats > 0)
    await env.cycles(100)
    await env.relock(100)
    await _check_traffic(env)
    env.cover("Y11.lock_lost")


@_with_fec
async def every_marker_offset(env: PhyEnv) -> None:
    """The first markers give lock at every offset, and on four lanes in every order and with any skew."""
    orders, most = list(permutations(env.lanes)), MAX_SKEW_WORDS * LANE_BITS
    for number in range(max(LANE_BITS // env.mode.lanes, len(orders))):
        skews = [env.random.randrange(MAX_SKEW_WORDS) * LANE_BITS * (len(orders) > 1) for _ in env.lanes]
        delays = [skew + (env.mode.lanes * number + lane) % LANE_BITS for lane, skew in enumerate(skews)]
        await env.restart_link(delays, list(orders[number % len(orders)]))
        env.offer(frame(env.random, 64))
        await env.drain()
    if len(orders) > 1:
        await env.restart_link([7, most + 7, 7, 100])
        await _check_traffic(env)
        await env.reset_alone()
        env.driver.switch_on([0, 0, most + 8 * LANE_BITS, 0])
        await env.cycles(env.line_cycles(40 * CODEWORD_BLOCKS))
        env.compare("lock with too much skew", False, env.locked)
        env.cover("Y11.every_lane_order", "Y11.most_skew", "Y11.too_much_skew")
    env.cover("Y11.every_offset")


@_with_fec
async def damaged_markers(env: PhyEnv) -> None:
    """A marker is found with three wrong nibbles, in either half, and not with four."""
    for nibbles in ((0, 1, 3), (8, 11, 13), (0, 2, 4, 13)):
        await env.reset_alone()
        errors: dict[int, int] = {}
        for nibble in nibbles:
            place, bit = divmod(env.mode.marker_place(0, 4 * nibble), SYMBOL_BITS)
            errors[place] = errors.get(place, 0) | 1 << bit
        env.driver.errors.append(errors)
        env.driver.switch_on([env.random.randrange(LANE_BITS) for _ in env.lanes])
        await env.cycles(env.line_cycles(10 * CODEWORD_BLOCKS))
        env.compare("lock", len(nibbles) <= WRONG_NIBBLES, env.locked)
    env.cover("Y11.damaged_marker")


@_with_fec
async def slips_under_fec(env: PhyEnv) -> None:
    """A slip ends lock, even of a symbol or a codeword, which still decode. Later markers mend it."""
    period = env.line_cycles(env.config.marker_codewords * CODEWORD_BLOCKS)
    codeword = env.config.line_mode.codeword_symbols * SYMBOL_BITS // len(env.lanes)
    slips = ([env.lanes[-1]], 1, 1), (env.lanes, SYMBOL_BITS, 1), (env.lanes, codeword, 2)
    for lanes, bits, periods in slips:
        env.received.checking = False
        for lane in lanes:
            env.driver.slip(lane, bits)
        await env.until(lambda: not env.locked, "loss of lock", periods * period + 400)
        await env.cycles(env.line_cycles(2 * CODEWORD_BLOCKS))
        await env.relock(2 * period + 400)
        await _check_traffic(env)
    env.cover("Y11.bit_slip", "Y11.symbol_slip")
