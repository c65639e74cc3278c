import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from intentgym import estimators
from intentgym.envs.wheelchair import SwitchUser, action_index
from tests.envs.playing import PureEnv, assert_trees_close, make_vector_env, run_episode, run_vector_episodes
from tests.envs.wheelchair import reference
from tests.envs.wheelchair.driving import ENV_ID, add_observation_fields, make_goal_seeking_policy

MOTIONS_BY_ACTION = {action_index(*motion): motion for motion in reference.MOTIONS}
RAW_LAYOUT = {"pose": slice(0, 4), "press": slice(4, 7)}
STAY_ACTION = action_index(0, 0)


def run_motions(env, motions):
    actions = (action_index(*motion) for motion in motions)
    return add_observation_fields(run_episode(env, lambda *_: next(actions), len(motions), seed=0), RAW_LAYOUT)


def make_scripted_env(*legs, **options):
    return PureEnv("wheelchair", estimator=None, itinerary=list(legs), **options)


def assert_episode_matches_reference(env, policy, legs=None, n_goals=24, seed=0):
    """Run an episode, compare it with the reference, and return its actions. Without `legs`, none is abandoned."""
    actions = []
    episode = add_observation_fields(
        run_episode(env, lambda *arguments: actions.append(int(policy(*arguments))) or actions[-1], seed=seed),
        RAW_LAYOUT,
    )
    legs = legs or [(goal, 0) for goal in [episode["intent"][0], *episode["intent"][episode["intent_changed"]]]]
    expected = reference.simulate_motions(
        [MOTIONS_BY_ACTION[action] for action in actions], legs, reference.make_goals(n_goals)
    )
    assert_trees_close({field: episode[field][1:] for field in expected}, expected, 1e-4)
    assert episode["terminated"][-1]
    return actions


def assert_belief_matches(episode, estimator="kld", n_goals=24):
    episode = add_observation_fields(episode, RAW_LAYOUT | {"belief": slice(7, None)})
    presses, goals_m = episode["press"].argmax(1), reference.make_goals(n_goals)
    belief, alarms = reference.compute_beliefs(estimator, episode["pose"], presses, goals_m, ties=episode["alarm"])
    np.testing.assert_allclose(episode["belief"], belief, rtol=5e-3, atol=1e-30)
    if estimator != "switching":
        np.testing.assert_array_equal(episode["alarm"], alarms)


def test_initial_pose_and_spaces_match_documentation():
    env = gym.make(ENV_ID)
    assert env.unwrapped.layout == RAW_LAYOUT | {"belief": slice(7, 31)}
    assert env.action_space == gym.spaces.Discrete(44)
    assert sorted(MOTIONS_BY_ACTION) == list(range(44))
    assert env.reset(seed=0)[0][:4].tolist() == [0, 0, 1, 0]


def test_every_action_matches_reference_motion_and_reward():
    env = PureEnv("wheelchair", estimator=None, abandon_rate=0)
    policy = make_goal_seeking_policy(random_action_probability=0.6)
    actions = {action for seed in range(4) for action in assert_episode_matches_reference(env, policy, seed=seed)}
    assert len(actions) == 44


def test_scripted_itinerary_matches_reference():
    env = gym.make(ENV_ID, estimator=None, itinerary=[3, (17, 0.45), (5, 0.62), 17, 18])
    legs = [(3, 0), (17, 0.45), (5, 0.62), (17, 0), (18, 0)]
    for policy in (
        make_goal_seeking_policy(),
        make_goal_seeking_policy(max_advance_m=0.25),
        make_goal_seeking_policy(random_action_probability=0.5),
    ):
        assert len(assert_episode_matches_reference(env, policy, legs)) > len(legs)


def test_reward_penalizes_wasted_distance():
    episode = run_motions(make_scripted_env(0, 12), [(0, 1), (90, 0), (90, 1), (90, 0), (90, 0.5)])
    np.testing.assert_allclose(episode["reward"][1:], [-1, -1, -9, -1, -1], atol=1e-5)


def test_off_line_distance_is_measured_from_leg_start():
    episode = run_motions(
        make_scripted_env(0, 12), [(0, 1), (90, 0.5), (-90, 1), (-90, 0.5), (90, 1), (90, 0), (90, 1)]
    )
    assert episode["arrived"][5]
    np.testing.assert_allclose(episode["off_line_m"][[1, 3, 5, 7]], [0, 0.5, 0, 0], atol=1e-5)


@pytest.mark.parametrize(("radius_m", "arrived"), [(1.34, True), (1.36, False)])
def test_goal_is_reached_within_35_cm(radius_m, arrived):
    assert run_motions(make_scripted_env(0, 12, radius_m=radius_m), [(0, 1)])["arrived"][-1] == arrived


def test_arrival_takes_precedence_over_abandoning():
    episode = run_motions(make_scripted_env((0, 0.5), 12, radius_m=1), [(0, 1)])
    fields = "arrived", "sudden_change", "terminated", "intent"
    assert [episode[field][-1] for field in fields] == [True, False, False, 12]


def test_episode_terminates_after_ten_arrivals_or_truncates_at_1000_steps():
    assert run_episode(gym.make(ENV_ID), make_goal_seeking_policy(), seed=0)["arrived"].sum() == 10
    idle = run_episode(gym.make(ENV_ID), lambda *_: STAY_ACTION, 2000, seed=0)
    assert idle["reward"].sum() == -1000
    assert (
        run_vector_episodes(make_vector_env("wheelchair"), lambda *_: [STAY_ACTION] * 3, 1, 0)[0][0]["reward"].sum()
        == -1000
    )


