"""Tests of the ingress buffers and the return of credits."""

from itertools import product

from upn512.protocol.config import VCS
from upn512.verif.agents.beats import StreamFrame

from .design import BUFFERS
from .environment import BENCH, BufferEnv

__all__ = ["BENCH"]


def _any_frame(env: BufferEnv, beats: int | None = None) -> StreamFrame:
    random = env.random
    return random.choice(
        [
            env.frame("frames", beats),
            env.frame("frames", beats, early=True),
            env.frame("frames", beats, multicast=True),
            env.frame("contributions", beats),
            env.frame("contributions", beats),
            env.frame(None, beats, early=random.random() < 0.5, charged=random.random() < 0.5),
        ]
    )


@BENCH.test()
async def random_traffic(env: BufferEnv) -> None:
    """Frames of every size and route come and go, while outputs stall and requests lose."""
    random = env.random
    for _ in range(16):
        outputs = random.choice([-1, -1, 0, random.getrandbits(env.config.ports)])
        env.schedule(outputs=outputs, losses=random.choice([0, 0.4]), pauses=random.choice([0, 0, 0.8]))
        beats = random.choice([None, None, 2])
        await env.send(_any_frame(env, beats) for _ in range(random.randint(5, 25)))


@BENCH.test()
async def push_meets_pop(env: BufferEnv) -> None:
    """A frame joins a queue, or another, in every cycle around the start of that queue's last frames."""
    for (buffer, multicast), ahead, same, gap in product(
        (("frames", False), ("frames", True), ("contributions", False)), (1, 2), (True, False), range(10)
    ):
        queue = {"outputs": 1, "vc": 0, "traffic_class": 0, "multicast": multicast}
        other = {"outputs": 2, "vc": multicast}
        env.schedule(outputs=0)
        await env.send(env.frame(buffer, 2, gap=0, **queue) for _ in range(ahead))
        await env.cycles(3)
        env.schedule()
        await env.send([env.frame(buffer, 2, gap=gap, **queue | ({} if same else other))])
        await env.drain()
    env.cover("B2.push_meets_pop")


