"""Messages and tensors by DMA, and the transport under them."""

from itertools import pairwise

import numpy as np

from upn512.engine.faults import PlaneDown
from upn512.host.api import Device
from upn512.protocol.routes import Route
from upn512.protocol.tiers import MARK_BIT, MARK_BYTE
from upn512.protocol.transport import Opcode, Segment
from upn512.protocol.xpu.registers import LINK_COUNTERS

from .bench import fails, noise, test
from .environment import OWN, XpuEnv, label, losing


def _both_ways(env: XpuEnv) -> list[tuple[Device, Device]]:
    return [(env.own, env.peer), (env.last, env.own)]


def _move_tensors(env: XpuEnv, one: Device, other: Device, size: int) -> None:
    data, region = noise(env, size), other.register(size + 2)
    cuts = sorted([0, size, *(env.random.randint(0, size) for _ in range(4))])
    spans, number = env.random.sample(list(pairwise(cuts)), 5), env.random.getrandbits(32)
    priority = env.random.randrange(8)
    pushed = one.push_batch(
        [(region.at(1 + a), data[a:b]) for a, b in spans], signal=number, priority=priority
    )
    (start, end), signal = spans[0], other.signal(number).wait()
    env.compare("the signal", (one.number, region.address + 1 + start, end - start), tuple(signal))
    env.compare("the region", b"\0" + data.tobytes() + b"\0", region.data.tobytes())
    pushed.wait()
    pulled = one.pull_batch([(region.at(1 + a), b - a, np.uint8) for a, b in spans], priority=priority).wait()
    env.compare(
        "what was pulled", [data[a:b].tobytes() for a, b in spans], [each.tobytes() for each in pulled]
    )


def _pass_messages(env: XpuEnv, one: Device, other: Device, sizes: list[int]) -> None:
    messages = [noise(env, size) for size in sizes]
    sends = [one.send(other.number, message) for message in messages]
    received = env.wait(*(other.recv(one.number) for _ in messages), *sends)[: len(sizes)]
    env.compare(
        "the messages", [each.tobytes() for each in messages], [each.data.tobytes() for each in received]
    )


@test()
def tensors(env: XpuEnv) -> None:
    """Batches of any alignment are pushed and pulled both ways and over both planes, with no repair."""
    for one, other in _both_ways(env):
        _move_tensors(env, one, other, 5000)
        env.wait(one.push(other.register(0), noise(env, 0)), one.pull(other.register(4), 0, np.uint8))
    planes = {plane for plane, each in env.sent if label(each.data) == "DATA"}
    env.compare("the planes that carried data", {0, 1}, planes)
    env.expect_counts(retries=0, probes=0, duplicates=0, strays=0, drop_rx=0, drop_tx=0, memory_errors=0)
    env.cover("U7.cut", "U8.push", "U8.pull", "U8.batch", "U8.signal", "U9.pulled", "U15.spread")


@test()
def messages(env: XpuEnv) -> None:
    """More messages than there are landings or mailbox cells all arrive, in order."""
    for one, other in _both_ways(env):
        _pass_messages(env, one, other, [0, 2500, *(env.random.randint(1, 90) for _ in range(34))])
    env.cover("U9.message", "U18.mailbox_wraps")


