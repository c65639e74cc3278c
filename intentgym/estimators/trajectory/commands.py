"""Normalisation of steering commands whose unit is unknown, with outlier rejection and a dead zone.

Two statistics estimate the full deflection. The `scale` is the largest sustained magnitude, which an outlier cannot
change. The `peak` is the largest brief magnitude. It is needed for input that consists of short pulses, where the only
sustained value is the joystick's offset at rest.

An idle joystick reads only its offset, which is then also the scale. So while a run's small commands are constant
apart from noise, one counts only where the robot follows it.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from intentgym.core import geometry

_DEAD_ZONE = 0.05
"""As a fraction of the full deflection."""
_MAX_OFFSET, _MIN_DYNAMIC_RANGE = 0.1, 10.0
"""A magnitude below `_MAX_OFFSET` may be the offset of a joystick with range [-1, 1], unless the `scale` is
`_MIN_DYNAMIC_RANGE` times the `noise_floor`."""
_SUSTAINED_S, _MAX_INTERVAL_S = 1.0, 0.2
"""A segment is sustained after `_SUSTAINED_S`. Each interval adds at most `_MAX_INTERVAL_S`, so that the segment has
several samples at any sampling rate."""
_SEGMENT_RATIO = 3.0
"""A segment ends at a command that differs from the segment's mean by this factor."""
_PEAK_SUPPORT_DECAY = 0.1
"""The support lost for each second below the peak. Regular pulses accumulate support, and rare bursts do not."""
_MIN_STEADY_COSINE, _MIN_ALIGNMENT_COSINE = 0.9, 0.7
"""Between a command and its segment's mean, and between a command and the motion."""
_MIN_FOLLOWING_COSINE = 0.995
"""Between a constant command and the motion. It is strict, because an offset may point at a neighbouring goal."""
_MAX_VARIANCE_RATIO, _MAX_DRIFT = 3.0, 0.15
"""The variance of constant commands is at most this multiple of the white noise's, plus that of a drift by this
fraction of their mean."""
_MAX_ROUNDING_SPANS, _MIN_RESPONSE_SPANS = 1e-6, 0.01
_TIMEOUT_S, _COASTING_S = 0.995, 0.4
"""After `_TIMEOUT_S` in the dead zone, the motion replaces the command. The displacement between `_COASTING_S` and the
timeout is then counted too. The timeout is just under 1 s, so that rounding in a sum of intervals cannot delay it."""


class RestStatistics(NamedTuple):
    """Running statistics of the run's commands below `_MAX_OFFSET`, without spikes."""

    sample_count: Array
    mean_ux: Array
    mean_uy: Array
    previous_ux: Array
    previous_uy: Array
    excess_square_sum: Array
    """The sum of squared deviations from the mean, minus `_MAX_VARIANCE_RATIO` times the share of white noise in it.
    That share is half the sum of squared successive differences (von Neumann, 1941)."""


class CommandState(NamedTuple):
    elapsed_s: Array
    """The time since the previous command."""
    previous_magnitude: Array
    """NaN before the first command."""
    peak: Array
    """The largest magnitude that two successive commands reached."""
    peak_support_s: Array
    """The accumulated time of steady commands above half the peak. At `_SUSTAINED_S`, the peak becomes the scale."""
    noise_floor: Array
    """The larger of the run's first two magnitudes, or the smallest one next to an exact zero. 0 until there is one."""
    segment_s: Array
    """The duration of the current segment of similar commands."""
    mean_ux: Array
    mean_uy: Array
    scale: Array
    """The largest sustained magnitude, or 0 before there is one."""
    scale_confirmed: Array
    """1 once the robot has moved along a sustained command, which is therefore no offset."""
    response_spans: Array
    """The total displacement along the commands. It shows that the robot responds before it has departed."""
    idle_s: Array
    """The time since the first of the successive commands in the dead zone."""
    was_active: Array
    """1 if the previous command was outside the dead zone."""
    deferred_dx: Array
    deferred_dy: Array
    """The displacement that counts if the timeout expires."""
    rest: RestStatistics


class NormalizedCommand(NamedTuple):
    ux: Array
    uy: Array
    """As a fraction of the full deflection. Both are 0 in the dead zone, and NaN where the motion counts instead."""
    deferred_dx: Array
    deferred_dy: Array
    """An earlier displacement that counts with this sample's. It is non-zero only when the timeout expires."""


