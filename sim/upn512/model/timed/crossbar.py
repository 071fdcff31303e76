"""A crossbar's matching: inputs ask for one frame each, and outputs grant in turn."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Generic

from upn512.model.portsets import ClassTurns, next_in_turn, ports_in
from upn512.protocol import SwitchConfig
from upn512.protocol.config import VCS

from . import latency
from .clock import Clock, Timer
from .deficit_round_robin import IDLE_CYCLES, DeficitRoundRobin
from .voq import REPLIES, Input, Job, Request, T


class Crossbar(Generic[T]):
    """`move(input, job, outputs)` is called at each match.

    `quanta` is as for `DeficitRoundRobin`. Without it, no class is held to a share.
    """

    retry = latency.RETRY

    def __init__(
        self,
        clock: Clock,
        config: SwitchConfig,
        move: Callable[[int, Job[T], int], None],
        quanta: Callable[[int], Sequence[int]] | None = None,
    ) -> None:
        self._clock, self._move = clock, move
        ports, classes = range(config.ports), config.traffic_classes
        self._inputs = [Input[T](VCS * classes) for _ in ports]
        self._drr = DeficitRoundRobin(config.ports, classes, quanta or (lambda output: [1] * classes))
        self._shared = quanta is not None
        self._idle_inputs = self._free_outputs = everyone = (1 << config.ports) - 1
        self._open, self._alive = [everyone] * VCS, [everyone] * VCS
        """For each VC, the outputs that have room, and those that have not been without it for long."""
        self._dead_after = 2 * config.max_frame_beats
        self._dead_timers = [
            [Timer(clock, partial(self._give_up, port, vc)) for vc in range(VCS)] for port in ports
        ]
        self._idle_timers = [Timer(clock, partial(self._idled, port)) for port in ports]
        self._sleepers: dict[int, int] = {}
        """The idle inputs that found nothing to ask for, and the outputs that they wait for."""
        self._awake = self._changed = 0
        self._round_due = False
        self._turns = [ClassTurns() for _ in ports]
        self._last_on_bus = -1
        self._recent_grants: deque[tuple[int, int]] = deque(maxlen=latency.GRANT * 2)

    def offer(self, source: int, job: Job[T], multicast: bool = False) -> None:
        """Queue a frame at an input."""
        if multicast:
            self._inputs[source].add_multicast(job)
        else:
            self._inputs[source].add(job)
        self._wake(1 << source)

    def holds(self, source: int, cos: int, outputs: int) -> bool:
        """Whether an input has a unicast frame of this CoS for one of `outputs`."""
        return self._inputs[source].holds(cos, outputs)

    def offer_replies(self, source: int, jobs: Iterable[Job[T]]) -> None:
        """Replace the replies that an input's engine owes."""
        replies = self._inputs[source].multicasts[REPLIES]
        replies.clear()
        replies.extend(jobs)
        self._wake(1 << source)

    def set_open(self, output: int, vc: int, is_open: bool) -> None:
        """Say whether an output has room for a frame of this VC."""
        self._open[vc] = self._open[vc] & ~(1 << output) | is_open << output
        if is_open:
            self._output_changed(1 << output)

    def set_link_room(self, output: int, vc: int, room: bool) -> None:
        """Say whether an output's link has room on this VC. E3 goes by that."""
        self._dead_timers[output][vc].set(None if room else self._clock.now + self._dead_after)
        self._alive[vc] |= room << output

    def _give_up(self, output: int, vc: int) -> None:
        self._alive[vc] &= ~(1 << output)
        self._wake(0, 1 << output)

    def _idled(self, output: int) -> None:
        if self._is_idle(output) and any(ports >> output & 1 for ports in self._open):
            self._drr.idled(output)
            self._wake(0, 1 << output)

    def _is_idle(self, output: int) -> bool:
        return bool(self._free_outputs >> output & 1)

    def _output_changed(self, outputs: int) -> None:
        for output in ports_in(outputs & self._free_outputs):
            if self._drr.holds_back(output):
                self._idle_timers[output].set(self._clock.now + IDLE_CYCLES)
        self._wake(0, outputs & self._free_outputs)

    def _release(self, source: int, outputs: int) -> None:
        self._idle_inputs |= 1 << source
        self._awake |= 1 << source
        self._free_outputs |= outputs
        self._output_changed(outputs)

    def _wake(self, inputs: int, outputs: int = 0) -> None:
        """Hold a round in this cycle, for these inputs and for those that wait for these outputs."""
        self._awake |= inputs & self._idle_inputs
        self._changed |= outputs
        if not self._round_due and (self._awake or (self._changed and self._sleepers)):
            self._round_due = True
            self._clock.at(self._clock.now, self._round)

    def _round(self) -> None:
        awake, changed = self._awake, self._changed
        self._awake, self._changed, self._round_due = 0, 0, False
        if changed:
            awake |= sum(1 << source for source, wanted in self._sleepers.items() if wanted & changed)
        eligible = self._drr.eligible
        seem_free = self._free_outputs
        for cycle, outputs in self._recent_grants:
            seem_free |= outputs if self._clock.now < cycle + latency.GRANT else 0
        takers = [seem_free & room & allowed for allowed in eligible for room in self._open]
        requests: dict[int, Request[T]] = {}
        for source in ports_in(awake):
            self._sleepers.pop(source, None)
            if request := self._inputs[source].request(takers, self._alive, eligible):
                requests[source] = request
                self._idle_inputs &= ~(1 << source)
            elif wanted := self._inputs[source].wanted():
                self._sleepers[source] = wanted
        self._share_the_bus(requests)
        won = self._grant(requests)
        if won:
            self._recent_grants.append((self._clock.now, sum(won.values())))
        for source, request in requests.items():
            if source in won:
                self._start(source, request, won[source])
            else:
                self._inputs[source].lose(request)
                self._clock.at(self._clock.now + self.retry, self._release, source, 0)

    def _share_the_bus(self, requests: dict[int, Request[T]]) -> None:
        """Only one input in a cycle can ask for a set of outputs."""
        rivals = 0
        for source, request in requests.items():
            rivals |= (request.source >= self._inputs[source].cos_count and not request.urgent) << source
        if rivals:
            self._last_on_bus = next_in_turn(rivals, self._last_on_bus)
            for source in ports_in(rivals & ~(1 << self._last_on_bus)):
                del requests[source]
                self._clock.at(self._clock.now + latency.BUS_RETRY, self._release, source, 0)

    def _grant(self, requests: dict[int, Request[T]]) -> dict[int, int]:
        """X2, and the precedence of X4."""
        asking: dict[int, int] = {}
        urgent = 0
        for source, request in requests.items():
            urgent |= request.urgent << source
            for output in ports_in(request.outputs & self._free_outputs):
                asking[output] = asking.get(output, 0) | 1 << source
        won: dict[int, int] = {}
        for output, sources in asking.items():
            by_class: dict[int, int] = defaultdict(int)
            for source in ports_in(sources & urgent or sources):
                by_class[requests[source].job.traffic_class] |= 1 << source
            winner = self._turns[output].grant(by_class)
            won[winner] = won.get(winner, 0) | 1 << output
        return won

    def _start(self, source: int, request: Request[T], outputs: int) -> None:
        job = request.job
        self._free_outputs &= ~outputs
        self._inputs[source].start(request, outputs, self._alive)
        self._clock.at(
            self._clock.now + max(job.beats, latency.SHORTEST_TRANSFER), self._release, source, outputs
        )
        self._send(source, job, outputs)

    def _send(self, source: int, job: Job[T], outputs: int) -> None:
        for output in ports_in(outputs):
            self._idle_timers[output].deadline = None
            if self._shared:
                self._drr.charge(output, job.traffic_class, job.cost)
        self._move(source, job, outputs)
