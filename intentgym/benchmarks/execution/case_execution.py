"""Stage 3 of a benchmark: runs the episodes in chunks, and leaves out the plug-ins that fail."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from concurrent.futures import CancelledError
from typing import NamedTuple

import pandas as pd

from intentgym import envs
from intentgym.agents.plugin_agents import PythonAgent
from intentgym.benchmarks.configuration import case_builder, case_selection, task_config
from intentgym.benchmarks.configuration.benchmark_config import BenchmarkConfig
from intentgym.benchmarks.configuration.case_builder import BuiltCases, PluginFailure, SweptCaseId
from intentgym.benchmarks.execution import episode_table, worker_pools
from intentgym.benchmarks.execution.executors import HostInfo, LostJob, WorkerPool
from intentgym.benchmarks.simulation import program_sharing
from intentgym.benchmarks.simulation.benchmark_case import BenchmarkCase
from intentgym.benchmarks.simulation.compiled_rollout import EpisodeTotals
from intentgym.core import plugin_loading, task_registry

_MAX_PYTHON_BATCH_SIZE = 128
"""A Python agent is slow, so its chunks are smaller, and an interruption loses as little time."""

type ChunkKey = tuple[SweptCaseId, range]
type ChunkStore = MutableMapping[ChunkKey, EpisodeTotals]
"""The finished chunks: a dict, or a `DiskChunkStore`."""


class ExecutionResult(NamedTuple):
    episodes: pd.DataFrame
    failures: list[PluginFailure]
    hosts: list[HostInfo]


class _Job(NamedTuple):
    case: BenchmarkCase
    seed: int
    episodes: range
    capacity: int


class _PluginError(NamedTuple):
    """The result of a job in which outside code raised."""

    cause: str


def execute_cases(
    config: BenchmarkConfig,
    built: BuiltCases,
    store: ChunkStore,
    on_progress: Callable[[int], object] = lambda episode_count: None,
    scheduler: worker_pools.Scheduler = None,
) -> ExecutionResult:
    """Run the episodes of `built` that `store` lacks, add them to it, and return the table of all episodes."""
    cases, failures = built.cases, {failure[:3]: failure for failure in built.failures}
    if config.episodes <= program_sharing.MAX_SHARED_EPISODES:
        cases = program_sharing.share_programs(cases)
    finished: dict[SweptCaseId, list[range]] = {swept_id: [] for swept_id in cases}
    for swept_id, episodes in store:
        finished[swept_id].append(episodes)
        on_progress(len(episodes))

    def is_included(swept_id: SweptCaseId) -> bool:
        return not any(failure.excludes_case(swept_id.case_id) for failure in failures.values())

    jobs = (((swept_id, job), job) for swept_id, job in _generate_jobs(config, cases, finished))
    plugins = {plugin for case_id in config.case_specs for plugin in config.list_plugins(case_id)}
    for agent in {spec.agent for spec in config.case_specs.values()}:
        plugins.update(task_config.find_option_plugins(agent.controller.options))
    with worker_pools.open_worker_pool(scheduler, plugins, config.device) as pool:
        for (swept_id, job), result in pool.run_jobs(_run_job, jobs, lambda key: is_included(key[0])):
            if not isinstance(result, _PluginError | LostJob):
                store[swept_id, job.episodes] = result
                finished[swept_id].append(job.episodes)
                on_progress(len(job.episodes))
            elif is_included(swept_id):
                failure = _attribute_failure(config, pool, swept_id, job, result.cause)
                failures.setdefault(failure[:3], failure)

    # Delete the completed chunks of a failed plug-in: they may be invalid, and a fix may keep its fingerprint.
    for swept_id in [swept_id for swept_id in finished if not is_included(swept_id)]:
        for episodes in finished.pop(swept_id):
            del store[swept_id, episodes]
    if not finished:
        raise ValueError("\n".join(map(str, failures.values())))
    chunks = (
        (swept_id, episodes, store[swept_id, episodes])
        for swept_id, ranges in finished.items()
        for episodes in sorted(ranges, key=lambda episodes: episodes.start)
    )
    table = episode_table.build_episode_table(config.tasks, chunks)
    return ExecutionResult(table, sorted(failures.values()), pool.hosts)


def _generate_jobs(
    config: BenchmarkConfig, cases: Mapping[SweptCaseId, BenchmarkCase], finished: Mapping[SweptCaseId, list[range]]
) -> Iterator[tuple[SweptCaseId, _Job]]:
    """Yield a job for each missing chunk."""
    capacity = min(config.batch_size, config.episodes)
    missing: list[ChunkKey] = []
    for swept_id, case in cases.items():
        chunk_size = min(capacity, _MAX_PYTHON_BATCH_SIZE) if isinstance(case.agent, PythonAgent) else capacity
        missing += [(swept_id, gap) for gap in _split_gaps(finished[swept_id], config.episodes, chunk_size)]
    # The first chunk of each program goes first, so that the cores compile different programs.
    programs = {key: program_sharing.get_compilation_key((case.task, case.agent)) for key, case in cases.items()}
    first_chunks = set({programs[chunk[0]]: chunk for chunk in reversed(missing)}.values())
    for swept_id, episodes in sorted(missing, key=lambda chunk: (chunk not in first_chunks, chunk[1].start)):
        yield swept_id, _Job(cases[swept_id], config.seed, episodes, capacity)


def _split_gaps(finished: list[range], episode_count: int, chunk_size: int) -> Iterator[range]:
    """Yield the episodes outside `finished`, whose ranges may have any size, in chunks of `chunk_size`."""
    start = 0
    for episodes in [*sorted(finished, key=lambda episodes: episodes.start), range(episode_count, episode_count)]:
        for first in range(start, episodes.start, chunk_size):
            yield range(first, min(first + chunk_size, episodes.start))
        start = episodes.stop


def _run_job(job: _Job) -> EpisodeTotals | _PluginError:
    try:
        return job.case.run_episodes(job.seed, job.episodes, job.capacity)
    except (Exception, SystemExit) as error:
        if not job.case.checks_faults or isinstance(error, MemoryError | CancelledError):
            raise
        return _PluginError(plugin_loading.describe_error(error))


def _attribute_failure(
    config: BenchmarkConfig, pool: WorkerPool, swept_id: SweptCaseId, job: _Job, cause: str
) -> PluginFailure:
    """Return the plug-in that made `job` fail. Raise `OSError` if it has none, so that a lost job ends the run.

    Among several, the agent and then the user are replaced by the task's defaults, until the episodes succeed.
    """
    (env, agent_name, user_name), sweep_point = swept_id
    (agent, user), task = config.case_specs[swept_id.case_id], config.tasks[env]
    suspects = []
    if agent.plugins or not task_registry.is_builtin(env):
        suspects.append(("agent", agent_name, user))
    if user.plugin:
        suspects.append(
            ("user", user_name, case_selection.resolve_user(env, envs.get_environment_spec(env).default_user))
        )
    if task.plugins:
        suspects.append(("task", env, user))
    if not suspects:
        raise OSError(f"{agent_name} in {env}: {cause}")
    builder = case_builder.CaseBuilder(task, config.sweep)
    for kind, name, probe_user in suspects[:-1]:
        try:
            probe = job._replace(case=builder.build_unassisted_case(probe_user, sweep_point))
        except case_builder.AgentBuildError:
            return PluginFailure(env, kind, name, cause)
        ((_, result),) = pool.run_jobs(_run_job, [(None, probe)])
        if not isinstance(result, _PluginError | LostJob):
            return PluginFailure(env, kind, name, cause)
        cause = result.cause
    return PluginFailure(env, *suspects[-1][:2], cause)
