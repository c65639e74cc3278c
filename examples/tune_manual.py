"""Find the best fixed action for each button, which is what `manual-tuned` uses.

The candidates differ only in their traced parameters, so the whole sweep compiles once.
"""

import itertools

from intentgym import envs
from intentgym.agents.wheelchair import ManualAgent
from intentgym.benchmarks.calibration import TUNING_SEED
from intentgym.benchmarks.metrics import accumulators
from intentgym.benchmarks.simulation.compiled_rollout import run_rollout

EPISODES = 512

task = envs.make_task("wheelchair", user="population", estimator=None)
costs = {}
for motions in itertools.product([7.5, 15, 30, 45, 90], [0, 0.25, 0.5, 1], [0.25, 0.5, 1]):
    totals = run_rollout(
        task,
        ManualAgent(*motions),
        (accumulators.EPISODE_ACCUMULATOR,),
        seed=TUNING_SEED,
        episodes=range(EPISODES),
        max_steps=1000,
        capacity=EPISODES,
    )
    costs[motions] = -totals["return"].mean()

for motions in sorted(costs, key=costs.get)[:5]:
    print("turn {}° then {} m, forward {} m:".format(*motions), f"cost {costs[motions]:.1f} per episode")
