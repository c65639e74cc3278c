"""Tahboub's network (figure 9), as data. The paper gives Table I and equation 4. The other tables are ours."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from intentgym.estimators.bayesian_network.network import Network, Node
from intentgym.estimators.holonomic import robot_model, user_models

Table = NDArray[np.float64]

PAPER_LEVELS = 5
# fmt: off
TABLE_I = np.array([
    # Vx: --                 -                   0                    +                   ++                   DVx
    [[30, 70, 0, 0, 0], [50, 50, 0, 0, 0], [70, 30, 0, 0, 0], [90, 10, 0, 0, 0], [100, 0, 0, 0, 0]],  # --
    [[0, 20, 80, 0, 0], [20, 80, 0, 0, 0], [50, 50, 0, 0, 0], [70, 30, 0, 0, 0], [90, 10, 0, 0, 0]],  # -
    [[0, 0, 0, 80, 20], [0, 0, 50, 50, 0], [0, 0, 100, 0, 0], [0, 50, 50, 0, 0], [20, 80, 0, 0, 0]],  # 0
    [[0, 0, 0, 10, 90], [0, 0, 0, 30, 70], [0, 0, 0, 50, 50], [0, 0, 0, 80, 20], [0, 0, 80, 20, 0]],  # +
    [[0, 0, 0, 0, 100], [0, 0, 0, 10, 90], [0, 0, 0, 30, 70], [0, 0, 0, 50, 50], [0, 0, 0, 70, 30]],  # ++
]) / 100
"""The probability of each level of the human's force, given the desired velocity and the velocity."""
# fmt: on
_TABLE_I_SLIP = 0.05
"""Table I's zeros would make real episodes impossible, so this share of forces is uniformly random."""
_PHYSICS_SLIP = 0.001
_VELOCITY_SD_M_S, _DISTANCE_SD_M = 0.02, 0.05


class LevelEdges(NamedTuple):
    """The bounds of the levels. Values beyond the outermost count in the outer levels."""

    velocity: Table
    force: Table
    distance: Table


def compute_level_edges(levels: int) -> LevelEdges:
    paper_edges = [-1.2, -0.6, -0.25, 0.25, 0.6, 1.2], [-30, -18, -6, 6, 18, 30], [0, 0.5, 1, 2, 4, 8]
    positions = np.arange(levels + 1) * PAPER_LEVELS / levels
    return LevelEdges(*(np.interp(positions, np.arange(PAPER_LEVELS + 1), bounds) for bounds in paper_edges))


def build_network(interval_s: float, levels: int, arbitration: str) -> Network:
    bounds, decay = compute_level_edges(levels), math.exp(-interval_s / robot_model.TIME_CONSTANT_S)
    velocity, force, distance = bounds
    toward, across, human = (
        _build_paper_user_tables() if levels == PAPER_LEVELS else _build_gaussian_user_tables(bounds)
    )
    stay, uniform = user_models.compute_stay_probability(interval_s), np.full(levels, 1 / levels)
    total = _build_total_force_table(force, arbitration)
    velocity_table = _build_sum_table(
        force * (1 - decay) / robot_model.DAMPING_KG_S, velocity * decay, _VELOCITY_SD_M_S, velocity
    )
    velocity_table = _mix_with_uniform(velocity_table, _PHYSICS_SLIP)
    distance_table = _mix_with_uniform(
        _build_sum_table(-interval_s * velocity, distance, _DISTANCE_SD_M, distance), _PHYSICS_SLIP
    )
    return Network(
        [
            Node("MFx", (), uniform, observed=True),
            Node("MFy", (), uniform, observed=True),
            Node("I", ("I'",), np.where(np.eye(4), stay, (1 - stay) / 3)),
            Node("DD", ("I", "D'"), _build_desired_distance_table(levels)),
            Node("DVx", ("I", "DD"), toward),
            Node("DVy", ("I",), across),
            Node("HFx", ("DVx", "Vx'"), human),
            Node("HFy", ("DVy", "Vy'"), human),
            Node("TFx", ("HFx", "MFx"), total),
            Node("TFy", ("HFy", "MFy"), total),
            Node("Vx", ("TFx", "Vx'"), velocity_table, observed=True),
            Node("Vy", ("TFy", "Vy'"), velocity_table, observed=True),
            Node("D", ("Vx", "D'"), distance_table, observed=True),
        ]
    )


