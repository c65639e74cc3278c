"""The wheelchair's headline results, and the properties of its episodes."""

import jax
import numpy as np
import pandas as pd
import pytest

from intentgym import agents, benchmarks, envs
from intentgym.benchmarks.simulation import compiled_rollout, episode_recording
from intentgym.benchmarks.specs import get_metric_set
from intentgym.core.pytrees import pytree
from intentgym.envs.wheelchair import action_index

USERS = envs.get_environment_spec("wheelchair").benchmark_users
ACCUMULATORS = get_metric_set("wheelchair").accumulators


@pytest.fixture(scope="module")
def episodes():
    """The agents of the headline results."""
    return benchmarks.run("wheelchair", "manual,greedy+kld,planner+adaptive,oracle", episodes=300, seed=77)


@pytest.fixture(scope="module")
def suite_episodes():
    """Every agent of the suite."""
    return benchmarks.run("wheelchair", episodes=300, seed=77)


@pytest.fixture(scope="module")
def suite_metrics(suite_episodes):
    return compute_metrics(suite_episodes)


def compute_metrics(episodes):
    return benchmarks.summarise(episodes).set_index(["figure", "agent", "user"])["value"].sort_index()


def test_assistance_saves_at_least_published_fraction_of_presses(episodes):
    presses = compute_metrics(episodes)["presses_per_goal"]
    assert presses["manual", "ideal"] / presses["greedy+kld", "ideal"] >= 352 / 175


def test_headline_agents_finish_and_keep_their_ranking(episodes):
    metrics = compute_metrics(episodes)
    cost = metrics["cost_per_goal"].unstack().loc[["oracle", "planner+adaptive", "greedy+kld", "manual"]]
    assert (cost.diff().iloc[1:] > 0).all(axis=None)
    assert cost.loc["oracle"].max() <= 5.9
    assert metrics["finished_percent"].min() >= 99


@pytest.mark.verify_results
def test_baselines_finish_for_every_user(suite_metrics):
    assert suite_metrics["finished_percent"].drop("greedy+bayes").min() >= 99


@pytest.mark.verify_results
def test_ranking_holds_for_every_user(suite_metrics):
    cost = suite_metrics["cost_per_goal"].unstack()
    ranked = cost.loc[["oracle", "qmdp+kld", "greedy+kld", "manual-tuned", "manual", "tour"]]
    assert (ranked.diff().iloc[1:] > 0).all(axis=None)
    assert (cost.idxmin() == "oracle").all()
    assert (
        suite_metrics["regret_per_goal", "planner+adaptive", "all"]
        < suite_metrics["regret_per_goal", "qmdp+adaptive", "all"]
    )


def test_planner_halves_regret_and_waste_of_published_assistant(episodes):
    metrics = compute_metrics(episodes)
    regret, waste = (metrics[name].unstack() for name in ("regret_per_goal", "wasted_m_per_goal"))
    assert regret.loc["planner+adaptive", "all"] <= regret.loc["greedy+kld", "all"] / 2
    assert (regret.loc["planner+adaptive"] < regret.loc["greedy+kld"]).all()
    assert waste.loc["planner+adaptive", "all"] <= waste.loc["greedy+kld", "all"] / 2


@pytest.mark.verify_results
def test_builtin_policies_beat_published_assistant_and_ppo_nears_planner(suite_episodes):
    gains = benchmarks.pairs(suite_episodes, "return").set_index(["agent", "other"]).sort_index()
    assert gains.loc[[("ppo", "greedy+kld"), ("dqn", "greedy+kld")], "difference_low"].min() > 20
    assert gains.loc[("ppo", "planner+adaptive"), "difference"] > -5  # of about 100


def test_adaptive_has_tenth_of_false_alarms_and_no_more_misses():
    summary = benchmarks.summarise(benchmarks.run("wheelchair", "manual+kld,manual+adaptive", episodes=1000, seed=77))
    metrics = summary.query("user == 'all'").pivot(index="agent", columns="figure", values="value")
    adaptive, published = metrics.loc["manual+adaptive"], metrics.loc["manual+kld"]
    assert adaptive["false_alarms_per_100"] <= published["false_alarms_per_100"] / 10
    assert adaptive["detected_percent"] >= published["detected_percent"]
    assert adaptive["sudden_detected_percent"] >= published["sudden_detected_percent"] - 2


@pytest.mark.verify_results
def test_every_builtin_controller_runs_with_every_user(suite_episodes):
    controllers = suite_episodes["agent"].str.split("+").str[0]
    assert set(controllers) == set(agents.get_agent_catalog("wheelchair").controllers)
    assert (suite_episodes.groupby(["agent", "user"]).size().unstack()[list(USERS)] == 300).all(axis=None)


def test_agent_without_estimator_has_empty_belief_columns(episodes):
    has_belief = episodes["agent"].str.contains("+", regex=False)
    for column in "log_loss_bits", "intent_accuracy", "detected", "false_alarms", "sudden_detected":
        assert (episodes[column].notna() == has_belief).all()
    assert episodes["detected"].dtype == "Int32"


