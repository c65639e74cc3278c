"""Dense layers and gated recurrent units, on vectors `[size, *batch]`.

A network's weights are one flat dict. A layer is the entries under its name.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from intentgym.core import batch_axes
from intentgym.core.runtime.fusion import prevent_fusion

Weights = Mapping[str, Any]
WeightShapes = dict[str, tuple[int, ...]]
_MIN_MATMUL_BATCH = 32
"""A smaller batch is multiplied elementwise, because `compilation.call_as_single_kernel` excludes `matmul`."""


def get_dense_shapes(name: str, inputs: int, outputs: int) -> WeightShapes:
    return {f"{name}.matrix": (outputs, inputs), f"{name}.bias": (outputs,)}


def get_gru_shapes(name: str, inputs: int, size: int) -> WeightShapes:
    return get_dense_shapes(name, inputs, 3 * size) | {f"{name}.recurrent": (3 * size, size)}


def apply_dense(weights: Weights, name: str, inputs: Array) -> Array:
    return _multiply_matrix(weights[f"{name}.matrix"], inputs) + batch_axes.append_batch_axes(
        weights[f"{name}.bias"], inputs[0]
    )


def apply_gru(weights: Weights, name: str, hidden: Array, inputs: Array, shared: Array | int = 0) -> Array:
    """Return the next hidden state (Cho et al., 2014). `shared` is added to the input's projection."""
    from_input = jnp.split(apply_dense(weights, name, inputs) + shared, 3)
    from_hidden = jnp.split(_multiply_matrix(weights[f"{name}.recurrent"], hidden), 3)
    reset, update = jax.nn.sigmoid(from_input[0] + from_hidden[0]), jax.nn.sigmoid(from_input[1] + from_hidden[1])
    return hidden + update * (jnp.tanh(from_input[2] + reset * from_hidden[2]) - hidden)


def initialize_weights(
    shapes: WeightShapes, rng: np.random.Generator, memory_steps: Mapping[str, float]
) -> dict[str, Any]:
    """Return initial weights. The time constants of each GRU's units range from 1 to its `memory_steps`."""
    weights = {
        name: rng.normal(0, shape[1] ** -0.5, shape) if len(shape) == 2 else np.zeros(shape)
        for name, shape in shapes.items()
    }
    for name, max_steps in memory_steps.items():
        _, update, _ = np.split(weights[f"{name}.bias"], 3)
        update[:] = np.linspace(2, -np.log(max_steps), len(update))
    return weights


def _multiply_matrix(matrix: Any, vectors: Array) -> Array:
    flat = vectors.reshape(len(vectors), -1)  # one batch axis gets the CPU's plain product, with no transposes
    if flat.shape[1] < _MIN_MATMUL_BATCH:
        product = prevent_fusion((matrix.T[:, :, None] * prevent_fusion(flat)[:, None]).sum(0))
    else:
        product = jnp.matmul(matrix, flat, precision="highest")  # a GPU would round to TF32
    return product.reshape(len(matrix), *vectors.shape[1:])
