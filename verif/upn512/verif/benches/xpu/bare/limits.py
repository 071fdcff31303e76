"""Each queue and window, filled to its limit."""

from functools import partial

from upn512.host.interface.accelerator import Burst
from upn512.protocol.commands import ALL_BYTES, WORD, Command, CommandKind, Response, encode_payload
from upn512.protocol.routes import Route
from upn512.protocol.transport import Opcode, Segment, Status
from upn512.protocol.xpu.access import bus_address
from upn512.protocol.xpu.rings import Event, Work

from .peers import Peers, bare_test
from .software import Software
from .steps import enter_region, request

_TURN, _REQUESTS, _FRAMES, _PULLED_RANGES = 4, 128, 8, 480


async def _stays_silent(own: Software, what: str) -> None:
    await own.pause(150)
    own.env.compare(what, [], own.env.sent)


@bare_test
async def turns(own: Software, peers: Peers) -> None:
    """SENDs take turns of four segments. 128 requests follow the oldest, and a reply still passes them."""
    env, way = own.env, peers.way()
    lengths, source = [2 * _REQUESTS + 9, 9, 6], own.memory.allocate(512)
    data, fields = own.memory.read(source, 512), {"opcode": Opcode.DATA, "source": source, "size": 1}
    own.write(window=0)
    cookies = [
        await own.post(0, work=Work.SEND, peer=way.peer, key=key, offset=key << 16, length=length, **fields)
        for key, length in enumerate(lengths)
    ]
    await _stays_silent(own, "frames beyond the window")
    own.write(window=255)
    order = sorted((at // _TURN, key, at) for key, length in enumerate(lengths) for at in range(length))
    unsettled: list[Segment] = []
    for index, (_, key, at) in enumerate(order):
        if index == _REQUESTS:
            peers.acknowledge(way.peer, *unsettled[1:])
            await _stays_silent(own, "requests too far from the oldest")
            await peers.offer(way, Segment(Opcode.FENCE, key=7))
            await peers.expect_reply(way, Segment(Opcode.REPLY, key=7))
            del unsettled[1:]
        if index >= _REQUESTS and index % 32 == 0:
            peers.acknowledge(way.peer, *unsettled)
            unsettled.clear()
        wanted = Segment(Opcode.DATA, key=key, offset=key << 16 | at, payload=data[at : at + 1])
        unsettled.append((await peers.expect(Route((way.peer,)), 0, 0, wanted))[1])
        env.compare("a segment's number", index + (index >= _REQUESTS), unsettled[-1].sequence)
    peers.acknowledge(way.peer, *unsettled)
    for cookie in reversed(cookies):
        await own.completes(Event.SENT, cookie=cookie)
    env.cover("U7.turns", "U15.span")


@bare_test
async def unanswered_frames(own: Software, peers: Peers) -> None:
    """Eight frames of commands can be unanswered. Their bursts end in order, whatever ends the frames."""
    env, random = own.env, own.env.random
    ended: list[tuple[int, bytes]] = []
    ways, follows = [peers.way(key % 3) for key in range(2 * _FRAMES + 3)], [0] * 3
    for key, way in enumerate(ways):
        burst = Burst(bus_address(way.peer, WORD * key), 1, 0, way.priority)
        env.buses.access(burst, lambda *result: ended.append(result))
    words = [random.randbytes(WORD) for _ in ways]
    statuses = []
    for first in range(0, len(ways), _FRAMES):
        keys, gone = range(first, min(first + _FRAMES, len(ways))), (first + 1) % 3
        for key in keys:
            way, load = ways[key], Command(CommandKind.LOAD, key, 1, ALL_BYTES, ALL_BYTES)
            wanted = Segment(
                Opcode.COMMANDS, key=key, offset=follows[way.peer], payload=encode_payload([load])
            )
            _, sent = await peers.expect(Route((way.peer,)), way.priority, 0, wanted)
            follows[way.peer] = sent.sequence + 1
            peers.acknowledge(way.peer, sent)
        await _stays_silent(own, "a ninth frame")
        # The oldest frame is answered last, so that no other leaves while a peer is given up.
        lost = [key for key in keys if ways[key].peer == gone]
        own.registers.command("abandon", port=gone, enable=1)
        own.registers.command("abandon", port=gone, enable=0)
        await own.read("identity")
        for key in [*random.sample(keys[1:], len(keys) - 1), keys[0]]:
            env.compare("bursts that ended early", first, len(ended))
            payload = encode_payload([Response(Status.OK, words[key])])
            await peers.offer(ways[key], Segment(Opcode.RESPONSES, key=key, payload=payload), vc=1)
        statuses += [(Status.GIVEN_UP, bytes(WORD)) if key in lost else (0, words[key]) for key in keys]
        await own.until(partial(lambda count: len(ended) == count, len(statuses)), "the bursts' ends")
    env.compare("the bursts", statuses, ended)
    env.cover("U1.eight_frames", "U17.abandon_frames")


@bare_test
async def held_memory(own: Software, peers: Peers) -> None:
    """While one channel of memory stands, commands and mail fill the queues. Eight responses can be owed."""
    env, random = own.env, own.env.random
    address, base, _ = await enter_region(own)
    for channel in ("aw", "w", "b", "ar", "r"):
        way, model, responses = peers.way(), bytearray(own.memory.read(base, 1024)), []
        env.buses.hold(channel)
        numbers = []
        for key in range(_FRAMES + 1):
            kind = CommandKind.LOAD if channel in ("ar", "r") else CommandKind.STORE
            commands, answers = [], []
            for words in ([33, 20] if channel == "w" else [1] * 28) if key < 2 else [1]:
                at = WORD * random.randrange(128 - words)
                data = random.randbytes(WORD * words) * (kind == CommandKind.STORE)
                commands.append(Command(kind, (address + at) // WORD, words, ALL_BYTES, ALL_BYTES, data))
                answers.append(Response(Status.OK, b"" if data else bytes(model[at : at + WORD * words])))
                model[at : at + len(data)] = data
            numbers.append(
                peers.put(way, Segment(Opcode.COMMANDS, key=key, payload=encode_payload(commands)))
            )
            responses.append(Segment(Opcode.RESPONSES, key=key, payload=encode_payload(answers)))
        own.memory.expect(base, bytes(model))
        await own.pause(400)
        env.buses.hold(None)
        owed: list[Segment] = []
        for key, (number, wanted) in enumerate(zip(numbers, responses, strict=True)):
            if key == _FRAMES:
                await _stays_silent(own, "frames while eight responses are owed")
                peers.acknowledge(way.peer, *owed)
            await peers.expect_answer(way, number)
            owed.append((await peers.expect(Route((way.peer,)), way.priority, 1, wanted))[1])
        peers.acknowledge(way.peer, owed[-1])
        own.memory.check()

    for channel in ("w", "b"):
        way, mail = peers.way(), [random.randbytes(random.randint(1, 200)) for _ in range(14)]
        env.buses.hold(channel)
        numbers = [peers.put(way, Segment(Opcode.GONE, payload=each)) for each in mail]
        await own.pause(600)
        env.compare("ACKs before their bytes are written", [], env.sent)
        env.buses.hold(None)
        for number, each in zip(numbers, mail, strict=True):
            await peers.expect_answer(way, number)
            await own.gets_mail(Event.MAIL, each)
    env.cover("U14.held_memory", "U2.eight_responses")


@bare_test
async def queued_pulls(own: Software, peers: Peers) -> None:
    """A pull is refused when 480 ranges wait. Giving its peer up empties the queue."""
    (address, base, _), way = await enter_region(own), peers.way()
    own.write(window=0)
    for operation in range(_PULLED_RANGES // 32):
        await peers.offer(way, request(Opcode.PULL, operation, *[(address, 1)] * 32))
    await peers.offer(way, request(Opcode.PULL, 0, *[(address, 1)] * 4), refused=True)
    first = Segment(Opcode.DATA, key=way.peer << 24 | 1, payload=own.memory.read(base, 1))
    own.registers.command("abandon", port=way.peer, enable=1)
    own.write(window=1)
    await peers.expect(Route((way.peer,)), way.priority, 1, first)
    for _ in range(2 * _PULLED_RANGES):
        if not await own.read("busy"):
            break
    own.env.compare("the segments that were numbered", _PULLED_RANGES, await own.read("oldest"))
    own.env.cover("U14.no_room_for_pull")
