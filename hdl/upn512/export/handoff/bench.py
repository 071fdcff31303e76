"""A plain-Verilog bench that runs an all-reduce through the switch, with link errors."""

from dataclasses import replace

from upn512.export.blocks import build_block
from upn512.export.verilog import FILE_LIST, Design, convert
from upn512.protocol import SwitchConfig
from upn512.protocol.link import Char, fabric_settings, pack_settings, reset_settings
from upn512.protocol.registers import (
    IDENTITY,
    global_address,
    global_registers,
    port_register_address,
    port_registers,
)
from upn512.protocol.shim import Computation, Kind, payload_offset
from upn512.protocol.tiers import Role

from .render import render

_RANKS = 3
_CHUNK_BYTES = 128
_START_CYCLES = 32
_GROUP, _EPOCH = 5, 1


def bench_files(design: Design, config: SwitchConfig) -> dict[str, str]:
    """The bench and the link blocks that stand for its xPUs, by file name."""
    xpu = replace(config, pause_frames=False)  # the xPUs use credits
    link = convert(build_block("link", xpu), "link", prefix=f"{design.prefix}_xpu", config=xpu)
    ports = sorted({*range(min(_RANKS, config.edge_ports) - 1), config.edge_ports - 1})
    chunk_bytes, dtype = min(_CHUNK_BYTES, config.slot_bytes), config.dtypes[0]
    header_bytes = payload_offset(config.beat_bytes)

    def header(kind: Kind, chunk: int, source: int) -> int:
        frame = Computation(
            kind=kind,
            target=ports[chunk] if kind is Kind.PUSH else _GROUP,
            multicast=kind is not Kind.PUSH,
            source=source,
            group=_GROUP,
            epoch=_EPOCH,
            dtype=dtype,
            total_length=len(ports) * chunk_bytes,
            chunk=chunk,
            payload=bytes(chunk_bytes),
        )
        return int.from_bytes(frame.encode(config.beat_bytes)[:header_bytes], "little")

    chunks = range(len(ports))
    settings = fabric_settings(config, link_delay=0)
    registers = port_registers(config)
    text = render(
        "bench.v",
        design=design,
        link=link,
        axil=[port for port in design.ports if port.name.startswith("s_axil_")],
        config=config,
        ports=ports,
        dtype=dtype,
        chunk_bytes=chunk_bytes,
        header_bytes=header_bytes,
        pushes=[[header(Kind.PUSH, chunk, port) for chunk in chunks] for port in ports],
        results=[header(Kind.RESULT, chunk, ports[chunk]) for chunk in chunks],
        start_cycles=_START_CYCLES,
        bits={name: low for port in link.ports for name, low, _ in port.fields},
        link_settings={
            "PLAIN": pack_settings(reset_settings(config)),
            "WITH_RETRY": pack_settings(settings),
            "WITHOUT_RETRY": pack_settings(settings | {"mode_local": 0, "mode_remote": 0}),
        },
        link_writes={name: value for name, value in settings.items() if value != registers[name].reset},
        members=[
            sum(1 << port for port in ports) >> low & 0xFFFFFFFF for low in range(0, config.edge_ports, 32)
        ],
        at=lambda name, word=0: f"'h{global_address(global_registers(config)[name], word):x}",
        at_port=lambda name, port=None: f"'h{port_register_address(registers[name], port):x}",
        registers=registers,
        group=_GROUP,
        epoch=_EPOCH,
        identity=IDENTITY,
        Char=Char,
        edge_role=int(Role.EDGE),
        mode=config.line_mode if config.phy else None,
    )
    files = link.sources() | {f"{design.top}_bench.v": text}
    return files | {FILE_LIST: "".join(f"bench/{name}\n" for name in files)}
