"""A table of episodes, grouped into the independent samples that confidence intervals need."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from intentgym.agents.catalog import ORACLE_NAME
from intentgym.benchmarks.configuration import sweeps
from intentgym.benchmarks.metrics import MetricDefinition, MetricSet, RatioMetric, custom_metrics
from intentgym.benchmarks.metrics.definitions import CUSTOM_METRICS_COLUMN, SEED_COLUMN, TASK_OPTIONS_COLUMN
from intentgym.benchmarks.specs import get_metric_set
from intentgym.core import task_registry

ALL_USERS = "all"
REQUIRED_COLUMNS = "env", "agent", "user", "episode", "return"
_DEFAULT_OPTIONS = "default"

Indices = NDArray[np.intp]
Floats = NDArray[np.float64]


def add_run_columns(
    episodes: pd.DataFrame,
    seed: int,
    options: Mapping[str, Mapping[str, Any]],
    metrics: Sequence[MetricDefinition] = (),
) -> pd.DataFrame:
    """Add `seed`, `task_options` and, given `metrics`, `custom_metrics` to `episodes`, where it lacks them.

    `options` is keyed by environment. They are columns because `pd.concat` and CSV files drop `attrs`.
    """
    env_codes, envs = pd.factorize(episodes["env"])
    digests = pd.array([_hash_options(options.get(env, {})) for env in envs], dtype="str")
    columns = {
        SEED_COLUMN: seed if seed <= np.iinfo(np.int64).max else str(seed),
        TASK_OPTIONS_COLUMN: digests.take(env_codes),
    }
    if metrics:
        columns[CUSTOM_METRICS_COLUMN] = custom_metrics.format_declarations(metrics)
    return episodes.assign(**{name: values for name, values in columns.items() if name not in episodes})


def get_stored_metric_set(env: str, metrics: Sequence[MetricDefinition] = ()) -> MetricSet:
    """Return the metric set for results of `env`, extended by the custom `metrics` of their run."""
    if env not in task_registry.list_tasks():
        # Not `get_task`, which would import a `module:object` reference from a result file.
        raise ValueError(
            f"The results are of the task {env!r}, which is not registered, so its metrics are unknown. "
            "Install it, or import the module that passes its TaskSpec to register_task."
        )
    return get_metric_set(env).extend(*metrics)


def _hash_options(options: Mapping[str, Any]) -> str:
    text = json.dumps(dict(options), sort_keys=True, default=str)
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()[:12]}" if options else _DEFAULT_OPTIONS


class EpisodeSelection(NamedTuple):
    """The rows of one agent with one user, or with all users."""

    rows: Indices
    sample_indices: Indices
    """For each row. Users share random streams, so the rows of all users with one seed and episode are one sample."""
    regrets: Floats
    """For each row. NaN where `oracle` did not run the same episode with the same user."""


class EpisodeGroup:
    """The episodes of one environment at one point of a sweep."""

    def __init__(self, episodes: pd.DataFrame, labels: dict[str, Any], rows: Mapping[str, Mapping[str, Indices]]):
        self.episodes, self.labels, self._rows = episodes, labels, rows
        self.metric_set = self._build_metric_set()
        self._runs: dict[str, dict[tuple[str | None, str | None], None]] = {agent: {} for agent in rows}
        """The `(seed, task_options)` of each agent's rows. None stands for a missing value."""
        self._run_codes: dict[tuple[str | None, str | None], int] = {}
        self._episode_keys = {
            agent: {user: self._build_episode_keys(agent, user) for user in by_user} for agent, by_user in rows.items()
        }
        self.selections = {agent: self._build_selections(agent) for agent in rows}
        """By agent and then by user, `ALL_USERS` included."""

    def get_column(self, name: str, rows: Indices) -> Floats:
        """Return the values of column `name` in `rows`, or NaN if the table lacks it."""
        if name not in self.episodes:
            return np.full(len(rows), np.nan)
        return self.episodes[name].array.take(rows).to_numpy(float, na_value=np.nan)

    def compute_totals(self, metric: RatioMetric, agent: str, user: str = ALL_USERS) -> tuple[Floats, Floats] | None:
        """Return the numerator and denominator of `metric` in each sample, or None if the agent lacks the metric."""
        rows, sample_indices, regrets = self.selections[agent][user]
        totals = []
        for name in metric.numerator, metric.denominator:
            if name == "regret":
                values = regrets
            else:
                values = np.ones(len(rows)) if name == "episodes" else self.get_column(name, rows)
            if name in self.metric_set.mean_denominators:
                values = values * self.get_column(self.metric_set.mean_denominators[name], rows)
            totals.append(np.bincount(sample_indices, values))
            if np.isnan(totals[-1]).any():
                return None
        return totals[0], totals[1]

    def check_paired(self, agents: list[str]) -> None:
        """Raise ValueError unless all `agents` ran the same episodes with the same users and task options."""
        env = self.labels["env"]
        for index, column in enumerate((SEED_COLUMN, TASK_OPTIONS_COLUMN)):
            agent_by_value = {run[index]: agent for agent in reversed(agents) for run in self._runs[agent]}
            if len(agent_by_value) > 1:
                details = ", ".join(f"{value or 'none'} for {agent}" for value, agent in agent_by_value.items())
                raise ValueError(
                    f"Paired comparisons need one value of {column}, but the rows of {env} have {details}. "
                    + (
                        _get_missing_value_hint(column)
                        if None in agent_by_value
                        else f"Join only runs with the same {column}."
                    )
                )
        for agent in agents[1:]:
            expected, actual = self._episode_keys[agents[0]], self._episode_keys[agent]
            if expected.keys() != actual.keys():
                detail = f"users {', '.join(expected)} and users {', '.join(actual)}"
            elif user := next((x for x in expected if not _are_same_keys(expected[x], actual[x])), None):
                detail = f"different episode numbers with user {user}: {len(expected[user]):,} and "
                detail += f"{len(actual[user]):,} episodes"
            else:
                continue
            raise ValueError(f"Cannot pair {agents[0]} and {agent} in {env}, which ran {detail}.")

    def _build_metric_set(self) -> MetricSet:
        """Return the task's metrics, extended by the custom metrics that this group's rows declare."""
        metric_set = get_stored_metric_set(self.labels["env"])
        if CUSTOM_METRICS_COLUMN not in self.episodes:
            return metric_set
        rows = np.concatenate([rows for by_user in self._rows.values() for rows in by_user.values()])
        cells = self.episodes[CUSTOM_METRICS_COLUMN].take(rows).dropna().unique()
        return metric_set.extend(*custom_metrics.parse_declarations(cells))

    def _build_episode_keys(self, agent: str, user: str) -> pd.Index:
        """Return one integer for each row's `(seed, task_options, episode)`. Raise ValueError if one is repeated."""
        rows = self._rows[agent][user]
        (seed_codes, seeds), (option_codes, options) = (
            self._factorize(name, rows) for name in (SEED_COLUMN, TASK_OPTIONS_COLUMN)
        )
        runs = [(seed, option) for seed in seeds for option in options]
        self._runs[agent] |= dict.fromkeys(runs)
        run_codes = np.array([self._run_codes.setdefault(run, len(self._run_codes)) for run in runs], np.int64)
        numbers = self.get_column("episode", rows).astype(np.int64)
        keys = pd.Index(run_codes[seed_codes * len(options) + option_codes] << 32 | numbers)
        if not keys.is_unique:
            raise ValueError(
                f"Episode {numbers[keys.duplicated()][0]} of agent {agent} with user {user} in {self.labels['env']} "
                "is in the table twice. Keep each agent from one run of a seed, or rename it in the others."
            )
        return keys

    def _factorize(self, column: str, rows: Indices) -> tuple[Indices, list[str | None]]:
        """Return each row's code, and the distinct values as text, since `pd.concat` can turn 1 into 1.0."""
        if column not in self.episodes:
            return np.zeros(len(rows), np.intp), [None]
        codes, values = self.episodes[column].array.take(rows).factorize(use_na_sentinel=False)
        return codes, [None if pd.isna(value) else str(value).removesuffix(".0") for value in values]

    def _build_selections(self, agent: str) -> dict[str, EpisodeSelection]:
        seeds, options = (set(values) for values in zip(*self._runs[agent], strict=True))
        prefix = f"Cannot pool the rows of agent {agent} in {self.labels['env']}"
        if None in seeds and len(seeds) > 1:
            raise ValueError(f"{prefix}: only some have a {SEED_COLUMN}. {_get_missing_value_hint(SEED_COLUMN)}")
        if len(options) > 1:
            raise ValueError(
                f"{prefix}: they have different {TASK_OPTIONS_COLUMN} ({', '.join(sorted(map(str, options)))}). "
                "Summarise each run separately, or rename the agent in one."
            )
        keys, selections = self._episode_keys[agent], {}
        for user, rows in self._rows[agent].items():
            regrets = np.full(len(rows), np.nan)
            if (oracle_rows := self._rows.get(ORACLE_NAME, {}).get(user)) is not None:
                matches = self._episode_keys[ORACLE_NAME][user].get_indexer(keys[user])
                oracle_returns = np.where(matches < 0, np.nan, self.get_column("return", oracle_rows[matches]))
                regrets = oracle_returns - self.get_column("return", rows)
            selections[user] = EpisodeSelection(rows, pd.factorize(keys[user], sort=True)[0], regrets)
        all_rows, _, all_regrets = map(np.concatenate, zip(*selections.values(), strict=True))
        sample_indices = pd.factorize(np.concatenate(list(keys.values())), sort=True)[0]
        return selections | {ALL_USERS: EpisodeSelection(all_rows, sample_indices, all_regrets)}


