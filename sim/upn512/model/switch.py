"""The untimed switch: registers, parser, forwarding and engines, one whole frame at a time."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

from upn512.protocol import SwitchConfig
from upn512.protocol.config import FCS_BYTES
from upn512.protocol.ethernet import ETHERNET_FIELDS, MIN_LENGTH, port_address
from upn512.protocol.registers import (
    FIRST_PORT_PAGE,
    GLOBAL_PAGE,
    IRQ_CAUSES,
    IRQ_EVENTS,
    SELECTED_PAGE,
    Access,
    Register,
    global_registers,
    port_counters,
    port_registers,
)
from upn512.protocol.tiers import Role

from .bus import WORD_MASK, AddressMap, Location
from .parser import Group, IngressRules, Verdict, classify
from .portsets import ports_in
from .router import REPLIES, Router
from .slots import ReductionEngine, Reply

_CAUSE_OF = {event: 1 << bit for bit, cause in enumerate(IRQ_CAUSES) for event in IRQ_EVENTS[cause]}


class Departure(NamedTuple):
    """A frame, without FCS, that leaves the switch."""

    port: int
    vc: int
    frame: bytes


class Offer(NamedTuple):
    """The next frame of a reply that an engine owes."""

    reply: Reply
    frame: bytes
    ranks: int
    outputs: int
    """The ports that lead to those ranks."""


class PortState:
    """Everything behind one port's page of registers."""

    def __init__(self, config: SwitchConfig, port: int, irq_changed: Callable[[int, bool], None]) -> None:
        registers = port_registers(config)
        self.settings = _reset_values(registers)
        self.counters = dict.fromkeys(port_counters(config), 0)
        self.status: dict[str, int] = defaultdict(int)
        """Registers that only a timed model knows: the link's status and `buffer_cells`."""
        self.irq_cause = 0
        self.rules = IngressRules(port, registers["reach"].reset)
        self.engine = ReductionEngine(config, port, self.count)
        self.router = Router(config, port) if config.leaves else None
        self._port = port
        self._irq_changed = irq_changed

    def count(self, event: str, times: int = 1) -> None:
        """Count an event, and raise its interrupt cause."""
        self.counters[event] += times
        if event in _CAUSE_OF:
            self.irq_cause |= _CAUSE_OF[event]
            self._update_irq()

    def value(self, register: Register) -> int:
        """The whole value of a readable register."""
        if register.access is Access.SETTING:
            return self.settings[register.name]
        if register.access is Access.COUNTER:
            return self.counters[register.name]
        known = {
            "irq_cause": self.irq_cause,
            "reach": self.rules.reach,
            "missing": self.engine.last_missing,
            "slots_bound": self.engine.bound,
            "slots_busy": self.engine.busy,
        }
        return known.get(register.name, self.status[register.name])

    def write(self, location: Location, word: int, shared: Mapping[str, int]) -> None:
        """Write one word. Commands take their operands from the `shared` settings of page 0."""
        register = location.register
        if register.access is Access.SETTING:
            self.settings[register.name] = location.merge(self.settings[register.name], word)
            self.rules.compute_enable = bool(self.settings["compute_enable"])
            self.rules.check_source = bool(self.settings["check_source"])
            if self.router:
                self.router.configure(*(self.settings[name] for name in ("role", "leaf", "spray")))
                self.rules.port = self.engine.port = self.router.address
                self.rules.trunk = self.router.role.is_trunk
        elif register.access is Access.CLEAR:
            self.irq_cause &= ~word
        else:
            operands = {field.name: word >> field.low & (1 << field.bits) - 1 for field in register.fields}
            if self.router and register.name.startswith(("path_", "plan_")):
                self.router.command(register.name, **operands)
            else:
                self._command(register.name, shared, **operands)
        self._update_irq()

    def offers(self, shim_ethertype: int) -> list[Offer]:
        """What the engine has to send now."""
        replies = self.engine.replies(shim_ethertype)
        if self.router is None:
            offers = [Offer(reply, reply.frame, reply.ports, reply.ports) for reply in replies]
        else:
            offers = [offer for reply in replies if (offer := self._offer(self.router, reply))]
        for offer in offers:
            self.engine.offered(offer.reply)
        return offers

    def sent(self, offer: Offer, outputs: int) -> None:
        """An offer has begun to leave on these ports."""
        if self.router and outputs >> self.engine.config.edge_ports:
            offer.reply.spine = None
        self.engine.sent(offer.reply, offer.ranks & self.router.behind(outputs) if self.router else outputs)

    def _offer(self, router: Router, reply: Reply) -> Offer | None:
        """W9 and W10."""
        while reply.ports:
            receiver, frame, ranks = router.receiver(reply.kind, reply.ports), reply.frame, reply.ports
            if receiver is not None:
                address = port_address(receiver)
                frame, ranks = address + frame[len(address) :], 1 << receiver
            path = router.route(ranks, ETHERNET_FIELDS["target"].read(frame), REPLIES, spine=reply.spine)
            if not path.stranded:
                router.take_turn(REPLIES, path.turn)
                reply.spine = reply.spine if path.turn is None else path.turn
                return Offer(reply, frame, ranks, path.ports)
            self.count("reduce_drop_route")
            self.engine.sent(reply, ranks & ~router.own_leaf or ranks)
        return None

    def _command(self, name: str, shared: Mapping[str, int], group: int = 0, slot: int = 0) -> None:
        members, entry = shared["members"], group % self.engine.config.groups
        match name:
            case "reach_load":
                self.rules.reach = members
            case "group_bind":
                self.rules.groups[entry] = Group(group, members)
            case "group_unbind":
                self.rules.groups.pop(entry, None)
            case "slot_bind":
                self.engine.bind(slot, group, shared["bind_epoch"], shared["bind_generation"], members)
            case "slot_unbind":
                self.engine.unbind(slot)
            case _:
                raise ValueError(f"the model does not know the command {name}")

    def _update_irq(self) -> None:
        self._irq_changed(self._port, bool(self.irq_cause & self.settings["irq_enable"]))


