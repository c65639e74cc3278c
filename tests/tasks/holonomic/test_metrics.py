"""The holonomic metrics against their definitions, and the published results of the holonomic agents."""

import io

import numpy as np
import pandas as pd
import pytest
from rich.console import Console
from scipy import stats

from intentgym import benchmarks
from intentgym.benchmarks.analysis.terminal_tables import build_summary_tables
from intentgym.tasks.holonomic.metrics import ROOM_METRIC_SET

SEED, EPISODES = 77, 384
AGENTS_IN_BOTH_TASKS = "passive", "compliant+dbn", "barrier", "guided", "oracle"
WALL_AGENTS = "manual", "compliant+continuous", "random+heading", "random+dbn", "random+continuous"
DOCUMENTED_COLUMNS = """env agent user episode finished steps return log_loss_bits intent_accuracy changes detected
false_alarms collisions velocity_rmse"""


@pytest.fixture(scope="module")
def episodes():
    """Return a small run, for the definitions and for a regression test of the headline result."""
    runs = ("room", "guided,barrier", "typical"), ("wall", "passive,random+heading", "ideal,typical")
    return pd.concat([benchmarks.run(*names, episodes=48, seed=SEED) for names in runs], ignore_index=True)


@pytest.fixture(scope="module")
def summary(episodes):
    return benchmarks.summarise(episodes)


@pytest.fixture(scope="module")
def full_episodes():
    runs = ("wall,room", AGENTS_IN_BOTH_TASKS), ("wall", WALL_AGENTS)
    return pd.concat([benchmarks.run(*names, episodes=EPISODES, seed=SEED) for names in runs], ignore_index=True)


@pytest.fixture(scope="module")
def values(full_episodes):
    return get_values(benchmarks.summarise(full_episodes))


def get_values(summary):
    return summary.set_index(["env", "figure", "user", "agent"])["value"].sort_index()


def test_headline_results_hold_on_small_run(episodes, summary):
    values = get_values(summary)
    difference = benchmarks.pairs(episodes.query("env == 'room'")).set_index("agent").loc["guided"]
    assert difference["difference_high"] < 0
    assert values["room", "collisions", "all", "guided"] <= 0.05
    assert values["room", "finished_percent", "all", "guided"] == 100
    opposed = values["wall", "opposed_percent", "all"]
    assert opposed["passive"] == 0 < opposed["random+heading"]


@pytest.mark.verify_results
def test_estimators_reach_target_accuracy_at_wall(values):
    accuracy = values["wall", "accuracy_percent", "typical"]
    assert accuracy["compliant+dbn"] >= 78
    assert accuracy["compliant+continuous"] >= 89
    assert values["wall", "delay_s", "typical", "compliant+continuous"] <= 1
    assert accuracy["random+continuous"] > 10 + max(accuracy["random+dbn"], accuracy["random+heading"])


@pytest.mark.parametrize(("env", "fraction"), [("wall", 0.6), ("room", 0.4)])
@pytest.mark.verify_results
def test_guided_has_fraction_of_compliant_regret(values, env, fraction):
    regret = values[env, "regret", "all"]
    assert regret["guided"] <= fraction * regret["compliant+dbn"]
    assert values[env, "collisions"].unstack()["guided"].max() <= 0.05
    assert values[env, "finished_percent", "all", "guided"] == 100


@pytest.mark.parametrize("env", ["wall", "room"])
@pytest.mark.verify_results
def test_guided_beats_barrier_on_paired_episodes(full_episodes, env):
    returns = full_episodes[full_episodes["env"] == env].pivot_table("return", "episode", "agent")
    assert stats.ttest_rel(returns["guided"], returns["barrier"]).confidence_interval().low > 0


@pytest.mark.parametrize("env", ["wall", "room"])
@pytest.mark.verify_results
def test_oracle_has_lowest_cost(values, env):
    cost = values[env, "cost"].unstack()
    assert cost.loc["typical", "oracle"] <= cost.loc["typical", "passive"] / 2
    assert (cost.idxmin(axis=1) == "oracle").all()


@pytest.mark.verify_results
def test_only_compliant_drifts_after_release(values):
    drift = values["wall", "drift_m"].unstack()
    assert drift["guided"].max() <= 1
    assert drift.loc["typical", "compliant+dbn"] > 1.4 * drift.loc["typical", "passive"]


@pytest.mark.verify_results
def test_agent_without_force_never_opposes(values):
    opposed = values["wall", "opposed_percent", "all"]
    assert opposed["manual"] == opposed["passive"] == 0 < opposed["compliant+dbn"] < opposed["random+dbn"]


