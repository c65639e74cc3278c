"""The programs that a GPU gets, run here on whatever device there is, against the CPU's own."""

import json
import os
import re
import subprocess
import sys

import gymnasium as gym
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from intentgym import agents, benchmarks, estimators
from intentgym.core.runtime import compilation, devices, jax_internals

EVIDENCE = np.random.default_rng(0).normal(0, 3, (5, 20, 6))


def track_beliefs():
    return estimators.track(estimators.make("kld", 6), EVIDENCE - 1e9, np.arange(6) > 0).belief


def step_wheelchairs():
    envs = gym.make_vec("intentgym/Wheelchair-v0", 4, max_episode_steps=5)
    policy, observations = agents.Policy("greedy", envs), [envs.reset(seed=0)[0]]
    for _ in range(12):
        observations.append(envs.step(policy(observations[-1]))[0])
    return np.array(observations)


def benchmark_wheelchair():
    return benchmarks.run(agents="manual+kld", users="noisy", episodes=20, batch_size=8)[
        ["steps", "return", "detected"]
    ]


def step_walls():
    envs = gym.make_vec("intentgym/HolonomicWall-v0", 40, max_episode_steps=7, autoreset_mode="SameStep")
    envs.reset(seed=0)
    return np.array([envs.step(np.full((40, 2), 0.3))[0] for _ in range(16)])


def benchmark_wall():
    return benchmarks.run("wall", "barrier", "ideal", episodes=8)[["steps", "return", "drift_m"]]


@pytest.mark.parametrize("path", [track_beliefs, step_wheelchairs, benchmark_wheelchair, step_walls, benchmark_wall])
@pytest.mark.usefixtures("no_xla_optimizations")
def test_accelerator_program_matches_cpu_program(path, monkeypatch):
    expected = path()
    monkeypatch.setattr(devices, "is_on_cpu", lambda value=None: False)
    assert_allclose(path(), expected, rtol=1e-4, atol=1e-5)


def test_public_jax_runtime_matches_internals():
    script = f"import runpy; print(runpy.run_path({__file__!r})['step_wheelchairs']().tolist())"
    variables = os.environ | {jax_internals.DISABLING_VARIABLE: "1"}
    output = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True, check=True).stdout
    assert_allclose(json.loads(output), step_wheelchairs(), rtol=1e-4, atol=1e-5)


def test_accelerator_path_rejects_nan(monkeypatch):
    monkeypatch.setattr(devices, "is_on_cpu", lambda value=None: False)
    with pytest.raises(ValueError, match=r"index \(0, 0, 0\) is NaN"):
        estimators.track(estimators.make("kld", 6), EVIDENCE * np.nan)


@pytest.mark.parametrize(
    ("device", "episodes", "expected"),
    [("cuda", 10, 1 << 19), ("GPU:1", 10, 1 << 19), ("cpu", 10, 512), ("cpu", 8000, 1000), ("cpu", 10**6, 4096)],
)
def test_default_batch_size_depends_on_device(device, episodes, expected, monkeypatch):
    monkeypatch.setattr(devices, "get_core_count", lambda: 8)
    assert benchmarks.plan("wheelchair", "manual", "ideal", episodes, device=device).batch_size == expected


def test_rollout_lowers_for_cuda_without_host_calls(monkeypatch):
    programs, jit = [], compilation.jit_cached

    def jit_and_record(function, **options):
        def call(*arguments):
            programs.append(
                jax.jit(function, **options).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
            )
            return jit(function, **options)(*arguments)

        return call

    monkeypatch.setattr(devices, "is_on_cpu", lambda value=None: False)
    monkeypatch.setattr(compilation, "jit_cached", jit_and_record)
    benchmarks.run(agents="manual+kld", users="noisy", episodes=8)
    assert len(programs) == 2  # the first states, and then every step of every episode
    assert not re.search(r"custom_call|stablehlo\.(infeed|outfeed|send|recv)|xla_cpu", "".join(programs))
