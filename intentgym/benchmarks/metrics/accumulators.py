"""Per-step measurements, which the compiled rollout sums over each episode."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

from intentgym.core import batch_axes
from intentgym.envs import TimeStep

_TIE_RATIO = 0.9999
"""A probability of at least this fraction of the highest is tied with it."""

type AccumulatorState = Any
"""A pytree of arrays with trailing batch axes. Each accumulator chooses its structure."""
StepIncrements = dict[str, Array]
"""By name: one number for each episode, `[*batch]`, or a histogram `[bins, *batch]`."""


class MetricAccumulator(Protocol):
    """Computes the increments of each step. It is a static argument of the rollout, so it must be hashable."""

    def init(self, initial_timestep: TimeStep) -> AccumulatorState:
        """Return the state at the start of an episode."""

    def measure_step(
        self, state: AccumulatorState, previous_timestep: TimeStep, timestep: TimeStep
    ) -> tuple[AccumulatorState, StepIncrements]:
        """Return the next state and the increments. The agent acted on `previous_timestep`, and `timestep` followed."""


@dataclass(frozen=True)
class StatelessAccumulator:
    """An accumulator defined by a function of `(previous_timestep, timestep)` that supports batch axes."""

    compute_increments: Callable[[TimeStep, TimeStep], StepIncrements]

    def init(self, initial_timestep: TimeStep) -> None:
        return None

    def measure_step(self, state: None, previous_timestep: TimeStep, timestep: TimeStep) -> tuple[None, StepIncrements]:
        return None, self.compute_increments(previous_timestep, timestep)


def _compute_episode_increments(previous_timestep: TimeStep, timestep: TimeStep) -> StepIncrements:
    return {"finished": timestep.terminated, "steps": jnp.ones_like(timestep.terminated), "return": timestep.reward}


EPISODE_ACCUMULATOR = StatelessAccumulator(_compute_episode_increments)


def has_listed_intent(timestep: TimeStep) -> Array:
    """Return whether the true intention is one of those that the belief is over."""
    return timestep.info["intent"] >= 0


class BeliefAccumulatorState(NamedTuple):
    """The status of the latest change of intention. Each field is `[*subjects, *batch]`."""

    steps_since_change: Array
    is_sudden: Array
    is_undetected: Array
    is_recovering: Array
    """Whether the new intention has not yet been the belief's unique mode."""
    last_mode: Array
    """The latest unique mode of the belief, or -1."""


@dataclass(frozen=True)
class BeliefAccumulator:
    """Counts the changes of intention, and scores the belief and the alarms that the agent acted on, if any.

    If a task has several subjects, such as objects, each increment is the sum over those for which `is_scored` holds.
    """

    detection_steps: int = 3
    """The first alarm within this many steps of a change detects it. Every other alarm is false."""
    is_scored: Callable[[TimeStep], Array] = has_listed_intent
    delay_bins: int = 0
    """If positive, the increment `delays` is a histogram of the steps from each change until the belief recovers."""

    def init(self, initial_timestep: TimeStep) -> BeliefAccumulatorState:
        zero = jnp.zeros_like(initial_timestep.info["intent"])
        return BeliefAccumulatorState(zero, zero > 0, zero > 0, zero > 0, zero - 1)

    def measure_step(
        self, state: BeliefAccumulatorState, previous_timestep: TimeStep, timestep: TimeStep
    ) -> tuple[BeliefAccumulatorState, StepIncrements]:
        info, is_scored = previous_timestep.info, self.is_scored(previous_timestep)
        is_changed = info["intent_changed"]
        increments = {"scored": is_scored, "changes": is_changed, "sudden_changes": info["sudden_change"]}
        if "belief" not in previous_timestep.observation:
            return state, sum_scored_increments(is_scored, increments, previous_timestep)
        true_probability, accuracy = score_true_intent(previous_timestep)
        steps_since_change = jnp.where(is_changed, 0, state.steps_since_change + 1)
        is_sudden = jnp.where(is_changed, info["sudden_change"], state.is_sudden)
        is_undetected = is_scored & (is_changed | state.is_undetected)
        is_recovering = is_scored & (is_changed | state.is_recovering)
        is_detected = info["alarm"] & is_undetected & (steps_since_change < self.detection_steps)
        is_recovered = is_recovering & (accuracy == 1)
        mode = jnp.where(is_scored, _find_unique_mode(previous_timestep.observation["belief"], state.last_mode), -1)
        increments |= {
            # A probability too small for float32 counts as 126 bits.
            "log_loss_bits": -jnp.log2(jnp.maximum(true_probability, jnp.finfo(jnp.float32).tiny)),
            "intent_accuracy": accuracy,
            "detected": is_detected,
            "sudden_detected": is_detected & is_sudden,
            "false_alarms": info["alarm"] & ~is_detected,
            "recovered": is_recovered,
            "recovery_steps": is_recovering,
            "estimate_changes": (mode != state.last_mode) & (state.last_mode >= 0),
        }
        increments = sum_scored_increments(is_scored, increments, previous_timestep)
        if self.delay_bins:
            bins = batch_axes.append_batch_axes(jnp.arange(self.delay_bins), steps_since_change[0])
            delays = jnp.where(is_recovered, jnp.minimum(steps_since_change, self.delay_bins - 1), -1)
            increments["delays"] = batch_axes.sum_first_axis((delays[:, None] == bins).astype(jnp.int32))
        state = BeliefAccumulatorState(
            steps_since_change, is_sudden, is_undetected & ~is_detected, is_recovering & ~is_recovered, mode
        )
        return state, increments


def score_true_intent(timestep: TimeStep) -> tuple[Array, Array]:
    """Return the true intention's probability and the belief's accuracy, each `[*subjects, *batch]`.

    The accuracy is 1/k if the true intention is one of k tied modes, and otherwise 0, so their order does not matter.
    """
    belief = timestep.observation["belief"]
    probability, mode_mask = batch_axes.gather_per_batch(belief, timestep.info["intent"]), _compute_mode_mask(belief)
    is_mode = probability >= _TIE_RATIO * batch_axes.reduce_first_axis(jnp.maximum, belief)
    return probability, is_mode / batch_axes.sum_first_axis(mode_mask.astype(jnp.float32))


def sum_scored_increments(is_scored: Array, increments: Mapping[str, Array], timestep: TimeStep) -> StepIncrements:
    """Sum each increment `[*subjects, *batch]` over the subjects where `is_scored`, to `timestep.reward.shape`."""
    return {
        name: batch_axes.sum_first_axis(jnp.where(is_scored, increment, 0).reshape(-1, *timestep.reward.shape))
        for name, increment in increments.items()
    }


def _compute_mode_mask(belief: Array) -> Array:
    return belief >= _TIE_RATIO * batch_axes.reduce_first_axis(jnp.maximum, belief)


def _find_unique_mode(belief: Array, default: Array) -> Array:
    """Return the index of the most probable intention, or `default` if several are tied."""
    mode_mask = _compute_mode_mask(belief).astype(jnp.int32)
    index = batch_axes.sum_first_axis(mode_mask * batch_axes.append_batch_axes(jnp.arange(len(belief)), default))
    return jnp.where(batch_axes.sum_first_axis(mode_mask) == 1, index, default)
