"""The comparison of detectors, from Python and from the command."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from typer.testing import CliRunner

from intentgym import benchmarks, envs, estimators
from intentgym.benchmarks import detectors
from intentgym.benchmarks.detectors import detector_tables, plots, recorded_episodes, reliability
from intentgym.cli import app, terminal

USERS, EPISODES, SEED = ["ideal", "noisy"], 70, 5


@pytest.fixture(scope="module")
def results():
    return detectors.compare("wheelchair", USERS, EPISODES, SEED, estimators=["kld", "kld-fitted"])


@pytest.fixture
def run_bench(tmp_path, monkeypatch):
    """Return a function that runs `intentgym bench` with one baseline and one detector."""
    monkeypatch.chdir(tmp_path)
    kld = detectors.comparison.build_detector_variants("wheelchair")["kld"]
    (tmp_path / "one.toml").write_text("[wheelchair]\nagents = ['manual+kld']\ndetectors = true")
    monkeypatch.setattr(detectors.comparison, "build_detector_variants", lambda env: {"kld": kld})
    options = "--users", "ideal", "--episodes", str(EPISODES), "--seed", str(SEED), "--out", "out"
    return lambda *arguments: CliRunner().invoke(
        app, ["bench", "--suite", "one.toml", "--no-report", *options, *arguments], catch_exceptions=False
    )


def test_metrics_at_default_threshold_equal_benchmark_summary(results):
    summary = benchmarks.summarise(benchmarks.run("wheelchair", "manual+kld", USERS, EPISODES, SEED))
    default_rows = results.detectors.query("estimator == 'kld' and point == 'own'").set_index("user")
    shared = summary[summary["figure"].isin(default_rows.columns)]
    assert len(shared) == 4 * 3
    for row in shared.itertuples():
        actual = default_rows.loc[row.user, [row.figure, f"{row.figure}_low", f"{row.figure}_high"]]
        assert list(actual) == pytest.approx([row.value, row.low, row.high], rel=1e-3)


@pytest.mark.parametrize(
    ("env", "agent", "window"), [("wheelchair", "manual+kld", 3), ("wall", "random+continuous", 20)]
)
def test_delays_and_beliefs_match_reference_loop(env, agent, window):
    delays, confidences = [], []
    for episode in benchmarks.record(env, agent, 3, SEED, user="ideal"):
        alarm, changed, scored = (
            episode.get(name, np.ones_like(episode["alarm"]))[:-1].reshape(len(episode["alarm"]) - 1, -1) > 0
            for name in ("alarm", "intent_changed", "flat")
        )
        confidences += list(episode["belief"].max(-1)[:-1].reshape(scored.shape)[scored])
        for start, subject in np.argwhere(changed & scored):
            for step in range(start, min(start + window, len(alarm))):
                if not scored[step, subject] or (step > start and changed[step, subject]):
                    break
                if alarm[step, subject]:
                    delays.append(step - start)
                    break
    recorded, estimator = (
        recorded_episodes.record_episodes(env, "ideal", 3, SEED),
        envs.make_task(env, agent.split("+")[1]).estimator,
    )
    totals = recorded_episodes.score_estimator(recorded, estimator)
    assert (totals["detected"].sum(), totals["delay_steps"].sum()) == (len(delays), sum(delays))
    assert sum(delays) > 0
    np.testing.assert_allclose(
        np.sort(recorded_episodes.collect_scored_beliefs(recorded, estimator).confidence),
        np.sort(confidences),
        atol=1e-3,
    )


def test_matched_threshold_is_calibrated_on_tuning_user(results):
    (threshold,) = results.detectors.query("estimator == 'kld-fitted' and point == 'matched'")["threshold"].unique()
    matched = estimators.with_threshold(envs.make_task("wheelchair", "kld-fitted").estimator, threshold)
    totals = recorded_episodes.score_estimator(
        recorded_episodes.record_episodes("wheelchair", "population", 128, 1000), matched
    )
    assert 0.0049 <= totals["false_alarms"].sum() / totals["scored"].sum() <= 0.005


def test_curve_trades_false_alarms_for_detections(results):
    curve = results.detectors.query("estimator == 'kld-fitted' and user == 'all'").sort_values("threshold")
    assert len(curve) >= 6
    assert curve["false_alarms_per_100"].is_monotonic_decreasing
    assert curve["detected_percent"].iloc[0] > 2 * curve["detected_percent"].iloc[-1]


def test_calibration_error_is_gap_between_confidence_and_accuracy():
    rng = np.random.default_rng(0)
    confidence = np.append(rng.uniform(0.3, 1, 200_000), 1)
    for gap in 0, 0.2:
        bins = reliability.compute_reliability_bins(
            recorded_episodes.ScoredBeliefs(confidence, rng.random(len(confidence)) < confidence - gap)
        )
        assert reliability.compute_expected_calibration_error(bins) == pytest.approx(gap, abs=0.005)
        assert (list(bins["bin_low"]), bins["steps"].sum()) == (list(np.arange(3, 10) / 10), len(confidence))


def test_table_names_estimator_that_cannot_be_matched(results):
    console = terminal.make_console()
    with console.capture() as capture:
        console.print(
            *detector_tables.build_detector_tables(results.detectors.query("estimator != 'kld' or point != 'matched'"))
        )
    assert "unreachable for kld." in capture.get()


@pytest.mark.parametrize("env", ["wheelchair", "room"])
def test_variants_include_every_detector_for_each_model(env):
    variants = detectors.comparison.build_detector_variants(env)
    assert ("gru" in variants) == ("gru" in envs.get_environment_spec(env).estimators)
    for model in {variant.model for variant in variants.values()} - {"ideal", "gru"}:
        filters = [getattr(x.estimator, "estimator", x.estimator).filter for x in variants.values() if x.model == model]
        detector_types = {type(bayes_filter.detector).__name__ for bayes_filter in filters}
        assert detector_types >= {"KLTest", "MeanLikelihood", "ConsecutiveLow", "ChiSquare", "CUSUM", "ChangePosterior"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"envs": "wall"}, "compared only in wheelchair and room"),
        ({"users": "tired"}, "Unknown user 'tired'"),
        ({"estimators": ["kl"]}, "Unknown estimator 'kl'. Choose from: kld, kld-fitted"),
        ({"estimators": []}, "Unknown estimator"),
        ({"episodes": 0}, "episodes must be"),
    ],
)
def test_compare_rejects_invalid_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        detectors.configure_comparison(**settings)


def test_comparison_selects_tasks_by_user_and_caps_episodes():
    comparison = detectors.configure_comparison(users="tremor", episodes=10_000)
    assert (list(comparison.users), list(comparison.users["room"])) == (["room"], ["tremor"])
    assert comparison.episodes == {"room": 64}


def test_bench_compares_by_default_and_writes_printed_values(run_bench, results, tmp_path):
    result = run_bench()
    selection = "estimator == 'kld' and user == 'ideal'"
    written, expected = pd.read_csv("out/detectors.csv").query(selection), results.detectors.query(selection)
    np.testing.assert_allclose(written.select_dtypes("number"), expected.select_dtypes("number"), rtol=1e-7)
    matched = written.query("point == 'matched'").iloc[0]
    assert f"{matched['threshold']:.3f}" in result.stdout
    bins = pd.read_csv("out/calibration.csv").query(f"{selection} and point == 'matched'")
    assert reliability.compute_expected_calibration_error(bins) == pytest.approx(matched["calibration_error"])
    assert json.loads((tmp_path / "out/manifest.json").read_text())["detectors"]["episodes"] == {"wheelchair": 70}
    for name in "detectors", "calibration":
        with Image.open(f"out/{name}-wheelchair.png") as image:
            assert len(image.getcolors(1 << 24)) > 100


def test_plots_draw_values_of_tables(results):
    rows = results.detectors.query("estimator == 'kld-fitted' and user == 'all'").sort_values("false_alarms_per_100")
    (axes,) = (axes for axes in plots.plot_detection_curves(results.detectors).axes if axes.get_title() == "all")
    (line,) = (line for line in axes.lines if line.get_label() == "kld-fitted")
    np.testing.assert_allclose(line.get_ydata(), rows["detected_percent"])
    np.testing.assert_allclose(line.get_xdata(), rows["false_alarms_per_100"].clip(lower=0.01))

    bins = results.calibration.query("estimator == 'kld' and user == 'all' and point == 'matched' and steps >= 30")
    (axes,) = (axes for axes in plots.plot_reliability_diagrams(results.calibration).axes if axes.get_title() == "all")
    (line,) = (line for line in axes.lines if line.get_label() == "kld")
    np.testing.assert_allclose(line.get_xydata(), bins[["confidence", "accuracy"]])


@pytest.mark.parametrize("arguments", [["--no-detectors"], ["--agents", "manual+kld"]])
def test_bench_can_skip_comparison(run_bench, arguments, tmp_path):
    assert run_bench(*arguments).exit_code == 0
    assert [(tmp_path / "out" / name).exists() for name in ("episodes.csv", "detectors.csv")] == [True, False]


def test_bench_does_not_overwrite_earlier_comparison(run_bench, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/detectors.csv").write_text("mine")
    result = run_bench("--agents", "manual+kld", "--detectors")
    assert (result.exit_code, (tmp_path / "out/detectors.csv").read_text()) == (2, "mine")
    assert "already holds another run's detectors.csv" in result.stderr


def test_bench_rejects_task_without_detectors(run_bench, tmp_path):
    result = run_bench("--env", "wall", "--detectors")
    assert (result.exit_code, (tmp_path / "out").exists()) == (2, False)
    assert "compared only in" in result.stderr
