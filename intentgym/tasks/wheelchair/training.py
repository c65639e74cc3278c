"""How policies and the GRU estimator are trained for the wheelchair. Tuned on `population`, with seeds from 1000."""

import numpy as np

from intentgym import envs
from intentgym.benchmarks.training import GRUScenario, GRUTrainingSpec, Recipe, TrainingSpec, labelled_sequences
from intentgym.benchmarks.training.labelled_sequences import LabelledSequences
from intentgym.benchmarks.training.specs import RecordedEpisodes
from intentgym.estimators import Estimator, GoalGRU

_PPO = Recipe(
    estimator="adaptive",
    reference="greedy+kld",
    steps=12_582_912,
    n_envs=256,
    round_steps=524_288,
    learning_rate=4e-3,
    settings={
        "n_steps": 64,
        "batch_size": 2048,
        "n_epochs": 2,
        "gamma": 0.85,
        "gae_lambda": 0.6,
        "ent_coef": 0.04,
        "policy_kwargs": {"net_arch": [128, 128], "activation_fn": "ReLU"},
    },
)
_DQN = Recipe(
    estimator="adaptive",
    reference="greedy+kld",
    steps=4_194_304,
    n_envs=256,
    round_steps=262_144,
    learning_rate=1e-3,
    settings={
        "buffer_size": 262_144,
        "learning_starts": 8192,
        "batch_size": 512,
        "train_freq": 1,
        "gamma": 0.9,
        "target_update_interval": 16_384,
        "exploration_fraction": 0.3,
        "exploration_final_eps": 0.05,
        "policy_kwargs": {"net_arch": [128, 128]},
    },
)


def _extract_press_sequences(world: object, episodes: RecordedEpisodes) -> LabelledSequences:
    """Return one sequence for each episode, without its last row, which no press follows."""
    fields = labelled_sequences.concatenate_sequences(
        [{name: episode[name][:-1] for name in ("pose", "press", "intent")} for episode in episodes]
    )
    is_sequence_start = np.concatenate([np.arange(len(episode["intent"]) - 1) == 0 for episode in episodes])
    intent = fields.pop("intent")
    return labelled_sequences.label_sequences(fields, intent, is_sequence_start)


def _bind_goals(world: object, model: GoalGRU) -> Estimator:
    return envs.get_environment_spec("wheelchair").require_component("adapt_estimator", "GRU training")(world, model)


_GRU = GRUTrainingSpec(
    env="wheelchair",
    model=GoalGRU,
    scenarios=(
        GRUScenario(
            {"n_goals": 24},
            {"manual": 1, "manual-tuned": 0.5, "greedy+kld": 0.5, "qmdp+adaptive": 1},
            batch_size=32,
            consecutive_steps=4,
        ),
        GRUScenario({"n_goals": 6, "radius_m": 2}, {"manual": 1, "manual-tuned": 1, "greedy+kld": 1}, batch_size=32),
        GRUScenario(
            {"n_goals": 64, "radius_m": 4}, {"manual": 0.5, "manual-tuned": 0.5, "greedy+kld": 1}, batch_size=16
        ),
    ),
    steps=7000,
    extract_sequences=_extract_press_sequences,
    make_estimator=_bind_goals,
)
TRAINING = TrainingSpec(recipes={"ppo": _PPO, "dqn": _DQN}, gru=_GRU)
