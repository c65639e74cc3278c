"""Detectors that infer a change from the filter's posterior. Their alarms do not restart the filter."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from intentgym.core import batch_axes, validation
from intentgym.core.pytrees import pytree, set_frozen_fields, static
from intentgym.estimators.array_types import Scalar
from intentgym.estimators.detectors.protocols import Comparison, ThresholdDetector


@pytree
class ChangePosterior(ThresholdDetector):
    """The posterior probability that the transition changed the intention just before one of the last signals.

    It covers the last `window` signals since its previous alarm, so it reports each change once.
    """

    threshold: Scalar = 0.5
    window: int = static(default=1)
    used: np.int32 | Array | None = None
    """The effective window length, if `window` is padded. See `with_padded_window`."""
    threshold_range: ClassVar[tuple[float, float]] = 0, 1
    restarts: ClassVar[bool] = False
    per_intention: ClassVar[bool] = True

    def __post_init__(self) -> None:
        set_frozen_fields(self, window=validation.validate_integer("window", self.window, 1, 100))
        if self.used is not None and not validation.is_traced(self.used):
            set_frozen_fields(
                self, used=np.int32(validation.validate_integer("used", np.asarray(self.used)[()], 1, self.window))
            )
        super().__post_init__()

    def with_padded_window(self, window: int, max_window: int) -> "ChangePosterior":
        """Return a copy with another `window`, padded so that all windows up to `max_window` share one program."""
        return ChangePosterior(
            self.threshold, max_window, np.int32(validation.validate_integer("window", window, 1, max_window))
        )

    def init(self) -> tuple[Array, ...]:
        """Return, for each previous signal, the probability that the current intention started at that signal."""
        return (jnp.float32(0),) * (self.window - 1)

    def update(self, state: tuple[Array, ...], comparison: Comparison) -> tuple[tuple[Array, ...], Array, Array]:
        predicted, likelihood = comparison.predicted, comparison.likelihood
        tiny = jnp.finfo(predicted.dtype).tiny
        unchanged = predicted - comparison.inflow
        # `onsets[age][i]` is the predicted probability that the intention is `i` and started `age` signals ago.
        onsets = [comparison.inflow, *(unchanged * probability for probability in state or ())]
        if self.used is not None:
            onsets = [(age < self.used) * onset for age, onset in enumerate(onsets)]
        score = batch_axes.sum_first_axis(sum(onsets[1:], onsets[0]) * likelihood) / comparison.marginal_likelihood
        alarm = score > self.threshold
        return tuple(jnp.where(alarm, 0, onset / jnp.maximum(predicted, tiny)) for onset in onsets[:-1]), score, alarm


@pytree
class NewFavourite(ThresholdDetector):
    """Alarms when an intention's posterior exceeds `threshold`, if a different intention was the last to do so.

    It suits weakly informative signals, where a change is evident only after several. The state is the index of the
    last intention above the threshold, or -1. The score is the maximum posterior among the other intentions.
    """

    threshold: Scalar = 0.6
    threshold_range: ClassVar[tuple[float, float]] = 0.5, 1
    restarts: ClassVar[bool] = False

    def init(self) -> Array:
        return jnp.int32(-1)

    def update(self, leader_index: Array, comparison: Comparison) -> tuple[Array, Array, Array]:
        joint = comparison.predicted * comparison.likelihood
        index = batch_axes.append_batch_axes(jnp.arange(len(joint), dtype=jnp.int32), leader_index)
        other_posteriors = jnp.where(index == leader_index, 0, joint) / comparison.marginal_likelihood
        max_posterior = batch_axes.reduce_first_axis(jnp.maximum, other_posteriors)
        has_new_leader = max_posterior > self.threshold
        new_leader_index = batch_axes.sum_first_axis(index * (other_posteriors > self.threshold))
        next_leader_index = jnp.where(has_new_leader, new_leader_index, leader_index)
        score = jnp.where(leader_index < 0, 0, max_posterior)
        return next_leader_index, score, score > self.threshold
