import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from intentgym.core import batch_axes

SHAPES = [(1,), (5, 3), (16, 2, 3), (17, 9), (33,), (360, 5), (513, 2), (10_007,)]


@pytest.mark.parametrize("shape", SHAPES)
def test_reduce_first_axis_matches_numpy(shape):
    values = np.random.default_rng(0).integers(-99, 99, shape)
    reduce_all = jax.jit(
        lambda values: [
            batch_axes.reduce_first_axis(combine, values) for combine in (jnp.add, jnp.minimum, jnp.maximum)
        ]
    )
    assert_array_equal(reduce_all(values), [values.sum(0), values.min(0), values.max(0)])
    assert_array_equal(jax.jit(batch_axes.sum_first_axis)(values), values.sum(0))


@pytest.mark.parametrize("shape", SHAPES)
def test_keep_first_true_matches_cumulative_sum(shape):
    keep_first_true = jax.jit(batch_axes.keep_first_true)
    for mask in np.random.default_rng(0).random(shape) < 0.4, np.zeros(shape, bool):
        assert_array_equal(keep_first_true(mask), mask & (mask.cumsum(0) == 1))


@pytest.mark.parametrize("index", [np.int32(4), np.int32([[0, 5, 5], [2, 1, 0]])])
def test_gather_from_table_indexes_last_axis(index):
    table = np.arange(36).reshape(2, 3, 6)
    assert_array_equal(batch_axes.gather_from_table(table, index), table[..., index], strict=False)
