import dataclasses
import itertools
import shlex
import sys
from pathlib import Path

import distributed
import gymnasium as gym
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner

from intentgym import agents, benchmarks
from intentgym.agents import rl
from intentgym.benchmarks.training import PolicyTraining, TrainingSpec, specs
from intentgym.benchmarks.training.rl import learning_curves, policy_evaluation, task_options
from intentgym.cli import app, parsing
from intentgym.core import task_registry
from tests.agents.rl import task_variants
from tests.conftest import SHELF_TASK_PATH

SHELF, SHELF_REFERENCE = task_variants.SHELF, f"{SHELF_TASK_PATH}:TASK_SPEC"
SHORT_ROLLOUTS = {"n_steps": 4, "batch_size": 256}
SMALL_BUFFER = {"learning_starts": 256, "buffer_size": 2048}


@pytest.fixture(autouse=True, scope="module")
def _register_variants(shelf_task):
    with task_variants.use_variants():
        yield


@pytest.fixture(autouse=True)
def _use_empty_directory_and_short_validation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(policy_evaluation, "VALIDATION_EPISODE_COUNT", 64)


def run_train(*arguments, env=SHELF_REFERENCE):
    output = [] if "--out" in arguments else ["--out", "p.npz"]
    return CliRunner().invoke(app, ["train", "--env", env, *output, *arguments], catch_exceptions=False)


def interrupt_at_point(number):
    counter = itertools.count(1)

    def on_point(point):
        if next(counter) == number:
            raise KeyboardInterrupt

    return on_point


def get_costs(policy):
    return [cost for _, _, cost, *_ in policy.training["curve"]]


@pytest.mark.parametrize(
    ("env", "steps"),
    [
        pytest.param(SHELF_REFERENCE, 65_536, id="shelf"),
        pytest.param("wheelchair", 320_000, marks=pytest.mark.verify_results),
    ],
)
def test_short_training_beats_reference_and_writes_records(env, steps, monkeypatch):
    monkeypatch.setattr(policy_evaluation, "VALIDATION_EPISODE_COUNT", 512)  # episode lengths have a heavy tail
    result = run_train("--steps", str(steps), "--tensorboard", "logs", env=env)
    assert result.exit_code == 0
    policy = rl.load("p.npz")
    costs, (_, reference_cost) = get_costs(policy), policy.training["reference"]
    assert costs[-1] < reference_cost < costs[0] / 2
    assert f"cost {min(costs):.1f}, against" in result.stdout
    assert sorted(path.name for path in Path().iterdir()) == ["logs", "p.npz", "p.npz.png"]
    assert [event.value for event in EventAccumulator("logs").Reload().Scalars("eval/cost")] == pytest.approx(costs)

    (axes,) = learning_curves.plot_learning_curve(policy).axes
    curve_line, reference_line = axes.lines
    assert list(curve_line.get_ydata()) == costs
    assert list(reference_line.get_ydata()) == [reference_cost] * 2
    assert axes.get_ylim()[0] < min(costs) < reference_cost < axes.get_ylim()[1]


def test_policy_of_outside_task_scores_in_benchmark_and_runs_in_policy():
    policy = PolicyTraining(SHELF, steps=8192).run("p.npz")
    assert policy.setup == rl.Setup(SHELF, "switching", "world", safeguard=False)
    episodes = benchmarks.run(SHELF, "p.npz", "steady", episodes=2, seed=3)
    env = gym.make("shelf_task/Shelf-v0")
    select_action = agents.Policy("p.npz", env)
    for episode, expected_steps in enumerate(episodes["steps"]):
        (observation, _), step_count, is_done = env.reset(seed=3, options={"episode": episode}), 0, False
        while not is_done:
            observation, _, terminated, truncated, _ = env.step(select_action(observation))
            step_count, is_done = step_count + 1, terminated or truncated
        assert step_count == expected_steps


@pytest.mark.verify_results
@pytest.mark.parametrize(
    ("env", "algo", "steps"),
    [
        (task_variants.DISCRETE, "dqn", 131_072),
        (task_variants.DISCRETE, "ppo", 131_072),
        (task_variants.OFFSET, "sac", None),  # the recipe's default
    ],
)
def test_default_recipe_beats_unassisted_agent(env, algo, steps, monkeypatch):
    monkeypatch.setattr(policy_evaluation, "VALIDATION_EPISODE_COUNT", 512)
    policy = PolicyTraining(env, algo, steps=steps, options={"user": "shaky"}).run()
    assert min(get_costs(policy)) < 0.9 * policy.training["reference"][1]


