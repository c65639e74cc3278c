"""A task that is written for one episode, against a plain loop over that task."""

import pickle
from types import SimpleNamespace
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

from intentgym import envs
from intentgym.envs.unbatched_task import vectorize_task
from tests.envs import playing
from tests.envs.playing import NUM_ENVS, assert_trees_close

TIMESTEP = envs.TimeStep({"x": [0.0]}, 0.0, False, {"intent": 0})


class CounterTask:
    """A plain object, with a discrete action, Python scalars, a matrix and a typed key. It terminates at count 3."""

    world = None
    observation_spaces: ClassVar = {"count": spaces.Box(0, 9, ()), "grid": spaces.Box(0, 99, (2, 3))}
    action_space = spaces.Discrete(3)

    def reset(self, key):
        return self._make_result({"key": key, "count": 0}, 0)

    def step(self, state, action):
        return self._make_result(state | {"count": state["count"] + action}, 1)

    def _make_result(self, state, reward):
        count = state["count"]
        observation = {"count": count, "grid": count + jnp.arange(6).reshape(2, 3)}
        return state, envs.TimeStep(observation, reward, count >= 3, {"intent": count // 2})


def make_stub_task(reset_result=(0, TIMESTEP), step_result=(0, TIMESTEP), **members):
    defaults = {"world": None, "observation_spaces": {"x": spaces.Box(0, 1, (1,))}, "action_space": spaces.Discrete(2)}
    return SimpleNamespace(reset=lambda key: reset_result, step=lambda state, action: step_result, **defaults | members)


@pytest.mark.parametrize("batch_shape", [(), (6,), (2, 3)], ids=str)
def test_batches_match_plain_loop(shelf_task, batch_shape):
    task, step_count = envs.make_task(shelf_task, None, change_rate=0.1), 25
    keys = playing.derive_episode_key(0, episode=np.arange(np.prod(batch_shape, dtype=int)).reshape(batch_shape))
    actions = np.random.default_rng(0).uniform(0.7, 1.5, (step_count, 1, *batch_shape)).astype(np.float32)
    state, timestep = playing.reset_task(task, keys)
    timesteps = [timestep]
    for action in actions:
        state, timestep = playing.step_task(task, state, action)
        timesteps.append(timestep)
    timesteps = jax.device_get(timesteps)

    for index in np.ndindex(batch_shape):
        source_state, expected = playing.reset_task(task.source, keys[index])
        intent_changed = False
        for step, timestep in enumerate(timesteps):
            if step and expected.terminated:
                expected, intent_changed = expected._replace(reward=0), False
            elif step:
                previous_intent, action = expected.info["intent"], np.minimum(actions[step - 1][:, *index], 1)
                source_state, expected = playing.step_task(task.source, source_state, action)
                intent_changed = expected.info["intent"] != previous_intent
            info = expected.info | {"intent_changed": intent_changed, "sudden_change": False}
            actual = jax.tree.map(lambda leaf, index=index: leaf[..., *index], timestep)
            assert_trees_close(actual, expected._replace(info=info), 1e-5)
        key, position, goal = (leaf[..., *index] for leaf in task.unwrap_state(state))
        assert key == source_state[0]
        assert_trees_close((position, goal), source_state[1:], 1e-5)
    if batch_shape:
        assert timesteps[-2].terminated.any()
        assert any(timestep.info["intent_changed"].any() for timestep in timesteps)


@pytest.mark.parametrize("make", [playing.make_env, playing.make_vector_env])
def test_plain_object_runs_through_adapters(register_environment, make):
    env = make(register_environment(make_task=lambda user: CounterTask(), users={"none": None}))
    env.reset(seed=0)
    env, action = pickle.loads(pickle.dumps(env)), np.full(env.action_space.shape, 2)
    observation, reward, terminated, _, info = env.step(action)
    np.testing.assert_array_equal(np.atleast_2d(observation)[-1], [2, 2, 5, 3, 6, 4, 7])
    assert np.all((reward == 1) & np.logical_not(terminated) & info["intent_changed"] & (info["intent"] == 1))
    assert np.all(env.step(action)[2])


def test_discrete_action_is_clamped():
    task = vectorize_task(CounterTask())
    state, _ = task.reset(jax.random.split(jax.random.key(0), 2))
    assert task.step(state, np.array([-4, 7]))[1].observation["count"].tolist() == [0, 2]


@pytest.mark.parametrize("frame", ["world", lambda world: envs.transforms.IdentityTransform()], ids=["world", "custom"])
@pytest.mark.parametrize(("make", "env_count"), [(playing.make_env, 1), (playing.make_vector_env, NUM_ENVS)])
def test_viewer_receives_state_of_source_task(register_environment, shelf_task, make, env_count, frame):
    records, shelf_spec = [], envs.get_environment_spec(shelf_task)
    viewer = SimpleNamespace(record_step=lambda *arguments: records.append(arguments))
    fields = {name: getattr(shelf_spec, name) for name in ("make_task", "users", "estimators")}
    env = make(register_environment(**fields, make_viewer=lambda world: viewer), render_mode="rgb_array", frame=frame)
    env.reset(seed=0)
    env.step(np.ones(env.action_space.shape))
    assert len(records) == 2 * env_count
    for observation, info, (key, position, goal) in records:
        assert jax.random.uniform(key).shape == ()
        assert_trees_close((position, goal), (observation["position"], info["intent"]))
    assert len({jax.random.key_data(state[0]).tobytes() for *_, state in records}) == len(records)


def test_environments_do_not_share_action_space(shelf_task):
    assert playing.make_env(shelf_task).action_space is not playing.make_env(shelf_task).action_space


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (SimpleNamespace(world=None), "has no observation_spaces"),
        (make_stub_task(supports_batch_axes=True), "must subclass envs.BatchedTask"),
        (make_stub_task(observation_spaces=spaces.Box(0, 1)), "observation_spaces must map.*got Box"),
        (make_stub_task(observation_spaces={}), "observation_spaces must map"),
        (make_stub_task(observation_spaces={"x": spaces.Discrete(2)}), "float32 Box, got.*Discrete"),
        (make_stub_task(observation_spaces={"x": spaces.Box(0, 1, dtype=np.uint8)}), "float32 Box, got.*uint8"),
        (make_stub_task(action_space=spaces.Discrete(3, start=-1)), "action_space must be.*start=-1"),
        (make_stub_task(action_space=spaces.Box(0, 1, (2, 2))), r"action_space must be.*\(2, 2\)"),
        (make_stub_task(action_space=spaces.MultiBinary(2)), "action_space must be.*MultiBinary"),
    ],
)
def test_invalid_task_is_rejected(task, message):
    with pytest.raises(ValueError, match=message):
        vectorize_task(task)


