"""Custom metrics, from their definition to stored results, on the tutorial's task."""

import io
import json

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from rich.console import Console

from intentgym import benchmarks, envs
from intentgym.benchmarks import DEFAULT_METRIC_SET, Metric
from intentgym.benchmarks.analysis.terminal_tables import build_summary_tables
from intentgym.benchmarks.metrics import custom_metrics, resolve_metrics
from intentgym.benchmarks.specs import get_metric_set

EPISODE_COUNT = 12


def distance(previous, timestep):
    return abs(timestep.observation["position"] - previous.observation["position"])[0]


def count_reversal(direction, previous, timestep):
    new_direction = jnp.sign(timestep.observation["position"] - previous.observation["position"])[0]
    return new_direction, new_direction * direction < 0


METRICS = (
    Metric("speed", distance, heading="[b]Speed", per="steps", decimals=3),
    Metric("reversals", count_reversal, init=lambda timestep: 0.0, per="speed", kind="count"),
    Metric(
        "confident", lambda x, _: x.observation["belief"].max() > 0.4, per="steps", kind="percent", needs_belief=True
    ),
    Metric("scored", lambda previous, timestep: -2),  # also the name of a total that the task does not store
)


@pytest.fixture(scope="module")
def directory(shelf_task, tmp_path_factory):
    directory = tmp_path_factory.mktemp("custom") / "results"
    benchmarks.run(shelf_task, episodes=EPISODE_COUNT, metrics=METRICS, out=directory, report=False)
    return directory


@pytest.fixture(scope="module")
def results(directory):
    return benchmarks.load(directory)


def test_columns_match_recorded_episodes(results, shelf_task):
    rows = results.episodes.query("agent == 'assistant' and user == 'shaky'").to_dict("records")
    for row, episode in zip(rows, benchmarks.record(shelf_task, "assistant", EPISODE_COUNT, user="shaky"), strict=True):
        moves = np.diff(episode["position"][:, 0])
        assert row["speed"] == pytest.approx(abs(moves).sum(), rel=1e-4)
        assert row["reversals"] == np.sum(moves[1:] * moves[:-1] < 0)
        assert row["confident"] == np.sum(episode["belief"][:-1].max(1) > 0.4)
        assert (row["scored"], row["scored_steps"]) == (-2 * len(moves), len(moves))
    assert results.episodes["reversals"].sum() > 0


def test_summary_divides_by_declared_column(results):
    totals = results.episodes.query("agent == 'assistant'").sum(numeric_only=True)
    rows = results.summary.query("agent == 'assistant' and user == 'all'").set_index("figure")
    expected = {
        "speed": totals["speed"] / totals["steps"],
        "reversals": totals["reversals"] / totals["speed"],
        "confident": 100 * totals["confident"] / totals["steps"],
        "scored": totals["scored"] / (2 * EPISODE_COUNT),
    }
    assert rows.loc[list(expected), "value"].to_dict() == pytest.approx(expected)
    assert rows.loc[list(expected)].eval("low < value < high").all()


def test_csv_alone_gives_same_summary_and_pairs(results, directory):
    stored = pd.read_csv(directory / "episodes.csv")
    pd.testing.assert_frame_equal(benchmarks.summarise(stored), results.summary)
    assert benchmarks.leaderboard(stored)["agent"].tolist() == results.leaderboard["agent"].tolist()
    speeds = results.summary.query("figure == 'speed' and user == 'all'").set_index("agent")["value"]
    difference = benchmarks.pairs(stored, "speed").set_index("agent").loc["assistant", "difference"]
    assert difference == pytest.approx(speeds["assistant"] - speeds["manual"])


def test_joined_runs_may_lack_metric_but_not_redefine_it(results):
    episodes = results.episodes
    without_metrics = episodes.assign(agent=episodes["agent"] + "-2").loc[:, :"scored_steps"]
    summary = benchmarks.summarise(pd.concat([episodes, without_metrics]))
    assert set(summary.query("figure == 'speed'")["agent"]) == {"assistant", "manual"}
    redefined = without_metrics.assign(speed=1, custom_metrics="speed:episodes:mean")
    with pytest.raises(ValueError, match="'speed' in two ways: speed:steps:mean speed:episodes:mean"):
        benchmarks.summarise(pd.concat([episodes, redefined]))


