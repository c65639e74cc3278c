"""Which keyword options a task's `make_task` takes, apart from its user."""

import inspect
from collections.abc import Iterable

from intentgym.core import validation
from intentgym.envs.factory import get_environment_spec

_RESERVED_NAMES = "user", "estimator", "frame", "shaped"
"""`envs.make_task` takes these for every task."""


def list_option_names(env: str) -> list[str]:
    """Return the options that the signature of the task's `make_task` names."""
    return [
        parameter.name
        for parameter in _list_parameters(env)
        if parameter.name not in _RESERVED_NAMES
        and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    ]


def accepts_option(env: str, name: str) -> bool:
    """Return whether the task's `make_task` takes the option `name`, by name or through `**kwargs`."""
    has_var_keyword = any(parameter.kind is parameter.VAR_KEYWORD for parameter in _list_parameters(env))
    return name not in _RESERVED_NAMES if has_var_keyword else name in list_option_names(env)


def validate_task_options(subject: str, env: str, names: Iterable[str]) -> None:
    """Raise a ValueError that starts with `subject` unless the task accepts each of `names`."""
    unknown_names = [name for name in names if not accepts_option(env, name)]
    validation.validate_option_names(subject, unknown_names, list_option_names(env))


def _list_parameters(env: str) -> list[inspect.Parameter]:
    return list(inspect.signature(get_environment_spec(env).make_task).parameters.values())
