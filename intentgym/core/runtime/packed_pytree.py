"""A pytree as one buffer of 32-bit elements.

Each array that crosses into or out of a compiled call costs about as much as a small step's arithmetic.
Large arrays cost more to copy than to pass, so they may stay unpacked.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from intentgym.core.pytrees import pytree, static

_STORAGE_DTYPES: dict[str, Any] = {"f": np.float32, "u": np.uint32}


class LeafSlot(NamedTuple):
    """The position and type of one leaf in the buffer."""

    start: int
    stop: int
    shape: tuple[int, ...]
    dtype: np.dtype
    storage_dtype: np.dtype
    """The 32-bit type in which it is stored."""
    key_impl: Any
    """The PRNG implementation if the leaf is a random key, whose data is then stored."""


class BufferLayout:
    """The structure and slots of a `PackedPytree`. It is compared on every call, so it is hashed only once."""

    def __init__(self, structure: jax.tree_util.PyTreeDef, slots: tuple[LeafSlot | None, ...]) -> None:
        self.structure, self.slots, self._hash = structure, slots, hash((structure, slots))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, BufferLayout) and (self.structure, self.slots) == (other.structure, other.slots)
        )

    def __reduce__(self) -> tuple[object, ...]:
        return BufferLayout, (self.structure, self.slots)


_intern_layout = functools.lru_cache(maxsize=256)(BufferLayout)
"""Equal layouts share one object, so that they compare by identity."""


@pytree
class PackedPytree:
    buffer: Array
    layout: BufferLayout = static()
    unpacked_leaves: tuple[Array, ...] = ()
    """The leaves that have no slot."""

    def unpack(self) -> Any:
        """Return the original tree, inside compiled code."""

        def unpack_leaf(slot: LeafSlot) -> Array:
            elements = self.buffer[slot.start : slot.stop].reshape(slot.shape)
            data = lax.bitcast_convert_type(elements, slot.storage_dtype).astype(slot.dtype)
            return data if slot.key_impl is None else jax.random.wrap_key_data(data, impl=slot.key_impl)

        unpacked = iter(self.unpacked_leaves)
        return jax.tree.unflatten(
            self.layout.structure, [unpack_leaf(slot) if slot else next(unpacked) for slot in self.layout.slots]
        )

    def to_host(self) -> Any:
        """Return the tree as NumPy arrays that are writable and share no memory."""
        return concatenate_on_host([self])


def concatenate_on_host(trees: Sequence[PackedPytree], axis: int = 0) -> Any:
    """Concatenate trees of one structure along `axis` into NumPy arrays, with a single copy."""

    def view_leaves(tree: PackedPytree) -> list[Any]:
        elements, unpacked = np.asarray(tree.buffer), map(np.asarray, tree.unpacked_leaves)
        slots = tree.layout.slots
        return [np.ndarray(s.shape, s.storage_dtype, elements, 4 * s.start) if s else next(unpacked) for s in slots]

    layout = trees[0].layout
    concatenated = [
        arrays[0].astype((slot or arrays[0]).dtype)
        if len(trees) == 1
        else np.concatenate(arrays, axis, dtype=(slot or arrays[0]).dtype, casting="unsafe")
        for slot, *arrays in zip(layout.slots, *map(view_leaves, trees), strict=True)
    ]
    return jax.tree.unflatten(layout.structure, concatenated)


def pack_pytree(tree: Any, max_leaf_size: float = math.inf) -> PackedPytree:
    """Pack `tree`. A leaf with several axes and more than `max_leaf_size` elements stays unpacked."""
    leaves, structure = jax.tree.flatten(tree)
    arrays, unpacked, start = [], [], 0
    slots: list[LeafSlot | None] = []
    for leaf in map(jnp.asarray, leaves):
        key_impl = jax.random.key_impl(leaf) if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key) else None
        if key_impl is None and leaf.ndim > 1 and leaf.size > max_leaf_size:
            slots.append(None)
            unpacked.append(leaf)
            continue
        data = leaf if key_impl is None else jax.random.key_data(leaf)
        storage_dtype = np.dtype(_STORAGE_DTYPES.get(data.dtype.kind, np.int32))
        arrays.append(lax.bitcast_convert_type(data.astype(storage_dtype), jnp.int32).ravel())
        slots.append(
            LeafSlot(start, start := start + math.prod(data.shape), data.shape, data.dtype, storage_dtype, key_impl)
        )
    return PackedPytree(jnp.concatenate(arrays), _intern_layout(structure, tuple(slots)), tuple(unpacked))