@pytest.mark.parametrize("method_name", ["reset", "step"])
@pytest.mark.parametrize(
    ("result", "message"),
    [
        (TIMESTEP, r"{} must return \(state, envs.TimeStep\), got TimeStep"),
        ((0, tuple(TIMESTEP)), r"{} must return \(state, envs.TimeStep\)"),
        ((0, TIMESTEP._replace(observation=np.zeros(1))), "observation from {} must be a dict.*got ndarray"),
        ((0, TIMESTEP._replace(observation={"x": 0.0})), r"observation from {}.*\(1,\).*got.*\(\)"),
        ((0, TIMESTEP._replace(observation={"y": [0.0]})), "observation from {}.*'x'.*got.*'y'"),
        ((0, TIMESTEP._replace(reward=np.zeros(1))), r"from {} must be scalars.*\(1,\) and \(\)"),
        ((0, TIMESTEP._replace(terminated=np.zeros(2))), r"from {} must be scalars.*\(\) and \(2,\)"),
        ((0, TIMESTEP._replace(info=None)), "info from {} must be a dict, got NoneType"),
        ((0, TIMESTEP._replace(info={"goal": 0})), "info from {} must hold 'intent'.*'goal'"),
        ((0, TIMESTEP._replace(info={"intent": 0.5})), "info from {} must hold 'intent'.*float32"),
        ((0, TIMESTEP._replace(info={"intent": 0, "reward": 1})), "info from {} has the reserved key 'reward'"),
        ((0, TIMESTEP._replace(info={"intent": 0, "alarm": 1})), "info from {} has the reserved key 'alarm'"),
        ((0, TIMESTEP._replace(info={"intent": 0, "label": "a"})), r"info\['label'\] from {} must be a number"),
        (({"label": "a"}, TIMESTEP), r"task's state must be a pytree of numbers.*\['label'\] is 'a'"),
    ],
)
def test_invalid_result_is_rejected(method_name, result, message):
    task = vectorize_task(make_stub_task(**{f"{method_name}_result": result}))
    with pytest.raises(ValueError, match=message.format(method_name)):
        jax.eval_shape(lambda key: task.step(task.reset(key)[0], 0), jax.random.key(0))


@pytest.mark.parametrize(
    ("step_result", "message"),
    [
        (((0.5,), TIMESTEP), r"state\[0\] is int32\[\] after reset and float32\[\] after step"),
        (((np.zeros(2, int),), TIMESTEP), r"state\[0\] is int32\[\] after reset and int32\[2\] after step"),
        (([0], TIMESTEP), "state is PyTreeDef.* after reset and PyTreeDef.* after step"),
        (((0,), TIMESTEP._replace(info={"intent": 0, "extra": 1})), r"info\['extra'\] is missing after reset"),
    ],
)
def test_step_must_preserve_types_of_reset(step_result, message):
    task = vectorize_task(make_stub_task(((0,), TIMESTEP), step_result))
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(lambda key: task.step(task.reset(key)[0], 0), jax.random.key(0))
