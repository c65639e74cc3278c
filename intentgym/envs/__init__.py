"""Tasks as pure functions, and their Gymnasium adapters."""

from intentgym.envs.adapters.belief_wrapper import BeliefWrapper
from intentgym.envs.belief_task import with_belief
from intentgym.envs.factory import get_environment_spec, make_estimator, make_task, make_user
from intentgym.envs.protocols import (
    BatchedTask,
    EnvironmentSpec,
    Observation,
    Simulator,
    Task,
    TaskInfo,
    TimeStep,
    User,
    Viewer,
)

__all__ = [
    "BatchedTask",
    "BeliefWrapper",
    "EnvironmentSpec",
    "Observation",
    "Simulator",
    "Task",
    "TaskInfo",
    "TimeStep",
    "User",
    "Viewer",
    "get_environment_spec",
    "make_estimator",
    "make_task",
    "make_user",
    "with_belief",
]
