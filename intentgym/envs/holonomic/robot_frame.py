"""Observations and actions in the robot's frame of travel, for learning."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array
from numpy.typing import NDArray

from intentgym.core import batch_axes, geometry
from intentgym.core.pytrees import pytree
from intentgym.core.runtime.fusion import prevent_fusion
from intentgym.envs import transforms
from intentgym.envs.holonomic.world import HolonomicWorld
from intentgym.envs.protocols import Observation, TimeStep
from intentgym.estimators import Intention
from intentgym.estimators.holonomic import robot_model

NEAREST_OBJECT_COUNT = 4
_FORCE_GAINS, _VELOCITY_GAINS = np.array([0.7, 0.35, 0.12, 0.04], np.float32), np.array([1, 0.3, 0.08], np.float32)
_FORCE_UNIT_N, _SPEED_UNIT_M_S, _PROXIMITY_SCALE_M = 15.0, 0.5, 0.5
_MEAN_PRIOR_STEPS = 10


class TravelFrameState(NamedTuple):
    """Vectors are in the world's frame."""

    forces: Array
    """`[2, gains, *batch]`: the human's force after each low-pass filter."""
    velocities: Array
    episode_means: Array
    step_count: Array
    heading: Array


@pytree
class TravelFrameTransform:
    """A frame whose x axis is the user's recent direction of travel, since the robot has no front.

    `push` is the human's force, recovered from the change in velocity under averaging. It and `velocity` are
    low-pass filtered at several rates. `habits` are the episode's mean speed, force and tremor. The other fields
    describe the `NEAREST_OBJECT_COUNT` nearest objects, in order of distance.
    """

    world: HolonomicWorld

    def __post_init__(self) -> None:
        if rule := self.world.custom_rule:
            raise ValueError(
                f"frame='robot' cannot recover the user's force under arbitration={rule!r}. Use frame='world'."
            )

    def observation_spaces(self, task_spaces: transforms.ObservationSpaces) -> dict[str, spaces.Box]:
        n = min(NEAREST_OBJECT_COUNT, self.world.n_objects)
        shapes = {"velocity": (2, len(_VELOCITY_GAINS)), "push": (2, len(_FORCE_GAINS)), "machine_stick": (2,)}
        shapes |= {"human_stick": (2,), "habits": (3,), "nearness": (2, n), "direction": (4, n)}
        fields = transforms.make_box_spaces(**shapes)
        fields |= transforms.make_unit_spaces(flat=(n,), belief=(len(Intention), n))
        optional = {"human_stick", "belief"}
        return {name: space for name, space in fields.items() if name in task_spaces or name not in optional}

    def action_space(self, task_space: spaces.Space[Any]) -> spaces.Space[Any]:
        return task_space

    def init(self, key: Array) -> TravelFrameState:
        shapes = (2, len(_FORCE_GAINS)), (2, len(_VELOCITY_GAINS)), (3,), (), (2,)
        return TravelFrameState(*(jnp.zeros(shape + key.shape, jnp.float32) for shape in shapes))

    def transform_observation(
        self, transform_state: TravelFrameState, observation: Observation
    ) -> tuple[TravelFrameState, Observation]:
        state = prevent_fusion(_update_state(transform_state, observation))

        def rotate_vectors(vectors: Array) -> Array:
            return jnp.stack(geometry.rotate_into_frame(*vectors, *state.heading))

        nearest = _gather_nearest_objects(observation, self.world.range_m)
        proximity = jnp.exp(-nearest["distance"] / _PROXIMITY_SCALE_M) * nearest["sensed"]
        direction = rotate_vectors(nearest["direction"])
        fields: Observation = {
            name: rotate_vectors(observation[name]) for name in ("machine_stick", "human_stick") if name in observation
        }
        fields |= {name: nearest[name] for name in ("flat", "belief") if name in nearest}
        fields |= {
            "velocity": rotate_vectors(state.velocities),
            "push": rotate_vectors(state.forces),
            "habits": state.episode_means,
            "nearness": jnp.stack([2 * proximity, nearest["sensed"] - nearest["distance"] / self.world.range_m]),
            "direction": jnp.concatenate([direction, 2 * proximity * direction]),
        }
        bound = transforms.OBSERVATION_BOUND
        return state, {name: jnp.clip(values, -bound, bound) for name, values in fields.items()}

    def act(
        self, transform_state: TravelFrameState, observation: Observation, action: Array
    ) -> tuple[TravelFrameState, Array]:
        action, heading = geometry.clip_norm(action, 1.0), transform_state.heading
        return transform_state, action[0] * heading + action[1] * geometry.rotate_left_90(heading)

    def invert_action(self, transform_state: TravelFrameState, observation: Observation, action: Array) -> Array:
        return jnp.stack(geometry.rotate_into_frame(*action, *transform_state.heading))


