"""The examples, and the Python in the README and the docs, run as written."""

import dataclasses
import os
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from intentgym import agents
from intentgym.agents.wheelchair import ManualAgent

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"```python\n(.*?)```", re.DOTALL)
EXPECTED_OUTPUT = {
    "README": r"wants (\d+) believed \1 alarm False.*alarm True",
    "adaptive": r"SwitchTraits\(slip=0\.0\d+, lag=0\.[23]",
    "benchmark": r"\| 1 \| greedy\+kld \| 1\d\.\d .*\| 2 \| manual \| 3\d\.\d ",
    "dbn": r"\(32, 1, 155, 4\)\n\(32, 1, 155, 4\)\n\[0\.68.*\[0\.94",
    "detectors": r"^4\.\d+ 0\.005\n",
    "environments": r"'belief': \(24,\).*\(256, 31\).*\(24, 128\).*0\.69\d+ *\] False",
    "estimators": r"lower=10\.64\d*, threshold=15\.12\d*, upper=22\.2",
    "holonomic": r"\[ 2 -1  3\] \(480, 832, 3\)",
    "learned": r"0\.01 0\.2\d 0\.2\d 0\.2\d",
    "metrics": r"manual +noisy +left_presses +9\.",
    "play": r"^12 samples",
    "plugins": r"0 +Homing +1\d\..*1 +manual +3\d\.",
    "recordings": r"5\.7 .* window +1\nwindow \{",
    "rl": r"\('belief', \(5, 15\)\)",
    "wheelchair": r"-1\.0 \(480, 480, 3\)",
    "estimator": r"\[0 0 0 0 0 1 1 1 1 1\]\n\[5\]",
    "jax-agent": r"0 +DeferentialDamper .*1 +Damper ",
    "task": r"\(64, 7\).*0 +assistant .*1 +manual ",
    "user": r"sweep_slip_per_override.*\n\S+ +\d+\.\d+ +\d+\.\d+",
}
"""For each page, a pattern for what its code prints."""
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if BLOCK.search(page.read_text("utf-8"))
]


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.usefixtures("shelf_task")
def test_page_code_runs(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(BLOCK.findall(page.read_text("utf-8"))), {"__name__": "page"})
    output = capsys.readouterr().out
    assert re.search(EXPECTED_OUTPUT[page.stem], output, re.DOTALL), output
    assert not re.search(r"\bnan\b|Empty DataFrame", output)


@pytest.mark.verify_results
def test_manual_tuned_matches_search_result(run_example):
    winner = re.match(r"turn (\S+)° then (\S+) m, forward (\S+) m", run_example("tune_manual.py")).groups()
    assert (
        ManualAgent(*map(float, winner)).actions.tolist()
        == agents.make_task_and_agent("wheelchair", "manual-tuned")[1].actions.tolist()
    )


@pytest.mark.verify_results
def test_tuning_does_not_improve_oracle(run_example):
    output = run_example("tune_holonomic.py", "oracle", "--generations", 5, "--episodes", 128)
    builtin, tuned = map(float, re.match(r"cost (\S+) as built in, and (\S+) with\nVelocityOracle", output).groups())
    assert 0.98 * builtin < tuned < 1.1 * builtin


def test_belief_experiment_reports_interval_for_each_condition(run_example, tmp_path, monkeypatch):
    """With a built-in policy for each seed, since the trainings themselves are tested elsewhere."""
    builtin = {
        path: agents.rl.load(path) for path in agents.rl.policies.BUILTIN_POLICY_DIRECTORY.glob("*-wheelchair.npz")
    }
    shortened = {
        path: dataclasses.replace(p, training=p.training | {"curve": p.training["curve"][:3]})
        for path, p in builtin.items()
    }
    monkeypatch.setattr("intentgym.benchmarks.training.PolicyTraining.run_seeds", lambda *_, **__: shortened)
    output = run_example("belief_experiment.py", tmp_path, "--env", "wheelchair", "--episodes", 8)
    assert re.findall(r"\| (\w+) \| 2 \| 1\d\.\d\d \[", output) == ["raw", "none", "kld", "adaptive"]
    assert (tmp_path / "curves.png").exists()


def test_animation_has_frames_and_keeps_existing_file(run_example, tmp_path):
    run_example("animation.py", tmp_path / "drive.gif")
    with Image.open(tmp_path / "drive.gif") as animation:
        assert animation.n_frames > 15
    with pytest.raises(SystemExit):
        run_example("animation.py", tmp_path / "drive.gif")


def test_fitts_ring_converter_keeps_unassisted_trials(run_example, tmp_path):
    trial = pd.DataFrame({"times_from_start": [0.02, 0.05], "target_id": 0, "refy": 0, "refz": 0.4946, "tz": 0.4446})
    (tmp_path / "part2").mkdir()
    trial.assign(ty=0.003, hy=0.003).to_csv(tmp_path / "part2" / "trial7.csv")
    trial.assign(ty=0.003, hy=0.004).to_csv(tmp_path / "part2" / "trial8.csv")
    run_example("fitts_ring.py", tmp_path, tmp_path / "out")
    assert pd.read_csv(tmp_path / "out" / "log.csv").to_numpy().tolist() == [
        [2, 7, 0, 3, 10, 0],
        [2, 7, 0.03, 3, 10, 0],
    ]
    assert pd.read_csv(tmp_path / "out" / "goals.csv").iloc[3].tolist() == [2, 7, 3, 51.96, -30]


@pytest.mark.skipif("INTENTGYM_FITTS_RING" not in os.environ, reason="INTENTGYM_FITTS_RING names no recordings")
def test_fitts_ring_converter_reproduces_published_trial(run_example, tmp_path):
    directory = Path(os.environ["INTENTGYM_FITTS_RING"])
    if not (directory / "raw").is_dir():
        pytest.skip("the directory has no raw/ with trials as published")
    run_example("fitts_ring.py", directory / "raw", tmp_path)
    for name in "log.csv", "goals.csv":
        ours = pd.read_csv(tmp_path / name)
        np.testing.assert_allclose(ours, pd.read_csv(directory / name)[: len(ours)], atol=0.011)


@pytest.mark.parametrize("file_name", ["api.md", "commands.md"])
def test_reference_page_is_current(file_name):
    generate_page = runpy.run_path(str(ROOT / "docs/generate_reference.py"))["PAGE_GENERATORS"][file_name]
    assert (ROOT / "docs/reference" / file_name).read_text("utf-8") == generate_page(), "Run `make docs`."


def test_links_in_docs_resolve():
    def list_anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken_links = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken_links.append(f"{page.name}: {path}#{anchor}")
    assert broken_links == []
