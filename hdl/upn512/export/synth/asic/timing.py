"""Runs OpenSTA on a circuit, and reads the slowest path into each block."""

import re
import shutil
from pathlib import Path

from upn512.protocol import RunError
from upn512.tools import cached, run_tool

from ..netlist import CriticalPath, distinct
from .circuit import MERGE, WIRE, Circuit
from .liberty import Cell
from .mapping import FANOUT

_SLEW_TABLE = 'lu_table_template(upn_slew) { variable_1 : input_net_transition; index_1("0, 1000"); }\n'
_NO_DELAY = """    timing() {{ related_pin : "{pin}"; timing_sense : positive_unate;
      cell_rise(upn_slew) {{ values("0, 0"); }} rise_transition(upn_slew) {{ values("0, 1000"); }}
      cell_fall(upn_slew) {{ values("0, 0"); }} fall_transition(upn_slew) {{ values("0, 1000"); }} }}
"""


class UntimedError(Exception):
    """Says why a circuit cannot be timed."""


def slowest_paths(circuit: Circuit, buffer: Cell) -> tuple[dict[str, CriticalPath], Path]:
    """The slowest path that ends in each block, and OpenSTA's report of them."""
    if not (sta := shutil.which("sta")):
        raise UntimedError("OpenSTA's `sta` is not on PATH (Debian and Ubuntu have it as `opensta`)")
    library = circuit.library
    blocks = sorted({gate.block for gate in circuit.gates if gate.block is not None})
    prefixes: dict[str | None, str] = {block: f"r{number}_" for number, block in enumerate(blocks)}
    prefixes[None] = "g"
    verilog = "".join(circuit.verilog([f"{prefixes[g.block]}{n}" for n, g in enumerate(circuit.gates)]))
    # The first file sets the units. With a period of 0, a path's slack is minus the period that it needs.
    others = [link for link, file in library.links.items() if file != buffer.file]
    script = [f"read_liberty {file}" for file in ("buffers.lib", *others)]
    script += ["read_verilog circuit.v", "link_design circuit", "create_clock -period 0 [get_ports clk]"]
    script.append("check_setup -loops")
    for block in blocks:
        script += [f"puts {{Block {block}}}", f"report_checks -digits 4 -to [get_cells {prefixes[block]}*]"]
    nanoseconds, femtofarads = library.files[buffer.file]
    ideal = _ideal_cells(max(buffer.inputs.values()) / femtofarads)

    def build(folder: Path) -> None:
        library.link(folder)
        text = (library.folder / buffer.file).read_text().rstrip().removesuffix("}")
        (folder / "buffers.lib").write_text(f"{text}{ideal}}}\n")
        (folder / "circuit.v").write_text(verilog)
        (folder / "timing.tcl").write_text("\n".join([*script, ""]))
        log = run_tool(
            [sta, "-no_init", "-no_splash", "-exit", "timing.tcl"], cwd=folder, log=folder / "sta.log"
        )
        if error := re.search(r"^Error.*", log, re.MULTILINE):  # its exit status is 0 all the same
            raise RunError(f"OpenSTA failed: {error[0]}")

    key = [run_tool([sta, "-version"]), library.folder.name, ideal, script, verilog]
    log = cached("timing", key, build) / "sta.log"
    opening, *reports = re.split(r"^Block .*\n", log.read_text(), flags=re.MULTILINE)
    if "combinational loop" in opening:
        raise UntimedError("logic runs through several copies of one block within a cycle")
    paths = {}
    for block, report in zip(blocks, reports, strict=True):
        found = [_path(circuit, text, nanoseconds) for text in report.split("Startpoint: ")[1:]]
        if found:
            paths[block] = max(found, key=lambda path: path.logic_ns or 0)
    if not paths:
        raise UntimedError("OpenSTA found no path between flip-flops")
    return paths, log


def _ideal_cells(unit: float) -> str:
    """The circuit's cells without delay, in Liberty. `unit` is the capacitance of a buffer's input."""

    def cell(name: str, inputs: str, load: float) -> str:
        pins = "".join(f"  pin({pin}) {{ direction : input; capacitance : {load:g}; }}\n" for pin in inputs)
        arcs = "".join(_NO_DELAY.format(pin=pin) for pin in inputs)
        output = f'  pin(Y) {{ direction : output; function : "{"|".join(inputs)}";\n{arcs}}}'
        return f"cell({name}) {{\n{pins}{output} }}\n"

    wires = (cell(f"{WIRE}{load}", "A", load * unit) for load in range(1, FANOUT + 1))
    return "".join([_SLEW_TABLE, cell(MERGE, "AB", 0), *wires])


def _path(circuit: Circuit, report: str, nanoseconds: float) -> CriticalPath:
    arrival = report.partition("data arrival time")[0]
    numbers = [int(number) for number in re.findall(r"[v^] (?:g|r\d+_)(\d+)/", arrival)]
    start, *gates, end = (circuit.gates[number] for number in numbers)
    logic = [gate for gate in gates if gate.block is None and not gate.cell.startswith((WIRE, MERGE))]
    slack = float(re.findall(r"(\S+) +slack", report)[0])
    return CriticalPath(
        start=start.name or "unnamed",
        end=end.name or "unnamed",
        through=distinct([gate.name for gate in logic]),
        levels=len(logic),
        logic_ns=round(-slack * nanoseconds, 4),
    )
