"""Reads and writes a fitted trajectory model as JSON."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from intentgym.core import validation
from intentgym.core.io.file_formats import FileFormat
from intentgym.estimators.switch_input.press_model import SwitchTraits
from intentgym.estimators.trajectory.pressing import Pressing
from intentgym.estimators.trajectory.steering import Steering

_FORMAT_NAME = "intentgym-person"
MODEL_FORMAT = FileFormat(_FORMAT_NAME, 1, "model from `intentgym fit`")
PersonModel = Steering | Pressing
_MODEL_CLASSES: dict[str, Any] = {kind.kind: kind for kind in (Steering, Pressing)}
_HEAD_BYTES = 1 << 24
"""A file is read past this size only if it holds the format's name. A model's scores grow with the number of runs."""


def get_parameters(model: PersonModel) -> dict[str, Any]:
    values = {field.name: getattr(model, field.name) for field in dataclasses.fields(model)}
    values = (values.pop("traits")._asdict() if "traits" in values else {}) | values
    # Converting through text gives the shortest decimal of a float32.
    return {name: np.asarray(value).astype(str).astype(float).tolist() for name, value in values.items()}


def serialize_model(model: PersonModel, metadata: Mapping[str, Any]) -> str:
    header = MODEL_FORMAT.make_header({"kind": model.kind, "parameters": get_parameters(model)})
    return json.dumps(header | dict(metadata), indent=2, allow_nan=False) + "\n"


def load_model(model: PersonModel | str | Path) -> PersonModel:
    """Read a file from `intentgym fit`. A model object is returned unchanged."""
    if isinstance(model, PersonModel):
        return model
    if not isinstance(model, str | Path):
        raise ValueError(f"model must be a file from `intentgym fit`, a Steering or a Pressing, got {model!r}.")
    try:
        with Path(model).open("rb") as file:
            head = file.read(_HEAD_BYTES)
            stored = json.loads(head + file.read() if _FORMAT_NAME.encode() in head else head)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{model} is not a model from `intentgym fit`: it is not valid JSON ({error}).") from None
    stored = MODEL_FORMAT.validate_header(stored, model)
    try:
        kind, values = (
            validation.validate_choice("kind", stored.get("kind"), _MODEL_CLASSES),
            dict(stored.get("parameters") or {}),
        )
        names = list(get_parameters(kind()))
        validation.validate_option_names(f"A {kind.kind} model", values, names)
        if missing := [name for name in names if name not in values]:
            raise ValueError(f"The parameter {missing[0]} is missing.")
        if kind is Pressing:
            values["traits"] = SwitchTraits(*(values.pop(name) for name in SwitchTraits._fields))
        return kind(**values)
    except (ValueError, TypeError) as error:
        raise ValueError(f"In {model}: {error}") from None
