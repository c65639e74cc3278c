import itertools
import re

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.wrappers import vector as wrappers

from intentgym.core import task_registry
from tests.envs.playing import (
    EVERY_TASK,
    NUM_ENVS,
    assert_trees_close,
    count_distinct_itineraries,
    make_env,
    make_vector_env,
    run_episode,
    run_vector_episodes,
)


def make_sync_vector_env(task_name, mode, **options):
    return gym.make_vec(task_registry.get_task(task_name).gym_id, NUM_ENVS, "sync", {"autoreset_mode": mode}, **options)


@EVERY_TASK
def test_default_is_native_with_next_step_autoreset(task_name):
    envs = gym.make_vec(task_registry.get_task(task_name).gym_id, NUM_ENVS)
    assert not isinstance(envs, gym.vector.SyncVectorEnv)
    assert envs.metadata["autoreset_mode"] is gym.vector.AutoresetMode.NEXT_STEP
    assert envs.single_observation_space == make_env(task_name).observation_space
    assert envs.reset(seed=0)[0] in envs.observation_space


@pytest.mark.parametrize("task_name", ["shelf", "wheelchair"])
def test_seed_list_matches_sync_vector_env(task_name, policy, mode):
    native, sync = make_vector_env(task_name, mode), make_sync_vector_env(task_name, mode)
    for seeds in [7, 2**40, 7], [1, 2, 3]:
        assert_trees_close(
            run_vector_episodes(native, policy, 2, seeds), run_vector_episodes(sync, policy, 2, seeds), 1e-3
        )


def test_none_in_seed_list_advances_to_next_episode(task_name, mode):
    results = []
    for envs in make_vector_env(task_name, mode), make_sync_vector_env(task_name, mode):
        envs.reset(seed=[1, 2, 3])
        results.append(envs.reset(seed=[None, 9, None]))
    assert_trees_close(*results, 1e-3)


@EVERY_TASK
def test_first_environment_matches_gym_make(task_name, policy):
    env = make_env(task_name)
    assert_trees_close(
        run_vector_episodes(make_vector_env(task_name), policy, 2, 8)[0],
        [run_episode(env, policy, seed=8), run_episode(env, policy)],
        1e-3,
    )


def test_neighbouring_seeds_share_no_episodes(task_name, policy):
    episodes_by_env = [
        episodes for seed in range(3) for episodes in run_vector_episodes(make_vector_env(task_name), policy, 2, seed)
    ]
    assert count_distinct_itineraries(itertools.chain(*episodes_by_env)) == 3 * NUM_ENVS * 2


def test_reset_mask_resets_only_selected_environments(task_name, policy, mode):
    mask, results = np.array([False, True, False]), []
    for envs in (
        make_vector_env(task_name, mode, max_episode_steps=4),
        make_sync_vector_env(task_name, mode, max_episode_steps=4),
    ):
        actions = policy(*envs.reset(seed=[1, 2, 3]))
        for _ in range(3):
            envs.step(actions)
        observations, info = envs.reset(options={"reset_mask": mask})
        np.testing.assert_array_equal(info["_intent"], mask)
        results.append((observations, *envs.step(actions)[:4]))
        np.testing.assert_array_equal(results[-1][-1], ~mask)
    assert_trees_close(*results, 1e-3)


def test_termination_on_last_allowed_step_is_not_truncation(task_name, policy, mode):
    length = len(run_episode(make_env(task_name), policy, seed=0)["reward"]) - 1
    episode = run_vector_episodes(make_vector_env(task_name, mode, max_episode_steps=length), policy, 1, 0)[0][0]
    assert (episode["terminated"][-1], episode["truncated"][-1]) == (True, False)


def test_gymnasium_wrappers_record_whole_episodes(task_name, policy):
    envs = wrappers.NormalizeReward(wrappers.RecordEpisodeStatistics(make_vector_env(task_name)))
    envs = wrappers.DictInfoToList(envs)
    observations, infos = envs.reset(seed=0)
    statistics = [[] for _ in range(NUM_ENVS)]
    while min(map(len, statistics)) < 2:
        merged = {key: np.array([info[key] for info in infos]) for key in infos[0] if key != "episode"}
        observations, *_, infos = envs.step(policy(observations, merged))
        for episodes, info in zip(statistics, infos, strict=True):
            if "episode" in info:
                episodes.append((info["episode"]["r"], info["episode"]["l"]))
    episodes_by_env = run_vector_episodes(make_vector_env(task_name), policy, 2, 0)
    expected = [
        [(episode["reward"].sum(), len(episode["reward"]) - 1) for episode in episodes] for episodes in episodes_by_env
    ]
    assert_trees_close([episodes[:2] for episodes in statistics], expected, 1e-5)


