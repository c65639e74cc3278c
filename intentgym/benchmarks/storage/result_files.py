"""Writes and reads the files of a benchmark's results."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from intentgym.benchmarks.analysis import episode_samples, table_formatting
from intentgym.benchmarks.configuration import sweeps
from intentgym.benchmarks.detectors import DetectorResults
from intentgym.benchmarks.metrics import COMMON_COLUMNS, MetricSet, custom_metrics
from intentgym.benchmarks.results import Manifest, Results, compute_results
from intentgym.benchmarks.storage.manifests import MANIFEST_FILE_NAME, read_manifest
from intentgym.core import task_registry
from intentgym.core.io import csv_escaping

REPORT_FILE_NAME, EPISODES_FILE_NAME = "report.html", "episodes.csv"
_TABLE_NAMES = "episodes", "summary", "leaderboard", "pairs", "seeds", "detectors", "calibration"
_NAME_COLUMNS = "agent", "other", "user", "worst_user", "training"
_DEFAULT_FLOAT_FORMAT = "%.6g"
# Nine digits restore a float32 threshold exactly, which matters where scores tie.
_FLOAT_FORMATS = {"episodes": None, "detectors": "%.9g", "calibration": "%.9g"}

type FileWriter = Callable[[Path], object]


def list_result_file_names() -> list[str]:
    """Return the name of every file that a run may write."""
    return [
        *(f"{name}.csv" for name in _TABLE_NAMES),
        *(f"{name}-{env}.png" for env in task_registry.list_tasks() for name in DetectorResults._fields),
        *("leaderboard.md", "leaderboard.tex", REPORT_FILE_NAME, MANIFEST_FILE_NAME),
    ]


def make_file_writers(results: Results) -> dict[str, FileWriter]:
    """Return a writer for each file of `results` except the report, by file name. The manifest is last."""
    writers: dict[str, FileWriter] = {
        f"{name}.csv": partial(_write_csv, table, _FLOAT_FORMATS.get(name, _DEFAULT_FLOAT_FORMAT))
        for name in _TABLE_NAMES
        if (table := getattr(results, name)) is not None and len(table)
    }
    if results.detectors is not None and results.calibration is not None:
        writers |= _make_plot_writers(results.detectors, results.calibration)
    texts = {}
    if len(results.leaderboard):
        texts["leaderboard.md"] = table_formatting.to_markdown(results.leaderboard)
        texts["leaderboard.tex"] = table_formatting.to_latex(results.leaderboard)
    texts[MANIFEST_FILE_NAME] = json.dumps(results.manifest, indent=2) + "\n"
    return writers | {name: partial(Path.write_text, data=text, encoding="utf-8") for name, text in texts.items()}


def load(folder: str | Path) -> Results:
    """Read the results that a run of any version wrote to the directory `folder`, and recompute its statistics.

    Each task of the run must be built in, installed or registered.
    """
    directory = Path(folder)
    manifest, path = read_manifest(directory), directory / EPISODES_FILE_NAME
    definitions = custom_metrics.read_metric_definitions(manifest)
    metric_sets = {env: episode_samples.get_stored_metric_set(env, definitions) for env in manifest["envs"]}
    length_columns = {name: x for metric_set in metric_sets.values() for name, x in metric_set.list_columns.items()}
    episodes = _read_csv(path, ("env", *length_columns))
    detector_tables = [
        _read_csv(directory / f"{name}.csv") for name in DetectorResults._fields if "detectors" in manifest
    ]
    try:
        _validate_episodes(episodes, manifest, metric_sets)
        for env, metric_set in metric_sets.items():
            for name, length_column in metric_set.list_columns.items():
                if name in episodes:  # CSV does not distinguish an empty list from a missing value
                    is_empty = episodes[name].isna() & episodes[length_column].notna() & (episodes["env"] == env)
                    episodes.loc[is_empty, name] = ""
        return compute_results(manifest, episodes, detector_tables)
    except ValueError as error:
        raise ValueError(f"{path} is not as the run wrote it. {error}") from None


def _make_plot_writers(detectors: pd.DataFrame, calibration: pd.DataFrame) -> dict[str, FileWriter]:
    from intentgym.benchmarks.detectors import plots  # matplotlib is slow to import

    return {
        f"{name}-{env}.png": partial(plot(table[table["env"] == env]).savefig, dpi=90)
        for name, table, plot in (
            ("detectors", detectors, plots.plot_detection_curves),
            ("calibration", calibration, plots.plot_reliability_diagrams),
        )
        for env in detectors["env"].unique()
    }


def _validate_episodes(episodes: pd.DataFrame, manifest: Manifest, metric_sets: Mapping[str, MetricSet]) -> None:
    """Raise a ValueError if a row, column or value is missing, or if a numeric value is not a finite number."""
    episode_samples.check_required_columns(episodes)
    if not manifest.get("failures"):
        for column in "env", "agent", "user":
            if missing := set(manifest[f"{column}s"]) - set(episodes[column].unique()):
                raise ValueError(f"It has no row of {column} {min(missing)}, which {MANIFEST_FILE_NAME} lists.")
    expected_columns, text_columns = set(COMMON_COLUMNS), {"env", *_NAME_COLUMNS}
    for env in episodes["env"].unique():
        if env not in metric_sets:
            raise ValueError(f"It has rows of env {env}, which {MANIFEST_FILE_NAME} does not list.")
        expected_columns.update(metric_sets[env].columns)
        text_columns.update(metric_sets[env].list_columns)
    # Versions before 0.4.0, whose manifest has no suite, wrote fewer columns.
    if "suite" in manifest and (missing := expected_columns - set(episodes)):
        raise ValueError(f"It has no column {min(missing)}.")
    numeric_columns = [name for name in episodes if name in expected_columns - text_columns]
    sweep_columns = sweeps.list_sweep_columns(episodes)
    for name in (*numeric_columns, *sweep_columns):
        values = episodes[name]
        if (is_invalid := values.notna() & ~np.isfinite(pd.to_numeric(values, errors="coerce").astype(float))).any():
            row = is_invalid.argmax()
            raise ValueError(f"{name} must be a finite number, got '{values.iloc[row]}' in row {row + 1:,}.")
    counts = episodes.groupby(["env", "agent", "user", *sweep_columns])[numeric_columns].count()
    is_complete = (counts == manifest["episodes"]) | (counts == 0)
    if not is_complete.all(axis=None):
        row, column_index = np.argwhere(~is_complete.to_numpy(bool))[0]
        env, agent, user, *_ = counts.index[row]
        raise ValueError(
            f"Agent {agent} with user {user} in {env} has {counts.iloc[row, column_index]:,} values of "
            f"{counts.columns[column_index]}, but {MANIFEST_FILE_NAME} gives {manifest['episodes']:,} episodes."
        )


def _write_csv(table: pd.DataFrame, float_format: str | None, path: Path) -> None:
    _map_names(table, csv_escaping.escape_formula).to_csv(path, index=False, float_format=float_format)


def _read_csv(path: Path, text_columns: tuple[str, ...] = ()) -> pd.DataFrame:
    """Read a table whose names stay strings, even if an agent is called `007` or `None`."""
    dtypes = dict.fromkeys((*_NAME_COLUMNS, *text_columns), str)
    try:
        table = pd.read_csv(path, dtype=dtypes, keep_default_na=False, na_values="")
    except ValueError as error:
        raise ValueError(f"{path} is not as the run wrote it: {error}") from None
    return _map_names(table, csv_escaping.unescape_formula)


def _map_names(table: pd.DataFrame, convert: Callable[[str], str]) -> pd.DataFrame:
    """Apply `convert` to the columns that hold names. If no name changes, `table` is not copied."""
    replacements = {
        column: changes
        for column in _NAME_COLUMNS
        if column in table
        and (changes := {name: convert(name) for name in table[column].dropna().unique() if convert(name) != name})
    }
    return table.replace(replacements) if replacements else table
