"""Bugs that other environment libraries have had, tested on every task and every adapter."""

import copy
import itertools
import pickle
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

from intentgym import envs, estimators
from tests.envs import playing
from tests.envs.playing import (
    BUILTIN_TASK_NAMES,
    EVERY_BUILTIN_TASK,
    EVERY_TASK,
    NUM_ENVS,
    PureEnv,
    assert_trees_close,
    count_distinct_itineraries,
    run_episode,
    run_vector_episodes,
)

SINGLE_FACTORIES = {"make": playing.make_env, "wrapper": playing.make_wrapped_env}
VECTOR_FACTORIES = {"make": playing.make_vector_env, "wrapper": playing.make_wrapped_vector_env}
MODES = [mode.value for mode in AutoresetMode]
SEEDS = [11, 12, 13]

# The adapters know no task, so one cheap task covers all of them, and every other task covers the defaults.
SINGLE_CASES = pytest.mark.parametrize(
    ("task_name", "adapter"), [*itertools.product(playing.TASK_NAMES, ["make"]), ("shelf", "wrapper")]
)
VECTOR_CASES = pytest.mark.parametrize(
    ("task_name", "adapter", "mode"),
    [
        *itertools.product(BUILTIN_TASK_NAMES, ["make"], ["NextStep"]),
        *itertools.product(["shelf"], VECTOR_FACTORIES, MODES),
    ],
)
RENDERED_CASES = pytest.mark.parametrize(  # the shelf has no viewer
    ("task_name", "adapter"),
    [
        *itertools.product(BUILTIN_TASK_NAMES, ["make", "NextStep"]),
        *itertools.product(["wheelchair"], ["wrapper", "SameStep", "Disabled"]),
    ],
)


@pytest.fixture
def make_single(task_name, adapter):
    return partial(SINGLE_FACTORIES[adapter], task_name)


@pytest.fixture
def make_vector(task_name, adapter, mode):
    return partial(VECTOR_FACTORIES[adapter], task_name, mode)


@pytest.fixture
def make_adapter(task_name, adapter):
    """A factory of the single environment that `adapter` names, or of the vector with that autoreset mode."""
    if adapter in SINGLE_FACTORIES:
        return partial(SINGLE_FACTORIES[adapter], task_name)
    return partial(playing.make_vector_env, task_name, adapter)


def list_arrays(outputs):
    leaves = [leaf for leaf in jax.tree.leaves(outputs) if isinstance(leaf, np.ndarray | jax.Array)]
    return [array for leaf in leaves for array in (list_arrays(list(leaf)) if leaf.dtype == object else [leaf])]


def run_fixed_actions(env, step_count, overwrite_outputs=False):
    """Return the outputs of a reset and some steps. `overwrite_outputs` copies and then corrupts them."""
    space = copy.deepcopy(env.action_space)
    space.seed(0)
    outputs = []
    for index in range(step_count + 1):
        output = env.step(space.sample()) if index else env.reset(seed=0)
        outputs.append(copy.deepcopy(output) if overwrite_outputs else output)
        if 0 < index < step_count and env.metadata.get("autoreset_mode") is AutoresetMode.DISABLED and output[3].any():
            env.reset(options={"reset_mask": output[3].copy()})
        if overwrite_outputs:
            for array in list_arrays(output):
                array[...] = array == 0
    return outputs


@VECTOR_CASES
@pytest.mark.parametrize("max_steps", [7, 1000], ids=["truncated", "terminated"])
def test_autoreset_keeps_final_observation(make_single, make_vector, policy, max_steps):
    actual = run_vector_episodes(make_vector(max_episode_steps=max_steps), policy, 2, SEEDS)
    expected = [
        [
            run_episode(make_single(max_episode_steps=max_steps), policy, seed=seed, options={"episode": k})
            for k in (0, 1)
        ]
        for seed in SEEDS
    ]
    assert_trees_close(actual, expected, 1e-3)


