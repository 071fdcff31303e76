"""Loads the forwarding crossbar with plain unicast frames."""

import random
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from time import perf_counter

from upn512.engine.base import Engine
from upn512.engine.faults import Direction
from upn512.engine.tap import FrameSeen, TapEvent
from upn512.host.interface.hardware import REQUESTS, Arrival
from upn512.protocol import InputError, RunError, SwitchConfig
from upn512.protocol.config import FCS_BYTES, whole
from upn512.protocol.ethernet import ETHERNET_FIELDS, ethernet_frame, port_address
from upn512.protocol.link import wire_cycles

from .frames import check_frame_bytes, line_cycles
from .testbed import Testbed

PATTERNS = ("uniform", "permutation", "incast")
MOST_CYCLES = 100_000_000

_ETHERTYPE = 0x0800
_HEADER_BYTES = 14
_QUEUED_BYTES = 8192
"""What each sender keeps queued at the least, so that its link never waits for Python."""
_FRAMES_MEASURED = 600
_LINK_BOUND = 0.95
"""The share of line rate above which control words, not the crossbar, take the rest."""


@dataclass(frozen=True)
class TrafficResult:
    """One pattern at one frame size."""

    frame_bytes: int
    throughput: float
    """The fraction of line rate, averaged over the outputs addressed. Padding to a beat is a loss."""
    slowest_output: float
    frames: int
    lost: int
    """Frames that never arrived, or arrived changed, twice or out of order."""
    latency_min_cycles: int
    """Through the idle switch, from the first beat at its input pins to the first at its output pins."""
    cycles: int
    cycles_per_second: float
    bottleneck: str


def check_traffic(config: SwitchConfig, frame_bytes: int, cycles: int | None) -> None:
    """Refuse a load test that cannot run."""
    frame_bytes = check_frame_bytes(config, frame_bytes)
    least = int(10 * wire_cycles(config, frame_bytes - FCS_BYTES))
    if cycles is not None and not least <= whole("cycles", cycles) <= MOST_CYCLES:
        raise InputError(f"measure from {least} cycles (ten frames) to {MOST_CYCLES}, not {cycles}")


def destinations(pattern: str, ports: int, rng: random.Random) -> dict[int, list[int]]:
    """For each sender, the ports among which it draws each frame's destination."""
    if pattern == "uniform":
        return {port: [other for other in range(ports) if other != port] for port in range(ports)}
    if pattern == "permutation":
        ring = rng.sample(range(ports), ports)
        return {port: [ring[place - 1]] for place, port in enumerate(ring)}
    if pattern == "incast":
        return {port: [0] for port in range(1, ports)}
    raise InputError(f"the pattern must be one of {', '.join(PATTERNS)}, not {pattern!r}")


def idle_latency(fabric: Engine, frame_bytes: int) -> int:
    """Cycles from pin to pin for a lone frame, the least of a few. It leaves a tap on the fabric."""
    frame_bytes = whole("frame_bytes", frame_bytes)
    starts: dict[Direction, int] = {}

    def note(event: TapEvent) -> None:
        if isinstance(event, FrameSeen):
            starts[event.direction] = event.cycle

    fabric.tap(note)
    frame = ethernet_frame(port_address(1), 0, _ETHERTYPE, bytes(frame_bytes - FCS_BYTES - _HEADER_BYTES))
    latencies = []
    for _ in range(3):
        starts.clear()
        fabric.send(0, 0, REQUESTS, frame)
        deadline = fabric.now + _quiet_cycles(fabric)
        while fabric.now < deadline and not fabric.run(deadline):
            pass
        if len(starts) < 2:
            raise RunError(f"a lone frame of {frame_bytes} bytes did not cross the switch")
        latencies.append(starts[Direction.DOWN] - starts[Direction.UP] - fabric.link_delay)
    return min(latencies)


