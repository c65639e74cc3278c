"""A trained policy: its file, and the agent that runs it."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gymnasium import spaces
from jax import Array

from intentgym.agents.catalog import ControllerSpec
from intentgym.agents.rl.network import PolicyNetwork
from intentgym.agents.rl.setups import Setup
from intentgym.core import batch_axes, task_registry, validation
from intentgym.core.io import file_formats
from intentgym.core.pytrees import pytree, static
from intentgym.envs import Observation, Task, transforms
from intentgym.envs.adapters import flattening, provenance

POLICY_FILE_FORMAT = file_formats.FileFormat("intentgym-policy", 1, "policy file")
"""A file names its frame and its safeguard, so a change to what either does is a change of format."""
POLICY_TASK_OPTION_NAMES = ("arbitration",)
"""The task options that change the meaning of an action, and that a policy therefore keeps from its training."""
BUILTIN_POLICY_DIRECTORY = Path(__file__).with_name("builtin")


@pytree
class NetworkAgent:
    """Acts as stable-baselines3's deterministic `predict` does, through the transform that the policy trained with."""

    transform: transforms.TaskTransform
    network: PolicyNetwork
    layout: flattening.ObservationShapes = static()
    discrete: bool = static()

    def init(self, key: Array) -> object:
        return self.transform.init(key)

    def act(self, state: object, observation: Observation) -> tuple[object, Array]:
        state, transformed = self.transform.transform_observation(state, observation)
        action = self.predict(flattening.flatten_observation(self.layout, transformed).T)
        return self.transform.act(state, observation, action)

    def predict(self, values: Array) -> Array:
        """Return the action `[*action_shape, *batch]` for the flat observation `values` `[size, *batch]`."""
        outputs = self.network(values)
        return batch_axes.argmin_first_axis(-outputs) if self.discrete else self.network.clip_to_action_bounds(outputs)


@dataclasses.dataclass(frozen=True)
class TrainedPolicy:
    """A network, with the setup that it was trained under. `rl.load` and `rl.export` return one."""

    setup: Setup
    layout: flattening.ObservationShapes
    """The fields that the network takes, in order."""
    discrete: bool
    network: PolicyNetwork
    training: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The `algo`. `intentgym train` adds the `seed`, the `command`, the learning `curve` and any task `options`."""
    task_options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The options among `POLICY_TASK_OPTION_NAMES` that its task must have."""

    def __post_init__(self) -> None:
        valid_options = [
            name for name in POLICY_TASK_OPTION_NAMES if name in provenance.get_default_options(self.setup.env)
        ]
        validation.validate_option_names(f"A policy for {self.setup.env}", self.task_options, valid_options)
        if (size := sum(math.prod(shape) for _, shape in self.layout)) != self.network.input_output_sizes[0]:
            raise ValueError(
                f"The network takes {self.network.input_output_sizes[0]} numbers, but the layout has {size}."
            )

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the policy atomically, as an `.npz` archive."""
        header = dataclasses.asdict(self.setup) | {
            "env": task_registry.get_task(self.setup.env).gym_id,
            "layout": self.layout,
            "discrete": self.discrete,
            "activations": self.network.activations,
            "training": self.training,
            "task_options": self.task_options,
        }
        if not task_registry.is_builtin(self.setup.env):
            header["task"] = self.setup.env  # an installed task is found by its name, not by its Gymnasium id
        POLICY_FILE_FORMAT.write(path, header, self.network.weights, overwrite=overwrite)

    def make_agent(self, world: Any) -> NetworkAgent:
        return NetworkAgent(self.setup.make_transform(world), self.network, self.layout, self.discrete)

    def validate_task(self, name: str, task: Task) -> None:
        """Raise unless `task` has the network's actions and input fields. The network ignores any other field."""
        transformed_task = transforms.TransformedTask(task, self.setup.make_transform(task.world))
        if not set(self.layout) <= set(layout := flattening.get_observation_shapes(transformed_task)):
            expected, actual = flattening.format_shapes(self.layout), flattening.format_shapes(layout)
            raise ValueError(f"The policy {name} takes the layout {expected}, but this environment gives {actual}.")
        space, output_size = transformed_task.action_space, self.network.input_output_sizes[1]
        if (isinstance(space, spaces.Discrete), spaces.flatdim(space)) != (self.discrete, output_size):
            raise ValueError(
                f"The policy {name} has {output_size} outputs, which do not match the action space {space}."
            )

    def make_controller_spec(self) -> ControllerSpec:
        estimator, options = self.setup.estimator, {**self.setup.task_options, **self.task_options}
        return ControllerSpec(self.make_agent, estimator is not None, estimator, options, policy=self)


def load(path: str | Path) -> TrainedPolicy:
    """Read a policy file. It holds only arrays and JSON, so reading it runs no code from the file."""
    try:
        header, weights = POLICY_FILE_FORMAT.read(path)
    except ValueError as error:
        if Path(path).suffix == ".zip":
            error.args = (f"{error} A stable-baselines3 model must first go through `intentgym export`.",)
        raise
    env = _resolve_task_name(path, header)
    try:
        setup = Setup(env, header["estimator"], header["frame"], header["residual"], header["safeguard"])
        layout = tuple((name, tuple(shape)) for name, shape in header["layout"])
        network = PolicyNetwork(weights, tuple(header["activations"]))
        training, task_options = dict(header["training"]), dict(header.get("task_options", {}))
        return TrainedPolicy(setup, layout, header["discrete"], network, training, task_options)
    except KeyError as error:
        raise ValueError(f"{path} is damaged: its header has no {error}.") from None
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def _resolve_task_name(path: str | Path, header: Mapping[str, Any]) -> str:
    """Return the name of the policy's task. A `module:object` reference is not accepted, since it would run code."""
    gym_id, name = header.get("env"), header.get("task")
    if not isinstance(gym_id, str) or ":" in gym_id:
        raise ValueError(f"{path} is damaged: env in its header must be a Gymnasium id, got {gym_id!r}.")
    try:
        return task_registry.get_task(name if name in task_registry.list_tasks() else gym_id).name
    except ValueError as error:
        raise ValueError(f"{path} is a policy for a task that is not available. {error}") from None
