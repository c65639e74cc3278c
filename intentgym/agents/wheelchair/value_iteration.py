"""The true cost of reaching a known goal, by value iteration over its distance and bearing."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from intentgym.agents.wheelchair import lookahead
from intentgym.core.pytrees import pytree

_MAX_DISTANCE_M, _DISTANCE_COUNT, _BEARING_COUNT = 8.0, 321, 73
_ITERATION_COUNT = 24
"""The farthest goal takes about 11 presses, so this converges."""


@pytree
class CostToGoTable:
    """The minimum cost (presses plus waste) of reaching a goal, on a grid of 2.5 cm by 2.5°."""

    costs: Array | np.ndarray

    def __call__(self, distance_m: Array, bearing_rad: Array) -> Array:
        clipped_m = jnp.minimum(distance_m, _MAX_DISTANCE_M)
        row, row_fraction = _locate_cell(clipped_m / _MAX_DISTANCE_M, _DISTANCE_COUNT)
        column, column_fraction = _locate_cell(bearing_rad / np.pi, _BEARING_COUNT)

        def get_corner(row_offset: int, column_offset: int) -> Array:
            return jnp.take(self.costs, (row + row_offset) * _BEARING_COUNT + column + column_offset, mode="clip")

        near, far = (
            get_corner(row_offset, 0) * (1 - column_fraction) + get_corner(row_offset, 1) * column_fraction
            for row_offset in (0, 1)
        )
        # Beyond the grid, each metre costs one press.
        return near * (1 - row_fraction) + far * row_fraction + (distance_m - clipped_m)


def _locate_cell(fraction: Array, point_count: int) -> tuple[Array, Array]:
    position = fraction * (point_count - 1)
    index = jnp.clip(position.astype(jnp.int32), 0, point_count - 2)
    return index, position - index


@functools.cache
def compute_cost_to_go_table() -> CostToGoTable:
    """Return the table. It depends only on the chair's motions, not on the goals' positions."""
    distance_m, bearing_rad = np.meshgrid(
        np.linspace(0, _MAX_DISTANCE_M, _DISTANCE_COUNT), np.linspace(0, np.pi, _BEARING_COUNT), indexing="ij"
    )
    ahead_m, left_m = ((distance_m * function(bearing_rad)).ravel().astype(np.float32) for function in (np.cos, np.sin))
    with jax.core.eval_context():
        return CostToGoTable(np.asarray(_run_value_iteration(ahead_m, left_m)))


@jax.jit
def _run_value_iteration(ahead_m: Array, left_m: Array) -> Array:
    def apply_bellman_update(_: int, costs: Array) -> Array:
        return 1 + lookahead.compute_action_costs(CostToGoTable(costs), ahead_m, left_m).min(0)

    return lax.fori_loop(0, _ITERATION_COUNT, apply_bellman_update, jnp.zeros_like(ahead_m))
