"""An xPU's three AXI buses, driven by cocotbext-axi with random pauses, as the `Accelerator` of a driver."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from cocotbext.axi import AxiBus, AxiLiteBus, AxiLiteMaster, AxiSlave
from cocotbext.axi import axi_channels as channels

from upn512.host.interface.accelerator import Burst, Ended
from upn512.host.runtime.memory import Bytes
from upn512.protocol.commands import WORD
from upn512.protocol.xpu.access import ID_BITS, RESULT_BITS
from upn512.rtl.control.manager_port import AxiLite
from upn512.rtl.xpu.dma import master
from upn512.rtl.xpu.packer import slave
from upn512.verif.kit.part import Part

_INCREMENTING, _SLAVE_ERROR = 1, 2
_PAUSE_RATES = (0, 0, 0.1, 0.5)
_RUN_CYCLES = 150


class MappedMemory:
    """The target of the DMA's slave. Bytes outside every array fail, as do those in `broken`."""

    def __init__(self) -> None:
        self.arrays: dict[int, Bytes] = {}
        self.broken = range(0)

    def _find(self, address: int) -> Bytes:
        for start, array in self.arrays.items():
            if start <= address < start + len(array) and address not in self.broken:
                return array[address - start :]
        raise LookupError(address)

    async def read(self, address: int, length: int) -> bytes:
        return self._find(address)[:length].tobytes().ljust(length, b"\xa5")

    async def write(self, address: int, data: bytes) -> None:
        self._find(address)[: len(data)] = memoryview(data)


