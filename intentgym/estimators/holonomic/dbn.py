"""Tahboub's dynamic Bayesian network, as an estimator of one object's intention."""

import copy
import functools
import json
import operator
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from numpy.typing import ArrayLike, NDArray

from intentgym.core import batch_axes, validation
from intentgym.core.io import atomic_write
from intentgym.core.io.file_formats import FileFormat, Header
from intentgym.core.pytrees import pytree, set_frozen_fields, static
from intentgym.core.runtime import compilation
from intentgym.estimators import serialization
from intentgym.estimators.bayes_filter import Filter
from intentgym.estimators.bayesian_network import factors, smoothing
from intentgym.estimators.bayesian_network.network import Network, Node
from intentgym.estimators.detectors import Detector, NewFavourite
from intentgym.estimators.holonomic import dbn_tables, motion_samples, robot_model
from intentgym.estimators.holonomic.motion import Motion, update_or_reset_state
from intentgym.estimators.holonomic.motion_samples import EpisodeArrays, MotionSamples
from intentgym.estimators.probability_floor import Floor
from intentgym.estimators.protocols import Estimate
from intentgym.estimators.sliding_window import Windowed


def _add_default_components(header: Header) -> Header:
    """Format 1 has no floor and no detector."""
    defaults = {"floor": None, "detector": NewFavourite(0.6)}
    components = {role: serialization.encode_part(role, component) for role, component in defaults.items()}
    return header | {"settings": header["settings"] | components}


DBN_FORMAT = FileFormat(None, 2, "DBN", migrations={1: _add_default_components})
MAX_LEVELS = 31
_OBSERVED_NODES = {
    "D'": ("previous_d", "distance"),
    "Vx'": ("previous_vx", "velocity"),
    "Vy'": ("previous_vy", "velocity"),
    "MFx": ("mfx", "force"),
    "MFy": ("mfy", "force"),
    "D": ("d", "distance"),
    "Vx": ("vx", "velocity"),
    "Vy": ("vy", "velocity"),
}
"""Each observed node's field of a `Motion`, and its field of `dbn_tables.LevelEdges`."""
_SETTINGS = "interval_s", "window", "levels", "arbitration"
_COMPONENTS = "floor", "detector"
_USER_NODES = "I", "DD", "DVx", "DVy", "HFx", "HFy"


