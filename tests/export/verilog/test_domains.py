"""Clock domains, and the library's parts that cross them."""

import pytest
from amaranth.hdl import (
    Cat,
    ClockDomain,
    ClockSignal,
    DomainRenamer,
    EnableInserter,
    Module,
    ResetInserter,
    ResetSignal,
    Signal,
)
from amaranth.lib import cdc, fifo
from amaranth.lib.wiring import In, Out

from upn512.rtl.common.structure import BlockType, Structure


def accumulate(m, i, o, domain="sync"):
    total = Signal(len(o), init=5)
    m.d[domain] += total.eq(total + i + 1)
    m.d.comb += o.eq(total)


@pytest.mark.parametrize("name", ["sync", "line"])
@pytest.mark.parametrize("edge", ["pos", "neg"])
@pytest.mark.parametrize("async_reset", [False, True])
def test_a_domain_of_the_top_keeps_its_edge_and_its_kind_of_reset(name, edge, async_reset, block, compare):
    def fill(m, i, o):
        m.domains += ClockDomain(name, clk_edge=edge, async_reset=async_reset, local=True)
        m.submodules.inner = inner = Module()
        accumulate(m, i, o[:8], name)
        accumulate(inner, ~i, shown := Signal(8), name)
        m.d.comb += o[8:].eq(shown)

    design = compare(lambda: block(fill), [name], cycles=200)
    assert design.modules[design.top].clocks == (() if name == "sync" else ("line_clk", "line_rst"))


@pytest.mark.parametrize("options", [{"clk_edge": "neg"}, {"async_reset": True}, {"reset_less": True}])
def test_a_local_sync_domain_is_not_the_one_on_the_pins(options, block, compare):
    def inner(m, i, o):
        m.domains.sync = domain = ClockDomain(local=True, **options)
        m.d.comb += domain.clk.eq(ClockSignal("line"))
        if domain.rst is not None:
            m.d.comb += domain.rst.eq(ResetSignal("line"))
        accumulate(m, i, o)

    def fill(m, i, o):
        m.submodules.inner = child = block(inner)
        m.d.comb += [child.i.eq(i), o[8:].eq(child.o)]
        accumulate(m, i, o[:8], "line")

    compare(lambda: block(fill), ["line"], cycles=300)


def test_a_divided_clock_and_a_signal_with_bits_in_three_domains(block, compare):
    def fill(m, i, o):
        m.domains.slow = slow = ClockDomain(local=True)
        m.d.sync += [slow.clk.eq(~slow.clk), o[:4].eq(i)]
        m.d.slow += o[4:8].eq(o[4:8] + i)
        m.d.line += o[8:12].eq(o[:4])
        m.d.comb += o[12:].eq(Cat(ClockSignal("slow"), ResetSignal("line"), ClockSignal()))

    compare(lambda: block(fill), ["sync", "line"], cycles=200)


def test_renamers_and_inserters(block, compare):
    def fill(m, i, o):
        moved, cleared = block(accumulate), block(accumulate)
        m.submodules.moved = DomainRenamer("line")(EnableInserter(i[0])(moved))
        m.submodules.cleared = ResetInserter(i[1] & i[2])(cleared)
        m.d.comb += [moved.i.eq(i), cleared.i.eq(i), o.eq(Cat(moved.o[:8], cleared.o))]

    compare(lambda: block(fill), ["sync", "line"], cycles=200)


def test_a_structure_passes_other_domains_to_its_blocks(block, compare):
    class Chain(Structure):
        def __init__(self):
            super().__init__({"i": In(16), "o": Out(16)})
            first = self.add("first", BlockType("core", lambda: block(accumulate)))
            line = BlockType("line", lambda: block(lambda m, i, o: accumulate(m, i, o, "line")))
            second = self.add("second", line)
            first["i"], second["i"], self.outputs["o"] = self.input("i"), first["o"], second["o"]

    compare(Chain, ["sync", "line"], cycles=200)


def test_the_synchronisers(block, compare):
    def fill(m, i, o):
        m.domains.quiet = ClockDomain(local=True)
        m.d.comb += ClockSignal("quiet").eq(ClockSignal("line"))
        m.submodules.level = cdc.FFSynchronizer(i[:3], level := Signal(3), o_domain="line", init=5)
        m.submodules.alarm = cdc.AsyncFFSynchronizer(i[3:6].any(), alarm := Signal(), async_edge="neg")
        m.submodules.reset = cdc.ResetSynchronizer(i[6:11].all(), domain="quiet")
        m.submodules.pulse = pulse = cdc.PulseSynchronizer("sync", "line")
        m.d.comb += [pulse.i.eq(i[11]), o[:5].eq(Cat(level, alarm, pulse.o))]
        accumulate(m, i, o[5:], "quiet")

    design = compare(lambda: block(fill), ["sync", "line"], cycles=400)
    assert {"upn_ff_synchronizer", "upn_reset_synchronizer"} < design.modules.keys()


@pytest.mark.parametrize(
    ("kind", "depth"),
    [(fifo.SyncFIFO, 5), (fifo.SyncFIFOBuffered, 4), (fifo.AsyncFIFO, 4), (fifo.AsyncFIFOBuffered, 5)],
)
def test_the_fifos(kind, depth, block, compare):
    crossing = {"w_domain": "sync", "r_domain": "line"} if "Async" in kind.__name__ else {}

    def fill(m, i, o):
        m.submodules.queue = queue = kind(width=7, depth=depth, **crossing)
        m.d.comb += Cat(queue.w_data, queue.w_en, queue.r_en).eq(i)
        m.d.comb += o.eq(Cat(queue.r_data, queue.r_rdy, queue.w_rdy, queue.r_level, queue.w_level))

    compare(lambda: block(fill), crossing.values() or ["sync"], cycles=600)
