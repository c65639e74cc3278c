"""The cost of an agent on validation episodes, which neither training nor a benchmark uses."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from intentgym import envs
from intentgym.agents.catalog import ControllerSpec
from intentgym.benchmarks.analysis import summary_statistics
from intentgym.benchmarks.simulation.benchmark_case import BenchmarkCase
from intentgym.benchmarks.specs import get_metric_set
from intentgym.core import task_registry
from intentgym.core.prng import FIRST_VALIDATION_EPISODE

VALIDATION_SEED, VALIDATION_EPISODE_COUNT = 2000, 512


class LearningCurvePoint(NamedTuple):
    """One validation: the benchmark's cost metric and its 95% interval."""

    steps: int
    seconds: float
    cost: float
    low: float
    high: float


def compute_validation_cost(
    env: str, controller: ControllerSpec, estimator: str | None, task_options: Mapping[str, Any] | None = None
) -> tuple[float, float, float]:
    """Return the cost with the bounds of its interval. An undefined cost, as with no goal reached, is infinite.

    The options that `controller` requires take precedence over `task_options`.
    """
    options = {"user": envs.get_environment_spec(env).tuning_user, **(task_options or {}), **controller.options}
    task, metric_set = envs.make_task(env, estimator, **options), get_metric_set(env)
    case = BenchmarkCase.from_task(env, task, controller.build(task.world))
    episodes = range(FIRST_VALIDATION_EPISODE, FIRST_VALIDATION_EPISODE + VALIDATION_EPISODE_COUNT)
    totals = case._replace(checks_faults=not task_registry.is_builtin(env)).run_episodes(
        VALIDATION_SEED, episodes, len(episodes)
    )
    table = pd.DataFrame(metric_set.compute_columns(totals)).assign(episodes=1)
    value, low, high = summary_statistics.estimate_from_totals(metric_set.cost_metric, table)
    return (math.inf,) * 3 if math.isnan(value) else (float(value), float(low), float(high))
