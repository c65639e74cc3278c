"""Custom arbitration rules, which combine the user's command and the machine's action into the applied force.

An estimator recovers the user's force by inverting the rule. That is possible for a linear blend,
`share * command + contribution`, whose two terms do not depend on the command. Each rule is therefore classified
once, when the task is built.
"""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

from intentgym.core import batch_axes, geometry, plugin_loading, validation
from intentgym.envs.holonomic import jaxpr_analysis, physics
from intentgym.envs.protocols import Observation
from intentgym.estimators.holonomic import robot_model

type ArbitrationFunction = Callable[[Array, Array, Observation], ArrayLike]
"""`(command [2], action [action_size], observation) -> force [2]` for one episode, all as fractions of 30 N.

The optional attribute `action_size` (default 2) gives the action further components, each in [0, 1].
"""

_MAX_ACTION_SIZE = 16
_TOLERANCE = 1e-5
_RANDOM_PROBE_COUNT = 4096


@dataclasses.dataclass(frozen=True)
class WeightedBlend:
    """Applies `(1 - weight) * command + weight * force`, for an agent whose action is `(force x, force y, weight)`."""

    action_size: ClassVar[int] = 3

    def __call__(self, command: Array, action: Array, observation: Observation) -> Array:
        return (1 - action[2]) * command + action[2] * action[:2]


class BlendTerms(NamedTuple):
    """The applied force is `human_share * command + machine_contribution`. These are fields of the observation."""

    human_share: Array
    """`[1, *batch]`"""
    machine_contribution: Array
    """`[2, *batch]`, as a fraction of 30 N."""


class _Probes(NamedTuple):
    """Sample arguments of a rule, along the last axis."""

    command: NDArray[np.float32]
    action: NDArray[np.float32]
    observation: dict[str, NDArray[np.float32]]


class ArbitrationRule:
    """A validated and classified `ArbitrationFunction`, for a static field.

    It equals the option that it was built from, and the name of an equivalent built-in rule. Two custom rules are
    equal only if one is a copy of the other, so a function whose globals have changed is traced again.
    """

    action_size: int
    is_linear_blend: bool
    equivalent_name: str | None
    """The built-in rule that gives the same forces, if there is one. The task then runs that rule."""

    def __init__(self, source: str | ArbitrationFunction, observation_spaces: Mapping[str, spaces.Box]) -> None:
        self._source, self._token = source, plugin_loading.TraceToken()
        target = plugin_loading.resolve_plugin(source) if isinstance(source, str) else source
        try:
            self._function = plugin_loading.instantiate_plugin(target)
        except Exception as error:
            raise ValueError(f"Cannot build arbitration={self!r}: {plugin_loading.describe_error(error)}") from error
        if not callable(self._function):
            raise ValueError(f"arbitration={self!r} must be a function, got {self._function!r}.")
        self.action_size = validation.validate_integer(
            f"action_size of arbitration={self!r}", getattr(self._function, "action_size", 2), 2, _MAX_ACTION_SIZE
        )
        with jax.core.eval_context(), jax.enable_x64(False):
            self._classify(_make_probes(self.action_size, observation_spaces))

    def __repr__(self) -> str:
        return (
            repr(self._source)
            if isinstance(self._source, str)
            else getattr(self._source, "__name__", type(self._source).__name__)
        )

    def __hash__(self) -> int:
        return hash(self.equivalent_name or self._token)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, ArbitrationRule):
            return (self.equivalent_name or self._token) == (other.equivalent_name or other._token)
        return other is not None and other in (self.equivalent_name, self._source, self._function)

    def compute_force(self, command: Array, action: Array, observation: Observation) -> tuple[Array, Array]:
        """Return the saturated force `[2, *batch]`, and whether the rule's result is finite. If not, the force is 0."""
        force = batch_axes.vectorize_over_batch(self._call, command.ndim - 1)(command, action, observation)
        is_finite = jnp.isfinite(force[0]) & jnp.isfinite(force[1])
        return physics.saturate_stick(jnp.where(is_finite, force, 0)), is_finite

    def compute_blend_terms(self, action: Array, observation: Observation) -> BlendTerms:
        """Return the terms of a linear blend. The share is NaN for arguments at which the rule is not one.

        The user's command is not an argument, so the terms cannot reveal it.
        """
        call = batch_axes.vectorize_over_batch(self._call, action.ndim - 1)
        commands = batch_axes.broadcast_to_batch(np.eye(3, 2, -1, np.float32), action.shape[1:])
        contribution, along_x, along_y = (call(command, action, observation) for command in commands)
        share = along_x[0] - contribution[0]
        anisotropy = abs(along_x - contribution - share * commands[1])
        anisotropy += abs(along_y - contribution - share * commands[2])
        is_unsaturated = (share >= -_TOLERANCE) & (share + geometry.hypot(*contribution) <= 1 + _TOLERANCE)
        is_blend = is_unsaturated & (anisotropy[0] + anisotropy[1] <= _TOLERANCE)
        return BlendTerms(jnp.where(is_blend, share, jnp.nan)[None], contribution)

    def _call(self, command: Array, action: Array, observation: Observation) -> Array:
        force = jnp.asarray(self._function(command, action, dict(observation)))
        if force.shape != (2,) or force.dtype.kind not in "iuf":
            raise ValueError(f"It must return real numbers of shape (2,), got {force.dtype} of shape {force.shape}.")
        return force.astype(jnp.float32)

    def _classify(self, probes: _Probes) -> None:
        """Set `is_linear_blend` and `equivalent_name`. Raise `ValueError` if the function cannot be traced."""
        example = jax.tree.map(lambda values: values[..., 0], probes)
        try:
            jaxpr = jax.make_jaxpr(self._call)(*example).jaxpr
        except Exception as error:
            raise ValueError(
                f"arbitration={self!r} failed. {plugin_loading.describe_error(error)} A rule is a JAX function "
                f"(command, action, observation) -> force, and its observation has {', '.join(probes.observation)}."
            ) from error
        self.is_linear_blend, self.equivalent_name = False, None
        if not jaxpr_analysis.is_affine_in_input(jaxpr, 0):
            return

        def evaluate_probes(command: Array, action: Array, observation: Observation) -> tuple[Array, BlendTerms]:
            force = batch_axes.vectorize_over_batch(self._call, 1)(command, action, observation)
            return force, self.compute_blend_terms(action, observation)

        force, (share, contribution) = jax.device_get(jax.jit(evaluate_probes)(*probes))
        is_finite = np.isfinite(force).all(0)  # any other result is reported in the step where it occurs
        matches_force = partial(np.isclose, force, rtol=0, atol=_TOLERANCE / 10)
        with np.errstate(invalid="ignore"):
            self.is_linear_blend = bool(np.all(matches_force(share * probes.command + contribution) | ~is_finite))
        reads_observation = jaxpr_analysis.uses_inputs(jaxpr, slice(2, None))
        if reads_observation or self.action_size != 2:
            return
        for name, shares in robot_model.HUMAN_SHARES.items():
            named_share = np.where(probes.action.any(0), *shares)
            if matches_force(named_share * probes.command + (1 - named_share) * probes.action).all():
                self.equivalent_name = name


