"""A memory of `amaranth.lib.memory` as a module, in the form from which tools infer a RAM.

Where Amaranth's back end leaves a result unknown, the module does as its simulator: a read past the
end gives zero, a write there does nothing, and of two writes to one word the later port wins.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from amaranth.hdl import Shape

from .cells import Cell
from .design import Definition
from .domains import Domains
from .names import identifier
from .syntax import attributes, bit_range, literal, port_list, vector


def memory_cell(name: str, memory: Any, domains: Domains, *, own: bool = False) -> Cell:
    """An instance of a module that holds the memory. In the project's `own` blocks it starts unknown."""
    writes = [(f"write{number}", port) for number, port in enumerate(memory._write_ports)]
    reads = [(f"read{number}", port) for number, port in enumerate(memory._read_ports)]
    clocked = [(stem, port) for stem, port in (*writes, *reads) if port._domain != "comb"]
    used = dict.fromkeys(port._domain for _, port in clocked)
    clocks = {domain: identifier(f"clk{number}_{domain}") for number, domain in enumerate(used)}

    inputs = {clock: domains[domain].clk for domain, clock in clocks.items()}
    inputs |= {f"{stem}_enable": port._en for stem, port in clocked}
    inputs |= {f"{stem}_address": port._addr for stem, port in (*writes, *reads) if len(port._addr)}
    inputs |= {f"{stem}_data": port._data for stem, port in writes}
    outputs = {f"{stem}_data": port._data for stem, port in reads}
    registers = {f"{stem}_data": port._data for stem, port in reads if port._domain != "comb"}
    paths = {
        f"{stem}_data": f"{stem}_address"
        for stem, port in reads
        if port._domain == "comb" and len(port._addr)
    }

    words = _Words(memory._data)
    lines = [f"  {attributes(memory._attrs)}reg {vector(words.width)}words [0:{words.depth - 1}];"]
    if not own or any(words.contents):
        lines += ["  integer address;", "", "  initial begin", *words.initial()]
        lines += [f"    {port} = {literal(value.init, words.width)};" for port, value in registers.items()]
        lines.append("  end")
    statements: dict[str, list[str]] = defaultdict(list)
    for stem, port in writes:
        statements[port._domain] += words.write(stem, port)
    for stem, port in reads:
        if port._domain == "comb":
            lines += ["", f"  assign {stem}_data = {words.word(stem)};"]
        else:
            statements[port._domain] += words.read(stem, [writes[index] for index in port._transparent_for])
    for domain, body in statements.items():
        lines += ["", f"  always @({domains[domain].clk_edge}edge {clocks[domain]}) begin", *body, "  end"]

    head = [f"input  wire {vector(len(value))}{port}" for port, value in inputs.items()]
    head += [f"output {'reg ' if p in registers else 'wire'} {vector(words.width)}{p}" for p in outputs]
    definition = Definition(
        text="\n".join([port_list(head), *lines, "endmodule\n"]),
        comment=f"// A memory of {words.depth} words of {words.width} bits.\n",
        registers=frozenset(registers),
    )
    return Cell(name, definition, inputs, outputs, paths=paths)


class _Words:
    """The statements that act on the array. A port's pins start with its `stem`."""

    def __init__(self, data: Any) -> None:
        self.width, self.depth = Shape.cast(data.shape).width, data.depth
        self.contents = data.init._raw
        self.digits = (self.depth - 1).bit_length()

    def initial(self) -> Iterator[str]:
        zero = literal(0, self.width)
        yield f"    for (address = 0; address < {self.depth}; address = address + 1) words[address] = {zero};"
        for address, word in enumerate(self.contents):
            if word:
                yield f"    words[{address}] = {literal(word, self.width)};"

    def word(self, stem: str) -> str:
        word = f"words[{self._address(stem)}]"
        return f"{inside} ? {word} : {literal(0, self.width)}" if (inside := self._inside(stem)) else word

    def write(self, stem: str, port: Any) -> Iterator[str]:
        for enable, bits in self._lanes(stem, port):
            condition = " && ".join(filter(None, (enable, self._inside(stem))))
            yield f"    if ({condition}) words[{self._address(stem)}]{bits} <= {stem}_data{bits};"

    def read(self, stem: str, transparent_for: list[tuple[str, Any]]) -> Iterator[str]:
        yield f"    if ({stem}_enable) begin"
        yield f"      {stem}_data <= {self.word(stem)};"
        for writer, port in transparent_for:
            same = f" && {writer}_address == {stem}_address" if self.digits else ""
            for enable, bits in self._lanes(writer, port):
                yield f"      if ({enable}{same}) {stem}_data{bits} <= {writer}_data{bits};"
        yield "    end"

    def _address(self, stem: str) -> str:
        return f"{stem}_address" if self.digits else "0"

    def _inside(self, stem: str) -> str:
        whole = self.depth == 1 << self.digits
        return "" if whole else f"{stem}_address < {literal(self.depth, self.digits)}"

    def _lanes(self, stem: str, port: Any) -> Iterator[tuple[str, str]]:
        """Each enable of a write port, with the range of the bits that it writes."""
        lanes = len(port._en)
        size = self.width // lanes
        for lane in range(lanes):
            yield bit_range(f"{stem}_enable", lanes, lane, 1), bit_range("", self.width, lane * size, size)
