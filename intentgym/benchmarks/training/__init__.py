"""Training of policies and of the GRU estimator on simulated users. Importing it does not import torch."""

from intentgym.benchmarks.training.gru.gru_training import GRUTraining, Trained, train_gru
from intentgym.benchmarks.training.recipes import RL_ALGORITHMS, Recipe
from intentgym.benchmarks.training.rl.policy_evaluation import LearningCurvePoint
from intentgym.benchmarks.training.rl.policy_training import PolicyTraining
from intentgym.benchmarks.training.specs import GRUScenario, GRUTrainingSpec, TrainingSpec

__all__ = [
    "ALGORITHMS",
    "GRUScenario",
    "GRUTraining",
    "GRUTrainingSpec",
    "LearningCurvePoint",
    "PolicyTraining",
    "Recipe",
    "Trained",
    "TrainingSpec",
    "train_gru",
]

ALGORITHMS = (*RL_ALGORITHMS, "gru")
