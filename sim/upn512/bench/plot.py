"""Plots of the benchmarks, written whole or not at all."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

from upn512.protocol import InputError
from upn512.tools import replacing

FORMATS = ("png", "svg", "pdf")
_STYLES = {"points": "o", "line": "-", "both": "o-"}


class Series(NamedTuple):
    """One curve."""

    label: str
    xs: Sequence[float]
    ys: Sequence[float]
    style: Literal["points", "line", "both"] = "both"


def check_plot_path(path: Path) -> str:
    """The format that a file's name asks for. Call it before the work that fills the plot."""
    if (kind := path.suffix.lower().removeprefix(".")) not in FORMATS:
        raise InputError(f"cannot plot to {path}: its name must end in {', '.join(f'.{f}' for f in FORMATS)}")
    return kind


def save_plot(
    path: Path,
    series: Sequence[Series],
    *,
    title: str,
    xlabel: str,
    ylabel: str,
    xlog: bool = False,
    ylog: bool = False,
) -> None:
    """Draw the curves with a legend. A linear y axis starts at 0."""
    with _drawing(path, title, height=4.2) as axes:
        for curve in series:
            axes.plot(curve.xs, curve.ys, _STYLES[curve.style], label=curve.label)
        xscale, yscale = ("log" if log else "linear" for log in (xlog, ylog))
        axes.set(xlabel=xlabel, ylabel=ylabel, xscale=xscale, yscale=yscale)
        if not ylog:
            axes.set_ylim(bottom=0)
        axes.grid(alpha=0.3)
        axes.legend()


def save_bars(
    path: Path, labels: Sequence[str], parts: Mapping[str, Sequence[float]], *, title: str, xlabel: str
) -> None:
    """Draw a horizontal bar for each label, made of its length in each of `parts`."""
    with _drawing(path, title, height=3.4) as axes:
        ends, bars = [0.0] * len(labels), []
        for lengths in parts.values():
            bars.append(axes.barh(labels, lengths, left=ends))
            ends = [end + length for end, length in zip(ends, lengths, strict=True)]
        axes.set(xlabel=xlabel, xlim=(0, 1.02 * max(ends) or 1))
        axes.invert_yaxis()
        legend = axes.figure.legend(bars, parts, loc="outside lower center", ncols=3, fontsize="small")
        for text in legend.get_texts():
            text.set_parse_math(False)


@contextmanager
def _drawing(path: Path, title: str, height: float) -> Iterator[Any]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, height), layout="constrained")
    axes = figure.subplots()
    axes.set_title(title, fontsize="medium")
    yield axes
    with replacing(path) as scratch:
        figure.savefig(scratch, format=check_plot_path(path), dpi=130)
