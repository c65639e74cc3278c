"""The dynamics, the route, the reward and the sensors, against the reference."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from intentgym import envs
from intentgym.envs.adapters import flattening
from tests.envs import playing
from tests.envs.holonomic import reference
from tests.envs.holonomic.driving import (
    BATCH_SIZE,
    PASSIVE_POLICY,
    compute_record_legs,
    correct_velocity_error,
    make_constant_policy,
    make_obstacle_options,
    make_random_policy,
    run_batch,
)
from tests.envs.holonomic.reference import UNSENSED, G, N, P, R

SCENES = pytest.mark.parametrize("name", ["wall", "room"])


@functools.cache
def run_unassisted(name):
    return run_batch(name, PASSIVE_POLICY, 1000)


def get_running_mask(record):
    """Return a mask of the rows after the first whose step was taken before termination."""
    return ~record.terminated[:-1]


def compute_returns(record):
    return record.reward.sum(0) - 20 * ~record.terminated[-1]


@pytest.mark.parametrize("arbitration", ["average", "human", "machine", "subsumption"])
def test_free_motion_solves_ode_under_arbitrated_force(arbitration):
    record = run_batch("wall", make_random_policy(2, idle_fraction=0.3), 40, arbitration=arbitration)
    assert reference.compute_clearance(record.objects, record.position_m).min() > 0.3
    machine = reference.clip_magnitude(30 * record.action[1:])
    force = reference.compute_total_force(arbitration, record.human_force_n[1:], machine)
    displacement, velocity = reference.integrate_free_motion(record.true_velocity[:-1], force)
    assert_allclose(record.true_velocity[1:], velocity, atol=1e-6)
    assert_allclose(np.diff(record.position_m, axis=0), displacement, atol=2e-6)
    assert_allclose(30 * record.machine_stick[1:], machine * (arbitration != "human"), atol=1e-4)


@pytest.mark.parametrize("size", [1.5, 1e6, 3e38])
def test_long_action_saturates_and_keeps_direction(size):
    direction = np.exp(2j * np.pi * np.arange(BATCH_SIZE) / BATCH_SIZE)
    assert_allclose(run_batch("wall", make_constant_policy(size * direction), 1).machine_stick[1], direction, atol=1e-6)


@SCENES
def test_leg_completion_and_desired_velocity_match_reference(name):
    record = run_unassisted(name)
    legs = compute_record_legs(record)
    assert legs.is_reliable.mean() > 0.9
    assert record.terminated[-1].mean() > 0.5
    assert_array_equal(record.terminated[:, legs.is_reliable], legs.finished[:, legs.is_reliable])
    # The square root magnifies rounding errors near the goal.
    is_compared = legs.is_reliable & (abs(legs.to_goal.real) > 1e-3)
    expected = reference.compute_desired_velocity(legs, record.traits.cruise_m_s)
    assert_allclose(record.wanted_velocity[is_compared], expected[is_compared], atol=1e-4)


@SCENES
def test_reward_matches_reference(name):
    record = run_batch(name, make_random_policy(1.5), 300)
    is_running, machine = get_running_mask(record), reference.clip_magnitude(30 * record.action[1:])
    parts = record.true_velocity[1:], record.wanted_velocity[:-1], record.human_force_n[1:], machine, record.contact[1:]
    assert record.contact.sum() > 20
    assert_allclose(record.reward[1:], is_running * reference.compute_reward(*parts), atol=1e-5)
    assert_allclose(record.velocity_error_m_s[1:], is_running * abs(parts[0] - parts[1]), atol=1e-5)


def test_wall_route_has_intentions_n_g_p_r():
    record = run_batch("wall", correct_velocity_error, 700, user="ideal")
    assert_allclose(record.route.points[:, 0], [0, 5.2j, 5 + 5.2j, 5.2j, 0], atol=1e-6)
    assert_allclose(reference.compute_object_offsets(record.objects, record.position_m[0]), 6j)
    assert record.sensed.all()
    assert record.terminated[-1].all()
    for intent in record.intent[..., 0].T:
        changes = np.flatnonzero(np.diff(intent)) + 1
        assert (changes[0], intent[0], *intent[changes]) == (20, N, G, P, R)

    # Facing the wall, the user's right is east, and there the paper has Vy < 0.
    relative_velocity = record.true_velocity / record.direction[..., 0]
    along = (record.intent[..., 0] == P) & (abs(record.true_velocity.real) > 0.1)
    assert_array_equal(relative_velocity.imag[along] < 0, record.true_velocity.real[along] > 0)


def test_true_intention_follows_angle_between_leg_and_object():
    record = run_unassisted("room")
    legs, sensed = compute_record_legs(record), record.sensed > 0
    angle_deg = abs(
        np.angle(
            reference.compute_object_offsets(record.objects, record.position_m) / legs.heading[..., None], deg=True
        )
    )
    expected = np.where(sensed, reference.classify_intention(angle_deg, legs.moving[..., None]), UNSENSED)
    is_compared = legs.is_reliable[:, None] & (abs(angle_deg[..., None] - [30, 60, 120, 150]).min(-1) > 0.01)
    assert_array_equal(record.intent[is_compared], expected[is_compared])
    assert set(np.unique(expected[is_compared])) == {UNSENSED, G, R, P, N}

    changed = (np.diff(record.intent, axis=0) != 0) & sensed[1:] & sensed[:-1]
    assert_array_equal(record.intent_changed[1:], changed)
    sudden = changed & legs.follows_drop[1:, :, None]
    assert sudden.sum() > 100
    assert_array_equal(record.sudden_change[1:, legs.is_reliable], sudden[:, legs.is_reliable])


def test_visible_objects_in_range_are_sensed_correctly():
    record, rows = run_unassisted("room"), slice(0, 400, 16)
    objects, position, sensed = record.objects, record.position_m[rows], record.sensed[rows] > 0
    clearance, offset = (
        reference.compute_clearance(objects, position),
        reference.compute_object_offsets(objects, position),
    )
    is_occluded, is_ambiguous = reference.compute_occlusion(objects, position)
    is_reliable, near = ~is_ambiguous & (abs(clearance - 2.5) > 1e-4), clearance <= 2.5
    assert is_reliable[near].mean() > 0.98
    assert (is_occluded & near).sum() > 30
    assert_array_equal(sensed[is_reliable], (near & ~is_occluded)[is_reliable])
    assert_allclose(record.direction[rows], sensed * offset / abs(offset), atol=1e-5)
    assert_array_equal(record.distance[rows][~sensed], 2.5)
    from_ends = np.minimum(*(abs(position[..., None] + offset - end) for end in objects[:2]))
    is_unambiguous = (from_ends < 1e-9) | (from_ends > 1e-4)
    assert_array_equal(record.flat[rows][is_unambiguous], (sensed & (from_ends > 1e-4))[is_unambiguous])


@pytest.mark.parametrize(
    ("obstacles", "sensed"),
    [
        ({"walls": [(-1, 2, 1, 2), (-0.1, 1, 0.1, 1)]}, [0, 1]),
        ({"walls": [(-1, 2, 1, 2), (0.1, 1, 1, 1)]}, [1, 1]),
        ({"walls": [(-1, 2, 1, 2)], "pillars": [(0.15, 1, 0.2)]}, [0, 1]),
        ({"walls": [(-1, 2, 1, 2)], "pillars": [(0.25, 1, 0.2)]}, [1, 1]),
        ({"walls": [(-1, 1, 1, 1)], "pillars": [(0, 2, 0.2)]}, [1, 0]),
        ({"walls": [(1, 1, 3, 1), (1, 1, 1, 3)]}, [1, 1]),
        ({"walls": [(-1, 2.79, 1, 2.79), (-1, -2.81, 1, -2.81)]}, [1, 0]),
    ],
    ids=["behind a wall", "past a wall", "behind a pillar", "past a pillar", "hidden pillar", "corner", "range"],
)
def test_occlusion_and_range_hide_objects(obstacles, sensed):
    assert (
        run_batch("wall", PASSIVE_POLICY, 0, **make_obstacle_options(**obstacles)).sensed[0, 0, :2].tolist() == sensed
    )


@pytest.mark.parametrize(
    ("options", "sds"), [({}, (0.01, 0.02)), ({"velocity_noise_m_s": 0.05, "distance_noise_m": 0.1}, (0.05, 0.1))]
)
def test_sensor_noise_is_white_and_of_the_stated_size(options, sds):
    record = run_batch("wall", PASSIVE_POLICY, 50, **options)
    error = record.velocity - record.true_velocity
    distance_error_m = (record.distance - reference.compute_clearance(record.objects, record.position_m))[..., 0]
    noise = np.array([error.real / sds[0], error.imag / sds[0], distance_error_m / sds[1]])
    with_lagged = np.concatenate([noise[:, 1:], noise[:, :-1]]).reshape(6, -1)
    assert_allclose(with_lagged @ with_lagged.T / with_lagged.shape[1], np.eye(6), atol=0.05)


def test_human_force_is_observed_only_if_revealed():
    # The user cannot move this robot, so only a leak could tell these two apart.
    ideal, tremor = (
        run_batch("wall", make_random_policy(), 30, arbitration="machine", user=user) for user in ("ideal", "tremor")
    )
    assert abs(ideal.human_force_n - tremor.human_force_n).mean() > 5
    for field in envs.make_task("wall", None).observation_spaces:
        assert_array_equal(getattr(ideal, field), getattr(tremor, field))
    assert not hasattr(tremor, "human_stick")

    revealed = run_batch("wall", make_random_policy(), 30, reveal_human=True)
    assert_allclose(30 * revealed.human_stick[:-1], revealed.human_force_n[1:], atol=1e-4)


@SCENES
def test_observations_stay_in_space_under_maximum_noise_and_force(name):
    options = {"velocity_noise_m_s": 1, "distance_noise_m": 1, "user": "tremor"}
    record = run_batch(name, make_random_policy(1e3, hold_steps=50), 200, **options)
    for field, space in envs.make_task(name, None, **options).observation_spaces.items():
        values = getattr(record, field)
        assert space.low.min() <= min(values.real.min(), values.imag.min()), field
        assert space.high.max() >= max(values.real.max(), values.imag.max()), field


def test_flat_observation_groups_values_by_object():
    env, task = playing.make_env("room"), envs.make_task("room")
    observation, info = env.reset(seed=0)
    fields = playing.reset_task(task, playing.derive_episode_key(0))[1].observation
    assert info["intent"].shape == (11,)
    for field, width in ("direction", 2), ("belief", 4):
        assert_allclose(observation[env.unwrapped.layout[field]].reshape(11, width), fields[field].T, atol=1e-5)
    assert_allclose(
        flattening.unflatten_observation(flattening.get_observation_shapes(task), observation)["direction"],
        fields["direction"],
        atol=1e-5,
    )


def test_route_objects_and_traits_are_independent_of_agent():
    passive, randomized = run_unassisted("room"), run_batch("room", make_random_policy(), 300)
    for part in "objects", "traits":
        assert_array_equal(getattr(passive, part), getattr(randomized, part))
    # Under random actions, the desired velocity still follows the route of the passive run.
    legs = reference.compute_legs(**vars(passive.route), position=randomized.position_m)
    is_compared = legs.is_reliable & (abs(legs.to_goal.real) > 1e-3)
    expected = reference.compute_desired_velocity(legs, passive.traits.cruise_m_s)
    assert len(np.unique(legs.heading[:, 0:32])) > 40
    assert_allclose(randomized.wanted_velocity[is_compared], expected[is_compared], atol=1e-4)


@SCENES
@pytest.mark.parametrize(
    "policy", [lambda row: -20 * row.velocity, make_constant_policy(1j)], ids=["freezes", "ignores the user"]
)
def test_obstructive_machine_scores_below_passive(name, policy):
    assert compute_returns(run_batch(name, policy, 1000)).mean() < compute_returns(run_unassisted(name)).mean() - 10


def test_released_stick_gives_no_force_and_robot_coasts():
    record, holding = run_batch("wall", PASSIVE_POLICY, 250, let_go_s=4), run_unassisted("wall")
    assert_array_equal(record.position_m[:41], holding.position_m[:41])
    assert abs(record.human_force_n[40]).mean() > 5
    assert not record.human_force_n[41:].any()
    assert not record.wanted_velocity[40:].any()
    assert (record.intent[40:] == N).all()
    assert_allclose(record.position_m[-1] - record.position_m[40], 30 / 15 * record.true_velocity[40], atol=1e-3)
