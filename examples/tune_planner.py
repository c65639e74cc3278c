"""Searches around the weights of `planner`, on users and a seed that the benchmark doesn't use."""

import argparse
import dataclasses
import itertools

from intentgym import agents
from intentgym.benchmarks.calibration import TUNING_SEED
from intentgym.benchmarks.simulation.compiled_rollout import run_rollout
from intentgym.benchmarks.specs import get_metric_set
from intentgym.envs.wheelchair import SwitchUser

USER_TRAITS = [
    {"slip": 0.008},
    {"slip": 0.12, "weak": 0.03},
    {"lag": 0.22, "slip": 0.01},
    {"thrift": 0.85},
    {"weak": -0.33},
]
"""`population` has all four deficits at once. These have about one each."""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--episodes", type=int, default=512)
episodes = parser.parse_args().episodes

tasks_and_agents = [
    agents.make_task_and_agent("wheelchair", "planner", user=SwitchUser(**traits)) for traits in USER_TRAITS
]
builtin_agent, accumulators = tasks_and_agents[0][1], get_metric_set("wheelchair").accumulators
changes = itertools.product(["scatter_cost", "forward_gain", "waste_discount"], [0, 0.5, 2])
candidates = {
    "built-in": builtin_agent,
    "no lookahead": dataclasses.replace(builtin_agent, scatter_cost=0.0, forward_gain=0.0),
}
candidates |= {
    f"{name} × {factor}": dataclasses.replace(builtin_agent, **{name: factor * getattr(builtin_agent, name)})
    for name, factor in changes
}
for name, agent in candidates.items():
    rollout_options = {"episodes": range(episodes), "capacity": episodes, "max_steps": 1000}
    runs = [run_rollout(task, agent, accumulators, seed=TUNING_SEED, **rollout_options) for task, _ in tasks_and_agents]
    cost = -sum(run["return"].sum() for run in runs) / sum(run["goals"].sum() for run in runs)
    print(f"{name}: cost {cost:.2f} per goal")