def resolve_arbitration(
    arbitration: str | ArbitrationFunction | ArbitrationRule, observation_spaces: Mapping[str, spaces.Box]
) -> str | ArbitrationRule:
    """Return the option `arbitration` as a built-in name, or as a rule for a function or a `module:object`."""
    if isinstance(arbitration, ArbitrationRule):
        arbitration = arbitration._source
    if callable(arbitration) or plugin_loading.is_plugin(arbitration):
        return ArbitrationRule(arbitration, observation_spaces)
    if not isinstance(arbitration, str) or arbitration not in robot_model.HUMAN_SHARES:
        raise ValueError(
            f"Unknown arbitration {arbitration!r}. Choose from: {', '.join(robot_model.HUMAN_SHARES)}, "
            "or pass a function or module:object."
        )
    return arbitration


def _make_probes(action_size: int, observation_spaces: Mapping[str, spaces.Box]) -> _Probes:
    """Return fixed sample arguments. The actions cover a grid, and every length from 1e-18 to saturation."""
    rng = np.random.default_rng(0)
    grid = np.mgrid[-20:21, -20:21].reshape(2, -1) / 20
    random_sticks = rng.uniform(-1, 1, (2, _RANDOM_PROBE_COUNT))
    sticks = np.hstack([grid, random_sticks, random_sticks * 10 ** rng.uniform(-18, 0, _RANDOM_PROBE_COUNT)])
    sticks /= np.maximum(np.hypot(*sticks), 1)

    def sample_box(space: spaces.Box) -> NDArray[np.float32]:
        fractions = rng.uniform(-0.5, 1.5, (*space.shape, sticks.shape[1])).clip(0, 1)  # half lie on a bound
        return (space.low[..., None] + (space.high - space.low)[..., None] * fractions).astype(np.float32)

    action = np.vstack([sticks, sample_box(spaces.Box(0, 1, (_MAX_ACTION_SIZE,)))])[:action_size]
    observation = {name: sample_box(space) for name, space in observation_spaces.items()}
    return _Probes(rng.permutation(sticks, axis=1).astype(np.float32), action.astype(np.float32), observation)