def _are_same_keys(first: pd.Index, second: pd.Index) -> bool:
    return first.sort_values().equals(second.sort_values())


def _get_missing_value_hint(column: str) -> str:
    return f"Read results with benchmarks.load, which takes a missing {column} from manifest.json."


class EpisodeSamples:
    """A validated table of episodes, split into one `EpisodeGroup` for each environment and sweep point."""

    def __init__(self, episodes: pd.DataFrame) -> None:
        check_required_columns(episodes)
        self.keys = ["env", *sweeps.list_sweep_columns(episodes)]
        columns = [*self.keys, "agent", "user"]
        # A run without a sweep has NaN in the sweep columns of a run that it is joined with.
        indices = episodes.groupby(columns, sort=False, dropna=False).ngroup().to_numpy()
        grouped: dict[tuple[Any, ...], dict[str, dict[str, Indices]]] = {}
        row_groups = np.split(np.argsort(indices, kind="stable"), np.cumsum(np.bincount(indices)))[:-1]
        first_rows = episodes[columns].take([rows[0] for rows in row_groups]).itertuples(index=False)
        for (*labels, agent, user), rows in zip(first_rows, row_groups, strict=True):
            key = tuple(np.nan if pd.isna(label) else label for label in labels)
            grouped.setdefault(key, {}).setdefault(str(agent), {})[str(user)] = rows
        self.groups = [
            EpisodeGroup(episodes, dict(zip(self.keys, key, strict=True)), rows) for key, rows in grouped.items()
        ]

    @classmethod
    def from_episodes(cls, episodes: "pd.DataFrame | EpisodeSamples") -> "EpisodeSamples":
        return episodes if isinstance(episodes, EpisodeSamples) else cls(episodes)


def check_required_columns(episodes: pd.DataFrame) -> None:
    """Raise ValueError unless every row of `episodes` has a valid value in each of `REQUIRED_COLUMNS`."""
    if not isinstance(episodes, pd.DataFrame):
        raise ValueError(f"episodes must be a DataFrame, such as load(...).episodes, got a {type(episodes).__name__}.")
    for name in REQUIRED_COLUMNS:
        if name not in episodes:
            raise ValueError(f"The table of episodes has no column {name}.")
        if (is_missing := episodes[name].isna()).any():
            raise ValueError(f"The table of episodes has no {name} in row {is_missing.argmax() + 1:,}.")
    numbers = pd.to_numeric(episodes["episode"], errors="coerce")
    if not (is_valid := numbers.between(0, 2**32 - 1) & (numbers == numbers.round())).all():
        raise ValueError(
            f"episode must be an integer from 0 to 2**32 - 1, got {episodes['episode'][~is_valid].iloc[0]}."
        )
