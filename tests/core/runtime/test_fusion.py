import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from intentgym.core.runtime import compilation
from intentgym.core.runtime.fusion import prevent_fusion


def apply_reflections(barrier, vector, normals):
    """Each pass reads an array both through the barrier and around it, and not element by element."""
    vector = vector + 1
    for normal in normals:
        vector = barrier(vector) - 2 * (vector[0] * normal[0] + vector[1] * normal[1]) * normal
    return 3 * vector


@pytest.mark.parametrize("build", [jax.jit, compilation.jit_synchronous])
@pytest.mark.parametrize("batch_shape", [(), (1 << 18,)])
def test_barrier_changes_no_result(build, batch_shape):
    vector, *normals = np.random.default_rng(0).normal(size=(4, 2, *batch_shape)).astype(np.float32) / 2
    result = build(lambda *arrays: apply_reflections(prevent_fusion, *arrays))(vector, normals)
    assert_allclose(result, apply_reflections(np.copy, vector, normals), rtol=1e-4, atol=1e-4)


def test_barrier_preserves_dtypes_and_special_values():
    tree = np.float32([np.nan, -np.inf, -0.0]), np.int32([-(2**31)]), np.uint32(2**32 - 1), np.array([True, False])
    for actual, expected in zip(jax.jit(prevent_fusion)(tree), tree, strict=True):
        assert_array_equal(actual, expected, strict=True)


def test_barrier_supports_grad_and_vmap():
    gradient = jax.jit(jax.vmap(jax.grad(lambda x: prevent_fusion(x**2) * 3)))
    assert_allclose(gradient(jnp.arange(3.0)), [0, 6, 12])


def test_value_behind_barrier_is_computed_once():
    def count_floor_operations(barrier):
        program = jax.jit(lambda x: (lambda y: (y + x, y - x))(barrier(jnp.floor(x))))
        return program.lower(jnp.ones(64)).compile().as_text().count(" floor(")

    assert (count_floor_operations(prevent_fusion), count_floor_operations(lambda x: x)) == (1, 2)
