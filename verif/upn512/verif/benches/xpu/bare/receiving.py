"""Landings, tokens, the regions, and frames that are none of the design's business."""

from upn512.protocol.commands import ALL_BYTES, WORD, Command, CommandKind, Response, encode_payload
from upn512.protocol.ethernet import ETHERNET_FIELDS, Field
from upn512.protocol.routes import Route
from upn512.protocol.shim import SHIM_FIELDS, Computation, Kind
from upn512.protocol.transport import (
    BASE_BITS,
    KEY_BITS,
    OPERATION_BITS,
    TAG_BITS,
    TAGGED_BYTES,
    TRANSPORT_ETHERTYPE,
    Opcode,
    Segment,
    Status,
)
from upn512.protocol.xpu.config import OFFSET_BITS
from upn512.protocol.xpu.rings import Event, Work

from .pages import flipped, wide
from .peers import Peers, bare_test
from .software import Software
from .steps import enter_region, key_of_group, land, random_note, request

_TOKEN_BITS, _MOST_PIECE_BITS = 20, 12


async def _cancel(own: Software, **landing: int) -> None:
    await own.completes(Event.CANCELLED, cookie=await own.post(0, work=Work.CANCEL, **landing))


@bare_test
async def any_landing(own: Software, peers: Peers) -> None:
    """DATA lands at any offset up to the last byte. With another key, or beyond that, it is mail."""
    random = own.env.random
    for turn in range(12):
        way, key, length = peers.way(), random.getrandbits(KEY_BITS), wide(random, 32) | 1 << 8
        target, first, last = own.memory.allocate(length), *(random.randint(1, 40) for _ in "ab")
        more = (1 << random.randrange(length.bit_length() - 1)) * (turn % 2)
        fields = {"target": target, "length": length, "expected": first + last + more}
        cookie = await own.post(0, work=Work.LAND, peer=way.peer, key=key, **fields)
        within = Segment(Opcode.DATA, key=key, offset=wide(random, 32) % (length - first))
        await land(own, peers, way, within._replace(payload=random.randbytes(first)), target + within.offset)
        end = Segment(Opcode.DATA, key=key, offset=length - last, payload=random.randbytes(last))
        await peers.offer_mail(way, end._replace(offset=end.offset + 1))
        await peers.offer_mail(way, end._replace(key=flipped(random, key, 64)))
        await land(own, peers, way, end, target + end.offset)
        if more:
            await _cancel(own, peer=way.peer, key=key)
        else:
            await own.completes(Event.LANDED, cookie=cookie)
        await peers.offer_mail(way, end)
    own.env.cover("U9.any_fields", "U18.any_mail")


@bare_test
async def any_token(own: Software, peers: Peers) -> None:
    """Any piece of any token finds its place. A token is refused without a landing, or mail without room."""
    random = own.env.random
    for turn in range(10):
        # The tokens of every other turn are too long to be sent whole.
        bits, size = random.randint(2, _MOST_PIECE_BITS), random.randint(2, 127)
        pieces = random.randint(3, 1 << bits) if turn % 2 else 2
        length = pieces * size - random.randrange(size)
        room = wide(random, 32) | 1 << 20 if turn % 2 else 3 * length - random.choice([1, length])
        key, target = key_of_group(own, random.getrandbits(8)), own.memory.allocate(room)
        fields, note = random_note(random)
        fields |= {"target": target, "expected": room, "length": length, "size": size, "block": bits}
        cookie = await own.post(0, work=Work.PLACE, key=key, **fields)
        for place in (target, target + length):
            way, token = peers.way(), random.getrandbits(_TOKEN_BITS - TAG_BITS) << TAG_BITS
            token |= random.getrandbits(TAG_BITS - 1) << 1 | (place == target)
            for order, piece in enumerate((pieces - 1, random.randrange(pieces - 1))):
                payload = random.randbytes(min(size, length - piece * size))
                segment = Segment(Opcode.DATA, key=key, offset=token << bits | piece, payload=payload)
                await land(own, peers, way, segment, place + piece * size, note)
                noted = segment._replace(payload=note + payload)
                if order == 0 and place == target:
                    rival = flipped(random, token, _TOKEN_BITS, TAG_BITS) << bits | piece
                    await peers.offer(way, noted._replace(offset=rival), refused=True)
                    await peers.offer_mail(way, noted._replace(payload=noted.payload + b"x"))
            if pieces == 2:
                await own.completes(Event.TOKEN, cookie=cookie, key=place, offset=token, peer=way.peer)
        other = flipped(random, int.from_bytes(note), 64).to_bytes(len(note))
        await peers.offer_mail(way, noted if pieces == 2 else noted._replace(payload=other + payload))
        await _cancel(own, key=key)
    own.env.cover("U12.any_fields", "U12.refused", "U12.no_room")


@bare_test
async def any_push(own: Software, peers: Peers) -> None:
    """A push lands anywhere in a region of any size, and ends with its last byte. No other's WRITE lands."""
    random = own.env.random
    for turn in range(10):
        (address, base, size), way = await enter_region(own), peers.way()
        operation, signal = wide(random, OPERATION_BITS), random.getrandbits(32)
        first, last = (random.randint(1, 60) for _ in "ab")
        spans = [(wide(random, OFFSET_BITS) % (size - first - last), first), (size - last, last)]
        unsent = [(address, 1 << random.randrange(size.bit_length() - 1))] * (turn % 2)
        pieces = [(address + start, count) for start, count in spans] + unsent
        await peers.offer(way, request(Opcode.PUSH, operation, *pieces, signal=signal))
        for start, count in spans:
            offset, payload = wide(random, 32), random.randbytes(count)
            origin = (address + start - offset) % (1 << BASE_BITS)
            step = random.choice([-1, 1]) << random.randrange(TAG_BITS, OPERATION_BITS - 1)
            other = (operation + step) % (1 << OPERATION_BITS) << BASE_BITS | origin
            write = Segment(Opcode.WRITE, key=operation << BASE_BITS | origin, offset=offset, payload=payload)
            await land(own, peers, way, write, base + start)
            await peers.offer(way, write._replace(key=other, payload=bytes(count)), refused=step > 0)
        if not unsent:
            await peers.expect_reply(way, Segment(Opcode.REPLY, key=operation))
            fields = {"key": pieces[0][0], "length": first, "offset": signal, "peer": way.peer}
            await own.completes(Event.SIGNAL, **fields)
    own.env.cover("U8.any_push")


