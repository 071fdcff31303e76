"""upn512's agents on a design that is not upn512's, as ordinary pyuvm and cocotb tests."""

import cocotb
import pyuvm
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles
from pyuvm import ConfigDB, uvm_env, uvm_factory, uvm_test

from upn512.protocol.link import fabric_settings
from upn512.verif.agents.agent import Sequence
from upn512.verif.agents.axi_lite import AxiLiteAgent
from upn512.verif.agents.ports import PortPins, PortsAgent, Transmit
from upn512.verif.kit.context import Context
from upn512.verif.kit.part import Listener, Part
from upn512.verif.kit.standalone import Standalone
from upn512.verif.scoreboards.in_order import Carried, InOrder

SIDES = ("west", "east")
PORTS = [PortPins(f"{side}_in_d", f"{side}_in_c", f"{side}_out_d", f"{side}_out_c") for side in SIDES]
MAX_LENGTH_REGISTER, FRAMES_REGISTERS = 0x0, (0x4, 0x8)
MAX_LENGTH, FCS_BYTES, FRAMES = 1518, 4, 12


def bind(dut):
    return Context(dut, clock="aclk", reset="aresetn", reset_level=0)


async def start_clock_and_reset(dut):
    dut.aresetn.value = 0
    Clock(dut.aclk, 6400, "ps").start()
    await ClockCycles(dut.aclk, 3)
    dut.aresetn.value = 1


class Traffic(Sequence):
    """Frames of everyday lengths, in both directions."""

    def length(self):
        return self.agent.random.randint(60, 1000)

    async def body(self):
        for _ in range(FRAMES):
            for port in range(len(PORTS)):
                await self.send(Transmit(port, self.agent.random.randbytes(self.length())))


class LongestTraffic(Traffic):
    """Frames of exactly the longest length that the repeater must pass."""

    def length(self):
        return MAX_LENGTH - FCS_BYTES


class RepeaterEnv(Part, uvm_env):
    """What enters one port must leave the other, once and in order."""

    def build_phase(self):
        self.ports = PortsAgent.create("ports", self, pins=PORTS)
        self.csr = AxiLiteAgent.create("csr", self, pins="csr_")
        self.scoreboards = [InOrder.create(side, self) for side in SIDES]
        self.entered = Listener("entered", self, self.expect)
        self.left = Listener("left", self, self.check)

    def connect_phase(self):
        self.ports.entered.connect(self.entered)
        self.ports.left.connect(self.left)

    def expect(self, frame):
        self.scoreboards[1 - frame.port].expect(Carried(frame.data, frame.vc))

    def check(self, arrival):
        port, frame = arrival
        self.scoreboards[port].check(Carried(frame.data, frame.vc, frame.poisoned))


@pyuvm.test()
class TrafficTest(uvm_test):
    """Every frame crosses, and is counted."""

    def build_phase(self):
        ConfigDB().set(None, "*", "context", bind(cocotb.top))
        self.env = RepeaterEnv.create("env", self)

    async def run_phase(self):
        self.raise_objection()
        env = self.env
        await start_clock_and_reset(cocotb.top)
        await env.csr.access(MAX_LENGTH_REGISTER, MAX_LENGTH.to_bytes(4, "little"))
        await env.ports.run(Traffic.create("traffic"))
        await env.drain()
        for port, address in enumerate(FRAMES_REGISTERS):
            response = await env.csr.access(address, 4)
            env.compare("frames counted", FRAMES, int.from_bytes(response.data, "little"), port)
        self.drop_objection()


@pyuvm.test()
class LongestFramesTest(TrafficTest):
    """The same test with another sequence. Only this one catches the fault that `make FAULT=1` plants."""

    def build_phase(self):
        uvm_factory().set_type_override_by_type(Traffic, LongestTraffic)
        super().build_phase()


@cocotb.test()
async def retry_through_the_repeater(dut):
    """Without a `uvm_test`: the link partners run LLR with each other, over a wire that damages frames."""
    top = Standalone(bind(dut))
    ConfigDB().set(top, "env.ports", "link_settings", fabric_settings(top.config, link_delay=16))
    ConfigDB().set(top, "env.ports", "allow_damage", True)  # a repeater passes damaged frames on
    env = RepeaterEnv.create("env", top)
    async with top:
        await start_clock_and_reset(dut)
        env.ports.ends[0].tamper = env.ports.lossy(0.2)
        await env.ports.run(Traffic.create("traffic"))
        await env.drain(50_000)
