"""An xPU's folder: its plain-Verilog bench, and its C driver on the RTL."""

import ctypes
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from upn512.engine.factory import open_fabric
from upn512.export.blocks import convert_block
from upn512.export.handoff import handoff_files, replace_folder
from upn512.host.manager.bus import Bus, mask_of
from upn512.protocol import InputError, RunError, SwitchConfig
from upn512.protocol.link import fabric_settings
from upn512.tools import run_tool

BENCH = ("-g2005", "-Wall", "-DUPN_RAM_COLLISIONS", "-f", "files.f", "-f", "bench/files.f")
PORTS, BASE = (5, 2), 0x10000


def folder_of(path, config, **options):
    replace_folder(path, handoff_files(convert_block("xpu", config, **options), "xpu", config))
    return path


def test_two_xpus_and_a_switch_all_reduce_in_plain_verilog(generate, icarus):
    folder = generate("xpu", SwitchConfig())
    assert icarus(folder, *BENCH).splitlines()[-1].startswith("PASS")
    with pytest.raises(RunError, match="completed with an error"):
        icarus(folder, *BENCH, plusargs=["+bad_source"])


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("config", "options"),
    [
        (SwitchConfig.preset("100g"), {"planes": 2}),
        (SwitchConfig.preset("400g", ports=70), {"prefix": "other", "ram_test_bits": 2}),
        (SwitchConfig(ports=2, dtypes=("int32",), phy="10gbase-r"), {"planes": 2}),
    ],
)
def test_the_bench_passes_away_from_the_defaults(tmp_path, icarus, lint, config, options):
    folder = folder_of(tmp_path / "xpu", config, **options)
    assert icarus(folder, *BENCH).splitlines()[-1].startswith("PASS")
    assert lint(folder, f"{options.get('prefix', 'upn')}_xpu") == []


def test_what_cannot_be_generated_is_refused(tiny):
    for block, config, planes, cause in (
        ("link", tiny, 2, "only an xPU has planes"),
        ("xpu", tiny, 9, "1 to 8 planes"),
        ("xpu", replace(tiny, max_frame_bytes=511), 1, "max_frame_bytes of 512"),
    ):
        with pytest.raises(InputError, match=cause):
            convert_block(block, config, planes=planes)


def test_the_c_driver_runs_collectives_pushes_and_pulls_on_the_rtl(tmp_path):
    config = SwitchConfig()
    folder = folder_of(tmp_path / "xpu", config, planes=2)
    strict = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-Idriver", "-Iregisters"]
    source = Path(__file__).with_name("xpu_firmware.c")
    run_tool(["cc", *strict, "-shared", "-fPIC", "-o", tmp_path / "firmware.so", source], cwd=folder)
    firmware = ctypes.CDLL(str(tmp_path / "firmware.so"))
    memories = np.zeros((2, ctypes.c_uint.in_dll(firmware, "memory_bytes").value), np.uint8)
    with open_fabric(config, planes=2) as fabric:
        xpus = [fabric.attach(port, 30) for port in PORTS]
        for xpu, memory in zip(xpus, memories, strict=True):
            xpu.map(BASE, memory)
        for plane in range(2):
            bus = Bus(fabric, config, plane)
            bus.select(PORTS)
            bus.write_selected(fabric_settings(config, 16) | {"compute_enable": 1})
            bus.write("members", mask_of(PORTS))
            bus.write("bind_epoch", 7)
            bus.command("group_bind", group=21)
            for slot in (1, 2):
                bus.command("slot_bind", group=21, slot=slot)

        @ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_size_t, ctypes.c_int, ctypes.c_uint32)
        def access(address, write, value):
            (number, offset), ended = divmod(address, 1 << 12), []
            note = lambda *outcome: ended.append(outcome)  # noqa: E731
            xpus[number].write(offset, value, note) if write else xpus[number].read([offset], note)
            while not ended:
                fabric.run(fabric.now + 100)
                xpus[number].serve()
            statuses.add(ended[0][0])
            return int.from_bytes(ended[0][1], "little")

        statuses = set()
        assert firmware.run(access, *(ctypes.c_void_p(memory.ctypes.data) for memory in memories)) == 0
        assert statuses == {0}
