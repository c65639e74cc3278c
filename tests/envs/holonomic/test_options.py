"""Actions, options and estimators as users pass them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from intentgym import envs, estimators
from intentgym.estimators import DBN, Intention, Observer, PerObject
from tests.envs import playing
from tests.envs.holonomic.driving import follow_desired_velocity
from tests.envs.playing import assert_trees_close, run_episode

STICK = np.array([0.5, -0.25])


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ([np.nan, 0], "nan.*NaN or inf"),
        ([0, -np.inf], "-inf.*NaN or inf"),
        ([1e39, 0], "finite in float32"),
        (0, r"shape \(2,\).*shape \(\)"),
        ([0, 0, 0], r"shape \(2,\).*shape \(3,\)"),
        ([[0, 0]], r"shape \(2,\).*shape \(1, 2\)"),
        (None, "real numbers.*object"),
        (["0", "1"], "real numbers"),
    ],
)
def test_invalid_action_raises_and_leaves_state_unchanged(action, message):
    env, reference_env = playing.make_env("wall", max_episode_steps=2), playing.make_env("wall", max_episode_steps=2)
    for instance in env, reference_env:
        instance.reset(seed=0)
    with pytest.raises(ValueError, match=message):
        env.step(action)
    assert_trees_close(env.step(STICK), reference_env.step(STICK))


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ([[0, 0], [0, 0], [0, np.nan]], "of environment 2 holds NaN or inf"),
        ([[0, 0], [np.inf, 0], [0, 0]], "of environment 1 holds NaN or inf"),
        (np.zeros(2), r"shape \(3, 2\).*shape \(2,\)"),
        (np.zeros((2, 3)), r"shape \(3, 2\).*shape \(2, 3\)"),
    ],
)
def test_invalid_vector_action_raises_and_leaves_state_unchanged(actions, message):
    env, reference_env = (
        playing.make_vector_env("wall", max_episode_steps=2),
        playing.make_vector_env("wall", max_episode_steps=2),
    )
    for instance in env, reference_env:
        instance.reset(seed=0)
    with pytest.raises(ValueError, match=message):
        env.step(actions)
    assert_trees_close(env.step([STICK] * 3), reference_env.step([STICK] * 3))


@pytest.mark.parametrize("action", [(1, 0), [1.0, 0.0], np.array([1, 0], np.float16), np.array([7, 0], np.uint8)])
def test_action_accepts_any_numeric_pair(action):
    env = playing.make_env("wall")
    env.reset(seed=0)
    assert_allclose(env.step(action)[0][env.unwrapped.layout["machine_stick"]], [1, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arbitration": "mean"}, "arbitration 'mean'.*average, human, machine, subsumption"),
        ({"reveal_human": "no"}, "reveal_human.*'no'"),
        ({"let_go_s": -1}, "let_go_s.*-1"),
        ({"velocity_noise_m_s": np.nan}, "velocity_noise_m_s.*nan"),
        ({"distance_noise_m": -0.1}, "distance_noise_m.*-0.1"),
        ({"scene": "room"}, "'room' is no scene.*Scene"),
    ],
)
def test_invalid_option_is_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        playing.make_env("wall", **options)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: DBN(arbitration="human"), "arbitration='human'.*task has 'average'"),
        (lambda: PerObject(DBN(arbitration="subsumption"), 11), "arbitration='subsumption'.*task has 'average'"),
        (lambda: PerObject(DBN(arbitration="human"), 11, 0.5, "average"), "arbitration='human'"),
        (lambda: PerObject(DBN(), 11, 0.2), "interval_s"),
        (lambda: PerObject(DBN(), 1, 0.5), "for 1 objects.*scene has 11"),
        (lambda: estimators.make("kld", 24), "over 24 intentions.*task has 4"),
    ],
    ids=["arbitration", "sampler's arbitration", "inner arbitration", "inner interval", "objects", "intentions"],
)
def test_estimator_for_another_task_is_rejected(build, message):
    with pytest.raises(ValueError, match=message):
        playing.make_env("room", estimator=build())


def record_wall_beliefs(estimator):
    """Return the true intentions and the beliefs `[steps, 4]` of an assisted episode."""
    episode = run_episode(playing.PureEnv("wall", estimator=estimator, user="ideal"), follow_desired_velocity, seed=0)
    return episode["intent"][:, 0], episode["observation"][:, -4:]


def test_bare_filter_gets_task_user_model():
    bare_task = envs.make_task("wall", estimators.make("switching", 4), velocity_noise_m_s=0.03)
    expected = PerObject(Observer(estimators.ForceModel(0.03), estimators.make("switching", 4)), 1)
    assert_trees_close(bare_task.estimator, expected)
    true_intent, belief = record_wall_beliefs(estimators.make("switching", 4))
    assert np.mean(belief.argmax(1) == true_intent) > 0.8


def test_custom_dbn_runs_at_its_interval():
    _, belief = record_wall_beliefs(DBN(interval_s=1.0))
    updates = np.flatnonzero(np.diff(belief, axis=0).any(1)) + 1
    assert updates[:3].tolist() == [10, 20, 30]
    assert not (updates % 10).any()


def test_rightward_motion_has_negative_vy():
    def classify_side(motion):
        return 9.0 * jax.nn.one_hot(jnp.where(motion.vy < 0, Intention.G, Intention.R), 4)

    memoryless = Observer(classify_side, estimators.Filter(4, estimators.Hazard(1)))
    episode = run_episode(playing.PureEnv("wall", estimator=memoryless), follow_desired_velocity, seed=0)
    eastward, belief = episode["observation"][:, 0], episode["observation"][:, -4:]
    assert set(belief[eastward > 0.3].argmax(1)) == {Intention.G}
    assert set(belief[eastward < -0.3].argmax(1)) == {Intention.R}


def test_belief_matches_its_object_and_is_uniform_while_unsensed():
    env = playing.make_env("room")
    layout, episode = env.unwrapped.layout, run_episode(env, follow_desired_velocity, seed=0)
    belief = episode["observation"][:, layout["belief"]].reshape(-1, 11, 4)
    sensed = episode["observation"][:, layout["sensed"]] > 0
    assert_allclose(belief[~sensed], 0.25)
    assert_allclose(belief[1:][sensed[1:] & ~sensed[:-1]], 0.25)
    accuracies = [np.mean((np.roll(belief.argmax(-1), k, 1) == episode["intent"])[sensed]) for k in range(11)]
    assert np.argmax(accuracies) == 0
