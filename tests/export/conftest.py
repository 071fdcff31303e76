"""One small switch that the hand-off and synthesis tests share."""

import re

import pytest

from upn512.export.blocks import convert_block
from upn512.export.handoff import handoff_files, replace_folder
from upn512.protocol import SwitchConfig
from upn512.tools import find_tool, run_tool, tool_env


@pytest.fixture(scope="session")
def tiny():
    return SwitchConfig(
        ports=2,
        dtypes=("fp8e4m3",),
        slots=2,
        slot_bytes=256,
        groups=4,
        traffic_classes=2,
        buffer_bytes=2048,
        replay_bytes=2048,
        max_frame_bytes=512,
    )


@pytest.fixture(scope="session")
def generate(tmp_path_factory):
    """`generate(block, config, prefix)` is a folder as `upn generate` writes it. Tests only read it."""
    folders = {}

    def folder(block, config, prefix="upn"):
        if (block, config, prefix) not in folders:
            folders[block, config, prefix] = path = tmp_path_factory.mktemp(block)
            replace_folder(path, handoff_files(convert_block(block, config, prefix=prefix), block, config))
        return folders[block, config, prefix]

    return folder


@pytest.fixture
def lint():
    """`lint(folder, top, *arguments)` is Verilator's warnings about a generated folder, with its waivers."""

    def warnings(folder, top, *arguments):
        options = ["--lint-only", "-Wall", "-Wno-fatal", "--default-language", "1364-2005", *arguments]
        command = [find_tool("verilator"), *options, "--top-module", top, f"{top}.vlt", "-f", "files.f"]
        return re.findall(r"^%.*", run_tool(command, cwd=folder, env=tool_env("verilator")), re.MULTILINE)

    return warnings


@pytest.fixture
def icarus(tmp_path):
    """`icarus(folder, *compiler arguments, plusargs=())` is the simulation's output."""

    def simulate(folder, *arguments, plusargs=()):
        program = tmp_path / "simulation.vvp"
        assert run_tool([find_tool("iverilog"), "-o", program, *arguments], cwd=folder) == ""
        return run_tool([find_tool("vvp"), program, *plusargs], timeout=3600)

    return simulate
