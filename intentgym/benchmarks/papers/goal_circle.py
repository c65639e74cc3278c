"""Demeester and Hüntemann's figures 5 and 7: the goal-circle experiment, here with a simulated driver."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle
from numpy.typing import NDArray

from intentgym import envs
from intentgym.benchmarks import plans
from intentgym.benchmarks.analysis import summary_statistics
from intentgym.benchmarks.metrics import accumulators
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
from intentgym.envs.wheelchair.world import GOAL_RADIUS_M
from intentgym.estimators import kld_thresholds
from intentgym.estimators.probability_floor import Floor
from intentgym.estimators.switch_input import press_model

ENV, USER, SEED, EPISODE_COUNT = "wheelchair", "ideal", 0, 1000
_MANUAL, _KLD, _FLOOR, _BAYES = "manual", "greedy+kld", "greedy+floor", "greedy+bayes"


def _draw_goals(axes: Axes, goals_m: NDArray[np.floating], title: str) -> None:
    for goal_m in goals_m.T:
        axes.add_patch(Circle(goal_m, GOAL_RADIUS_M, fill=False, color=GREY, linewidth=0.7))
    axes.set(title=title, xlabel="x, m", ylabel="y, m", aspect="equal")
    axes.autoscale_view()


def reproduce_figure_5() -> ExperimentResult:
    figure, (goal_axes, model_axes) = create_subplots("Figure 5. The benchmark and the user model", 1, 2, (11, 4.8))
    goals_m = envs.make_task(ENV).world.goals_m
    _draw_goals(goal_axes, goals_m, f"{goals_m.shape[1]} goals, reached within {GOAL_RADIUS_M} m")
    goal_axes.add_patch(Circle(goals_m[:, 3], GOAL_RADIUS_M, color=GREEN, label="intended goal"))
    goal_axes.plot([0, goals_m[0, 3]], [0, goals_m[1, 3]], "--", color=GREEN)
    goal_axes.plot(0, 0, ">", color="black", markersize=12, label="chair")
    goal_axes.legend(loc="center", bbox_to_anchor=(0.5, 0.3))

    bearing_deg = np.linspace(-180, 180, 1441)
    probabilities = press_model.compute_button_probabilities(
        jnp.radians(bearing_deg), np.radians(press_model.FORWARD_CONE_DEG), press_model.DEFAULT_SLIP
    )
    for button, probability, colour in zip(press_model.Button, probabilities, (BLUE, GREEN, RED), strict=True):
        model_axes.plot(bearing_deg, probability, color=colour, label=button.name.lower())
    model_axes.set(
        title="The probability of each button", xlabel="bearing of the goal, ° to the left", ylabel="probability"
    )
    model_axes.set_xticks(range(-180, 181, 45))
    model_axes.legend(loc="center", bbox_to_anchor=(0.74, 0.5))
    return ExperimentResult(figure, [])


def _classify_alarms(timesteps: Any) -> dict[str, NDArray[np.intp]]:
    """Return the indices of the detections, the missed changes and the false alarms, by the benchmark's rule."""
    accumulator, scored_timesteps = accumulators.BeliefAccumulator(), jax.tree.map(lambda x: x[:-1], timesteps)
    _, increments = jax.lax.scan(
        lambda state, timestep: accumulator.measure_step(state, timestep, timestep),
        accumulator.init(jax.tree.map(lambda x: x[0], timesteps)),
        scored_timesteps,
    )
    detected = np.flatnonzero(increments["detected"])
    changes = np.flatnonzero(scored_timesteps.info["intent_changed"])
    missed = np.delete(changes, np.searchsorted(changes, detected, side="right") - 1)
    return {"detected": detected, "missed": missed, "false alarm": np.flatnonzero(increments["false_alarms"])}


def reproduce_figure_7() -> ExperimentResult:
    figure, axes = create_subplots(f"Figure 7. One episode of the simulated {USER} user", 2, 2, (10, 10))
    goals_m = envs.make_task(ENV).world.goals_m
    agent_names = _MANUAL, _KLD, _FLOOR
    episodes = {
        agent: episode_recording.record_first_episodes(ENV, agent, 1, SEED, user=USER)[0] for agent in agent_names
    }
    paths_m = {agent: steps.observation["pose"][:, :2] for agent, steps in episodes.items()}
    titles = "(a) By hand", "(b) Assisted, with the KL test", "(c) Assisted, with the floor alone"
    for panel, title, (agent, path_m) in zip(axes, titles, paths_m.items(), strict=False):
        _draw_goals(panel, goals_m, f"{title}: {len(path_m) - 1} presses")
        if agent != _MANUAL:
            panel.plot(*paths_m[_MANUAL].T, color=GREY, linewidth=1)
        panel.plot(*path_m.T, ".-", color=BLUE, linewidth=1.2, markersize=3)
    changes_m = paths_m[_MANUAL][episodes[_MANUAL].info["intent_changed"]]
    axes[0].plot(*changes_m.T, "o", color=GREEN, label="change of intention")

    score, n = episodes[_KLD].info["alarm_score"], goals_m.shape[1]
    axes[3].plot(score[:-1], color=BLUE, linewidth=1)
    axes[3].axhline(kld_thresholds(n, Floor().get_alpha(n)).threshold, color="black", linestyle="--", label="threshold")
    axes[3].set(title="(d) The KL distance in (b)", xlabel="press", ylabel="bits")
    for (label, steps), colour in zip(_classify_alarms(episodes[_KLD]).items(), (GREEN, MAGENTA, RED), strict=True):
        axes[1].plot(*paths_m[_KLD][steps].T, "s", color=colour, label=label)
        axes[3].plot(steps, score[steps], "s", color=colour)
    figure.legend(loc="outside lower center", ncols=5)
    return ExperimentResult(figure, _measure_findings())


def _measure_findings() -> list[Finding]:
    summary = summary_statistics.summarise(
        plans.plan(ENV, [_MANUAL, _KLD, _FLOOR, _BAYES], [USER], EPISODE_COUNT, SEED).run()
    )
    value = summary[summary["user"] == USER].set_index(["agent", "figure"])["value"]
    unassisted, assisted = value[_MANUAL, "presses_per_goal"], value[_KLD, "presses_per_goal"]
    return [
        Finding("Presses by hand", "352 in all", f"{unassisted:.1f} a goal"),
        Finding("Presses with assistance", "175 in all", f"{assisted:.1f} a goal"),
        Finding("Their ratio", "2.01", f"{unassisted / assisted:.2f}"),
        Finding("Path deviation with the test, m", "much less", f"{value[_KLD, 'path_deviation_m']:.2f}"),
        Finding("Path deviation with the floor alone, m", "more", f"{value[_FLOOR, 'path_deviation_m']:.2f}"),
        Finding("Path deviation with neither, m", "not stated", f"{value[_BAYES, 'path_deviation_m']:.2f}"),
        Finding("Changes detected", "effective", f"{value[_KLD, 'detected_percent']:.0f}%"),
        Finding("False alarms in 100 presses", "some", f"{value[_KLD, 'false_alarms_per_100']:.1f}"),
    ]
