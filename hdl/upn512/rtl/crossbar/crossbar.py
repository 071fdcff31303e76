"""A crossbar: a scheduler for each input, an arbiter for each output, and the wires between them."""

from collections.abc import Sequence

from amaranth.lib.wiring import In

from upn512.protocol import SwitchConfig

from ..common.structure import Bits, Bus, Constant, Instance, Kind, Lookup, Pin, Structure, Table
from .arbiter import Arbiter, BusArbiter
from .interface import Geometry
from .patience import PATIENCE
from .scheduler import Scheduler


def _planes(name: str, pins: Sequence[Pin], low: int = 0, bits: int | None = None) -> Bus:
    """Some bits of one pin from every port, as one set of ports for each bit."""
    chosen = range(low, pins[0].width if bits is None else low + bits)
    return Bus(name, tuple(Bits(pin, bit, 1) for bit in chosen for pin in pins))


class Crossbar(Structure):
    """Joins `in<i>` (a `Geometry.source`) to `out<i>` (a `Geometry.sink`), with the timing of `interface`.

    The forwarding crossbar has VCs, traffic classes and multicast. The other carries contributions.
    """

    def __init__(self, config: SwitchConfig, *, forwarding: bool = True, patience: int = PATIENCE) -> None:
        self.geometry = shape = Geometry(config, forwarding)
        ports = range(config.ports)
        source, sink = In(shape.source), In(shape.sink)
        super().__init__({f"in{port}": source for port in ports} | {f"out{port}": sink for port in ports})
        role = "forward" if forwarding else "contribute"
        scheduler_kind = Kind(f"{role}_scheduler", lambda: Scheduler(shape, patience))
        schedulers = self.add_each("scheduler", scheduler_kind, config.ports)
        arbiters = self.add_each("arbiter", Kind(f"{role}_arbiter", lambda: Arbiter(shape)), config.ports)

        rooms = [self.input(f"out{port}_room") for port in ports]
        room = shape.room
        from_outputs = {
            "open": _planes("open", [arbiter["open"] for arbiter in arbiters]),
            "eligible": _planes("eligible", rooms, room["classes"].offset, shape.classes),
            "blocked": _planes("blocked", rooms, room["blocked"].offset, shape.vcs),
            "granting": _planes("granting", [arbiter["grant"] for arbiter in arbiters]),
            "winners": _planes("winners", [arbiter["winner"] for arbiter in arbiters]),
        }
        from_inputs = {
            "requesting": _planes("requesting", [scheduler["request"] for scheduler in schedulers]),
            "urgent": _planes("urgent", [scheduler["urgent"] for scheduler in schedulers]),
            "outputs": _planes("outputs", [scheduler["output"] for scheduler in schedulers]),
        }
        dones = Table("dones", tuple(self.input(f"in{port}_done") for port in ports))
        lanes = Table("lanes", tuple(self.input(f"in{port}_lane") for port in ports))

        for port, scheduler, arbiter in zip(ports, schedulers, arbiters, strict=True):
            scheduler["number"] = arbiter["number"] = Constant(port, scheduler_kind.inputs["number"])
            for name in ("waiting", "done", *(f"cast{index}" for index in range(shape.casts))):
                scheduler[name] = self.input(f"in{port}_{name}")
            for name, bus in from_outputs.items():
                scheduler[name] = bus
            for name, bus in from_inputs.items():
                arbiter[name] = bus
            arbiter["room"] = Bits(rooms[port], room["vcs"].offset, shape.vcs)
            arbiter["done"] = Lookup(dones, arbiter["winner"])
            arbiter["offered"] = Lookup(lanes, arbiter["select"])
            self.outputs[f"in{port}_turn"] = scheduler["turn"]
            self.outputs.update({f"out{port}_{name}": arbiter[name] for name in ("free", "lane", "origin")})
        if shape.casts:
            self._add_multicast_bus(schedulers, arbiters)

    def _add_multicast_bus(self, schedulers: Sequence[Instance], arbiters: Sequence[Instance]) -> None:
        bus = self.add("bus", Kind("bus_arbiter", lambda: BusArbiter(len(schedulers))))
        bus["wanting"] = _planes("wanting_bus", [scheduler["wants_bus"] for scheduler in schedulers])
        offers = Table("bus_offers", tuple(scheduler["bus_ports"] for scheduler in schedulers))
        wanted = Bus("bus_ports", (Lookup(offers, bus["owner"]),))
        for port, (scheduler, arbiter) in enumerate(zip(schedulers, arbiters, strict=True)):
            scheduler["bus_owner"] = arbiter["bus_owner"] = bus["owner"]
            arbiter["bus_taken"] = bus["taken"]
            arbiter["bus_wants"] = Bits(wanted, port, 1)
