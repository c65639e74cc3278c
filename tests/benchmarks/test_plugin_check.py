import itertools

import jax
import jax.numpy as jnp
import pytest
from gymnasium import spaces
from typer.testing import CliRunner

from intentgym import agents, benchmarks, envs
from intentgym.cli import app
from intentgym.core import task_registry
from intentgym.core.pytrees import pytree
from tests.benchmarks import example_plugins
from tests.conftest import SHELF_TASK_PATH

pytestmark = pytest.mark.usefixtures("temporary_directory", "shelf_task", "no_xla_optimizations")


def run_check(*arguments):
    return CliRunner().invoke(app, ["check", *arguments], catch_exceptions=False)


def get_failures(findings):
    return dict(findings.loc[~findings["passed"], ["check", "detail"]].to_numpy())


@pytest.mark.parametrize(
    ("name", "env", "expected_line", "detail"),
    [
        ("RandomFollower", "shelf", "ok   shelf: the agent repeats", "the same whatever ran before"),
        ("UniformSwitchUser", "wheelchair", "ok   wheelchair: the user repeats", "the same whatever ran before"),
        ("SharedGeneratorFollower", "shelf", "FAIL shelf: the agent repeats", "reset(rng)"),
        ("MissingFileAgent", "shelf", "FAIL shelf: the agent builds", "weights.npy"),
        ("UnnormalisedEstimator", "shelf", "FAIL shelf: the estimator gives valid output", "does not sum to 1"),
    ],
)
def test_check_reports_plugin_fault(name, env, expected_line, detail):
    result = run_check(f"{example_plugins.__name__}:{name}", "--env", env)
    last_line = result.stdout.splitlines()[-1]
    assert result.exit_code == expected_line.startswith("FAIL")
    assert last_line.startswith(expected_line)
    assert detail in last_line


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["car"], "Name a plug-in as module:object or file.py:object, or a task (wheelchair"),
        (["shelf", "--option", "n_goals=3"], "No selected task has the option 'n_goals'"),
        (["shelf", "--env", "wall"], "does not apply"),
        (["shelf", "--role", "agent"], "role must be 'task' for a TaskSpec"),
    ],
)
def test_check_rejects_invalid_argument(arguments, message):
    result = run_check(*arguments)
    assert result.exit_code == 2
    assert message in result.stderr


def test_tutorial_task_passes_every_check():
    result = run_check(f"{SHELF_TASK_PATH}:TASK_SPEC", "--option", "change_rate=0.05")
    assert result.exit_code == 0, result.stdout
    for title in "is deterministic", "with the user shaky", "the estimator switching", "the agent assistant":
        assert title in result.stdout


@pytest.mark.verify_results
@pytest.mark.parametrize("env", task_registry.list_builtin_tasks())
def test_builtin_task_passes_every_check(env):
    assert get_failures(benchmarks.check(env)) == {}


@pytree
class NoiseTask:
    """Observes uniform noise, with the fault that `FAULT` names."""

    FAULT = None
    world = None
    observation_spaces = {"noise": spaces.Box(0, 1, (1,))}  # noqa: RUF012
    action_space = spaces.Discrete(2)
    trace_counter = itertools.count(1)

    def reset(self, key):
        return self.step(jax.random.key(0) if self.FAULT == "fixed seed" else key, 0)

    def step(self, key, action):
        key, noise_key = jax.random.split(key)
        noise = jax.random.uniform(noise_key, (2,) if self.FAULT == "shape" else (1,))
        scale = {"bounds": 2, "nan": jnp.nan, "host state": 1 / next(self.trace_counter)}.get(self.FAULT, 1)
        info = {"intent": -2 if self.FAULT == "negative intent" else 0}
        return key, envs.TimeStep({"noise": scale * noise}, 0.0, False, info)


@pytree
class BatchedNoiseTask(envs.BatchedTask, NoiseTask):
    def reset(self, key):
        noise = jax.random.key_data(key)[..., 0] / jnp.float32(2**32)
        return self.step(noise / noise.sum() if self.FAULT == "reduction" else noise, jnp.zeros(key.shape, "int32"))

    def step(self, noise, action):
        is_false = jnp.zeros(noise.shape, bool)
        info = {"intent": 0 * action, "intent_changed": is_false, "sudden_change": is_false}
        terminated = action == 1 if self.FAULT == "revival" else is_false
        reward = 0 * action if self.FAULT == "dtype" else 0 * noise
        return noise, envs.TimeStep({"noise": noise[None]}, reward, terminated, info)


@pytest.mark.parametrize(
    ("task_class", "fault", "title", "detail"),
    [
        (NoiseTask, "shape", "resets and steps", "with the shapes"),
        (NoiseTask, "nan", "gives finite values", "observation['noise'] is NaN or infinite at step 0 of episode 0"),
        (NoiseTask, "bounds", "stays within its spaces", "outside Box(0.0, 1.0"),
        (NoiseTask, "host state", "is deterministic", "observation['noise'] differs between two runs"),
        (NoiseTask, "fixed seed", "depends on its seed", "Two seeds give the same episodes"),
        (NoiseTask, "negative intent", "has its true intention in range", "[-2]"),
        (BatchedNoiseTask, "dtype", "has valid dtypes and shapes", "reward must be float32, got int32"),
        (BatchedNoiseTask, "reduction", "runs alike batched and single", "between a batch and a single run"),
        (BatchedNoiseTask, "revival", "has absorbing terminal states", "terminated must stay true"),
    ],
)
def test_check_reports_task_fault(make_shelf_variant, task_class, fault, title, detail):
    faulty_class = pytree(type("Faulty", (task_class,), {"FAULT": fault}))
    spec = make_shelf_variant(
        {"agents": None}, make_task=lambda user: faulty_class(), estimators={}, default_estimator=None
    )
    first_title, first_detail = next(iter(get_failures(benchmarks.check(spec)).items()))
    assert first_title == title
    assert detail in first_detail


def test_check_reports_each_faulty_component(make_shelf_variant):
    shelf = envs.get_environment_spec("shelf")
    catalog = agents.AgentCatalog(controllers={"manual": example_plugins.MissingFileAgent})
    estimators = {
        "switching": lambda world: shelf.estimators["switching"](world[:2]),
        "broken": lambda world: 1 / 0,
    }
    spec = make_shelf_variant(
        {"agents": catalog, "benchmark": None}, users=shelf.users | {"nan": jnp.nan}, estimators=estimators
    )
    expected = {
        "runs with the user nan": "observation['command'] is NaN",
        "has its true intention in range": "must be below 2",
        "runs the estimator switching": "reaches 4",
        "runs the estimator broken": "ZeroDivisionError",
        "runs the agent manual": "weights.npy",
    }
    failures = get_failures(benchmarks.check(spec))
    assert list(failures) == list(expected)
    assert {title: detail for title, detail in failures.items() if expected[title] not in detail} == {}
