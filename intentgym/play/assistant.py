"""An agent and its estimator, stepped from Python."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from intentgym import envs
from intentgym.agents.agent_spec import AgentSpec
from intentgym.agents.runner import AgentRunner
from intentgym.core import plugin_loading
from intentgym.envs.adapters import common, flattening
from intentgym.envs.belief_task import BeliefTask, make_belief_outputs
from intentgym.envs.factory import DEFAULT_ESTIMATOR
from intentgym.estimators.evidence_codecs import DictCodec
from intentgym.estimators.runner import EstimatorRunner

type NamedArrays = dict[str, Any]
"""The fields of an observation or an info. Scalars are Python numbers."""


class Assistant:
    """The agent of `spec` as the benchmark builds it, and the `task` that `options` make, without a belief.

    The benchmark fuses the estimator into the task's step. Here it runs separately, because the person's input is not
    known at the end of the previous step. For an agent that uses no belief, the task's default estimator still runs,
    for display. With `has_agent=False`, only the estimator runs.
    """

    def __init__(self, env: str, spec: AgentSpec, options: Mapping[str, Any], *, has_agent: bool) -> None:
        self.name, self._spec = spec.name, spec
        self._estimator_runner: EstimatorRunner | None = None
        self._agent_runner: AgentRunner | None = None
        with self._reporting_plugin_errors():
            task = envs.make_task(env, spec.estimator or DEFAULT_ESTIMATOR, **options)
            self.task: envs.Task = task.task if isinstance(task, BeliefTask) else task
            if isinstance(task, BeliefTask):  # a task need not have an estimator
                shapes = {name: space.shape for name, space in self.task.observation_spaces.items()}
                codec = DictCodec.from_shapes(shapes)
                self._estimator_runner = EstimatorRunner(task.estimator, codec, make_belief_outputs)
            if has_agent:
                self._agent_runner = AgentRunner(spec.build_agent(task if spec.estimator else self.task))

    @property
    def has_agent(self) -> bool:
        return self._agent_runner is not None

    def reset(self, seed: int, episode: int) -> None:
        with self._reporting_plugin_errors():
            if self._estimator_runner:
                self._estimator_runner.reset()
            if self._agent_runner:
                self._agent_runner.reset(seed, episode)

    def update_belief(self, observation: NamedArrays) -> tuple[NamedArrays, NamedArrays]:
        """Step the estimator. Return `observation` with its `belief`, and the estimator's info, such as `alarm`."""
        if self._estimator_runner is None:
            return observation, {}
        with self._reporting_plugin_errors():
            info = self._estimator_runner.update(observation)
            belief = info.pop("belief")
            if np.isnan(belief).any():
                raise common.make_nan_belief_error()
        return observation | {"belief": belief}, info

    def act(self, observation: NamedArrays, info: Mapping[str, ArrayLike]) -> NDArray[np.generic] | None:
        """Return the action for an observation from `update_belief`, or None without an agent.

        Only an oracle reads `info`. Call this while the assistant is off too, so that the agent's state stays current.
        """
        if self._agent_runner is None:
            return None
        fields = {
            name: np.array(values) for name, values in observation.items() if self._spec.estimator or name != "belief"
        }
        with self._reporting_plugin_errors():
            return flattening.validate_actions(self.task.action_space, self._agent_runner.act(fields, info))

    @contextlib.contextmanager
    def _reporting_plugin_errors(self) -> Iterator[None]:
        """If the agent has a plug-in, convert any exception to a one-line ValueError with its source location."""
        try:
            yield
        except Exception as error:
            if not self._spec.plugins:
                raise
            raise ValueError(f"The agent {self.name} failed. {plugin_loading.describe_error(error)}") from error
