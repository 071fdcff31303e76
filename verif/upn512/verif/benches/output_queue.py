"""Both output queues behind a stand-in for a tiled crossbar, compared with their model in every cycle."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import pairwise

from upn512.model.cycle import Beat, Carried, Delivery, OutputQueueModel, Room, split_beats
from upn512.model.portsets import ports_in
from upn512.protocol import SwitchConfig
from upn512.protocol.config import MOST_TILE_PORTS, OUTPUT_QUEUE_RUNS, PATHS
from upn512.rtl.crossbar.interface import MATCH_CYCLES, Geometry
from upn512.rtl.crossbar.tiled.layouts import LATENCY
from upn512.rtl.egress import OutputQueue
from upn512.verif.agents.beats import BeatCodec
from upn512.verif.agents.paths import PathPin
from upn512.verif.kit.bench import Bench
from upn512.verif.kit.environment import Environment
from upn512.verif.kit.pins import Pin, StructPin

Flit = tuple[Beat, int]


def _shape(config: SwitchConfig, forwarding: bool) -> Geometry:
    return Geometry(replace(config, tile_ports=config.tile_ports or MOST_TILE_PORTS), forwarding)


class QueueEnv(Environment):
    """While `lengths` is set, it gives the frames of each run in beats, and runs begin as late after the
    queue has shown room as a crossbar could make them. `sink` is what the link or the engine shows.
    """

    forwarding, role = True, "forwarding"

    def build_phase(self) -> None:
        dut, self.shape = self.dut, _shape(self.config, self.forwarding)
        self._paths = [PathPin(dut, f"crossbar_path{path}", self.shape, self.random) for path in range(PATHS)]
        self._room, self._sink = (
            StructPin(dut, f"{side}_room", self.shape.room) for side in ("crossbar", "o")
        )
        self._flit = StructPin(dut, "o_flit", self.shape.flit)
        self._codec = BeatCodec(self._flit, self.config, self.random, "beat.")
        names = ("crossbar_free", "o_free", "o_origin", "ecc_inject", "ecc_corrected", "ecc_failed")
        self._pins = {name: Pin(dut, name) for name in names}
        self.open = Room((1 << self.shape.vcs) - 1, (1 << self.shape.classes) - 1)

    def restart(self) -> None:
        self.model = OutputQueueModel(self.config, forwarding=self.forwarding)
        self.lengths: Callable[[], list[int]] | None = None
        self.sink, self.vcs, self.flips = self.open, self.open.vcs, 0
        self.starts: list[tuple[int, int]] = []
        """The cycle and the VC of each frame that began to leave."""
        self.seen: Counter[str] = Counter()
        self._due: list[dict[int, Carried[Flit]]] = [{} for _ in range(PATHS)]
        self._path_free, self._damaged = [0] * PATHS, [False] * PATHS
        self.drive()

    async def finish(self) -> None:
        self.lengths, self.sink = None, self.open
        await self.drain()

    def drive(self) -> None:
        arriving = [due.pop(self.cycle + 1, None) for due in self._due]
        for pin, carried in zip(self._paths, arriving, strict=True):
            pin.drive(carried)
        self._shown = (
            [self._as_stored(*each) for each in enumerate(arriving)],
            self.random.random() < 0.7,
            self.sink,
        )
        self._pins["crossbar_free"].drive(self._shown[1])
        self._pins["ecc_inject"].drive(self.flips)
        self._sink.drive(self._sink.pack(**self.sink._asdict()))

    def _as_stored(self, path: int, carried: Carried[Flit] | None) -> Carried[Flit] | None:
        """Two flipped bits stay in the first byte, and poison the frame."""
        if not carried:
            return None
        beat, traffic_class = carried.flit
        self._damaged[path] = (self._damaged[path] and not beat.first) or self.flips == 2
        data = bytes([beat.data[0] ^ 0b11 * (self.flips == 2)]) + beat.data[1:]
        bad = beat.last and (beat.bad or self._damaged[path])
        return carried._replace(flit=(beat._replace(data=data, bad=bad), traffic_class))

    def sample(self) -> None:
        self.room = Room(*self._room.fields("vcs", "classes", "blocked").values())
        delivery: Delivery[Flit] = Delivery(bool(self._pins["o_free"].read()))
        if beat := self._codec.read():
            delivery = Delivery(
                delivery.free, self._pins["o_origin"].read(), (beat, self._flit.field("tclass"))
            )
            self.starts += [(self.cycle, beat.vc)] * beat.first
            self.seen["poisoned"] += beat.bad
        self.compare("room and output", self.model.step(*self._shown), (self.room, delivery))
        self.seen.update(name for name in ("ecc_corrected", "ecc_failed") if self._pins[name].read())
        free = [path for path, cycle in enumerate(self._path_free) if cycle <= self.cycle + LATENCY]
        if self.lengths and free and (vcs := list(ports_in(self.room.vcs & self.vcs))):
            self._grant(self.random.choice(free), self.random.choice(vcs), self.lengths())

    def _grant(self, path: int, vc: int, lengths: list[int]) -> None:
        random, size, cycle = self.random, self.config.beat_bytes, self.cycle + LATENCY
        origin, traffic_class = random.randrange(self.config.ports), random.randrange(self.shape.classes)
        lengths = lengths if self.shape.runs else lengths[-1:]
        for place, beats in enumerate(lengths, 1):
            data = random.randbytes(beats * size - random.randrange(size))
            for index, beat in enumerate(split_beats(data, size, vc, random.random() < 0.05)):
                self._due[path][cycle + index] = Carried(origin, (beat, traffic_class), place < len(lengths))
            self._path_free[path] = cycle + max(beats, MATCH_CYCLES)
            cycle += max(beats, random.choice([1, 2]))

    def waits(self) -> Iterable[str]:
        yield from (f"path {path} has {len(due)} beats to bring" for path, due in enumerate(self._due) if due)
        yield from (f"{len(runs)} runs wait on VC {vc}" for vc, runs in enumerate(self.model.runs) if runs)


class ContributionQueueEnv(QueueEnv):
    """The queue before an engine."""

    forwarding, role = False, "contribution"


VARIANTS = ("tiled", "one-tile")
BENCH = Bench("output_queue", lambda config: OutputQueue(_shape(config, True)), QueueEnv, VARIANTS)
CONTRIBUTION_BENCH = Bench(
    "engine_queue",
    lambda config: OutputQueue(_shape(config, False)),
    ContributionQueueEnv,
    VARIANTS,
)


def _any_run(env: QueueEnv) -> list[int]:
    random, longest = env.random, env.config.max_frame_beats
    short = [random.randint(1, 4) for _ in range(random.choice([0, 0, 1, 5]))]
    return [*short, random.choice([1, 2, longest, random.randint(1, longest)])]


@BENCH.test()
@CONTRIBUTION_BENCH.test()
async def random_traffic(env: QueueEnv) -> None:
    """Runs of any length arrive on both paths and VCs, while the sink's room comes and goes."""
    random, shape = env.random, env.shape
    for _ in range(120):
        env.lengths = random.choice([None, lambda: _any_run(env), lambda: _any_run(env), lambda: [1]])
        vcs = random.choice([env.open.vcs, random.getrandbits(shape.vcs)])
        env.sink = Room(vcs, random.getrandbits(shape.classes), random.getrandbits(shape.vcs))
        await env.cycles(random.choice([1, 3, 20, 60]))
    env.cover(f"Q1.{env.role}")


