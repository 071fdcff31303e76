"""The registers, counters and interrupt of one port."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.link import LINK_EVENTS
from upn512.protocol.registers import (
    COUNTERS,
    IRQ_CAUSES,
    IRQ_EVENTS,
    LINK_COUNTERS,
    SWITCH_COUNTERS,
    port_registers,
)

from ..common.bitsets import gate
from ..common.events import events_layout
from ..common.pipeline import flop
from ..egress.deficit_round_robin import WEIGHT_BITS
from ..ingress.groups import GroupCommand
from ..ingress.parser import ParserSettings
from ..link import SETTINGS_LAYOUT, STATUS_LAYOUT
from ..reduce.layouts import slot_command_layout
from .bus import AccessLayout, RegisterPage, SharedLayout
from .counters import Counters


def control_signature(config: SwitchConfig) -> wiring.Signature:
    """The register bus, seen from a port. `busy` rises in the cycle after `selected`."""
    return wiring.Signature(
        {
            "selected": In(1),
            "access": In(AccessLayout),
            "shared": In(SharedLayout),
            "members": In(config.ports),
            "busy": Out(1),
            "read_data": Out(32),
            "irq": Out(1),
        }
    )


class PortRegisters(wiring.Component):
    """A port's page of the register map."""

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        super().__init__(
            {
                "control": Out(control_signature(config)),
                "events": In(events_layout(COUNTERS)),
                "link_settings": Out(SETTINGS_LAYOUT),
                "link_status": In(STATUS_LAYOUT),
                "parser_settings": Out(ParserSettings),
                "reach": Out(config.ports),
                "group_command": Out(GroupCommand),
                "buffer_cells": In(16),
                "slot_command": Out(slot_command_layout()),
                "binding": In(1),
                "slots_bound": In(config.slots),
                "slots_busy": In(config.slots),
                "missing": In(config.ports),
                "cut_through": Out(1),
                "weights": Out(data.ArrayLayout(WEIGHT_BITS, config.traffic_classes)),
                "ecc_inject": Out(2),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, bus = self.config, self.control
        # The bus reaches every port, so it gets a cycle to itself before anything decodes it.
        go, access = flop(m, bus.selected, "go"), Signal(AccessLayout)
        with m.If(bus.selected):
            m.d.sync += access.eq(bus.access)
        page = RegisterPage(m, port_registers(config), access, go, bus.read_data)
        m.d.comb += [
            self.link_settings.eq(page.struct(SETTINGS_LAYOUT)),
            self.parser_settings.shim_ethertype.eq(bus.shared.shim_ethertype),
            self.parser_settings.compute_enable.eq(page["compute_enable"]),
            self.parser_settings.check_source.eq(page["check_source"]),
            self.cut_through.eq(page["cut_through"]),
            self.reach.eq(page["reach"]),
            self.weights.eq(Cat(page[f"class_weight{index}"] for index in range(config.traffic_classes))),
            self.ecc_inject.eq(page["ecc_inject"] if config.ecc else 0),
            *(page[name].eq(self.link_status[name]) for name in STATUS_LAYOUT.members),
            *(
                page[name].eq(getattr(self, name))
                for name in ("buffer_cells", "slots_bound", "slots_busy", "missing")
            ),
        ]

        # Commands.
        with m.If(page.written("reach_load")):
            m.d.sync += page["reach"].eq(bus.members)
        slot = self.slot_command
        binds = flop(m, page.written("slot_bind"), "binds")
        unbinds = flop(m, page.written("slot_unbind"), "unbinds")
        bind = Signal()
        with m.If(binds | unbinds):
            m.d.sync += bind.eq(binds)
        m.d.comb += [
            self.group_command.group.eq(page.argument("group_bind", "group")),
            self.group_command.bind.eq(flop(m, page.written("group_bind"), "group_binds")),
            self.group_command.unbind.eq(flop(m, page.written("group_unbind"), "group_unbinds")),
            slot.generation.eq(bus.shared.bind_generation),
            slot.epoch.eq(bus.shared.bind_epoch),
            slot.group.eq(page.argument("slot_bind", "group")),
            slot.slot.eq(page.argument("slot_bind", "slot")),
            slot.bind.eq(bind),
            slot.go.eq(binds | unbinds),
        ]

        # Counters.
        m.submodules.counters = counters = Counters(len(COUNTERS))
        events = flop(m, self.events.as_value(), "happened")
        link_words, switch_words, word = LINK_COUNTERS // 4, SWITCH_COUNTERS // 4, access.word
        m.d.comb += counters.events.eq(events)
        with m.If(go):
            m.d.sync += counters.read.eq(~access.write & (word >= link_words))
            m.d.sync += counters.index.eq(
                word - Mux(word < switch_words, link_words, switch_words - len(LINK_EVENTS))
            )
        with m.If(counters.done):
            m.d.sync += [counters.read.eq(0), bus.read_data.eq(counters.value)]
        m.d.sync += bus.busy.eq(bus.selected | go | slot.go | self.binding | counters.read)

        # Interrupts. An event in the cycle of a clear wins.
        position = {name: index for index, name in enumerate(COUNTERS)}
        raised = Cat(Cat(events[position[name]] for name in IRQ_EVENTS[cause]).any() for cause in IRQ_CAUSES)
        cause = page["irq_cause"]
        m.d.sync += cause.eq(cause & ~gate(page.written("irq_cause"), access.data) | raised)
        m.d.sync += bus.irq.eq((cause & page["irq_enable"]).any())
        return m
