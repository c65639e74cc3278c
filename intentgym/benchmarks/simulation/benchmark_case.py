"""Everything that is needed to run the episodes of one agent with one user."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from intentgym.agents.plugin_agents import PythonAgent
from intentgym.benchmarks.metrics.accumulators import MetricAccumulator
from intentgym.benchmarks.simulation import compiled_rollout, fault_detection, python_rollout
from intentgym.benchmarks.simulation.compiled_rollout import EpisodeTotals
from intentgym.benchmarks.specs import get_metric_set
from intentgym.core import task_registry
from intentgym.envs import Task


class BenchmarkCase(NamedTuple):
    """A task with its user and estimator, and an agent. It looks nothing up by name, so any worker can run it."""

    env: str
    task: Any
    agent: Any
    accumulators: tuple[MetricAccumulator, ...]
    max_steps: int
    auxiliary_tasks: Mapping[str, Task] = {}
    """The task of each auxiliary rollout, by the column that it supplies."""
    auxiliary_max_steps: Mapping[str, int] = {}
    checks_faults: bool = False
    """Whether a plug-in takes part, so that actions, rewards and beliefs must be validated."""

    @classmethod
    def from_task(cls, env: str, task: Task, agent: Any) -> "BenchmarkCase":
        """Return the case with the metrics and the time limit of `env`, and no auxiliary rollouts."""
        return cls(env, task, agent, get_metric_set(env).accumulators, task_registry.get_task(env).max_episode_steps)

    def run_episodes(self, seed: int, episodes: range, capacity: int) -> EpisodeTotals:
        """Return the totals of `episodes`, which are at most `capacity` consecutive episode numbers."""
        totals = self._run_rollout(self.task, self.max_steps, seed, episodes, capacity)
        for column, task in self.auxiliary_tasks.items():
            totals[column] = self._run_rollout(task, self.auxiliary_max_steps[column], seed, episodes, capacity)[column]
        return totals

    def _run_rollout(self, task: Task, max_steps: int, seed: int, episodes: range, capacity: int) -> EpisodeTotals:
        accumulators = self.accumulators
        if self.checks_faults:
            task = fault_detection.FaultCheckedTask(task)
            accumulators += (fault_detection.FAULT_ACCUMULATOR,)
        run_rollout = (
            python_rollout.run_python_rollout
            if isinstance(self.agent, PythonAgent)
            else partial(compiled_rollout.run_rollout, capacity=capacity)
        )
        totals = run_rollout(task, self.agent, accumulators, seed=seed, episodes=episodes, max_steps=max_steps)
        if self.checks_faults:
            fault_detection.raise_if_faulted(totals, episodes)
        return totals
