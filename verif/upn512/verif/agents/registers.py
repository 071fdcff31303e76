"""The AXI4-Lite master, with the golden model's registers as its mirror."""

import logging
from collections.abc import Iterable
from typing import Any

from cocotbext.axi import AxiLiteBus, AxiLiteMaster, AxiResp

from upn512.model import BusError, SwitchModel
from upn512.model.bus import WORD_BITS, WORD_MASK
from upn512.model.portsets import set_of
from upn512.protocol.registers import global_address, global_registers, port_register_address, port_registers
from upn512.verif.kit.environment import Part
from upn512.verif.kit.pins import Pin

ACCESS_CYCLES = 2000
"""No access takes longer, even a bind that waits for a largest reply."""
_OUTPUTS = ("awready", "wready", "bvalid", "arready", "rvalid")
_INPUTS = ("awvalid", "wvalid", "bready", "arvalid", "rready")


class RegisterBus(Part):
    """Every write also goes to `model`, and every response is compared with the model's."""

    def __init__(self, name: str, parent: Any, model: SwitchModel) -> None:
        super().__init__(name, parent)
        self.model = model
        self.master: Any = None
        self._env = parent
        self._handshakes = [Pin(self.dut, f"s_axil_{name}") for name in _OUTPUTS]
        for name in _INPUTS:
            Pin(self.dut, f"s_axil_{name}").drive(0)

    def restart(self) -> None:
        self.model.reset()

    def sample(self) -> None:
        # The library would read the outputs while they are still unknown, so it starts after the first reset.
        if self.master is None:
            for pin in self._handshakes:
                pin.read()
            logging.getLogger(f"cocotb.{self.dut._name}.s_axil").setLevel(logging.WARNING)
            self.master = AxiLiteMaster(AxiLiteBus.from_prefix(self.dut, "s_axil"), self.dut.clk)

    async def access(self, address: int, data: bytes | int) -> Any:
        """Write `data`, or read that many bytes, past the model."""
        await self._env.until(lambda: self.master, "the first cycle after reset")
        operation = (
            self.master.read(address, data) if isinstance(data, int) else self.master.write(address, data)
        )
        task = self._env.beside(operation)
        await self._env.until(task.done, f"the response to an access at {address:#x}", ACCESS_CYCLES)
        return task.result()

    async def write_word(self, address: int, value: int) -> bool:
        """Write a word. Returns whether the switch took it."""
        response = await self.access(address, value.to_bytes(4, "little"))
        try:
            self.model.write(address, value)
            expected = AxiResp.OKAY
        except BusError:
            expected = AxiResp.SLVERR
        self.compare(
            "response to a write",
            {f"at {address:#x}": expected.name},
            {f"at {address:#x}": response.resp.name},
        )
        return bool(expected == AxiResp.OKAY)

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
        """A register's value, which is not compared."""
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
