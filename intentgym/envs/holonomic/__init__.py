"""The holonomic robot under force control."""

import dataclasses
from functools import partial

from jax import Array

from intentgym.envs.holonomic import estimator_factory, robot_frame, scenes, task, users
from intentgym.envs.holonomic.arbitration import ArbitrationFunction, WeightedBlend
from intentgym.envs.holonomic.room import Room
from intentgym.envs.holonomic.scenes import Scene, Waypoint
from intentgym.envs.holonomic.task import HolonomicTask
from intentgym.envs.holonomic.users import JoystickUser
from intentgym.envs.holonomic.viewer import HolonomicViewer
from intentgym.envs.holonomic.world import HolonomicWorld
from intentgym.envs.protocols import EnvironmentSpec, TimeStep
from intentgym.estimators.holonomic import robot_model

__all__ = [
    "ROOM_ENVIRONMENT_SPEC",
    "WALL_ENVIRONMENT_SPEC",
    "ArbitrationFunction",
    "HolonomicTask",
    "HolonomicWorld",
    "JoystickUser",
    "Scene",
    "Waypoint",
    "WeightedBlend",
]


# Functions, not partials: a task holds its shaping in a static field, and must equal its pickled copy.
def _compute_wall_shaping(previous_timestep: TimeStep, timestep: TimeStep) -> Array:
    return robot_frame.compute_progress_reward(0.8, previous_timestep, timestep)


def _compute_room_shaping(previous_timestep: TimeStep, timestep: TimeStep) -> Array:
    return robot_frame.compute_progress_reward(1.1, previous_timestep, timestep)


WALL_ENVIRONMENT_SPEC = EnvironmentSpec(
    make_task=partial(task.make_holonomic_task, scenes.make_wall_scene),
    users=users.USERS,
    default_user="typical",
    tuning_user="population",
    user_type=JoystickUser,
    benchmark_users=tuple(users.BENCHMARK_USERS),
    estimators=estimator_factory.ESTIMATOR_FACTORIES,
    default_estimator="dbn",
    intention_count=len(robot_model.Intention),
    adapt_estimator=estimator_factory.adapt_estimator,
    make_viewer=HolonomicViewer,
    render_fps=round(1 / robot_model.STEP_S),
    robot_frame=robot_frame.TravelFrameTransform,
    binary_fields=("sensed", "flat"),
    shaping=_compute_wall_shaping,
)
ROOM_ENVIRONMENT_SPEC = dataclasses.replace(
    WALL_ENVIRONMENT_SPEC, make_task=partial(task.make_holonomic_task, Room), shaping=_compute_room_shaping
)
