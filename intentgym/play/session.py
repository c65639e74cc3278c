"""The task-independent part of driving: trials, an assistant that can be switched off, and a log."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from intentgym.agents import agent_spec
from intentgym.core import prng, validation
from intentgym.core.runtime.in_place_stepper import InPlaceStepper, StepOutputs
from intentgym.envs import Task, TimeStep
from intentgym.envs.rendering.canvas import Canvas
from intentgym.play.assistant import Assistant, NamedArrays

_INFO_PREFIX = "info "


class PlaySession(ABC):
    """A person's trials, without a window. Trial `k` has the scene and the goals of the benchmark's episode `k - 1`.

    The constructor compiles everything, so that no later step stalls. A subclass adds a method that takes the
    person's input, and calls `assistant.update_belief`, `assistant.act`, `step_task` and `write_log_row`.
    """

    has_goals: ClassVar[bool] = False
    """Whether the log's rows refer to `goals_m`, which are then written beside the log."""

    trial: int
    """The trial's number, from 1."""
    step_count: int
    """The number of steps in this trial."""
    is_finished: bool
    is_assisted: bool
    state: Any
    """The task's state, on the host."""
    observation: NamedArrays
    info: NamedArrays
    log: Callable[[Mapping[str, object]], None] | None = None
    """If set, it receives each row, whose keys are `columns`."""

    def __init__(self, env: str, agent: str, seed: int = 0, options: Mapping[str, Any] | None = None) -> None:
        self._seed = validation.validate_integer("seed", seed, 0)
        self.assistant = self._build_assistant(env, agent, options or {})
        self._stepper = InPlaceStepper(
            _reset_task, _FlatStep(self.apply_input), self.assistant.task, self.make_example_input()
        )
        self.trial, self.is_assisted = 1, self.assistant.has_agent
        self.reset_trial()
        # A state from a step may have other types than one from a reset, and JAX compiles for each.
        for _ in range(2):
            self.warm_up()
        self.reset_trial()

    @property
    @abstractmethod
    def columns(self) -> list[str]:
        """The log's column names, including `trial`."""

    @property
    def goals_m(self) -> NDArray[np.floating]:
        """The goals' positions `[n, 2]`, which are the same in every trial. Required if `has_goals` is set."""
        raise NotImplementedError(f"{type(self).__name__} must define goals_m if it sets has_goals.")

    @abstractmethod
    def render_canvas(self) -> Canvas:
        """Draw the current trial."""

    @abstractmethod
    def warm_up(self) -> None:
        """Take one step with any input, so that everything compiles."""

    @staticmethod
    def apply_input(task: Any, state: Any, step_input: Array) -> tuple[Any, TimeStep]:
        """Step `task` under `jax.jit` with the argument of `step_task`, which is the action unless overridden."""
        return task.step(state, step_input)

    @staticmethod
    def ignores_action(options: Mapping[str, Any]) -> bool:
        """Return whether the action has no effect under the task `options` that an agent requires."""
        return False

    def make_example_input(self) -> NDArray[np.generic]:
        """Return an array with the shape and dtype of `step_task`'s argument."""
        space = self.assistant.task.action_space
        return np.zeros(space.shape or (), np.int32 if np.issubdtype(space.dtype, np.integer) else np.float32)

    def describe_outcome(self) -> str:
        """Summarize the finished trial in one phrase."""
        return f"{self.step_count} steps"

    def toggle_assistant(self) -> None:
        self.is_assisted = self.assistant.has_agent and not self.is_assisted

    def start_next_trial(self) -> None:
        self.trial += 1
        self.reset_trial()

    def reset_trial(self) -> None:
        """Reset the task and the assistant to the start of `trial`. A subclass extends it to reset its own state."""
        self.step_count, episode = 0, self.trial - 1
        self.assistant.reset(self._seed, episode)
        self._store_outputs(self._stepper.start(np.array([*prng.make_seed_data(self._seed), 0, episode], np.uint32)))

    def step_task(self, step_input: ArrayLike) -> None:
        """Run `apply_input`, and update `state`, `observation`, `info`, `is_finished` and `step_count`."""
        self._store_outputs(self._stepper.step(step_input))
        self.step_count += 1

    def write_log_row(self, row: Mapping[str, object]) -> None:
        """Pass `row`, with the trial's number, to `log` if that is set."""
        if self.log:
            self.log({"trial": self.trial, **row})

    def _build_assistant(self, env: str, agent: str, options: Mapping[str, Any]) -> Assistant:
        spec = agent_spec.resolve_agent(env, agent)
        is_unassisted = spec.controller_name == agent_spec.get_agent_catalog(env).unassisted
        if is_unassisted or self.ignores_action(spec.controller.options):
            return Assistant(env, spec, options, has_agent=False)
        return Assistant(env, spec, spec.merge_task_options(options), has_agent=True)

    def _store_outputs(self, outputs: StepOutputs) -> None:
        self.is_finished, self.state = outputs.pop("terminated"), self._stepper.get_state()
        self.observation, self.info = {}, {}
        for name, value in outputs.items():
            destination = self.info if name.startswith(_INFO_PREFIX) else self.observation
            destination[name.removeprefix(_INFO_PREFIX)] = value


@dataclasses.dataclass(frozen=True)
class _FlatStep:
    """`apply_input` with flat outputs. Unlike a closure it compares by value, so sessions share compiled programs."""

    apply_input: Callable[[Any, Any, Array], tuple[Any, TimeStep]]

    def __call__(self, task: Task, state: Any, step_input: Array) -> tuple[Any, StepOutputs]:
        return _flatten_timestep(*self.apply_input(task, state, step_input))


def _reset_task(task: Task, seed_data: Array) -> tuple[Any, StepOutputs]:
    return _flatten_timestep(*task.reset(prng.derive_key(seed_data[:2], seed_data[2], seed_data[3])))


def _flatten_timestep[State](state: State, timestep: TimeStep) -> tuple[State, StepOutputs]:
    info = {_INFO_PREFIX + name: values for name, values in timestep.info.items()}
    return state, timestep.observation | info | {"terminated": timestep.terminated}
