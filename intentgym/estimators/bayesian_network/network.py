"""The declaration of a network: nodes, parents and tables."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from intentgym.core import validation
from intentgym.core.pytrees import pytree, set_frozen_fields, static

PREVIOUS_SLICE_SUFFIX = "'"
"""The suffix that marks a parent as being in the previous slice."""
_ROW_TOLERANCE = 1e-4


class Node(NamedTuple):
    """A discrete variable and its conditional probability table."""

    name: str
    parents: tuple[str, ...]
    table: Any
    """`table[*levels of the parents, level]` is the probability of the node's level."""
    observed: bool = False


@pytree
class Network:
    """One time slice. Each node comes after its parents, unless they are in the previous slice.

    Exactly one hidden node, the `state`, may be a parent in the next slice, and only of itself. Its other parents
    must be observed. That makes exact inference a filter over the state's levels.
    """

    tables: dict[str, Any]
    arcs: tuple[tuple[str, tuple[str, ...]], ...] = static()
    observed: tuple[str, ...] = static()
    state: str = static()

    def __init__(self, nodes: Iterable[Node]) -> None:
        nodes = [_validate_node(node) for node in nodes]
        level_counts = {node.name: node.table.shape[-1] for node in nodes}
        if len(level_counts) < len(nodes):
            raise ValueError(f"Each node needs its own name, got {', '.join(node.name for node in nodes)}.")
        for index, node in enumerate(nodes):
            _validate_parents(node, [preceding.name for preceding in nodes[:index]], level_counts)
        observed = tuple(node.name for node in nodes if node.observed)
        tables, arcs = {node.name: node.table for node in nodes}, tuple((node.name, node.parents) for node in nodes)
        set_frozen_fields(self, tables=tables, arcs=arcs, observed=observed, state=_find_state(dict(arcs), observed))

    def __iter__(self) -> Iterator[Node]:
        return (Node(name, parents, self.tables[name], name in self.observed) for name, parents in self.arcs)

    def __getitem__(self, name: str) -> Node:
        return validation.validate_choice("node", name, {node.name: node for node in self})

    def get_level_count(self, name: str) -> int:
        """Return the number of levels of a node, in either slice."""
        return self.tables[name.removesuffix(PREVIOUS_SLICE_SUFFIX)].shape[-1]

    def is_observed(self, name: str) -> bool:
        return name.removesuffix(PREVIOUS_SLICE_SUFFIX) in self.observed

    def with_table(self, name: str, table: ArrayLike, parents: Iterable[str] | None = None) -> "Network":
        """Return a copy in which the node `name` has `table`, and `parents` unless that is None."""
        replacement = self[name]._replace(table=table)
        if parents is not None:
            replacement = replacement._replace(parents=_convert_to_names(parents))
        if (level_count := _validate_node(replacement).table.shape[-1]) != self.get_level_count(name):
            raise ValueError(
                f"The table of {name} must end in an axis of {self.get_level_count(name)} levels, got {level_count}."
            )
        return Network(replacement if node.name == name else node for node in self)


def _convert_to_names(parents: Iterable[str]) -> tuple[str, ...]:
    return (parents,) if isinstance(parents, str) else tuple(parents)


def _validate_node(node: Node) -> Node:
    """Return `node` with a read-only float64 table, or raise `ValueError` unless each row is a distribution."""
    if not isinstance(node, Node):
        raise ValueError(f"A network is a list of Node(name, parents, table), but it holds a {type(node).__name__}.")
    name, parents = node.name, _convert_to_names(node.parents)
    if not all(isinstance(identifier, str) for identifier in (name, *parents)) or name.endswith(PREVIOUS_SLICE_SUFFIX):
        raise ValueError(
            f"Names are strings, and only a parent's may end in {PREVIOUS_SLICE_SUFFIX}. Got {name!r} with {parents}."
        )
    try:
        table = np.asarray(node.table)
    except ValueError:
        raise ValueError(f"The table of {name} has rows of different lengths.") from None
    if table.dtype.kind not in "iuf" or table.ndim != len(parents) + 1:
        raise ValueError(
            f"The table of {name} must be numbers with the axes [{', '.join([*parents, name])}], "
            f"got {table.dtype} of shape {table.shape}."
        )

    def describe_row(index: Iterable[np.integer]) -> str:
        if not parents:
            return f"In the table of {name}, the row"
        assignment = ", ".join(f"{parent}={level}" for parent, level in zip(parents, index, strict=True))
        return f"In the table of {name}, the row for {assignment}"

    if len(invalid_rows := np.argwhere(~(table >= 0).all(-1))):
        index = tuple(invalid_rows[0])
        raise ValueError(f"{describe_row(index)} holds NaN or a negative number: {table[index]}.")
    totals = table.sum(-1, dtype=float)
    if len(invalid_rows := np.argwhere(abs(totals - 1) > _ROW_TOLERANCE)):
        index = tuple(invalid_rows[0])
        raise ValueError(f"{describe_row(index)} sums to {totals[index]:g}, not 1.")
    table = table.astype(float)
    table.flags.writeable = False  # an in-place edit would not update the derived factors
    return Node(name, parents, table, bool(node.observed))


def _validate_parents(node: Node, preceding_names: list[str], level_counts: Mapping[str, int]) -> None:
    valid_names = [*preceding_names, *(name + PREVIOUS_SLICE_SUFFIX for name in level_counts)]
    for parent in node.parents:
        if parent not in valid_names or node.parents.count(parent) > 1:
            raise ValueError(
                f"{node.name} cannot have the parent {parent!r}. Choose once from: {', '.join(valid_names)}."
            )
    expected = tuple(level_counts[name.removesuffix(PREVIOUS_SLICE_SUFFIX)] for name in (*node.parents, node.name))
    if node.table.shape != expected:
        axes = ", ".join([*node.parents, node.name])
        raise ValueError(f"The table of {node.name} must have shape {expected} for [{axes}], got {node.table.shape}.")


def _find_state(arcs: Mapping[str, tuple[str, ...]], observed: tuple[str, ...]) -> str:
    """Return the name of the only hidden node that is a parent in the next slice."""

    def is_hidden(name: str) -> bool:
        return name.removesuffix(PREVIOUS_SLICE_SUFFIX) not in observed

    temporal_arcs = [
        (parent, child)
        for child, parents in arcs.items()
        for parent in parents
        if parent.endswith(PREVIOUS_SLICE_SUFFIX) and is_hidden(parent)
    ]
    if len(temporal_arcs) != 1 or temporal_arcs[0][0] != temporal_arcs[0][1] + PREVIOUS_SLICE_SUFFIX:
        arc_list = ", ".join(f"{parent} to {child}" for parent, child in temporal_arcs) or "none"
        raise ValueError(
            "Exactly one hidden node of the previous slice must be a parent, and only of the same node. "
            f"Found: {arc_list}."
        )
    previous_state, state = temporal_arcs[0]
    if hidden_parents := [name for name in arcs[state] if name != previous_state and is_hidden(name)]:
        raise ValueError(
            f"The parents of {state} other than {previous_state} must be observed, but {hidden_parents[0]} is hidden."
        )
    return state
