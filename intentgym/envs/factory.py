"""Builds tasks, users and estimators from their names."""

import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from intentgym.core import plugin_loading, task_registry, validation
from intentgym.core.plugin_loading import Plugin
from intentgym.core.task_registry import TaskSpec
from intentgym.envs.belief_task import with_belief
from intentgym.envs.protocols import EnvironmentSpec, Task
from intentgym.envs.stateful_user import is_stateful_user
from intentgym.envs.transforms import IdentityTransform, TaskTransform, TransformedTask
from intentgym.envs.unbatched_task import vectorize_task
from intentgym.estimators import Estimator, Filter, Windowed

DEFAULT_ESTIMATOR = "default"
"""Selects the task's default estimator, since None means no estimator."""
TRANSFORM_FACTORIES: dict[str, Callable[[EnvironmentSpec, Any], TaskTransform]] = {
    "world": lambda spec, world: IdentityTransform(),
    "robot": lambda spec, world: spec.require_component("robot_frame", "frame='robot'")(world),
}


def get_environment_spec(env: str | TaskSpec) -> EnvironmentSpec:
    """Return the `environment` component of a task. `env` is as for `make_task`."""
    return task_registry.get_task(env).load_component("environment", EnvironmentSpec)


def make_user(env: str | TaskSpec, name: str | Path | Plugin) -> Any:
    """Return the user for `name`: one of the task's users, a model file, or the plug-in `module:object`."""
    spec = get_environment_spec(env)
    if isinstance(name, Plugin) or (isinstance(name, str) and plugin_loading.is_plugin(name)):
        return _make_plugin_user(env, name)
    if isinstance(name, Path) or (name not in spec.users and (name.endswith(".json") or Path(name).is_file())):
        if spec.load_user is None:
            raise ValueError(
                f"Cannot use the model file {name} as a user: the task {task_registry.get_task(env).name!r} has no "
                "load_user in its EnvironmentSpec."
            )
        return spec.load_user(name)
    return validation.validate_choice("user", name, spec.users)


def make_task(
    env: str | TaskSpec,
    estimator: str | Estimator | None = DEFAULT_ESTIMATOR,
    *,
    frame: str | Callable[[Any], TaskTransform] = "world",
    shaped: bool = False,
    **options: Any,
) -> Task:
    """Return the pure task behind a Gymnasium environment. It takes the options of `gym.make`.

    `env` is a task's name, its Gymnasium id, its `TaskSpec`, or a `module:object` reference to that. `estimator` is a
    name, `module:object`, a `Filter` (which gets the task's user model), any estimator of the task's evidence, or None
    for the raw observation. `frame` is `world`, `robot`, or a function from the task's `world` to a `TaskTransform`.
    A `shaped` reward also rewards progress.
    """
    name, spec = task_registry.get_task(env).name, get_environment_spec(env)
    options = {"user": spec.default_user} | options
    _validate_options(name, spec, options)
    shaping = spec.require_component("shaping", "shaped=True") if validation.validate_bool("shaped", shaped) else None
    if isinstance(options["user"], str | Path):
        options["user"] = make_user(name, options["user"])
    elif inspect.isclass(options["user"]):
        options["user"] = _instantiate_user(options["user"].__name__, options["user"])
    task = vectorize_task(spec.make_task(**options))
    if isinstance(estimator, str) and estimator == DEFAULT_ESTIMATOR:
        estimator = spec.default_estimator
    if estimator is not None:
        if isinstance(estimator, str) and estimator == "oracle" and spec.oracle_estimator:
            task = with_belief(task, spec.oracle_estimator(task))
        else:
            task = with_belief(task, make_estimator(name, estimator, task.world))
    if frame == "world" and not shaped:
        return task
    if not callable(frame):
        frame = partial(validation.validate_choice("frame", frame, TRANSFORM_FACTORIES), spec)
    return TransformedTask(task, frame(task.world), shaping)


def make_estimator(env: str | TaskSpec, estimator: str | Plugin | Estimator, world: Any) -> Estimator:
    """Return an estimator of the task's observation for `world`, from a name, `module:object` or an estimator.

    `oracle` needs the user, so only `make_task` builds it.
    """
    name, spec = task_registry.get_task(env).name, get_environment_spec(env)
    if isinstance(estimator, Plugin) or (isinstance(estimator, str) and plugin_loading.is_plugin(estimator)):
        source = plugin_loading.instantiate_plugin(plugin_loading.resolve_plugin(estimator), world)
        source = plugin_loading.wrap_as_pytree(source)
        validation.validate_component("estimator", source, ("init", "update"), "a filter or an Observer")
    elif isinstance(estimator, str) or not callable(getattr(estimator, "update", None)):
        if not spec.estimator_names:
            raise ValueError(f"Unknown estimator {estimator!r}: the task {name!r} has no estimators.")
        validation.validate_choice("estimator", estimator, spec.estimator_names)
        return validation.validate_choice("estimator", estimator, spec.estimators)(world)
    else:
        source = estimator
    if spec.adapt_estimator:
        source = spec.adapt_estimator(world, source)
    elif isinstance(source, Filter | Windowed):
        raise ValueError(
            f"The estimator is a bare filter, and the task {name!r} has no user model for it. Pass "
            "estimators.Observer(log_likelihood, filter), or give the task's EnvironmentSpec an adapt_estimator."
        )
    validation.validate_component("estimator", source, ("init", "update", "n"), "a name, a filter or an Observer")
    expected = spec.intention_count
    if expected is None and spec.default_estimator:
        expected = spec.estimators[spec.default_estimator](world).n
    if expected is not None and expected != source.n:
        raise ValueError(f"The estimator is over {source.n} intentions, but the task has {expected}.")
    return source


def _validate_options(name: str, spec: EnvironmentSpec, options: dict[str, Any]) -> None:
    signature = inspect.signature(spec.make_task)
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values()):
        if "user" not in signature.parameters:
            raise ValueError(f"make_task of the task {name!r} must have a parameter `user`, got {signature}.")
        option_names = [*signature.parameters, "estimator", "frame", "shaped"]
        validation.validate_option_names(f"Environment {name!r}", options, option_names)
    for option, parameter in signature.parameters.items():
        if isinstance(parameter.default, bool) and isinstance(options.get(option), str):  # any such string is truthy
            raise ValueError(f"The option {option} must be true or false, got {options[option]!r}.")
    try:
        signature.bind(**options)
    except TypeError as error:
        raise ValueError(f"Invalid options for the environment {name!r}: {error}.") from None


def _make_plugin_user(env: str | TaskSpec, name: str | Plugin) -> Any:
    user = _instantiate_user(str(name), plugin_loading.resolve_plugin(name))
    task_name = task_registry.get_task(env).name
    supported_envs = getattr(user, "envs", [task_name])
    supported_envs = [supported_envs] if isinstance(supported_envs, str) else supported_envs
    if task_name not in supported_envs:
        raise ValueError(f"{name} is no user of {task_name}: its attribute envs is {supported_envs!r}.")
    if is_stateful_user(user):
        return user
    if (user_type := get_environment_spec(env).user_type) and not isinstance(user, user_type):
        raise ValueError(
            f"{name} is no user of {task_name}: expected a {user_type.__name__}, or an object "
            f"with init and act, got a {type(user).__name__}."
        )
    validation.validate_component("user", user, (), "")
    return user


def _instantiate_user(name: str, target: Any) -> Any:
    try:
        return plugin_loading.instantiate_plugin(target)
    except Exception as error:
        raise ValueError(f"Cannot build the user {name}: {plugin_loading.describe_error(error)}") from error
