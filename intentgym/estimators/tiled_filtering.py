"""`track` on a CPU: in cache-sized tiles, with one thread for each core.

XLA vectorizes along the last axis. With few intentions, the sequences are therefore filtered as a batch. With many
intentions or few sequences, they are concatenated, which needs no transpose.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from intentgym.core import batch_axes
from intentgym.core.runtime import compilation, devices
from intentgym.estimators import evidence_validation
from intentgym.estimators.bayes_filter import Filter, FilterState
from intentgym.estimators.evidence_validation import ShiftedEvidence
from intentgym.estimators.protocols import Estimate

_MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 4, 128
_MIN_CONCATENATED_INTENTIONS = 128
"""From this `n`, the intention axis is long enough to vectorize along."""
_BATCHED_TILE_ENTRIES, _CONCATENATED_TILE_ENTRIES, _L1_CACHE_ENTRIES = 1 << 20, 1 << 18, 12_288
_MAX_SINGLE_THREAD_ENTRIES = 1 << 16

type _Inputs = tuple[NDArray[Any], NDArray[np.bool_] | None]
"""Log-likelihoods and their mask."""
type _Outputs = list[NDArray[Any]]
"""The fields of an `Estimate`, which are filled in place."""


def scan_sequences(estimator: Filter, state: FilterState, inputs: tuple[Any, ...]) -> tuple[FilterState, Estimate]:
    """Scan `estimator.update` over `inputs`, its arguments of shape `[*batch, T, ...]`.

    The batch axes are trailing during the scan, and leading in the returned estimate.
    """
    batch_ndim = state.weights.ndim - 1
    inputs = jax.tree.map(lambda array: jnp.moveaxis(array, range(batch_ndim), range(-batch_ndim, 0)), inputs)
    state, estimates = lax.scan(lambda state, step: estimator.update(state, *step), state, inputs)
    belief, *scalar_fields = estimates
    return state, Estimate(
        jnp.moveaxis(belief, (0, 1), (-2, -1)), *(jnp.moveaxis(field, 0, -1) for field in scalar_fields)
    )


def filter_in_tiles(estimator: Filter, log_likelihoods: NDArray[Any], active: NDArray[np.bool_] | None) -> Estimate:
    """Return the result of `track` for `log_likelihoods` and `active` of shape `[..., T, n]`, without validation."""
    *batch_shape, step_count, n = log_likelihoods.shape
    sequence_count = math.prod(batch_shape)
    shape = (sequence_count, step_count, n)
    inputs = jax.tree.map(lambda array: array.reshape(shape), (log_likelihoods, active))
    outputs = [devices.allocate_aligned_array(shape, np.float32)]
    outputs += [devices.allocate_aligned_array(shape[:2], dtype) for dtype in (np.float32, np.bool_, np.bool_)]
    thread_count = devices.get_core_count() if math.prod(shape) > _MAX_SINGLE_THREAD_ENTRIES else 1
    sequences_per_thread = -(-sequence_count // thread_count)
    filter_sequences: Callable[[Filter, int, _Inputs, _Outputs], None]
    if n >= _MIN_CONCATENATED_INTENTIONS or sequences_per_thread < _MIN_BATCH_SIZE:
        group_size, filter_sequences = sequences_per_thread, _filter_concatenated
    else:
        group_size = min(_round_up_to_power_of_two(sequences_per_thread), _MAX_BATCH_SIZE)
        filter_sequences = _filter_batched

    def filter_group(start: int) -> None:
        group = jax.tree.map(lambda array: array[start : start + group_size], (inputs, outputs))
        filter_sequences(estimator, group_size, *group)

    devices.map_on_thread_pool(filter_group, range(0, sequence_count, group_size))
    return Estimate(*devices.transfer_to_jax([field.reshape(*batch_shape, *field.shape[1:]) for field in outputs]))


def _filter_batched(estimator: Filter, batch_size: int, inputs: _Inputs, outputs: _Outputs) -> None:
    _, step_count, n = inputs[0].shape
    tile_count = math.ceil(step_count / max(_BATCHED_TILE_ENTRIES // (batch_size * n), 1))
    tile_steps = math.ceil(step_count / tile_count)
    if batch_size != _MAX_BATCH_SIZE:
        tile_steps = _round_up_to_power_of_two(tile_steps)
    program, state = partial(compilation.jit_synchronous_cached(_scan_batched_tile), estimator), None
    for start in range(0, step_count, tile_steps):
        index = np.s_[:, start : start + tile_steps]
        state = _filter_tile(partial(program, state), (batch_size, tile_steps, n), index, inputs, outputs)


def _filter_concatenated(estimator: Filter, group_size: int, inputs: _Inputs, outputs: _Outputs) -> None:
    sequence_count, step_count, n = inputs[0].shape
    row_count = sequence_count * step_count
    inputs, outputs = jax.tree.map(lambda array: array.reshape(row_count, *array.shape[2:]), (inputs, outputs))
    tile_rows = _round_up_to_power_of_two(min(group_size * step_count, max(_CONCATENATED_TILE_ENTRIES // n, 1)))
    program, state = partial(compilation.jit_synchronous_cached(_scan_concatenated_tile), estimator), None
    for start in range(0, row_count, tile_rows):
        is_sequence_start = np.zeros(tile_rows, bool)
        is_sequence_start[-start % step_count :: step_count] = True
        index = np.s_[start : start + tile_rows]
        state = _filter_tile(partial(program, state, is_sequence_start), (tile_rows, n), index, inputs, outputs)


def _filter_tile(
    program: Callable[..., tuple[FilterState, Estimate]],
    shape: tuple[int, ...],
    index: slice | tuple[slice, ...],
    inputs: _Inputs,
    outputs: _Outputs,
) -> FilterState:
    """Run `program` on `inputs` at `index`, write to `outputs` at `index`, and return the final state.

    The tile is padded to `shape`. Sizes that are powers of two let inputs of many sizes share a few programs.
    """
    log_likelihoods, active = inputs
    mask = None if active is None else active[index]
    values, offset = evidence_validation.shift_to_float32(log_likelihoods[index], mask)
    signals = ShiftedEvidence(_pad_tile(values, shape), _pad_tile(offset, shape[:-1]))
    state, estimate = program(signals, _pad_tile(mask, shape))
    for output, field in zip(outputs, estimate, strict=True):
        destination = output[index]
        destination[...] = np.asarray(field)[tuple(map(slice, destination.shape))]
    return state


def _scan_batched_tile(
    estimator: Filter, state: FilterState | None, signals: ShiftedEvidence, active: Array | None
) -> tuple[FilterState, Estimate]:
    """Filter `[batch, T, n]` in blocks of a few steps, so that both transposes happen in the L1 cache."""
    batch_size, step_count, n = signals.values.shape
    block_steps = math.gcd(step_count, _round_up_to_power_of_two(max(_L1_CACHE_ENTRIES // (batch_size * n), 1)))

    def scan_block(carry: tuple[FilterState, Array], start: Array) -> tuple[tuple[FilterState, Array], list[Array]]:
        state, belief = carry
        slice_block = partial(lax.dynamic_slice_in_dim, start_index=start, slice_size=block_steps, axis=1)
        state, estimate = scan_sequences(estimator, state, jax.tree.map(slice_block, (signals, active)))
        belief = lax.dynamic_update_slice_in_dim(belief, estimate.belief, start, axis=1)
        return (state, belief), [field.T for field in estimate[1:]]

    state = estimator.init((batch_size,), masked=active is not None) if state is None else state
    starts = jnp.arange(0, step_count, block_steps, dtype=jnp.uint32)
    (state, belief), scalar_fields = lax.scan(scan_block, (state, jnp.empty_like(signals.values)), starts)
    return state, Estimate(belief, *(field.reshape(step_count, batch_size).T for field in scalar_fields))


def _scan_concatenated_tile(
    estimator: Filter,
    state: FilterState | None,
    is_sequence_start: Array,
    signals: ShiftedEvidence,
    active: Array | None,
) -> tuple[FilterState, Estimate]:
    """Filter `[rows, n]`, and reset the state at each row where `is_sequence_start` is set."""
    initial_state = estimator.init(masked=active is not None)

    def filter_row(state: FilterState, row: tuple[Any, ...]) -> tuple[FilterState, Estimate]:
        return estimator.update(batch_axes.select_per_batch(row[0], initial_state, state), *row[1:])

    return lax.scan(filter_row, initial_state if state is None else state, (is_sequence_start, signals, active))


def _round_up_to_power_of_two(value: int) -> int:
    return 1 << (value - 1).bit_length()


def _pad_tile(tile: NDArray[Any] | None, shape: tuple[int, ...]) -> NDArray[Any] | None:
    """Pad `tile` to `shape` with ones, which are no evidence and an all-active mask. A filter is causal."""
    if tile is None or tile.shape == shape:
        return tile
    widths = [(0, padded_size - size) for padded_size, size in zip(shape, tile.shape, strict=True)]
    return np.pad(tile, widths, constant_values=1)
