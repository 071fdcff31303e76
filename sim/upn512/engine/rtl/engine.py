"""The Python side of the `rtl` engine."""

import ctypes
import os
import struct
import time
import weakref
from collections.abc import Mapping
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from typing import Any

from upn512.engine.base import RESET_CYCLES, BusAnswer, Engine, LinkUsage
from upn512.engine.faults import Direction
from upn512.host.interface.hardware import Arrival
from upn512.protocol import InputError, RunError, SwitchConfig
from upn512.protocol.config import VCS, ceil_div
from upn512.protocol.link import (
    LINK_EVENTS,
    LINK_SETTINGS,
    LINK_STATUS,
    WORD_BYTES,
    pack_settings,
    reset_settings,
    unpack_fields,
    unpack_status,
)
from upn512.protocol.phy import CODEWORD_BLOCKS, FASTEST_CORE, phy_status
from upn512.tools import replacing

from .accelerator import RtlAccelerator
from .assembly import assemble
from .build import fabric_library, switch_library, xpu_library
from .decoder import TapDecoder
from .native import load_fabric, load_switch, load_xpu, records

_ARRIVAL, _TAPPED = struct.Struct("=4Q"), struct.Struct("=5Q")
_WIRING = struct.Struct("=4i")
_SETTINGS_BYTES = ceil_div(sum(setting.bits for setting in LINK_SETTINGS), 8)
_STATUS_BYTES = ceil_div(sum(field.bits for field in LINK_STATUS), 8)
_LINK_CYCLES_A_CALL = 1 << 16
"""Python sees Ctrl-C, and empties the tap, only between calls."""
_MOST_CABLE_BYTES = 1 << 31
_LOCK_CYCLES, _LOCK_STEP = 2000, 64
MOST_PORTS_WHOLE = 32
"""A larger tiled switch is assembled from its parts, unless it has PHYs or waves are wanted."""