def init_command_state() -> CommandState:
    """Return the state at the start of a run. The timeout has expired, so motion counts until the first command."""
    zeros = CommandState._make([jnp.float32(0)] * len(CommandState._fields))
    rest = RestStatistics._make([jnp.float32(0)] * len(RestStatistics._fields))
    return zeros._replace(previous_magnitude=jnp.float32(jnp.nan), idle_s=jnp.float32(_TIMEOUT_S), rest=rest)


def normalize_command(
    state: CommandState, ux: Array, uy: Array, dt: Array, dx: Array, dy: Array, has_departed: Array
) -> tuple[CommandState, NormalizedCommand]:
    """Process the command (`ux`, `uy`), NaN if missing, of an interval `dt` in which the robot moved (`dx`, `dy`)."""
    state, zero = state._replace(elapsed_s=state.elapsed_s + dt), jnp.zeros_like(dt)
    return lax.cond(
        jnp.isnan(ux + uy),
        lambda: (state, NormalizedCommand(ux + uy, ux + uy, zero, zero)),
        lambda: _process_command(state, ux, uy, dx, dy, has_departed),
    )


def _process_command(
    state: CommandState, ux: Array, uy: Array, dx: Array, dy: Array, has_departed: Array
) -> tuple[CommandState, NormalizedCommand]:
    magnitude, distance = geometry.hypot(ux, uy), geometry.hypot(dx, dy)
    progress = (ux * dx + uy * dy) / jnp.maximum(magnitude, 1e-30)
    responsive, moving = has_departed | (state.response_spans > _MIN_RESPONSE_SPANS), distance > _MAX_ROUNDING_SPANS
    aligned = responsive & moving & (progress > _MIN_ALIGNMENT_COSINE * distance)
    updated = _update_segment(_update_extrema(state, ux, uy, magnitude), ux, uy, magnitude, aligned)

    # A command far below the peak is either an offset after a pulse, or a real command after a burst of outliers.
    # An offset is small, or does not explain the motion.
    explains_motion = aligned | (moving & (updated.scale > 0))
    may_be_offset = (updated.scale_confirmed == 0) & ((magnitude < _MAX_OFFSET) | (responsive & ~explains_motion))
    full_deflection = jnp.where(may_be_offset, updated.peak, updated.scale)
    # The scale is a mean, so the true full deflection can exceed it.
    dead_zone = _DEAD_ZONE * jnp.maximum(full_deflection, jnp.minimum(updated.peak, 2 * updated.scale))
    accepts_small_commands = jnp.where(
        has_departed,
        (updated.scale > 0) | (updated.peak_support_s > _MAX_INTERVAL_S),  # zero-mean noise has neither
        updated.scale > _MIN_DYNAMIC_RANGE * updated.noise_floor,
    )
    rest = _update_rest_statistics(state.rest, ux, uy, magnitude, updated.peak)
    followed = moving & (progress > _MIN_FOLLOWING_COSINE * distance)
    is_offset = has_departed & (magnitude < _MAX_OFFSET) & _is_constant(rest) & ~followed
    active = ~is_offset & (magnitude > jnp.maximum(dead_zone, jnp.where(accepts_small_commands, 0, _MAX_OFFSET)))

    idle_s = jnp.where(active | (state.was_active > 0), 0, jnp.minimum(state.idle_s + state.elapsed_s, _TIMEOUT_S))
    # If the offset is the only input so far, there is no command to coast from, so the timeout does not apply.
    motion_counts = (idle_s >= _TIMEOUT_S) | (is_offset & (magnitude > dead_zone) & (updated.peak < _MAX_OFFSET))
    deferring = (idle_s > _COASTING_S) & ~motion_counts
    updated = updated._replace(
        elapsed_s=jnp.zeros_like(idle_s),
        response_spans=state.response_spans + progress,
        idle_s=idle_s,
        was_active=active.astype(jnp.float32),
        deferred_dx=deferring * (state.deferred_dx + dx),
        deferred_dy=deferring * (state.deferred_dy + dy),
        rest=rest,
    )
    gain = jnp.where(active, 1 / jnp.maximum(full_deflection, magnitude), jnp.where(motion_counts, jnp.nan, 0))
    return updated, NormalizedCommand(
        ux * gain, uy * gain, motion_counts * state.deferred_dx, motion_counts * state.deferred_dy
    )


