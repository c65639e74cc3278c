"""`track`, which runs a filter over whole sequences."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from intentgym.core import validation
from intentgym.core.runtime import devices
from intentgym.estimators import evidence_validation, tiled_filtering
from intentgym.estimators.bayes_filter import Filter
from intentgym.estimators.evidence_validation import LogLikelihoodsLike, ShiftedEvidence
from intentgym.estimators.protocols import Estimate


def track(
    estimator: Filter, log_likelihoods: LogLikelihoodsLike, active: Any = None, context: object = None
) -> Estimate:
    """Run `estimator` over log-likelihoods `[..., T, n]`, each sequence from a uniform belief.

    `active` is a boolean mask that broadcasts to that shape, and `context` is a pytree of arrays `[..., T, ...]`
    for the transition. The result holds `belief` `[..., T, n]`, and `score`, `changed` and `impossible`
    `[..., T]`.

    NaN or +inf evidence raises `ValueError`, except under `jax.jit`, `jax.vmap` or `jax.grad`. Traced values
    cannot be validated, so the belief and score become NaN.
    """
    if not isinstance(estimator, Filter):
        actual = repr(estimator)
        if hasattr(estimator, "update"):
            actual = f"a {type(estimator).__name__}, which takes raw signals"
        raise ValueError(f"track needs a filter, such as estimators.make('kld', n=24), got {actual}.")
    evidence = evidence_validation.convert_to_real_array(log_likelihoods)
    shape = evidence.shape
    if len(shape) < 2 or shape[-1] != estimator.n:
        raise ValueError(f"Expected log-likelihoods of shape [..., T, {estimator.n}], got {shape}.")
    if active is not None:
        active = (
            jnp.broadcast_to(active, shape)
            if validation.is_traced(active)
            else evidence_validation.validate_active_mask(active, shape)
        )
    if any(np.shape(leaf)[: len(shape) - 1] != shape[:-1] for leaf in jax.tree.leaves(context)):
        raise ValueError(f"Each array in context must have a shape that starts with {shape[:-1]}.")
    if validation.is_traced(estimator, evidence, active, context) or 0 in shape:
        return _filter_untiled(estimator, evidence, active, context)

    with jax.core.eval_context():  # concrete values are filtered now, even if the caller is being traced
        if context is None and devices.is_on_cpu(evidence):
            estimate = tiled_filtering.filter_in_tiles(estimator, np.asarray(evidence), active)
        else:
            estimate = _filter_untiled(estimator, evidence, active, context)
        if np.isnan(np.asarray(estimate.score)).any():
            raise evidence_validation.make_invalid_evidence_error(np.asarray(evidence), active)
    return estimate


def _filter_untiled(estimator: Filter, log_likelihoods: Any, active: Any, context: object) -> Estimate:
    signals = evidence_validation.shift_to_float32(log_likelihoods, active)
    return _scan_from_uniform(estimator, signals, active, context)


@jax.jit
def _scan_from_uniform(estimator: Filter, signals: ShiftedEvidence, active: Array | None, context: object) -> Estimate:
    state = estimator.init(signals.values.shape[:-2], masked=active is not None)
    return tiled_filtering.scan_sequences(estimator, state, (signals, active, context))[1]
