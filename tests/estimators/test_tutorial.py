"""The benchmark command of the estimator tutorial. tests/test_examples.py runs its Python blocks."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

from intentgym import benchmarks

TUTORIAL = (Path(__file__).parents[2] / "docs" / "tutorials" / "estimator.md").read_text("utf-8")


@pytest.mark.usefixtures("no_xla_optimizations")
def test_tutorial_estimators_are_scored_on_identical_episodes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_estimators.py").write_text(re.search(r"```python\n(.*?)```", TUTORIAL, re.DOTALL)[1], "utf-8")
    agents = re.findall(r"manual\+my_estimators\.py:\w+", TUTORIAL)
    episodes = benchmarks.run(envs="wheelchair", agents=agents, users="noisy", episodes=2)
    filter_rows, forgetting_rows = (episodes[episodes["agent"] == agent] for agent in agents)
    assert filter_rows["steps"].tolist() == forgetting_rows["steps"].tolist()
    assert np.all(episodes["intent_accuracy"] > 1 / 24)
