"""Check the batched paths on JAX's default device, such as a GPU, against the CPU, and time both."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import gymnasium as gym
import jax
import numpy as np
from numpy.typing import ArrayLike

from intentgym import benchmarks, estimators

sys.path.append(str(Path(__file__).resolve().parent.parent))  # `performance` is in the clone, and not in the wheel
from performance import timing, workloads

WHEELCHAIR, ROOM = "intentgym/Wheelchair-v0", "intentgym/HolonomicRoom-v0"


def step_vector_env(env_id: str, actions: np.ndarray) -> np.ndarray:
    vector_env = gym.make_vec(env_id, actions.shape[1], user="population", max_episode_steps=50)
    vector_env.reset(seed=0)
    return np.stack([vector_env.step(batch)[0] for batch in actions], axis=1)


def compute_outputs() -> Iterator[tuple[str, ArrayLike]]:
    """Yield each path's name and output, with a row for each sequence, environment or episode."""
    rng = np.random.default_rng(0)
    evidence = rng.normal(0, 3, (1024, 200, 24)).astype(np.float32)
    for name in estimators.FILTER_FACTORIES:
        yield f"track {name}", estimators.track(estimators.make(name, 24), evidence).belief
    yield "make_vec wheelchair", step_vector_env(WHEELCHAIR, rng.integers(44, size=(120, 1024)))
    yield "make_vec room", step_vector_env(ROOM, rng.uniform(-1, 1, (120, 1024, 2)))
    for (env, agent), episodes in benchmarks.run(episodes=200).groupby(["env", "agent"], sort=False):
        yield f"bench {env} {agent}", episodes[["steps", "return", "changes"]]


def list_workloads(episode_count: int) -> dict[str, Callable[[], timing.Workload]]:
    return {
        "track switching, 16,384 × 200": partial(workloads.make_track, "switching", (16_384, 200, 24)),
        "track kld, 16,384 × 200": partial(workloads.make_track, "kld", (16_384, 200, 24)),
        "make_vec wheelchair, 4,096": partial(workloads.make_vector_env, WHEELCHAIR, 4096),
        "make_vec wheelchair, 65,536": partial(workloads.make_vector_env, WHEELCHAIR, 65_536),
        "make_vec room, 4,096": partial(workloads.make_vector_env, ROOM, 4096),
        "fused manual+kld": partial(workloads.make_rollout, "wheelchair", "manual+kld", episode_count),
        "fused greedy+kld": partial(workloads.make_rollout, "wheelchair", "greedy+kld", episode_count),
        "fused room compliant+dbn": partial(workloads.make_rollout, "room", "compliant+dbn", episode_count // 10),
    }


def measure_rates(episode_count: int) -> Iterator[tuple[str, float]]:
    for name, make_workload in list_workloads(episode_count).items():
        workload = make_workload()
        workload()  # compiles
        yield name, timing.measure_rate(workload, 1)


def main() -> None:
    device, cpu = jax.devices()[0], jax.devices("cpu")[0]
    if device == cpu:
        raise SystemExit("JAX finds only a CPU, so there is no device to compare with it.")
    print(f"{device.device_kind} against the CPU, jax {jax.__version__}")
    with jax.default_device(cpu):
        expected, cpu_rates = dict(compute_outputs()), dict(measure_rates(20_000))
    for name, output in compute_outputs():
        is_close = np.isclose(np.asarray(output), np.asarray(expected[name]), rtol=1e-4, atol=1e-4)
        print(f"{name:<32} {is_close.reshape(len(is_close), -1).all(1).mean():.1%} of rows agree", flush=True)
    for name, rate in measure_rates(500_000):
        print(
            f"{name:<32} {rate / 1e6:8.1f} M steps a second, and {cpu_rates[name] / 1e6:.1f} M on the CPU", flush=True
        )


if __name__ == "__main__":
    main()
