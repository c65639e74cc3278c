import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

from tests.envs.wheelchair import reference
from tests.envs.wheelchair.driving import BATCH_SIZE, ENV_ID, make_goal_seeking_policy, run_batch

SIGNIFICANCE_LEVEL = 1e-4


def extract_itineraries(record):
    """Return, for each episode, its goals and whether each of them followed a abandoned leg."""
    starts = record["intent_changed"].copy()
    starts[0] = True
    legs = np.stack([record["intent"], record["sudden_change"]], axis=-1)
    return [legs[starts[:, index], index].tolist() for index in range(BATCH_SIZE)]


@pytest.mark.parametrize("n_goals", [24, 100])
def test_goals_are_uniform_outside_reach_of_previous_goal(n_goals):
    record = run_batch(make_goal_seeking_policy(n_goals), 40, n_goals=n_goals)
    goals = np.array([legs[:5] for legs in extract_itineraries(record)])[..., 0]
    for leg in goals.T:
        assert stats.chisquare(np.bincount(leg, minlength=n_goals)).pvalue > SIGNIFICANCE_LEVEL
    offset_counts = np.bincount(np.diff(goals).ravel() % n_goals, minlength=n_goals)
    is_out_of_reach = abs(reference.make_goals(n_goals) - reference.make_goals(n_goals)[0]) > 2 * reference.REACH_M
    np.testing.assert_array_equal(offset_counts > 0, is_out_of_reach)
    assert stats.chisquare(offset_counts[is_out_of_reach]).pvalue > SIGNIFICANCE_LEVEL


def test_legs_are_abandoned_independently_at_default_rate():
    # On a wide circle, no step carries the chair from before the abandon point to within reach of the goal.
    record = run_batch(make_goal_seeking_policy(radius_m=20), 130, radius_m=20)
    abandoned = np.array([legs[1:4] for legs in extract_itineraries(record)])[..., 1]
    assert stats.binomtest(abandoned.sum(), abandoned.size, 0.3).pvalue > SIGNIFICANCE_LEVEL
    assert abs(np.corrcoef(abandoned.T) - np.eye(3)).max() < 0.1


def test_abandon_fraction_is_uniform_between_30_and_70_percent():
    # On a wide circle, a step is half a percent of the first leg.
    record = run_batch(make_goal_seeking_policy(radius_m=50, max_advance_m=0.25), 160, radius_m=50)
    batch_indices = np.flatnonzero(record["sudden_change"].any(0))
    poses = record["pose"][record["sudden_change"].argmax(0)[batch_indices], batch_indices]
    fractions = (
        abs(reference.make_goals(radius_m=50)[record["intent"][0, batch_indices]] - reference.get_position(poses)) / 50
    )
    assert 0.295 < fractions.min() < 0.31
    assert 0.69 < fractions.max() <= 0.7
    assert stats.kstest(fractions, stats.uniform(0.3, 0.4).cdf).pvalue > SIGNIFICANCE_LEVEL


def test_goal_order_is_independent_of_policy_and_user():
    records = (
        run_batch(make_goal_seeking_policy(), 50),
        run_batch(make_goal_seeking_policy(max_advance_m=0.25), 130),
        run_batch(make_goal_seeking_policy(random_action_probability=0.3), 130, user="weak"),
    )
    expected, *others = (np.array([legs[:5] for legs in extract_itineraries(record)])[..., 0] for record in records)
    np.testing.assert_array_equal(others, [expected, expected])


def test_abandoned_legs_are_independent_of_policy_and_user():
    records = (
        run_batch(make_goal_seeking_policy(radius_m=10, **policy_options), 50, radius_m=10, user=user)
        for user, policy_options in [
            ("ideal", {}),
            ("weak", {"max_advance_m": 0.25}),
            ("noisy", {"max_advance_m": 0.5}),
        ]
    )
    expected, *others = ([legs[1] for legs in extract_itineraries(record)] for record in records)
    assert others == [expected, expected]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"itinerary": []}, r"list of legs.*got \[\]"),
        ({"itinerary": 3}, "list of legs.*got 3"),
        ({"itinerary": [3, 24]}, r"itinerary\[1\].*from 0 to 23.*24"),
        ({"itinerary": [2.5]}, r"itinerary\[0\].*integer.*2.5"),
        ({"itinerary": [(3, 0.5, 1), 4]}, r"itinerary\[0\]"),
        ({"itinerary": [(3, 1.5), 4]}, r"itinerary\[0\].*between 0 and 1.*1.5"),
        ({"itinerary": [3, 3]}, r"itinerary\[1\] repeats goal 3"),
        ({"itinerary": [3, (4, 0.5)]}, r"itinerary\[1\].*without an abandon fraction.*\(4, 0.5\)"),
        ({"itinerary": [3], "arrivals": 2}, "omit arrivals"),
        ({"arrivals": 0}, "arrivals.*from 1.*got 0"),
        ({"abandon_rate": 1}, "abandon_rate.*between.*got 1"),
    ],
)
def test_invalid_itinerary_is_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        gym.make(ENV_ID, **options)
