"""Simulated joystick users. Tahboub names their deficits: poor braking, delay and fluctuating commands."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from intentgym.core import batch_axes, geometry, prng, validation
from intentgym.core.pytrees import pytree, set_frozen_fields
from intentgym.envs import stateful_user
from intentgym.envs.holonomic.routes import NOMINAL_BRAKING_M_S2
from intentgym.envs.protocols import User
from intentgym.envs.stateful_user import StatefulUser
from intentgym.estimators.holonomic.robot_model import MAX_FORCE_N, STEP_S

MAX_DELAY_S = 1.0
NORMAL_SAMPLE_COUNT, UNIFORM_SAMPLE_COUNT = 3, 1
"""The number of random samples that `step_user` takes."""
_NOISE_TIME_CONSTANTS_S = 0.5, 0.5, 2.0
"""Of the noise on the force's x, on its y, and on its direction."""
_MIN_LAPSE_S, _MAX_LAPSE_S = 0.5, 1.5

type TraitRange = Any
"""A number or a pair (low, high). The constructor converts it to a float32 array `[2]`."""


class JoystickTraits(NamedTuple):
    """The traits `[*batch]` sampled for one episode. The fields are those of `JoystickUser`."""

    cruise_m_s: Array
    braking_m_s2: Array
    feedforward_kg_s: Array
    feedback_kg_s: Array
    delay_s: Array
    force_noise_n: Array
    aim_noise_deg: Array
    lapses_per_s: Array


_TRAIT_LIMITS = (0.05, 2), (0.01, 10), (0, 100), (0, 200), (0, MAX_DELAY_S), (0, 30), (0, 90), (0, 1)


@pytree
class JoystickUser:
    """Each trait is a number, or a range (low, high) that is sampled in each episode. The defaults are `typical`."""

    cruise_m_s: TraitRange = (0.4, 0.8)
    braking_m_s2: TraitRange = (0.4, 1.0)
    """The deceleration that the user plans with. The desired velocity uses 0.25, so a larger value brakes late."""
    feedforward_kg_s: TraitRange = (15, 30)
    feedback_kg_s: TraitRange = (25, 45)
    """The user's force is `feedforward * aim + feedback * (aim - velocity)`."""
    delay_s: TraitRange = (0.2, 0.4)
    force_noise_n: TraitRange = 6.0
    aim_noise_deg: TraitRange = 15.0
    lapses_per_s: TraitRange = 0.05
    """During a lapse the stick is released or frozen."""

    def __post_init__(self) -> None:
        for name, limits in zip(JoystickTraits._fields, _TRAIT_LIMITS, strict=True):
            set_frozen_fields(self, **{name: validation.validate_interval(name, getattr(self, name), *limits)})

    def sample_traits(self, key_data: Array) -> JoystickTraits:
        """Sample each trait uniformly from its range, for the episodes with `key_data` `[2, *batch]`."""
        uniforms = prng.sample_uniforms(key_data, prng.RandomStream.USER_TRAITS, 0, len(JoystickTraits._fields))
        ranges = (getattr(self, name) for name in JoystickTraits._fields)
        return JoystickTraits(*(low + (high - low) * u for (low, high), u in zip(ranges, uniforms, strict=True)))

    def meant_n(self, traits: JoystickTraits, aim: Array, velocity: Array) -> Array:
        """Return the intended force `[2]`, before delay, noise and lapses. An override is written for one episode."""
        return traits.feedforward_kg_s * aim + traits.feedback_kg_s * (aim - velocity)


class JoystickUserState(NamedTuple):
    force_n: Array
    """The force on the stick for the next step."""
    intended_history_n: Array
    """`[steps, 2, *batch]`: the intended forces of the last steps, newest first."""
    noise: Array
    """Ornstein-Uhlenbeck noise of unit variance, on the force's x and y and on its direction."""
    remaining_lapse_steps: Array
    is_released: Array
    """Whether the current lapse releases the stick. Otherwise it freezes it."""


def init_user_state(batch_shape: tuple[int, ...]) -> JoystickUserState:
    force_n, zero_steps = jnp.zeros((2, *batch_shape), jnp.float32), jnp.zeros(batch_shape, jnp.int32)
    history_n = jnp.zeros((round(MAX_DELAY_S / STEP_S), *force_n.shape), jnp.float32)
    noise = jnp.zeros((NORMAL_SAMPLE_COUNT, *batch_shape), jnp.float32)
    return JoystickUserState(force_n, history_n, noise, zero_steps, zero_steps > 0)


