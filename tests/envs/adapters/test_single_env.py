import gymnasium as gym
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env

from intentgym.core import task_registry
from tests.envs.playing import EVERY_TASK, assert_trees_close, count_distinct_itineraries, make_env, run_episode


@pytest.mark.parametrize("options", [{}, {"estimator": None}], ids=["belief", "raw"])
@EVERY_TASK
def test_check_env_passes_without_warning(task_name, options, recwarn, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")  # it tries render_mode="human" too
    render_mode = "rgb_array" if task_registry.is_builtin(task_name) else None
    check_env(make_env(task_name, render_mode=render_mode, **options).unwrapped)
    assert [str(warning.message) for warning in recwarn] == []


@EVERY_TASK
def test_belief_is_appended_to_raw_observation(task_name, policy):
    env, raw_env = make_env(task_name), make_env(task_name, estimator=None)
    layout, episode = env.unwrapped.layout, run_episode(env, policy, seed=0)
    assert list(layout) == [*raw_env.unwrapped.layout, "belief"]
    assert episode["observation"].dtype == np.float32
    assert all(observation in env.observation_space for observation in episode["observation"])
    raw_fields = np.delete(episode["observation"], layout["belief"], axis=1)
    assert_trees_close(raw_fields, run_episode(raw_env, policy, seed=0)["observation"], 1e-5)
    beliefs = episode["observation"][:, layout["belief"]].reshape(*episode["intent"].shape, -1)
    np.testing.assert_allclose(beliefs.sum(-1), 1, atol=1e-5)


def test_episode_option_selects_episode_of_seed(task_name, policy):
    env = make_env(task_name)
    episodes = [run_episode(env, policy, seed=seed) for seed in (4, None, None, None)]
    reset_arguments = [{"seed": 4, "options": {"episode": 2}}, {}, {"options": {"episode": 1}}]
    assert_trees_close(
        [run_episode(env, policy, **arguments) for arguments in reset_arguments],
        [episodes[2], episodes[3], episodes[1]],
    )


def test_unseeded_environments_differ(task_name, policy):
    assert count_distinct_itineraries([run_episode(make_env(task_name), policy) for _ in range(2)]) == 2


def test_gym_spec_recreates_environment(task_name, policy):
    env = make_env(task_name, estimator=None, max_episode_steps=9)
    assert_trees_close(run_episode(gym.make(env.spec), policy, seed=0), run_episode(env, policy, seed=0))


@EVERY_TASK
def test_default_time_limit_comes_from_task_spec(task_name):
    assert make_env(task_name).spec.max_episode_steps == task_registry.get_task(task_name).max_episode_steps


@pytest.mark.parametrize("unwrap", [False, True], ids=["wrapped", "unwrapped"])
def test_step_and_render_require_reset(unwrap):
    env = make_env("wheelchair", render_mode="rgb_array")
    env = env.unwrapped if unwrap else env
    with pytest.raises(ResetNeeded, match=r"step.*before.*reset"):
        env.step(env.action_space.sample())
    with pytest.raises(ResetNeeded, match=r"render.*before.*reset"):
        env.render()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seed": -1}, "seed.*at least 0.*-1"),
        ({"seed": 1.5}, "seed.*integer.*1.5"),
        ({"seed": 1, "options": {"episode": -1}}, "episode.*from 0.*-1"),
        ({"options": {"episode": 2**32}}, "episode.*4294967296"),
        ({"options": {"epsiode": 1}}, "'epsiode'.*episode"),
    ],
)
def test_invalid_reset_is_rejected_without_state_change(task_name, policy, arguments, message):
    env, reference_env = make_env(task_name), make_env(task_name)
    env.reset(seed=0)
    with pytest.raises(ValueError, match=message):
        env.reset(**arguments)
    assert_trees_close(run_episode(env, policy), run_episode(reference_env, policy, seed=0, options={"episode": 1}))


@EVERY_TASK
def test_terminal_state_is_absorbing(task_name, policy):
    env = make_env(task_name)
    episode = run_episode(env, policy, seed=0)
    observation, reward, terminated, _, _ = env.step(env.action_space.sample())
    assert (reward, terminated) == (0, True)
    assert observation == pytest.approx(episode["observation"][-1], abs=1e-5)
