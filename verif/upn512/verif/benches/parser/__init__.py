"""Tests of the ingress checks."""

from upn512.model.portsets import set_of
from upn512.protocol.config import MAX_PAYLOAD_OFFSET
from upn512.protocol.ethernet import MIN_LENGTH
from upn512.protocol.shim import FIELDS, Kind
from upn512.verif.agents.beats import StreamFrame
from upn512.verif.sequences.frames import with_fields
from upn512.verif.sequences.ingress import Probe

from .environment import BENCH, ParserEnv

__all__ = ["BENCH"]


@BENCH.test()
async def each_check(env: ParserEnv) -> None:
    """Each way to fail a check drops the frame for that cause, and the frames at each edge pass."""
    for _ in range(2):
        probes = list(env.probes.probes())
        env.random.shuffle(probes)
        await env.send(probes)
    outsider = env.members[-1]
    await env.change(reach=env.inputs.reach & ~(1 << outsider))
    await env.send(env.probes.beyond_reach(outsider))


@BENCH.test()
async def group_table(env: ParserEnv) -> None:
    """An entry serves only its own number, only members, and only until it is unbound or replaced."""
    port, group, multicast = env.port, env.group, env.frames.multicast
    twin = group ^ env.config.groups
    await env.bind(twin, env.members)
    await env.send(
        [Probe("P4.replaced", multicast(port, group)), Probe("P4.passes_bound", multicast(port, twin))]
    )
    await env.bind(group, env.members[1:])
    await env.send([Probe("P4.not_a_member", env.probes.contribution())])
    await env.bind(group, [port])
    alone = env.probes.contribution(target=port)
    await env.send(
        [Probe("P4.no_other_member", multicast(port, group)), Probe("P4.passes_push_alone", alone)]
    )
    await env.change(unbind=group)
    await env.send([Probe("P4.unbound", alone)])


@BENCH.test()
async def entries_are_independent(env: ParserEnv) -> None:
    """Binding or unbinding one entry of the group table leaves every other as it was."""
    groups = [env.group ^ entry for entry in range(min(env.config.groups, 4))]
    for group in groups:
        await env.bind(group, env.members)
    for changed in groups:
        for bound in (False, True):
            await (env.bind(changed, env.members) if bound else env.change(unbind=changed))
            await env.send(
                Probe(
                    "P4.passes_bound" if bound or group != changed else "P4.unbound",
                    env.frames.multicast(env.port, group, MIN_LENGTH),
                )
                for group in groups
            )


@BENCH.test()
async def each_bit_of_a_header(env: ParserEnv) -> None:
    """Each kind of good frame gets the model's verdict with any one bit of its header's fields flipped."""
    good = env.probes.contribution(length=0), env.probes.dispatch(), env.frames.multicast(env.port, env.group)
    await env.send(
        with_fields(frame, **{name: field.read(frame) ^ 1 << bit})
        for frame in good
        for name, field in FIELDS.items()
        for bit in range(field.bits)
    )


@BENCH.test()
async def each_place_of_a_list(env: ParserEnv) -> None:
    """Every entry of a dispatch's list names its port, and the bytes after the list name none."""
    everyone = range(env.config.ports)
    await env.change(reach=set_of(everyone))
    await env.bind(env.group, everyone)
    await env.send(
        env.frames.computation(
            Kind.DISPATCH, env.port, env.group, group=env.group, ports=ports, payload=env.random.randbytes(40)
        )
        for _ in range(2)
        for ports in env.frames.telling_lists(everyone)
    )


@BENCH.test()
async def settings(env: ParserEnv) -> None:
    """Without `compute_enable`, or with another EtherType, a shim is payload; without `check_source`
    any source passes.
    """
    spoilt = with_fields(env.probes.contribution(), kind=0)
    await env.change(compute_enable=False)
    await env.send([Probe("P3.passes_compute_off", spoilt)])
    await env.change(compute_enable=True, shim_ethertype=0x1234, check_source=False)
    moved, forged = with_fields(spoilt, ethertype=0x1234), env.probes.flipped(env.probes.plain(), "source")
    await env.send(
        [
            Probe("P3.passes_other_ethertype", spoilt),
            Probe("P3.moved_ethertype", moved),
            Probe("P1.passes_unchecked", forged),
        ]
    )


@BENCH.test()
async def random_headers(env: ParserEnv) -> None:
    """Good and scrambled headers get the model's verdict while settings and the table change under them."""
    random, ports = env.random, env.config.ports
    frames = [random.choice([env.probes.good, env.probes.scrambled])()[:200] for _ in range(200)]
    sending = env.beside(env.send(StreamFrame(frame, bad=random.random() < 0.1) for frame in frames))
    while not sending.done():
        await env.cycles(random.randint(0, 12))
        some = random.getrandbits(ports) | random.getrandbits(ports)
        match random.randrange(12):
            case 0:
                await env.change(unbind=env.group ^ random.getrandbits(1))
            case 1:
                await env.bind(env.group ^ random.choice([1, env.config.groups]), env.members)
            case 2:
                await env.change(reach=some, compute_enable=random.random() < 0.5)
            case 3 | 4:
                await env.change(cut_through=some, check_source=random.random() < 0.7)
            case 5 | 6 | 7:
                await env.change(reach=set_of(range(ports)), compute_enable=True)
            case _:
                await env.bind(env.group, env.members)


@BENCH.test()
async def arbitrary_bytes(env: ParserEnv) -> None:
    """After any bytes of any length, the good frame that follows at once passes."""
    await env.change(check_source=False, cut_through=set_of(env.members))
    lengths = [*range(1, MIN_LENGTH), *env.random.sample(range(MIN_LENGTH, MAX_PAYLOAD_OFFSET + 64), 40)]
    for length in lengths:
        keep = env.random.choice([0, 6, 14, 15, 20, 48])
        junk = (env.probes.good()[:keep] + env.random.randbytes(length))[:length]
        # The link marks a frame that is too short as bad.
        good = Probe("fuzz.passes_after_junk", env.probes.good())
        await env.stream.play(
            [StreamFrame(junk, bad=length < MIN_LENGTH), StreamFrame(good.frame, note=good)]
        )
    await env.drain(100_000)


@BENCH.test()
async def reset_in_a_frame(env: ParserEnv) -> None:
    """A reset at any beat leaves no beat, verdict or group behind."""
    for beat in range(MAX_PAYLOAD_OFFSET // env.config.beat_bytes + 5):
        stale = env.group
        env.stream.enqueue(StreamFrame(env.probes.contribution(length=0)))
        await env.cycles(beat + 1)
        await env.reset()
        await env.cycles(1)
        await env.send([Probe("P4.after_reset", env.frames.multicast(env.port, stale, MIN_LENGTH))])
        await env.bind(env.group, env.members)
