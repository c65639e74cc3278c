"""The settings of one task in a benchmark: its options, its metrics and its time limit."""

import contextlib
import dataclasses
import datetime
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from intentgym import agents, envs
from intentgym.benchmarks import plugin_serialization
from intentgym.benchmarks.metrics import DEFAULT_METRIC_SET, Metric, MetricSet
from intentgym.benchmarks.specs import get_metric_set
from intentgym.core import plugin_loading, task_registry
from intentgym.core.plugin_loading import Plugin
from intentgym.envs import task_options

_DATA_PACKAGES = {"builtins", "datetime", "intentgym", "jax", "jaxlib", "numpy", "pathlib"}


@dataclasses.dataclass(frozen=True, eq=False)
class TaskConfig:
    name: str
    options: Mapping[str, Any]
    """Those of the suite, overridden by those of the run."""
    recorded_options: Mapping[str, Any]
    """`options` as JSON values, for the manifest."""
    metric_set: MetricSet
    max_steps: int
    plugins: tuple[Plugin, ...]
    """The outside code in every case of this task: the task itself unless it is built in, and options that are code."""


def resolve_task_config(env: str, options: Mapping[str, Any], metrics: Iterable[Metric] = ()) -> TaskConfig:
    """Return the settings of `env`, whose `options` must have valid names. `metrics` extend the task's."""
    # Without a benchmark component, only `benchmarks.check` gets here.
    metric_set = DEFAULT_METRIC_SET if task_registry.get_task(env).benchmark is None else get_metric_set(env)
    plugins = find_option_plugins(options)
    if not task_registry.is_builtin(env):
        plugins.insert(0, _make_task_plugin(env, metric_set))
    max_steps = task_registry.get_task(env).max_episode_steps
    return TaskConfig(env, options, convert_to_json(options), metric_set.extend(*metrics), max_steps, tuple(plugins))


def find_option_plugins(options: Mapping[str, Any]) -> list[Plugin]:
    """Return the options that are code: functions, objects of other packages, and `module:object` references."""
    plugins = []
    for name, value in options.items():
        if _is_outside_code(value):
            plugins.append(Plugin(name, value))
        elif isinstance(value, str) and plugin_loading.is_plugin(value):
            with contextlib.suppress(ValueError):  # it may be plain text, and otherwise the task reports the error
                plugins.append(Plugin.from_reference(value))
    return plugins


def distribute_options(options: Mapping[str, Any] | None, task_names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Return, for each task, the `options` that it takes. An option that no task takes is an error."""
    options = {} if options is None else options
    if not isinstance(options, Mapping) or not all(isinstance(name, str) for name in options):
        raise ValueError(f"options must be a dict of option names and values, got {options!r}.")
    by_task = {
        env: {name: value for name, value in options.items() if task_options.accepts_option(env, name)}
        for env in task_names
    }
    for name in options:
        if not any(name in accepted for accepted in by_task.values()):
            choices = (f"{env}: {', '.join(task_options.list_option_names(env)) or 'none'}" for env in by_task)
            raise ValueError(f"No selected task has the option {name!r}. The options of {'; of '.join(choices)}.")
    return by_task


def convert_to_json(value: Any) -> Any:
    """Convert an option's value to JSON types. Any other object becomes its name and a digest of its content."""
    if isinstance(value, np.ndarray | np.generic):
        return convert_to_json(value.tolist())
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, Mapping):
        return {str(key): convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(convert_to_json, value))
    if isinstance(value, os.PathLike | datetime.date | datetime.time):
        return str(value)
    plugin = Plugin.from_object(value)
    if _is_outside_code(value):
        return f"<{plugin} {plugin_serialization.compute_plugin_fingerprint(plugin, value)}>"
    return f"<{plugin} {plugin_serialization.digest_object(value)}>"


def _is_outside_code(value: object) -> bool:
    return callable(value) or type(value).__module__.partition(".")[0] not in _DATA_PACKAGES


def _make_task_plugin(env: str, metric_set: MetricSet) -> Plugin:
    environment = envs.get_environment_spec(env)
    controllers = agents.get_agent_catalog(env).controllers.values()
    dependencies = (
        *environment.users.values(),
        *environment.estimators.values(),
        environment.adapt_estimator,
        environment.oracle_estimator,
        environment.robot_frame,
        *(controller.build if controller.plugin is None else controller.plugin for controller in controllers),
        *metric_set.accumulators,
    )
    return Plugin(env, environment.make_task, dependencies=dependencies)
