"""Nodes as Verilog text."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count, groupby
from textwrap import fill

from .names import Namespace
from .nodes import Node

_LONGEST_INLINE = 160
_NEGATED = {"==": "!=", "<": ">="}


def vector(width: int) -> str:
    """The range of a declaration, with its trailing space."""
    return f"[{width - 1}:0] " if width > 1 else ""


def literal(value: int, width: int) -> str:
    return f"{width}'d{value}" if value < 256 else f"{width}'h{value:x}"


def string(text: str) -> str:
    """A string literal. What is not plain ASCII, or could start a macro or a comment, is in octal."""
    plain = (chr(b) if 32 <= b < 127 and chr(b) not in '"\\`/' else f"\\{b:03o}" for b in text.encode())
    return '"' + "".join(plain) + '"'


def bit_range(name: str, size: int, low: int, width: int) -> str:
    """Part of a vector of `size` bits."""
    if width == size:
        return name
    return f"{name}[{low}]" if width == 1 else f"{name}[{low + width - 1}:{low}]"


def wrap(line: str) -> str:
    """Break a long statement; some tools limit the length of a line."""
    if len(line) <= 120:
        return line
    indent = " " * (len(line) - len(line.lstrip()) + 4)
    return fill(line, 120, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)


def port_list(ports: Iterable[tuple[str, str, int]]) -> str:
    """The head of a module after its name, from (direction and kind, name, width)."""
    lines = [f"  {kind} {vector(width)}{name}" for kind, name, width in ports]
    return " (\n" + ",\n".join(["  input  wire clk", "  input  wire rst", *lines]) + "\n);"


def instance(module: str, name: str, connections: Iterable[tuple[str, str]]) -> str:
    lines = ",\n".join(wrap(f"    .{port}({net})") for port, net in connections)
    return f"  {module} {name} (\n{lines}\n  );"


def _count_uses(roots: Iterable[Node]) -> Counter[Node]:
    uses = Counter(roots)
    pending = list(uses)
    while pending:
        for arg in pending.pop().args:
            uses[arg] += 1
            if uses[arg] == 1:
                pending.append(arg)
    return uses


class Printer:
    """Prints expressions, giving a temporary to each that is shared, indexed or long.

    A temporary that only branches of the `always` block need is a variable of the branch, because
    Verilator evaluates a wire in every cycle.
    """

    def __init__(
        self, names: Namespace, uses: Iterable[Node], unconditional: Iterable[Node], named: dict[Node, str]
    ) -> None:
        """`uses` has every use that will be printed, and `named` the nodes that drive a whole wire."""
        self.names = names
        self.wires: list[str] = []
        self._named = dict(named)
        self._uses = _count_uses(uses)
        self._unconditional = _count_uses(unconditional)
        self._numbers = count()
        self._locals: list[Node] = []
        self._steps: list[str] = []

    def beside(self, uses: Iterable[Node]) -> "Printer":
        """A printer for a later section, which reads this one's wires and adds its own."""
        uses = list(uses)
        printer = Printer(self.names, uses, uses, self._named)
        printer._numbers = self._numbers
        return printer

    @contextmanager
    def branch(self) -> Iterator[list[str]]:
        """Print the body of a branch. Afterwards the list holds the declarations of its variables."""
        outer, self._locals = self._locals, []
        declarations: list[str] = []
        yield declarations
        declarations += (f"reg {vector(node.width)}{self._named.pop(node)};" for node in self._locals)
        self._locals = outer

    def take_steps(self) -> list[str]:
        """The assignments to variables that must precede the text printed since the last call."""
        steps, self._steps = self._steps, []
        return steps

    def text(self, node: Node) -> str:
        """An expression for `node`, to stand alone."""
        if node in self._named:
            return self._named[node]
        text = self.definition(node)
        trivial = node.op in ("const", "wire", "slice") or (node.op == "~" and node.args[0].op == "wire")
        if not trivial and (self._uses[node] > 1 or len(text) > _LONGEST_INLINE):
            return self._temporary(node, text)
        return text

    def definition(self, node: Node) -> str:
        """The expression for `node` itself, even if it has a name."""
        op, args = node.op, node.args
        if op == "const":
            return literal(node.detail, node.width)
        if op == "wire":
            return str(node.detail)
        if op == "slice":
            return bit_range(self._name(args[0]), args[0].width, node.detail, node.width)
        if op == "select":
            span = f" +: {node.width}" if node.width > 1 else ""
            return f"{self._name(args[0])}[{self.text(args[1])}{span}]"
        if op == "cat":
            runs = [(self.text(part), len(list(run))) for part, run in groupby(reversed(args))]
            parts = [text if times == 1 else f"{{{times}{{{text}}}}}" for text, times in runs]
            return parts[0] if len(parts) == 1 else "{" + ", ".join(parts) + "}"
        if op == "signed<":
            return f"$signed({self.text(args[0])}) < $signed({self.text(args[1])})"
        if op == ">>>":
            return f"$unsigned($signed({self.text(args[0])}) >>> {self.operand(args[1])})"
        if op == "~" and args[0].op in _NEGATED and self._uses[args[0]] == 1 and args[0] not in self._named:
            op, args = _NEGATED[args[0].op], args[0].args
        operands = [self.operand(arg) for arg in args]
        if op == "mux":
            return "{} ? {} : {}".format(*operands)
        return op[-1] + operands[0] if len(args) == 1 else f" {op} ".join(operands)

    def operand(self, node: Node) -> str:
        """An expression for `node`, to stand beside an operator."""
        text = self.text(node)
        bare = node.op in ("const", "wire", "slice", "select", "cat") or node in self._named
        return text if bare else f"({text})"

    def _name(self, node: Node) -> str:
        text = self.text(node)
        return text if node.op == "wire" or node in self._named else self._temporary(node, text)

    def _temporary(self, node: Node, text: str) -> str:
        self._named[node] = name = self.names.claim(f"t{next(self._numbers)}")
        if node in self._unconditional:
            self.wires.append(wrap(f"  wire {vector(node.width)}{name} = {text};"))
        else:
            self._locals.append(node)
            self._steps.append(f"{name} = {text};")
        return name
