"""The training component of a `TaskSpec`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from intentgym import agents, envs
from intentgym.benchmarks.training.labelled_sequences import LabelledSequences
from intentgym.benchmarks.training.recipes import RL_ALGORITHMS, Recipe, make_default_recipe
from intentgym.core import task_registry, validation
from intentgym.estimators.gru.gru_estimator import GRUEstimator

DEFAULT_SEED = 1000

type ProgressCallback = Callable[[int], object]
"""Receives the number of steps or episodes that were completed since its last call."""
type RecordedEpisodes = Sequence[Mapping[str, NDArray[Any]]]
"""The result of `benchmarks.record`."""


class GRUScenario(NamedTuple):
    """One configuration of a task. Training cycles through the scenarios, `consecutive_steps` gradient steps each."""

    options: Mapping[str, Any]
    """The task's options."""
    episodes_per_step: Mapping[str, float]
    """For each agent, the number of episodes to record per gradient step on this scenario."""
    batch_size: int
    consecutive_steps: int = 1


class GRUTrainingSpec(NamedTuple):
    """The training data of a GRU estimator. It is recorded with the tuning user of `env`."""

    env: str
    """The task to record in, which may differ from the task that uses the model."""
    model: type[GRUEstimator]
    scenarios: tuple[GRUScenario, ...]
    steps: int
    """The default number of gradient steps."""
    extract_sequences: Callable[[Any, RecordedEpisodes], LabelledSequences]
    """Takes the task's `world` and its episodes, and returns the labelled evidence."""
    make_estimator: Callable[[Any, Any], Any]
    """Takes the task's `world` and the model, and returns an estimator of that evidence."""


@dataclass(frozen=True, kw_only=True)
class TrainingSpec:
    """How `intentgym train` trains in a task. `TrainingSpec()` enables every algorithm that suits its action space.

    Training uses the task's tuning user. It also uses the robot frame, the reward shaping and the safeguard, if the
    task has them.
    """

    recipes: Mapping[str, Recipe] = field(default_factory=dict)
    """Tuned hyperparameters for `ppo`, `dqn` or `sac`.

    Any other algorithm gets untuned ones, with the task's default estimator and its unassisted agent as the reference.
    """
    gru: GRUTrainingSpec | None = None
    """The training data for `--algo gru`."""

    def __post_init__(self) -> None:
        if not isinstance(self.recipes, Mapping) or not all(isinstance(x, Recipe) for x in self.recipes.values()):
            raise ValueError(f"recipes must map each algorithm's name to a Recipe, got {self.recipes!r}.")
        for algo in self.recipes:
            validation.validate_choice("algorithm", algo, RL_ALGORITHMS)
        if not isinstance(self.gru, GRUTrainingSpec | None):
            raise ValueError(f"gru must be a GRUTrainingSpec or None, got {self.gru!r}.")


def get_training_spec(env: str) -> TrainingSpec:
    return task_registry.get_task(env).load_component("training", TrainingSpec)


def get_recipe(env: str, algo: str) -> Recipe:
    """Return the task's tuned recipe for `algo`, or else the default one."""
    validation.validate_choice("algorithm", algo, RL_ALGORITHMS)
    return get_training_spec(env).recipes.get(algo) or make_default_recipe(
        algo, envs.get_environment_spec(env).default_estimator, agents.get_agent_catalog(env).unassisted
    )


def get_gru_training_spec(env: str) -> GRUTrainingSpec:
    if (spec := get_training_spec(env).gru) is None:
        name = task_registry.get_task(env).name
        raise ValueError(f"The task {name!r} has no GRU estimator to train. Pass gru= to its TrainingSpec.")
    return spec
