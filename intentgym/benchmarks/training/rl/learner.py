"""A stable-baselines3 model that trains in rounds, and whose state can be saved and restored between them."""

from pathlib import Path
from typing import Any

import numpy as np
import stable_baselines3
import torch
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger, configure
from stable_baselines3.common.vec_env import VecEnv

from intentgym.benchmarks.training.recipes import Recipe
from intentgym.benchmarks.training.specs import ProgressCallback

_MODEL_COUNTERS = "num_timesteps", "_n_updates", "_n_calls", "exploration_rate"
_BUFFER_FIELDS = "observations", "next_observations", "actions", "rewards", "dones", "timeouts", "pos", "full"
_BASELINE_LOGIT = 2.0
"""The initial preference of a discrete residual policy for action 0."""


class _ProgressReporter(BaseCallback):
    def __init__(self, on_steps: ProgressCallback) -> None:
        super().__init__()
        self._report_steps = on_steps

    def _on_step(self) -> bool:
        self._report_steps(self.training_env.num_envs)
        return True


def make_model(algo: str, recipe: Recipe, env: VecEnv, seed: int) -> Any:
    """Return an untrained model of the stable-baselines3 class for `algo`."""
    policy_kwargs = dict(recipe.settings.get("policy_kwargs", {}))
    if isinstance(policy_kwargs.get("activation_fn"), str):
        policy_kwargs["activation_fn"] = getattr(torch.nn, policy_kwargs["activation_fn"])
    settings = {**recipe.settings, "policy_kwargs": policy_kwargs, "learning_rate": recipe.learning_rate}
    # Networks this small train faster on a CPU, as the stable-baselines3 documentation advises.
    model = getattr(stable_baselines3, algo.upper())("MlpPolicy", env, seed=seed, device="cpu", **settings)
    model.set_logger(Logger(None, []))
    return model


class Learner:
    """Each round starts new episodes and reseeds from the step count, so resuming does not change the result."""

    def __init__(self, algo: str, recipe: Recipe, env: VecEnv, seed: int, tensorboard: Path | None) -> None:
        self._seed, self._env = seed, env
        self.model = model = make_model(algo, recipe, env, self._derive_round_seed(0))

        # The schedules of stable-baselines3 would restart with each call of `learn`.
        def get_remaining_fraction() -> float:
            return max(1 - model.num_timesteps / recipe.steps, 0)

        model.lr_schedule = lambda _: recipe.learning_rate * max(get_remaining_fraction(), 0.01)
        if exploration_schedule := getattr(model, "exploration_schedule", None):
            model.exploration_schedule = lambda _: exploration_schedule(get_remaining_fraction())
        if tensorboard:
            model.set_logger(configure(str(tensorboard), ["tensorboard"]))

    def _derive_round_seed(self, steps: int) -> int:
        return int(np.random.SeedSequence([self._seed, steps]).generate_state(1)[0])

    def learn(self, steps: int, on_steps: ProgressCallback) -> None:
        model = self.model
        model.set_random_seed(self._derive_round_seed(model.num_timesteps))
        model.set_env(self._env, force_reset=True)
        thread_count = torch.get_num_threads()
        # More threads gain little on networks this small, and the thread count would change the result.
        torch.set_num_threads(1)
        try:
            model.learn(steps, _ProgressReporter(on_steps), log_interval=None, reset_num_timesteps=False)
        finally:
            torch.set_num_threads(thread_count)

    def zero_residual_output(self) -> None:
        """Initialise a residual policy to equal its baseline. Discrete action 0 and the zero vector change nothing."""
        policy = self.model.policy
        if isinstance(self.model, stable_baselines3.SAC):
            heads = [policy.actor.mu]
        elif isinstance(self.model, stable_baselines3.DQN):
            heads = [policy.q_net.q_net[-1], policy.q_net_target.q_net[-1]]
        else:
            heads = [policy.action_net]
        with torch.no_grad():
            for head in heads:
                head.weight.zero_()
                head.bias.zero_()
                if isinstance(self._env.action_space, spaces.Discrete):
                    head.bias[0] = _BASELINE_LOGIT

    def log_metrics(self, metrics: dict[str, float]) -> None:
        for name, value in metrics.items():
            self.model.logger.record(name, value)
        if self.model.num_timesteps:
            self.model.dump_logs()
        else:
            self.model.logger.dump()

    def get_state(self) -> dict[str, Any]:
        """Return the training state as tensors and plain values, which `torch.load` accepts with `weights_only`."""
        model = self.model
        state = {"parameters": model.get_parameters(), "model": _extract_fields(model, _MODEL_COUNTERS)}
        if (temperature := getattr(model, "log_ent_coef", None)) is not None:
            state["temperature"] = temperature.detach()
        if buffer := getattr(model, "replay_buffer", None):
            state["buffer"] = _extract_fields(buffer, _BUFFER_FIELDS)
        return state

    def restore_state(self, state: dict[str, Any]) -> None:
        model = self.model
        model.set_parameters(state["parameters"])
        vars(model).update(state["model"])
        if "temperature" in state:
            model.log_ent_coef.data.copy_(state["temperature"])
        for name, value in state.get("buffer", {}).items():
            setattr(model.replay_buffer, name, value.numpy() if torch.is_tensor(value) else value)


def _extract_fields(owner: object, names: tuple[str, ...]) -> dict[str, Any]:
    """Return the attributes `names` that `owner` has, which differ among algorithms, with arrays as tensors."""
    fields = {name: getattr(owner, name) for name in names if hasattr(owner, name)}
    return {name: torch.from_numpy(x) if isinstance(x, np.ndarray) else x for name, x in fields.items()}
