"""The egress behind a stand-in for the crossbar, compared with its golden model in every cycle."""

from collections import Counter
from collections.abc import Iterable
from itertools import product

from upn512.model.cycle import Beat, EgressModel, Room, split_beats
from upn512.model.portsets import next_in_turn, set_of
from upn512.protocol.config import VCS, ceil_div
from upn512.protocol.registers import WEIGHT_BYTES
from upn512.rtl.common.beats import beat_layout
from upn512.rtl.crossbar.interface import GRANT_TO_DATA, MATCH_CYCLES, START_CYCLE, Geometry
from upn512.rtl.egress import Egress
from upn512.rtl.egress.deficit_round_robin import WEIGHT_BITS
from upn512.verif.agents.beats import BeatCodec
from upn512.verif.kit.bench import Bench
from upn512.verif.kit.environment import Environment
from upn512.verif.kit.pins import Pin, StructPin

_OVERHEAD_BYTES = 24


class EgressEnv(Environment):
    """Each class in `senders` always has a frame of that many beats. The classes that may send take turns."""

    def build_phase(self) -> None:
        dut, config = self.dut, self.config
        shape = Geometry(config, forwarding=True)
        self.classes = range(config.traffic_classes)
        self._pins = {name: Pin(dut, name) for name in ("weights", "link_room", "crossbar_free")}
        self._origin = Pin(dut, "crossbar_origin")
        if config.pause_frames:
            Pin(dut, "paused").drive(0)
        self._room = StructPin(dut, "crossbar_room", shape.room)
        self._flit = StructPin(dut, "crossbar_flit", shape.flit)
        self._in = BeatCodec(self._flit, config, self.random, "beat.")
        self._out = BeatCodec(StructPin(dut, "o", beat_layout(config)), config, self.random)

    def restart(self) -> None:
        self.model = EgressModel(self.config)
        self.weights, self.link_room = [16 for _ in self.classes], (1 << VCS) - 1
        self.senders: dict[int, int] = {}
        self.sent: Counter[int] = Counter()
        """Each class's time on the link, in beats."""
        self._flits: dict[int, tuple[Beat, int]] = {}
        self._held = range(0)
        """The cycles in which an input holds the output."""
        self._last_class = -1
        self.drive()

    async def finish(self) -> None:
        self.senders = {}
        await self.drain()

    def drive(self) -> None:
        now = self.cycle + 1
        flit = self._flits.pop(now, None)
        self._shown = flit, now not in self._held, self.link_room, list(self.weights)
        beat, traffic_class = flit or (None, self.random.choice(self.classes))
        self._flit.drive(self._in.pack(beat) | self._flit.pack(tclass=traffic_class))
        self._origin.drive(self.random.randrange(self.config.ports))
        self._pins["crossbar_free"].drive(now not in self._held)
        self._pins["link_room"].drive(self.link_room)
        self._pins["weights"].drive(sum(w << WEIGHT_BITS * index for index, w in enumerate(self.weights)))

    def sample(self) -> None:
        flit = self._shown[0]
        self.room = Room(*self._room.fields("vcs", "classes", "blocked").values())
        self.compare("room", self.model.step(*self._shown), self.room)
        self.compare("beat", flit[0] if flit else None, self._out.read())
        asking = set_of(self.senders) & self.room.classes
        if asking and self.room.vcs and self.cycle >= self._held.stop:
            self._last_class = next_in_turn(asking, self._last_class)
            self._start(self._last_class)

    def _start(self, traffic_class: int) -> None:
        size, beats, start = self.config.beat_bytes, self.senders[traffic_class], self.cycle + START_CYCLE
        vc = next_in_turn(self.room.vcs, self.random.randrange(VCS))
        data = self.random.randbytes(beats * size - self.random.randrange(size))
        for index, beat in enumerate(split_beats(data, size, vc, self.random.random() < 0.1)):
            self._flits[start + GRANT_TO_DATA + index] = beat, traffic_class
        self._held = range(start - 1, self.cycle + max(beats, MATCH_CYCLES))
        self.sent[traffic_class] += beats + ceil_div(_OVERHEAD_BYTES, size)

    def waits(self) -> Iterable[str]:
        if self._flits:
            yield f"the crossbar has {len(self._flits)} more beats to send"


