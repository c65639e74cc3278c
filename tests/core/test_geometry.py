import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from intentgym.core import geometry


@pytest.mark.parametrize("radius", [1e-12, 1, 1e12])
def test_polynomial_bearing_equals_arctan2(radius):
    angle = np.linspace(-np.pi, np.pi, 80_001)
    ahead, left = (radius * np.stack([np.cos(angle), np.sin(angle)])).astype(np.float32)
    expected = np.arctan2(left, ahead, dtype=np.float64)
    assert_allclose(jax.jit(geometry.compute_bearing_rad)(ahead, left), expected, rtol=0, atol=1e-6)
    assert_allclose(jax.jit(geometry.compute_abs_bearing_rad)(ahead, left), abs(expected), rtol=0, atol=1e-6)


def test_bearings_on_the_axes_and_at_the_origin():
    ahead, left = np.array([[1, 0, -1, -1, 0, 0], [0, 1, 0, -0.0, -1, 0]], np.float32)
    assert_allclose(jax.jit(geometry.compute_bearing_rad)(ahead, left), np.arctan2(left, ahead), atol=1e-6)


def test_rotate_into_frame_inverts_heading():
    x, y, heading = np.random.default_rng(0).uniform(-3, 3, (3, 50))
    ahead, left = geometry.rotate_into_frame(x, y, np.cos(heading), np.sin(heading))
    assert_allclose(ahead + 1j * left, (x + 1j * y) * np.exp(-1j * heading), rtol=1e-6)
    assert_allclose(geometry.hypot(ahead, left), np.hypot(x, y), rtol=1e-6)


def test_dot_and_cross_are_the_parts_of_a_complex_product():
    a, b = np.random.default_rng(0).uniform(-3, 3, (2, 2, 50))
    assert_allclose(geometry.dot(a, b) + 1j * geometry.cross(a, b), (a[0] - 1j * a[1]) * (b[0] + 1j * b[1]))


def test_clip_norm_scales_only_longer_vectors():
    vectors = np.float32([[0, 1, -30, 0], [0, -1, 40, 2]])
    assert_allclose(geometry.clip_norm(vectors, 2.0), [[0, 1, -1.2, 0], [0, -1, 1.6, 2]], rtol=1e-6)
