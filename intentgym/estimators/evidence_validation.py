"""Validation of log-likelihoods and masks, and their conversion to float32."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from intentgym.core import validation

MAX_UNSHIFTED = 100.0
"""Above this magnitude, rounding a log-likelihood to float32 changes the likelihood by more than 1e-5 of itself."""


class ShiftedEvidence(NamedTuple):
    """Log-likelihoods as `values + offset`, so that float32 preserves both their differences and their magnitude."""

    values: Any
    """`[n, *batch]` in `update`, and `[..., n]` in `track`."""
    offset: Any = None
    """One for each signal: the shape of `values` without the intention axis. None means 0."""


type LogLikelihoodsLike = ArrayLike | Sequence[Array] | ShiftedEvidence
type MaskLike = ArrayLike
type _RealArray = Array | NDArray[Any]


def shift_to_float32(log_likelihoods: _RealArray, active: _RealArray | None) -> ShiftedEvidence:
    """Convert `log_likelihoods` `[..., n]` to float32, with the maximum of each large row as that row's offset.

    The maximum is taken over the `active` intentions. The offset is None if no row can lose precision.
    """
    if np.can_cast(log_likelihoods.dtype, np.float32) or not log_likelihoods.size:
        is_native = isinstance(log_likelihoods, Array) or log_likelihoods.dtype == np.float32
        return ShiftedEvidence(log_likelihoods if is_native else log_likelihoods.astype(np.float32))
    if validation.is_traced(log_likelihoods, active):
        return _shift_traced(log_likelihoods, active)
    array, offset = np.asarray(log_likelihoods), None
    with np.errstate(over="ignore"):
        if not -MAX_UNSHIFTED < array.min() <= array.max() < MAX_UNSHIFTED:
            maximum = (array if active is None else np.where(active, array, -np.inf)).max(-1).astype(float)
            if (is_large := np.isfinite(maximum) & (abs(maximum) >= MAX_UNSHIFTED)).any():
                offset = np.where(is_large, maximum, 0)
                array = array - offset[..., None]
                offset = offset.clip(-validation.MAX_FLOAT32, validation.MAX_FLOAT32).astype(np.float32)
        return ShiftedEvidence(array.astype(np.float32), offset)


def _shift_traced(log_likelihoods: _RealArray, active: _RealArray | None) -> ShiftedEvidence:
    """Shift without float64, which compiled code may lack, by splitting each entry into float32 value and residual."""
    xp = jnp if validation.is_traced(log_likelihoods) else np
    log_likelihoods = xp.asarray(log_likelihoods)
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = log_likelihoods.astype(np.float32)
        residual = xp.where(xp.isfinite(rounded), log_likelihoods - rounded, 0).astype(np.float32)
    maximum = jnp.where(True if active is None else active, rounded, -jnp.inf).max(-1)
    offset = jnp.where(jnp.isfinite(maximum), maximum, 0)
    # Without the barrier, XLA may add the two constants `rounded` and `residual` first.
    return ShiftedEvidence(jax.lax.optimization_barrier(rounded - offset[..., None]) + residual, offset)


def make_invalid_evidence_error(log_likelihoods: NDArray[Any], active: NDArray[np.bool_] | None) -> ValueError:
    """Return the error that reports the index of the first active entry that is NaN or +inf."""
    is_invalid = ~(log_likelihoods < np.inf) & (True if active is None else active)
    if not is_invalid.any():
        return ValueError("The estimate is NaN although the evidence is valid. Check the transition and the detector.")
    index = tuple(map(int, np.unravel_index(np.argmax(is_invalid), is_invalid.shape)))
    return ValueError(
        f"The log-likelihood at index {index} is {'NaN' if np.isnan(log_likelihoods[index]) else '+inf'}. "
        "Use finite values, -inf for an intention that a signal rules out, or a row of zeros for no signal."
    )


def convert_to_real_array(log_likelihoods: LogLikelihoodsLike) -> _RealArray:
    """Return a JAX array for a JAX array or a sequence of tracers, and a NumPy array for any other input."""
    try:
        array = log_likelihoods if isinstance(log_likelihoods, Array) else np.asarray(log_likelihoods)
    except jax.errors.TracerArrayConversionError:
        array = jnp.asarray(log_likelihoods)
    if array.dtype.kind not in "iuf" and array.dtype != jnp.bfloat16:
        raise ValueError(f"Log-likelihoods must be real numbers, got dtype {array.dtype}.")
    return array


def validate_signal(
    log_likelihood: LogLikelihoodsLike, active: Any, shape: tuple[int, ...]
) -> tuple[ShiftedEvidence, Any]:
    """Validate and convert the arguments of `update`, of `shape` `[n, *batch]`. Tracers get only the shape check."""
    if isinstance(log_likelihood, ShiftedEvidence):
        return log_likelihood, active
    array = convert_to_real_array(log_likelihood)
    if array.shape != shape:
        raise ValueError(
            f"Expected log-likelihoods of shape {shape}, got {array.shape}. "
            "For sequences and batches, use estimators.track or jax.vmap."
        )
    if is_traced := validation.is_traced(array, active):
        active = None if active is None else jnp.asarray(active)
        if array.dtype == np.float32:
            return ShiftedEvidence(array), active
    else:
        array = np.asarray(array)
        active = None if active is None else validate_active_mask(np.transpose(active), shape[::-1]).T
        if not (array if active is None else array[active]).max() < np.inf:
            raise make_invalid_evidence_error(array, active)
    values, offset = shift_to_float32(array.T, None if active is None else active.T)
    if offset is None and not is_traced:
        offset = np.zeros(shape[:0:-1], np.float32)  # with None, the first large signal would trigger a compilation
    return ShiftedEvidence(values.T, None if offset is None else offset.T), active


def validate_active_mask(active: MaskLike, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """Return the boolean mask `active`, broadcast to the evidence's `shape` `[..., n]`."""
    mask = np.asarray(active)
    if mask.dtype != np.bool_:
        raise ValueError(f"active must be a boolean mask, got dtype {mask.dtype}.")
    sizes = zip(mask.shape[::-1], shape[::-1], strict=False)
    is_broadcastable = mask.ndim <= len(shape) and all(size in (1, full_size) for size, full_size in sizes)
    if mask.shape[-1:] != shape[-1:] or not is_broadcastable:
        raise ValueError(f"active has shape {mask.shape}, which does not match evidence of shape {shape}.")
    if not mask.any(-1).all():
        raise ValueError("active must select at least one intention at every step.")
    return np.broadcast_to(mask, shape)
