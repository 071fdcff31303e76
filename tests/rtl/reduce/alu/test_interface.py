"""The ALU's Verilog cycle by cycle: timing, mixed traffic, reset, ECC and unknown values."""

import pytest

from upn512.model import alu as model
from upn512.model.alu import Beat, Result
from upn512.numerics import random_tensor
from upn512.protocol import DType, Op, RunError
from upn512.tools import find_tool, run_tool, tool_env
from upn512.verif.arithmetic.bench import Cycle
from upn512.verif.arithmetic.traffic import beats_of, mixed_traffic


def spaced(beats, gap):
    return [cycle for beat in beats for cycle in [Cycle(beat), *[Cycle()] * (gap - 1)]]


def results(outputs):
    return [cycle.result for cycle in outputs if cycle.result]


def counting(*values):
    """INT32 Sum beats for word 1, tagged with their values."""
    return [
        Beat(1, value, Op.SUM, DType.INT32, first=rank == 0, final=rank == len(values) - 1, tag=value)
        for rank, value in enumerate(values)
    ]


def test_a_result_takes_exactly_the_latency(bench):
    outputs = bench.compare([Cycle(*counting(7))])
    assert [(number, cycle.result) for number, cycle in enumerate(outputs) if cycle.result] == [
        (bench.alu.latency, Result(address=1, data=7, tag=7))
    ]


def test_the_spacing_is_enough_and_no_more_than_needed(bench):
    spacing, drain = bench.alu.spacing, [Cycle()] * bench.alu.latency
    assert spacing <= 6
    assert results(bench.compare(spaced(counting(1, 2, 3), spacing))) == [Result(1, 6, 3)]
    assert results(bench.play(spaced(counting(1, 2, 3), spacing - 1) + drain)) != [Result(1, 6, 3)]


def test_types_and_operations_back_to_back_match_their_solo_runs(bench):
    jobs = [(DType.BF16, Op.SUM), (DType.INT32, Op.MAX), (DType.FP8E4M3, Op.MIN)]
    jobs += [(DType.FP8E5M2, Op.SUM), (DType.FP32, Op.SUM), (DType.FP16, Op.MAX)]
    runs = [
        beats_of(random_tensor((4, 8 // dtype.itemsize), dtype, address), dtype, op, address)
        for address, (dtype, op) in enumerate(jobs)
    ]
    solo = [results(bench.compare(spaced(beats, bench.alu.spacing)))[0] for beats in runs]
    assert (
        results(bench.compare([Cycle(beat) for beats in zip(*runs, strict=True) for beat in beats])) == solo
    )


def test_mixed_traffic_matches_the_model(bench):
    assert len(results(bench.compare(mixed_traffic(bench, 1, 3000)))) > 500


def test_mixed_traffic_with_ram_errors_matches_the_model(ecc_bench):
    outputs = ecc_bench.compare(mixed_traffic(ecc_bench, 2, 3000))
    assert sum(cycle.corrected for cycle in outputs) > 10
    assert sum(cycle.failed is not None for cycle in outputs) > 10


def test_one_flipped_bit_is_corrected_and_two_name_the_beat(ecc_bench):
    cycles = spaced(counting(1, 2, 3), ecc_bench.alu.spacing)
    single = ecc_bench.compare([cycle._replace(inject=1) for cycle in cycles])
    assert results(single) == [Result(1, 6, 3)]
    assert sum(cycle.corrected for cycle in single) == 2
    double = ecc_bench.compare([cycle._replace(inject=2) for cycle in cycles])
    assert [cycle.failed for cycle in double if cycle.failed is not None] == [2, 3]


@pytest.mark.parametrize("delay", range(model.LATENCY))
def test_reset_drops_a_beat_in_any_stage(bench, delay):
    cycles = [Cycle(*counting(7)), *[Cycle()] * delay]
    cycles[-1] = cycles[-1]._replace(reset=True)
    assert results(bench.compare(cycles)) == []


def test_the_comparison_notices_a_late_result(bench, monkeypatch):
    monkeypatch.setattr(model, "LATENCY", model.LATENCY - 1)
    with pytest.raises(RunError, match=f"cycle {model.LATENCY}: expected"):
        bench.compare([Cycle(*counting(7))])


@pytest.mark.parametrize("dtype", [DType.FP32, DType.FP8E4M3, DType.INT32])
def test_icarus_agrees_and_shows_no_unknown_bit(ecc_bench, tmp_path, dtype):
    """The first reduction leaves most units unused, and their bits still go under the check bits."""
    alu = ecc_bench.alu
    opening = beats_of(random_tensor((2, 8 // dtype.itemsize), dtype, 1), dtype, Op.SUM)
    traffic = [cycle._replace(inject=0) for cycle in mixed_traffic(ecc_bench, 3, 100)]
    cycles = [*spaced(opening, alu.spacing), *traffic, *[Cycle()] * alu.latency]
    records = ecc_bench.encode(cycles)
    (tmp_path / "in.hex").write_text("".join(record.tobytes()[::-1].hex() + "\n" for record in records))
    top = 8 * records.itemsize - 1
    (tmp_path / "bench.v").write_text(f"""
        module bench;
          reg [{top}:0] records [0:{len(records) - 1}];
          reg [{top}:0] now = {{8'd1, {top - 7}'d0}};
          reg clk = 0;
          wire [{alu.o.shape().size - 1}:0] o;
          wire corrected, failed;
          integer n;
          upn_alu alu (.clk(clk), .rst(now[{top - 7}]), .i(now[{alu.i.shape().size - 1}:0]), .o(o),
                       .ecc_inject(2'd0), .ecc_corrected(corrected), .ecc_failed(failed), .failed());
          initial begin
            $readmemh("in.hex", records);
            for (n = 0; n < {len(records)}; n = n + 1) begin
              #1 clk = 1;
              #1 clk = 0;
              now = records[n];
              $display("%b %b %h", {{corrected, failed}}, o[{alu.o.shape()["valid"].offset}], o[63:0]);
            end
          end
        endmodule
    """)
    sources, env = ecc_bench.design.write(tmp_path), tool_env("iverilog", "vvp")
    compile_ = [find_tool("iverilog"), "-g2005", "-DUPN_RAM_COLLISIONS", "-o", "bench", "bench.v", *sources]
    run_tool(compile_, cwd=tmp_path, env=env)
    shown = run_tool([find_tool("vvp"), "-n", "bench"], cwd=tmp_path, env=env).splitlines()
    expected = [cycle.result for cycle in ecc_bench.play(cycles)]
    assert shown == [f"00 {result is not None:d} {result.data if result else 0:016x}" for result in expected]
