"""The contract of `envs.Task`, on every task."""

import jax
import numpy as np
import pytest

from intentgym import envs
from tests.envs import playing
from tests.envs.playing import NUM_ENVS, PureEnv, assert_trees_close, run_episode

pytestmark = playing.EVERY_TASK


@pytest.mark.parametrize("options", [{}, {"estimator": None}], ids=["belief", "raw"])
def test_jitted_functions_match_gym_make(task_name, policy, options):
    pure_env, env = PureEnv(task_name, **options), playing.make_env(task_name, **options)
    assert_trees_close(run_episode(pure_env, policy, seed=3), run_episode(env, policy, seed=3), 1e-3)


@pytest.mark.parametrize("shape", [(4,), (2, 2)], ids=["vmap", "batch axes"])
@pytest.mark.usefixtures("no_xla_optimizations")
def test_batches_match_gym_make(task_name, policy, shape):
    task, env = envs.make_task(task_name), playing.make_env(task_name)
    step_count = 8 if task_name == "shelf" else 30  # shorter than any episode
    episodes = [run_episode(env, policy, step_count, seed=3, options={"episode": k}) for k in range(4)]
    expected = {field: np.stack([episode[field] for episode in episodes], 1) for field in episodes[0]}
    actions = policy(expected["observation"], expected)[:-1]
    keys = playing.derive_episode_key(3, episode=np.arange(4).reshape(shape))
    if len(shape) == 1:
        reset, step = jax.jit(jax.vmap(task.reset)), jax.jit(jax.vmap(task.step))
    else:
        reset, step = jax.jit(task.reset), jax.jit(task.step)
        actions = np.moveaxis(actions, 1, -1).reshape(len(actions), *task.action_space.shape, *shape)

    def convert_to_gymnasium_layout(x):
        return (np.moveaxis(x, 0, -1) if len(shape) == 1 else x.reshape(*x.shape[:-2], 4)).T

    state, _ = reset(keys)
    for index, action in enumerate(actions, 1):
        state, timestep = step(state, action)
        fields, reward, terminated, info = jax.tree.map(convert_to_gymnasium_layout, jax.device_get(timestep))
        observation = np.hstack([fields[field].reshape(4, -1) for field in task.observation_spaces])
        actual = info | {"observation": observation, "reward": reward, "terminated": terminated}
        assert_trees_close(actual, {field: expected[field][index] for field in actual}, 1e-3)


@pytest.mark.parametrize("options", [{}, {"estimator": None}], ids=["belief", "raw"])
def test_terminal_state_is_absorbing_with_zero_reward(task_name, policy, options):
    env = PureEnv(task_name, **options)
    final_observation = run_episode(env, policy, seed=0)["observation"][-1]
    terminal_state, space = env.state, env.task.action_space
    space.seed(0)
    for _ in range(20):
        observation, reward, terminated, _, info = env.step(space.sample())
        assert_trees_close((env.state, observation, reward, terminated), (terminal_state, final_observation, 0, True))
        events = "intent_changed", "sudden_change", "arrived", "alarm", "contact"
        assert not any(np.any(info.get(event, False)) for event in events)


def test_sweep_over_users_compiles_once(task_name, policy):
    def run_user_episodes(user):
        run_episode(PureEnv(task_name, user=user), policy, 1, seed=0)
        return playing.run_vector_episodes(playing.make_vector_env(task_name, user=user), policy, 1, 0)

    first, *others = envs.get_environment_spec(task_name).users
    results = [run_user_episodes(first)]
    with jax.no_tracing():
        results += map(run_user_episodes, others)
    distinct = {
        b"".join(episodes_by_env[index][0]["observation"].tobytes() for index in range(NUM_ENVS))
        for episodes_by_env in results
    }
    assert len(distinct) == len(results)
