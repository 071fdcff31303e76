import pytest

from upn512.protocol import InputError, SwitchConfig
from upn512.protocol.registers import (
    COUNTERS,
    IRQ_CAUSES,
    IRQ_EVENTS,
    PAGE_BYTES,
    global_registers,
    port_register_address,
    port_registers,
)

SMALLEST = SwitchConfig(ports=2, slots=1, traffic_classes=1)
LARGEST = SwitchConfig(ports=1024, slots=64, traffic_classes=8, ecc=True, pause_frames=True)


@pytest.mark.parametrize("page", [global_registers, port_registers])
def test_no_two_registers_overlap_and_none_moves(page):
    largest = page(LARGEST)
    words = [register.offset + 4 * word for register in largest.values() for word in range(register.words)]
    assert len(set(words)) == len(words)
    assert max(words) < PAGE_BYTES
    assert all(register.offset == largest[name].offset for name, register in page(SMALLEST).items())


def test_every_interrupt_cause_has_events_that_exist():
    assert IRQ_EVENTS.keys() == IRQ_CAUSES.keys()
    assert all(events and set(events) <= COUNTERS.keys() for events in IRQ_EVENTS.values())


def test_addresses_and_arguments():
    bind = port_registers(SMALLEST)["slot_bind"]
    assert port_register_address(bind, None) == 0x108C
    assert port_register_address(bind, 511) == 0x20108C
    assert bind.pack(group=7, slot=2) == 0x20007
    with pytest.raises(InputError, match=r"slot_bind\.group has 16 bits"):
        bind.pack(group=65536)
