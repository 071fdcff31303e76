"""Who gets an output when it is short, stalled or shared."""

from collections import Counter

from upn512.protocol.config import MIN_FRAME_BYTES, VCS
from upn512.protocol.ethernet import MIN_LENGTH
from upn512.protocol.link import wire_cycles
from upn512.verif.agents.ports import Transmit

from .environment import BENCH, SwitchEnv
from .smoke import SHAPES


@BENCH.test(least_ports=3)
async def fair_shares(env: SwitchEnv) -> None:
    """Inputs 0, 1 and the last saturate one output, and each gets 100 of 300 frames, give or take a turn."""
    await env.bring_up()
    inputs = (0, 1, env.ports[-1])
    await env.send(
        Transmit(port, env.frames.plain(port, 1, MIN_LENGTH)) for port in inputs for _ in range(104)
    )
    shares = Counter(expected.ingress for expected in env.scoreboard.delivered[1][:300])
    turn = env.config.run_beats * env.config.beat_bytes // MIN_FRAME_BYTES if env.config.tile_ports else 1
    for port in inputs:
        env.within("share of 300 frames", 100 - turn, 100 + turn, shares[port], port)
    env.cover("X2.whole_switch")


@BENCH.test(least_ports=4)
async def multicast_stalls(env: SwitchEnv) -> None:
    """Two inputs multicast long frames to the same two outputs, which stall in turn: each copy arrives
    once.
    """
    await env.bring_up()
    groups = [await env.make_group([source, 2, 3], source) for source in (0, 1)]
    env.scoreboard.timed, count = False, 3 * env.config.credits // env.config.max_frame_cells
    frames = env.frames
    await env.links.play(
        Transmit(port, frames.multicast(port, groups[port], frames.longest))
        for port in (0, 1)
        for _ in range(count)
    )
    for stalled in (2, 3) * 3:
        partner = env.links.ends[stalled].partner
        partner.hold[0] = True
        await env.cycles(2 * env.config.buffer_bytes // env.config.beat_bytes)
        partner.release(0)
    await env.settle()
    env.compare("copies", [2 * count] * 2, [len(env.scoreboard.delivered[port]) for port in (2, 3)])
    env.cover("X3.whole_switch")


@BENCH.test(variants=SHAPES)
async def flood_with_credits(env: SwitchEnv) -> None:
    """Minimum frames on both VCs fill every credit of a stalled path, and none is lost or corrupt."""
    await env.bring_up()
    credits, source, sink = env.config.credits, env.links.ends[0].partner, env.links.ends[1].partner
    env.scoreboard.timed, sink.hold = False, [True] * VCS
    count = 2 * credits + 8
    await env.links.play(
        Transmit(0, env.frames.plain(0, 1, MIN_LENGTH), vc) for _ in range(count) for vc in range(VCS)
    )
    await env.cycles(VCS * count * 12)
    env.compare("credits left", [0] * VCS, [source.credit_sender.available(vc) for vc in range(VCS)], 0)
    env.compare("`buffer_cells`", VCS * credits, await env.bus.read("buffer_cells", 0), 0)
    sink.release(1)
    await env.until(
        lambda: sum(e.vc for e in env.scoreboard.delivered[1]) == count, "responses to pass stalled requests"
    )
    sink.release(0)
    await env.settle()
    await env.bus.check("drop_overflow", 0)
    env.cover("F2.no_overflow_with_credits", "X1.responses_pass_requests")


@BENCH.test(variants=SHAPES, least_ports=3)
async def flood_without_credits(env: SwitchEnv) -> None:
    """When plain ports overload one output, whole frames are dropped and counted, and the rest are intact."""
    scoreboard = env.scoreboard
    scoreboard.timed, scoreboard.lossy = False, True
    for length in (MIN_LENGTH, None):
        count = (8 if length else 4) * env.config.credits
        await env.links.play(
            Transmit(port, env.frames.plain(port, 0, length)) for port in env.ports for _ in range(count)
        )
        await env.settle_with_losses()
    for port in env.ports:
        env.compare("`drop_overflow`", scoreboard.lost[port], await env.bus.read("drop_overflow", port), port)
    env.within("frames dropped", 1, float("inf"), scoreboard.lost.total())
    env.cover("F2.overflow")


@BENCH.test(variants=("small", "five"), least_ports=3)
async def class_shares(env: SwitchEnv) -> None:
    """Two classes share an output in the ratio of their weights, whatever their frames' sizes; one
    alone fills it.
    """
    await env.bring_up()
    config, top = env.config, env.config.traffic_classes - 1
    await env.bus.write_each([0], class_weight0=3, **{f"class_weight{top}": 9})
    env.scoreboard.timed = False
    sizes = {0: env.frames.longest, top: env.frames.longest - 2 * config.beat_bytes}
    await env.send(
        Transmit(1 + bool(c), env.frames.plain(1, 0, size, priority=c))
        for c, size in sizes.items()
        for _ in range(90)
    )
    delivered = env.scoreboard.delivered[0]
    contended = delivered[10 : max(i for i, expected in enumerate(delivered) if expected.traffic_class) - 10]
    time = [sum(wire_cycles(config, len(e.frame)) for e in contended if e.traffic_class == c) for c in sizes]
    env.within("ratio of line time", 2.5, 3.5, time[1] / time[0], 0)
    env.cover("X5.weighted")
    if config.width == 64:  # frames this short do not fill wider ports
        alone = delivered[-30:]
        use = (len(alone) - 1) * wire_cycles(config, sizes[0]) / (alone[-1].left - alone[0].left)
        env.within("share of the link for a class alone", 0.9, 1.01, use, 0)
        env.cover("X5.alone")


@BENCH.test(least_ports=3)
async def stalled_link(env: SwitchEnv) -> None:
    """After `stall_timeout` without room, frames for that link are discarded and counted, and others
    flow on.
    """
    await env.bring_up()
    await env.bus.write("stall_timeout", 300, 1)
    scoreboard, sink = env.scoreboard, env.links.ends[1].partner
    scoreboard.timed, scoreboard.lossy, sink.hold[0] = False, True, True
    count = 4 * env.config.credits
    await env.links.play(
        Transmit(0, env.frames.plain(0, target, 100)) for _ in range(count) for target in (1, 2)
    )
    await env.settle_with_losses()
    env.compare("frames on the healthy port", count, len(scoreboard.delivered[2]), 2)
    env.compare("`llr_tx_discard`", scoreboard.lost[0], await env.bus.read("llr_tx_discard", 1), 1)
    env.compare("`tx_stall_timeout`", 1, await env.bus.read("tx_stall_timeout", 1), 1)
    sink.release(0)
    await env.cycles(100)
    scoreboard.lossy = False
    await env.send(Transmit(0, env.frames.plain(0, 1)) for _ in range(5))
    env.cover("X6.discards", "X6.recovers")
