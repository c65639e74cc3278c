"""Policies for the wheelchair, and a batched rollout."""

import jax
import numpy as np

from intentgym.core import prng
from intentgym.envs import make_task
from intentgym.envs.adapters import flattening
from intentgym.envs.wheelchair import action_index
from tests.envs.wheelchair import reference

ENV_ID = "intentgym/Wheelchair-v0"
ACTIONS = np.array([[action_index(turn, advance) for advance in reference.ADVANCES_M] for turn in reference.TURNS_DEG])
BATCH_SIZE = 2048

_reset_batch = jax.jit(lambda task, seed_data: task.reset(prng.derive_key(seed_data, np.arange(BATCH_SIZE), 0)))
_step_batch = jax.jit(lambda task, state, action: task.step(state, action))


def make_goal_seeking_policy(n_goals=24, radius_m=3.0, max_advance_m=1.0, random_action_probability=0.0):
    """Return a policy that drives to the true goal, with optional random actions. It accepts batches."""
    goals_m, rng = reference.make_goals(n_goals, radius_m), np.random.default_rng(0)

    def act(observation, info):
        goal = goals_m[info["intent"]]
        bearing_error_deg = abs(reference.compute_bearing_deg(observation, goal)[..., None] - reference.TURNS_DEG)
        advance_limit_m = np.minimum(abs(goal - reference.get_position(observation)), max_advance_m) * (
            bearing_error_deg.min(-1) < 30
        )
        action = ACTIONS[
            bearing_error_deg.argmin(-1), np.searchsorted(reference.ADVANCES_M, advance_limit_m, "right") - 1
        ]
        return np.where(
            rng.random(action.shape) < random_action_probability, rng.integers(ACTIONS.size, size=action.shape), action
        )

    return act


def run_batch(policy, steps, seed=0, estimator=None, **options):
    """Return the reset and the first `steps` steps of many episodes. Each field is `[steps + 1, BATCH_SIZE, ...]`."""
    task, rows = make_task("wheelchair", estimator, **options), []
    state, timestep = _reset_batch(task, prng.make_seed_data(seed))
    for _ in range(steps + 1):
        fields, _, terminated, info = jax.device_get(timestep)
        observation = np.concatenate([fields[name] for name in task.observation_spaces]).T
        rows.append(info | {"observation": observation, "terminated": terminated})
        state, timestep = _step_batch(task, state, policy(observation, info))
    _, layout = flattening.concatenate_spaces(task.observation_spaces)
    return add_observation_fields({name: np.array([row[name] for row in rows]) for name in rows[0]}, layout)


def add_observation_fields(record, layout):
    """Return `record` with each named slice of its observations as an additional field."""
    return record | {name: record["observation"][..., field_slice] for name, field_slice in layout.items()}
