import sys
from types import ModuleType

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecVideoRecorder

from intentgym.agents import rl
from intentgym.core import task_registry
from tests.agents.rl import task_variants
from tests.envs import playing


@pytest.mark.parametrize("frame", ["world", "robot"])
@pytest.mark.parametrize("name", task_registry.list_builtin_tasks())
@pytest.mark.filterwarnings("ignore:.*render")
def test_environment_passes_stable_baselines_checker(name, frame):
    check_env(playing.make_env(name, frame=frame))


@pytest.mark.parametrize(("name", "limit"), [("wheelchair", 7), ("wheelchair", 1000), ("wall", 7)])
def test_steps_and_resets_match_dummy_vec_env(name, limit):
    native = rl.TaskVecEnv(task_registry.get_task(name).gym_id, playing.NUM_ENVS, seed=5, max_episode_steps=limit)
    native.vector.first_batch_index = 0  # the episodes of gym.make
    reference = DummyVecEnv([lambda: playing.make_env(name, max_episode_steps=limit)])
    reference.seed(5)
    observation, episode_count = native.reset(), 0
    playing.assert_trees_close(observation[:1], reference.reset(), 1e-3)
    infos = native.reset_infos
    while episode_count < 2:
        actions = playing.FINISHING_POLICIES[name](
            observation, {key: np.array([info[key] for info in infos]) for key in native.reset_infos[0]}
        )
        observation, reward, done, infos = native.step(actions)
        playing.assert_trees_close(
            (observation[:1], reward[:1], done[:1], infos[:1]), reference.step(actions[:1]), 1e-3
        )
        playing.assert_trees_close(native.reset_infos[:1], reference.reset_infos, 1e-3)
        assert not done[0] or infos[0]["TimeLimit.truncated"] == (limit == 7)
        infos = [native.reset_infos[index] if done[index] else info for index, info in enumerate(infos)]
        episode_count += done[0]


def test_neighbouring_seeds_share_no_episodes():
    starts = [tuple(row) for seed in (0, 1) for row in rl.TaskVecEnv("wall", playing.NUM_ENVS, seed).reset()]
    assert len(set(starts)) == 2 * playing.NUM_ENVS


def test_training_episodes_are_disjoint_from_evaluation_episodes():
    def get_starts(observations):
        return {tuple(row.round(5)) for row in observations}

    single, vector, evaluation_starts = playing.make_env("wall"), playing.make_vector_env("wall"), set()
    for seed in range(3):
        evaluation_starts |= get_starts(single.reset(seed=seed, options={"episode": k})[0] for k in range(8))
        evaluation_starts |= get_starts(vector.reset(seed=seed)[0])
    env = rl.make_vec_env("wall", playing.NUM_ENVS, seed=0, max_episode_steps=1)
    training_starts = get_starts(env.reset())
    for seed in range(3):
        model = PPO("MlpPolicy", env, n_steps=2, batch_size=6, n_epochs=1, seed=seed).learn(6)
        training_starts |= get_starts([*model.rollout_buffer.observations, *model._last_obs])
    assert len(training_starts) == 3 * 3 * playing.NUM_ENVS
    assert not training_starts & evaluation_starts


def test_video_recorder_uses_task_frame_rate(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "moviepy", ModuleType("moviepy"))  # the constructor only imports it
    env = rl.make_vec_env("wheelchair", playing.NUM_ENVS, render_mode="rgb_array")
    assert env.metadata["render_fps"] == 6
    assert VecVideoRecorder(env, str(tmp_path), lambda step: False).frames_per_sec == 6


@pytest.mark.parametrize("native", [True, False])
def test_plain_ppo_trains_through_truncations(native):
    options = {"max_episode_steps": 7}
    env = rl.make_vec_env("wheelchair", 3, **options) if native else gym.make("intentgym/Wheelchair-v0", **options)
    model = PPO("MlpPolicy", env, n_steps=64, n_epochs=1, seed=0).learn(64)
    assert {episode["l"] for episode in model.ep_info_buffer} == {7}
    assert evaluate_policy(model, model.get_env(), 3)[0] <= -7


def test_per_environment_operations_are_rejected():
    env = rl.TaskVecEnv("wheelchair", 3, render_mode="rgb_array")
    assert env.get_attr("render_mode", [0, 2]) == ["rgb_array"] * 2
    assert not env.has_attr("gravity")
    with pytest.raises(NotImplementedError, match="options"):
        env.set_attr("user", "noisy")
    env.set_options({"episode": 3})
    with pytest.raises(ValueError, match="no reset options"):
        env.reset()
    env.reset()
    assert env.render().ndim == 3


@pytest.mark.usefixtures("shelf_task")
@task_variants.use_variants()
def test_outside_task_needs_no_agent_catalog():
    env = task_variants.register_variant("bare_shelf", agents=None, benchmark=None, training=None)
    vec_env = rl.make_vec_env(env, 3, seed=0, **rl.Setup(env).options)
    policy = rl.export(PPO("MlpPolicy", vec_env, n_steps=4, batch_size=12, n_epochs=1).learn(12))
    assert policy.layout == (("position", (1,)), ("command", (1,)), ("belief", (5,)))
