import jax
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtri

from intentgym.core import fastmath


def test_log_has_float32_precision_over_the_whole_range():
    x = np.concatenate([np.exp(np.linspace(-87, 88, 100_001)), np.linspace(0.5, 2, 10_001)]).astype(np.float32)
    assert_allclose(jax.jit(fastmath.approximate_log)(x), np.log(x.astype(np.float64)), rtol=3e-7)


def test_log_keeps_the_special_values():
    x = np.float32([0, 1, np.inf, -1, np.nan])
    assert_array_equal(jax.jit(fastmath.approximate_log)(x), [-np.inf, 0, np.inf, np.nan, np.nan])


def test_log_has_its_derivative():
    assert jax.grad(fastmath.approximate_log)(0.25) == 4


def test_normal_quantile_is_accurate_up_to_largest_float32_below_1():
    tail = 1 - np.geomspace(2.0**-24, 1, 10_001)
    centred = np.float32([*tail, *-tail, *np.linspace(-0.99, 0.99, 10_001)])
    assert_allclose(
        jax.jit(fastmath.approximate_normal_quantile)(centred), ndtri((1 + np.float64(centred)) / 2), atol=1e-3
    )
