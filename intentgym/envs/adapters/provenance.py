"""A description of an environment's settings, stored on its observation space.

stable-baselines3 saves that space with a model, so the description survives `save` and `load`. It holds only plain
values, so the model still loads where intentgym is not installed.

A model keeps its first space when `load(env=...)` or `set_env` replaces its environment. So the space also holds the
time at which each setup with its layout last ran. Those times show whether a training used the stored settings.
"""

import dataclasses
import functools
import inspect
import time
from collections.abc import Callable, Mapping
from typing import Any, TypedDict

import numpy as np
from gymnasium import spaces

from intentgym.core import plugin_loading
from intentgym.envs import factory
from intentgym.envs.adapters import flattening
from intentgym.envs.protocols import Task
from intentgym.envs.transforms import TaskTransform

CUSTOM_VALUE = "custom"
"""The description of a value that has no built-in name, such as an estimator object, a plug-in or a `Scene`."""
_ATTRIBUTE = "intentgym_provenance"
_USE_TIMES_ATTRIBUTE = "intentgym_use_times"
_USE_TIMES: dict[str, dict[str, int]] = {}
"""The `time.time_ns()` of the last use in this process, by layout and then by settings. A live space refers to the
entry of its layout, and an unpickled space holds a snapshot."""
_IGNORED_OPTIONS = "user", "shaped"
"""Options that do not affect the meaning of an observation or an action."""

ProvenanceSettings = dict[str, str | float | bool | None]


class Provenance(TypedDict):
    settings: ProvenanceSettings
    """`env`, `estimator`, `frame`, `residual`, `safeguard` and the task's options."""
    layout: flattening.ObservationShapes


@dataclasses.dataclass(frozen=True)
class NamedTransformFactory:
    """A frame factory for the `frame` option, with the names from which `rl.Setup` builds it."""

    make_transform: Callable[[Any], TaskTransform]
    settings: ProvenanceSettings

    def __call__(self, world: Any) -> TaskTransform:
        return self.make_transform(world)


def attach_provenance(space: spaces.Space[Any], env: str, task: Task, options: Mapping[str, Any]) -> Callable[[], None]:
    """Store on `space` the description of `task`, which is `make_task(env, **options)`.

    Return the function that the environment must call on each reset, and may call on each step.
    """
    defaults = {"estimator": factory.DEFAULT_ESTIMATOR, "frame": "world"} | get_default_options(env)
    settings: ProvenanceSettings = {"env": env, "residual": None, "safeguard": False} | describe_options(
        env, defaults | {**options}
    )
    layout = flattening.get_observation_shapes(task)
    setattr(space, _ATTRIBUTE, Provenance(settings=settings, layout=layout))
    setattr(space, _USE_TIMES_ATTRIBUTE, _USE_TIMES.setdefault(repr(layout), {}))
    return functools.partial(_record_use_time, repr(layout), _make_settings_key(settings))


def _record_use_time(layout_key: str, settings_key: str) -> None:
    _USE_TIMES.setdefault(layout_key, {})[settings_key] = time.time_ns()


def _make_settings_key(settings: ProvenanceSettings) -> str:
    return repr(sorted(settings.items()))


def is_only_setup_since(space: spaces.Space[Any], start_time_ns: int) -> bool:
    """Return whether `space` shows a use under its settings since `start_time_ns`, and none under other settings."""
    use_times: dict[str, int] = getattr(space, _USE_TIMES_ATTRIBUTE, {})
    recent_keys = [key for key, time_ns in use_times.items() if time_ns >= start_time_ns]
    stored = get_provenance(space)
    return stored is not None and recent_keys == [_make_settings_key(stored["settings"])]


def get_provenance(space: spaces.Space[Any]) -> Provenance | None:
    """Return the description that `attach_provenance` stored on `space`, or None."""
    return getattr(space, _ATTRIBUTE, None)


def get_default_options(env: str) -> dict[str, Any]:
    """Return the default value of each of the task's options."""
    parameters = inspect.signature(factory.get_environment_spec(env).make_task).parameters
    return {
        name: parameter.default for name, parameter in parameters.items() if parameter.kind is not parameter.VAR_KEYWORD
    }


def describe_options(env: str, options: Mapping[str, Any]) -> ProvenanceSettings:
    """Convert the `options` of `make_task` to plain values."""
    settings = {name: _describe_value(value) for name, value in options.items() if name not in _IGNORED_OPTIONS}
    spec, estimator = factory.get_environment_spec(env), settings.get("estimator")
    if estimator == factory.DEFAULT_ESTIMATOR:
        settings["estimator"] = spec.default_estimator
    elif estimator is not None and estimator not in spec.estimators:
        settings["estimator"] = CUSTOM_VALUE
    if isinstance(frame := options.get("frame"), NamedTransformFactory):
        settings |= frame.settings
    return settings


def _describe_value(value: object) -> str | float | bool | None:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, str | int | float | None) and not plugin_loading.is_plugin(value):
        return value
    return CUSTOM_VALUE
