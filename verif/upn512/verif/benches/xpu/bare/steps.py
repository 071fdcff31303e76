"""Steps that several tests take."""

from random import Random

from upn512.host.interface.request import Piece, Request
from upn512.protocol.commands import WORD
from upn512.protocol.transport import KEY_BITS, Opcode, Segment
from upn512.protocol.xpu.config import OFFSET_BITS, REGION_BITS
from upn512.protocol.xpu.registers import REGION_ENTRY, Table
from upn512.protocol.xpu.rings import DESCRIPTOR

from .pages import wide
from .peers import Peers, Way
from .software import Software

_NOTE = ("total_length", "tag", "arithmetic", "phase")


def random_note(random: Random) -> tuple[dict[str, int], bytes]:
    """A note's fields in a descriptor, and its bytes."""
    parts = {name: random.randbytes(DESCRIPTOR[name].size) for name in _NOTE}
    return {name: int.from_bytes(part, "big") for name, part in parts.items()}, b"".join(parts.values())


def port_bits(ports: tuple[int, ...]) -> int:
    """A descriptor's `peers`."""
    return sum(1 << port for port in ports)


async def land(
    own: Software, peers: Peers, way: Way, segment: Segment, address: int, note: bytes = b""
) -> None:
    """Offer a segment with a note before its payload, which must be at `address` when the ACK comes."""
    own.memory.expect(address, segment.payload)
    await peers.offer(way, segment._replace(payload=note + segment.payload))
    own.env.compare("what has landed", segment.payload, own.memory.read(address, len(segment.payload)))


def key_of_group(own: Software, group: int) -> int:
    """A key in any life of a group (T10)."""
    random = own.env.random
    life = random.choice([1 << random.randrange(24), random.randrange(1, 1 << 24)])
    return life << KEY_BITS | group % 256 << 32 | random.getrandbits(32)


async def enter_region(own: Software) -> tuple[int, int, int]:
    """Enter a random region. Returns its address for peers, its base and its size."""
    random = own.env.random
    entry, size = random.getrandbits(REGION_BITS), wide(random, OFFSET_BITS) | 1 << 10
    base = own.memory.allocate(size, WORD)
    await own.enter(Table.WRITE_REGION, entry, REGION_ENTRY, base=base, size=size, valid=1, writable=1)
    return entry << OFFSET_BITS, base, size


def request(opcode: Opcode, operation: int, *pieces: tuple[int, int], signal: int | None = None) -> Segment:
    """A PUSH or a PULL of these addresses and sizes."""
    ranges = Request(tuple(Piece(*each) for each in pieces), signal=signal)
    return Segment(opcode, key=operation, payload=ranges.encode())
