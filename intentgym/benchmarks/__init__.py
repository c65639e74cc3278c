"""Benchmarks that score agents on the same episodes, with their statistics, reports and checks."""

from intentgym.benchmarks import detectors
from intentgym.benchmarks.analysis.comparisons import leaderboard, over_seeds, pairs
from intentgym.benchmarks.analysis.summary_statistics import summarise
from intentgym.benchmarks.analysis.table_formatting import to_latex, to_markdown
from intentgym.benchmarks.calibration import calibrate
from intentgym.benchmarks.metrics import DEFAULT_METRIC_SET, Metric, MetricSet
from intentgym.benchmarks.plans import plan
from intentgym.benchmarks.plugin_check import check
from intentgym.benchmarks.replay_scene import ReplayScene, ReplaySceneSpec
from intentgym.benchmarks.results import Results
from intentgym.benchmarks.runner import run
from intentgym.benchmarks.simulation.episode_recording import record
from intentgym.benchmarks.specs import BenchmarkSpec
from intentgym.benchmarks.storage.result_files import load

__all__ = [
    "DEFAULT_METRIC_SET",
    "BenchmarkSpec",
    "Metric",
    "MetricSet",
    "ReplayScene",
    "ReplaySceneSpec",
    "Results",
    "calibrate",
    "check",
    "detectors",
    "leaderboard",
    "load",
    "over_seeds",
    "pairs",
    "plan",
    "record",
    "run",
    "summarise",
    "to_latex",
    "to_markdown",
]
