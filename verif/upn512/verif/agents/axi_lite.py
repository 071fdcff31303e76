"""The agent of an AXI4-Lite slave. cocotbext-axi's master drives the pins."""

import logging
from collections import deque
from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

from cocotbext.axi import AxiLiteBus, AxiLiteMaster, AxiResp
from pyuvm import uvm_analysis_port

from upn512.protocol import InputError
from upn512.verif.kit.checks import Failure
from upn512.verif.kit.pins import Pin

from .agent import Agent, Driver, Item, Monitor, Sequence

ACCESS_CYCLES = 2000
"""No access of the switch takes longer, even a bind that waits for a largest reply."""
_FROM_SLAVE = ("awready", "wready", "bvalid", "arready", "rvalid")
_FROM_MASTER = ("awvalid", "wvalid", "bready", "arvalid", "rready")
_REQUIRED = (*_FROM_SLAVE, *_FROM_MASTER, "awaddr", "wdata", "araddr", "rdata")
_OPTIONAL = ("awprot", "wstrb", "bresp", "arprot", "rresp")


class Request(NamedTuple):
    """A write of the bytes `data`, or a read of that many bytes."""

    address: int
    data: bytes | int


class Transfer(NamedTuple):
    """One word written or read, as the pins showed it."""

    write: bool
    address: int
    data: int
    response: AxiResp
    strobe: int = 0
    during_write: bool = False
    """For a read: a write was in progress too, so the data may be from before or after it."""


class AxiLiteSequence(Sequence):
    """A sequence of accesses, each of which waits for its response."""

    async def access(self, address: int, data: bytes | int) -> Any:
        """Write `data`, or read that many bytes. The response has `resp` and, for a read, `data`."""
        await self.send(Request(address, data))
        return (await self.get_response()).payload


class _OneAccess(AxiLiteSequence):
    def __init__(self, request: Request) -> None:
        super().__init__("access")
        self._request = request

    async def body(self) -> None:
        self.response = await self.access(*self._request)


class AxiLiteDriver(Driver[Request]):
    """Starts each access at once, so that several may overlap, and puts its response when it ends."""

    agent: "AxiLiteAgent"

    def build_phase(self) -> None:
        self.master: Any = None
        self._open: list[Request] = []
        for name in _FROM_MASTER:
            self.agent.pins[name].drive(0)

    def sample(self) -> None:
        # The library would read the outputs while they are still unknown, so it starts after the first reset.
        if self.master is None:
            pins, name = self.agent.pins, self.get_full_name()
            for handshake in _FROM_SLAVE:
                pins[handshake].read()
            log = logging.getLogger(f"cocotb.{name}")
            log.setLevel(logging.WARNING)
            entity = SimpleNamespace(_name=name, _log=log, **{key: pin.handle for key, pin in pins.items()})
            clock = self.context.pins[self.context.clock].handle
            self.master = AxiLiteMaster(AxiLiteBus.from_entity(entity), clock)

    def accept(self, item: Item) -> None:
        assert isinstance(item.payload, Request), "an AXI4-Lite agent takes `Request`s"
        self._open.append(item.payload)
        self.beside(self._respond(item, item.payload))

    def enqueue(self, request: Request) -> None:
        self._open.append(request)
        self.beside(self._perform(request))

    async def _respond(self, item: Item, request: Request) -> None:
        response = Item(await self._perform(request))
        response.set_id_info(item)
        # An id is an address, which a later item could take if this one were freed.
        response.request = item
        self.seq_item_port.put_response(response)

    async def _perform(self, request: Request) -> Any:
        address, data = request
        await self.until(lambda: self.master, "the first cycle after reset")
        task = self.beside((self.master.read if isinstance(data, int) else self.master.write)(address, data))
        await self.until(task.done, f"the response to an access at {address:#x}", ACCESS_CYCLES)
        self._open.remove(request)
        return task.result()

    def queued(self) -> Iterable[str]:
        return (f"the master waits for the response at {request.address:#x}" for request in self._open)


