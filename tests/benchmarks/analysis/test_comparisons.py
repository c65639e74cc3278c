import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from scipy import stats

from intentgym import benchmarks
from intentgym.benchmarks.analysis import intervals


def make_episodes(costs, goals=1):
    """Return a table of episodes. `costs[agent][user]` holds the cost of each episode."""
    return pd.concat(
        pd.DataFrame({"env": "wheelchair", "agent": agent, "user": user, "return": -values, "goals": goals})
        .rename_axis("episode")
        .reset_index()
        for agent, by_user in costs.items()
        for user, values in by_user.items()
    )


def test_paired_interval_agrees_with_scipy_bootstrap():
    rng = np.random.default_rng(0)
    goals, shared = rng.integers(5, 11, 300), rng.gamma(2, 40, 300)
    a, b = shared + rng.normal(3, 4, 300), shared
    row = benchmarks.pairs(make_episodes({"a": {"u": a}, "b": {"u": b}}, goals)).iloc[0]

    def compute_difference(a, b, goals, axis):
        return (a.sum(axis) - b.sum(axis)) / goals.sum(axis)

    expected = stats.bootstrap(
        (a, b, goals), compute_difference, paired=True, method="percentile", rng=rng
    ).confidence_interval
    assert row["difference"] == pytest.approx(compute_difference(a, b, goals, 0))
    assert [row["difference_low"], row["difference_high"]] == pytest.approx(expected, abs=0.006)


def test_leaderboard_ranks_agents_and_finds_worst_user():
    noise = np.random.default_rng(0).normal(0, 1, 50)
    noise -= noise.mean()
    costs = {"fair": (11, 12), "oracle": (5, 5), "best": (13, 7), "random": (90, 90)}
    episodes = make_episodes({agent: {"u": u + noise, "v": v + noise} for agent, (u, v) in costs.items()})
    leaderboard = benchmarks.leaderboard(episodes).set_index("agent")
    assert leaderboard["rank"].to_dict() == {"oracle": None, "best": 1, "fair": 2, "random": 3}
    assert leaderboard.loc["fair", ["behind", "behind_low", "behind_high", "regret_low"]].tolist() == pytest.approx(
        [1.5] * 3 + [6.5]
    )
    assert leaderboard.loc[["best", "fair"], "worst_user"].tolist() == ["u", "v"]
    assert leaderboard.loc["best", "worst_cost_low"] < leaderboard.loc["best", "worst_cost"] == pytest.approx(13)


def test_over_seeds_gives_student_interval():
    costs = {f"p{seed}": {"u": np.full(4, cost)} for seed, cost in enumerate([10, 11, 15.0])}
    (row,) = benchmarks.over_seeds(make_episodes(costs), {"ppo": costs, "one": ["p0"]}).to_dict("records")
    expected = stats.ttest_1samp([10, 11, 15], 0).confidence_interval()
    assert [row[name] for name in ("cost", "cost_low", "cost_high", "sd")] == pytest.approx([12, *expected, 7**0.5])


def test_large_sample_interval_matches_standard_error():
    costs = np.random.default_rng(0).gamma(2, 5, 10 * intervals.MAX_SAMPLES + 7)
    row = benchmarks.summarise(make_episodes({"a": {"u": costs}})).query("figure == 'cost_per_goal'").iloc[0]
    assert row["value"] == pytest.approx(costs.mean())
    assert row["high"] - row["value"] == pytest.approx(1.96 * stats.sem(costs), rel=0.04)


@pytest.mark.parametrize(
    ("other", "message"), [({"u": np.ones(4)}, "5 and 4 episodes"), ({"v": np.ones(5)}, "users u and users v")]
)
def test_pairs_rejects_agents_with_different_episodes(other, message):
    with pytest.raises(ValueError, match=message):
        benchmarks.pairs(make_episodes({"a": {"u": np.ones(5)}, "b": other}))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([*"a|*_`\\<>&[]()!~", "<b>", "&amp;", "](x)"]), min_size=1, max_size=6).map("".join))
def test_to_markdown_escapes_names(name):
    text = benchmarks.to_markdown(pd.DataFrame({"agent": [name], "cost": [1.0], "cost_low": [0.5], "cost_high": [2.0]}))
    cells = [token.children for token in MarkdownIt().enable("table").parse(text) if token.type == "inline"]
    assert [[(part.type, part.content) for part in cell] for cell in cells[2:]] == [
        [("text", name)],
        [("text", "1.0 [0.5, 2.0]")],
    ]


def test_to_latex_escapes_names():
    lines = benchmarks.to_latex(pd.DataFrame({"agent": [r"[a]_\x & 5%"], "cost": [-0.04]})).splitlines()
    assert lines[4] == r"{}[a]\_\textbackslash x \& 5\% & 0.0 \\"
