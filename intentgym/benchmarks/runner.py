"""Runs the five stages of a benchmark with an output directory, from which an interrupted run resumes."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from intentgym.benchmarks import plans
from intentgym.benchmarks.configuration.case_builder import BuiltCases, PluginFailure
from intentgym.benchmarks.configuration.name_parsing import NameSelection
from intentgym.benchmarks.execution import case_execution
from intentgym.benchmarks.execution.executors import SchedulerLostError
from intentgym.benchmarks.execution.worker_pools import Scheduler
from intentgym.benchmarks.results import Results, compute_results
from intentgym.benchmarks.storage import manifests, result_files, run_directory
from intentgym.core.io import atomic_write
from intentgym.core.runtime import devices

_LOGGER = logging.getLogger("intentgym")

type ProgressDisplay = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]
"""Takes a description and a total, and yields a function that advances the count."""


def run(
    *names: Any,
    out: str | Path | None = None,
    overwrite: bool = False,
    scheduler: Scheduler = None,
    report: bool = True,
    replay: NameSelection = None,
    **settings: Any,
) -> pd.DataFrame:
    """Run a benchmark, and return the rows of `episodes.csv`. `names` and `settings` are as for `benchmarks.plan`.

    With `out`, it writes the files of `intentgym bench` there, and resumes an unfinished run. `overwrite` replaces
    another run's results, `report` writes `report.html`, and `replay` names the agents that the report replays.
    `scheduler` is a Dask address, cluster or client.
    """
    if out is None and (overwrite or replay is not None):
        raise ValueError(
            f"{'overwrite' if overwrite else 'replay'} requires out=, since no file is written without it."
        )
    plan = plans.plan(*names, **settings)
    if out is None:
        return plan.run(scheduler=scheduler)
    _, results = run_benchmark(plan, Path(out), overwrite=overwrite, scheduler=scheduler, report=report, replay=replay)
    return plans.attach_failures(results.episodes, (PluginFailure(**fields) for fields in results.manifest["failures"]))


@contextlib.contextmanager
def _hide_progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    yield lambda increment: None


def run_benchmark(
    plan: plans.BenchmarkPlan,
    out: Path | None,
    *,
    overwrite: bool = False,
    scheduler: Scheduler = None,
    report: bool = True,
    replay: NameSelection = None,
    progress: ProgressDisplay = _hide_progress,
    on_results: Callable[[Results], object] = lambda results: None,
    on_message: Callable[[str], object] = _LOGGER.warning,
) -> tuple[Path, Results]:
    """Run or resume `plan` in `out`, or in a directory under `results/`. Return that directory and the results.

    `on_results` is called before any result file is written.
    """
    from intentgym.benchmarks import report as report_library  # slow to import, and not needed without `out`

    replay_agents = report_library.validate_replay_agents(plan, replay)
    built = plan.built_cases  # an invalid setting must raise before anything is written

    def make_report_writer(results: Results) -> result_files.FileWriter:
        text = report_library.render_report(results, report_library.generate_replays(plan, results, replay_agents))
        return partial(Path.write_text, data=text, encoding="utf-8")

    # With a cluster, only its workers need the device.
    with (
        devices.use_device(plan.device if scheduler is None else None),
        run_directory.lock_run_directory(out, plan) as directory,
    ):
        if directory.is_complete and not overwrite:
            _verify_stored_run(plan, directory, scheduler, progress, on_message)
            on_results(results := result_files.load(directory.path))
            if report and not (report_path := directory.path / result_files.REPORT_FILE_NAME).exists():
                atomic_write.make_file_writer(report_path).write([make_report_writer(results)])
            return directory.path, results
        store = _begin_run(directory, overwrite, on_message)
        with _explain_resuming(directory.path):
            with progress("Episodes", plan.total_episode_count) as advance:
                execution = case_execution.execute_cases(plan, built, store, advance, scheduler)
            detector_tables: tuple[pd.DataFrame, ...] = ()
            if comparison := plan.detector_comparison:
                with progress("Detectors", comparison.estimator_count) as advance:
                    detector_tables = comparison.run(advance)
            manifest = manifests.build_manifest(plan, execution, scheduler is not None)
            results = compute_results(manifest | directory.compute_digests(store), execution.episodes, detector_tables)
            on_results(results)
            directory.write_results(results, make_report_writer(results) if report else None)
    return directory.path, results


def _begin_run(
    directory: run_directory.RunDirectory, overwrite: bool, on_message: Callable[[str], object]
) -> case_execution.ChunkStore:
    is_resumed = directory.is_resumable
    store = directory.begin_run(overwrite=overwrite)
    if stored_count := sum(len(episodes) for _, episodes in store):
        on_message(f"Resuming from the {stored_count:,} episodes that {directory.path} holds.")
    if is_resumed and directory.unverified_cases:
        on_message(
            "Plug-ins without a cache_key start from their first episode, because their inputs may have changed."
        )
    return store


@contextlib.contextmanager
def _explain_resuming(directory: Path) -> Iterator[None]:
    try:
        yield
    except SchedulerLostError:
        raise
    except OSError as error:
        raise OSError(
            f"{str(error).rstrip('.')}. The finished chunks are kept in {directory}: the same command resumes."
        ) from None


def _verify_stored_run(
    plan: plans.BenchmarkPlan,
    directory: run_directory.RunDirectory,
    scheduler: Scheduler,
    progress: ProgressDisplay,
    on_message: Callable[[str], object],
) -> None:
    """Rerun `directory.unverified_cases` in memory, and raise `FileExistsError` if the stored results differ."""
    cases = {swept_id: plan.built_cases.cases[swept_id] for swept_id in directory.unverified_cases}
    if not cases:
        on_message(f"{directory.path} already holds this run, so no episode was run. Pass --overwrite to run it again.")
        return
    on_message(
        f"{directory.path} already holds this run. Its plug-ins run again, to check that the results are current. "
        "Pass --overwrite to replace them instead."
    )
    store: case_execution.ChunkStore = {}
    with progress("Episodes", len(cases) * plan.episodes) as advance:
        failures = case_execution.execute_cases(plan, BuiltCases(cases, []), store, advance, scheduler).failures
    if failures:
        raise ValueError("\n".join(map(str, failures)))
    if not directory.matches_plugin_episodes(store):
        raise FileExistsError(
            f"{directory.path} already holds another run's results: a plug-in now gives different episodes, so "
            "something that it reads has changed. Choose another --out, or pass --overwrite."
        )
