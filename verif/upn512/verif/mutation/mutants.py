"""One Verilog design that holds many mutants, and an input that selects one."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from upn512.export.verilog import ASSERTIONS_MACRO, Design
from upn512.tools import cached, find_tool, run_tool, tool_env, tool_identity

SELECT, SELECT_BITS = "mutant", 16
"""The input. At 0 the design is unchanged."""
NETLIST = "mutated.il"

_LIST, _VERILOG = "mutants.ys", "mutated.v"
_NOT_LOGIC = re.compile(rf"`ifdef {ASSERTIONS_MACRO}.*|//[^\n]*|@\*|<=|[-+]:", re.DOTALL)
"""The assertions, which end a module, and what only looks like an operator."""
_OPERATOR = re.compile(r"[=!]=|&&|\|\||[<>]+|[-+*?~!&|^]")
_EFFECTS = {
    "inv": "inverted",
    "const0": "stuck at 0",
    "const1": "stuck at 1",
    "cnot0": "inverted while bit {} is 0",
    "cnot1": "inverted while bit {} is 1",
}


@dataclass(frozen=True)
class Mutant:
    """One bit of one port of one operator, changed in every instance of its module."""

    number: int
    place: str
    """The file and line of the exported Verilog."""
    code: str
    """The expression that holds the operator."""
    change: str


@dataclass(frozen=True)
class Mutated:
    """A design with its mutants, in the build cache."""

    design: Design
    folder: Path

    @property
    def sources(self) -> tuple[Path, ...]:
        """The Verilog to simulate."""
        return self.folder / _VERILOG, *self.folder.glob(f"{self.design.ram}.v")

    @property
    def mutants(self) -> list[Mutant]:
        sources = {name: text.splitlines() for name, text in self.design.sources().items()}
        commands = (self.folder / _LIST).read_text().splitlines()
        return [_describe(number, command, sources) for number, command in enumerate(commands, 1)]


def mutate(design: Design, count: int, seed: int, spared: Collection[str] = ()) -> Mutated:
    """Yosys's choice of `count` mutants, or of all if there are fewer, outside the instances `spared`."""
    ram = f"{design.ram}.v"
    modules = sorted(set(_modules_under(design, design.top, spared)))
    script = [
        *[f"read_verilog -lib {ram}"] * (ram in design.sources()),
        f"read_verilog {' '.join(name for name in design.sources() if name != ram)}",
        f"hierarchy -top {design.top}",
        "proc -norom",
        "opt -nodffe -nosdff",
        "wreduce",
        "opt_clean",
        f"select -set logic {' '.join(modules)} {'%u ' * (len(modules) - 1)}",
        # Flip-flops, memories and instances would offer their clocks. Their data is mutated.
        f"mutate -list {count} -seed {seed % (1 << 31)} -ctrl {SELECT} {SELECT_BITS} 1 -o {_LIST} "
        f"@logic t:$dff t:$adff t:$mem* t:{design.prefix}_* %u %u %u %d",
        f"script {_LIST}",
        "opt_clean",
        f"write_rtlil {NETLIST}",
        f"write_verilog -noattr {_VERILOG}",
    ]

    def build(folder: Path) -> None:
        design.write(folder)
        run_yosys(script, folder)

    return Mutated(design, cached("mutants", [tool_identity("yosys"), design.sources(), script], build))


def count_operators(design: Design, spared: Collection[str] = ()) -> int:
    """The operators in the modules that `mutate` draws from. Each module counts once."""
    sources = design.sources()
    return sum(
        len(_OPERATOR.findall(_NOT_LOGIC.sub("", sources[f"{module}.v"])))
        for module in set(_modules_under(design, design.top, spared)) - {design.ram}
    )


def run_yosys(script: list[str], folder: Path) -> None:
    """Run commands in `folder`."""
    run_tool([find_tool("yosys"), "-q", "-p", "; ".join(script)], cwd=folder, env=tool_env("yosys"))


def _modules_under(design: Design, module: str, spared: Collection[str]) -> Iterator[str]:
    yield module
    for instance, child in design.modules[module].instances:
        if instance not in spared:
            yield from _modules_under(design, child, spared)


def _describe(number: int, command: str, sources: dict[str, list[str]]) -> Mutant:
    options = dict(re.findall(r"-(\w+) (\S+)", command))
    operator = options["cell"].split("$")[1].replace("procmux", "mux")
    effect = _EFFECTS[options["mode"]].format(options.get("ctrlbit"))
    wire = f" ({options['wire']}[{options['wirebit']}])" if "wire" in options else ""
    change = f"bit {options['portbit']} of port {options['port']} of `{operator}`{wire} {effect}"
    # The declarations of its wires are among the places too, and come earlier in a file.
    places = re.findall(r"-src (\S+):(\d+)\.(\d+)-(\d+)\.(\d+)", command)
    if not places:
        return Mutant(number, f"{options['module']}.v", "", change)
    name, *span = max(places, key=lambda place: int(place[1]))
    line, first, last_line, last = map(int, span)
    code = sources[name][line - 1][first - 1 : last - 1 if last_line == line else None]
    return Mutant(number, f"{name}:{line}", code, change)
