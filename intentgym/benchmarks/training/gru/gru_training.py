"""Training of the GRU estimator on true intentions, by truncated backpropagation through time."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from intentgym import agents, envs
from intentgym.benchmarks.simulation import episode_recording
from intentgym.benchmarks.training import labelled_sequences
from intentgym.benchmarks.training.labelled_sequences import LabelledSequences
from intentgym.benchmarks.training.specs import DEFAULT_SEED, GRUScenario, ProgressCallback, get_gru_training_spec
from intentgym.core import batch_axes, validation
from intentgym.core.runtime import compilation
from intentgym.estimators.gru.gru_estimator import GRUEstimator
from intentgym.estimators.gru.layers import Weights

MAX_STEPS = 1_000_000
_WINDOW_LENGTH = 48
"""The number of steps that a gradient flows back through. The state carries over from window to window."""
_PEAK_LEARNING_RATE, _WARMUP_FRACTION = 0.01, 0.03
_RECORDING_BATCH_SIZE, _MAX_EPISODES_PER_AGENT = 256, 10_000
_HELD_OUT_FRACTION = 0.05
_OPTIMIZER = optax.chain(optax.clip_by_global_norm(1.0), optax.contrib.muon(1.0, weight_decay=0.02))
"""Its learning rate is 1, and `_update_weights` scales the update, so one compiled program serves any schedule."""


class GRUScore(NamedTuple):
    """Means over the steps of a data set."""

    log_loss_bits: float
    accuracy: float
    change_loss_bits: float
    """The log-loss of the change probability."""


class Trained(NamedTuple):
    """The result of `train_gru`."""

    model: GRUEstimator
    held_out: GRUScore
    """The score on held-out episodes of the first scenario."""
    command: str
    """The command that repeats the training."""

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the model, with `command` and `held_out` in its header."""
        training = {"command": self.command, "held_out": self.held_out._asdict()}
        self.model.save(path, overwrite=overwrite, training=training)


class GRUTrainingData(NamedTuple):
    scenarios: list[LabelledSequences]
    held_out: LabelledSequences


@dataclasses.dataclass
class _SequenceCursor:
    """A position in one scenario's data, with the estimator's state at that position."""

    estimator: GRUEstimator
    state: object
    windows: Iterator[LabelledSequences]


class GRUTraining:
    """A training run of the task's GRU estimator. The constructor validates the arguments, and does no other work."""

    def __init__(self, env: str, seed: int | None = None, steps: int | None = None) -> None:
        self.spec = get_gru_training_spec(env)
        self.seed = validation.validate_integer("seed", DEFAULT_SEED if seed is None else seed, 0)
        self.steps = validation.validate_integer("steps", self.spec.steps if steps is None else steps, 1, MAX_STEPS)
        scenarios = self.spec.scenarios
        self._episode_counts = [(scenario, self._count_episodes(scenario, 1)) for scenario in scenarios]
        self._episode_counts.append((scenarios[0], self._count_episodes(scenarios[0], _HELD_OUT_FRACTION)))
        self.episodes = sum(sum(counts.values()) for _, counts in self._episode_counts)

    @property
    def command(self) -> str:
        return f"intentgym train --env {self.spec.env} --algo gru --seed {self.seed} --steps {self.steps}"

    def record_training_data(self, on_episodes: ProgressCallback = lambda count: None) -> GRUTrainingData:
        """Simulate `self.episodes` episodes, and return their labelled evidence."""
        spec, rng = self.spec, np.random.default_rng([self.seed, 0])
        user = envs.get_environment_spec(spec.env).tuning_user

        def record_batches(scenario: GRUScenario, counts: dict[str, int]) -> Iterator[LabelledSequences]:
            for agent, count in counts.items():
                world = self._make_world(scenario, agent)
                for start in range(0, count, _RECORDING_BATCH_SIZE):
                    # Seeds of 2**32 and more do not collide with a benchmark's, whatever the training's seed is.
                    size, seed = min(count - start, _RECORDING_BATCH_SIZE), int(rng.integers(2**32, 2**63))
                    episodes = episode_recording.record(spec.env, agent, size, seed, user=user, **scenario.options)
                    yield spec.extract_sequences(world, episodes)
                    on_episodes(size)

        *training_sets, held_out = (
            labelled_sequences.concatenate_sequences(list(record_batches(scenario, counts)))
            for scenario, counts in self._episode_counts
        )
        return GRUTrainingData(training_sets, held_out)

    def train_model(self, data: GRUTrainingData, on_steps: ProgressCallback = lambda count: None) -> Trained:
        """Take `self.steps` gradient steps on `data`, and score the model on its held-out part."""
        rng = np.random.default_rng([self.seed, 1])
        model, schedule = self.spec.model.make_untrained(self.seed), []
        for scenario, sequences in zip(self.spec.scenarios, data.scenarios, strict=True):
            schedule += [self._make_cursor(model, scenario, sequences, rng)] * scenario.consecutive_steps
        weights, optimizer_state = model.weights, _OPTIMIZER.init(model.weights)
        warmup_steps = math.ceil(_WARMUP_FRACTION * self.steps)
        for step, cursor in zip(range(self.steps), itertools.cycle(schedule)):
            learning_rate = np.float32(_PEAK_LEARNING_RATE * min((step + 1) / warmup_steps, 1 - step / self.steps))
            result = compilation.jit_cached(_update_weights)(
                weights, optimizer_state, learning_rate, cursor.estimator, cursor.state, next(cursor.windows)
            )
            weights, optimizer_state, cursor.state = jax.block_until_ready(result)  # keeps `on_steps` accurate
            on_steps(1)
        model = dataclasses.replace(model, weights=weights)
        return Trained(model, self._score_model(model, data.held_out, rng), self.command)

    def _count_episodes(self, scenario: GRUScenario, fraction: float) -> dict[str, int]:
        cycle_length = sum(other.consecutive_steps for other in self.spec.scenarios)
        step_count = self.steps * scenario.consecutive_steps / cycle_length
        return {
            agent: math.ceil(fraction * min(rate * step_count, _MAX_EPISODES_PER_AGENT))
            for agent, rate in scenario.episodes_per_step.items()
        }

    def _make_world(self, scenario: GRUScenario, agent: str) -> Any:
        return agents.make_task_and_agent(self.spec.env, agent, **scenario.options)[0].world

    def _make_cursor(
        self, model: GRUEstimator, scenario: GRUScenario, sequences: LabelledSequences, rng: np.random.Generator
    ) -> _SequenceCursor:
        world = self._make_world(scenario, next(iter(scenario.episodes_per_step)))
        # With threshold 1 there is no alarm, so the score is the probability of any recent change, as in the labels.
        estimator = self.spec.make_estimator(world, dataclasses.replace(model, threshold=1))
        state = batch_axes.broadcast_to_batch(estimator.init(), (scenario.batch_size,))
        windows = labelled_sequences.iterate_windows(sequences, rng, scenario.batch_size, _WINDOW_LENGTH)
        return _SequenceCursor(estimator, state, windows)

    def _score_model(self, model: GRUEstimator, sequences: LabelledSequences, rng: np.random.Generator) -> GRUScore:
        scenario, scores = self.spec.scenarios[0], []
        cursor = self._make_cursor(model, scenario, sequences, rng)
        window_count = math.ceil(len(sequences.is_sequence_start) / (scenario.batch_size * _WINDOW_LENGTH))
        for window in itertools.islice(cursor.windows, window_count):
            cursor.state, score = compilation.jit_cached(_score_window)(cursor.estimator, cursor.state, window)
            scores.append(score)
        return GRUScore(*np.mean(jax.device_get(scores), axis=0).tolist())


