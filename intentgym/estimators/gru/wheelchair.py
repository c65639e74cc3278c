"""`gru` on the wheelchair: a small cell for each goal, and a larger cell for the user."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from intentgym.core import batch_axes, fastmath, geometry, validation
from intentgym.core.pytrees import pytree, set_frozen_fields
from intentgym.core.runtime.fusion import prevent_fusion
from intentgym.estimators.gru import gru_estimator, layers
from intentgym.estimators.gru.gru_estimator import GRUEstimator, PosteriorState
from intentgym.estimators.protocols import Estimate
from intentgym.estimators.switch_input import press_model

_GOAL_INPUTS, _PRESS_INPUTS = 11, 8
_GOAL_UNITS, _DRIVER_UNITS, _CONTEXT_UNITS = 12, 24, 24
_CONES_DEG = 7, 12, 22
_MAX_DISTANCE_M, _MAX_STEP_M = 8.0, 1.0


class GoalGRUState(NamedTuple):
    posterior: PosteriorState
    goals: Array
    """`[units, n]`"""
    driver: Array
    position_m: Array
    press: Array
    """One-hot, or zeros before the first."""


@pytree
class GoalGRU(GRUEstimator):
    """Infers a switch user's goal from the `pose` and the one-hot `press` made there.

    All goals share the weights and interact only through sums, so one model serves any number of them, in any order.
    `gym.make` gives it the task's goals. Elsewhere, call `with_goals`.
    """

    goals_m: Any = None
    reach_m: Any = 0.35
    task: ClassVar[str] = "wheelchair"
    window: ClassVar[int] = 3
    weight_shapes: ClassVar[layers.WeightShapes] = {
        **layers.get_gru_shapes("driver", _GOAL_INPUTS + _GOAL_UNITS + _PRESS_INPUTS, _DRIVER_UNITS),
        **layers.get_dense_shapes("context", _DRIVER_UNITS + _PRESS_INPUTS, _CONTEXT_UNITS),
        **layers.get_dense_shapes("shared", _CONTEXT_UNITS, 3 * _GOAL_UNITS),
        **layers.get_gru_shapes("goal", _GOAL_INPUTS, _GOAL_UNITS),
        **layers.get_dense_shapes("output", _GOAL_UNITS + _GOAL_INPUTS, gru_estimator.N_OUTPUTS),
    }
    memory_steps: ClassVar[dict[str, float]] = {"driver": 200, "goal": 8}
    header_fields: ClassVar[tuple[str, ...]] = "threshold", "goals_m", "reach_m"

    def __post_init__(self) -> None:
        super().__post_init__()
        set_frozen_fields(self, reach_m=validation.validate_number("reach_m", self.reach_m, 0, 1e4))
        if self.goals_m is not None:
            set_frozen_fields(self, goals_m=press_model.SwitchModel(self.goals_m).goals_m)

    def with_goals(self, goals_m: Any, reach_m: Any = None) -> Self:
        """Return the same model for the goals `[2, n]`."""
        return dataclasses.replace(self, goals_m=goals_m, reach_m=self.reach_m if reach_m is None else reach_m)

    @property
    def n(self) -> int:
        if self.goals_m is None:
            raise ValueError("The model has no goals yet. Call with_goals(goals_m), or pass it to gym.make.")
        return self.goals_m.shape[1]

    def init(self) -> GoalGRUState:
        shapes = (_GOAL_UNITS, self.n), _DRIVER_UNITS, 2, len(press_model.Button)
        return GoalGRUState(self._init_posterior(self.n), *(jnp.zeros(shape, jnp.float32) for shape in shapes))

    validate_evidence = staticmethod(press_model.validate_evidence)

    def update(self, state: GoalGRUState, evidence: Mapping[str, Array]) -> tuple[GoalGRUState, Estimate]:
        self.validate_evidence(evidence)
        pose, press = (jnp.asarray(evidence[name], jnp.float32) for name in ("pose", "press"))
        weights, belief = self.weights, state.posterior.belief
        goal_inputs, press_inputs = (
            prevent_fusion(self._compute_goal_inputs(pose, press, belief)),
            _compute_press_inputs(state, pose, press),
        )

        # The agreement of the presses with the probable goals indicates the user's traits.
        pooled = [
            batch_axes.sum_first_axis(jnp.swapaxes(values * belief, 0, 1)) for values in (goal_inputs, state.goals)
        ]
        driver = layers.apply_gru(weights, "driver", state.driver, jnp.concatenate([*pooled, press_inputs]))
        context = jnp.tanh(layers.apply_dense(weights, "context", jnp.concatenate([driver, press_inputs])))
        goals = layers.apply_gru(
            weights, "goal", state.goals, goal_inputs, layers.apply_dense(weights, "shared", context)[:, None]
        )

        outputs = layers.apply_dense(weights, "output", jnp.concatenate([goals, goal_inputs]))
        posterior, estimate = self._update_posterior(state.posterior, outputs)
        return GoalGRUState(posterior, goals, driver, pose[:2], press), estimate

    def _compute_goal_inputs(self, pose: Array, press: Array, belief: Array) -> Array:
        offsets_m = press_model.compute_goal_offsets(self.goals_m, pose)
        bearing_rad, distance_m = prevent_fusion((geometry.compute_bearing_rad(*offsets_m), geometry.hypot(*offsets_m)))
        # A few degrees decide a press. With soft sectors as inputs, the small cell need not learn sharp edges.
        sectors = [press_model.compute_button_probabilities(bearing_rad, math.radians(cone), 0) for cone in _CONES_DEG]
        likelihoods = prevent_fusion([press_model.select_press_probability(press, sector) for sector in sectors])
        left, _, right = sectors[1]
        return jnp.stack(
            [
                *(2 * likelihood - 1 for likelihood in likelihoods),
                fastmath.approximate_log(likelihoods[1] + 0.01) / 2 + 1,
                left,
                right,
                jnp.abs(bearing_rad) / math.pi,
                jnp.minimum(distance_m, _MAX_DISTANCE_M) / 2 - 1.5,
                jnp.exp(-distance_m),
                4.0 * (distance_m <= self.reach_m),
                gru_estimator.encode_belief(belief),
            ],
            dtype=jnp.float32,
        )


def _compute_press_inputs(state: GoalGRUState, pose: Array, press: Array) -> Array:
    has_previous_press, repeated = (
        batch_axes.sum_first_axis(state.press),
        batch_axes.sum_first_axis(state.press * press),
    )
    driven_m = has_previous_press * jnp.minimum(geometry.hypot(*(pose[:2] - state.position_m)), _MAX_STEP_M)
    return jnp.stack([*press, *state.press, repeated, 2 * driven_m])
