"""The peers that run in environments of their own, each in the fastest form that we know.

`python -m performance.peers FACTORY ARGUMENTS_JSON` answers each duration on standard input with a step rate.
"""

import json
import os
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

from performance import loops
from performance.timing import Workload, measure_rate, select_fastest

_HAZARD = 0.02


def make_dynamax(sequence_count: int, step_count: int, n: int) -> Workload:
    """The same model as `switching`. Returning only the beliefs lets XLA drop the other outputs."""
    from dynamax.hidden_markov_model import hmm_filter

    prior, matrix = jnp.full(n, 1 / n), (1 - _HAZARD) * jnp.eye(n) + _HAZARD / n
    run_filter = jax.jit(jax.vmap(lambda evidence: hmm_filter(prior, matrix, evidence).filtered_probs))
    return loops.make_filter_loop(run_filter, (sequence_count, step_count, n))


def make_jax_cart_pole() -> Workload:
    return loops.make_env_loop("phys2d/CartPole-v1")


def make_envpool(num_envs: int) -> Workload:
    """With one thread or one for each core, whichever is faster."""
    import envpool

    def make_pool(thread_count: int) -> Workload:
        with warnings.catch_warnings(action="ignore"):  # it warns about its own spaces
            pool = envpool.make("CartPole-v1", env_type="gymnasium", num_envs=num_envs, num_threads=thread_count)
            pool.reset()
        return loops.make_vector_loop(pool, gym.spaces.Discrete(2), num_envs)

    return select_fastest([make_pool(count) for count in {1, min(os.process_cpu_count() or 1, num_envs)}])


def make_gymnax(step_count: int = 200) -> Workload:
    """`PointRobot-misc` under `jit`, `scan` and `vmap`, at its best batch size, as one call or one for each core.

    Its actions and keys are drawn beforehand, and only the returns are computed.
    """
    import gymnax

    env, params = gymnax.make("PointRobot-misc")
    core_count = os.process_cpu_count() or 1
    threads = ThreadPoolExecutor(core_count)

    @jax.jit
    def compute_returns(keys: jax.Array, actions: jax.Array) -> jax.Array:
        def step(carry: Any, inputs: Any) -> tuple[Any, None]:
            _, state, reward, *_ = jax.vmap(env.step, (0, 0, 0, None))(inputs[0], carry[0], inputs[1], params)
            return (state, carry[1] + reward), None

        _, state = jax.vmap(env.reset, (0, None))(keys[0], params)
        return jax.lax.scan(step, (state, jnp.zeros(keys.shape[1])), (keys, actions))[0][1]

    def make_rollout(batch_size: int, call_count: int) -> Workload:
        keys = jax.random.split(jax.random.key(0), (step_count, batch_size))
        actions = jax.random.uniform(jax.random.key(1), (step_count, batch_size, 2), minval=-0.1, maxval=0.1)

        def run_rollout(_: int) -> int:
            return step_count * np.array(compute_returns(keys, actions)).size

        return lambda: run_rollout(0) if call_count == 1 else sum(threads.map(run_rollout, range(call_count)))

    return select_fastest([make_rollout(size, count) for size in (256, 4096) for count in {1, core_count}])


def serve_rates(factory_name: str, arguments: list[int]) -> None:
    replies, sys.stdout = sys.stdout, sys.stderr  # a peer's own output must not reach the reader of the replies
    workload = globals()[factory_name](*arguments)
    workload()
    print("ready", file=replies, flush=True)
    for duration_s in sys.stdin:
        print(measure_rate(workload, float(duration_s)), file=replies, flush=True)


if __name__ == "__main__":
    serve_rates(sys.argv[1], json.loads(sys.argv[2]))
