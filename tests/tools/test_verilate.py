import ctypes

import pytest

from upn512.protocol import RunError
from upn512.tools import verilate_library

COUNTER = (
    "module counter(input clk, output reg [7:0] q); always @(posedge clk) q <= q + 8'd{step}; endmodule\n"
)
HARNESS = """
#include "Vcounter.h"
#include "cycles.h"
#if VM_TRACE
#include "verilated_fst_c.h"
#endif
extern "C" int count(const char* waves) {
    VerilatedContext context;
    context.traceEverOn(true);
    Vcounter model(&context);
    for (int edge = 0; edge < 2 * CYCLES; edge++) {
        model.clk = edge & 1;
        model.eval();
    }
#if VM_TRACE
    VerilatedFstC trace;
    model.trace(&trace, 9);
    trace.open(waves);
    trace.dump(0);
    trace.close();
#endif
    return model.q;
}
"""


def build(folder, verilog, **options):
    folder.mkdir()
    files = {"counter.v": verilog, "harness.cpp": HARNESS, "cycles.h": "#define CYCLES (2 + MORE)\n"}
    for name, text in files.items():
        (folder / name).write_text(text)
    return verilate_library(
        top="counter",
        verilog=[folder / "counter.v"],
        cpp=[folder / "harness.cpp", folder / "cycles.h"],
        cflags=["-DMORE=3"],
        **options,
    )


def test_two_models_of_one_name_run_in_one_process(tmp_path):
    plain = build(tmp_path / "a folder with spaces", COUNTER.format(step=3))
    traced = build(tmp_path / "traced", COUNTER.format(step=7), trace=True)
    libraries = [ctypes.CDLL(path, mode=ctypes.RTLD_LOCAL) for path in (plain, traced)]
    assert [library.count(bytes(tmp_path / "waves.fst")) for library in libraries] == [15, 35]
    assert (tmp_path / "waves.fst").stat().st_size > 0
    assert build(tmp_path / "moved", COUNTER.format(step=3)) == plain


def test_a_syntax_error_is_reported_with_its_place(tmp_path):
    with pytest.raises(RunError, match=r"counter\.v:1:\d+: syntax error"):
        build(tmp_path / "broken", "module counter(; endmodule\n")
