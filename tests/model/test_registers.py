import subprocess
import sys

import pytest

from upn512.model import BusError, SwitchModel
from upn512.protocol import SwitchConfig
from upn512.protocol.registers import (
    IDENTITY,
    global_address,
    global_registers,
    port_register_address,
    port_registers,
)

CONFIG = SwitchConfig(ports=40)
ONES = 0xFFFFFFFF


def shared(name, word=0):
    return global_address(global_registers(CONFIG)[name], word)


def of_port(name, port, word=0):
    return port_register_address(port_registers(CONFIG)[name], port, word)


@pytest.fixture
def switch():
    return SwitchModel(CONFIG)


def test_values_are_cut_to_their_bits_and_reset_restores_them(switch):
    addresses = [shared("members", 1), shared("shim_ethertype"), of_port("class_weight1", 39)]
    for address in addresses:
        switch.write(address, ONES)
    assert [switch.read(address) for address in addresses] == [0xFF, 0xFFFF, 0xFF]
    switch.reset()
    assert [switch.read(address) for address in addresses] == [0, 0x88B5, 16]
    assert (switch.read(shared("identity")), switch.read(of_port("reach", 0, 1))) == (IDENTITY, 0xFF)


@pytest.mark.parametrize(
    ("address", "readable", "writable"),
    [
        (shared("scratch") + 1, False, False),
        (shared("members", 2), False, False),
        (of_port("cut_through", 40), False, False),
        (-4, False, False),
        (shared("ports"), True, False),
        (of_port("rx_frames", 3), True, False),
        (of_port("rx_frames", None), False, False),
        (of_port("slot_bind", 3), False, True),
        (of_port("cut_through", None), False, True),
    ],
)
def test_impossible_accesses_are_refused(switch, address, readable, writable):
    def allowed(access, *arguments):
        try:
            access(address, *arguments)
        except BusError:
            return False
        return True

    assert (allowed(switch.read), allowed(switch.write, 0)) == (readable, writable)


def test_the_selected_page_reaches_the_selected_ports(switch):
    switch.write(shared("select"), 0b10)
    switch.write(shared("select", 1), 0b100)
    switch.write(of_port("slot_bind", None), 3 << 16)
    switch.write(of_port("slot_bind", None), CONFIG.slots << 16)
    bound = {port: switch.read(of_port("slots_bound", port)) for port in range(CONFIG.ports)}
    assert {port: slots for port, slots in bound.items() if slots} == {1: 0b1000, 34: 0b1000}


def test_counters_wrap_and_enabled_causes_raise_the_interrupt(switch):
    violation = port_registers(CONFIG)["irq_cause"].pack(violation=1)
    switch.count(33, "drop_tenant", ONES + 3)
    assert (switch.read(of_port("drop_tenant", 33)), switch.irq) == (2, False)
    switch.write(of_port("irq_enable", 33), violation)
    switch.write(of_port("irq_cause", 33), ONES ^ violation)
    assert (switch.read(shared("irq_ports", 1)), switch.irq) == (0b10, True)
    switch.write(of_port("irq_cause", 33), violation)
    assert (switch.read(of_port("irq_cause", 33)), switch.irq) == (0, False)


def test_the_model_engine_runs_without_amaranth_or_the_rtl():
    script = (
        "import sys; from upn512.engine import open_fabric; from upn512.protocol import SwitchConfig\n"
        "print(open_fabric(SwitchConfig(), engine='model').read(0, 0))\n"
        "print([name for name in sys.modules if name.startswith(('amaranth', 'upn512.rtl'))])"
    )
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert output.split() == [str(IDENTITY), "[]"]
