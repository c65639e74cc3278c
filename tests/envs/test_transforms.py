"""The robot frames against NumPy references, with their symmetries, and reward shaping."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from intentgym import envs
from intentgym.envs.wheelchair import robot_frame, world
from tests.envs import playing

BATCH_SIZE = 64
transform_observation = jax.jit(
    lambda transform, state, observation: transform.transform_observation(state, observation)
)


def sample_wheelchair_observations(n_goals, rng):
    position, heading = (scale * np.exp(7j * rng.random(BATCH_SIZE)) for scale in (8 * rng.random(BATCH_SIZE), 1))
    pose = np.float32([position.real, position.imag, heading.real, heading.imag])
    press = np.eye(3, dtype=np.float32)[:, rng.integers(3, size=BATCH_SIZE)]
    return {"pose": pose, "press": press, "belief": np.float32(rng.dirichlet(np.full(n_goals, 0.3), BATCH_SIZE).T)}


@pytest.mark.parametrize("n_goals", [3, 24])
def test_wheelchair_frame_interpolates_belief_over_bearing_and_distance(n_goals):
    observation = sample_wheelchair_observations(n_goals, np.random.default_rng(n_goals))
    transformed = transform_observation(
        robot_frame.WheelchairFrameTransform(world.GoalCircle(n_goals, 3)), None, observation
    )[1]
    x, y, cos, sin = observation["pose"].astype(float)
    offset = (np.append(3 * np.exp(2j * np.pi * np.arange(n_goals) / n_goals), 0)[:, None] - x - 1j * y) / (
        cos + 1j * sin
    )
    *goals, centre = np.where(observation["press"][2], offset.conj(), offset)

    def compute_knot_weights(knots, values):
        return [np.interp(values, knots, unit) for unit in np.eye(len(knots))]

    weights = (
        compute_knot_weights(robot_frame.DISTANCES_M, np.abs(goals)),
        compute_knot_weights(robot_frame.BEARINGS_DEG, np.angle(goals, deg=True)),
    )
    assert_allclose(
        transformed["belief"] ** 2, np.einsum("dgl,bgl,gl->dbl", *weights, observation["belief"]), atol=1e-4
    )
    assert_allclose(transformed["centre"], [centre.real / 3, centre.imag / 3], atol=1e-5)


def test_wheelchair_frame_mirrors_turns_after_right_press():
    actions, transform = np.arange(44), robot_frame.WheelchairFrameTransform(world.GoalCircle(24, 3))
    for button, sign in enumerate([1, 1, -1]):
        task_actions = np.asarray(transform.act(None, {"press": np.eye(3)[:, [button] * 44]}, actions)[1])
        assert_array_equal(world.ACTION_TURN_DEG[task_actions], sign * world.ACTION_TURN_DEG)
        assert_array_equal(world.ACTION_ADVANCE_M[task_actions], world.ACTION_ADVANCE_M)


def test_travel_frame_is_invariant_to_rotation_and_object_order():
    rng, transform = np.random.default_rng(0), envs.make_task("room", frame="robot").transform
    rotation, order = np.float32([[0.6, -0.8], [0.8, 0.6]]), rng.permutation(11)
    states = [transform.init(jax.random.split(jax.random.key(0), BATCH_SIZE))] * 2
    for _ in range(5):
        sensed = np.float32(rng.random((11, BATCH_SIZE)) < 0.4)
        vectors = {
            "velocity": rng.normal(0.3, 0.02, (2, BATCH_SIZE)),
            "machine_stick": rng.normal(0, 0.3, (2, BATCH_SIZE)),
        }
        vectors["direction"] = rng.normal(size=(2, 11, BATCH_SIZE)) * sensed
        objects = {
            "sensed": sensed,
            "distance": rng.random((11, BATCH_SIZE)),
            "flat": sensed * (rng.random(sensed.shape) < 0.5),
        }
        original = vectors | objects | {"belief": rng.random((4, 11, BATCH_SIZE))}
        rotated = original | {name: np.tensordot(rotation, x, 1) for name, x in vectors.items()}
        rotated |= {name: rotated[name][..., order, :] for name in (*objects, "direction", "belief")}
        states, transformed = zip(
            *map(transform_observation, [transform] * 2, states, (original, rotated)), strict=True
        )
        playing.assert_trees_close(*transformed, 1e-3)
    action = rng.uniform(-0.7, 0.7, (2, BATCH_SIZE))
    forces = [transform.act(state, {}, action)[1] for state in states]
    assert_allclose(rotation @ forces[0], forces[1], atol=1e-4)
    assert_allclose(transform.invert_action(states[0], {}, forces[0]), action, atol=1e-5)
    nearest = np.where(sensed, original["distance"], np.inf).argmin(0)
    assert_allclose(
        transformed[0]["belief"][:, 0], original["belief"][:, nearest, range(BATCH_SIZE)] * sensed.any(0), atol=1e-6
    )


@pytest.mark.parametrize("task_name", ["wheelchair", "wall"])
def test_shaping_rewards_progress_and_changes_nothing_else(task_name, policy):
    unshaped, shaped = (
        playing.run_episode(playing.make_env(task_name, shaped=flag), policy, seed=3) for flag in (False, True)
    )
    bonus = shaped.pop("reward") - unshaped.pop("reward")
    playing.assert_trees_close(shaped, unshaped, 1e-3)
    if task_name == "wheelchair":
        assert_allclose(bonus, 1.5 * (unshaped["driven_m"] - unshaped["wasted_m"]) + 4 * unshaped["arrived"], atol=1e-4)
    else:
        route_m = np.hypot(*np.diff(unshaped["position_m"], axis=0).T).sum()
        assert 0.8 < bonus.sum() / (0.8 * route_m) <= 1


def test_transformed_environment_renders_like_untransformed():
    images = []
    for frame in "world", "robot":
        env = playing.make_env("wheelchair", frame=frame, render_mode="rgb_array")
        env.reset(seed=0)
        env.step(world.action_index(0, 1))
        images.append(env.render())
    assert_array_equal(*images)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"frame": "ego"}, "Unknown frame 'ego'. Choose from: world, robot"), ({"shaped": "no"}, "True or False")],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        envs.make_task("wheelchair", **options)
