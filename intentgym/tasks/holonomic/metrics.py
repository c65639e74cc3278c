"""The holonomic robot's metrics."""

import dataclasses
import re
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from intentgym.benchmarks.metrics import (
    AuxiliaryRollout,
    MedianMetric,
    MetricSet,
    MetricTable,
    RatioMetric,
    accumulators,
    definitions,
)
from intentgym.benchmarks.metrics.metric_set import Columns
from intentgym.core import geometry
from intentgym.envs import TimeStep
from intentgym.estimators.holonomic.robot_model import MAX_FORCE_N, STEP_S
from intentgym.tasks.holonomic import ROOM, WALL

TIMEOUT_COST = 20.0
_RELEASE_TIME_S, _DRIFT_DURATION_S = 4.0, 30.0
_OPPOSITION_THRESHOLD_N = 3.0
_TIME_LIMIT_S = STEP_S * max(WALL.max_episode_steps, ROOM.max_episode_steps)
_DETECTION_WINDOW_S, _MAX_DELAY_S = 2.0, 5.0


def _convert_to_steps(seconds: float) -> int:
    return round(seconds / STEP_S)


def _is_face_sensed(timestep: TimeStep) -> Array:
    return timestep.observation["flat"] > 0


def _compute_driving_increments(previous_timestep: TimeStep, timestep: TimeStep) -> accumulators.StepIncrements:
    info = timestep.info
    human_n, machine_n = info["human_force_n"], MAX_FORCE_N * timestep.observation["machine_stick"]
    magnitude_n = geometry.hypot(*human_n)
    is_pushing = magnitude_n > _OPPOSITION_THRESHOLD_N
    increments = {
        "collisions": info["contact"],
        "squared_error": info["velocity_error_m_s"] ** 2,
        "human_force_n": magnitude_n,
        "opposed_steps": is_pushing & (geometry.dot(machine_n, human_n) < -_OPPOSITION_THRESHOLD_N * magnitude_n),
    }
    is_corner_sensed = (previous_timestep.observation["sensed"] > 0) & ~_is_face_sensed(previous_timestep)
    corner_increments = {"corner_steps": is_corner_sensed}
    if "belief" in previous_timestep.observation:
        corner_increments["corner_accuracy"] = accumulators.score_true_intent(previous_timestep)[1]
    return increments | accumulators.sum_scored_increments(is_corner_sensed, corner_increments, previous_timestep)


class DriftState(NamedTuple):
    step_count: Array
    release_position_m: Array
    max_distance_m: Array


@dataclasses.dataclass(frozen=True)
class DriftAccumulator:
    """Measures the robot's maximum distance from its position at the time when the user releases the joystick."""

    def init(self, initial_timestep: TimeStep) -> DriftState:
        reward = initial_timestep.reward
        position_m = initial_timestep.info["position_m"]
        return DriftState(jnp.zeros(reward.shape, jnp.int32), position_m, jnp.zeros_like(reward))

    def measure_step(
        self, state: DriftState, previous_timestep: TimeStep, timestep: TimeStep
    ) -> tuple[DriftState, accumulators.StepIncrements]:
        position_m, is_held = timestep.info["position_m"], state.step_count < _convert_to_steps(_RELEASE_TIME_S)
        release_position_m = jnp.where(is_held, position_m, state.release_position_m)
        max_distance_m = jnp.maximum(state.max_distance_m, geometry.hypot(*(position_m - release_position_m)))
        increments = {"drift_m": max_distance_m - state.max_distance_m}
        return DriftState(state.step_count + 1, release_position_m, max_distance_m), increments


def _derive_columns(totals: Columns) -> Columns:
    columns = {
        "velocity_rmse": np.sqrt(totals["squared_error"] / totals["steps"], dtype=np.float32),
        "time_s": (totals["steps"] * STEP_S).astype(np.float32),
        "face_steps": totals["scored"],
    }
    if "delays" in totals:
        labels = np.array([f"{steps * STEP_S:.1f} " for steps in range(totals["delays"].shape[1])], object)
        columns["delays_s"] = np.array(["".join(labels.repeat(counts)).rstrip() for counts in totals["delays"]], object)
    return columns


