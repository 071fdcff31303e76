"""Collectives, with the test as every engine."""

from typing import NamedTuple

from upn512.protocol.routes import Route
from upn512.protocol.shim import SHIM_FIELDS, TO_GROUP, Computation, Kind
from upn512.protocol.transport import Opcode, Segment
from upn512.protocol.xpu.config import bits_for
from upn512.protocol.xpu.registers import MEMBER_ENTRY, SLOT_ENTRY, Table
from upn512.protocol.xpu.rings import Event, Flag, Work

from ..environment import PLANES
from .pages import flipped, wide
from .peers import Peers, bare_test
from .receiving import key_of_group, land
from .sending import port_bits, random_note
from .software import Software

_ARITHMETIC = ("op", "dtype", "saturate", "widen")


class _Slot(NamedTuple):
    plane: int
    port: int
    slot: int


class Binding:
    """A random group of a context, with its ranks in any order, and a ring of three slots in any state."""

    def __init__(self, own: Software, peers: Peers, context: int) -> None:
        self._own, self._peers = own, peers
        config, random = own.config, own.env.random
        self.group = random.getrandbits(16) // config.groups * config.groups + context % config.groups
        self.ring = 1 + context % config.groups
        self.ports = random.sample(range(config.peers), config.peers)
        every = [
            _Slot(plane, port, slot)
            for plane in range(PLANES)
            for port in self.ports
            for slot in range(config.switch.slots)
        ]
        self.slots = random.sample(every, 3)
        self._epochs = {slot: random.getrandbits(16) for slot in self.slots}
        self._generations = {slot: wide(random, 32) for slot in self.slots}

    async def enter(self) -> None:
        """Write the tables. Pulls go round the ring backwards."""
        own, index = self._own, self._own.config.slot_index
        for each, port in enumerate(self.ports):
            entry = {"port": port, "rank": self.ports.index(each)}
            await own.enter(
                Table.WRITE_MEMBER, own.config.member_index(self.group, each), MEMBER_ENTRY, **entry
            )
        for at, slot in enumerate(self.slots):
            entry = {"generation": self._generations[slot], "epoch": self._epochs[slot]}
            entry |= {"next": index(*self.slots[at - 2]), "next_own": index(*self.slots[at - 1])}
            await own.enter(Table.WRITE_SLOT, index(*slot), SLOT_ENTRY, **entry)

    def call(self, kind: Kind, key: int, note: dict[str, int]) -> tuple[Computation, dict[str, int]]:
        """Any call: what its frames share, and the fields that say so in its descriptor."""
        random = self._own.env.random
        fields = {"opcode": random.getrandbits(8), "priority": random.randrange(8), "group": self.group}
        fields |= note | {"key": key, "chunk": wide(random, 32)}
        shared = {name: fields[name] for name in ("priority", "total_length", "tag", "chunk")}
        for name in _ARITHMETIC:
            shared[name] = fields["opcode"] >> SHIM_FIELDS[name].shift & (1 << SHIM_FIELDS[name].bits) - 1
        header = Computation(kind, 0, self._own.port, self.group, collective=key % (1 << 32))
        slot = self._own.config.slot_index(*self.slots[0])
        return header._replace(**shared), fields | {"slot": slot}  # type: ignore[arg-type]

    async def expect(self, slot: _Slot, frame: Computation) -> Computation:
        """The design sends this to a slot's present generation. Returns the NOTICE that would end it."""
        state = {"slot": slot.slot, "epoch": self._epochs[slot], "generation": self._generations[slot]}
        frame = frame._replace(target=slot.port, **state)  # type: ignore[arg-type]
        await self._peers.expect_shim(slot.plane, 0, frame)
        return frame._replace(
            kind=Kind.NOTICE, target=self.group, multicast=True, source=slot.port, ports=(), payload=b""
        )

    def end(self, slot: _Slot, reply: Computation) -> None:
        """Send the slot's reply, after some that are not for this generation."""
        random = self._own.env.random
        junk = reply._replace(payload=random.randbytes(len(reply.payload)))
        self._peers.send(slot.plane, junk._replace(epoch=flipped(random, reply.epoch, 16)))
        self._peers.send(slot.plane, junk._replace(generation=flipped(random, reply.generation, 32, 2)))
        self._peers.send(slot.plane, junk._replace(group=reply.group ^ 1))
        self._peers.send(slot.plane, reply)
        self._generations[slot] = (reply.generation + 1) % (1 << 32)
        self._own.counts["progress"] += 1

    async def check(self) -> None:
        """The context has moved, and no other. Software reads each slot's generation."""
        own = self._own
        for name in ("moved", "heard"):
            own.env.compare(name, 1 << self.ring - 1, await own.read(name))
            own.write(**{name: 1 << self.ring - 1})
        for slot, generation in self._generations.items():
            own.command("table_command", table=Table.READ_SLOT, index=own.config.slot_index(*slot))
            own.env.compare("a slot's generation", generation, await own.read("slot_generation"))


async def tell(own: Software, peers: Peers, slot: _Slot, frame: Computation) -> None:
    """A MISSING or an ERROR goes to software."""
    peers.send(slot.plane, frame)
    key = frame.group << 48 | frame.epoch << 32 | frame.collective
    fields = {"opcode": frame.kind, "key": key, "peer": slot.port, "plane": slot.plane}
    await own.gets_mail(Event.SLOT_MAIL, frame.payload, **fields)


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
            echoed = (*_ARITHMETIC, "epoch", "generation", "slot", "total_length", "destination", "tag")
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
