import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from intentgym.estimators import ChangePosterior, Filter, Hazard, Markov, NewFavourite, track
from tests.estimators import reference


def test_change_posterior_excludes_transitions_to_inactive_intentions():
    matrix = [[0.5, 0.1, 0.4], [0.1, 0.5, 0.4], [0, 0, 1]]
    estimator = Filter(3, Markov(matrix), detector=ChangePosterior())
    assert_allclose(track(estimator, np.zeros((1, 3)), np.array([True, True, False])).score, 0.1 / 0.6, rtol=1e-5)


def test_windowed_change_posterior_equals_sum_over_histories():
    n, hazard, likelihoods = 3, 0.2, np.random.default_rng(0).random((5, 3))
    detector = ChangePosterior(1, window=3)
    score = track(Filter(n, Hazard(hazard), detector=detector), np.log(likelihoods)).score
    recent_change_mass = total = 0
    for changes, path in itertools.product(itertools.product((0, 1), repeat=5), itertools.product(range(n), repeat=6)):
        transitions = [
            hazard / n if c else (1 - hazard) * (a == b) for c, a, b in zip(changes, path, path[1:], strict=False)
        ]
        weight = np.prod(transitions) * likelihoods[range(5), path[1:]].prod()
        recent_change_mass, total = recent_change_mass + weight * any(changes[-3:]), total + weight
    assert score[-1] == pytest.approx(recent_change_mass / total, rel=1e-4)


def test_change_is_reported_once():
    signals = np.array([[0.0, -9, -9]] * 5 + [[-9.0, 0, -9]] * 5)
    bayes_filter = Filter(3, Hazard(0.02), detector=ChangePosterior(window=3))
    assert np.flatnonzero(track(bayes_filter, signals).changed).tolist() == [5]


@pytest.mark.parametrize("threshold", [0.5, 0.9])
def test_new_favourite_alarms_once_per_change_and_not_for_first_intention(threshold):
    evidence = reference.sample_switching_log_likelihoods(0, 3, 40, 4) / 4
    estimate = track(Filter(4, Hazard(0.1), detector=NewFavourite(threshold)), evidence)
    for sequence, changed, score in zip(evidence, estimate.changed.tolist(), estimate.score.tolist(), strict=True):
        leader_index = None
        for t, belief in enumerate(reference.run_filter("switching", sequence, hazard=0.1).belief):
            max_other_posterior = 0 if leader_index is None else np.delete(belief, leader_index).max()
            assert (changed[t], score[t]) == (
                max_other_posterior > threshold,
                pytest.approx(max_other_posterior, abs=1e-5),
            )
            leader_index = belief.argmax() if belief.max() > threshold else leader_index
    assert estimate.changed.sum() >= 6


def test_new_favourite_rejects_threshold_below_half():
    with pytest.raises(ValueError, match=r"threshold must be between 0\.5 and 1"):
        NewFavourite(0.4)
