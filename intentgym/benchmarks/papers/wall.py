"""Tahboub's figures 11 to 13: toward a wall, along it and away, here with a simulated operator."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from intentgym.agents.holonomic import compliant
from intentgym.benchmarks.papers.experiment_result import (
    BLUE,
    GREEN,
    GREY,
    MAGENTA,
    RED,
    ExperimentResult,
    Finding,
    create_subplots,
)
from intentgym.benchmarks.simulation import episode_recording
from intentgym.estimators import Intention
from intentgym.estimators.holonomic.robot_model import MAX_FORCE_N, STEP_S

AGENT, USER, SEED, EPISODE_COUNT = "compliant+dbn", "typical", 0, 256
_COLOURS = GREEN, MAGENTA, BLUE, GREY
_STAGES = Intention.G, Intention.P, Intention.R


@functools.cache
def record_wall_episodes() -> list[dict[str, Any]]:
    return episode_recording.record("wall", AGENT, EPISODE_COUNT, SEED, user=USER)


@functools.cache
def _compute_traces() -> list[dict[str, Any]]:
    """Return each episode in the wall's frame, with vectors as complex numbers whose real axis points at the wall.

    The forces of a row are those that follow its observation.
    """
    traces = []
    for episode in record_wall_episodes():
        wall_direction = episode["direction"][:-1, 0] @ [1, 1j]
        vectors = {"velocity": episode["velocity"][:-1], "human_force": episode["human_force_n"][1:]}
        vectors["machine_force"] = MAX_FORCE_N * episode["machine_stick"][1:]
        trace = {name: values @ [1, 1j] / wall_direction for name, values in vectors.items()}
        trace |= {name: episode[name][:-1, 0] for name in ("belief", "intent", "distance")}
        traces.append(trace | {"time_s": STEP_S * np.arange(len(wall_direction))})
    beliefs = np.concatenate([trace["belief"] for trace in traces])
    ends = np.cumsum([len(trace["belief"]) for trace in traces])
    estimates = np.split(np.asarray(compliant.select_map_intention(beliefs.T)), ends[:-1])
    return [trace | {"estimate": estimate} for trace, estimate in zip(traces, estimates, strict=True)]


def _concatenate_field(name: str) -> NDArray[Any]:
    return np.concatenate([trace[name] for trace in _compute_traces()])


def _create_time_panels(title: str, count: int) -> tuple[Figure, Sequence[Axes], dict[str, Any]]:
    """Return a figure, its `count` panels shaded by the true intention, and the first episode, which they span."""
    figure, axes = create_subplots(f"{title} ({AGENT}, the simulated {USER} user)", count, 1, (10, 2.4 * count + 0.8))
    trace = _compute_traces()[0]
    starts = np.flatnonzero(np.diff(trace["intent"], prepend=-1))
    for start, end in zip(starts, [*starts[1:], len(trace["intent"])], strict=True):
        intention = Intention(trace["intent"][start])
        for panel in axes:
            panel.axvspan(start * STEP_S, end * STEP_S, color=_COLOURS[intention], alpha=0.1, linewidth=0)
        placement: dict[str, Any] = {"xycoords": ("data", "axes fraction"), "ha": "center", "va": "bottom"}
        axes[0].annotate(f"true {intention.name}", ((start + end) / 2 * STEP_S, 1.02), **placement)
    for panel in axes:
        panel.set_xlim(0, len(trace["intent"]) * STEP_S)
    axes[-1].set_xlabel("time, s")
    return figure, axes, trace


def _draw_lines(axes: Axes, trace: dict[str, Any], unit: str, lines: dict[str, tuple[Any, str]]) -> None:
    for label, (values, colour) in lines.items():
        axes.plot(trace["time_s"], values, color=colour, linewidth=1.2, label=label)
    axes.set_ylabel(unit)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))


def reproduce_figure_11() -> ExperimentResult:
    figure, (estimate, belief), trace = _create_time_panels("Figure 11. Recognised intention", 2)
    estimate.step(trace["time_s"], trace["estimate"], where="post", color="black")
    estimate.set_yticks(list(Intention), [intention.name for intention in Intention])
    _draw_lines(belief, trace, "belief", {i.name: (trace["belief"][:, i], _COLOURS[i]) for i in Intention})

    def recognizes_each_stage(trace: dict[str, Any]) -> bool:
        return all(np.bincount(trace["estimate"][trace["intent"] == stage]).argmax() == stage for stage in _STAGES)

    episode_fraction, accuracy = (
        np.mean([*map(recognizes_each_stage, _compute_traces())]),
        np.mean(_concatenate_field("estimate") == _concatenate_field("intent")),
    )
    return ExperimentResult(
        figure,
        [
            Finding(
                "G, P and R each lead through their stage", "in its one run", f"in {episode_fraction:.0%} of episodes"
            ),
            Finding("Steps with the right intention", "corresponds well", f"{accuracy:.0%}"),
        ],
    )


def reproduce_figure_12() -> ExperimentResult:
    figure, (force, velocity, distance), trace = _create_time_panels("Figure 12. In the direction of the object", 3)
    _draw_lines(
        force, trace, "N", {"human": (trace["human_force"].real, BLUE), "machine": (trace["machine_force"].real, RED)}
    )
    desired = np.clip(compliant.compute_desired_vx(trace["estimate"], trace["distance"]), -2, 2)
    _draw_lines(
        velocity, trace, "m/s", {"Vx": (trace["velocity"].real, "black"), "equation 6,\nwithin ±2": (desired, RED)}
    )
    _draw_lines(distance, trace, "m", {"distance": (trace["distance"], "black")})
    opposing = _format_opposing_fraction(
        _concatenate_field("machine_force").real,
        _concatenate_field("velocity").real,
        _concatenate_field("intent") == Intention.P,
    )
    return ExperimentResult(figure, [Finding("Under P, the machine resists a change of distance", "yes", opposing)])


def reproduce_figure_13() -> ExperimentResult:
    figure, (force, velocity), trace = _create_time_panels("Figure 13. Perpendicular to the object", 2)
    _draw_lines(
        force, trace, "N", {"human": (trace["human_force"].imag, BLUE), "machine": (trace["machine_force"].imag, RED)}
    )
    desired = compliant.compute_desired_vy(trace["estimate"], trace["velocity"].imag)
    _draw_lines(velocity, trace, "m/s", {"equation 7": (desired, RED), "Vy": (trace["velocity"].imag, "black")})
    machine, intent = _concatenate_field("machine_force").imag, _concatenate_field("intent")
    radial = _format_opposing_fraction(
        machine, _concatenate_field("velocity").imag, np.isin(intent, (Intention.G, Intention.R))
    )
    along = _format_opposing_fraction(machine, -_concatenate_field("human_force").imag, intent == Intention.P)
    return ExperimentResult(
        figure,
        [
            Finding("Under G and R, the machine resists sideways motion", "yes", radial),
            Finding("Under P, the machine pushes the human's way", "yes", along),
        ],
    )


def _format_opposing_fraction(force: NDArray[Any], reference: NDArray[Any], mask: NDArray[np.bool_]) -> str:
    """Return the fraction of the steps in `mask` on which `force` and `reference` have opposite signs."""
    return f"on {np.mean((force * reference)[mask] < 0):.0%} of steps"