class RtlEngine(Engine):
    """Runs the exported Verilog, from registers and RAMs that start at seeded random values."""

    name = "rtl"

    def __init__(
        self,
        config: SwitchConfig,
        planes: int,
        link_delay: int,
        ber: float,
        codeword_loss: float,
        seed: int,
        waves: Path | None = None,
        period_ps: int = 6400,
        ppm: float = 0.0,
        line_rate: float = 0.0,
    ) -> None:
        super().__init__(config, planes, link_delay, ber)
        topology = self.topology
        links, count = planes * topology.links, planes * topology.switches
        self._edges = planes * topology.radix
        if 2 * links * (link_delay + 1) * (config.beat_bytes + 8) > _MOST_CABLE_BYTES:
            raise InputError(
                f"{links} links of {link_delay} cycles need over 2 GiB to hold the beats in flight"
            )
        with ExitStack() as resources:
            scratch = resources.enter_context(replacing(_writable(waves))) if waves else None
            self._library = load_fabric(fabric_library(config))
            if config.tile_ports and config.ports > MOST_PORTS_WHOLE and not (waves or config.phy):
                switches = [assemble(self._library, config, seed + number) for number in range(count)]
            else:
                new_switch = load_switch(switch_library(config, waves=waves is not None)).upn_switch_new
                traces = [scratch and os.fsencode(scratch), *[None] * (count - 1)]
                switches = [
                    new_switch(seed + number, trace, period_ps) for number, trace in enumerate(traces)
                ]
            cabling = link_delay, codeword_loss, line_rate, ppm
            self._handle: int | None = self._library.upn_new(
                (ctypes.c_void_p * count)(*switches),
                count,
                config.ports,
                self._wiring(),
                links,
                *cabling,
                seed,
            )
            resources.callback(self._library.upn_delete, self._handle)
            self._release = weakref.finalize(self, resources.pop_all().close)
        self._progress = self._call("progress").contents
        self._backlogs = [self._call("backlog", link) for link in range(self._edges)]
        self._settings = [reset_settings(config) for _ in range(self._edges)]
        self._decoders: list[TapDecoder] = []
        self._low_water = 0
        self._seed, self._period_ps = seed, period_ps
        self._accelerators: dict[int, RtlAccelerator] = {}
        self._stride = max(16, _LINK_CYCLES_A_CALL // links)
        for plane, port, direction in self._each_channel():
            self._set_channel(plane, port, direction, False, ber)
        for plane, port in product(range(planes), topology.ports):
            self._configure_link(plane, port, {})
        self._call("power_on", RESET_CYCLES)
        if config.phy is not None:
            self._await_signal()

    def _wiring(self) -> bytes:
        """The `Wiring` of each link, as in fabric.cpp."""
        topology, wiring = self.topology, {}
        for plane, port in product(range(self.planes), range(topology.links)):
            ends = [topology.end(port), *([topology.spine_end(port)] if port in topology.trunks else [])]
            numbers = [each for end in ends for each in (self._unit(plane, end.switch), end.port)]
            wiring[self._cable(plane, port)] = _WIRING.pack(*[-1, 0, *numbers][-4:])
        return b"".join(wiring[link] for link in sorted(wiring))

    def _await_signal(self) -> None:
        """Run until every PHY has lock, or has missed the markers after its first as well."""
        config = self.config
        period = config.marker_codewords * CODEWORD_BLOCKS * WORD_BYTES // config.beat_bytes
        deadline = int(period * FASTEST_CORE) + 2 * config.round_trip(self.link_delay) + _LOCK_CYCLES
        links = list(product(range(self.planes), range(config.xpus)))
        while links and self.now < deadline:
            self._advance(self.now + _LOCK_STEP, 0)
            links = [link for link in links if self.link_status(*link)["signal_lost"]]

    def attach(self, port: int, memory_latency: int, waves: Path | None = None) -> RtlAccelerator:
        """Put an xPU in RTL on a port's links, in place of the link blocks."""
        library = load_xpu(xpu_library(self.config, self.planes, waves=waves is not None))
        trace = None if waves is None else os.fsencode(_writable(waves))
        handle = library.upn_xpu_new(self._seed + port, memory_latency, trace, self._period_ps)
        links = [self._link(plane, port) for plane in range(self.planes)]
        self._call("attach", handle, (ctypes.c_int * self.planes)(*links), self.planes)
        self._accelerators[port] = RtlAccelerator(library, handle, self._fabric, self.note_offer)
        return self._accelerators[port]

    def close(self) -> None:
        self._handle = None
        self._release()

    def backlog(self, plane: int, port: int, vc: int) -> int:
        self._check_queue(plane, port, vc)
        self._fabric()
        return int(self._backlogs[plane * self.topology.radix + port][vc])

    def discard(self, plane: int, port: int) -> None:
        self._call("discard", self._link(plane, port))

    def drained(self) -> list[tuple[int, int, int]]:
        fabric = self._fabric()
        if not self._progress.drained:
            return []
        queues = (ctypes.c_uint32 * self._progress.drained)()
        self._library.upn_take_drained(fabric, queues)
        return [(*divmod(queue // VCS, self.topology.radix), queue % VCS) for queue in queues]

    def hold_requests(self, plane: int, port: int, hold: bool) -> None:
        self._call("hold", self._link(plane, port), hold)

    def link_status(self, plane: int, port: int) -> dict[str, int]:
        status = ctypes.create_string_buffer(_STATUS_BYTES)
        self._call("link_status", self._link(plane, port), status, _STATUS_BYTES)
        return unpack_status(int.from_bytes(status.raw, "little"))

    def link_counters(self, plane: int, port: int) -> dict[str, int]:
        counts = self._call("link_counters", self._link(plane, port))[: len(LINK_EVENTS)]
        return {event.name: count for event, count in zip(LINK_EVENTS, counts, strict=True)}

    def phy_status(self, plane: int, port: int) -> dict[str, int]:
        fields = phy_status(self.config.line_mode) if self.config.phy else {}
        packed = ctypes.create_string_buffer(ceil_div(sum(fields.values()), 8))
        self._call("phy_status", self._link(plane, port), packed, len(packed))
        return unpack_fields(fields, int.from_bytes(packed.raw, "little"))

    def _irq(self, unit: int) -> bool:
        return bool(self._call("irq", unit))

    def _fabric(self) -> int:
        if self._handle is None:
            raise RunError("the fabric has been closed")
        return self._handle

    def _call(self, name: str, *arguments: object) -> Any:
        return getattr(self._library, f"upn_{name}")(self._fabric(), *arguments)

    def _link(self, plane: int, port: int) -> int:
        self._check_queue(plane, port)
        return plane * self.topology.radix + port

    def _cable(self, plane: int, port: int) -> int:
        """The number of an xPU's link or of a trunk."""
        trunks = self.topology.trunks
        if port in trunks:
            return self._edges + plane * len(trunks) + port - trunks.start
        return self._link(plane, port)

    def _channel(self, plane: int, port: int, direction: Direction) -> int:
        return 2 * self._cable(plane, port) + (direction == Direction.DOWN)

    def _enqueue(self, plane: int, port: int, vc: int, frame: bytes) -> None:
        self._library.upn_send(self._fabric(), plane * self.topology.radix + port, vc, frame, len(frame))

    def _advance(self, until: int, low_water: int) -> bool:
        fabric, self._low_water = self._fabric(), low_water
        while True:
            started = time.perf_counter()
            stopped = self._library.upn_advance(
                fabric, max(0, min(until, self.now + self._stride)), low_water
            )
            self.seconds_simulating += time.perf_counter() - started
            self.now = self._progress.now
            if self._progress.tap_bytes:
                self._empty_tap()
            if stopped or self.now >= until:
                return bool(stopped)

    def _take_arrivals(self) -> list[Arrival]:
        if not self._progress.arrival_bytes:
            return []
        data = ctypes.create_string_buffer(self._progress.arrival_bytes)
        self._library.upn_take_arrivals(self._fabric(), data)
        return [
            Arrival(cycle, *divmod(link, self.topology.radix), vc, frame)
            for (cycle, link, vc), frame in records(data.raw, _ARRIVAL)
        ]

    def _empty_tap(self) -> None:
        data = ctypes.create_string_buffer(self._progress.tap_bytes)
        self._call("take_tap", data)
        for (channel, start, end, damaged), raw in records(data.raw, _TAPPED):
            if event := self._decoders[channel].decode(start, end, bool(damaged), raw):
                self._report(event)

    def _begin_access(self, unit: int, address: int, value: int | None) -> None:
        self._call("begin_access", unit, address, value is not None, value or 0)

    def _await_access(self, until: int) -> BusAnswer | None:
        answered = self._advance(until, self._low_water)
        return BusAnswer(bool(self._progress.refused), self._progress.value) if answered else None

    def _end_access(self) -> None:
        self._call("end_access")

    def _configure_link(self, plane: int, port: int, settings: Mapping[str, int]) -> None:
        link = self._link(plane, port)
        self._settings[link].update(settings)
        packed = pack_settings(self._settings[link]).to_bytes(_SETTINGS_BYTES, "little")
        self._call("configure", link, packed, _SETTINGS_BYTES)

    def _usage(self, plane: int, port: int, direction: Direction) -> LinkUsage:
        counts = (ctypes.c_uint64 * len(LinkUsage._fields))()
        self._call("usage", self._channel(plane, port, direction), counts)
        return LinkUsage(*counts)

    def _start_tapping(self) -> None:
        self._decoders = self._decoders or [
            TapDecoder(*key, ordered_sets=self.config.ordered_sets)
            for key in sorted(self._each_channel(), key=lambda key: self._channel(*key))
        ]
        self._call("start_tapping")

    def _set_channel(self, plane: int, port: int, direction: Direction, dark: bool, ber: float) -> None:
        self._call("set_channel", self._channel(plane, port, direction), dark, ber)

    def _reset_switch(self, unit: int) -> None:
        self._call("reset", unit, RESET_CYCLES)

    def _set_deaf(self, port: int, deaf: bool) -> None:
        if port in self._accelerators:
            self._accelerators[port].halt(deaf)
        for plane in range(self.planes):
            self._call("deafen", self._link(plane, port), deaf)


def _writable(path: Path) -> Path:
    if path.is_dir():
        raise InputError(f"cannot write waves to {path}: it is a folder")
    if not os.access(path.resolve().parent, os.W_OK) or not path.resolve().parent.is_dir():
        raise InputError(f"cannot write waves to {path}: its folder is missing or read-only")
    return path
