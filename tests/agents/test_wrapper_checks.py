from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers

from intentgym import agents
from tests.envs import playing


class Transform:
    """A wrapper that overrides `step`, so that its class does not show what it changes."""

    def __init__(self, env, on_action=np.copy, on_observation=np.copy):
        super().__init__(env)
        self.on_action, self.on_observation, self.rewards = on_action, on_observation, []

    def step(self, action):
        observation, reward, *rest = self.env.step(self.on_action(action))
        self.rewards.append(reward)
        return self.on_observation(observation), 2 * reward, *rest


class SingleTransform(Transform, gym.Wrapper):
    pass


class VectorTransform(Transform, gym.vector.VectorWrapper):
    pass


def add_offset(values):
    return values + 0.25


def double_in_place(values):
    values *= 2
    return values


class ScaleObservation(gym.ObservationWrapper):
    def __init__(self, env, scale):
        super().__init__(env)
        self.scale = scale

    def observation(self, observation):
        return self.scale * observation


class RepeatAction(gym.Wrapper):
    def step(self, action):
        self.env.step(action)
        return self.env.step(action)


def run_policy(env, step_count=4):
    policy = agents.Policy("assistant", env)
    observation, _ = env.reset(seed=0)
    for _ in range(step_count):
        observation = env.step(policy(observation))[0]
    return observation


@pytest.mark.parametrize(
    ("make_env", "wrap", "message"),
    [
        (playing.make_env, wrappers.NormalizeObservation, "NormalizeObservation changes the observations"),
        (playing.make_env, partial(wrappers.DelayObservation, delay=1), "DelayObservation changes the observations"),
        (playing.make_env, partial(wrappers.FrameStackObservation, stack_size=2), "changes the observations"),
        (playing.make_env, partial(wrappers.DtypeObservation, dtype=np.float16), "changes the observations"),
        (playing.make_env, partial(wrappers.MaxAndSkipObservation, skip=2), "changes the actions"),
        (playing.make_env, partial(wrappers.StickyAction, repeat_action_probability=0.01), "changes the actions"),
        (playing.make_vector_env, wrappers.vector.NormalizeObservation, "changes the observations"),
        (playing.make_vector_env, partial(wrappers.vector.TransformAction, func=np.zeros_like), "changes the actions"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*precision lowered")  # in DtypeObservation
def test_policy_rejects_wrapper_that_changes_observations_or_actions(shelf_task, make_env, wrap, message):
    outer = (wrappers if make_env is playing.make_env else wrappers.vector).RecordEpisodeStatistics
    with pytest.raises(ValueError, match=message):
        agents.Policy("assistant", outer(wrap(make_env(shelf_task))))


@pytest.mark.parametrize(
    ("make_env", "wrap", "message"),
    [
        (playing.make_env, partial(SingleTransform, on_observation=double_in_place), "changes the observations"),
        (playing.make_env, partial(ScaleObservation, scale=2), "ScaleObservation changes the observations"),
        (playing.make_env, partial(SingleTransform, on_action=add_offset), "SingleTransform changes the actions"),
        (playing.make_env, RepeatAction, "took 2 steps for one action"),
        (playing.make_vector_env, partial(VectorTransform, on_observation=np.negative), "changes the observations"),
        (playing.make_vector_env, partial(VectorTransform, on_action=add_offset), "Transform changes the actions"),
    ],
)
def test_policy_call_detects_change_by_unknown_wrapper(shelf_task, make_env, wrap, message):
    with pytest.raises(ValueError, match=message):
        run_policy(wrap(make_env(shelf_task)))


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")  # in DtypeObservation
@pytest.mark.parametrize("vectorized", [False, True])
def test_policy_accepts_harmless_wrappers_without_stepping_them(shelf_task, vectorized, tmp_path):
    make_env, module = (playing.make_vector_env, wrappers.vector) if vectorized else (playing.make_env, wrappers)
    expected = run_policy(make_env(shelf_task))
    with (tmp_path / "steps.log").open("w") as file:
        env = custom = (VectorTransform if vectorized else SingleTransform)(make_env(shelf_task))
        custom.file = file  # it cannot be copied
        env = module.DtypeObservation(module.ClipAction(env), np.float64)
        np.testing.assert_array_equal(run_policy(env if vectorized else ScaleObservation(env, 1)), expected)
    assert len(custom.rewards) == 4


def test_policy_accepts_wrappers_that_change_neither():
    plain = playing.make_env("wheelchair")
    env = custom = SingleTransform(playing.make_env("wheelchair", render_mode="rgb_array"))
    for wrap in wrappers.RenderCollection, wrappers.FlattenObservation, wrappers.RecordEpisodeStatistics:
        env = wrap(env)
    env = wrappers.NormalizeReward(wrappers.ClipReward(wrappers.Autoreset(env), -1, 1))
    policies = agents.Policy("greedy", env), agents.Policy("greedy", plain)
    assert custom.rewards == []
    episodes = [
        playing.run_episode(each, policy, 3, seed=0)["observation"]
        for each, policy in zip((env, plain), policies, strict=True)
    ]
    playing.assert_trees_close(*episodes)


def test_policy_accepts_vector_wrappers_that_change_neither():
    envs = wrappers.vector.ClipReward(VectorTransform(playing.make_vector_env("wheelchair")), -1, 1)
    for wrap in "RecordEpisodeStatistics", "NormalizeReward", "DictInfoToList":
        envs = getattr(wrappers.vector, wrap)(envs)
    observations, _ = envs.reset(seed=0)
    playing.assert_trees_close(*(agents.Policy("greedy", each)(observations) for each in (envs, envs.unwrapped)))


def test_policy_on_unwrapped_environment_skips_checks():
    env = SingleTransform(playing.make_env("wheelchair"), on_observation=np.square)
    policy = agents.Policy("greedy", env.unwrapped)
    env.reset(seed=0)
    assert env.action_space.contains(policy(env.step(0)[0]))
