"""Records episodes once, and replays their observations to any number of estimators.

A rollout would compile the task again for each estimator, and simulate it again for each threshold.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from intentgym.benchmarks.calibration import get_belief_accumulator
from intentgym.benchmarks.metrics.accumulators import BeliefAccumulator, BeliefAccumulatorState
from intentgym.benchmarks.simulation import episode_recording
from intentgym.benchmarks.specs import get_open_loop_agent
from intentgym.core import batch_axes
from intentgym.core.runtime import compilation, devices
from intentgym.envs import TimeStep
from intentgym.envs.belief_task import make_estimate_info
from intentgym.estimators import Estimator

_BATCH_SIZE, _BLOCK_STEPS = 64, 64
"""The shape of a block. It is fixed, so that an estimator compiles once for all users."""
_TOTAL_NAMES = "scored", "changes", "detected", "sudden_changes", "sudden_detected", "false_alarms", "log_loss_bits"


class _Block(NamedTuple):
    """Consecutive steps of a batch of episodes. Each array is `[_BLOCK_STEPS, ..., _BATCH_SIZE]`."""

    timesteps: TimeStep
    is_active: Array | NDArray[np.bool_]


class _ReplayState(NamedTuple):
    estimator: Any
    accumulator: BeliefAccumulatorState


class _BlockOutput(NamedTuple):
    totals: dict[str, Array]
    is_scored: Array
    confidence: Array
    accuracy: Array


class RecordedEpisodes(NamedTuple):
    accumulator: BeliefAccumulator
    episode_count: int
    batches: list[list[_Block]]


class ScoredBeliefs(NamedTuple):
    """For each scored belief: its highest probability, and its accuracy as `score_true_intent` defines it."""

    confidence: NDArray[np.floating]
    accuracy: NDArray[np.floating]


def record_episodes(env: str, user: object, episode_count: int, seed: int) -> RecordedEpisodes:
    """Record the first `episode_count` benchmark episodes of `user` under the task's open-loop agent."""
    episodes = episode_recording.record_first_episodes(env, get_open_loop_agent(env), episode_count, seed, user=user)
    batches = [_split_into_blocks(episodes[i : i + _BATCH_SIZE]) for i in range(0, episode_count, _BATCH_SIZE)]
    return RecordedEpisodes(dataclasses.replace(get_belief_accumulator(env), delay_bins=0), episode_count, batches)


def score_estimator(recorded: RecordedEpisodes, estimator: Estimator) -> dict[str, NDArray[np.float64]]:
    """Return the accumulator's totals `[episodes]`, and `delay_steps`: the sum of the detected changes' delays."""
    batches = _replay_episodes(recorded, estimator)

    def sum_blocks(name: str) -> NDArray[np.float64]:
        totals = [np.sum([block.totals[name] for block in batch], 0, float) for batch in batches]
        return np.concatenate(totals)[: recorded.episode_count]

    return {name: sum_blocks(name) for name in batches[0][0].totals}


def collect_scored_beliefs(recorded: RecordedEpisodes, estimator: Estimator) -> ScoredBeliefs:
    blocks = jax.device_get([block[1:] for batch in _replay_episodes(recorded, estimator) for block in batch])
    pairs = [(confidence[is_scored], accuracy[is_scored]) for is_scored, confidence, accuracy in blocks]
    return ScoredBeliefs(*np.concatenate(pairs, 1))


def _split_into_blocks(episodes: list[TimeStep]) -> list[_Block]:
    """Stack `episodes` on the last axis. Each is padded with its last timestep, which no agent acted on."""
    lengths = np.array([len(episode.reward) - 1 for episode in episodes] + [0] * (_BATCH_SIZE - len(episodes)))
    steps = np.arange(-(-lengths.max() // _BLOCK_STEPS) * _BLOCK_STEPS)

    def stack_padded(*fields: NDArray[np.generic]) -> NDArray[np.generic]:
        return np.stack([fields[i % len(fields)].take(steps, 0, mode="clip") for i in range(_BATCH_SIZE)], -1)

    batch = _Block(jax.tree.map(stack_padded, *episodes), steps[:, None] < lengths)
    slices = [slice(start, start + _BLOCK_STEPS) for start in steps[::_BLOCK_STEPS]]
    return jax.device_put([jax.tree.map(lambda x, rows=rows: x[rows], batch) for rows in slices])


def _replay_episodes(recorded: RecordedEpisodes, estimator: Estimator) -> list[list[_BlockOutput]]:
    estimator, accumulator = jax.device_put(estimator), recorded.accumulator
    replay = compilation.jit_cached(_replay_block_on_cpu if devices.is_on_cpu() else _replay_block, static_argnums=0)
    initial_state = compilation.jit_cached(_init_state, static_argnums=0)(
        accumulator, estimator, recorded.batches[0][0]
    )
    outputs: list[list[_BlockOutput]] = []
    for batch in recorded.batches:
        state = initial_state
        outputs.append([])
        for block in batch:
            state, output = replay(accumulator, estimator, state, block)
            outputs[-1].append(output)
    return outputs


def _init_state(accumulator: BeliefAccumulator, estimator: Estimator, block: _Block) -> _ReplayState:
    estimator_state = batch_axes.broadcast_to_batch(estimator.init(), (_BATCH_SIZE,))
    return _ReplayState(estimator_state, accumulator.init(jax.tree.map(lambda x: x[0], block.timesteps)))


def _replay_block_on_cpu(
    accumulator: BeliefAccumulator, estimator: Estimator, state: _ReplayState, block: _Block
) -> tuple[_ReplayState, _BlockOutput]:
    return compilation.call_as_single_kernel(functools.partial(_replay_block, accumulator), estimator, state, block)


def _replay_block(
    accumulator: BeliefAccumulator, estimator: Estimator, state: _ReplayState, block: _Block
) -> tuple[_ReplayState, _BlockOutput]:
    update = batch_axes.vectorize_if_unbatched(estimator, estimator.update, 1)

    def replay_step(state: _ReplayState, row: _Block) -> tuple[_ReplayState, _BlockOutput]:
        estimator_state, estimate = update(state.estimator, row.timesteps.observation)
        timestep = row.timesteps._replace(
            observation=row.timesteps.observation | {"belief": estimate.belief},
            info=row.timesteps.info | make_estimate_info(estimate),
            # The accumulator sums down to the reward's shape. This shape keeps the subjects separate.
            reward=jnp.zeros(estimate.changed.shape),
        )
        accumulator_state, increments = accumulator.measure_step(state.accumulator, timestep, timestep)
        by_subject = {name: increments[name] for name in _TOTAL_NAMES}
        by_subject["delay_steps"] = increments["detected"] * accumulator_state.steps_since_change
        totals = {
            name: batch_axes.sum_first_axis(jnp.where(row.is_active, values, 0).reshape(-1, _BATCH_SIZE))
            for name, values in by_subject.items()
        }
        is_scored = jnp.asarray(row.is_active) & (increments["scored"] > 0)
        confidence = batch_axes.reduce_first_axis(jnp.maximum, estimate.belief)
        output = _BlockOutput(totals, is_scored, confidence, increments["intent_accuracy"])
        return _ReplayState(estimator_state, accumulator_state), output

    state, output = lax.scan(replay_step, state, block)
    return state, output._replace(totals={name: values.sum(0) for name, values in output.totals.items()})
