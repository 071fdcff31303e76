"""Goodput of a noisy link, measured beside a formula for go-back-N."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from upn512.engine.base import Engine
from upn512.engine.factory import open_fabric
from upn512.engine.faults import ErrorRate, check_error_rate
from upn512.host.interface.hardware import REQUESTS
from upn512.protocol import InputError, RunError, SwitchConfig
from upn512.protocol.config import FCS_BYTES, LOOKAHEAD_BEATS, ceil_div, whole
from upn512.protocol.ethernet import ethernet_frame, port_address
from upn512.protocol.link import NO_REPLAY_LIMIT, WORD_BYTES, fabric_settings, wire_cycles
from upn512.protocol.registers import port_register_address, port_registers

from .frames import check_frame_bytes, line_cycles
from .testbed import Testbed

MOST_LOSS = 0.95
"""Past this share of damaged frames, a measurement would take too long."""
MOST_FRAMES = 10_000_000
MOST_DEFAULT_LOSS = 0.7

_RATES = (0.0, 1e-7, 1e-6, 3e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3)
_BITS_A_BYTE = 9
"""Errors strike a byte's control bit as they do its data."""
_ETHERTYPE = 0x0800
_HEADER_BYTES, _NUMBER_BYTES = 14, 4
_TURNAROUND = {64: 25, 128: 27, 256: 29, 512: 29}
"""By width: cycles in the link blocks from the end of a damaged frame to the earliest start of its replay."""
_WORDS_A_BATCH = 2
_WARM_UP_FRAMES = 4


def frame_loss(frame_bytes: int, ber: float) -> float:
    """The chance that a frame, with its preamble and terminate, has a flipped bit."""
    return _hit(WORD_BYTES + whole("frame_bytes", frame_bytes) + 1, ber)


def _hit(size: float, ber: float) -> float:
    return abs(math.expm1(_BITS_A_BYTE * size * math.log1p(-ber)))


def go_back_n(config: SwitchConfig, link_delay: int, frame_bytes: int, ber: float) -> float:
    """The fraction of line rate that a saturated link delivers while the way back carries only words.

    docs/planning.md derives it.
    """
    link_delay, frame_bytes = whole("the link delay", link_delay), check_frame_bytes(config, frame_bytes)
    settings, beat = fabric_settings(config, link_delay), config.beat_bytes
    frame, padded = line_cycles(config, frame_bytes), wire_cycles(config, frame_bytes - FCS_BYTES)
    words = _WORDS_A_BATCH if beat == WORD_BYTES else 0  # on wider ports they ride in the gap
    slot = padded + words * min(1.0, padded * beat / settings["ctlos_target_spacing"])
    length = (WORD_BYTES + frame_bytes) / beat
    round_trip = 2 * link_delay + _TURNAROUND[config.width]

    # Frames stay in a replay buffer until acknowledged. The switch keeps room for a largest one, and
    # the xPU sends none before it has stored all of it.
    beats, capacity = ceil_div(frame_bytes - FCS_BYTES, beat), config.replay_bytes // beat
    switch_window = (capacity - config.max_frame_beats - LOOKAHEAD_BEATS) // beats + 1
    ceiling = frame / max(slot, (length + round_trip) / switch_window)
    window, stored = divmod(capacity - 1, beats)
    clean = max(slot, (length + round_trip + beats - stored) / window)
    loss, word_loss = frame_loss(frame_bytes, ber), _hit(WORD_BYTES, ber)
    if not loss:
        return min(ceiling, frame / clean)

    def until_replay(cycles: float) -> float:
        """A replay that is due this long after a frame began waits for the frame on the line, if any."""
        return cycles if cycles > window * slot else math.ceil(cycles / slot) * slot

    # A flipped control bit ends a frame at once; a flipped data bit shows only in the FCS.
    intact = (1 - ber) ** beat
    early = [intact**at * (1 - intact) for at in range(1, int(length))]
    body_loss = (loss - word_loss) / (1 - word_loss)
    nacked = sum(chance * until_replay(at + round_trip) for at, chance in enumerate(early, 2))
    nacked = (nacked + (body_loss - sum(early)) * until_replay(length + round_trip)) / body_loss

    timer = settings["replay_timer_max"]
    timed_out, timed_out_again = until_replay(timer + round_trip), until_replay(timer)
    headless = word_loss / loss
    # The next frame gives away a lost preamble, but not once the receiver has sent its one NACK.
    noticed = headless * until_replay(slot + length + round_trip) + (1 - headless) * nacked
    first = (1 - word_loss) * noticed + word_loss * timed_out
    silent = 1 - (1 - headless) * (1 - word_loss)
    again = (1 - silent) * nacked + silent * timed_out_again
    return min(ceiling, frame / (clean + loss * first + loss**2 / (1 - loss) * again))


@dataclass(frozen=True)
class LinkPoint:
    """One error rate."""

    ber: float
    frame_loss: float
    goodput: float
    """The fraction of line rate in frames delivered, with their preambles and gaps."""
    formula: float
    deviation: float
    """Of `goodput` from `formula`, as a fraction of it."""
    replays: int
    timeouts: int


def check_link_bench(config: SwitchConfig, frame_bytes: int, ber: float, frames: int) -> None:
    """Refuse a measurement that cannot be made."""
    check_error_rate(ber)
    check_frame_bytes(config, frame_bytes)
    if not 1 <= whole("frames", frames) <= MOST_FRAMES:
        raise InputError(f"measure from 1 to {MOST_FRAMES} frames, not {frames}")
    if frame_loss(frame_bytes, ber) > MOST_LOSS:
        raise InputError(
            f"at an error rate of {ber:g} over {MOST_LOSS:.0%} of {frame_bytes}-byte frames are damaged: "
            "lower the rate or the frame size"
        )