def test_terminal_shows_headings_and_no_empty_column(results):
    tables = list(build_summary_tables(results.summary, custom_metrics.read_metric_definitions(results.manifest)))
    headings = {str(table.title): [str(column.header) for column in table.columns][1:] for table in tables}
    assert headings["shelf: custom metrics"] == ["[b]Speed", "Reversals", "Confident %", "Scored"]
    assert headings["shelf: performance, for each episode (cost = -return)"] == ["Cost", "Steps", "Finished %"]
    console = Console(file=io.StringIO(), width=80, record=True)
    console.print(*tables)
    assert "[b]Speed" in console.export_text()


def test_leaderboard_files_have_no_empty_column(directory):
    assert pd.read_csv(directory / "leaderboard.csv").notna().all(axis=None)
    for name in "leaderboard.md", "leaderboard.tex":
        text = (directory / name).read_text()
        assert ("Worst user" in text, "Regret" in text, "Imposed" in text) == (True, False, False)


def test_results_of_unregistered_task_raise_clear_error(results, directory, tmp_path):
    episodes = results.episodes.assign(env="drawer")
    episodes.to_csv(tmp_path / "episodes.csv", index=False)
    (tmp_path / "manifest.json").write_text(json.dumps(results.manifest | {"envs": ["drawer"]}))
    for function, argument in (benchmarks.summarise, episodes), (benchmarks.load, tmp_path):
        with pytest.raises(ValueError, match=r"^The results are of the task 'drawer', which is not registered"):
            function(argument)


def test_metric_that_needs_belief_is_skipped_without_estimator(shelf_task):
    task = envs.make_task(shelf_task, None)
    DEFAULT_METRIC_SET.extend(METRICS[2]).validate_custom_metrics(task)
    with pytest.raises(ValueError, match=r"KeyError: 'belief'.*position.*needs_belief=True"):
        DEFAULT_METRIC_SET.extend(Metric("mode", METRICS[2].function)).validate_custom_metrics(task)


@pytest.mark.parametrize(
    ("function", "init", "message"),
    [
        (lambda previous, timestep: timestep.observation["position"], None, r"scalar, got shape \(1,\)"),
        (lambda previous, timestep: None, None, "scalar, got None"),
        (lambda previous, timestep: 1 if timestep.reward < 0 else 0, None, "jnp.where"),
        (lambda timestep: 1, None, "takes 1 positional argument"),
        (lambda state, previous, timestep: 1.0, lambda timestep: 0, r"must return \(state, value\)"),
        (count_reversal, lambda timestep: 0, r"init returned, int32\[\], got float32\[\]"),
    ],
)
def test_invalid_function_is_reported_with_metric_name(shelf_task, function, init, message):
    metric_set = DEFAULT_METRIC_SET.extend(Metric("broken", function, init=init))
    with pytest.raises(ValueError, match=f"The metric 'broken' .*{message}"):
        metric_set.validate_custom_metrics(envs.make_task(shelf_task))


def test_non_finite_total_is_rejected():
    totals = dict.fromkeys(("finished", "scored"), np.ones(2)) | {"custom_speed": np.array([1, np.nan])}
    with pytest.raises(ValueError, match="'speed' must be finite"):
        DEFAULT_METRIC_SET.extend(METRICS[0]).compute_columns(totals)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"name": "return"}, "'return' is already a column"),
        ({"name": "collisions"}, "already a column"),
        ({"name": "opposed_percent"}, "already a column or a metric"),
        ({"name": "speed"}, "already a column"),
        ({"name": "seed"}, "reserved"),
        ({"name": "sweep_x"}, "must not start with 'sweep_'"),
        ({"name": "=1+1"}, "must be a letter"),
        ({"per": "goals"}, "must be one of episodes, finished, steps.*got 'goals'"),
        ({"per": "delays_s"}, "got 'delays_s'"),
        ({"kind": "median"}, "kind must be one of"),
        ({"function": 3}, "must be callable"),
        ({"init": 0.0}, "must be a function of a timestep"),
    ],
)
def test_extend_rejects_invalid_metric(fields, message):
    metric_set = get_metric_set("room").extend(METRICS[0])
    with pytest.raises(ValueError, match=message):
        metric_set.extend(Metric(**{"name": "effort", "function": distance} | fields))


def test_resolve_metrics_accepts_functions_and_references(tmp_path):
    (tmp_path / "lab_metrics.py").write_text("def effort(previous, timestep):\n    return 1\n")
    resolved = resolve_metrics([METRICS[0], distance, f"{tmp_path / 'lab_metrics.py'}:effort"])
    assert [metric.name for metric in resolved] == ["speed", "distance", "effort"]
    for selection in "effort", lambda previous, timestep: 1, {"effort": distance}:
        with pytest.raises(ValueError, match=r"module:object|named function"):
            resolve_metrics(selection)
