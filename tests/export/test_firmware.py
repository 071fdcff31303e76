"""The C header and driver, compiled, and run against the RTL."""

import ctypes
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pyslang
import pytest

from upn512.engine import open_fabric
from upn512.protocol import SwitchConfig
from upn512.protocol.link import MAX_LINK_DELAY, fabric_settings
from upn512.protocol.registers import port_register_address, port_registers
from upn512.protocol.shim import Computation, Kind
from upn512.tools import run_tool, tool_env

BASE = 0x4000_0000
STRICT = ("-Wall", "-Wextra", "-pedantic", "-Werror")
OK, WRONG_DEVICE, BAD_PORTS, BAD_SLOT, BAD_DELAY, NOT_READY = range(6)


def cc(folder, *words, cwd):
    env = tool_env("verilator")
    found = (shutil.which(name, path=env["PATH"]) for name in ("cc", "x86_64-conda-linux-gnu-gcc"))
    includes = ("-I", folder / "registers", "-I", folder / "driver")
    return run_tool([next(filter(None, found)), *includes, *words], cwd=cwd, env=env)


@pytest.mark.parametrize("standard", ["c99", "c11", "c17"])
def test_the_header_has_the_switchs_addresses_and_whole_words(standard, generate, tiny, tmp_path):
    address = port_register_address(port_registers(tiny)["slot_bind"], 1)
    (tmp_path / "use.c").write_text(
        '#include <stddef.h>\n#include "upn_switch.h"\n'
        "#define CHECK(name, condition) typedef char name[(condition) ? 1 : -1];\n"
        f"CHECK(address, offsetof(upn_switch_t, port[1].slot_bind) == {address})\n"
        "CHECK(ports, UPN_SWITCH_GLOBAL__PORTS__VALUE_reset == 2)\n"
        # Where a struct may lie at any address, a compiler for RISC-V moves its members byte by byte.
        "struct placed { char first; upn_switch_t device; };\n"
        "CHECK(aligned, offsetof(struct placed, device) == 4)\n"
        "CHECK(member, __alignof__(((upn_switch_t *)0)->port[0].slot_bind) == 4)\n"
    )
    cc(generate("switch", tiny), f"-std={standard}", *STRICT, "-fsyntax-only", "use.c", cwd=tmp_path)


@pytest.mark.parametrize(("ports", "prefix"), [(2, "upn"), (33, "Big_one")])
def test_the_driver_needs_no_library(ports, prefix, generate, tiny, tmp_path):
    folder = generate("switch", replace(tiny, ports=ports), prefix)
    source = folder / "driver" / f"{prefix}_switch_driver.c"
    link = ("-O2", "-ffreestanding", "-nostdlib", "-shared", "-fPIC", "-Wl,--no-undefined")
    cc(folder, "-std=c99", *STRICT, *link, source, "-o", "driver.so", cwd=tmp_path)


def test_the_uvm_model_that_peakrdl_makes_is_systemverilog(generate, tiny, tmp_path):
    source = generate("switch", tiny) / "registers" / "upn_switch.rdl"

    def errors(description):
        (tmp_path / "map.rdl").write_text(description)
        run_tool([sys.executable, "-m", "peakrdl", "uvm", "map.rdl", "-o", "map.sv"], cwd=tmp_path)
        text = (tmp_path / "map.sv").read_text().replace('`include "uvm_macros.svh"', "")
        return [each for each in pyslang.syntax.SyntaxTree.fromText(text).diagnostics if each.isError()]

    assert not errors(source.read_text())
    assert errors(source.read_text().replace(" common @", " global @"))


@pytest.fixture(scope="module")
def firmware(generate, tmp_path_factory):
    """The driver and `firmware.c` for a 4-port switch, with their bus left to Python."""
    folder, here = generate("switch", SwitchConfig(ports=4)), tmp_path_factory.mktemp("firmware")
    source = Path(__file__).with_name("firmware.c")
    cc(folder, "-std=c99", *STRICT, "-shared", "-fPIC", source, "-o", "firmware.so", cwd=here)
    return ctypes.CDLL(str(here / "firmware.so"))


