import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from intentgym import benchmarks, envs, estimators
from intentgym.envs.wheelchair import NO_PRESS, Button, action_index
from tests.envs import playing
from tests.envs.playing import PureEnv, assert_trees_close, run_episode
from tests.envs.wheelchair import reference
from tests.envs.wheelchair.driving import make_goal_seeking_policy

RAW = {"estimator": None}


@estimators.pytree
class RecordingUser:
    """Keeps the last observation in their state, and presses random buttons until step `max_valid_steps`."""

    max_valid_steps: int = 10_000

    def init(self, key):
        floats = dict.fromkeys(["bearing_rad", "last_turn_deg", "last_advance_m"], 0.0)
        return key, 0, floats | {"pose": jnp.zeros(4), "goal_m": jnp.zeros(2), "last_command": 0, "last_action": 0}

    def act(self, state, observation):
        key, step_count, _ = state
        key, button_key = jax.random.split(key)
        button = jnp.where(step_count < self.max_valid_steps, jax.random.randint(button_key, (), 0, 3), 3)
        return (key, step_count + 1, observation), button


@dataclasses.dataclass
class ConeUser:
    """A plain class, which is not a pytree."""

    cone_deg: float = 12.0
    button_offset: int = 0
    envs = ("wheelchair",)

    def init(self, key):
        return None

    def act(self, state, observation):
        bearing_deg = jnp.degrees(observation["bearing_rad"])
        turn = jnp.where(bearing_deg > 0, Button.LEFT, Button.RIGHT)
        return state, jnp.where(abs(bearing_deg) < self.cone_deg, Button.FORWARD, turn) + self.button_offset


def test_user_observes_pose_goal_and_response_to_last_press():
    env, policy = PureEnv("wheelchair", user=RecordingUser(), **RAW), make_goal_seeking_policy()
    observation, info = env.reset(seed=0)
    last_press, action, terminated, step_count = NO_PRESS, action_index(0, 0), False, 1
    while True:
        goal, (turn_deg, advance_m) = reference.make_goals()[info["intent"]], reference.MOTIONS[action]
        expected = {
            "pose": observation[:4],
            "goal_m": np.array([goal.real, goal.imag]),
            "bearing_rad": np.radians(reference.compute_bearing_deg(observation, goal)),
            "last_command": last_press,
            "last_action": action,
            "last_turn_deg": turn_deg,
            "last_advance_m": advance_m,
        }
        if terminated:  # the bearing of a goal under the wheelchair is ill-conditioned
            break
        assert_trees_close(env.state.user_state[1:], (step_count, expected), 1e-3)
        last_press, action, step_count = observation[4:].argmax(), int(policy(observation, info)), step_count + 1
        observation, _, terminated, _, info = env.step(action)
    terminal_state = env.state
    env.step(action_index(90, 1))
    assert_trees_close(env.state, terminal_state)


def test_adapters_agree_and_user_state_restarts_with_each_episode():
    options, policy = {"user": RecordingUser(), **RAW}, make_goal_seeking_policy()
    actual = playing.run_vector_episodes(
        playing.make_vector_env("wheelchair", "SameStep", **options), policy, 2, [1, 2, 3]
    )
    for env in playing.make_env("wheelchair", **options), PureEnv("wheelchair", **options):
        expected = [[run_episode(env, policy, seed=seed, options={"episode": k}) for k in (0, 1)] for seed in (1, 2, 3)]
        assert_trees_close(actual, expected, 1e-3)
    assert len({episode["observation"][:30, 4:].tobytes() for episodes in actual for episode in episodes}) == 6


def test_stateful_user_gets_same_itinerary_as_builtin_user():
    stateful, builtin = (
        run_episode(PureEnv("wheelchair", user=user, **RAW), make_goal_seeking_policy(), seed=0)
        for user in (RecordingUser(), "ideal")
    )
    np.testing.assert_array_equal(stateful["intent"], builtin["intent"])


def test_pickled_env_keeps_user_state():
    env = playing.make_env("wheelchair", user=RecordingUser(), **RAW)
    env.reset(seed=0)
    env.step(21)
    cloned_env = pickle.loads(pickle.dumps(env))
    assert_trees_close([cloned_env.step(21) for _ in range(8)], [env.step(21) for _ in range(8)])


@pytest.mark.parametrize("user", [ConeUser, ConeUser(), f"{__name__}:ConeUser"], ids=["class", "object", "reference"])
@pytest.mark.usefixtures("no_xla_optimizations")
def test_plain_class_is_accepted(user):
    _, timestep = playing.reset_task(envs.make_task("wheelchair", user=user, itinerary=[6], **RAW), jax.random.key(0))
    assert timestep.observation["press"].argmax() == Button.LEFT


@pytest.mark.parametrize("max_valid_steps", [0, 2], ids=["reset", "final step"])
@pytest.mark.parametrize("mode", [None, "SameStep"], ids=["single", "vector"])
def test_invalid_command_error_names_user(mode, max_valid_steps):
    options = {"user": RecordingUser(max_valid_steps), "max_episode_steps": 2, **RAW}
    env = playing.make_vector_env("wheelchair", mode, **options) if mode else playing.make_env("wheelchair", **options)
    action = np.full(env.action_space.shape, 21)
    if max_valid_steps:
        env.reset(seed=0)
        env.step(action)
    with pytest.raises(ValueError, match=r"user's act returned a command.*out of range"):
        env.step(action) if max_valid_steps else env.reset(seed=0)


def test_plugin_user_is_rejected_outside_its_envs():
    with pytest.raises(ValueError, match=r"ConeUser is no user of room.*envs is \('wheelchair',\)"):
        envs.make_user("room", f"{__name__}:ConeUser")


def test_oracle_estimator_is_rejected():
    with pytest.raises(ValueError, match=r"'oracle' reads the traits of a SwitchUser.*ConeUser"):
        envs.make_task("wheelchair", "oracle", user=ConeUser)


@pytest.mark.usefixtures("no_xla_optimizations")
def test_benchmark_sweeps_user_fields():
    episodes = benchmarks.run(agents="manual", users=[ConeUser], episodes=2, sweep={"cone_deg": [0.0, 12.0]})
    steps = episodes.groupby("sweep_cone_deg")["steps"].mean()
    assert steps[12] < steps[0] == 1000  # without a forward cone, the user never advances


@pytest.mark.usefixtures("no_xla_optimizations")
def test_benchmark_reports_invalid_command_as_user_fault():
    with pytest.raises(ValueError, match="The user gave"):
        benchmarks.run(agents="manual", users=[ConeUser(button_offset=3)], episodes=2)