@pytest.mark.parametrize(
    ("env", "algo", "baseline", "settings"),
    [
        (task_variants.DISCRETE, "dqn", "manual", SMALL_BUFFER | {"target_update_interval": 768}),
        (task_variants.OFFSET, "sac", "manual", SMALL_BUFFER),
        ("wheelchair", "ppo", "greedy", SHORT_ROLLOUTS),
        pytest.param("wheelchair", "dqn", "greedy", SMALL_BUFFER, marks=pytest.mark.verify_results),
        pytest.param("wall", "sac", "compliant", SMALL_BUFFER, marks=pytest.mark.verify_results),
    ],
)
def test_residual_starts_as_baseline_and_resumed_run_equals_uninterrupted_run(env, algo, baseline, settings):
    arguments = {"steps": 4096, "estimator": rl.Setup(env).estimator, "residual": baseline}
    training = PolicyTraining(env, algo, settings=settings, **arguments)
    uninterrupted = training.run()
    tolerance = 0.05 if env == "wall" else 1e-5  # at the wall, the safeguard sometimes brakes
    assert get_costs(uninterrupted)[0] == pytest.approx(uninterrupted.training["reference"][1], rel=tolerance)
    with pytest.raises(KeyboardInterrupt):
        training.run("p", on_point=interrupt_at_point(3))
    with pytest.raises(ValueError, match="a run with seed 1000, not 1"):
        PolicyTraining(env, algo, seed=1, **arguments).run("p", overwrite=True)
    points = []
    resumed = training.run("p", on_point=points.append)
    assert [point.steps for point in points] == [3072, 4096]
    np.testing.assert_equal(*(np.delete(policy.training["curve"], 1, 1) for policy in (resumed, uninterrupted)))
    np.testing.assert_equal(resumed.network.weights, uninterrupted.network.weights)


def test_options_apply_to_training_and_validation_and_are_recorded(monkeypatch):
    vec_envs, make_vec_env = [], rl.make_vec_env

    def record_vec_env(*arguments, **options):
        vec_envs.append(make_vec_env(*arguments, **options))
        return vec_envs[-1]

    monkeypatch.setattr(rl, "make_vec_env", record_vec_env, raising=False)
    assert run_train("--steps", "1", "--option", "user=shaky", "--option", "change_rate=0.25").exit_code == 0
    task = vec_envs[0].get_attr("task", 0)[0].unwrapped.source
    assert (task.noise, task.change_rate) == (1.5, 0.25)
    training, options = rl.load("p.npz").training, {"change_rate": 0.25, "user": "shaky"}
    assert training["options"] == options
    assert training["command"].endswith("--option change_rate=0.25 --option user=shaky")
    assert shlex.split(training["command"])[2:4] == ["--env", SHELF_REFERENCE]
    manual = agents.get_agent_catalog(SHELF).controllers["manual"]
    with_options, without_options = (
        policy_evaluation.compute_validation_cost(SHELF, manual, "switching", x)[0] for x in (options, {})
    )
    assert training["reference"][1] == with_options != without_options


@pytest.mark.parametrize(("stored", "resumed"), [({}, {"change_rate": 0.1}), ({"change_rate": 0.1}, {})])
def test_resume_rejects_other_options(stored, resumed):
    with pytest.raises(KeyboardInterrupt):
        PolicyTraining(SHELF, steps=1, options=stored).run("p", on_point=interrupt_at_point(1))
    with pytest.raises(ValueError, match=r"from a run with options .*'change_rate': 0\.1"):
        PolicyTraining(SHELF, steps=1, options=resumed).run("p")
    assert len(PolicyTraining(SHELF, steps=1, options=stored).run("p").training["curve"]) == 2


def test_training_rejects_option_that_conflicts_with_baseline():
    with pytest.raises(ValueError, match="baseline 'manual' needs arbitration='human', got 'machine'"):
        PolicyTraining("wall", residual="manual", options={"arbitration": "machine"})


@pytest.mark.parametrize("value", [3, 0.5, True, None, "lab.yaml", "none", "12", "a b", "", [1, [2.5]], {"a": "b"}])
def test_recorded_command_reproduces_option_value(value):
    arguments = list(task_options.format_option_arguments(task_options.serialize_options({"key": value})))
    assert repr(parsing.parse_task_options(arguments[1::2])) == repr({"key": value})


def test_validation_episodes_differ_from_benchmark_episodes_of_same_seed():
    cost, _, _ = policy_evaluation.compute_validation_cost(
        SHELF, agents.get_agent_catalog(SHELF).controllers["manual"], "switching"
    )
    episodes = benchmarks.run(
        SHELF, "manual", "steady", policy_evaluation.VALIDATION_EPISODE_COUNT, policy_evaluation.VALIDATION_SEED
    )
    assert cost != pytest.approx(-episodes["return"].mean(), rel=1e-4)
    assert cost == pytest.approx(-episodes["return"].mean(), rel=0.2)


def test_resume_evaluates_stored_best_policy_again(monkeypatch):
    costs = itertools.count(100, -1)  # each evaluation improves on the last
    monkeypatch.setattr(policy_evaluation, "compute_validation_cost", lambda *_: (float(next(costs)),) * 3)
    training = PolicyTraining(task_variants.DISCRETE, steps=4096, residual="manual", settings=SHORT_ROLLOUTS)
    with pytest.raises(KeyboardInterrupt):
        training.run("p", on_point=interrupt_at_point(1))
    checkpoint = training.validate_output(Path("p"))
    state = checkpoint.read()
    state["curve"][0][2] = 0.0  # a cost from other validation episodes, which no policy reaches on these
    checkpoint.write(state)
    assert not state["best"]["2.matrix"].any()
    assert training.run("p").network.weights["2.matrix"].any()


