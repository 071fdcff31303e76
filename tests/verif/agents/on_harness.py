"""Plain cocotb tests of the agents on harness.sv. test_agents.py runs them."""

import cocotb
import pytest
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles
from pyuvm import ConfigDB, uvm_active_passive_enum, uvm_agent, uvm_factory, uvm_monitor, uvm_scoreboard

from upn512.protocol import InputError, SwitchConfig
from upn512.protocol.link import fabric_settings
from upn512.verif.agents.axi_lite import AxiLiteAgent
from upn512.verif.agents.beats import StreamAgent, StreamDriver, StreamFrame
from upn512.verif.agents.ports import PortPins, PortsAgent, Transmit
from upn512.verif.kit.checks import Failure, Mismatch
from upn512.verif.kit.context import Context
from upn512.verif.kit.part import Listener
from upn512.verif.kit.standalone import Standalone
from upn512.verif.scoreboards.in_order import Carried, InOrder

PASSIVE = uvm_active_passive_enum.UVM_PASSIVE
WIDE = SwitchConfig(width=128)
PORTS = [
    PortPins(f"lanes_in[{data}]", f"flags_in[{flags}]", f"lanes_out[{data}]", f"flags_out[{flags}]")
    for data, flags in (("127:0", "15:0"), ("255:128", "31:16"))
]
FIELDS = {"data": "payload", "empty": "mty", "valid": "en", "first": "sop", "last": "eop"}
SOURCE, SINK = ({field: f"{side}_{pin}" for field, pin in FIELDS.items()} for side in ("src", "dst"))
AXI = {
    name.lower(): name
    for channel, payload in (("AW", "ADDR"), ("W", "DATA"), ("B", ""), ("AR", "ADDR"), ("R", "DATA"))
    for name in (channel + suffix for suffix in ("VALID", "READY", payload) if suffix)
}


def line_side(dut):
    return Context(dut, WIDE, clock="line_clock", reset="nreset", reset_level=0)


def user_side(dut):
    return Context(dut, clock="user_clock", reset="nreset", reset_level=0)


async def power_up(dut):
    dut.flip.value = 0
    Clock(dut.line_clock, 4, "ns").start(start_high=False)
    Clock(dut.user_clock, 10, "ns").start(start_high=False)
    await reset(dut)


async def reset(dut):
    dut.nreset.value = 0
    await ClockCycles(dut.user_clock, 3)
    dut.nreset.value = 1


def record(port):
    seen = []
    port.connect(Listener(f"{port.get_name()}_record", port.get_parent(), seen.append))
    return seen


def stream_bench(top, **settings):
    source = StreamAgent.create("source", top, pins=SOURCE, **settings)
    sink = StreamAgent.create("sink", top, pins=SINK, is_active=PASSIVE, **settings)
    scoreboard = InOrder.create("scoreboard", top, **settings)
    source.observed.connect(Listener("sent", top, lambda frame: scoreboard.expect(Carried(frame.data))))
    sink.observed.connect(Listener("came", top, lambda frame: scoreboard.check(Carried(frame.data))))
    return source, sink, scoreboard


@cocotb.test()
async def a_passive_agent_sees_what_the_active_one_does_through_replays(dut):
    top = Standalone(line_side(dut))
    settings = {"pins": PORTS, "allow_damage": True}
    active = PortsAgent.create("active", top, link_settings=fabric_settings(WIDE, 16), **settings)
    passive = PortsAgent.create("passive", top, is_active=PASSIVE, **settings)
    entered, left, tapped_in, tapped_out = map(
        record, (active.entered, active.left, passive.entered, passive.left)
    )
    sent = [Transmit(0, top.random.randbytes(top.random.randint(60, 300)), n % 2) for n in range(40)]
    async with top:
        await power_up(dut)
        active.ends[0].tamper = active.lossy(0.2)
        await active.play(sent)
        await top.drain(20_000)
        assert active.ends[1].partner.counters["rx_bad_fcs"]
        assert sorted(entered) == sorted(sent)
        assert tapped_in == entered
        assert tapped_out == left
        top.compare("frames", entered, [Transmit(1 - port, frame.data, frame.vc) for port, frame in left])


@cocotb.test(expect_error=[pytest.RaisesExc(Failure, match="damaged frame: port 1, rx_bad_fcs")])
@cocotb.parametrize(tapped=[False, True])
async def a_frame_that_the_design_damages_fails_the_test(dut, tapped):
    top = Standalone(line_side(dut))
    ports = PortsAgent.create("ports", top, pins=PORTS, allow_damage=tapped)
    if tapped:
        PortsAgent.create("tap", top, pins=PORTS, is_active=PASSIVE)
    async with top:
        await power_up(dut)
        dut.flip.value = 1
        await ports.play([Transmit(0, bytes(100))])
        await top.cycles(50)


