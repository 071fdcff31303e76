"""Frames of every size and kind through the whole switch."""

from upn512.model.portsets import set_of
from upn512.protocol.config import MAX_PAYLOAD_OFFSET
from upn512.protocol.ethernet import MIN_LENGTH
from upn512.verif.agents.ports import DAMAGES, Transmit
from upn512.verif.sequences.ingress import IngressProbes

from .environment import BENCH, SwitchEnv
from .smoke import SHAPES


def mixed_traffic(env: SwitchEnv, group: int, count: int) -> list[Transmit]:
    """Unicast, multicast and DISPATCH frames of every VC and class, for a group of all ports."""
    random, frames, items = env.random, env.frames, []
    for source in random.choices(env.ports, k=count):
        priority, draw = random.choice([None, *range(8)]), random.random()
        if draw < 0.1:
            frame = frames.multicast(source, group, priority=priority)
        elif draw < 0.2:
            frame = frames.dispatch(source, group, frames.subset(env.ports), priority=priority or 0)
        else:
            frame = frames.plain(source, random.choice(env.ports), priority=priority)
        items.append(Transmit(source, frame, random.getrandbits(1)))
    return items


@BENCH.test(variants=(*SHAPES, "default"))
async def random_traffic(env: SwitchEnv) -> None:
    """Mixed traffic at full load arrives whole, in order and in time, and every credit comes back."""
    await env.bring_up()
    group = await env.make_group(env.ports)
    await env.send(mixed_traffic(env, group, 200 if env.config.max_frame_bytes < 1000 else 50))
    await env.audit()


@BENCH.test(variants=SHAPES)
async def noisy_traffic(env: SwitchEnv) -> None:
    """Mixed traffic arrives once and in order over links that lose and corrupt, across every counter's
    wrap.
    """
    await env.bring_up(init_seq=(1 << 20) - 2, init_credit=(1 << 14) - 5)
    group = await env.make_group(env.ports)
    env.add_noise(0.1)
    await env.send(mixed_traffic(env, group, 120))
    env.add_noise(0)
    await env.audit()


@BENCH.test(variants=(*SHAPES, "wide"))
async def every_short_length(env: SwitchEnv) -> None:
    """Every length from 1 byte to two beats past the headers, each followed at once by a good frame."""
    group = await env.make_group(env.ports)
    items = []
    for length in range(1, MAX_PAYLOAD_OFFSET + 2 * env.config.beat_bytes + 1):
        source = length % env.config.ports
        probes = IngressProbes(env.frames, source, group, env.ports)
        cut = env.frames.plain(source, source, env.frames.longest) if length % 3 else probes.contribution()
        items += [
            Transmit(source, cut.ljust(length, b"\0")[:length]),
            Transmit(source, env.frames.plain(source, source, 64)),
        ]
    await env.send(items)
    env.compare("runts", MIN_LENGTH - 1, sum([await env.bus.read("rx_runt", port) for port in env.ports]))


@BENCH.test(variants=(*SHAPES, "default"))
async def largest_frame(env: SwitchEnv) -> None:
    """The largest frame passes.

    One byte more, and four times the buffer, are dropped whole; the next passes.
    """
    source, longest = env.ports[-1], env.frames.longest
    huge = 4 * (env.config.buffer_bytes if env.config.buffer_bytes < 8192 else env.config.max_frame_bytes)
    lengths = (longest, longest + 1, MIN_LENGTH, huge, longest, longest + env.config.beat_bytes, MIN_LENGTH)
    await env.send(Transmit(source, env.frames.plain(source, 0, length)) for length in lengths)
    env.compare(
        "lengths",
        [n for n in lengths if n <= longest],
        [len(e.frame) for e in env.scoreboard.delivered[0]],
        0,
    )


@BENCH.test(variants=SHAPES)
async def damaged_frames(env: SwitchEnv) -> None:
    """A bad FCS, an error character or poison drops a frame of any kind, and leaves its neighbours alone."""
    probes = IngressProbes(env.frames, 0, await env.make_group(env.ports), env.ports)
    await env.send(Transmit(0, probes.good(), damage=env.random.choice([None, *DAMAGES])) for _ in range(40))
    await env.audit()


