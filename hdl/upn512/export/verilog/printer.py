"""Nodes as Verilog text."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count, groupby

from .fields import Field, field_at
from .names import Namespace
from .nodes import Node
from .syntax import bit_range, literal, vector, wrap

_LONGEST_INLINE = 160
_NEGATED = {"==": "!=", "<": ">="}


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
    Verilator evaluates a wire in every cycle. A field of a struct is selected by a `localparam` with its
    name, as in `turn[TURN_PROBE]`, which costs a simulator nothing.
    """

    def __init__(
        self,
        names: Namespace,
        uses: Iterable[Node],
        unconditional: Iterable[Node],
        named: dict[Node, str],
        structs: Mapping[str, Sequence[Field]],
    ) -> None:
        """`uses` has every use that will be printed, `named` the nodes that drive a whole wire, and
        `structs` the fields of each wire.
        """
        self.names = names
        self.wires: list[str] = []
        self.constants: list[str] = []
        self._structs = structs
        self._positions: dict[tuple[str, str], str] = {}
        self._named = dict(named)
        self._uses = _count_uses(uses)
        self._unconditional = _count_uses(unconditional)
        self._numbers = count()
        self._locals: list[Node] = []
        self._steps: list[str] = []

    def beside(self, uses: Iterable[Node]) -> "Printer":
        """A printer for a later section, which reads this one's wires and adds its own."""
        uses = list(uses)
        printer = Printer(self.names, uses, uses, self._named, self._structs)
        printer._numbers, printer._positions = self._numbers, self._positions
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
        trivial = node.op in ("const", "wire", "slice", "target") or (
            node.op == "~" and node.args[0].op == "wire"
        )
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
            return self._select(self._name(args[0]), args[0].width, node.detail, node.width)
        if op == "target":
            return self._select(args[0].detail, args[0].width, node.detail, node.width)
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

    def _select(self, name: str, size: int, low: int, width: int) -> str:
        spans = self._structs.get(name, ())
        first, last = field_at(spans, low, width), field_at(spans, low + width - 1, 1)
        if width == size or not first or not last:
            return bit_range(name, size, low, width)
        start = self._position(name, *first, low)
        if width == 1:
            return f"{name}[{start}]"
        if first[0] == last[0] or (first[0], low, width) in spans:
            return f"{name}[{start} +: {width}]"
        return f"{name}[{self._position(name, *last, low + width - 1)} : {start}]"

    def _position(self, name: str, field: str, offset: int, bit: int) -> str:
        """Bit `bit` of a wire, which is bit `offset` of a field."""
        if (name, field) not in self._positions:
            self._positions[name, field] = constant = self.names.claim(f"{name}_{field}".upper())
            self.constants.append(f"  localparam {constant} = {bit - offset};")
        return self._positions[name, field] + (f" + {offset}" if offset else "")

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