@bare_test
async def any_range(own: Software, peers: Peers) -> None:
    """Pulls and commands reach every byte of a region of any size, and none beyond it."""
    random = own.env.random
    for turn in range(8):
        (address, base, size), way, operation = (
            await enter_region(own),
            peers.way(),
            wide(random, OPERATION_BITS),
        )
        first, last = (random.randint(1, 60) for _ in "ab")
        spans = [(wide(random, OFFSET_BITS) % (size - first), first), (size - last, last)]
        data = [own.memory.read(base + start, count) for start, count in spans]
        await peers.offer(way, request(Opcode.PULL, operation, *((address + a, b) for a, b in spans)))
        for offset, payload in zip((0, first), data, strict=True):
            key = way.peer << OPERATION_BITS + 1 | operation << 1 | 1
            wanted = Segment(Opcode.DATA, key=key, offset=offset, payload=payload)
            peers.acknowledge(way.peer, (await peers.expect(Route((way.peer,)), way.priority, 1, wanted))[1])
        start = wide(random, OFFSET_BITS) % size
        outside = [(address + start, size - start + 1)]
        outside += [(address | 1 << bit, 1) for bit in range(BASE_BITS + turn, 64, 8)]
        for piece in outside:
            await peers.offer(way, request(Opcode.PULL, operation, piece))
            await peers.expect_reply(way, Segment(Opcode.REPLY, key=operation, offset=Status.OUTSIDE_REGION))

        word, stored = (address + size) // WORD - 1, random.randbytes(WORD)
        start = wide(random, OFFSET_BITS) % (size - 3 * WORD) // WORD * WORD
        commands = [Command(CommandKind.LOAD, (address + start) // WORD, 2, ALL_BYTES, ALL_BYTES)]
        commands += [
            Command(CommandKind.STORE, word + step, 1, ALL_BYTES, ALL_BYTES, stored) for step in (0, 1)
        ]
        responses = [Response(Status.OK, own.memory.read(base + start, 2 * WORD))]
        responses += [Response(Status.OK), Response(Status.OUTSIDE_REGION)]
        own.memory.expect(base + WORD * word - address, stored)
        key = random.getrandbits(32)
        await peers.offer(way, Segment(Opcode.COMMANDS, key=key, payload=encode_payload(commands)))
        await peers.expect_reply(way, Segment(Opcode.RESPONSES, key=key, payload=encode_payload(responses)))
    own.env.cover("U6.any_size", "U8.any_pull")


def _with(frame: bytes, field: Field, value: int) -> bytes:
    """The frame with another value in a field of whole bytes."""
    return frame[: field.offset] + value.to_bytes(field.size) + frame[field.offset + field.size :]


@bare_test
async def foreign_frames(own: Software, peers: Peers) -> None:
    """One wrong bit in an address, an EtherType, an opcode or a length makes a frame a stray."""
    way, segment = peers.way(0), Segment(Opcode.GONE, sequence=1, payload=bytes(18))
    tagged = peers.frame(way, segment)
    carried = {"next_ethertype": TRANSPORT_ETHERTYPE, "carrier": segment.header(), "payload": segment.payload}
    dispatch = Computation(Kind.DISPATCH, 0, 0, 0)._replace(**carried).encode(own.env.config.beat_bytes)  # type: ignore[arg-type]
    opcode, length = Field(TAGGED_BYTES, 1, 0, 8, ""), Field(TAGGED_BYTES + 2, 2, 0, 16, "")
    frames = [
        _with(frame, field, field.read(frame) ^ 1 << bit)
        for frame, field, lowest in (
            (tagged, ETHERNET_FIELDS["source_prefix"], 0),
            (tagged, ETHERNET_FIELDS["source"], (own.config.peers - 1).bit_length()),
            (tagged, ETHERNET_FIELDS["ethertype"], 0),
            (tagged, Field(TAGGED_BYTES - 2, 2, 0, 16, ""), 0),
            (tagged, opcode, 5),
            (dispatch, ETHERNET_FIELDS["ethertype"], 0),
            (dispatch, SHIM_FIELDS["next_ethertype"], 0),
        )
        for bit in range(lowest, field.bits)
    ]
    frames += [_with(tagged, opcode, code) for code in (0, 5, 6, 7)]
    frames += [_with(tagged, length, len(segment.payload) + (1 << bit)) for bit in range(16)]
    frames += [_with(tagged, ETHERNET_FIELDS["source"], own.config.peers)]
    kinds = (0, Kind.PUSH, Kind.REQUEST, Kind.ANSWER, 5, 6, 7, 13, 14, 15)
    frames += [_with(dispatch, SHIM_FIELDS["kind"], kind) for kind in kinds]
    for index, frame in enumerate(frames):
        peers.send(index % 2, frame, index // 2 % 2)
    own.counts["strays"] += len(frames)
    await own.until(own.env.drained, "the frames to arrive", 40 * len(frames))
    await own.pause(1500)
    own.env.cover("U20.foreign")
