import jax
import numpy as np
import pytest

from intentgym import agents
from intentgym.agents.plugin_agents import PythonAgent
from intentgym.agents.runner import AgentRunner
from intentgym.core.pytrees import pytree

LAYOUT = (("gain", ()), ("command", (2,)))


@pytree
class JaxCounter:
    def init(self, key):
        return jax.numpy.zeros(key.shape)

    def act(self, count, observation):
        return count + 1, count + observation["gain"] * observation["command"]


class PythonCounter:
    def reset(self):
        self.count = -1

    def act(self, observation):
        self.count += 1
        return self.count + observation["gain"] * observation["command"]


class PythonSampler:
    def reset(self, rng):
        self.rng = rng

    def act(self, observation):
        return self.rng.random()


@pytree
class IntentOracle(agents.Oracle):
    def act(self, state, observation, intent):
        return state, intent


COUNTERS = pytest.mark.parametrize("make_agent", [JaxCounter, lambda: PythonAgent(PythonCounter())])


@COUNTERS
def test_fields_and_flat_observation_give_same_actions(make_agent):
    runner = AgentRunner(make_agent(), layout=LAYOUT)
    runner.reset(seed=0, episode=0)
    assert runner.act({"gain": np.float32(2), "command": np.float32([1, 3])}).tolist() == [2, 6]
    assert runner.act_on_flat_observation(np.float32([2, 1, 3])).tolist() == [3, 7]


@COUNTERS
def test_masked_reset_restarts_only_selected_environments(make_agent):
    runner, observations = AgentRunner(make_agent(), (3,), LAYOUT), np.float32([[0, 0, 0], [1, 2, 3], [0, 0, 0]])
    runner.reset(seed=0, episode=0)
    runner.act_on_flat_observation(observations)
    runner.reset(seed=0, episode=1, mask=[False, True, False])
    assert runner.act_on_flat_observation(observations).tolist() == [[1, 1], [2, 3], [1, 1]]


def test_python_agent_gets_benchmark_stream_in_first_environment_and_others_elsewhere():
    runner = AgentRunner(PythonAgent(PythonSampler()), (3,), LAYOUT)
    runner.reset(seed=7, episode=2)
    samples = runner.act_on_flat_observation(np.zeros((3, 3), np.float32))
    assert samples[0] == np.random.default_rng([7, 2]).random()
    assert len(set(samples)) == 3


def test_oracle_receives_only_its_ground_truth():
    runner = AgentRunner(IntentOracle())
    runner.reset(seed=0, episode=0)
    assert runner.act({}, {"intent": np.int32(4), "note": "not an array"}) == 4
