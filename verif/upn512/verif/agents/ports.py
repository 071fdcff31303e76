"""The agent of Ethernet ports, with a link partner that speaks LLR and credits on each."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple, get_args

from pyuvm import uvm_analysis_port

from upn512.model.link import Delivery, Fate, LinkPartner, Verdict, with_fcs
from upn512.protocol import InputError
from upn512.protocol.config import VCS
from upn512.protocol.link import LOCAL_FAULT, Char, Word, WordType, reset_settings
from upn512.verif.kit.checks import Failure
from upn512.verif.kit.part import Part

from .agent import Agent, Driver, Monitor
from .tap import Tap

LINK_DELAY = 3
"""Cycles from a partner's transmitter to the design's pins. The way back takes none."""

Damage = Literal["bad_fcs", "error_character", "poisoned"]
Tamper = Callable[[Word, bytes | None], Fate | None]
DAMAGES: tuple[Damage, ...] = get_args(Damage)
_DAMAGE_OF: dict[Verdict, Damage] = {Verdict.BAD_FCS: "bad_fcs", Verdict.POISONED: "poisoned"}
_DAMAGE_EVENTS = [verdict.value for verdict in Verdict if verdict not in (Verdict.GOOD, Verdict.POISONED)]


def spoil(kind: WordType | None, *fates: Fate, seq: int | None = None) -> Tamper:
    """A wire that gives `fates`, in turn, to the first words or frames of type `kind` (and number `seq`)."""
    left = iter(fates)
    return lambda word, data: next(left, None) if word.type is kind and seq in (None, word.seq) else None


class Transmit(NamedTuple):
    """A frame without FCS for a partner to send. It is not padded, so it may be a runt."""

    port: int
    data: bytes
    vc: int = 0
    damage: Damage | None = None


class PortPins(NamedTuple):
    """The names of one port's pins, as the design sees them: it receives on `rxd` and `rxc`."""

    rxd: str
    rxc: str
    txd: str
    txc: str


class Wires:
    """One port's pins."""

    def __init__(self, part: Part, names: str | PortPins) -> None:
        if isinstance(names, str):
            names = PortPins(*(names + pin for pin in PortPins._fields))
        widths = (part.config.width, part.config.beat_bytes) * 2
        self.rxd, self.rxc, self.txd, self.txc = map(part.context.pins.sized, names, widths)


