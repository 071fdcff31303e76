"""A flat crossbar: a scheduler for each input, an arbiter for each output, and the wires between them."""

from collections.abc import Sequence

from amaranth.lib.wiring import In

from upn512.protocol import SwitchConfig

from ..common.structure import Bits, BlockType, Bus, Constant, Instance, Lookup, Structure, Table, planes
from .arbiter import Arbiter, BusArbiter
from .interface import Geometry, Sink, Source
from .pins import Pins, pin_name
from .scheduler import Scheduler
from .starvation_guard import STARVATION_LIMIT


class Crossbar(Structure):
    """Matches inputs to outputs and carries their frames, with the timing of `interface`. It stores none.

    The forwarding crossbar has VCs and multicast. The other carries contributions.

    Members
    -------
    in<i>
        Input i.
    out<i>
        Output i.
    """

    def __init__(
        self, config: SwitchConfig, *, forwarding: bool = True, starvation_limit: int = STARVATION_LIMIT
    ) -> None:
        self.geometry = shape = Geometry(config, forwarding)
        ports = range(config.ports)
        source, sink = In(Pins(Source(shape))), In(Pins(Sink(shape)))
        super().__init__({f"in{port}": source for port in ports} | {f"out{port}": sink for port in ports})
        role = shape.role
        scheduler_type = BlockType(f"{role}_scheduler", lambda: Scheduler(shape, starvation_limit))
        schedulers = self.add_each("scheduler", scheduler_type, config.ports)
        arbiters = self.add_each(
            "arbiter", BlockType(f"{role}_arbiter", lambda: Arbiter(shape)), config.ports
        )

        rooms = [self.input(f"out{port}_room") for port in ports]
        room = shape.room
        from_outputs = {
            "open": planes("open", [arbiter["open"] for arbiter in arbiters]),
            "eligible": planes("eligible", rooms, room["classes"].offset, shape.classes),
            "blocked": planes("blocked", rooms, room["blocked"].offset, shape.vcs),
            "granting": planes("granting", [arbiter["grant"] for arbiter in arbiters]),
            "winners": planes("winners", [arbiter["winner"] for arbiter in arbiters]),
        }
        from_inputs = {
            "requesting": planes("requesting", [scheduler["request"] for scheduler in schedulers]),
            "urgent": planes("urgent", [scheduler["urgent"] for scheduler in schedulers]),
            "outputs": planes("outputs", [scheduler["output"] for scheduler in schedulers]),
        }
        if shape.classes > 1:
            from_inputs["classes"] = planes("classes", [scheduler["tclass"] for scheduler in schedulers])
        dones = Table("dones", tuple(self.input(f"in{port}_done") for port in ports))
        flits = Table("flits", tuple(self.input(f"in{port}_{pin_name('flit')}") for port in ports))

        for port, scheduler, arbiter in zip(ports, schedulers, arbiters, strict=True):
            scheduler["number"] = arbiter["number"] = Constant(port, scheduler_type.inputs["number"])
            for name in (
                "waiting",
                "done",
                *(f"multicast{index}" for index in range(shape.multicast_sources)),
            ):
                scheduler[name] = self.input(f"in{port}_{pin_name(name)}")
            for name, bus in from_outputs.items():
                scheduler[name] = bus
            for name, bus in from_inputs.items():
                arbiter[name] = bus
            arbiter["room"] = Bits(rooms[port], room["vcs"].offset, shape.vcs)
            arbiter["done"] = Lookup(dones, arbiter["winner"])
            arbiter["offered"] = Lookup(flits, arbiter["select"])
            self.outputs[f"in{port}_turn"] = scheduler["turn"]
            self.outputs.update(
                {f"out{port}_{pin_name(name)}": arbiter[name] for name in ("free", "flit", "origin")}
            )
        if shape.multicast_sources:
            self._add_multicast_bus(schedulers, arbiters)

    def _add_multicast_bus(self, schedulers: Sequence[Instance], arbiters: Sequence[Instance]) -> None:
        bus = self.add("bus", BlockType("bus_arbiter", lambda: BusArbiter(len(schedulers))))
        bus["wanting"] = planes("wanting_bus", [scheduler["wants_bus"] for scheduler in schedulers])
        offers = Table("bus_offers", tuple(scheduler["bus_ports"] for scheduler in schedulers))
        wanted = Bus("bus_ports", (Lookup(offers, bus["owner"]),))
        for port, (scheduler, arbiter) in enumerate(zip(schedulers, arbiters, strict=True)):
            scheduler["bus_owner"] = arbiter["bus_owner"] = bus["owner"]
            arbiter["bus_taken"] = bus["taken"]
            arbiter["bus_wants"] = Bits(wanted, port, 1)
