"""Joystick users with `init` and `act`, against a float64 reference."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from intentgym import envs
from tests.envs.holonomic import reference
from tests.envs.holonomic.driving import PASSIVE_POLICY, compute_record_legs, make_random_policy, run_batch


class InsistentUser:
    """Raises the gain while the machine opposes the command. The command depends on every observation field."""

    def init(self, key):
        return jnp.float32(0)

    def act(self, opposition, observation):
        opposition = 0.9 * opposition + jnp.maximum(-observation["last_command"] @ observation["last_action"], 0)
        tracking = 2 * observation["desired_velocity"] - observation["velocity"]
        bias = 0.02 * (observation["goal_m"] - observation["position_m"]) - 0.1 * observation["last_applied_force"]
        return opposition, (1 + opposition) * tracking + bias


class FunctionUser:
    def __init__(self, compute_command, **attributes):
        vars(self).update(attributes, compute_command=compute_command)

    def init(self, key):
        return key

    def act(self, key, observation):
        key, step_key = jax.random.split(key)
        return key, self.compute_command(step_key, observation)


def test_user_who_reacts_to_machine_matches_float64_reference():
    record = run_batch("room", make_random_policy(1.5), 200, user=InsistentUser())
    legs = compute_record_legs(record)
    desired = reference.compute_desired_velocity(legs, record.traits.cruise_m_s)
    opposition, command, expected, oppositions = 0, 0, [], []
    for step, action in enumerate(reference.clip_magnitude(record.action, 1)):
        opposition = 0.9 * opposition + np.maximum(-(command * action.conj()).real, 0)
        bias = 0.02 * legs.to_goal[step] * legs.heading[step] - 0.1 * (command + action) / 2
        command = reference.clip_magnitude(
            (1 + opposition) * (2 * desired[step] - record.true_velocity[step]) + bias, 1
        )
        expected.append(30 * command)
        oppositions.append(opposition)
    is_compared = legs.is_reliable & ~record.terminated[:-1]
    assert is_compared.mean() > 0.9
    assert np.max(oppositions) > 2
    assert legs.follows_drop.any()
    assert_allclose(record.human_force_n[1:][is_compared], np.array(expected)[:-1][is_compared], atol=0.05)
    assert_array_equal(record.traits.cruise_m_s, run_batch("room", PASSIVE_POLICY, 0).traits.cruise_m_s)


def test_user_has_own_random_stream_speed_and_release_time():
    user = FunctionUser(lambda key, _: 1e30 * jax.random.normal(key, (2,)), cruise_m_s=0.3)
    record = run_batch("wall", PASSIVE_POLICY, 32, user=user, let_go_s=3)
    assert_allclose(abs(record.human_force_n[1:31]), 30, rtol=1e-5)
    assert len(np.unique(record.human_force_n[1:31])) > 0.99 * record.human_force_n[1:31].size
    assert not record.human_force_n[31:].any()
    assert_allclose(record.wanted_velocity[20].imag, 0.3, rtol=1e-6)


def test_nan_command_is_reported():
    user = FunctionUser(lambda _, observation: jnp.sqrt(observation["last_action"]))
    env = gym.make("intentgym/HolonomicWall-v0", user=user, estimator=None)
    env.reset(seed=0)
    assert_allclose([env.step((0.25, 0))[4]["human_force_n"] for _ in range(2)], [(0, 0), (15, 0)], atol=1e-5)
    with pytest.raises(ValueError, match="command that is NaN"):
        env.step((-1, 0))


@pytest.mark.parametrize(
    ("user", "message"),
    [
        (FunctionUser(lambda *_: jnp.zeros(3)), r"shape \(2,\), got float32 of shape \(3,\)"),
        (FunctionUser(lambda *_: jnp.zeros(2), cruise_m_s=5), "cruise_m_s must be between.*got 5"),
    ],
)
def test_invalid_user_is_rejected(user, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(envs.make_task("wall", None, user=user).reset, jax.random.key(0))
