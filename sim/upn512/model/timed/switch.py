"""A switch with time: link ends, ingress buffers, two crossbars and the engines' replies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from upn512.model.parser import Verdict, class_of
from upn512.model.portsets import ports_in
from upn512.model.switch import Offer, SwitchModel
from upn512.protocol import SwitchConfig
from upn512.protocol.config import FCS_BYTES, VCS, ceil_div
from upn512.protocol.ethernet import ETHERNET_FIELDS, VLAN_ETHERTYPE
from upn512.protocol.link import GAP_BYTES, LINK_SETTINGS, WORD_BYTES, TxState
from upn512.protocol.registers import GLOBAL_PAGE, LINK_COUNTERS, WEIGHT_BYTES, port_registers
from upn512.protocol.tiers import MARK_BIT, MARK_BYTE

from . import latency
from .channel import Channel, Flight, Packet
from .clock import Clock
from .crossbar import Crossbar
from .link_end import LinkEnd
from .output_queue import OutputQueue
from .tiled import TiledCrossbar
from .voq import Job, T

_LINK_SETTINGS = frozenset(setting.name for setting in LINK_SETTINGS)


@dataclass(slots=True, eq=False)
class _Stored:
    """A frame in an ingress buffer."""

    packet: Packet
    cells: int
    charged: bool | None
    """Whether it holds credits; None while it cuts through and its end has not arrived."""
    read_out: bool = False


class _Port:
    """A port's link end and ingress buffer."""

    def __init__(self, switch: "TimedSwitch", number: int, outgoing: Channel, incoming: Channel) -> None:
        self.switch, self.number = switch, number
        self.state = state = switch.core.ports[number]
        self.link = LinkEnd(
            switch.clock, switch.config, state.settings, state.count, self, outgoing, incoming
        )
        self.cells = 0
        self.replying = False
        self.incoming = incoming
        self._cutting: dict[int, _Stored] = {}
        """By the cycle in which each was sent."""
        self._filled: dict[tuple[int, int], int] = {}
        """By CoS and output: when the queue was last empty."""
        self.for_link: OutputQueue[Packet] | None = None
        self.for_engine: OutputQueue[tuple[int, bytes]] | None = None
        if switch.config.tile_ports:
            queue = partial(OutputQueue, switch.clock, switch.config)
            self.for_link = queue(1, self.send, partial(switch.forwarding.set_open, number))
            self.for_engine = queue(
                latency.SHORTEST_TRANSFER, self.reduce, partial(switch.contributions.set_open, number)
            )

    def send(self, packet: Packet) -> None:
        """A frame has been matched to this port's link, or has reached the head of its queue."""
        self.link.put(packet, self.switch.clock.now + self.switch.crossing)

    def reduce(self, contribution: tuple[int, bytes]) -> None:
        """The same for this port's engine, with the frame's ingress."""
        cycles = (
            self.switch.crossing + latency.RESULT + self.switch.routing + self.switch.config.divider_cycles
        )
        self.switch.later(cycles, self.switch.reduce, self, *contribution)

    def room_changed(self, vc: int) -> None:
        self.switch.later(0, self._show_room, vc)

    def frame_starts(self, flight: Flight) -> None:
        if self.switch.cuts_through:
            cycles = self.incoming.delay + latency.CUT_THROUGH + self.switch.routing
            self.switch.later(cycles, self._try_cut_through, flight)

    def frame_ends(self, flight: Flight, good: bool) -> None:
        if stored := self._cutting.pop(flight.start, None):
            stored.packet.poisoned, stored.charged = not good, good
            if stored.read_out:
                self._return_credits(stored)
        elif good:
            self.switch.later(latency.QUEUE + self.switch.routing, self._store, flight.packet)

    def read_out(self, stored: _Stored) -> None:
        """The frame has gone to its last output."""
        stored.read_out = True
        self.cells -= stored.cells
        self._return_credits(stored)

    def _return_credits(self, stored: _Stored) -> None:
        if stored.charged:
            self.link.receiver.free(stored.packet.vc, stored.cells)

    def _show_room(self, vc: int) -> None:
        room = self.link.sender.room[vc]
        self.switch.forwarding.set_link_room(self.number, vc, room)
        if self.for_link:
            self.for_link.set_sink_room(vc, room)
        else:
            self.switch.forwarding.set_open(self.number, vc, room)

    def _store(self, packet: Packet) -> None:
        config = self.switch.config
        stored = _Stored(packet, config.cells(len(packet.frame)), True)
        verdict = self.switch.core.classify(self.number, packet.frame, packet.vc)
        if not verdict.drop and self.cells + stored.cells > VCS * config.credits + config.max_frame_cells:
            verdict = Verdict("drop_overflow")
        self.switch.core.admit(self.number, verdict, packet.vc)
        if verdict.drop:
            self._return_credits(stored)
        else:
            self._keep(stored, verdict, ceil_div(len(packet.frame), config.beat_bytes))

    def _keep(self, stored: _Stored, verdict: Verdict, since_header: int) -> None:
        self.cells += stored.cells
        if self.state.router and verdict.outputs and not verdict.multicast:
            self._mark(stored, verdict, self.switch.clock.now - since_header)
        self.switch.enqueue(self.number, stored, verdict)

    def _mark(self, stored: _Stored, verdict: Verdict, header: int) -> None:
        """W11, for a frame whose header came in the cycle `header`."""
        packet, period = stored.packet, self.state.settings["mark_cycles"]
        queue = verdict.traffic_class * VCS + packet.vc, verdict.outputs
        if not self.switch.forwarding.holds(self.number, *queue):
            self._filled[queue] = self.switch.clock.now
        elif (
            period
            and self.cells - stored.cells >= self.state.settings["mark_cells"]
            and self._filled[queue] <= header - header % period - period
            and ETHERNET_FIELDS["ethertype"].read(packet.frame) == VLAN_ETHERTYPE
        ):
            marked = bytearray(packet.frame)
            marked[MARK_BYTE] |= 1 << MARK_BIT
            stored.packet = Packet(bytes(marked), packet.vc)
            self.state.count("marked_frames")

    def _try_cut_through(self, flight: Flight) -> None:
        """F6."""
        switch, packet = self.switch, flight.packet
        if flight.beats + latency.RECEIVE <= latency.CUT_THROUGH or not self.link.receiver.expects(flight):
            return
        verdict = switch.core.classify(self.number, packet.frame, packet.vc)
        if (
            not verdict.outputs
            or verdict.multicast
            or verdict.shim
            or self.cells > VCS * switch.config.credits
        ):
            return
        output = switch.ports[verdict.outputs.bit_length() - 1]
        if output.state.settings["cut_through"] and output.link.sender.state in (
            TxState.ADVANCE,
            TxState.REPLAY,
        ):
            stored = _Stored(Packet(packet.frame, packet.vc), switch.config.cells(len(packet.frame)), None)
            self._cutting[flight.start] = stored
            self.state.count("cut_through_frames")
            switch.core.admit(self.number, verdict, packet.vc)
            self._keep(stored, verdict, 0)