def test_outside_task_reaches_dask_worker_that_cannot_import_it():
    directory = str(SHELF_TASK_PATH.parent.resolve())
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, memory_limit=0, **addresses) as cluster:
        with distributed.Client(cluster, set_as_default=False) as client:
            client.run(lambda: sys.path.remove(directory) if directory in sys.path else None)
        policies = PolicyTraining(SHELF, steps=1, settings=SHORT_ROLLOUTS).run_seeds(2, "p.npz", scheduler=cluster)
    assert [rl.load(path).training["seed"] for path in policies] == [1000, 1001]


def test_train_rejects_output_that_another_run_holds():
    with PolicyTraining(SHELF).validate_output(Path("p.npz")).acquire_lock():
        assert "Another run is training" in run_train().stderr


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        ("wheelchair", ["--algo", "sac"], "action space of wheelchair, Discrete(44). Use ppo or dqn."),
        ("wheelchair", ["--algo", "gru", "--residual", "greedy"], "--residual applies to ppo, dqn and sac"),
        ("wheelchair", ["--algo", "gru", "--option", "n_goals=6"], "--option applies to ppo, dqn and sac"),
        ("wheelchair", ["--residual", "oracle"], "reads the ground truth"),
        ("wheelchair", ["--residual", "greedy", "--estimator", "None"], "needs a belief"),
        ("wheelchair", ["--residual", "guided"], "Unknown baseline 'guided'"),
        ("wheelchair", ["--estimator", "oracle"], "Unknown estimator 'oracle'"),
        (SHELF, ["--algo", "dqn"], "Use ppo or sac."),
        (SHELF, ["--algo", "gru"], "Pass gru= to its TrainingSpec"),
        (SHELF, ["--frame", "robot"], "robot_frame"),
        (SHELF, ["--residual", "manual"], "needs correction="),
        (SHELF, ["--option", "speed=2"], "speed"),
        (SHELF, ["--option", "frame=robot"], "Use --frame"),
        (SHELF, ["--option", "user=nobody"], "Unknown user 'nobody'"),
        (SHELF, ["--frame", "none"], "Unknown frame"),
        (SHELF, ["--steps", "0"], "steps must be"),
        (SHELF, ["--seeds", "0"], "seeds must be"),
        (SHELF, ["--out", "mine"], "mine.png exists"),
        (SHELF, ["--out", "mine.png"], "mine.png exists"),
        (SHELF, ["--out", "notes"], "notes.checkpoint is damaged"),
        (task_variants.UNBOUNDED, [], "finite action bounds"),
    ],
)
def test_train_rejects_invalid_arguments_before_training(env, arguments, message):
    existing_files = {"mine.png": "mine", "notes.checkpoint": "mine"}
    for name, text in existing_files.items():
        Path(name).write_text(text)
    result = run_train(*arguments, env=env)
    assert result.exit_code == 2
    assert message in " ".join(result.stderr.split())
    assert {path.name: path.read_text() for path in Path().iterdir()} == existing_files


@pytest.mark.parametrize("component", ["training", "agents", "benchmark"])
def test_training_names_missing_component(component):
    with pytest.raises(ValueError, match=f"has no {component} component"):
        PolicyTraining(task_variants.register_variant("partial_shelf", **{component: None}))


def test_finished_seeds_are_reused_only_while_task_code_is_unchanged():
    def train_seeds(rate):
        spec = task_registry.get_task(SHELF)

        def make_task(user):
            return spec.environment.make_task(user, change_rate=rate)

        environment = dataclasses.replace(spec.environment, make_task=make_task)
        task_registry.register_task(
            dataclasses.replace(spec, name="edited", gym_id="tests/Edited-v0", environment=environment), replace=True
        )
        return PolicyTraining("edited", steps=1, settings=SHORT_ROLLOUTS).run_seeds(2, "p.npz")

    assert list(train_seeds(0.02)) == list(train_seeds(0.02))
    with pytest.raises(FileExistsError, match=r"p-1000\.npz"):
        train_seeds(0.5)


def test_object_options_are_identified_by_content():
    first, equal, other = (task_options.serialize_options({"weights": {value}}) for value in (1, 1, 2))
    assert first == equal != other


def test_tuned_recipe_replaces_default_for_its_algorithm_only():
    recipe = dataclasses.replace(specs.get_recipe(SHELF, "ppo"), reference="assistant", estimator=None)
    env = task_variants.register_variant("tuned_shelf", training=TrainingSpec(recipes={"ppo": recipe}))
    assert PolicyTraining(env).recipe == recipe
    assert PolicyTraining(env, "sac").recipe.reference == "manual"
    with pytest.raises(ValueError, match="Unknown algorithm 'a2c'"):
        TrainingSpec(recipes={"a2c": recipe})
