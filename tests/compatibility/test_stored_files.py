"""Every file format that 0.4.0 stored opens with all its fields, and behaves as it did in that release."""

import itertools
import shutil
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from intentgym import benchmarks
from intentgym.benchmarks.training.rl import policy_evaluation
from intentgym.benchmarks.training.rl.learner import Learner
from intentgym.cli import app
from tests.compatibility import readers

DATA_DIRECTORY = Path(__file__).parent / "data" / "0.4.0"


@pytest.fixture(autouse=True)
def expected(tmp_path, monkeypatch):
    """Work in a copy of the files, and return the values that 0.4.0 recorded."""
    monkeypatch.chdir(shutil.copytree(DATA_DIRECTORY, tmp_path / "data"))
    return readers.read_expected_values()


def assert_contains(actual, expected, path="value"):
    """Compare JSON values. `actual` may have additional keys, and floats may differ by rounding."""
    if isinstance(expected, dict):
        for key, item in expected.items():
            assert key in actual, f"{path} has no key {key!r}"
            assert_contains(actual[key], item, f"{path}[{key!r}]")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, items in enumerate(zip(actual, expected, strict=True)):
            assert_contains(*items, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-4, abs=1e-5, nan_ok=True), path
    else:
        assert actual == expected, path


def read_directory(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("[!.]*") if path.is_file()}


@pytest.mark.usefixtures("no_xla_optimizations")
@pytest.mark.parametrize("name", readers.READERS)
def test_stored_file_matches_recorded_values(name, expected):
    assert_contains(readers.to_json(readers.READERS[name]()), expected[name], name)


@pytest.mark.parametrize("algorithm", readers.ALGORITHMS)
def test_checkpoint_restores_learner_and_resumes(algorithm, expected, monkeypatch):
    stored, restored_states, points = expected[f"checkpoint-{algorithm}"], [], []
    learn = Learner.learn

    def record_state_and_learn(learner, *arguments):
        restored_states.append(readers.to_json(readers.hash_arrays(learner.get_state())))
        learn(learner, *arguments)

    monkeypatch.setattr(Learner, "learn", record_state_and_learn)
    # High, increasing validation costs keep the checkpoint's best policy, and avoid compiling the validation.
    costs = itertools.count(1e6)
    monkeypatch.setattr(policy_evaluation, "compute_validation_cost", lambda *arguments: (next(costs),) * 3)
    policy = readers.make_training(algorithm).run(f"{algorithm}.npz", on_point=points.append)

    assert [point.steps for point in points] == [2048]
    assert_contains(restored_states, [stored["learner"]])
    assert_contains(policy.training["curve"][:-1], stored["curve"])
    assert readers.hash_arrays(policy.network.weights) == stored["best"]


@pytest.mark.parametrize("directory", ["unfinished", "benchmark"])
def test_benchmark_does_not_overwrite_run_of_earlier_version(directory):
    """Another version of intentgym or JAX makes it another run, so the stored chunks are neither mixed nor deleted."""
    contents = read_directory(directory)
    with pytest.raises(FileExistsError, match="another"):
        benchmarks.run(**readers.UNFINISHED_RUN, out=directory, report=False)
    assert read_directory(directory) == contents


@pytest.mark.usefixtures("no_xla_optimizations")
@pytest.mark.parametrize(("suffix", "read_table"), [("csv", pd.read_csv), ("parquet", pd.read_parquet)])
def test_infer_writes_same_table_as_stored_beliefs(suffix, read_table, expected):
    log, goals = readers.LOGS["steering"]
    arguments = ["infer", log, "--goals", goals, "--model", "steering.json", "--no-plot", "--out", f"new.{suffix}"]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    stored, written = read_table(f"beliefs.{suffix}"), read_table(f"new.{suffix}")
    assert_contains(readers.to_json(stored), expected["beliefs"])
    pd.testing.assert_frame_equal(written, stored, atol=1e-4)


def test_stored_files_contain_no_absolute_paths():
    for path, content in read_directory(".").items():
        members = [content]
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                members += map(archive.read, archive.namelist())
        for member in members:
            text = member.replace(b"\0", b"")  # NumPy stores strings as UTF-32
            assert not any(f"/{name}/".encode() in text for name in ("home", "root", "tmp", "work", "Users")), path
