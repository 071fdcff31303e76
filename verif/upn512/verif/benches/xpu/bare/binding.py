"""A group that is bound to slots, which the test plays."""

from typing import NamedTuple

from upn512.protocol.shim import SHIM_FIELDS, Computation, Kind
from upn512.protocol.xpu.registers import MEMBER_ENTRY, SLOT_ENTRY, Table
from upn512.protocol.xpu.rings import Event

from ..environment import PLANES
from .pages import flipped, wide
from .peers import Peers
from .software import Software

ARITHMETIC = ("op", "dtype", "saturate", "widen")


class Slot(NamedTuple):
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
            Slot(plane, port, slot)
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
        for name in ARITHMETIC:
            shared[name] = fields["opcode"] >> SHIM_FIELDS[name].shift & (1 << SHIM_FIELDS[name].bits) - 1
        header = Computation(kind, 0, self._own.port, self.group, collective=key % (1 << 32))
        slot = self._own.config.slot_index(*self.slots[0])
        return header._replace(**shared), fields | {"slot": slot}  # type: ignore[arg-type]

    async def expect(self, slot: Slot, frame: Computation) -> Computation:
        """The design sends this to a slot's present generation. Returns the NOTICE that would end it."""
        state = {"slot": slot.slot, "epoch": self._epochs[slot], "generation": self._generations[slot]}
        frame = frame._replace(target=slot.port, **state)  # type: ignore[arg-type]
        await self._peers.expect_shim(slot.plane, 0, frame)
        return frame._replace(
            kind=Kind.NOTICE, target=self.group, multicast=True, source=slot.port, ports=(), payload=b""
        )

    def end(self, slot: Slot, reply: Computation) -> None:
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
            own.registers.command("table_command", table=Table.READ_SLOT, index=own.config.slot_index(*slot))
            own.env.compare("a slot's generation", generation, await own.read("slot_generation"))


async def tell(own: Software, peers: Peers, slot: Slot, frame: Computation) -> None:
    """A MISSING or an ERROR goes to software."""
    peers.send(slot.plane, frame)
    key = frame.group << 48 | frame.epoch << 32 | frame.collective
    fields = {"opcode": frame.kind, "key": key, "peer": slot.port, "plane": slot.plane}
    await own.gets_mail(Event.SLOT_MAIL, frame.payload, **fields)
