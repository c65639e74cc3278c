"""Samples that were made for other settings, and episodes in other units."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from intentgym import estimators
from intentgym.estimators import DBN, Live, Motion
from intentgym.estimators.bayesian_network import factors, smoothing

STEPS = 21
EPISODE = {
    "velocity": np.full((STEPS, 2), 0.3),
    "machine_stick": np.full((STEPS, 2), 0.5),
    "sensed": np.ones((STEPS, 1)),
    "distance": np.full((STEPS, 1), 2.0),
    "direction": np.tile([0.0, 1.0], (STEPS, 1)),
}


@pytest.mark.parametrize("method", ["filter", "smooth", "learn"])
@pytest.mark.parametrize(
    ("other", "message"), [({"interval_s": 0.2}, "interval_s=0.5"), ({"arbitration": "human"}, "human_share=0.5")]
)
def test_samples_of_other_dbn_are_rejected(method, other, message):
    with pytest.raises(ValueError, match=f"These samples have {message}"):
        getattr(DBN(**other), method)(DBN().sample(EPISODE))


@pytest.mark.parametrize(("field", "message"), [("machine_stick", "share of 30 N"), ("direction", "unit vector")])
def test_episode_in_other_units_is_rejected(field, message):
    with pytest.raises(ValueError, match=message):
        DBN().sample(EPISODE | {field: 30 * EPISODE[field]})


def test_labels_may_be_whole_floats():
    assert_array_equal(DBN().sample(EPISODE | {"intent": np.full((STEPS, 1), 2.0)}).intent, [[2] * 4])


def test_smoothing_needs_no_more_memory_for_a_longer_window_than_the_window_itself():
    dbn, column = DBN(), np.zeros((1000, 64), np.int32)
    slices = smoothing.TimeSlices(dbn.discretize_motion(Motion(*[column] * 8)), column == 0, column)
    program = smoothing.smooth_beliefs.lower(
        factors.build_transition_factor(dbn.network), dbn.emission, slices, 100
    ).compile()
    assert program.memory_analysis().temp_size_in_bytes < 4 * sum(x.nbytes for x in jax.tree.leaves(slices))


def test_repeated_timestamp_is_no_evidence():
    sample = Motion(2, 0.1, 0, 0, 0, 1.9, 0.3, 0, interval_s=0)
    assert_allclose(Live(estimators.continuous(), sample).update(sample).belief, 0.25, atol=1e-3)


def test_live_belief_recovers_from_nan():
    live = Live(
        estimators.Observer(lambda signal: jax.numpy.log(signal[0]) * np.arange(3), estimators.make("bayes", 3)), (1.0,)
    )
    with pytest.raises(ValueError, match="made the belief NaN"):
        live.update((-1.0,))
    assert_allclose(live.update((2.0,)).belief, np.array([1, 2, 4]) / 7, atol=1e-6)