def _build_desired_distance_table(levels: int) -> Table:
    """Return the table of DD. G desires distance 0, R a greater one, P the current one, and N any."""
    identity, further = np.eye(levels), np.minimum(np.arange(levels) + 1, levels - 1)
    return np.stack(np.broadcast_arrays(identity[0], (identity[further] + identity[-1]) / 2, identity, 1 / levels))


def _build_paper_user_tables() -> tuple[Table, Table, Table]:
    """Return the tables of DVx, DVy and HF."""
    go = [0, 0, 0.1, 0.7, 0.2]  # its 0.7 is equation 4
    still, unrelated = [0, 0.05, 0.9, 0.05, 0], [0.14, 0.14, 0.44, 0.14, 0.14]
    toward = np.array([[go] * 5, [go[::-1]] * 4 + [[0.4, 0.55, 0.05, 0, 0]], [still] * 5, [unrelated] * 5])
    across = np.array([still, still, [0.125, 0.35, 0.05, 0.35, 0.125], unrelated])
    return toward, across, _mix_with_uniform(TABLE_I, _TABLE_I_SLIP)


def _build_gaussian_user_tables(bounds: LevelEdges) -> tuple[Table, Table, Table]:
    """Return those tables for any other number of levels, from the Gaussians of `user_models.ForceModel`."""

    def discretize_normal(mean: float, sd: float) -> Table:
        return _compute_level_probabilities(lambda edges: ndtr((edges - mean) / sd), bounds.velocity)

    go, still = (
        discretize_normal(user_models.CRUISE_M_S, user_models.ALONG_SD_M_S),
        discretize_normal(0, user_models.ACROSS_SD_M_S),
    )
    unrelated = (discretize_normal(0, user_models.REST_SD_M_S) + discretize_normal(0, user_models.UNRELATED_SD_M_S)) / 2
    toward = np.repeat(np.array([go, go[::-1], still, unrelated])[:, None], len(go), axis=1)
    gain = user_models.FEEDFORWARD_KG_S + user_models.FEEDBACK_KG_S
    human = _build_sum_table(
        gain * bounds.velocity, -user_models.FEEDBACK_KG_S * bounds.velocity, user_models.FORCE_SD_N, bounds.force
    )
    return toward, np.array([still, still, (go + go[::-1]) / 2, unrelated]), _mix_with_uniform(human, _TABLE_I_SLIP)


def _build_total_force_table(force: Table, arbitration: str) -> Table:
    """Return the table of TF, which models the arbitration."""

    def build_mixture(share: float) -> Table:
        if 0 < share < 1:
            return _build_sum_table(share * force, (1 - share) * force, 1e-9, force)
        identity = np.eye(len(force) - 1)
        return share * identity[:, None] + (1 - share) * identity[None]

    pushing, idle = map(build_mixture, robot_model.get_human_shares(arbitration))
    zero = np.searchsorted(force, 0) - 1
    pushing[:, zero] = idle[:, zero]
    return pushing


def _build_sum_table(first: Table, second: Table, sd: float, bounds: Table) -> Table:
    """Return the table for the sum of Gaussian noise and two values, each uniform within one of its levels."""

    def compute_cdf(edges: Table) -> Table:
        # The normal distribution function, integrated over both uniform values.
        z = (edges - first[:, None, None] - second[:, None]) / sd
        twice_integrated = sd**2 * ((z**2 + 1) * ndtr(z) + z * np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)) / 2
        areas = np.outer(np.diff(first), np.diff(second))[..., None]
        return np.diff(np.diff(twice_integrated, axis=0), axis=1) / areas

    return _compute_level_probabilities(compute_cdf, bounds)


def _compute_level_probabilities(compute_cdf: Callable[[Table], Any], bounds: Table) -> Table:
    """Return the probability of each level, from the cumulative distribution function."""
    return np.diff(compute_cdf(bounds[1:-1]), prepend=0, append=1).round(10).clip(0)


def _mix_with_uniform(table: Table, slip: float) -> Table:
    return (1 - slip) * table + slip / table.shape[-1]
