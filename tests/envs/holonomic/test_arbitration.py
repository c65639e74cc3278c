"""Custom arbitration rules: the dynamics, the estimators under them, and their errors."""

import pickle
import re
from pathlib import Path

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from intentgym import agents, benchmarks, envs, estimators
from intentgym.envs.holonomic import WeightedBlend
from tests.envs.holonomic import reference
from tests.envs.holonomic.driving import make_random_policy, run_batch

WALL = "intentgym/HolonomicWall-v0"
NAMED_EQUIVALENTS = {
    "average": lambda command, action, observation: (command + action) / 2,
    "human": lambda command, action, observation: command,
    "machine": lambda command, action, observation: action,
    "subsumption": lambda command, action, observation: jnp.where(jnp.any(action != 0), action, command),
}


def blend_by_speed(command, action, observation):
    weight = jnp.clip(0.2 + jnp.hypot(*observation["velocity"]), 0, 0.7)
    return (1 - weight) * command + weight * action


def blend_by_action_length(command, action, observation):
    return (1 - 0.6 * jnp.hypot(*action)) * command + 0.6 * action


def add_forces(command, action, observation):
    return command + 2 * action


def assist_if_aligned(command, action, observation):
    return jnp.where(command @ action > 0, (command + action) / 2, command)


def get_world(arbitration):
    return envs.make_task("wall", None, arbitration=arbitration).world


def collect_steps(env, actions):
    env.reset(seed=0)
    return np.array([np.hstack(env.step(action)[:2]) for action in actions])


@pytest.mark.parametrize(
    ("rule", "compute_expected_n"),
    [
        (
            blend_by_speed,
            lambda human, machine, speed: human + np.clip(0.2 + speed, 0, 0.7) * (machine - human),
        ),
        (add_forces, lambda human, machine, speed: reference.clip_magnitude(human + 2 * machine)),
    ],
    ids=["linear blend", "saturating sum"],
)
def test_motion_follows_saturated_result_of_rule(rule, compute_expected_n):
    record = run_batch("wall", make_random_policy(2, idle_fraction=0.3), 25, arbitration=rule)
    human_n, machine_n = record.human_force_n[1:], reference.clip_magnitude(30 * record.action[1:])
    force_n = compute_expected_n(human_n, machine_n, abs(record.velocity[:-1]))
    velocity = reference.integrate_free_motion(record.true_velocity[:-1], force_n)[1]
    assert_allclose(record.true_velocity[1:], velocity, atol=1e-6)
    reward = reference.compute_reward(velocity, record.wanted_velocity[:-1], human_n, machine_n, False)
    assert_allclose(record.reward[1:], reward, atol=1e-5)


@pytest.mark.parametrize("name", NAMED_EQUIVALENTS)
def test_function_equal_to_named_rule_gives_identical_episodes(name):
    expected, actual = (
        run_batch("wall", make_random_policy(2, idle_fraction=0.3), 40, arbitration=rule)
        for rule in (name, NAMED_EQUIVALENTS[name])
    )
    assert vars(actual).keys() == vars(expected).keys()
    for field in "position_m", "machine_stick", "reward":
        assert_array_equal(getattr(actual, field), getattr(expected, field))


def test_function_equal_to_average_supports_default_estimator_and_builtin_agents():
    actions = np.random.default_rng(0).uniform(-1, 1, (20, 2))
    env = gym.make(WALL, arbitration=NAMED_EQUIVALENTS["average"])
    assert_array_equal(collect_steps(env, actions), collect_steps(gym.make(WALL), actions))
    agents.Policy("guided", env)
    with pytest.raises(ValueError, match=r"arbitration='average'.*blend_by_speed"):
        agents.Policy("guided", gym.make(WALL, arbitration=blend_by_speed, estimator="continuous"))


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (WeightedBlend, "observed"),
        (lambda command, action, _: 0.5001 * command + 0.4999 * action, "observed"),
        (lambda command, action, _: jnp.where(action @ action > 1e-12, action, command), "observed"),
        (
            lambda command, action, obs: jnp.where(obs["distance"][0] == 1.2345, command, (command + action) / 2),
            "observed",
        ),
        (lambda command, action, _: command * jnp.array([0.5, 0.4]) + action / 2, "unknown"),
        (lambda command, action, _: jnp.where(command[0] == 0.12345, action, (command + action) / 2), "unknown"),
        (lambda command, action, _: (command + action * (command[0] != 0.12345)) / 2, "unknown"),
        (lambda command, action, _: jnp.stack([command[0], jnp.mean(jnp.array([command, command]), 0)[1]]), "human"),
        (lambda command, action, _: jnp.array([0.3, 0.7]) @ jnp.stack([command, action]), "observed"),
        (add_forces, "unknown"),
        (assist_if_aligned, "unknown"),
    ],
    ids=[
        "weight in action",
        "nearly average",
        "nearly subsumption",
        "rare observation",
        "anisotropic",
        "rare command",
        "rare command as factor",
        "indexing and mean",
        "matrix product",
        "saturating",
        "gated by command",
    ],
)
def test_rule_is_classified_conservatively(rule, expected):
    assert get_world(rule).sampler_arbitration == expected


