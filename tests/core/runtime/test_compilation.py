import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose

from intentgym.core.runtime import compilation, jax_internals

X = np.random.default_rng(0).normal(size=(40, 40)).astype(np.float32)
PROGRAMS = {
    "an argument that XLA optimises away": lambda x, y: x + (y.astype(jnp.int32) * 0),
    "a carry that is never read": lambda x, y: lax.fori_loop(0, 5, lambda i, c: (c[0] + 1, c[0]), (x, y))[1],
    "an argument passed through": lambda x, y: y,
    "scatter": lambda x, y: x.at[jnp.argmax(y, 0)].add(1),
    "sort": lambda x, y: jnp.sort(x + y, axis=0),
    "top_k": lambda x, y: lax.top_k(x + y, 3)[0],
    "cumsum": lambda x, y: jnp.cumsum(x + y, axis=0),
    "matmul": lambda x, y: x @ y,
    "solve": lambda x, y: jnp.linalg.solve(x + 20 * jnp.eye(40), y),
    "cond": lambda x, y: lax.cond(x[0, 0] > 0, lambda: x, lambda: y),
    "random": lambda x, y: x + jax.random.gamma(jax.random.key(0), 1 + y**2),
    "special functions": lambda x, y: jnp.arctan2(x, y) + jax.scipy.special.erf(x) + jnp.tanh(y) + jnp.sin(x),
    "callback": lambda x, y: jax.pure_callback(np.add, x, x, y),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_synchronous_jit_matches_plain_jit(name):
    assert_allclose(
        compilation.jit_synchronous(PROGRAMS[name])(X, X.T), jax.jit(PROGRAMS[name])(X, X.T), rtol=1e-4, atol=1e-4
    )


def test_synchronous_jit_accepts_empty_argument():
    assert compilation.jit_synchronous(lambda x, y: x + y.sum())(np.float32(2), np.zeros(0, np.float32)) == 2


def test_installed_jax_uses_internals():
    """This fails on a new JAX release, which would otherwise make every step slower without notice."""
    assert jax_internals.are_enabled(), "Test the internals on this release, then raise FIRST_UNTESTED_JAX_VERSION."


@pytest.mark.parametrize(("public_only", "expected"), [("0", True), ("1", False)])
def test_single_kernel_survives_compilation(public_only, expected, monkeypatch):
    monkeypatch.setenv(jax_internals.DISABLING_VARIABLE, public_only)
    compiled = compilation.jit_synchronous(lambda x: (jnp.sin(x).sum(0), jnp.cos(x).max(1))).__wrapped__
    assert ("xla_cpu_small_call" in compiled.lower(X).compile().as_text()) == expected
