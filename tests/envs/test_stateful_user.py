"""The adapter of users with state, independent of any task."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

from intentgym.core import prng
from intentgym.envs.stateful_user import is_stateful_user, vectorize_user
from tests.envs.playing import assert_trees_close, derive_episode_key

BOX, DISCRETE = spaces.Box(-1, 1, (2,)), spaces.Discrete(3)


class RandomWalkUser:
    def init(self, key):
        return {"key": key, "step_count": 0}

    def act(self, state, observation):
        key, noise_key = jax.random.split(state["key"])
        command = observation["last_command"] + jax.random.uniform(noise_key, (2,))
        return {"key": key, "step_count": state["step_count"] + 1}, command


@jax.jit
def run_three_steps(user, key_data):
    state, command = user.init(key_data), jnp.zeros(key_data.shape)
    for _ in range(3):
        state, command, _ = user.act(state, {"last_command": command}, BOX)
    return state, command


def step_stub_user(result, space, initial_state=0):
    user = vectorize_user(SimpleNamespace(init=lambda key: initial_state, act=lambda state, observation: result))
    return user.act(user.init(jnp.zeros(2, jnp.uint32)), {"last_command": jnp.zeros(space.shape)}, space)


def test_is_stateful_user_requires_init_and_act():
    candidates = RandomWalkUser, RandomWalkUser(), SimpleNamespace(act=print), 0.5, "ideal"
    assert list(map(is_stateful_user, candidates)) == [True, True, False, False, False]


def test_batches_match_single_episodes():
    user = vectorize_user(RandomWalkUser)
    key_data = prng.get_key_data(derive_episode_key(0, episode=np.arange(6).reshape(2, 3)))
    state, commands = jax.device_get(run_three_steps(user, key_data))
    assert len(np.unique(commands)) == commands.size
    assert (state["step_count"] == 3).all()
    for index in np.ndindex(2, 3):
        actual = jax.tree.map(lambda leaf, index=index: leaf[..., *index], (state, commands))
        assert_trees_close(actual, run_three_steps(user, key_data[..., *index]), 1e-6)


def test_user_key_differs_from_episode_and_agent_keys():
    key = derive_episode_key(0)
    (user_key_data,) = jax.tree.leaves(vectorize_user(RandomWalkUser).init(prng.get_key_data(key))["key"])
    other_key_data = map(prng.get_key_data, (key, prng.derive_agent_key(key)))
    assert len({data.tobytes() for data in (user_key_data, *other_key_data)}) == 3


@pytest.mark.parametrize(
    ("space", "command", "expected_command", "expected_validity"),
    [
        (DISCRETE, 2, 2, True),
        (DISCRETE, 3, 0, False),
        (DISCRETE, -1, 0, False),
        (BOX, [7, 0], [7, 0], True),
        (BOX, [np.nan, 1], [0, 0], False),
        (BOX, [1, np.inf], [0, 0], False),
    ],
)
def test_invalid_command_value_is_flagged(space, command, expected_command, expected_validity):
    step = step_stub_user((0, command), space)
    assert (step.command.tolist(), step.is_valid) == (expected_command, expected_validity)
    assert step.command.dtype == (np.int32 if space is DISCRETE else np.float32)


@pytest.mark.parametrize(
    ("space", "result", "message"),
    [
        (DISCRETE, 1, r"user's act must return \(state, command\), got int"),
        (DISCRETE, (0, 1.0), "user's command must be one integer, got float32"),
        (DISCRETE, (0, True), "user's command must be one integer, got bool"),
        (DISCRETE, (0, "left"), "user's command must be one integer, got 'left'"),
        (DISCRETE, (0, [1]), r"user's command must be one integer.*shape \(1,\)"),
        (BOX, (0, 0.5), r"user's command must be real numbers of shape \(2,\).*shape \(\)"),
        (DISCRETE, (0.5, 1), r"user's state is int32\[\] after init and float32\[\] after act"),
        (DISCRETE, ("tired", 1), "user's state must be a pytree of numbers.*'tired'"),
    ],
)
def test_invalid_result_is_rejected(space, result, message):
    with pytest.raises(ValueError, match=message):
        step_stub_user(result, space)


def test_state_may_be_none():
    assert step_stub_user((None, 1), DISCRETE, initial_state=None).command == 1
