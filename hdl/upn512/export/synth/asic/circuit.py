"""A flat circuit of library cells, built for timing only."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..netlist import Netlist, block_of
from .liberty import Cell, Library

WIRE, MERGE = "upn_wire_", "upn_merge"
"""Cells without delay. `upn_wire_<n>` loads its driver like n buffers; a merge follows its later input."""


class Gate(NamedTuple):
    """A cell in the circuit. Net 0 is a constant."""

    cell: str
    pins: dict[str, int]
    name: str | None = None
    """The source's name for its output, if one survived."""
    block: str | None = None
    """The block that a flip-flop counts for."""


class Placed(NamedTuple):
    """The nets at the ports of a block, and the capacitance in fF on each of them."""

    inputs: dict[str, list[int]]
    outputs: dict[str, list[int]]
    loads: Mapping[int, float]


class Circuit:
    """Mapped blocks side by side. Every flip-flop is on one ideal clock, and so is every pin of a RAM."""

    def __init__(self, library: Library, flip_flop: Cell, netlists: Mapping[str, Netlist]) -> None:
        self.library, self.flip_flop, self.netlists = library, flip_flop, netlists
        self.gates: list[Gate] = []
        self._size = 1
        self._joined: dict[int, int] = {}
        self._merged: dict[tuple[int, ...], int] = {}

    def block(self, module: str, path: Sequence[str]) -> Placed:
        """Add one copy of a mapped block."""
        first, ports = len(self.gates), self._place(module, path)
        outputs = {
            name for name, port in self.netlists[module].ports.items() if port["direction"] == "output"
        }
        return self._placed(ports, outputs, first)

    def pins(self, name: str, port: str, width: int) -> Placed:
        """Add flip-flops that drive a pin of the design from their `q`, or take it at their `d`."""
        first, nets = len(self.gates), [self._net() for _ in range(width)]
        for index, net in enumerate(nets):
            self._register(f"{name}[{index}]" if width > 1 else name, "", net, drives=port == "q")
        return self._placed({port: nets}, {"q"}, first)

    def through(self, cell: str, net: int, pins: Sequence[str] = ("A", "Y")) -> int:
        """Add a cell with one input on a net, and return its output."""
        output = self._net()
        self.gates.append(Gate(cell, {pins[0]: net, pins[1]: output}))
        return output

    def latest(self, nets: tuple[int, ...]) -> int:
        """A net that changes with the latest of `nets`."""
        if len(nets) == 1:
            return nets[0]
        if nets not in self._merged:
            a, b = self.latest(nets[: len(nets) // 2]), self.latest(nets[len(nets) // 2 :])
            self._merged[nets] = self._net()
            self.gates.append(Gate(MERGE, {"A": a, "B": b, "Y": self._merged[nets]}))
        return self._merged[nets]

    def join(self, one: int, other: int) -> None:
        """Make two nets one, unless either is a constant."""
        if one and other and (one := self._root(one)) != (other := self._root(other)):
            self._joined[one] = other

    def verilog(self, instances: Sequence[str]) -> Iterator[str]:
        """The module `circuit`, given a name for each gate. A constant pin is left open."""
        yield "module circuit (clk);\n  input clk;\n"
        for gate, instance in zip(self.gates, instances, strict=True):
            pins = [f".{pin}(n{self._root(net)})" for pin, net in gate.pins.items() if net]
            if gate.block is not None:
                pins.append(f".{self.library.cells[gate.cell].clock}(clk)")
            yield f"  {gate.cell} {instance} ({', '.join(pins)});\n"
        yield "endmodule\n"

    def _net(self) -> int:
        self._size += 1
        return self._size - 1

    def _root(self, net: int) -> int:
        while net in self._joined:
            net = self._joined[net]
        return net

    def _register(self, name: str, block: str, net: int, *, drives: bool) -> None:
        cell = self.flip_flop
        pin = cell.outputs[0] if drives else cell.data
        self.gates.append(Gate(cell.name, {pin: net}, name, block))

    def _placed(self, ports: dict[str, list[int]], outputs: set[str], first: int) -> Placed:
        loads: dict[int, float] = defaultdict(float)
        for gate in self.gates[first:]:
            inputs = self.library.cells[gate.cell].inputs
            for pin, net in gate.pins.items():
                loads[self._root(net)] += inputs.get(pin, 0) if net else 0
        roots = {name: [self._root(net) for net in nets] for name, nets in ports.items()}
        return Placed(
            {name: nets for name, nets in roots.items() if name not in outputs},
            {name: nets for name, nets in roots.items() if name in outputs},
            loads,
        )

    def _place(self, module: str, path: Sequence[str]) -> dict[str, list[int]]:
        netlist, numbers = self.netlists[module], defaultdict[int, int](self._net)
        prefix = "".join(f"{step}." for step in path if step)

        def nets(bits: Sequence[int | str]) -> list[int]:
            return [numbers[bit] if isinstance(bit, int) else 0 for bit in bits]

        for instance, body in netlist.cells.items():
            connections = body["connections"]
            if instance in netlist.apart:
                inner = self._place(body["type"], (*path, *instance.split(".")))
                for port, bits in connections.items():
                    for outer, net in zip(nets(bits), inner[port], strict=False):
                        self.join(outer, net)
            elif body["type"] == netlist.design.ram:
                block = block_of([*path, *instance.split(".")])
                for port in (port for port in connections if port != "clk"):
                    drives = body["port_directions"][port] == "output"
                    for net in filter(None, nets(connections[port])):
                        self._register(f"{prefix}{instance}.{port}", block, net, drives=drives)
            else:
                cell = self.library.cells[body["type"]]
                pins = {pin: nets(bits)[0] for pin, bits in connections.items() if bits and pin != cell.clock}
                label = netlist.label(instance)
                name = None if label == "unnamed" and not cell.clock else prefix + label
                owner = block_of([*path, *label.split(".")[:-1]]) if cell.clock else None
                self.gates.append(Gate(cell.name, pins, name, owner))
        return {name: nets(port["bits"]) for name, port in netlist.ports.items()}
