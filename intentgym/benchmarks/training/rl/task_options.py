"""The task options of a training run, in the forms that its files and its command line store."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from intentgym.benchmarks.configuration import task_config

_RESERVED_OPTIONS = {
    "estimator": "Use --estimator (estimator= in Python).",
    "frame": "Use --frame (frame= in Python).",
    "shaped": "Training uses the shaped reward whenever the task has one.",
}
_UNQUOTED_TEXT = re.compile(r"(?!(true|false|none)$)([a-z_/]|\.\.?/)[\w./:-]*", re.IGNORECASE)
"""Strings that `--option` does not parse as another type."""


def serialize_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return `options` as JSON values, sorted by name. An object becomes its name and a digest of its content."""
    for name, advice in _RESERVED_OPTIONS.items():
        if name in options:
            raise ValueError(f"{name} is not a task option for training. {advice}")
    return task_config.convert_to_json(dict(sorted(options.items())))


def format_option_arguments(serialized_options: Mapping[str, Any]) -> Iterator[str]:
    """Yield the command-line arguments that set `serialized_options`."""
    for name, value in serialized_options.items():
        is_unquoted = isinstance(value, str) and _UNQUOTED_TEXT.fullmatch(value)
        yield from ("--option", f"{name}={value if is_unquoted else repr(value)}")
