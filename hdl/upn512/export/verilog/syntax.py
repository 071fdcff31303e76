"""The text of Verilog's literals, ranges, attributes, port lists and instances."""

import math
from collections.abc import Iterable, Mapping
from textwrap import fill
from typing import Any

from amaranth.hdl import Const

from .errors import Unsupported
from .names import check_plain

CLOCK_PORTS = ("input  wire clk", "input  wire rst")
CLOCK_CONNECTIONS = (("clk", "clk"), ("rst", "rst"))


def vector(width: int) -> str:
    """The range of a declaration, with its trailing space."""
    return f"[{width - 1}:0] " if width > 1 else ""


def literal(value: int, width: int) -> str:
    """The low `width` bits of a number."""
    value %= 1 << width
    return f"{width}'d{value}" if value < 256 else f"{width}'h{value:x}"


def string(text: str) -> str:
    """A string literal. What is not plain ASCII, or could start a macro, is in octal."""
    plain = (chr(b) if 32 <= b < 127 and chr(b) not in '"\\`' else f"\\{b:03o}" for b in text.encode())
    return '"' + "".join(plain) + '"'


def constant(value: Any) -> str:
    """The value of a parameter or an attribute."""
    if isinstance(value, str):
        return string(value)
    if isinstance(value, float) and math.isfinite(value):
        return repr(value)
    if isinstance(value, int):
        if abs(value) < 1 << 31:
            return str(int(value))
        value = Const(value)
    if not isinstance(value, Const) or not len(value):
        raise Unsupported(f"the parameter or attribute value {value!r}")
    text = literal(value.value, len(value))
    return text.replace("'", "'s") if value.shape().signed else text


def attributes(values: Mapping[str, Any]) -> str:
    """The attributes of a declaration or an instance, with their trailing space."""
    listed = ", ".join(f"{check_plain(name, 'attribute')} = {constant(v)}" for name, v in values.items())
    return f"(* {listed} *) " if values else ""


def bit_range(name: str, size: int, low: int, width: int) -> str:
    """Part of a vector of `size` bits."""
    if width == size:
        return name
    return f"{name}[{low}]" if width == 1 else f"{name}[{low + width - 1}:{low}]"


def wrap(line: str) -> str:
    """Break a long statement that holds no string; some tools limit the length of a line."""
    if len(line) <= 120:
        return line
    indent = " " * (len(line) - len(line.lstrip()) + 4)
    return fill(line, 120, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)


def port_list(declarations: Iterable[str]) -> str:
    """The head of a module after its name. A declaration may start with lines of comment."""
    return " (\n" + ",\n".join("  " + text.replace("\n", "\n  ") for text in declarations) + "\n);"


def instance(
    module: str, name: str, connections: Iterable[tuple[str, str]], parameters: Mapping[str, Any] = {}
) -> str:
    """An instance, without the indent of its first line."""
    settings = ", ".join(f".{parameter}({constant(value)})" for parameter, value in parameters.items())
    lines = ",\n".join(wrap(f"    .{port}({net})") for port, net in connections)
    return f"{module} {f'#({settings}) ' if settings else ''}{name} (\n{lines}\n  );"
