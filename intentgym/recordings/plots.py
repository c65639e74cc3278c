"""The figure of a log's path, and of the belief over time."""

import warnings
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from intentgym.recordings.inference import InferenceResult

_MAX_RUNS, _MAX_POINTS, _MAX_NAMED_GOALS, _MAX_ALARMS = 6, 4000, 24, 300


def plot_inference(result: InferenceResult, path: Path) -> None:
    """Write a PNG with one row of plots for each of the first six runs."""
    recording = result.recording
    boundaries, run_count = np.append(recording.run_starts, len(result.changed)), len(recording.run_starts)
    plotted_count = min(run_count, _MAX_RUNS)
    # Ids are arbitrary text: a dollar sign must not start a formula, and a missing glyph needs no warning.
    with mpl.rc_context({"text.parse_math": False, "text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure(figsize=(13, 0.6 + 3.4 * plotted_count), dpi=110)
        for run_index, axes in enumerate(figure.subplots(plotted_count, 2, squeeze=False, width_ratios=(1, 2.4))):
            _draw_run(result, run_index, boundaries[run_index], boundaries[run_index + 1], *axes)
        title = Path(recording.name).name
        if plotted_count < run_count:
            title += f": the first {plotted_count} of {run_count:,} runs"
        figure.suptitle(title)
        ConstrainedLayoutEngine().execute(figure)  # as the figure's layout engine, it would draw everything twice
        figure.savefig(path, pil_kwargs={"compress_level": 3})


def _draw_run(
    result: InferenceResult, run_index: int, start: int, stop: int, path_axes: Axes, belief_axes: Axes
) -> None:
    recording, columns = result.recording, result.recording.stream.columns
    goals, set_index = recording.goals, recording.stream.goal_set_index[start]
    goal_count = goals.set_sizes[set_index]
    points, shows_names = goals.points[:, set_index, :goal_count], goal_count <= _MAX_NAMED_GOALS
    names = [goals.ids[index][:24] for index in goals.slots[set_index, :goal_count]]
    rows = np.arange(start, stop, (stop - start - 1) // _MAX_POINTS + 1)
    t, x, y = columns["t"][rows] - columns["t"][start], columns["x"][rows], columns["y"][rows]
    belief, slots = result.belief[:goal_count, rows], np.arange(goal_count)
    colors = mpl.colormaps["tab10"](slots) if goal_count <= 10 else mpl.colormaps["turbo"](slots * 0.618 % 1)
    alarm_rows = start + np.flatnonzero(result.changed[start:stop])[:_MAX_ALARMS]

    path_axes.plot(x, y, color="0.8", linewidth=0.8, zorder=1)
    path_axes.scatter(x, y, s=6, c=colors[belief.argmax(0)], linewidths=0)
    path_axes.scatter(columns["x"][alarm_rows], columns["y"][alarm_rows], marker="x", color="black", s=25, linewidths=1)
    path_axes.scatter(points[0], points[1], s=110 if shows_names else 25, c=colors, edgecolors="black")
    if shows_names:
        for name, point in zip(names, points.T, strict=True):
            path_axes.annotate(name, point, xytext=(0, 8), textcoords="offset points", ha="center", fontsize=9)
    path_axes.set_aspect("equal", "datalim")
    path_axes.update_datalim(path_axes.dataLim.expanded(1.2, 1.2).corners())  # the equal aspect would undo `margins`
    path_axes.set(xlabel="x", ylabel="y")
    default_title = "The path, in the likeliest goal's colour"
    path_axes.set_title(recording.format_run_label(run_index)[:60] or default_title, fontsize=10)

    lines = [belief_axes.plot(t, p, color=color, linewidth=1.3)[0] for p, color in zip(belief, colors, strict=True)]
    legend: dict[Artist, str] = dict(zip(lines, names, strict=True)) if shows_names else {}
    alarm_times_s = columns["t"][alarm_rows] - columns["t"][start]
    legend[belief_axes.vlines(alarm_times_s, 0, 1, color="black", linestyle=":", linewidth=1)] = "alarm"
    if recording.labels is not None:
        is_labelled = recording.labels[rows] >= 0
        label_colors = colors[recording.labels[rows][is_labelled]]
        strip_y = np.full(len(label_colors), 1.06)
        belief_axes.scatter(t[is_labelled], strip_y, c=label_colors, marker="s", s=20, linewidths=0)
        belief_axes.set_title("The strip on top is the true goal", fontsize=10)
    belief_axes.set(xlabel="Seconds into the run", ylabel="Belief", ylim=(-0.02, 1.1))
    column_count = 1 + len(legend) // 14
    belief_axes.legend(
        legend, legend.values(), loc="upper left", bbox_to_anchor=(1, 1), ncols=column_count, fontsize=8, frameon=False
    )
