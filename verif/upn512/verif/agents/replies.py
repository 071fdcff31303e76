"""Stands in for the forwarding crossbar behind an engine."""

from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from pyuvm import uvm_analysis_port

from upn512.model.cycle import Multicast
from upn512.rtl.crossbar.interface import GRANT_TO_DATA, MATCH_CYCLES, REPLY_SOURCE, START_CYCLE, Geometry
from upn512.verif.kit.environment import Part
from upn512.verif.kit.pins import Pin, StructPin

from .beats import Assembler, BeatCodec, StreamFrame


class Sent(NamedTuple):
    """A reply, the offer that it was taken from (with only the ports that took it), and the cycle of
    its start.
    """

    frame: StreamFrame
    offer: Multicast
    started: int


class ReplyTaker(Part):
    """Takes each offer for those of its ports that are in `open[vc]`, as early or as late as a
    scheduler may.
    """

    def __init__(self, name: str, parent: Any) -> None:
        super().__init__(name, parent)
        shape = Geometry(self.config, forwarding=True)
        self.sent = uvm_analysis_port("sent", self)
        self._offer, self._turn = (
            StructPin(self.dut, "offer", shape.multicast),
            StructPin(self.dut, "turn", shape.turn),
        )
        self._flit, self._done = StructPin(self.dut, "lane", shape.flit), Pin(self.dut, "done")
        self._codec = BeatCodec(self._flit, self.config, self.random, "beat.")

    def restart(self) -> None:
        self.open = [-1, -1]
        self.idle = True
        """Whether the input shows that it has nothing else to do."""
        self._taken: deque[tuple[int, Multicast]] = deque()
        self._dones: deque[int] = deque()
        self._assembler, self._sending = Assembler(), False
        self.drive()

    def sample(self) -> None:
        done = self._done.read()
        if done:
            self._dones.append(self.cycle)
            self._sending = False
        if not self._sending and (ports := self._offer.field("ports")):
            vc, traffic_class = self._offer.fields("vc", "tclass").values()
            if ports := ports & self.open[vc]:
                # A scheduler with an urgent request sees an offer one cycle late.
                start = self.cycle + START_CYCLE + (done or self.random.getrandbits(1))
                self._taken.append((start, Multicast(ports, vc, traffic_class)))
                self._sending = True
        beat = self._codec.read()
        if beat and beat.first:
            start, offer = self._taken[0] if self._taken else (-1, Multicast())
            self.compare("cycle of the start behind a first beat", start, self.cycle + 1 - GRANT_TO_DATA)
            self.compare("VC and class", offer[1:], (beat.vc, self._flit.field("tclass")))
        if frame := self._assembler.take(beat):
            start, offer = self._taken.popleft()
            beats = self.cycle + 2 - GRANT_TO_DATA - start
            done_at = self._dones.popleft() if self._dones else None
            self.compare("cycle of done", start + max(1, beats + 1 - MATCH_CYCLES), done_at)
            self.sent.write(Sent(frame, offer, start))

    def drive(self) -> None:
        start, offer = self._taken[-1] if self._taken else (-1, Multicast())
        starting = start == self.cycle + 1
        served = offer.ports if starting else self.random.getrandbits(self.config.ports)
        idle = self.idle and not self._sending
        self._turn.drive(self._turn.pack(start_multicast=starting << REPLY_SOURCE, served=served, idle=idle))

    def waits(self) -> Iterable[str]:
        return (f"the crossbar waits for the reply that started in cycle {start}" for start, _ in self._taken)
