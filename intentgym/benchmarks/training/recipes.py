"""The hyperparameters of a reinforcement learning run, and their defaults for a task that has no tuned ones."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from gymnasium import spaces


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The hyperparameters of one algorithm in one task.

    A checkpoint stores its `repr`. Renaming the class or a field, or reordering `settings`, invalidates checkpoints.
    """

    estimator: str | None
    """The default estimator, whose belief the policy observes."""
    reference: str
    """The agent whose cost the learning curve is compared with."""
    steps: int
    """The default number of environment steps."""
    n_envs: int
    round_steps: int
    """The maximum number of steps between two validations. Each validation also writes a checkpoint."""
    learning_rate: float
    """The initial value. It decays linearly, to 1% at the least."""
    settings: Mapping[str, Any]
    """Keyword arguments for the stable-baselines3 constructor. `activation_fn` is the name of a torch class."""


_REPLAY_SETTINGS = {"buffer_size": 131_072, "learning_starts": 4096, "batch_size": 256, "train_freq": 1, "gamma": 0.97}
_DEFAULT_FIELDS: dict[str, dict[str, Any]] = {
    "ppo": {
        "steps": 1_048_576,
        "round_steps": 131_072,
        "settings": {
            "n_steps": 64,
            "batch_size": 512,
            "n_epochs": 4,
            "gamma": 0.97,
            "gae_lambda": 0.9,
            "policy_kwargs": {"net_arch": [64, 64]},
        },
    },
    "dqn": {
        "steps": 524_288,
        "round_steps": 65_536,
        "settings": _REPLAY_SETTINGS
        | {
            "n_steps": 3,
            "gamma": 0.93,
            "gradient_steps": 3,
            "target_update_interval": 1024,
            "exploration_fraction": 0.3,
            "policy_kwargs": {"net_arch": [64, 64]},
        },
    },
    "sac": {
        "steps": 262_144,
        "round_steps": 32_768,
        "settings": _REPLAY_SETTINGS
        | {"tau": 0.02, "n_steps": 3, "ent_coef": "auto_0.1", "policy_kwargs": {"net_arch": [64, 64]}},
    },
}
RL_ALGORITHMS = {"ppo": (spaces.Discrete, spaces.Box), "dqn": (spaces.Discrete,), "sac": (spaces.Box,)}
"""The action spaces that each algorithm supports."""


def make_default_recipe(algo: str, estimator: str | None, reference: str) -> Recipe:
    """Return untuned hyperparameters, for observations and rewards of order 1 and episodes of tens of steps."""
    return Recipe(estimator, reference, n_envs=64, learning_rate=1e-3, **_DEFAULT_FIELDS[algo])


def validate_action_space(algo: str, env: str, action_space: spaces.Space[Any]) -> None:
    if not isinstance(action_space, RL_ALGORITHMS[algo]):
        suitable = " or ".join(name for name, kinds in RL_ALGORITHMS.items() if isinstance(action_space, kinds))
        raise ValueError(f"{algo} does not support the action space of {env}, {action_space}. Use {suitable}.")
    if isinstance(action_space, spaces.Box) and not action_space.is_bounded():
        raise ValueError(f"Training needs finite action bounds, but the action space of {env} is {action_space}.")
