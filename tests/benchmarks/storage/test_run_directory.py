"""No finished episode is lost, and episodes do not depend on the batch size or the devices."""

import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

from intentgym import benchmarks
from intentgym.benchmarks.simulation.benchmark_case import BenchmarkCase
from intentgym.benchmarks.storage import chunk_store
from intentgym.core.io import file_formats
from tests.benchmarks import example_plugins
from tests.conftest import SHELF_TASK_PATH

# Only built-in code resumes without a cache_key.
SETTINGS = {"agents": "manual", "users": "noisy,weak", "episodes": 900, "seed": 2}
BENCH_COMMAND = [sys.executable, "-m", "intentgym", "bench", "--no-report"]
pytestmark = pytest.mark.usefixtures("temporary_directory")


@pytest.fixture(scope="module")
def expected():
    return benchmarks.run(**SETTINGS)


@pytest.fixture
def chunk_sizes(monkeypatch):
    """The number of episodes in each chunk that runs."""
    sizes, run_episodes = [], BenchmarkCase.run_episodes

    def record_size(case, seed, episodes, capacity):
        sizes.append(len(episodes))
        return run_episodes(case, seed, episodes, capacity)

    monkeypatch.setattr(BenchmarkCase, "run_episodes", record_size)
    return sizes


def assert_finished_with(directory, expected):
    pd.testing.assert_frame_equal(benchmarks.load(directory).episodes, expected, check_dtype=False, rtol=1e-5)
    assert not Path(directory, "chunks").exists()


def test_killed_run_holds_lock_and_resumes_at_other_batch_size(expected, chunk_sizes, monkeypatch):
    directory = Path("results/bench-1")
    command = [*BENCH_COMMAND, *(f"--{name}={value}" for name, value in SETTINGS.items()), "--batch-size=1"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            while len(list(directory.glob("chunks/*.npz"))) < 20:
                assert process.poll() is None
                time.sleep(0.02)
            with pytest.raises(BlockingIOError, match="Another run is using"):
                benchmarks.run(**SETTINGS, out=directory, overwrite=True)
        finally:
            process.kill()
    stored_paths = sorted(directory.glob("chunks/*.npz"))
    stored_paths[0].write_bytes(b"")  # as a power cut may leave it
    with pytest.raises(FileExistsError, match="another, unfinished run"):
        benchmarks.run(**SETTINGS | {"seed": 3}, out=directory)

    read_paths, read = [], file_formats.FileFormat.read
    monkeypatch.setattr(file_formats.FileFormat, "read", lambda self, path: read_paths.append(path) or read(self, path))
    plan = benchmarks.plan(**SETTINGS, batch_size=300)
    assert benchmarks.runner.run_benchmark(plan, None, report=False)[0] == directory
    assert sum(chunk_sizes) == 1800 - len(stored_paths) + 1
    assert {Counter(read_paths)[path] for path in stored_paths[1:]} == {1}
    assert_finished_with(directory, expected)


def test_full_disk_loses_no_finished_chunk(expected, monkeypatch):
    store_chunk = chunk_store.DiskChunkStore.__setitem__
    with monkeypatch.context() as patch, Path("/dev/full").open("wb", buffering=0) as full_device:

        def fail_after_three_chunks(store, key, totals):
            if len(store) == 3:
                patch.setattr("numpy.savez", lambda file, **_: file.write(b"PK") and full_device.write(b"x"))
            store_chunk(store, key, totals)

        patch.setattr(chunk_store.DiskChunkStore, "__setitem__", fail_after_three_chunks)
        with pytest.raises(OSError, match=r"No space left.*the same command resumes"):
            benchmarks.run(**SETTINGS, batch_size=300, out="out", report=False)
    assert len(list(Path("out/chunks").iterdir())) == 3 + 1
    benchmarks.run(**SETTINGS, out="out", report=False)
    assert_finished_with("out", expected)


def test_finished_run_is_loaded_without_running(chunk_sizes, caplog):
    first = benchmarks.run(**SETTINGS, out="out", report=False)
    chunk_sizes.clear()
    second = benchmarks.run(**SETTINGS, out="out", replay="")
    assert "no episode was run" in caplog.text
    assert Path("out/report.html").exists()
    pd.testing.assert_frame_equal(second, first, check_dtype=False, rtol=1e-6)
    assert not chunk_sizes
    with pytest.raises(FileExistsError, match="another run"):
        benchmarks.run(**SETTINGS, options={"abandon_rate": 0}, out="out")


def test_overwrite_deletes_old_results_and_keeps_other_files():
    Path("out").mkdir()
    for name in "detectors.csv", "notes.txt":
        Path("out", name).write_text("old")
    with pytest.raises(FileExistsError, match=r"another run's detectors\.csv"):
        benchmarks.run(**SETTINGS, out="out")
    benchmarks.run(**SETTINGS, out="out", overwrite=True, report=False)
    assert [Path("out", name).exists() for name in ("detectors.csv", "notes.txt")] == [False, True]
    Path("out/chunks").mkdir()
    Path("out/chunks/notes.txt").write_text("old")
    with pytest.raises(FileExistsError, match="not a run's"):
        benchmarks.run(**SETTINGS, out="out", overwrite=True)


def test_results_of_first_release_load():
    directory = Path(__file__).with_name("results-0.2.0")
    stored, results = pd.read_csv(directory / "summary.csv"), benchmarks.load(directory)
    columns = stored.columns.drop(["low", "high"])  # load recomputes the intervals with the current methods
    pd.testing.assert_frame_equal(results.summary[columns], stored[columns], rtol=1e-4, atol=1e-4)
    assert results.leaderboard["agent"].tolist()[:2] == ["oracle", "greedy+kld"]


def test_names_are_escaped_for_spreadsheets_and_restored(shelf_task):
    names = ["=1+1", "@x", "-2", "+3", "'quoted", "007", "None"]
    agents = dict.fromkeys(names, example_plugins.follow_command)
    benchmarks.run(shelf_task, agents, "steady", episodes=1, out="out", report=False)
    for path in Path("out").glob("*.csv"):
        cells = pd.read_csv(path, dtype=str, keep_default_na=False).filter(["agent", "other"]).stack()
        assert not cells.str.match("[=+@-]").any()
    assert benchmarks.load("out").episodes["agent"].tolist() == names


@pytest.mark.parametrize(("arguments", "device_count"), [([], 4), (["--device=CPU:2"], 1)])
def test_episodes_are_equal_on_four_devices_and_on_one(shelf_task, arguments, device_count):
    selection = [f"--env={SHELF_TASK_PATH}:TASK_SPEC", "--agents=assistant", "--users=shaky", "--episodes=900"]
    command = [*BENCH_COMMAND, *selection, *arguments, "--batch-size=333", "--out=out"]
    subprocess.run(command, env=os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}, check=True)
    assert benchmarks.load("out").manifest["device_count"] == device_count
    assert_finished_with("out", benchmarks.run(shelf_task, "assistant", "shaky", episodes=900))


@pytest.mark.parametrize(
    ("device", "message"),
    [("tpu", "finds no TPU"), ("cpu:9", "no cpu:9.* cpu:0"), ("0", "such as gpu:1, got '0'")],
)
def test_missing_device_raises_before_anything_is_written(device, message):
    for out in None, "out":
        with pytest.raises(ValueError, match=message):
            benchmarks.run(**SETTINGS, device=device, out=out)
    assert not Path("out").exists()