def compute_reference_row(episode):
    """Compute one row of the episode table from the metrics' definitions, with plain loops."""
    previous = {name: rows[:-1] for name, rows in episode.items()}
    human, machine = episode["human_force_n"][1:], 30 * episode["machine_stick"][1:]
    magnitude_n, belief, is_face = np.hypot(*human.T), previous["belief"].astype(float), previous["flat"] > 0
    is_mode = belief >= 0.9999 * belief.max(-1, keepdims=True)
    is_true = previous["intent"][..., None] == np.arange(4)
    accuracy = (is_mode & is_true).sum(-1) / is_mode.sum(-1)
    delays, detected, flicker = [], 0, 0
    for subject in range(is_face.shape[1]):
        for run in np.split(np.arange(len(is_face)), np.flatnonzero(np.diff(is_face[:, subject])) + 1):
            if is_face[run[0], subject]:
                flicker += np.count_nonzero(np.diff([row.argmax() for row in is_mode[run, subject] if row.sum() == 1]))
                for segment in np.split(run, np.flatnonzero(previous["intent_changed"][run, subject]))[1:]:
                    delays += np.flatnonzero(accuracy[segment, subject] == 1)[:1].clip(max=50).tolist()
                    detected += previous["alarm"][segment[:20], subject].any()
    return {
        "return": episode["reward"].sum(),
        "time_s": len(is_face) / 10,
        "collisions": episode["contact"].sum(),
        "velocity_rmse": np.sqrt(np.mean(episode["velocity_error_m_s"][1:] ** 2)),
        "human_force_n": magnitude_n.mean(),
        "opposed_steps": np.sum((magnitude_n > 3) & ((human * machine).sum(1) < -3 * magnitude_n)),
        "face_steps": is_face.sum(),
        "intent_accuracy": accuracy[is_face].mean(),
        "corner_accuracy": accuracy[(previous["sensed"] > 0) & ~is_face].mean(),
        "log_loss_bits": -np.log2(belief[is_true & is_face[..., None]]).mean(),
        "changes": previous["intent_changed"][is_face].sum(),
        "sudden_changes": previous["sudden_change"][is_face].sum(),
        "detected": detected,
        "false_alarms": previous["alarm"][is_face].sum() - detected,
        "estimate_changes": flicker,
        "delays_s": " ".join(f"{steps / 10:.1f}" for steps in sorted(delays)),
    }


def test_accumulated_metrics_match_reference(episodes):
    rows = episodes.query("env == 'room' and agent == 'guided' and user == 'typical'").set_index("episode")
    for index, episode in enumerate(benchmarks.record("room", "guided", 6, SEED, user="typical")):
        expected = compute_reference_row(episode)
        assert rows.loc[index, "delays_s"] == expected.pop("delays_s")
        assert rows.loc[index, list(expected)].to_dict() == pytest.approx(expected, rel=1e-3)


def test_passive_drift_equals_coasting_distance(episodes):
    rows = episodes.query("env == 'wall' and agent == 'passive' and user == 'ideal'")
    released = benchmarks.record("wall", "passive", 8, SEED, user="ideal", let_go_s=4, velocity_noise_m_s=0)
    coasting_m = [np.hypot(*episode["velocity"][40]) * 30 / 15 for episode in released]
    np.testing.assert_allclose(rows["drift_m"][:8], coasting_m, rtol=1e-3)
    assert episodes.query("env == 'room'")["drift_m"].isna().all()


def test_timeout_adds_cost_of_20():
    totals = {"return": np.float32([-7, -7]), "finished": np.array([1, 0]), "steps": np.array([9, 1000])}
    columns = ROOM_METRIC_SET.compute_columns(totals | dict.fromkeys(("squared_error", "scored"), np.zeros(2)))
    assert columns["return"].tolist() == [-7, -27]


def test_stored_table_gives_same_summary(episodes, summary):
    stored = pd.read_csv(io.StringIO(episodes.to_csv(index=False)))
    assert set(DOCUMENTED_COLUMNS.split()) <= set(stored)
    pd.testing.assert_frame_equal(benchmarks.summarise(stored), summary, rtol=1e-4, atol=1e-5)


def test_tables_fit_terminal_and_separate_random_agents(summary):
    console = Console(width=200, record=True)
    agents_by_title = {str(table.title): [*map(str, table.columns[0].cells)] for table in build_summary_tables(summary)}
    assert agents_by_title["wall: estimators under a random machine force"] == ["random+heading"]
    assert agents_by_title["wall: driving, for each episode"] == ["passive"]
    assert agents_by_title["room: driving, for each episode"] == ["guided", "barrier"]
    console.print(*build_summary_tables(summary))
    assert max(map(len, console.export_text().splitlines())) <= 110
