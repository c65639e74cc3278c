"""Plots of the validation cost over a training run."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from intentgym import envs
from intentgym.agents.rl import TrainedPolicy
from intentgym.benchmarks.specs import get_metric_set


def plot_learning_curve(policy: TrainedPolicy) -> Figure:
    figure, setup = Figure(figsize=(6.4, 4), layout="constrained"), policy.setup
    axes = figure.subplots()
    steps, _, cost, low, high = np.transpose(policy.training["curve"])
    label = f"{policy.training['algo']}+{setup.estimator or 'no belief'}"
    draw_cost_curve(axes, f"{label} on {setup.residual}" if setup.residual else label, steps, cost, low, high)
    format_curve_axes(axes, policy, np.min(low), np.min(cost))
    return figure


def draw_cost_curve(axes: Axes, label: str, steps: NDArray, cost: NDArray, low: NDArray, high: NDArray) -> None:
    """Draw `cost` with its interval from `low` to `high`. All arrays have shape `[point_count]`."""
    axes.plot(steps / 1e6, cost, marker=".", label=label)
    # The interval of an untrained policy can exceed the range of the axes.
    axes.fill_between(steps / 1e6, low, high, where=(steps > 0).tolist(), alpha=0.2, linewidth=0)


def format_curve_axes(axes: Axes, policy: TrainedPolicy, *visible_costs: float) -> None:
    """Draw the reference agent's cost, and fit the y axis to it and `visible_costs`. Early costs can be far higher."""
    (reference_name, reference_cost), env = policy.training["reference"], policy.setup.env
    axes.axhline(reference_cost, color="0.3", linestyle="--", linewidth=1, label=reference_name)
    if any(costs := [cost for cost in (reference_cost, *visible_costs) if np.isfinite(cost)]):
        low, high = min(costs), max(costs)
        axes.set_ylim(low - 0.1 * abs(low), high + 0.25 * abs(high))
    user = policy.training.get("options", {}).get("user", envs.get_environment_spec(env).tuning_user)
    axes.set(xlabel="Million steps", ylabel=get_metric_set(env).ranking_table.title.capitalize())
    axes.set_title(f"{env}: validation episodes of the simulated user {user}", fontsize="medium")
    axes.grid(alpha=0.2)
    axes.legend(loc="upper right", fontsize="small", framealpha=1, edgecolor="none")
