"""Collectives, with the test as every engine."""

from upn512.protocol.routes import Route
from upn512.protocol.shim import SHIM_FIELDS, TO_GROUP, Computation, Kind
from upn512.protocol.transport import Opcode, Segment
from upn512.protocol.xpu.config import bits_for
from upn512.protocol.xpu.rings import Event, Flag, Work

from .binding import ARITHMETIC, Binding, tell
from .pages import flipped, wide
from .peers import Peers, bare_test
from .software import Software
from .steps import key_of_group, land, port_bits, random_note


@bare_test
async def any_reduction(own: Software, peers: Peers) -> None:
    """A REDUCE or a PULL deals chunks from anywhere in blocks of any length. Only their results land."""
    random, config = own.env.random, own.env.config
    for turn in range(10):
        binding, pulls = Binding(own, peers, turn // 2), turn % 3 == 2
        await binding.enter()
        header, fields = binding.call(
            Kind.REQUEST if pulls else Kind.PUSH, wide(random, 64), random_note(random)[0]
        )
        scale = 2 if header.widen else 1
        size = config.slot_bytes // scale if turn < 2 else random.randint(1, config.slot_bytes // 4)
        length = wide(random, 32) | 1 << 12
        blocks = random.randint(2, own.config.peers) if turn % 3 == 1 else 1
        block, rows = random.randrange(blocks), 4 if blocks == 1 else 2
        offset = length - rows * size + random.randrange(size)
        if turn % 2:
            offset = wide(random, 32) % offset
        source, target = own.memory.allocate(blocks * length), own.memory.allocate(scale * length)
        peer = random.choice([TO_GROUP, own.port, own.port, peers.way().peer])
        flags = Flag.NO_LANDING * (turn == 9) | Flag.TO_GROUP * (turn == 5)
        listed = peers.subset() if pulls and not flags & Flag.TO_GROUP else ()
        chunks = [(each % blocks, offset + each // blocks * size) for each in range(block, rows * blocks)]
        operands = [own.memory.read(source + a * length + b, min(size, length - b)) for a, b in chunks]
        fields |= {"source": source, "target": target, "length": length, "blocks": blocks, "size": size}
        fields |= {"count": len(chunks), "block": block, "offset": offset, "peer": peer, "flags": flags}
        work = Work.PULL if pulls else Work.REDUCE
        cookie = await own.post(binding.ring, work=work, peers=port_bits(listed), **fields)
        for index, ((block, offset), operand) in enumerate(zip(chunks, operands, strict=True)):
            slot = binding.slots[(-index if pulls else index) % 3]
            frame = header._replace(
                chunk=(header.chunk + index) % (1 << 32),
                destination=binding.ports[block] if blocks > 1 else peer,
                whole_group=bool(flags & Flag.TO_GROUP),
                ports=listed,
                length=len(operand),
                payload=b"" if pulls else operand,
            )
            notice = await binding.expect(slot, frame)
            if index == 0:
                await tell(own, peers, slot, notice._replace(kind=Kind.MISSING, payload=random.randbytes(3)))
                await tell(own, peers, slot, notice._replace(kind=Kind.ERROR))
            result = random.randbytes(scale * len(operand))
            if frame.destination in (TO_GROUP, own.port) and not flags & Flag.NO_LANDING:
                own.memory.expect(target + scale * offset, result)
            binding.end(slot, notice._replace(kind=Kind.RESULT, payload=result))
        await own.completes(Event.REDUCED, cookie=cookie)
        own.memory.check()
        await binding.check()
    own.env.cover("U10.any_fields", "U13.any_request")


@bare_test
async def any_gather(own: Software, peers: Peers) -> None:
    """A GATHER multicasts after its agreement, and lands each rank's bytes in a block of any length."""
    random = own.env.random
    for turn in range(6):
        binding, sends = Binding(own, peers, turn // 2), turn % 2
        await binding.enter()
        key, (fields, note) = key_of_group(own, binding.group), random_note(random)
        header, fields = binding.call(Kind.PUSH, key, fields)
        length, size = random.randint(41, 120) if sends else wide(random, 32) | 1 << 8, random.randint(40, 90)
        blocks, receivers = own.config.peers if turn < 5 else 1, peers.subset() if sends else ()
        source, target = own.memory.allocate(length * sends), own.memory.allocate(blocks * length)
        data = own.memory.read(source, length * sends)
        fields |= {"source": source, "target": target, "length": length, "size": size, "blocks": blocks}
        fields |= {"count": 1, "peer": TO_GROUP, "peers": port_bits(receivers), "expected": 20 * blocks}
        cookie = await own.post(binding.ring, work=Work.GATHER, **fields)
        notice = await binding.expect(binding.slots[0], header)
        await own.stays_open()
        own.env.compare("frames before the agreement", [], own.env.sent)
        binding.end(binding.slots[0], notice._replace(kind=Kind.RESULT))
        await own.completes(Event.REDUCED, cookie=cookie)
        segments = []
        for start in range(0, len(data), size):
            wanted = Segment(Opcode.DATA, key=key, offset=start, payload=note + data[start : start + size])
            segments.append(
                (await peers.expect(Route(receivers, binding.group), header.priority, 0, wanted))[1]
            )
        for peer in receivers:
            peers.acknowledge(peer, *segments)
        if sends:
            await own.completes(Event.SENT, cookie=cookie)
        await binding.check()
        for rank, port in enumerate(binding.ports[-blocks:]):
            way, offset = peers.way(port), random.choice([length - 20, wide(random, 32) % (length - 20)])
            segment = Segment(Opcode.DATA, key=key, offset=offset, payload=random.randbytes(20))
            other = flipped(random, int.from_bytes(note), 64).to_bytes(len(note))
            await peers.offer_mail(way, segment._replace(payload=other + segment.payload))
            await land(own, peers, way, segment, target + rank * length + offset, note)
        await own.completes(Event.LANDED, cookie=cookie)
        own.env.compare("moved", 1 << binding.ring - 1, await own.read("moved"))
        own.write(moved=1 << binding.ring - 1)
    own.env.cover("U11.any_fields")


@bare_test
async def any_pull(own: Software, peers: Peers) -> None:
    """An engine's PULL is answered from any row of the directory. One that it does not cover is counted."""
    random, config = own.env.random, own.env.config
    row_bytes = 8 << bits_for(own.config.peers)
    for turn in range(12):
        bits, size = random.randint(0, 12), random.randint(1, config.slot_bytes)
        rows = min(wide(random, 32 - bits) | 2, (1 << 32 - bits) - 1, 1 << 28)
        group, key = random.getrandbits(16), random.getrandbits(32)
        directory = own.memory.allocate(rows * row_bytes, 8)
        fields = {"group": group, "key": key, "source": directory, "count": rows, "size": size, "block": bits}
        await own.post(0, work=Work.ANSWER, **fields)
        for row in (rows - 1, random.randrange(rows - 1)):
            way, piece, operand = peers.way(), random.getrandbits(bits), own.memory.allocate(size << bits)
            entry = directory + row * row_bytes + 8 * way.peer
            own.memory.write(entry, operand.to_bytes(8, "little"))
            echoed = (*ARITHMETIC, "epoch", "generation", "slot", "total_length", "destination", "tag")
            values = {name: random.getrandbits(SHIM_FIELDS[name].bits) for name in echoed}
            values |= {"length": random.randint(1, size) if turn else config.slot_bytes, "collective": key}
            pull = Computation(
                Kind.PULL, group, way.peer, group, True, way.priority, chunk=row << bits | piece
            )
            pull = pull._replace(**values)  # type: ignore[arg-type]
            data = own.memory.read(operand + piece * size, pull.length)
            peers.send(way.plane, pull, 0)
            answer = pull._replace(kind=Kind.ANSWER, target=way.peer, multicast=False, source=own.port)
            await peers.expect_shim(way.plane, 1, answer._replace(payload=data))
        uncovered = [
            pull._replace(chunk=rows << bits),
            pull._replace(collective=flipped(random, key, 32)),
            pull._replace(length=config.slot_bytes + (1 << random.randrange(16))),
        ]
        for frame in uncovered:
            peers.send(way.plane, frame, 0)
        await own.pause(120)
        own.memory.write(entry, bytes(8))
        peers.send(way.plane, pull, 0)
        own.counts["strays"] += len(uncovered) + 1
        await own.pause(80)
    own.env.cover("U13.any_fields", "U13.uncovered")
