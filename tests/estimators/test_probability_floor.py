import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from intentgym.estimators import min_probability
from tests.estimators import reference

parametrize_methods = pytest.mark.parametrize("method", reference.FLOOR_ALGORITHMS)


def sample_rows(n):
    """Return `[4, 50, n]`, from very peaked to nearly uniform."""
    return np.exp(np.random.default_rng(n).normal(size=(4, 50, n)) * np.reshape([8, 3, 1, 0.2], (4, 1, 1)))


def apply_reference_floor(values, alpha, method):
    return np.apply_along_axis(reference.apply_floor, -1, values, alpha, method)


@parametrize_methods
@pytest.mark.parametrize("n", [2, 24, 101])
@pytest.mark.parametrize("mass", [0, 0.01, 0.5, 0.9, 0.999, 1])
def test_floor_equals_paper_algorithm(method, n, mass):
    values = sample_rows(n)
    expected = apply_reference_floor(values, mass / n, method)
    assert_allclose(min_probability(values, mass / n, method), expected, rtol=2e-5, atol=3e-7)


@parametrize_methods
def test_multi_pass_input_differs_from_clip_and_renormalize(method):
    values, alpha = sample_rows(24), 0.9 / 24
    values /= values.sum(-1, keepdims=True)
    passes = np.apply_along_axis(lambda row: reference.FLOOR_ALGORITHMS[method](row, alpha)[1], -1, values)
    assert (passes >= 3).any()
    result = np.asarray(min_probability(values, alpha, method))[passes >= 3]
    assert_allclose(result, apply_reference_floor(values[passes >= 3], alpha, method), rtol=2e-5)
    clipped = np.maximum(values[passes >= 3], alpha)
    clipped /= clipped.sum(-1, keepdims=True)
    assert (clipped.min(-1) < alpha).all()
    assert abs(clipped - result).max() > 0.1


@parametrize_methods
def test_tiny_floor_leaves_larger_probabilities_unchanged(method):
    values = sample_rows(24)
    values /= values.sum(-1, keepdims=True)
    assert values.min() > 1e-30
    assert_allclose(min_probability(values, 1e-30, method), values, rtol=1e-3)


@parametrize_methods
@settings(derandomize=True, deadline=None, database=None, max_examples=100)
@given(
    values=st.lists(st.just(0.0) | st.floats(1e-20, 1e20), min_size=6, max_size=6).filter(any).map(np.array),
    mass=st.floats(1e-3, 1),
    order=st.permutations(range(6)),
)
def test_floor_properties(method, values, mass, order):
    alpha = mass / 6
    result = np.asarray(min_probability(values, alpha, method))
    assert result.sum() == pytest.approx(1, abs=2e-6)
    assert result.min() >= np.float32(alpha)
    assert (np.diff(result[np.argsort(values)]) >= 0).all()
    assert_allclose(result, reference.apply_floor(values, alpha, method), atol=1e-6)
    assert_allclose(min_probability(result, alpha, method), result, atol=1e-6)
    assert_allclose(min_probability(values[order] * 1e100, alpha, method), result[order], atol=1e-6)


@parametrize_methods
def test_gradients_match_finite_differences(method):
    point, weights = np.array([0.9, 0.5, 0.3, 0.125, 0.02, 0.001, 0.07]), np.array([3, -1, 2, 5, -4, 1.0])

    def compute_loss(floor, x):
        return floor(x[:-1], x[-1], method) @ weights

    gradient = jax.jit(jax.grad(lambda x: compute_loss(min_probability, x)))(point)
    perturbations = 1e-6 * np.eye(len(point))
    expected = [
        (compute_loss(reference.apply_floor, point + h) - compute_loss(reference.apply_floor, point - h)) / 2e-6
        for h in perturbations
    ]
    assert_allclose(gradient, expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2, 3, 4], 0.26), r"above 1/n = 0\.25"),
        (([1, 2], -0.1), r"alpha.*-0\.1"),
        (([1, 2], np.nan), "alpha.*nan"),
        (([1, 2], [0.1, 0.1]), "one number"),
        (([1, 2], 0.1, "clip"), "'clip'.*subtract, multiply"),
        (([1, np.nan], 0.1), "NaN"),
        (([1, -1], 0.1), "negative"),
        (([[1, 1], [0, 0]], 0.1), "row of zeros"),
        ((0.5, 0.1), "last axis"),
        (([], 0.1), "last axis"),
    ],
)
def test_invalid_input_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        min_probability(*arguments)
