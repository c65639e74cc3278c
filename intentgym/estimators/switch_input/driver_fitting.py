"""Fits a switch user's traits to recordings, by differentiating through the adaptive filter."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from intentgym.core import batch_axes
from intentgym.core.runtime import compilation, devices
from intentgym.estimators.protocols import Estimate
from intentgym.estimators.switch_input.adaptive_filter import Adaptive, AdaptiveState, Arrivals
from intentgym.estimators.switch_input.press_model import TRAIT_BOUNDS, SwitchModel, SwitchTraits, validate_evidence

_PARAMETER_BOUNDS = (1e-4, 1), (0, 0.99), TRAIT_BOUNDS["thrift"], (-0.99, 0.99), (1e-4, 10)
"""The bounds of the four traits, and of the rate of goal changes per metre."""


class DriverFit(NamedTuple):
    traits: SwitchTraits
    arrivals: Arrivals
    bits_per_press: float
    """The mean negative log-likelihood of the presses and labels under the fitted model."""

    def estimator(self, goals_m: Any) -> Adaptive:
        """Return the adaptive filter with the fitted parameters, for `goals_m` `[2, n]`."""
        return Adaptive(goals_m, self.traits, self.arrivals)


def fit_driver(goals_m: Any, episodes: Iterable[Mapping[str, Any]], reach_m: float = Arrivals().reach_m) -> DriverFit:
    """Return the traits and the rate of sudden changes that maximise the likelihood of `episodes`.

    An episode is a dict of `pose` `[T, 4]`, the one-hot `press` `[T, 3]` and, if there are labels, `intent` `[T]`,
    with -1 where the goal isn't known. `goals_m` is `[2, n]`.
    """
    goals_m, reach_m = SwitchModel(goals_m).goals_m, Arrivals(reach_m).reach_m
    episode_list = [episodes] if isinstance(episodes, Mapping) else episodes
    arrays = [_validate_episode(index, episode, goals_m.shape[1]) for index, episode in enumerate(episode_list)]
    if not arrays:
        raise ValueError("There are no episodes.")
    # Concatenation needs no padding for episodes of different lengths.
    rows = jax.device_put(jax.tree.map(lambda *columns: np.concatenate(columns), *arrays), devices.get_host_sharding())
    program = compilation.jit_synchronous_cached(_compute_loss)
    return maximize_likelihood(lambda parameters: program(parameters, goals_m, reach_m, rows), reach_m)


def maximize_likelihood(
    compute_loss_and_gradient: Callable[[NDArray[np.float32]], tuple[Any, Any]], reach_m: float
) -> DriverFit:
    """Minimise the loss per press, in nats, over the four traits and the rate of change."""
    from scipy.optimize import minimize  # slow to import

    def compute_objective(parameters: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        nats, gradient = compute_loss_and_gradient(parameters.astype(np.float32))
        return float(nats), np.asarray(gradient, float)

    # A weak left and a weak right button are separate local minima.
    starts = ([0.1, 0.1, 0.5, weak, Arrivals().per_m] for weak in (0.1, -0.1))
    results = (
        minimize(compute_objective, start, jac=True, bounds=_PARAMETER_BOUNDS, options={"ftol": 1e-7})
        for start in starts
    )
    best = min(results, key=lambda result: result.fun)
    *traits, per_m = best.x.tolist()
    return DriverFit(SwitchTraits(*traits), Arrivals(reach_m, per_m), best.fun / np.log(2).item())


def compute_press_losses[State, Row](
    update: Callable[[State, Row, Array], tuple[State, Estimate, Array]], initial_state: State, rows: Row, labels: Array
) -> Array:
    """Return the negative log of the probability that `update` predicts for each row's press and label."""

    def filter_row(state: State, inputs: tuple[Row, Array]) -> tuple[State, Array]:
        state, _, probability = update(state, *inputs)
        return state, -jnp.log(probability)

    return lax.scan(filter_row, initial_state, (rows, labels))[1]


def make_forward_value_and_grad(function: Callable[..., Array]) -> Callable[..., tuple[Array, Array]]:
    """Return `jax.value_and_grad` in forward mode, which for few parameters and a long scan is faster."""
    differentiate = jax.jacfwd(lambda *arguments: (function(*arguments),) * 2, has_aux=True)
    return lambda *arguments: differentiate(*arguments)[::-1]


@make_forward_value_and_grad
def _compute_loss(parameters: Array, goals_m: Array, reach_m: Array, rows: dict[str, Array]) -> Array:
    estimator = Adaptive(goals_m, SwitchTraits(*parameters[:4]), Arrivals(reach_m, parameters[4]))

    def update_state(
        state: AdaptiveState, row: dict[str, Array], label: Array
    ) -> tuple[AdaptiveState, Estimate, Array]:
        state = batch_axes.select_per_batch(row["is_first"], estimator.init(), state)
        return estimator.update_with_evidence_probability(state, row, label)

    return compute_press_losses(update_state, estimator.init(), rows, rows["intent"]).mean()


def _validate_episode(index: int, episode: Any, n_goals: int) -> dict[str, NDArray[Any]]:
    try:
        validate_evidence(
            {name: np.transpose(x) for name, x in episode.items()} if isinstance(episode, Mapping) else episode
        )
    except ValueError as error:
        raise ValueError(f"In episode {index}: {error}") from None
    pose, press = np.asarray(episode["pose"], np.float32), np.asarray(episode["press"], np.float32)
    if pose.ndim != 2 or not len(pose):
        raise ValueError(f"In episode {index}, pose must have shape [T, 4], got {pose.shape}.")
    intent = np.asarray(episode.get("intent", np.full(len(pose), -1)))
    if intent.shape != (len(pose),) or not np.isin(intent, range(-1, n_goals)).all():
        raise ValueError(f"In episode {index}, intent must be {len(pose)} goals from 0 to {n_goals - 1}, or -1.")
    return {"pose": pose, "press": press, "intent": intent.astype(np.int32), "is_first": np.arange(len(pose)) == 0}
