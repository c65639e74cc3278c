"""Runs episodes through any adapter, and records them in one format."""

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

from intentgym import estimators
from intentgym.core import prng, task_registry
from intentgym.envs import BeliefWrapper, make_task
from tests.envs.holonomic.driving import follow_desired_velocity
from tests.envs.wheelchair.driving import make_goal_seeking_policy

SHELF_ITEMS = np.array([-0.9, -0.6, 0.5, 0.7, 0.9])


def move_to_shelf_item(observation, info):
    return np.sign(SHELF_ITEMS[info["intent"]] - observation[..., 0])[..., None].astype(np.float32)


FINISHING_POLICIES = {
    "wheelchair": make_goal_seeking_policy(),
    "wall": follow_desired_velocity,
    "room": follow_desired_velocity,
    "shelf": move_to_shelf_item,
}
"""For each task, a stateless policy that terminates its episodes. It takes one observation or a batch."""
BUILTIN_TASK_NAMES = task_registry.list_builtin_tasks()
TASK_NAMES = [*BUILTIN_TASK_NAMES, "shelf"]
EVERY_BUILTIN_TASK = pytest.mark.parametrize("task_name", BUILTIN_TASK_NAMES)
EVERY_TASK = pytest.mark.parametrize("task_name", TASK_NAMES)
NUM_ENVS = 3

reset_task = jax.jit(lambda task, key: task.reset(key))
step_task = jax.jit(lambda task, state, action: task.step(state, action))


def derive_episode_key(seed, batch_index=0, episode=0):
    return prng.derive_key(prng.make_seed_data(seed), batch_index, episode)


class PureEnv:
    """A task's pure functions behind Gymnasium's interface. Tasks that differ only in numbers share one compilation."""

    def __init__(self, name, **options):
        self.task = make_task(name, **options)

    def reset(self, seed, options=None):
        self.state, timestep = reset_task(self.task, derive_episode_key(seed, **options or {}))
        observation, *_, info = self._convert_timestep(timestep)
        return observation, info

    def step(self, action):
        self.state, timestep = step_task(self.task, self.state, np.array(action, self.task.action_space.dtype))
        return self._convert_timestep(timestep)

    def _convert_timestep(self, timestep):
        fields, reward, terminated, info = jax.device_get(timestep)
        observation = np.concatenate([fields[name].T.ravel() for name in self.task.observation_spaces])
        return observation, reward, terminated, False, {name: values.T for name, values in info.items()}


def compute_arbitrary_log_likelihoods(observation, info):
    return 4 * np.cos(observation.sum() * np.arange(1, 4))


def make_env(name, **options):
    return gym.make(task_registry.get_task(name).gym_id, **options)


def make_wrapped_env(name, **options):
    env = make_env(name, estimator=None, **options)
    return BeliefWrapper(env, compute_arbitrary_log_likelihoods, estimators.make("kld", 3))


def make_vector_env(name, mode=AutoresetMode.NEXT_STEP, **options):
    return gym.make_vec(task_registry.get_task(name).gym_id, NUM_ENVS, autoreset_mode=mode, **options)


def make_wrapped_vector_env(name, mode, **options):
    return gym.vector.SyncVectorEnv([lambda: make_wrapped_env(name, **options)] * NUM_ENVS, autoreset_mode=mode)


def run_episode(env, policy, steps=1000, **reset_arguments):
    """Return one episode of at most `steps` steps, as arrays whose first row is the reset."""
    observation, info = env.reset(**reset_arguments)
    rows = [_make_row(observation, 0, False, False, info)]
    while len(rows) <= steps and not _is_last_row(rows[-1]):
        rows.append(_make_row(*env.step(policy(rows[-1]["observation"], rows[-1]))))
    return _stack_rows(rows)


def run_vector_episodes(envs, policy, count, seed=None):
    """Return the first `count` episodes of each environment, in the format of `run_episode`."""
    mode = envs.metadata["autoreset_mode"]
    observations, info = envs.reset(seed=seed)

    def start_episode(index):
        return [_make_row(observations[index], 0, False, False, _select_info(info, index))]

    episodes_by_env = [[start_episode(index)] for index in range(envs.num_envs)]
    while not all(len(episodes) > count for episodes in episodes_by_env):
        observations, rewards, terminated, truncated, info = envs.step(policy(observations, info))
        has_ended = terminated | truncated
        for index, episodes in enumerate(episodes_by_env):
            is_final = mode is AutoresetMode.SAME_STEP and has_ended[index]
            step_observations, step_info = (info["final_obs"], info["final_info"]) if is_final else (observations, info)
            if _is_last_row(episodes[-1][-1]):
                episodes.append([])
            values = (values[index] for values in (step_observations, rewards, terminated, truncated))
            episodes[-1].append(_make_row(*values, _select_info(step_info, index)))
        if mode is not AutoresetMode.NEXT_STEP and has_ended.any():
            if mode is AutoresetMode.DISABLED:
                observations, reset_info = envs.reset(options={"reset_mask": has_ended})
                info |= {name: np.where(has_ended, values.T, info[name].T).T for name, values in reset_info.items()}
            for index in np.flatnonzero(has_ended):
                episodes_by_env[index].append(start_episode(index))
    return [[_stack_rows(rows) for rows in episodes[:count]] for episodes in episodes_by_env]


def assert_trees_close(actual, expected, tolerance=0.0):
    """Compare nested arrays. Separately compiled programs round differently, and need a `tolerance`.

    The policies damp that rounding, so it stays near 1e-6. In roughly one episode of a thousand it could still cross a
    threshold, such as the edge of a level. That fails for one seed alone, whereas a bug fails for all.
    """
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for (path, leaf), expected_leaf in zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True):
        leaves = np.asarray(leaf, float), np.asarray(expected_leaf, float)
        np.testing.assert_allclose(*leaves, tolerance, tolerance, False, jax.tree_util.keystr(path), strict=True)


def count_distinct_itineraries(episodes):
    return len(set(map(_identify_itinerary, episodes)))


def _identify_itinerary(episode):
    if "wanted_velocity" in episode:
        # At the wall every route is the same, but each user starts along it at a different speed.
        speeds = abs(episode["wanted_velocity"]).max(1)
        return *episode["position_m"][0], speeds[speeds > 0][0]
    if "arrived" in episode:
        return episode["intent"][0], *episode["intent"][episode["intent_changed"]]
    # The shelf has only five goals, so the noise in the user's commands identifies the episode.
    return tuple(episode["observation"][:, 1])


def _make_row(observation, reward, terminated, truncated, info):
    return info | {"observation": observation, "reward": reward, "terminated": terminated, "truncated": truncated}


def _is_last_row(row):
    return row["terminated"] or row["truncated"]


def _select_info(info, index):
    names = [name for name in info if not name.startswith(("_", "final_")) and info[f"_{name}"][index]]
    return {name: info[name][index] for name in names}


def _stack_rows(rows):
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}
