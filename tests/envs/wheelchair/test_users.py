import numpy as np
import pytest
from scipy import stats

from intentgym.core import prng
from intentgym.envs.wheelchair import ENVIRONMENT_SPEC, SwitchUser
from tests.envs.playing import derive_episode_key
from tests.envs.wheelchair import reference
from tests.envs.wheelchair.driving import BATCH_SIZE, make_goal_seeking_policy, run_batch

BEARING_EDGES_DEG = [-170, -150, -40, -22, -12, -7, 0, 7, 12, 22, 40, 150, 170]


def sample_presses(user):
    """Return the true goal's bearing, the previous press and the one-hot press, each `[T, BATCH_SIZE, ...]`."""
    record = run_batch(make_goal_seeking_policy(random_action_probability=0.5), 40, user=user, arrivals=1000)
    previous = np.vstack([np.full(BATCH_SIZE, -1), record["press"][:-1].argmax(-1)])
    return (
        reference.compute_bearing_deg(record["pose"], reference.make_goals()[record["intent"]]),
        previous,
        record["press"],
    )


def compute_max_z_score(presses, **traits):
    """Return the largest z-score of a button's count, over bands of bearings and previous presses."""
    bearing_deg, previous, press = presses
    probabilities = reference.compute_press_probabilities(bearing_deg, previous, **traits)
    group = 4 * np.digitize(bearing_deg, BEARING_EDGES_DEG) + previous + 1
    cell = (3 * group[..., None] + np.arange(3)).ravel()
    residual, variance = (
        np.bincount(cell, values.ravel()) for values in (press - probabilities, probabilities * (1 - probabilities))
    )
    return np.max(abs(residual) / np.sqrt(variance + 1))  # the 1 regularizes cells that expect almost no presses


def sample_population_traits():
    return (
        ENVIRONMENT_SPEC.users["population"]
        .sample_traits(prng.get_key_data(derive_episode_key(0, batch_index=np.arange(BATCH_SIZE))))
        ._asdict()
    )


def test_benchmark_users_match_reference():
    assert ENVIRONMENT_SPEC.benchmark_users == tuple(reference.USERS)


@pytest.mark.parametrize("user", reference.USERS)
def test_press_frequencies_fit_only_matching_user(user):
    presses = sample_presses(user)
    assert [name for name, traits in reference.USERS.items() if compute_max_z_score(presses, **traits) < 5] == [user]


def test_ideal_user_slips_at_documented_rate():
    bearing_deg, _, press = sample_presses("ideal")
    is_to_side = (abs(bearing_deg) > 45) & (abs(bearing_deg) < 135)
    is_wrong = press.argmax(-1) != np.where(bearing_deg > 0, reference.LEFT, reference.RIGHT)
    assert stats.binomtest(is_wrong[is_to_side].sum(), is_to_side.sum(), 0.003 * 2 / 3).pvalue > 1e-4


def test_population_traits_span_benchmark_users():
    traits = sample_population_traits()
    spans = {"slip": (0.003, 0.15), "lag": (0.01, 0.25), "thrift": (0.05, 1), "weak": (-0.3, 0.3)}
    for name, (low, high) in spans.items():
        values, (lower_bound, upper_bound) = (
            np.asarray(traits[name]),
            getattr(ENVIRONMENT_SPEC.users["population"], name),
        )
        assert lower_bound <= values.min() < low < high < values.max() <= upper_bound < 2 * high
        assert stats.kstest(values, stats.uniform(lower_bound, upper_bound - lower_bound).cdf).pvalue > 1e-4
    assert abs(np.corrcoef(list(traits.values())) - np.eye(4)).max() < 0.1


def test_population_members_press_by_their_sampled_traits():
    presses, traits = (
        sample_presses("population"),
        {name: np.array(values) for name, values in sample_population_traits().items()},
    )
    assert compute_max_z_score(presses, **traits) < 5
    for name, values in traits.items():
        # The traits average out over the population, so test the users with a high value of this one.
        is_top_quartile = values > np.quantile(values, 0.75)
        quartile_presses, quartile_traits = (
            [field[:, is_top_quartile] for field in presses],
            {trait: each[is_top_quartile] for trait, each in traits.items()},
        )
        assert (
            compute_max_z_score(quartile_presses, **quartile_traits)
            < 5
            < compute_max_z_score(quartile_presses, **quartile_traits | {name: values.mean()})
        )


@pytest.mark.parametrize(
    ("traits", "message"),
    [
        ({"slip": 1.5}, "slip.*between 0 and 1.*1.5"),
        ({"lag": np.nan}, "lag.*between 0 and 1.*nan"),
        ({"thrift": "very"}, "thrift.*between.*'very'"),
        ({"weak": (-2, 0)}, "weak.*between -1 and 1"),
        ({"lag": (0.5, 0.1)}, r"lag.*range \(low, high\)"),
        ({"slip": (0, 0.1, 0.2)}, r"slip.*range \(low, high\)"),
    ],
)
def test_invalid_traits_are_rejected(traits, message):
    with pytest.raises(ValueError, match=message):
        SwitchUser(**traits)
