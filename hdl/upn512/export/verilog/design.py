"""A converted design: its modules, and the files that hold them."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from upn512.rtl.common.structure import Structure

from .loops import Paths

FILE_LIST = "files.f"
_SMALL_LINES = 250
"""Copying the ports of a shorter module costs a simulator more than sharing its code saves."""


class Port(NamedTuple):
    """A port other than `clk` and `rst`."""

    name: str
    width: int
    output: bool
    fields: tuple[tuple[str, int, int], ...] = ()
    """(name, lowest bit, width) of each field, if the port is a struct."""


class RamUse(NamedTuple):
    """`copies` RAMs of one shape, at one place in the source."""

    name: str
    width: int
    depth: int
    copies: int


@dataclass(frozen=True)
class Definition:
    """A module. `text` starts after its name, so equal modules compare equal."""

    text: str
    comment: str = ""
    """The lines above the module."""
    ports: tuple[Port, ...] = ()
    instances: tuple[tuple[str, str], ...] = ()
    """(instance, module) pairs, without the RAMs and foreign modules."""
    rams: tuple[RamUse, ...] = ()
    registers: frozenset[str] = frozenset()
    structural: bool = False
    broadcasts: frozenset[tuple[str, str]] = frozenset()
    """(module, input) pairs that are one net for all instances of that module here."""
    clocks: tuple[str, ...] = ()
    """Those of `ports` that are the clocks and resets of domains other than `sync`."""
    structure: Structure | None = field(default=None, compare=False, repr=False)
    """What a structural module was printed from."""


@dataclass(frozen=True)
class Design:
    """Modules by name, each after those that it instantiates."""

    prefix: str
    top: str
    ram: str
    """The name of the RAM wrapper, which is among `modules` if the design has a RAM."""
    modules: dict[str, Definition]
    header: tuple[str, ...]
    """The lines of the comment that opens every file."""
    ram_test_bits: int = 0
    """The width of the RAM test bus, if there is one."""
    paths: dict[str, Paths] = field(default_factory=dict, compare=False)
    """The combinational paths of each module that a structure instantiates."""

    @property
    def ports(self) -> tuple[Port, ...]:
        """The top module's ports."""
        return self.modules[self.top].ports

    def width_of(self, name: str) -> int:
        """The width of one of the top module's ports."""
        return next(port.width for port in self.ports if port.name == name)

    def comment(self, mark: str) -> str:
        """The header as a comment."""
        return "".join(f"{mark} {line}\n" for line in self.header)

    def sources(self) -> dict[str, str]:
        """The Verilog, by file name."""
        start = self.comment("//") + "\n`timescale 1ns / 1ps\n`default_nettype none\n\n"
        end = "\n`default_nettype wire\n"
        return {
            f"{name}.v": f"{start}{m.comment}module {name}{m.text}{end}" for name, m in self.modules.items()
        }

    def write(self, directory: Path) -> list[Path]:
        """Write the Verilog and its file list into a scratch directory, and return the Verilog's paths."""
        directory.mkdir(parents=True, exist_ok=True)
        sources = self.sources()
        for name, text in sources.items():
            (directory / name).write_text(text)
        (directory / FILE_LIST).write_text("".join(f"{name}\n" for name in sources))
        return [directory / name for name in sources]

    def copies(self) -> Counter[str]:
        """How often each module occurs in the whole design."""
        copies = Counter({self.top: 1})
        for name, module in reversed(self.modules.items()):
            for _, child in module.instances:
                copies[child] += copies[name]
        return copies

    def rams(self) -> list[RamUse]:
        """Every RAM, named `module.instance`."""
        copies = self.copies()
        return [
            ram._replace(name=f"{name}.{ram.name}", copies=copies[name])
            for name, module in self.modules.items()
            for ram in module.rams
        ]

    def shared(self) -> list[str]:
        """The blocks that structures repeat. Tools save time by working on each of them once."""
        copies = self.copies()
        blocks = {child for m in self.modules.values() if m.structural for _, child in m.instances}
        return [n for n, m in self.modules.items() if n in blocks and copies[n] > 1 and not m.structural]

    def verilator_config(self) -> str:
        """A .vlt file that, with `-fno-dfg -fno-table`, makes the copies of a block share their code.

        Verilator shares code only between instances that it has not inlined and whose inputs it has not
        replaced with their drivers. An input with one driver for all copies may be replaced, which saves
        copying a set of ports to every port. Whatever lies inside a shared block is inlined into it.
        A repeated structure is shared too, and its small blocks are inlined.
        """
        copies = self.copies()
        repeated = {name for name, module in self.modules.items() if module.structural and copies[name] > 1}
        inner = {child for name in repeated for _, child in self.modules[name].instances}
        small = {name for name in inner if self.modules[name].text.count("\n") < _SMALL_LINES}
        shared = repeated | set(self.shared()) - small
        common = {
            (child, port)
            for parent in self.modules.values()
            for child, port in parent.broadcasts
            if copies[child] == sum(module == child for _, module in parent.instances)
        }
        lines = ["`verilator_config"]
        for name, module in self.modules.items():
            if name in shared:
                lines.append(f'no_inline -module "{name}"')
                inputs = ("rst", *(port.name for port in module.ports if not port.output))
                own = (port for port in inputs if (name, port) not in common)
                lines += [f'public_flat_rd -module "{name}" -var "{port}"' for port in own]
            elif name != self.top:
                lines.append(f'inline -module "{name}"')
        return "\n".join(lines) + "\n"
