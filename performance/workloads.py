"""Our timed workloads. Each goes through the calls that a user makes."""

from typing import Any

import gymnasium as gym
import numpy as np

from intentgym import benchmarks, envs, estimators
from performance import loops, pyagrum_reference
from performance.timing import Workload


def make_track(estimator_name: str, shape: loops.EvidenceShape) -> Workload:
    estimator = estimators.make(estimator_name, shape[-1])
    return loops.make_filter_loop(lambda evidence: estimators.track(estimator, evidence), shape)


def make_array_copy(shape: loops.EvidenceShape) -> Workload:
    """The memory-bandwidth limit of a filter, which reads one array of `shape` and writes a new one."""
    evidence = np.ones(shape, np.float32)
    return lambda: evidence.copy().size // shape[-1]


def sample_motions(shape: tuple[int, ...]) -> estimators.Motion:
    """Draw samples from all levels of the DBN, so that no table entry is favoured."""
    rng = np.random.default_rng(0)
    d, (vx, vy), (mfx, mfy) = rng.uniform(0, 5, shape), rng.normal(0, 0.5, (2, *shape)), rng.normal(0, 12, (2, *shape))
    next_values = (value + rng.normal(0, 0.1, shape) for value in (d, vx, vy))
    return estimators.Motion(*(x.astype(np.float32) for x in (d, vx, vy, mfx, mfy, *next_values)))


def make_live_wheelchair(estimator_name: str) -> Workload:
    """Update a wheelchair estimator from a pose and a press on the host, up to the belief on the host."""
    episode = benchmarks.record("wheelchair", "manual", user="population")[0]
    signals = [{"pose": pose, "press": press} for pose, press in zip(episode["pose"], episode["press"], strict=True)]
    task: Any = envs.make_task("wheelchair", estimator_name)
    return _make_live_loop(task.estimator, signals)


def make_live_holonomic(estimator_name: str) -> Workload:
    """Update a holonomic estimator for one object."""
    task: Any = envs.make_task("room", estimator_name)
    samples = [estimators.Motion(*row) for row in np.transpose(sample_motions((500,))[:8]).tolist()]
    return _make_live_loop(task.estimator.estimator, samples)


def _make_live_loop(estimator: Any, samples: list[Any]) -> Workload:
    live = estimators.Live(estimator, samples[0])

    def update_estimator() -> int:
        for sample in samples:
            live.update(sample)
        return len(samples)

    return update_estimator


def make_dbn_filter(shape: tuple[int, int]) -> Workload:
    dbn, samples = estimators.DBN(), sample_motions(shape)
    return lambda: dbn.filter(samples).block_until_ready().size // dbn.n


def make_pyagrum_filter() -> Workload:
    """The default DBN's network and window in pyAgrum. It is given the levels, while our time includes finding them."""
    dbn = estimators.DBN()
    assert dbn.window is not None
    window, engine = dbn.window, pyagrum_reference.Engine(dbn.network, dbn.window)
    columns = {name: levels.tolist() for name, levels in dbn.discretize_motion(sample_motions((50,))).items()}
    slices = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def filter_slices() -> int:
        for end in range(window, len(slices)):
            engine.compute_posterior(slices[end - window : end])
        return len(slices) - window

    return filter_slices


def make_vector_env(env_id: str, num_envs: int, **options: Any) -> Workload:
    """Episodes are 50 steps long and out of phase, so that every step includes autoresets, as in training."""
    vector_env: Any = gym.make_vec(env_id, num_envs, max_episode_steps=50, **options)
    vector_env.reset(seed=0)
    for phase in range(50):
        vector_env.step(np.zeros(vector_env.action_space.shape, vector_env.action_space.dtype))
        if (mask := np.arange(num_envs) % 50 == phase).any():
            vector_env.reset(options={"reset_mask": mask})
    return loops.make_vector_loop(vector_env, vector_env.single_action_space, num_envs)


def make_rollout(env: str, agent: str, episode_count: int, **options: Any) -> Workload:
    """The benchmark on `population`, up to the table of episodes. Only the steps of those episodes count."""
    sweep = {name: [value] for name, value in options.items()}
    plan = benchmarks.plan(env, agent, "population", episode_count, sweep=sweep)
    return lambda: int(plan.run()["steps"].sum())
