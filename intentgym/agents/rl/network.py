"""A policy's network, in JAX."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from intentgym.core import batch_axes, validation
from intentgym.core.pytrees import pytree, set_frozen_fields, static
from intentgym.estimators.gru import layers

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "Identity": lambda x: x,
    "Tanh": jnp.tanh,
    "ReLU": jax.nn.relu,
    "LeakyReLU": jax.nn.leaky_relu,
    "ELU": jax.nn.elu,
    "SiLU": jax.nn.silu,
    "GELU": partial(jax.nn.gelu, approximate=False),
    "ClippedTanh": lambda x: jnp.tanh(jnp.clip(x, -2, 2)),
}
"""Keyed by torch's class names, with its default settings. ClippedTanh is the output of SAC under `use_sde`."""
_NORMALIZER_KEYS = "input.mean", "input.scale", "input.limit"
_ACTION_BOUND_KEYS = "output.low", "output.high"


@pytree
class PolicyNetwork:
    """A multilayer perceptron, with the weights `0.matrix`, `0.bias` and so on, and one activation for each layer.

    `weights` may also hold statistics that normalise the input, and action bounds other than ±1.
    """

    weights: Mapping[str, Any]
    activations: tuple[str, ...] = static()
    uses_matrix_products: ClassVar[bool] = True

    def __post_init__(self) -> None:
        for name in self.activations:
            validation.validate_choice("activation", name, ACTIVATIONS)
        weights = {name: np.asarray(array) for name, array in self.weights.items()}
        if invalid := [name for name, x in weights.items() if x.dtype.kind != "f" or not np.isfinite(x).all()]:
            raise ValueError(f"The network's {invalid[0]} holds values other than finite floats.")
        if not self.activations or {name: x.shape for name, x in weights.items()} != self._get_expected_shapes(weights):
            raise ValueError(f"The weights' shapes do not form {len(self.activations)} consecutive dense layers.")
        set_frozen_fields(self, weights={name: x.astype(np.float32) for name, x in weights.items()})

    def _get_expected_shapes(self, weights: Mapping[str, Any]) -> layers.WeightShapes:
        size = (0, *np.shape(weights.get("0.matrix", ())))[-1]
        shapes: layers.WeightShapes = dict.fromkeys(_NORMALIZER_KEYS if _NORMALIZER_KEYS[0] in weights else (), (size,))
        for index in range(len(self.activations)):
            shapes |= layers.get_dense_shapes(str(index), size, size := np.size(weights.get(f"{index}.bias", ())))
        return shapes | dict.fromkeys(_ACTION_BOUND_KEYS if _ACTION_BOUND_KEYS[0] in weights else (), (size,))

    @property
    def input_output_sizes(self) -> tuple[int, int]:
        """The number of inputs and the number of outputs."""
        return self.weights["0.matrix"].shape[1], len(self.weights[f"{len(self.activations) - 1}.bias"])

    def clip_to_action_bounds(self, outputs: Array) -> Array:
        """Clip `outputs` `[output_size, *batch]` to the bounds of the continuous action space."""
        if _ACTION_BOUND_KEYS[0] not in self.weights:
            return jnp.clip(outputs, -1, 1)
        low, high = (batch_axes.append_batch_axes(self.weights[name], outputs[0]) for name in _ACTION_BOUND_KEYS)
        return jnp.clip(outputs, low, high)

    def __call__(self, values: Array) -> Array:
        """Map `values` `[input_size, *batch]` to `[output_size, *batch]`."""
        if _NORMALIZER_KEYS[0] in self.weights:
            mean, scale, limit = (
                batch_axes.append_batch_axes(self.weights[name], values[0]) for name in _NORMALIZER_KEYS
            )
            values = jnp.clip((values - mean) / scale, -limit, limit)
        for index, name in enumerate(self.activations):
            values = ACTIVATIONS[name](layers.apply_dense(self.weights, str(index), values))
        return values
