"""Workloads that use stable-baselines3."""

from pathlib import Path
from typing import Any

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from intentgym.agents import rl
from intentgym.benchmarks.training import PolicyTraining
from intentgym.benchmarks.training.rl import learner
from intentgym.core import task_registry
from performance import loops
from performance.timing import Workload


def _make_vec_env(env: str, n_envs: int, native: bool, **options: Any) -> VecEnv:
    if native:
        return rl.TaskVecEnv(env, n_envs, seed=0, **options)
    return DummyVecEnv([lambda: gym.make(task_registry.get_task(env).gym_id, **options)] * n_envs)


def make_vec_env_loop(env: str, n_envs: int, *, native: bool, **options: Any) -> Workload:
    vec_env = _make_vec_env(env, n_envs, native, max_episode_steps=100, **options)
    vec_env.reset()
    workload = loops.make_vector_loop(vec_env, vec_env.action_space, n_envs)
    for _ in range(7 if n_envs <= 4096 else 1):  # up to the first resets, which may compile
        workload()
    return workload


def make_ppo_training(env: str, *, native: bool) -> Workload:
    """A rollout and its gradient steps, with the settings and the observation of `intentgym train`."""
    training = PolicyTraining(env)
    vec_env = _make_vec_env(env, training.recipe.n_envs, native, **training.options)
    model = learner.make_model("ppo", training.recipe, vec_env, seed=0)
    step_count = model.n_steps * vec_env.num_envs

    def train_model() -> int:
        model.learn(step_count, reset_num_timesteps=False)
        return step_count

    return train_model


def write_model(directory: Path) -> None:
    PPO("MlpPolicy", rl.TaskVecEnv("wheelchair", 1)).save(directory / "model.zip")
