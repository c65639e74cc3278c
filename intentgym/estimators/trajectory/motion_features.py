"""Extracts the motion and the command from steering samples, without jitter, outliers or a joystick's offset."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from intentgym.core import batch_axes, geometry
from intentgym.estimators.trajectory import commands
from intentgym.estimators.trajectory.commands import CommandState, NormalizedCommand
from intentgym.estimators.trajectory.samples import FrameChange, TrajectorySample

_DEAD_BAND_SPANS, _DEAD_BAND_PER_NOISE = 0.004, 3.0
"""The radius of the position dead band: a constant in spans, and a multiple of the noise's deviation."""
_NOISE_WINDOW_SAMPLES = 200
_JUMP_SPANS, _JUMP_SPANS_PER_S2 = 0.02, 10.0
"""In spans: how far a sample may exceed the distance at the last speed, as a constant and by acceleration."""
_DEPARTURE_SPANS = 0.05
"""The distance from a run's start, in spans, at which the robot has departed. Jitter is smaller."""


class FeatureState(NamedTuple):
    position_count: Array
    """The number of samples with a position."""
    elapsed_s: Array
    """The time since the last such sample."""
    x: Array
    y: Array
    step_x: Array
    step_y: Array
    speed: Array
    is_rejected: Array
    """1 if the last position was a jump, and was rejected as an outlier."""
    start_x: Array
    start_y: Array
    has_departed: Array
    """1 once the robot has left the run's first position."""
    jitter: Array
    """The mean of minus the product of successive steps. White noise of variance v on each axis adds 2v to it."""
    anchor_x: Array
    anchor_y: Array
    pending_ux: Array
    pending_uy: Array
    """The latest command since the last position, or NaN. It applies to the next position that has no command."""
    command: CommandState


class MotionFeatures(NamedTuple):
    """The displacement of the filtered position, the anchor, from (`x`, `y`), and the command."""

    is_run_start: Array
    dt: Array
    has_departed: Array
    x: Array
    y: Array
    dx: Array
    dy: Array
    command: NormalizedCommand


def init_feature_state() -> FeatureState:
    zeros, nan = FeatureState._make([jnp.float32(0)] * len(FeatureState._fields)), jnp.float32(jnp.nan)
    return zeros._replace(pending_ux=nan, pending_uy=nan, command=commands.init_command_state())


def change_frame(state: FeatureState, change: FrameChange) -> FeatureState:
    """Convert the lengths in `state` to the new frame. A `change.scale` of 0 restarts the motion history."""
    scale, command = change.scale, state.command
    x, y = change.transform(state.x, state.y)
    start_x, start_y = change.transform(state.start_x, state.start_y)
    anchor_x, anchor_y = change.transform(state.anchor_x, state.anchor_y)
    return state._replace(
        position_count=state.position_count * (scale > 0),
        has_departed=state.has_departed * (scale > 0),
        x=x,
        y=y,
        start_x=start_x,
        start_y=start_y,
        anchor_x=anchor_x,
        anchor_y=anchor_y,
        step_x=state.step_x * scale,
        step_y=state.step_y * scale,
        speed=state.speed * scale,
        jitter=state.jitter * scale**2,
        command=command._replace(deferred_dx=command.deferred_dx * scale, deferred_dy=command.deferred_dy * scale),
    )


def extract_features(state: FeatureState, sample: TrajectorySample) -> tuple[FeatureState, MotionFeatures]:
    """Move the anchor only by the position's distance beyond a dead band, so that jitter adds no path length."""
    state = batch_axes.select_per_batch(sample.is_run_start > 0, init_feature_state(), state)
    has_position, elapsed_s = ~jnp.isnan(sample.x + sample.y), state.elapsed_s + sample.dt
    step_x, step_y = sample.x - state.x, sample.y - state.y
    step_length = geometry.hypot(step_x, step_y)
    expected_step = 3 * (_compute_dead_band(state.jitter) + state.speed * elapsed_s)
    is_jump = (state.position_count > 0) & (
        step_length > expected_step + _JUMP_SPANS + _JUMP_SPANS_PER_S2 * elapsed_s**2
    )
    # A jump is an outlier unless the next sample confirms it. If so, a run's single first sample was the outlier.
    is_rejected = is_jump & (state.is_rejected == 0)
    is_accepted, has_history = has_position & ~is_rejected, state.position_count > is_jump
    step_x, step_y, speed = (
        has_history * step_x,
        has_history * step_y,
        has_history * step_length / jnp.maximum(elapsed_s, 1e-3),
    )

    count = jnp.minimum(state.position_count + 1, _NOISE_WINDOW_SAMPLES)
    # A reversal may be real motion or an outlier, so its contribution is limited to a few dead bands.
    max_reversal = 4 * (jnp.maximum(state.jitter, 0) + (4 * _DEAD_BAND_SPANS) ** 2)
    reversal = jnp.clip(-step_x * state.step_x - step_y * state.step_y, -max_reversal, max_reversal)
    jitter = state.jitter + (reversal - state.jitter) / count
    dead_band = _compute_dead_band(jitter)
    x, y = jnp.where(has_history, state.anchor_x, sample.x), jnp.where(has_history, state.anchor_y, sample.y)
    excess_fraction = 1 - dead_band / jnp.maximum(geometry.hypot(sample.x - x, sample.y - y), dead_band)
    dx, dy = excess_fraction * (sample.x - x), excess_fraction * (sample.y - y)
    start_x, start_y = jnp.where(has_history, state.start_x, x), jnp.where(has_history, state.start_y, y)
    has_departed = jnp.maximum(
        state.has_departed, (x + dx - start_x) ** 2 + (y + dy - start_y) ** 2 > _DEPARTURE_SPANS**2
    )

    is_command_missing = jnp.isnan(sample.ux + sample.uy)
    ux, uy = (
        jnp.where(is_command_missing, state.pending_ux, sample.ux),
        jnp.where(is_command_missing, state.pending_uy, sample.uy),
    )
    dt = has_history * elapsed_s
    command_state, command = commands.normalize_command(state.command, ux, uy, dt, dx, dy, has_departed > 0)

    zero, nan = jnp.zeros_like(x), jnp.full_like(x, jnp.nan)
    motion = sample.x, sample.y, step_x, step_y, speed
    accepted_state = FeatureState(
        count, zero, *motion, zero, start_x, start_y, has_departed, jitter, x + dx, y + dy, nan, nan, command_state
    )
    is_rejected = jnp.maximum(state.is_rejected, is_rejected)
    skipped_state = state._replace(elapsed_s=elapsed_s, is_rejected=is_rejected, pending_ux=ux, pending_uy=uy)
    features = jax.tree.map(lambda value: jnp.where(is_accepted, value, 0), (dt, has_departed, x, y, dx, dy, command))
    return batch_axes.select_per_batch(is_accepted, accepted_state, skipped_state), MotionFeatures(
        sample.is_run_start, *features
    )


def _compute_dead_band(jitter: Array) -> Array:
    return _DEAD_BAND_SPANS + _DEAD_BAND_PER_NOISE * jnp.sqrt(jnp.maximum(jitter, 0) / 2)
