"""The result of one experiment: a figure, and numbers to compare with the paper's."""

from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, GREEN, RED, MAGENTA, GREY = "#0072b2", "#009e73", "#d55e00", "#cc5fb0", "#b4b8c0"


class Finding(NamedTuple):
    quantity: str
    paper: str
    ours: str


class ExperimentResult(NamedTuple):
    figure: Figure
    findings: list[Finding]


def create_subplots(title: str, rows: int, columns: int, size: tuple[float, float]) -> tuple[Figure, Sequence[Axes]]:
    """Return a figure, and its axes as a flat list. It bypasses pyplot, so it needs no display."""
    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle(title, fontweight="bold")
    return figure, list(figure.subplots(rows, columns).flat)
