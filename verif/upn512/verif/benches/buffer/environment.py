"""The ingress buffers between a random parser and two random schedulers, compared in every cycle."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from upn512.model.cycle import Arrival, BufferModel, BufferOutputs, CreditReturnModel
from upn512.protocol.config import VCS, ceil_div
from upn512.protocol.ethernet import ETHERNET_FIELDS
from upn512.protocol.events import BUFFER_EVENTS
from upn512.rtl.common.events import events_layout
from upn512.rtl.crossbar import Geometry
from upn512.rtl.ingress.parser import route_layout
from upn512.verif.agents.beats import BeatDriver, StreamFrame
from upn512.verif.agents.scheduler import SchedulerStub
from upn512.verif.kit.bench import Bench
from upn512.verif.kit.environment import Environment
from upn512.verif.kit.pins import Pin, StructPin

from .design import BUFFERS, IngressBuffers


class Routing(NamedTuple):
    """What the parser and the link say of a frame. With no `buffer` it is dropped."""

    buffer: str | None
    outputs: int
    traffic_class: int
    multicast: bool
    early: bool
    charged: bool


class _Side:
    """One buffer's model, scheduler and status pins."""

    def __init__(self, env: "BufferEnv", name: str) -> None:
        self.name, self.shape = name, Geometry(env.config, BUFFERS[name])
        self.scheduler = SchedulerStub(f"{name}_crossbar", env, self.shape)
        self.inject, self._in_use = Pin(env.dut, f"{name}_ecc_inject"), Pin(env.dut, f"{name}_in_use")
        self._events = StructPin(env.dut, f"{name}_events", events_layout(BUFFER_EVENTS))
        self._ecc = {event: Pin(env.dut, f"{name}_{event}") for event in ("ecc_corrected", "ecc_failed")}

    def restart(self) -> None:
        self.model = BufferModel(self.shape.config, forwarding=self.shape.forwarding)
        self.seen: Counter[str] = Counter()
        """Its events, and the copies that have `left`, of which some were `poisoned` or `followed`."""

    def read(self) -> BufferOutputs:
        events = self._events.fields(*BUFFER_EVENTS) | {name: pin.read() for name, pin in self._ecc.items()}
        pulses = frozenset(name for name, high in events.items() if high)
        return BufferOutputs(self.scheduler.offer, self._in_use.read(), pulses)


