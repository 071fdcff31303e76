"""Line plots of the benchmarks, written whole or not at all."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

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
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    for curve in series:
        axes.plot(curve.xs, curve.ys, _STYLES[curve.style], label=curve.label)
    axes.set(
        xlabel=xlabel, ylabel=ylabel, xscale="log" if xlog else "linear", yscale="log" if ylog else "linear"
    )
    axes.set_title(title, fontsize="medium")
    if not ylog:
        axes.set_ylim(bottom=0)
    axes.grid(alpha=0.3)
    axes.legend()
    with replacing(path) as scratch:
        figure.savefig(scratch, format=check_plot_path(path), dpi=130)
