"""What the writer raises for a design that it will not print."""

from collections.abc import Iterator
from contextlib import contextmanager


class DesignError(ValueError):
    """A fault of the design. The message starts with the path of the block that has it."""

    path = ""

    def __str__(self) -> str:
        return f"{self.path}: {super().__str__()}" if self.path else super().__str__()


class Unsupported(DesignError):
    """Valid Amaranth that the writer does not take."""

    def __init__(self, construct: str) -> None:
        super().__init__(construct)
        self.args = (f"{construct} has no Verilog form",)


@contextmanager
def within(path: str) -> Iterator[None]:
    """Put a `DesignError` down to the block at `path`, unless one inside it is at fault."""
    try:
        yield
    except DesignError as error:
        error.path = error.path or path
        raise