class BufferEnv(Environment):
    """`flips` is the number of bits that flip in each beat that is stored from the next cycle on."""

    def build_phase(self) -> None:
        self.stream = BeatDriver("i_beat", self)
        self.sides = {name: _Side(self, name) for name in BUFFERS}
        self._route = StructPin(self.dut, "i_route", route_layout(self.config))
        self._charged, self._freed = Pin(self.dut, "i_charged"), Pin(self.dut, "freed")

    def restart(self) -> None:
        for side in self.sides.values():
            side.restart()
        self.credit_return = CreditReturnModel(self.config)
        self.flips = 0
        self._balance = [0] * VCS
        """The credits that the link has charged, less those that came back."""
        self._beats = 0
        self.drive()

    async def start(self) -> None:
        """The free lists need two cycles after reset. A link takes longer to deliver its first beat."""
        await self.reset()
        await self.cycles(2)

    async def finish(self) -> None:
        await self.settle()

    def schedule(self, *, outputs: int = -1, losses: float = 0.0, pauses: float = 0.0) -> None:
        """Set how both schedulers behave."""
        for side in self.sides.values():
            side.scheduler.open, side.scheduler.losses, side.scheduler.pauses = outputs, losses, pauses

    def frame(self, buffer: str | None = "frames", beats: int | None = None, **fixed: Any) -> StreamFrame:
        """A frame with random contents and route. `fixed` overrides `vc`, `gap` and fields of `Routing`."""
        random, config = self.random, self.config
        edge = random.randint(1, config.max_frame_cells) * config.cell_beats + random.randint(-1, 1)
        lengths = [1, 2, random.randint(6, 9), edge, random.randint(1, config.max_frame_beats), 1 << 16]
        beats = min(beats or random.choice(lengths), config.max_frame_beats)
        vc, gap = fixed.pop("vc", random.getrandbits(1)), fixed.pop("gap", random.choice([0, 0, 0, 1, 2, 7]))
        outputs = 1 << random.randrange(config.ports)
        if fixed.get("multicast"):
            outputs |= random.getrandbits(config.ports)
        routing = Routing(buffer, outputs, random.randrange(config.traffic_classes), False, False, True)
        data = random.randbytes(beats * config.beat_bytes - random.randrange(config.beat_bytes))
        # With its preamble, no frame takes less than two cycles on a link.
        return StreamFrame(data, vc, buffer is None, max(gap, 2 - beats), routing._replace(**fixed))

    async def send(self, frames: Iterable[StreamFrame]) -> None:
        """Send frames, and wait until the last has arrived."""
        await self.stream.play(frames)
        await self.until(lambda: not any(self.stream.waits()), "the frames to arrive", 100_000)

    async def settle(self) -> None:
        """Let everything leave, and see that every credit and cell is back."""
        self.schedule()
        await self.drain(100_000)
        await self.cycles(2)
        self.compare("credits not returned", [0] * VCS, self._balance)
        self.compare("cells in use", [0, 0], [side.read().in_use for side in self.sides.values()])

    def drive(self) -> None:
        random, config, beat, frame = self.random, self.config, self.stream.beat, self.stream.frame
        fields = {
            "ports": random.getrandbits(config.ports),
            "port": random.randrange(config.ports),
            "tclass": random.randrange(config.traffic_classes),
            "multicast": random.getrandbits(1),
        }
        self._arrival: Arrival | None = None
        self._buffer = None
        if beat and frame:
            routing: Routing = frame.note
            self._beats = 1 if beat.first else self._beats + 1
            header_ends = self._beats == ceil_div(ETHERNET_FIELDS["priority"].offset + 1, config.beat_bytes)
            early, charged = routing.early and header_ends and not beat.last, routing.charged and beat.last
            self._buffer = routing.buffer if beat.last else None
            self._arrival = Arrival(beat, *routing[1:4], early=early, charged=charged, flips=self.flips)
            if early or beat.last:
                where = {"ports": routing.outputs} if routing.multicast else {}
                fields |= where or {"port": routing.outputs.bit_length() - 1}
                fields |= {"tclass": routing.traffic_class, "multicast": routing.multicast, "early": early}
        fields |= {"forward": self._buffer == "frames", "contribute": self._buffer == "contributions"}
        self._route.drive(self._route.pack(**fields))
        self._charged.drive(bool(self._arrival and self._arrival.charged))
        for side in self.sides.values():
            side.inject.drive(self.flips)

    def sample(self) -> None:
        arrival = self._arrival
        for side in self.sides.values():
            own = arrival and arrival._replace(wanted=self._buffer == side.name)
            self._compare(side, side.model.step(own, side.scheduler.turn), side.read())
        freed = self._freed.read()
        self.compare("credits returned", self.credit_return.step(arrival, self._models), freed)
        for vc in range(VCS):
            self._balance[vc] -= freed >> vc & 1
        if arrival and arrival.charged:
            self._balance[arrival.beat.vc] += self.config.cells(self._beats * self.config.beat_bytes)
            if not any(model.kept for model in self._models):
                self.cover("B5.dropped")

    @property
    def _models(self) -> list[BufferModel]:
        return [side.model for side in self.sides.values()]

    def _compare(self, side: _Side, expected: BufferOutputs, actual: BufferOutputs) -> None:
        if "ecc_failed" in expected.events and expected.offer.flit and actual.offer.flit:
            beat, traffic_class = actual.offer.flit
            unchecked = beat._replace(data=expected.offer.flit[0].data), traffic_class
            actual = actual._replace(offer=actual.offer._replace(flit=unchecked))
        self.compare(f"output of buffer `{side.name}`", expected, actual)
        side.seen.update(actual.events)
        if actual.offer.flit and actual.offer.last:
            side.seen.update(
                ["left", *["followed"] * actual.offer.more, *["poisoned"] * actual.offer.flit[0].bad]
            )
            self.cover(f"B3.{side.name}")
        if side.model.released:
            self.cover("B5.left")

    def waits(self) -> Iterable[str]:
        for side in self.sides.values():
            yield from (f"buffer `{side.name}` holds a frame ({where})" for where in side.model.held())
        if self.credit_return.owes:
            yield "the link waits for credits"


BENCH = Bench("buffer", IngressBuffers, BufferEnv, ("small", "ecc", "five", "wide", "tiled", "one-tile"))
