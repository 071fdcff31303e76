"""Loads, stores, atomics and fences, with the design as their initiator and as their target."""

from collections.abc import Callable
from typing import Any

import numpy as np

from upn512.host.api import Device
from upn512.host.interface.accelerator import Burst
from upn512.host.runtime.loop import Handle
from upn512.host.runtime.memory import Memory
from upn512.host.xpu.semantics.accesses import execute
from upn512.protocol.commands import (
    ALL_BYTES,
    WORD,
    Command,
    CommandKind,
    decode_commands,
    encode_payload,
)
from upn512.protocol.transport import Opcode, Segment, Status
from upn512.protocol.xpu.access import FENCE, PORT_BITS, bus_address

from .bench import fails, noise, test
from .environment import OWN, XpuEnv, label, losing

_FIXED = 0


def _random_accesses(env: XpuEnv, pairs: list[tuple[Device, Device]], count: int) -> None:
    """Each initiator has a region of its own, so that a plain array says what every access must give."""
    checks: list[tuple[Handle[Any], object]] = []
    places = [(one, other.register(noise(env, 4400 + 3))) for one, other in pairs]
    models = [region.data.copy() for _, region in places]
    for _ in range(count):
        (one, region), model = env.random.choice(list(zip(places, models, strict=True)))
        size, priority = (
            env.random.choice([1, 4, 8, 64, 256, env.random.randint(1, 256)]),
            env.random.choice([0, 0, 0, 5]),
        )
        start = env.random.choice(
            [0, len(model) - size, 4096 - size // 2, env.random.randrange(len(model) - size)]
        )
        view, what = model[start : start + size], env.random.random()
        if what < 0.35:
            checks.append((one.load(region.at(start), size, priority=priority), view.tobytes()))
        elif what < 0.75:
            data, share = noise(env, size), env.random.choice([1, 1, 0.97, 0.5])
            enables = np.array([env.random.random() < share for _ in range(size)])
            checks.append((one.store(region.at(start), data, enables=enables, priority=priority), None))
            view[enables] = data[enables]
        else:
            checks.append(_random_atomic(env, one, region.at, model))
    for handle, expected in checks:
        env.compare(handle.what, expected, handle.wait())
    for (_, region), model in zip(places, models, strict=True):
        env.compare("the region", model.tobytes(), region.data.tobytes())


def _random_atomic(env: XpuEnv, one: Device, at: Callable[[int], Any], model: Any) -> tuple[Handle[int], int]:
    size = env.random.choice([4, 8])
    start, value = size * env.random.randrange(8), env.random.getrandbits(8 * size)
    word = model[start : start + size].view(f"<u{size}")
    old, kind = int(word[0]), env.random.choice(["add", "swap", "match", "mismatch"])
    if kind == "add":
        handle, value = one.fetch_add(at(start), value, size=size), (old + value) % (1 << 8 * size)
    elif kind == "swap":
        handle = one.swap(at(start), value, size=size)
    else:
        expected = old ^ (kind == "mismatch") << env.random.randrange(8 * size)
        handle, value = (
            one.compare_swap(at(start), expected, value, size=size),
            value if kind == "match" else old,
        )
    word[0] = value
    env.cover(f"U4.{kind}.{size}")
    return handle, old


def _bursts(env: XpuEnv, *bursts: Burst, **options: int) -> list[tuple[int, bytes]]:
    """Put bursts straight on the slave. Returns each one's status and words."""
    handles = [Handle[tuple[int, bytes]](env.loop, f"a burst to {burst.address:#x}") for burst in bursts]
    for burst, handle in zip(bursts, handles, strict=True):
        env.buses.access(burst, lambda *result, handle=handle: handle.finish(result), **options)
    return env.wait(*handles)


def _store(address: int, data: bytes, user: int = CommandKind.STORE) -> Burst:
    return Burst(address, len(data) // WORD, user, 0, data, bytes([ALL_BYTES]) * (len(data) // WORD))


@test()
def initiator(env: XpuEnv) -> None:
    """Random loads, stores and atomics to two peers give what a plain array would, and share frames."""
    _random_accesses(env, [(env.own, env.peer), (env.own, env.last)], 90)
    frames = [Segment.decode(each.data) for _, each in env.sent if label(each.data) == "COMMANDS"]
    counts = [len(list(decode_commands(segment.payload))) for segment in frames if segment]
    env.within("the most commands in a frame", 2, 63, max(counts))
    env.expect_counts(strays=0, memory_errors=0)
    env.cover("U1.packed", "U2.initiator", "U3.enables")


@test()
def target(env: XpuEnv) -> None:
    """Two peers' random accesses, and the design's own, are executed in its memory."""
    _random_accesses(env, [(env.peer, env.own), (env.last, env.own), (env.own, env.own)], 120)
    env.cover("U2.target", "U2.to_itself")


@test()
def accesses_under_loss(env: XpuEnv) -> None:
    """Lost and doubled frames, and errors on the links, change no result: each command is executed once."""
    env.inward = env.outward = lambda *_: env.random.choices([0, 1, 2], [1, 18, 3])[0]
    for end in env.ports.ends:
        end.tamper = env.ports.lossy(0.05)
    _random_accesses(env, [(env.own, env.peer), (env.last, env.own)], 70)
    env.inward = env.outward = lambda *_: 1
    for end in env.ports.ends:
        end.tamper = None
    env.within("duplicates", 1, 200, env.register("duplicates"))
    env.cover("U2.exactly_once", "U14.duplicate")


@test()
def order_without_waiting(env: XpuEnv) -> None:
    """Stores to one word keep their order though the first one's frame is lost, at either kind of target."""
    for other, way in ((env.peer, "outward"), (env.own, "inward")):
        region = other.register(8)
        setattr(env, way, losing("COMMANDS"))
        address, handles = bus_address(other.port, region.address), []
        for value in (1, 2, 3):
            handles.append(Handle[None](env.loop, "a store"))
            env.buses.access(
                _store(address, bytes([value]) * 8), lambda *_, each=handles[-1]: each.finish(None)
            )
            env.pause(60)
        env.wait(*handles)
        env.compare("the word", b"\3" * 8, region.data.tobytes())
    env.within("refusals", 1, 200, env.register("refusals"))
    env.cover("U2.follows", "U14.refused")


@test()
def bursts(env: XpuEnv) -> None:
    """Long and narrow bursts are served, a fence waits for all before it, and other bursts get SLVERR."""
    region, data = env.peer.register(2048), noise(env, 2048).tobytes()
    address = bus_address(env.peer.port, region.address)
    env.compare("a long store", [(0, bytes(8))], _bursts(env, _store(address, data)))
    env.compare("a long load", [(0, data)], _bursts(env, Burst(address, 256, 0, 0)))
    short = env.peer.register(np.frombuffer(data[:6], np.uint8).copy())
    for size, offset, status in ((0, 5, 0), (1, 4, 0), (2, 0, 0), (2, 4, 1), (0, 6, 1)):
        (outcome, word), *_ = _bursts(env, Burst(bus_address(0, short.address + offset), 1, 0, 0), size=size)
        wanted = b"" if status else data[offset : offset + (1 << size)]
        env.compare("a narrow load", (status, wanted), (outcome, word[offset:][: len(wanted)]))
    env.cover("U3.long", "U3.narrow")

    half_outside = _store(address + 2048 - 40 * WORD, data[: 80 * WORD])
    nowhere, two_words = bus_address(env.config.ports, region.address), data[: 2 * WORD]
    bad = [half_outside, _store(nowhere, two_words), Burst(nowhere, 3, 0, 0), _store(address, two_words, 5)]
    bad += [
        _store(address, two_words, CommandKind.ADD),
        _store(address, data[:WORD], CommandKind.COMPARE_SWAP),
    ]
    for port in (1 << bit for bit in range(env.config.ports.bit_length(), PORT_BITS)):
        bad += [
            _store(address + bus_address(port, 0), two_words),
            Burst(address + bus_address(port, 0), 1, 0, 0),
        ]
    outcomes = _bursts(env, *bad) + _bursts(
        env, _store(address, two_words[::-1]), Burst(address, 2, 0, 0), kind=_FIXED
    )
    outcomes += _bursts(env, Burst(address, 2, 0, 0), size=2)
    refusals = [Status.OUTSIDE_REGION] * (len(bad) + 3)
    env.compare("the statuses of bad bursts", refusals, [status for status, _ in outcomes])
    env.compare("the first words", two_words, region.data[: 2 * WORD].tobytes())
    env.cover("U3.refused")

    since, flag = len(env.sent), env.last.register(8)
    seen: list[int] = []
    env.outward = lambda _, frame: seen.append(int(region.data[0])) or 1 if label(frame) == "COMMANDS" else 1  # type: ignore[func-returns-value]
    fenced = (
        _store(address, b"\xee" * 8),
        _store(0, bytes(8), FENCE),
        _store(bus_address(env.last.port, flag.address), bytes(8)),
    )
    env.compare("a fence and its stores", [0, 0, 0], [status for status, _ in _bursts(env, *fenced)])
    env.compare("the first store's word as each frame left", [data[0], 0xEE], seen)
    env.compare("frames of commands", 2, env.labels(since)["COMMANDS"])
    env.cover("U5.fence")


@test()
def commands_of_any_shape(env: XpuEnv) -> None:
    """Commands with random fields, some malformed or cut short, get the golden model's responses."""
    golden, data = Memory(OWN), noise(env, 301)
    regions = env.own.register(data.copy()), env.own.register(data.copy(), writable=False)
    models = golden.register(data.copy()), golden.register(data.copy(), writable=False)
    calls, random = env.hosts.xpus[0].semantics.calls, env.random
    for _ in range(25):
        own, same = [], []
        for _ in range(random.randint(1, 3)):
            which, kind, word = (
                int(random.random() < 0.2),
                random.choice([0, 0, 1, 1, 2, 3, 4, 5, 7]),
                random.randint(20, 38),
            )
            words = random.choice([0, 1, 2, 9, 18]) if kind < 2 else random.choice([1, 1, 1, 2])
            first = random.choice([0x0F, 0xF0, 0xFF, 0xFF, random.randrange(1, 256)])
            command = Command(kind, word, words, first, random.choice([first, first, first, 0x1F, 0x20]))
            command = command._replace(data=random.randbytes(WORD * command.data_words))
            own.append(command._replace(word=word + regions[which].address // WORD))
            same.append(command._replace(word=word + models[which].address // WORD))
        cut = WORD * (random.random() < 0.2 and own[-1].data_words > 0)
        payloads = [encode_payload(each)[: -cut or None] for each in (own, same)]
        expected = [execute(command, golden) for command in decode_commands(payloads[1])]
        actual = calls.call(OWN, Opcode.COMMANDS, payloads[0], 0, "commands").wait()
        # The bytes of a word behind the last one that is asked for are the memory's, not the model's zeros.
        masks = [bytes(WORD) + bytes(max(0, each.size)) + b"\xff" * 300 for each in same]
        unasked = b"".join(mask[: WORD + len(each.data)] for mask, each in zip(masks, expected, strict=True))
        env.compare(
            f"the responses to {own}",
            bytes(a | b for a, b in zip(encode_payload(expected)[6:], unasked, strict=True)),
            bytes(a | b for a, b in zip(actual[6:], unasked, strict=True)),
        )
        env.cover(*(f"U6.{Status(each.status).name.lower()}" for each in expected))
    env.compare("the region", models[0].data.tobytes(), regions[0].data.tobytes())


@test()
def regions(env: XpuEnv) -> None:
    """Every entry of the table guards its own range, to the byte, until it is taken out."""
    for entry in (1 << bit for bit in range(8)):
        env.driver.memory._entry = entry - 1  # type: ignore[attr-defined]
        size = env.random.randint(9, 70_000)
        region = env.own.register(noise(env, size))
        env.compare("the last byte", region.data[-1:].tobytes(), env.peer.load(region.at(size - 1), 1).wait())
        beyond = [
            region.at(size - 8 + 1),
            region.at(1 << env.random.randint(17, 31)),
            region.at(1 << env.random.randint(40, 41)),
        ]
        for handle in [env.peer.load(place, 8) for place in beyond] + [
            env.peer.pull(beyond[-1], 8, np.uint8)
        ]:
            fails(env, handle, "outside every registered region")
        env.own.deregister(region)
        fails(env, env.peer.store(region, b"x"), "outside every registered region")
    data = noise(env, 64)
    region = env.own.register(data.copy(), writable=False)
    for write in (env.peer.store(region, b"x"), env.peer.fetch_add(region, 1), env.peer.push(region, ~data)):
        fails(env, write, "read-only")
    env.compare("a read-only region", data.tobytes(), env.peer.load(region, 64).wait())
    env.cover("U6.every_entry", "U6.read_only")
