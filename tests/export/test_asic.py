"""The ASIC flow: blocks that are mapped once, paths between them, and Liberty files."""

import gzip
import json
import re
import shutil
from pathlib import Path

import pytest
from amaranth.hdl import Cat, ClockDomain, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from upn512.export.synth import synthesise
from upn512.export.synth.asic import mapping
from upn512.export.synth.asic.liberty import read_library
from upn512.export.verilog import convert
from upn512.protocol import InputError
from upn512.rtl.common.ram import Ram
from upn512.rtl.common.structure import Bits, BlockType, Lookup, Structure, Table
from upn512.tools import find_tool, run_tool

OSU = Path("/usr/share/qflow/tech/osu018/osu018_stdcells.lib")
needs_osu = pytest.mark.skipif(
    not (OSU.exists() and shutil.which("sta")), reason="opensta and qflow-tech-osu018 are not installed"
)


class Block(wiring.Component):
    __module__ = "upn512.rtl"  # so that it has no values at power-up, like the real blocks

    i: In(8)
    o: Out(8)


class Register(Block):
    __module__ = Block.__module__

    def elaborate(self, platform):
        m = Module()
        m.d.sync += self.o.eq(self.i)
        return m


class Square(Block):
    def elaborate(self, platform):
        m = Module()
        m.d.comb += self.o.eq((self.i * self.i)[4:])
        return m


class Swap(Block):
    def elaborate(self, platform):
        m = Module()
        m.d.comb += self.o.eq(Cat(self.i[4:], self.i[:4]))
        return m


class Stored(Block):
    __module__ = Block.__module__

    def elaborate(self, platform):
        m = Module()
        m.submodules.first = first = Square()
        m.submodules.second = second = Square()
        m.submodules.store = store = Ram(40, 200)
        address = Signal(8)
        m.d.sync += address.eq(self.i)
        m.d.comb += [first.i.eq(store.read_data[32:]), second.i.eq(first.o), self.o.eq(store.read_data)]
        m.d.comb += [*store.read(address), *store.write(address, second.o << 32)]
        return m


class TwoClocks(Block):
    __module__ = Block.__module__

    line_clk: In(1)

    def elaborate(self, platform):
        m = Module()
        m.domains.line = line = ClockDomain(reset_less=True, local=True)
        taken, squared = Signal(8), Signal(8, reset_less=True)
        m.d.comb += [line.clk.eq(self.line_clk), self.o.eq(squared)]
        m.d.sync += taken.eq(self.i)
        m.d.line += squared.eq((taken * squared + 1)[4:])
        return m


REGISTER, SQUARE, SWAP = (BlockType(kind.__name__.lower(), kind) for kind in (Register, Square, Swap))


class Chain(Structure):
    """Blocks in a row, by name."""

    def __init__(self, **blocks):
        super().__init__({"i": In(8), "o": Out(8)})
        self.outputs["o"] = self.input("i")
        for name, kind in blocks.items():
            self.append(name, kind)

    def append(self, name, kind):
        block = self.add(name, kind)
        block["i"], self.outputs["o"] = self.outputs["o"], block["o"]
        return block


def timed(component):
    return synthesise(convert(component, "top"), "asic", liberty=OSU)


def broadcast(copies):
    top = Chain(source=REGISTER)
    for sink in top.add_each("sink", REGISTER, copies):
        sink["i"] = top.outputs["o"]
    return top


@needs_osu
def test_a_path_through_nested_blocks_takes_as_long_as_in_the_whole_netlist(tmp_path):
    inner = BlockType("inner", lambda: Chain(swap=SWAP, square=SQUARE))
    result = timed(Chain(source=REGISTER, first=inner, second=inner, sink=REGISTER))
    assert (result.path.start[:9], result.path.end[:7]) == ("source.o[", "sink.o[")
    assert {"first.square.o", "second.square.o"} <= set(result.path.through)
    assert result.block_paths["source"].logic_ns < result.block_paths["sink"].logic_ns / 4

    flatten = (
        f"read_liberty -lib {OSU}; read_verilog {result.folder}/netlist.v; hierarchy -top upn_top; flatten"
    )
    write = "splitnets; opt_clean -purge; write_verilog -noattr -simple-lhs whole.v"
    run_tool([find_tool("yosys"), "-p", f"{flatten}; {write}"], cwd=tmp_path)
    steps = [f"read_liberty {OSU}", "read_verilog whole.v", "link_design upn_top"]
    steps += ["create_clock -period 20 [get_ports clk]", "report_checks -digits 3"]
    (tmp_path / "whole.tcl").write_text("\n".join(steps) + "\n")
    slack = re.search(r"(\S+) +slack", run_tool(["sta", "-exit", "whole.tcl"], cwd=tmp_path))[1]
    assert 1000 / result.fmax_mhz == pytest.approx(20 - float(slack), rel=0.1)


@needs_osu
def test_one_slow_copy_among_many_sets_the_clock():
    top = broadcast(40)
    quick = timed(top)
    slow = top.add("slow", SQUARE)
    slow["i"], top.instances[23]["i"] = top.instances[5]["o"], slow["o"]
    result = timed(top)
    assert "slow.o" in result.path.through and result.path.end.startswith("sink*.")
    assert result.fmax_mhz < quick.fmax_mhz * 0.7


