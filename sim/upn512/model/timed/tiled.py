"""X10 to X12: a crossbar with two paths to each output, and with runs."""

from collections.abc import Callable, Sequence

from upn512.model.portsets import ports_in, skip_ahead
from upn512.protocol import SwitchConfig
from upn512.protocol.config import PATHS

from . import latency
from .clock import Clock
from .crossbar import Crossbar
from .voq import Job, Request, T


class TiledCrossbar(Crossbar[T]):
    """Only with `quanta` do grants carry runs. `arrived(output)` is called as a path's transfer ends."""

    retry = latency.TILED_RETRY

    def __init__(
        self,
        clock: Clock,
        config: SwitchConfig,
        move: Callable[[int, Job[T], int], None],
        arrived: Callable[[int], None],
        quanta: Callable[[int], Sequence[int]] | None = None,
    ) -> None:
        super().__init__(clock, config, move, quanta)
        self._arrived, self._run_beats = arrived, config.run_beats if quanta else 0
        self._size = len(config.port_spans[0])
        self._held = [0] * config.ports
        self._pausing = 0
        """The outputs at which a request has just lost."""

    def _share_the_bus(self, requests: dict[int, Request[T]]) -> None:
        """Every input has wires of its own to every output."""

    def _grant(self, requests: dict[int, Request[T]]) -> dict[int, int]:
        won, losing = super()._grant(requests), 0
        for source, request in requests.items():
            losing |= request.outputs & ~won.get(source, 0) & ~self._pausing
            if source not in won and request.source < self._inputs[source].cos_count:
                lost = request.outputs.bit_length() - 1
                self._inputs[source].last_output = skip_ahead(lost, source, self._size)
        if losing:
            self._pausing |= losing
            self._free_outputs &= ~losing
            self._clock.at(self._clock.now + latency.TILED_PAUSE, self._reopen, losing, losing)
        return won

    def _start(self, source: int, request: Request[T], outputs: int) -> None:
        for output in ports_in(outputs):
            self._held[output] += 1
            self._free_outputs &= ~((self._held[output] == PATHS) << output)
        self._inputs[source].start(request, outputs, self._alive)
        self._run(source, request.source, request.job, outputs, self._clock.now + self._run_beats)

    def _run(self, source: int, cos: int, job: Job[T], outputs: int, deadline: int) -> None:
        now = self._clock.now
        self._send(source, job, outputs)
        if now + job.beats < deadline and (following := self._inputs[source].take(cos, outputs)):
            self._clock.at(now + max(job.beats, 2), self._run, source, cos, following, outputs, deadline)
            return
        ends = now + max(job.beats, latency.SHORTEST_TRANSFER)
        self._clock.at(ends, self._release, source, 0)
        self._clock.at(ends + latency.PATH_RELEASE, self._free_paths, outputs)

    def _free_paths(self, outputs: int) -> None:
        for output in ports_in(outputs):
            self._held[output] -= 1
            self._arrived(output)
        self._reopen(outputs, 0)

    def _reopen(self, outputs: int, resumed: int) -> None:
        self._pausing &= ~resumed
        opened = sum((self._held[output] < PATHS) << output for output in ports_in(outputs & ~self._pausing))
        self._free_outputs |= opened
        self._output_changed(opened)

    def _is_idle(self, output: int) -> bool:
        """An output whose queue is full still has frames to send, unless their VC is blocked."""
        full = any((alive & ~room) >> output & 1 for alive, room in zip(self._alive, self._open, strict=True))
        return not self._held[output] and not full

    def _give_up(self, output: int, vc: int) -> None:
        super()._give_up(output, vc)
        self._output_changed(1 << output)
