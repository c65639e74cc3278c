"""Statistics of joined runs, and the validation of a stored table of episodes."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from intentgym import benchmarks
from intentgym.benchmarks.analysis.episode_samples import add_run_columns

COMPARISONS = benchmarks.pairs, benchmarks.leaderboard, lambda episodes: benchmarks.over_seeds(episodes, {})


def make_episodes(agent, seed=0, count=20, users=("ideal", "tremor")):
    """Return synthetic rows without the run columns. The returns depend on the seed and the agent."""
    rng = np.random.default_rng([seed, *agent.encode()])
    rows = pd.MultiIndex.from_product(
        [["room"], [agent], users, range(count)], names=["env", "agent", "user", "episode"]
    )
    columns = {
        "return": -rng.gamma(2, 10, len(rows)).round(3),
        "finished": rng.random(len(rows)) < 0.9,
        "steps": 100,
        "opposed_steps": rng.integers(30, size=len(rows)),
    }
    return rows.to_frame(index=False).assign(**columns)


def make_run(agent, seed=0, options=None, **arguments):
    return add_run_columns(make_episodes(agent, seed, **arguments), seed, {"room": options or {}})


def write_results(directory, agent, seed):
    """Write results without the run columns, as version 0.4.0 does."""
    directory.mkdir()
    make_episodes(agent, seed).to_csv(directory / "episodes.csv", index=False)
    names = {"envs": ["room"], "agents": [agent], "users": ["ideal", "tremor"]}
    (directory / "manifest.json").write_text(json.dumps({"format_version": 1, "seed": seed, "episodes": 20} | names))
    return directory


def roundtrip_csv(episodes):
    return pd.read_csv(io.StringIO(episodes.to_csv(index=False)))


@pytest.mark.parametrize("compare", COMPARISONS)
@pytest.mark.parametrize("convert", [pd.DataFrame.copy, roundtrip_csv])
@pytest.mark.parametrize(
    ("other", "message"),
    [
        (make_run("b", 1), "one value of seed.* 0 for a"),
        (make_run("b", 2**70), f"{2**70} for b"),
        (make_run("a", 1), "one value of seed"),
        (make_episodes("b"), "none for b.*benchmarks.load"),
        (make_run("b", options={"range_m": 2}), "one value of task_options"),
        (make_run("b", count=10), "20 and 10 episodes"),
        (make_run("b", users=["ideal"]), "users ideal, tremor and users ideal"),
        (make_run("a"), "Episode 0 of agent a with user ideal in room is in the table twice"),
    ],
)
def test_comparisons_reject_unpaired_runs(compare, convert, other, message):
    with pytest.raises(ValueError, match=message):
        compare(pd.concat([convert(make_run("a")), convert(other)]))


def test_run_records_its_seed():
    runs = [benchmarks.run("wheelchair", "manual", "ideal", episodes=1, seed=seed) for seed in (0, 1)]
    with pytest.raises(ValueError, match="one value of seed"):
        benchmarks.pairs(pd.concat([runs[0], runs[1].assign(agent="other")]))


def test_load_takes_missing_seed_from_manifest(tmp_path):
    a, b, c = (
        benchmarks.load(write_results(tmp_path / x, x, seed)).episodes for x, seed in (("a", 0), ("b", 0), ("c", 1))
    )
    expected = benchmarks.pairs(pd.concat([make_run("a"), make_run("b")]))
    pd.testing.assert_frame_equal(benchmarks.pairs(pd.concat([a, b])), expected)
    with pytest.raises(ValueError, match="one value of seed"):
        benchmarks.pairs(pd.concat([a, c]))


def test_statistics_do_not_depend_on_row_order():
    episodes = pd.concat([make_run("a"), make_run("oracle")])
    summaries = (benchmarks.summarise(each) for each in (episodes, episodes.sample(frac=1, random_state=0)))
    pd.testing.assert_frame_equal(*(each.set_index(["agent", "user", "figure"]).sort_index() for each in summaries))


def test_summarise_pools_seeds_as_independent_episodes():
    runs = [make_run(agent, seed) for seed in (0, 1) for agent in ("a", "oracle")]
    renumbered = pd.concat(run.assign(episode=run["episode"] + 20 * run["seed"], seed=0) for run in runs)
    summary = benchmarks.summarise(pd.concat(runs))
    pd.testing.assert_frame_equal(summary, benchmarks.summarise(renumbered))
    assert "regret" in summary.query("agent == 'a'")["figure"].tolist()


@pytest.mark.parametrize(
    ("oracle", "expected_users"),
    [
        (make_run("oracle", 1), []),
        (make_run("oracle", options={"range_m": 2}), []),
        (make_run("oracle", count=10), []),
        (make_run("oracle", users=["ideal"]), ["ideal"]),
        (make_run("oracle", count=30), ["ideal", "tremor", "all"]),
    ],
)
def test_regret_needs_oracle_on_same_episodes(oracle, expected_users):
    summary = benchmarks.summarise(pd.concat([make_run("a"), oracle]))
    assert summary.query("agent == 'a' and figure == 'regret'")["user"].tolist() == expected_users


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (make_run("a"), "in the table twice"),
        (make_run("a", options={"range_m": 2}), "different task_options"),
        (make_episodes("a"), "only some have a seed"),
        (make_run("b").assign(agent=None), "no agent in row 41"),
    ],
)
def test_summarise_rejects_rows_that_cannot_be_pooled(other, message):
    with pytest.raises(ValueError, match=message):
        benchmarks.summarise(pd.concat([make_run("a"), other]))


def test_summarise_keeps_run_without_sweep():
    summary = benchmarks.summarise(pd.concat([make_run("a").assign(sweep_slip=0.1), make_run("b")]))
    assert summary["agent"].unique().tolist() == ["a", "b"]


def test_over_seeds_rejects_unknown_agent():
    with pytest.raises(ValueError, match="Unknown agent 'c'"):
        benchmarks.over_seeds(pd.concat([make_run("a"), make_run("b")]), {"ppo": ["a", "b", "c"]})


def test_each_metric_has_one_interval_in_all_tables():
    episodes = pd.concat([make_run("a"), make_run("oracle")])
    summary = benchmarks.summarise(episodes).query("agent == 'a'").set_index(["user", "figure"]).loc[:, "value":]
    row = benchmarks.leaderboard(episodes).set_index("agent").loc["a"]
    sources = {
        "cost": ("all", "cost"),
        "regret": ("all", "regret"),
        "worst_cost": (row["worst_user"], "cost"),
        "imposed_percent": ("all", "opposed_percent"),
        "finished_percent": ("all", "finished_percent"),
    }
    for column, source in sources.items():
        assert row[column : f"{column}_high"].tolist() == summary.loc[source].tolist()
    difference = benchmarks.pairs(episodes).set_index("agent").loc["a", "difference":]
    assert difference.tolist() == pytest.approx(summary.loc["all", "regret"].tolist())


@pytest.mark.parametrize("count", [2, 3, 20])
def test_summary_intervals_stay_within_range(count):
    episodes = make_run("a", count=count)
    is_first = episodes["episode"] == 0
    episodes = episodes.assign(collisions=1 * is_first, time_s=np.where(is_first, 1, 100), drift_m=episodes["episode"])
    summary = benchmarks.summarise(episodes)
    assert summary.eval("0 <= low <= value <= high").all()
    assert (summary[summary["figure"].str.contains("percent|time_s")]["high"] <= 100).all()


def test_censored_median_delay_has_no_upper_bound():
    episodes = make_run("a").assign(changes=2, recovered=2, delays_s="5.0 5.0")
    row = benchmarks.summarise(episodes).query("figure == 'delay_s'").iloc[0]
    assert row["value":].tolist() == [5, 5, np.inf]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda lines: lines[:-1], "has 19 values of episode, but manifest.json gives 20"),
        (lambda lines: lines[:21], "no row of user tremor"),
        (lambda lines: [*lines[:-1], lines[-1].rpartition(",")[0]], "19 values of opposed_steps"),
        (
            lambda lines: [*lines[:-1], lines[-1] + " steps"],
            "opposed_steps must be a finite number, got '.* steps' in row 40",
        ),
        (lambda lines: [*lines[:-1], lines[-1].replace(",100,", ",inf,")], "steps must be a finite number, got 'inf'"),
        (lambda lines: [*lines, "Total,,,,-800"], "no agent in row 41"),
        (lambda lines: [line.replace(",", ";") for line in lines], "no column env"),
    ],
    ids=["missing row", "missing user", "truncated row", "text", "infinity", "total row", "semicolons"],
)
def test_load_rejects_damaged_episodes(edit, message, tmp_path):
    path = write_results(tmp_path / "results", "a", 0) / "episodes.csv"
    path.write_text("\n".join(edit(path.read_text().splitlines())))
    with pytest.raises(ValueError, match=f"episodes.csv is not as the run wrote it.*{message}"):
        benchmarks.load(path.parent)