@pytest.mark.parametrize("estimator", ["bayes", "floor", "switching"])
def test_estimator_matches_reference_belief(estimator):
    assert_belief_matches(
        run_episode(
            gym.make(ENV_ID, estimator=estimator), make_goal_seeking_policy(random_action_probability=0.3), seed=1
        ),
        estimator,
    )


@pytest.mark.parametrize("user", [*reference.USERS, "population"])
def test_default_estimator_assumes_ideal_user(user):
    episode = run_episode(
        PureEnv("wheelchair", user=user), make_goal_seeking_policy(random_action_probability=0.3), seed=1
    )
    assert episode["alarm"].any()
    assert_belief_matches(episode)


def test_bare_filter_gets_user_model_of_task():
    named, bare = (PureEnv("wheelchair", estimator=estimator) for estimator in ("kld", estimators.make("kld", 24)))
    assert_trees_close(
        run_episode(bare, make_goal_seeking_policy(), seed=0), run_episode(named, make_goal_seeking_policy(), seed=0)
    )


def test_observation_reveals_goal_only_through_press():
    motions = [(0, 1)] * 3 + [(90, 0.5)] * 5
    with_arrival, without_arrival = (
        run_motions(PureEnv("wheelchair", user=SwitchUser(slip=1), itinerary=legs), motions)
        for legs in ([0, 5], [12, 9])
    )
    assert (with_arrival["arrived"].sum(), without_arrival["arrived"].sum()) == (1, 0)
    for field in "observation", "alarm", "alarm_score":
        np.testing.assert_array_equal(with_arrival[field], without_arrival[field])


@pytest.mark.parametrize("n_goals", [2, 3, 100, 360])
def test_small_and_large_goal_counts_match_reference(n_goals):
    env = gym.make(ENV_ID, n_goals=n_goals, abandon_rate=0)
    assert env.observation_space.shape == (7 + n_goals,)
    assert_episode_matches_reference(
        env, make_goal_seeking_policy(n_goals, random_action_probability=0.3), n_goals=n_goals
    )
    episode = run_episode(env, make_goal_seeking_policy(n_goals), seed=0)
    assert episode["alarm"].any()
    assert_belief_matches(episode, n_goals=n_goals)


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(
    seed=st.integers(0, 2**70),
    runs=st.lists(st.tuples(st.integers(0, 43), st.integers(1, 12)), min_size=1, max_size=12),
)
@example(seed=0, runs=[(action_index(0, 1), 1000)])
def test_arbitrary_actions_give_valid_observations_and_rewards(seed, runs):
    env = gym.make(ENV_ID)
    env.reset(seed=seed)
    for action in [action for action, count in runs for _ in range(count)]:
        observation, reward, *_ = env.step(action)
        assert observation in env.observation_space
        assert sorted(observation[RAW_LAYOUT["press"]]) == [0, 0, 1]
        assert observation[7:].sum() == pytest.approx(1, abs=1e-5)
        assert -1 - 8 * MOTIONS_BY_ACTION[action][1] <= reward <= -1


@pytest.mark.parametrize("integer_type", [np.uint8, np.int32, np.int64, np.array, jnp.array])
def test_action_accepts_any_integer_type(integer_type):
    env = gym.make(ENV_ID)
    assert_trees_close(
        run_episode(env, lambda *_: integer_type(43), 2, seed=0), run_episode(env, lambda *_: 43, 2, seed=0)
    )


@pytest.mark.parametrize(
    ("is_vector", "action", "message"),
    [
        (False, 44, "44 is out of range"),
        (False, np.int64(-1), "-1 is out of range"),
        (False, 2**32, "4294967296 is out of range"),
        (False, 3.0, "3.0 of type float"),
        (False, np.nan, "nan of type float"),
        (False, True, "True of type bool"),
        (False, None, "None"),
        (False, [1, 2], r"one action, got shape \(2,\)"),
        (True, [0, 44, 0], "44 of environment 1 is out of range"),
        (True, [0, 0, -1], "-1 of environment 2 is out of range"),
        (True, [np.nan, 0, 0], "nan of type float"),
        (True, 0, r"3 actions.*shape \(\)"),
        (True, [[0], [0], [0]], r"3 actions.*shape \(3, 1\)"),
    ],
)
def test_invalid_action_is_rejected_without_state_change(is_vector, action, message):
    env, reference_env = (
        make_vector_env("wheelchair", max_episode_steps=3) if is_vector else gym.make(ENV_ID, 3) for _ in range(2)
    )
    valid_action = np.array([7, 23, 42]) if is_vector else 23
    for each in env, reference_env:
        each.reset(seed=0)
        each.step(valid_action)
    with pytest.raises(ValueError, match=f"{message}.*integers from 0 to 43"):
        env.step(action)
    assert_trees_close([env.step(valid_action) for _ in range(2)], [reference_env.step(valid_action) for _ in range(2)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_goals": 1}, "n_goals.*from 2.*got 1"),
        ({"n_goals": 2.5}, "n_goals.*integer.*2.5"),
        ({"radius_m": np.nan}, "radius_m.*between.*nan"),
        ({"estimator": estimators.make("kld", 5)}, "5 intentions.*task has 24"),
    ],
)
def test_invalid_world_is_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        gym.make(ENV_ID, **options)


def test_action_index_error_lists_valid_motions():
    with pytest.raises(ValueError, match=r"turns 20.*7\.5.*0\.25"):
        action_index(20, 1)
