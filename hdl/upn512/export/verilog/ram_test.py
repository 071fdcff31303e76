"""A test and repair bus, from the top module's pins to every RAM wrapper and back."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from upn512.protocol import InputError

from .comments import comment
from .design import Definition, Design, Port, RamUse
from .errors import DesignError
from .syntax import vector

MAX_RAM_TEST_BITS = 1024

_CONTROL, _IN, _OUT = "ram_test_control", "ram_test_in", "ram_test_out"
_MEANINGS = {
    _CONTROL: "Goes to every RAM.",
    _IN: "Goes to the first RAM of the chain.",
    _OUT: "Comes from the last RAM of the chain.",
}


def check_ram_test_bits(bits: int) -> None:
    """Refuse a width that the bus cannot have. 0 stands for no bus."""
    if not 0 <= bits <= MAX_RAM_TEST_BITS:
        raise InputError(f"the RAM test bus must have from 0 to {MAX_RAM_TEST_BITS} bits, not {bits}")


def with_ram_test(design: Design, bits: int) -> Design:
    """The design with three more ports of `bits` bits on each module that holds a RAM, however deep.

    `ram_test_control` reaches every RAM. A chain runs from `ram_test_in` through each RAM to `ram_test_out`.
    """
    check_ram_test_bits(bits)
    if not bits:
        return design
    if not design.rams():
        raise InputError(f"{design.top} has no RAM, so it cannot have a RAM test bus")
    threaded: dict[str, Definition] = {}
    for name, module in design.modules.items():
        links = [ram.name for ram in module.rams]
        links += [instance for instance, inner in module.instances if inner in threaded]
        if links or name == design.ram:
            threaded[name] = _threaded(module, links, bits)
    return replace(design, modules=design.modules | threaded, ram_test_bits=bits)


def ram_chain(design: Design, module: str | None = None) -> Iterator[RamUse]:
    """Each RAM under its path from the top module, in the order of the chain."""
    definition = design.modules[module or design.top]
    yield from definition.rams
    for instance, inner in definition.instances:
        yield from (ram._replace(name=f"{instance}.{ram.name}") for ram in ram_chain(design, inner))


def _threaded(module: Definition, links: Sequence[str], bits: int) -> Definition:
    """The module with the bus through the instances `links`. With none, the chain is a wire."""
    if taken := re.search(r"\bram_test_\w+", module.text):
        raise DesignError(f"the name {taken[0]} is kept for the RAM test bus")
    head, _, body = module.text.partition("\n);\n")
    ports = tuple(Port(name, bits, name == _OUT) for name in _MEANINGS)
    for port in ports:
        head += f",\n  {comment(f'{port.name}: {_MEANINGS[port.name]}')}"
        head += f"  {'output' if port.output else 'input '} wire {vector(bits)}{port.name}"
    between = [f"ram_test_after_{link}" for link in links[:-1]]
    ends = dict(zip(links, pairwise([_IN, *between, _OUT]), strict=False))

    def connect(opening: re.Match[str]) -> str:
        if opening[1] not in ends:
            return opening[0]
        nets = zip(_MEANINGS, (_CONTROL, *ends[opening[1]]), strict=True)
        return opening[0] + "".join(f"    .{port}({net}),\n" for port, net in nets)

    lines = (
        [f"  wire {vector(bits)}{wire};\n" for wire in between] if links else [f"  assign {_OUT} = {_IN};\n"]
    )
    body = "".join(lines) + re.sub(r" (\w+) \(\n(?=    \.)", connect, body)
    return replace(module, text=f"{head}\n);\n{body}", ports=(*module.ports, *ports))
