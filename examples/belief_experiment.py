"""Does a belief help an assistant to learn? PPO on the raw observation, on the paper's belief, and on our best.

The same command resumes. See docs/rl.md.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from intentgym import benchmarks
from intentgym.benchmarks.analysis.intervals import estimate_mean
from intentgym.benchmarks.training import PolicyTraining
from intentgym.benchmarks.training.rl import learning_curves

ESTIMATORS = {"wheelchair": ("kld", "adaptive"), "room": ("dbn", "gru")}
LABELS = {"raw": "raw observation", "none": "robot's frame, no belief"}
STEPS = 2_621_440

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("output_directory", type=Path, help="for the policies and curves.png")
parser.add_argument("--env", choices=ESTIMATORS, action="append")
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--steps", type=int, default=STEPS)
parser.add_argument("--episodes", type=int, default=1000)
parser.add_argument("--scheduler", help="the address of a Dask cluster")
arguments = parser.parse_args()
if arguments.seeds < 2:
    parser.error("An interval over seeds needs at least 2 of them.")

envs = arguments.env or list(ESTIMATORS)
figure = Figure(figsize=(5.2 * len(envs), 3.8), layout="constrained")
for env, axes in zip(envs, figure.subplots(1, len(envs), squeeze=False)[0], strict=True):
    groups, min_cost = {}, np.inf
    for name, estimator, frame in [
        ("raw", None, "world"),
        ("none", None, "robot"),
        *((x, x, "robot") for x in ESTIMATORS[env]),
    ]:
        training = PolicyTraining(env, "ppo", steps=arguments.steps, estimator=estimator, frame=frame)
        policies = training.run_seeds(
            arguments.seeds, arguments.output_directory / f"{env}-{name}.npz", scheduler=arguments.scheduler
        )
        groups[name] = list(map(str, policies))
        steps, _, costs, *_ = np.transpose([policy.training["curve"] for policy in policies.values()])
        mean, low, high = np.transpose([estimate_mean(row).clip(0, np.inf) for row in np.nan_to_num(costs, posinf=1e4)])
        learning_curves.draw_cost_curve(axes, LABELS.get(name, f"robot's frame, {name}"), steps[:, 0], mean, low, high)
        min_cost = min(min_cost, mean.min())
    learning_curves.format_curve_axes(axes, next(iter(policies.values())), min_cost)

    episodes = benchmarks.run(env, [agent for group in groups.values() for agent in group], episodes=arguments.episodes)
    print(benchmarks.to_markdown(benchmarks.over_seeds(episodes, groups), decimals=2))
figure.savefig(arguments.output_directory / "curves.png", dpi=100)
