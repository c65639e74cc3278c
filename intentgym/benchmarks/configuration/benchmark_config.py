"""Stage 1 of a benchmark: validates its settings, and resolves every name."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from intentgym.benchmarks import specs
from intentgym.benchmarks.configuration import case_selection, suites, sweeps, task_config
from intentgym.benchmarks.configuration.case_selection import CaseId, CaseSpec
from intentgym.benchmarks.configuration.name_parsing import NameSelection
from intentgym.benchmarks.configuration.task_config import TaskConfig
from intentgym.benchmarks.metrics import Metric, resolve_metrics
from intentgym.core import task_registry, validation
from intentgym.core.plugin_loading import Plugin
from intentgym.core.runtime import devices
from intentgym.envs import task_options

MAX_TOTAL_EPISODES = 20_000_000
_MIN_CPU_BATCH_SIZE, _MAX_CPU_BATCH_SIZE, _GPU_BATCH_SIZE = 512, 4096, 1 << 19


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class BenchmarkConfig:
    """The validated settings of a benchmark."""

    tasks: Mapping[str, TaskConfig]
    case_specs: Mapping[CaseId, CaseSpec]
    episodes: int
    """For each case and sweep point."""
    seed: int
    batch_size: int
    suite: suites.Suite
    sweep: sweeps.SweepGrid
    detectors: Mapping[str, bool | tuple[str, ...]]
    """For each task in which detectors are compared: their names, or True for all."""
    metrics: tuple[Metric, ...] = ()
    """The custom metrics of this run."""
    device: str | None = None

    @property
    def case_ids(self) -> tuple[CaseId, ...]:
        return tuple(self.case_specs)

    @property
    def total_episode_count(self) -> int:
        return len(self.case_specs) * len(sweeps.list_sweep_points(self.sweep)) * self.episodes

    @property
    def recorded_options(self) -> dict[str, Mapping[str, Any]]:
        """Each task's options as JSON values."""
        return {env: task.recorded_options for env, task in self.tasks.items()}

    @property
    def suite_overrides(self) -> list[str]:
        """The settings that differ from the suite's, so that the scores are not comparable with the suite's."""
        overrides = [name for name in ("episodes", "seed", "sweep") if getattr(self, name) != getattr(self.suite, name)]
        sections = {env: self.suite.get_section(env) for env in self.tasks}
        if any(set(self.list_users(env)) != set(section.users) for env, section in sections.items()):
            overrides.append("users")
        if self.recorded_options != {env: task_config.convert_to_json(sections[env].options) for env in sections}:
            overrides.append("options")
        if any(env not in self.suite.parts and not task_registry.is_builtin(env) for env in self.tasks):
            overrides.append("tasks")
        return overrides

    @functools.cached_property
    def metric_plugins(self) -> list[Plugin]:
        return [Plugin(metric.name, metric.function, dependencies=(metric.init,)) for metric in self.metrics]

    def list_users(self, env: str) -> list[str]:
        return list(dict.fromkeys(case_id.user for case_id in self.case_specs if case_id.env == env))

    def list_plugins(self, case_id: CaseId) -> list[Plugin]:
        """Return the plug-ins of the case's agent, user, task and custom metrics."""
        agent, user = self.case_specs[case_id]
        return [*agent.plugins, *filter(None, [user.plugin]), *self.tasks[case_id.env].plugins, *self.metric_plugins]


