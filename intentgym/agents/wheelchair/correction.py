"""How a residual policy changes the chair's action."""

import itertools
from typing import Any

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from intentgym.core import batch_axes
from intentgym.core.pytrees import pytree
from intentgym.envs.wheelchair import world

_INDEX_OFFSETS = np.array(list(itertools.product((0, -1, 1, -2, 2), (0, -1, 1))), np.int32).T
_GRID_SHAPE = len(world.TURNS_DEG), len(world.ADVANCES_M)


@pytree
class ActionIndexCorrection:
    """Shifts the turn's index by up to 2 and the advance's by up to 1. Residual 0 changes nothing."""

    @property
    def space(self) -> spaces.Space[Any]:
        return spaces.Discrete(_INDEX_OFFSETS.shape[1])

    def make_zero_action(self, batch_shape: tuple[int, ...]) -> Array:
        return jnp.zeros(batch_shape, jnp.int32)

    def encode_action(self, action: Array) -> Array:
        indices = jnp.divmod(action, _GRID_SHAPE[1])
        return jnp.stack([2 * index / (size - 1) - 1 for index, size in zip(indices, _GRID_SHAPE, strict=True)])

    def apply_residual(self, action: Array, residual: Array) -> Array:
        turn, advance = jnp.stack(jnp.divmod(action, _GRID_SHAPE[1])) + batch_axes.gather_from_table(
            _INDEX_OFFSETS, residual
        )
        return jnp.clip(turn, 0, _GRID_SHAPE[0] - 1) * _GRID_SHAPE[1] + jnp.clip(advance, 0, _GRID_SHAPE[1] - 1)
