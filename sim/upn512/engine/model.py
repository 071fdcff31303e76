"""The `model` engine: the timed golden model behind the same controls as the RTL."""

import random
import time
from collections import deque
from collections.abc import Callable, Mapping
from functools import cache, partial
from itertools import product

from upn512.host.interface.hardware import REQUESTS, Arrival
from upn512.model import BusError
from upn512.model.timed.channel import Channel, ControlWord, Flight, Packet
from upn512.model.timed.clock import Clock
from upn512.model.timed.link_end import LinkEnd
from upn512.model.timed.phy import PhyChannel
from upn512.model.timed.switch import TimedSwitch
from upn512.protocol import SwitchConfig
from upn512.protocol.config import FCS_BYTES, VCS, ceil_div
from upn512.protocol.ethernet import pad
from upn512.protocol.link import CREDIT_BITS, LINK_EVENTS, SEQ_BITS, reset_settings

from . import media
from .base import BusAnswer, Engine, LinkUsage
from .faults import Direction
from .tap import ControlSeen, FrameSeen


class _Xpu:
    """An xPU's end of one link: a queue for each VC, and a link end that stores and forwards."""

    def __init__(self, engine: "ModelEngine", plane: int, port: int, up: Channel, down: Channel) -> None:
        self.engine, self.plane, self.port = engine, plane, port
        self.down = down
        self.settings = reset_settings(engine.config)
        self.counters = {event.name: 0 for event in LINK_EVENTS}
        self.queues: list[deque[bytes]] = [deque() for _ in range(VCS)]
        self.backlog = [0] * VCS
        self.deaf = self.holding = False
        self.link = LinkEnd(
            engine.clock, engine.config, self.settings, self._count, self, up, down, paced=True
        )
        self._kept_back = 0
        self._feeding = False
        self._last_vc = VCS - 1

    def room_changed(self, vc: int) -> None:
        self.wake()

    def frame_starts(self, flight: Flight) -> None:
        """An xPU waits for whole frames."""

    def frame_ends(self, flight: Flight, good: bool) -> None:
        if not good:
            return
        engine, packet = self.engine, flight.packet
        if not self.deaf:
            engine.arrivals.append(Arrival(engine.clock.now, self.plane, self.port, packet.vc, packet.frame))
            engine.news = True
        if self.holding and packet.vc == REQUESTS:
            self._kept_back += engine.config.cells(len(packet.frame))
        else:
            self.link.receiver.free(packet.vc, engine.config.cells(len(packet.frame)))

    def hold(self, holding: bool) -> None:
        self.holding = holding
        if not holding and self._kept_back:
            self.link.receiver.free(REQUESTS, self._kept_back)
            self._kept_back = 0

    def wake(self) -> None:
        if not self._feeding:
            self._feeding = True
            self.engine.clock.at(self.engine.clock.now + 1, self._feed)

    def _count(self, event: str) -> None:
        self.counters[event] += 1

    def _feed(self) -> None:
        engine, config = self.engine, self.engine.config
        for step in range(1, VCS + 1):
            vc = (self._last_vc + step) % VCS
            if self.queues[vc] and self.link.sender.room[vc]:
                break
        else:
            self._feeding = False
            return
        self._last_vc, frame = vc, self.queues[vc].popleft()
        if self.backlog[vc] > engine.low_water >= self.backlog[vc] - len(frame):
            engine.low_queues[self.plane, self.port, vc] = None
            engine.news = True
        self.backlog[vc] -= len(frame)
        frame, longest = pad(frame), config.max_frame_bytes - FCS_BYTES
        end = engine.clock.now + ceil_div(len(frame), config.beat_bytes)
        self.link.put(Packet(frame[:longest], vc, poisoned=len(frame) > longest), end)
        engine.clock.at(end, self._feed)