def train_gru(env: str, seed: int | None = None, steps: int | None = None) -> Trained:
    """Train the GRU estimator of `env`, as `intentgym train --algo gru` does. The defaults gave the built-in models."""
    training = GRUTraining(env, seed, steps)
    return training.train_model(training.record_training_data())


def _score_window(estimator: Any, state: object, window: LabelledSequences) -> tuple[object, Array]:
    """Return the state after `window`, and the fields of its `GRUScore` as an array `[3]`."""
    initial_state = batch_axes.broadcast_to_batch(estimator.init(), window.is_sequence_start.shape[1:])

    def score_row(state: object, row: Any) -> tuple[object, Array]:
        state = batch_axes.select_per_batch(row.is_sequence_start, initial_state, state)
        state, estimate = estimator.update(state, row.evidence)
        is_true_intent = jnp.arange(estimator.n)[:, None] == row.intent
        true_probability = batch_axes.sum_first_axis(is_true_intent * estimate.belief)
        label_probability = jnp.where(row.steps_since_change < estimator.window, estimate.score, 1 - estimate.score)
        return state, jnp.stack(
            [
                _compute_log_loss_bits(true_probability),
                true_probability >= estimate.belief.max(0),
                _compute_log_loss_bits(label_probability),
            ]
        )

    state, scores = lax.scan(jax.checkpoint(score_row, prevent_cse=False), state, window)
    return state, scores.mean((0, 2))


def _compute_log_loss_bits(probability: Array) -> Array:
    return -jnp.log2(jnp.maximum(probability, 0) + 1e-6)


def _update_weights(
    weights: Weights,
    optimizer_state: optax.OptState,
    learning_rate: Array,
    estimator: GRUEstimator,
    state: object,
    window: LabelledSequences,
) -> tuple[Weights, optax.OptState, object]:
    def compute_loss(weights: Weights) -> tuple[Array, object]:
        next_state, (log_loss, _, change_loss) = _score_window(
            dataclasses.replace(estimator, weights=weights), state, window
        )
        return log_loss + change_loss, next_state

    gradient, state = jax.grad(compute_loss, has_aux=True)(weights)
    updates, optimizer_state = _OPTIMIZER.update(gradient, optimizer_state, weights)
    weights = jax.tree.map(lambda weight, update: weight + learning_rate * update, weights, updates)
    return weights, optimizer_state, state
