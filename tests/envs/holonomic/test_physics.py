"""The robot among objects, driven by the machine alone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.envs.holonomic import reference
from tests.envs.holonomic.driving import (
    BATCH_SIZE,
    make_constant_policy,
    make_obstacle_options,
    make_random_policy,
    run_batch,
)

UNIT_DIRECTIONS = np.exp(2j * np.pi * np.arange(BATCH_SIZE) / BATCH_SIZE)
BOX = [(-2, -2, 2, -2), (2, -2, 2, 2), (2, 2, -2, 2), (-2, 2, -2, -2)]
OBSTACLE_SETS = {
    "box": {"walls": BOX, "pillars": [(1, 1, 0.3), (-1, 0.5, 0.01)]},
    "at contact": {"walls": [(-5, 0.3, 5, 0.3), (0.3, -5, 0.3, 5)], "pillars": [(-0.5, 0, 0.2)]},
    "exact corridor": {"walls": [(-5, 0.3, 5, 0.3), (-5, -0.3, 5, -0.3), (4, -1, 4, 1), (-4, -1, -4, 1)]},
    "wedge of 30°": {"walls": [(-1, 1.34, 4, 0), (-1, -1.34, 4, 0), (-1, -2, -1, 2)]},
    "wedge of 3°": {"walls": [(-1, 0.42, 15, 0), (-1, -0.42, 15, 0), (-1, -2, -1, 2)]},
    "narrow door": {"walls": [(4, 0.295, 4, 9), (4, -0.295, 4, -9), (-1, 1.5, 4, 0.295), (-1, -1.5, 4, -0.295)]},
    "narrow pillars": {"pillars": [(3, 0.79, 0.5), (3, -0.79, 0.5), (-3, 0.3, 0.01), (-3, -0.3, 0.01)]},
    "collinear": {"walls": [(-9, 1, 0, 1), (0, 1, 9, 1), (-2, 1, 2, 1), (-9, -1, 9, -1), (9, -1, -9, -1)]},
    "crossing": {"walls": [(-3, 2, 3, 0), (-3, 0, 3, 2), (1, -3, 1, 3), (-3, -1, 3, -1.5)], "pillars": [(1, -1, 0.3)]},
}
CHORD_M = 0.2**2 / (8 * 0.3)
"""How far the straight line between two steps' ends can cut into a corner that the robot slid around at 2 m/s."""


def make_transformed_options(obstacles, rotation_deg, start):
    """Return the options for `obstacles`, rotated about the robot and translated to `start`."""

    def transform_point(x, y):
        point = complex(x, y) * np.exp(1j * np.radians(rotation_deg)) + complex(*start)
        return point.real, point.imag

    walls = [(*transform_point(*wall[:2]), *transform_point(*wall[2:])) for wall in obstacles.get("walls", [])]
    return make_obstacle_options(
        walls, [(*transform_point(x, y), radius) for x, y, radius in obstacles.get("pillars", [])], start
    )


def make_collision_policy(rotation_deg):
    """Return a policy that is constant in half of the episodes (some nearly along x), and random in the rest."""
    random_policy, batch_index = make_random_policy(1e30, hold_steps=15), np.arange(BATCH_SIZE)
    fixed = np.where(batch_index % 4, UNIT_DIRECTIONS, np.exp(0.1j * np.linspace(-1, 1, BATCH_SIZE))) * np.exp(
        1j * np.radians(rotation_deg)
    )
    return lambda row: np.where(batch_index % 2, random_policy(row), 1e4 * fixed)


def compute_free_velocity(record):
    return reference.integrate_free_motion(record.true_velocity[:-1], reference.clip_magnitude(30 * record.action[1:]))[
        1
    ]


@pytest.mark.parametrize(("rotation_deg", "start"), [(0, (0, 0)), (37, (180, -180))], ids=["square", "rotated and far"])
@pytest.mark.parametrize("obstacles", OBSTACLE_SETS)
def test_no_action_causes_tunneling_energy_gain_or_nan(obstacles, rotation_deg, start):
    record = run_batch(
        "wall",
        make_collision_policy(rotation_deg),
        150,
        **make_transformed_options(OBSTACLE_SETS[obstacles], rotation_deg, start),
    )
    for field in "position_m", "true_velocity", "velocity", "distance", "direction", "reward":
        assert np.isfinite(getattr(record, field)).all(), field
    assert record.contact.any()
    assert reference.compute_clearance(record.objects, record.position_m).min() > -2e-4
    assert (
        reference.compute_swept_clearance(record.objects, record.position_m[:-1], record.position_m[1:]).min()
        > -CHORD_M
    )
    assert (abs(record.true_velocity[1:]) <= abs(compute_free_velocity(record)) + 1e-5).all()


