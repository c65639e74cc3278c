"""Matching of a table's headers to roles, such as `t` or `goal`, and to units."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

type ColumnNames = str | Mapping[str, str] | Sequence[str | Mapping[str, str]]
"""`"t=stamp,x=east"`, the equivalent mapping, or a sequence of either."""

RUN_KEYS = "participant", "trial"
SECONDS_PER_UNIT = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60.0}
METRES_PER_UNIT = {"m": 1.0, "cm": 1e-2, "mm": 1e-3}
_UNIT_ALIASES = {"sec": "s", "secs": "s", "seconds": "s", "msec": "ms", "millis": "ms", "milliseconds": "ms"}
_UNIT_ALIASES |= {"μs": "us", "usec": "us", "microseconds": "us", "nanoseconds": "ns", "minutes": "min"}
_UNIT_ALIASES |= {"degrees": "deg", "°": "deg", "radians": "rad"}
_UNITS = {*SECONDS_PER_UNIT, *METRES_PER_UNIT, "deg", "rad", "px"}


def _make_axis_patterns(axis: str) -> tuple[str, ...]:
    position, no_goal = "(position|pose|pos|point|translation)", r"(?!.*\b(goal|target)\b)"
    return axis, rf"{no_goal}(.* )?{position} ?{axis}|{axis} ?{position}", rf"(field|robot) {axis}"


# Patterns for a header from `_normalise_header`, in order of priority.
_PATTERNS_BY_ROLE = {
    "t": ("t", "time", "timestamp|time stamp|stamp|seconds|elapsed( time)?", "(.* )?header stamp( secs?)?"),
    "nanoseconds": ("(.* )?header stamp (nanosec|nsecs?)",),
    "x": _make_axis_patterns("x"),
    "y": _make_axis_patterns("y"),
    "ux": ("u ?x",),
    "uy": ("u ?y",),
    "theta": ("theta", "(.* )?pose theta|yaw"),
    "button": ("button",),
    "device": (),  # `play_logs.get_default_columns` matches `device` and `assisted`
    "assisted": (),
    "goal": ("goal", "goal id"),
    "participant": ("participant", "participant id|subject( id)?"),
    "trial": ("trial", "trial (id|number)"),
    "id": ("id", "(goal|target)( id)?", "name"),
    "goal_x": ("(goal|target)( position| pos)? ?x", *_make_axis_patterns("x")),
    "goal_y": ("(goal|target)( position| pos)? ?y", *_make_axis_patterns("y")),
}
ROLES = tuple(role for role in _PATTERNS_BY_ROLE if role != "nanoseconds")


class MatchedColumn(NamedTuple):
    position: int
    """The column's index in the table."""
    header: str
    unit: str | None


class HeaderMatcher(Protocol):
    """Selects the columns to read from a table."""

    @property
    def name(self) -> str:
        """How error messages refer to the table."""

    def match_header(self, rows: Sequence[Sequence[str]]) -> tuple[int, dict[str, MatchedColumn]]:
        """Return the header's index among the table's first `rows`, and its columns by role."""


@dataclasses.dataclass(frozen=True)
class ColumnMatcher:
    """A `HeaderMatcher` that recognises the usual headers of each role."""

    name: str
    required_roles: Sequence[str]
    optional_roles: Sequence[str]
    explicit_headers: Mapping[str, str]
    """From `parse_columns`. The table must have each of them."""
    get_hints: Callable[[Sequence[str]], Mapping[str, str]]
    """Maps a header row to headers by role. Each is used if the row has it and `explicit_headers` lacks the role."""

    def match_header(self, rows: Sequence[Sequence[str]]) -> tuple[int, dict[str, MatchedColumn]]:
        """Return the index of the first row that has all required columns, and its columns by role."""
        roles = [*self.required_roles, *self.optional_roles]
        required_roles = [role for role in roles if role in self.required_roles or self.explicit_headers.get(role)]
        missing_roles_by_row = []
        for index, row in enumerate(rows):
            candidates = _find_candidates(row, roles, self.explicit_headers)
            if hints := self.get_hints(row):
                candidates |= _find_candidates(row, roles, {**hints, **self.explicit_headers})
            if not (missing_roles := [role for role in required_roles if role not in candidates]):
                return index, {role: self._get_only_column(role, columns) for role, columns in candidates.items()}
            missing_roles_by_row.append((missing_roles, row))
        (role, *_), closest_row = min(missing_roles_by_row, key=lambda pair: len(pair[0]))
        headers = ", ".join(repr(cell.strip()[:40]) for cell in closest_row[:30])
        raise ValueError(
            f"{self.name} has no column {self.explicit_headers.get(role) or role.removeprefix('goal_')!r}. "
            f"Its columns: {headers}. Name the right one with --columns {role}=HEADER."
        )

    def _get_only_column(self, role: str, columns: Sequence[MatchedColumn]) -> MatchedColumn:
        if len(columns) > 1:
            raise ValueError(
                f"{self.name} has two columns for {role}: {columns[0].header!r} and {columns[1].header!r}. "
                f"Select one with --columns {role}=HEADER."
            )
        return columns[0]


