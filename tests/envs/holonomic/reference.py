"""The task in float64, from its description alone. Points and vectors are complex numbers.

Arrays are `[steps, batch]`, with objects on a further axis.
"""

from typing import NamedTuple

import numpy as np
from scipy.integrate import solve_ivp

STEP_S, MASS_KG, DAMPING_KG_S, MAX_FORCE_N, RADIUS_M = 0.1, 30, 15, 30, 0.3
G, R, P, N = range(4)
UNSENSED = -1


def clip_magnitude(vector, max_length=MAX_FORCE_N):
    return vector * max_length / np.maximum(abs(vector), max_length)


def compute_total_force(arbitration, human, machine):
    return {
        "average": (human + machine) / 2,
        "human": human,
        "machine": machine,
        "subsumption": np.where(machine == 0, human, machine),
    }[arbitration]


def integrate_free_motion(velocity, force):
    """Return the displacement and the next velocity. The ODE is linear, so two solutions give all others."""

    def solve_ode(speed, force_n):
        def compute_derivative(_, state):
            return state[1], (force_n - DAMPING_KG_S * state[1]) / MASS_KG

        return solve_ivp(compute_derivative, (0, STEP_S), (0, speed), rtol=1e-11, atol=1e-13).y[:, -1]

    return [
        coasting * velocity + pushed * force for coasting, pushed in zip(solve_ode(1, 0), solve_ode(0, 1), strict=True)
    ]


def compute_reward(velocity, desired_velocity, human, machine, contact):
    effort = 0.5 * abs(human) ** 2 / 900 + 0.1 * abs(machine) ** 2 / 900
    return -STEP_S * (4 * abs(velocity - desired_velocity) ** 2 + effort + 0.1) - 5 * contact


class ReferenceObjects(NamedTuple):
    """Walls, and pillars whose two ends are their centre."""

    start: np.ndarray
    end: np.ndarray
    radius: np.ndarray


def find_nearest_point(start, end, point):
    span = np.where(start == end, 1e-30, end - start)
    return start + span * np.clip(((point - start) / span).real, 0, 1)


def compute_object_offsets(objects, position):
    """Return the offsets from the robot's centre to the nearest point of each wall, and to each pillar's centre."""
    return find_nearest_point(objects.start, objects.end, position[..., None]) - position[..., None]


def compute_clearance(objects, position):
    return abs(compute_object_offsets(objects, position)) - objects.radius - RADIUS_M


def compute_segment_distance(a, b, c, d):
    def straddles(p, q, r, s):
        return ((r - p) * np.conj(q - p)).imag * ((s - p) * np.conj(q - p)).imag < 0

    ends = [
        abs(find_nearest_point(p, q, point) - point) for p, q, point in [(a, b, c), (a, b, d), (c, d, a), (c, d, b)]
    ]
    return np.where(straddles(a, b, c, d) & straddles(c, d, a, b), 0, np.min(ends, axis=0))


def compute_swept_clearance(objects, start, end):
    return (
        compute_segment_distance(objects.start, objects.end, start[..., None], end[..., None])
        - objects.radius
        - RADIUS_M
    )


def compute_occlusion(objects, position):
    """Return whether each object's nearest point is occluded, and whether that is within rounding of ambiguous."""
    offset = compute_object_offsets(objects, position)
    unit, length = offset / abs(offset), abs(offset) - objects.radius

    def is_occluded(short_m, aside_m):
        start = position[..., None] + 1j * aside_m * unit
        ray = start[..., None], (start + (length - short_m) * unit)[..., None]
        gap = compute_segment_distance(objects.start[:, None], objects.end[:, None], *ray)
        return (gap <= objects.radius[:, None]).any(-1)

    verdicts = [is_occluded(0.002, 1e-4), is_occluded(0.002, -1e-4), is_occluded(0.0005, 0)]
    return verdicts[0], np.any(verdicts, 0) != np.all(verdicts, 0)


def classify_intention(angle_deg, moving):
    conditions = [~moving, angle_deg < 30, (angle_deg >= 60) & (angle_deg <= 120), angle_deg > 150]
    return np.select(conditions, [N, G, P, R], N)


class Legs(NamedTuple):
    heading: np.ndarray
    to_goal: np.ndarray
    """In the leg's frame."""
    moving: np.ndarray
    follows_drop: np.ndarray
    finished: np.ndarray
    is_reliable: np.ndarray
    """The episodes in which rounding could not have ended a leg a step sooner or later."""


def compute_legs(points, pause_s, beyond_m, position):
    """Return the user's leg at each step. The route's arrays are `[legs, batch]`."""
    batch_index = np.arange(position.shape[1])
    leg, leg_start_step, finished, is_reliable, rows = (
        0 * batch_index,
        0 * batch_index,
        batch_index < 0,
        batch_index >= 0,
        [],
    )

    def locate_on_leg(point):
        line = points[leg + 1, batch_index] - points[leg, batch_index]
        return line / abs(line), (points[leg + 1, batch_index] - point) * abs(line) / line, beyond_m[leg, batch_index]

    for step, point in enumerate(position):
        _, to_end, beyond = locate_on_leg(point)
        short_m = np.where(beyond > 0, to_end.real, np.maximum(abs(to_end.real) - 0.15, abs(to_end.imag) - 0.5))
        ends = (short_m <= 0) & (rows[-1][2] if rows else False)
        is_reliable = is_reliable & (abs(short_m) > 1e-5)
        finished = finished | (ends & (leg == len(pause_s) - 1))
        starts_leg = ends & ~finished
        leg, leg_start_step, follows_drop = (
            leg + starts_leg,
            np.where(starts_leg, step, leg_start_step),
            starts_leg & (beyond > 0),
        )
        heading, to_end, beyond = locate_on_leg(point)
        moving = step - leg_start_step >= np.round(pause_s[leg, batch_index] / STEP_S)
        rows.append((heading, to_end + beyond, moving, follows_drop, finished))
    return Legs(*map(np.array, zip(*rows, strict=True)), is_reliable)


def compute_desired_velocity(legs, cruise_m_s, braking_m_s2=0.25):
    along = np.sign(legs.to_goal.real) * np.minimum(cruise_m_s, np.sqrt(2 * braking_m_s2 * abs(legs.to_goal.real)))
    return legs.moving * legs.heading * (along + 1j * np.clip(0.7 * legs.to_goal.imag, -0.3, 0.3))
