"""The training loop: train for a round, validate, keep the best policy, and write a checkpoint."""

import dataclasses
import math
import time
from collections.abc import Callable, Mapping
from typing import Any

import torch

from intentgym.agents import rl
from intentgym.agents.rl import exporting
from intentgym.agents.rl.network import PolicyNetwork
from intentgym.benchmarks.training.recipes import Recipe
from intentgym.benchmarks.training.rl import policy_evaluation
from intentgym.benchmarks.training.rl.checkpoints import Checkpoint
from intentgym.benchmarks.training.rl.learner import Learner
from intentgym.benchmarks.training.rl.policy_evaluation import LearningCurvePoint
from intentgym.benchmarks.training.specs import ProgressCallback


def run_training_loop(
    learner: Learner,
    setup: rl.Setup,
    task_options: Mapping[str, Any],
    recipe: Recipe,
    checkpoint: Checkpoint | None,
    on_steps: ProgressCallback,
    on_point: Callable[[LearningCurvePoint], object],
) -> tuple[rl.TrainedPolicy, list[LearningCurvePoint]]:
    """Return the policy with the lowest validation cost, and the learning curve, which starts before any training."""

    def evaluate_policy(policy: rl.TrainedPolicy) -> tuple[float, float, float]:
        controller = policy.make_controller_spec()
        return policy_evaluation.compute_validation_cost(setup.env, controller, setup.estimator, task_options)

    start_time, curve = time.perf_counter(), []
    best_policy, best_cost = rl.export(learner.model, setup, **task_options), math.inf
    if checkpoint and (stored := checkpoint.read()):
        learner.restore_state(stored["learner"])
        network = PolicyNetwork(stored["best"], best_policy.network.activations)
        best_policy = dataclasses.replace(best_policy, network=network)
        # The stored costs may come from other validation episodes, or from other library versions.
        best_cost, _, _ = evaluate_policy(best_policy)
        curve = [LearningCurvePoint(*point) for point in stored["curve"]]
        start_time -= curve[-1].seconds
        on_steps(curve[-1].steps)
    elif setup.residual:
        learner.zero_residual_output()

    while not curve or curve[-1].steps < recipe.steps:
        if curve:
            learner.learn(min(recipe.round_steps, recipe.steps - curve[-1].steps), on_steps)
        policy = dataclasses.replace(best_policy, network=exporting.convert_network(learner.model.policy))
        cost_interval = evaluate_policy(policy)
        point = LearningCurvePoint(learner.model.num_timesteps, time.perf_counter() - start_time, *cost_interval)
        curve.append(point)
        if point.cost <= best_cost:
            best_policy, best_cost = policy, point.cost
        learner.log_metrics({"eval/cost": point.cost})
        if checkpoint:
            best_weights = {name: torch.from_numpy(array) for name, array in best_policy.network.weights.items()}
            checkpoint.write({"learner": learner.get_state(), "curve": list(map(list, curve)), "best": best_weights})
        on_point(point)
    return best_policy, curve
