"""A minimum probability for every intention (Demeester and Hüntemann, Algorithms 1 and 2).

Both algorithms end at `max(adjust(v, level), alpha)`, with the one level at which that sums to 1.
Algorithm 1 shifts the values, and Algorithm 2 scales them. The paper iterates over the states. Here each pass
updates all states at once, with the same result.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from intentgym.core import batch_axes, validation
from intentgym.core.pytrees import pytree, set_frozen_fields, static
from intentgym.estimators.array_types import FloatArray, Scalar

PAPER_FLOOR_MASS = 0.01
"""The paper's floor is this mass divided by the number of intentions."""
MIN_FLOOR_ALPHA = 1e-36
"""Near the smallest normal float32."""


class _FloorMethod(NamedTuple):
    adjust: Callable[[Array, Array], Array]
    solve_level: Callable[[Array, Array, Array, Array], Array]
    """Takes the values, the mask and the count of those above the floor, and the total mass of the others."""


def _solve_shift(values: Array, is_above: Array, above_count: Array, floor_mass: Array) -> Array:
    """Return the shift of Algorithm 1, line 15: the states above the floor share the others' deficit equally."""
    return (batch_axes.sum_first_axis(jnp.where(is_above, 0, values)) - floor_mass) / above_count


def _solve_scale(values: Array, is_above: Array, above_count: Array, floor_mass: Array) -> Array:
    """Return the scale factor of Algorithm 2, which is equation 4."""
    return (1 - floor_mass) / batch_axes.sum_first_axis(jnp.where(is_above, values, 0))


_METHODS = {"subtract": _FloorMethod(jnp.add, _solve_shift), "multiply": _FloorMethod(jnp.multiply, _solve_scale)}


def _refine_level(method: str, level: Array, values: Array, alpha: Array, n: Array) -> Array:
    """Return the level that normalizes `values` if exactly the states that are floored at `level` stay floored."""
    adjust, solve_level = _METHODS[method]
    is_above = adjust(values, level) > alpha
    above_count = batch_axes.sum_first_axis(is_above.astype(values.dtype))
    return jnp.where(above_count > 0, solve_level(values, is_above, above_count, (n - above_count) * alpha), level)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _find_level(method: str, initial_level: Array, values: Array, alpha: Array, n: Array) -> Array:
    """Return the fixed point of `_refine_level`."""

    def lower_level(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        level, refined = carry[0], _refine_level(method, carry[0], values, alpha, n)
        # The exact level never increases. Enforcing that terminates the loop despite rounding or NaN.
        return jnp.where(refined < level, refined, level), (refined < level).any()

    return lax.while_loop(lambda carry: carry[1], lower_level, (initial_level, jnp.array(True)))[0]


@_find_level.defjvp
def _differentiate_level(method: str, primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    """Differentiate only the last pass, which determines the level. A `while_loop` has no reverse-mode gradient."""
    level = _find_level(method, *primals)
    return level, jax.jvp(partial(_refine_level, method, level), primals[1:], tangents[1:])[1]


def _floor_first_axis(values: Array, alpha: Scalar, method: str, active: Array | None) -> Array:
    """Normalize and floor `values` over the first axis. Inactive values must be 0, and stay 0."""
    n = len(values) if active is None else active.sum(0)
    level = 1 / batch_axes.sum_first_axis(values)
    if method == "subtract":
        values, level = values * level, jnp.zeros_like(level)
    level = _find_level(method, level, values, jnp.asarray(alpha, values.dtype), jnp.asarray(n, values.dtype))
    floored = jnp.maximum(_METHODS[method].adjust(values, level), alpha)
    return floored if active is None else jnp.where(active, floored, 0)


def validate_alpha(alpha: ArrayLike, n: int, min_alpha: float = MIN_FLOOR_ALPHA) -> Scalar:
    """Return `alpha` as float32, or raise `ValueError` unless `min_alpha <= alpha <= 1 / n`."""
    alpha_float32 = validation.validate_number("The floor alpha", alpha, min_alpha, np.inf)
    if not validation.is_traced(alpha) and alpha_float32 > np.float32(1 / n):
        raise ValueError(
            f"The floor alpha={alpha:g} is above 1/n = {1 / n:.4g}, so {n} probabilities could not sum to 1. "
            f"Choose alpha up to 1/n. The paper uses 0.01/n = {PAPER_FLOOR_MASS / n:.4g}."
        )
    return alpha_float32


@pytree
class Floor:
    """Keeps the probability of every active intention at `alpha` or more.

    The default `alpha` is 0.01 divided by the number of active intentions. `method` is "subtract" (Algorithm 1) or
    "multiply" (Algorithm 2).
    """

    alpha: Scalar | None = None
    method: str = static(default="multiply")

    def __post_init__(self) -> None:
        validation.validate_choice("floor method", self.method, _METHODS)
        if self.alpha is not None:
            set_frozen_fields(
                self, alpha=validation.validate_number("The floor alpha", self.alpha, MIN_FLOOR_ALPHA, np.inf)
            )

    def get_alpha(self, n_active: Scalar) -> Scalar:
        """Return the floor for `n_active` intentions."""
        return PAPER_FLOOR_MASS / n_active if self.alpha is None else self.alpha

    def __call__(self, values: Array, active: Array | None = None) -> Array:
        """Return `values` `[n, *batch]` normalized and floored. Values outside the mask `active` must be 0."""
        n_active = len(values) if active is None else active.sum(0, dtype=values.dtype)
        return _floor_first_axis(values, self.get_alpha(n_active), self.method, active)


def min_probability(values: ArrayLike, alpha: ArrayLike, method: str = "multiply") -> Array:
    """Return `values` `[..., n]` normalized over the last axis, so that none is below `alpha`.

    `method` is "subtract" (Algorithm 1) or "multiply" (Algorithm 2).
    """
    validation.validate_choice("floor method", method, _METHODS)
    values = jnp.asarray(normalize_distribution("values", values))
    alpha_float32 = validate_alpha(alpha, values.shape[-1], min_alpha=0)
    return _floor_last_axis(values, alpha if values.dtype == jnp.float64 else alpha_float32, method)


@partial(jax.jit, static_argnames="method")
def _floor_last_axis(values: Array, alpha: Array, method: str) -> Array:
    return jnp.moveaxis(_floor_first_axis(jnp.moveaxis(values, -1, 0), alpha, method, None), 0, -1)


def normalize_distribution(name: str, weights: ArrayLike) -> FloatArray:
    """Return `weights` normalized over the last axis. Concrete weights are validated and returned as NumPy float64."""
    if np.ndim(weights) == 0 or np.shape(weights)[-1] == 0:
        raise ValueError(f"{name} needs a last axis of intentions, got shape {np.shape(weights)}.")
    if validation.is_traced(weights):
        weights = jnp.asarray(weights)
        weights = weights.astype(jnp.promote_types(weights.dtype, jnp.float32))
    else:
        weights = np.asarray(weights, np.float64)
        if not np.all(np.isfinite(weights) & (weights >= 0)):
            raise ValueError(f"{name} must be finite and non-negative, but contains NaN, inf or a negative value.")
        if not weights.any(-1).all():
            raise ValueError(f"{name} has a row of zeros, which cannot be normalized.")
    return weights / weights.sum(-1, keepdims=True)
