"""The statements of an `always` block, and their text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .nodes import Node
from .printer import Printer
from .syntax import wrap

Line = tuple[str | Node, ...]
Body = Sequence["Line | Branches"]


@dataclass(frozen=True)
class Branches:
    """With a `subject`, a `case` with labelled arms; without, an `if` with a condition for each arm.

    None stands for `default` or `else`.
    """

    subject: Node | None
    arms: Sequence[tuple[Node | str | None, Body]]


@dataclass(frozen=True)
class Always:
    """A block that runs at `event`."""

    event: Line
    body: Body


def nodes_in(body: Body, nested: bool = True) -> Iterator[Node]:
    """Each use of an expression; unless `nested`, only those that are evaluated in every cycle."""
    for item in body:
        parts = (item.subject, *(head for head, _ in item.arms)) if isinstance(item, Branches) else item
        yield from (part for part in parts if isinstance(part, Node))
        if nested and isinstance(item, Branches):
            for _, inner in item.arms:
                yield from nodes_in(inner)


def always_block(block: Always, printer: Printer) -> list[str]:
    """The lines of the block."""
    if not block.body:
        return []
    opening = f"  always @({line_text(block.event, printer)}) begin"
    return [opening, *_statements(block.body, printer, "    "), "  end"]


def line_text(line: Line, printer: Printer) -> str:
    return "".join(part if isinstance(part, str) else printer.text(part) for part in line)


def _statements(body: Body, printer: Printer, indent: str) -> Iterator[str]:
    for item in body:
        if not isinstance(item, Branches):
            text = line_text(item, printer)
            yield from (wrap(indent + line) for line in (*printer.take_steps(), text))
            continue
        subject = item.subject and printer.text(item.subject)
        heads = [printer.text(head) if isinstance(head, Node) else head for head, _ in item.arms]
        yield from (wrap(indent + line) for line in printer.take_steps())
        if subject:
            yield wrap(f"{indent}case ({subject})")
        for position, (head, (_, inner)) in enumerate(zip(heads, item.arms, strict=True)):
            if subject:
                yield from _arm(f"{head or 'default'}: ", inner, printer, indent + "  ")
                yield f"{indent}  end"
            else:
                opening = ("end else " if position else "") + (f"if ({head}) " if head else "")
                yield from _arm(opening, inner, printer, indent)
        yield indent + ("endcase" if subject else "end")


def _arm(opening: str, body: Body, printer: Printer, indent: str) -> Iterator[str]:
    with printer.branch() as declarations:
        lines = list(_statements(body, printer, indent + "  "))
    label = f" : {printer.names.claim('branch')}" if declarations else ""
    yield wrap(f"{indent}{opening}begin{label}")
    yield from (f"{indent}  {declaration}" for declaration in declarations)
    yield from lines
