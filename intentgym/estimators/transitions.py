"""Transitions: the paper's process model p_process, of how the intention changes between two signals."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array

from intentgym.core import batch_axes, logspace, validation
from intentgym.core.pytrees import pytree, set_frozen_fields, static, wrap_for_retracing
from intentgym.estimators.array_types import FloatArray
from intentgym.estimators.probability_floor import MIN_FLOOR_ALPHA

_MAX_ELEMENTWISE_INTENTIONS = 8
"""Up to this size, `Markov` predicts with elementwise operations instead of a matrix product."""


class Flow(NamedTuple):
    """The prediction `kept * belief + inflow`, in two terms so that a detector can tell what came from a change.

    Both broadcast to the belief's shape `[n, *batch]`.
    """

    kept: Any
    """The probability that each intention is unchanged."""
    inflow: Any
    """The probability of a change to each intention."""


def compute_batched_flow(matrix: Array, belief: Array) -> Flow:
    """Return the prediction for `belief` `[n, *batch]` under a small transition `matrix` `[n, n, *batch]`."""
    is_diagonal = batch_axes.append_batch_axes(jnp.eye(len(belief), dtype=bool), belief[0])
    return Flow(
        batch_axes.sum_first_axis(jnp.where(is_diagonal, matrix, 0)),
        batch_axes.sum_first_axis(jnp.where(is_diagonal, 0, matrix) * belief[:, None]),
    )


class Transition[Context](Protocol):
    """The process model of a `Filter`.

    In both methods, the belief is `[n]`, `uniform` `[n]` is the uniform distribution over the active intentions, and
    `context` is the argument of the filter's `update`.
    """

    def predict(self, belief: Array, uniform: Array, context: Context, /) -> Flow:
        """Return the prediction for the next signal."""

    def predict_in_logs(self, log_belief: Array, uniform: Array, context: Context, /) -> Array:
        """Return the logarithm of the prediction `[n]`, accurate for probabilities that underflow float32."""

    def keeps_all_alive(self, n: int, /) -> bool:
        """Return whether no predicted probability can underflow float32. A filter then avoids log space."""


@pytree
class Stay:
    """The intention never changes, as in the paper's filter."""

    supports_batch_axes: ClassVar[bool] = True

    def predict(self, belief: Array, uniform: Array, context: object) -> Flow:
        return Flow(1.0, 0.0)

    def predict_in_logs(self, log_belief: Array, uniform: Array, context: object) -> Array:
        return log_belief

    def keeps_all_alive(self, n: int) -> bool:
        return False


@pytree
class Hazard:
    """With probability `hazard`, a scalar or one value for each intention, the intention is resampled uniformly."""

    hazard: Any
    supports_batch_axes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        set_frozen_fields(self, hazard=validation.validate_numbers("hazard", self.hazard, 0, 1))

    def predict(self, belief: Array, uniform: Array, context: object) -> Flow:
        hazard = batch_axes.append_batch_axes(self.hazard, belief[0])
        outflow = (hazard * belief).sum(0) if np.ndim(self.hazard) else hazard
        return Flow(1 - hazard, outflow * uniform)

    def predict_in_logs(self, log_belief: Array, uniform: Array, context: object) -> Array:
        hazard = batch_axes.append_batch_axes(self.hazard, log_belief[0])
        outflow = logspace.logsumexp_first_axis(logspace.safe_log(hazard) + log_belief)
        return logspace.logsumexp_first_axis(
            jnp.stack([logspace.safe_log(1 - hazard) + log_belief, outflow + logspace.safe_log(uniform)])
        )

    def keeps_all_alive(self, n: int) -> bool:
        return not validation.is_traced(self.hazard) and bool(np.min(self.hazard) >= n * MIN_FLOOR_ALPHA)


@pytree
class Markov:
    """`matrix[i, j]` is the probability that intention `j` follows intention `i`."""

    matrix: FloatArray
    supports_batch_axes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        matrix = validation.validate_numbers("Each transition probability", self.matrix, 0, 1)
        if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
            raise ValueError(f"A transition matrix must be square, got shape {matrix.shape}.")
        if not validation.is_traced(matrix) and (invalid_rows := np.flatnonzero(abs(matrix.sum(1) - 1) > 1e-4)).size:
            row = invalid_rows[0]
            raise ValueError(f"Row {row} of the transition matrix sums to {matrix[row].sum():g}, not 1.")
        set_frozen_fields(self, matrix=matrix)

    def predict(self, belief: Array, uniform: Array, context: object) -> Flow:
        if len(belief) <= _MAX_ELEMENTWISE_INTENTIONS:
            return compute_batched_flow(batch_axes.append_batch_axes(self.matrix, belief[0]), belief)
        kept = jnp.diagonal(self.matrix)
        # GPUs would otherwise multiply in TF32, which has three significant digits.
        inflow = jnp.tensordot(self.matrix - jnp.diag(kept), belief, (0, 0), precision="highest")
        return Flow(batch_axes.append_batch_axes(kept, belief[0]), inflow)

    def predict_in_logs(self, log_belief: Array, uniform: Array, context: object) -> Array:
        log_matrix = batch_axes.append_batch_axes(logspace.safe_log(jnp.asarray(self.matrix)), log_belief[0])
        return logspace.logsumexp_first_axis(log_matrix + log_belief[:, None])

    def keeps_all_alive(self, n: int) -> bool:
        return not validation.is_traced(self.matrix) and bool(np.min(self.matrix) >= MIN_FLOOR_ALPHA)


@pytree
class Conditional[Context]:
    """The paper's general process model: `matrix_of(context)` returns the transition matrix `[n, n]` of a step."""

    matrix_of: Callable[[Context], FloatArray] = static()

    def __post_init__(self) -> None:
        set_frozen_fields(self, matrix_of=wrap_for_retracing(self.matrix_of))

    def predict(self, belief: Array, uniform: Array, context: Context) -> Flow:
        return Markov(self.matrix_of(context)).predict(belief, uniform, context)

    def predict_in_logs(self, log_belief: Array, uniform: Array, context: Context) -> Array:
        return Markov(self.matrix_of(context)).predict_in_logs(log_belief, uniform, context)

    def keeps_all_alive(self, n: int) -> bool:
        return False
