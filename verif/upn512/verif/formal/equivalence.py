"""Proves that the Verilog writer's text does what the output of Amaranth's own back end does."""

import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from amaranth.back import rtlil
from amaranth.hdl import ClockDomain, Fragment, Module, Signal, Value
from amaranth.hdl._ir import PortDirection
from amaranth.lib import wiring

from upn512.export.verilog import Design, convert
from upn512.export.verilog.names import identifier
from upn512.export.verilog.writer import deep_recursion
from upn512.protocol import RunError
from upn512.rtl.common.ram import Ram
from upn512.rtl.common.structure import flat_ports
from upn512.tools import find_tool, run_tool, tool_env

from .sby import TIMEOUT_SECONDS

_READ_OURS = """
read_verilog {sources}
hierarchy -top {top}
{cut_rams}
proc; flatten
expose -evert t:*{ram}*
"""
_READ_AMARANTHS = """
read_rtlil amaranth.il
hierarchy -top top
proc; flatten
delete t:$check
"""
# The graph has no clock, so every register must be on the rising edge of clk. An X, which either
# side may only have where it cannot be reached, is given opposite values. SAT cannot match two
# multipliers unless their operands are equally wide.
_WRITE_GRAPH = """
memory_collect; memory_map
setattr -unset init
opt_expr -keepdc; opt_clean
wreduce -keepdc t:$mul
techmap; opt_expr -keepdc; dffunmap; opt_clean -purge
select -assert-none t:*DFF* t:$_DFF_P_ w:clk %co1:+[C] %i %d
setundef -{unknown}; setundef -zero -init
aigmap; opt_clean
write_aiger -symbols {name}.aig
design -reset
"""
# One pair of registers that SAT gives up on parts all that follow it, so `&lcorr` gets its stronger solver.
_PROVE = "read ours.aig; print_stats; miter ours.aig amaranths.aig; &get; &lcorr -c -C 20000; &put; dprove"


def prove_equivalent(build: Callable[[], Any], design: Design | None = None) -> dict[str, int]:
    """Show that no inputs, reset among them, ever make the two differ in an output, or raise `RunError`.

    Both start with every register at zero. RAMs are cut out: their pins count as ports.
    """
    design = design or convert(build(), "block")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        sources = " ".join(path.name for path in design.write(folder))
        (folder / "amaranth.il").write_text(_amaranths(build(), design))
        cut_rams = f"blackbox *{design.ram}*" if design.rams() else ""
        script = _READ_OURS.format(sources=sources, top=design.top, ram=design.ram, cut_rams=cut_rams)
        script += _WRITE_GRAPH.format(name="ours", unknown="one")
        script += _READ_AMARANTHS + _WRITE_GRAPH.format(name="amaranths", unknown="zero")
        (folder / "graphs.ys").write_text(script)

        def run(tool: str, *words: str) -> str:
            return run_tool(
                [find_tool(tool), *words], cwd=folder, env=tool_env("yosys"), timeout=TIMEOUT_SECONDS
            )

        run("yosys", "-q", "graphs.ys")
        log = run("yosys-abc", "-c", _PROVE)
    size = re.search(r"i/o = *\d+/ *(\d+) +lat = *(\d+)", log)
    if not size or not re.search(r"^(UNSATISFIABLE|Networks are equivalent)", log, re.MULTILINE):
        raise RunError(f"{design.top} is not shown equivalent to Amaranth's output: {log.strip()[-400:]}")
    return {"comparisons": int(size[1]), "registers": int(size[2])}


class _WithoutRams:
    """A platform that leaves each RAM empty."""

    def get_ram(self, ram: Ram) -> Module:
        return Module()


def _amaranths(component: Any, design: Design) -> str:
    """The component as RTLIL, with the port names that Yosys gives `design` when it cuts out the RAMs."""
    top, domain = Module(), ClockDomain("sync")
    top.domains += domain
    ports = {"clk": (domain.clk, PortDirection.Input), "rst": (domain.rst, PortDirection.Input)}

    def add_port(name: str, value: Any, *, output: bool) -> None:
        pin = Signal(len(Value.cast(value)))
        top.d.comb += pin.eq(value) if output else Value.cast(value).eq(pin)
        if len(pin):
            ports[name] = pin, PortDirection.Output if output else PortDirection.Input

    with deep_recursion():
        top.submodules.block = fragment = Fragment.get(component, _WithoutRams())
        for name, flow, value in flat_ports(component):
            add_port(identifier(name), value, output=flow == wiring.Out)
        for path, ram in zip(_ram_paths(design, design.top), _rams(fragment), strict=True):
            add_port(f"{path}.clk", domain.clk, output=True)
            for name, flow, value in flat_ports(ram):
                add_port(f"{path}.{name}", value, output=flow == wiring.In)
        text: str = rtlil.convert(top, ports=ports, emit_src=False)
    return text


def _ram_paths(design: Design, module: str) -> Iterator[str]:
    """A module's own RAMs, and then those of each instance."""
    yield from (ram.name for ram in design.modules[module].rams)
    for instance, inner in design.modules[module].instances:
        yield from (f"{instance}.{path}" for path in _ram_paths(design, inner))


def _rams(fragment: Any) -> Iterator[Ram]:
    """In the order of `_ram_paths`."""
    children = [child for child, _, _ in fragment.subfragments]
    # A RAM with ECC is logic around another, and only that one is cut out.
    cut = (child for child in children if not child.subfragments)
    yield from (origin for child in cut for origin in child.origins or () if isinstance(origin, Ram))
    for child in children:
        yield from _rams(child)