@BENCH.test()
@CONTRIBUTION_BENCH.test()
async def fills_up(env: QueueEnv) -> None:
    """A stalled VC stops showing room at its beats or at its runs, and then still holds the longest runs."""
    config = env.config
    longest = [1] * (config.run_beats // 2 - 1) + [config.max_frame_beats]
    for vc in range(env.shape.vcs):
        for lengths in ([1], longest, [config.max_frame_beats], [MATCH_CYCLES]):
            env.sink, env.vcs, env.lengths = env.open._replace(vcs=0), 1 << vc, lengths.copy
            await env.cycles(OUTPUT_QUEUE_RUNS * MATCH_CYCLES)
            env.compare("VCs with room", env.open.vcs ^ 1 << vc, env.room.vcs)
            await env.finish()
    env.cover(f"Q2.{env.role}")


@BENCH.test()
async def responses_pass_requests(env: QueueEnv) -> None:
    """A VC without room on the link holds up no frame of the other. With room for both, they take turns."""
    env.sink, env.lengths = env.open._replace(vcs=0b10), lambda: [2, 2]
    await env.cycles(400)
    env.compare("VCs that left", {1}, {vc for _, vc in env.starts})
    env.sink = env.open._replace(vcs=0)
    await env.cycles(200)
    env.starts.clear()
    await env.finish()
    env.compare("VCs in turn", [0, 1] * 8, [vc for _, vc in env.starts[:16]])
    env.cover("Q3.passes", "Q3.in_turn")


@CONTRIBUTION_BENCH.test()
async def paces_the_engine(env: QueueEnv) -> None:
    """The shortest frames from two paths reach the engine exactly seven cycles apart."""
    env.lengths = lambda: [1]
    await env.cycles(300)
    spacing = {later - earlier for (earlier, _), (later, _) in pairwise(env.starts)}
    env.compare("cycles between frames", {MATCH_CYCLES}, spacing)
    env.cover("Q3.engine")


@BENCH.test(variants=("tiled",), ecc=True)
async def flipped_bits(env: QueueEnv) -> None:
    """One flipped bit in a stored beat is corrected. Two poison that frame and no other."""
    env.lengths = lambda: _any_run(env)
    for flips, event, other in ((1, "ecc_corrected", "ecc_failed"), (2, "ecc_failed", "ecc_corrected")):
        env.seen.clear()
        for _ in range(60):
            env.lengths, env.flips = lambda: _any_run(env), flips
            await env.cycles(1)
            env.flips, env.sink = 0, env.open._replace(vcs=env.random.choice([3, 3, 2, 1, 0]))
            await env.cycles(env.random.randint(1, 30))
        await env.finish()
        await env.cycles(3)
        env.within(f"`{event}`", 1, 120, env.seen[event])
        env.compare(f"`{other}`", 0, env.seen[other])
    env.cover("Q4.corrected", "Q4.poisoned")
