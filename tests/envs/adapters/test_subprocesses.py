"""Behaviour that needs a new interpreter: imports, forks, spawned workers and 64-bit mode."""

import os
import pickle
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from tests.envs import playing

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs fork and process groups")


def run_python(code, **variables):
    """Run `code` and return its variable `result`. A timeout kills its workers too, and fails the test."""
    script = f"import pickle, sys\n{textwrap.dedent(code)}\nsys.stdout.buffer.write(pickle.dumps(result))"
    with subprocess.Popen(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parents[3],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=300)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    assert process.returncode == 0
    return pickle.loads(output)


def test_import_does_not_load_jax():
    assert not run_python("import intentgym; result = 'jax' in sys.modules")


@pytest.mark.parametrize("use", ["gym.make(id, estimator=None).reset()", "import jax; jax.numpy.zeros(1)"])
def test_fork_after_jax_error_suggests_spawn(use):
    message = run_python(f"""
        import gymnasium as gym
        import intentgym
        id, result = "intentgym/Wheelchair-v0", "no error"
        {use}
        try:
            gym.make_vec(id, 1, "async", {{"context": "fork"}}, estimator=None).reset()
        except RuntimeError as error:
            result = str(error)
    """)
    assert "forked" in message
    assert "start workers with 'spawn'" in message


def test_spawned_workers_run_after_jax_with_module_prefixed_id():
    first, spawned = run_python("""
        import gymnasium as gym
        id = "intentgym:intentgym/Wheelchair-v0"
        env = gym.make(id, estimator=None)
        action = env.action_space.sample()
        result = [[env.reset(seed=0)[0], env.step(action)[0]]]
        envs = gym.make_vec(id, 1, "async", {"context": "spawn"}, estimator=None)
        result.append([envs.reset(seed=0)[0][0], envs.step([action])[0][0]])
        envs.close()
    """)
    np.testing.assert_array_equal(spawned, first)
    np.testing.assert_array_equal(first[0], playing.make_env("wheelchair", estimator=None).reset(seed=0)[0])


def run_adapter_episodes(task_name):
    """Return an episode of `gym.make` and of the pure task. One task covers the other adapters."""
    policy = playing.FINISHING_POLICIES[task_name]
    episodes = [playing.run_episode(make(task_name), policy, seed=0) for make in (playing.make_env, playing.PureEnv)]
    if task_name == "wheelchair":
        episodes.append(playing.run_episode(playing.make_wrapped_env(task_name), policy, seed=0))
        episodes += playing.run_vector_episodes(playing.make_vector_env(task_name, "SameStep"), policy, 2, 0)[1]
    return episodes


def test_x64_mode_gives_same_episodes():
    code = f"""
        from {__name__} import playing, run_adapter_episodes
        result = [episode for name in playing.BUILTIN_TASK_NAMES for episode in run_adapter_episodes(name)]
    """
    actual = run_python(code, JAX_ENABLE_X64="1", JAX_DISABLE_MOST_OPTIMIZATIONS="1", PYTHONWARNINGS="error")
    expected = [episode for name in playing.BUILTIN_TASK_NAMES for episode in run_adapter_episodes(name)]
    playing.assert_trees_close(actual, expected, 1e-3)
    assert {episode["observation"].dtype for episode in actual} == {np.dtype(np.float32)}
