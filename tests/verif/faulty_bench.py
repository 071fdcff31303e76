"""A one-register design with tests that must fail, each in its own way."""

import os
import signal
import time
from pathlib import Path

from amaranth.hdl import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from upn512.rtl.common.assertions import invariant
from upn512.rtl.common.ram import Ram
from upn512.verif.kit.bench import Bench
from upn512.verif.kit.environment import Environment
from upn512.verif.kit.pins import Pin


class Guard(wiring.Component):
    i: In(9)

    def elaborate(self, platform):
        m = Module()
        invariant(m, self.i < 256, "the probe is below 256, not {}", self.i)
        return m


class Delay(wiring.Component):
    i: In(8)
    probe: In(9)
    o: Out(8)
    never_written: Out(8)

    def elaborate(self, platform):
        m = Module()
        m.submodules.ram = ram = Ram(8, 2)
        m.d.sync += self.o.eq(self.i)
        m.d.comb += [*ram.write(0, 0, 0), *ram.read(0), self.never_written.eq(ram.read_data)]
        m.submodules.guard = guard = Guard()
        m.d.comb += guard.i.eq(self.probe)
        return m


class DelayEnv(Environment):
    def restart(self):
        self.i, self.o, self.expected = Pin(self.dut, "i"), Pin(self.dut, "o"), []
        self.i.drive(0)
        self.dut.probe.value = 0

    def waits(self):
        return [f"port 0 waits for {value} from the register" for value in self.expected]

    async def through(self, value):
        self.i.drive(value)
        await self.cycles(2)
        return self.o.read()


BENCH = Bench("delay", lambda config: Delay(), DelayEnv, ("tiny",))


@BENCH.test()
async def passes(env):
    """The register delays."""
    value = env.random.randrange(1, 256)
    env.context.figures["value"] = value
    env.compare("output", value, await env.through(value))


@BENCH.test()
async def mismatch(env):
    env.compare("frame", b"<b>\x01\x02", b"<b>\x01" + bytes([await env.through(3)]), port=2)


@BENCH.test()
async def markup(env):
    env.compare("text", "<script>alert(1)</script>\x01", await env.through(3))


@BENCH.test()
async def compares_nothing(env):
    await env.through(1)


@BENCH.test()
async def leaves_a_frame(env):
    await passes(env)
    env.expected.append(7)


@BENCH.test()
async def hangs(env):
    env.expected.append(7)
    await env.drain(20)


@BENCH.test(cycles=50)
async def never_ends(env):
    while True:
        await passes(env)


@BENCH.test()
async def dies(env):
    await passes(env)
    os.kill(os.getpid(), signal.SIGKILL)


@BENCH.test()
async def exits_quietly(env):
    await passes(env)
    os._exit(0)


@BENCH.test()
async def spins(env):
    while True:
        pass


@BENCH.test()
async def raises(env):
    await passes(env)
    raise KeyError("lost")


@BENCH.test()
async def reads_x(env):
    await env.cycles(1)
    env.within("junk", 0, 255, Pin(env.dut, "never_written").read())


@BENCH.test()
async def breaks_an_invariant(env):
    await passes(env)
    env.dut.probe.value = 256 + env.context.seed
    await env.cycles(5)


class OtherEnv(DelayEnv):
    pass


@BENCH.test(overrides={DelayEnv: OtherEnv})
async def overridden(env):
    env.compare("environment", OtherEnv, type(env))


@BENCH.test()
async def not_overridden(env):
    env.compare("environment", DelayEnv, type(env))


@BENCH.test(least_ports=9)
async def needs_ports(env):
    await passes(env)


@BENCH.test()
async def passes_last(env):
    await passes(env)


@BENCH.test(ecc=True)
async def needs_ecc(env):
    await passes(env)


@BENCH.test()
async def meets_the_others(env):
    """Say which worker runs this seed, then wait to be let go."""
    folder = Path(os.environ["MEETING_FOLDER"])
    (folder / f"{env.context.seed}-{os.getppid()}").touch()
    while not (folder / "go").exists():
        time.sleep(0.05)
    await passes(env)