class XpuBuses(Part):
    """Holds the slave to AXI's rules for IDs, beats and responses, and calls back from `serve`."""

    def build_phase(self) -> None:
        self.memory = MappedMemory()
        self.on_interrupt: Callable[[], object] = lambda: None
        self.offered: Callable[[], object] = lambda: None
        self.pause_rates: Sequence[float] = _PAUSE_RATES
        """For each run of cycles, each channel draws one as its chance of a pause."""
        self._signature = wiring.Signature(
            {"s_axi": Out(slave()), "m_axi": In(master(self.config.width)), "s_axil": Out(AxiLite)}
        )
        self._registers: deque[Callable[[], Any]] = deque()
        self._ended: deque[Callable[[], object]] = deque()
        self._writes: deque[tuple[int, Ended]] = deque()
        self._reads: deque[tuple[int, int, Ended]] = deque()
        self._loaded: list[tuple[int, int]] = []
        self._started = self._accessing = False
        self._irq = 0
        self._held: Any = None
        for (bus, name), member, _ in self._pins():
            if member.flow.name == "In":
                self.context.pins[f"{bus}_{name}"].drive(0)

    def _pins(self) -> Iterator[tuple[tuple[str, str], Any, Any]]:
        flat = self._signature.flatten(self._signature.create())
        return (each for each in flat if len(each[0]) == 2)

    def _entity(self, bus: str) -> Any:
        log = logging.getLogger(f"cocotb.{self.get_full_name()}.{bus}")
        log.setLevel(logging.ERROR)
        pins = {
            name: self.context.pins[f"{bus}_{name}"].handle
            for (own, name), _, _ in self._pins()
            if own == bus
        }
        return SimpleNamespace(_name=f"{self.get_full_name()}.{bus}", _log=log, **pins)

    def _start(self) -> None:
        """The library starts after the first reset, since it would read unknown outputs before."""
        clock, pins = self.context.pins[self.context.clock].handle, self._entity("s_axi")
        self._master = AxiLiteMaster(AxiLiteBus.from_entity(self._entity("s_axil")), clock)
        memory = AxiSlave(AxiBus.from_entity(self._entity("m_axi")), clock, target=self.memory)
        self._aw = channels.AxiAWSource(channels.AxiAWBus.from_entity(pins), clock)
        self._w = channels.AxiWSource(channels.AxiWBus.from_entity(pins), clock)
        self._ar = channels.AxiARSource(channels.AxiARBus.from_entity(pins), clock)
        self._b = channels.AxiBSink(channels.AxiBBus.from_entity(pins), clock)
        self._r = channels.AxiRSink(channels.AxiRBus.from_entity(pins), clock)
        writes, reads = memory.write_if, memory.read_if
        self._memory_channels: dict[str | None, Any] = {
            **{name: getattr(writes, f"{name}_channel") for name in ("aw", "w", "b")},
            **{name: getattr(reads, f"{name}_channel") for name in ("ar", "r")},
        }
        self._channels = [*self._memory_channels.values(), self._aw, self._w, self._ar, self._b, self._r]
        self._rates = [0.0] * len(self._channels)
        self._started = True

    def sample(self) -> None:
        if not self._started:
            self._start()
        if self._registers and not self._accessing:
            self._accessing = True
            self.beside(self._access_registers())
        while not self._b.empty():
            self._take_write_response(self._b.recv_nowait())
        while not self._r.empty():
            self._take_read_beat(self._r.recv_nowait())
        self._irq = self.context.pins["irq"].read()

    def drive(self) -> None:
        if self.cycle % _RUN_CYCLES == 0:
            self._rates = [self.random.choice(self.pause_rates) for _ in self._channels]
        for channel, rate in zip(self._channels, self._rates, strict=True):
            if (paused := self.random.random() < rate or channel is self._held) != channel.pause:
                channel.pause = paused

    def hold(self, name: str | None) -> None:
        """Pause one channel of memory, such as "aw", until the next call. The others take all that comes."""
        self._held = self._memory_channels.get(name)
        for channel in self._memory_channels.values():
            channel.queue_occupancy_limit = -1

    def waits(self) -> Iterable[str]:
        if self._writes or self._reads:
            yield f"{len(self._writes)} stores and {len(self._reads)} loads wait for their answers"

    def _take_write_response(self, response: Any) -> None:
        number, then = self._writes.popleft()
        status, old = divmod(int(response.buser), 1 << RESULT_BITS)
        self.compare(
            "bid and bresp", (number, _SLAVE_ERROR * bool(status)), (int(response.bid), int(response.bresp))
        )
        self._ended.append(partial(then, status, old.to_bytes(WORD, "little")))

    def _take_read_beat(self, beat: Any) -> None:
        number, beats, then = self._reads[0]
        status = int(beat.ruser)
        self._loaded.append((status, int(beat.rdata)))
        expected = number, _SLAVE_ERROR * bool(status), len(self._loaded) == beats
        self.compare("rid, rresp and rlast", expected, (int(beat.rid), int(beat.rresp), bool(beat.rlast)))
        if len(self._loaded) == beats:
            words = b"".join(word.to_bytes(WORD, "little") for _, word in self._loaded)
            self._ended.append(partial(then, next((each for each, _ in self._loaded if each), 0), words))
            self._reads.popleft()
            self._loaded = []

    async def _access_registers(self) -> None:
        while self._registers:
            await self._registers.popleft()()
        self._accessing = False

    # The Accelerator

    def map(self, address: int, array: Bytes) -> None:
        self.memory.arrays[address] = array

    def unmap(self, address: int) -> None:
        del self.memory.arrays[address]

    def write(self, address: int, value: int, then: Ended | None = None) -> None:
        async def access() -> None:
            response = await self._master.write(address, value.to_bytes(4, "little"))
            if then is None:
                self.compare(f"the response to a write of {address:#x}", 0, int(response.resp))
            else:
                self._ended.append(partial(then, int(response.resp), b""))

        self._registers.append(access)

    def read(self, addresses: Sequence[int], then: Ended) -> None:
        async def access() -> None:
            responses = [await self._master.read(address, 4) for address in addresses]
            status = max(int(response.resp) for response in responses)
            self._ended.append(partial(then, status, b"".join(response.data for response in responses)))

        self._registers.append(access)

    def access(self, burst: Burst, then: Ended, *, size: int = 3, kind: int = _INCREMENTING) -> None:
        number = self.random.randrange(1 << ID_BITS)
        fields = {"id": number, "addr": burst.address, "len": burst.beats - 1, "size": size, "burst": kind}
        fields |= {"qos": burst.priority, "user": burst.user}
        if burst.data is None:
            self._reads.append((number, burst.beats, then))
            self._ar.send_nowait(
                channels.AxiARTransaction(**{f"ar{name}": each for name, each in fields.items()})
            )
            return
        self._writes.append((number, then))
        self._aw.send_nowait(
            channels.AxiAWTransaction(**{f"aw{name}": each for name, each in fields.items()})
        )
        for beat, strobes in enumerate(burst.strobes):
            word = int.from_bytes(burst.data[WORD * beat :][:WORD], "little")
            self._w.send_nowait(
                channels.AxiWTransaction(wdata=word, wstrb=strobes, wlast=beat == burst.beats - 1)
            )

    def serve(self) -> None:
        """Hand on the accesses that have ended, and the interrupt."""
        while self._ended:
            self._ended.popleft()()
        if self._irq:
            self.on_interrupt()