class TimedSwitch:
    """One life of a switch, from a reset to the next. `channels` are each port's (outgoing, incoming)."""

    def __init__(
        self, clock: Clock, config: SwitchConfig, channels: Sequence[tuple[Channel, Channel]]
    ) -> None:
        self.clock, self.config = clock, config
        self.core = SwitchModel(config)
        self.cuts_through = 0
        """The set of ports with `cut_through`."""
        self.crossing = latency.TILED_CROSSBAR if config.tile_ports else latency.CROSSBAR
        self.routing = latency.ROUTER if config.leaves else 0
        self.forwarding: Crossbar[_Stored | Offer]
        self.contributions: Crossbar[_Stored]
        if config.tile_ports:
            self.forwarding = TiledCrossbar(clock, config, self._forward, self._update_queues, self._quanta)
            self.contributions = TiledCrossbar(clock, config, self._contribute, self._update_queues)
        else:
            self.forwarding = Crossbar(clock, config, self._forward, self._quanta)
            self.contributions = Crossbar(clock, config, self._contribute)
        self._halted = False
        self.ports = [_Port(self, number, *pair) for number, pair in enumerate(channels)]

    def halt(self) -> None:
        """End this life: nothing more leaves."""
        self._halted = True
        for port in self.ports:
            port.link.halt()

    def later(self, cycles: int, action: Callable[..., None], *arguments: object) -> None:
        """Call `action` after some cycles, unless the switch has been reset."""
        if not self._halted:
            self.clock.at(self.clock.now + cycles, action, *arguments)

    def access_cycles(self, address: int) -> int:
        """How long a register access takes."""
        page, offset = self.core.addresses.split(address)
        registers = port_registers(self.config)
        if page == GLOBAL_PAGE:
            return latency.GLOBAL_REGISTER
        if offset in (registers["slot_bind"].offset, registers["slot_unbind"].offset):
            cycles = latency.SLOT_COMMAND
        else:
            cycles = latency.COUNTER if offset >= LINK_COUNTERS else latency.PORT_REGISTER
        return cycles + latency.BRANCH * bool(self.config.tile_ports)

    def read(self, address: int) -> int:
        """Read a register. Raises `BusError` for SLVERR."""
        for number in self.core.reached(self.core.addresses.for_read(address)):
            port = self.ports[number]
            port.state.status.update(port.link.status(), buffer_cells=port.cells)
            port.state.status.update(port.incoming.phy_status(self.clock.now))
        return self.core.read(address)

    def write(self, address: int, value: int) -> None:
        """Write a register. Raises `BusError` for SLVERR."""
        self.core.write(address, value)
        location = self.core.addresses.for_write(address)
        for number in self.core.reached(location):
            port = self.ports[number]
            if location.register.name in _LINK_SETTINGS:
                port.link.settings_changed()
            self.cuts_through &= ~(1 << number)
            self.cuts_through |= port.state.settings["cut_through"] << number
            self._show_replies(port)

    def enqueue(self, source: int, stored: _Stored, verdict: Verdict) -> None:
        """Put a frame in the queue that its verdict names."""
        frame, vc = stored.packet.frame, stored.packet.vc
        if verdict.engine is not None:
            contribution = self._job(stored, frame, 1 << verdict.engine, 0, verdict.traffic_class)
            self.contributions.offer(source, contribution)
        else:
            job: Job[_Stored | Offer] = self._job(stored, frame, verdict.outputs, vc, verdict.traffic_class)
            self.forwarding.offer(source, job, verdict.multicast)

    def _job(self, item: T, frame: bytes, outputs: int, vc: int, traffic_class: int) -> Job[T]:
        beats = ceil_div(len(frame), self.config.beat_bytes)
        return Job(item, outputs, vc, traffic_class, beats, len(frame) + WORD_BYTES + FCS_BYTES + GAP_BYTES)

    def _quanta(self, output: int) -> list[int]:
        settings = self.ports[output].state.settings
        return [
            WEIGHT_BYTES * max(1, settings[f"class_weight{c}"]) for c in range(self.config.traffic_classes)
        ]

    def _forward(self, source: int, job: Job[_Stored | Offer], outputs: int) -> None:
        item, port = job.item, self.ports[source]
        packet = item.packet if isinstance(item, _Stored) else Packet(item.frame, job.vc)
        for output in ports_in(outputs):
            if queue := self.ports[output].for_link:
                queue.add(packet, job.vc, job.beats)
            else:
                self.ports[output].send(packet)
        if isinstance(item, Offer):
            port.state.sent(item, outputs)
            if item.reply.ports and not job.outputs:
                self.later(0, self._show_replies, port)
        elif not job.outputs:
            self.later(latency.CROSSBAR + job.beats, port.read_out, item)

    def _contribute(self, source: int, job: Job[_Stored], outputs: int) -> None:
        self.later(latency.CROSSBAR + job.beats, self.ports[source].read_out, job.item)
        owner = self.ports[outputs.bit_length() - 1]
        if owner.for_engine:
            owner.for_engine.add((source, job.item.packet.frame), 0, job.beats)
        else:
            owner.reduce((source, job.item.packet.frame))

    def _update_queues(self, output: int) -> None:
        port = self.ports[output]
        if port.for_link and port.for_engine:
            port.for_link.update()
            port.for_engine.update()

    def reduce(self, owner: _Port, source: int, frame: bytes) -> None:
        """A contribution has passed the slot rules of its owner's engine."""
        owner.state.engine.accept(self.core.rank_of(source, frame), frame)
        self._show_replies(owner)

    def _show_replies(self, port: _Port) -> None:
        offers = port.state.offers(self.core.settings["shim_ethertype"])
        if offers or port.replying:
            port.replying = bool(offers)
            jobs: list[Job[_Stored | Offer]] = [
                self._job(
                    offer,
                    offer.frame,
                    offer.outputs,
                    offer.reply.vc,
                    class_of(self.config, offer.reply.about.priority),
                )
                for offer in offers
            ]
            self.forwarding.offer_replies(port.number, jobs)
