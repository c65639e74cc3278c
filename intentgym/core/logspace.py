"""Logarithms of probabilities that may be exactly 0, with gradients that stay finite there."""

import jax
import jax.numpy as jnp
from jax import Array


def safe_log(probability: Array) -> Array:
    is_zero = probability == 0
    return jnp.where(is_zero, -jnp.inf, jnp.log(jnp.where(is_zero, 1, probability)))


def logsumexp_first_axis(log_values: Array) -> Array:
    """Return the logarithm of the sum of `exp(log_values)` over the first axis."""
    is_empty = (log_values == -jnp.inf).all(0)
    return jnp.where(is_empty, -jnp.inf, jax.nn.logsumexp(jnp.where(is_empty, 0, log_values), axis=0))