def _update_rest_statistics(
    rest: RestStatistics, ux: Array, uy: Array, magnitude: Array, peak: Array
) -> RestStatistics:
    """Add the command by Welford's algorithm, unless it reaches `_MAX_OFFSET` or is a spike far above `peak`."""
    included = (magnitude < _MAX_OFFSET) & (magnitude <= _SEGMENT_RATIO * peak)
    ux, uy = jnp.where(included, ux, rest.previous_ux), jnp.where(included, uy, rest.previous_uy)
    weight = included / (rest.sample_count + 1)
    deviation_x, deviation_y = ux - rest.mean_ux, uy - rest.mean_uy
    square = rest.sample_count * weight * (deviation_x**2 + deviation_y**2)
    noise_square = (rest.sample_count > 0) * ((ux - rest.previous_ux) ** 2 + (uy - rest.previous_uy) ** 2) / 2
    return RestStatistics(
        sample_count=rest.sample_count + included,
        mean_ux=rest.mean_ux + weight * deviation_x,
        mean_uy=rest.mean_uy + weight * deviation_y,
        previous_ux=ux,
        previous_uy=uy,
        excess_square_sum=rest.excess_square_sum + square - _MAX_VARIANCE_RATIO * noise_square,
    )


def _is_constant(rest: RestStatistics) -> Array:
    """Return whether white noise and a small drift explain all the variation of the commands in `rest`."""
    return rest.excess_square_sum <= rest.sample_count * _MAX_DRIFT**2 * (rest.mean_ux**2 + rest.mean_uy**2)


def _update_extrema(state: CommandState, ux: Array, uy: Array, magnitude: Array) -> CommandState:
    """Update the peak and the noise floor from the last two commands, and promote a sustained peak to the scale."""
    lower, upper = jnp.minimum(magnitude, state.previous_magnitude), jnp.maximum(magnitude, state.previous_magnitude)
    is_floor = (upper > 0) & ((state.noise_floor == 0) | ((lower == 0) & (upper < state.noise_floor)))
    peak, interval_s = jnp.fmax(state.peak, lower), jnp.minimum(state.elapsed_s, _MAX_INTERVAL_S)
    mean_magnitude = geometry.hypot(state.mean_ux, state.mean_uy)
    steady = ux * state.mean_ux + uy * state.mean_uy > _MIN_STEADY_COSINE * magnitude * mean_magnitude
    gained_s = jnp.where(steady & (2 * lower > peak), interval_s, -_PEAK_SUPPORT_DECAY * interval_s)
    support_s = jnp.clip((peak < 2 * state.peak) * state.peak_support_s + gained_s, 0, _SUSTAINED_S)
    sustained = support_s >= _SUSTAINED_S
    return state._replace(
        previous_magnitude=magnitude,
        peak=peak,
        peak_support_s=~sustained * support_s,
        scale=jnp.maximum(state.scale, sustained * peak),
        noise_floor=jnp.where(is_floor, upper, state.noise_floor),
    )


def _update_segment(state: CommandState, ux: Array, uy: Array, magnitude: Array, aligned: Array) -> CommandState:
    """Extend or restart the segment. A sustained segment updates the scale, and then restarts too."""
    mean_magnitude = geometry.hypot(state.mean_ux, state.mean_uy)
    projection = ux * state.mean_ux + uy * state.mean_uy
    similar = (_SEGMENT_RATIO * projection > mean_magnitude**2) & (magnitude < _SEGMENT_RATIO * mean_magnitude)
    interval_s = jnp.minimum(state.elapsed_s, _MAX_INTERVAL_S)
    segment_s = similar * (state.segment_s + interval_s)
    sustained = segment_s >= _SUSTAINED_S
    extends, weight = similar & ~sustained, interval_s / (segment_s + interval_s + 1e-9)
    confirms = sustained & aligned & (mean_magnitude > _DEAD_ZONE * state.peak)
    return state._replace(
        segment_s=extends * segment_s,
        mean_ux=jnp.where(extends, state.mean_ux + weight * (ux - state.mean_ux), ux),
        mean_uy=jnp.where(extends, state.mean_uy + weight * (uy - state.mean_uy), uy),
        scale=jnp.maximum(state.scale, sustained * mean_magnitude),
        scale_confirmed=jnp.maximum(state.scale_confirmed, confirms),
    )
