"""Maps a design's blocks to cells with Yosys, each once and each cached by its own text."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from upn512.export.verilog import Design
from upn512.protocol import InputError, RunError
from upn512.tools import cached, find_tool, run_tool, tool_env, tool_identity

from ..netlist import Netlist
from .liberty import Cell, Library

FANOUT = 10
"""The most gates on a net within a block. Between blocks, the most load on a net, in buffer inputs."""
_BLOCK_CHARACTERS = 50_000
"""A module with more Verilog than this is mapped apart, since Yosys slows more than in proportion."""
_JSON_CHARACTERS = 2_000_000
"""Structures with more Verilog than this are left out of `netlist.json`, where each bit takes a number."""

# Yosys's `synth` without the passes that it repeats on single gates, and with faster adders.
_TO_GATES = (
    "proc; flatten; opt_expr; opt_clean; opt -fast -nodffe -nosdff; wreduce; peepopt; alumacc; opt -fast",
    "memory; opt_expr -fine -mux_bool; techmap -map +/techmap.v -map +/choices/sklansky.v",
    "opt_expr; opt_merge; opt_dff; opt_clean",
)
# Balance for depth, map, then buffer and size.
_ABC = "strash; &get -n; &sopb -C 16 -R 1; &st; &sopb -C 16 -R 1; &st; &put; map -G 400"
_ABC_BUFFERS = f"topo; buffer -p -N {FANOUT}; upsize; dnsize"
_PROBE = "module probe(input c, a, b, output reg q); always @(posedge c) q <= a ^ b; endmodule\n"


class Mapper:
    """Maps to a library, or without one to Yosys's generic gates."""

    def __init__(self, design: Design, library: Library | None) -> None:
        self.design, self.library = design, library
        self.netlists: dict[str, Netlist] = {}
        """The blocks that are mapped so far."""
        self.folders: dict[str, Path] = {}
        self._modules: dict[str, Any] = {}
        self._apart: set[str] = set()
        sizes: dict[str, int] = {}
        for name, module in design.modules.items():
            inside = (child for _, child in module.instances if child not in self._apart)
            sizes[name] = len(module.text) + sum(sizes[child] for child in inside)
            if sizes[name] > _BLOCK_CHARACTERS and module.ports:
                self._apart.add(name)

    def flip_flop(self, library: Library) -> Cell:
        """Map a flip-flop and a gate, so that an unusable library is refused before the real work."""
        try:
            folder = self._map("probe", {"probe": _PROBE}, {})
        except RunError as error:
            cause = re.search(r"ERROR: (.*)", str(error))
            raise InputError(f"Yosys cannot map to it: {cause[1] if cause else error}") from error
        used = json.loads((folder / "netlist.json").read_text())["modules"]["probe"]["cells"].values()
        cells = (library.cells.get(cell["type"]) for cell in used)
        if not (found := next((cell for cell in cells if cell and cell.clock), None)):
            raise InputError("it has no flip-flop that Yosys can use")
        return found

    def map(self, name: str) -> None:
        """Map a block, and the blocks inside it that are mapped apart."""
        if name in self.netlists:
            return
        modules = self.design.modules
        inlined: dict[str, str] = {}
        outlines: dict[str, str] = {}
        pending = [name]
        while pending:
            inner = pending.pop()
            inlined[inner] = f"module {inner}{modules[inner].text}"
            children = dict.fromkeys(child for _, child in modules[inner].instances)
            pending += [child for child in children if child not in self._apart]
            outlines |= {child: self._outline(child) for child in children if child in self._apart}
            if modules[inner].rams:
                outlines[self.design.ram] = f"module {self.design.ram}{modules[self.design.ram].text}"
        self.folders[name] = self._map(name, inlined, outlines)
        mapped = json.loads((self.folders[name] / "netlist.json").read_text())["modules"]
        self._modules = mapped | self._modules | {name: mapped[name]}
        self.netlists[name] = Netlist(self.design, mapped, name)
        for child in self.netlists[name].apart.values():
            self.map(child)

    def gather(self) -> Path:
        """A folder with the whole netlist: the mapped blocks, and the structures as they were written."""
        structures = {n: f"module {n}{m.text}" for n, m in self.design.modules.items() if m.structural}
        folders = self.folders

        def build(folder: Path) -> None:
            logs, netlists = (
                [(block / file).read_text() for block in folders.values()]
                for file in ("yosys.log", "netlist.v")
            )
            (folder / "yosys.log").write_text("".join(logs))
            (folder / "netlist.v").write_text("".join([*netlists, *structures.values()]))
            modules = {}
            if 0 < sum(map(len, structures.values())) <= _JSON_CHARACTERS:
                outlines = {name: self._outline(name) for name in folders}
                _yosys(folder, structures, outlines, [f"hierarchy -top {self.design.top}", "proc; opt_clean"])
                modules = json.loads((folder / "netlist.json").read_text())["modules"]
            for name in folders.keys() - {self.design.top}:
                self._modules[name]["attributes"].pop("top", None)
            (folder / "netlist.json").write_text(json.dumps({"modules": modules | self._modules}))

        return cached("synthesis", [Path(__file__), [f.name for f in folders.values()], structures], build)

    def _outline(self, name: str) -> str:
        """A module with its ports alone, so that a change inside it leaves its parent's mapping cached."""
        ports = self.design.modules[name].text.partition("\n);")[0]
        return f"module {name}{ports}\n);\nendmodule\n"

    def _map(self, name: str, modules: Mapping[str, str], outlines: Mapping[str, str]) -> Path:
        library, files = self.library, {}
        script = [f"hierarchy -check -top {name}", *_TO_GATES]
        if library:
            liberty = " ".join(f"-liberty {file}" for file in library.links)
            script = [f"read_liberty -lib -ignore_miss_func {file}" for file in library.links] + script
            script.append(f"dfflibmap {liberty}")
            if buffer := library.buffer:
                load = FANOUT * max(buffer.inputs.values())
                files["abc.constr"] = f"set_driving_cell {buffer.name}\nset_load {load:g}\n"
                files["abc.script"] = f"{_ABC}; {_ABC_BUFFERS}\n"
                liberty += " -constr abc.constr -script abc.script"
                # ABC would take them wherever a block has slack, which a path into the next block needs.
                liberty += "".join(f" -dont_use {cell}" for cell in library.delay_cells)
            script.append(f"abc {liberty}")
        else:
            script.append("abc")
        script += ["opt_clean", "hierarchy -check -purge_lib", "check -noinit -assert"]
        verilog = ["design -save mapped", "splitnets", "opt_clean -purge", "write_verilog -noattr netlist.v"]
        script += [*verilog, "design -load mapped"]

        def build(folder: Path) -> None:
            if library:
                library.link(folder)
            for file, text in files.items():
                (folder / file).write_text(text)
            (folder / "yosys.log").write_text(_yosys(folder, modules, outlines, script))

        return cached("mapping", [tool_identity("yosys"), script, files, modules, outlines], build)


def _yosys(
    folder: Path, modules: Mapping[str, str], outlines: Mapping[str, str], steps: Iterable[str]
) -> str:
    """Run a script on some modules, write `netlist.json`, and return the log."""
    (folder / "outlines.v").write_text("".join(outlines.values()))
    (folder / "source.v").write_text("".join(modules.values()))
    script = ["read_verilog -lib outlines.v", "read_verilog source.v", *steps, "write_json netlist.json", ""]
    (folder / "synth.ys").write_text("\n".join(script))
    return run_tool([find_tool("yosys"), "synth.ys"], cwd=folder, env=tool_env("yosys"))
