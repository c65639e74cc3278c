"""Sweeps the alarm threshold of each estimator, on episodes that are the same for all."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from intentgym import envs as environments
from intentgym.benchmarks.analysis.episode_samples import ALL_USERS
from intentgym.benchmarks.analysis.summary_statistics import estimate_from_totals
from intentgym.benchmarks.analysis.table_formatting import get_interval_columns
from intentgym.benchmarks.calibration import (
    TUNING_SEED,
    compute_false_alarm_rate,
    get_belief_accumulator,
    get_tuning_user,
)
from intentgym.benchmarks.configuration.case_selection import CaseId, CaseSpec, resolve_cases
from intentgym.benchmarks.configuration.name_parsing import NameSelection, parse_plain_names
from intentgym.benchmarks.detector_variants import DetectorVariant
from intentgym.benchmarks.detectors import recorded_episodes, reliability
from intentgym.benchmarks.detectors.recorded_episodes import RecordedEpisodes, ScoredBeliefs
from intentgym.benchmarks.metrics import RatioMetric, definitions
from intentgym.benchmarks.specs import DEFAULT_EPISODE_COUNT, get_detector_variants, has_detectors
from intentgym.core import task_registry, validation
from intentgym.core.runtime import devices
from intentgym.estimators import Estimator, calibration

MATCHED_FALSE_ALARMS_PER_100 = 0.5
"""The rate on the tuning user at which the detectors are compared."""
_CURVE_FALSE_ALARMS_PER_100 = 0.05, 0.2, 1.2, 3, 8
_CURVE_RATE_TOLERANCE = 0.3
DEFAULT_OPERATING_POINT, MATCHED_OPERATING_POINT, CURVE_OPERATING_POINT = "own", "matched", "curve"
"""The values of the column `point` in result files."""
_DELAY = RatioMetric("delay_steps", "Delay, steps", "delay_steps", "detected", decimals=2)
DETECTOR_METRICS = (*definitions.make_alarm_metrics("scored"), _DELAY, definitions.make_belief_metrics("scored")[0])


class DetectorResults(NamedTuple):
    detectors: pd.DataFrame
    """The rows of `detectors.csv`: one for each estimator, threshold and user."""
    calibration: pd.DataFrame
    """The rows of `calibration.csv`: the reliability diagrams at the default and the matched thresholds."""


class _OperatingPoint(NamedTuple):
    kind: str
    threshold: float | None
    estimator: Estimator


@dataclass(frozen=True)
class DetectorComparison:
    """The validated settings of a comparison. Each mapping is keyed by environment."""

    variants: Mapping[str, Mapping[str, DetectorVariant]]
    users: Mapping[str, Mapping[str, object]]
    """The user objects by name."""
    episodes: Mapping[str, int]
    seed: int

    @property
    def estimator_count(self) -> int:
        return sum(map(len, self.variants.values()))

    def run(self, on_progress: Callable[[int], object] = lambda estimator_count: None) -> DetectorResults:
        """Run the comparison. `on_progress(1)` is called after each estimator, from any thread."""
        envs = list(self.variants)
        recordings = dict(zip(envs, devices.map_on_thread_pool(self._record_episodes, envs), strict=True))

        def evaluate_variant(job: tuple[str, str]) -> list[DetectorResults]:
            env, name = job
            variant, (tuning, by_user) = self.variants[env][name], recordings[env]
            labels = {"env": env, "estimator": name, "model": variant.model, "detector": variant.detector}
            results = [_evaluate_point(labels, point, by_user) for point in _find_operating_points(variant, tuning)]
            on_progress(1)
            return results

        jobs = [(env, name) for env, names in self.variants.items() for name in names]
        results = [result for results in devices.map_on_thread_pool(evaluate_variant, jobs) for result in results]
        if not results:
            raise ValueError(f"No detector in {', '.join(envs)} reaches any false alarm rate of the comparison.")
        return DetectorResults(*(_concatenate_tables(tables) for tables in zip(*results, strict=True)))

    def _record_episodes(self, env: str) -> tuple[RecordedEpisodes, dict[str, RecordedEpisodes]]:
        """Return the tuning episodes, and the scored episodes by user. They never share a seed."""
        record = functools.partial(recorded_episodes.record_episodes, env)
        tuning_seed = TUNING_SEED + 1 if self.seed == TUNING_SEED else TUNING_SEED
        tuning = record(get_tuning_user(env), get_detector_variants(env).max_episodes, tuning_seed)
        return tuning, {name: record(user, self.episodes[env], self.seed) for name, user in self.users[env].items()}


def configure_comparison(
    envs: NameSelection = None,
    users: NameSelection = None,
    episodes: int = DEFAULT_EPISODE_COUNT,
    seed: int = 0,
    estimators: NameSelection = None,
) -> DetectorComparison:
    """Validate the arguments of `compare`, and return the comparison without running it."""
    cases = resolve_cases(envs, None, users)
    if envs is not None:
        for case_id in cases:
            get_detector_variants(case_id.env)  # raises if the task has none
    return configure_comparison_for_cases(cases, episodes, seed, estimators)


def configure_comparison_for_cases(
    cases: Mapping[CaseId, CaseSpec], episodes: int, seed: int, estimators: NameSelection = None
) -> DetectorComparison:
    """Return the comparison for the users of `cases`, in those of their environments that have detectors."""
    episodes, seed = validation.validate_integer("episodes", episodes, 1), validation.validate_integer("seed", seed, 0)
    users: dict[str, dict[str, object]] = {}
    for case_id, case in cases.items():
        if has_detectors(case_id.env):
            users.setdefault(case_id.env, {})[case_id.user] = case.user.user
    if not users:
        supported = " and ".join(filter(has_detectors, task_registry.list_builtin_tasks()))
        raise ValueError(f"Detectors are compared only in {supported}, and in tasks whose BenchmarkSpec has detectors.")
    variants = {env: build_detector_variants(env) for env in users}
    if estimators is not None:
        variants = _select_variants(variants, parse_plain_names("estimators", estimators))
    episode_counts = {env: min(episodes, get_detector_variants(env).max_episodes) for env in variants}
    return DetectorComparison(variants, {env: users[env] for env in variants}, episode_counts, seed)


def compare(
    envs: NameSelection = None,
    users: NameSelection = None,
    episodes: int = DEFAULT_EPISODE_COUNT,
    seed: int = 0,
    estimators: NameSelection = None,
) -> DetectorResults:
    """Compare the tasks' detectors at matched false alarm rates.

    `estimators` selects rows of the comparison by name, and the other arguments are as in `benchmarks.plan`.
    """
    return configure_comparison(envs, users, episodes, seed, estimators).run()


def build_detector_variants(env: str) -> dict[str, DetectorVariant]:
    world = environments.make_task(env, None).world
    return get_detector_variants(env).build_variants(lambda name: environments.make_estimator(env, name, world))


def _select_variants(
    variants: Mapping[str, Mapping[str, DetectorVariant]], names: list[str]
) -> dict[str, dict[str, DetectorVariant]]:
    """Return the variants in `names`, by environment, without the environments that have none of them."""
    known_names = {name: None for by_name in variants.values() for name in by_name}
    for name in names or [""]:
        validation.validate_choice("estimator", name, known_names)
    selected = {env: {name: x for name, x in by_name.items() if name in names} for env, by_name in variants.items()}
    return {env: by_name for env, by_name in selected.items() if by_name}


def _concatenate_tables(tables: tuple[pd.DataFrame, ...]) -> pd.DataFrame:
    return pd.concat([table for table in tables if len(table)] or tables, ignore_index=True)


def _find_operating_points(variant: DetectorVariant, tuning: RecordedEpisodes) -> Iterator[_OperatingPoint]:
    """Yield the default threshold, and one for each false alarm rate that the detector can reach on `tuning`."""

    @functools.cache
    def compute_rate(threshold: float) -> float:
        estimator = calibration.with_threshold(variant.estimator, threshold)
        return compute_false_alarm_rate(recorded_episodes.score_estimator(tuning, estimator))

    if variant.has_default_threshold:
        yield _OperatingPoint(DEFAULT_OPERATING_POINT, calibration.get_threshold(variant.estimator), variant.estimator)
    targets = [(MATCHED_OPERATING_POINT, MATCHED_FALSE_ALARMS_PER_100, calibration.RATE_TOLERANCE)]
    targets += [(CURVE_OPERATING_POINT, rate, _CURVE_RATE_TOLERANCE) for rate in _CURVE_FALSE_ALARMS_PER_100]
    thresholds = set()
    for kind, rate_per_100, tolerance in targets:
        with contextlib.suppress(calibration.UnreachableRateError):
            result = calibration.search_threshold(variant.estimator, compute_rate, rate_per_100 / 100, tolerance)
            if result.threshold not in thresholds:
                thresholds.add(result.threshold)
                yield _OperatingPoint(kind, result.threshold, result.estimator)


def _evaluate_point(
    labels: dict[str, str], point: _OperatingPoint, by_user: Mapping[str, RecordedEpisodes]
) -> DetectorResults:
    totals = {
        user: pd.DataFrame(recorded_episodes.score_estimator(recorded, point.estimator))
        for user, recorded in by_user.items()
    }
    # Users share each episode's random streams, so an episode index is one sample, not one for each user.
    totals[ALL_USERS] = sum(totals.values())
    diagrams = {} if point.kind == CURVE_OPERATING_POINT else _compute_reliability_diagrams(point.estimator, by_user)
    delay = _DELAY._replace(limits=(0, get_belief_accumulator(labels["env"]).detection_steps - 1))
    rows, bins = [], []
    for user, samples in totals.items():
        row_labels = labels | {"point": point.kind, "user": user}
        row: dict[str, Any] = row_labels | {"threshold": np.nan if point.threshold is None else point.threshold}
        for metric in DETECTOR_METRICS:
            interval = estimate_from_totals(delay if metric is _DELAY else metric, samples)
            row |= zip(get_interval_columns(metric.name), interval, strict=True)
        row["calibration_error"] = np.nan
        if diagrams:
            row["calibration_error"] = reliability.compute_expected_calibration_error(diagrams[user])
            bins += [row_labels | bin_row for bin_row in diagrams[user].to_dict("records")]
        rows.append(row)
    return DetectorResults(pd.DataFrame(rows), pd.DataFrame(bins))


def _compute_reliability_diagrams(
    estimator: Estimator, by_user: Mapping[str, RecordedEpisodes]
) -> dict[str, pd.DataFrame]:
    beliefs = {
        user: recorded_episodes.collect_scored_beliefs(recorded, estimator) for user, recorded in by_user.items()
    }
    beliefs[ALL_USERS] = ScoredBeliefs(*np.concatenate(list(beliefs.values()), 1))
    return {user: reliability.compute_reliability_bins(scored) for user, scored in beliefs.items()}
