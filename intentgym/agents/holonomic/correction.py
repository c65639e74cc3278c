"""How a residual policy changes the machine's force."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from intentgym.core.pytrees import pytree


@pytree
class ForceCorrection:
    """Adds the residual to the baseline's force."""

    @property
    def space(self) -> spaces.Space[Any]:
        return spaces.Box(-1, 1, (2,), np.float32)

    def make_zero_action(self, batch_shape: tuple[int, ...]) -> Array:
        return jnp.zeros((2, *batch_shape), jnp.float32)

    def encode_action(self, action: Array) -> Array:
        return jnp.clip(action, -1, 1)

    def apply_residual(self, action: Array, residual: Array) -> Array:
        return action + residual