def resolve_config(
    envs: NameSelection = None,
    agents: NameSelection = None,
    users: NameSelection = None,
    episodes: int | None = None,
    seed: int | None = None,
    batch_size: int | None = None,
    *,
    suite: str | Path | None = None,
    add: NameSelection = None,
    options: Mapping[str, Any] | None = None,
    metrics: object = None,
    sweep: Mapping[str, Any] | None = None,
    detectors: bool | None = None,
    device: str | None = None,
) -> BenchmarkConfig:
    """Validate the arguments of `benchmarks.plan`, and fill in the missing ones from the suite."""
    if suite is None:
        suite = "quick" if agents is None else "full"
    loaded_suite = suites.load_suite(suite)
    case_specs = case_selection.resolve_cases(envs, agents, users, loaded_suite, add)
    task_names, custom_metrics = list(dict.fromkeys(case_id.env for case_id in case_specs)), resolve_metrics(metrics)
    tasks = _resolve_tasks(loaded_suite, task_names, options, custom_metrics)
    episodes = validation.validate_integer("episodes", loaded_suite.episodes if episodes is None else episodes, 1)
    grid = sweeps.validate_sweep_grid(
        {**loaded_suite.sweep, **sweeps.validate_sweep_grid({} if sweep is None else sweep)}
    )
    case_count = len(case_specs) * len(sweeps.list_sweep_points(grid))
    if episodes * case_count > MAX_TOTAL_EPISODES:
        raise ValueError(
            f"{episodes:,} episodes for each of {case_count:,} cases is over the limit of {MAX_TOTAL_EPISODES:,} "
            "in a run. Ask for fewer, or split the run."
        )
    device = None if device is None else devices.validate_device_name(device)
    if batch_size is None:
        batch_size = _choose_batch_size(device, episodes * case_count)
    config = BenchmarkConfig(
        tasks=tasks,
        case_specs=case_specs,
        episodes=episodes,
        seed=validation.validate_integer("seed", loaded_suite.seed if seed is None else seed, 0),
        batch_size=validation.validate_integer("batch size", batch_size, 1),
        suite=loaded_suite,
        sweep=grid,
        detectors=_select_detectors(
            loaded_suite, tasks, False if detectors is None and agents is not None else detectors
        ),
        metrics=custom_metrics,
        device=device,
    )
    _raise_if_options_conflict(config)
    return config


def _resolve_tasks(
    suite: suites.Suite, task_names: list[str], options: Mapping[str, Any] | None, metrics: tuple[Metric, ...]
) -> dict[str, TaskConfig]:
    tasks_with_options = [env for env, section in suite.parts.items() if section.options]
    if tasks_with_options and suite.parts.keys().isdisjoint(task_names):
        raise ValueError(
            f"Suite {suite.name} has options for {', '.join(tasks_with_options)}, but no table for the selected "
            f"{', '.join(task_names)}. Add a table, or select another environment."
        )
    tasks = {}
    for env, run_options in task_config.distribute_options(options, task_names).items():
        specs.get_benchmark_spec(env)  # raises if the task has none
        suite_options = suite.get_section(env).options
        task_options.validate_task_options(f"A suite's {env}", env, suite_options)
        tasks[env] = task_config.resolve_task_config(env, {**suite_options, **run_options}, metrics)
    return tasks


def _select_detectors(
    suite: suites.Suite, tasks: Mapping[str, TaskConfig], detectors: bool | None
) -> dict[str, bool | tuple[str, ...]]:
    """Return the detectors to compare in each task. With None, they are the suite's, in the tasks without options."""
    selected: dict[str, bool | tuple[str, ...]] = {}
    if detectors is None:
        sections = {env: suite.get_section(env) for env, task in tasks.items() if not task.options}
        selected = {env: section.detectors for env, section in sections.items() if section.detectors}
    elif validation.validate_bool("detectors", detectors):
        selected = dict.fromkeys(list(filter(specs.has_detectors, tasks)) or tasks, True)
    for env in selected:
        specs.get_detector_variants(env)  # raises if the task has none
        if options := tasks[env].options:
            raise ValueError(f"Detectors are compared under default options, but [{env}] sets {', '.join(options)}.")
    return selected


def _choose_batch_size(device: str | None, total_episode_count: int) -> int:
    """A GPU needs wide batches to be saturated. On a CPU, even a small run gets a chunk for each core."""
    if not (device.startswith("cpu") if device else devices.is_on_cpu()):
        return _GPU_BATCH_SIZE
    episodes_per_core = -(-total_episode_count // devices.get_core_count())
    return min(max(episodes_per_core, _MIN_CPU_BATCH_SIZE), _MAX_CPU_BATCH_SIZE)


def _raise_if_options_conflict(config: BenchmarkConfig) -> None:
    """Raise a ValueError if any two of the sweep, the run's options and an agent's options set the same option."""
    for env, task in config.tasks.items():
        if swept := [name for name in config.sweep if name in task.options]:
            raise ValueError(f"{swept[0]} is both swept and in the options of [{env}]. Remove one of them.")
    for case_id, (agent, _) in config.case_specs.items():
        if swept := [name for name in config.sweep if name in agent.controller.options]:
            raise ValueError(f"{swept[0]} is both swept and in the task options of the agent {agent.name}.")
        try:
            agent.merge_task_options(config.tasks[case_id.env].options)
        except ValueError as error:
            raise ValueError(f"{error} Remove that option, or select other agents.") from None
