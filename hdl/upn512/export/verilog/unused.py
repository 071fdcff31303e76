"""The signals of a printed module that have bits which nothing reads.

This reads the writer's own text, as a linter does, so that temporaries count as well as named signals.
"""

import re
from collections import defaultdict
from collections.abc import Mapping

from .assertions import ASSERTIONS_MACRO
from .design import Design

_NOT_CODE = re.compile(r'//.*|"[^"\n]*"')
_DECLARATION = re.compile(r"(output +)?\b(?:wire|reg) +(?:\[(.+?):0\] +)?(\w+)")
_CONSTANT = re.compile(r"localparam (\w+) = (\d+);")
_INSTANCE = re.compile(r"(\w+) (?:#\(.*\) )?\w+ \(\n((?:    .*\n)*)  \);")
_CONNECTION = re.compile(r"\.(\w+)\((\w+)\)")
_MENTION = re.compile(r"(?<![\w.'$])([A-Za-z]\w*)(?=(?:\[((?:[^][]|\[[^][]*\])*)\])?(\s*<?=(?!=))?)")
_SELECT = re.compile(r"(\w+)(?:\s+\+\s+(\d+))?(?:\s*(\+?):\s*(\w+)(?:\s+\+\s+(\d+))?)?")


def unused_signals(design: Design) -> dict[str, list[str]]:
    """For each module, the signals that it leaves wholly or partly unread, with or without assertions."""
    outputs = {name: {port.name for port in m.ports if port.output} for name, m in design.modules.items()}
    outputs.setdefault(design.ram, set()).add("read_data")
    found = {}
    for name, module in design.modules.items():
        code = _NOT_CODE.sub("", module.text)
        texts = {code, code.partition(f"`ifdef {ASSERTIONS_MACRO}")[0]}
        found[name] = sorted(set().union(*(_unread(text, outputs) for text in texts)))
    return found


def _unread(code: str, outputs: Mapping[str, set[str]]) -> set[str]:
    def without_outputs(instance: re.Match[str]) -> str:
        driven = outputs.get(instance[1], ())
        return _CONNECTION.sub(lambda pin: "" if pin[1] in driven else pin[0], instance[2])

    # A vector that a parameter sizes counts as one bit.
    declared = {
        name: (2 << int(high)) - 1 if high.isdigit() else 1
        for output, high, name in _DECLARATION.findall(code)
        if not output
    }
    constants = {name: int(value) for name, value in _CONSTANT.findall(code)}
    read: dict[str, int] = defaultdict(int)
    for name, select, assigned in _MENTION.findall(
        _DECLARATION.sub("", _INSTANCE.sub(without_outputs, code))
    ):
        if name in declared and not assigned:
            read[name] |= _mask(select, constants)
    return {name for name, bits in declared.items() if bits & ~read[name]}


def _mask(select: str, constants: Mapping[str, int]) -> int:
    """The bits that a select names. With none, or with a variable one, any bit may be read."""
    parts = _SELECT.fullmatch(select)
    if not parts or not (parts[1].isdigit() or parts[1] in constants):
        return -1

    def number(base: str, offset: str | None) -> int:
        return (int(base) if base.isdigit() else constants[base]) + int(offset or 0)

    first = number(parts[1], parts[2])
    second = number(parts[4], parts[5]) if parts[4] else first
    return (1 << second) - 1 << first if parts[3] else (2 << first) - (1 << second)