@test()
def confirmations(env: XpuEnv) -> None:
    """A refused push changes nothing, and its reply or the next fence says why. Software decompresses."""
    region, fixed = env.own.register(600), env.own.register(np.zeros(8, np.uint8), writable=False)
    ones = np.ones(600, np.uint8)
    fails(env, env.peer.push_batch([(region, ones), (region.at(1), ones), (fixed, ones[:8])]), "outside")
    fails(env, env.peer.pull(region.at(1), 600, np.uint8), "outside")
    env.peer.push(fixed, ones[:8], confirm="implicit")
    env.peer.push(region.at(1), ones, confirm="implicit")
    env.last.push(region, ones[:0], confirm="implicit")
    env.last.fence().wait()
    fails(env, env.peer.fence(), "read-only")
    env.compare("what refused pushes wrote", 0, int(region.data.sum() + fixed.data.sum()))
    for row in range(20):
        env.peer.push(region.at(30 * row), ones[:30] + row, confirm="implicit")
    env.peer.fence().wait()
    env.compare("the region", (np.arange(600) // 30 + 1).tolist(), region.data.tolist())
    floats = np.full(128, 448, np.float32)
    env.peer.push(region.at(100), floats, confirm="implicit", compress=True)
    fails(env, env.peer.fence(), "outside")
    env.peer.push(region, floats, compress=True).wait()
    env.compare(
        "a compressed pull",
        floats.tolist(),
        env.peer.pull(region, 128, np.float32, compress=True).wait().tolist(),
    )
    env.cover("U8.refused", "U8.fence", "U8.compressed")


@test()
def each_loss(env: XpuEnv) -> None:
    """A lost segment costs one probe and one repair, a lost ACK only a probe, and a lost request refusals."""
    region, data = env.peer.register(100), noise(env, 100)
    env.outward = losing("DATA")
    env.own.push(region, data).wait()
    env.pause(300)
    env.expect_counts(probes=1, retries=1)
    env.inward = losing("ACK")
    env.own.store(region, b"x").wait()
    env.pause(2 * env.timing.retry)
    env.expect_counts(probes=2, retries=1, busy=0)
    env.inward, own = losing("PUSH"), env.own.register(100)
    env.peer.push(own, data).wait()
    env.compare(
        "the regions",
        [b"x" + data.tobytes()[1:], data.tobytes()],
        [region.data.tobytes(), own.data.tobytes()],
    )
    env.within("refusals", 1, 100, env.register("refusals"))
    env.cover("U15.probe", "U15.repair", "U14.probed", "U14.early_write")


@test()
def transfers_under_loss(env: XpuEnv) -> None:
    """Tensors and messages arrive whole though frames are lost, doubled and damaged."""
    env.inward = env.outward = lambda *_: env.random.choices([0, 1, 2], [1, 25, 3])[0]
    for end in env.ports.ends:
        end.tamper = env.ports.lossy(0.08)
    for one, other in _both_ways(env):
        _move_tensors(env, one, other, 3000)
        _pass_messages(env, one, other, [1500, 7])
    env.inward = env.outward = lambda *_: 1
    for end in env.ports.ends:
        end.tamper = None
    env.pause(env.timing.retry)  # The last report of credits may have been lost.
    for plane, events in enumerate(env.link_events):
        env.expect_counts(**{f"link{plane}_{name}": events[name] for name in LINK_COUNTERS})
    env.cover("U14.under_loss", "U20.link_counters")


@test(variants=("xpu",))
def stalled_memory(env: XpuEnv) -> None:
    """Channels stand still for long while small segments go both ways, so that every queue fills."""
    usual, env.buses.pause_rates = env.buses.pause_rates, (0, 0, 1)
    for _ in range(3):
        data, near, far = noise(env, 36 * 24), env.own.register(36 * 24), env.peer.register(36 * 24)
        rows = list(enumerate(data.reshape(36, -1)))
        env.wait(
            env.last.push_batch([(near.at(24 * row), each) for row, each in rows]),
            *(env.own.push(far.at(24 * row), each) for row, each in rows),
        )
        env.compare("the regions", [data.tobytes()] * 2, [near.data.tobytes(), far.data.tobytes()])
    env.buses.pause_rates = usual
    env.cover("U14.memory_stalls")


@test()
def lost_plane(env: XpuEnv) -> None:
    """What was on a plane that fails goes again on the other, without a probe."""
    region, data = env.peer.register(12_000), noise(env, 12_000)
    env.driver.registers.set("overdue", 0)
    env.outward = lambda plane, _: plane
    pushed = env.own.push(region, data)
    env.pause(600)
    env.fabric.inject(PlaneDown(0))
    pushed.wait()
    env.compare("the region", data.tobytes(), region.data.tobytes())
    env.expect_counts(probes=0)
    env.within("retries", 1, 20, env.register("retries"))
    env.cover("U15.plane_lost")


@test()
def window_and_marks(env: XpuEnv) -> None:
    """No more than `window` segments are unacknowledged, fewer after marked ACKs. A mark is echoed."""
    region, data = env.peer.register(8000), noise(env, 8000)
    env.driver.registers.set("window", 5)

    def sent_unacknowledged() -> int:
        since, env.inward = len(env.sent), lambda _, frame: label(frame) != "ACK"
        pushed = env.own.push(region, data)
        for _ in range(100):  # the doorbell waits behind the driver's other register accesses
            if env.labels(since)["PUSH"]:
                break
            env.pause(50)
        env.pause(1000)
        counts, env.inward = env.labels(since), lambda *_: 1
        pushed.wait()
        return counts["PUSH"] + counts["DATA"]

    env.compare("segments in flight", 5, sent_unacknowledged())
    send = env.fabric.send

    def mark(plane: int, port: int, vc: int, frame: bytes) -> None:
        marked = bytearray(frame)
        marked[MARK_BYTE] |= (label(frame) in ("DATA", "PUSH")) << MARK_BIT
        send(plane, port, vc, bytes(marked))

    env.fabric.send = mark  # type: ignore[method-assign]
    env.own.push(region, data).wait()
    since = len(env.sent)
    env.peer.push(env.own.register(8), data[:8]).wait()
    answers = [Segment.decode(each.data) for _, each in env.sent[since:]]
    env.compare(
        "the marks echoed",
        [0, 1],
        sorted({each.offset for each in answers if each and each.opcode == Opcode.ACK}),
    )
    env.fabric.send = send  # type: ignore[method-assign]
    env.compare("segments in flight after marks", 1, sent_unacknowledged())
    env.cover("U7.window", "U7.marked")


@test(variants=("xpu",))
def sequence_numbers(env: XpuEnv) -> None:
    """A peer's numbers may be far apart and out of order. Each is taken once, or refused until it fits."""
    got: list[int] = []
    env.driver.transport.services[Opcode.GONE] = lambda _, segment, __: got.append(segment.key)
    sender = env.hosts.xpus[0].node

    def offer(number: int, floor: int) -> str:
        since, segment = len(env.sent), Segment(Opcode.GONE, 1, number, floor, key=number)
        env.fabric.send(0, 0, 0, sender.frame(Route((OWN,)), 0, segment))
        while len(env.sent) == since:
            env.pause(20)
        return " ".join(env.labels(since))

    floor, taken = 40, []
    for bit in range(9, 32, 2):
        far = floor + (1 << bit)
        steps = [(far, floor), (floor + 1, floor), (floor, floor), (far, floor), (floor + 33, floor)]
        steps += [
            (floor + 33, floor),
            (floor + 1, floor + 1),
            (far + 1, far),
            (far + 1, far),
            (floor + 2, floor + 2),
        ]
        answers = [offer(*step) for step in steps]
        env.compare("the answers", ["ACK", "LOST", *["ACK"] * 8], answers)
        taken += [far, floor, floor + 33, floor + 1, far + 1]
        floor = (far + 64) // 32 * 32 + 8
    env.pause(200)
    env.compare("the segments that were passed on", taken, got)
    env.cover("U14.far_apart")
