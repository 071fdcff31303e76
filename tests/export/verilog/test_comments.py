"""What a reader of the Verilog sees: docstrings, the meaning of ports, and the names of fields."""

import re

import pytest
from amaranth.hdl import Module
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.export.blocks import convert_block
from upn512.export.verilog import convert
from upn512.tools import find_tool, run_tool

Turn = data.StructLayout({"served": 5, "probe": 1, "queue": data.StructLayout({"port": 3, "cos": 2})})


class Request(wiring.Signature):
    """A request.

    Members
    -------
    valid
        There is one.
    """

    def __init__(self):
        super().__init__({"valid": Out(1)})


class Described(wiring.Component):
    """Picks a port.

    It takes one cycle.

    Members
    -------
    request
        From the scheduler.
    turn
        What the scheduler
        has decided.
    port, probed
        The answer.
    """

    request: In(Request())
    turn: In(Turn)
    port: Out(3)
    probed: Out(1)

    def elaborate(self, platform):
        m = Module()
        m.d.comb += self.probed.eq(self.turn.probe & self.turn.served[2])
        with m.If(self.request.valid):
            m.d.sync += self.port.eq(self.turn.queue.port)
        return m


def test_the_docstring_and_each_ports_meaning_become_comments():
    text = convert(Described(), "dut").sources()["upn_dut.v"]
    assert "// Picks a port.\n//\n// It takes one cycle.\nmodule upn_dut (" in text
    assert (
        "  // request: From the scheduler.\n  //   valid: There is one.\n  input  wire request_valid," in text
    )
    assert (
        "  // turn: What the scheduler has decided.\n"
        "  //   [4:0] served, [5] probe, [8:6] queue.port, [10:9] queue.cos\n"
        "  input  wire [10:0] turn,\n"
        "  // port, probed: The answer.\n"
        "  output reg  [2:0] port,\n"
        "  output wire probed\n"
    ) in text


def test_a_field_is_selected_by_its_name(compare):
    text = compare(Described).modules["upn_dut"].text
    assert "assign probed = turn[TURN_PROBE] & turn[TURN_SERVED + 2];" in text
    assert "port <= turn[TURN_QUEUE_PORT +: 3];" in text


@pytest.mark.parametrize(
    "text",
    ["verilator lint_off NOTHING", "synthesis translate_off", "a \\", "*/ é \x00 `undefined", "a\rwire b;"],
)
def test_a_docstring_stays_a_comment(text, compare, tmp_path):
    docstring = f"{text}\n\nMembers\n-------\nturn\n    {text}\n"
    design = compare(type("Odd", (Described,), {"__doc__": docstring}))
    script = "hierarchy -top upn_dut; proc; select -assert-count 1 t:$dff"
    run_tool([find_tool("yosys"), "-q", "-p", script, *design.write(tmp_path)])


def test_every_module_of_the_switch_says_what_it_is_for(tiny):
    modules = convert_block("switch", tiny).modules
    assert [name for name, module in modules.items() if not module.comment] == []
    bare = [
        name for name, m in modules.items() if m.ports and not re.search(r"^  // \w", m.text, re.MULTILINE)
    ]
    assert bare == []