class ModelEngine(Engine):
    """Moves whole frames as events. It needs no EDA tools."""

    name = "model"

    def __init__(
        self,
        config: SwitchConfig,
        planes: int,
        link_delay: int,
        ber: float,
        codeword_loss: float,
        seed: int,
        clock_mhz: float = media.DEFAULT_CLOCK_MHZ,
    ) -> None:
        super().__init__(config, planes, link_delay, ber)
        self.clock = Clock()
        self.arrivals: list[Arrival] = []
        self.low_queues: dict[tuple[int, int, int], None] = {}
        self.low_water = 0
        self.news = False
        bits, codeword_beats = config.width + config.beat_bytes, media.CODEWORD_BYTES // config.beat_bytes
        rng, cached_loss = random.Random(seed), cache(media.codeword_loss)

        def channel() -> Channel:
            made = Channel(link_delay, bits, codeword_beats, codeword_loss, rng)
            if config.phy is not None:
                made = PhyChannel(config, link_delay, clock_mhz, cached_loss, rng)
            made.change(0, False, ber)
            return made

        topology, units = self.topology, range(planes * self.topology.switches)
        self._lines = {key: channel() for key in self._each_channel()}
        self._xpus = [
            [_Xpu(self, plane, port, *self._both_ways(plane, port)) for port in topology.ports]
            for plane in range(planes)
        ]
        self._new_channel = channel
        self._plugged: dict[tuple[int, int], tuple[int, int, Direction]] = {}
        """By switch and port: the channel that leaves there."""
        for plane, port in product(range(planes), range(topology.links)):
            for direction in (Direction.UP, Direction.DOWN):
                if end := self._sender(plane, port, direction):
                    self._plugged[end] = plane, port, direction
        self._switches = [self._new_switch(unit) for unit in units]
        for unit in units:
            self._join(unit)
        self._answer: BusAnswer | None = None
        self._accesses = 0

    def close(self) -> None:
        """There is nothing to release."""

    def backlog(self, plane: int, port: int, vc: int) -> int:
        self._check_queue(plane, port, vc)
        return self._xpus[plane][port].backlog[vc]

    def discard(self, plane: int, port: int) -> None:
        xpu = self._xpu(plane, port)
        for vc in range(VCS):
            xpu.queues[vc].clear()
            xpu.backlog[vc] = 0

    def drained(self) -> list[tuple[int, int, int]]:
        low, self.low_queues = self.low_queues, {}
        return list(low)

    def hold_requests(self, plane: int, port: int, hold: bool) -> None:
        self._xpu(plane, port).hold(hold)

    def link_status(self, plane: int, port: int) -> dict[str, int]:
        return self._xpu(plane, port).link.status()

    def link_counters(self, plane: int, port: int) -> dict[str, int]:
        return dict(self._xpu(plane, port).counters)

    def phy_status(self, plane: int, port: int) -> dict[str, int]:
        return self._xpu(plane, port).down.phy_status(self.now)

    def _irq(self, unit: int) -> bool:
        return self._switches[unit].core.irq

    def _xpu(self, plane: int, port: int) -> _Xpu:
        self._check_queue(plane, port)
        return self._xpus[plane][port]

    def _both_ways(self, plane: int, port: int) -> tuple[Channel, Channel]:
        return self._lines[plane, port, Direction.UP], self._lines[plane, port, Direction.DOWN]

    def _sender(self, plane: int, port: int, direction: Direction) -> tuple[int, int] | None:
        """The switch and the port that a channel leaves, unless it leaves an xPU."""
        topology, upwards = self.topology, direction == Direction.UP
        if upwards and port not in topology.trunks:
            return None
        end = topology.spine_end(port) if port in topology.trunks and not upwards else topology.end(port)
        return self._unit(plane, end.switch), end.port

    def _receiver(self, plane: int, port: int, direction: Direction) -> LinkEnd:
        end = self._sender(plane, port, direction ^ Direction.BOTH)
        return self._xpus[plane][port].link if end is None else self._switches[end[0]].ports[end[1]].link

    def _new_switch(self, unit: int) -> TimedSwitch:
        """A spine's port without a leaf gets channels that lead nowhere."""
        channels = []
        for number in range(self.config.ports):
            if key := self._plugged.get((unit, number)):
                channels.append((self._lines[key], self._lines[*key[:2], key[2] ^ Direction.BOTH]))
            else:
                channels.append((self._new_channel(), self._new_channel()))
        switch = TimedSwitch(self.clock, self.config, channels)
        switch.core.irq_rises = self._have_news
        return switch

    def _join(self, unit: int) -> None:
        for port in self._switches[unit].ports:
            key = self._plugged.get((unit, port.number))
            port.link.join(self._receiver(*key) if key else port.link)

    def _have_news(self) -> None:
        self.news = True

    def _enqueue(self, plane: int, port: int, vc: int, frame: bytes) -> None:
        xpu = self._xpus[plane][port]
        xpu.queues[vc].append(frame)
        xpu.backlog[vc] += len(frame)
        xpu.wake()

    def _advance(self, until: int, low_water: int) -> bool:
        self.low_water = low_water
        news = self._run(until, lambda: self.news)
        self.news = False
        return news

    def _run(self, until: int, stop: Callable[[], object]) -> bool:
        started = time.perf_counter()
        stopped = self.clock.run(until, stop)
        self.seconds_simulating += time.perf_counter() - started
        self.now = self.clock.now
        return stopped

    def _take_arrivals(self) -> list[Arrival]:
        arrivals, self.arrivals = self.arrivals, []
        return arrivals

    def _begin_access(self, unit: int, address: int, value: int | None) -> None:
        def answer(access: int) -> None:
            if access != self._accesses:
                return
            try:
                if value is None:
                    self._answer = BusAnswer(False, self._switches[unit].read(address))
                else:
                    self._switches[unit].write(address, value)
                    self._answer = BusAnswer(False, 0)
            except BusError:
                self._answer = BusAnswer(True, 0)

        self.clock.at(self.now + self._switches[unit].access_cycles(address), answer, self._accesses)

    def _await_access(self, until: int) -> BusAnswer | None:
        self._run(until, lambda: self._answer)
        return self._answer

    def _end_access(self) -> None:
        self._answer = None
        self._accesses += 1

    def _configure_link(self, plane: int, port: int, settings: Mapping[str, int]) -> None:
        xpu = self._xpus[plane][port]
        xpu.settings.update(settings)
        xpu.link.settings_changed()

    def _usage(self, plane: int, port: int, direction: Direction) -> LinkUsage:
        channel = self._lines[plane, port, direction]
        return LinkUsage(channel.wire_bytes, int(channel.busy_cycles), channel.frames)

    def _start_tapping(self) -> None:
        for key in self._each_channel():
            self._lines[key].observer = partial(self._observe, key)

    def _observe(
        self, key: tuple[int, int, Direction], item: Flight | ControlWord, cycle: int, damaged: bool
    ) -> None:
        if isinstance(item, ControlWord):
            counts = sum(
                count % (1 << CREDIT_BITS) << vc * CREDIT_BITS for vc, count in enumerate(item.credits)
            )
            self._report(ControlSeen(cycle, *key, item.type.name, counts or item.sequence % (1 << SEQ_BITS)))
            return
        packet, end = item.packet, cycle + item.beats + 1
        sequence = None if item.sequence is None else item.sequence % (1 << SEQ_BITS)
        self._report(
            FrameSeen(
                cycle, end, *key, packet.vc, sequence, packet.frame, packet.poisoned, damaged, item.replay
            )
        )

    def _set_channel(self, plane: int, port: int, direction: Direction, dark: bool, ber: float) -> None:
        self._lines[plane, port, direction].change(self.now, dark, ber)
        self._receiver(plane, port, direction).signal_changed()

    def _reset_switch(self, unit: int) -> None:
        old = self._switches[unit]
        for port in old.ports:
            port.incoming.restart(self.now)
        old.halt()
        old.core.irq_rises = None
        self._switches[unit] = self._new_switch(unit)
        self._join(unit)

    def _set_deaf(self, port: int, deaf: bool) -> None:
        for xpus in self._xpus:
            xpus[port].deaf = deaf
