"""Instances of modules that are not Amaranth logic: RAMs, memories and foreign modules."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from amaranth.hdl import IOValue, Shape, Value
from amaranth.hdl._mem import MemoryData, MemoryInstance

from .design import Definition
from .domains import Domains
from .errors import Unsupported
from .names import check_plain

_RAM_MARK = "upn_ram"


@dataclass
class Cell:
    """`module` is a foreign module's name, the definition of a memory, or None for the RAM wrapper."""

    name: str
    module: str | Definition | None
    inputs: dict[str, Any]
    outputs: dict[str, Any]
    parameters: Mapping[str, Any] = field(default_factory=dict)
    attributes: Mapping[str, Any] = field(default_factory=dict)
    paths: Mapping[str, str] = field(default_factory=dict)
    """The input that an output follows within the cycle. A foreign module is taken to have none."""

    @property
    def is_memory(self) -> bool:
        return isinstance(self.module, Definition)


class Platform:
    """What the writer passes to `elaborate`."""

    def get_ram(self, ram: Any) -> Any:
        """A marked memory, on which `DomainRenamer` and `EnableInserter` act as on any other."""
        words = MemoryData(shape=Shape.cast(ram.shape).width, depth=ram.depth, init=[])
        memory = MemoryInstance(data=words, attrs={_RAM_MARK: True})
        memory.write_port(domain="sync", addr=ram.write_address, data=ram.write_data, en=ram.write_enable)
        memory.read_port(
            domain="sync",
            addr=ram.read_address,
            data=Value.cast(ram.read_data),
            en=ram.read_enable,
            transparent_for=(),
        )
        return memory


def is_ram(memory: Any) -> bool:
    """Whether a `MemoryInstance` stands for a `Ram`."""
    return _RAM_MARK in memory._attrs


def ram_cell(name: str, memory: Any, domains: Domains) -> Cell:
    """An instance of the RAM wrapper."""
    (write,), (read,) = memory._write_ports, memory._read_ports
    domain = domains[write._domain]
    inputs = {
        "clk": domain.clk if domain.clk_edge == "pos" else ~domain.clk,
        "write_enable": write._en,
        "write_address": write._addr,
        "write_data": write._data,
        "read_enable": read._en,
        "read_address": read._addr,
    }
    shape = {"WIDTH": len(read._data), "DEPTH": memory._data.depth}
    return Cell(name, None, inputs, {"read_data": read._data}, shape)


def foreign_cell(name: str | None, instance: Any) -> Cell:
    """An Amaranth `Instance`."""
    check_plain(instance.type, "module")
    for parameter in instance.parameters:
        check_plain(parameter, "parameter")
    ports: dict[str, dict[str, Any]] = {"i": {}, "o": {}}
    for port, (value, direction) in instance.ports.items():
        check_plain(port, "port")
        if isinstance(value, IOValue):
            raise Unsupported(f"the IOPort at port {port} of {instance.type}")
        if len(value):
            ports[direction][port] = value
    return Cell(
        name or instance.type, instance.type, ports["i"], ports["o"], instance.parameters, instance.attrs
    )
