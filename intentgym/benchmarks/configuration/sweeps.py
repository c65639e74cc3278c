"""Parameter sweeps: the same benchmark at each point of a grid of values."""

import copy
import dataclasses
import inspect
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
import pandas as pd

from intentgym.core.pytrees import set_frozen_fields

SWEEP_COLUMN_PREFIX = "sweep_"
"""Precedes a swept parameter's name in the columns of the results."""
MAX_SWEEP_POINTS = 1000
_ALIASES = {"floor": "floor.alpha"}
_OPTIONAL_PARAMETERS = "alpha", "threshold"
"""In these fields, None selects the paper's rule for the value."""

type SweepGrid = Mapping[str, tuple[float, ...]]
type SweepPoint = tuple[tuple[str, float], ...]
type ParameterPath = tuple[str, ...]
"""A component's name, followed by the names of nested dataclass fields."""


@runtime_checkable
class _HasWindow(Protocol):
    def with_padded_window(self, window: Any, capacity: Any, /) -> Self:
        """Return a copy whose arrays have the length `capacity`, and that uses only `window` entries of them."""


def parse_sweep_options(assignments: Iterable[str]) -> dict[str, list[float]]:
    """Parse command-line values such as `threshold=5,10,15`."""
    grid: dict[str, list[float]] = {}
    for assignment in assignments:
        name, _, values = (part.strip() for part in assignment.partition("="))
        if name in grid:
            raise ValueError(f"{name} is swept twice. List all its values at once.")
        try:
            grid[name] = [
                int(text) if text.strip().isdigit() else float(text) for text in values.rstrip(",").split(",")
            ]
        except ValueError:
            raise ValueError(f"A sweep is a name and numbers, such as threshold=5,10,15. Got {assignment!r}.") from None
    return grid


def validate_sweep_grid(grid: Mapping[str, Any]) -> SweepGrid:
    """Return `grid` with a tuple of distinct finite numbers for each name."""
    if not isinstance(grid, Mapping):
        raise ValueError(f"A sweep maps names to lists of numbers, got {grid!r}.")
    validated = {}
    for name, entry in grid.items():
        if not isinstance(name, str):
            raise ValueError(f"The keys of sweep must be parameter names, got {name!r}.")
        if _ALIASES.get(name) in grid:
            raise _make_duplicate_error(name, _ALIASES[name])
        is_list = isinstance(entry, Iterable) and not isinstance(entry, str | bytes | Mapping)
        values = list(entry) if is_list else [entry]
        if not values or not all(isinstance(x, Real) and not isinstance(x, bool) and math.isfinite(x) for x in values):
            raise ValueError(f"The sweep of {name} needs a list of finite numbers, got {entry!r}.")
        validated[name] = tuple(dict.fromkeys(np.array(values).tolist()))
    if (point_count := math.prod(map(len, validated.values()))) > MAX_SWEEP_POINTS:
        raise ValueError(f"The sweep has {point_count:,} points, over the limit of {MAX_SWEEP_POINTS:,}.")
    return validated


def list_sweep_points(grid: SweepGrid) -> list[SweepPoint]:
    """Return the Cartesian product of the grid. An empty grid has one point, which is empty."""
    return [tuple(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def list_sweep_columns(table: pd.DataFrame) -> list[str]:
    """Return the columns of `table` that hold a swept parameter."""
    return [name for name in table.columns if str(name).startswith(SWEEP_COLUMN_PREFIX)]


def format_sweep_point(values: Mapping[str, Any]) -> str:
    """Format the values of sweep columns as `name=value, ...`, without those that are NaN."""
    return ", ".join(
        f"{name.removeprefix(SWEEP_COLUMN_PREFIX)}={value:g}" for name, value in values.items() if not math.isnan(value)
    )


def find_parameter_path(name: str, components: Mapping[str, object]) -> ParameterPath | None:
    """Return the path of the shallowest field `name` in the first of `components` that has one.

    Qualifiers before a dot must occur in the path, as in `estimator.slip`.
    """
    *qualifiers, field_name = _ALIASES.get(name, name).split(".")
    for root, component in components.items():
        paths = [
            path
            for path in _walk_parameters(component, (root,))
            if path[-1] == field_name and set(qualifiers) <= set(path[:-1])
        ]
        if paths:
            shallowest = [path for path in paths if len(path) == min(map(len, paths))]
            if len(shallowest) > 1:
                raise ValueError(f"{name} could be {' or '.join(map('.'.join, shallowest))}. Name one in full.")
            return shallowest[0]
    return None


def find_parameter_paths(names: Iterable[str], components: Mapping[str, object]) -> dict[str, ParameterPath]:
    """Return the path of each of `names` that has one. Two names with the same path are an error."""
    names_by_path: dict[ParameterPath, str] = {}
    for name in names:
        if (path := find_parameter_path(name, components)) and names_by_path.setdefault(path, name) != name:
            raise _make_duplicate_error(names_by_path[path], name)
    return {name: path for path, name in names_by_path.items()}


def list_parameter_names(components: Mapping[str, object]) -> list[str]:
    """Return the names of all fields of `components` that can be swept."""
    return [path[-1] for root, component in components.items() for path in _walk_parameters(component, (root,))]


def replace_parameter[Component](
    component: Component, path: ParameterPath, value: float, all_values: tuple[float, ...]
) -> Component:
    """Return a copy with `value` at `path`. The copies for `all_values` have one structure, so they compile once."""
    name, *inner_path = path
    current = getattr(component, name)
    if inner_path:
        return _replace_field(component, name, replace_parameter(current, tuple(inner_path), value, all_values))
    if name == "window" and isinstance(component, _HasWindow):
        return component.with_padded_window(value, max(all_values))
    return _replace_field(component, name, float(value) if isinstance(current, float) else value)


def _make_duplicate_error(first_name: str, second_name: str) -> ValueError:
    return ValueError(f"{first_name} and {second_name} are the same parameter. Sweep only one of them.")


def _replace_field(component: Any, name: str, value: object) -> Any:
    if _has_field_constructor(component):
        return dataclasses.replace(component, **{name: value})
    set_frozen_fields(component := copy.copy(component), **{name: value})
    return component


def _has_field_constructor(component: object) -> bool:
    """Return whether the constructor takes exactly the fields, so that it validates a new value and derives others."""
    if not dataclasses.is_dataclass(component):
        return False
    field_names = {field.name for field in dataclasses.fields(component) if field.init}
    return set(inspect.signature(type(component)).parameters) == field_names


def _walk_parameters(component: object, path: ParameterPath) -> Iterator[ParameterPath]:
    if not dataclasses.is_dataclass(component):
        return
    for field in dataclasses.fields(component):
        value = getattr(component, field.name)
        if dataclasses.is_dataclass(value):
            yield from _walk_parameters(value, (*path, field.name))
        elif field.init and _is_parameter(field.name, value) and _has_field_constructor(component):
            yield (*path, field.name)


def _is_parameter(name: str, value: object) -> bool:
    """Return whether the field holds a number or a range."""
    if value is None:
        return name in _OPTIONAL_PARAMETERS
    return isinstance(value, Real) or (isinstance(value, np.ndarray) and value.size <= 2)
