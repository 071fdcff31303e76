"""The far end of the design's links, as a test uses it."""

from collections.abc import Awaitable, Callable, Sequence
from functools import wraps
from typing import NamedTuple

from upn512.model.link import Delivery
from upn512.protocol.ethernet import MIN_LENGTH, ethernet_frame, group_address, port_address
from upn512.protocol.routes import Route
from upn512.protocol.shim import Computation, Kind
from upn512.protocol.transport import REFUSED, TRANSPORT_ETHERTYPE, Opcode, Segment, encode_numbers
from upn512.protocol.xpu.rings import Event
from upn512.verif.agents.ports import Transmit

from ..bench import BENCH
from ..environment import PLANES, XpuEnv
from .pages import wide
from .software import Software

_MOST_NUMBERS = 64


class Way(NamedTuple):
    """How a peer's frame comes."""

    peer: int
    plane: int
    priority: int


class Peers:
    """Sends the frames of any xPU or engine, and holds each of the design's to what a test expects."""

    def __init__(self, software: Software) -> None:
        self._software, self._env = software, software.env
        self._random, self._port = self._env.random, software.port
        self._numbers = [wide(self._random, 32) * 15 // 16 for _ in range(software.config.peers)]

    def way(self, peer: int | None = None) -> Way:
        """A random one."""
        peer = self._random.randrange(len(self._numbers)) if peer is None else peer
        return Way(peer, self._random.randrange(PLANES), self._random.randrange(8))

    def subset(self) -> tuple[int, ...]:
        """Some ports."""
        count = len(self._numbers)
        return tuple(sorted(self._random.sample(range(count), self._random.randint(1, count))))

    def send(self, plane: int, frame: bytes | Computation, vc: int = 1) -> None:
        """Give a frame to the design."""
        data = frame if isinstance(frame, bytes) else frame.encode(self._env.config.beat_bytes)
        self._env.ports.driver.enqueue(Transmit(plane, data, vc))

    def frame(self, way: Way, segment: Segment) -> bytes:
        """A unicast to the design."""
        return _tagged(port_address(self._port), way.peer, way.priority, segment)

    def report(self, opcode: Opcode, peer: int, numbers: Sequence[int]) -> None:
        """Send an ACK or a LOST."""
        way = self.way(peer)
        self.send(way.plane, self.frame(way, Segment(opcode, payload=encode_numbers(numbers))))

    def acknowledge(self, peer: int, *segments: Segment) -> None:
        """Send the ACKs of segments that the peer has not acknowledged before."""
        for start in range(0, len(segments), _MOST_NUMBERS):
            self.report(Opcode.ACK, peer, [each.sequence for each in segments[start:][:_MOST_NUMBERS]])
        self._software.counts["progress"] += sum(each.opcode != Opcode.QUERY for each in segments)

    def put(self, way: Way, segment: Segment, vc: int = 0) -> int:
        """Send a segment under its peer's next number, and return that."""
        floor = self._numbers[way.peer]
        number = floor + self._random.choice([0, 0, 1, 40])
        self._numbers[way.peer] = number + 1
        self.send(way.plane, self.frame(way, segment._replace(sequence=number, floor=floor)), vc)
        return number

    async def expect_answer(self, way: Way, number: int, *, refused: bool = False) -> None:
        """The design acknowledges a new segment, or refuses it."""
        answer = Segment(Opcode.LOST, key=REFUSED) if refused else Segment(Opcode.ACK)
        await self.expect_reply(way, answer._replace(payload=encode_numbers([number])))
        self._software.counts["refusals" if refused else "progress"] += 1

    async def offer(self, way: Way, segment: Segment, *, refused: bool = False, vc: int = 0) -> int:
        """`put`, and `expect_answer`."""
        number = self.put(way, segment, vc)
        await self.expect_answer(way, number, refused=refused)
        return number

    async def offer_mail(self, way: Way, segment: Segment) -> None:
        """Send a segment that must go to software."""
        await self.offer(way, segment)
        fields = {"opcode": segment.opcode, "key": segment.key, "offset": segment.offset}
        await self._software.gets_mail(Event.MAIL, segment.payload, **fields, **way._asdict())

    async def take(self, what: str, chosen: Callable[[bytes], bool]) -> tuple[int, Delivery]:
        """The design's first such frame that no test has had, and its plane."""
        sent = self._env.sent

        def first() -> tuple[int, Delivery] | None:
            return next((each for each in sent if chosen(each[1].data)), None)

        await self._software.until(first, what)
        found = first()
        assert found is not None
        sent.remove(found)
        self._env.compare(f"whether {what} is poisoned", False, found[1].poisoned)
        return found

    async def expect(self, route: Route, priority: int, vc: int, wanted: Segment) -> tuple[int, Segment]:
        """The design sends this segment, under any numbers. Returns its plane, and it with those numbers."""

        def chosen(frame: bytes) -> bool:
            segment = Segment.decode(frame)
            return segment is not None and (segment.opcode, segment.offset) == (wanted.opcode, wanted.offset)

        plane, delivery = await self.take(f"opcode {wanted.opcode} at offset {wanted.offset:#x}", chosen)
        actual = Segment.decode(delivery.data)
        assert actual is not None
        # An ACK's key means nothing.
        key = actual.key if wanted.opcode == Opcode.ACK else wanted.key
        wanted = wanted._replace(ack_now=1, sequence=actual.sequence, floor=actual.floor, key=key)
        self._env.compare("a segment and its VC", (wanted, vc), (actual, delivery.vc))
        if route.listed:
            shim = Computation.decode(delivery.data)
            self._env.compare(
                "a DISPATCH",
                (Kind.DISPATCH, True, route.group, route.group, self._port, priority, set(route.xpus)),
                (
                    shim.kind,
                    shim.multicast,
                    shim.target,
                    shim.group,
                    shim.source,
                    shim.priority,
                    {*shim.ports},
                ),
            )
        else:
            target = port_address(route.xpus[0]) if route.group is None else group_address(route.group)
            self._compare_bytes(_tagged(target, self._port, priority, wanted), delivery.data)
        return plane, actual

    async def expect_reply(self, way: Way, wanted: Segment) -> None:
        """The design answers over the request's plane. An answer with a number is acknowledged."""
        plane, actual = await self.expect(Route((way.peer,)), way.priority, 1, wanted)
        self._env.compare("an answer's plane", way.plane, plane)
        if wanted.opcode >= Opcode.DATA:
            self.acknowledge(way.peer, actual)

    async def expect_shim(self, plane: int, vc: int, wanted: Computation) -> None:
        """The design sends this frame to an engine. Its list may repeat ports."""

        def chosen(frame: bytes) -> bool:
            return Segment.decode(frame) is None and Computation.decode(frame).chunk == wanted.chunk

        way, delivery = await self.take(f"the {wanted.kind.name} of chunk {wanted.chunk}", chosen)
        actual = Computation.decode(delivery.data)
        self._env.compare(
            "the plane, VC and list", (plane, vc, {*wanted.ports}), (way, delivery.vc, {*actual.ports})
        )
        frame = wanted._replace(ports=actual.ports).encode(self._env.config.beat_bytes)
        self._env.compare("a frame for an engine", Computation.decode(frame), actual)
        self._compare_bytes(frame, delivery.data)

    def _compare_bytes(self, wanted: bytes, actual: bytes) -> None:
        """The design pads a short frame by four zeros at a time."""
        self._env.compare("a frame", wanted.ljust(min(len(actual), MIN_LENGTH + 3), b"\0"), actual)


def _tagged(target: bytes, source: int, priority: int, segment: Segment) -> bytes:
    return ethernet_frame(target, source, TRANSPORT_ETHERTYPE, segment.header() + segment.payload, priority)


def bare_test(body: Callable[[Software, Peers], Awaitable[None]]) -> None:
    """Add a test. It must account for every frame, completion, count and byte written."""

    @wraps(body)
    async def test(env: XpuEnv) -> None:
        software = Software(env)
        await software.start()
        await body(software, Peers(software))
        await software.finish()
        env.compare("further frames", [], [delivery.data for _, delivery in env.sent])
        await env.drain()

    BENCH.test(least_ports=3)(test)
