"""How policies and the GRU estimator are trained for the robot. Tuned on `population`, with seeds from 1000."""

import dataclasses
from typing import Any

import numpy as np

from intentgym.benchmarks.training import GRUScenario, GRUTrainingSpec, Recipe, TrainingSpec, labelled_sequences
from intentgym.benchmarks.training.labelled_sequences import LabelledSequences
from intentgym.benchmarks.training.specs import RecordedEpisodes
from intentgym.estimators import Motion, MotionGRU
from intentgym.estimators.holonomic import motion_samples, robot_model

_ROOM_PPO = Recipe(
    estimator="gru",
    reference="compliant+dbn",
    steps=6_291_456,
    n_envs=256,
    round_steps=524_288,
    learning_rate=2e-3,
    settings={
        "n_steps": 64,
        "batch_size": 1024,
        "n_epochs": 2,
        "gamma": 0.92,
        "gae_lambda": 0.7,
        "ent_coef": 0.0,
        "policy_kwargs": {"net_arch": [128, 128], "activation_fn": "ReLU", "log_std_init": -0.6},
    },
)
_WALL_PPO = dataclasses.replace(_ROOM_PPO, steps=4_194_304, settings={**_ROOM_PPO.settings, "gamma": 0.95})
_SAC = Recipe(
    estimator="gru",
    reference="compliant+dbn",
    steps=1_572_864,
    n_envs=128,
    round_steps=131_072,
    learning_rate=1e-3,
    settings={
        "buffer_size": 262_144,
        "learning_starts": 8192,
        "batch_size": 256,
        "train_freq": 1,
        "gamma": 0.92,
        "tau": 0.02,
        "n_steps": 3,
        "ent_coef": "auto_0.01",
        "policy_kwargs": {"net_arch": [128, 128]},
    },
)


def _extract_motion_sequences(world: Any, episodes: RecordedEpisodes) -> LabelledSequences:
    """Return one sequence for each period in which an object stays within sensor range."""
    motion, is_present, intent = motion_samples.extract_motion_samples(
        episodes, robot_model.count_interval_steps(MotionGRU.interval_s), world.arbitration
    )
    is_sequence_start = np.diff(is_present, prepend=False)
    return labelled_sequences.label_sequences(
        Motion(*(values[is_present] for values in motion)), intent[is_present], is_sequence_start[is_present]
    )


# Both tasks train in the room. The wall has a single route, which a network would memorise.
_GRU = GRUTrainingSpec(
    env="room",
    model=MotionGRU,
    scenarios=(
        GRUScenario(
            {}, {"manual": 0.1, "passive": 0.15, "random": 0.35, "compliant+dbn": 0.25, "guided": 0.25}, batch_size=96
        ),
    ),
    steps=5000,
    extract_sequences=_extract_motion_sequences,
    make_estimator=lambda world, model: model,
)
WALL = TrainingSpec(recipes={"ppo": _WALL_PPO, "sac": _SAC}, gru=_GRU)
ROOM = TrainingSpec(recipes={"ppo": _ROOM_PPO, "sac": _SAC}, gru=_GRU)
