"""A network in pyAgrum, whose junction tree is the reference for our DBN inference and its peer for speed."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intentgym.estimators import Network
from intentgym.estimators.bayesian_network.network import PREVIOUS_SLICE_SUFFIX


def unroll_network(network: Network, n_slices: int) -> Any:
    """A `pyagrum.BayesNet` of the slices 1 to `n_slices`, after a slice 0 in which the state is uniform.

    Nodes are called `Vx@3`. Each slice has its own roots for what was observed before it, such as `Vx'@3`. That need
    not equal `Vx@2`, because a sample projects the previous velocity into its own frame.
    """
    pyagrum = _import_pyagrum()
    net, previous_state = pyagrum.BayesNet(), network.state + PREVIOUS_SLICE_SUFFIX

    def add_node(name: str, parents: Sequence[str], table: NDArray[np.float64]) -> None:
        net.add(pyagrum.RangeVariable(name, name, 0, table.shape[-1] - 1))
        # pyAgrum lists a table's axes from the fastest to the slowest.
        for parent in reversed(parents):
            net.addArc(parent, name)
        net.cpt(name).fillWith(table.ravel().tolist())

    def add_uniform(name: str, t: int) -> None:
        add_node(
            _format_node_name(name, t), (), np.full(network.get_level_count(name), 1 / network.get_level_count(name))
        )

    add_uniform(network.state, 0)
    for t in range(1, n_slices + 1):
        for name in _list_previous_observations(network):
            add_uniform(name, t)
        for node in network:
            parents = [
                _format_node_name(network.state, t - 1) if name == previous_state else _format_node_name(name, t)
                for name in node.parents
            ]
            add_node(_format_node_name(node.name, t), parents, node.table)
    return net


class Engine:
    """Exact inference over `window` slices. The junction tree is reused while only the evidence's values change.

    Of pyAgrum's exact methods, Shafer-Shenoy is the fastest here: 5% ahead of `LazyPropagation`, and 30% ahead of
    `VariableElimination`. Threads and its other settings change nothing measurable.
    """

    def __init__(self, network: Network, window: int, method: str = "ShaferShenoyInference") -> None:
        self._net = unroll_network(network, window)  # the engine doesn't keep its network alive
        self._inference = getattr(_import_pyagrum(), method)(self._net)
        self._inference.setNumberOfThreads(1)
        observed, slices = (*network.observed, *_list_previous_observations(network)), range(1, window + 1)
        self._observed = [{name: self._net.idFromName(_format_node_name(name, t)) for name in observed} for t in slices]
        self._states = [self._net.idFromName(_format_node_name(network.state, t)) for t in slices]
        self._query: tuple[int, int] | None = None

    def compute_posterior(self, levels: Sequence[Mapping[str, int]], at: int = -1) -> NDArray[np.float64]:
        """The state's distribution in the slice of `levels[at]`, given the levels of up to `window` slices."""
        if not 0 < len(levels) <= len(self._states):
            raise ValueError(f"levels must hold from 1 to {len(self._states)} slices, got {len(levels)}.")
        target = self._states[: len(levels)][at]
        if self._query != (len(levels), target):
            self._query = len(levels), target
            self._inference.eraseAllEvidence()
            self._inference.setTargets({target})
        slices = zip(self._observed, levels, strict=False)
        self._inference.updateEvidence(
            {node: observed[name] for nodes, observed in slices for name, node in nodes.items()}
        )
        return self._inference.posterior(target).toarray()


def _import_pyagrum() -> Any:
    with warnings.catch_warnings():
        # Its SWIG types warn as they load, and the interpreter crashes if warnings are errors.
        warnings.simplefilter("ignore", DeprecationWarning)
        import pyagrum
    return pyagrum


def _format_node_name(name: str, t: int) -> str:
    return f"{name}@{t}"


def _list_previous_observations(network: Network) -> list[str]:
    parents = dict.fromkeys(name for node in network for name in node.parents)
    return [name for name in parents if name.endswith(PREVIOUS_SLICE_SUFFIX) and network.is_observed(name)]
