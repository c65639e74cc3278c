"""The inputs of a trajectory model, which are samples and a goal layout, and its protocol."""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from intentgym.estimators.protocols import Estimate

MAX_GOALS = 1000
MAX_POSITION_SPANS, MAX_COMMAND, MAX_TIME_STEP_S = 1e6, 1e15, 1e9
"""Positions (in spans), commands and time steps are clipped to these, so that no square overflows float32."""


class TrajectorySample(NamedTuple):
    """One row of a log. NaN marks a missing value. Lengths are in the frame of its `GoalLayout`."""

    is_run_start: Any
    """1 at the start of a run, else 0."""
    dt: Any
    x: Any
    y: Any
    ux: Any
    uy: Any
    theta: Any
    button: Any


class GoalLayout(NamedTuple):
    """The goals in `n` slots, in a frame whose unit is their span: the median distance between two goals."""

    goals: Any
    """`[2, n]`"""
    active: Any
    spacing: Any
    """The median distance from a goal to its nearest neighbour."""


class FrameChange(NamedTuple):
    """The map `position * scale + shift` from one `GoalLayout`'s frame to the next.

    A `scale` of 0 discards the stored positions: each becomes (`shift_x`, `shift_y`), the current position.
    """

    scale: Array
    shift_x: Array
    shift_y: Array

    def transform(self, x: Array, y: Array) -> tuple[Array, Array]:
        return x * self.scale + self.shift_x, y * self.scale + self.shift_y


def compute_span_and_spacing(goals: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the span and the spacing of `goals` `[2, ..., n]`. Both are 1 if all goals coincide."""
    distances = np.hypot(*(goals[..., None] - goals[..., None, :]))
    distances[distances == 0] = np.inf
    return _compute_finite_median(distances.reshape(*distances.shape[:-2], -1)), _compute_finite_median(
        distances.min(-1)
    )


def _compute_finite_median(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the median of the finite values on the last axis, or 1. `np.nanmedian` would loop in Python."""
    count = np.isfinite(values).sum(-1, keepdims=True)
    middle = np.take_along_axis(np.sort(values), np.concatenate([(count - 1) // 2, count // 2], -1), -1)
    return np.where(count[..., 0], middle.mean(-1), 1)


def redistribute_weights(weights: Array, prior: Array, is_retained: Array) -> Array:
    """Give each new goal its `prior` weight. The goals in the mask `is_retained` keep their proportions."""
    retained = jnp.where(is_retained, weights, 0)
    return jnp.where(
        is_retained, retained / jnp.maximum(retained.sum(), 1e-30) * jnp.where(is_retained, prior, 0).sum(), prior
    )


class TrajectoryModel(Protocol):
    """An update in three stages. A log runs each stage over many rows at once, and a tracker runs all on one."""

    def init_feature_state(self) -> Any:
        """Return the state of `extract_features` before the first sample."""

    def extract_features(self, feature_state: Any, sample: TrajectorySample, /) -> tuple[Any, Any]:
        """Return the next state, and the features of `sample` that do not depend on the goals."""

    def compute_likelihood_terms(self, features: Any, layout: GoalLayout, /) -> Any:
        """Return the filter's terms for each goal. This is stateless, and accepts batch axes."""

    def init(self, active: Array, /) -> Any:
        """Return the filter's state at the start of a run. Its `weights` are the posterior over hypotheses."""

    def update_filter(self, state: Any, terms: Any, /) -> tuple[Any, Estimate]:
        """Apply one row's `terms` to the filter's state."""

    def update_active_goals(self, state: Any, previous_active: Array, active: Array, /) -> Any:
        """Return the state after goals were added or removed."""

    def change_frame(self, feature_state: Any, state: Any, change: FrameChange, /) -> tuple[Any, Any]:
        """Convert the lengths that both states store to the frame of a new `GoalLayout`."""

    def predict_weights(self, state: Any, weights: Array, terms: Any, /) -> Array:
        """Apply the transition of `update_filter`, as a linear function of `weights`."""

    def compute_belief(self, weights: Array, active: Array, /) -> Array:
        """Return the probability of each goal."""
