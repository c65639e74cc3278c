"""Smoothing and learning. Both are gradients of one forward pass, so there is no backward pass to write.

The gradient of the evidence's log-probability with respect to a slice's log-likelihoods is the posterior of its
state. With respect to a table's logarithm, it is the expected count of each entry.
"""

import math
from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from intentgym.core import batch_axes, logspace
from intentgym.estimators.bayesian_network import factors
from intentgym.estimators.bayesian_network.factors import Factor, NodeLevels
from intentgym.estimators.bayesian_network.network import Network


class TimeSlices(NamedTuple):
    """Sequences of evidence. Every array is `[T, *batch]`."""

    levels: NodeLevels
    present: Array
    """An absent slice splits its sequence, and the second part starts from a uniform belief."""
    label: Array
    """The state's level where it is known, and -1 elsewhere."""


def _clear_impossible_slices(log_likelihoods: Array) -> Array:
    """Treat a slice that is impossible under every level as no evidence, as `Filter` does."""
    return jnp.where((log_likelihoods == -jnp.inf).all(0), 0, log_likelihoods)


def compute_log_evidence(matrix: Factor, log_likelihoods: Array, slices: TimeSlices) -> Array:
    """Return the log-probability of all `slices`, by the forward algorithm.

    `log_likelihoods` `[n, T, *batch]` must have passed through `_clear_impossible_slices`.
    """
    # In log space, because later slices can restore a level whose probability has underflowed float32.
    log_uniform = jnp.full_like(log_likelihoods[:, 0], -math.log(len(log_likelihoods)))
    log_matrix = Factor(logspace.safe_log(jnp.asarray(matrix.table)), matrix.observed_nodes)

    def filter_slice(log_belief: Array, inputs: tuple[Array, TimeSlices]) -> tuple[Array, Array]:
        log_likelihood, (levels, present, _) = inputs
        joint = logspace.logsumexp_first_axis(log_matrix(levels) + log_belief[:, None]) + log_likelihood
        # As in a filter, a slice that is impossible under the prediction restarts from a uniform belief.
        joint = jnp.where((joint == -jnp.inf).all(0), log_uniform + log_likelihood, joint)
        total = logspace.logsumexp_first_axis(joint)
        return jnp.where(present, joint - total, log_uniform), jnp.where(present, total, 0)

    return lax.scan(filter_slice, log_uniform, (jnp.moveaxis(log_likelihoods, 1, 0), slices))[1].sum()


@partial(jax.jit, static_argnames="window")
def smooth_beliefs(matrix: Factor, emission: factors.EmissionModel, slices: TimeSlices, window: int | None) -> Array:
    """Return the state's posterior `[n, T, *batch]` given the `window` slices centered on each, or all if None."""
    if window is not None:
        center_index = (window - 1) // 2
        pad_widths = [(center_index, window - 1 - center_index)] + [(0, 0)] * (slices.present.ndim - 1)
        padded = jax.tree.map(lambda array: jnp.pad(array, pad_widths), slices)

        # One window at a time, so that memory use is not proportional to window × T.
        def smooth_window(start: Array) -> Array:
            window_slices = jax.tree.map(lambda array: lax.dynamic_slice_in_dim(array, start, window), padded)
            return smooth_beliefs(matrix, emission, window_slices, None)[:, center_index]

        return jnp.swapaxes(lax.map(smooth_window, jnp.arange(len(slices.present))), 0, 1)
    posterior = jax.grad(compute_log_evidence, 1)(matrix, _clear_impossible_slices(emission(slices.levels)), slices)
    # Rounding can leave a gradient just below 0.
    posterior = jnp.maximum(posterior, 0)
    total = posterior.sum(0)
    return jnp.where(total > 0, posterior / total, 1 / len(posterior))


@jax.jit
def _compute_expected_counts(network: Network, slices: TimeSlices) -> tuple[Array, dict[str, Array]]:
    """Return the log-probability of `slices`, and the expected count of each entry of each table."""

    def compute_log_probability(network: Network) -> Array:
        log_likelihoods = factors.build_emission_model(network)(slices.levels)
        states = batch_axes.append_batch_axes(jnp.arange(len(log_likelihoods)), slices.label)
        log_likelihoods = jnp.where((slices.label < 0) | (slices.label == states), log_likelihoods, -jnp.inf)
        background_terms = (factor(slices.levels) for factor in factors.build_background_factors(network))
        background = sum(jnp.where(slices.present & (term > -jnp.inf), term, 0).sum() for term in background_terms)
        matrix = factors.build_transition_factor(network)
        return compute_log_evidence(matrix, _clear_impossible_slices(log_likelihoods), slices) + background

    log_evidence, gradient = jax.value_and_grad(compute_log_probability)(network)
    return log_evidence, jax.tree.map(jnp.multiply, network.tables, gradient.tables)


def fit_tables(
    network: Network,
    slices: TimeSlices,
    names: Collection[str],
    rounds: int,
    prior_samples: float,
    on_round: Callable[[float], object] = lambda log_evidence: None,
) -> Network:
    """Return `network` with the tables of the nodes `names` fitted by `rounds` of expectation-maximization.

    Each row's prior is `prior_samples` pseudo-counts of its initial value, so a row without evidence is unchanged.
    `on_round` receives the log-probability of `slices` at the start of each round.
    """
    initial_tables, slices = network.tables, jax.device_put(slices)
    for _ in range(rounds):
        log_evidence, counts = jax.device_get(_compute_expected_counts(network, slices))
        on_round(float(log_evidence))
        for name in names:
            weights = np.maximum(counts[name], 0) + prior_samples * initial_tables[name]
            network = network.with_table(name, weights / weights.sum(-1, keepdims=True))
    return network
