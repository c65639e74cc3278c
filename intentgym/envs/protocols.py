"""The contracts of tasks, users and viewers, which the adapters and the benchmark rely on."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, Self, TypedDict, runtime_checkable

import numpy as np
from gymnasium import spaces
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

from intentgym.core import validation
from intentgym.core.pytrees import set_frozen_fields
from intentgym.estimators import Estimator

if sys.version_info >= (3, 13):
    from typing import TypeVar
else:  # for the default of a type variable. Gymnasium requires this package.
    from typing_extensions import TypeVar

Observation = dict[str, Array]
"""Named float32 arrays `[*shape, *batch]`."""
Info = dict[str, Array]
"""Named arrays `[*shape, *batch]`, which include the fields of `TaskInfo`."""
InfoT = TypeVar("InfoT", bound=Mapping[str, object], default=Info)


class TaskInfo(TypedDict):
    """The fields of every task's info, each `[*subjects, *batch]`. A task extends it to type its `TimeStep`.

    `subjects` is empty, unless the task has a separate intention toward each of several things, such as objects.
    """

    intent: Array
    """The integer index of the true intention."""
    intent_changed: Array
    """Whether this step changed `intent`."""
    sudden_change: Array
    """Whether the user abandoned the previous intention, as opposed to completing it."""


class TimeStep(NamedTuple, Generic[InfoT]):
    """The result of a reset or a step. `reward` and `terminated` have the batch's shape."""

    observation: Observation
    """Everything that an agent or an estimator may read."""
    reward: Array
    terminated: Array
    info: InfoT
    """The ground truth, for scoring."""


class Simulator[World, State](Protocol):
    """What `EnvironmentSpec.make_task` returns: two pure JAX functions over an immutable state.

    It is written for one episode, unless it subclasses `BatchedTask`. Its info then needs only `intent`, and its
    terminal states are made absorbing.
    """

    @property
    def world(self) -> World:
        """What the robot knows before an episode. Agents and estimators are built from this alone."""

    @property
    def observation_spaces(self) -> dict[str, spaces.Box]:
        """The observation's fields, in the order in which they are flattened. Vectors are on the first axis."""

    @property
    def action_space(self) -> spaces.Space[Any]:
        """A Discrete that starts at 0, or a one-dimensional Box."""

    def reset(self, key: Array) -> tuple[State, TimeStep[Any]]:
        """Start the episode that `key` determines."""

    def step(self, state: State, action: Array) -> tuple[State, TimeStep[Any]]:
        """Apply `action`, and return the next state and timestep."""


class Task[World, State](Simulator[World, State], Protocol):
    """What `make_task` returns: a `Simulator` that accepts trailing batch axes, with no time limit and no autoreset.

    Keys of shape `batch` start one episode each, and an action is `[*action_space.shape, *batch]`. A task is a pytree
    whose numbers are traced. A terminal state is absorbing and has reward 0.
    """

    @property
    def unwrapped(self) -> "Task[World, Any]":
        """The innermost task that accepts batch axes, without a belief, a transform or any other wrapper."""

    def unwrap_state(self, state: State) -> Any:
        """Return the part of `state` that the simulator itself returned."""


class BatchedTask[State]:
    """The base class of a simulator that fulfils the contract of `Task` itself, which is faster than `jax.vmap`."""

    supports_batch_axes: ClassVar[bool] = True

    @property
    def unwrapped(self) -> Self:
        return self

    def unwrap_state(self, state: State) -> Any:
        return state


class TaskWrapper:
    """The base class of a task that wraps another one, and delegates to it by default."""

    task: Task

    @property
    def world(self) -> Any:
        return self.task.world

    @property
    def observation_spaces(self) -> dict[str, spaces.Box]:
        return self.task.observation_spaces

    @property
    def action_space(self) -> spaces.Space[Any]:
        return self.task.action_space

    @property
    def unwrapped(self) -> Task:
        return self.task.unwrapped if isinstance(self.task, TaskWrapper) else self.task

    def unwrap_state(self, state: Any) -> Any:
        """Return the simulator's part of `state`. A wrapper that adds state overrides this."""
        return self.task.unwrap_state(state)


@runtime_checkable
class User[State](Protocol):
    """A simulated user with state. Both methods are pure JAX functions, written for one episode.

    A plug-in may list the names of the tasks that it is for in an attribute `envs`.
    """

    def init(self, key: Array) -> State:
        """Return the state at the start of an episode. A user who needs random numbers keeps `key` in it."""

    def act(self, state: State, observation: Observation) -> tuple[State, ArrayLike]:
        """Return the next state and the user's command.

        Each task documents its `observation`. It includes `last_command`, and `last_action`, which is what the robot
        did after that command.
        """