def bring_up(fabric: Engine, **changes: int) -> None:
    """Turn on link retry and credits at both ends of every link, with `changes` to the usual settings."""
    settings = fabric_settings(fabric.config, fabric.link_delay) | changes
    registers = port_registers(fabric.config)
    links = [(plane, port) for plane in range(fabric.planes) for port in range(fabric.config.ports)]
    for plane, port in links:
        # Backwards, so that the settings which turn things on come after the values that they use.
        for name, value in reversed(settings.items()):
            if value != registers[name].reset:
                fabric.write(plane, port_register_address(registers[name], port), value)
        fabric.configure_link(plane, port, settings)
    deadline = fabric.now + 64 * settings["replay_timer_max"]
    for plane, port in links:
        ready = port_register_address(registers["ready"], port)
        while not (fabric.read(plane, ready) and fabric.link_status(plane, port)["ready"]):
            if fabric.now > deadline:
                raise RunError(f"link {port} of plane {plane} did not come up")


def default_rates(frame_bytes: int) -> list[float]:
    """Bit error rates from 0 up to where most frames fail."""
    return [ber for ber in _RATES if frame_loss(frame_bytes, ber) <= MOST_DEFAULT_LOSS]


def sweep_goodput(
    testbed: Testbed,
    rates: Sequence[float],
    frame_bytes: int,
    frames: int,
    progress: Callable[[int], object] = lambda frames: None,
) -> list[LinkPoint]:
    """Measure one link of the testbed at each bit error rate. `progress` counts frames over all rates."""
    for ber in rates:
        check_link_bench(testbed.config, frame_bytes, ber, frames)
    testbed.warn()
    points: list[LinkPoint] = []

    def count(done: int) -> None:
        progress(len(points) * int(frames) + done)

    for ber in rates:
        with open_fabric(
            testbed.config, engine=testbed.engine, link_delay=testbed.link_delay, seed=testbed.seed
        ) as fabric:
            points.append(measure_goodput(fabric, frame_bytes, ber, frames, count))
    return points


def measure_goodput(
    fabric: Engine,
    frame_bytes: int,
    ber: float,
    frames: int,
    progress: Callable[[int], object] = lambda frames: None,
) -> LinkPoint:
    """On a fabric just opened, each even port streams to the next over a link with errors both ways.

    The other links are clean, so only that link limits the stream. Every frame is checked.
    """
    config = fabric.config
    check_link_bench(config, frame_bytes, ber, frames)
    frame_bytes, frames = int(frame_bytes), int(frames)
    bring_up(fabric, replay_count_max=NO_REPLAY_LIMIT, data_age_timeout=0)
    senders = range(0, config.ports - 1, 2)
    each = ceil_div(frames, len(senders)) + _WARM_UP_FRAMES
    filler = random.Random(frame_bytes).randbytes(frame_bytes - FCS_BYTES - _HEADER_BYTES - _NUMBER_BYTES)
    offered, received = dict.fromkeys(senders, 0), dict.fromkeys(senders, 0)
    began, cycles = dict.fromkeys(senders, 0), 0
    low_water = 4 * config.max_frame_bytes

    def numbered(port: int, number: int) -> bytes:
        body = number.to_bytes(_NUMBER_BYTES, "big") + filler
        return ethernet_frame(port_address(port + 1), port, _ETHERTYPE, body)

    def top_up(port: int) -> None:
        # The stream goes on past the frames that count, so that the last of them meets a busy link too.
        while received[port] < each and fabric.backlog(0, port, REQUESTS) < 2 * low_water:
            fabric.send(0, port, REQUESTS, numbered(port, offered[port]))
            offered[port] += 1

    for port in senders:
        fabric.inject(ErrorRate(port, ber))
        top_up(port)
    timeout = 1000 * fabric_settings(config, fabric.link_delay)["replay_timer_max"]
    while min(received.values()) < each:
        deadline = fabric.now + timeout
        arrivals = fabric.run(deadline, low_water)
        if not arrivals and fabric.now >= deadline:
            raise RunError(f"no frame arrived for {timeout} cycles at an error rate of {ber:g}")
        for arrival in arrivals:
            port = arrival.port - 1
            if port not in received or arrival.frame != numbered(port, received[port]):
                raise RunError(
                    f"cycle {arrival.cycle}: port {arrival.port} got a frame changed or out of order"
                )
            received[port] += 1
            if received[port] == _WARM_UP_FRAMES:
                began[port] = arrival.cycle
            if received[port] == each:
                cycles += arrival.cycle - began[port]
        for _, port, _ in fabric.drained():
            top_up(port)
        progress(min(frames, sum(min(count, each) for count in received.values())))

    counted = (each - _WARM_UP_FRAMES) * len(senders)
    goodput = counted * line_cycles(config, frame_bytes) / cycles
    formula = go_back_n(config, fabric.link_delay, frame_bytes, ber)
    counters = [fabric.link_counters(0, port) for port in senders]
    return LinkPoint(
        ber=ber,
        frame_loss=frame_loss(frame_bytes, ber),
        goodput=goodput,
        formula=formula,
        deviation=goodput / formula - 1,
        replays=sum(counts["llr_tx_replay"] for counts in counters),
        timeouts=sum(counts["replay_timeout"] for counts in counters),
    )
