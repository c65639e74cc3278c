import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from intentgym.core.runtime.packed_pytree import concatenate_on_host, pack_pytree


@pytest.mark.parametrize("widths", [(3,), (5,), (5, 4), (4, 5), (6, 5), (4, 3)])
def test_concatenate_on_host_joins_packed_and_unpacked_leaves(widths):
    numbers = np.random.default_rng(0).normal(0, 9, (2, sum(widths))).astype(np.float32)
    expected = {"flag": numbers > 0, "float": numbers, "integer": numbers.astype(np.int8), "row": numbers[0]}
    pieces = {name: np.split(values, np.cumsum(widths)[:-1], -1) for name, values in expected.items()}
    trees = [
        pack_pytree(dict(zip(pieces, arrays, strict=True)), max_leaf_size=8)
        for arrays in zip(*pieces.values(), strict=True)
    ]
    assert [len(tree.unpacked_leaves) for tree in trees] == [3 * (width > 4) for width in widths]
    unpacked = jax.tree.map(lambda *arrays: np.concatenate(arrays, -1), *(tree.unpack() for tree in trees))
    for actual in concatenate_on_host(trees, axis=-1), unpacked:
        for name, values in expected.items():
            assert_array_equal(actual[name], values, strict=True)
