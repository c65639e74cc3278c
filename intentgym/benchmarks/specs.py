"""The benchmark component of a `TaskSpec`."""

from dataclasses import dataclass

from intentgym import agents, envs
from intentgym.benchmarks.detector_variants import DetectorVariants
from intentgym.benchmarks.metrics import DEFAULT_METRIC_SET, MetricSet
from intentgym.benchmarks.replay_scene import ReplaySceneSpec
from intentgym.core import task_registry

DEFAULT_EPISODE_COUNT = 1000
"""For each agent and user."""


@dataclass(frozen=True, kw_only=True)
class BenchmarkSpec:
    """What `intentgym bench` measures in a task, and which agents and users it runs by default."""

    metrics: MetricSet = DEFAULT_METRIC_SET
    agents: tuple[str, ...] = ()
    """The default agents, where the suite lists none. If empty, all of the task's controllers."""
    users: tuple[str, ...] = ()
    """The default users, where the suite lists none. If empty, the `benchmark_users` of its `EnvironmentSpec`."""
    open_loop_agent: str | None = None
    """The agent under which estimators are scored. It ignores the belief, so all estimators get the same evidence.

    If None, the task's unassisted agent.
    """
    detectors: DetectorVariants | None = None
    """The estimators of the detector comparison."""
    replay: ReplaySceneSpec | None = None
    """How the report draws an episode."""


def get_benchmark_spec(env: str) -> BenchmarkSpec:
    return task_registry.get_task(env).load_component("benchmark", BenchmarkSpec)


def list_default_names(env: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the agents and the users that run in `env` if no suite lists any."""
    spec = get_benchmark_spec(env)
    return (
        spec.agents or tuple(agents.get_agent_catalog(env).controllers),
        spec.users or envs.get_environment_spec(env).benchmark_users,
    )


def get_metric_set(env: str) -> MetricSet:
    return get_benchmark_spec(env).metrics


def has_detectors(env: str) -> bool:
    return get_benchmark_spec(env).detectors is not None


def get_detector_variants(env: str) -> DetectorVariants:
    if (variants := get_benchmark_spec(env).detectors) is None:
        supported = " and ".join(filter(has_detectors, task_registry.list_builtin_tasks()))
        raise ValueError(f"Detectors are compared only in {supported}, not in {env}, whose BenchmarkSpec has none.")
    return variants


def get_open_loop_agent(env: str) -> str:
    return get_benchmark_spec(env).open_loop_agent or agents.get_agent_catalog(env).unassisted
