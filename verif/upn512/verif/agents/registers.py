"""The switch's registers by name, over AXI4-Lite, with the golden model's as their mirror."""

from collections.abc import Iterable
from typing import Any

from cocotbext.axi import AxiResp

from upn512.model import BusError, SwitchModel
from upn512.model.bus import WORD_BITS, WORD_MASK
from upn512.model.portsets import set_of
from upn512.protocol.registers import (
    Access,
    global_address,
    global_registers,
    port_register_address,
    port_registers,
)
from upn512.verif.kit.part import Listener, Scoreboard

from .axi_lite import ACCESS_CYCLES, AxiLiteAgent, Transfer

__all__ = ["ACCESS_CYCLES", "RegisterBus", "RegisterScoreboard"]
_WHOLE_WORD = (1 << WORD_BITS // 8) - 1


class RegisterScoreboard(Scoreboard):
    """Repeats each write in the setting `model`, and compares each response with the model's.

    It also compares the data of constants and settings. Counters and status change on their own, so a test
    compares those, when it knows that they are steady.
    """

    def __init__(self, name: str, parent: Any) -> None:
        super().__init__(name, parent)
        self.model: SwitchModel = self.setting("model")
        self.observed = Listener("observed", self, self._check)

    def restart(self) -> None:
        self.model.reset()

    def _check(self, transfer: Transfer) -> None:
        expected: dict[str, object] = {"response": AxiResp.OKAY.name}
        try:
            if not transfer.write:
                access = self.model.addresses.for_read(transfer.address).register.access
                if access is Access.CONSTANT or (access is Access.SETTING and not transfer.during_write):
                    expected["data"] = self.model.read(transfer.address)
            elif transfer.strobe == _WHOLE_WORD:
                self.model.write(transfer.address, transfer.data)
            else:
                raise BusError("part of a word")
        except BusError:
            expected = {"response": AxiResp.SLVERR.name}
        actual = {"response": transfer.response.name, "data": transfer.data}
        place = f"at {transfer.address:#x}"
        self.compare(
            "response to a write" if transfer.write else "read",
            {place: expected},
            {place: {name: actual[name] for name in expected}},
        )


class RegisterBus(AxiLiteAgent):
    """An AXI4-Lite agent with a `RegisterScoreboard` behind it. Setting: `model`, a `SwitchModel`."""

    def __init__(self, name: str, parent: Any, model: SwitchModel | None = None) -> None:
        super().__init__(name, parent)
        self.model: SwitchModel = model or self.setting("model")

    def build_phase(self) -> None:
        super().build_phase()
        self.scoreboard = RegisterScoreboard.create(
            "scoreboard", self, model=self.model, context=self.context
        )

    def connect_phase(self) -> None:
        super().connect_phase()
        self.observed.connect(self.scoreboard.observed)

    async def write_word(self, address: int, value: int) -> bool:
        """Write a word. Returns whether the switch took it."""
        response = await self.access(address, value.to_bytes(4, "little"))
        return bool(response.resp == AxiResp.OKAY)

    async def check_word(self, address: int) -> bool:
        """Read a word, and compare it. Returns whether the switch gave it."""
        response = await self.access(address, 4)
        try:
            expected = {"response": AxiResp.OKAY.name, "data": self.model.read(address)}
        except BusError:
            expected = {"response": AxiResp.SLVERR.name, "data": 0}
        actual = {"response": response.resp.name, "data": int.from_bytes(response.data, "little")}
        self.compare("read", {f"at {address:#x}": expected}, {f"at {address:#x}": actual})
        return bool(response.resp == AxiResp.OKAY)

    def addresses(self, name: str, port: int | None = None) -> list[int]:
        """The words of a register. Without a port, a port's register is that of the selected page."""
        if register := global_registers(self.config).get(name):
            return [global_address(register, word) for word in range(register.words)]
        register = port_registers(self.config)[name]
        return [port_register_address(register, port, word) for word in range(register.words)]

    async def write(self, name: str, value: int, port: int | None = None) -> None:
        for word, address in enumerate(self.addresses(name, port)):
            await self.write_word(address, value >> WORD_BITS * word & WORD_MASK)

    async def write_each(self, ports: Iterable[int], **values: int) -> None:
        """Write registers of several ports through the selected page."""
        await self.stage(select=set_of(ports))
        for name, value in values.items():
            await self.write(name, value)

    async def stage(self, **values: int) -> None:
        """Write those global settings that do not hold their value yet."""
        for name, value in values.items():
            if self.model.settings[name] != value:
                await self.write(name, value)

    async def read(self, name: str, port: int | None = None) -> int:
        """A register's value."""
        value = 0
        for word, address in enumerate(self.addresses(name, port)):
            response = await self.access(address, 4)
            self.compare(f"response to a read of `{name}`", AxiResp.OKAY.name, response.resp.name, port)
            value |= int.from_bytes(response.data, "little") << WORD_BITS * word
        return value

    async def check(self, name: str, port: int | None = None) -> int:
        """Read a register, and compare it with the model's."""
        actual = await self.read(name, port)
        words = enumerate(self.addresses(name, port))
        self.compare(
            f"`{name}`", sum(self.model.read(at) << WORD_BITS * word for word, at in words), actual, port
        )
        return actual
