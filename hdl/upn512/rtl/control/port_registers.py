"""The registers, counters and interrupt of one port."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.registers import (
    IRQ_CAUSES,
    IRQ_EVENTS,
    LINK_COUNTERS,
    counter_blocks,
    port_counters,
    port_registers,
)

from ..common.assertions import invariant
from ..common.bitsets import gate
from ..common.events import events_layout
from ..common.pipeline import flop, latch_on
from ..egress.deficit_round_robin import WEIGHT_BITS
from ..ingress.class_occupancy import CLASS_SETTINGS_LAYOUT
from ..ingress.parser import ParserControl
from ..ingress.router import PathCommand, router_settings
from ..link import SETTINGS_LAYOUT, STATUS_LAYOUT
from ..link.pause import PAUSE_SETTINGS_LAYOUT, PAUSE_STATUS_LAYOUT
from ..phy import status_layout
from ..reduce.layouts import EngineControl
from .bus import AccessLayout, RegisterPage, SharedLayout
from .counters import Counters


class ControlBus(wiring.Signature):
    """The register bus, seen from a port.

    Members
    -------
    selected
        A pulse: this port is to carry out `access`.
    access
        The word address, the direction and the data.
    shared
        The global settings.
    members
        The set of ports in the global `members` register.
    busy
        The access is not finished. It rises in the cycle after `selected`.
    read_data
        The result of the latest read.
    irq
        An enabled interrupt cause is set.
    """

    def __init__(self, config: SwitchConfig) -> None:
        super().__init__(
            {
                "selected": In(1),
                "access": In(AccessLayout),
                "shared": In(SharedLayout),
                "members": In(config.xpus),
                "busy": Out(1),
                "read_data": Out(32),
                "irq": Out(1),
            }
        )


class PortRegisters(wiring.Component):
    """A port's page of the register map.

    Members
    -------
    control
        The register bus.
    events
        A pulse for each counter that is to count.
    link_settings, link_status
        The link's registers.
    phy_status
        The PHY's registers, if there is one.
    parser
        The parser's settings and group commands.
    buffer_cells
        The cells that hold frames, in both ingress buffers.
    engine
        The reduction engine's commands and status.
    cut_through, ecc_inject
        The registers of these names.
    weights
        The `class_weight` registers.
    halted, ecc_inject_control
        With `ecc`: the registers of these names.
    pause_settings, pause_status, class_settings
        With `pause_frames`: the registers of PAUSE and PFC.
    router_settings, path_command
        In two tiers: the router's registers and commands.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        pause = {
            "pause_settings": Out(PAUSE_SETTINGS_LAYOUT),
            "pause_status": In(PAUSE_STATUS_LAYOUT),
            "class_settings": Out(CLASS_SETTINGS_LAYOUT),
        }
        tiers = {"router_settings": Out(router_settings(config)), "path_command": Out(PathCommand)}
        super().__init__(
            {
                "control": Out(ControlBus(config)),
                "events": In(events_layout(port_counters(config))),
                "link_settings": Out(SETTINGS_LAYOUT),
                "link_status": In(STATUS_LAYOUT),
                "parser": Out(ParserControl(config)),
                "buffer_cells": In(16),
                "engine": Out(EngineControl(config)),
                "cut_through": Out(1),
                "weights": Out(data.ArrayLayout(WEIGHT_BITS, config.traffic_classes)),
                "ecc_inject": Out(2),
                **({"halted": In(1), "ecc_inject_control": Out(2)} if config.ecc else {}),
                **(pause if config.pause_frames else {}),
                **(tiers if config.leaves else {}),
                **({"phy_status": In(status_layout(config))} if config.phy else {}),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, bus, parser, engine = self.config, self.control, self.parser, self.engine
        # The bus reaches every port, so it gets a cycle to itself before anything decodes it.
        go = flop(m, bus.selected, "go")
        access = latch_on(m, bus.selected, bus.access, "access", reset=True)
        page = RegisterPage(m, port_registers(config), access, go, bus.read_data)
        m.d.comb += [
            self.link_settings.eq(page.struct(SETTINGS_LAYOUT)),
            parser.settings.shim_ethertype.eq(bus.shared.shim_ethertype),
            parser.settings.compute_enable.eq(page["compute_enable"]),
            parser.settings.check_source.eq(page["check_source"]),
            self.cut_through.eq(page["cut_through"]),
            parser.reach.eq(page["reach"]),
            parser.members.eq(bus.members),
            engine.members.eq(bus.members),
            engine.ethertype.eq(bus.shared.shim_ethertype),
            self.weights.eq(Cat(page[f"class_weight{index}"] for index in range(config.traffic_classes))),
            self.ecc_inject.eq(page["ecc_inject"] if config.ecc else 0),
            *(page[name].eq(self.link_status[name]) for name in STATUS_LAYOUT.members),
            page["buffer_cells"].eq(self.buffer_cells),
            page["slots_bound"].eq(engine.bound),
            page["slots_busy"].eq(engine.busy),
            page["missing"].eq(engine.missing),
        ]
        if config.ecc:
            m.d.comb += [
                page["halted"].eq(self.halted),
                self.ecc_inject_control.eq(page["ecc_inject_control"]),
            ]
        if config.pause_frames:
            m.d.comb += [
                self.pause_settings.eq(page.struct(PAUSE_SETTINGS_LAYOUT)),
                self.class_settings.eq(page.struct(CLASS_SETTINGS_LAYOUT)),
                *(page[name].eq(self.pause_status[name]) for name in PAUSE_STATUS_LAYOUT.members),
            ]
        if config.phy:
            m.d.comb += [page[name].eq(self.phy_status[name]) for name in status_layout(config).members]

        # Commands.
        with m.If(page.written("reach_load")):
            m.d.sync += page["reach"].eq(bus.members)
        slot = engine.command
        binds = flop(m, page.written("slot_bind"), "binds")
        unbinds = flop(m, page.written("slot_unbind"), "unbinds")
        bind = Signal()
        with m.If(binds | unbinds):
            m.d.sync += bind.eq(binds)
        m.d.comb += [
            parser.group_command.group.eq(page.argument("group_bind", "group")),
            parser.group_command.bind.eq(flop(m, page.written("group_bind"), "group_binds")),
            parser.group_command.unbind.eq(flop(m, page.written("group_unbind"), "group_unbinds")),
            slot.generation.eq(bus.shared.bind_generation),
            slot.epoch.eq(bus.shared.bind_epoch),
            slot.group.eq(page.argument("slot_bind", "group")),
            slot.slot.eq(page.argument("slot_bind", "slot")),
            slot.bind.eq(bind),
            slot.go.eq(binds | unbinds),
        ]

        if config.leaves:
            path = self.path_command
            m.d.comb += [
                self.router_settings.eq(page.struct(router_settings(config))),
                path.number.eq(page.argument("path_block", "leaf")),
                path.spine.eq(page.argument("path_block", "spine")),
            ]
            for name in ("path_block", "path_unblock", "plan_bind", "plan_unbind"):
                m.d.comb += path[name].eq(flop(m, page.written(name), f"{name}s"))

        # Counters.
        position = {name: index for index, name in enumerate(port_counters(config))}
        m.submodules.counters = counters = Counters(len(position))
        events = flop(m, self.events.as_value(), "happened")
        word = access.word
        skipped: Any = LINK_COUNTERS // 4  # the words below `word` that are not counters
        for offset, block in list(counter_blocks(config).items())[1:]:
            skipped = Mux(word < offset // 4, skipped, offset // 4 - position[next(iter(block))])
        m.d.comb += counters.events.eq(events)
        with m.If(go):
            m.d.sync += counters.read.eq(~access.write & (word >= LINK_COUNTERS // 4))
            m.d.sync += counters.index.eq(word - skipped)
        with m.If(counters.done):
            m.d.sync += [counters.read.eq(0), bus.read_data.eq(counters.value)]
        m.d.sync += bus.busy.eq(bus.selected | go | slot.go | engine.binding | counters.read)
        invariant(m, ~(bus.selected & bus.busy), "an access starts after the one before has finished")

        # Interrupts. If an event comes in the same cycle as a clear, its cause stays set.
        raised = Cat(Cat(events[position[name]] for name in IRQ_EVENTS[cause]).any() for cause in IRQ_CAUSES)
        cause = page["irq_cause"]
        m.d.sync += cause.eq(cause & ~gate(page.written("irq_cause"), access.data) | raised)
        m.d.sync += bus.irq.eq((cause & page["irq_enable"]).any())
        return m