class SwitchModel:
    """What a switch does, without the time that it takes: a scoreboard for the RTL."""

    def __init__(self, config: SwitchConfig) -> None:
        self.config = config
        self.addresses = AddressMap(config)
        self.irq_rises: Callable[[], None] | None = None
        self.reset()

    def reset(self) -> None:
        """Return to the state after `rst`."""
        self.settings = _reset_values(global_registers(self.config))
        self.irq_ports = 0
        self.ports = [PortState(self.config, port, self._irq_changed) for port in range(self.config.ports)]

    @property
    def irq(self) -> bool:
        """The level of the `irq` pin."""
        return self.irq_ports != 0

    def read(self, address: int) -> int:
        """Read a register's word. Raises `BusError` where the switch answers SLVERR."""
        location = self.addresses.for_read(address)
        register = location.register
        if location.page != GLOBAL_PAGE:
            return location.extract(self.ports[location.page - FIRST_PORT_PAGE].value(register))
        if register.name == "irq_ports":
            return location.extract(self.irq_ports)
        return location.extract(self.settings.get(register.name, register.reset))

    def write(self, address: int, value: int) -> None:
        """Write a register's word. Raises `BusError` where the switch answers SLVERR."""
        location, word = self.addresses.for_write(address), value & WORD_MASK
        if location.page == GLOBAL_PAGE:
            name = location.register.name
            self.settings[name] = location.merge(self.settings[name], word)
        for port in self.reached(location):
            self.ports[port].write(location, word, self.settings)

    def reached(self, location: Location) -> list[int]:
        """The ports whose registers an access to `location` reaches."""
        if location.page == SELECTED_PAGE:
            return list(ports_in(self.settings["select"]))
        return [] if location.page == GLOBAL_PAGE else [location.page - FIRST_PORT_PAGE]

    def count(self, port: int, event: str, times: int = 1) -> None:
        """Note events that the untimed model cannot see, such as a link's."""
        self.ports[port].count(event, times)

    def counter(self, port: int, event: str) -> int:
        """The value of a counter."""
        return self.ports[port].counters[event] & WORD_MASK

    def classify(self, port: int, frame: bytes, vc: int = 0) -> Verdict:
        """The verdict on any bytes that arrive with a good FCS. This changes nothing."""
        if len(frame) < MIN_LENGTH:
            return Verdict("rx_runt")
        if len(frame) + FCS_BYTES > self.config.max_frame_bytes:
            return Verdict("rx_giant")
        state = self.ports[port]
        verdict = classify(self.config, state.rules, self.settings["shim_ethertype"], frame)
        return verdict if verdict.drop or not state.router else self._routed(state.router, verdict, frame, vc)

    def _routed(self, router: Router, verdict: Verdict, frame: bytes, vc: int) -> Verdict:
        target = ETHERNET_FIELDS["target"].read(frame)
        xpus = verdict.outputs if verdict.multicast else 1 << target
        path = router.route(xpus, target, vc, spine=None if verdict.multicast else router.plans.get(target))
        if not path.ports:
            return Verdict("drop_route")
        if verdict.engine is not None and router.role is not Role.DOWNLINK and xpus & router.own_leaf:
            return verdict._replace(engine=path.ports.bit_length() - 1)
        return verdict._replace(outputs=path.ports, engine=None, stranded=path.stranded, turn=path.turn)

    def admit(self, port: int, verdict: Verdict, vc: int) -> None:
        """Count a good frame's verdict, and pass on the turn that it took."""
        if verdict.drop or verdict.stranded:
            self.count(port, verdict.drop or "drop_route")
        if router := self.ports[port].router:
            router.take_turn(vc, verdict.turn)

    def receive(self, port: int, frame: bytes, vc: int = 0) -> list[Departure]:
        """Take a frame, without FCS, and return all that leaves because of it."""
        verdict = self.classify(port, frame, vc)
        self.admit(port, verdict, vc)
        if verdict.engine is None:
            return [Departure(output, vc, frame) for output in ports_in(verdict.outputs)]
        owner = self.ports[verdict.engine]
        owner.engine.accept(self.rank_of(port, frame), frame)
        departures: list[Departure] = []
        while offers := owner.offers(self.settings["shim_ethertype"]):
            for offer in offers:
                departures += (Departure(to, offer.reply.vc, offer.frame) for to in ports_in(offer.outputs))
                owner.sent(offer, offer.outputs)
        return departures

    def rank_of(self, port: int, frame: bytes) -> int:
        """Whose contribution a frame from this port is (W2)."""
        return ETHERNET_FIELDS["source"].read(frame) if self.config.leaves else port

    def _irq_changed(self, port: int, level: bool) -> None:
        if level and not self.irq_ports and self.irq_rises:
            self.irq_rises()
        self.irq_ports = self.irq_ports & ~(1 << port) | level << port


def _reset_values(registers: Mapping[str, Register]) -> dict[str, int]:
    return {name: register.reset for name, register in registers.items() if register.access is Access.SETTING}
