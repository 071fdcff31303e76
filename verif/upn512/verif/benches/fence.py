"""The two fences of a port, between a source that turns to junk and rule M5, compared in every cycle."""

from collections import defaultdict

from upn512.rtl.crossbar.fence import Fence
from upn512.rtl.crossbar.interface import REPLY_SOURCE, Geometry
from upn512.verif.kit.bench import Bench
from upn512.verif.kit.environment import Environment
from upn512.verif.kit.pins import Pin, StructPin

Fields = dict[str, int]
_TO_FIRST_BEAT, _DONE_AHEAD, _TO_NEXT_START = 3, 8, 6


class FenceEnv(Environment):
    """`episode` plans what the source gives and what must come out, up to a halt and beyond it."""

    forwarding = True

    def build_phase(self) -> None:
        shape = Geometry(self.config, self.forwarding)
        self._pins = {n: Pin(self.dut, n) for n in ("halted", "reply_vc", "i_done", "i_more", "done", "more")}
        self._turn = StructPin(self.dut, "turn", shape.turn)
        self._in, self._out = (StructPin(self.dut, name, shape.flit) for name in ("i_flit", "flit"))

    def restart(self) -> None:
        self._halt = float("inf")
        self._turns: dict[int, Fields] = defaultdict(dict)
        self._given: dict[int, Fields] = {}
        self._expected: dict[int, Fields] = {}
        self._dones: set[int] = set()
        self._reply_vc, self._last_class, self._cut_end = self.random.getrandbits(1), 0, 0
        self.drive()

    async def episode(self) -> None:
        start = self.cycle + 3
        self._halt = start + self.random.randrange(3 * self.config.max_frame_beats + 20)
        while start < self._halt + 20:
            start = self._grant(start) + _TO_NEXT_START + self.random.choice([0, 0, 1, 5])
        await self.cycles(start + _DONE_AHEAD - self.cycle)
        await self.reset()

    def _grant(self, start: int) -> int:
        """Plan one grant, and return the cycle of its `done`."""
        random, most, halt = self.random, self.config.max_frame_beats, self._halt
        source = random.choice([None, None, 0, 1, REPLY_SOURCE]) if self.forwarding else None
        vc = {None: random.getrandbits(1), REPLY_SOURCE: self._reply_vc}.get(source, source or 0)
        self._turns[start - 1]["queue.cos"] = vc if source is None else ~vc
        self._turns[start] |= {"start": 1} if source is None else {"start_multicast": 1 << source}
        label = {"beat.vc": vc, "tclass": random.randrange(self.config.traffic_classes)}
        first, sound = start + _TO_FIRST_BEAT, {}
        at = first
        for frames_left in reversed(range(random.choice([1, 1, 3]) if self.forwarding else 1)):
            beats = random.choice([1, most, random.randint(1, most)])
            for index in range(beats):
                ends = {"beat.first": index == 0, "beat.last": index == beats - 1, "more": frames_left > 0}
                sound[at + index] = (
                    label | ends | {"beat.data": random.getrandbits(self.config.width), "beat.bad": 0}
                )
            done, at = max(at - 2, at + beats - 1 - _DONE_AHEAD), at + max(beats, 2)
        sent = {cycle: beat for cycle, beat in sound.items() if cycle < halt}
        self._given |= sent
        self._expected |= sent
        self._last_class = label["tclass"] if sent else self._last_class
        if len(sent) < len(sound):
            done = self._poison(start, done if done < halt else None, vc, sent)
        self._dones.add(done)
        return done

    def _poison(self, start: int, done: int | None, vc: int, sent: dict[int, Fields]) -> int:
        """The beats that finish a grant. A `done` that is owed comes with the next such last beat."""
        begin = end = max(int(self._halt), start + _TO_FIRST_BEAT)
        done = done or (self._cut_end if self._cut_end > start else None)
        if not self.forwarding:
            end = start + _TO_FIRST_BEAT + self.config.max_frame_beats - 1
            end = min(end, done + _DONE_AHEAD) if done else end
        inside = bool(sent) and not sent[max(sent)]["beat.last"]
        label = {"beat.vc": vc * (self.forwarding or bool(sent)), "tclass": self._last_class, "more": 0}
        for cycle in range(begin, end + 1):
            ends = {"beat.first": cycle == begin and not inside, "beat.last": cycle == end}
            self._expected[cycle] = label | ends | {"beat.data": 0, "beat.bad": 1}
        place = "inside" if inside else "between" if sent else "before"
        self.cover(f"M5.{'frame' if self.forwarding else 'contribution'}.{place}")
        self._cut_end = end
        return done or end

    def drive(self) -> None:
        now, pins, junk = self.cycle + 1, self._pins, self.random.getrandbits
        halted, beat = now >= self._halt, dict(self._given.get(now, {}))
        idle = junk(self._in.width) & ~self._in.pack(**{"beat.valid": not halted})
        pins["halted"].drive(halted)
        pins["reply_vc"].drive(junk(1) if now > self._halt else self._reply_vc)
        pins["i_done"].drive(junk(1) if halted else now in self._dones)
        pins["i_more"].drive(beat.pop("more", junk(1)))
        self._in.drive(self._in.pack(**beat, **{"beat.valid": 1}) if beat else idle)
        self._turn.drive(self._turn.pack(**{"queue.cos": junk(8)} | self._turns[now]))

    def sample(self) -> None:
        expected = self._expected.get(self.cycle, {})
        actual = self._out.fields(*(name for name in expected if name != "more"))
        actual |= {"more": self._pins["more"].read()} if expected else {}
        self.compare("valid", bool(expected), bool(self._out.field("beat.valid")))
        self.compare("beat", expected, actual)
        self.compare("done", self.cycle in self._dones, bool(self._pins["done"].read()))


class ContributionFenceEnv(FenceEnv):
    forwarding = False


BENCH = Bench("fence", lambda config: Fence(Geometry(config, True)), FenceEnv, ("small", "wide"))
CONTRIBUTION_BENCH = Bench(
    "contribution_fence", lambda config: Fence(Geometry(config, False)), ContributionFenceEnv, BENCH.variants
)


@BENCH.test()
@CONTRIBUTION_BENCH.test()
async def halts(env: FenceEnv) -> None:
    """Frames and runs pass unchanged until a halt in any cycle. Every grant is then finished with poison."""
    for _ in range(40):
        await env.episode()
