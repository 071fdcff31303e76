"""Partners without credits, held back by PAUSE and priority flow control."""

from upn512.protocol.config import LOOKAHEAD_BEATS, PATHS, VCS, ceil_div
from upn512.protocol.ethernet import MIN_LENGTH
from upn512.protocol.pause import PFC_QUEUE_BEATS, PRIORITIES, pause_headroom
from upn512.verif.agents.ports import LINK_DELAY, Transmit

from .environment import BENCH, SwitchEnv

_EVERY_PRIORITY = (1 << PRIORITIES) - 1
_VARIANTS = ("packed", "ordered")


@BENCH.test(variants=_VARIANTS, least_ports=3, pause_frames=True)
async def lossless_incast(env: SwitchEnv) -> None:
    """Every port floods one, which at times pauses the switch. With the stated headroom, none is lost."""
    config, sink = env.config, env.links.ends[0].partner
    xoff = VCS * config.credits - pause_headroom(config, LINK_DELAY)
    env.scoreboard.timed = False
    await env.bus.write_each(env.ports, pause_xoff=xoff, pause_xon=xoff // 2, class_xoff=xoff, pause_obey=1)
    for end in env.links.ends:
        end.partner.pause.settings |= {"pause_obey": 1, "pfc_obey": _EVERY_PRIORITY, "pause_xon": -1}
    for pfc in (0, _EVERY_PRIORITY):
        await env.bus.write_each(env.ports, pause_send=int(not pfc), pfc_send=pfc)
        for length in (MIN_LENGTH, config.cell_bytes + 1, None):
            await env.links.play(
                Transmit(port, env.frames.plain(port, 0, length, env.random.randrange(PRIORITIES)))
                for port in env.ports
                for _ in range(3 * config.credits)
            )
            sink.pause.settings |= {"pause_send": 1, "pause_xoff": -1}
            await env.cycles(10 * config.max_frame_beats)
            sink.pause.settings["pause_send"] = 0
            await env.settle()
        env.cover(f"F7.incast.{'pfc' if pfc else 'pause'}")
    for port, end in enumerate(env.links.ends):
        await env.bus.check("drop_overflow", port)
        for kind in ("pause", "pfc"):
            obeyed = end.partner.counters[f"rx_{kind}_frames"]
            env.within(f"{kind} frames", 2, 1e9, obeyed, port)
            env.compare(f"`tx_{kind}_frames`", obeyed, await env.bus.read(f"tx_{kind}_frames", port), port)
    env.compare(
        "`rx_pause_frames`", sink.counters["tx_pause_frames"], await env.bus.read("rx_pause_frames", 0)
    )


@BENCH.test(variants=_VARIANTS, least_ports=3, pause_frames=True, traffic_classes=2)
async def one_class_paused(env: SwitchEnv) -> None:
    """A class that an output's partner pauses stops there, and is paused at its input. The others go on."""
    config, sink, source = env.config, env.links.ends[0].partner, env.links.ends[1].partner
    top = config.traffic_classes - 1
    upper = _EVERY_PRIORITY >> top << top
    env.scoreboard.timed = False
    await env.bus.write_each(env.ports, pfc_obey=_EVERY_PRIORITY, pfc_send=_EVERY_PRIORITY)
    await env.bus.write_each(env.ports, pause_xoff=VCS * config.credits, class_xoff=3, class_xon=0)
    for end in env.links.ends:
        end.partner.pause.settings |= {"pfc_obey": _EVERY_PRIORITY, "pfc_send": _EVERY_PRIORITY}
    delivered = env.scoreboard.delivered[0]
    for stopped, priorities, going in ((top, upper, 0), (0, 1, top)):
        before = len(delivered)
        await env.links.play(Transmit(1, env.frames.plain(1, 0, 128, stopped)) for _ in range(150))
        await env.links.play(Transmit(2, env.frames.plain(2, 0, 128, going)) for _ in range(100))
        await env.until(lambda: len(delivered) > before + 20, "both classes to flow")  # noqa: B023
        sink.pause.congested = 1 << priorities.bit_length() - 1
        await env.poll("pfc_received", 0, sink.pause.congested)
        paused_at = len(delivered)
        await env.until(lambda: not env.links.ends[2].partner.backlog, "the other class to pass", 20_000)
        await env.cycles(400)
        classes = [expected.traffic_class for expected in delivered]
        env.compare("frames of the other class", 100, classes[before:].count(going))
        queued = (
            PFC_QUEUE_BEATS + LOOKAHEAD_BEATS + PATHS * config.output_queue_depth * bool(config.tile_ports)
        )
        late = classes[paused_at:].count(stopped)
        env.within("frames after the pause", 0, ceil_div(queued * config.beat_bytes, 128) + 2, late)
        env.compare("priorities paused at the input", priorities, source.pause.pfc_received, 1)
        env.compare("`pfc_sent`", priorities, await env.bus.read("pfc_sent", 1), 1)
        sink.pause.congested = 0
        await env.settle()
        await env.poll("pfc_sent", 1, 0)
        env.cover("F8.one_class")
    for port in env.ports:
        await env.bus.check("drop_overflow", port)
