"""Characters on the receive pins that the partner would not send, and what the link makes of them."""

from collections import Counter, deque
from collections.abc import Iterator

from upn512.model.link import Decoder, Verdict, WireFrame, with_fcs
from upn512.protocol.ethernet import MIN_LENGTH
from upn512.protocol.link import LOCAL_FAULT, WORD_BYTES, Char, Word, WordType, rx_slack_beats
from upn512.verif.scoreboards.in_order import Carried

from .environment import BENCH, LinkEnv

PREAMBLE = Word(WordType.PLAIN).encode()
_RECEIVE_EVENTS = (*(verdict.value for verdict in Verdict), "rx_bad_control_word")


class Line:
    """Characters to play into a link, in place of its partner's."""

    def __init__(self, env: LinkEnv) -> None:
        self._env = env
        self._chars = bytearray()
        self._control = 0
        self.step = 4 if env.config.width == 64 else WORD_BYTES
        """Frames and words may begin on multiples of this."""

    def add(self, chars: bytes, control: int = 1) -> "Line":
        """By default the first is a control character and the rest are data."""
        self._control |= control << len(self._chars)
        self._chars += chars
        return self

    def idle(self, least: int, step: int | None = None) -> "Line":
        """At least so many idles, up to a multiple of `step`."""
        count = least + -(len(self._chars) + least) % (step or self.step)
        return self.add(bytes([Char.IDLE]) * count, (1 << count) - 1)

    def frame(self, octets: bytes, preamble: bytes = PREAMBLE, ending: int = Char.TERMINATE) -> "Line":
        """`octets` include the FCS."""
        return self.add(preamble + octets).add(bytes([ending]))

    def beats(self) -> Iterator[tuple[int, int]]:
        size = self._env.config.beat_bytes
        self.idle(0, size)
        for low in range(0, len(self._chars), size):
            yield (
                int.from_bytes(self._chars[low : low + size], "little"),
                self._control >> low & (1 << size) - 1,
            )

    async def play(self) -> None:
        """Drive the characters, and then the partner's again."""
        env, beats = self._env, deque(self.beats())
        env.end.noise = lambda *partners: beats.popleft() if beats else (partners[0], partners[1])
        await env.cycles(len(beats))
        env.end.noise = None

    async def judge(self) -> Counter[str]:
        """Play, and compare the frames passed up and the counts with the golden decoder's."""
        env, expected = self._env, Counter[str]()
        decoder = Decoder(env.config, pipelined=True)
        self.idle(env.config.beat_bytes)
        for item in (item for beat in self.beats() for item in decoder.step(*beat)):
            if isinstance(item, WireFrame):
                expected[item.verdict.value] += 1
                if item.verdict is Verdict.GOOD:
                    env.inward.expect(Carried(item.data))
            expected["rx_bad_control_word"] += item is None
        env.counters.clear()
        await self.play()
        await env.cycles(80)
        await env.settle()
        env.counted(**{name: expected[name] for name in _RECEIVE_EVENTS})
        return +expected


def _good(env: LinkEnv, length: int = MIN_LENGTH) -> bytes:
    return with_fcs(env.random.randbytes(length))


@BENCH.test()
async def every_short_length(env: LinkEnv) -> None:
    """Runts of every length and giants are counted, and the frame behind each is intact."""
    line, longest = Line(env), env.frames.longest
    odd = [*(bytes(n) if n < 4 else _good(env, n - 4) for n in range(1, 64)), _good(env, longest + 1)]
    for octets in (*odd, _good(env, longest + 64), _good(env, 4 * longest)):
        line.frame(octets).idle(11, env.config.beat_bytes).frame(_good(env)).idle(11, env.config.beat_bytes)
    env.compare("events", {"rx_runt": 63, "rx_giant": 3, "rx_frames": 66}, await line.judge())


@BENCH.test()
async def damage_in_any_place(env: LinkEnv) -> None:
    """Any flipped bit of a preamble drops its frame. A wrong FCS, ending or poison shows in any lane."""
    line, size = Line(env), env.config.beat_bytes
    for bit in range(8, 64):
        damaged = (int.from_bytes(PREAMBLE, "little") ^ 1 << bit).to_bytes(WORD_BYTES, "little")
        line.frame(_good(env), damaged).idle(11, size)
    for extra in range(size):
        data = env.random.randbytes(MIN_LENGTH + extra)
        flipped = int.from_bytes(with_fcs(data), "little") ^ 1 << 7 * extra
        line.frame(flipped.to_bytes(len(data) + 4, "little")).idle(11, size)
        line.frame(with_fcs(data), ending=(Char.ERROR, Char.IDLE)[extra % 2]).idle(11, size)
        line.frame(with_fcs(data, poisoned=True)).idle(11, size)
    events = {"rx_bad_preamble": 56, "rx_bad_fcs": 2 * size, "rx_poisoned": size}
    env.compare("events", events, await line.judge())


@BENCH.test()
async def damaged_words(env: LinkEnv) -> None:
    """A control word with any bit flipped is counted, and so is one in the other form."""
    line, size, sets = Line(env), env.config.beat_bytes, env.config.ordered_sets
    for bit in range(8, 64):
        word = Word(WordType.CREDIT, vc0=env.random.getrandbits(14), vc1=env.random.getrandbits(14))
        intact = word.encode(ordered_sets=sets)
        damaged = (int.from_bytes(intact, "little") ^ 1 << bit).to_bytes(WORD_BYTES, "little")
        for raw in (intact, damaged, word.encode(ordered_sets=not sets)):
            line.add(raw).idle(0, size)
    env.compare("events", {"rx_bad_control_word": 2 * 56}, await line.judge())


