"""The parser: the untimed verdict, and the cycles in which it reads its settings and shows its answer."""

from dataclasses import replace
from typing import NamedTuple

from upn512.protocol import SwitchConfig
from upn512.protocol.ethernet import ETHERNET_FIELDS, pad

from ..parser import Group, IngressRules, Verdict, classify
from .beats import Beat

_ETHERNET_ENDS = ETHERNET_FIELDS["priority"].offset


class ParserInputs(NamedTuple):
    """The parser's inputs in one cycle, beside the beat."""

    shim_ethertype: int
    compute_enable: bool
    check_source: bool
    reach: int
    cut_through: int
    bind: Group | None = None
    unbind: int | None = None


class Route(NamedTuple):
    """What the parser says beside a beat. A verdict comes with the last beat of a frame that is not bad."""

    beat: Beat | None = None
    verdict: Verdict | None = None
    early: Verdict | None = None
    """With the beat that ends the Ethernet header, if the frame may cut through."""


class _Seen(NamedTuple):
    """A beat, its frame so far, and the settings that it met one cycle after it came."""

    beat: Beat
    frame: bytes
    rules: IngressRules
    shim_ethertype: int


class ParserModel:
    """A beat of cycle t meets the settings and groups of t + 1 and the reach of t + 2, and leaves in t + 3.

    An entry that is bound in t + 1 counts as absent then. Frames that are not bad have a legal length.
    """

    def __init__(self, config: SwitchConfig, port: int) -> None:
        self.config = config
        self.port = port
        self._groups: dict[int, Group] = {}
        self._frame = b""
        self._captured: Beat | None = None
        self._classified: _Seen | None = None
        self._decided = Route()

    def step(self, beat: Beat | None, inputs: ParserInputs) -> Route:
        shown = self._decided
        self._decided = self._decide(self._classified, inputs) if self._classified else Route()
        if inputs.bind:
            self._groups.pop(inputs.bind.number % self.config.groups, None)
        self._classified = self._classify(self._captured, inputs) if self._captured else None
        if inputs.bind:
            self._groups[inputs.bind.number % self.config.groups] = inputs.bind
        if inputs.unbind is not None:
            self._groups.pop(inputs.unbind % self.config.groups, None)
        self._captured = beat
        return shown

    def _classify(self, beat: Beat, inputs: ParserInputs) -> _Seen:
        self._frame = beat.data if beat.first else self._frame + beat.data
        rules = IngressRules(self.port, 0, inputs.compute_enable, inputs.check_source, dict(self._groups))
        return _Seen(beat, self._frame, rules, inputs.shim_ethertype)

    def _decide(self, seen: _Seen, inputs: ParserInputs) -> Route:
        beat, frame = seen.beat, seen.frame
        ends_ethernet = len(frame) - len(beat.data) <= _ETHERNET_ENDS < len(frame)
        if beat.bad or not (beat.last or ends_ethernet):
            return Route(beat)
        verdict = classify(
            self.config, replace(seen.rules, reach=inputs.reach), seen.shim_ethertype, pad(frame)
        )
        if beat.last:
            return Route(beat, verdict)
        cuts = verdict.outputs & inputs.cut_through and not (verdict.multicast or verdict.shim)
        return Route(beat, early=verdict if cuts else None)