@BENCH.test()
async def every_queue(env: BufferEnv) -> None:
    """Each output, VC and class has a queue of its own, which keeps its order."""
    queues = list(product(range(env.config.ports), range(VCS), range(env.config.traffic_classes)))
    for buffer in BUFFERS:
        for low in range(0, len(queues), env.config.credits // 2):
            env.schedule(outputs=0)
            await env.send(
                env.frame(buffer, 2, outputs=1 << port, vc=vc, traffic_class=traffic_class)
                for port, vc, traffic_class in queues[low : low + env.config.credits // 2] * 3
            )
            await env.settle()
        env.compare("frames that left", 3 * len(queues), env.sides[buffer].seen["left"])
    env.cover("B2.every_queue")


@BENCH.test()
async def overflow(env: BufferEnv) -> None:
    """A buffer holds exactly its cells, and drops a frame that does not fit even if room appears later."""
    for buffer, side in env.sides.items():
        env.schedule(outputs=0)
        await env.send(env.frame(buffer, 2) for _ in range(side.model.capacity + 3))
        await env.cycles(2)
        env.compare("frames dropped", 3, side.seen["drop_overflow"])
        for _ in range(12):
            env.schedule(pauses=0.9)
            await env.send(env.frame(buffer, early=buffer == "frames") for _ in range(3))
            env.schedule(outputs=0)
            await env.send(env.frame(buffer, 2, gap=0) for _ in range(6))
        await env.settle()
        env.cover(f"B1.overflow.{buffer}")


@BENCH.test()
async def multicast_by_class(env: BufferEnv) -> None:
    """Backlogs of multicast frames in every class leave by priority and in turn, each copy once."""
    for losses in (0, 0.3, 0):
        env.schedule(outputs=0)
        await env.send(env.frame(beats=2, multicast=True) for _ in range(VCS * env.config.credits))
        env.schedule(losses=losses)
        await env.send(env.frame(beats=2, multicast=True, gap=env.random.randrange(24)) for _ in range(20))
        await env.settle()
    env.cover("X8.multicast")


@BENCH.test()
async def cut_through(env: BufferEnv) -> None:
    """A frame cuts through at any distance from the one before. One that turns out bad leaves poisoned."""
    seen, longest = env.sides["frames"].seen, env.config.max_frame_beats
    for gap, (buffer, charged) in product(range(10), (("frames", True), (None, True), (None, False))):
        first = env.frame(buffer, env.random.choice([3, 8, 12, longest]), early=True, charged=charged)
        await env.send([first, *(env.frame(beats=beats, early=True, gap=gap) for beats in (3, 9, 3))])
        await env.drain()
    env.compare("poisoned frames", 20, seen["poisoned"])
    env.within("frames that cut through", 31, 119, seen["cut_through_frames"])
    env.cover("B4.cuts", "B4.waits", "B4.poisoned")


@BENCH.test()
async def rejected_frame_takes_no_credited_cell(env: BufferEnv) -> None:
    """Beside a largest frame that cut through and was rejected, every credit's frame still fits."""
    env.schedule(outputs=0)
    rejected = [env.frame(None, env.config.max_frame_beats, early=True, charged=False) for _ in range(2)]
    await env.send([*rejected, *(env.frame(beats=2) for _ in range(VCS * env.config.credits))])
    await env.settle()
    seen = env.sides["frames"].seen
    env.compare("frames dropped, and poisoned", (0, 1), (seen["drop_overflow"], seen["poisoned"]))
    env.cover("B4.spare_cells")


@BENCH.test()
async def credit_bursts(env: BufferEnv) -> None:
    """Largest frames leave both buffers as a third is dropped, all on one VC, and every credit comes back."""
    longest = env.config.max_frame_beats
    for vc, gap in product(range(VCS), range(4, 10)):
        env.schedule(outputs=0)
        await env.send(env.frame(buffer, longest, vc=vc) for buffer in BUFFERS)
        await env.cycles(2)
        env.schedule()
        await env.send([env.frame(None, longest, vc=vc, gap=gap)])
        await env.settle()


@BENCH.test()
async def reset_with_frames(env: BufferEnv) -> None:
    """After a reset in the middle of traffic, the buffers are empty and work as new."""
    for _ in range(12):
        env.schedule(pauses=0.5)
        await env.stream.play(_any_frame(env) for _ in range(12))
        await env.cycles(env.random.randint(10, 2 * env.config.max_frame_beats + 40))
        await env.start()
    await env.send(_any_frame(env) for _ in range(12))
    env.cover("reset.buffer")


@BENCH.test(variants=("ecc",), ecc=True)
async def flipped_bits(env: BufferEnv) -> None:
    """One flipped bit in a stored beat is corrected. Two poison that frame and no other."""
    sending = env.beside(env.send(_any_frame(env) for _ in range(120)))
    while not sending.done():
        env.flips = env.random.choice([0, 0, 0, 1, 1, 2])
        await env.cycles(env.random.randint(1, 6))
    await env.settle()
    for name, side in env.sides.items():
        env.within("corrections", 1, float("inf"), side.seen["ecc_corrected"])
        env.within("poisoned frames", 1, side.seen["left"] - 1, side.seen["poisoned"])
        env.cover(f"B6.{name}")


@BENCH.test(variants=("tiled",), tile_ports=2)
async def runs(env: BufferEnv) -> None:
    """Short frames of one queue leave under one grant until its time is up, even those that cut through."""
    queue, seen = {"outputs": 1, "vc": 0, "traffic_class": 0}, env.sides["frames"].seen
    limit = env.config.run_beats
    for beats in (1, 2, 3, 5, 8):
        seen.clear()
        count = -(-(limit - beats) // max(beats, 2)) + 1
        env.schedule(outputs=0)
        await env.send(env.frame("frames", beats, early=place == 1, **queue) for place in range(count + 1))
        await env.settle()
        env.compare(f"frames of {beats} beats with another in their run", count - 1, seen["followed"])
    for _ in range(30):
        env.schedule(pauses=env.random.choice([0, 0.9]), losses=0.2)
        lengths = (env.random.choice([1, 2, 3, 4, 9]) for _ in range(12))
        await env.send(
            env.frame("frames", beats, early=env.random.random() < 0.5, **queue) for beats in lengths
        )
    env.cover("B7.runs")
