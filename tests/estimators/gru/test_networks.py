import dataclasses

import jax
import numpy as np
import pytest

from intentgym import benchmarks
from intentgym.core import batch_axes
from intentgym.envs.wheelchair import GoalCircle
from intentgym.estimators import GoalGRU, Intention, Live, Motion, MotionGRU
from tests.estimators.gru import reference

GOALS_M = GoalCircle(24, 3).goals_m
STEPS = 150


@jax.jit
def scan(model, evidence):
    batch_shape = evidence.d.shape[1:] if isinstance(evidence, Motion) else evidence["pose"].shape[2:]
    return jax.lax.scan(model.update, batch_axes.broadcast_to_batch(model.init(), batch_shape), evidence)[1]


@pytest.fixture(scope="module")
def drives():
    """`[time, size, episode]`, with enough episodes for the batched product."""
    episodes = benchmarks.record("wheelchair", "manual", 32, seed=2000, user="population")
    return {name: np.stack([each[name][:STEPS] for each in episodes], -1) for name in ("pose", "press")}


def select_episode(drives, batch_index=0):
    return {name: x[..., batch_index] for name, x in drives.items()}


def motions(shape, scale=1.0):
    draws = np.random.default_rng(0).normal(size=(8, *shape)) * scale
    fields = [size * x for size, x in zip((1, 0.4, 0.4, 10, 10, 1, 0.4, 0.4), draws, strict=True)]
    return Motion(*(x.astype(np.float32) for x in np.broadcast_arrays(*Motion(*fields))))


@pytest.mark.parametrize("threshold", [0.2, 0.5, 1])
def test_goal_gru_matches_float64_reference(drives, threshold):
    model, drive = (
        dataclasses.replace(GoalGRU.shipped().with_goals(GOALS_M), threshold=threshold),
        select_episode(drives),
    )
    beliefs, scores = reference.run_goal_gru(model.weights, GOALS_M.T, drive["pose"], drive["press"], threshold)
    out = scan(model, drive)
    np.testing.assert_allclose(out.belief, beliefs, atol=1e-3)
    np.testing.assert_allclose(out.score, scores, atol=1e-3)
    assert scores.max() > 0.5
    assert out.changed.tolist() == (out.score > threshold).tolist()


def test_reordering_the_goals_reorders_the_belief(drives):
    order = np.random.default_rng(0).permutation(24)
    plain, shuffled = (
        scan(GoalGRU.shipped().with_goals(each), select_episode(drives)) for each in (GOALS_M, GOALS_M[:, order])
    )
    np.testing.assert_allclose(shuffled.belief, plain.belief[:, order], atol=1e-4)
    np.testing.assert_allclose(shuffled.score, plain.score, atol=1e-4)


def test_batch_matches_single_episodes(drives):
    for model, evidence in (GoalGRU.shipped().with_goals(GOALS_M), drives), (MotionGRU.shipped(), motions((30, 32))):
        together = scan(model, evidence)
        for batch_index in 0, 31:
            separate = scan(model, jax.tree.map(lambda x, batch_index=batch_index: x[..., batch_index], evidence))
            np.testing.assert_allclose(together.belief[..., batch_index], separate.belief, atol=1e-3)
            np.testing.assert_allclose(together.score[..., batch_index], separate.score, atol=1e-3)


@pytest.mark.parametrize("n", [2, 2000])
def test_after_many_agreeing_presses_a_change_is_still_followed(n):
    model, agreeing = GoalGRU.shipped().with_goals(GoalCircle(n, 3).goals_m), 3000
    poses = np.repeat([[0, 0, 1, 0], [0, 0, -1, 0]], [agreeing, 12], axis=0)
    beliefs = np.asarray(scan(model, {"pose": poses, "press": np.tile([0, 1, 0], (len(poses), 1))}).belief)
    np.testing.assert_allclose(beliefs.sum(1), 1, atol=1e-4)
    east = beliefs[:, model.goals_m[0] > 0].sum(1)
    assert east[agreeing - 1] > 0.9
    assert east[-1] < 0.1


def test_extreme_motions_give_valid_belief():
    np.testing.assert_allclose(scan(MotionGRU.shipped(), motions((30,), 1e30)).belief.sum(1), 1, atol=1e-5)


def test_live_belief_is_equal_at_all_large_distances():
    approach = Motion(3, 0.5, 0, 0, 0, 3, 0.5, 0)
    live, beliefs = Live(MotionGRU.shipped(), approach), []
    for distance_m in 3, 8:
        live.reset()
        beliefs.append([live.update(approach._replace(previous_d=distance_m, d=distance_m)).belief for _ in range(5)])
    np.testing.assert_array_equal(*beliefs)
    assert beliefs[0][-1].argmax() == Intention.G


def test_model_without_goals_raises_error():
    with pytest.raises(ValueError, match="with_goals"):
        GoalGRU.shipped().init()
