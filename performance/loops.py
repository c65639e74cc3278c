"""The loops that time both our code and the peers'. It imports no intentgym, which the peers' environments lack."""

from collections.abc import Callable
from typing import Any, Protocol

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from performance.timing import Workload

type EvidenceShape = tuple[int, int, int]
"""The numbers of sequences, steps and intentions."""


class VectorEnv(Protocol):
    def step(self, actions: Any, /) -> object: ...


def make_filter_loop(run_filter: Callable[[jax.Array], object], shape: EvidenceShape) -> Workload:
    evidence = jnp.asarray(3 * np.random.default_rng(0).standard_normal(shape, np.float32))

    def filter_sequences() -> int:
        jax.block_until_ready(run_filter(evidence))
        return shape[0] * shape[1]

    return filter_sequences


def make_env_loop(env_id: str, *, resets: bool = False, **options: Any) -> Workload:
    """Step `gym.make(env_id)`, with its default wrappers, on random actions.

    Without `resets` it steps past an episode's end. A peer with short episodes would otherwise reset more often.
    """
    env = gym.make(env_id, **options)
    env.reset(seed=0)
    samples = _sample_actions(env.action_space, 500)
    actions = samples.tolist() if samples.ndim == 1 else list(samples)

    def step_env() -> int:
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if resets and (terminated or truncated):
                env.reset()
        return len(actions)

    return step_env


def make_vector_loop(vector_env: VectorEnv, action_space: gym.Space[Any], num_envs: int) -> Workload:
    actions = _sample_actions(action_space, 16 if num_envs <= 4096 else 2, num_envs)

    def step_vector_env() -> int:
        for batch in actions:
            vector_env.step(batch)
        return len(actions) * num_envs

    return step_vector_env


def _sample_actions(space: gym.Space[Any], *shape: int) -> NDArray[Any]:
    rng = np.random.default_rng(0)
    if isinstance(space, gym.spaces.Discrete):
        return rng.integers(int(space.n), size=shape, dtype=np.int32)
    assert isinstance(space, gym.spaces.Box)
    return rng.uniform(space.low, space.high, (*shape, *space.shape)).astype(np.float32)
