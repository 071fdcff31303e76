"""Small designs for the Verilog writer, and their comparison with Amaranth's own simulator."""

import random

import pytest
from amaranth.hdl import Cat, ClockDomain, Fragment, Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.sim import Simulator

from upn512.export.verilog import convert
from upn512.rtl.common.structure import flat_ports
from upn512.tools import find_tool, run_tool, tool_env

# Random logic leaves bits unused and makes comparisons that are always true. A reset synchroniser
# uses one net as both kinds of reset.
OF_THE_SOURCE = ("UNUSEDSIGNAL", "CMPCONST", "UNSIGNED", "SYNCASYNCNET")


class Block(wiring.Component):
    i: In(16)
    o: Out(16)

    def __init__(self, fill):
        super().__init__()
        self.fill = fill

    def elaborate(self, platform):
        m = Module()
        self.fill(m, self.i, self.o)
        return m


@pytest.fixture
def block():
    """`block(fill)` is a component whose module `fill(m, i, o)` fills. Both ports have 16 bits."""
    return Block


def _events(rng, bits, domains, count):
    """(pin, value) pairs. One pin changes at a time, so that no result depends on a race."""
    levels = {pin: 0 for pins in domains.values() for pin in pins}
    for _ in range(count):
        yield "i", rng.choice([0, 2**bits - 1, *[rng.getrandbits(bits)] * 9])
        for clock, reset in rng.choices(list(domains.values()), k=2):
            for pin in [reset] * (rng.random() < (0.5 if levels[reset] else 0.02)) + [clock]:
                levels[pin] ^= 1
                yield pin, levels[pin]


def _keep_read_data_through_reset(fragment):
    """Amaranth's simulator resets a memory's read ports. Its back end, like a RAM, does not."""
    for port in getattr(fragment, "_read_ports", ()):
        port._data._reset_less = True
    for child, _, _ in fragment.subfragments:
        _keep_read_data_through_reset(child)


@pytest.fixture
def compare(tmp_path):
    """`compare(build)` gives both simulators the same inputs, clock edges and resets, and compares the
    outputs after every change, from power-up on. Lint must find no width to report. It returns the design.
    """

    def run(build, domains=("sync",), *, seed=0, cycles=40, waived=()):
        component, top = build(), Module()
        ports = [port for port in flat_ports(component) if len(port[2])]
        inputs = Cat(value for _, flow, value in ports if flow == In)
        outputs = Cat(value for _, flow, value in ports if flow == Out)
        top.submodules.dut = fragment = Fragment.get(component, None)
        _keep_read_data_through_reset(fragment)
        signals, pins = {"i": inputs}, {}
        for name in domains:
            if not (domain := fragment.domains.get(name)):
                top.domains += (domain := ClockDomain(name))
            pins[name] = domain.clk.name, domain.rst.name
            signals |= dict(zip(pins[name], (domain.clk, domain.rst), strict=True))
        events, expected = list(_events(random.Random(seed), len(inputs), pins, cycles)), []

        async def bench(ctx):
            for pin, value in events:
                ctx.set(signals[pin], value)
                expected.append(f"{ctx.get(outputs):0{len(outputs)}b}")

        simulator = Simulator(top)
        simulator.add_testbench(bench)
        simulator.run()
        assert len(set(expected)) > 2, "the outputs hardly move"

        design = convert(build(), "dut")
        sources = design.write(tmp_path)
        clocks = dict.fromkeys(("clk", "rst", *design.modules[design.top].clocks))
        wired, low = [f".{pin}({pin})" for pin in clocks], {False: 0, True: 0}
        for port in (port for port in design.ports if port.name not in clocks):
            wired.append(f".{port.name}({'o' if port.output else 'i'}[{low[port.output]} +: {port.width}])")
            low[port.output] += port.width
        steps = "".join(
            f"{pin} = {len(signals[pin])}'h{value:x}; #1 $displayb(o);\n" for pin, value in events
        )
        (tmp_path / "bench.v").write_text(
            f"module bench; bit {', '.join(clocks | dict.fromkeys(list(signals)[1:]))};"
            f"bit [{len(inputs) - 1}:0] i; wire [{len(outputs) - 1}:0] o; upn_dut dut({', '.join(wired)});"
            f"initial begin #1;\n{steps} end endmodule"
        )
        run_tool([find_tool("iverilog"), "-g2012", "-o", "bench", *sources, "bench.v"], cwd=tmp_path)
        assert run_tool([find_tool("vvp"), "bench"], cwd=tmp_path).split() == expected
        lint = ["--lint-only", "-Wall", *(f"-Wno-{name}" for name in (*OF_THE_SOURCE, *waived))]
        run_tool([find_tool("verilator"), *lint, *sources], env=tool_env("verilator"))
        return design

    return run
