"""Assertions stop both simulators under the macro, and cost nothing without it."""

import re

import pytest
from amaranth.hdl import Assert, Format, Module, Signal, signed
from amaranth.lib import enum, wiring
from amaranth.lib.wiring import In, Out

from upn512.export.verilog import convert
from upn512.protocol import RunError
from upn512.rtl.common.assertions import invariant
from upn512.tools import find_tool, run_tool, tool_env, verilator_link_flags

TEXT = 'a "quote", 100%d, \\n, `define // é ' + "long " * 30


class Phase(enum.Enum, shape=1):
    EVEN = 0
    ODDS = 1


class Checked(wiring.Component):
    i: In(4)
    o: Out(4)

    def __init__(self, checked=True):
        super().__init__()
        self.checked = checked

    def elaborate(self, platform):
        m = Module()
        below, phase = Signal(signed(5)), Signal(Phase)
        m.d.comb += [below.eq(self.i - 9), phase.eq(self.i[0])]
        m.d.sync += self.o.eq(self.i)
        if not self.checked:
            return m
        with m.Switch(self.i):
            with m.Case("1-0-"):
                pass
            with m.Case("1---"), m.If(self.i[0]):
                invariant(m, self.i[2], "{} is {:#x} or {:b}", self.i, self.i, self.i)
        invariant(m, self.i != 3, "{} {} " + TEXT, below, phase)
        m.d.comb += Assert(self.i != 6, Format("six at once"))
        m.d.comb += Assert(below + 9 == self.i)  # false for an instant whenever `i` changes
        return m


BENCH = """`timescale 1ns / 1ps
module bench;
  reg clk = 0, rst = 1; reg [3:0] i = 3, wanted; wire [3:0] o;
  upn_dut dut(.clk(clk), .rst(rst), .i(i), .o(o));
  initial begin
    if (!$value$plusargs("i=%d", wanted)) $stop;
    #1 clk = 1; #1 clk = 0; rst = 0; i = wanted; #1 clk = 1; #1 $display("survived"); $finish;
  end
endmodule
"""


def build(simulator, folder, *defines):
    sources = [*convert(Checked(), "dut").write(folder), folder / "bench.v"]
    sources[-1].write_text(BENCH)
    if simulator == "icarus":
        run_tool([find_tool("iverilog"), "-g2005", *defines, "-o", "bench", *sources], cwd=folder)
        return [find_tool("vvp"), folder / "bench"]
    options = ["--binary", "-MAKEFLAGS", "OPT_FAST=-O0 OPT_GLOBAL=-O0", *verilator_link_flags(), *defines]
    names = [path.name for path in sources]
    run_tool([find_tool("verilator"), *options, "-o", "bench", *names], cwd=folder, env=tool_env("verilator"))
    return [folder / "obj_dir" / "bench"]


@pytest.mark.parametrize("simulator", ["icarus", "verilator"])
def test_a_broken_assertion_stops_the_simulator_with_its_message(simulator, tmp_path):
    command = build(simulator, tmp_path, "-DUPN_ASSERTIONS")
    messages = {11: "11 is 0xb or 1011", 3: f"-6 ODDS {TEXT}", 6: "six at once"}
    for value in range(16):
        if value not in messages:
            assert "survived" in run_tool([*command, f"+i={value}"])
            continue
        with pytest.raises(RunError, match=f": {re.escape(messages[value])}"):
            run_tool([*command, f"+i={value}"], cwd=tmp_path)


def test_without_the_macro_the_module_is_as_if_it_had_none(tmp_path):
    assert "survived" in run_tool([*build("icarus", tmp_path), "+i=3"])
    with_them, without = (convert(Checked(c), "dut").modules["upn_dut"].text for c in (True, False))
    assert re.sub(r"\n\n`ifdef UPN_ASSERTIONS.*`endif", "", with_them, flags=re.DOTALL) == without
