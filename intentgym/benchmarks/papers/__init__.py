"""Reproductions of the papers' experiments."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from rich.table import Table

from intentgym.benchmarks.analysis.terminal_tables import make_borderless_table
from intentgym.benchmarks.papers import convergence, dbn_parameters, goal_circle, thresholds, wall
from intentgym.benchmarks.papers.experiment_result import ExperimentResult, Finding
from intentgym.core.io.atomic_write import AtomicWriter


class Experiment(NamedTuple):
    authors: str
    figure: int
    """The number of the paper's figure that it reproduces or extends."""
    run: Callable[[], ExperimentResult]


_KL_AUTHORS, _DBN_AUTHOR = "Demeester and Hüntemann", "Tahboub"
EXPERIMENTS = {
    "figure-3": Experiment(_KL_AUTHORS, 3, convergence.reproduce_figure_3),
    "figure-4": Experiment(_KL_AUTHORS, 4, convergence.reproduce_figure_4),
    "figure-5": Experiment(_KL_AUTHORS, 5, goal_circle.reproduce_figure_5),
    "figure-6": Experiment(_KL_AUTHORS, 6, thresholds.reproduce_figure_6),
    "figure-7": Experiment(_KL_AUTHORS, 7, goal_circle.reproduce_figure_7),
    "figure-11": Experiment(_DBN_AUTHOR, 11, wall.reproduce_figure_11),
    "window-and-rate": Experiment(_DBN_AUTHOR, 11, dbn_parameters.compare_windows_and_rates),
    "figure-12": Experiment(_DBN_AUTHOR, 12, wall.reproduce_figure_12),
    "figure-13": Experiment(_DBN_AUTHOR, 13, wall.reproduce_figure_13),
}
EXPERIMENT_FILE_NAMES = (*(f"{name}.png" for name in EXPERIMENTS), "numbers.csv")


def tabulate_findings(results: Mapping[str, ExperimentResult]) -> pd.DataFrame:
    rows = [(EXPERIMENTS[name].figure, *finding) for name, result in results.items() for finding in result.findings]
    return pd.DataFrame(rows, columns=["figure", *Finding._fields])


def build_finding_tables(results: Mapping[str, ExperimentResult]) -> Iterator[Table]:
    for authors in _KL_AUTHORS, _DBN_AUTHOR:
        table = make_borderless_table(f"{authors}, beside ours")
        rows = tabulate_findings(
            {name: result for name, result in results.items() if EXPERIMENTS[name].authors == authors}
        )
        for heading in rows.columns:
            table.add_column(heading.capitalize())
        for row in rows.itertuples(index=False):
            table.add_row(*map(str, row))
        yield table


def save_experiment_results(writer: AtomicWriter, results: Mapping[str, ExperimentResult]) -> Path:
    write_functions = [partial(results[name].figure.savefig, dpi=110) for name in EXPERIMENTS]
    write_functions.append(partial(tabulate_findings(results).to_csv, index=False))
    return writer.write(write_functions)
