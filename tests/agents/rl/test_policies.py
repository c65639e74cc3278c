import json
import pickle
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from intentgym import agents, benchmarks
from intentgym.agents import rl
from intentgym.agents.rl.policies import BUILTIN_POLICY_DIRECTORY
from intentgym.benchmarks.training import PolicyTraining, specs
from intentgym.core import task_registry
from tests.envs import playing

VALID_PATH = BUILTIN_POLICY_DIRECTORY / "ppo-wheelchair.npz"


@pytest.mark.parametrize(
    ("algo", "env"),
    [(algo, env) for env in task_registry.list_builtin_tasks() for algo in specs.get_training_spec(env).recipes],
)
def test_builtin_policy_is_small_and_records_default_command(algo, env):
    path = BUILTIN_POLICY_DIRECTORY / f"{algo}-{env}.npz"
    assert path.stat().st_size < 1e6
    assert rl.load(path).training["command"] == PolicyTraining(env, algo).command
    assert algo in agents.get_agent_catalog(env).controllers


def write_edited_policy(path, header=None, **arrays):
    with np.load(VALID_PATH) as archive:
        entries = dict(archive)
    entries["header"] = json.dumps(json.loads(str(entries["header"])) | (header or {}))
    np.savez(path, **entries | arrays)
    return path


@pytest.mark.parametrize(
    ("header", "arrays", "message"),
    [
        ({"format_version": 2}, {}, "format version 2"),
        ({"format": "intentgym-gru"}, {}, "not a policy file"),
        ({"env": "CartPole-v1"}, {}, "Unknown environment 'CartPole-v1'"),
        ({"env": "json:loads"}, {}, "must be a Gymnasium id"),
        ({"env": "lab/Task-v0", "task": "json:loads"}, {}, "not available. Unknown environment 'lab/Task-v0'"),
        ({"estimator": "oracle"}, {}, "Unknown estimator 'oracle'"),
        ({"residual": "oracle"}, {}, "reads the ground truth"),
        ({"activations": ["ReLU", "Sine", "Identity"]}, {}, "Unknown activation 'Sine'"),
        ({"layout": [["pose", [4]]]}, {}, "the layout has 4"),
        ({"layout": 3}, {}, "damaged"),
        ({"discrete": False}, {}, "do not match the action space"),
        ({}, {"1.bias": np.zeros(3)}, "consecutive dense layers"),
        ({}, {"2.bias": np.full(44, np.nan)}, "2.bias holds values other than finite"),
    ],
)
def test_inconsistent_policy_file_is_rejected(header, arrays, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        agents.make_task_and_agent("wheelchair", str(write_edited_policy(tmp_path / "p.npz", header, **arrays)))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(0, 1, exclude_max=True))
def test_truncated_policy_file_is_rejected(tmp_path_factory, fraction):
    contents, path = VALID_PATH.read_bytes(), tmp_path_factory.getbasetemp() / "cut.npz"
    path.write_bytes(contents[: 2 + int(fraction * (len(contents) - 2))])
    with pytest.raises(ValueError, match=r"cut\.npz is truncated"):
        rl.load(path)


class FileCreatingPickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_loading_runs_no_code(tmp_path):
    payload = FileCreatingPickle(tmp_path / "ran")
    (tmp_path / "plain").write_bytes(pickle.dumps(payload))
    for path in tmp_path / "plain", write_edited_policy(tmp_path / "p.npz", **{"0.bias": np.array([payload])}):
        with pytest.raises(ValueError, match="is not a policy file"):
            rl.load(path)
    assert not (tmp_path / "ran").exists()


def test_policy_runs_only_in_matching_task():
    assert {case_id.env for case_id in benchmarks.plan(agents=[str(VALID_PATH)]).case_ids} == {"wheelchair"}
    with pytest.raises(ValueError, match="is a policy for wall, not for room"):
        benchmarks.plan("room", [str(BUILTIN_POLICY_DIRECTORY / "ppo-wall.npz")])
    with pytest.raises(ValueError, match=r"There is no policy file mine\.npz"):
        benchmarks.plan(agents="mine.npz")
    with pytest.raises(ValueError, match=r"takes the layout .*flat \[4\].* but this environment gives .*flat \[1\]"):
        agents.make_task_and_agent("room", "ppo", scene={"routes": [[(0, 0), (2, 0)]], "pillars": [(0, 2, 0.3)]})


def test_reveal_human_leaves_policy_actions_unchanged():
    task, agent = agents.make_task_and_agent("wall", "ppo")
    _, revealed_agent = agents.make_task_and_agent("wall", "ppo", reveal_human=True)
    rng, act = np.random.default_rng(0), jax.jit(lambda agent, *inputs: agent.act(*inputs))
    state = revealed_state = agent.init(jax.random.key(0))
    for _ in range(5):
        observation = {name: rng.random(space.shape, np.float32) for name, space in task.observation_spaces.items()}
        state, expected = act(agent, state, observation)
        revealed_state, action = act(revealed_agent, revealed_state, observation | {"human_stick": np.float32([1, -1])})
        np.testing.assert_allclose(action, expected, atol=1e-6)


def test_gymnasium_policy_requires_training_estimator_and_world_frame():
    with pytest.raises(ValueError, match="was trained on the belief of 'adaptive'"):
        agents.Policy(VALID_PATH, playing.make_env("wheelchair"))
    with pytest.raises(ValueError, match="brings its own frame"):
        agents.Policy("ppo", playing.make_env("wheelchair", estimator="adaptive", frame="robot"))
    env = playing.make_env("wheelchair", n_goals=8)
    policy = agents.Policy("ppo", env, any_estimator=True)
    assert playing.run_episode(env, lambda observation, _: policy(observation), seed=0)["terminated"][-1]