@BENCH.test(variants=("six", "five"))
async def unknown_destination(env: SwitchEnv) -> None:
    """Every port number past the last, up to the next power of two, is dropped and counted."""
    beyond = range(env.config.ports, (1 << env.config.ports.bit_length()) + 1)
    await env.send(Transmit(0, env.frames.plain(0, target, 60)) for target in (*beyond, env.ports[-1]))
    env.compare("`drop_unknown`", len(beyond), await env.bus.read("drop_unknown", 0), 0)
    env.cover(*["P2.unused_port_number"] * (env.config.ports.bit_count() > 1))


@BENCH.test(variants=SHAPES, least_ports=3)
async def ingress_checks(env: SwitchEnv) -> None:
    """Set up through the registers, each check drops and counts its frames, returns their credits, and
    interrupts.
    """
    await env.bring_up()
    members = env.random.sample(env.ports, env.config.ports - 1)
    port, outsider = members[0], members[-1]
    probes = IngressProbes(env.frames, port, await env.make_group(members), members)
    await env.bus.write_each([port], check_source=1, irq_enable=0x3FF)
    env.compare("irq", False, env.irq)
    await env.send(Transmit(port, probe.frame, env.random.getrandbits(1)) for probe in probes.probes())
    await env.bus.stage(members=set_of(members) & ~(1 << outsider))
    await env.bus.write("reach_load", 1, port)
    await env.send(Transmit(port, probe.frame) for probe in probes.beyond_reach(outsider))
    await env.bus.write("group_unbind", probes.group, port)
    await env.send([Transmit(port, probes.dispatch())])
    env.compare("irq", True, env.irq)
    await env.bus.write("irq_cause", await env.bus.check("irq_cause", port), port)
    await env.cycles(4)
    env.compare("irq", False, env.irq)
    await env.audit()


@BENCH.test(variants=SHAPES, least_ports=3)
async def cut_through(env: SwitchEnv) -> None:
    """Towards an LLR port a frame starts to leave before its end has come, and leaves poisoned if that
    is bad.
    """
    frames, scoreboard, longest = env.frames, env.scoreboard, env.frames.longest
    await env.bus.write_each(env.ports, cut_through=1)
    await env.bring_up([1])
    await env.send([Transmit(0, frames.plain(0, 2, longest))])
    env.compare("frames cut through towards a plain port", 0, await env.bus.read("cut_through_frames", 0), 0)
    await env.send([Transmit(0, frames.plain(0, 1, longest))])
    stored, cut = (scoreboard.delivered[port][0] for port in (2, 1))
    gained = (stored.left - stored.stored) - (cut.left - cut.stored)
    env.within("cycles gained", env.config.max_frame_beats - 4, env.config.max_frame_beats + 2, gained, 1)
    env.cover("F6.leaves_early", "F6.not_towards_plain_port")
    scoreboard.may_poison = True
    bad = {"bad": Transmit(0, frames.plain(0, 1, longest), damage="bad_fcs")}
    bad |= {
        "short": Transmit(0, frames.plain(0, 1, MIN_LENGTH - 1)),
        "long": Transmit(0, frames.plain(0, 1, 3 * longest)),
    }
    for name, item in bad.items():
        before = scoreboard.poisoned[1]
        await env.send([item, Transmit(0, frames.plain(0, 1))])
        # At the widest ports a runt ends with its Ethernet header.
        env.compare(
            f"poisoned frames after a {name} one",
            len(item.data) > env.config.beat_bytes,
            scoreboard.poisoned[1] - before,
            1,
        )
        env.cover(f"F6.poisoned.{name}")


@BENCH.test(variants=(*SHAPES, "wide"))
async def cut_through_with_replays(env: SwitchEnv) -> None:
    """Copies that LLR rejects after they began to leave cost no frame, no order and no credit."""
    await env.bus.write_each(env.ports, cut_through=1)
    await env.bring_up()
    group = await env.make_group(env.ports)
    env.add_noise(0.15)
    env.scoreboard.may_poison = True
    await env.send(mixed_traffic(env, group, 120))
    env.add_noise(0)
    await env.audit()
    env.compare("overflows", 0, sum([await env.bus.read("drop_overflow", port) for port in env.ports]))
    env.cover(*["F6.rejected_copy"] * bool(env.scoreboard.poisoned))


@BENCH.test(variants=("wide",))
async def top_port(env: SwitchEnv) -> None:
    """The last port of the widest switch sends and receives every bit of its beats."""
    top = env.ports[-1]
    pairs = ((top, 0), (0, top), (top, top))
    await env.send(Transmit(source, env.frames.plain(source, target, 193)) for source, target in pairs)
    env.cover(*["tools.more_than_2048_bits"] * (env.config.ports * env.config.width > 2048))
