"""Synthesis of one small switch, and the reports."""

import json
from dataclasses import replace

import pytest
from amaranth.hdl import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from upn512.export.blocks import convert_block
from upn512.export.synth import Area, synthesise
from upn512.export.synth.floorplan import fix_block_rams
from upn512.export.synth.route import excess, route_options
from upn512.export.verilog import convert
from upn512.protocol import InputError
from upn512.rtl.common.ram import Ram

LIBERTY = """library(few) {
  cell(BUF) { area: 1; pin(A) { direction: input; } pin(Y) { direction: output; function: "A"; } }
  cell(INV) { area: 1; pin(A) { direction: input; } pin(Y) { direction: output; function: "A'"; } }
  cell(NAND) { area: 2; pin(A) { direction: input; } pin(B) { direction: input; }
    pin(Y) { direction: output; function: "(A*B)'"; } }
  cell(NOR) { area: 2; pin(A) { direction: input; } pin(B) { direction: input; }
    pin(Y) { direction: output; function: "(A+B)'"; } }
  cell(DFF) { area: 10; ff(IQ, IQN) { clocked_on: C; next_state: D; }
    pin(C) { direction: input; clock: true; } pin(D) { direction: input; }
    pin(Q) { direction: output; function: "IQ"; } }
}
"""


class Totals(wiring.Component):
    __module__ = "upn512.rtl"  # so that it has no values at power-up, like the real blocks

    address: In(9)
    value: In(16)
    odd: Out(1)

    def elaborate(self, platform):
        m = Module()
        m.submodules.deep = deep = Ram(16, 512)
        m.submodules.shallow = shallow = Ram(4, 16)
        for ram in (deep, shallow):
            m.d.comb += [*ram.write(self.address, self.value), *ram.read(self.address ^ 1)]
        total = Signal(16)
        m.d.sync += total.eq(total + deep.read_data)
        m.d.sync += self.odd.eq(total[-1] ^ shallow.read_data.xor())
        return m


def edited(design, module, old, new):
    assert old in design.modules[module].text
    changed = replace(design.modules[module], text=design.modules[module].text.replace(old, new))
    return replace(design, modules=design.modules | {module: changed})


@pytest.mark.matrix
def test_a_small_switch_has_no_latch_and_keeps_its_rams(tiny):
    design = convert_block("switch", tiny)
    result = synthesise(design, "ecp5", route=False, flatten=False)
    # Each engine has three sets of ranks for each slot. Here they are 2 x 2 bits, less than one LUT RAM.
    sets_of_ranks = tiny.ports * 3 * tiny.slots * tiny.ports
    assert (result.area.latches, result.area.ram_ffs, result.too_large) == (0, sets_of_ranks, None)
    assert result.blocks["port*.engine"].ram_ffs == sets_of_ranks
    for block in ("link", "frames", "contributions", "engine"):
        assert result.blocks[f"port*.{block}"].block_rams > 0


@pytest.mark.matrix
def test_the_floorplan_knows_the_names_of_a_real_switch(tiny):
    design = convert_block("switch", tiny)
    result = synthesise(design, "ecp5", route=False, flatten=False)
    modules = json.loads((result.folder / "netlist.json").read_text())["modules"]
    fix_block_rams(modules, design.top)
    port = modules[modules[design.top]["cells"]["port0"]["type"]]
    inner = {f"{name}.": modules.get(cell["type"], {}) for name, cell in port["cells"].items()}
    sites = {
        cell["attributes"]["BEL"]: prefix + name
        for prefix, module in {"": port, **inner}.items()
        for name, cell in module.get("cells", {}).items()
        if cell["type"] == "DP16KD"
    }
    assert len(sites) * tiny.ports == result.area.block_rams
    assert sites["X4/Y22/EBR0"].startswith("engine.alu.slice0.")
    assert sites["X4/Y46/EBR0"].startswith("engine.alu.slice1.")


def test_a_ram_turned_into_flip_flops_is_reported():
    design = convert(Totals(), "totals")
    design = edited(
        design, "upn_ram", "(* no_rw_check *)", '(* ram_style = DEPTH > 16 ? "block" : "logic" *)'
    )
    assert synthesise(design, "ecp5", route=False).area.ram_ffs == 4 * 16


def test_only_a_crowded_part_gets_the_other_placer():
    assert "--placer" not in route_options(Area(luts=16_000), 1)
    assert route_options(Area(luts=46_000, carries=7000, lut_rams=840), 1)[-2:] == ["--placer", "static"]


def test_a_latch_is_reported():
    design = edited(convert(Totals(), "totals"), "upn_totals", "always @(posedge clk)", "always @* if (clk)")
    assert synthesise(design, "asic").area.latches > 0


def test_ecp5_gives_area_by_block_a_clock_and_a_named_path():
    result = synthesise(convert(Totals(), "totals"), "ecp5")
    assert (result.blocks["deep"].block_rams, result.blocks["shallow"].lut_rams) == (1, 1)
    assert (result.area.ffs, result.area.carries) == (16 + 1 + 4, 8)
    assert result.area.eq == result.area.cells["LUT4"] + 2 * result.area.cells["CCU2C"]
    assert result.path.start == "deep.words" and result.path.end.startswith("total[")
    assert result.fmax_mhz == pytest.approx(1000 / (result.path.logic_ns + result.path.routing_ns), rel=0.02)


def test_xilinx_infers_both_kinds_of_ram():
    area = synthesise(convert(Totals(), "totals"), "xilinx").area
    assert (area.block_rams, area.lut_rams, area.ffs, area.ram_ffs) == (1, 1, 16 + 1 + 4, 0)


def test_a_liberty_file_gives_cell_area_and_leaves_the_rams_to_macros(tmp_path):
    (tmp_path / "odd; name.lib").write_text(LIBERTY)
    result = synthesise(convert(Totals(), "totals"), "asic", liberty=tmp_path / "odd; name.lib")
    sizes = {"BUF": 1, "INV": 1, "NAND": 2, "NOR": 2, "DFF": 10, "upn_ram": 0}
    assert (result.area.macros, result.area.ffs) == (2, 17)
    assert result.cell_area == sum(sizes[cell] * count for cell, count in result.area.cells.items())


@pytest.mark.parametrize("text", ["", "not a library", "library(empty) {}"])
def test_an_unusable_liberty_file_is_refused(text, tmp_path):
    (tmp_path / "bad.lib").write_text(text)
    with pytest.raises(InputError, match=r"bad\.lib"):
        synthesise(convert(Totals(), "totals"), "asic", liberty=tmp_path / "bad.lib")


def test_what_does_not_fit_the_part_is_named():
    assert excess(Area(luts=83_640, block_rams=208)) is None
    assert "209 block RAMs" in excess(Area(block_rams=209))
    assert "83,642 LUTs" in excess(Area(luts=83_640, carries=1))


@pytest.mark.netlist
def test_the_gate_netlist_passes_the_bench(tiny, generate, icarus):
    netlist = synthesise(convert_block("switch", tiny), "asic", flatten=False).folder / "netlist.v"
    output = icarus(generate("switch", tiny), "-g2005", "upn_ram.v", netlist, "-f", "bench/files.f")
    assert output.splitlines()[-1].startswith("PASS")
