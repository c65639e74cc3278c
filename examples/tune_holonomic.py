"""Tunes every parameter of a holonomic assistant by CMA-ES, from its built-in values. It needs `pip install cma`.

It uses `population` in both scenes and a third, on seeds from 1000, which the benchmark doesn't report.
"""

import argparse

import cma
import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from intentgym import agents
from intentgym.benchmarks.metrics import accumulators
from intentgym.benchmarks.simulation.compiled_rollout import run_rollout
from intentgym.core.runtime import devices
from intentgym.envs.holonomic import Scene
from intentgym.tasks.holonomic.metrics import TIMEOUT_COST, WALL_METRIC_SET, DriftAccumulator

FIRST_SEED = 1000
SCENE_WEIGHTS = {"wall": 0.2, "room": 0.6, "docking": 0.2}
"""The room has the most varied routes."""
DOCKING_SCENE = Scene([[(0, 0), (0, 2.6, 1), (0, 0), (1, 2.55)]], walls=[(-9, 3, 9, 3)])
"""Both scenes stay 0.45 m clear of walls. Without this one, an assistant learns to allow no closer."""
MAX_DRIFT_M = 0.8
"""The reward does not require a stop when the user lets go, so a median drift beyond this is penalised."""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("agent", choices=["guided", "guided-blind", "barrier", "oracle"])
parser.add_argument("--generations", type=int, default=200)
parser.add_argument("--episodes", type=int, default=256, help="for each candidate and scene")
args = parser.parse_args()

tasks_and_agents = {env: agents.make_task_and_agent(env, args.agent, user="population") for env in ("wall", "room")}
tasks_and_agents["docking"] = agents.make_task_and_agent("wall", args.agent, user="population", scene=DOCKING_SCENE)
drift_rollout = WALL_METRIC_SET.auxiliary_rollouts["drift_m"]
release_task, _ = agents.make_task_and_agent("wall", args.agent, user="population", **drift_rollout.options)
builtin_parameters, unflatten = ravel_pytree(tasks_and_agents["room"][1])


def make_candidate(log_factors):
    return jax.device_get(unflatten(builtin_parameters * np.exp(log_factors, dtype=np.float32)))


def compute_cost(agent, seed):
    rollout_options = {"episodes": range(128), "capacity": 128, "max_steps": drift_rollout.max_steps}
    total = 10 * max(
        np.median(run_rollout(release_task, agent, (DriftAccumulator(),), seed=seed, **rollout_options)["drift_m"])
        - MAX_DRIFT_M,
        0,
    )
    for env, (task, _) in tasks_and_agents.items():
        rollout_options = {"episodes": range(args.episodes), "capacity": args.episodes}
        totals = run_rollout(
            task, agent, (accumulators.EPISODE_ACCUMULATOR,), seed=seed, max_steps=1000, **rollout_options
        )
        total += SCENE_WEIGHTS[env] * np.mean(TIMEOUT_COST * (1 - totals["finished"]) - totals["return"])
    return float(total)


search = cma.CMAEvolutionStrategy(
    np.zeros(len(builtin_parameters)), 0.15, {"popsize": 16, "seed": FIRST_SEED, "verbose": -9}
)
for seed in range(FIRST_SEED + 1, FIRST_SEED + 1 + args.generations):
    samples = search.ask()
    search.tell(
        samples, devices.map_on_thread_pool(lambda x, seed=seed: compute_cost(make_candidate(x), seed), samples)
    )

tuned = make_candidate(search.mean)
builtin_cost = compute_cost(make_candidate(0 * search.mean), FIRST_SEED)
print(f"cost {builtin_cost:.2f} as built in, and {compute_cost(tuned, FIRST_SEED):.2f} with")
print(jax.tree.map(lambda x: float(f"{x:.3g}"), tuned))
