"""The router of a leaf or a spine: from the xPUs that a frame is for to this switch's ports."""

from typing import Any

from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from upn512.protocol import SwitchConfig
from upn512.protocol.config import VCS
from upn512.protocol.events import ROUTER_EVENTS
from upn512.protocol.tiers import MARK_BIT, MARK_BYTE, Role

from ..common import paths
from ..common.assertions import invariant
from ..common.beats import beat_layout
from ..common.bitsets import gate, index_of, one_hot
from ..common.events import events_layout
from ..common.pipeline import delay_beats, flop, latch_on
from ..common.ram import Ram
from ..crossbar.interface import Geometry
from .parser import address_route_layout, route_layout

ROUTER_LATENCY = 3
PathCommand = data.StructLayout(
    {"number": 16, "spine": 16, "path_block": 1, "path_unblock": 1, "plan_bind": 1, "plan_unbind": 1}
)
"""A pulse on the flag of a command register, with the leaf or the xPU and the spine that were written."""


def router_settings(config: SwitchConfig) -> data.StructLayout:
    """The router's registers."""
    return data.StructLayout(
        {"mark_cycles": 16, "mark_cells": 16, "leaf": range(config.leaves), "role": 2, "spray": 1}
    )


class Router(wiring.Component):
    """Applies the rules W4 to W8 and W11 to the parser's verdicts, with a latency of three cycles.

    Members
    -------
    number
        This port's number in its switch. Keep it constant.
    settings
        The registers `role`, `leaf`, `spray`, `mark_cycles` and `mark_cells`.
    command
        A change to the blocked paths or to the planned ones.
    place
        What the port's parser and engine need to know of its place in the fabric.
    cut_through
        The ports that take a frame before its end has arrived.
    waiting
        For each CoS, the outputs whose queue holds a frame.
    buffer_cells
        The cells that hold frames, in both ingress buffers.
    i, addressed
        The frames, and the xPUs that they are for.
    o, route
        The same frames, some of them marked, and the ports that they go to.
    events
        A pulse for a frame that lacks a route, and one for a frame that was marked.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        super().__init__(
            {
                "number": In(range(config.ports)),
                "settings": In(router_settings(config)),
                "command": In(PathCommand),
                "place": Out(paths.place_layout(config)),
                "cut_through": In(config.ports),
                "waiting": In(Geometry(config, forwarding=True).waiting),
                "buffer_cells": In(16),
                "i": In(beat_layout(config)),
                "addressed": In(address_route_layout(config)),
                "o": Out(beat_layout(config)),
                "route": Out(route_layout(config)),
                "events": Out(events_layout(ROUTER_EVENTS)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, place, addressed = self.config, self.place, self.addressed
        self._keep_place(m)
        is_edge, on_spine = place.role == Role.EDGE, place.role == Role.DOWNLINK

        # Look up: split the xPUs by leaf, and read the tables.
        def note(name: str, value: Any) -> Any:
            return latch_on(m, self.i.valid, value, name)

        found = delay_beats(m, self.i, 1, "found")
        xpus = Signal(config.xpus)
        m.d.comb += xpus.eq(Mux(addressed.multicast, addressed.ports, one_hot(addressed.port, config.xpus)))
        remote = Signal(config.leaves)
        m.d.comb += remote.eq(gate(is_edge, paths.other_leaves(config, place, xpus)))
        down = Mux(
            on_spine,
            paths.leaves_of(config, xpus) & ~one_hot(self.number, config.ports),
            gate(place.role != Role.UNUSED, paths.on_own_leaf(config, place, xpus)),
        )
        downwards, climbs = note("downwards", down[: config.ports]), note("climbs", remote.any())
        usable = note("usable", paths.open_spines(m, place, remote))
        hashed = note("hashed", paths.hashed_spine(config, place, addressed.port))
        multicast, tclass = note("multicast", addressed.multicast), note("tclass", addressed.tclass)
        forward, contribute, early, tagged = (
            flop(m, addressed[flag], flag) for flag in ("forward", "contribute", "early", "tagged")
        )
        planned = gate(~multicast, self._planned(m)) & usable

        # Choose the uplink. A contribution for another switch's engine is forwarded like any frame.
        chosen = delay_beats(m, found, 1, "chosen")
        uplinks = paths.UplinkChoice(m, place, usable, hashed, VCS, found.vc)
        uplink = gate(climbs, Mux(planned.any(), planned, uplinks.choice))
        ports = Signal(config.ports)
        m.d.comb += ports.eq(downwards | Cat(Const(0, config.edge_ports), uplink))
        good, at_home = forward | contribute, ~on_spine & ~climbs
        uplinks.taken(good & climbs & usable.any() & ~planned.any() & place.spray)
        route = Signal(route_layout(config), name="chosen_route")
        m.d.sync += [
            route.forward.eq((forward | contribute & ~at_home) & ports.any()),
            route.contribute.eq(contribute & at_home & ports.any()),
            route.early.eq(early & (ports & self.cut_through).any()),
            self.events.drop_route.eq(good & (~ports.any() | climbs & ~usable.any())),
        ]
        with m.If(found.valid):
            m.d.sync += [route.ports.eq(ports), route.port.eq(index_of(ports))]
            m.d.sync += [route.multicast.eq(multicast), route.tclass.eq(tclass)]
        invariant(m, ~good | ((uplink & uplink - 1) == 0), "a frame takes one uplink: {:#x}", uplink)
        invariant(m, ~good | is_edge | ~uplink.any(), "a frame that has come down never goes up again")
        invariant(m, ~good | multicast | ((ports & ports - 1) == 0), "a unicast has one port: {:#x}", ports)

        # Mark.
        standing = Array(self._standing(m))[Cat(chosen.vc, route.tclass)]
        marks = flop(
            m,
            flop(m, tagged & (self.buffer_cells >= self.settings.mark_cells), "markable")
            & (standing & route.ports).any(),
            "marks",
        )
        m.d.comb += [self.o.eq(delay_beats(m, chosen, 1, "marked")), self.events.marked_frames.eq(marks)]
        m.d.sync += self.route.eq(route)
        with m.If(marks):
            m.d.comb += self.o.data[8 * (MARK_BYTE % config.beat_bytes) + MARK_BIT].eq(1)
        return m

    def _keep_place(self, m: Module) -> None:
        config, settings, command, place = self.config, self.settings, self.command, self.place
        first_turns = Array(Const(port % config.spines) for port in range(1 << len(self.number)))
        m.d.comb += [place[name].eq(settings[name]) for name in ("role", "leaf", "spray")]
        m.d.comb += place.first_turn.eq(first_turns[self.number])
        address = (settings.leaf * config.edge_ports + self.number)[: len(place.address)]
        m.d.comb += place.address.eq(flop(m, address, "address"))
        spine = gate(command.spine < config.spines, one_hot(command.spine, config.spines))
        for leaf, shown in enumerate(place.blocked):
            blocked = Signal(config.spines, name=f"blocked{leaf}")
            with m.If((command.path_block | command.path_unblock) & (command.number == leaf)):
                m.d.sync += blocked.eq(blocked & ~spine | gate(command.path_block, spine))
            m.d.comb += shown.eq(blocked)

    def _planned(self, m: Module) -> Any:
        """A cycle after a beat: the set that holds the spine planned for its destination, if there is one."""
        config, command, read = self.config, self.command, self.addressed.port
        m.submodules.plans = plans = Ram(max(1, len(self.place.first_turn)), config.xpus)
        binds = command.plan_bind & (command.spine < config.spines)
        changes = (binds | command.plan_unbind) & (command.number < config.xpus)
        written, in_use = command.number[: len(read)], Signal(config.xpus)
        changed = one_hot(written, config.xpus)
        with m.If(changes):
            m.d.sync += in_use.eq(in_use & ~changed | gate(binds, changed))
        m.d.comb += plans.write(written, command.spine, changes & binds)
        known = self.i.valid & in_use.bit_select(read, 1) & ~(changes & (written == read))
        m.d.comb += plans.read(read, known)
        return gate(flop(m, known, "has_plan"), one_hot(plans.read_data, config.spines))

    def _standing(self, m: Module) -> list[Any]:
        """For each CoS, the outputs whose queue has held a frame since the last period began (rule W11)."""
        period, left = self.settings.mark_cycles, Signal(16)
        m.d.sync += left.eq(Mux(left > 1, left - 1, period))
        every = []
        for cos, waiting in enumerate(self.waiting):
            so_far, standing = (Signal.like(waiting, name=f"{name}{cos}") for name in ("so_far", "standing"))
            with m.If(period == 0):
                m.d.sync += [so_far.eq(0), standing.eq(0)]
            with m.Elif(left == 1):
                m.d.sync += [so_far.eq(waiting), standing.eq(so_far & waiting)]
            with m.Else():
                m.d.sync += [so_far.eq(so_far & waiting), standing.eq(standing & waiting)]
            every.append(standing)
        return every
