"""A program that follows the README and the docs of 0.4.0 still works."""

import ast
import inspect
import json
import pkgutil
import shlex
import tomllib
from pathlib import Path

import gymnasium as gym
import jax
import pytest
import typer

from intentgym import benchmarks, estimators
from intentgym.cli import app
from tests.compatibility import readers

ROOT = Path(__file__).parents[2]
DATA_DIRECTORY = Path(__file__).parent / "data"
API = tomllib.loads((DATA_DIRECTORY / "0.4.0-api.toml").read_text(encoding="utf-8"))
PAGES = json.loads((DATA_DIRECTORY / "0.4.0" / "documented-code.json").read_text(encoding="utf-8"))
COMMANDS = [*API["commands"], *(command for page in PAGES.values() for command in page["commands"])]
ENVIRONMENTS = {name: entry | {"id": id} for entry in API["environments"] for name, id in entry["ids"].items()}


def resolve_name(name):
    return pkgutil.resolve_name(f"intentgym.{name}")


@pytest.mark.parametrize("page", [name for name, page in PAGES.items() if page["python"]])
def test_released_python_blocks_run_unedited(page, tmp_path, monkeypatch, capsys):
    released_lines = PAGES[page]["python"]
    current_lines = readers.read_python_blocks(ROOT / page).splitlines() if (ROOT / page).exists() else []
    if current_lines[: len(released_lines)] == released_lines:
        pytest.skip("test_examples.py runs the same blocks from the current page")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(released_lines), {"__name__": "page"})
    assert capsys.readouterr().out


@pytest.mark.parametrize("name", API["attributes"])
def test_documented_attribute_exists(name):
    assert resolve_name(name) is not None


@pytest.mark.parametrize("source", API["calls"], ids=lambda source: source.partition("(")[0])
def test_documented_call_binds(source):
    call = ast.parse(source, mode="eval").body
    signature = inspect.signature(resolve_name(ast.unparse(call.func)))
    positional_names, keywords = [argument.id for argument in call.args], [keyword.arg for keyword in call.keywords]
    signature.bind(*positional_names, **dict.fromkeys(keywords))
    for documented_name, parameter_name in zip(positional_names, signature.parameters, strict=False):
        assert documented_name in ("_", parameter_name)


@pytest.mark.parametrize("command_line", COMMANDS)
def test_documented_command_line_parses(command_line):
    _, name, *arguments = shlex.split(command_line, comments=True)
    context = typer.main.get_command(app).commands[name].make_context(name, arguments)
    assert not context.args


@pytest.mark.parametrize(("name", "options"), API["filters"].items())
def test_named_filter_accepts_documented_options(name, options):
    assert estimators.make(name, n=24, **options).n == 24


@pytest.mark.parametrize("env", ENVIRONMENTS)
def test_environment_accepts_documented_options(env):
    entry = ENVIRONMENTS[env]
    named_options = [{kind: name} for kind in ("user", "estimator") for name in entry[f"{kind}s"]]
    for options in *entry["options"], *named_options, {"estimator": None}:
        assert gym.make(f"intentgym:{entry['id']}", **options).spec.id == entry["id"]


@pytest.mark.parametrize("env", ENVIRONMENTS)
def test_environment_has_documented_observation_fields_and_info_keys(env):
    entry = ENVIRONMENTS[env]
    environment = gym.make(entry["id"]).unwrapped
    _, timestep = jax.eval_shape(environment.task.reset, jax.random.key(0))
    assert list(environment.layout) == entry["observation"]
    assert set(timestep.info) >= set(entry["info"])


@pytest.mark.parametrize("env", ENVIRONMENTS)
def test_benchmark_accepts_documented_agents_and_users(env):
    entry = ENVIRONMENTS[env]
    for suite in "quick", "full":
        matches = benchmarks.plan(env, entry["agents"], entry["users"], suite=suite).case_ids
        assert len(matches) == len(entry["agents"]) * len(entry["users"])
