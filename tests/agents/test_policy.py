import pickle

import gymnasium as gym
import numpy as np
import pytest

from intentgym import agents, benchmarks
from intentgym.core import task_registry

WHEELCHAIR_ID = "intentgym/Wheelchair-v0"


class NoisyPythonAgent:
    def reset(self, rng):
        self.rng = rng

    def act(self, observation):
        return observation["command"] + self.rng.normal(0, 0.5, 1)


class DelayedJaxAgent:
    def init(self, key):
        return np.zeros(1, np.float32)

    def act(self, previous_command, observation):
        return observation["command"], previous_command


def run_episode(env, policy, seed, episode):
    """Return the episode's length and return."""
    observation, info = env.reset(seed=seed, options={"episode": episode})
    policy.reset()
    rewards, is_done = [], False
    while not is_done:
        observation, reward, terminated, truncated, info = env.step(policy(observation, info))
        rewards.append(reward)
        is_done = terminated or truncated
    return len(rewards), sum(rewards)


@pytest.mark.usefixtures("shelf_task")
@pytest.mark.parametrize(
    ("task", "user", "agent"),
    [
        ("wheelchair", "noisy", "tour"),
        ("wheelchair", "noisy", "oracle"),
        ("shelf", "shaky", "assistant"),
        ("shelf", "shaky", f"{__file__}:NoisyPythonAgent"),
        ("shelf", "shaky", f"{__file__}:DelayedJaxAgent"),
    ],
    ids=lambda name: name.rpartition(":")[2],
)
def test_gymnasium_loop_reproduces_benchmark_episodes(task, user, agent):
    expected = benchmarks.run(task, agent, user, episodes=4, seed=3)
    env = gym.make(task_registry.get_task(task).gym_id, user=user)
    policy = agents.Policy(agent, env, seed=3)
    results = [run_episode(env, policy, 3, episode) for episode in range(4)]
    np.testing.assert_allclose(results, expected[["steps", "return"]], rtol=1e-4)


def test_policy_resets_masked_environments_after_pickling():
    envs = gym.make_vec(WHEELCHAIR_ID, 3)
    observations = initial_observations = envs.reset(seed=0)[0]
    policy, new_policy = agents.Policy("tour", envs), agents.Policy("tour", envs)
    for _ in range(12):
        observations, *_ = envs.step(policy(observations))
    policy = pickle.loads(pickle.dumps(policy))
    policy.reset(np.array([False, True, False]))
    assert (policy(initial_observations) == new_policy(initial_observations)).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda env: agents.Policy("gready", env), "Unknown agent 'gready'. Choose from: manual, "),
        (lambda env: agents.Policy("greedy+kld", env), "controller alone"),
        (lambda env: agents.Policy("greedy", gym.make(WHEELCHAIR_ID, estimator=None)), "needs a belief"),
        (lambda env: agents.Policy("manual", gym.make("CartPole-v1")), "intentgym environment"),
        (lambda env: agents.Policy("manual", env)(np.zeros(7)), r"shape \(31,\), got \(7,\)"),
        (lambda env: agents.Policy("manual", env)(np.full(31, np.nan)), "NaN"),
        (lambda env: agents.Policy("manual", env).reset([True, False]), r"mask must have shape \(\)"),
        (lambda env: agents.Policy("oracle", env)(np.zeros(31)), "needs the truth"),
        (lambda env: agents.make_task_and_agent("wheelchair", "greedy+"), "Unknown estimator ''. Choose from: bayes, "),
        (lambda env: agents.make_task_and_agent("car", "greedy"), "Unknown environment 'car'. Choose from: wheelchair"),
    ],
)
def test_invalid_input_error_names_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(gym.make(WHEELCHAIR_ID))
