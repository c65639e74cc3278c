"""Conversion of the built-in floor and detectors to and from JSON objects."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from intentgym.core import validation
from intentgym.estimators import detectors
from intentgym.estimators.probability_floor import Floor

# The keys are written to files, so they must stay when a class is renamed.
_PART_TYPES: dict[str, dict[str, Any]] = {
    "floor": {"Floor": Floor},
    "detector": {
        "KLTest": detectors.KLTest,
        "MeanLikelihood": detectors.MeanLikelihood,
        "ConsecutiveLow": detectors.ConsecutiveLow,
        "ChiSquare": detectors.ChiSquare,
        "CUSUM": detectors.CUSUM,
        "ChangePosterior": detectors.ChangePosterior,
        "NewFavourite": detectors.NewFavourite,
    },
}


def encode_part(role: str, part: Any) -> dict[str, object] | None:
    """Return the `type` and every field of `part`, whose `role` is "floor" or "detector". A subclass is an error."""
    if part is None:
        return None
    type_names = {part_type: name for name, part_type in _PART_TYPES[role].items()}
    if type(part) not in type_names:
        raise ValueError(
            f"Cannot save a {role} of type {type(part).__qualname__}, because files hold no code. "
            f"The {role} must be None or one of: {', '.join(type_names.values())}."
        )
    fields = {field.name: encode_value(getattr(part, field.name)) for field in dataclasses.fields(part)}
    return {"type": type_names[type(part)]} | fields


def decode_part(role: str, stored: object) -> Any:
    """Invert `encode_part`. A missing or unknown field is an error."""
    if stored is None:
        return None
    if not isinstance(stored, Mapping):
        raise ValueError(f"{role} must be null or a JSON object, got {stored!r}.")
    part_type = validation.validate_choice(f"{role} type", stored.get("type"), _PART_TYPES[role])
    field_names = [field.name for field in dataclasses.fields(part_type)]
    if set(stored) != {"type", *field_names}:
        raise ValueError(f"{role} must have the keys {['type', *field_names]}, got {list(stored)}.")
    return part_type(**{name: stored[name] for name in field_names})


def encode_value(value: object) -> object:
    """Convert `value` to JSON values.

    A float32 becomes its shortest round-trip decimal: its exact value can lie just outside the range that it was
    validated against, as `float32(1e-36)` does.
    """
    array = np.asarray(value)
    return (array.astype(str).astype(float) if array.dtype == np.float32 else array).tolist()


def reject_extra_fields(estimator: Any, stored_names: Collection[str]) -> None:
    """Raise `ValueError` if `estimator` has a dataclass field outside `stored_names`, as a subclass may."""
    if extra_names := [field.name for field in dataclasses.fields(estimator) if field.name not in stored_names]:
        raise ValueError(
            f"Cannot save a {type(estimator).__qualname__}: the file format has no entry for its fields {extra_names}."
        )