@needs_osu
def test_fan_out_costs_buffers_and_time_but_no_mapping(monkeypatch):
    few = timed(broadcast(2))
    mapped, real = [], mapping._yosys
    monkeypatch.setattr(mapping, "_yosys", lambda *given: mapped.extend(given[1]) or real(*given))
    many = timed(broadcast(1000))
    assert "upn_register" not in mapped
    assert many.blocks["sink*"].cell_area == 500 * few.blocks["sink*"].cell_area
    assert many.area.ffs == 8 * 1001
    # The smallest gates weigh over half a buffer, and a buffer drives ten buffers' worth.
    assert many.blocks["source"].gates - few.blocks["source"].gates > 8 * 1000 / 2 / 10
    assert many.path.levels >= few.path.levels + 2 and many.fmax_mhz < few.fmax_mhz * 0.8
    sizes = read_library([OSU]).cells
    assert many.cell_area == sum(sizes[cell].area * count for cell, count in many.area.cells.items())


@needs_osu
def test_a_lookup_is_a_multiplexer_on_the_path():
    top = Chain(chooser=REGISTER)
    entries = top.add_each("entry", REGISTER, 12)
    table = Table("choices", tuple(Bits(entry["o"], 0, 8) for entry in entries))
    for entry, sink in zip(entries, top.add_each("sink", REGISTER, 12), strict=True):
        entry["i"], sink["i"] = top.input("i"), Lookup(table, entry["o"])
    result = timed(top)
    assert result.path.start.startswith("entry*.o[") and "choices.value" in result.path.through
    assert result.blocks["choices"].gates % 12 == 0 and result.blocks["choices"].gates >= 12 * 8 * 6
    assert "upn_top" in json.loads((result.folder / "netlist.json").read_text())["modules"]


@needs_osu
def test_a_large_module_is_mapped_apart_and_a_rams_pins_end_paths(monkeypatch):
    monkeypatch.setattr(mapping, "_BLOCK_CHARACTERS", 0)
    result = timed(Stored())
    assert (result.path.start, result.path.end) == ("store.read_data", "store.write_data")
    assert {"first.o", "second.o"} <= set(result.path.through)
    assert result.blocks["first"] == result.blocks["second"] and result.blocks["first"].gates > 20
    assert (result.area.macros, result.area.ram_bits, result.area.ffs) == (1, 40 * 200, 8)


@needs_osu
def test_registers_on_another_clock_are_counted_and_timed():
    result = timed(TwoClocks())
    assert result.area.ffs == 16 and result.path.end.startswith("squared[")


@needs_osu
def test_logic_through_several_copies_of_a_block_gets_no_clock():
    result = timed(Chain(source=REGISTER, square0=SQUARE, square1=SQUARE, sink=REGISTER))
    assert result.fmax_mhz is None and "several copies" in result.untimed


@needs_osu
def test_without_opensta_the_area_is_the_same_and_the_reason_is_given(monkeypatch):
    with_it, which = timed(broadcast(40)), shutil.which
    monkeypatch.setattr(shutil, "which", lambda name, **more: None if name == "sta" else which(name, **more))
    result = timed(broadcast(40))
    assert (result.fmax_mhz, result.cell_area) == (None, with_it.cell_area)
    assert "opensta" in result.untimed and result.path.levels > 0


@needs_osu
def test_the_command_takes_a_library_in_several_files_saved_in_any_way(upn, tmp_path):
    text = OSU.read_text()
    head, middle = text.index("cell ("), text.index("cell (INVX1)")
    (tmp_path / "a b.lib.gz").write_bytes(gzip.compress(f"{text[:middle]}}}".encode("utf-8-sig")))
    rest = text[:head].replace("osu018_stdcells", "rest") + text[middle:]
    (tmp_path / "rest.lib").write_text(rest, newline="\r\n")
    files = ("--liberty", tmp_path / "a b.lib.gz", "--liberty", tmp_path / "rest.lib")
    report = upn("synth", "--target", "asic", "--block", "parser", "--ports", 2, *files, "--json").json
    assert 100 < report["fmax_mhz"] < 1000
    assert report["fmax_mhz"] == min(block["fmax_mhz"] for block in report["blocks"].values())
    assert report["cell_area"] == sum(block["cell_area"] for block in report["blocks"].values())
    assert report["ram_bits"] > 0 and "not timed" in report["notes"][0]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (gzip.compress(b"library(a) { cell(X) {} }", mtime=0)[:-9], "ended before"),
        (b"library(a) { cell(X) {", r"ends inside the group cell \(X\)"),
        (b"library(b) { cell(INV) {} }", r"INV is also in .*first\.lib"),
        (b"library(b) { cell(X) { area: wide; } }", "wide"),
    ],
)
def test_a_faulty_liberty_file_is_named(data, cause, tmp_path):
    (tmp_path / "first.lib").write_text("library(a) { cell(INV) { area: 1; } }")
    (tmp_path / "second.lib").write_bytes(data)
    with pytest.raises(InputError, match=rf"second\.lib: .*{cause}"):
        read_library([tmp_path / "first.lib", tmp_path / "second.lib"])
