"""Valid and faulty plug-ins, as a user would write them. They are for the shelf task, unless they say otherwise."""

import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from intentgym import agents, estimators
from intentgym.envs.holonomic import JoystickUser
from intentgym.envs.wheelchair import SwitchUser, action_index

ITEM_COUNT = 5
MANUAL_ACTIONS = np.array([action_index(15, 0), action_index(0, 0.25), action_index(-15, 0)])
"""The wheelchair's action for each button."""


def follow_command(observation):
    return observation["command"]


def follow_press(observation):
    return MANUAL_ACTIONS[observation["press"].argmax()]


def apply_no_force(observation):
    return [0, 0]


apply_no_force.estimator = None


def make_kld_filter(world):
    return estimators.make("kld", world.n_goals)


class CompiledFollower:
    def init(self, key):
        return 0

    def act(self, step_count, observation):
        return step_count + 1, observation["command"]


class CompiledPressFollower(CompiledFollower):
    envs = "wheelchair"

    def act(self, step_count, observation):
        return step_count + 1, jnp.asarray(MANUAL_ACTIONS)[observation["press"].argmax()]


class DelayedFollower:
    """It has state and no `reset`."""

    def __init__(self, world):
        self.remaining_wait = 4 * len(world)

    def act(self, observation):
        self.remaining_wait -= 1
        return observation["command"] if self.remaining_wait < 0 else [0]


class RandomFollower:
    def reset(self, rng):
        self.rng = rng

    def act(self, observation):
        return observation["command"] if self.rng.random() < 0.5 else [0]


class SharedGeneratorFollower(RandomFollower):
    rng = np.random.default_rng(0)

    def reset(self):
        pass


@estimators.pytree
class UniformSwitchUser(SwitchUser):
    def chances(self, traits, bearing_rad, previous):
        return jnp.full(3, 1 / 3)


@estimators.pytree
class NaNSwitchUser(SwitchUser):
    def chances(self, traits, bearing_rad, previous):
        return jax.nn.softmax(jnp.log(jnp.stack([bearing_rad, 1, 1])))


@estimators.pytree
class ZeroForceUser(JoystickUser):
    def meant_n(self, traits, aim, velocity):
        return jnp.zeros(2)


def divide_by_zero(observation):
    return 1 / 0


def return_nan(observation):
    return [np.nan]


def return_two_actions(observation):
    return [1, 2]


def exit_process(observation):
    os._exit(1)


@estimators.pytree
class ExitingUser:
    """The shelf multiplies its user by the noise."""

    def __mul__(self, noise):
        os._exit(1)


def read_number():
    """Read the data file at the point of use, where no fingerprint covers it."""
    return int(Path("number.txt").read_text())


def follow_press_if_enabled(observation):
    return follow_press(observation) if read_number() else action_index(0, 0)


@estimators.pytree
class FileEstimator:
    n = 24

    def init(self):
        return None

    def update(self, state, observation):
        belief = jax.nn.softmax(read_number() * jnp.linspace(0, 1, self.n))
        return None, estimators.Estimate(belief, jnp.float32(0), jnp.bool_(False), jnp.bool_(False))


@estimators.pytree
class FileSwitchUser(SwitchUser):
    def sample_traits(self, *arguments):
        return SwitchUser(slip=0.3 * read_number()).sample_traits(*arguments)


class MissingFileAgent:
    def __init__(self):
        Path("weights.npy").read_bytes()


class BranchingAgent(CompiledFollower):
    def act(self, state, observation):
        return state, [1] if observation["command"][0] > 0 else [-1]


class OutOfRangeAgent(CompiledPressFollower):
    def act(self, step_count, observation):
        return step_count + 1, jnp.where(step_count < 5, 0, 44)


class BatchShapedAgent(CompiledPressFollower):
    def act(self, state, observation):
        return state, jnp.zeros(128, int)


class HostRandomAgent(CompiledFollower):
    rng = np.random.default_rng(0)

    def act(self, state, observation):
        return state, self.rng.random(1)


class HostCounterAgent(CompiledFollower):
    step_count = 0

    def act(self, state, observation):
        self.step_count += 1
        return state, observation["command"]


class LateEstimatorAgent(RandomFollower):
    def __init__(self):
        self.estimator = "switching"


class LateOptionsAgent(RandomFollower):
    def __init__(self):
        self.task_options = {"change_rate": 0}


class ItemOracle(agents.Oracle):
    def __init__(self, world):
        self.items = world

    def act(self, state, observation, intent):
        return state, jnp.sign(jnp.asarray(self.items)[intent] - observation["position"])


class UnnormalisedEstimator:
    """It would score 0 bits."""

    n = ITEM_COUNT

    def init(self):
        return None

    def update(self, state, observation):
        return None, estimators.Estimate(jnp.ones(self.n), jnp.float32(0), jnp.bool_(False), jnp.bool_(False))
