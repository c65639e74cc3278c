"""Option values. Repeated lists accumulate, and a second value for any other option is an error."""

import ast
from collections import Counter
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

TaskOptions = Annotated[
    list[str] | None,
    typer.Option("--option", metavar="KEY=VALUE", help="An option of the task, as in gym.make. Repeat it for several."),
]
_CONSTANTS = {"true": True, "false": False, "none": None}


class StrictCommand(TyperCommand):
    """Rejects a repeated single-valued option. Typer would keep its last value and drop the others."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:  # Typer's base class of contexts is private
        _, _, occurrences = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(occurrences).items():
            if count > 1 and isinstance(option, TyperOption) and _holds_one_value(option):
                raise typer.BadParameter(f"it takes one value, and was given {count} times.", ctx, option)
        return super().parse_args(ctx, args)


def _holds_one_value(option: TyperOption) -> bool:
    """A flag with no negative form has the same value each time."""
    return bool(option.secondary_opts) if option.is_flag else not option.multiple


def join_name_lists(values: list[str] | None) -> str | None:
    """Merge the values of a repeated option that takes comma-separated names."""
    return None if values is None else ",".join(values)


def parse_task_options(assignments: list[str] | None) -> dict[str, Any]:
    """Parse each `KEY=VALUE`. A value is a Python literal, `true`, `false` or `none`, or else a string."""
    options: dict[str, Any] = {}
    for assignment in assignments or ():
        key, _, text = (part.strip() for part in assignment.partition("="))
        if not key.isidentifier() or not text:
            raise ValueError(f"--option takes KEY=VALUE, such as n_goals=12, got {assignment!r}.")
        if key in options:
            raise ValueError(f"--option {key} is given twice.")
        options[key] = _parse_option_value(key, text)
    return options


def _parse_option_value(key: str, text: str) -> object:
    if text.lower() in _CONSTANTS:
        return _CONSTANTS[text.lower()]
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        if text[0] in "[({":
            raise ValueError(f"--option {key} starts with {text[0]!r}, but is not a Python literal: {text}") from None
        return text
