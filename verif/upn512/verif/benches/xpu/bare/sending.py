"""SENDs, and the bursts of the AXI4 slave."""

from functools import partial

from upn512.host.interface.accelerator import Burst
from upn512.protocol.commands import (
    ADDRESS_BITS,
    ALL_BYTES,
    WORD,
    Command,
    CommandKind,
    Response,
    encode_payload,
)
from upn512.protocol.config import FCS_BYTES
from upn512.protocol.routes import Route
from upn512.protocol.shim import MAX_LISTED, payload_offset
from upn512.protocol.transport import TAGGED_BYTES, TRANSPORT_BYTES, Opcode, Segment, Status, encode_numbers
from upn512.protocol.xpu.access import bus_address
from upn512.protocol.xpu.rings import Event, Flag, Work

from .pages import flipped, wide
from .peers import Peers, bare_test
from .software import Software
from .steps import port_bits, random_note


@bare_test
async def any_send(own: Software, peers: Peers) -> None:
    """A SEND with any fields gives the right segments. Only their own numbers settle or repeat them."""
    env, random, config = own.env, own.env.random, own.env.config
    for turn in range(12):
        kind = (Flag(0), Flag.TO_GROUP, Flag.LISTED)[turn % 3]
        flags = kind | random.getrandbits(8) & (Flag.RESPONSE | Flag.NOTED | Flag.COUNTED)
        fields, note = random_note(random)
        note, group = note * bool(flags & Flag.NOTED), random.getrandbits(16)
        route = Route(peers.subset(), group, kind == Flag.LISTED) if kind else Route((peers.way().peer,))
        headers = TAGGED_BYTES + TRANSPORT_BYTES
        if route.listed:
            headers = payload_offset(config.beat_bytes, 2 * MAX_LISTED + TRANSPORT_BYTES)
        room = config.max_frame_bytes - FCS_BYTES - headers - len(note)
        size = room if turn < 3 else random.randint(1, room // 4)
        length = random.choice([size, size + 1, random.randint(0, 3 * size)])
        source, offset, key = own.memory.allocate(length), wide(random, 32), random.getrandbits(64)
        opcode, priority, vc = random.randrange(Opcode.DATA, 32), random.randrange(8), flags & Flag.RESPONSE
        data, first = own.memory.read(source, length), await own.read("oldest")
        fields |= {"opcode": opcode, "key": key, "offset": offset, "flags": flags, "priority": priority}
        fields |= {"source": source, "length": length, "size": size, "group": group}
        cookie = await own.post(0, work=Work.SEND, peer=route.xpus[0], peers=port_bits(route.xpus), **fields)
        segments = []
        for index, start in enumerate(range(0, length or 1, size)):
            place = (offset + (index if flags & Flag.COUNTED else start)) % (1 << 32)
            wanted = Segment(opcode, key=key, offset=place, payload=note + data[start : start + size])
            segments.append((await peers.expect(route, priority, vc, wanted))[1])
            env.compare("its numbers", (first + index, first), (segments[-1].sequence, segments[-1].floor))

        *others, late = route.xpus
        for peer in others:
            peers.acknowledge(peer, *segments)
        aliases = [flipped(random, each.sequence, 32, 4) for each in segments for _ in range(3)]
        peers.report(Opcode.ACK, late, aliases)
        peers.report(Opcode.LOST, late, [*aliases, segments[-1].sequence])
        _, again = await peers.expect(Route((late,)), priority, vc, segments[-1])
        env.compare("a repair", segments[-1], again)
        own.counts["retries"] += 1
        await own.stays_open()
        state = [await own.read(name) for name in ("busy", "oldest", "oldest_peer")]
        env.compare("busy, oldest and oldest_peer", [1, first, late], state)
        peers.acknowledge(late, *segments)
        await own.completes(Event.SENT, cookie=cookie)
    env.cover("U7.any_fields")


@bare_test
async def long_sends(own: Software, peers: Peers) -> None:
    """Each high bit of a SEND's length and of `overdue` counts. A short `overdue` is kept to a tick."""
    env, random = own.env, own.env.random
    own.write(window=1)
    for bit in range(10, 32):
        peer, source = peers.way().peer, own.memory.allocate(64)
        data, fields = own.memory.read(source, 64), {"opcode": Opcode.DATA, "source": source, "size": 16}
        cookie = await own.post(0, work=Work.SEND, peer=peer, length=(1 << bit) + 5, **fields)
        await peers.expect(Route((peer,)), 0, 0, Segment(Opcode.DATA, payload=data[:16]))
        own.registers.command("abandon", port=peer, enable=1)
        await own.completes(Event.SENT, cookie=cookie, status=Status.GIVEN_UP)
        own.registers.command("abandon", port=peer, enable=0)
        # The segment that waited for the window was already cut.
        await peers.expect(Route((peer,)), 0, 0, Segment(Opcode.DATA, offset=16, payload=data[16:32]))
    env.cover("U7.any_length")

    own.write(overdue=(overdue := random.randrange(200, 400)))
    for bit in range(10, 29):
        cookie = await own.post(0, work=Work.SEND, opcode=Opcode.DATA, peer=peer, size=1)
        _, sent = await peers.expect(Route((peer,)), 0, 0, Segment(Opcode.DATA))
        if bit == 10:
            began, probe = env.cycle, Segment(Opcode.PROBE, payload=encode_numbers([sent.sequence]))
            await peers.expect(Route((peer,)), 0, 0, probe)
            env.within("the cycles until a probe", overdue - 20, overdue * 3 // 2 + 20, env.cycle - began)
            own.counts["probes"] += 1
        # The timer takes the new value when this segment settles.
        own.write(overdue=(1 << bit) + 8 if bit < 28 else 0)
        await own.read("identity")
        peers.acknowledge(peer, sent)
        await own.completes(Event.SENT, cookie=cookie)
    env.cover("U15.overdue")


@bare_test
async def any_burst(own: Software, peers: Peers) -> None:
    """A burst to any address gives its command. Only its own responses end it, whatever the timeout."""
    env, random = own.env, own.env.random
    follows = [0] * own.config.peers
    ended: list[tuple[int, bytes]] = []
    for key, bit in enumerate(range(10, 32)):
        own.write(access_timeout=(1 << bit) + 8)
        way, kind = peers.way(), random.choice([CommandKind.LOAD, CommandKind.STORE, CommandKind.SWAP])
        words = 1 if kind == CommandKind.SWAP else random.randint(1, 4)
        word = wide(random, ADDRESS_BITS - 3)
        word -= max(0, word % 512 + words - 512)  # A burst stays within 4 KiB.
        data = None if kind == CommandKind.LOAD else random.randbytes(WORD * words)
        user, strobes = 0 if data is None else kind, bytes([ALL_BYTES]) * words
        burst = Burst(bus_address(way.peer, WORD * word), words, user, way.priority, data, strobes)
        env.buses.access(burst, lambda *result: ended.append(result))
        command = Command(kind, word, words, ALL_BYTES, ALL_BYTES, data or b"")
        wanted = Segment(
            Opcode.COMMANDS, key=key, offset=follows[way.peer], payload=encode_payload([command])
        )
        _, sent = await peers.expect(Route((way.peer,)), way.priority, 0, wanted)
        follows[way.peer] = sent.sequence + 1
        peers.acknowledge(way.peer, sent)

        right, wrong = (
            Response(random.randrange(7), random.randbytes(WORD * command.result_words)) for _ in "ab"
        )
        stranger = way._replace(peer=(way.peer + 1) % own.config.peers)
        sender, alias = (stranger, key) if key % 4 == 0 else (way, flipped(random, key, 16))
        await peers.offer(sender, Segment(Opcode.RESPONSES, key=alias, payload=encode_payload([wrong])), vc=1)
        env.compare("bursts that ended early", key, len(ended))
        await peers.offer(way, Segment(Opcode.RESPONSES, key=key, payload=encode_payload([right])), vc=1)
        await own.until(partial(lambda count: len(ended) > count, key), "the burst's end")
        env.compare("the burst's status and words", (right.status, right.data or bytes(WORD)), ended[-1])
    env.cover("U2.any_address")
