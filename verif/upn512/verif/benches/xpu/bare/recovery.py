"""Probes, repeats, stops, and errors of memory and of links."""

from upn512.model.link import Fate
from upn512.protocol.link import WordType
from upn512.protocol.routes import Route
from upn512.protocol.shim import TO_GROUP, Kind
from upn512.protocol.transport import Opcode, Segment, Status, encode_numbers
from upn512.protocol.xpu.registers import LINK_COUNTERS
from upn512.protocol.xpu.rings import Event, Work
from upn512.verif.agents.ports import spoil

from .binding import Binding, tell
from .pages import flipped
from .peers import Peers, bare_test
from .software import Software
from .steps import random_note

_BURST_BOUNDARY = 2048


@bare_test
async def any_probe(own: Software, peers: Peers) -> None:
    """Each number of a PROBE gets an ACK if its segment has come, and else a LOST with the probe's key."""
    random = own.env.random
    for _ in range(4):
        way, key = peers.way(), random.getrandbits(64)
        taken = await peers.offer(way, Segment(Opcode.DATA))
        await own.gets_mail(Event.MAIL, b"")
        numbers = [taken, *(flipped(random, taken, 32, 9) for _ in range(12))]
        probe = Segment(Opcode.PROBE, key=key, payload=encode_numbers(numbers))
        peers.send(way.plane, peers.frame(way, probe), 0)
        for number in numbers:
            answer = Segment(Opcode.ACK if number <= taken else Opcode.LOST, key=key)
            await peers.expect_reply(way, answer._replace(payload=encode_numbers([number])))
    own.env.cover("U14.any_probe")


@bare_test
async def silent_slots(own: Software, peers: Peers) -> None:
    """Each context repeats in time, reports a result that it could not write, and stops when it is told."""
    env, random = own.env, own.env.random
    retry, sweep = random.randrange(300, 400), 5 << own.config.slot_bits
    own.write(slot_retry=retry)
    for context in range(own.config.groups):
        binding = Binding(own, peers, context)
        await binding.enter()
        header, fields = binding.call(Kind.PUSH, random.getrandbits(32), random_note(random)[0])
        source, target = own.memory.allocate(32), own.memory.allocate(4096, _BURST_BOUNDARY) + 2040
        slot, frame = binding.slots[0], header._replace(payload=own.memory.read(source, 32))
        fields |= {"source": source, "target": target, "length": 32, "size": 32, "blocks": 1, "count": 1}
        fields |= {"work": Work.REDUCE, "peer": TO_GROUP}
        cookie = await own.post(binding.ring, **fields)
        notice, began = await binding.expect(slot, frame), env.cycle
        await binding.expect(slot, frame)
        env.within("the cycles until a repeat", retry - 50, 2 * retry + sweep + 50, env.cycle - began)
        await tell(own, peers, slot, notice._replace(kind=Kind.MISSING, payload=b"\1"))
        await binding.expect(slot, header)
        own.counts.update(retries=1, probes=1, memory_errors=1)
        # Of the result's two bursts, only the first fails.
        result = notice._replace(kind=Kind.RESULT, payload=random.randbytes(64 if header.widen else 32))
        env.buses.memory.broken = range(target, target + 8)
        own.memory.expect(target + 8, result.payload[8:])
        binding.end(slot, result)
        await own.completes(Event.REDUCED, cookie=cookie, status=Status.MEMORY_ERROR)
        env.buses.memory.broken = range(0)

        await own.post(binding.ring, **fields)
        notice = await binding.expect(slot, frame)
        own.write(stop=binding.group)
        await own.completes(Event.STOPPED, offset=context)
        peers.send(slot.plane, notice._replace(kind=Kind.RESULT, payload=result.payload))
        await own.pause(2 * retry + sweep)
        await binding.check()
        await binding.enter()
        cookie = await own.post(binding.ring, **fields)
        own.memory.expect(target, result.payload)
        binding.end(
            slot, (await binding.expect(slot, frame))._replace(kind=Kind.RESULT, payload=result.payload)
        )
        await own.completes(Event.REDUCED, cookie=cookie)
        await binding.check()
    env.cover("U16.timed", "U17.every_context", "U19.result")


@bare_test
async def link_events(own: Software, peers: Peers) -> None:
    """Each link's counters follow its own events."""
    env = own.env
    for plane, end in enumerate(env.ports.ends):
        for _ in range(plane + 1):
            end.partner.tamper_rx = spoil(WordType.FRAME, Fate.LOSE)
            end.tamper = spoil(WordType.FRAME, Fate.CORRUPT)
            await peers.offer_mail(peers.way()._replace(plane=plane), Segment(Opcode.GONE))
            end.dark = True
            await own.pause(40)
            end.dark = False
            await own.pause(150)
        await own.post(0, work=Work.SEND, opcode=Opcode.LOOPBACK, slot=plane, size=1, peer=own.port)
        way, _ = await peers.expect(Route((own.port,)), 0, 0, Segment(Opcode.LOOPBACK))
        env.compare("a LOOPBACK's plane", plane, way)
    for plane, events in enumerate(env.link_events):
        counted = {name: await own.read(f"link{plane}_{name}") for name in LINK_COUNTERS}
        env.compare("a link's counters", {name: events[name] for name in LINK_COUNTERS}, counted)
        for name in ("llr_tx_replay", "replay_timeout", "llr_tx_nack_ctl_os", "signal_loss"):
            env.within(name, plane + 1, 20, counted[name])
    env.cover("U20.link_events")