@pytree
class DBN:
    """Exact inference in the network, from one `Motion` every `interval_s`.

    It uses the last `window` samples, or at all if that is None. Velocities, forces and distances have
    `levels` levels each. `arbitration` fixes the table of the total force. `network` replaces the built-in one.
    """

    network: Network
    emission: factors.EmissionModel
    engine: Filter | Windowed
    interval_s: float = static()
    window: int | None = static()
    levels: int = static()
    arbitration: str = static()
    n: ClassVar[int] = len(robot_model.Intention)
    supports_batch_axes: ClassVar[bool] = True

    def __init__(
        self,
        interval_s: float = 0.5,
        window: int | None = 5,
        levels: int = dbn_tables.PAPER_LEVELS,
        arbitration: str = "average",
        network: Network | None = None,
        floor: Floor | None = None,
        detector: Detector | None = NewFavourite(),  # noqa: B008 (it is immutable)
    ) -> None:
        interval_s = round(robot_model.count_interval_steps(interval_s) * robot_model.STEP_S, 6)
        robot_model.get_human_shares(arbitration)
        levels = validation.validate_integer("levels", levels, 3, MAX_LEVELS)
        if levels % 2 == 0:
            raise ValueError(f"levels must be odd, so that one level is around zero, got {levels}.")
        network = (
            dbn_tables.build_network(interval_s, levels, arbitration)
            if network is None
            else _validate_network(network, levels)
        )
        bayes_filter = Filter(self.n, factors.build_transition(network), floor, detector)
        engine = bayes_filter if window is None else Windowed(bayes_filter, window)
        set_frozen_fields(self, network=network, emission=factors.build_emission_model(network), engine=engine)
        set_frozen_fields(
            self, interval_s=interval_s, window=window and int(window), levels=levels, arbitration=arbitration
        )

    def init(self, batch_shape: tuple[int, ...] = ()) -> Any:
        return self.engine.init(batch_shape)

    def update(self, state: Any, motion: Motion) -> tuple[Any, Estimate]:
        levels = self.discretize_motion(motion)
        return self.engine.update(state, self.emission(levels), context=levels)

    def discretize_motion(self, motion: Motion) -> dict[str, Array]:
        """Return the level of each observed node."""
        if not isinstance(motion, Motion):
            raise ValueError(f"A DBN's evidence is a Motion, got a {type(motion).__name__}. See also PerObject.")
        if not validation.is_traced(motion):
            motion = Motion(*map(motion_samples.validate_finite, Motion._fields, motion))
        edges = dbn_tables.compute_level_edges(self.levels)._asdict()

        def find_level(value: Any, bounds: NDArray[Any]) -> Array:
            return functools.reduce(operator.add, (jnp.int32(value >= bound) for bound in bounds[1:-1].tolist()))

        levels = [find_level(getattr(motion, field), edges[kind]) for field, kind in _OBSERVED_NODES.values()]
        return dict(zip(_OBSERVED_NODES, jnp.broadcast_arrays(*levels), strict=True))

    def with_table(self, node: str, table: ArrayLike, parents: Iterable[str] | None = None) -> "DBN":
        """Return a copy with another table `[*parents, node]` for `node`, and other `parents` if they are given."""
        return self._with_network(self.network.with_table(node, table, parents))

    def sample(self, episodes: EpisodeArrays | Sequence[EpisodeArrays]) -> MotionSamples:
        """Return this DBN's samples of one episode, `[object, T]`, or of many, `[episode, object, T]`."""
        return motion_samples.extract_motion_samples(
            episodes, robot_model.count_interval_steps(self.interval_s), self.arbitration
        )

    def filter(self, samples: MotionSamples | Motion) -> Array:
        """Return the belief `[..., T, 4]` at each sample, given the window that ends there."""
        return compilation.jit_cached(_filter_samples)(self, self._validate_samples(samples)[:2])

    def smooth(self, samples: MotionSamples | Motion) -> Array:
        """Return the belief `[..., T, 4]` at each sample, given the centred window, or all samples without one."""
        matrix, slices = (
            factors.build_transition_factor(self.network),
            _build_time_slices(self, self._validate_samples(samples)),
        )
        return smoothing.smooth_beliefs(matrix, self.emission, slices, self.window).T

    def learn(
        self,
        samples: MotionSamples | Motion,
        nodes: Iterable[str] = _USER_NODES,
        rounds: int = 30,
        prior_samples: float = 5,
    ) -> "DBN":
        """Return a copy whose tables of `nodes` are fitted to `samples`, by `rounds` of expectation-maximisation.

        Labels are used where `samples` has them. The current tables are a prior with the weight `prior_samples`.
        """
        names = [self.network[name].name for name in ([nodes] if isinstance(nodes, str) else nodes)]
        samples, prior = (
            self._validate_samples(samples),
            float(validation.validate_number("prior_samples", prior_samples, 1e-6, 1e12)),
        )
        if not samples.present.any():
            raise ValueError("No object was sensed throughout any sample, so there is nothing to learn from.")
        rounds = validation.validate_integer("rounds", rounds, 1, 10_000)
        return self._with_network(
            smoothing.fit_tables(self.network, _build_time_slices(self, samples), names, rounds, prior)
        )

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the settings, the floor, the detector and the network as JSON. A custom class raises `ValueError`."""
        serialization.reject_extra_fields(self, ("network", "emission", "engine", *_SETTINGS))
        settings = {name: getattr(self, name) for name in _SETTINGS}
        settings |= {role: serialization.encode_part(role, getattr(self._inner_filter, role)) for role in _COMPONENTS}
        nodes = [node._replace(table=node.table.tolist())._asdict() for node in self.network]
        text = json.dumps(DBN_FORMAT.make_header({"settings": settings, "nodes": nodes})) + "\n"
        atomic_write.write_text(Path(path), text, overwrite=overwrite)

    @classmethod
    def load(cls, path: str | Path) -> "DBN":
        try:
            stored = DBN_FORMAT.validate_header(json.loads(Path(path).read_bytes()), "it")
            # A default in place of a missing setting would not fit the tables.
            settings = {name: stored["settings"][name] for name in _SETTINGS}
            settings |= {role: serialization.decode_part(role, stored["settings"][role]) for role in _COMPONENTS}
            nodes = [Node(*(node[field] for field in Node._fields)) for node in stored["nodes"]]
            return cls(**settings, network=Network(nodes))
        except (ValueError, TypeError, KeyError) as error:
            cause = f"it has no {error}." if isinstance(error, KeyError) else str(error)
            if isinstance(error, json.JSONDecodeError | UnicodeError):
                cause = f"it is truncated, or is not JSON ({error})."
            raise ValueError(f"{path} is not a DBN that this release can read: {cause}") from None

    def _validate_samples(self, samples: MotionSamples | Motion) -> MotionSamples:
        return motion_samples.validate_samples(samples, self.interval_s, self.arbitration)

    @property
    def _inner_filter(self) -> Filter:
        return self.engine.filter if isinstance(self.engine, Windowed) else self.engine

    def _with_network(self, network: Network) -> "DBN":
        """Return a copy with `network`. It keeps the class and every other field."""
        result, floor, detector = copy.copy(self), self._inner_filter.floor, self._inner_filter.detector
        DBN.__init__(result, self.interval_s, self.window, self.levels, self.arbitration, network, floor, detector)
        return result


def _validate_network(network: Network, levels: int) -> Network:
    if not isinstance(network, Network) or network.get_level_count(network.state) != len(robot_model.Intention):
        raise ValueError("network must be a Network whose state has the four levels G, R, P and N.")
    for name in dict.fromkeys(name for node in network for name in (*node.parents, node.name)):
        if network.is_observed(name) and name not in _OBSERVED_NODES:
            raise ValueError(f"The machine doesn't observe {name}. It observes {', '.join(_OBSERVED_NODES)}.")
        if network.is_observed(name) and network.get_level_count(name) != levels:
            raise ValueError(f"{name} has {network.get_level_count(name)} levels, but the DBN has levels={levels}.")
    return network


@jax.jit
def _build_time_slices(dbn: DBN, samples: MotionSamples) -> smoothing.TimeSlices:
    motion, present, intent = jax.tree.map(jnp.transpose, samples)
    return smoothing.TimeSlices(dbn.discretize_motion(motion), present, intent)


def _filter_samples(dbn: DBN, samples: tuple[Motion, Array]) -> Array:
    def filter_sample(states: Any, sample: tuple[Motion, Array]) -> tuple[Any, Array]:
        states, estimate = update_or_reset_state(dbn, states, *sample)
        return states, estimate.belief

    motion, present = jax.tree.map(jnp.transpose, samples)
    beliefs = lax.scan(filter_sample, batch_axes.broadcast_to_batch(dbn.init(), present.shape[1:]), (motion, present))[
        1
    ]
    return jnp.swapaxes(beliefs, 0, 1).T
