"""Elementary functions as polynomials, to float32 precision. XLA's own often run one element at a time on a CPU."""

from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.polynomial import Chebyshev, Polynomial


def _fit_polynomial(function: Callable[[Any], Any], degree: int, low: float, high: float) -> Callable[[Array], Array]:
    """Return the Chebyshev interpolant of `function` on `[low, high]`, evaluated by Horner's method."""
    coefficients = Chebyshev.interpolate(function, degree, domain=[low, high]).convert(kind=Polynomial).coef.tolist()

    def evaluate_polynomial(x: Array) -> Array:
        result: Any = coefficients[-1]
        for coefficient in coefficients[-2::-1]:
            result = result * x + coefficient
        return result

    return evaluate_polynomial


_arctan_series = _fit_polynomial(lambda square: np.arctan(square**0.5) / square**0.5, 6, 0, 1)
_log_series = _fit_polynomial(lambda t: np.log1p(t) / t, 8, 0.5**0.5 - 1, 2**0.5 - 1)


@np.vectorize
def _compute_scaled_quantile(tail_variable: float) -> float:
    """Return `quantile((1 + c) / 2) / c` for `tail_variable = sqrt(-log(1 - c²))`."""
    centred = np.sqrt(-np.expm1(-tail_variable * tail_variable))
    return NormalDist().inv_cdf((1 + centred) / 2) / centred


_quantile_series = _fit_polynomial(lambda t: _compute_scaled_quantile(2 * t + 2), 14, -1, 1)
_ROOT_HALF_BITS = np.float32(0.5**0.5).view(np.int32)


def approximate_arctan(tangent: Array) -> Array:
    """Return `arctan` on [-1, 1], within 1e-6."""
    return tangent * _arctan_series(tangent * tangent)


@jax.custom_jvp
def approximate_log(x: Array) -> Array:
    """Return the natural logarithm, within a relative error of 3e-7 in float32."""
    if x.dtype != jnp.float32:
        return jnp.log(x)
    # x = 2^exponent × (1 + t), with 1 + t between √½ and √2.
    bits = lax.bitcast_convert_type(x, jnp.int32)
    exponent = (bits - _ROOT_HALF_BITS) >> 23
    t = lax.bitcast_convert_type(bits - (exponent << 23), jnp.float32) - 1
    result = exponent.astype(jnp.float32) * np.log(2).item() + t * _log_series(t)
    return jnp.where(x > 0, jnp.where(x < jnp.inf, result, x), jnp.where(x == 0, -jnp.inf, jnp.nan))


approximate_log.defjvps(lambda tangent, _, x: tangent / x)


def approximate_normal_quantile(centred: Array) -> Array:
    """Return the standard normal quantile of `(1 + centred) / 2`, within 1e-3 out to 5.4 deviations."""
    tail_variable = jnp.sqrt(jnp.abs(approximate_log((1 - centred) * (1 + centred))))
    return centred * _quantile_series(tail_variable / 2 - 1)
