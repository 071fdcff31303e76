"""Stands in for a crossbar's scheduler behind an ingress buffer."""

from typing import Any

from upn512.model.cycle import Beat, Multicast, Offer, Turn
from upn512.model.portsets import ports_in
from upn512.protocol.config import VCS
from upn512.rtl.crossbar.interface import START_CYCLE, Geometry
from upn512.verif.kit.environment import Part
from upn512.verif.kit.pins import Pin, StructPin

from .beats import BeatCodec


class SchedulerStub(Part):
    """Starts any waiting frame for the outputs in `open`, as early as a scheduler may.

    Its name is the prefix of the pins of a `Source`. `offer` and `turn` are this cycle's values on them.
    A share `losses` of its requests lose, and in a share `pauses` of its idle cycles it asks for nothing.
    """

    def __init__(self, name: str, parent: Any, shape: Geometry) -> None:
        super().__init__(name, parent)
        self.shape = shape
        self._waiting, self._done = Pin(self.dut, f"{name}_waiting"), Pin(self.dut, f"{name}_done")
        self._turn = StructPin(self.dut, f"{name}_turn", shape.turn)
        self._flit = StructPin(self.dut, f"{name}_flit", shape.flit)
        self._more = Pin(self.dut, f"{name}_more") if shape.runs else None
        self._multicasts = [
            StructPin(self.dut, f"{name}_multicast{vc}", shape.multicast)
            for vc in range(VCS * shape.forwarding)
        ]
        self._codec = BeatCodec(self._flit, self.config, self.random, "beat.")

    def restart(self) -> None:
        self.open, self.losses, self.pauses = -1, 0.0, 0.0
        self._turns: dict[int, Turn] = {}
        self._idle_from: float = 0
        self.drive()

    def sample(self) -> None:
        ports, waiting = self.config.ports, self._waiting.read()
        flit: tuple[Beat, int] | None = None
        if beat := self._codec.read():
            flit = beat._replace(bad=bool(self._flit.field("beat.bad"))), self._flit.field("tclass")
        self.offer = Offer(
            tuple(waiting >> cos * ports & (1 << ports) - 1 for cos in range(self.shape.cos_count)),
            [
                Multicast(*pin.fields("ports", "vc", "tclass").values())
                if pin.field("ports")
                else Multicast()
                for pin in self._multicasts
            ],
            bool(self._done.read()),
            flit,
            bool(beat and beat.last),
            bool(self._more and self._more.read()),
        )
        if self.offer.done:
            self._idle_from = self.cycle + 1
        elif self.cycle >= self._idle_from and self.random.random() >= self.pauses:
            self._request()

    def _request(self) -> None:
        random, start = self.random, self.cycle + START_CYCLE
        choices = [
            (Turn((port, cos)), Turn(start=True, served=1 << port))
            for cos, outputs in enumerate(self.offer.waiting)
            for port in ports_in(outputs & self.open)
        ]
        for vc, multicast in enumerate(self.offer.multicasts):
            if outputs := multicast.ports & self.open:
                some = outputs & random.choice([-1, random.getrandbits(self.config.ports)]) or outputs
                choices.append((Turn(), Turn(start_multicast=1 << vc, served=some)))
        if choices:
            self._turns[start - 1], won = random.choice(choices)
            if random.random() < self.losses:
                self._idle_from = start - 1
            else:
                self._turns[start], self._idle_from = won, float("inf")

    def drive(self) -> None:
        self.turn = turn = self._turns.pop(self.cycle + 1, Turn())
        random, ports = self.random, self.config.ports
        port, cos = turn.probe or (random.randrange(ports), random.randrange(self.shape.cos_count))
        fields = {
            "queue.port": port,
            "queue.cos": cos,
            "probe": turn.probe is not None,
            "start": turn.start,
            "start_multicast": turn.start_multicast,
            "served": turn.served or random.getrandbits(ports),
            "idle": random.getrandbits(1),
        }
        self._turn.drive(self._turn.pack(**fields))
