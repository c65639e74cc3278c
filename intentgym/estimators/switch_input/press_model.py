"""The user model of a three-button switch (Demeester and Hüntemann, figure 5, right)."""

import math
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from intentgym.core import batch_axes, fastmath, geometry, validation
from intentgym.core.pytrees import pytree, set_frozen_fields
from intentgym.estimators.array_types import Scalar

FORWARD_CONE_DEG = 12.0
DEFAULT_SLIP = 0.003
NO_PRESS = -1
TRAIT_BOUNDS = {"slip": (0, 1), "lag": (0, 1), "thrift": (0, 2), "weak": (-1, 1)}
_THRIFT_AFTER_FORWARD_DEG, _THRIFT_AFTER_TURN_DEG = 10.0, -5.0
_EDGE_WIDTH_RAD = math.radians(3)
_REAR_SECTOR_RAD = math.radians(170)


class Button(IntEnum):
    LEFT = 0
    FORWARD = 1
    RIGHT = 2


BUTTON_INDICES = {label: int(button) for button in Button for label in (button.name.lower(), str(button.value))}
"""Maps a button's name or number, as logs write it, to its index."""


class SwitchTraits(NamedTuple):
    """How a driver differs from the paper's model. See `envs.wheelchair.SwitchUser`.

    Each field is a number, an array over a batch, or for `Adaptive` a sequence of candidate values.
    """

    slip: Any = DEFAULT_SLIP
    """The probability that a press is uniformly random."""
    lag: Any = 0.0
    """The probability of repeating the previous press."""
    thrift: Any = 0.0
    """How much the forward cone widens after a forward press, and narrows after a turn."""
    weak: Any = 0.0
    """The probability that a left press registers as forward. A negative value applies to the right button."""


ButtonProbabilities = tuple[Array, Array, Array]
"""The probabilities of left, forward and right."""


def compute_button_probabilities(bearing_rad: Array, cone_rad: Scalar, slip: Scalar) -> ButtonProbabilities:
    """Return the probability of each button for a goal at `bearing_rad`, each of that shape.

    The driver presses forward for a goal within the half-angle `cone_rad`, toward the goal outside it, and either side
    for a goal behind. A fraction `slip` of presses is uniformly random.
    """
    # Every logistic edge is a function of this one exponential.
    decay = jnp.exp(-jnp.abs(bearing_rad) / _EDGE_WIDTH_RAD)
    cone_factor = jnp.exp(cone_rad / _EDGE_WIDTH_RAD)
    toward, away = 1 / (1 + cone_factor * decay), decay / (decay + cone_factor)
    # The rear sector's far edge, at 190°, makes both sides equally likely at exactly 180°.
    edges_rad = _REAR_SECTOR_RAD, 2 * math.pi - _REAR_SECTOR_RAD
    other_side = sum(0.5 / (1 + math.exp(edge / _EDGE_WIDTH_RAD) * decay) for edge in edges_rad)
    forward = jnp.maximum(1 - toward - away, 0)
    toward, away = toward * (1 - other_side), away + toward * other_side
    left, right = jnp.where(bearing_rad > 0, toward, away), jnp.where(bearing_rad > 0, away, toward)
    left, forward, right = ((1 - slip) * probability + slip / 3 for probability in (left, forward, right))
    return left, forward, right


def compute_intended_probabilities(thrift: Scalar, bearing_rad: Array, previous_button: Array) -> ButtonProbabilities:
    """Return the probability that the driver intends each button, after `previous_button` registered."""
    widening_deg = jnp.where(previous_button == Button.FORWARD, _THRIFT_AFTER_FORWARD_DEG, _THRIFT_AFTER_TURN_DEG)
    cone_rad = jnp.radians(FORWARD_CONE_DEG + (previous_button != NO_PRESS) * thrift * widening_deg)
    return compute_button_probabilities(bearing_rad, cone_rad, 0)


def compute_registered_probabilities(
    intended: Sequence[Array], previous_button: Array, slip: Scalar, lag: Scalar, weak_left: Scalar, weak_right: Scalar
) -> ButtonProbabilities:
    """Return the probability that each button registers, given the probabilities that each is `intended`.

    The result is linear in each argument except `previous_button`.
    """
    lag = (previous_button != NO_PRESS) * lag
    left, _, right = (
        (1 - lag) * ((1 - slip) * intended[button] + slip / 3) + lag * (previous_button == button) for button in Button
    )
    left, right = left * (1 - weak_left), right * (1 - weak_right)
    return left, 1 - left - right, right