@VECTOR_CASES
def test_termination_and_truncation_are_distinct(make_single, make_vector, policy):
    length = len(run_episode(make_single(), policy, seed=SEEDS[0])["reward"]) - 1
    for max_steps, expected in [(length - 1, (False, True)), (length + 1, (True, False))]:
        single_episode = run_episode(make_single(max_episode_steps=max_steps), policy, seed=SEEDS[0])
        vector_episode = run_vector_episodes(make_vector(max_episode_steps=max_steps), policy, 1, SEEDS)[0][0]
        for episode in single_episode, vector_episode:
            assert (episode["terminated"][-1], episode["truncated"][-1]) == expected


@VECTOR_CASES
def test_autoreset_starts_distinct_episodes(make_vector, policy):
    episodes = itertools.chain(*run_vector_episodes(make_vector(), policy, 3, 0))
    assert count_distinct_itineraries(episodes) == 3 * NUM_ENVS


@SINGLE_CASES
def test_reset_starts_distinct_episodes(make_single, policy):
    env = make_single()
    assert count_distinct_itineraries([run_episode(env, policy, seed=seed) for seed in (0, None, None)]) == 3


@SINGLE_CASES
def test_single_env_uses_every_bit_of_seed(make_single, policy):
    env = make_single()
    first, high_seed, repeated = (run_episode(env, policy, seed=seed) for seed in (5, 2**32 + 5, 5))
    assert_trees_close(repeated, first)
    assert count_distinct_itineraries([first, high_seed]) == 2


@VECTOR_CASES
def test_vector_env_uses_every_bit_of_seed(make_vector, policy):
    env = make_vector()
    first, high_seed, repeated = (run_vector_episodes(env, policy, 2, seed) for seed in (5, 2**32 + 5, 5))
    assert_trees_close(repeated, first)
    assert count_distinct_itineraries(itertools.chain(*first, *high_seed)) == 4 * NUM_ENVS


@EVERY_TASK
def test_pure_functions_use_every_bit_of_seed(task_name, policy):
    first, high_seed, repeated = (run_episode(PureEnv(task_name), policy, seed=seed) for seed in (5, 2**32 + 5, 5))
    assert_trees_close(repeated, first)
    assert count_distinct_itineraries([first, high_seed]) == 2


@VECTOR_CASES
def test_reset_does_not_count_as_step(make_single, make_vector, policy):
    env = make_single(max_episode_steps=3)
    episodes_by_env = [[run_episode(env, policy, seed=seed) for seed in (0, None, None)]]
    episodes_by_env += run_vector_episodes(make_vector(max_episode_steps=3), policy, 3, 0)
    lengths = [[len(episode["reward"]) - 1 for episode in episodes] for episodes in episodes_by_env]
    assert lengths == [[3, 3, 3]] * (1 + NUM_ENVS)


@SINGLE_CASES
@pytest.mark.parametrize("step_count", [4, 1000], ids=["mid-episode", "terminated"])
def test_single_reset_clears_all_state(make_single, policy, step_count):
    used_env = make_single()
    run_episode(used_env, policy, step_count, seed=1)
    assert_trees_close(run_episode(used_env, policy, seed=2), run_episode(make_single(), policy, seed=2))


@VECTOR_CASES
@pytest.mark.parametrize("step_count", [4, 6], ids=["mid-episode", "truncated"])
def test_vector_reset_clears_all_state(make_vector, policy, step_count):
    used_env, new_env = make_vector(max_episode_steps=6), make_vector(max_episode_steps=6)
    run_fixed_actions(used_env, step_count)
    assert_trees_close(run_vector_episodes(used_env, policy, 2, 2), run_vector_episodes(new_env, policy, 2, 2))


@RENDERED_CASES
def test_outputs_are_not_aliased(make_adapter):
    arrays = list_arrays(run_fixed_actions(make_adapter(max_episode_steps=2), 3))
    assert len(arrays) >= 4
    assert all(isinstance(array, np.ndarray) and array.flags.writeable for array in arrays)
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations(arrays, 2))


