import dataclasses

import gymnasium as gym
import jax.numpy as jnp
import pytest

from intentgym import envs, estimators
from intentgym.core import task_registry
from tests.conftest import SHELF_TASK_PATH
from tests.envs import playing
from tests.envs.playing import EVERY_BUILTIN_TASK, EVERY_TASK

EVERY_FACTORY = pytest.mark.parametrize("make", [playing.make_env, playing.make_vector_env, envs.make_task])


@pytest.fixture
def shelf_spec(shelf_task):
    return envs.get_environment_spec(shelf_task)


def test_builtin_tasks_match_gymnasium_registry():
    registered = {spec.id for spec in gym.registry.values() if spec.namespace == "intentgym"}
    assert registered == {task_registry.get_task(name).gym_id for name in task_registry.list_builtin_tasks()}


def test_make_task_accepts_name_gym_id_reference_and_spec(shelf_task):
    spec = task_registry.get_task(shelf_task)
    for env in spec.name, spec.gym_id, f"{SHELF_TASK_PATH}:TASK_SPEC", spec:
        assert envs.make_task(env, user="shaky").unwrapped.source.noise == 1.5


def test_unknown_environment_error_lists_choices():
    with pytest.raises(ValueError, match=f"environment 'kitchen'.*{', '.join(task_registry.list_builtin_tasks())}"):
        envs.make_task("kitchen")


@EVERY_BUILTIN_TASK
@EVERY_FACTORY
@pytest.mark.parametrize("option", ["user", "estimator"])
@pytest.mark.parametrize("value", ["nobody", 3, ["ideal"]], ids=repr)
def test_unknown_name_error_lists_choices(task_name, make, option, value):
    with pytest.raises(ValueError, match=option) as error:
        make(task_name, **{option: value})
    choices = getattr(envs.get_environment_spec(task_name), f"{option}s")
    assert all(text in str(error.value) for text in [repr(value), *choices])


@EVERY_TASK
@EVERY_FACTORY
def test_unknown_option_error_lists_choices(task_name, make):
    with pytest.raises(ValueError, match=r"no option 'usr'.*user.*estimator"):
        make(task_name, usr="ideal")


@EVERY_TASK
@pytest.mark.filterwarnings("ignore:.*not in the possible render_modes")
@pytest.mark.parametrize("make", [playing.make_env, playing.make_vector_env])
def test_unknown_render_mode_error_lists_choices(task_name, make):
    with pytest.raises(ValueError, match=r"render_mode 'ansi'.*rgb_array"):
        make(task_name, render_mode="ansi")


@pytest.mark.parametrize(("task_name", "expected"), [("wheelchair", "ideal"), ("wall", "typical"), ("room", "typical")])
def test_builtin_default_user(task_name, expected):
    assert envs.make_task(task_name).unwrapped.user is envs.make_user(task_name, expected)


def test_spec_defaults_to_first_user_and_estimator(shelf_task, shelf_spec):
    assert (shelf_spec.default_user, shelf_spec.tuning_user) == ("steady", "steady")
    assert (shelf_spec.benchmark_users, shelf_spec.default_estimator) == (("steady", "shaky"), "switching")
    assert envs.make_task(shelf_task, None).source.noise == 0.5
    assert envs.make_task(shelf_task, None, user=0.25).source.noise == 0.25


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"make_task": None}, "make_task must be a function.*None"),
        ({"users": {}}, "users must map at least one name"),
        ({"users": [0.5]}, r"users must map.*\[0.5\]"),
        ({"estimators": {"kld": 3}}, "estimators must map names to functions"),
        ({"default_user": "nobody"}, "default_user 'nobody'.*steady"),
        ({"tuning_user": "nobody"}, "tuning_user 'nobody'.*steady"),
        ({"benchmark_users": ("nobody",)}, "benchmark user 'nobody'.*steady"),
        ({"default_estimator": "kld"}, "default_estimator 'kld'.*switching"),
        ({"render_fps": 0}, "render_fps.*got 0"),
    ],
)
def test_invalid_spec_is_rejected(shelf_spec, fields, message):
    with pytest.raises(ValueError, match=message):
        dataclasses.replace(shelf_spec, **fields)


@pytest.mark.parametrize("make", [playing.make_env, playing.make_vector_env])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"render_mode": "rgb_array"}, "render_mode='rgb_array' requires make_viewer"),
        ({"render_mode": "human"}, "render_mode='human' requires make_viewer"),
        ({"frame": "robot"}, "frame='robot' requires robot_frame"),
        ({"shaped": True}, "shaped=True requires shaping"),
        ({"user": "model.json"}, "model.json.*'shelf' has no load_user"),
        ({"estimator": "oracle"}, "Unknown estimator 'oracle'.*switching"),
        ({"estimator": estimators.make("kld", 5)}, "bare filter.*'shelf' has no user model.*Observer"),
    ],
)
def test_missing_component_error_names_it(shelf_task, make, options, message):
    with pytest.raises(ValueError, match=message):
        make(shelf_task, **options)


def test_custom_estimator_must_match_intention_count(shelf_task):
    def make_observer(n):
        return estimators.Observer(lambda _: jnp.zeros(n), estimators.make("bayes", n))

    assert envs.make_task(shelf_task, make_observer(5)).observation_spaces["belief"].shape == (5,)
    with pytest.raises(ValueError, match="over 4 intentions, but the task has 5"):
        envs.make_task(shelf_task, make_observer(4))


def test_task_without_estimators_has_no_belief(register_environment, shelf_spec):
    name = register_environment(make_task=shelf_spec.make_task, users={"only": 0.5})
    assert list(playing.make_env(name).unwrapped.layout) == ["position", "command"]
    with pytest.raises(ValueError, match=r"Unknown estimator 'kld'.*has no estimators"):
        envs.make_task(name, "kld")


@pytest.mark.parametrize(
    ("make_task", "message"),
    [(lambda: None, "must have a parameter `user`"), (lambda user, size: None, "missing a required argument: 'size'")],
)
def test_make_task_signature_is_validated(register_environment, make_task, message):
    with pytest.raises(ValueError, match=message):
        envs.make_task(register_environment(make_task=make_task, users={"only": 0.5}))


def test_make_task_may_take_arbitrary_options(register_environment, shelf_spec):
    name = register_environment(make_task=lambda **options: shelf_spec.make_task(**options), users={"only": 0.5})
    assert playing.make_env(name, change_rate=0.5).unwrapped.task.source.change_rate == 0.5


def test_unwrapped_skips_every_wrapper():
    task = envs.make_task("wheelchair", frame="robot")
    assert task.unwrapped is task.task.task is task.unwrapped.unwrapped
