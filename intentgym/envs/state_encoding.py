"""Stores a plug-in's state as plain arrays with fixed dtypes, which the adapters can pack, copy and index."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from intentgym.core.pytrees import pytree, static


@pytree
class _KeyData:
    """Typed random keys as plain integers, with the key's data on the first axis."""

    data: Array
    implementation: str = static()


def convert_to_32_bits(value: ArrayLike) -> Array:
    """Return `value` with a strong dtype of at most 32 bits, so that all steps agree under any JAX setting."""
    array = jnp.asarray(value)
    return array.astype(f"{array.dtype.kind}4" if array.dtype.itemsize > 4 else array.dtype)


def encode_state(state: Any, owner: str) -> Any:
    """Return `state` with typed keys as integers and other leaves as arrays. Errors name it as `owner`'s."""

    def encode_leaf(path: tuple[Any, ...], leaf: Any) -> Array | _KeyData:
        if isinstance(leaf, Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return _KeyData(jnp.moveaxis(jax.random.key_data(leaf), -1, 0), str(jax.random.key_impl(leaf)))
        if not isinstance(leaf, ArrayLike):
            raise ValueError(
                f"The {owner}'s state must be a pytree of numbers and keys, "
                f"but state{jax.tree_util.keystr(path)} is {leaf!r}."
            )
        return convert_to_32_bits(leaf)

    return jax.tree.map_with_path(encode_leaf, state)


def decode_state(encoded_state: Any) -> Any:
    """Invert `encode_state`. The leaves may have trailing batch axes."""

    def decode_leaf(leaf: Array | _KeyData) -> Array:
        if isinstance(leaf, _KeyData):
            return jax.random.wrap_key_data(jnp.moveaxis(leaf.data, 0, -1), impl=leaf.implementation)
        return leaf

    return jax.tree.map(decode_leaf, encoded_state, is_leaf=lambda node: isinstance(node, _KeyData))


def validate_same_types(name: str, initial: Any, updated: Any, method_names: tuple[str, str]) -> None:
    """Raise a ValueError unless the pytrees `initial` and `updated`, from the two methods, have the same types."""

    def describe_leaves(tree: Any) -> dict[str, str]:
        return {
            name + jax.tree_util.keystr(path): f"{leaf.dtype}{list(leaf.shape)}"
            for path, leaf in jax.tree.leaves_with_path(tree)
        }

    first_method, second_method = method_names
    requirement = f"{first_method} and {second_method} must return the same fields, dtypes and shapes"
    expected, actual = describe_leaves(initial), describe_leaves(updated)
    for path in expected | actual:
        if expected.get(path) != actual.get(path):
            raise ValueError(
                f"{requirement}, but {path} is {expected.get(path, 'missing')} after {first_method} "
                f"and {actual.get(path, 'missing')} after {second_method}."
            )
    initial_structure: object = jax.tree.structure(initial)
    if initial_structure != jax.tree.structure(updated):
        raise ValueError(
            f"{requirement}, but {name} is {initial_structure} after {first_method} "
            f"and {jax.tree.structure(updated)} after {second_method}."
        )
