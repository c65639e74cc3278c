"""The registry of tasks. It imports no JAX, so listing the tasks is fast."""

import dataclasses
import functools
import pkgutil
import re
from importlib import metadata

import gymnasium

ENTRY_POINT_GROUP = "intentgym.tasks"
_NAME_PATTERN = re.compile(r"[A-Za-z][\w-]*")
_TASKS: dict[str, "TaskSpec"] = {}
_BUILTIN_NAMES: list[str] = []


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class TaskSpec:
    """Everything that belongs to one task.

    Each component is an object, or a `"module:object"` reference that is imported on first use. A command that needs
    a component which is None stops with an error that names it.
    """

    name: str
    """The name for `--env` and in result files."""
    gym_id: str
    """The id for `gym.make` and `gym.make_vec`."""
    max_episode_steps: int
    environment: object
    """An `envs.EnvironmentSpec`: how to build the task, with its users and estimators."""
    agents: object = None
    """An `agents.AgentCatalog`."""
    benchmark: object = None
    """A `benchmarks.BenchmarkSpec`, for `intentgym bench`."""
    training: object = None
    """A `benchmarks.training.TrainingSpec`, for `intentgym train`."""
    play: object = None
    """A `play.PlaySpec`, for `intentgym play`."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not _NAME_PATTERN.fullmatch(self.name):
            raise ValueError(f"name must be a letter followed by letters, digits, '_' or '-', got {self.name!r}.")
        if type(self.max_episode_steps) is not int or not 1 <= self.max_episode_steps < 2**31:
            raise ValueError(
                f"max_episode_steps must be an integer from 1 to 2**31 - 1, got {self.max_episode_steps!r}."
            )

    def load_component[Component](self, field_name: str, expected_type: type[Component]) -> Component:
        """Return the component in the field `field_name`, imported if it is a reference."""
        component = getattr(self, field_name)
        if component is None:
            raise ValueError(
                f"The task {self.name!r} has no {field_name} component. "
                f"Pass {field_name}={expected_type.__name__}(...) to its TaskSpec."
            )
        if isinstance(component, str):
            try:
                component = pkgutil.resolve_name(component)
            except (ImportError, AttributeError) as error:
                raise ValueError(
                    f"Cannot load {field_name}={component!r} of the task {self.name!r}: {error}"
                ) from error
        if not isinstance(component, expected_type):
            raise ValueError(
                f"{field_name} of the task {self.name!r} must be of type {expected_type.__name__}, "
                f"got {type(component).__name__}."
            )
        return component


def register_task(spec: TaskSpec, *, replace: bool = False) -> TaskSpec:
    """Make `spec` available under its name and its Gymnasium id, and return it.

    A name or id that another task has is an error. `replace=True` replaces a task of the same name that is not built
    in, as rerunning a notebook cell requires.
    """
    if not isinstance(spec, TaskSpec):
        raise ValueError(f"Expected a TaskSpec, got {spec!r}.")
    previous = _TASKS.get(spec.name)
    if previous is spec:
        return spec
    if previous and (not replace or is_builtin(spec.name)):
        advice = "" if is_builtin(spec.name) else ", or pass replace=True to register_task"
        raise ValueError(f"A task named {spec.name!r} is already registered. Choose another name{advice}.")
    if spec.gym_id in gymnasium.registry and not (previous and previous.gym_id == spec.gym_id):
        raise ValueError(f"gym_id {spec.gym_id!r} of the task {spec.name!r} is already registered in Gymnasium.")
    if previous:
        gymnasium.registry.pop(previous.gym_id, None)
    gymnasium.register(
        spec.gym_id,
        entry_point="intentgym.envs.adapters.single_env:TaskEnv",
        vector_entry_point="intentgym.envs.adapters.vector_env:TaskVectorEnv",
        max_episode_steps=spec.max_episode_steps,
        # The environments validate their own input and call order, and each wrapper slows every step.
        order_enforce=False,
        disable_env_checker=True,
        kwargs={"env": spec.name},
    )
    _TASKS[spec.name] = spec
    return spec


def register_builtin_task(spec: TaskSpec) -> None:
    _BUILTIN_NAMES.append(register_task(spec).name)


def is_builtin(name: str) -> bool:
    """Return whether the package's version determines the task's code. Any other task is a plug-in."""
    return name in _BUILTIN_NAMES


def list_builtin_tasks() -> list[str]:
    return list(_BUILTIN_NAMES)


def list_tasks() -> list[str]:
    """Return the names of the built-in, registered and installed tasks, without importing any."""
    return list(dict.fromkeys([*_TASKS, *_find_entry_points().names]))


def get_task(task: str | TaskSpec) -> TaskSpec:
    """Return the spec for a name, a Gymnasium id or a `module:object` reference, and register it if necessary."""
    if isinstance(task, TaskSpec):
        return register_task(task)
    if isinstance(task, str):
        for spec in _TASKS.values():
            if task in (spec.name, spec.gym_id):
                return spec
        if ":" in task:
            return _load_task(task)
        references = sorted({entry_point.value for entry_point in _find_entry_points().select(name=task)})
        if len(references) > 1:
            raise ValueError(f"Several installed packages define the task {task!r}: {', '.join(references)}.")
        if references:
            if (spec := _load_task(references[0])).name != task:
                raise ValueError(
                    f"The entry point {task!r} refers to a task named {spec.name!r}. The names must match."
                )
            return spec
    raise ValueError(
        f"Unknown environment {task!r}. Choose from: {', '.join(list_tasks())}. "
        "For your own task, install it, call register_task, or name its TaskSpec as module:object."
    )


def _load_task(reference: str) -> TaskSpec:
    from intentgym.core import plugin_loading  # imports JAX

    if not isinstance(spec := plugin_loading.resolve_plugin(reference), TaskSpec):
        raise ValueError(f"{reference} must be a TaskSpec, got {spec!r}.")
    return register_task(spec)


@functools.cache
def _find_entry_points() -> metadata.EntryPoints:
    return metadata.entry_points(group=ENTRY_POINT_GROUP)
