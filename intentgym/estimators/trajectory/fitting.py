"""Fits a trajectory model by differentiating through its filter."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from numpy.typing import NDArray

from intentgym.core.runtime import compilation, devices
from intentgym.core.runtime.fusion import prevent_fusion
from intentgym.estimators.switch_input import driver_fitting
from intentgym.estimators.switch_input.press_model import SwitchTraits
from intentgym.estimators.trajectory import sample_streams
from intentgym.estimators.trajectory.motion_features import MotionFeatures
from intentgym.estimators.trajectory.pressing import REFERENCE_SPAN_M, Pressing
from intentgym.estimators.trajectory.sample_streams import SampleStream
from intentgym.estimators.trajectory.samples import GoalLayout, TrajectorySample
from intentgym.estimators.trajectory.steering import PARAMETER_BOUNDS, Steering

_PRIOR_WEIGHT = 0.05
"""The weight of the prior at the defaults, relative to the evidence of one span. It regularises a short log."""
_MAX_SEGMENT_COUNT, _MIN_SEGMENT_ROWS = 32, 500


def fit_steering(stream: SampleStream, targets: NDArray[np.float32], size: int, steps: int = 40) -> Steering:
    """Return the model whose causal belief minimises the log-loss on `targets` `[n, rows]`, which are 0 if unknown.

    The rows are padded to `size`, so that several fits share a compiled program.
    """
    from scipy.optimize import minimize  # slow to import

    default = Steering()
    initial_parameters = {name: getattr(default, name) for name in PARAMETER_BOUNDS} | {
        "reach": default.reach * np.array([0.6, 1, 1.7], np.float32)
    }
    prior_mean = np.log(np.hstack([initial_parameters[name] for name in sorted(initial_parameters)])).astype(float)
    bounds = np.log(
        [
            PARAMETER_BOUNDS[name]
            for name in sorted(initial_parameters)
            for _ in range(np.size(initial_parameters[name]))
        ]
    )

    # The rows are filtered as a batch of segments. That splits a few runs, and is many times as fast.
    segment_count = min(max(size // _MIN_SEGMENT_ROWS, 1), _MAX_SEGMENT_COUNT)
    size += -size % segment_count
    block, set_indices = stream.get_block(0, size)
    features = jax.device_get(compilation.jit_synchronous_cached(_extract_features)(block))
    path_spans = max(float(np.hypot(features.dx, features.dy).sum()), 1)
    targets = np.pad(targets / targets.sum(), [(0, 0), (0, size - len(stream))])
    rows = jax.tree.map(
        lambda x: np.moveaxis(x.reshape(*x.shape[:-1], segment_count, -1), -1, 0), (features, set_indices, targets)
    )
    arguments = jax.device_put((initial_parameters, stream.goal_sets.layouts, *rows), devices.get_host_sharding())

    def compute_objective(log_parameters: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        nats, gradient = compilation.jit_synchronous_cached(_compute_log_loss)(
            log_parameters.astype(np.float32), *arguments
        )
        prior_gradient = _PRIOR_WEIGHT / path_spans * (log_parameters - prior_mean)
        return float(nats) + prior_gradient @ (log_parameters - prior_mean) / 2, np.asarray(
            gradient, float
        ) + prior_gradient

    best = minimize(
        compute_objective, prior_mean, jac=True, bounds=bounds, options={"maxfun": steps, "ftol": 1e-6, "maxcor": 20}
    )
    values = jax.device_get(ravel_pytree(initial_parameters)[1](np.exp(best.x).astype(np.float32)))
    return Steering(
        **{name: np.sort(np.clip(x, *PARAMETER_BOUNDS[name]), None).reshape(x.shape) for name, x in values.items()}
    )


def _extract_features(block: Array) -> MotionFeatures:
    return sample_streams.extract_block_features(Steering(), Steering().init_feature_state(), block)[1]


@jax.value_and_grad
def _compute_log_loss(
    log_parameters: Array,
    parameter_template: dict[str, Array],
    layouts: GoalLayout,
    features: MotionFeatures,
    set_indices: Array,
    targets: Array,
) -> Array:
    model = Steering(**ravel_pytree(parameter_template)[1](jnp.exp(log_parameters)))

    @jax.checkpoint  # recomputing a step is faster than loading its many arrays from memory
    def filter_row(weights: Array, row: Any) -> tuple[Array, Array]:
        features, set_indices, target = row
        terms = prevent_fusion(
            model.compute_likelihood_terms(
                features, prevent_fusion(sample_streams.gather_layouts(layouts, set_indices))
            )
        )
        weights = prevent_fusion(model.update_weights(weights, terms))
        return weights, -(target * jnp.log(model.compute_belief(weights, terms.active) + 1e-9)).sum(0)

    initial_weights = model.init(sample_streams.gather_layouts(layouts, set_indices[0]).active).weights
    return lax.scan(filter_row, initial_weights, (features, set_indices, targets))[1].sum()


def fit_pressing(stream: SampleStream, labels: NDArray[np.int16], size: int) -> Pressing:
    """Return the model that maximises the likelihood of the presses, and of the `labels` that are not negative."""
    rows = _prepare_press_rows(stream, labels, size)

    def compute_objective(parameters: NDArray[Any], reach: Any) -> tuple[Any, Any]:
        nats, gradient = jax.device_get(
            compilation.jit_synchronous_cached(_compute_press_loss)(parameters, np.float32(reach), *rows)
        )
        return nats / len(stream), gradient / len(stream)

    # Arrival is a step function of the reach, which therefore has no gradient and is found by a grid search.
    default, initial_guess = Pressing().reach, np.array([0.1, 0.1, 0.5, 0, 0.08], np.float32)
    reaches = sorted(default * 2 ** np.arange(-3, 2.1, 0.25), key=lambda reach: abs(np.log(reach / default)))
    reach = min(reaches, key=lambda reach: float(compute_objective(initial_guess, reach)[0]))
    fit = driver_fitting.maximize_likelihood(
        lambda parameters: compute_objective(parameters, reach), reach * REFERENCE_SPAN_M
    )
    return Pressing(fit.traits, reach, fit.arrivals.per_m * REFERENCE_SPAN_M)


def _prepare_press_rows(stream: SampleStream, labels: NDArray[np.int16], size: int) -> Any:
    padded = np.pad(labels.astype(np.int32), (0, size - len(labels)), constant_values=-1)
    return jax.device_put((stream.goal_sets.layouts, *stream.get_block(0, size), padded), devices.get_host_sharding())


@driver_fitting.make_forward_value_and_grad
def _compute_press_loss(
    parameters: Array, reach: Array, layouts: GoalLayout, block: Array, set_indices: Array, labels: Array
) -> Array:
    model = Pressing(SwitchTraits(*parameters[:4]), reach, parameters[4] * REFERENCE_SPAN_M)
    terms = sample_streams.move_row_axis_first(
        model.compute_likelihood_terms(TrajectorySample(*block), sample_streams.gather_layouts(layouts, set_indices))
    )
    return driver_fitting.compute_press_losses(
        model.update_with_evidence_probability, model.init(terms.active[0]), terms, labels
    ).sum()
