"""Frozen dataclasses whose numbers are traced, so that a sweep over them compiles once."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Hashable, Iterable
from typing import Any, dataclass_transform

import jax
import numpy as np

_REGISTERED_CLASSES: set[type] = set()
_REGISTRATION_LOCK = threading.Lock()


def static(**options: Any) -> Any:
    """Declare a field of a `pytree` class that is not traced. Each new value causes a compilation."""
    return dataclasses.field(metadata={"static": True}, **options)


def set_frozen_fields(instance: object, **values: Any) -> None:
    """Store validated values on a frozen instance, from its constructor."""
    vars(instance).update(values)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
def pytree[Class: type](cls: Class) -> Class:
    """Make `cls` a frozen dataclass and a JAX pytree.

    Unlike `jax.tree_util.register_dataclass`, JAX rebuilds these without calling the constructor, which is
    therefore free to validate and convert what users pass.
    """
    dataclasses.dataclass(frozen=True, eq=False)(cls)
    cls.__reduce__ = _reduce_instance  # type: ignore[method-assign, assignment]
    _register_class(cls)
    return cls


def _reduce_instance(instance: object) -> tuple[Any, ...]:
    return _create_instance, (type(instance), type(instance) in _REGISTERED_CLASSES), vars(instance)


def _create_instance(cls: type, is_registered: bool) -> Any:
    """Register `cls` if necessary: a class that was pickled by value, as a plug-in's is, is new to JAX."""
    instance: Any = object.__new__(cls)
    if is_registered:
        with _REGISTRATION_LOCK:
            if cls not in _REGISTERED_CLASSES:
                _register_class(cls)
    return instance


def _register_class(cls: type) -> None:
    _REGISTERED_CLASSES.add(cls)
    fields = dataclasses.fields(cls)
    static_names = [field.name for field in fields if field.metadata.get("static")]
    traced_names = [field.name for field in fields if field.name not in static_names]

    def flatten_instance(instance: Any) -> tuple[list[Any], Hashable]:
        values = vars(instance)
        return [values[name] for name in traced_names], tuple(values[name] for name in static_names)

    def unflatten_instance(static_values: Any, children: Iterable[Any]) -> Any:
        instance: Any = object.__new__(cls)
        vars(instance).update(zip(traced_names + static_names, [*children, *static_values], strict=True))
        return instance

    jax.tree_util.register_pytree_node(cls, flatten_instance, unflatten_instance)


def wrap_for_retracing(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a user's `function` with a new identity, to store in a static field.

    JAX would otherwise reuse an earlier trace of it, though a global or an attribute that it reads has changed.
    """
    return functools.partial(function)


class PytreeCacheKey:
    """A pytree of arrays as a cache key: two are equal if their structures and values are."""

    def __init__(self, tree: Any) -> None:
        self.tree = tree
        leaves, structure = jax.tree.flatten(tree)
        self._key = structure, tuple((a.shape, a.dtype, a.tobytes()) for a in map(np.asarray, leaves))

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PytreeCacheKey) and self._key == other._key