def _is_random_agent(agent: str) -> bool:
    """Return whether `agent` is `random`, which an estimator or a sweep point may follow."""
    return re.match(r"random($|\s*\+| [\w.]+=)", agent) is not None


def _is_ranked_agent(agent: str) -> bool:
    return not _is_random_agent(agent)


_COST = RatioMetric("cost", "Cost", "return", "episodes", -1)
_DRIVING_METRICS = (
    _COST,
    definitions.REGRET,
    RatioMetric("collisions", "Collisions", "collisions", "episodes", decimals=2, is_count=True),
    RatioMetric("velocity_rmse", "Error m/s", "velocity_rmse", "episodes", decimals=3),
    RatioMetric("time_s", "Time s", "time_s", "episodes", limits=(0, _TIME_LIMIT_S)),
    definitions.FINISHED_PERCENT,
)
_OPPOSED = definitions.make_percentage_metric("opposed_percent", "Opposed %", "opposed_steps", "steps")
_AGENCY_METRICS = (
    RatioMetric("human_force_n", "Human's force N", "human_force_n", "steps"),
    _OPPOSED,
    MedianMetric("drift_m", "Median drift m", "drift_m", decimals=2),
)
_BELIEF_METRICS: tuple[definitions.SummaryMetric, ...] = (
    *definitions.make_belief_metrics("face_steps"),
    definitions.make_percentage_metric("corner_accuracy_percent", "At corners %", "corner_accuracy", "corner_steps"),
    MedianMetric(
        "delay_s", "Median delay s", "delays_s", "changes", length_column="recovered", censored_at=_MAX_DELAY_S
    ),
    definitions.RECOVERED_PERCENT,
    RatioMetric("flicker", "Flicker", "estimate_changes", "episodes", is_count=True),
)
ROOM_METRIC_SET = MetricSet(
    accumulators=(
        accumulators.EPISODE_ACCUMULATOR,
        accumulators.BeliefAccumulator(
            detection_steps=_convert_to_steps(_DETECTION_WINDOW_S),
            is_scored=_is_face_sensed,
            delay_bins=_convert_to_steps(_MAX_DELAY_S) + 1,
        ),
        accumulators.StatelessAccumulator(_compute_driving_increments),
    ),
    columns=(
        *("collisions", "velocity_rmse", "time_s", "human_force_n", "opposed_steps", "drift_m"),
        *("face_steps", "corner_steps", "corner_accuracy", "estimate_changes", "delays_s"),
    ),
    mean_denominators=definitions.make_belief_mean_denominators("face_steps")
    | {"corner_accuracy": "corner_steps", "human_force_n": "steps"},
    tables=(
        MetricTable("driving, for each episode", _DRIVING_METRICS, _is_ranked_agent),
        MetricTable("the user's effort and agency", _AGENCY_METRICS, _is_ranked_agent),
        MetricTable("belief", _BELIEF_METRICS, _is_ranked_agent),
        MetricTable("estimators under a random machine force", _BELIEF_METRICS, _is_random_agent),
        MetricTable("alarms", definitions.make_alarm_metrics("face_steps")),
    ),
    ranking_table=MetricTable("cost for each episode", (_COST,), _is_ranked_agent),
    intervention_metric=_OPPOSED,
    intervention_description="the machine's force opposed the user's",
    derive_columns=_derive_columns,
    timeout_cost=TIMEOUT_COST,
)
WALL_METRIC_SET = dataclasses.replace(
    ROOM_METRIC_SET,
    accumulators=(*ROOM_METRIC_SET.accumulators, DriftAccumulator()),
    auxiliary_rollouts={
        "drift_m": AuxiliaryRollout(
            {"let_go_s": _RELEASE_TIME_S}, _convert_to_steps(_RELEASE_TIME_S + _DRIFT_DURATION_S)
        )
    },
)
