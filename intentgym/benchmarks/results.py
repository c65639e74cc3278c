"""Stage 4 of a benchmark: computes its tables from its episodes."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import pandas as pd

from intentgym.benchmarks.analysis import comparisons, episode_samples, summary_statistics
from intentgym.benchmarks.metrics import custom_metrics

type Manifest = dict[str, Any]
"""The contents of `manifest.json`."""


@dataclasses.dataclass(frozen=True)
class Results:
    """A benchmark's results. Each table holds the rows of the CSV file of its name."""

    manifest: Manifest
    episodes: pd.DataFrame
    summary: pd.DataFrame
    leaderboard: pd.DataFrame
    pairs: pd.DataFrame
    seeds: pd.DataFrame
    detectors: pd.DataFrame | None = None
    calibration: pd.DataFrame | None = None


def compute_results(
    manifest: Manifest, episodes: pd.DataFrame, detector_tables: Sequence[pd.DataFrame] = ()
) -> Results:
    """Compute the statistics of `episodes`. `detector_tables` is empty, or the `DetectorResults` of the run."""
    definitions = custom_metrics.read_metric_definitions(manifest)
    episodes = episode_samples.add_run_columns(episodes, manifest["seed"], manifest.get("options", {}), definitions)
    samples, scored_agents = episode_samples.EpisodeSamples(episodes), set(episodes["agent"].unique())
    # The manifest also lists the policies that failed.
    trainings = {name: scored_agents.intersection(agents) for name, agents in manifest.get("trainings", {}).items()}
    return Results(
        manifest,
        episodes,
        summary_statistics.summarise(samples),
        comparisons.leaderboard(samples),
        comparisons.pairs(samples),
        comparisons.over_seeds(samples, trainings),
        *detector_tables,
    )