@pytest.mark.parametrize("task_name", ["wheelchair"])
def test_frames_restart_with_each_episode(task_name, policy, mode):
    frames = []
    for make in make_vector_env, make_sync_vector_env:
        envs = make(task_name, mode, max_episode_steps=5, render_mode="rgb_array")
        run_vector_episodes(envs, policy, 1, [1, 2, 3])
        frames.append(np.array(envs.render()))
    assert np.mean(frames[0] != frames[1]) < 1e-4


def test_step_requires_reset(task_name):
    envs = make_vector_env(task_name)
    with pytest.raises(ResetNeeded, match=r"step.*before.*reset"):
        envs.step(envs.action_space.sample())


@pytest.mark.parametrize("max_steps", [7, 1000], ids=["truncated", "terminated"])
def test_disabled_autoreset_rejects_step_after_episode_end_without_state_change(task_name, policy, max_steps):
    envs, control_envs, sync_envs = (
        make(task_name, "Disabled", max_episode_steps=max_steps)
        for make in (make_vector_env, make_vector_env, make_sync_vector_env)
    )
    control_envs.reset(seed=[1, 2, 3])
    sync_envs.reset(seed=[1, 2, 3])
    (observations, info), ended = envs.reset(seed=[1, 2, 3]), np.zeros(NUM_ENVS, bool)
    while not ended.any():
        actions = policy(observations, info)
        (observations, _, terminated, truncated, info), *_ = [
            each.step(actions) for each in (envs, control_envs, sync_envs)
        ]
        ended = terminated | truncated
    with pytest.raises(AssertionError):
        sync_envs.step(actions)
    with pytest.raises(ResetNeeded, match=re.escape(f"environments {np.flatnonzero(ended).tolist()} have ended")):
        envs.step(actions)
    last_ended = np.arange(NUM_ENVS) == np.flatnonzero(ended)[-1]
    assert_trees_close(*(each.reset(options={"reset_mask": ~last_ended}) for each in (envs, control_envs)))
    with pytest.raises(ResetNeeded, match=re.escape(f"environments {np.flatnonzero(last_ended).tolist()} have ended")):
        envs.step(actions)
    assert_trees_close(
        *((each.reset(options={"reset_mask": last_ended}), each.step(actions)) for each in (envs, control_envs))
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"autoreset_mode": "never"}, "autoreset_mode 'never'.*NextStep, SameStep, Disabled"),
        ({"num_envs": 0}, "num_envs.*from 1.*got 0"),
        ({"max_episode_steps": 0}, "max_episode_steps.*from 1.*got 0"),
    ],
)
def test_invalid_options_are_rejected(task_name, options, message):
    with pytest.raises(ValueError, match=message):
        gym.make_vec(task_registry.get_task(task_name).gym_id, **{"num_envs": 2} | options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seed": -1}, "seed.*at least 0.*-1"),
        ({"seed": [1, 2]}, "one seed or 3.*got 2"),
        ({"seed": [1, 2.5, 3]}, "seed.*integer.*2.5"),
        ({"options": {"mask": None}}, "'mask'.*reset_mask"),
        ({"options": {"reset_mask": np.ones(2, bool)}}, r"reset_mask.*3 booleans.*\(2,\)"),
        ({"options": {"reset_mask": np.arange(3)}}, "reset_mask.*3 booleans.*int"),
        ({"options": {"reset_mask": np.arange(3) > 0}}, "first reset.*every environment"),
    ],
)
def test_invalid_reset_is_rejected(task_name, arguments, message):
    with pytest.raises(ValueError, match=message):
        make_vector_env(task_name).reset(**arguments)


@pytest.mark.usefixtures("no_xla_optimizations")
@pytest.mark.parametrize("task_name", ["wheelchair"])  # its belief is too large to be packed
def test_sharded_batch_matches_small_batch(task_name):
    """On a CPU, 2,051 environments are split into unequal shards, on separate threads."""
    results, selected_seeds = [], [0, 1025, 2050]
    for seeds in np.arange(2051), np.array(selected_seeds):
        envs = gym.make_vec(
            task_registry.get_task(task_name).gym_id, len(seeds), autoreset_mode="SameStep", max_episode_steps=3
        )
        is_selected = np.isin(seeds, selected_seeds)
        envs.single_action_space.seed(0)
        actions = np.array([envs.single_action_space.sample() for _ in range(2051)])[seeds]
        outputs = [envs.reset(seed=seeds.tolist())[0]]
        for _ in range(3):
            observation, reward, _, truncated, info = envs.step(actions)
            outputs += [observation, reward, truncated, info["intent"]]
        outputs += [np.stack(info["final_obs"]), envs.reset(options={"reset_mask": seeds == 2050})[0]]
        results.append([values[is_selected] for values in outputs])
    assert_trees_close(*results, 1e-4)