def report_recovered_force(motion):
    """Return log-likelihoods whose first two entries are the user's force (x, y) in units of 30 N."""
    decay, share = jnp.exp(-motion.interval_s / 2), motion.human_share
    total_n = 15 * (jnp.array([motion.vx, motion.vy]) - decay * jnp.array([motion.previous_vx, motion.previous_vy]))
    human_n = (total_n / (1 - decay) - (1 - share) * jnp.array([motion.mfx, motion.mfy])) / share
    return jnp.concatenate([human_n / 30, jnp.zeros(2)])


@pytest.mark.parametrize("rule", [blend_by_action_length, WeightedBlend()], ids=["scaled action", "weight"])
def test_estimator_recovers_true_user_force_under_linear_blend(rule):
    observer = estimators.Observer(report_recovered_force, estimators.Filter(4, estimators.Hazard(1)))
    estimator = estimators.PerObject(observer, 1, 0.1, get_world(rule).sampler_arbitration)
    env = gym.make(WALL, arbitration=rule, estimator=estimator, velocity_noise_m_s=0)
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(40):
        observation, *_, info = env.step(0.8 * env.action_space.sample())
        belief = observation[env.unwrapped.layout["belief"]]
        x_n, y_n = 30 * np.log(belief[:2] / belief[2])
        assert_allclose([-y_n, x_n], info["human_force_n"], atol=0.02)  # the wall's x axis points north
        assert env.observation_space.contains(observation)


@pytest.mark.parametrize(
    ("rule", "options", "message"),
    [
        (blend_by_speed, {}, "DBN models only.*blend_by_speed.*'continuous', 'heading' or None"),
        (blend_by_speed, {"estimator": "dbn-kld"}, "DBN models only"),
        (blend_by_speed, {"estimator": "gru"}, "MotionGRU models only"),
        (blend_by_speed, {"estimator": None, "frame": "robot"}, "frame='robot' cannot recover.*blend_by_speed"),
        (assist_if_aligned, {}, "Use estimator='heading' or None"),
        (assist_if_aligned, {"estimator": "continuous"}, "impossible under arbitration=assist_if_aligned"),
    ],
)
def test_component_that_cannot_invert_rule_is_rejected(rule, options, message):
    with pytest.raises(ValueError, match=message):
        envs.make_task("wall", arbitration=rule, **options)


def test_estimator_objects_are_checked_against_rule():
    for estimator in estimators.DBN(), estimators.PerObject(estimators.DBN(), 1), estimators.make("switching", 4):
        with pytest.raises(ValueError, match="assist_if_aligned"):
            envs.make_task("wall", estimator, arbitration=assist_if_aligned)


def test_nonlinear_rule_hides_force_terms_from_estimators():
    def report_nan_fields(motion):
        return 9.0 * jnp.isnan(jnp.array([motion.human_share, motion.mfx, motion.mfy, motion.vx]))

    observer = estimators.Observer(report_nan_fields, estimators.Filter(4, estimators.Hazard(1)))
    env = gym.make(WALL, arbitration=assist_if_aligned, estimator=observer)
    assert_allclose(
        collect_steps(env, np.ones((4, 2)))[-1, env.unwrapped.layout["belief"]], [1 / 3] * 3 + [0], atol=1e-3
    )