@BENCH.test()
async def any_boundary(env: LinkEnv) -> None:
    """Frames arrive wherever they may start. With the shortest gaps, only an overrun drops one, counted."""
    size = env.config.beat_bytes
    for gap in (4, 11, 2 * size):
        line = Line(env)
        for _ in range(200):
            line.frame(_good(env, env.random.randrange(MIN_LENGTH, 140)))
            line.idle(gap + env.random.randrange(gap // 2))
        events = await line.judge()
        overruns = events["rx_bad_preamble"]
        env.compare("frames passed up or counted", 200, events["rx_frames"] + overruns)
        env.within("overruns", 0, 100 if rx_slack_beats(env.config) and gap < size else 0, overruns)
        env.cover("link.any_boundary", *["link.overrun"] * bool(overruns))


@BENCH.test()
async def misplaced_starts_and_words(env: LinkEnv) -> None:
    """A start or control word in a lane where none may begin is counted, and so is a word too many."""
    line, size = Line(env), env.config.beat_bytes
    word = Word(WordType.CREDIT).encode(ordered_sets=env.config.ordered_sets)
    lanes = [lane for lane in range(size) if lane % line.step]
    for lane in lanes:
        line.idle(lane, 1).frame(_good(env)).idle(11, size).idle(lane, 1).add(word).idle(0, size)
    for _ in range(size // WORD_BYTES):
        line.add(word)
    events = {"rx_bad_preamble": len(lanes), "rx_bad_control_word": len(lanes) + size // WORD_BYTES - 1}
    env.compare("events", events, await line.judge())
    env.cover("link.misplaced")


@BENCH.test()
async def shifted_partner(env: LinkEnv) -> None:
    """With LLR and credits, nothing is lost behind inserted idle blocks, nor from a partner that packs."""
    size, step = env.config.beat_bytes, Line(env).step
    for shift in range(0, size, step):
        await env.reset()
        carried = [int.from_bytes(bytes([Char.IDLE]) * shift, "little"), (1 << shift) - 1]

        def delay(
            data: int, control: int, shift: int = shift, carried: list[int] = carried
        ) -> tuple[int, int]:
            data, control = data << 8 * shift | carried[0], control << shift | carried[1]
            carried[:] = data >> 8 * size, control >> size
            return data & (1 << 8 * size) - 1, control & (1 << size) - 1

        env.end.noise, env.partner.packed = delay, not shift
        await env.bring_up()
        env.push(10)
        await env.offer(10)
        await env.settle()
        await env.credits_return()
        if shift:
            env.counted(rx_bad_preamble=0, rx_bad_control_word=0, llr_tx_replay=0, llr_tx_nack_ctl_os=0)
    env.cover("link.shifted_partner")


@BENCH.test()
async def ordered_set_behind_a_frame(env: LinkEnv) -> None:
    """An ordered set right behind a terminate, in any lane, does not spoil the frame."""
    line = Line(env)
    for start in (0, line.step):
        for length in range(MIN_LENGTH, MIN_LENGTH + 16):
            line.idle(start, 1).frame(_good(env, length)).idle(0, 4).add(LOCAL_FAULT[:3] + b"\x03")
            line.idle(env.config.beat_bytes, env.config.beat_bytes)
    env.compare("events", {"rx_frames": 32}, await line.judge())
    env.cover("link.ordered_set_behind_a_frame")


@BENCH.test()
async def junk(env: LinkEnv) -> None:
    """A good frame passes after any junk."""
    line, random, size = Line(env), env.random, env.config.beat_bytes
    for _ in range(100):
        for _ in range(random.randrange(1, 12)):
            control = random.choice([0, 0, 1, 16, random.getrandbits(size)])
            chars = bytes(
                random.choice(list(Char)) if control >> n & 1 else random.randrange(256) for n in range(size)
            )
            line.add(
                PREAMBLE + chars[WORD_BYTES:] if control == 1 and random.random() < 0.5 else chars, control
            )
        frame = _good(env, 64)
        line.idle((1 + rx_slack_beats(env.config)) * size, size).frame(frame).idle(11, size)
        env.inward.expect(Carried(frame[:-4]))
    await line.play()
    await env.settle()


@BENCH.test()
async def latency(env: LinkEnv) -> None:
    """A frame takes the stated cycles each way."""
    width = env.config.width
    for length in (MIN_LENGTH, env.frames.longest):
        await env.cycles(40)
        env.push(1, length)
        await env.until(lambda: env.stream.beat, "the first beat")
        pushed = env.cycle
        await env.until(lambda: env.end.heard[0] & 0xFF == Char.START, "the preamble")
        env.compare("cycles to txd", {64: 6, 128: 7}.get(width, 8), env.cycle - pushed - 1)
        await env.offer(1, length)
        await env.until(lambda: env.end.driven[0] & 0xFF == Char.START, "the preamble")
        driven = env.cycle + (width == 64)
        await env.until(lambda: env.passing_up, "the first beat")
        expected = 6 if width == 64 else 7 + (width == 512 and length == MIN_LENGTH)
        env.compare("cycles from rxd", expected, env.cycle - driven - 1)
        await env.settle()
