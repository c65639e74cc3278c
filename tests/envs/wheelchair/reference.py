"""The wheelchair task in float64 NumPy, from its description. It shares no code with the package."""

import itertools

import numpy as np

TURNS_DEG = np.array([-90, -45, -30, -15, -7.5, 0, 7.5, 15, 30, 45, 90])
ADVANCES_M = np.array([0, 0.25, 0.5, 1])
MOTIONS = list(itertools.product(TURNS_DEG, ADVANCES_M))
REACH_M = 0.35
LEFT, FORWARD, RIGHT = range(3)
USERS = {"ideal": {}, "noisy": {"slip": 0.15}, "laggy": {"lag": 0.25}, "thrifty": {"thrift": 1}, "weak": {"weak": 0.3}}


def make_goals(n=24, radius_m=3.0):
    """Return the goals as complex numbers."""
    return radius_m * np.exp(2j * np.pi * np.arange(n) / n)


def get_position(pose):
    return pose[..., 0].astype(float) + 1j * pose[..., 1]


def compute_bearing_deg(pose, goal):
    """Return the goal's bearing, positive to the left. A goal exactly under the wheelchair counts as ahead."""
    offset = (goal - get_position(pose)) / (pose[..., 2] + 1j * pose[..., 3])
    return np.where(abs(offset) < 1e-9, 0, np.angle(offset, deg=True))


def simulate_motions(motions, legs, goals_m):
    """Return the result of each of `motions` (turn, advance) on the itinerary `legs` (goal, abandon fraction)."""
    position, start, heading_deg, leg, rows = 0j, 0j, 0.0, 0, []
    for turn_deg, advance_m in motions:
        goal, abandon_fraction = goals_m[legs[leg][0]], legs[leg][1]
        heading_deg += turn_deg
        direction = np.exp(1j * np.radians(heading_deg))
        before_m, position = abs(goal - position), position + advance_m * direction
        wasted_m = advance_m - (before_m - abs(goal - position))
        arrived = abs(goal - position) <= REACH_M
        abandoned = not arrived and abs(goal - position) <= abandon_fraction * abs(goal - start)
        terminated = arrived and leg == len(legs) - 1
        changed = (arrived or abandoned) and not terminated
        if changed:
            leg, start = leg + 1, position
        rows.append(
            {
                "pose": [position.real, position.imag, direction.real, direction.imag],
                "reward": -1 - 4 * wasted_m,
                "wasted_m": wasted_m,
                "driven_m": advance_m,
                "arrived": arrived,
                "sudden_change": abandoned,
                "intent_changed": changed,
                "intent": legs[leg][0],
                "terminated": terminated,
            }
        )
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def _compute_sector_membership(angle_deg, low, high):
    """Return the membership of an angle in a sector whose edges are logistic, with a scale of 3°."""
    turns = [angle_deg + wrap for wrap in (-360, 0, 360)]
    return sum(1 / (1 + np.exp((low - turn) / 3)) - 1 / (1 + np.exp((high - turn) / 3)) for turn in turns)


def compute_press_probabilities(angle_deg, previous=-1, slip=0.003, lag=0, thrift=0, weak=0):
    """Return the button probabilities `[..., 3]` for a goal at `angle_deg`. `previous` is -1 at the first press."""
    cone = 12 + thrift * np.select([previous == FORWARD, previous >= 0], [22 - 12, 7 - 12])
    behind = _compute_sector_membership(angle_deg, 170, 190) / 2
    intended = (
        _compute_sector_membership(angle_deg, cone, 170) + behind,
        _compute_sector_membership(angle_deg, -cone, cone),
        _compute_sector_membership(angle_deg, -170, -cone) + behind,
    )
    lag = lag * (previous >= 0)
    left, forward, right = (
        (1 - lag) * ((1 - slip) * probability + slip / 3) + lag * (previous == button)
        for button, probability in enumerate(intended)
    )
    lost_left, lost_right = left * np.maximum(weak, 0), right * np.maximum(-weak, 0)
    return np.stack([left - lost_left, forward + lost_left + lost_right, right - lost_right], axis=-1)


def apply_floor(values, alpha):
    """Apply the paper's Algorithm 2."""
    low = np.zeros(len(values), bool)
    while True:
        result = np.where(low, alpha, values * (1 - alpha * low.sum()) / values[~low].sum())
        if not (result < alpha).any():
            return result
        low |= result < alpha


def compute_distance_bits(p, q):
    return np.sum(p * np.log2(p / q) + q * np.log2(q / p))


def compute_threshold_bits(n, alpha):
    """Return the minimum distance across a split of the goals, or the midpoint of its bounds if it is outside them."""
    splits = [(np.arange(n) < h) * 1.0 for h in range(1, n)]
    min_distance = min(
        compute_distance_bits(apply_floor(split, alpha), apply_floor(1 - split, alpha)) for split in splits
    )
    certain_belief = apply_floor(splits[0], alpha)
    lower, upper = (
        compute_distance_bits(certain_belief, np.full(n, 1 / n)),
        compute_distance_bits(certain_belief, certain_belief[::-1]),
    )
    return min_distance if lower < min_distance < upper else (lower + upper) / 2


def compute_beliefs(estimator, poses, presses, goals_m, ties):
    """Return the belief and the paper's alarm after each press, under the model of the ideal user.

    `ties` gives the alarm wherever the distance equals the threshold up to rounding, as it can with three goals.
    """
    n = len(goals_m)
    alpha, belief, history, alarms = 0.01 / n, np.full(n, 1 / n), [], []
    threshold = compute_threshold_bits(n, alpha)
    for pose, press, tie in zip(poses, presses, ties, strict=True):
        likelihood = compute_press_probabilities(compute_bearing_deg(pose, goals_m))[:, press]
        if estimator == "switching":
            belief = 0.98 * belief + 0.02 / n
        excess = compute_distance_bits(belief, apply_floor(likelihood, alpha)) - threshold
        alarm = estimator == "kld" and (tie if abs(excess) < 1e-4 else excess > 0)
        belief = likelihood if alarm else belief * likelihood
        belief = apply_floor(belief, alpha if estimator in ("floor", "kld") else 0)
        history.append(belief)
        alarms.append(alarm)
    return np.array(history), np.array(alarms)
