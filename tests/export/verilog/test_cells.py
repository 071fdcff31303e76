"""Memories and foreign instances."""

import pytest
from amaranth.hdl import (
    Cat,
    ClockDomain,
    ClockSignal,
    Const,
    DomainRenamer,
    EnableInserter,
    Instance,
    Mux,
    Signal,
    signed,
)
from amaranth.lib.memory import Memory

from upn512.export.verilog import convert
from upn512.rtl.common.ram import Ram


@pytest.mark.parametrize("depth", [1, 4, 6])
@pytest.mark.parametrize("granularity", [None, 2])
def test_a_memory_with_every_kind_of_read_port(depth, granularity, block, compare):
    def fill(m, i, o):
        m.submodules.words = words = Memory(shape=4, depth=depth, init=[9, 0, 3][:depth])
        writers = [words.write_port(granularity=granularity) for _ in range(2)]
        readers = [
            words.read_port(domain="comb"),
            words.read_port(),
            words.read_port(transparent_for=writers[:1]),
            words.read_port(domain="line"),
        ]
        for number, port in enumerate(writers):
            m.d.comb += Cat(port.data, port.en, port.addr).eq(i[7 * number :])
        for number, port in enumerate(readers):
            m.d.comb += [port.addr.eq(i[3 * number :]), o.word_select(number, 4).eq(port.data)]
            if number:
                m.d.comb += port.en.eq(i[12 + number])

    compare(lambda: block(fill), ["sync", "line"], cycles=400)


def test_a_signed_rom_on_the_falling_edge(block, compare):
    def fill(m, i, o):
        m.domains.sync = ClockDomain(clk_edge="neg", local=True)
        m.submodules.rom = rom = Memory(
            shape=signed(5), depth=4, init=[-3, 7, -16], attrs={"ram_style": "block"}
        )
        port = rom.read_port()
        m.d.comb += [port.addr.eq(i), o.eq(port.data)]

    assert '(* ram_style = "block" *)' in compare(lambda: block(fill)).modules["upn_memory"].text


def test_the_ram_wrapper_follows_a_renamed_and_enabled_domain(block, compare):
    def delay(m, i, o):
        m.submodules.ram = ram = Ram(16, 2)
        at, age = Signal(reset_less=True), Signal(2, reset_less=True)
        m.d.sync += age.eq(Cat(1, age))
        m.d.comb += [*ram.write(at, i), *ram.read(~at), o.eq(Mux(age.all(), ram.read_data, 0))]
        m.d.sync += at.eq(~at)

    def fill(m, i, o):
        m.submodules.delay = DomainRenamer("line")(EnableInserter(i[0])(inner := block(delay)))
        m.d.comb += [inner.i.eq(i), o.eq(inner.o)]

    assert len(compare(lambda: block(fill), ["line"], cycles=100).rams()) == 1


TEXT = 'a "b" \\ `c'
FOREIGN = """
module vendor_add #(parameter STEP = 0, SHIFT = 0, WIDE = 0, NAME = "", parameter real GAIN = 0.0)
  (input clk, input [7:0] a, output reg [7:0] sum, output [3:0] low);
  always @(posedge clk) sum <= a + STEP;
  assign low = a[3:0];
  initial $display("%0d %0d %0h %0s %0.2f", STEP, SHIFT, WIDE, NAME, GAIN);
endmodule
module bench;
  reg clk = 0; wire [15:0] o;
  upn_dut dut(.clk(clk), .rst(1'b0), .i(16'h1234), .o(o));
  initial begin #1 clk = 1; #1 $display("%h", o); end
endmodule
"""


def test_a_foreign_instance_gets_its_parameters_and_drives_slices(block, icarus, tmp_path):
    def fill(m, i, o):
        parameters = {"STEP": -2, "SHIFT": Const(-3, signed(4)), "WIDE": 1 << 40, "NAME": TEXT, "GAIN": 1.5}
        m.submodules.adder = Instance(
            "vendor_add",
            *(("p", name, value) for name, value in parameters.items()),
            a_keep=1,
            i_clk=ClockSignal(),
            i_a=(i[:8] + i[8:])[:8],
            o_sum=Cat(o[12:], o[:4]),
            o_low=o[4:8],
        )
        m.d.comb += o[8:12].eq(0xA)

    design = convert(block(fill), "dut")
    assert list(design.modules) == ["upn_dut"] and "(* keep = 1 *)" in design.modules["upn_dut"].text
    (tmp_path / "bench.v").write_text(FOREIGN)
    output = icarus(tmp_path, "-g2005", *design.write(tmp_path), "bench.v")
    assert output.splitlines() == [f"-2 -3 10000000000 {TEXT} 1.50", "4a64"]
