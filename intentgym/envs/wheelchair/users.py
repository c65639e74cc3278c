"""Simulated switch users. Only the estimator `oracle` knows which of them is driving."""

from pathlib import Path
from typing import Any

import jax.numpy as jnp
from jax import Array

from intentgym.core import batch_axes, prng, validation
from intentgym.core.pytrees import pytree, set_frozen_fields
from intentgym.estimators import Pressing
from intentgym.estimators.switch_input.press_model import (
    DEFAULT_SLIP,
    NO_PRESS,
    TRAIT_BOUNDS,
    ButtonProbabilities,
    SwitchTraits,
    compute_press_probabilities,
)
from intentgym.estimators.trajectory import model_files


@pytree
class SwitchUser:
    """A user of three buttons. Each trait is a number, or a range (low, high) that is sampled in each episode."""

    slip: Any = DEFAULT_SLIP
    """The fraction of presses that are uniformly random."""
    lag: Any = 0.0
    """The fraction of presses that repeat the previous one."""
    thrift: Any = 0.0
    """Reluctance to change button. At 1, the forward cone is 22° after a forward press and 7° after a turn."""
    weak: Any = 0.0
    """The fraction of left presses that register as forward. If negative, of right presses."""

    def __post_init__(self) -> None:
        for name, bounds in TRAIT_BOUNDS.items():
            set_frozen_fields(self, **{name: validation.validate_interval(name, getattr(self, name), *bounds)})

    def sample_traits(self, key_data: Array) -> SwitchTraits:
        """Sample each trait `[*batch]` uniformly from its range, for the episodes with `key_data` `[2, *batch]`."""
        uniforms = [
            u for pair in range(2) for u in prng.sample_uniform_pair(key_data, prng.RandomStream.USER_TRAITS, pair)
        ]
        ranges = self.slip, self.lag, self.thrift, self.weak
        return SwitchTraits(*(low + (high - low) * u for (low, high), u in zip(ranges, uniforms, strict=True)))

    def chances(self, traits: SwitchTraits, bearing_rad: Array, previous: Array) -> ButtonProbabilities:
        """Return the probabilities of left, forward and right, after the press `previous`.

        A subclass may override this with a function that is written for one episode.
        """
        return compute_press_probabilities(traits, bearing_rad, previous)

    def sample_press(self, traits: SwitchTraits, bearing_rad: Array, previous: Array, uniform: Array) -> Array:
        """Return the button that registers, for a sample `uniform` from [0, 1). All arrays are `[*batch]`.

        The result is `NO_PRESS` where an overridden `chances` is not a probability distribution.
        """
        if type(self).chances is SwitchUser.chances:
            left, _, right = self.chances(traits, bearing_rad, previous)
            return _select_button(left, right, uniform)
        compute_probabilities = batch_axes.vectorize_over_batch(lambda *args: tuple(self.chances(*args)), uniform.ndim)
        left, forward, right = compute_probabilities(traits, bearing_rad, previous)
        is_valid = (abs(left + forward + right - 1) < 1e-3) & (left > -1e-6) & (forward > -1e-6) & (right > -1e-6)
        return jnp.where(is_valid, _select_button(left, right, uniform), NO_PRESS)


def _select_button(left_probability: Array, right_probability: Array, uniform: Array) -> Array:
    return (uniform >= left_probability).astype(jnp.int32) + (uniform >= 1 - right_probability)


def load_fitted_user(path: str | Path) -> SwitchUser:
    """Return the user with the traits in a switch model's file, as `intentgym fit` writes it."""
    try:
        model = model_files.load_model(path)
    except OSError as error:
        raise ValueError(f"Cannot read the user {path}: {error.strerror}.") from None
    if not isinstance(model, Pressing):
        raise ValueError(f"{path} is a model of steering. Only one fitted to switch presses can be a simulated user.")
    return SwitchUser(**model.traits._asdict())


BENCHMARK_USERS = {
    "ideal": SwitchUser(),
    "noisy": SwitchUser(slip=0.15),
    "laggy": SwitchUser(lag=0.25),
    "thrifty": SwitchUser(thrift=1),
    "weak": SwitchUser(weak=0.3),
}
USERS = BENCHMARK_USERS | {
    "population": SwitchUser(slip=(0, 0.2), lag=(0, 0.35), thrift=(0, 1.3), weak=(-0.4, 0.4)),
}