def compute_press_probabilities(
    traits: SwitchTraits, bearing_rad: Array, previous_button: Array
) -> ButtonProbabilities:
    """Return the probability that each button registers for a driver with `traits`, after `previous_button`."""
    intended = compute_intended_probabilities(traits.thrift, bearing_rad, previous_button)
    weak_left, weak_right = (jnp.maximum(weak, 0) for weak in (traits.weak, -traits.weak))
    return compute_registered_probabilities(intended, previous_button, traits.slip, traits.lag, weak_left, weak_right)


def select_press_probability(press: Array, probabilities: ButtonProbabilities) -> Array:
    """Return the probability of the one-hot `press` `[3, *batch]`."""
    return press[0] * probabilities[0] + press[1] * probabilities[1] + press[2] * probabilities[2]


def validate_evidence(evidence: object) -> None:
    """Raise `ValueError` unless `evidence` has a valid `pose` `[4, *batch]` and a one-hot `press` `[3, *batch]`.

    Traced values are not validated.
    """
    if not isinstance(evidence, Mapping) or "pose" not in evidence or "press" not in evidence:
        raise ValueError(f"The evidence must be a dict of a pose and a press, got {evidence!r}.")
    if validation.is_traced(evidence["pose"], evidence["press"]):
        return
    pose, press = np.asarray(evidence["pose"], float), np.asarray(evidence["press"], float)
    if pose.shape[:1] != (4,) or not _check_all_vectors(_is_pose, pose):
        raise ValueError(f"A pose must be finite: x, y, and the cosine and the sine of the heading. Got {pose}.")
    if press.shape != (len(Button), *pose.shape[1:]) or not _check_all_vectors(_is_one_hot, press):
        raise ValueError(f"A press must be one-hot (left, forward, right), one for each pose. Got {press}.")


def _check_all_vectors(predicate: Callable[..., Any], vectors: NDArray[Any]) -> bool:
    """Return whether every vector `[size, *batch]` satisfies `predicate`, which takes its components."""
    # A single vector is tested as Python floats, because NumPy's overhead would exceed the time of a live update.
    return predicate(*vectors.tolist()) if vectors.ndim == 1 else predicate(*vectors).all()


def _is_pose(x: Any, y: Any, cos: Any, sin: Any) -> Any:
    return (abs(x) < math.inf) & (abs(y) < math.inf) & (abs((cos * cos + sin * sin) ** 0.5 - 1) <= 0.01)


def _is_one_hot(left: Any, forward: Any, right: Any) -> Any:
    return (left + forward + right == 1) & (1 * (left == 0) + (forward == 0) + (right == 0) == 2)


def compute_goal_offsets(goals_m: Any, pose: Array) -> tuple[Array, Array]:
    """Return the forward and leftward offsets `[n, *batch]` of `goals_m` `[2, n]` from `pose` (x, y, cos, sin)."""
    goals = batch_axes.append_batch_axes(goals_m, pose[0])
    return geometry.rotate_into_frame(goals[0] - pose[0], goals[1] - pose[1], pose[2], pose[3])


@pytree
class SwitchModel:
    """The paper's user model p_user, in which a press depends only on the goal's bearing.

    `goals_m` is `[2, n]`. The evidence holds `pose` (x, y, cos, sin) and the one-hot `press` made there.
    """

    goals_m: Any
    cone_deg: Scalar = FORWARD_CONE_DEG
    slip: Scalar = DEFAULT_SLIP
    supports_batch_axes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        goals_m = validation.validate_numbers("Each goal coordinate", self.goals_m, -1e4, 1e4)
        if np.ndim(goals_m) != 2 or len(goals_m) != 2:
            raise ValueError(f"goals_m must have shape [2, n], got {np.shape(goals_m)}.")
        cone_deg = validation.validate_number("cone_deg", self.cone_deg, 0, 90)
        slip = validation.validate_number("slip", self.slip, 0, 1)
        set_frozen_fields(self, goals_m=goals_m, cone_deg=cone_deg, slip=slip)

    def __call__(self, evidence: Mapping[str, Array]) -> Array:
        """Return the log-likelihood `[n, *batch]` of the press under each goal."""
        bearing_rad = geometry.compute_bearing_rad(*compute_goal_offsets(self.goals_m, evidence["pose"]))
        probabilities = compute_button_probabilities(bearing_rad, jnp.radians(self.cone_deg), self.slip)
        return fastmath.approximate_log(select_press_probability(evidence["press"], probabilities))
