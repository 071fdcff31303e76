"""Frames on a link that stays up."""

from itertools import accumulate, pairwise, product

from upn512.protocol.ethernet import MIN_LENGTH
from upn512.protocol.link import CREDIT_BITS, GAP_BYTES, SEQ_BITS, Char, Word, WordType, wire_cycles
from upn512.verif.agents.beats import StreamFrame
from upn512.verif.agents.ports import DAMAGES, Transmit
from upn512.verif.scoreboards.in_order import Carried

from .environment import BENCH, LinkEnv


@BENCH.test()
async def plain_frames(env: LinkEnv) -> None:
    """Without LLR, frames that end in every lane pass both ways, and each kind of damage is counted and
    marked.
    """
    for length in [*range(MIN_LENGTH, MIN_LENGTH + env.config.beat_bytes + 1), env.frames.longest]:
        env.push(1, length)
        await env.offer(1, length)
    env.push(1, bad=True)
    for length in range(16, MIN_LENGTH, 7):
        env.push(1, length, bad=True)
    for damage in DAMAGES:
        await env.offer(1, damage=damage)
        await env.offer(1)
    for length in (MIN_LENGTH - 1, env.frames.longest + 1):
        await env.links.play([Transmit(0, env.frames.plain(1, 0, length), damage="bad_fcs")])
    await env.settle()
    good = env.inward.delivered
    env.counted(
        rx_frames=good, tx_frames=env.outward.delivered, rx_bad_fcs=2, rx_poisoned=1, rx_runt=1, rx_giant=1
    )


@BENCH.test()
async def line_rate(env: LinkEnv) -> None:
    """With LLR and credits and full load both ways, only control words take line time from the frames."""
    await env.bring_up()
    env.push(40, env.frames.longest)
    await env.offer(40, env.frames.longest)
    await env.until(lambda: env.outward.delivered == 5, "the first frames")
    start = env.cycle
    await env.until(lambda: env.outward.delivered == 35, "the later frames")
    ideal = 30 * wire_cycles(env.config, env.frames.longest)
    if env.config.width == 64:  # the small replay buffer does not cover a wider port's round trip
        # An ACK, a credit word and part of a beat to align them, at most once a frame.
        env.within("cycles for 30 frames", ideal - 2, ideal + 3 * 30, env.cycle - start)
        env.cover("link.line_rate")
    await env.settle()
    env.counted(llr_tx_replay=0, llr_tx_ok=40, llr_rx_expected_seq_good=40, replay_timeout=0)


@BENCH.test(variants=("small",), width=64)
async def gaps(env: LinkEnv) -> None:
    """Between frames of any lengths that wait to leave, gaps average 12 bytes and never owe more than 3."""
    for _ in range(300):
        env.push(1, MIN_LENGTH + env.random.randrange(16))
    places: dict[int, list[int]] = {Char.START: [], Char.TERMINATE: []}
    while env.unpushed:
        await env.cycles(1)
        data, control = env.end.heard
        for lane, char in enumerate(data.to_bytes(8, "little")):
            if control >> lane & 1 and char in places:
                places[char].append(8 * env.cycle + lane)
    ends_and_starts = zip(places[Char.TERMINATE], places[Char.START][1:], strict=False)
    for deficit in accumulate(GAP_BYTES - (start - end) for end, start in ends_and_starts):
        env.within("idle bytes owed", 0, 3, deficit)
    await env.settle()


@BENCH.test()
async def noise(env: LinkEnv) -> None:
    """Frames, poisoned ones too, arrive once and in order while frames and words are lost and corrupted
    both ways.
    """
    await env.bring_up(init_seq=(1 << SEQ_BITS) - 9, init_credit=(1 << CREDIT_BITS) - 9)
    env.end.tamper = env.partner.tamper_rx = env.links.lossy(0.12)
    for _ in range(6):
        env.push(9)
        env.push(1, bad=True)
        await env.offer(9)
        await env.offer(1, damage="poisoned")
    await env.settle()
    env.end.tamper = env.partner.tamper_rx = None
    await env.credits_return()
    env.counted(llr_rx_expected_seq_good=54, llr_rx_expected_seq_poisoned=6, llr_tx_discard=0)
    env.cover("link.numbers_wrap")


