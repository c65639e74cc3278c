"""Scores the wheelchair's estimators and assistants under conditions that they were not tuned or trained on."""

import argparse
from functools import partial

import numpy as np
from rich.console import Console

from intentgym import agents, benchmarks
from intentgym.benchmarks.analysis.terminal_tables import make_borderless_table
from intentgym.benchmarks.simulation.compiled_rollout import run_rollout
from intentgym.benchmarks.specs import get_metric_set
from intentgym.envs.wheelchair import SwitchUser

CONDITIONS = {
    "population": {"user": "population"},
    "slip 0.4": {"user": SwitchUser(slip=0.4)},
    "lag 0.6": {"user": SwitchUser(lag=0.6)},
    "thrift 2": {"user": SwitchUser(thrift=2)},
    "weak 0.7": {"user": SwitchUser(weak=0.7)},
    "8 goals": {"user": "population", "n_goals": 8},
    "100 goals": {"user": "population", "n_goals": 100},
}
RADII_M = {"1.5 m, inside the circle": 1.5, "3 m, a listed goal": 3.0, "5 m, outside": 5.0}
METRIC_SET = get_metric_set("wheelchair").extend(
    benchmarks.Metric("impossible_steps", lambda previous, timestep: previous.info["impossible"], needs_belief=True)
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--episodes", type=int, default=256)
parser.add_argument("--agents", default="greedy+kld,planner+adaptive,planner+gru")
args = parser.parse_args()
agent_names, console = args.agents.split(","), Console(width=140, markup=False, highlight=False)


def run_episodes(agent_name, seed=0, **options):
    task, agent = agents.make_task_and_agent("wheelchair", agent_name, **options)
    sizes = {"episodes": range(args.episodes), "capacity": args.episodes, "max_steps": 1000}
    return METRIC_SET.compute_columns(run_rollout(task, agent, METRIC_SET.accumulators, seed=seed, **sizes))


def score_condition(options, agent_name):
    columns = run_episodes(agent_name, **options)
    cost = -columns["return"].sum() / columns["goals"].sum()
    log_loss_bits = np.average(columns["log_loss_bits"], weights=columns["steps"])
    return f"{cost:.1f}, {log_loss_bits:.2f} bits, {columns['finished'].mean():.0%}"


def score_unlisted_goal(radius_m, agent_name):
    """Drive to one listed goal, and then to a position at `radius_m` in the direction of every fifth goal."""
    runs = []
    for goal in range(3, 24, 5):
        position_m = radius_m * np.array([np.cos(goal * np.pi / 12), np.sin(goal * np.pi / 12)])
        runs.append(run_episodes(agent_name, goal, user="population", itinerary=[0, 24], unlisted_m=[position_m]))
    finished, steps, impossible_steps = (
        np.concatenate([run[name] for run in runs]) for name in ("finished", "steps", "impossible_steps")
    )
    return f"{finished.mean():.0%}, {np.median(steps):.0f} presses, {(impossible_steps > 0).mean():.0%}"


def print_table(title, score, parameters):
    table = make_borderless_table(title)
    for heading in "Case", *agent_names:
        table.add_column(heading)
    for label, parameter in parameters.items():
        table.add_row(label, *map(partial(score, parameter), agent_names))
    console.print(table, "")


print_table("Cost for each goal, log-loss, and episodes finished", score_condition, CONDITIONS)
print_table(
    "To a second position: arrived, median presses for both, and flagged as fitting no goal",
    score_unlisted_goal,
    RADII_M,
)