class AxiLiteMonitor(Monitor):
    """Pairs each response with its request, and publishes a `Transfer`."""

    agent: "AxiLiteAgent"

    def restart(self) -> None:
        self._addresses: deque[int] = deque()
        self._words: deque[tuple[int, int]] = deque()
        self._reads: deque[tuple[int, int]] = deque()
        self._written = -1
        """The last cycle in which a write was in progress."""

    def sample(self) -> None:
        agent = self.agent
        master = agent.master
        if master is None or not master.write_if.idle():
            self._sample_writes(agent.pins)
        if master is None or not master.read_if.idle():
            self._sample_reads(agent.pins)

    def _sample_writes(self, pins: Mapping[str, Pin]) -> None:
        if self._addresses or self._words:
            self._written = self.cycle
        if pins["bvalid"].read() and pins["bready"].read():
            if not (self._addresses and self._words):
                raise Failure("a write response without a write")
            address, (data, strobe) = self._addresses.popleft(), self._words.popleft()
            self.agent.observed.write(Transfer(True, address, data, _response(pins, "bresp"), strobe))
        if pins["awvalid"].read() and pins["awready"].read():
            self._addresses.append(pins["awaddr"].read())
            self._written = self.cycle
        if pins["wvalid"].read() and pins["wready"].read():
            strobe = pins["wstrb"].read() if "wstrb" in pins else (1 << pins["wdata"].width // 8) - 1
            enabled = sum(0xFF << 8 * lane for lane in range(strobe.bit_length()) if strobe >> lane & 1)
            self._words.append((pins["wdata"].read(enabled), strobe))

    def _sample_reads(self, pins: Mapping[str, Pin]) -> None:
        if pins["rvalid"].read() and pins["rready"].read():
            if not self._reads:
                raise Failure("a read response without a read")
            address, began = self._reads.popleft()
            data, response = pins["rdata"].read(), _response(pins, "rresp")
            self.agent.observed.write(Transfer(False, address, data, response, 0, self._written >= began))
        if pins["arvalid"].read() and pins["arready"].read():
            self._reads.append((pins["araddr"].read(), self.cycle))


def _response(pins: Mapping[str, Pin], name: str) -> AxiResp:
    return AxiResp(pins[name].read()) if name in pins else AxiResp.OKAY


class AxiLiteAgent(Agent[Request]):
    """`observed` publishes each `Transfer`.

    Setting: `pins`, a prefix (by default `s_axil_`), or a mapping from AXI's signal names to the design's.
    """

    driver_type, monitor_type = AxiLiteDriver, AxiLiteMonitor
    driver: AxiLiteDriver

    def __init__(self, name: str, parent: Any) -> None:
        super().__init__(name, parent)
        self.observed = uvm_analysis_port("observed", self)

    def build_phase(self) -> None:
        super().build_phase()
        names, pins = self.setting("pins", "s_axil_"), self.context.pins
        if isinstance(names, str):
            present = [signal for signal in _OPTIONAL if pins.has(names + signal)]
            names = {signal: names + signal for signal in (*_REQUIRED, *present)}
        if missing := [signal for signal in _REQUIRED if signal not in names]:
            raise InputError(f"`pins` of {self.get_full_name()} lacks {', '.join(missing)}")
        if unknown := names.keys() - {*_REQUIRED, *_OPTIONAL}:
            raise InputError(f"AXI4-Lite has no signal {min(unknown)!r}")
        self.pins = {signal: pins[name] for signal, name in names.items()}
        if parts := [pin.name for pin in self.pins.values() if pin.width != len(pin.handle)]:
            raise InputError(f"AXI4-Lite needs whole signals, and {parts[0]} is part of one")

    @property
    def master(self) -> Any:
        """cocotbext-axi's `AxiLiteMaster`. None in a passive agent, and until the first reset has ended."""
        return self.driver.master if self.active() else None

    async def access(self, address: int, data: bytes | int) -> Any:
        """Write `data`, or read that many bytes. The response has `resp` and, for a read, `data`."""
        sequence = _OneAccess(Request(address, data))
        await self.run(sequence)
        return sequence.response
