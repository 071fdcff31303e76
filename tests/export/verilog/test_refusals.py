"""What the writer will not print, it refuses by name."""

import pytest
from amaranth.hdl import (
    Assume,
    Cat,
    ClockDomain,
    Cover,
    Instance,
    IOBufferInstance,
    IOPort,
    Module,
    Print,
    ResetSignal,
    Signal,
)
from amaranth.hdl._ast import AnyConst, Initial
from amaranth.lib import cdc
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from upn512.export.verilog import DesignError, convert
from upn512.rtl.common.structure import BlockType, Structure

pytestmark = pytest.mark.filterwarnings("ignore::amaranth.hdl.UnusedElaboratable")

REFUSED = {}


def refused(cause):
    return lambda fill: REFUSED.setdefault(fill.__name__, (fill, cause))


@refused(r"dut: a combinational loop runs through (a -> b -> a|b -> a -> b)")
def loop(m, i, o):
    a = Signal(4)
    b = Signal(4)
    m.d.comb += [a.eq(b + i), b.eq(a), o.eq(a)]


@refused("loop runs through o")
def loop_through_a_condition(m, i, o):
    with m.If(o[3]):
        m.d.comb += o.eq(i)


@refused("loop runs through")
def loop_through_a_submodule(m, i, o):
    m.submodules.inner = inner = Module()
    back = Signal(16)
    inner.d.comb += back.eq(~o)
    m.d.comb += o.eq(back & i)


@refused("loop runs through")
def loop_through_a_memory(m, i, o):
    m.submodules.words = words = Memory(shape=2, depth=4, init=[1, 2])
    port = words.read_port(domain="comb")
    m.d.comb += [port.addr.eq(port.data), o.eq(port.data)]


@refused("loop runs through")
def register_that_resets_itself_at_once(m, i, o):
    m.domains.own = domain = ClockDomain(async_reset=True, local=True)
    m.d.comb += [domain.clk.eq(i[0]), domain.rst.eq(o[3])]
    m.d.own += o.eq(o + 1)


@refused("o is driven by both dut and dut.other")
def two_drivers(m, i, o):
    m.submodules.other = other = Module()
    m.d.comb += o.eq(0)
    other.d.comb += o.eq(1)


@refused("i is driven by both its parent and dut")
def driven_input(m, i, o):
    m.d.comb += i.eq(0)


@refused("o is driven by both cell and")
def instance_and_logic(m, i, o):
    m.submodules.cell = Instance("vendor", o_q=o[:2])
    m.d.comb += o[1].eq(0)


@refused("dut.inner: nothing drives the clock of the domain sync")
def local_domain_without_a_clock(m, i, o):
    m.submodules.inner = inner = Module()
    inner.domains.sync = ClockDomain(clk_edge="neg", local=True)
    inner.d.sync += o.eq(i)


@refused("the domain bare is reset-less")
def reset_of_a_reset_less_domain(m, i, o):
    m.domains.bare = ClockDomain(reset_less=True, local=True)
    m.d.comb += o.eq(ResetSignal("bare"))


@refused("the domain sync must have a rising edge")
def synchroniser_on_a_falling_edge(m, i, o):
    m.domains.sync = ClockDomain(clk_edge="neg", local=True)
    m.submodules.reset = cdc.AsyncFFSynchronizer(i[0], Signal())


@refused("Print has no Verilog form")
def printing(m, i, o):
    with m.If(i):
        m.d.sync += Print(i)


@refused("Assume has no")
def assuming(m, i, o):
    m.d.comb += Assume(i)


@refused("Cover has no")
def covering(m, i, o):
    m.d.comb += Cover(i)


@refused("AnyConst has no")
def any_constant(m, i, o):
    m.d.comb += o.eq(AnyConst(4))


@refused("Initial has no")
def first_cycle(m, i, o):
    m.d.comb += o.eq(Initial())


@refused(r"signed division \(//\) has no")
def signed_division(m, i, o):
    m.d.comb += o.eq(i.as_signed() // 3)


@refused("IOBufferInstance has no")
def pad(m, i, o):
    m.submodules.pad = IOBufferInstance(IOPort(16, name="pad"), i=o)


@refused("the IOPort at port pad of vendor")
def bidirectional_port(m, i, o):
    m.submodules.cell = Instance("vendor", io_pad=IOPort(1, name="pad"))


@refused("the module name 'a b; c'")
def foreign_name(m, i, o):
    m.submodules.cell = Instance("a b; c", o_q=o)


@refused("the foreign module upn_dut has the name of a generated one")
def foreign_twin(m, i, o):
    m.submodules.cell = Instance("upn_dut", o_q=o)


@pytest.mark.parametrize("case", REFUSED)
def test_it_is_refused_by_name(case, block):
    fill, cause = REFUSED[case]
    with pytest.raises(DesignError, match=cause):
        convert(block(fill), "dut")


@pytest.mark.parametrize("domain", ["comb", "sync"])
def test_a_ring_of_a_structures_blocks_needs_a_register(domain, block):
    def fill(m, i, o):
        m.d[domain] += o.eq(i + 1)

    ring = Structure({"i": In(1), "o": Out(16)})
    first, second = ring.add_each("stage", BlockType("stage", lambda: block(fill)), 2)
    first["i"], second["i"], ring.outputs["o"] = second["o"], first["o"], first["o"]
    if domain == "sync":
        assert list(convert(ring, "ring").modules) == ["upn_stage", "upn_ring"]
        return
    with pytest.raises(DesignError, match=r"ring: a combinational loop runs through stage\d_o -> stage\d_o"):
        convert(ring, "ring")


def test_a_bit_may_follow_its_neighbour(block, compare):
    def fill(m, i, o):
        m.d.comb += o.eq(Cat(i[0], o[:-1] ^ i[1:]))

    compare(lambda: block(fill), waived=["UNOPTFLAT"])
