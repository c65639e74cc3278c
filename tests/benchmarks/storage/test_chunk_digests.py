"""Stored episodes are reused only while they are current."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from intentgym import benchmarks, envs
from intentgym.agents.rl.policies import BUILTIN_POLICY_DIRECTORY
from intentgym.benchmarks.simulation.benchmark_case import BenchmarkCase
from intentgym.benchmarks.storage import chunk_digests, run_directory
from tests.benchmarks import example_plugins
from tests.conftest import SHELF_TASK_PATH

MODULE = example_plugins.__name__
SETTINGS = {"envs": "wheelchair", "users": "noisy", "episodes": 2, "report": False, "out": "out"}


@pytest.fixture(autouse=True)
def _write_data_file(temporary_directory):
    Path("number.txt").write_text("1")


@pytest.fixture
def chunk_kinds(monkeypatch):
    """`plugin` or `builtin` for each chunk that runs."""
    kinds, run_episodes = [], BenchmarkCase.run_episodes

    def record_kind(case, *arguments):
        kinds.append("plugin" if case.checks_faults else "builtin")
        return run_episodes(case, *arguments)

    monkeypatch.setattr(BenchmarkCase, "run_episodes", record_kind)
    return kinds


def run_until_interrupted(monkeypatch, **settings):
    """Store every chunk in `out`, and stop before the results are written."""

    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(run_directory.RunDirectory, "write_results", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            benchmarks.run(**SETTINGS | settings)


def test_finished_run_is_verified_against_plugin_data_file(chunk_kinds):
    settings = SETTINGS | {"agents": ["manual+kld", example_plugins.follow_press_if_enabled]}
    first = benchmarks.run(**settings)
    stored = {path: path.read_bytes() for path in Path("out").iterdir()}
    chunk_kinds.clear()
    pd.testing.assert_frame_equal(benchmarks.run(**settings, batch_size=1), first, check_dtype=False, rtol=1e-6)
    assert chunk_kinds == ["plugin"] * 2

    Path("number.txt").write_text("0")
    with pytest.raises(FileExistsError, match=r"a plug-in now gives different episodes.*--overwrite"):
        benchmarks.run(**settings)
    Path("number.txt").unlink()
    with pytest.raises(ValueError, match=r"follow_press_if_enabled failed.*number\.txt"):
        benchmarks.run(**settings)
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == stored


def test_resumed_run_reruns_plugins_and_reuses_builtin_agents(monkeypatch, chunk_kinds):
    agents = ["manual", example_plugins.follow_press_if_enabled]
    run_until_interrupted(monkeypatch, agents=agents)
    Path("number.txt").write_text("0")
    chunk_kinds.clear()
    assert benchmarks.run(**SETTINGS, agents=agents)["finished"].tolist() == [True, True, False, False]
    assert chunk_kinds == ["plugin"]


@pytest.mark.parametrize(("new_key", "expected"), [("v1", []), ("v2", ["plugin"])])
def test_plugin_with_cache_key_resumes_until_key_changes(monkeypatch, chunk_kinds, new_key, expected):
    monkeypatch.setattr(example_plugins.follow_press, "cache_key", "v1", raising=False)
    run_until_interrupted(monkeypatch, agents=f"{MODULE}:follow_press")
    example_plugins.follow_press.cache_key = new_key
    chunk_kinds.clear()
    benchmarks.run(**SETTINGS, agents=f"{MODULE}:follow_press")
    assert chunk_kinds == expected


@pytest.mark.usefixtures("no_xla_optimizations")
@pytest.mark.parametrize(
    "names", [{"agents": f"manual+{MODULE}:FileEstimator"}, {"agents": "manual", "users": f"{MODULE}:FileSwitchUser"}]
)
def test_compiled_plugin_rereads_data_file_in_same_process(names):
    benchmarks.run(**SETTINGS | names)
    Path("number.txt").write_text("0")
    with pytest.raises(FileExistsError, match="a plug-in now gives different episodes"):
        benchmarks.run(**SETTINGS | names)


def test_outside_task_is_rerun_and_rereads_data_file(shelf_task, monkeypatch, chunk_kinds):
    shelf_class = type(envs.get_environment_spec(shelf_task).make_task(0.5))
    observe = shelf_class.observe

    def observe_with_scaled_reward(self, key, position, goal, reward):
        return observe(self, key, position, goal, reward * example_plugins.read_number())

    monkeypatch.setattr(shelf_class, "observe", observe_with_scaled_reward)
    settings = SETTINGS | {"envs": shelf_task, "agents": "manual", "users": "steady"}
    for _ in range(2):
        benchmarks.run(**settings)
    assert chunk_kinds == ["plugin"] * 2
    Path("number.txt").write_text("2")
    with pytest.raises(FileExistsError, match="a plug-in now gives different episodes"):
        benchmarks.run(**settings)


def test_custom_metric_makes_builtin_case_single_use():
    metric = benchmarks.Metric("constant", lambda previous, timestep: 1)
    assert chunk_digests.compute_case_tags(benchmarks.plan("wheelchair", "manual", "ideal", metrics=metric)) == {}


def test_case_tag_follows_file_named_in_task_option(make_shelf_variant):
    make_shelf = envs.get_environment_spec("shelf").make_task

    def make_task(user, rate_file):
        return make_shelf(user, change_rate=0.01 * int(Path(rate_file).read_text()))

    def compute_tags(number):
        Path("number.txt").write_text(number)
        return chunk_digests.compute_case_tags(benchmarks.plan(spec, options={"rate_file": "number.txt"}))

    spec = make_shelf_variant(make_task=make_task)
    assert compute_tags("1") == {}
    make_task.cache_key = "v1"
    assert compute_tags("1") == compute_tags("1") != compute_tags("2")


PRINT_TAGS_SOURCE = """
from intentgym import benchmarks
from intentgym.benchmarks.storage import chunk_digests
for plan in (
    benchmarks.plan("wheelchair", "policy.npz,keyed:Agent", "noisy", options={"arrivals": 2}),
    benchmarks.plan("keyed_task:TASK_SPEC", "assistant", "steady"),
):
    print(*chunk_digests.compute_case_tags(plan).values())
"""
KEYED_AGENT_SOURCE = """
class Agent:
    cache_key = "v1"
    fields = {"pose", "press", "belief"}
    def act(self, observation):
        return sum(name in {"a", "b", "c"} for name in self.fields)
"""


@pytest.mark.usefixtures("make_shelf_variant")  # it unregisters the task `variant` afterwards
def test_case_tags_are_equal_in_another_process(capsys):
    shutil.copy(BUILTIN_POLICY_DIRECTORY / "dqn-wheelchair.npz", "policy.npz")
    Path("keyed.py").write_text(KEYED_AGENT_SOURCE)
    task_source = (
        SHELF_TASK_PATH.read_text().replace('"shelf"', '"variant"').replace("shelf_task/Shelf", "tests/Variant")
    )
    Path("keyed_task.py").write_text(f"{task_source}make_task.cache_key = 'v1'\n")
    exec(PRINT_TAGS_SOURCE, {})
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3]), "PYTHONHASHSEED": "1"}
    other_tags = subprocess.check_output([sys.executable, "-c", PRINT_TAGS_SOURCE], env=environment, text=True).split()
    assert len(other_tags) == 3
    assert capsys.readouterr().out.split() == other_tags
