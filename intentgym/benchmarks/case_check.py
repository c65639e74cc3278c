"""Runs a few episodes of one agent with one user, for `benchmarks.check`."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from intentgym.agents.agent_spec import AgentSpec
from intentgym.agents.plugin_agents import PythonAgent
from intentgym.benchmarks.calibration import TUNING_SEED
from intentgym.benchmarks.configuration import case_builder, task_config
from intentgym.benchmarks.configuration.case_selection import UserSpec
from intentgym.benchmarks.simulation.benchmark_case import BenchmarkCase
from intentgym.benchmarks.simulation.compiled_rollout import EpisodeTotals

EPISODE_COUNT = 8


class Check(NamedTuple):
    title: str
    """Completes the sentence "the agent ...", or "the task ..."."""
    function: Callable[[], str]
    """Returns a description of what holds, or raises."""
    is_prerequisite: bool = True
    """Whether a failure skips the remaining checks."""


class CaseChecker:
    """Builds a case of the task `env`, and runs it. Each method returns a description, or raises."""

    _case: BenchmarkCase
    _totals: EpisodeTotals

    def __init__(self, env: str, options: Mapping[str, Any]) -> None:
        self._builder = case_builder.CaseBuilder(task_config.resolve_task_config(env, options), {})

    def build_case(self, agent: AgentSpec, user: UserSpec) -> str:
        try:
            case = self._builder.build_case(agent, user)
        except case_builder.AgentBuildError as error:
            raise error.__cause__ or error from None
        self._case = case._replace(checks_faults=True, auxiliary_tasks={})
        return "as plain Python, an episode at a time" if isinstance(case.agent, PythonAgent) else "compiled by JAX"

    def run_episodes(self) -> str:
        self._totals = self._case.run_episodes(TUNING_SEED, range(EPISODE_COUNT), EPISODE_COUNT)
        return f"{self._totals['finished'].sum()} of {EPISODE_COUNT} episodes finish"

    def rerun_episodes(self) -> str:
        """Run the second half alone, which reveals state that leaks between episodes."""
        first_episode = EPISODE_COUNT // 2
        totals = self._case.run_episodes(TUNING_SEED, range(first_episode, EPISODE_COUNT), EPISODE_COUNT)
        if not np.allclose(totals["return"], self._totals["return"][first_episode:], rtol=1e-4):
            raise ValueError(
                "An episode has a different return when it runs again. Clear all state in reset(), "
                "and take random numbers from the generator of reset(rng)."
            )
        return "an episode is the same whatever ran before it"
