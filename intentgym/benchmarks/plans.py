"""`benchmarks.plan`: a validated benchmark that can run in memory."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from intentgym.benchmarks import detectors as detector_library
from intentgym.benchmarks.analysis import episode_samples
from intentgym.benchmarks.configuration import case_builder, fingerprints
from intentgym.benchmarks.configuration.benchmark_config import BenchmarkConfig, resolve_config
from intentgym.benchmarks.configuration.case_builder import PluginFailure
from intentgym.benchmarks.configuration.name_parsing import NameSelection
from intentgym.benchmarks.execution import case_execution
from intentgym.benchmarks.execution.worker_pools import Scheduler
from intentgym.core import validation


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class BenchmarkPlan(BenchmarkConfig):
    """A configuration with its detector comparison. Its cases are built on first use."""

    detector_comparison: detector_library.DetectorComparison | None

    @functools.cached_property
    def built_cases(self) -> case_builder.BuiltCases:
        return case_builder.build_cases(self)

    @functools.cached_property
    def fingerprints(self) -> dict[str, str]:
        """A digest of each plug-in, policy file and user file, keyed by its kind and name, as in `agent NAME`."""
        return fingerprints.compute_fingerprints(self, self.built_cases)

    def run(
        self, on_progress: Callable[[int], object] = lambda episode_count: None, scheduler: Scheduler = None
    ) -> pd.DataFrame:
        """Return one row for each episode. A failing plug-in is left out, with a warning and in `attrs["failures"]`."""
        episodes, failures, _ = case_execution.execute_cases(self, self.built_cases, {}, on_progress, scheduler)
        definitions = [metric.definition for metric in self.metrics]
        episodes = episode_samples.add_run_columns(episodes, self.seed, self.recorded_options, definitions)
        return attach_failures(episodes, failures)


def plan(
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
) -> BenchmarkPlan:
    """Validate a benchmark's settings. Missing ones come from `suite`: by default `quick`, or with `agents`, `full`.

    Names are a list, or a string with commas. `envs` also takes `TaskSpec`s. `agents` and `users` also take objects,
    or a dict that names them. `add` runs further agents beside the suite's.
    `options` are task options, and each goes to the selected tasks that have it. `metrics` adds `Metric`s or functions.
    `sweep` maps parameters to their values. `detectors` turns the detector comparison on or off.
    `device` is `cpu`, `gpu` or one device such as `gpu:1`. By default JAX takes a GPU if it finds one.
    """
    config = resolve_config(
        *(envs, agents, users, episodes, seed, batch_size),
        suite=suite,
        add=add,
        options=options,
        metrics=metrics,
        sweep=sweep,
        detectors=detectors,
        device=device,
    )
    comparison = _configure_detector_comparison(config)
    if detectors and comparison is None:
        raise ValueError("detectors=True needs a built-in user, but every user of this run is a plug-in.")
    return BenchmarkPlan(**vars(config), detector_comparison=comparison)


def attach_failures(episodes: pd.DataFrame, failures: Iterable[PluginFailure]) -> pd.DataFrame:
    """Warn of each failure, and record it in `episodes.attrs["failures"]`."""
    episodes.attrs["failures"] = []
    for failure in failures:
        warnings.warn(str(failure), RuntimeWarning, skip_file_prefixes=(str(Path(__file__).parent),))
        episodes.attrs["failures"].append(failure._asdict())
    return episodes


def _configure_detector_comparison(config: BenchmarkConfig) -> detector_library.DetectorComparison | None:
    cases = {
        case_id: spec
        for case_id, spec in config.case_specs.items()
        if case_id.env in config.detectors and not spec.user.plugin
    }
    if not cases:
        return None
    comparison = detector_library.configure_comparison_for_cases(cases, config.episodes, config.seed)
    selected = {}
    for env, variants in comparison.variants.items():
        names = variants if isinstance(choice := config.detectors[env], bool) else choice
        selected[env] = {name: validation.validate_choice("detector", name, variants) for name in names}
    return dataclasses.replace(comparison, variants=selected)
