"""Batches as trailing axes.

Tasks, estimators and agents are written for one episode, with vectors on the first axis: a belief is
`[n]` and a position is `[2]`. The same code takes any trailing axes as a batch: `[n, *batch]`.
XLA then vectorises across episodes, which on a CPU is two to three times as fast as `jax.vmap`, whose
batch axis ends up first. `jax.vmap` still works on everything.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from intentgym.core.runtime.fusion import prevent_fusion

_MAX_UNROLLED_SLICES = 16
"""Up to this many slices are combined elementwise, without a reduction."""


def append_batch_axes(value: ArrayLike, batch_reference: ArrayLike) -> Array:
    """Reshape `value` to `value.shape + (1,) * batch_reference.ndim`, so that it broadcasts over the batch axes."""
    return jnp.reshape(value, jnp.shape(value) + (1,) * jnp.ndim(batch_reference))


def select_per_batch[Tree](condition: Array, if_true: Tree, if_false: Tree) -> Tree:
    """Take each batch element from `if_true` where `condition` holds, and otherwise from `if_false`."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def compute_if_needed[Tree](condition: Array, compute: Callable[[], Tree], placeholder: Tree) -> Tree:
    """Return `compute()`, which is valid where `condition` holds. A false scalar skips it and returns `placeholder`."""
    if condition.ndim:
        return compute()
    return lax.cond(condition, lambda: select_per_batch(condition, compute(), placeholder), lambda: placeholder)


def gather_per_batch(values: Array, index: Array) -> Array:
    """Return `values[index]` in each batch element, for `values` `[n, *batch]` and `index` `[*batch]`."""
    return jnp.take_along_axis(values, index[None], axis=0, mode="clip")[0]


def gather_from_table(table: ArrayLike, index: Array) -> Array:
    """Return `table[..., index]`, for an unbatched `table` and `index` `[*batch]`."""
    return jnp.take(table, index, axis=-1, mode="clip")


def reduce_first_axis(combine: Callable[[Array, Array], Array], values: Array) -> Array:
    """Reduce the first axis with the ufunc `combine`. A short axis needs no XLA reduction: see `sum_first_axis`."""
    values = _shorten_first_axis(combine, values)
    if len(values) <= _MAX_UNROLLED_SLICES:
        return prevent_fusion(functools.reduce(combine, values))
    return combine.reduce(values, 0)  # type: ignore[attr-defined]


def sum_first_axis(values: Array) -> Array:
    """Return the sum over the first axis.

    Without batch axes it adds halves, because XLA allocates three buffers on every call for each reduction in a
    program. In a single environment's step those cost more than all the arithmetic.
    """
    if values.ndim > 1:
        return reduce_first_axis(jnp.add, values)
    values = _shorten_first_axis(jnp.add, values)
    remainder: Array | int = 0
    while len(values) > 1:
        half, odd = divmod(len(values), 2)
        values, remainder = values[:half] + values[half : 2 * half], remainder + values[-1] if odd else remainder
    return values[0] + remainder


def _shorten_first_axis(combine: Callable[[Array, Array], Array], values: Array) -> Array:
    """Shorten the first axis without changing its reduction. Slices combine as vectors, unlike a long reduction."""
    while len(values) > 2 * _MAX_UNROLLED_SLICES:
        size = _MAX_UNROLLED_SLICES * -(-len(values) // _MAX_UNROLLED_SLICES**2)
        *full_blocks, remainder = jnp.split(values, np.arange(size, len(values) + 1, size))
        values = prevent_fusion(functools.reduce(combine, full_blocks))
        values = jnp.concatenate([values, remainder]) if len(remainder) else values
    return values


def broadcast_to_batch[Tree](tree: Tree, batch_shape: tuple[int, ...]) -> Tree:
    """Broadcast each leaf of an unbatched `tree` to `leaf.shape + batch_shape`."""
    return jax.tree.map(
        lambda x: jnp.broadcast_to(append_batch_axes(x, np.broadcast_to(0, batch_shape)), jnp.shape(x) + batch_shape),
        tree,
    )


def supports_batch_axes(component: object) -> bool:
    """Return whether `component` declares that it accepts batch axes. Otherwise it is written for one episode."""
    return getattr(component, "supports_batch_axes", False)


def vectorize_over_batch(function: Callable[..., Any], n_axes: int) -> Callable[..., Any]:
    """Map a function that is written for one episode over `n_axes` trailing batch axes."""
    for _ in range(n_axes):
        function = jax.vmap(function, in_axes=-1, out_axes=-1)
    return function


def vectorize_if_unbatched(component: object, function: Callable[..., Any], n_axes: int) -> Callable[..., Any]:
    """Apply `vectorize_over_batch` to a function of `component`, unless `component` accepts batch axes."""
    return function if supports_batch_axes(component) else vectorize_over_batch(function, n_axes)


def keep_first_true(mask: Array) -> Array:
    """Return `mask` `[n, *batch]` with only the first True along the first axis."""
    index = append_batch_axes(jnp.arange(len(mask), dtype=jnp.int32), mask[0])
    return index == reduce_first_axis(jnp.minimum, jnp.where(mask, index, len(mask)))


def find_smallest_masks(values: Array, count: int) -> list[Array]:
    """Return one-hot masks of the `count` smallest values along the first axis. A sort rules out a single kernel."""
    masks = []
    for _ in range(count):
        masks.append(keep_first_true(values == reduce_first_axis(jnp.minimum, values)))
        values = jnp.where(masks[-1], jnp.inf, values)
    return masks


def argmin_first_axis(values: Array) -> Array:
    """Return the first index of the minimum on the first axis. Two reductions vectorise, and `jnp.argmin` does not."""
    index = append_batch_axes(jnp.arange(len(values), dtype=jnp.int32), values[0])
    return jnp.where(values == values.min(0), index, len(values) - 1).min(0)