@RENDERED_CASES
def test_overwriting_outputs_does_not_affect_later_steps(make_adapter):
    env, reference_env = (make_adapter(max_episode_steps=3, render_mode="rgb_array") for _ in range(2))
    actual = list_arrays(run_fixed_actions(env, 6, overwrite_outputs=True))
    assert_trees_close(actual, list_arrays(run_fixed_actions(reference_env, 6)))
    np.testing.assert_array_equal(env.render(), reference_env.render())


@RENDERED_CASES
def test_frames_have_content_without_display(make_adapter, monkeypatch):
    for variable in "DISPLAY", "WAYLAND_DISPLAY":
        monkeypatch.delenv(variable, raising=False)
    env, frames = make_adapter(render_mode="rgb_array"), []
    for step_count in 0, 5:
        run_fixed_actions(env, step_count)
        frames += list(np.array(env.render(), ndmin=4))
    assert all(frame.dtype == np.uint8 and frame.shape[2] == 3 and frame.std() > 10 for frame in frames)
    assert len({frame.tobytes() for frame in frames}) == len(frames)


@EVERY_BUILTIN_TASK
def test_frames_show_belief_and_alarms(task_name):
    task = envs.make_task(task_name)
    state, (fields, _, _, info) = playing.reset_task(task, playing.derive_episode_key(0))
    fields, info, state = jax.device_get((fields, info, task.unwrap_state(state)))

    def render_frame(believed_intent, has_alarm):
        viewer = envs.get_environment_spec(task_name).make_viewer(task.world)
        belief = np.zeros_like(fields["belief"])
        belief[believed_intent] = 1
        viewer.record_step(fields | {"belief": belief}, info | {"alarm": np.full_like(info["alarm"], has_alarm)}, state)
        return viewer.render_image().tobytes()

    assert render_frame(0, False) == render_frame(0, False)
    assert len({render_frame(0, False), render_frame(1, False), render_frame(0, True)}) == 3


@pytest.mark.parametrize("adapter", ["make", *MODES, "pure"])
@pytest.mark.usefixtures("no_xla_optimizations")
def test_resets_and_steps_trace_step_once(task_name, policy, adapter, monkeypatch):
    task_class, traces = type(envs.make_task(task_name, None)), []
    original_step = task_class.step
    monkeypatch.setattr(task_class, "step", lambda *arguments: traces.append(None) or original_step(*arguments))
    # No other test has compiled this function, so no cache can hide a trace.
    n = envs.make_task(task_name).estimator.n
    estimator = estimators.Observer(lambda _: jnp.zeros(n), estimators.make("bayes", n))
    if adapter in ("make", "pure"):
        env = (playing.make_env if adapter == "make" else PureEnv)(task_name, estimator=estimator)
        for seed in 0, 2**40:
            run_episode(env, policy, seed=seed)
    else:
        env = playing.make_vector_env(task_name, adapter, estimator=estimator)
        for seed in 0, SEEDS:
            run_vector_episodes(env, policy, 2, seed)
    assert len(traces) == 1


@EVERY_TASK
def test_step_preserves_types_of_reset(task_name, policy):
    """A weak type or a dtype that differs between `reset` and `step` would trace `step` again."""
    env, vector_env = PureEnv(task_name), playing.make_vector_env(task_name)
    run_episode(env, policy, 1, seed=0)
    vector_env.step(policy(*vector_env.reset(seed=0)))
    vector_env.reset(seed=0)  # a reset that keeps a previous state is a separate program
    with jax.no_tracing():
        run_episode(env, policy, seed=2**40)
        run_vector_episodes(vector_env, policy, 2, SEEDS)


@RENDERED_CASES
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))], ids=["copy", "pickle"])
def test_clone_continues_mid_episode(make_adapter, clone):
    env = make_adapter(max_episode_steps=8, render_mode="rgb_array")
    run_fixed_actions(env, 4)
    cloned_env, actions = clone(env), [env.action_space.sample() for _ in range(4)]
    expected, actual = ([*map(each.step, actions), each.render(), each.reset()] for each in (env, cloned_env))
    assert_trees_close(list_arrays(actual), list_arrays(expected))
    assert np.all(actual[3][3]), "the clone must keep the step count toward the time limit"
