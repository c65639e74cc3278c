"""Filters a stream in blocks of rows, so that the same compiled programs serve logs of any length."""

import collections
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from intentgym.core.runtime import compilation, devices
from intentgym.core.runtime.fusion import prevent_fusion
from intentgym.estimators.trajectory import sample_streams, steering
from intentgym.estimators.trajectory.sample_streams import SampleStream
from intentgym.estimators.trajectory.samples import GoalLayout, TrajectoryModel

_BLOCK_ELEMENT_COUNT, _PREFETCH_BLOCK_COUNT = 1 << 16, 8


def filter_stream(
    model: TrajectoryModel, stream: SampleStream, *, smooth: bool = False
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Return the beliefs `[n, rows]` and the alarms `[rows]`."""
    belief, changed = allocate_outputs(stream)
    for _ in filter_stream_in_place(model, stream, belief, changed, smooth=smooth):
        pass
    return belief, changed


def allocate_outputs(stream: SampleStream) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    return np.empty((stream.n, len(stream)), np.float32), np.empty(len(stream), bool)


def filter_stream_in_place(
    model: TrajectoryModel,
    stream: SampleStream,
    belief: NDArray[np.float32],
    changed: NDArray[np.bool_],
    *,
    smooth: bool,
) -> Iterator[int]:
    """Write into `belief` and `changed`, and yield the number of finished rows after each block."""
    block_size = min(max(1 << (_BLOCK_ELEMENT_COUNT // stream.n).bit_length() - 1, 256), 4096)
    model, layouts = jax.device_put((model, stream.goal_sets.layouts), devices.get_host_sharding())
    starts = range(0, len(stream), block_size)
    initial_features, state = _call_compiled(_init_states, model, layouts)
    feature_states, states = {0: initial_features}, {}

    def compute_block_terms(start: int) -> Any:
        next_features, terms = _call_compiled(
            _compute_terms, model, layouts, feature_states[start], *stream.get_block(start, block_size)
        )
        feature_states[start + block_size] = next_features
        if not smooth:
            del feature_states[start]
        return terms

    def store_block(output: NDArray[Any], start: int, block_output: Array) -> None:
        output[..., start : start + block_size] = np.asarray(block_output)[..., : len(stream) - start]

    for start, terms in _prefetch_blocks(compute_block_terms, starts):
        if smooth:
            states[start] = state
        state, block_output, alarms = _call_compiled(_filter_block, model, state, terms)
        if not smooth:
            store_block(belief, start, block_output)
            store_block(changed, start, alarms)
            yield min(start + block_size, len(stream))
    if not smooth:
        return

    smoothed = state.weights
    for start, terms in _prefetch_blocks(compute_block_terms, starts[::-1]):
        smoothed, block_output = _call_compiled(_smooth_block, model, states.pop(start), smoothed, terms)
        store_block(belief, start, block_output)
    leading_goal: Any = np.int32(-1)
    for start in starts:
        blocks = (x[..., start : start + block_size] for x in (belief, stream.is_run_start))
        padded = (np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, block_size - x.shape[-1])]) for x in blocks)
        leading_goal, alarms = _call_compiled(_detect_changes, leading_goal, *padded)
        store_block(changed, start, alarms)
        yield min(start + block_size, len(stream))


def _call_compiled(function: Callable[..., Any], *args: Any) -> Any:
    return compilation.jit_synchronous_cached(function)(*args)


def _prefetch_blocks[Item](work: Callable[[int], Item], starts: range) -> Iterator[tuple[int, Item]]:
    """Yield each start with `work(start)`, computed in order on another thread. This pipelines the stages of a run."""
    with ThreadPoolExecutor(1) as thread:
        jobs = collections.deque(thread.submit(work, start) for start in starts[:_PREFETCH_BLOCK_COUNT])
        for index, start in enumerate(starts):
            jobs.extend(thread.submit(work, next_start) for next_start in starts[index + _PREFETCH_BLOCK_COUNT :][:1])
            yield start, jobs.popleft().result()


def _init_states(model: TrajectoryModel, layouts: GoalLayout) -> Any:
    return model.init_feature_state(), model.init(layouts.active[:, 0])


def _compute_terms(
    model: TrajectoryModel, layouts: GoalLayout, feature_state: Any, block: Array, goal_set_index: Array
) -> tuple[Any, Any]:
    feature_state, features = sample_streams.extract_block_features(model, feature_state, block)
    # Without the barrier, XLA computes the terms as it transposes them, one element at a time.
    return feature_state, sample_streams.move_row_axis_first(
        prevent_fusion(model.compute_likelihood_terms(features, sample_streams.gather_layouts(layouts, goal_set_index)))
    )


def _filter_block(model: TrajectoryModel, state: Any, terms: Any) -> tuple[Any, Array, Array]:
    state, estimates = lax.scan(model.update_filter, state, terms)
    return state, estimates.belief.T, estimates.changed


def _smooth_block(model: TrajectoryModel, state: Any, smoothed: Array, terms: Any) -> tuple[Array, Array]:
    """Given the smoothed weights at a block's end, return those before its start, and its smoothed beliefs."""
    _, states = lax.scan(lambda state, row: (model.update_filter(state, row)[0], state), state, terms)

    def smooth_row(smoothed: Array, inputs: Any) -> tuple[Array, Array]:
        previous_state, row = inputs
        predicted, transpose_prediction = jax.vjp(
            lambda weights: model.predict_weights(previous_state, weights, row), previous_state.weights
        )
        support = jnp.maximum(transpose_prediction(smoothed / jnp.maximum(predicted, 1e-25))[0], 1e-20)
        earlier = previous_state.weights * jnp.where(row.is_run_start, 1, support)
        return earlier / earlier.sum(), model.compute_belief(smoothed, row.active)

    earlier, belief = lax.scan(smooth_row, smoothed, (states, terms), reverse=True)
    return earlier, belief.T


def _detect_changes(leading_goal: Array, belief: Array, is_run_start: Array) -> tuple[Array, Array]:
    return lax.scan(
        lambda leading_goal, row: steering.detect_goal_change(leading_goal, *row)[::2],
        leading_goal,
        (belief.T, is_run_start > 0),
    )