def _apply_low_pass(filtered: Array, gains: NDArray[np.float32], value: Array) -> Array:
    return prevent_fusion(filtered + batch_axes.append_batch_axes(gains, value[0]) * (value[:, None] - filtered))


def _update_state(state: TravelFrameState, observation: Observation) -> TravelFrameState:
    velocity, previous_velocity = observation["velocity"], state.velocities[:, 0] * _SPEED_UNIT_M_S
    force = robot_model.compute_human_force_n(previous_velocity, velocity, observation["machine_stick"]) / _FORCE_UNIT_N
    # A contact appears as a force far beyond the joystick's limit.
    forces = _apply_low_pass(state.forces, _FORCE_GAINS, prevent_fusion(geometry.clip_norm(force, 4.0)))
    velocities = _apply_low_pass(state.velocities, _VELOCITY_GAINS, velocity / _SPEED_UNIT_M_S)
    vectors = velocities[:, 0], forces[:, 2], forces[:, 1] - forces[:, 2]
    magnitudes, step_count = jnp.stack([geometry.hypot(*vector) for vector in vectors]), state.step_count + 1
    default_course = batch_axes.append_batch_axes(np.array([1e-6, 0], np.float32), step_count)
    course = prevent_fusion(forces[:, 2] + velocities[:, 0] + default_course)
    heading = course / jnp.maximum(geometry.hypot(*course), 1e-12)
    means = state.episode_means + (magnitudes - state.episode_means) / (step_count + _MEAN_PRIOR_STEPS)
    return TravelFrameState(forces, velocities, means, step_count, heading)


def _gather_nearest_objects(observation: Observation, range_m: float) -> Observation:
    """Return the per-object fields of the nearest sensed objects, padded with zeros."""
    sensed = observation["sensed"]
    masks = batch_axes.find_smallest_masks(
        jnp.where(sensed > 0, observation["distance"], 2 * range_m), min(NEAREST_OBJECT_COUNT, len(sensed))
    )
    masks = [prevent_fusion(mask * sensed) for mask in masks]

    def gather_field(field: Array) -> Array:
        if field.ndim > sensed.ndim:
            return jnp.stack(list(map(gather_field, field)))
        return jnp.stack([batch_axes.sum_first_axis(mask * field) for mask in masks])

    names = "sensed", "distance", "direction", "flat", "belief"
    return {name: gather_field(observation[name]) for name in names if name in observation}


def compute_progress_reward(reward_per_m: float, previous_timestep: TimeStep, timestep: TimeStep) -> Array:
    """Return a reward for each metre along the route. It offsets the cost of travel, which discounting would defer."""
    desired_velocity = previous_timestep.info["wanted_velocity"]
    displacement_m = timestep.info["position_m"] - previous_timestep.info["position_m"]
    speed_m_s = jnp.maximum(geometry.hypot(*desired_velocity), 1e-6)
    return reward_per_m * geometry.dot(displacement_m, desired_velocity) / speed_m_s
