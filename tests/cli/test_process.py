"""What holds for every command: repeated options, closed pipes and the compilation cache."""

import os
import subprocess
import sys

import pandas as pd
import pytest
import typer
from typer.core import TyperOption
from typer.testing import CliRunner

from intentgym.cli import app

SINGLE_VALUED_OPTIONS = [
    pytest.param(name, option, id=f"{name} {option.opts[0]}")
    for name, command in typer.main.get_command(app).commands.items()
    for option in command.params
    if isinstance(option, TyperOption) and not option.multiple and (option.secondary_opts or not option.is_flag)
]
COMPILING_COMMAND = """
from intentgym import cli

@cli.app.command()
def compile_program():
    import jax
    jax.monitoring.register_event_listener(lambda event, **_: print(event))
    print("result", jax.jit(lambda x: 2 * x + 1)(20))

cli.main()
"""


@pytest.mark.parametrize(("command", "option"), SINGLE_VALUED_OPTIONS)
def test_repeated_single_valued_option_is_rejected(command, option):
    name = option.opts[0]
    arguments = [name, *option.secondary_opts] if option.is_flag else [name, "1", f"{name}=2"]
    result = CliRunner().invoke(app, [command, *arguments], env={"COLUMNS": "200"})
    assert result.exit_code == 2
    assert name in result.output
    assert "takes one value, and was given 2 times" in result.output


def test_bench_merges_repeated_lists_and_writes_results_after_its_pipe_closes(tmp_path):
    arguments = "bench --env wheelchair --env wall --agents manual --agents oracle --add passive --add tour"
    arguments += " --users ideal --users weak,slow --episodes 2 --no-report --out results --overwrite --overwrite"
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "wb") as pipe:
        command = [sys.executable, "-m", "intentgym", *arguments.split()]
        assert subprocess.run(command, cwd=tmp_path, stdout=pipe, stderr=pipe, timeout=600).returncode == 0
    episodes = pd.read_csv(tmp_path / "results/episodes.csv")
    assert set(episodes["env"]) == {"wheelchair", "wall"}
    assert set(episodes["agent"]) == {"manual", "oracle", "passive", "tour"}
    assert set(episodes["user"]) == {"ideal", "weak", "slow"}


def test_truncated_compilation_cache_entry_is_replaced(tmp_path):
    def run_command():
        variables = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
        command = [sys.executable, "-c", COMPILING_COMMAND, "compile-program"]
        result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=600)
        assert "result 41" in result.stdout
        assert "compilation cache" not in result.stderr
        return "cache_hits" in result.stdout

    assert not run_command()
    (entry,) = tmp_path.glob("*-cache")
    entry.write_bytes(entry.read_bytes()[:100])
    unrelated_entry = tmp_path / "jit_other-0123-cache"
    unrelated_entry.write_bytes(b"program")
    assert not run_command()
    assert run_command()
    assert unrelated_entry.read_bytes() == b"program"
