"""Converts observations and actions between a task's layout and Gymnasium's.

Gymnasium has the batch axis first and a vector last, so every array's axes are reversed on the way in and out. A belief
`[4, objects, batch]` becomes `[batch, objects, 4]`.
"""

import math
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array
from numpy.typing import NDArray

from intentgym.core.validation import MAX_FLOAT32
from intentgym.envs.protocols import Observation, Task

ObservationLayout = dict[str, slice]
ObservationShapes = tuple[tuple[str, tuple[int, ...]], ...]


def concatenate_spaces(fields: Mapping[str, spaces.Box]) -> tuple[spaces.Space[Any], ObservationLayout]:
    """Return one flat Box for all `fields`, and the slice of each field in it."""
    ends = np.cumsum([space.low.size for space in fields.values()]).tolist()
    layout = {name: slice(start, end) for name, start, end in zip(fields, [0, *ends], ends, strict=False)}
    low = np.concatenate([space.low.T.ravel() for space in fields.values()])
    high = np.concatenate([space.high.T.ravel() for space in fields.values()])
    return spaces.Box(low, high, dtype=low.dtype.type), layout


def get_observation_shapes(task: Task) -> ObservationShapes:
    """Return the name and shape of each observation field, in a hashable form."""
    return tuple((name, space.shape) for name, space in task.observation_spaces.items())


def format_shapes(shapes: ObservationShapes) -> str:
    """Return `shapes` as text, in Gymnasium's axis order."""
    return ", ".join(f"{name} {list(shape[::-1])}" for name, shape in shapes)


def flatten_observation(shapes: ObservationShapes, observation: Observation) -> Array:
    """Concatenate the fields `[*shape, *batch]` of `observation` into one float32 array `[*batch, size]`."""
    fields = [(observation[name].T, len(shape)) for name, shape in shapes]
    rows = [field.reshape(*field.shape[: field.ndim - field_ndim], -1) for field, field_ndim in fields]
    return jnp.concatenate(rows, -1, dtype=jnp.float32)


def unflatten_observation(shapes: ObservationShapes, observation: Any) -> dict[str, Any]:
    """Invert `flatten_observation`, for a NumPy or a JAX array. NumPy fields may be views of `observation`."""
    fields, start = {}, 0
    for name, shape in shapes:
        values = observation[..., start : (start := start + math.prod(shape))]
        fields[name] = values.reshape((*values.shape[:-1], *shape[::-1])).T
    return fields


def make_zero_action(space: spaces.Space[Any]) -> NDArray[Any]:
    """Return zeros with the shape and dtype that `validate_actions` gives for one action."""
    return validate_actions(space, np.zeros(space.shape or (), space.dtype))


def validate_actions(space: spaces.Space[Any], actions: Any, batch_shape: tuple[int, ...] = ()) -> NDArray[Any]:
    """Validate `actions` `[*batch_shape, *space.shape]`, and return them as a task takes them: 32-bit and transposed.

    This runs on the host, because JAX would clamp an index that is out of range, and propagate NaN.
    """
    if isinstance(space, spaces.Discrete):
        return _validate_discrete_actions(space, np.asarray(actions), batch_shape).T
    return _validate_box_actions(space.shape or (), np.asarray(actions), batch_shape).T


def _validate_box_actions(
    action_shape: tuple[int, ...], actions: NDArray[Any], batch_shape: tuple[int, ...]
) -> NDArray[np.float32]:
    """Return `actions` as float32. A value beyond the space's bounds is valid, since the task saturates it."""
    if actions.shape != batch_shape + action_shape or actions.dtype.kind not in "iuf":
        raise ValueError(
            f"Expected {'actions' if batch_shape else 'an action'} of real numbers with shape "
            f"{batch_shape + action_shape}, got {actions.dtype} of shape {actions.shape}."
        )
    if not abs(actions).max() <= MAX_FLOAT32:  # NaN fails the comparison
        batch_index = tuple(np.argwhere(~(abs(actions) <= MAX_FLOAT32))[0][: len(batch_shape)])
        location = f" of environment {batch_index[0]}" if batch_shape else ""
        raise ValueError(
            f"Action {actions[batch_index]}{location} holds NaN or inf. Actions must be finite in float32."
        )
    return actions.astype(np.float32, copy=False)


def _validate_discrete_actions(
    space: spaces.Discrete[Any], actions: NDArray[Any], batch_shape: tuple[int, ...]
) -> NDArray[np.int32]:
    requirement = f"Actions are integers from 0 to {int(space.n) - 1}."
    if actions.shape != batch_shape:
        expected = f"{batch_shape[0]} actions, one for each environment" if batch_shape else "one action"
        raise ValueError(f"Expected {expected}, got shape {actions.shape}. {requirement}")
    if actions.dtype.kind not in "iu":
        raise ValueError(f"Got action {actions.flat[0]!s} of type {actions.dtype}. {requirement}")
    if actions.min() < 0 or actions.max() >= space.n:
        batch_index = int(np.argmax((actions < 0) | (actions >= space.n)))
        location = f" of environment {batch_index}" if batch_shape else ""
        raise ValueError(f"Action {actions.flat[batch_index]}{location} is out of range. {requirement}")
    return actions.astype(np.int32)
