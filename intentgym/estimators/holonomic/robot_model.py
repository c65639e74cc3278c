"""The machine's model of the robot (Tahboub, section 6). Vectors have shape `[2, *batch]`."""

import math
from collections.abc import Mapping
from enum import IntEnum

import jax.numpy as jnp
from jax import Array

from intentgym.core import validation

MASS_KG, DAMPING_KG_S, MAX_FORCE_N = 30.0, 15.0, 30.0
STEP_S = 0.1
TIME_CONSTANT_S = MASS_KG / DAMPING_KG_S
VELOCITY_DECAY = math.exp(-STEP_S / TIME_CONSTANT_S)
"""The factor by which the velocity decays in one step without force."""
VELOCITY_NOISE_M_S = 0.01
MAX_INTERVAL_S = 10.0

HUMAN_SHARES = {"average": (0.5, 0.5), "human": (1.0, 1.0), "machine": (0.0, 0.0), "subsumption": (0.0, 1.0)}
"""The weight of the human's force under each named arbitration: with a nonzero machine force, and with none."""
OBSERVED_ARBITRATION = "observed"
"""Describes to a `MotionSampler` a custom linear blend, whose terms the observation holds."""
UNKNOWN_ARBITRATION = "unknown"
"""Describes to a `MotionSampler` a custom rule under which the human's force cannot be recovered."""


class Intention(IntEnum):
    G = 0
    """Go to the object."""
    R = 1
    """Move away from it."""
    P = 2
    """Move parallel to it."""
    N = 3
    """Do nothing regarding it."""


def classify_intention(cosine: Array, is_moving: Array) -> Array:
    """Return the `Intention` (int32) of a motion, from the cosine of its angle to the object.

    G is under 30°, P from 60° to 120° and R over 150°. Any other angle, or rest, is N.
    """
    radial = jnp.where(cosine > 0, Intention.G, Intention.R)
    label = jnp.where(abs(cosine) > math.sqrt(0.75), radial, jnp.where(abs(cosine) <= 0.5, Intention.P, Intention.N))
    return jnp.where(is_moving, label, Intention.N).astype(jnp.int32)


def get_human_shares(arbitration: str) -> tuple[float, float]:
    """Return the entry of `HUMAN_SHARES`, or raise `ValueError` for an unknown name."""
    return validation.validate_choice("arbitration", arbitration, HUMAN_SHARES)


def validate_sampler_arbitration(arbitration: str) -> None:
    """Raise `ValueError` unless `compute_blend_terms` supports `arbitration`."""
    if arbitration not in (OBSERVED_ARBITRATION, UNKNOWN_ARBITRATION):
        get_human_shares(arbitration)


def compute_human_share(arbitration: str, machine_stick: Array) -> Array:
    """Return the weight `[*batch]` of the human's force under a named arbitration. The machine's is its complement."""
    active_share, idle_share = get_human_shares(arbitration)
    is_active = (machine_stick[0] != 0) | (machine_stick[1] != 0)
    return jnp.where(is_active, active_share, idle_share).astype(jnp.float32)


def compute_blend_terms(arbitration: str, observation: Mapping[str, Array]) -> tuple[Array, Array]:
    """Return `share` and `contribution_n`, such that the last step's force was `share * human_n + contribution_n`.

    Both are NaN under `UNKNOWN_ARBITRATION`, so that no estimator can use a wrong value.
    """
    if arbitration == OBSERVED_ARBITRATION:
        return observation["human_share"][0], MAX_FORCE_N * observation["machine_contribution"]
    stick = observation["machine_stick"]
    if arbitration == UNKNOWN_ARBITRATION:
        share = jnp.full_like(stick[0], jnp.nan)
    else:
        share = compute_human_share(arbitration, stick)
    return share, (1 - share) * MAX_FORCE_N * stick


def compute_total_force_n(previous_velocity: Array, velocity: Array, decay: float | Array = VELOCITY_DECAY) -> Array:
    """Return the constant force that changes `previous_velocity` to `velocity` in an interval with this `decay`."""
    return DAMPING_KG_S * (velocity - decay * previous_velocity) / (1 - decay)


def compute_human_force_n(previous_velocity: Array, velocity: Array, machine_stick: Array) -> Array:
    """Return the human's force in one step, under `arbitration="average"`."""
    return 2 * compute_total_force_n(previous_velocity, velocity) - MAX_FORCE_N * machine_stick


def count_interval_steps(interval_s: float) -> int:
    """Return the number of steps in `interval_s`, which must be a multiple of `STEP_S`."""
    step_count = float(validation.validate_number("interval_s", interval_s, STEP_S / 2, MAX_INTERVAL_S)) / STEP_S
    if abs(step_count - round(step_count)) > 1e-3:
        raise ValueError(f"interval_s must be a whole number of steps of {STEP_S} s, got {interval_s!r}.")
    return round(step_count)
