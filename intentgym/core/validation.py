"""Validation on the host. Compiled code cannot raise: it clamps bad indices and propagates NaN."""

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

MAX_FLOAT32 = float(np.finfo(np.float32).max)


def is_traced(*trees: object) -> bool:
    """Return whether any value is being traced by JAX, and so cannot be checked."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def validate_choice[Value](kind: str, name: object, options: Mapping[str, Value]) -> Value:
    """Return `options[name]`. `kind` is what the error message calls it."""
    if not isinstance(name, str) or name not in options:
        raise ValueError(f"Unknown {kind} {name!r}. Choose from: {', '.join(options)}.")
    return options[name]


def validate_integer(name: str, value: object, low: int, high: float = math.inf) -> int:
    """Return `value` as an int within `[low, high]`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high:,}"
        raise ValueError(f"{name} must be an integer {bounds}, got {value!r}.")
    return int(value)


def validate_bool(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def validate_numbers(name: str, values: Any, low: float, high: float) -> Any:
    """Return `values` as float32 within `[low, high]`. Traced values pass unchecked."""
    if is_traced(values):
        return jnp.asarray(values)
    array = np.asarray(values)
    if array.dtype.kind not in "iuf" or not np.all((low <= array) & (array <= high)):
        raise ValueError(f"{name} must be between {low:g} and {high:g}, got {values!r}.")
    return array.astype(np.float32)


def validate_number(name: str, value: Any, low: float, high: float) -> Any:
    """Return `value` as one float32 within `[low, high]`."""
    if np.ndim(value):
        raise ValueError(f"{name} must be one number, got {value!r}.")
    return validate_numbers(name, value, low, high)


def validate_interval(name: str, value: Any, low: float, high: float) -> Any:
    """Return both endpoints of `value`, which is a number or a range (min, max) within `[low, high]`."""
    endpoints, traced = validate_numbers(name, value, low, high), is_traced(value)
    if np.shape(endpoints) not in ((), (2,)) or (not traced and np.any(np.diff(np.atleast_1d(endpoints)) < 0)):
        raise ValueError(f"{name} must be a number or a range (low, high), got {value!r}.")
    return (jnp if traced else np).full(2, endpoints)


def validate_component(role: str, value: object, required_members: Sequence[str], examples: str) -> None:
    """Raise `ValueError` if `value` lacks one of `required_members`, or is not a pytree of numbers."""
    if missing := [name for name in required_members if not hasattr(value, name)]:
        raise ValueError(f"{value!r} is no {role}: it has no {missing[0]}. Use {examples}, or your own.")
    for leaf in jax.tree.leaves(value):
        if not isinstance(leaf, jax.Array | np.ndarray | np.generic | int | float):
            raise ValueError(
                f"The {role} must be a pytree of numbers, but {leaf!r} is not. Decorate its class with "
                "@estimators.pytree, and mark other fields with estimators.static()."
            )


def validate_option_names(owner: str, options: Iterable[str], valid_names: Sequence[str]) -> None:
    if unknown := [name for name in options if name not in valid_names]:
        raise ValueError(f"{owner} has no option {unknown[0]!r}. Its options: {', '.join(valid_names) or 'none'}.")