def test_robot_does_not_tunnel_in_room():
    record = run_batch("room", make_random_policy(1e30, hold_steps=30), 200)
    assert record.contact.sum() > BATCH_SIZE
    assert (
        reference.compute_swept_clearance(record.objects, record.position_m[:-1], record.position_m[1:]).min()
        > -CHORD_M
    )


@pytest.mark.parametrize("obstacles", ["wedge of 30°", "wedge of 3°", "narrow door"])
def test_wedged_robot_rests_and_can_reverse(obstacles):
    sticks = iter([np.exp(0.2j * np.linspace(-1, 1, BATCH_SIZE))] * 150 + [-1] * 15)
    record = run_batch("wall", lambda row: next(sticks), 165, **make_obstacle_options(**OBSTACLE_SETS[obstacles]))
    assert abs(record.true_velocity[130:151]).max() < 0.05
    assert (record.position_m[150] - record.position_m[165]).real.min() > 0.8


@pytest.mark.parametrize("rotation_deg", [0, 37])
@pytest.mark.parametrize(
    "walls", [[(-50, 1, 50, 1)], [(-50, 1, 3, 1), (3, 1, 50, 1)]], ids=["one wall", "two end to end"]
)
def test_contact_is_inelastic_and_frictionless(walls, rotation_deg):
    rotation, stick = np.exp(1j * np.radians(rotation_deg)), np.exp(1j * np.linspace(0.3, 1.2, BATCH_SIZE))
    record = run_batch(
        "wall",
        make_constant_policy(stick * rotation),
        100,
        **make_transformed_options({"walls": walls}, rotation_deg, (0, 0)),
    )
    position, velocity = record.position_m / rotation, record.true_velocity / rotation
    displacement, free = reference.integrate_free_motion(velocity[:-1].real, 30 * stick.real)
    assert_allclose(velocity[1:].real, free, atol=1e-3)
    assert_allclose(np.diff(position.real, axis=0), displacement, atol=1e-3)
    after_impact = np.cumsum(record.contact, 0) > 0
    assert after_impact[-1].all()
    assert_allclose(velocity.imag[after_impact], 0, atol=1e-3)
    assert_allclose(position.imag[after_impact], 0.7, atol=1e-3)


@pytest.mark.parametrize(
    "obstacles", [{"walls": [(4, 0.305, 4, 5)]}, {"pillars": [(4, 0.605, 0.3)]}], ids=["jamb", "pillar"]
)
def test_miss_by_5_mm_is_no_contact(obstacles):
    record = run_batch(
        "wall", make_constant_policy(np.linspace(0.3, 1, BATCH_SIZE)), 100, **make_obstacle_options(**obstacles)
    )
    assert record.position_m[-1].real.min() > 4.5
    assert record.contact.sum() == 0


def test_sustained_push_is_one_contact_and_slow_touch_is_none():
    # A steady stick of s ends at 2 s m/s.
    stick = np.where(np.arange(BATCH_SIZE) % 2, 0.024, np.linspace(0.03, 0.45, BATCH_SIZE))
    record = run_batch("wall", make_constant_policy(1j * stick), 200, **make_obstacle_options([(-5, 0.8, 5, 0.8)]))
    assert_allclose(record.position_m[-1], 0.5j, atol=1e-4)
    assert_array_equal(record.contact.sum(0), stick > 0.025)


def test_contact_counts_above_speed_threshold_at_most_once_per_second():
    record = run_batch(
        "wall",
        make_random_policy(2, hold_steps=3),
        200,
        **make_obstacle_options([(-50, 0.32, 50, 0.32), (-50, -0.32, 50, -0.32)]),
    )
    impact = abs(compute_free_velocity(record) - record.true_velocity[1:])
    last_contact_step, expected = np.full(BATCH_SIZE, -np.inf), []
    for step, is_impact in enumerate(impact > 0.05):
        expected.append(is_impact & (step - last_contact_step >= 10))
        last_contact_step[expected[-1]] = step
    is_reliable = (abs(impact - 0.05) > 1e-6).all(0)
    assert is_reliable.mean() > 0.9
    assert BATCH_SIZE < np.sum(expected) < 0.8 * (impact > 0.05).sum()
    assert_array_equal(record.contact[1:, is_reliable], np.array(expected)[:, is_reliable])
