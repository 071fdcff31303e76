"""The parser beside its golden model, compared in every cycle."""

from collections import deque
from collections.abc import Iterable
from typing import Any

from upn512.model.cycle import ParserInputs, ParserModel, Route
from upn512.model.parser import Group, Verdict
from upn512.model.portsets import set_of
from upn512.protocol.events import PARSER_EVENTS
from upn512.protocol.shim import SHIM_ETHERTYPE
from upn512.rtl.common.beats import beat_layout
from upn512.rtl.common.events import events_layout
from upn512.rtl.ingress.groups import GroupCommand
from upn512.rtl.ingress.parser import Parser, ParserSettings, route_layout
from upn512.verif.agents.beats import BeatCodec, BeatDriver, StreamFrame
from upn512.verif.kit.bench import Bench
from upn512.verif.kit.environment import Environment
from upn512.verif.kit.pins import Pin, StructPin
from upn512.verif.sequences.frames import Frames
from upn512.verif.sequences.ingress import IngressProbes, Probe


class ParserEnv(Environment):
    """Starts each test as a random port, in one group with every port but one."""

    def build_phase(self) -> None:
        dut, config = self.dut, self.config
        self.stream = BeatDriver("i", self)
        self.frames = Frames(config, self.random)
        self._sets = {name: Pin(dut, name) for name in ("number", "reach", "cut_through", "members")}
        self._settings = StructPin(dut, "settings", ParserSettings)
        self._command = StructPin(dut, "group_command", GroupCommand)
        self._out = BeatCodec(StructPin(dut, "o", beat_layout(config)), config, self.random)
        self._route = StructPin(dut, "route", route_layout(config))
        self._events = StructPin(dut, "events", events_layout(PARSER_EVENTS))

    def restart(self) -> None:
        ports = self.random.sample(range(self.config.ports), max(2, self.config.ports - 1))
        self.port, self.members, self.group = ports[0], ports, self.random.getrandbits(16)
        self.probes = IngressProbes(self.frames, self.port, self.group, self.members)
        self.model = ParserModel(self.config, self.port)
        self.inputs = ParserInputs(SHIM_ETHERTYPE, True, True, set_of(ports), 0)
        """Takes effect in the next cycle. A command in it lasts for that one."""
        self.verdicts: list[Verdict] = []
        self._inside: deque[StreamFrame] = deque()
        self._sets["number"].drive(self.port)
        self.drive()

    async def start(self) -> None:
        await self.reset()
        await self.cycles(1)
        await self.bind(self.group, self.members)

    async def bind(self, group: int, members: Iterable[int]) -> None:
        await self.change(bind=Group(group, set_of(members)))

    async def change(self, **inputs: Any) -> None:
        """Change some of `ParserInputs`."""
        self.inputs = self.inputs._replace(**inputs)
        await self.cycles(1)

    async def send(self, frames: Iterable[bytes | Probe | StreamFrame]) -> None:
        """Send frames, mostly back to back, and wait for their verdicts."""

        def item(frame: bytes | Probe | StreamFrame) -> StreamFrame:
            vc, gap = self.random.getrandbits(1), self.random.choice([0, 0, 0, 1, 5])
            if isinstance(frame, Probe):
                return StreamFrame(frame.frame, vc, gap=gap, note=frame)
            return StreamFrame(frame, vc, gap=gap) if isinstance(frame, bytes) else frame

        await self.stream.play(map(item, frames))
        await self.drain(100_000)

    def drive(self) -> None:
        self._driven = inputs = self.inputs
        self.inputs = inputs._replace(bind=None, unbind=None)
        self._settings.drive(
            self._settings.pack(**{name: getattr(inputs, name) for name, _ in ParserSettings})
        )
        self._sets["reach"].drive(inputs.reach)
        self._sets["cut_through"].drive(inputs.cut_through)
        group, members = inputs.bind or (
            self.random.getrandbits(16),
            self.random.getrandbits(self.config.ports),
        )
        group = group if inputs.unbind is None else inputs.unbind
        self._command.drive(
            self._command.pack(group=group, bind=bool(inputs.bind), unbind=inputs.unbind is not None)
        )
        self._sets["members"].drive(members)

    def sample(self) -> None:
        beat, frame = self.stream.beat, self.stream.frame
        if beat and beat.last and frame:
            self._inside.append(frame)
        expected = self.model.step(beat, self._driven)
        self.compare("beat", expected.beat, self._out.read(), self.port)
        wanted = _pin_values(expected)
        events = {name: 1 for name, value in self._events.fields(*PARSER_EVENTS).items() if value}
        route = self._route.fields(*(name for name in wanted if name not in PARSER_EVENTS))
        self.compare("verdict", wanted, route | events, self.port)
        if expected.early:
            self.cover("F6.offered_early")
        if expected.beat and expected.beat.last:
            self._finish(self._inside.popleft(), expected.verdict)

    def _finish(self, frame: StreamFrame, verdict: Verdict | None) -> None:
        if verdict is None:
            return
        self.verdicts.append(verdict)
        if isinstance(frame.note, Probe):
            # The probe's author and the golden model each read the rules; they must agree too.
            self.compare(f"drop of {frame.note.bin}", frame.note.drop, verdict.drop, self.port)
            self.cover(frame.note.bin)
        if not verdict.drop:
            place = "top" if verdict.traffic_class == self.config.traffic_classes - 1 else "lower"
            self.cover(f"F4.{'shim' if verdict.shim else 'plain'}.{place}_class")

    def waits(self) -> Iterable[str]:
        return (f"port {self.port} waits for the parser's verdict on a frame" for _ in self._inside)


def _pin_values(route: Route) -> dict[str, int]:
    """The events that are high, and the fields of `route` that mean something."""
    values = {"forward": 0, "contribute": 0, "early": int(route.early is not None)}
    verdict = route.verdict or route.early
    if verdict is None:
        return values
    if verdict.drop:
        return values | {verdict.drop: 1}
    if verdict.engine is not None:
        route_fields = {"port": verdict.engine, "multicast": 0, "tclass": verdict.traffic_class}
        return values | {"contribute": 1} | route_fields
    values |= {
        "forward": int(not route.early),
        "multicast": verdict.multicast,
        "tclass": verdict.traffic_class,
    }
    return values | (
        {"ports": verdict.outputs} if verdict.multicast else {"port": verdict.outputs.bit_length() - 1}
    )


BENCH = Bench("parser", Parser, ParserEnv, ("small", "five", "wide", "mixed"))
