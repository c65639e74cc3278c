"""GRU training, and the performance of the built-in models on a seed that nothing was tuned on."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest

from intentgym import benchmarks
from intentgym.benchmarks import training
from intentgym.estimators.gru.gru_estimator import BUILTIN_WEIGHTS_DIRECTORY, GRU_FILE_FORMAT
from intentgym.tasks.wheelchair import training as wheelchair_training

TEST_SEED = 77


def compute_weighted_means(episodes, column, weight):
    totals = episodes.assign(total=episodes[column] * episodes[weight]).groupby("agent")[["total", weight]].sum()
    return totals["total"] / totals[weight]


def test_wheelchair_model_approaches_oracle_estimator():
    episodes = benchmarks.run("wheelchair", "manual+gru,manual+oracle,manual+kld", None, 100, TEST_SEED)
    bits = compute_weighted_means(episodes, "log_loss_bits", "steps")
    assert bits["manual+gru"] < min(1.1 * bits["manual+oracle"], 0.8 * bits["manual+kld"])
    gru, kld = (episodes[episodes["agent"] == name] for name in ("manual+gru", "manual+kld"))
    assert gru["detected"].sum() > kld["detected"].sum()
    assert gru["false_alarms"].sum() < kld["false_alarms"].sum() / 4


@pytest.mark.verify_results
def test_wheelchair_model_matches_adaptive_on_more_goals_than_in_training():
    def compute_log_loss_bits(agent):
        episodes = benchmarks.record("wheelchair", agent, 32, TEST_SEED, user="population", n_goals=100)
        probabilities = [
            np.take_along_axis(episode["belief"], episode["intent"][:, None], 1)[:-1] for episode in episodes
        ]
        return -np.log2(np.concatenate(probabilities)).mean()

    assert compute_log_loss_bits("manual+gru") < 1.1 * compute_log_loss_bits("manual+adaptive")


def test_holonomic_model_is_more_accurate_than_continuous_estimator():
    episodes = benchmarks.run("room", "random+gru,random+continuous", None, 32, TEST_SEED)
    accuracy = compute_weighted_means(episodes, "intent_accuracy", "face_steps")
    assert accuracy["random+gru"] > accuracy["random+continuous"] + 0.02


def test_short_training_learns_and_is_determined_by_seed(monkeypatch):
    spec = wheelchair_training.TRAINING
    gru = spec.gru._replace(scenarios=(training.GRUScenario({"n_goals": 6}, {"manual": 2}, 32),))
    monkeypatch.setattr(wheelchair_training, "TRAINING", dataclasses.replace(spec, gru=gru))
    first, repeated, other = (training.train_gru("wheelchair", seed, steps=2) for seed in (1001, 1001, 1002))
    np.testing.assert_equal(first.model.weights, repeated.model.weights)
    assert first.held_out != other.held_out
    trained = training.train_gru("wheelchair", 1001, steps=150)
    assert trained.held_out.log_loss_bits < 0.45 * np.log2(6) < first.held_out.log_loss_bits
    assert trained.held_out.change_loss_bits < first.held_out.change_loss_bits / 2
    assert trained.model.threshold == 0.5


@pytest.mark.parametrize("env", ["wheelchair", "room"])
def test_builtin_models_are_small_and_record_documented_command(env):
    gru_training = training.GRUTraining(env)
    path = BUILTIN_WEIGHTS_DIRECTORY / f"{gru_training.spec.model.task}.npz"
    assert path.stat().st_size < 500_000
    assert GRU_FILE_FORMAT.read(path)[0]["training"]["command"] == gru_training.command
    assert gru_training.command in (Path(__file__).parents[4] / "docs/learned.md").read_text("utf-8")
