"""Resolves agent names: `controller` or `controller+estimator`.

A controller is an entry of the task's catalog, a policy file or a plug-in.
"""

import dataclasses
import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from intentgym import envs
from intentgym.agents import framed_agents, plugin_agents
from intentgym.agents.catalog import AgentCatalog, ControllerSpec, get_declared_catalog
from intentgym.agents.protocols import Agent, Oracle
from intentgym.agents.rl import policies
from intentgym.core import plugin_loading, task_registry, validation
from intentgym.core.plugin_loading import Plugin
from intentgym.envs.adapters.provenance import CUSTOM_VALUE
from intentgym.envs.transforms import IdentityTransform, TransformedTask


@dataclasses.dataclass(frozen=True, eq=False)
class AgentSpec:
    """An agent's name, resolved for one task."""

    name: str
    controller_name: str
    controller: ControllerSpec
    estimator: str | None
    """The name of the estimator that supplies the belief, or None for no belief."""
    is_estimator_explicit: bool = False
    """Whether `name` includes the estimator."""
    controller_plugin: Plugin | None = None
    estimator_plugin: Plugin | None = None
    is_policy_file: bool = False

    @property
    def plugins(self) -> list[Plugin]:
        return [plugin for plugin in (self.controller_plugin, self.estimator_plugin) if plugin]

    def merge_task_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return `options` with those that the agent requires. Raise a ValueError if they conflict."""
        for option, required in self.controller.options.items():
            if option in options and not _are_equal(options[option], required):
                raise _make_option_error(self.name, option, required, options[option])
        return {**self.controller.options, **options}

    def build_agent(self, task: envs.Task) -> Agent | Oracle:
        """Return the agent for `task`, which has the agent's estimator and options."""
        agent = build_agent(self.name, self.controller, task)
        if self.controller.plugin is not None and not self.is_estimator_explicit:
            self._raise_if_estimator_is_declared_late(agent)
        return agent

    def _raise_if_estimator_is_declared_late(self, adapter: Any) -> None:
        """The task is built before the agent, so an estimator that only the instance names would be ignored."""
        unframed: Any = adapter.agent if isinstance(adapter, framed_agents.FramedAgent) else adapter
        estimator = plugin_agents.get_declared_estimator(unframed.agent)
        if estimator and estimator != self.controller.estimator:
            raise ValueError(
                f"It names the estimator {estimator!r} only once it is built. Call it {self.name}+{estimator}, or set "
                "`estimator` on the class or function itself."
            )


class ParsedAgentName:
    """An agent's name, split once. A plug-in or a policy file is loaded once, for all tasks that it is resolved for."""

    def __init__(self, name: str | Plugin) -> None:
        self._controller: str | Plugin = name
        self.estimator_name: str | None = None
        if not isinstance(name, Plugin):
            self._controller, self.estimator_name = split_agent_name(name)
        self.name, self.controller_name = str(name), str(self._controller)

    @functools.cached_property
    def plugin(self) -> Plugin | None:
        """The controller, if it is a plug-in."""
        return self._controller if isinstance(self._controller, Plugin) else _load_if_plugin(self._controller)

    @functools.cached_property
    def _policy(self) -> policies.TrainedPolicy:
        return policies.load(self.controller_name)

    def resolve_for_task(self, env: str) -> AgentSpec:
        """Return the spec. A controller that needs a belief and names no estimator gets its default one."""
        controller, environment = self.find_controller(env), envs.get_environment_spec(env)
        estimator, is_explicit = self.estimator_name, self.estimator_name is not None
        if not is_explicit and controller.policy and controller.estimator == CUSTOM_VALUE:
            raise ValueError(
                f"{self.name} was trained on a custom estimator. Name that estimator, as {self.name}+module:object."
            )
        if not is_explicit and controller.needs_belief:
            estimator = controller.estimator or environment.default_estimator
        estimator_plugin = _load_if_plugin(estimator)
        if estimator is not None and not estimator_plugin:
            # The estimator `oracle` knows the user, so it must be visible in the agent's name.
            valid_names = environment.estimator_names if is_explicit else environment.estimators
            validation.validate_choice("estimator", estimator, valid_names)
        return AgentSpec(
            self.name,
            self.controller_name,
            controller,
            estimator,
            is_explicit,
            self.plugin,
            estimator_plugin,
            is_policy_file=not self.plugin and self.controller_name not in get_agent_catalog(env).controllers,
        )

    def find_controller(self, env: str) -> ControllerSpec:
        """Return the controller for the task `env`. The task's catalog takes precedence over a file."""
        name, controllers = self.controller_name, get_agent_catalog(env).controllers
        if self.plugin:
            return _make_plugin_controller(env, self.plugin)
        if name in controllers or not _is_file(name):
            if name not in controllers and (Path(name).suffix or Path(name).name != name):
                raise ValueError(f"There is no policy file {name}. Your own code is named as module:object.")
            return validation.validate_choice("agent", name, controllers)
        if name.endswith(".py"):
            raise ValueError(f"Name the agent in that file, as {name}:object.")
        if self._policy.setup.env != task_registry.get_task(env).name:
            raise ValueError(f"{name} is a policy for {self._policy.setup.env}, not for {env}.")
        return self._policy.make_controller_spec()