BENCH = Bench("egress", Egress, EgressEnv, ("small", "five", "ecc"))


@BENCH.test()
async def random_traffic(env: EgressEnv) -> None:
    """Classes come and go with frames of any size, while weights change and the link loses room."""
    random, longest = env.random, env.config.max_frame_beats
    for _ in range(80):
        lengths = [1, MATCH_CYCLES, longest, random.randint(1, longest)]
        env.senders = {index: random.choice(lengths) for index in env.classes if random.random() < 0.7}
        env.weights[random.choice(env.classes)] = random.choice([0, 1, 1, 2, 3, 5])
        env.link_room = random.choice([3, 3, 3, 2, 1, 0])
        await env.cycles(random.choice([random.randint(1, 15), random.randint(1, 4 * longest)]))
    env.cover("E1.beats_pass")


@BENCH.test(variants=("small",), traffic_classes=2)
async def weighted_shares(env: EgressEnv) -> None:
    """Two classes share the link in the ratio of their weights, whatever the sizes of their frames."""
    for weights in ([1, 3], [7, 2], [0, 1]):
        env.weights, env.senders = weights, {0: env.config.max_frame_beats, 1: MATCH_CYCLES + 2}
        await env.cycles(400)
        env.sent.clear()
        await env.until(lambda: min(env.sent[0], env.sent[1]) > 700, "both classes to send", 20_000)
        ratio = max(1, weights[0]) / weights[1]
        env.within("ratio of link time", 0.85 * ratio, 1.15 * ratio, env.sent[0] / env.sent[1])
    env.cover("E2.weighted")


@BENCH.test(variants=("five", "small"))
async def every_weight_bit(env: EgressEnv) -> None:
    """A class sends a whole quantum in a round, for each bit of each class's weight, and for all bits."""
    for traffic_class, weight in product(env.classes, (*(1 << bit for bit in range(WEIGHT_BITS)), 255)):
        await env.reset()
        env.weights = [weight if index == traffic_class else 1 for index in env.classes]
        env.senders = {traffic_class: env.config.max_frame_beats}
        await env.cycles(weight * WEIGHT_BYTES // env.config.beat_bytes + 100)
    env.cover("E2.largest_weight")


@BENCH.test()
async def class_alone(env: EgressEnv) -> None:
    """A class with the least weight keeps the output busy, once the others have fallen silent."""
    longest = max(env.config.max_frame_beats, MATCH_CYCLES)
    for traffic_class in env.classes:
        env.weights = [1 if index == traffic_class else 200 for index in env.classes]
        env.senders = dict.fromkeys(env.classes, longest)
        await env.cycles(200)
        env.senders = {traffic_class: longest}
        await env.cycles(100)
        env.sent.clear()
        await env.cycles(20 * longest)
        env.within("beats sent", 18 * longest, float("inf"), env.sent[traffic_class])
    env.cover("E2.alone")


@BENCH.test()
async def blocked_link(env: EgressEnv) -> None:
    """A VC shows as blocked after two largest frames' time without room, and stays so until it has room."""
    limit = 2 * env.config.max_frame_beats
    for vc, cycles in product(range(VCS), (limit - 1, limit, limit + 1, 5 * limit)):
        env.link_room = 3 ^ 1 << vc
        await env.cycles(cycles)
        env.link_room = 3
        await env.cycles(3)
        env.compare("blocked VCs", (cycles >= limit) << vc, env.room.blocked)
        await env.cycles(1)
        env.compare("blocked VCs with room", 0, env.room.blocked)
    env.cover("E3.blocked")
