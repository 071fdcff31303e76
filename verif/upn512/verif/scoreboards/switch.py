"""The whole switch against the untimed model: every frame, in order, and in time."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from upn512.model import SwitchModel
from upn512.model.link import Delivery
from upn512.model.parser import Verdict
from upn512.protocol.config import FCS_BYTES, ceil_div
from upn512.protocol.events import ENGINE_EVENTS
from upn512.protocol.link import WORD_BYTES, wire_cycles
from upn512.protocol.shim import FIELDS, SHIM_ETHERTYPE, Kind
from upn512.rtl.crossbar.interface import MATCH_CYCLES
from upn512.rtl.ingress.router import ROUTER_LATENCY
from upn512.verif.agents.agent import Listener
from upn512.verif.agents.ports import LINK_DELAY, Transmit
from upn512.verif.kit.checks import Failure, Mismatch, describe_frame
from upn512.verif.kit.part import Scoreboard

from .slot_rules import RuleWatch

FORWARD_CYCLES = 36
"""In an idle switch, the most cycles from a frame's last beat at one port's pins to its first at
another's.
"""
REPLY_CYCLES = 100
"""The same from a contribution to each reply that it causes."""
TURN_CYCLES = 2 * MATCH_CYCLES
"""What each frame that shares the input or the output may add to those, beside its own time on the wire."""
_ERROR = [SHIM_ETHERTYPE, Kind.ERROR]


@dataclass
class Expected:
    """A copy that should leave."""

    frame: bytes
    vc: int
    ingress: int
    source: int
    """The crossbar input that it goes through: the ingress, or for a reply the owner."""
    stored: int
    """The cycle in which the frame that caused it ends at the switch's pins."""
    cause_cost: float
    work_before: float
    reply: bool = False
    traffic_class: int = 0
    left: int = 0
    """Once it has left: the cycle of its first beat at the pins."""