def test_blend_that_saturates_in_unsampled_state_fails_loudly():
    def saturate_rarely(command, action, observation):
        return jnp.where(action[0] == 0.123, 3, 0.4) * command

    env = gym.make(WALL, arbitration=saturate_rarely, estimator="continuous")
    with pytest.raises(ValueError, match="NaN"):
        collect_steps(env, [(0.123, 0)] * 4)


def test_rule_observes_no_ground_truth():
    field_names = set()

    def record_field_names(command, action, observation):
        field_names.update(observation)
        return 0.3 * command

    task = envs.make_task("wall", "continuous", arbitration=record_field_names)
    jax.eval_shape(lambda: task.step(task.reset(jax.random.key(0))[0], jnp.zeros(2)))
    assert field_names == {"velocity", "machine_stick", "sensed", "distance", "direction", "flat"}


def normalize_action(command, action, observation):
    return action / jnp.hypot(*action)


def test_nan_force_is_reported_by_environments_and_benchmark():
    options = {"arbitration": normalize_action, "estimator": None}
    env, vector_env = gym.make(WALL, **options), gym.make_vec(WALL, 2, **options)
    for adapter, valid_action, invalid_action in (env, (1, 0), (0, 0)), (vector_env, np.eye(2), [(1, 0), (0, 0)]):
        adapter.reset(seed=0)
        adapter.step(valid_action)
        with pytest.raises(ValueError, match="arbitration function returned a force that is NaN"):
            adapter.step(invalid_action)
    with pytest.raises(ValueError, match="arbitration function returned a force that is NaN"):
        benchmarks.run("wall", "passive", "ideal", episodes=2, options={"arbitration": normalize_action})


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (0.5, "Unknown arbitration 0.5.*a function or module:object"),
        ("math:pi", "must be a function, got 3.14"),
        ("no_such_module:rule", "Cannot load no_such_module:rule"),
        (lambda command, action: command, r"failed.*positional.*\(command, action, observation\)"),
        (lambda command, action, _: command[0], r"shape \(2,\), got float32 of shape \(\)"),
        (lambda command, action, observation: observation["belief"], "'belief'.*observation has velocity"),
        (lambda command, action, _: command if action[0] > 0 else action, "jnp.where"),
    ],
)
def test_invalid_rule_is_rejected_when_task_is_built(rule, message):
    with pytest.raises(ValueError, match=message):
        get_world(rule)


def test_action_without_weight_is_rejected():
    task = envs.make_task("wall", None, arbitration=WeightedBlend())
    with pytest.raises(ValueError, match=r"shape \(3,\) under arbitration=WeightedBlend, got \(2,\)"):
        jax.eval_shape(lambda: task.step(task.reset(jax.random.key(0))[0], jnp.zeros(2)))


def test_pickled_task_reuses_trace_and_edited_rule_does_not():
    task = envs.make_task("wall", "continuous", arbitration="intentgym.envs.holonomic:WeightedBlend")
    assert jax.tree.structure(pickle.loads(pickle.dumps(task))) == jax.tree.structure(task)

    @jax.jit
    def compute_first_velocity(task):
        return task.step(task.reset(jax.random.key(0))[0], jnp.array([1.0, 0]))[0].dynamic.velocity[0]

    def scale_action(command, action, observation):
        return gain * action

    gain = 0.2
    first = compute_first_velocity(envs.make_task("wall", None, arbitration=scale_action))
    gain = 0.6
    assert_allclose(compute_first_velocity(envs.make_task("wall", None, arbitration=scale_action)), 3 * first, 1e-5)


def test_finished_episode_keeps_its_observation():
    scene = {"routes": [[(0, 0), (0.1, 0)]], "walls": [(-1, 1, 1, 1)]}
    record = run_batch("wall", make_random_policy(hold_steps=1), 3, arbitration=blend_by_action_length, scene=scene)
    assert record.terminated[1].all()
    assert_array_equal(record.human_share[1], record.human_share[3])
    assert not record.reward[2:].any()


def test_documented_examples_run_and_confidence_blending_beats_manual():
    page = (Path(__file__).parents[3] / "docs/holonomic.md").read_text()
    namespace = {"__name__": __name__}
    for block in re.findall(r"```py\n(.*?)```", page, re.DOTALL):
        exec(block, namespace)
    returns = namespace["episodes"].groupby("agent")["return"].mean()
    assert returns.drop("manual").item() > returns["manual"]