class End:
    """One link partner, and its wire to the design."""

    def __init__(self, agent: "PortsAgent", wires: Wires) -> None:
        config, size = agent.config, agent.config.beat_bytes
        self.partner = LinkPartner(config, reset_settings(config) | agent.link_settings)
        self.partner.tamper_tx = self._leaving
        self.tamper: Tamper | None = None
        """Chooses the fate of what the partner sends. `partner.tamper_rx` does so for what it receives."""
        self.dark = False
        """The design receives local fault in place of the partner's beats."""
        self.noise: Callable[[int, int], tuple[int, int]] | None = None
        """Changes each beat on its way to the design."""
        self.unsent: list[deque[Transmit]] = [deque() for _ in range(VCS)]
        self._entered, self._wires = agent.entered, wires
        idle = int.from_bytes(bytes([Char.IDLE]) * size, "little"), (1 << size) - 1
        self._fault = int.from_bytes(LOCAL_FAULT * (size // 4), "little"), int("0001" * (size // 4), 2)
        self._in_flight = deque([idle] * LINK_DELAY)
        self.drive()

    def _leaving(self, word: Word, data: bytes | None) -> Fate | None:
        if data is not None and self.partner.backlog < sum(map(len, self.unsent)):
            self._entered.write(self.unsent[word.vc].popleft())
        return self.tamper(word, data) if self.tamper else None

    def sample(self) -> None:
        self.heard = self._wires.txd.read(), self._wires.txc.read()
        self._in_flight.append(self.partner.step(*self.heard))

    def drive(self) -> None:
        beat = self._in_flight.popleft()
        self.driven = self._fault if self.dark else self.noise(*beat) if self.noise else beat
        self._wires.rxd.drive(self.driven[0])
        self._wires.rxc.drive(self.driven[1])


class PortsDriver(Driver[Transmit]):
    """Gives each frame to its port's link partner, and drives what the partners send."""

    agent: "PortsAgent"

    def restart(self) -> None:
        self.agent.ends = [End(self.agent, wires) for wires in self.agent.wires]

    def enqueue(self, item: Transmit) -> None:
        if item.port not in range(len(self.agent.ends)) or item.vc not in range(VCS):
            raise InputError(f"{self.agent.get_full_name()} has no port {item.port} with a VC {item.vc}")
        end = self.agent.ends[item.port]
        octets = with_fcs(item.data, poisoned=item.damage == "poisoned")
        if item.damage == "bad_fcs":
            flipped = int.from_bytes(octets, "little") ^ 1 << 8 * len(octets) - 1 - self.random.randrange(32)
            octets = flipped.to_bytes(len(octets), "little")
        end.unsent[item.vc].append(item)
        end.partner.send_raw(
            octets, item.vc, ending=Char.ERROR if item.damage == "error_character" else Char.TERMINATE
        )

    def drive(self) -> None:
        for end in self.agent.ends:
            end.drive()

    def queued(self) -> Iterable[str]:
        for port, end in enumerate(self.agent.ends):
            partner = end.partner
            if partner.backlog:
                credits = [partner.credit_sender.available(vc) for vc in range(VCS)]
                state = f"sender {partner.sender.state.name}, credits {credits}"
                yield f"the partner on port {port} waits to send {partner.backlog} frames ({state})"
            elif not partner.idle:
                yield f"the partner on port {port} waits for the design to take or acknowledge its frames"


class PortsMonitor(Monitor):
    """Publishes each frame once, and holds the design to the link's rules.

    An active agent's partners decode the pins already, so it reads through them. In a passive agent it
    decodes both directions itself.
    """

    agent: "PortsAgent"

    def restart(self) -> None:
        tapped = [] if self.agent.active() else self.agent.wires
        self._taps = [
            (Tap(self.config, wires.rxd, wires.rxc), Tap(self.config, wires.txd, wires.txc))
            for wires in tapped
        ]
        self._damaged: Counter[tuple[int, str]] = Counter()

    def sample(self) -> None:
        for port, end in enumerate(self.agent.ends):
            end.sample()
            partner = end.partner
            if partner.violations:
                raise _violation(port, partner.violations)
            # The partner also counts the frames that its own `tamper_rx` corrupts.
            self._check_damage(port, partner.counters, excused=partner.tamper_rx is not None)
            for arrivals in (partner.received, partner.poisoned):
                while arrivals:
                    self._publish(port, arrivals.popleft(), partner.cycle)
        for port, (inward, outward) in enumerate(self._taps):
            for frame in inward.sample():
                damage = _DAMAGE_OF.get(frame.verdict)
                self.agent.entered.write(Transmit(port, frame.data, frame.vc, damage))
            for frame in outward.sample():
                if frame.verdict in (Verdict.GOOD, Verdict.POISONED):
                    poisoned = frame.verdict is Verdict.POISONED
                    delivery = Delivery(frame.data, frame.vc, poisoned, frame.start_cycle, frame.end_cycle)
                    self._publish(port, delivery, outward.cycle)
            if outward.violations:
                raise _violation(port, outward.violations)
            self._check_damage(port, outward.counters, excused=False)

    def _check_damage(self, port: int, counters: Counter[str], *, excused: bool) -> None:
        for event in _DAMAGE_EVENTS:
            if count := counters.get(event):
                if count > self._damaged[port, event] and not (excused or self.agent.allow_damage):
                    raise Failure("the design sent a damaged frame", f"port {port}, {event}")
                self._damaged[port, event] = count

    def _publish(self, port: int, delivery: Delivery, cycles_seen: int) -> None:
        """A decoder counts cycles from the last reset, and the test from its own start."""
        shift = self.cycle + 1 - cycles_seen
        start, end = delivery.start_cycle + shift, delivery.end_cycle + shift
        self.agent.left.write((port, Delivery(delivery.data, delivery.vc, delivery.poisoned, start, end)))


def _violation(port: int, violations: list[str]) -> Failure:
    return Failure("the design broke the link's rules", f"port {port}, {violations[0]}")


class PortsAgent(Agent[Transmit]):
    """The agent of a design's Ethernet ports. If it is active, each port has a link partner in `ends`.

    Settings: `pins`, a prefix or a `PortPins` for each port; `link_settings`, the partners' settings after
    reset, where they differ from plain Ethernet; `allow_damage`, without which the test fails if the design
    sends a runt, a giant, or a frame with a bad preamble or FCS.

    `entered` publishes a `Transmit` for each frame to the design: as it first leaves its partner or, if the
    agent is passive, as it ends. `left` publishes (port, `Delivery`) for each intact frame from the design.
    """

    driver_type, monitor_type = PortsDriver, PortsMonitor

    def __init__(self, name: str, parent: Any, prefixes: Sequence[str | PortPins] | None = None) -> None:
        super().__init__(name, parent)
        self.entered, self.left = uvm_analysis_port("entered", self), uvm_analysis_port("left", self)
        self.ends: list[End] = []
        self._prefixes = prefixes

    def build_phase(self) -> None:
        super().build_phase()
        pins = self.setting("pins") if self._prefixes is None else self._prefixes
        self.wires = [Wires(self, names) for names in ([pins] if isinstance(pins, str | PortPins) else pins)]
        self.allow_damage: bool = self.setting("allow_damage", False)
        self.link_settings: dict[str, int] = dict(self.setting("link_settings", {}))
        if unknown := self.link_settings.keys() - reset_settings(self.config).keys():
            raise InputError(f"a link has no setting {min(unknown)!r}")

    def detach(self) -> None:
        """Leave the pins to other drivers until the next reset."""
        self.ends = []

    def lossy(self, rate: float) -> Tamper:
        """A wire that corrupts or loses this share of frames and words."""
        return lambda word, data: (
            self.random.choice([Fate.CORRUPT, Fate.LOSE]) if self.random.random() < rate else None
        )
