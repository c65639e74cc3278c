"""Parses the arguments that select tasks, agents and users."""

import glob
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from intentgym.agents import agent_spec
from intentgym.core import task_registry
from intentgym.core.plugin_loading import Plugin
from intentgym.core.task_registry import TaskSpec

type NameSelection = Iterable[object] | Mapping[str, object] | str | object | None
"""Names in a list or separated by commas. Where plug-ins are accepted, also objects, or a dict that names them."""

_RESERVED_NAMES = "oracle", "random", "all"
_DATA_TYPES = dict, list, tuple, set, str, bytes, int, float, bool, type(None)


def parse_plain_names(parameter: str, names: NameSelection) -> list[str]:
    """Return the distinct names in a list or a comma-separated string, for a `parameter` that takes no objects."""
    items = _split_items(names)
    if isinstance(names, Mapping) or not all(isinstance(item, str) for item in items):
        raise ValueError(f"{parameter} must be a list of names or a comma-separated string, got {names!r}.")
    return list(dict.fromkeys(filter(None, (str(item).strip() for item in items))))


def parse_task_names(envs: NameSelection) -> list[str]:
    """Return the distinct registered names for names, Gymnasium ids, `module:object` references and `TaskSpec`s."""
    if isinstance(envs, Mapping):
        raise ValueError(
            f"envs takes environment names, not a dict with keys {list(envs)}. Pass task options as "
            f"options={{name: value}}, or put them in a suite file, as [{next(iter(envs), 'TASK')}] and "
            "options = { name = value }."
        )
    items = [task_registry.get_task(item).name if isinstance(item, TaskSpec) else item for item in _split_items(envs)]
    return list(dict.fromkeys(task_registry.get_task(name).name for name in parse_plain_names("envs", items)))


def parse_names_and_objects(selection: NameSelection) -> list[str | Plugin]:
    """Return each agent or user once. A pattern with `*` expands to its files, and an object becomes a `Plugin`."""
    if isinstance(selection, Mapping):
        items: list[object] = [
            value if isinstance(value, str) and value == name else Plugin.from_object(value, str(name))
            for name, value in selection.items()
        ]
    elif isinstance(selection, str) and os.path.isfile(selection):  # noqa: PTH113 - it accepts any length
        items = [selection]
    else:
        items = _split_items(selection)
    by_name: dict[str, str | Plugin] = {}
    for entry in (entry for item in items for entry in _expand_item(item)):
        _validate_entry(entry)
        if _get_target(by_name.setdefault(str(entry), entry)) is not _get_target(entry):
            raise ValueError(f"Two different objects are called {str(entry)!r}. Pass a dict to name them.")
    return list(by_name.values())


def _split_items(selection: NameSelection) -> list[object]:
    if isinstance(selection, str):
        return list(selection.split(","))
    return list(selection) if isinstance(selection, Iterable) else [selection]


def _expand_item(item: object) -> list[str | Plugin]:
    if not isinstance(item, str | os.PathLike):
        return [item if isinstance(item, Plugin) else Plugin.from_object(item)]
    name = str(item).strip()
    if "*" in name:
        pattern, estimator = agent_spec.split_agent_name(name)
        if paths := sorted(glob.glob(pattern)):  # noqa: PTH207 - the pattern may be absolute
            return [f"{path}+{estimator}" if estimator else path for path in paths]
    return [name] if name else []


def _validate_entry(entry: str | Plugin) -> None:
    name = str(entry)
    if isinstance(entry, Plugin) and (type(entry.target) in _DATA_TYPES or isinstance(entry.target, Path)):
        raise ValueError(
            f"Expected an agent or user object for {name!r}, got {entry.target!r}. A dict only names your own "
            "objects: it neither renames nor configures others. To set a parameter, pass sweep={name: [value]}."
        )
    if not name.isprintable():
        raise ValueError(f"A name must be one line of plain text, got {name!r}.")
    if isinstance(entry, Plugin) and (name in _RESERVED_NAMES or not name.strip()):
        raise ValueError(f"Your own agent or user cannot be called {name!r}.")


def _get_target(entry: str | Plugin) -> object:
    return entry.target if isinstance(entry, Plugin) else None
