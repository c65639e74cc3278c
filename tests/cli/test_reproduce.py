import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from typer.testing import CliRunner

from intentgym.benchmarks import papers
from intentgym.cli import app


def run_reproduce(output_directory):
    return CliRunner().invoke(app, ["reproduce", "--out", str(output_directory)], catch_exceptions=False)


def test_reproduce_writes_figures_and_numbers_and_does_not_overwrite(tmp_path, monkeypatch):
    monkeypatch.setattr(papers, "EXPERIMENTS", {name: papers.EXPERIMENTS[name] for name in ("figure-5", "figure-6")})
    monkeypatch.setattr(papers, "EXPERIMENT_FILE_NAMES", ("figure-5.png", "figure-6.png", "numbers.csv"))
    result = run_reproduce(tmp_path)
    assert result.exit_code == 0
    for name, size_inches in {"figure-5": (11, 4.8), "figure-6": (10, 7)}.items():
        with Image.open(tmp_path / f"{name}.png") as image:
            assert image.size == pytest.approx(110 * np.array(size_inches), abs=1)
    numbers = pd.read_csv(tmp_path / "numbers.csv")
    assert numbers["ours"].tolist() == numbers["paper"].tolist() == [10.64, 15.12, 22.21, 12]
    assert all(quantity in result.stdout for quantity in numbers["quantity"])

    repeated = run_reproduce(tmp_path)
    assert repeated.exit_code == 2
    assert "already holds figure-5.png" in repeated.stderr


@pytest.mark.verify_results
def test_reproduce_matches_published_numbers(tmp_path):
    result = run_reproduce(tmp_path)
    assert result.exit_code == 0
    for name in [*(f"figure-{number}" for number in (3, 4, 5, 6, 7, 11, 12, 13)), "window-and-rate"]:
        with Image.open(tmp_path / f"{name}.png") as image:
            assert np.asarray(image.convert("L")).std() > 10

    numbers = pd.read_csv(tmp_path / "numbers.csv", keep_default_na=False).set_index("quantity")
    assert numbers.query("figure == 6")["ours"].tolist() == ["10.64", "15.12", "22.21", "12"]
    assert numbers.query("figure == 3")["ours"].tolist() == ["over 100", "68", "9", "2"]
    first_updates = numbers[numbers.index.str.startswith("First update")]
    assert first_updates["ours"].str.split().str[0].tolist() == first_updates["paper"].tolist()
    assert float(numbers.loc["Their ratio", "ours"]) >= 2.01
    assert all(quantity in result.stdout for quantity in numbers.index)

    def parse_our_values(prefix):
        cells = numbers.loc[numbers.index.str.startswith(prefix), "ours"]
        return np.array([re.findall(r"[\d.]+", cell) for cell in cells], float)

    assert parse_our_values("G, P and R each lead") >= 95
    assert parse_our_values("Steps with the right intention") >= 78
    high_rate_changes, low_rate_changes = parse_our_values("Changes of estimate")
    assert high_rate_changes > 3 * low_rate_changes
    assert parse_our_values("Under").min() > 75
    for learned in parse_our_values("Learned with labels"), parse_our_values("Learned without labels"):
        accuracy, bits = (learned - parse_our_values("Shipped tables")).T
        assert bits.max() < -0.2
        # On the `typical` episodes that the built-in tables controlled, those tables are slightly more accurate.
        assert (accuracy > [-3, 0, 5]).all()
