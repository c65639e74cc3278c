"""`benchmarks.check`: tests a task, an agent, an estimator or a user against its contract."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from intentgym import envs
from intentgym.agents import agent_spec
from intentgym.benchmarks import specs, task_check
from intentgym.benchmarks.case_check import CaseChecker, Check
from intentgym.benchmarks.configuration import case_selection, name_parsing, task_config
from intentgym.core import plugin_loading, task_registry, validation
from intentgym.core.plugin_loading import Plugin
from intentgym.core.task_registry import TaskSpec

ROLES = "agent", "estimator", "user", "task"
_COLUMNS = ["env", "role", "check", "passed", "detail"]


def check(
    plugin: object,
    env: str | TaskSpec | None = None,
    role: str | None = None,
    *,
    options: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Return one row for each check, with whether it `passed` and a `detail`. A failed prerequisite skips the rest.

    `plugin` is `module:object`, the object itself, or a task's name. Its `role` is `task` for a `TaskSpec`, `user` for
    an instance of a task's user class, `estimator` if it has `update`, and otherwise `agent`. Without `env`, it runs in
    each built-in task that it supports. `options` are task options.
    """
    if role is not None:
        validation.validate_choice("role", role, dict.fromkeys(ROLES))
    loaded = _load_plugin(plugin)
    selected = None if env is None else name_parsing.parse_task_names(env)
    role = role or _infer_role(loaded.target, selected or task_registry.list_builtin_tasks())
    if (role == "task") != isinstance(loaded.target, TaskSpec):
        raise ValueError(f"role must be 'task' for a TaskSpec and only for that, got {role!r} for {loaded}.")
    if role == "task":
        name = task_registry.get_task(loaded.target).name
        if selected not in (None, [name]):
            raise ValueError(f"env={env!r} does not apply, since {loaded} is the task {name}.")
        selected = [name]
    task_names = selected or _list_supported_tasks(loaded.target, role)
    rows = []
    for name, task_options in task_config.distribute_options(options, task_names).items():
        if role == "task":
            checks = task_check.generate_task_checks(name, task_options)
        else:
            checks = _generate_plugin_checks(loaded, role, name, task_options)
        rows += [(name, role, *row) for row in _run_checks(checks)]
    return pd.DataFrame(rows, columns=_COLUMNS)


def _load_plugin(plugin: object) -> Plugin:
    if not isinstance(plugin, str):
        return Plugin.from_object(plugin, plugin.name if isinstance(plugin, TaskSpec) else None)
    if plugin_loading.is_plugin(plugin):
        return Plugin.from_reference(plugin)
    if plugin not in (task_names := task_registry.list_tasks()):
        raise ValueError(
            f"Name a plug-in as module:object or file.py:object, or a task ({', '.join(task_names)}), got {plugin!r}."
        )
    return Plugin(plugin, task_registry.get_task(plugin))


def _run_checks(checks: Iterable[Check]) -> Iterator[tuple[str, bool, str]]:
    for title, function, is_prerequisite in checks:
        try:
            yield title, True, function()
        except (Exception, SystemExit) as error:
            yield title, False, plugin_loading.describe_error(error)
            if is_prerequisite:
                return


def _is_user(target: object, env: str) -> bool:
    user_type = envs.get_environment_spec(env).user_type
    return user_type is not None and issubclass(target if isinstance(target, type) else type(target), user_type)


def _infer_role(target: object, task_names: list[str]) -> str:
    if isinstance(target, TaskSpec):
        return "task"
    if any(_is_user(target, env) for env in task_names):
        return "user"
    return "estimator" if hasattr(target, "update") and not hasattr(target, "act") else "agent"


def _list_supported_tasks(target: object, role: str) -> list[str]:
    builtin_tasks = task_registry.list_builtin_tasks()
    if declared := getattr(target, "envs", None):
        return name_parsing.parse_task_names(declared)
    return [env for env in builtin_tasks if role == "user" and _is_user(target, env)] or builtin_tasks


def _generate_plugin_checks(plugin: Plugin, role: str, env: str, options: Mapping[str, Any]) -> Iterator[Check]:
    checker = CaseChecker(env, options)

    def build_case() -> str:
        agent = agent_spec.resolve_agent(env, plugin if role == "agent" else specs.get_open_loop_agent(env))
        if role == "estimator":
            agent = dataclasses.replace(agent, estimator=plugin.name, estimator_plugin=plugin)
        user = case_selection.resolve_user(
            env, plugin if role == "user" else envs.get_environment_spec(env).tuning_user
        )
        mode = checker.build_case(agent, user)
        if role != "agent":
            return "compiled by JAX"
        return f"{mode}, on the belief of {agent.estimator}" if agent.estimator else f"{mode}, with no belief"

    yield Check("builds", build_case)
    yield Check("gives valid output", checker.run_episodes)
    yield Check("repeats", checker.rerun_episodes)