class SwitchScoreboard(Scoreboard):
    """Keeps a queue for each flow that F5 orders; a frame must be the head of one of its port's.

    - `timed`: hold every frame to the cycle bounds. Clear it before stalling or damaging a link.
    - `lossy`: frames may be dropped whole. They are counted in `lost`, by ingress.
    - `may_poison`: poisoned frames may leave. They are counted in `poisoned`, by egress.
    - `may_freeze`: ERROR frames may leave that the model does not expect.
    """

    def __init__(self, name: str, parent: Any, model: SwitchModel | None = None) -> None:
        super().__init__(name, parent)
        self.model: SwitchModel = model or self.setting("model")
        self.entered, self.left = Listener("entered", self, self._expect), Listener("left", self, self._check)

    def restart(self) -> None:
        self.timed = True
        self.lossy = self.may_poison = self.may_freeze = False
        self.lost: Counter[int] = Counter()
        self.poisoned: Counter[int] = Counter()
        self.delivered: dict[int, list[Expected]] = defaultdict(list)
        self.on_delivery: Callable[[int, Expected], None] | None = None
        self.moves = 0
        """Frames that have entered or left."""
        self.quiet_at = 0
        """The cycle by which the last frame sent has ended."""
        self._engines_idle_at = 0.0
        """When one engine would have taken every contribution so far. The real ones are no slower."""
        self._flows: dict[int, dict[str, deque[Expected]]] = defaultdict(lambda: defaultdict(deque))
        self._offered: dict[tuple[str, int], float] = defaultdict(float)
        self._done: dict[tuple[str, int], float] = defaultdict(float)

    def _expect(self, item: Transmit) -> None:
        port, frame, model = item.port, item.data, self.model
        stored = (
            self.cycle + LINK_DELAY + ceil_div(WORD_BYTES + len(frame) + FCS_BYTES, self.config.beat_bytes)
        )
        self.moves += 1
        self.quiet_at = max(self.quiet_at, stored)
        verdict = model.classify(port, frame, item.vc)
        if item.damage and verdict.drop not in ("rx_runt", "rx_giant"):
            model.count(port, "rx_poisoned" if item.damage == "poisoned" else "rx_bad_fcs")
            return self.cover(f"F2.{item.damage}")
        reply, source = verdict.engine is not None, port if verdict.engine is None else verdict.engine
        if reply:
            self._engines_idle_at = max(self._engines_idle_at, stored) + self._cost(frame)
        queue = f"{'multicast ' * verdict.multicast}class {verdict.traffic_class}"
        for output, vc, leaving in self._receive(item, verdict):
            flow = f"port {port} (VC {vc}, {queue})"
            if reply:
                kind, slot = Kind(FIELDS["kind"].read(leaving)), FIELDS["slot"].read(leaving)
                flow = f"engine {source} ({kind.name}, slot {slot})"
            before = self._done["in", source] + self._done["out", output]
            expected = Expected(
                leaving, vc, port, source, stored, self._cost(frame), before, reply, verdict.traffic_class
            )
            self._flows[output][flow].append(expected)
            self._book(self._offered, output, expected)
        return None

    def _receive(self, item: Transmit, verdict: Verdict) -> Any:
        if verdict.engine is None:
            if verdict.drop in ("rx_runt", "rx_giant"):
                self.cover(f"F2.{verdict.drop.removeprefix('rx_')}")
            elif verdict.multicast:
                self.cover("P6.dispatch" if verdict.shim else "F3.multicast")
            elif verdict.outputs:
                self.cover("F1.to_own_port" if verdict.outputs == 1 << item.port else "F1.to_other_port")
            return self.model.receive(item.port, item.data, item.vc)
        owner, rank = self.model.ports[verdict.engine], self.model.rank_of(item.port, item.data)
        watch, before = RuleWatch(owner.engine, rank, item.data), dict(owner.counters)
        departures = self.model.receive(item.port, item.data, item.vc)
        self.cover(
            "P6.to_engine", *watch.bins({name: owner.counters[name] - before[name] for name in ENGINE_EVENTS})
        )
        return departures

    def _book(self, ledger: dict[tuple[str, int], float], output: int, expected: Expected) -> None:
        for place in (("in", expected.source), ("out", output)):
            ledger[place] += self._cost(expected.frame)

    def _cost(self, frame: bytes) -> float:
        return wire_cycles(self.config, len(frame)) + TURN_CYCLES

    def _check(self, arrival: tuple[int, Delivery]) -> None:
        port, delivery = arrival
        self.moves += 1
        if delivery.poisoned:
            if not self.may_poison:
                raise Failure("a poisoned frame", f"port {port}, {describe_frame(delivery.data)}")
            self.poisoned[port] += 1
            return
        if self.may_freeze and [FIELDS[name].read(delivery.data) for name in ("ethertype", "kind")] == _ERROR:
            return
        expected = self._match(port, delivery)
        settings = self.model.ports[port].settings
        tagged = settings["mode_remote"] or settings["credit_enable"]
        self.compare("VC", expected.vc if tagged else 0, delivery.vc, port)
        expected.left = delivery.start_cycle
        if self.timed:
            self._check_time(port, expected)
        self._book(self._done, port, expected)
        self.delivered[port].append(expected)
        if self.on_delivery:
            self.on_delivery(port, expected)

    def _match(self, port: int, delivery: Delivery) -> Expected:
        flows = [flow for flow in self._flows[port].values() if flow]
        places = [
            (index, flow)
            for flow in flows
            for index, expected in enumerate(flow if self.lossy else [flow[0]])
            if expected.frame == delivery.data
        ]
        if places:
            index, flow = min(places, key=lambda place: (place[1][0].vc != delivery.vc, place[0]))
            self.lost.update(flow.popleft().ingress for _ in range(index))
            if len(flows) > 1 and len(flow) > 1:
                self.cover("F5.flows_interleave")
            return flow.popleft()
        actual = describe_frame(delivery.data)
        for flow in flows:
            if any(expected.frame == delivery.data for expected in flow):
                raise Failure(
                    "a frame out of order",
                    f"port {port}, expected {describe_frame(flow[0].frame)}, actual {actual}",
                )
        if not flows:
            raise Failure("an unexpected frame", f"port {port}, expected none, actual {actual}")
        nearest = max((flow[0].frame for flow in flows), key=lambda frame: _likeness(frame, delivery.data))
        raise Mismatch("frame", nearest, delivery.data, port)

    def _check_time(self, port: int, expected: Expected) -> None:
        shared = self._offered["in", expected.source] + self._offered["out", port] - expected.work_before
        others = shared - 2 * self._cost(expected.frame)
        if expected.reply:
            others += max(0, self._engines_idle_at - expected.stored - expected.cause_cost)
        latency, alone = expected.left - expected.stored, others < 1
        # Under X4 an input may also wait for one frame on a third output.
        idle = REPLY_CYCLES if expected.reply else FORWARD_CYCLES
        idle += ROUTER_LATENCY * bool(self.config.leaves)
        limit = idle + others + self.config.max_frame_beats * (not alone)
        cuts = self.model.ports[port].settings["cut_through"]
        self.within("latency", -self.config.max_frame_beats if cuts else 1, limit, latency, port)
        self.cover(f"timing.{'reply' if expected.reply else 'frame'}.{'alone' if alone else 'contended'}")
        if alone:
            name = f"idle_{'reply' if expected.reply else 'frame'}_latency"
            self.context.figures[name] = max(latency, int(str(self.context.figures.get(name, latency))))

    def give_up(self) -> None:
        """Count every frame that has not come as lost."""
        for flows in self._flows.values():
            for flow in flows.values():
                self.lost.update(expected.ingress for expected in flow)
                flow.clear()

    def waits(self) -> Iterable[str]:
        for port, flows in self._flows.items():
            for name, flow in flows.items():
                if flow:
                    first = f"the first, due since cycle {flow[0].stored}, is {describe_frame(flow[0].frame)}"
                    yield f"port {port} waits for {len(flow)} frames from {name}; {first}"


def _likeness(one: bytes, other: bytes) -> int:
    return sum(a == b for a, b in zip(one, other, strict=False))