def parse_columns(columns: ColumnNames | None) -> dict[str, str]:
    """Merge `columns` into one mapping from role to header. An empty header disables its role."""
    merged: dict[str, str] = {}
    for role, header in _iterate_pairs(columns or ()):
        if role not in ROLES:
            raise ValueError(f"--columns takes ROLE=HEADER pairs, and {role!r} is not a role: {', '.join(ROLES)}.")
        if merged.setdefault(role, header) != header:
            raise ValueError(f"--columns maps {role} to both {merged[role]!r} and {header!r}. Pass only one of them.")
    return merged


def _iterate_pairs(columns: ColumnNames) -> Iterator[tuple[str, str]]:
    if isinstance(columns, Mapping):
        yield from columns.items()
    elif isinstance(columns, str):
        for pair in filter(str.strip, columns.split(",")):
            role, separator, header = pair.partition("=")
            if not separator:
                raise ValueError(f"--columns takes pairs such as t=stamp,x=east, got {pair!r}.")
            yield role.strip().lower(), header.strip()
    else:
        for item in columns:
            yield from _iterate_pairs(item)


def _find_candidates(
    headers: Sequence[str], roles: Sequence[str], explicit_headers: Mapping[str, str]
) -> dict[str, list[MatchedColumn]]:
    """Return the columns that match each role with the highest priority. A role without a match is omitted."""
    normalised_headers = {}
    for position, header in enumerate(headers):
        normalised_header, unit = _normalise_header(header)
        normalised_headers[MatchedColumn(position, header.strip(), unit)] = normalised_header
    reserved = {header.casefold() for role, header in explicit_headers.items() if role in roles}
    unreserved = {
        column: text for column, text in normalised_headers.items() if column.header.casefold() not in reserved
    }
    candidates = {}
    for role in roles:
        if role not in explicit_headers:
            matches_by_priority = [
                [column for column, text in unreserved.items() if re.fullmatch(pattern, text)]
                for pattern in _PATTERNS_BY_ROLE[role]
            ]
        elif expected_header := explicit_headers[role]:
            matches_by_priority = [
                [column for column in normalised_headers if fold_case(column.header) == fold_case(expected_header)]
                for fold_case in (str, str.casefold)
            ]
        else:
            continue
        if matches := next(filter(None, matches_by_priority), None):
            candidates[role] = matches
    return candidates


def _normalise_header(header: str) -> tuple[str, str | None]:
    """Return the header's lower-case tokens, joined by spaces, and its unit: `ms` in `Time (ms)` or `t_ms`."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header.strip()).casefold()
    if text == "%time":  # rostopic
        return "time", "ns"
    if bracketed := re.fullmatch(r"(.+?)[(\[](.*)[)\]]", text):
        unit = bracketed[2].strip()
        return " ".join(_split_tokens(bracketed[1])), _UNIT_ALIASES.get(unit, unit)
    tokens = _split_tokens(text)
    if len(tokens) > 1 and (unit := _UNIT_ALIASES.get(tokens[-1], tokens[-1])) in _UNITS:
        return " ".join(tokens[:-1]), unit
    return " ".join(tokens), None


def _split_tokens(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text)
