"""A gripper on a rail. The user steers it to one of five items on a shelf, and may change their mind."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from intentgym import TaskSpec, agents, benchmarks, envs, estimators, register_task
from intentgym.benchmarks.training import TrainingSpec


@estimators.pytree
class Shelf:
    world: np.ndarray  # what the robot knows in advance: the items' positions
    noise: float  # the user: the standard deviation of their command
    change_rate: float
    observation_spaces = {"position": spaces.Box(-1, 1, (1,)), "command": spaces.Box(-1, 1, (1,))}  # noqa: RUF012
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, key):
        key, goal_key = jax.random.split(key)
        return self.observe(key, jnp.zeros(1), jax.random.randint(goal_key, (), 0, len(self.world)), reward=0.0)

    def step(self, state, action):
        key, position, goal = state
        key, change_key, goal_key = jax.random.split(key, 3)
        is_changing = jax.random.bernoulli(change_key, self.change_rate)
        goal = jnp.where(is_changing, jax.random.randint(goal_key, (), 0, len(self.world)), goal)
        return self.observe(key, jnp.clip(position + 0.05 * action, -1, 1), goal, reward=-1.0)

    def observe(self, key, position, goal, reward):
        key, noise_key = jax.random.split(key)
        offset = jnp.asarray(self.world)[goal] - position
        command = jnp.clip(jnp.sign(offset) + self.noise * jax.random.normal(noise_key, (1,)), -1, 1)
        observation = {"position": position, "command": command}
        return (key, position, goal), envs.TimeStep(observation, reward, abs(offset[0]) < 0.04, {"intent": goal})


def make_task(user, change_rate=0.02):
    return Shelf(np.array([-0.9, -0.6, 0.5, 0.7, 0.9]), user, float(change_rate))


def make_estimator(world):
    bayes_filter = estimators.make("switching", n=len(world))
    return estimators.Observer(lambda obs: 0.8 * obs["command"] * jnp.sign(world - obs["position"]), bayes_filter)


class Manual(agents.StatelessAgent):
    def select_action(self, observation):
        return observation["command"]


class Assistant(agents.StatelessAgent):
    def __init__(self, world):
        self.items = world

    def select_action(self, observation):
        return observation["command"] + observation["belief"] @ jnp.sign(self.items - observation["position"])


TASK_SPEC = TaskSpec(
    name="shelf",
    gym_id="shelf_task/Shelf-v0",
    max_episode_steps=100,
    environment=envs.EnvironmentSpec(
        make_task=make_task, users={"steady": 0.5, "shaky": 1.5}, estimators={"switching": make_estimator}
    ),
    agents=agents.AgentCatalog(controllers={"manual": Manual, "assistant": Assistant}),
    benchmark=benchmarks.BenchmarkSpec(),
    training=TrainingSpec(),
)
register_task(TASK_SPEC)