def get_agent_catalog(env: str) -> AgentCatalog:
    """Return the task's catalog. That of a built-in task includes the trained policies."""
    name = task_registry.get_task(env).name
    return _load_builtin_catalog(name) if task_registry.is_builtin(name) else get_declared_catalog(name)


def split_agent_name(name: str) -> tuple[str, str | None]:
    """Return the controller's name, and the estimator's or None. The name of an existing file is never split."""
    if not isinstance(name, str):
        raise ValueError(f"An agent is given by its name, as controller or controller+estimator, got {name!r}.")
    controller, plus, estimator = (part.strip() for part in name.rpartition("+"))
    return (controller, estimator) if plus and not _is_file(name) else (name.strip(), None)


def resolve_agent(env: str, name: str | Plugin) -> AgentSpec:
    """Parse `name`, and resolve it for the task `env`."""
    return ParsedAgentName(name).resolve_for_task(env)


def find_controller(env: str, name: str | Plugin) -> ControllerSpec:
    """Return the controller in `name`, without resolving an estimator."""
    return ParsedAgentName(name).find_controller(env)


def make_task_and_agent(env: str, name: str | Plugin, **options: Any) -> tuple[envs.Task, Agent | Oracle]:
    """Return the task with the agent's estimator and task options, and the agent. `options` are as for `gym.make`."""
    parsed = ParsedAgentName(name)
    if "estimator" not in options:
        spec = parsed.resolve_for_task(env)
    elif parsed.estimator_name:
        raise ValueError(f"Name the controller alone, not {name!r}, if you pass an estimator.")
    else:
        controller = parsed.find_controller(env)
        spec = AgentSpec(parsed.name, parsed.controller_name, controller, None, is_estimator_explicit=True)
    task_options: dict[str, Any] = {"estimator": spec.estimator, **spec.merge_task_options(options)}
    task = envs.make_task(env, **task_options)
    return task, spec.build_agent(task)


def build_agent(name: str, controller: ControllerSpec, task: envs.Task) -> Agent | Oracle:
    """Return the agent for `task`. Raise a ValueError if the task lacks its frame, its belief or its options."""
    if isinstance(task, TransformedTask) and not isinstance(task.transform, IdentityTransform):
        raise ValueError(f"Agent {name!r} needs an environment with frame='world'. A policy brings its own frame.")
    if controller.needs_belief and "belief" not in task.observation_spaces:
        raise ValueError(f"Agent {name!r} needs a belief, but the environment was made with estimator=None.")
    for option, required in controller.options.items():
        # A world records only some options, and may store a table in another form.
        actual = getattr(task.world, option, required)
        is_comparable = isinstance(required, str | int) or callable(required) or isinstance(actual, str)
        if is_comparable and not _are_equal(actual, required):
            raise _make_option_error(name, option, required, actual)
    if controller.policy:
        controller.policy.validate_task(name, task)
    return controller.build(task.world)


@functools.cache
def _load_builtin_catalog(env: str) -> AgentCatalog:
    catalog, suffix = get_declared_catalog(env), f"-{env}.npz"
    paths = sorted(policies.BUILTIN_POLICY_DIRECTORY.glob(f"*{suffix}"))
    trained = {path.name.removesuffix(suffix): policies.load(path).make_controller_spec() for path in paths}
    return dataclasses.replace(catalog, controllers={**catalog.controllers, **trained})


def _make_plugin_controller(env: str, plugin: Plugin) -> ControllerSpec:
    """Return the spec of `plugin`, unless its attribute `envs` excludes the task."""
    if isinstance(plugin.target, str):
        raise ValueError(f"{plugin} is the string {plugin.target!r}, not an agent. A built-in agent cannot be renamed.")
    supported = getattr(plugin.target, "envs", [env])
    supported = [supported] if isinstance(supported, str) else list(supported)
    if env not in supported:
        raise ValueError(f"{plugin} is for {' and '.join(map(str, supported))}, not for {env}.")
    return ControllerSpec.from_plugin(plugin.target).bind_to_task(plugin.name, env)


def _load_if_plugin(name: str | None) -> Plugin | None:
    return Plugin.from_reference(name) if name and plugin_loading.is_plugin(name) else None


def _is_file(name: str) -> bool:
    return os.path.isfile(name)  # noqa: PTH113 - unlike Path.is_file, it accepts a name of any length


def _are_equal(first: Any, second: Any) -> bool:
    try:
        return first is second or bool(np.array_equal(first, second) or first == second)
    except ValueError:  # arrays that differ have no truth value
        return False


def _make_option_error(name: str, option: str, required: object, actual: object) -> ValueError:
    return ValueError(f"Agent {name!r} needs an environment with {option}={required!r}, but this has {actual!r}.")