def run_traffic(
    fabric: Engine,
    pattern: str,
    frame_bytes: int,
    *,
    cycles: int | None = None,
    seed: int = 0,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> TrafficResult:
    """Saturate every sender of a fabric whose links are up, and count arrivals for `cycles`.

    Counting starts once the senders have had time to fill their ingress buffers. Afterwards the
    fabric drains, and every frame is checked.
    """
    config = fabric.config
    check_traffic(config, frame_bytes, cycles)
    frame_bytes = int(frame_bytes)
    load = _Load(fabric, pattern, frame_bytes, whole("the seed", seed))
    frame_cycles = wire_cycles(config, frame_bytes - FCS_BYTES)
    filling = 2 * config.buffer_bytes // config.beat_bytes + 4 * fabric.link_delay
    cycles = int(cycles or 0) or max(int(_FRAMES_MEASURED * frame_cycles), 2 * filling)
    began, clock = fabric.now, perf_counter()
    opens, closes = began + filling, began + filling + cycles

    busy = dict.fromkeys((port for choices in load.choices.values() for port in choices), 0.0)
    load.top_up(load.choices)
    while load.in_flight:
        arrivals = fabric.run(deadline := fabric.now + _quiet_cycles(fabric), _QUEUED_BYTES)
        if not arrivals and fabric.now >= deadline:
            break
        for arrival in arrivals:
            load.check(arrival)
            busy[arrival.port] += max(
                0, min(arrival.cycle, closes) - max(arrival.cycle - frame_cycles, opens)
            )
        senders = [port for _, port, _ in fabric.drained()]
        if fabric.now < closes:
            load.top_up(senders)
        progress(min(fabric.now, closes) - began, closes - began)
    speed = (fabric.now - began) / (perf_counter() - clock)

    # A frame is booked for the mean time of its kind, so at an end of the window two may overlap.
    busy = {port: min(time, cycles) for port, time in busy.items()}
    occupied = sum(busy.values()) / len(busy) / cycles
    unpadded = line_cycles(config, frame_bytes) / frame_cycles
    throughput = occupied * unpadded
    return TrafficResult(
        frame_bytes=frame_bytes,
        throughput=throughput,
        slowest_output=min(busy.values()) / cycles * unpadded,
        frames=load.sent,
        lost=load.in_flight + load.wrong,
        latency_min_cycles=idle_latency(fabric, frame_bytes),
        cycles=cycles,
        cycles_per_second=speed,
        bottleneck=_bottleneck(throughput, occupied),
    )


def _bottleneck(throughput: float, occupied: float) -> str:
    if throughput >= _LINK_BOUND:
        return "link"
    return "padding" if occupied >= _LINK_BOUND else "crossbar"


def sweep_traffic(
    testbed: Testbed,
    pattern: str,
    sizes: Sequence[int],
    *,
    cycles: int | None = None,
    cut_through: bool = True,
    progress: Callable[[float], object] = lambda sizes: None,
) -> list[TrafficResult]:
    """Run a pattern at each frame size, on a fabric of its own. `progress` counts sizes, with fractions."""
    if testbed.planes != 1:
        raise InputError(f"the load test drives one switch, so --planes must be 1, not {testbed.planes}")
    for size in sizes:
        check_traffic(testbed.config, size, cycles)
    testbed.warn()
    results: list[TrafficResult] = []

    def count(done: int, total: int) -> None:
        progress(len(results) + done / total)

    for size in sizes:
        with testbed.open(cut_through=cut_through) as cluster:
            results.append(
                run_traffic(cluster.fabric, pattern, size, cycles=cycles, seed=testbed.seed, progress=count)
            )
    return results


def _quiet_cycles(fabric: Engine) -> int:
    """Far longer than a working fabric goes without delivering a frame that it holds."""
    return 64 * fabric.config.max_frame_beats + 16 * fabric.link_delay


class _Load:
    """Numbered frames, and what each pair of ports still has in flight."""

    def __init__(self, fabric: Engine, pattern: str, frame_bytes: int, seed: int) -> None:
        self._fabric = fabric
        self._rng = random.Random(seed)
        self.choices = destinations(pattern, fabric.config.ports, self._rng)
        self._filler = self._rng.randbytes(frame_bytes - FCS_BYTES - _HEADER_BYTES - 8)
        self._expected: dict[tuple[int, int], deque[bytes]] = defaultdict(deque)
        self.sent = self.in_flight = self.wrong = 0

    def top_up(self, senders: Iterable[int]) -> None:
        for port in senders:
            short = 2 * _QUEUED_BYTES - self._fabric.backlog(0, port, REQUESTS)
            while short > 0:
                target = self._rng.choice(self.choices[port])
                body = self.sent.to_bytes(8, "big") + self._filler
                frame = ethernet_frame(port_address(target), port, _ETHERTYPE, body)
                self._fabric.send(0, port, REQUESTS, frame)
                self._expected[port, target].append(frame)
                self.sent, self.in_flight, short = self.sent + 1, self.in_flight + 1, short - len(frame)

    def check(self, arrival: Arrival) -> None:
        expected = self._expected[ETHERNET_FIELDS["source"].read(arrival.frame), arrival.port]
        if arrival.frame not in expected:
            self.wrong += 1
            return
        while expected.popleft() != arrival.frame:
            self.in_flight, self.wrong = self.in_flight - 1, self.wrong + 1
        self.in_flight -= 1