def step_user(
    user: JoystickUser,
    traits: JoystickTraits,
    state: JoystickUserState,
    aim: Array,
    velocity: Array,
    normals: Array,
    uniform: Array,
) -> JoystickUserState:
    """Return the next state of a user whose target velocity is `aim` `[2, *batch]`."""
    is_overridden = type(user).meant_n is not JoystickUser.meant_n
    compute_intended_n = batch_axes.vectorize_over_batch(user.meant_n, uniform.ndim if is_overridden else 0)
    intended_n = compute_intended_n(traits, aim, velocity)
    if jnp.shape(intended_n) != aim.shape:
        raise ValueError(f"A user's force must have shape (2,), got {jnp.shape(intended_n)[: -uniform.ndim or None]}.")
    history_n = jnp.concatenate([intended_n[None], state.intended_history_n])
    delay_steps = jnp.round(traits.delay_s / STEP_S).astype(jnp.int32)
    delayed_n = jnp.stack([batch_axes.gather_per_batch(history_n[:, axis], delay_steps) for axis in range(2)])

    elapsed = (STEP_S / time_constant_s for time_constant_s in _NOISE_TIME_CONSTANTS_S)
    noise = jnp.stack(list(map(prng.step_ornstein_uhlenbeck, state.noise, normals, elapsed)))
    angle_rad = traits.aim_noise_deg * (math.pi / 180) * noise[2]
    rotated_n = jnp.cos(angle_rad) * delayed_n + jnp.sin(angle_rad) * geometry.rotate_left_90(delayed_n)
    force_n = geometry.clip_norm(rotated_n + traits.force_noise_n * noise[:2], MAX_FORCE_N)

    lapse_steps, is_released = _step_lapse(state, traits.lapses_per_s * STEP_S, uniform)
    force_n = jnp.where(lapse_steps > 0, jnp.where(is_released, 0, state.force_n), force_n)
    return JoystickUserState(force_n, history_n[:-1], noise, lapse_steps, is_released)


def _step_lapse(state: JoystickUserState, probability: Array, uniform: Array) -> tuple[Array, Array]:
    """Return the next `remaining_lapse_steps` and `is_released`."""
    starts_lapse = (state.remaining_lapse_steps <= 1) & (uniform < probability)
    # Given that it is below `probability`, the sample is uniform again, and selects the lapse's kind and duration.
    selector = 2 * uniform / jnp.maximum(probability, 1e-9)
    duration_s = _MIN_LAPSE_S + (_MAX_LAPSE_S - _MIN_LAPSE_S) * (selector - jnp.floor(selector))
    duration_steps = jnp.round(duration_s / STEP_S).astype(jnp.int32)
    lapse_steps = jnp.where(starts_lapse, duration_steps, jnp.maximum(state.remaining_lapse_steps - 1, 0))
    return lapse_steps, jnp.where(starts_lapse, selector < 1, state.is_released)


BENCHMARK_USERS = {
    "ideal": JoystickUser(
        braking_m_s2=NOMINAL_BRAKING_M_S2, delay_s=0, force_noise_n=0, aim_noise_deg=0, lapses_per_s=0
    ),
    "typical": JoystickUser(),
    "tremor": JoystickUser(force_noise_n=12, aim_noise_deg=30),
    "slow": JoystickUser(delay_s=(0.5, 0.7)),
}
USERS = BENCHMARK_USERS | {
    "population": JoystickUser(
        braking_m_s2=(0.25, 1), delay_s=(0, 0.75), force_noise_n=(0, 13), aim_noise_deg=(0, 32), lapses_per_s=(0, 0.08)
    ),
}


def resolve_user(user: str | JoystickUser | User[Any]) -> JoystickUser | StatefulUser:
    """Return the option `user` in the form that the task runs."""
    if stateful_user.is_stateful_user(user):
        vectorized_user = stateful_user.vectorize_user(user)  # type: ignore[arg-type]
        _make_trait_source(vectorized_user)  # validates cruise_m_s
        return vectorized_user
    return user if isinstance(user, JoystickUser) else validation.validate_choice("user", user, USERS)


def sample_traits(user: JoystickUser | StatefulUser, key_data: Array) -> JoystickTraits:
    """Sample the traits of `user`, for the episodes with `key_data` `[2, *batch]`."""
    return (_make_trait_source(user) if isinstance(user, StatefulUser) else user).sample_traits(key_data)


def _make_trait_source(user: StatefulUser) -> JoystickUser:
    """Return `typical`, with the optional attribute `cruise_m_s` of a `User`. No other trait affects a `User`."""
    return JoystickUser(cruise_m_s=getattr(user.source, "cruise_m_s", USERS["typical"].cruise_m_s))
