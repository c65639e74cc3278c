import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from intentgym import agents, benchmarks, estimators
from intentgym.benchmarks.configuration import sweeps
from intentgym.benchmarks.simulation import compiled_rollout
from intentgym.benchmarks.specs import get_metric_set
from intentgym.cli import app
from intentgym.envs.wheelchair import SwitchUser


def test_grid_compiles_once_and_each_point_equals_separate_run(monkeypatch):
    traces, run = [], compiled_rollout._run_on_device
    monkeypatch.setattr(compiled_rollout, "_run_on_device", lambda *arguments: traces.append(1) or run(*arguments))
    grid = {"floor": [1e-4, 0.01], "threshold": [5, 12.5], "slip": [0, 0.3], "abandon_rate": [0, 0.9]}
    episodes = benchmarks.run("wheelchair", "manual+kld", "ideal,laggy", 20, sweep=grid)
    point = episodes.query(
        "sweep_floor == 0.01 and sweep_threshold == 5 and sweep_slip == 0.3 and sweep_abandon_rate == 0"
    )
    options = {"user": SwitchUser(slip=0.3, lag=0.25), "abandon_rate": 0}
    task, agent = agents.make_task_and_agent(
        "wheelchair", "manual", estimator=estimators.make("kld", 24, alpha=0.01, threshold=5), **options
    )
    accumulators = get_metric_set("wheelchair").accumulators
    totals = compiled_rollout.run_rollout(
        task, agent, accumulators, seed=0, episodes=range(20), max_steps=1000, capacity=20
    )
    assert len(traces) == 1
    for column in "return", "false_alarms", "recovery_steps":
        assert point.query("user == 'laggy'")[column].tolist() == totals[column].tolist()
    assert len(benchmarks.leaderboard(episodes)) == 16
    assert episodes.groupby(sweeps.list_sweep_columns(episodes))["log_loss_bits"].mean().nunique() == 16


@pytest.mark.parametrize(("env", "agent"), [("wall", "compliant+dbn"), ("wheelchair", "planner+adaptive")])
def test_windows_share_one_program(env, agent):
    plan = benchmarks.plan(env, agent, "ideal", sweep={"window": [1, 2, 8]})
    structures = [jax.tree.structure((case.task, case.agent)) for case in plan.built_cases.cases.values()]
    assert (len(structures), len(set(structures))) == (3, 1)


@pytest.mark.parametrize("window", [1, 3, 6])
@pytest.mark.parametrize("kind", ["filter", "detector"])
def test_padded_window_equals_unpadded_window(kind, window):
    bayes_filter = estimators.make("switching", 4, hazard=0.1)

    def make_estimator(size):
        detector = estimators.ChangePosterior(0.4, size)
        return (
            estimators.Windowed(bayes_filter, size)
            if kind == "filter"
            else dataclasses.replace(bayes_filter, detector=detector)
        )

    pair = [
        make_estimator(window),
        sweeps.replace_parameter(
            make_estimator(2), sweeps.find_parameter_path("window", {"": make_estimator(2)})[1:], window, (6,)
        ),
    ]
    states = [estimator.init() for estimator in pair]
    for evidence in np.random.default_rng(0).normal(0, 2, (12, 4)):
        states, (plain, swept) = zip(*(e.update(s, evidence) for e, s in zip(pair, states, strict=True)), strict=True)
        assert_allclose([*swept.belief, swept.score], [*plain.belief, plain.score], atol=1e-6)


def test_name_matches_user_first_unless_qualified():
    def find_swept_fields(name):
        (case,) = benchmarks.plan("wheelchair", "greedy", "ideal", sweep={name: 0.5}).built_cases.cases.values()
        return [case.task.task.user.slip[0] == 0.5, case.task.estimator.user_model.slip == 0.5]

    assert (find_swept_fields("slip"), find_swept_fields("estimator.slip")) == ([True, False], [False, True])


def test_bench_prints_each_sweep_point(tmp_path):
    arguments = "bench --agents manual+kld --users noisy --episodes 20 --no-report --sweep slip=0,0.3 --out"
    result = CliRunner().invoke(app, [*arguments.split(), str(tmp_path)], catch_exceptions=False)
    assert "manual+kld slip=0.3" in result.stdout
    assert pd.read_csv(tmp_path / "leaderboard.csv")["sweep_slip"].tolist() == [0, 0.3]


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["treshold=1"], "Nothing in this run has the parameter 'treshold'. Choose from: .*threshold"),
        (["slip=0.1,2"], "slip must be between 0 and 1"),
        (["floor=0.5"], "alpha"),
        (["slip"], "A sweep is a name and numbers"),
        (["slip=0;0.1"], "A sweep is a name and numbers"),
        (["slip=nan"], "finite numbers"),
        (["slip=0", "slip=1"], "swept twice"),
        (["slip=0", "user.slip=0.1"], "slip and user.slip are the same parameter"),
        (["threshold=5", "detector.threshold=6"], "threshold and detector.threshold are the same parameter"),
        ([f"{name}={','.join(map(str, range(11)))}" for name in "abc"], "over the limit of 1,000"),
    ],
)
def test_invalid_sweep_raises_before_anything_is_written(assignments, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        benchmarks.run("wheelchair", "greedy", sweep=sweeps.parse_sweep_options(assignments), out=tmp_path / "out")
    assert not list(tmp_path.iterdir())
