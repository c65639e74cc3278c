"""A network as factors of its state, with the other hidden nodes marginalized out."""

import functools
import math
import operator
from collections.abc import Mapping
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from intentgym.core import batch_axes, logspace, validation
from intentgym.core.pytrees import pytree, static
from intentgym.core.runtime.fusion import prevent_fusion
from intentgym.estimators.array_types import FloatArray
from intentgym.estimators.bayesian_network.network import PREVIOUS_SLICE_SUFFIX, Network, Node
from intentgym.estimators.probability_floor import MIN_FLOOR_ALPHA
from intentgym.estimators.transitions import Flow, Markov, Transition, compute_batched_flow

MAX_ENTRIES = 1 << 24

NodeLevels = Mapping[str, Array]
"""The level of each observed node, in this slice and the previous one."""


@pytree
class Factor:
    """A table whose last axes are those of `observed_nodes`."""

    table: FloatArray
    observed_nodes: tuple[str, ...] = static()

    def __call__(self, levels: NodeLevels) -> Array:
        """Return the table at the observed `levels` `[*batch]`, as `[*unobserved axes, *batch]`."""
        hidden_ndim = self.table.ndim - len(self.observed_nodes)
        index = jnp.zeros_like(next(iter(levels.values())))
        for name, size in zip(self.observed_nodes, self.table.shape[hidden_ndim:], strict=True):
            index = index * size + levels[name]
        flat_table = self.table.reshape(*self.table.shape[:hidden_ndim], -1)
        return batch_axes.gather_from_table(flat_table, prevent_fusion(index))


@pytree
class EmissionModel:
    """The user model: the log-likelihood of one slice's levels under each level of the state, up to a constant."""

    factors: tuple[Factor, ...]
    supports_batch_axes: ClassVar[bool] = True

    def __call__(self, levels: NodeLevels) -> Array:
        return functools.reduce(operator.add, (factor(levels) for factor in self.factors))


@pytree
class ObservedParentTransition:
    """A transition whose matrix depends on observed nodes. Its context is their levels."""

    matrix: Factor
    supports_batch_axes: ClassVar[bool] = True

    def predict(self, belief: Array, uniform: Array, context: NodeLevels) -> Flow:
        return compute_batched_flow(self.matrix(context), belief)

    def predict_in_logs(self, log_belief: Array, uniform: Array, context: NodeLevels) -> Array:
        return logspace.logsumexp_first_axis(logspace.safe_log(self.matrix(context)) + log_belief[:, None])

    def keeps_all_alive(self, n: int) -> bool:
        return bool(np.min(self.matrix.table) >= MIN_FLOOR_ALPHA)


def build_transition_factor(network: Network) -> Factor:
    """Return the state's table as a factor `[previous state, state, *observed parents]`."""
    node, previous_state = network[network.state], network.state + PREVIOUS_SLICE_SUFFIX
    observed_parents = tuple(name for name in node.parents if name != previous_state)
    return _contract_tables(network, [node], (previous_state, node.name), observed_parents)


def build_transition(network: Network) -> Transition[NodeLevels]:
    """Return the transition of a filter over the state's levels."""
    matrix = build_transition_factor(network)
    return ObservedParentTransition(matrix) if matrix.observed_nodes else Markov(matrix.table)


def build_emission_model(network: Network) -> EmissionModel:
    """Return the user model. Groups of nodes that are independent of the state cancel, and are omitted."""
    constant = Factor(np.zeros(network.get_level_count(network.state)), ())
    return EmissionModel(_build_log_factors(network, depends_on_state=True) or (constant,))


def build_background_factors(network: Network) -> tuple[Factor, ...]:
    """Return the log-probability factors that `build_emission_model` omits. Only learning needs them."""
    return _build_log_factors(network, depends_on_state=False)


def _build_log_factors(network: Network, *, depends_on_state: bool) -> tuple[Factor, ...]:
    """Return a factor for each group of nodes that depends on the state, or else for each that does not."""
    factors = []
    retained_nodes = (network.state,) if depends_on_state else ()
    for group in _group_connected_nodes(network):
        names = dict.fromkeys(name for node in group for name in (*node.parents, node.name))
        if (network.state in names) == depends_on_state:
            factor = _contract_tables(network, group, retained_nodes, tuple(filter(network.is_observed, names)))
            factors.append(Factor(_compute_log_table(factor.table), factor.observed_nodes))
    return tuple(factors)


def _group_connected_nodes(network: Network) -> list[list[Node]]:
    """Return the nodes other than the state, grouped so that no hidden node appears in two groups."""
    groups: list[list[Node]] = []
    for node in network:
        if node.name != network.state:
            hidden_parents = {name for name in node.parents if not network.is_observed(name)}
            separate_groups, merged_group = [], []
            for group in groups:
                if any(member.name in hidden_parents for member in group):
                    merged_group += group
                else:
                    separate_groups.append(group)
            groups = [*separate_groups, [*merged_group, node]]
    return groups


def _contract_tables(
    network: Network, nodes: list[Node], retained_nodes: tuple[str, ...], observed_nodes: tuple[str, ...]
) -> Factor:
    """Return the product of the tables of `nodes`, summed over all axes but `retained_nodes` and `observed_nodes`."""
    output_nodes = retained_nodes + observed_nodes
    if (entry_count := math.prod(map(network.get_level_count, output_nodes))) > MAX_ENTRIES:
        raise ValueError(
            f"The joint table of {', '.join(output_nodes)} would have {entry_count:,} entries, over the limit of "
            f"{MAX_ENTRIES:,}. Use fewer levels or fewer parents."
        )
    axes: dict[str, int] = {}
    operands: list[Any] = []
    for node in nodes:
        operands += [node.table, [axes.setdefault(name, len(axes)) for name in (*node.parents, node.name)]]
    operands.append([axes[name] for name in output_nodes])
    if validation.is_traced(network):
        return Factor(jnp.einsum(*operands, precision="highest"), observed_nodes)
    return Factor(np.einsum(*operands, optimize=("greedy", 16 * MAX_ENTRIES)), observed_nodes)


def _compute_log_table(table: FloatArray) -> FloatArray:
    if validation.is_traced(table):
        return logspace.safe_log(jnp.asarray(table))
    with np.errstate(divide="ignore"):
        return np.log(table).astype(np.float32)
