"""Random numbers addressed by (seed, episode, stream, step).

No sample depends on an earlier one, so an episode is the same whatever else runs beside it, and an agent's
actions cannot change its itinerary.
"""

import math
from enum import IntEnum

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

from intentgym.core import batch_axes, fastmath, validation
from intentgym.core.runtime.fusion import prevent_fusion

FIRST_TRAINING_BATCH_INDEX = 2**31
"""Training environments count their batch index from here. A benchmark uses 0, and `gym.make_vec` under 2**20."""
FIRST_VALIDATION_EPISODE = 2**31
"""Model selection counts its episodes from here. A benchmark counts its episodes from 0."""


class RandomStream(IntEnum):
    ITINERARY = 0
    USER_NOISE = 1
    USER_TRAITS = 2
    AGENT = 3
    SCENE = 4
    USER_STATE = 5


def make_seed_data(seed: int) -> NDArray[np.uint32]:
    """Return two uint32 values that depend on every bit of `seed`. `jax.random.key` would keep only the low 32."""
    return np.random.SeedSequence(validation.validate_integer("seed", seed, 0)).generate_state(2).astype(np.uint32)


def get_key_data(key: Array) -> Array:
    """Return the data `[2, *batch]` of JAX keys of shape `batch`."""
    return jnp.moveaxis(jax.random.key_data(key), -1, 0)[:2]


def derive_key(key_data: ArrayLike, major: ArrayLike, minor: ArrayLike) -> Array:
    """Return the JAX key for the counter (`major`, `minor`) under `key_data`, such as (batch index, episode)."""
    return jax.random.wrap_key_data(jnp.stack(_hash_counter(key_data, major, minor), axis=-1), impl="threefry2x32")


def derive_agent_key(episode_key: Array) -> Array:
    """Return the agent's key. The episode's key would reveal the itinerary."""
    return derive_key(get_key_data(episode_key), int(RandomStream.AGENT), 0)


def sample_uniform_pair(key_data: Array, stream: RandomStream, step: ArrayLike) -> tuple[Array, Array]:
    """Return two independent samples from [0, 1) for each batch element."""
    first, second = map(_convert_to_uniform, _hash_counter(key_data, int(stream), step))
    return first, second


def sample_uniforms(key_data: Array, stream: RandomStream, step: ArrayLike, count: int) -> Array:
    """Return independent samples `[count, *batch]` from [0, 1). A larger `count` leaves the first ones unchanged."""
    pairs = batch_axes.append_batch_axes(jnp.arange((count + 1) // 2, dtype=jnp.uint32), key_data[0])
    bits = jnp.stack(_hash_counter(key_data, int(stream) + (pairs << 8), step), axis=1)
    return _convert_to_uniform(bits.reshape(-1, *bits.shape[2:])[:count])


def convert_to_normal(uniform: Array) -> Array:
    """Convert samples from `sample_uniforms` to standard normal ones."""
    return fastmath.approximate_normal_quantile(2 * uniform - (1 - 2.0**-24))


def sample_zero_inflated(rate: float | Array, bounds: tuple[float, float], uniform: Array) -> Array:
    """Return a uniform value within `bounds` with probability `rate`, and otherwise 0, from one uniform sample."""
    return jnp.where(uniform < rate, bounds[0] + (bounds[1] - bounds[0]) * uniform / rate, 0)


def step_ornstein_uhlenbeck(value: Array, normal: Array, elapsed: float) -> Array:
    """Advance an Ornstein-Uhlenbeck process of unit variance by `elapsed` time constants."""
    return math.exp(-elapsed) * value + math.sqrt(-math.expm1(-2 * elapsed)) * normal


def _convert_to_uniform(bits: Array) -> Array:
    return (bits >> 8).astype(jnp.float32) * 2.0**-24


def _hash_counter(key_data: ArrayLike, major: ArrayLike, minor: ArrayLike) -> list[Array]:
    key = jnp.asarray(key_data)
    inputs = (jnp.asarray(value).astype(jnp.uint32) for value in (key[0], key[1], major, minor))
    return list(prevent_fusion(_apply_threefry(*inputs)))


@jax.jit
def _apply_threefry(first: Array, second: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """Threefry-2x32 (Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3"), bit for bit as JAX's own.

    JAX's is a loop on a CPU, whose counters and tables cost a single environment more than the hash.
    """
    keys = first, second, first ^ second ^ 0x1BD11BDA
    x, y = x + first, y + second
    for block in range(1, 6):
        for bits in (13, 15, 26, 6) if block % 2 else (17, 29, 16, 24):
            x = x + y
            y = x ^ (y << bits | y >> 32 - bits)
        x, y = x + keys[block % 3], y + keys[(block + 1) % 3] + block
    return x, y
