"""A crossbar between random sources and sinks, compared with its golden model in every cycle."""

from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Any

from upn512.model.cycle import Beat, CrossbarModel, Delivery, Room, TiledCrossbarModel
from upn512.model.portsets import ports_in
from upn512.protocol.config import PATHS
from upn512.rtl.crossbar import Geometry, build_crossbar
from upn512.verif.agents.beats import Assembler
from upn512.verif.agents.crossbar import CrossbarAgent, Parcel
from upn512.verif.kit.bench import Bench
from upn512.verif.kit.checks import Failure, describe_frame
from upn512.verif.kit.environment import Environment

ROOM_TO_DATA, TILED_ROOM_TO_DATA = 10, 13
"""Cycles from the room that a sink shows to the first beat that relies on it."""


class CrossbarEnv(Environment):
    """Beside the model, it checks what must hold of any schedule: each copy once, in order, and only
    with room.
    """

    forwarding, role = True, "forwarding"
    reset_tree = True

    def build_phase(self) -> None:
        self.shape = Geometry(self.config, self.forwarding)
        self.agent = CrossbarAgent("agent", self, self.shape)
        self.ports, self.tiled = range(self.config.ports), bool(self.config.tile_ports)

    def restart(self) -> None:
        self.model: CrossbarModel[tuple[Beat, int]] | TiledCrossbarModel[tuple[Beat, int]] = (
            TiledCrossbarModel if self.tiled else CrossbarModel
        )(self.config, forwarding=self.forwarding)
        self.arrived: list[list[tuple[int, Parcel]]] = [[] for _ in self.ports]
        """For each output, the cycle of each frame's last beat, and the frame."""
        self._due: dict[tuple[int, int, Any], deque[Parcel]] = defaultdict(deque)
        self._assemblers = [[Assembler() for _ in range(PATHS)] for _ in self.ports]
        self._in_run = [[False] * PATHS for _ in self.ports]
        self._rooms: deque[list[Room]] = deque(
            maxlen=(TILED_ROOM_TO_DATA if self.tiled else ROOM_TO_DATA) + 1
        )

    def parcel(self, source: int, outputs: int, beats: int, **fields: Any) -> Parcel:
        """A frame with random contents."""
        size = self.config.beat_bytes
        return Parcel(
            source, outputs, self.random.randbytes(beats * size - self.random.randrange(size)), **fields
        )

    async def send(self, parcels: Iterable[Parcel]) -> None:
        """Queue frames at their inputs."""
        queued = list(parcels)
        for parcel in queued:
            for output in ports_in(parcel.outputs):
                self._due[output, parcel.source, parcel.queue].append(parcel)
        await self.agent.play(queued)

    def sample(self) -> None:
        agent = self.agent
        turns, deliveries = self.model.step(agent.offers, agent.rooms_shown)
        self._rooms.append(agent.rooms_shown)
        for port in self.ports:
            self.compare("turn", turns[port], agent.turns[port], port)
            self.compare("output", deliveries[port], agent.deliveries[port], port)
            self._watch_input(port)
            self._watch_output(port)

    def _watch_input(self, port: int) -> None:
        turn, attempt = self.agent.turns[port], self.model.inputs[port].attempt
        if turn.start_multicast:
            wanted = self.agent.offers[port].multicasts[turn.start_multicast.bit_length() - 1].ports
            self.cover("X3.all_at_once" if turn.served == wanted else "X3.some_now_rest_later")
        if attempt and attempt.urgent:
            self.cover("X4.urgent_queue" if attempt.source < self.shape.cos_count else "X4.urgent_multicast")
            if self.tiled:
                self.cover("X4.tiled")

    def _watch_output(self, port: int) -> None:
        delivery = self.agent.deliveries[port]
        if isinstance(delivery, Delivery):
            return self._watch_path(port, 0, delivery.origin, delivery.flit)
        for path, carried in enumerate(delivery.paths):
            self._watch_path(port, path, *(carried[:2] if carried else (None, None)))
            self._in_run[port][path] = carried.more if carried else self._in_run[port][path]
        if isinstance(self.model, TiledCrossbarModel) and self.model.outputs[port].refused:
            self.cover("X11.refused")
        return None

    def _watch_path(self, port: int, path: int, origin: int | None, flit: tuple[Beat, int] | None) -> None:
        if flit and flit[0].first and not self._in_run[port][path]:
            self.compare("room behind a frame", 1, self._rooms[0][port].vcs >> flit[0].vc & 1, port)
        frame = self._assemblers[port][path].take(flit[0] if flit else None)
        if frame is None or flit is None:
            return
        for (output, source, _), due in self._due.items():
            if (output, source) == (port, origin) and due and due[0].data == frame.data:
                parcel = due.popleft()
                self.compare("VC and class", (parcel.vc, parcel.traffic_class), (frame.vc, flit[1]), port)
                self.arrived[port].append((self.cycle, parcel))
                self.cover(f"X1.{self.role}")
                return
        raise Failure(
            "an unexpected frame",
            f"port {port}, from input {origin}: {describe_frame(frame.data)}",
        )

    def waits(self) -> Iterable[str]:
        for (output, source, queue), due in self._due.items():
            if due:
                room = self.agent.rooms[output]
                yield f"input {source} ({queue}, {len(due)} frames) waits for output {output}, with {room}"


class ContributionEnv(CrossbarEnv):
    """The crossbar that feeds the engines."""

    forwarding, role = False, "contribution"


FLAT = ("small", "five")
VARIANTS = (*FLAT, "tiled", "one-tile")
BENCH = Bench("crossbar", build_crossbar, CrossbarEnv, VARIANTS)
CONTRIBUTION_BENCH = Bench(
    "contribution", lambda config: build_crossbar(config, forwarding=False), ContributionEnv, VARIANTS
)
