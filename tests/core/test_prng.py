import jax
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from numpy.testing import assert_array_equal
from scipy import stats

from intentgym.core.prng import (
    RandomStream,
    convert_to_normal,
    derive_key,
    get_key_data,
    make_seed_data,
    sample_uniform_pair,
    sample_uniforms,
    step_ornstein_uhlenbeck,
)

COUNT = 20_000
STEPS = np.arange(COUNT)


def sample_pairs(seed, stream=RandomStream.USER_NOISE):
    return np.array(sample_uniform_pair(make_seed_data(seed), stream, STEPS))


def test_samples_are_uniform_over_steps_and_over_episodes():
    episodes = get_key_data(derive_key(make_seed_data(0), 0, STEPS))
    for sample in (*sample_pairs(0), *np.array(sample_uniform_pair(episodes, RandomStream.ITINERARY, 0))):
        assert 0 <= sample.min() < sample.max() < 1
        assert stats.kstest(sample, "uniform").pvalue > 1e-3


def test_streams_seeds_steps_and_the_halves_of_a_pair_are_uncorrelated():
    samples = np.concatenate(
        [sample_pairs(seed, stream) for seed in (5, 6, 2**32 + 5, 2**64 + 5) for stream in RandomStream]
    )
    correlation = np.corrcoef(np.concatenate([samples[:, 1:], samples[:, :-1]]))
    assert abs(correlation - np.eye(len(correlation))).max() < 5 / np.sqrt(COUNT)


def test_sample_depends_on_counter_and_not_on_batch():
    assert_array_equal(sample_uniform_pair(make_seed_data(5), RandomStream.USER_NOISE, 123), sample_pairs(5)[:, 123])
    batch = get_key_data(derive_key(make_seed_data(5), 7, STEPS))
    assert_array_equal(get_key_data(derive_key(make_seed_data(5), 7, 123)), batch[:, 123])


def test_each_counter_gives_distinct_key():
    major, minor = np.divmod(STEPS, 100)
    key_data = np.concatenate(
        [get_key_data(derive_key(make_seed_data(seed), major, minor)) for seed in (5, 2**32 + 5)], axis=1
    )
    assert np.unique(key_data, axis=1).shape == (2, 2 * COUNT)


def test_derived_key_works_with_jax_random():
    first, again, other = (jax.random.uniform(derive_key(make_seed_data(0), 1, minor)) for minor in (2, 2, 3))
    assert first == again != other


@pytest.mark.parametrize("seed", [-1, 1.5, True, "7"])
def test_invalid_seed_is_rejected(seed):
    with pytest.raises(ValueError, match=f"seed must be an integer of at least 0, got {seed!r}"):
        make_seed_data(seed)


EPISODES = get_key_data(derive_key(make_seed_data(0), 0, STEPS))


def test_many_samples_are_uniform_and_uncorrelated_across_streams_and_steps():
    samples = np.concatenate([sample_uniforms(EPISODES, stream, step, 5) for stream in RandomStream for step in (0, 1)])
    assert stats.kstest(samples.ravel(), "uniform").pvalue > 1e-3
    assert abs(np.corrcoef(samples) - np.eye(len(samples))).max() < 5 / np.sqrt(COUNT)


def test_samples_are_independent_of_count_and_batch():
    batch = sample_uniforms(EPISODES, RandomStream.SCENE, STEPS, 5)
    assert_array_equal(sample_uniforms(EPISODES[:, 123], RandomStream.SCENE, 123, 8)[:5], batch[:, 123])


def test_normal_samples_are_normal_and_finite_at_both_ends():
    assert stats.kstest(jax.jit(convert_to_normal)(sample_pairs(0)[0]), "norm").pvalue > 1e-3
    ends = jax.jit(convert_to_normal)(np.float32([0, 1 - 2.0**-24]))
    assert ends.tolist() == pytest.approx(stats.norm.ppf([2.0**-25, 1 - 2.0**-25]), abs=1e-3)


@pytest.mark.parametrize("elapsed", [0.05, 2.0])
def test_wandering_keeps_unit_variance_and_forgets_exponentially(elapsed):
    before, normal = np.random.default_rng(0).normal(size=(2, 10 * COUNT))
    kept = np.exp(-elapsed)
    assert np.cov(before, step_ornstein_uhlenbeck(before, normal, elapsed)) == pytest.approx(
        np.array([[1, kept], [kept, 1]]), abs=0.01
    )


def test_keys_are_hashed_as_by_jax_itself():
    rng = np.random.default_rng(0)
    for key_data in (*rng.integers(1 << 32, size=(3, 2), dtype=np.uint32), np.full(2, 2**32 - 1, np.uint32)):
        address = rng.integers(1 << 32, size=(2, 50), dtype=np.uint32)
        assert_array_equal(get_key_data(derive_key(key_data, *address)), threefry_2x32(key_data, address))
