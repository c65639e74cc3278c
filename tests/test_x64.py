"""`jax_enable_x64`, which a user's own code may need, changes no result."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from intentgym import agents, benchmarks, envs, estimators, recordings
from intentgym.envs.adapters import flattening

GOALS = {"door": (4, 1), "desk": (0, 4)}
TIMES_S = np.arange(20) / 10


class GainAgent:
    def __init__(self):
        self.gain = jnp.array([0.1, 0.2])

    def init(self, key):
        return jnp.zeros(2)

    def act(self, state, observation):
        state = 0.5 * state + self.gain * observation["velocity"]
        return state, state


def run_benchmark():
    return benchmarks.run("wheelchair", "ppo", "noisy", 8).to_csv()


def run_jax_plugin():
    return benchmarks.run("wall", [GainAgent], "ideal", 2).to_csv()


def step_env():
    env = gym.make("intentgym/Wheelchair-v0", estimator="adaptive", frame="robot")
    env.reset(seed=0)
    return [env.step(action)[:2] for action in range(5)]


def step_vector_env():
    vector_env = gym.make_vec("intentgym/Wheelchair-v0", 3)
    policy, observations = agents.Policy("greedy", vector_env), [vector_env.reset(seed=0)[0]]
    for _ in range(5):
        observations.append(vector_env.step(policy(observations[-1]))[0])
    return observations


def infer_beliefs():
    return recordings.infer({"t": TIMES_S, "x": TIMES_S, "y": TIMES_S / 4}, GOALS).frame().to_csv()


def update_tracker():
    tracker = estimators.Tracker(GOALS)
    return [tracker.update(t, t, t / 4).belief for t in TIMES_S]


@pytest.mark.parametrize(
    "compute", [run_benchmark, run_jax_plugin, step_env, step_vector_env, infer_beliefs, update_tracker]
)
@pytest.mark.filterwarnings("ignore:Explicitly requested dtype float64")  # JAX reports the narrowing of GainAgent.gain
def test_x64_changes_no_result(compute):
    jax.config.update("jax_enable_x64", True)  # unlike the context manager, this applies to worker threads too
    try:
        actual = compute()
    finally:
        jax.config.update("jax_enable_x64", False)
    np.testing.assert_equal(actual, compute())


@pytest.mark.parametrize(
    ("env", "estimator"),
    [(env, name) for env in ("wheelchair", "room") for name in envs.get_environment_spec(env).estimator_names],
)
def test_pure_task_can_be_scanned_under_x64(env, estimator):
    def scan_episode(task):
        action = flattening.make_zero_action(task.action_space)
        return lax.scan(lambda state, _: task.step(state, action), task.reset(jax.random.key(0))[0], length=3)[1]

    with jax.enable_x64(True):
        timesteps = jax.eval_shape(scan_episode, envs.make_task(env, estimator, frame="robot"))
    assert timesteps.reward.shape == (3,)
