"""The Python link partner on the pins of every port."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple, get_args

from pyuvm import uvm_analysis_port

from upn512.model.link import Delivery, Fate, LinkPartner, with_fcs
from upn512.protocol.config import VCS
from upn512.protocol.link import LOCAL_FAULT, Char, Word, WordType
from upn512.verif.kit.checks import Failure
from upn512.verif.kit.pins import Pin

from .agent import Agent

LINK_DELAY = 3
"""Cycles from a partner's transmitter to the design's pins. The way back takes none."""

Damage = Literal["bad_fcs", "error_character", "poisoned"]
Tamper = Callable[[Word, bytes | None], Fate | None]
DAMAGES: tuple[Damage, ...] = get_args(Damage)


def spoil(kind: WordType | None, *fates: Fate, seq: int | None = None) -> Tamper:
    """A wire that deals out `fates` to the first words, or frames, of a kind and if given a number."""
    left = iter(fates)
    return lambda word, data: next(left, None) if word.type is kind and seq in (None, word.seq) else None


class Transmit(NamedTuple):
    """A frame without FCS for a partner to send. It is not padded, so it may be a runt."""

    port: int
    data: bytes
    vc: int = 0
    damage: Damage | None = None


class End:
    """One partner, its wire and its pins."""

    def __init__(self, agent: "PortsAgent", prefix: str) -> None:
        config, size = agent.config, agent.config.beat_bytes
        self.partner = LinkPartner(config)
        self.partner.tamper_tx = self._leaving
        self.tamper: Tamper | None = None
        """Chooses the fate of what the partner sends. `partner.tamper_rx` does so for what it receives."""
        self.dark = False
        """The design receives local fault in place of the partner's beats."""
        self.noise: Callable[[int, int], tuple[int, int]] | None = None
        """Changes each beat on its way to the design."""
        self.unsent: list[deque[Transmit]] = [deque() for _ in range(VCS)]
        self._agent = agent
        self._rxd, self._rxc, self._txd, self._txc = (
            Pin(agent.dut, prefix + pin) for pin in ("rxd", "rxc", "txd", "txc")
        )
        idle = int.from_bytes(bytes([Char.IDLE]) * size, "little"), (1 << size) - 1
        self._fault = int.from_bytes(LOCAL_FAULT * (size // 4), "little"), int("0001" * (size // 4), 2)
        self._wire = deque([idle] * LINK_DELAY)
        self.drive()

    def _leaving(self, word: Word, data: bytes | None) -> Fate | None:
        if data is not None and self.partner.backlog < sum(map(len, self.unsent)):
            self._agent.entered.write(self.unsent[word.vc].popleft())
        return self.tamper(word, data) if self.tamper else None

    def sample(self) -> None:
        self.heard = self._txd.read(), self._txc.read()
        self._wire.append(self.partner.step(*self.heard))

    def drive(self) -> None:
        beat = self._wire.popleft()
        self.driven = self._fault if self.dark else self.noise(*beat) if self.noise else beat
        self._rxd.drive(self.driven[0])
        self._rxc.drive(self.driven[1])


class PortsAgent(Agent[Transmit]):
    """`entered` gets each `Transmit` as it first starts to leave its partner, and `left` each (port,
    `Delivery`).
    """

    def __init__(self, name: str, parent: Any, prefixes: Sequence[str]) -> None:
        super().__init__(name, parent)
        self.entered, self.left = uvm_analysis_port("entered", self), uvm_analysis_port("left", self)
        self._prefixes = prefixes

    def restart(self) -> None:
        self.ends = [End(self, prefix) for prefix in self._prefixes]

    def detach(self) -> None:
        """Leave the pins to other drivers until the next reset."""
        self.ends = []

    def enqueue(self, item: Transmit) -> None:
        end = self.ends[item.port]
        octets = with_fcs(item.data, poisoned=item.damage == "poisoned")
        if item.damage == "bad_fcs":
            flipped = int.from_bytes(octets, "little") ^ 1 << 8 * len(octets) - 1 - self.random.randrange(32)
            octets = flipped.to_bytes(len(octets), "little")
        end.unsent[item.vc].append(item)
        end.partner.send_raw(
            octets, item.vc, ending=Char.ERROR if item.damage == "error_character" else Char.TERMINATE
        )

    def sample(self) -> None:
        for port, end in enumerate(self.ends):
            end.sample()
            if end.partner.violations:
                raise Failure(
                    "the design broke the link's rules", f"port {port}, {end.partner.violations[0]}"
                )
            for arrivals in (end.partner.received, end.partner.poisoned):
                while arrivals:
                    self.left.write((port, self._in_our_time(end.partner, arrivals.popleft())))

    def _in_our_time(self, partner: LinkPartner, delivery: Delivery) -> Delivery:
        shift = self.cycle + 1 - partner.cycle
        return Delivery(
            delivery.data,
            delivery.vc,
            delivery.poisoned,
            delivery.start_cycle + shift,
            delivery.end_cycle + shift,
        )

    def drive(self) -> None:
        for end in self.ends:
            end.drive()

    def waits(self) -> Iterable[str]:
        for port, end in enumerate(self.ends):
            partner = end.partner
            if partner.backlog:
                credits = [partner.credit_sender.available(vc) for vc in range(VCS)]
                state = f"sender {partner.sender.state.name}, credits {credits}"
                yield f"the partner on port {port} waits to send {partner.backlog} frames ({state})"
            elif not partner.idle:
                yield f"the partner on port {port} waits for the design to take or acknowledge its frames"

    def lossy(self, rate: float) -> Tamper:
        """A wire that corrupts or loses this share of frames and words."""
        return lambda word, data: (
            self.random.choice([Fate.CORRUPT, Fate.LOSE]) if self.random.random() < rate else None
        )
