"""The `Estimator` protocol and its output."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

MAX_INTENTIONS = 100_000


class Estimate(NamedTuple):
    """The output of an estimator for one signal. In a batch, each field has trailing batch axes."""

    belief: Array
    """`[n]`: the probability of each intention."""
    score: Array
    """The detector's test statistic, or 0 without a detector."""
    changed: Array
    """The alarm: whether the detector reports a change of intention at this signal."""
    impossible: Array
    """Whether the signal had probability 0 under the prediction."""


class Estimator[State, Evidence](Protocol):
    """A pytree with two pure functions that compute a belief over `n` intentions from a sequence of signals.

    Write an estimator, a transition or a detector for one episode: the library vectorizes it. Three members are
    optional:

    - `supports_batch_axes = True` declares that `update` handles trailing batch axes itself.
    - `subjects` is a shape, for an estimator with one belief for each of several objects. The belief is then
      `[n, *subjects]`.
    - `validate_evidence(evidence)` raises `ValueError` for an invalid signal. `Live` calls it before each update.
    """

    @property
    def n(self) -> int:
        """The number of intentions."""

    def init(self) -> State:
        """Return the state before the first signal."""

    def update(self, state: State, evidence: Evidence, /) -> tuple[State, Estimate]:
        """Return the next state and the estimate after one signal."""


def get_belief_shape(estimator: Estimator[Any, Any]) -> tuple[int, ...]:
    """Return `(n, *subjects)`, the shape of the estimator's belief without batch axes."""
    return (estimator.n, *getattr(estimator, "subjects", ()))


def get_evidence_validator[Evidence](estimator: Estimator[Any, Evidence]) -> Callable[[Evidence], None] | None:
    """Return the estimator's optional method `validate_evidence`, or None."""
    return getattr(estimator, "validate_evidence", None)


def validate_estimate(estimator: Estimator[Any, Any], estimate: object, batch_shape: tuple[int, ...] = ()) -> None:
    """Raise `ValueError` unless `estimate` is an `Estimate` whose belief is `[n, *subjects, *batch_shape]`."""
    if not isinstance(estimate, Estimate):
        raise ValueError(f"An estimator must return its state and an Estimate, got a {type(estimate).__name__}.")
    expected, actual = get_belief_shape(estimator), jnp.shape(estimate.belief)
    if actual != expected + batch_shape:
        raise ValueError(f"A belief must have shape {expected}, got {actual[: -len(batch_shape) or None]}.")
