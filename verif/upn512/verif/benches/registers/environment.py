"""The registers against the golden model's, with the bench standing in for each port."""

from collections.abc import Iterable
from typing import Any

from upn512.model import SwitchModel
from upn512.protocol.link import LINK_SETTINGS, LINK_STATUS, pack_settings
from upn512.protocol.registers import port_counters
from upn512.rtl.ingress.class_occupancy import CLASS_SETTINGS_LAYOUT
from upn512.rtl.ingress.groups import GroupCommand
from upn512.rtl.ingress.parser import ParserSettings
from upn512.rtl.link import STATUS_LAYOUT
from upn512.rtl.link.pause import PAUSE_SETTINGS_LAYOUT, PAUSE_STATUS_LAYOUT
from upn512.rtl.reduce.layouts import slot_command_layout
from upn512.verif.agents.registers import RegisterBus
from upn512.verif.kit.bench import Bench
from upn512.verif.kit.environment import Environment, Part
from upn512.verif.kit.pins import Pin, StructPin

from .design import RegisterBlock

STATUS_INPUTS = {
    "buffer_cells": "buffer_cells",
    "slots_bound": "engine_bound",
    "slots_busy": "engine_busy",
    "missing": "engine_missing",
}
"""The pin behind each status register that is not the link's."""


class PortStub(Part):
    """Raises events, shows status, records commands and takes its time over a bind."""

    def __init__(self, port: int, parent: Any, model: SwitchModel) -> None:
        super().__init__(f"p{port}", parent)
        self.port, self._model, self._counters = port, model, port_counters(self.config)
        self._inputs = STATUS_INPUTS | ({"halted": "halted"} if self.config.ecc else {})
        self._injections = ("ecc_inject", *["ecc_inject_control"] * self.config.ecc)
        names = (
            "events",
            "engine_binding",
            "link_settings",
            "parser_reach",
            "parser_members",
            "engine_members",
            "engine_ethertype",
            "cut_through",
            "weights",
            *self._injections,
            *self._inputs.values(),
        )
        self.pins = {name: Pin(self.dut, f"p{port}_{name}") for name in names}
        self._status = StructPin(self.dut, f"p{port}_link_status", STATUS_LAYOUT)
        self._parser = StructPin(self.dut, f"p{port}_parser_settings", ParserSettings)
        self._group = StructPin(self.dut, f"p{port}_parser_group_command", GroupCommand)
        self._slot = StructPin(self.dut, f"p{port}_engine_command", slot_command_layout())
        pause = {
            "pause_settings": PAUSE_SETTINGS_LAYOUT,
            "class_settings": CLASS_SETTINGS_LAYOUT,
            "pause_status": PAUSE_STATUS_LAYOUT,
        }
        self._pause = {
            name: StructPin(self.dut, f"p{port}_{name}", layout)
            for name, layout in pause.items()
            if self.config.pause_frames
        }

    def restart(self) -> None:
        self.busy_events = 0
        """Events that fire in every cycle, as a set."""
        self.random_events = 0
        """Events that fire in half the cycles."""
        self.commands: list[tuple[str, dict[str, int]]] = []
        self.binding = 0
        """Cycles that the present bind still takes."""
        self.show(dict.fromkeys([*self._inputs, *STATUS_LAYOUT.members, *PAUSE_STATUS_LAYOUT.members], 0))
        self.drive()

    def show(self, values: dict[str, int]) -> None:
        """Drive every status input."""
        self._status.drive(self._status.pack(**{field.name: values[field.name] for field in LINK_STATUS}))
        if pause := self._pause.get("pause_status"):
            pause.drive(pause.pack(**{name: values[name] for name in PAUSE_STATUS_LAYOUT.members}))
        for name, pin in self._inputs.items():
            self.pins[pin].drive(values[name])

    def sample(self) -> None:
        self.binding = max(0, self.binding - 1)
        for name, fired in self._group.fields("bind", "unbind").items():
            if fired:
                self.commands.append((f"group_{name}", self._group.fields("group")))
        if self.binding and self.commands[-1][0] == "slot":
            self.compare(
                "command during a bind",
                self.commands[-1][1],
                self._slot_fields() | {"bind": self.commands[-1][1]["bind"]},
                self.port,
            )
            self.commands[-1][1]["bind"] = self._slot.field("bind")
        if self._slot.field("go"):
            self.commands.append(("slot", self._slot_fields() | {"bind": -1}))
            self.binding = self.random.randint(9, 40)

    def _slot_fields(self) -> dict[str, int]:
        return self._slot.fields("slot", "group", "epoch", "generation")

    def drive(self) -> None:
        events = self.busy_events | self.random_events & self.random.getrandbits(len(self._counters))
        self.pins["events"].drive(events)
        self.pins["engine_binding"].drive(self.binding > 0)
        if events:
            for bit, name in enumerate(self._counters):
                if events >> bit & 1:
                    self._model.count(self.port, name)

    def check_outputs(self) -> None:
        """Compare the settings that reach the port with the model's."""
        state = self._model.ports[self.port]
        settings = state.settings | self._model.settings
        expected = {
            "link_settings": pack_settings({field.name: settings[field.name] for field in LINK_SETTINGS}),
            "parser_reach": state.rules.reach,
            "parser_members": settings["members"],
            "engine_members": settings["members"],
            "engine_ethertype": settings["shim_ethertype"],
            "cut_through": settings["cut_through"],
            "weights": sum(settings[f"class_weight{c}"] << 8 * c for c in range(self.config.traffic_classes)),
            **{name: settings.get(name, 0) for name in self._injections},
        }
        self.compare("settings", expected, {name: self.pins[name].read() for name in expected}, self.port)
        if self._pause:
            shown = self._pause["pause_settings"].fields(*PAUSE_SETTINGS_LAYOUT.members)
            shown |= self._pause["class_settings"].fields(*CLASS_SETTINGS_LAYOUT.members)
            self.compare("pause settings", {name: settings[name] for name in shown}, shown, self.port)
        wanted = {name: settings[name] for name in ParserSettings.members}
        self.compare("parser settings", wanted, self._parser.fields(*wanted), self.port)

    def waits(self) -> Iterable[str]:
        if self.binding:
            yield f"port {self.port} is binding a slot"


class RegistersEnv(Environment):
    """A master on the bus and a stub behind each page."""

    reset_tree = True

    def build_phase(self) -> None:
        self.model = SwitchModel(self.config)
        self.bus = RegisterBus.create("bus", self, model=self.model)
        self.stubs = [PortStub(port, self, self.model) for port in range(self.config.ports)]
        self.irq = Pin(self.dut, "irq")

    async def finish(self) -> None:
        await self.cycles(6)
        self.compare("irq", self.model.irq, bool(self.irq.read()))
        for stub in self.stubs:
            stub.check_outputs()


BENCH = Bench("registers", RegisterBlock, RegistersEnv, ("small", "ecc", "tiled", "packed"), backdoor=True)
