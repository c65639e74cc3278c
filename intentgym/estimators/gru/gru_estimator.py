"""The base of the GRU estimators: their files, and the Bayes update that their networks parameterise."""

import functools
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from intentgym.core import batch_axes, fastmath, validation
from intentgym.core.io import file_formats
from intentgym.core.pytrees import pytree, set_frozen_fields
from intentgym.estimators import serialization
from intentgym.estimators.detectors import ChangePosterior, Comparison
from intentgym.estimators.gru import layers
from intentgym.estimators.protocols import Estimate

GRU_FILE_FORMAT = file_formats.FileFormat("intentgym-gru", 2, "gru model")
BUILTIN_WEIGHTS_DIRECTORY = Path(__file__).parent / "weights"
N_OUTPUTS = 3
"""For each intention: a log-likelihood, the log-odds that it has just ended, and its log-weight as the next one."""
_HAZARD_OFFSET = -4.0
"""Changes are rare, so an output of 0 is a hazard of 2%."""
_MIN_HAZARD = 2e-4
"""Simulated users never change their goal at rest, but people do."""


class PosteriorState(NamedTuple):
    belief: Array
    detector: tuple[Array, ...]


@pytree
class GRUEstimator:
    """A network whose outputs parameterise a Bayes update. Subclasses define the network.

    The score is the probability of a change in the last `window` signals that no alarm has reported.
    """

    weights: layers.Weights
    threshold: Any = 0.5
    threshold_range: ClassVar[tuple[float, float]] = 0, 1
    supports_batch_axes: ClassVar[bool] = True
    uses_matrix_products: ClassVar[bool] = True
    task: ClassVar[str]
    window: ClassVar[int]
    weight_shapes: ClassVar[layers.WeightShapes]
    memory_steps: ClassVar[dict[str, float]]
    header_fields: ClassVar[tuple[str, ...]] = ("threshold",)
    """The fields that a file stores in its header: all except `weights`."""

    def __post_init__(self) -> None:
        set_frozen_fields(self, weights=self._validate_weights(self.weights), threshold=self._detector.threshold)

    @classmethod
    def make_untrained(cls, seed: int = 0) -> Self:
        weights = layers.initialize_weights(cls.weight_shapes, np.random.default_rng(seed), cls.memory_steps)
        weights["output.matrix"] *= 0.1  # a confident initial belief makes the gradients unstable
        return cls(weights)

    @classmethod
    @functools.cache
    def shipped(cls) -> Self:
        """Return the built-in model, which has the name `gru`."""
        return cls.load(BUILTIN_WEIGHTS_DIRECTORY / f"{cls.task}.npz")

    @classmethod
    def load(cls, path: str | Path) -> Self:
        header, weights = GRU_FILE_FORMAT.read(path)
        try:
            cls._require_task(header.get("task"))
            field_names = ("threshold",) if header["format_version"] == 1 else cls.header_fields
            return cls(weights, **{name: header[name] for name in field_names})
        except KeyError as error:
            raise ValueError(f"{path}: the header has no key {error}.") from None
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None

    def save(self, path: str | Path, *, overwrite: bool = False, training: Any = None) -> None:
        """Write every field of the model. `training` is metadata, which the header stores as JSON."""
        serialization.reject_extra_fields(self, ("weights", *self.header_fields))
        header = {name: serialization.encode_value(getattr(self, name)) for name in self.header_fields}
        header |= {"task": self.task, "training": training}
        GRU_FILE_FORMAT.write(path, header, self.weights, overwrite=overwrite)

    @classmethod
    def validate_model_task(cls, estimator: object) -> None:
        if isinstance(estimator, GRUEstimator):
            cls._require_task(estimator.task)

    @classmethod
    def _require_task(cls, task: object) -> None:
        if task != cls.task:
            raise ValueError(f"The model was trained for the {task} task, not the {cls.task} task.")

    @classmethod
    def _validate_weights(cls, weights: layers.Weights) -> dict[str, Any]:
        if mismatches := sorted(set(weights) ^ set(cls.weight_shapes)):
            raise ValueError(
                f"The weight {mismatches[0]!r} is {'missing' if mismatches[0] in cls.weight_shapes else 'unknown'}."
            )
        for name, shape in cls.weight_shapes.items():
            if (actual_shape := np.shape(weights[name])) != shape:
                raise ValueError(f"The weight {name!r} must have shape {shape}, got {actual_shape}.")
        if validation.is_traced(weights):
            return dict(weights)
        arrays = {name: np.asarray(weights[name]) for name in cls.weight_shapes}
        for name, array in arrays.items():
            if array.dtype.kind != "f" or not np.all(np.abs(array) <= validation.MAX_FLOAT32):
                raise ValueError(f"The weight {name!r} must hold finite floats.")
        return {name: array.astype(np.float32) for name, array in arrays.items()}

    @property
    def _detector(self) -> ChangePosterior:
        return ChangePosterior(self.threshold, self.window)

    def _init_posterior(self, n: int) -> PosteriorState:
        uniform = jnp.full(n, 1 / n, jnp.float32)
        return PosteriorState(uniform, tuple(probability * uniform for probability in self._detector.init()))

    def _update_posterior(self, previous: PosteriorState, outputs: Array) -> tuple[PosteriorState, Estimate]:
        """Predict with the hazards and condition on the likelihoods in `outputs`, `[N_OUTPUTS, n, *batch]`."""
        log_likelihood, end_log_odds, log_next_prior = outputs
        hazard = _MIN_HAZARD + (1 - _MIN_HAZARD) * jax.nn.sigmoid(end_log_odds + _HAZARD_OFFSET)
        next_prior, _ = _exponentiate_scaled(log_next_prior)
        inflow = next_prior * (
            batch_axes.sum_first_axis(hazard * previous.belief) / batch_axes.sum_first_axis(next_prior)
        )
        predicted = (1 - hazard) * previous.belief + inflow
        likelihood, log_scale = _exponentiate_scaled(log_likelihood)
        comparison = Comparison(predicted, inflow, likelihood, None, None, False, log_scale)
        detector, score, changed = self._detector.update(previous.detector, comparison)
        belief = predicted * likelihood / batch_axes.sum_first_axis(predicted * likelihood)
        return PosteriorState(belief, detector), Estimate(belief, score, changed, jnp.zeros_like(changed))


def encode_belief(belief: Array) -> Array:
    """Return the log-ratio of `belief` to a uniform one, a network input that does not depend on the goal count."""
    return fastmath.approximate_log(len(belief) * belief + 1e-4) / 4


def _exponentiate_scaled(log_values: Array) -> tuple[Array, Array]:
    """Return exponentials scaled to [1e-7, 1], so that every intention stays recoverable, and their log-scale."""
    maximum = jax.lax.stop_gradient(batch_axes.reduce_first_axis(jnp.maximum, log_values))
    return jnp.exp(jnp.maximum(log_values - maximum, -16)), maximum
