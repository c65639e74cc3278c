"""The symmetric Kullback-Leibler distance and its threshold (Demeester and Hüntemann, equations 6 and 7, figure 6).

Everything is in bits. The paper does not state the base, but only base 2 reproduces its numbers.
"""

from types import ModuleType
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from intentgym.core import batch_axes, fastmath, validation
from intentgym.estimators.array_types import Scalar
from intentgym.estimators.probability_floor import normalize_distribution, validate_alpha


class KLThresholds(NamedTuple):
    lower: float
    """A uniform belief against a one-hot likelihood, which must not raise an alarm (figure 6a)."""
    threshold: float
    """The minimum distance between two beliefs that partition the intentions (figure 6c)."""
    upper: float
    """A one-hot belief against a one-hot likelihood of another intention, which must raise an alarm (figure 6b)."""


def compute_symmetric_kl_bits(p: Array, q: Array, xp: ModuleType = jnp) -> Array:
    """Return equation 6, D(p‖q) + D(q‖p) = Σ (p − q) log₂(p / q), over the first axis of `p` and `q` `[n, *batch]`.

    An intention with probability 0 in both contributes 0. `xp` is `jax.numpy` or `numpy`.
    """
    both_zero, log = (p == 0) & (q == 0), fastmath.approximate_log if xp is jnp else np.log
    terms = (p - q) * log(xp.where(both_zero, 1, p) / xp.where(both_zero, 1, q))
    return batch_axes.sum_first_axis(terms) / np.log(2).item()


def symmetric_kld(p: ArrayLike, q: ArrayLike) -> Array:
    """Return the symmetric KL distance in bits between `p` and `q` `[..., n]`, after normalizing both."""
    p_normalized, q_normalized = normalize_distribution("p", p), normalize_distribution("q", q)
    if p_normalized.shape[-1] != q_normalized.shape[-1]:
        raise ValueError(f"p has {np.shape(p)[-1]} intentions on its last axis, but q has {np.shape(q)[-1]}.")
    xp = jnp if validation.is_traced(p, q) else np  # float64 keeps probabilities that float32 would round to 0
    p_first, q_first = (xp.moveaxis(array, -1, 0) for array in xp.broadcast_arrays(p_normalized, q_normalized))
    with np.errstate(divide="ignore"):
        return jnp.asarray(compute_symmetric_kl_bits(p_first, q_first, xp))


def compute_kl_thresholds(n: Scalar, alpha: Scalar, xp: ModuleType = jnp) -> KLThresholds:
    """Return `kld_thresholds` without validation, so that `n` and `alpha` may be traced.

    A floored belief that is uniform over `h` intentions gives each `alpha + free_mass / h`, where
    `free_mass = 1 - n * alpha`. Against a belief that has those at the floor, they add `compute_group_distance(h)` to
    the distance. That function is convex, so the even partition has the minimum distance.
    """
    free_mass = xp.maximum(1 - n * alpha, 0)

    def compute_group_distance(h: Scalar) -> Any:
        return free_mass * xp.log2(1 + free_mass / (h * alpha))

    half = xp.maximum(n // 2, 1)
    lower, upper = compute_group_distance(1) * (n - 1) / n, 2 * compute_group_distance(1)
    partition_distance = compute_group_distance(half) + compute_group_distance(xp.maximum(n - half, 1))
    # The paper's rule could never fire at n = 2, and would fire on a uniform belief from n = 411.
    is_within_bounds = (n > 2) & (lower < partition_distance)
    return KLThresholds(lower, xp.where(is_within_bounds, partition_distance, (lower + upper) / 2), upper)


def kld_thresholds(n: int, alpha: Scalar) -> KLThresholds:
    """Return the paper's automatic threshold for `n` intentions and floor `alpha`, with its two bounds.

    If the paper's threshold is not strictly between the bounds, the threshold is their midpoint.
    """
    validate_alpha(alpha, validation.validate_integer("n", n, 1))
    return KLThresholds(*map(float, compute_kl_thresholds(n, float(alpha), np)))
