"""Random traffic, noise, held credits, signal loss and resets between the RTL and the golden partner."""

import random
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from upn512.model.link import LinkPartner
from upn512.protocol import InputError, RunError, SwitchConfig
from upn512.protocol.config import FCS_BYTES, VCS, WIDTHS
from upn512.protocol.link import CREDIT_BITS, MIN_DATA_BYTES, SEQ_BITS, fabric_settings

from .ends import PushEnd, RtlEnd, StreamEnd
from .lockstep import LOCKSTEPS
from .rig import End, Rig
from .verilated import Build, Verilated

_FORMS = {"push": PushEnd, "stream": StreamEnd}
_ROUNDS = 40
_LOCKSTEP_CYCLES = 100_000


def small_config(width: int, **options: Any) -> SwitchConfig:
    """Buffers of a few frames, so that every limit is met often."""
    replay_bytes = max(2048, 8 * width)
    return SwitchConfig(
        width=width,
        slot_bytes=256,
        max_frame_bytes=523,
        buffer_bytes=4096,
        replay_bytes=replay_bytes,
        ecc=True,
        **options,
    )


def names() -> dict[str, str]:
    """The runs of the suite, and what each checks."""
    runs = {
        f"{form}-{width}": f"Two {form} ends of {width} bits deliver frames in order, under noise and resets."
        for form in _FORMS
        for width in WIDTHS
    } | {f"push-{width}-packed": f"As push-{width}, with packed starts and ordered sets." for width in WIDTHS}
    return runs | dict.fromkeys(
        LOCKSTEPS, f"The block equals its model in each of {_LOCKSTEP_CYCLES:,} random cycles."
    )


def run(name: str, seed: int) -> Mapping[str, int]:
    """One long run."""
    if name not in names():
        raise InputError(f"there is no link run {name!r}; choose from {', '.join(names())}")
    if name in LOCKSTEPS:
        lockstep = LOCKSTEPS[name](seed)
        return {"comparisons": lockstep.compare(Verilated(Build(lockstep.block()), seed), _LOCKSTEP_CYCLES)}
    form, width, *packed = name.split("-")
    config = small_config(int(width), packed_starts=bool(packed), ordered_sets=bool(packed))
    return soak(
        _FORMS[form](config, seed=seed), LinkPartner(replace(config, buffer_bytes=6144)), seed, _ROUNDS
    )


class _Flow:
    """The frames sent one way on one VC."""

    def __init__(self, source: End, sink: End, vc: int) -> None:
        self.source, self.sink, self.vc = source, sink, vc
        self.sent: list[tuple[bytes, bool]] = []

    def offer(self, rng: random.Random) -> None:
        largest = self.source.config.max_frame_bytes - FCS_BYTES
        length = rng.choice([rng.randint(MIN_DATA_BYTES, 72), rng.randint(MIN_DATA_BYTES, largest), largest])
        poisoned = rng.random() < 0.05
        frame = rng.randbytes(rng.choice([length, rng.randint(16, length)]) if poisoned else length)
        self.source.send(frame, self.vc, poisoned=poisoned)
        self.sent.append((frame.ljust(MIN_DATA_BYTES, b"\0"), poisoned))

    def check(self, *, lossless: bool) -> int:
        """Require the frames sent, in order and once each; without `lossless`, any may be missing."""
        frames = sorted([*self.sink.received, *self.sink.poisoned], key=lambda frame: frame.end_cycle)
        arrived = [(frame.data, frame.poisoned) for frame in frames if frame.vc == self.vc]
        rest = iter(self.sent)
        if not all(frame in rest for frame in arrived) or (lossless and len(arrived) != len(self.sent)):
            raise RunError(
                f"cycle {self.sink.cycle}, VC {self.vc}: {len(self.sent)} frames were sent to the "
                f"{type(self.sink).__name__}, and the {len(arrived)} that arrived are not those, in order"
            )
        self.sent.clear()
        return len(arrived)


def soak(a: End, b: End, seed: int, rounds: int) -> dict[str, int]:
    """Alternate rounds that must lose nothing with rounds of faults, after which the link must recover."""
    rng = random.Random(seed)
    delay = rng.choice([1, 16, 40])
    for end in (a, b):
        end.settings = fabric_settings(end.config, delay) | {
            "init_seq": (1 << SEQ_BITS) - rng.randint(1, 99),
            "init_credit": (1 << CREDIT_BITS) - rng.randint(1, 99),
        }
    rig = Rig(a, b, delay=delay, seed=seed)
    flows = [_Flow(source, sink, vc) for source, sink in ((a, b), (b, a)) for vc in range(VCS)]
    compared = 0
    for index in range(rounds):
        faulty = index % 2 == 1
        rig.bring_up()
        for wire in (rig.ab, rig.ba):
            wire.set_ber(rng.choice([0, 2e-5, 1e-4]))
        for end in (a, b):
            end.settings["outstanding_frames_max"] = rng.choice([1, 3, 256, 256])
            if isinstance(end, StreamEnd):
                end.pauses = rng.choice([0, 0, 0.3])
            if isinstance(end, LinkPartner):
                end.packed = rng.random() < 0.3
        for _ in range(12):
            for flow in flows:
                for _ in range(rng.choice([0, 1, 8])):
                    flow.offer(rng)
            _disturb(rig, rng, faulty=faulty)
            rig.run(rng.choice([3, 40, 300]))
        _repair(rig)
        compared += sum(flow.check(lossless=not faulty) for flow in flows)
        for end, other in ((a, b), (b, a)):
            end.received.clear()
            end.poisoned.clear()
            _check_end(end, other)
    counters = a.counters + b.counters
    flushes = sum(count for name, count in counters.items() if name.startswith("flush_"))
    return {
        "comparisons": compared,
        "cycles": rig.cycle,
        "replays": counters["llr_tx_replay"],
        "flushes": flushes,
    }


def _disturb(rig: Rig, rng: random.Random, *, faulty: bool) -> None:
    end, wire, vc = rng.choice([rig.a, rig.b]), rng.choice([rig.ab, rig.ba]), rng.randrange(VCS)
    if end.hold[vc]:
        end.release(vc)
    else:
        end.hold[vc] = True
    match rng.randrange(8) if faulty else None:
        case 0:
            wire.cut = not wire.cut
        case 1:
            end.reset()
        case 2:
            end.settings["port_enable"] ^= 1
        case 3:
            end.settings["replay_count_max"] = 0
        case 4:
            end.settings["stall_timeout"] = 50


def _repair(rig: Rig) -> None:
    for wire in (rig.ab, rig.ba):
        wire.cut = False
    for end in (rig.a, rig.b):
        end.settings |= {"port_enable": 1, "replay_count_max": 32, "stall_timeout": 0}
        for vc in range(VCS):
            end.release(vc)
    rig.drain()
    for wire in (rig.ab, rig.ba):
        wire.set_ber(0)
    rig.run(600)


def _check_end(end: End, other: End) -> None:
    # Noise can forge a start or a word in any lane, but never an overdraft.
    if breaches := [text for text in end.violations if text.startswith("cycle")]:
        raise RunError(f"{type(end).__name__}: {breaches[0]}")
    if isinstance(end, RtlEnd):
        status = end.status
        credits = [(status[f"tx_credits_vc{vc}"], status[f"rx_held_vc{vc}"]) for vc in range(VCS)]
        if credits != [(other.config.credits, 0)] * VCS:
            raise RunError(f"cycle {end.cycle}: an idle link should hold all its credits, but has {status}")