@pytest.fixture
def switch(firmware):
    """The RTL at `BASE` on the firmware's bus. `switch.accesses` lists what the firmware has done."""
    with open_fabric(SwitchConfig(ports=4), engine="rtl", link_delay=200) as fabric:
        fabric.accesses, fabric.refusals = [], []

        @ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_size_t, ctypes.c_int, ctypes.c_uint32)
        def bus(address, writes, value):
            fabric.accesses.append(address)
            try:
                return (fabric.write(0, address, value) or 0) if writes else fabric.read(0, address)
            except Exception as error:
                fabric.refusals.append(error)
                return 0

        firmware.attach(bus)
        yield fabric
        assert not fabric.refusals


def ports(*numbers):
    return ctypes.byref(ctypes.c_uint32(sum(1 << number for number in numbers)))


def all_reduce(firmware, switch, members, values):
    """What each member decodes from the replies to one push from each."""
    frame = ctypes.create_string_buffer(256)
    for port, value in zip(members, values, strict=True):
        length = firmware.make_push(frame, port, members[0], value)
        assert Computation.decode(frame.raw[:length]).kind is Kind.PUSH
        switch.send(0, port, 0, frame.raw[:length])
    end, arrivals = switch.now + 3000, []
    while switch.now < end:
        arrivals += switch.run(end)
    return {arrival.port: firmware.read_result(arrival.frame) for arrival in arrivals}


def test_the_driver_brings_up_the_rtl_and_it_reduces(firmware, switch):
    device, members = ctypes.c_void_p(BASE), (1, 2, 3)
    assert firmware.upn_switch_probe(device) == OK
    assert firmware.upn_switch_start_links(device, ports(*members), 200, 9000) == OK
    assert firmware.upn_switch_wait_ready(device, ports(*members), 100) == NOT_READY
    settings = fabric_settings(switch.config, 200)
    for port in members:
        switch.configure_link(0, port, settings)
    assert firmware.upn_switch_wait_ready(device, ports(*members), 1000) == OK
    for name, value in (settings | {"stall_timeout": 9000}).items():
        assert switch.read(0, port_register_address(port_registers(switch.config)[name], 2)) == value

    assert firmware.upn_switch_isolate(device, ports(*members)) == OK
    assert switch.read(0, port_register_address(port_registers(switch.config)["reach"], 1)) == 0b1110
    assert firmware.upn_switch_bind_group(device, ports(*members), 300) == OK
    assert firmware.upn_switch_bind_slot(device, ports(*members), 300, 5, 77) == OK
    assert all_reduce(firmware, switch, members, (20, -3, 1000)) == dict.fromkeys(members, 1017)

    assert firmware.upn_switch_unbind_slot(device, ports(*members), 5) == OK
    assert all_reduce(firmware, switch, members, (1, 1, 1)) == {}
    assert firmware.upn_switch_unbind_group(device, ports(*members), 300) == OK
    assert all_reduce(firmware, switch, members, (1, 1, 1)) == {}
    counters = [port_registers(switch.config)[name] for name in ("reduce_drop_epoch", "drop_group")]
    assert [switch.read(0, port_register_address(counter, 1)) for counter in counters] == [3, 1]
    assert {address >> 16 for address in switch.accesses} == {BASE >> 16}


def test_the_driver_refuses_before_it_writes(firmware, switch):
    device = ctypes.c_void_p(BASE)
    assert firmware.upn_switch_add_port(ports(), 4) == BAD_PORTS
    assert firmware.upn_switch_bind_group(device, ports(), 1) == BAD_PORTS
    assert firmware.upn_switch_isolate(device, ports(0, 4)) == BAD_PORTS
    assert firmware.upn_switch_bind_slot(device, ports(0), 1, 8, 1) == BAD_SLOT
    assert firmware.upn_switch_start_links(device, ports(0), MAX_LINK_DELAY + 1, 0) == BAD_DELAY
    assert firmware.upn_switch_start_links(device, ports(0), 0, 1 << 24) == BAD_DELAY
    assert switch.accesses == []
    assert firmware.upn_switch_probe(ctypes.c_void_p(BASE + 0x2000)) == WRONG_DEVICE


@pytest.mark.parametrize(("count", "bits"), [(2, 14), (33, 18)])
def test_the_data_sheet_gives_the_address_bits(count, bits, generate, tiny):
    prefix = "upn" if count == 2 else "Big_one"
    sheet = generate("switch", replace(tiny, ports=count), prefix) / f"{prefix}_switch.md"
    assert re.search(r"decodes the low (\d+) address bits", sheet.read_text())[1] == str(bits)
