"""The controllers that a task offers by name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from intentgym import envs
from intentgym.agents import framed_agents, plugin_agents
from intentgym.agents.protocols import ResidualCorrection
from intentgym.core import task_registry, validation
from intentgym.core.pytrees import set_frozen_fields
from intentgym.envs import task_options
from intentgym.envs.factory import TRANSFORM_FACTORIES
from intentgym.envs.transforms import TaskTransform

ORACLE_NAME = "oracle"
"""The name of a controller or an estimator that gets the ground truth."""


@dataclass(frozen=True)
class ControllerSpec:
    """How to build an agent, and what its task must provide."""

    build: Callable[[Any], Any]
    """Takes the task's `world`, and returns an `Agent` or `Oracle` that accepts batch axes."""
    needs_belief: bool = False
    estimator: str | None = None
    """The default estimator, where that is not the task's."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """The task options that the agent requires, such as `arbitration`, and the `frame` in which it acts."""
    policy: Any = None
    """The `rl.TrainedPolicy` that the agent runs, if any."""
    plugin: object = None
    """The class, object or function behind `build`, if the spec is `from_plugin`."""

    @classmethod
    def from_plugin(cls, plugin: object, *, allow_oracle: bool = False) -> "ControllerSpec":
        """Return the spec of a class, object or function that is written for one episode.

        It may have the attributes `estimator` (a name, or None for no belief) and `task_options` (a dict).
        """
        estimator = plugin_agents.get_declared_estimator(plugin)
        return cls(
            partial(plugin_agents.build_plugin_agent, plugin, allow_oracle=allow_oracle),
            needs_belief=estimator is not None,
            estimator=estimator or None,
            options=plugin_agents.get_declared_options(plugin),
            plugin=plugin,
        )

    def bind_to_task(self, name: str, env: str) -> "ControllerSpec":
        """Validate `options` against the task `env`, and move their `frame` into `build`."""
        options, environment, spec = dict(self.options), envs.get_environment_spec(env), self
        frame = options.pop("frame", "world")
        task_options.validate_task_options(f"Agent {name!r} declares task options, but {env}", env, options)
        if self.plugin is not None and not (self.estimator or environment.default_estimator):
            spec = replace(spec, needs_belief=False)
        if "frame" not in self.options:
            return spec
        if not callable(frame):
            frame = partial(validation.validate_choice("frame", frame, TRANSFORM_FACTORIES), environment)
        return replace(
            spec, build=lambda world: framed_agents.wrap_in_frame(self.build(world), frame(world)), options=options
        )


@dataclass(frozen=True, kw_only=True, init=False)
class AgentCatalog:
    """The agents of one task.

    Each of `controllers` is a `ControllerSpec`, or a class, object or function with the interface of a plug-in agent.
    Only the one named `oracle` may be an `Oracle`.
    """

    controllers: Mapping[str, ControllerSpec]
    unassisted: str
    """The controller that passes the user's command on unchanged."""
    correction: ResidualCorrection | None
    """How a residual policy changes an action."""
    safeguard: Callable[[TaskTransform], TaskTransform] | None
    """Wraps a policy's transform in the safety filter that keeps the user in control."""

    def __init__(
        self,
        *,
        controllers: Mapping[str, object],
        unassisted: str = "manual",
        correction: ResidualCorrection | None = None,
        safeguard: Callable[[TaskTransform], TaskTransform] | None = None,
    ) -> None:
        if not isinstance(controllers, Mapping) or not all(isinstance(name, str) for name in controllers):
            raise ValueError(f"controllers must map names to agents, got {controllers!r}.")
        if unassisted not in controllers:
            raise ValueError(
                f"unassisted must name the controller that passes the user's command on unchanged, but {unassisted!r} "
                f"is not among the controllers: {', '.join(controllers) or 'none'}."
            )
        specs = {
            name: controller
            if isinstance(controller, ControllerSpec)
            else ControllerSpec.from_plugin(controller, allow_oracle=name == ORACLE_NAME)
            for name, controller in controllers.items()
        }
        set_frozen_fields(self, controllers=specs, unassisted=unassisted, correction=correction, safeguard=safeguard)


def get_declared_catalog(env: str) -> AgentCatalog:
    """Return the task's catalog as its `TaskSpec` declares it, without the built-in policy files."""
    catalog = task_registry.get_task(env).load_component("agents", AgentCatalog)
    controllers = {name: controller.bind_to_task(name, env) for name, controller in catalog.controllers.items()}
    return replace(catalog, controllers=controllers)
