"""Plots the detector comparison of one environment. The plots bypass pyplot, so they need no display."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from intentgym.benchmarks.detectors.comparison import DEFAULT_OPERATING_POINT, DETECTOR_METRICS
from intentgym.benchmarks.specs import get_open_loop_agent

_CURVE_METRICS = "detected_percent", "sudden_detected_percent", "delay_steps"
_RATE_TICKS = 0.01, 0.1, 1, 10
_LINE_STYLES = "-", "--", ":", "-."
_PANEL_IN, _LEFT_IN, _LEGEND_IN, _TOP_IN, _BOTTOM_IN = 2.5, 0.7, 2.6, 0.7, 0.6
_MIN_BIN_STEPS = 30
"""A bin with fewer steps is not drawn, because its accuracy is mostly noise."""


def plot_detection_curves(detectors: pd.DataFrame) -> Figure:
    """Plot detection rates and delay against the false alarm rate, for each user. Dots mark default thresholds."""
    title = "detection against false alarms. Dots are default thresholds."
    figure, panels = _make_panel_grid(detectors, title, len(_CURVE_METRICS))
    styles, headings = _assign_line_styles(detectors), {metric.name: metric.heading for metric in DETECTOR_METRICS}
    for column, (_, user_rows) in zip(panels.T, detectors.groupby("user", sort=False), strict=True):
        for name, rows in user_rows.groupby("estimator", sort=False):
            rows = rows.sort_values(["false_alarms_per_100", "detected_percent"])
            rates = rows["false_alarms_per_100"].clip(lower=_RATE_TICKS[0])  # a log scale cannot show 0
            is_default = list(rows["point"] == DEFAULT_OPERATING_POINT)
            marker = "o" if any(is_default) else ""
            for axes, metric in zip(column, _CURVE_METRICS, strict=True):
                axes.plot(rates, rows[metric], marker=marker, markevery=is_default, label=name, **styles[name])
        column[-1].set_xlabel("False alarms in 100 steps")
    panels[0, 0].set(xscale="log", xlim=(0.8 * _RATE_TICKS[0], 2 * _RATE_TICKS[-1]))
    panels[0, 0].set_xticks(_RATE_TICKS, map(str, _RATE_TICKS))
    panels[0, 0].xaxis.set_minor_locator(NullLocator())
    for axes, metric in zip(panels[:, 0], _CURVE_METRICS, strict=True):
        axes.set(ylabel=headings[metric], ylim=(0, 100 if metric.endswith("percent") else None))
    _add_legend(figure, panels)
    return figure


def plot_reliability_diagrams(calibration: pd.DataFrame) -> Figure:
    """Plot accuracy against confidence, with a column for each user and a row for each operating point."""
    points = calibration.groupby("point")
    figure, panels = _make_panel_grid(calibration, "accuracy of the most probable intention", len(points))
    styles = _assign_line_styles(calibration)
    for row, (point, diagrams) in zip(panels, points, strict=True):
        for axes, user in zip(row, calibration["user"].unique(), strict=True):
            axes.plot([0, 1], [0, 1], color="black", linewidth=0.6)
            user_bins = diagrams[(diagrams["user"] == user) & (diagrams["steps"] >= _MIN_BIN_STEPS)]
            for name, bins in user_bins.groupby("estimator", sort=False):
                axes.plot(bins["confidence"], bins["accuracy"], label=name, **styles[name])
        label = "default" if point == DEFAULT_OPERATING_POINT else point
        row[0].set(xlim=(0, 1), ylim=(0, 1), ylabel=f"Accuracy, {label} threshold")
    for axes in panels[-1]:
        axes.set(xlabel="Highest probability", xticks=[0.2, 0.4, 0.6, 0.8])
    _add_legend(figure, panels)
    return figure


def _make_panel_grid(rows: pd.DataFrame, title: str, row_count: int) -> tuple[Figure, np.ndarray]:
    """Return a figure and its axes `[row_count, users]`. Margins are fixed, because automatic layout draws twice."""
    (env,), users = rows["env"].unique(), rows["user"].unique()
    width, height = _LEFT_IN + _PANEL_IN * len(users) + _LEGEND_IN, _BOTTOM_IN + _PANEL_IN * row_count + _TOP_IN
    figure = Figure(figsize=(width, height))
    figure.suptitle(f"{env} under {get_open_loop_agent(env)}: {title}", fontweight="bold")
    figure.subplots_adjust(
        _LEFT_IN / width, _BOTTOM_IN / height, 1 - _LEGEND_IN / width, 1 - _TOP_IN / height, 0.08, 0.1
    )
    panels = figure.subplots(row_count, len(users), sharex=True, sharey="row", squeeze=False)
    for axes, user in zip(panels[0], users, strict=True):
        axes.set_title(user, y=1)
    for axes in panels.flat:
        axes.grid(color="0.9")
    return figure, panels


def _assign_line_styles(rows: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """Return a colour by detector and a line style by model, for each estimator. The last model's lines are solid."""
    variants = rows.drop_duplicates("estimator")
    colours, models = pd.factorize(variants["detector"])[0], pd.factorize(variants["model"])[0]
    return {
        name: {
            "color": colormaps["tab10"](colour),
            "linestyle": _LINE_STYLES[(models.max() - model) % len(_LINE_STYLES)],
        }
        for name, colour, model in zip(variants["estimator"], colours, models, strict=True)
    }


def _add_legend(figure: Figure, panels: np.ndarray) -> None:
    lines = {label: line for axes in panels.flat for line, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(lines.values(), lines, loc="center right", frameon=False, handlelength=3)
