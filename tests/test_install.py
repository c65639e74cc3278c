"""The package works options from its checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parent.parent
PIP = [sys.executable, "-m", "pip", "--quiet"]


def run_command(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def build_wheel(directory):
    run_command(*PIP, "wheel", "--no-deps", "--wheel-dir", directory, ROOT)
    return next(directory.glob("*.whl"))


def create_git_repository(directory):
    """A fresh repository, so that uncommitted work is tested too."""
    shutil.copytree(ROOT / "intentgym", directory / "intentgym")
    for name in "pyproject.toml", "README.md", "LICENSE", ".gitignore":
        shutil.copy(ROOT / name, directory)
    for arguments in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]:
        run_command("git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", *arguments, cwd=directory)
    return f"git+{directory.as_uri()}"


@pytest.mark.parametrize("source", [build_wheel, create_git_repository])
def test_installed_command_runs_benchmark(source, tmp_path):
    site = tmp_path / "site"
    run_command(*PIP, "install", "--no-deps", "--target", site, source(tmp_path / "source"))
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert run_command(sys.executable, "-c", "import intentgym; print(intentgym.__file__)", **options).startswith(
        str(site)
    )
    output = run_command(site / "bin/intentgym", "bench", "--agents", "dqn", "--episodes", "5", **options)
    assert "dqn" in output
    assert (tmp_path / "results/bench-1/report.html").exists()
    assert len((tmp_path / "results/bench-1/episodes.csv").read_text().splitlines()) == 26


def find_python(version):
    """Return the path of a working interpreter. A version manager's shim may be on the PATH without one."""
    if command := shutil.which(f"python{version}"):
        script = "import sys; print(sys.executable)"
        result = subprocess.run([command, "-c", script], cwd=ROOT.anchor, capture_output=True, text=True)
        return result.stdout.strip()
    return None


def test_package_installs_and_runs_benchmark_on_python_3_15(tmp_path):
    if not (python := find_python("3.15")):
        pytest.skip("python3.15 is not installed")
    environment = tmp_path / "environment"
    run_command(python, "-m", "venv", "--without-pip", environment)
    run_command(*PIP, "--python", environment, "install", "--no-compile", ROOT)
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    arguments = "bench --env wheelchair --agents manual,greedy+kld --users ideal --episodes 8 --out results"
    run_command(environment / "bin/intentgym", *arguments.split(), cwd=tmp_path, env=variables)
    shutil.rmtree(environment)  # pytest keeps its recent directories, and this one holds 1 GB
    assert json.loads((tmp_path / "results/manifest.json").read_text())["versions"]["python"].startswith("3.15.")
    assert "greedy+kld" in (tmp_path / "results/report.html").read_text(encoding="utf-8")
    returns = pd.read_csv(tmp_path / "results/episodes.csv").groupby("agent")["return"]
    assert returns.size().to_dict() == {"manual": 8, "greedy+kld": 8}
    assert returns.mean()["greedy+kld"] > returns.mean()["manual"]


def test_help_loads_no_jax():
    script = "import sys, intentgym.cli as c; c.app(['bench', '--help'], standalone_mode=False); print(*sys.modules)"
    output = run_command(sys.executable, "-c", script).split()
    assert "typer" in output
    assert "jax" not in output