@pytest.mark.parametrize("batch_size", [1, 37, 10**9])
def test_episodes_do_not_depend_on_batch_size(episodes, batch_size):
    """An evaluation that sis_tops after so many finished episodes would favour the short ones."""
    batched = benchmarks.run(agents="greedy+kld", users="laggy", episodes=150, seed=77, batch_size=batch_size)
    expected = episodes.query("agent == 'greedy+kld' and user == 'laggy' and episode < 150").reset_index(drop=True)
    pd.testing.assert_frame_equal(batched, expected, check_dtype=False, check_exact=True)


def test_seeds_with_equal_low_bits_differ():
    low, high = (benchmarks.run("wheelchair", "manual", "ideal", episodes=300, seed=seed) for seed in (5, 2**32 + 5))
    assert (low["steps"] != high["steps"]).mean() > 0.9


def compute_reference_row(steps):
    """Return one row of the table, computed from the definitions with plain loops."""
    info, belief = steps.info, steps.observation["belief"][:-1].astype(float)
    presses, true_probability = len(belief), belief[np.arange(len(belief)), info["intent"][:-1]]
    is_top = belief >= 0.9999 * belief.max(1, keepdims=True)
    credit = is_top[np.arange(presses), info["intent"][:-1]] / is_top.sum(1)
    changes = np.flatnonzero(info["intent_changed"][:-1])
    row = dict.fromkeys(["detected", "sudden_detected", "recovered", "recovery_steps"], 0)
    for start, end in zip(changes, [*changes[1:], presses], strict=True):
        is_detected = info["alarm"][start : min(start + 3, end)].any()
        recovered_steps = np.flatnonzero(credit[start:end] == 1)
        row["detected"] += is_detected
        row["sudden_detected"] += is_detected and info["sudden_change"][start]
        row["recovered"] += len(recovered_steps) > 0
        row["recovery_steps"] += recovered_steps[0] + 1 if len(recovered_steps) else end - start
    return row | {
        "steps": presses,
        "signals": presses,
        "finished": steps.terminated[-1],
        "return": steps.reward.sum(),
        "log_loss_bits": -np.log2(true_probability).mean(),
        "intent_accuracy": credit.mean(),
        "changes": len(changes),
        "sudden_changes": info["sudden_change"].sum(),
        "false_alarms": info["alarm"][:-1].sum() - row["detected"],
        "goals": info["arrived"].sum(),
        "wasted_m": info["wasted_m"].sum(),
        "path_deviation_m": np.average(info["off_line_m"], weights=info["driven_m"]),
    }


def test_compiled_metrics_equal_reference(episodes):
    task, agent = agents.make_task_and_agent("wheelchair", "greedy+kld", user="noisy")
    rows = episodes.query("agent == 'greedy+kld' and user == 'noisy'").set_index("episode")
    numbers = range(0, 300, 23)  # the later ones run in a refilled batch slot
    for episode, steps in zip(
        numbers, episode_recording.record_timesteps(task, agent, seed=77, episodes=numbers, max_steps=1000), strict=True
    ):
        expected = compute_reference_row(steps)
        assert rows.loc[episode, list(expected)].to_dict() == pytest.approx(expected, rel=1e-4)


@pytree
class StationaryAgent(agents.StatelessAgent):
    def select_action(self, observation):
        return jax.numpy.full(observation["press"].shape[1:], action_index(0, 0))


def test_unfinished_episode_counts_up_to_time_limit():
    task = envs.make_task("wheelchair", estimator=None)
    totals = compiled_rollout.run_rollout(
        task, StationaryAgent(), ACCUMULATORS, seed=0, episodes=range(130), max_steps=21, capacity=130
    )
    assert (totals["steps"] == 21).all()
    assert (totals["return"] == -21).all()
    assert not totals["finished"].any()


def test_users_seeds_and_ranges_share_one_program():
    traces = []

    @pytree
    class TraceCountingAgent(StationaryAgent):
        def select_action(self, observation):
            traces.append(1)
            return super().select_action(observation)

    counts = []
    for seed, user in enumerate([*USERS, "population"]):
        task = envs.make_task("wheelchair", user=user, estimator=None)
        compiled_rollout.run_rollout(
            task, TraceCountingAgent(), ACCUMULATORS, seed=seed, episodes=range(seed, 8), max_steps=5 + seed, capacity=8
        )
        counts.append(len(traces))
    assert counts == [1] * 6


@pytest.mark.parametrize("n_goals", [2, *(pytest.param(n, marks=pytest.mark.verify_results) for n in (8, 100))])
def test_assistants_finish_with_other_numbers_of_goals(n_goals):
    for name in "greedy+kld", "tour":
        task, agent = agents.make_task_and_agent("wheelchair", name, n_goals=n_goals, user="population")
        totals = compiled_rollout.run_rollout(
            task, agent, ACCUMULATORS, seed=0, episodes=range(128), max_steps=1000, capacity=128
        )
        assert totals["finished"].mean() >= 0.99
