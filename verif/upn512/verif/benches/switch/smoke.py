"""The short tests that every change should pass, in both simulators."""

import logging

from cocotbext.eth import XgmiiFrame, XgmiiSink, XgmiiSource

from upn512.protocol import DType
from upn512.protocol.ethernet import MIN_LENGTH
from upn512.protocol.shim import Computation, Kind
from upn512.verif.agents.ports import Transmit
from upn512.verif.scoreboards.switch import FORWARD_CYCLES
from upn512.verif.sequences.collectives import SlotRun

from .environment import BENCH, SwitchEnv

SHAPES = ("small", "five", "ecc", "tiled")


@BENCH.test(suite="smoke", width=64)
async def standard_xgmii(env: SwitchEnv) -> None:
    """Out of reset, frames pass unchanged from cocotbext-eth's XGMII sources to its sinks, and a bad
    FCS does not.
    """
    dut, count = env.dut, env.config.ports
    env.links.detach()
    await env.cycles(1)
    logging.getLogger(f"cocotb.{dut._path}").setLevel(logging.WARNING)
    sources = [XgmiiSource(dut[f"p{port}_rxd"], dut[f"p{port}_rxc"], dut.clk) for port in env.ports]
    sinks = [XgmiiSink(dut[f"p{port}_txd"], dut[f"p{port}_txc"], dut.clk) for port in env.ports]
    expected = {}
    for port, source in enumerate(sources):
        source.force_offset_start = port % 2 == 1
        lengths = (MIN_LENGTH, 61 + port, 65 + port, env.frames.longest)
        frames = [
            XgmiiFrame.from_payload(env.frames.plain(port, (port + 1) % count, length)) for length in lengths
        ]
        spoilt = XgmiiFrame(frames[0])
        spoilt.data = spoilt.data[:-1] + bytes([spoilt.data[-1] ^ 1])
        expected[(port + 1) % count] = [bytes(frame.get_payload(strip_fcs=False)) for frame in frames]
        for frame in (frames[0], spoilt, *frames[1:]):
            source.send_nowait(frame)
        env.model.count(port, "rx_bad_fcs")
    await env.until(lambda: all(sink.count() >= len(expected[0]) for sink in sinks), "the frames to come out")
    await env.cycles(FORWARD_CYCLES)
    for port, sink in enumerate(sinks):
        received = [sink.recv_nowait() for _ in range(sink.count())]
        env.compare("number of frames", len(expected[port]), len(received), port)
        for wanted, frame in zip(expected[port], received, strict=True):
            env.compare("frame", wanted, bytes(frame.get_payload(strip_fcs=False)), port)
            env.compare(
                "preamble and errors",
                (b"\x55" * 7 + b"\xd5", None),
                (bytes(frame.get_preamble()), frame.ctrl),
                port,
            )
    env.cover("F1.standard_xgmii")


@BENCH.test(suite="smoke", variants=SHAPES)
async def plain_ethernet(env: SwitchEnv) -> None:
    """With no register written, frames reach their ports in time, and damaged or misaddressed ones are
    counted.
    """
    frames, top = env.frames, env.ports[-1]
    await env.send([Transmit(top, frames.plain(top, 0, MIN_LENGTH))])
    items = [
        Transmit(port, frames.plain(port, target, 60 + 9 * target))
        for port in env.ports
        for target in env.ports
    ]
    items += [
        Transmit(0, frames.plain(0, 1, 70), damage="bad_fcs"),
        Transmit(0, frames.plain(0, 1, MIN_LENGTH - 1)),
        Transmit(1, frames.plain(1, env.config.ports, 64)),
        Transmit(top, frames.multicast(top, 0, 64)),
    ]
    await env.send(env.random.sample(items, len(items)))


@BENCH.test(suite="smoke", variants=SHAPES)
async def reduce_over_noisy_links(env: SwitchEnv) -> None:
    """Pushes, pulls and multicast get the model's frames, once each, while links lose and corrupt both
    ways.
    """
    await env.bring_up()
    group = await env.make_group(env.ports)
    binding = await env.bind_slot((0, env.ports[-1]), 0, group, env.ports)
    env.add_noise(0.08)
    await env.links.play(
        Transmit(port, env.frames.multicast(port, group, 64), port % 2) for port in env.ports
    )
    runs = [
        SlotRun(env.frames, owner, env.ports, 3, pull=owner == 0, **binding) for owner in (0, env.ports[-1])
    ]
    await env.run_slots(runs)


@BENCH.test(suite="smoke", least_ports=3)
async def repeat_is_not_added(env: SwitchEnv) -> None:
    """Contributions 1, 2, a repeat of 2, then 3 sum to 6 on every member."""
    members = [0, 1, env.ports[-1]]
    binding = await env.bind_slot([1], 0, await env.make_group(members), members)
    for value in (1, 2, 2, 3):
        rank, payload = members[value - 1], value.to_bytes(4, "little")
        frame = env.frames.computation(
            Kind.PUSH, rank, 1, dtype=DType.INT32, payload=payload, carrier=b"", **binding
        )
        await env.send([Transmit(rank, frame)])
    for rank in members:
        result = Computation.decode(env.scoreboard.delivered[rank][-1].frame)
        env.compare("result", (Kind.RESULT, 6), (result.kind, int.from_bytes(result.payload, "little")), rank)