@BENCH.test()
async def bit_errors(env: LinkEnv) -> None:
    """Flipped data and control bits on the way in, wherever they fall, forge no frame, number or credit."""
    await env.bring_up()
    width, size, random = env.config.width, env.config.beat_bytes, env.random

    def flip(data: int, control: int) -> tuple[int, int]:
        if random.random() * env.config.max_frame_beats > (1.5 if control else 0.2) * 0.5:
            return data, control
        bit = random.randrange(width + size)
        return (data ^ 1 << bit, control) if bit < width else (data, control ^ 1 << bit - width)

    env.end.noise = flip
    env.push(40)
    await env.offer(80)
    await env.settle()
    env.end.noise = None
    await env.credits_return()


@BENCH.test()
async def first_counts(env: LinkEnv) -> None:
    """Every bit of the first sequence number and of the first credit count reaches the wire."""
    words: dict[WordType, Word] = {}

    def listen(word: Word, data: bytes | None) -> None:
        words[word.type] = word

    pattern = env.random.getrandbits(SEQ_BITS)
    for bits in (pattern, ~pattern):
        seq, count = bits % (1 << SEQ_BITS), bits % (1 << CREDIT_BITS)
        await env.reset()
        env.partner.tamper_rx = listen
        await env.bring_up(init_seq=seq, init_credit=count)
        first = words[WordType.CC_INIT]
        env.compare("first counts", (seq, count, count), (words[WordType.INIT].seq, first.vc0, first.vc1))
        env.push(3)
        await env.offer(3)
        await env.settle()
        await env.credits_return()


@BENCH.test()
async def words_between_frames(env: LinkEnv) -> None:
    """While frames wait to leave, credits and ACKs still go out once in every `ctlos_target_spacing`."""
    times: dict[WordType, list[int]] = {}

    def listen(word: Word, data: bytes | None) -> None:
        times.setdefault(word.type, []).append(env.cycle)

    slack = int(wire_cycles(env.config, env.frames.longest)) + 4
    for retry, beats in product((0, 1), (40, 100)):
        await env.reset()
        await env.bring_up(mode_local=retry, mode_remote=retry)
        env.configure(ctlos_target_spacing=beats * env.config.beat_bytes)
        env.partner.tamper_rx = listen
        times.clear()
        env.push(30, env.frames.longest)
        await env.settle()
        for word_type in (WordType.CREDIT, *[WordType.ACK] * retry):
            gaps = [later - earlier for earlier, later in pairwise(times[word_type])]
            env.within(f"the longest wait for a {word_type.name}", 1, beats + slack, max(gaps))


@BENCH.test(variants=("small",))
async def idle_spacing(env: LinkEnv) -> None:
    """An idle link repeats its ACK once in `ctlos_target_spacing`, for every bit of that setting."""
    acks: list[int] = []

    def listen(word: Word, data: bytes | None) -> None:
        acks.extend([env.cycle] * (word.type is WordType.ACK))

    await env.bring_up(credit_enable=0, ctlos_target_spacing=32 * env.config.beat_bytes)
    await env.cycles(50)
    env.partner.tamper_rx = listen
    longest = (1 << 16) // env.config.beat_bytes
    await env.until(lambda: acks, "the first ACK")
    for beats in (64 | 1 << bit for bit in range(longest.bit_length() - 1)):
        env.configure(ctlos_target_spacing=beats * env.config.beat_bytes)
        del acks[:-1]
        await env.until(lambda: len(acks) > 1, "the next ACK", longest)
        env.compare("cycles between ACKs", beats, acks[1] - acks[0])


@BENCH.test()
async def plain_preamble(env: LinkEnv) -> None:
    """Without LLR and credits, a frame of either VC has Ethernet's own preamble."""
    preambles: list[Word] = []
    env.partner.tamper_rx = lambda word, data: preambles.append(word)
    await env.ready()
    for vc in (0, 1):
        frame = env.random.randbytes(env.frames.length())
        env.stream.enqueue(StreamFrame(frame, vc))
        env.outward.expect(Carried(frame, 0))
        await env.settle()
    env.compare("preambles", [WordType.PLAIN] * 2, [word.type for word in preambles])


@BENCH.test(variants=("ecc",), ecc=True)
async def replay_buffer_errors(env: LinkEnv) -> None:
    """One flipped bit in the replay buffer is corrected.

    With two, the frame leaves poisoned and the next is whole.
    """
    await env.bring_up()
    for inject in (1, 2, 0):
        env.pins["ecc_inject"].drive(inject)
        env.expect_poisoned = inject == 2
        env.push(3)
        await env.settle()
        env.compare(
            "corrected and failed",
            (inject == 1, inject == 2),
            (bool(env.counters.pop("ecc_corrected", 0)), bool(env.counters.pop("ecc_failed", 0))),
        )
    env.cover("ecc.link.corrected", "ecc.link.detected")
