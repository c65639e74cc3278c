"""The transformation between a task and a policy: estimator, frame, residual baseline and safeguard."""

import dataclasses
from typing import Any

from intentgym import envs
from intentgym.agents.catalog import ControllerSpec, get_declared_catalog
from intentgym.agents.plugin_agents import PythonAgent
from intentgym.agents.protocols import Oracle
from intentgym.agents.rl.residual import ResidualTransform
from intentgym.core import task_registry, validation
from intentgym.core.pytrees import PytreeCacheKey, set_frozen_fields
from intentgym.envs import transforms
from intentgym.envs.adapters.provenance import CUSTOM_VALUE, NamedTransformFactory
from intentgym.envs.belief_task import get_estimator
from intentgym.envs.factory import DEFAULT_ESTIMATOR, TRANSFORM_FACTORIES


@dataclasses.dataclass(frozen=True)
class Setup:
    """What a policy observes, and how its actions reach the task.

    The defaults are those of `gym.make`, which takes any other setup as `**setup.options`.
    """

    env: str
    estimator: str | None = DEFAULT_ESTIMATOR
    """A built-in name, None for no belief, or "custom" for an estimator that a policy file cannot name."""
    frame: str = "world"
    residual: str | None = None
    """The hand-written controller whose actions the policy corrects."""
    safeguard: bool = False
    """Whether the task's safety filter, which keeps the user in control, overrides the policy's action."""

    def __post_init__(self) -> None:
        set_frozen_fields(self, env=task_registry.get_task(self.env).name)
        environment = envs.get_environment_spec(self.env)
        set_frozen_fields(self, _estimator_is_default=self.estimator == DEFAULT_ESTIMATOR)
        if self.estimator_is_default:
            set_frozen_fields(self, estimator=environment.default_estimator)
        if self.estimator not in (None, CUSTOM_VALUE):
            validation.validate_choice("estimator", self.estimator, environment.estimators)
        validation.validate_choice("frame", self.frame, TRANSFORM_FACTORIES)
        if (baseline := self._get_baseline()) and baseline.needs_belief and self.estimator is None:
            raise ValueError(f"The baseline {self.residual!r} needs a belief, but no estimator is chosen.")

    @property
    def estimator_is_default(self) -> bool:
        """Whether the constructor filled in `estimator`."""
        return vars(self)["_estimator_is_default"]

    def _get_baseline(self) -> ControllerSpec | None:
        if self.residual is None:
            return None
        return validation.validate_choice("baseline", self.residual, get_declared_catalog(self.env).controllers)

    @property
    def task_options(self) -> dict[str, Any]:
        """The task options that the residual's baseline requires."""
        return dict(baseline.options) if (baseline := self._get_baseline()) else {}

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments for `gym.make` or `rl.make_vec_env` that apply this setup."""
        frame = NamedTransformFactory(
            self.make_transform, {"frame": self.frame, "residual": self.residual, "safeguard": self.safeguard}
        )
        return {"estimator": self.estimator, "frame": frame, **self.task_options}

    def make_transform(self, world: Any) -> transforms.TaskTransform:
        transform: Any = TRANSFORM_FACTORIES[self.frame](envs.get_environment_spec(self.env), world)
        if controller := self._get_baseline():
            if (correction := get_declared_catalog(self.env).correction) is None:
                raise ValueError(f"A residual policy needs correction= in the AgentCatalog of the task {self.env!r}.")
            if isinstance(baseline := controller.build(world), Oracle):
                raise ValueError(f"The baseline {self.residual!r} reads the ground truth, which a policy must not see.")
            if isinstance(baseline, PythonAgent):
                raise ValueError(f"The baseline {self.residual!r} is plain Python, but a residual needs a JAX agent.")
            transform = ResidualTransform(transform, baseline, correction)
        if not self.safeguard:
            return transform
        if (add_safeguard := get_declared_catalog(self.env).safeguard) is None:
            raise ValueError(f"safeguard=True needs safeguard= in the AgentCatalog of the task {self.env!r}.")
        return add_safeguard(transform)


def has_named_estimator(env: str, task: envs.Task, name: str) -> bool:
    """Return whether the estimator of `task` equals, by value, the built-in estimator `name` of `env`."""
    make_estimator = envs.get_environment_spec(env).estimators.get(name)
    return make_estimator is not None and PytreeCacheKey(get_estimator(task)) == PytreeCacheKey(
        make_estimator(task.world)
    )