@cocotb.test()
async def agents_on_two_clocks_are_uvm_components(dut):
    top = Standalone(line_side(dut))
    ports = PortsAgent.create("ports", top, pins=PORTS)
    source, sink, scoreboard = stream_bench(top, context=user_side(dut))
    left = record(ports.left)
    async with top:
        assert isinstance(ports, uvm_agent) and isinstance(sink.monitor, uvm_monitor)
        assert isinstance(scoreboard, uvm_scoreboard)
        assert {child.get_name() for child in source.get_children()} >= {"sequencer", "driver", "monitor"}
        assert not sink.has_child("driver")
        await power_up(dut)
        await ports.play([Transmit(1, bytes(range(60)))])
        await source.play(StreamFrame(top.random.randbytes(size), gap=size % 3) for size in range(1, 30))
        await source.drain()
        assert scoreboard.delivered == 29
        assert top.cycle / source.cycle == pytest.approx(2.5, abs=0.1)
        top.compare("frames", [(0, bytes(range(60)))], [(port, frame.data) for port, frame in left])


@cocotb.test()
async def the_factory_replaces_a_driver(dut):
    class Reversing(StreamDriver):
        def enqueue(self, frame):
            super().enqueue(frame._replace(data=frame.data[::-1]))

    top = Standalone(user_side(dut))
    uvm_factory().set_type_override_by_type(StreamDriver, Reversing)
    source, sink, _ = stream_bench(top)
    came = record(sink.observed)
    async with top:
        await power_up(dut)
        await source.play([StreamFrame(b"abcdefghij")])
        await top.drain()
        assert [frame.data for frame in came] == [b"jihgfedcba"]


@cocotb.test()
async def a_reset_in_a_frame_restarts_every_component(dut):
    top = Standalone(user_side(dut))
    source, sink, _ = stream_bench(top)
    came = record(sink.observed)
    async with top:
        await power_up(dut)
        await source.play([StreamFrame(bytes(400))])
        await top.cycles(10)
        await reset(dut)
        await source.play([StreamFrame(b"after")])
        await top.drain()
        assert [frame.data for frame in came] == [b"after"]


@cocotb.test()
async def a_passive_bus_agent_sees_the_transfers(dut):
    top = Standalone(user_side(dut))
    ConfigDB().set(top, "*", "pins", AXI)
    ConfigDB().set(top, "watcher", "is_active", PASSIVE)
    master, watcher = AxiLiteAgent.create("master", top), AxiLiteAgent.create("watcher", top)
    driven, watched = record(master.observed), record(watcher.observed)
    async with top:
        await power_up(dut)
        await master.access(8, b"\x01\x02\x03\x04")
        top.compare("word", b"\x01\x02\x03\x04", (await master.access(4, 4)).data)
        assert [transfer[:3] for transfer in watched] == [(True, 8, 0x04030201), (False, 4, 0x04030201)]
        assert watched == driven
        with pytest.raises(InputError, match="passive"):
            await watcher.access(0, 4)


@cocotb.test(expect_error=[pytest.RaisesExc(Mismatch, match="byte 1, expected 7, actual 2")])
async def the_scoreboard_fails_a_wrong_frame(dut):
    top = Standalone(user_side(dut))
    source, _, scoreboard = stream_bench(top)
    async with top:
        await power_up(dut)
        scoreboard.expect(Carried(b"\x01\x07"))
        await source.play([StreamFrame(b"\x01\x02")])
        await top.drain()


@cocotb.test()
async def the_check_phase_fails_a_frame_that_never_came(dut):
    top = Standalone(user_side(dut))
    _, _, scoreboard = stream_bench(top)
    with pytest.raises(Failure, match="scoreboard waits for 1 frames"):
        async with top:
            await power_up(dut)
            scoreboard.expect(Carried(b"lost"))


@cocotb.test()
async def wrong_bindings_are_refused_by_name(dut):
    first = PORTS[0]
    for agent, settings, words in [
        (PortsAgent, {}, "top.agent needs `pins`"),
        (PortsAgent, {"pins": first._replace(rxd="lane_in")}, "no pin 'lane_in'; did you mean 'lanes_in'"),
        (PortsAgent, {"pins": first._replace(rxd="lanes_in")}, "lanes_in has 256 bits.* needs 128"),
        (PortsAgent, {"pins": first._replace(rxd="lanes_in[300:173]")}, r"outside lanes_in\[255:0\]"),
        (PortsAgent, {"pins": first, "link_settings": {"llr": 1}}, "no setting 'llr'"),
        (StreamAgent, {"pins": {"data": "src_payload"}}, "only vc and bad are optional"),
        (AxiLiteAgent, {"pins": {"awaddr": "AWADDR"}}, "lacks awready"),
        (AxiLiteAgent, {"pins": AXI | {"awlen": "AWADDR"}}, "no signal 'awlen'"),
    ]:
        top = Standalone(line_side(dut))
        agent.create("agent", top, **settings)
        with pytest.raises(InputError, match=words):
            async with top:
                pass
    with pytest.raises(InputError, match="no pin 'clk'"):
        Context(dut)
    ConfigDB().clear()
    with pytest.raises(InputError, match="has no design"):
        PortsAgent("orphan", None)
