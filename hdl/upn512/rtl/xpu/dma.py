"""The AXI4 master. It uses one ID, so memory answers in order."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from upn512.protocol.xpu.config import ADDRESS_BITS

from ..common.bitsets import RoundRobin
from ..common.fifo import Fifo
from .axi import INCREMENTING, axi4
from .layouts import Burst, reading, writing
from .parts import assign, copy, offer, stream_of, taken

_BOUNDARY_BITS = 11
"""No burst crosses a multiple of 2 KiB. So none crosses 4 KiB, or has over 256 beats."""
_OPEN_BURSTS = 16
_CLIENT_BITS = 2
_ORDER = data.StructLayout({"client": _CLIENT_BITS, "place": _BOUNDARY_BITS, "beats": 12, "narrow": 1})


def master(width: int) -> wiring.Signature:
    """The DMA's bus, as its memory sees it."""
    return axi4(address=ADDRESS_BITS, width=width, ids=1)


class Splitter(wiring.Component):
    """Cuts runs of beats into AXI bursts.

    Members
    -------
    i, client
        A run, and whose it is.
    o
        The bursts. `last` marks a run's last.
    """

    def __init__(self, width: int) -> None:
        self.size = exact_log2(width // 8)
        burst = {"address": ADDRESS_BITS, "len": 8, "size": 3, "client": _CLIENT_BITS, "last": 1}
        o = stream_of(data.StructLayout(burst))
        super().__init__({"i": In(stream_of(Burst)), "client": In(_CLIENT_BITS), "o": Out(o)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        run, client, busy = Signal(Burst), Signal(_CLIENT_BITS), Signal()
        free = offer(m, self.o)
        place = run.address[:_BOUNDARY_BITS]
        most = Mux(run.narrow, ~place[3:], ~place[self.size :])
        last = (run.beats - 1)[:12] <= most
        m.d.comb += self.i.ready.eq(~busy)
        with m.If(~busy):
            m.d.sync += [run.eq(self.i.payload), client.eq(self.client), busy.eq(self.i.valid)]
        with m.Elif(free):
            m.d.sync += assign(
                self.o.payload,
                address=run.address,
                len=Mux(last, run.beats - 1, most),
                size=Mux(run.narrow, 3, self.size),
                client=client,
                last=last,
            )
            m.d.sync += [self.o.valid.eq(1), busy.eq(~last), run.beats.eq(run.beats - most - 1)]
            m.d.sync += run.address.eq((run.address[_BOUNDARY_BITS:] + 1) << _BOUNDARY_BITS)
        return m


class Dma(wiring.Component):
    """Shares the master among its clients, which take turns by the run.

    Members
    -------
    m_axi
        The master.
    wide_read, wide_write
        The clients that move payloads, at the port's width.
    narrow_read, narrow_write
        The clients that move 64-bit words.
    failed
        A pulse for each read beat and write burst that failed.
    """

    def __init__(self, width: int, *, readers: int, writers: int) -> None:
        self.width = width
        super().__init__(
            {
                "m_axi": In(master(width)),
                "wide_read": In(reading(width)),
                "narrow_read": In(reading(64)).array(readers),
                "wide_write": In(writing(width)),
                "narrow_write": In(writing(64)).array(writers),
                "failed": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        axi = self.m_axi
        self._read(m, [self.wide_read, *self.narrow_read])
        self._write(m, [self.wide_write, *self.narrow_write])
        m.d.sync += self.failed.eq(
            (axi.rvalid & axi.rready & axi.rresp[1]) | (axi.bvalid & axi.bready & axi.bresp[1])
        )
        return m

    def _address(self, m: Module, channel: str, clients: list[Any], depth: int) -> tuple[Splitter, Fifo]:
        """Drive an address channel. Returns its splitter, and the runs in their order."""
        m.submodules[f"{channel}_splitter"] = splitter = Splitter(self.width)
        m.submodules[f"{channel}_order"] = order = Fifo(_ORDER, depth)
        requests = Cat(client.burst.valid for client in clients)
        # The last client keeps the turn while nobody asks, which saves its loads a cycle.
        turn, owner = (
            RoundRobin(m, requests, f"{channel}_turn"),
            Signal(range(len(clients)), name=f"{channel}_owner"),
        )
        free, asks = splitter.i.ready & order.i.ready, requests.bit_select(owner, 1)
        with m.If(free | ~asks):
            m.d.sync += owner.eq(Mux(requests.any(), turn.choice, len(clients) - 1))
        turn.served(turn.choice, (free | ~asks) & requests.any())
        run = splitter.i.payload
        m.d.comb += [
            splitter.i.valid.eq(asks & free),
            splitter.client.eq(owner),
            order.i.valid.eq(asks & free),
        ]
        m.d.comb += run.eq(clients[0].burst.payload)
        for number, client in enumerate(clients):
            with m.If(owner == number):
                m.d.comb += [run.eq(client.burst.payload), client.burst.ready.eq(free)]
        m.d.comb += assign(
            order.i.payload, client=owner, place=run.address, beats=run.beats, narrow=run.narrow
        )
        burst = splitter.o.payload
        pins = {"addr": burst.address, "len": burst.len, "size": burst.size, "burst": INCREMENTING}
        m.d.comb += [getattr(self.m_axi, channel + name).eq(value) for name, value in pins.items()]
        return splitter, order

    def _follow(self, m: Module, order: Fifo, step: Any, name: str) -> tuple[Any, Any, Any]:
        """Follow the runs beat by beat. Returns the present one, whether there is one, and if it ends."""
        run, active, last = Signal(_ORDER, name=name), Signal(name=f"{name}_on"), Signal(name=f"{name}_ends")
        with m.If(~active | (step & last)):
            m.d.comb += order.o.ready.eq(1)
            m.d.sync += active.eq(order.o.valid)
            with m.If(order.o.valid):
                m.d.sync += [run.eq(order.o.payload), last.eq(order.o.payload.beats == 1)]
        with m.Elif(step):
            m.d.sync += [run.beats.eq(run.beats - 1), last.eq(run.beats == 2)]
            m.d.sync += run.place.eq(run.place + Mux(run.narrow, 8, self.width // 8))
        return run, active, last

    def _lane(self, run: Any) -> Any:
        return run.place[3 : exact_log2(self.width // 8)]

    def _read(self, m: Module, clients: list[Any]) -> None:
        axi = self.m_axi
        splitter, order = self._address(m, "ar", clients, _OPEN_BURSTS)
        m.d.comb += [axi.arvalid.eq(splitter.o.valid), splitter.o.ready.eq(axi.arready)]
        run, active, last = self._follow(m, order, axi.rvalid & axi.rready, "reading")
        layout = {"data": self.width, "error": 1, "last": 1, "clients": len(clients)}
        m.submodules.read_beats = beats = Fifo(data.StructLayout(layout), 4)
        m.d.comb += [axi.rready.eq(active & beats.i.ready), beats.i.valid.eq(active & axi.rvalid)]
        m.d.comb += assign(
            beats.i.payload, data=axi.rdata, error=axi.rresp[1], last=last, clients=1 << run.client
        )
        if self.width > 64:
            m.d.comb += beats.i.payload.data[:64].eq(axi.rdata.word_select(self._lane(run), 64))
        beat = beats.o.payload
        m.d.comb += beats.o.ready.eq((beat.clients & Cat(client.beat.ready for client in clients)).any())
        for client, owns in zip(clients, beat.clients, strict=True):
            m.d.comb += [client.beat.valid.eq(beats.o.valid & owns), *copy(client.beat.payload, beat)]

    def _write(self, m: Module, clients: list[Any]) -> None:
        axi = self.m_axi
        splitter, order = self._address(m, "aw", clients, 4)
        m.submodules.unanswered = unanswered = Fifo(_CLIENT_BITS + 1, 2 * _OPEN_BURSTS)
        burst = splitter.o
        m.d.comb += [
            axi.awvalid.eq(burst.valid & unanswered.i.ready),
            burst.ready.eq(axi.awready & unanswered.i.ready),
            unanswered.i.valid.eq(taken(burst)),
            unanswered.i.payload.eq(Cat(burst.payload.client, burst.payload.last)),
        ]

        step = Signal()
        run, active, last = self._follow(m, order, step, "writing")
        free = ~axi.wvalid | axi.wready
        size = exact_log2(self.width // 8)
        at_boundary = run.place[size:].all() & (~run.narrow | self._lane(run).all())
        with m.If(free):
            m.d.sync += [axi.wvalid.eq(step), axi.wlast.eq(last | at_boundary)]
        for number, client in enumerate(clients):
            words, strobes = client.beat.payload.data, client.beat.payload.strobes
            if number and self.width > 64:
                words, strobes = Value.cast(words).replicate(self.width // 64), strobes << 8 * self._lane(run)
            with m.If(free & (run.client == number)):
                m.d.comb += [client.beat.ready.eq(active), step.eq(active & client.beat.valid)]
                m.d.sync += [axi.wdata.eq(words), axi.wstrb.eq(strobes)]

        answered, earlier_error = axi.bvalid & axi.bready, Signal()
        owner, ends = unanswered.o.payload[:_CLIENT_BITS], unanswered.o.payload[_CLIENT_BITS]
        m.d.comb += [axi.bready.eq(unanswered.o.valid), unanswered.o.ready.eq(axi.bvalid)]
        with m.If(answered):
            m.d.sync += earlier_error.eq(~ends & (earlier_error | axi.bresp[1]))
        for number, client in enumerate(clients):
            m.d.sync += client.done.eq(answered & ends & (owner == number))
            m.d.sync += client.error.eq(earlier_error | axi.bresp[1])