class Viewer(Protocol):
    """Draws one episode, on the host."""

    def record_step(self, observation: Mapping[str, NDArray[np.float32]], info: Mapping[str, Any], state: Any) -> None:
        """Record the next step. `state` is the simulator's state, without that of any wrapper."""

    def render_image(self) -> NDArray[np.uint8]:
        """Return an RGB image `[height, width, 3]` of the episode so far."""


@dataclass(frozen=True, kw_only=True)
class EnvironmentSpec:
    """How to build a task, with its users and estimators. Only `make_task` and `users` are required."""

    make_task: Callable[..., Simulator]
    """Takes a user object as `user`, and the task's options as further keyword arguments."""
    users: Mapping[str, Any]
    """The named users. A user is any pytree that `make_task` accepts, even a number."""
    default_user: str = ""
    """The user without a `user` option. By default, the first of `users`."""
    tuning_user: str = ""
    """The user for training and calibration. By default, the first of `users`."""
    benchmark_users: tuple[str, ...] = ()
    """The users of a default benchmark. By default, all of `users`."""
    user_type: type | None = None
    """The class of the users. If it is set, a plug-in user must be an instance of it, or a `User`."""
    load_user: Callable[[str | Path], Any] | None = None
    """Returns the user that a model file describes."""
    estimators: Mapping[str, Callable[[Any], Estimator]] = field(default_factory=dict)
    """The named estimators. Each factory takes the task's `world`."""
    default_estimator: str | None = None
    """By default, the first of `estimators`. Without any, the observation has no belief."""
    intention_count: int | None = None
    """The `n` that a plug-in estimator must have. None takes it from the default estimator."""
    adapt_estimator: Callable[[Any, Any], Estimator] | None = None
    """Takes `world` and a caller's estimator, and returns an estimator of the observation.

    It gives a bare filter the task's user model. Without it, a bare filter is an error.
    """
    oracle_estimator: Callable[[Any], Estimator] | None = None
    """Builds the estimator named `oracle`. It alone takes the whole task, and so knows the user."""
    make_viewer: Callable[[Any], Viewer] | None = None
    """Takes `world`. Every `render_mode` requires it."""
    render_fps: int = 10
    robot_frame: Callable[[Any], Any] | None = None
    """Takes `world`, and returns the `TaskTransform` for `frame="robot"`."""
    binary_fields: tuple[str, ...] = ()
    """The observation's fields, in any frame, that are exactly 0 or 1. `rl.export` detects normalisation by them."""
    shaping: Callable[[TimeStep[Any], TimeStep[Any]], Array] | None = None
    """Returns what `shaped=True` adds to the reward, from the timesteps before and after an action."""

    def __post_init__(self) -> None:
        if not callable(self.make_task):
            raise ValueError(f"make_task must be a function that takes `user`, got {self.make_task!r}.")
        if not _is_keyed_by_name(self.users) or not self.users:
            raise ValueError(f"users must map at least one name to a user, got {self.users!r}.")
        if not _is_keyed_by_name(self.estimators) or not all(map(callable, self.estimators.values())):
            raise ValueError(f"estimators must map names to functions of the task's world, got {self.estimators!r}.")
        first_user = next(iter(self.users))
        set_frozen_fields(
            self,
            default_user=self.default_user or first_user,
            tuning_user=self.tuning_user or first_user,
            benchmark_users=tuple(self.benchmark_users or self.users),
            default_estimator=self.default_estimator or next(iter(self.estimators), None),
        )
        validation.validate_choice("default_user", self.default_user, self.users)
        validation.validate_choice("tuning_user", self.tuning_user, self.users)
        for name in self.benchmark_users:
            validation.validate_choice("benchmark user", name, self.users)
        if self.default_estimator is not None:
            validation.validate_choice("default_estimator", self.default_estimator, self.estimators)
        validation.validate_integer("render_fps", self.render_fps, 1)

    @property
    def estimator_names(self) -> dict[str, None]:
        """The valid names of estimators, including `oracle` if there is one."""
        return dict.fromkeys([*self.estimators, "oracle"] if self.oracle_estimator else self.estimators)

    def require_component(self, field_name: str, feature: str) -> Callable[..., Any]:
        """Return the optional function in `field_name`, or raise a ValueError which says that `feature` needs it."""
        if (component := getattr(self, field_name)) is None:
            raise ValueError(f"{feature} requires {field_name}, which the task's EnvironmentSpec does not have.")
        return component


def _is_keyed_by_name(value: object) -> bool:
    return isinstance(value, Mapping) and all(isinstance(key, str) for key in value)
