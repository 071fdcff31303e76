"""Tables, progress bars and CSV."""

import csv
import io
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral, Real
from pathlib import Path

from upn512.tools import write_atomically

_FORMULA_STARTS = ("=", "+", "-", "@")


def cell(value: object) -> str:
    """A value as a person reads it: thousands separated, and four significant digits."""
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{int(value):,}"
    if isinstance(value, Real):
        number = float(value)
        return f"{number:,.0f}" if math.isfinite(number) and 1e3 <= abs(number) < 1e12 else f"{number:.4g}"
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(value))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Aligned columns under a header, with numbers to the right."""
    body = list(rows)
    columns = []
    for index, header in enumerate(headers):
        values = [row[index] for row in body]
        texts = [cell(value) for value in values]
        width = max(len(text) for text in (header, *texts))
        align = str.rjust if any(isinstance(value, Real) for value in values) else str.ljust
        columns.append([align(text, width) for text in (header, "-" * width, *texts)])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def fields(pairs: Iterable[tuple[str, object]]) -> str:
    """Labels and their values, one to a line."""
    lines = list(pairs)
    width = max((len(label) for label, _ in lines), default=0)
    return "\n".join(f"{label:<{width}}  {cell(value)}" for label, value in lines)


def note(message: str) -> None:
    """Tell the user something that is not part of the result."""
    print(message, file=sys.stderr, flush=True)


@contextmanager
def progress(label: str, total: float | None = None, unit: str = "") -> Iterator[Callable[..., None]]:
    """Yield `update(done, total=None)`, which moves a bar on stderr if that is a terminal."""
    from tqdm import tqdm

    with tqdm(desc=label, total=total, unit=unit, unit_scale=unit == "B", disable=None, leave=False) as bar:

        def update(done: float, total: float | None = None) -> None:
            if total is not None:
                bar.total = total
            bar.update(done - bar.n)

        yield update


def write_csv(path: Path, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table at full precision. Text that a spreadsheet would run as a formula gets an apostrophe."""
    text = io.StringIO()
    csv.writer(text).writerows([_inert(value) for value in row] for row in (headers, *rows))
    write_atomically(path, text.getvalue().encode(errors="backslashreplace"))


def _inert(value: object) -> object:
    if value is None or isinstance(value, Real):
        return value
    text = str(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r")) else text
