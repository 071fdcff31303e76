"""Folds a design into one copy of each group of blocks, without losing a path.

Each input of a copy follows the latest of the outputs that drive that input in any instance. Each output
drives the heaviest load that it has in any instance, through a tree of buffers if that is over `FANOUT`.
So every path of the design has its like in the folded circuit, and is no faster there.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from ..netlist import block_of
from .circuit import WIRE, Circuit, Placed
from .liberty import Cell
from .mapping import FANOUT
from .wiring import Group, Wires, Wiring


@dataclass(frozen=True)
class _Copies:
    """All instances of a structure at one place. Their wires are numbered on from `first`."""

    first: int
    count: int
    size: int

    def at(self, wires: Wires) -> Wires:
        """The numbers that some wires have, in a row for each instance."""
        starts = self.first + self.size * np.arange(self.count, dtype=np.int32)
        return starts[:, None] + wires.ravel()


@dataclass(frozen=True)
class _Leaf:
    """A group of blocks, and its one copy in the circuit."""

    copies: _Copies
    group: Group
    block: str
    placed: Placed

    @property
    def inputs(self) -> dict[str, list[int]]:
        """The nets of the inputs but the clock."""
        return {port: nets for port, nets in self.placed.inputs.items() if port in self.group.members[0]}

    def wires(self, port: str) -> Wires:
        """The wires at a port, in a row for each instance."""
        return _at_port(self.copies, self.group, port)


def fold(wiring: Wiring, circuit: Circuit, buffer: Cell) -> Counter[str]:
    """Fill the circuit. Returns the buffers that the whole design has between blocks, by driving block."""
    design = _Design(circuit)
    design.add(wiring, (), 1)
    source, net_of = design.drivers()
    unit = max(buffer.inputs.values())

    loads = np.zeros(design.size, np.float32)
    drivers: dict[int, tuple[int, ...]] = {}
    for leaf in design.leaves:
        for port, nets in leaf.inputs.items():
            pin_loads = np.array([leaf.placed.loads.get(net, 0) / unit for net in nets], np.float32)
            used = np.flatnonzero(pin_loads)
            # Members that share a net, such as a bus to all of them, are taken together.
            uses = Counter(id(member[port]) for member in leaf.group.members)
            distinct = {id(member[port]): member[port] for member in leaf.group.members}
            sources = source[leaf.copies.at(np.stack([wires[used] for wires in distinct.values()]))]
            weights = np.outer(np.array(list(uses.values()), np.float32), pin_loads[used]).ravel()
            np.add.at(loads, sources.ravel(), np.tile(weights, len(sources)))
            drivers |= _by_sink(np.tile(np.array(nets, np.int64)[used], len(distinct)), net_of[sources])

    loaded = np.flatnonzero((loads > 0) & (net_of > 0))
    heaviest, buffers = np.zeros(net_of.max() + 1, np.float32), np.zeros(net_of.max() + 1, np.int64)
    np.maximum.at(heaviest, net_of[loaded], loads[loaded])
    np.add.at(buffers, net_of[loaded], _tree_sizes(loads[loaded]))
    ends = {
        net: _tree(circuit, buffer, net, float(heaviest[net])) for net in np.flatnonzero(heaviest).tolist()
    }
    for sink, outputs in drivers.items():
        circuit.join(sink, circuit.latest(tuple(ends[net] for net in outputs)))

    counts: Counter[str] = Counter()
    for leaf in design.leaves:
        driven = {net for nets in leaf.placed.outputs.values() for net in nets}
        counts[leaf.block] += int(buffers[list(driven)].sum())
    return +counts


def _by_sink(sinks: NDArray[np.int64], drivers: Wires) -> dict[int, tuple[int, ...]]:
    """The distinct nets, other than constants, that stand in the columns of `drivers` under each sink."""
    pairs = np.unique((sinks << 32 | drivers)[drivers > 0]).tolist()
    groups = groupby(pairs, lambda pair: pair >> 32)
    return {sink: tuple(pair & 0xFFFFFFFF for pair in group) for sink, group in groups}


def _tree_sizes(loads: NDArray[np.float32]) -> NDArray[np.int64]:
    sizes = np.zeros(len(loads), np.int64)
    while (heavy := loads > FANOUT).any():
        loads = np.where(heavy, np.ceil(loads / FANOUT), 0)
        sizes += loads.astype(np.int64)
    return sizes


def _tree(circuit: Circuit, buffer: Cell, net: int, load: float) -> int:
    """Add one branch of a buffer tree, each stage loaded as in the whole tree. Returns its end."""
    stages = []
    while load > FANOUT:
        count = math.ceil(load / FANOUT)
        stages.append(load / count)
        load = count
    net = circuit.through(f"{WIRE}{math.ceil(load)}", net)
    for stage in reversed(stages):
        net = circuit.through(buffer.name, net, (*buffer.inputs, *buffer.outputs))
        net = circuit.through(f"{WIRE}{math.ceil(stage)}", net)
    return net


def _at_port(copies: _Copies, group: Group, port: str) -> Wires:
    wires = np.stack([member[port] for member in group.members])
    return copies.at(wires).reshape(copies.count * len(wires), -1)


class _Design:
    """Every wire of every structure in the design, as numbers in arrays."""

    def __init__(self, circuit: Circuit) -> None:
        self.circuit = circuit
        self.size = 0
        self.leaves: list[_Leaf] = []
        self._nested: list[tuple[_Copies, Group, _Copies, Wiring]] = []

    def add(self, wiring: Wiring, path: tuple[str, ...], count: int) -> _Copies:
        copies = _Copies(self.size, count, wiring.size)
        self.size += count * wiring.size
        for group in wiring.groups.values():
            here = (*path, group.name)
            if isinstance(group.module, Wiring):
                inner = self.add(group.module, here, count * len(group.members))
                self._nested.append((copies, group, inner, group.module))
            elif isinstance(group.module, str):
                self.leaves.append(
                    _Leaf(copies, group, block_of(here), self.circuit.block(group.module, here))
                )
            else:
                self.leaves.append(_Leaf(copies, group, "", self.circuit.pins(group.name, *group.module)))
        return copies

    def drivers(self) -> tuple[Wires, Wires]:
        """For each wire, the wire at the cell that drives it. For each of those, its net in the circuit."""
        source, net_of = np.arange(self.size, dtype=np.int32), np.zeros(self.size, np.int32)
        for outer, group, inner, wiring in self._nested:
            for port, wires in wiring.inputs.items():
                source[inner.at(wires)] = _at_port(outer, group, port)
            for port, wires in wiring.outputs.items():
                source[_at_port(outer, group, port)] = inner.at(wires)
        for leaf in self.leaves:
            # A block may pass an input straight on, or show one net at several outputs.
            first = {net: (port, bit) for port, nets in leaf.inputs.items() for bit, net in enumerate(nets)}
            for port, nets in leaf.placed.outputs.items():
                wires, origins = leaf.wires(port), defaultdict(list)
                net_of[wires] = nets
                for bit, net in enumerate(nets):
                    origin, index = first.setdefault(net, (port, bit))
                    origins[origin].append((bit, index))
                for origin, pairs in origins.items():
                    bits, indices = np.array(pairs).T
                    source[wires[:, bits]] = leaf.wires(origin)[:, indices]
        while not np.array_equal(further := source[source], source):
            source = further
        return source, net_of
