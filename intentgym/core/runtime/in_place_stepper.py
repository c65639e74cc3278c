"""Steps a pure state machine from Python, with the least overhead for each call."""

import functools
import operator
import struct
import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

from intentgym.core.pytrees import PytreeCacheKey
from intentgym.core.runtime import compilation, fork_guard, jax_internals
from intentgym.core.runtime.packed_pytree import LeafSlot, PackedPytree, pack_pytree

StepOutputs = dict[str, Any]
StartFunction = Callable[[Any, Any], tuple[Any, StepOutputs]]
StepFunction = Callable[[Any, Any, Any], tuple[Any, StepOutputs]]

_STRUCT_CODES = {"f": "f", "i": "i", "u": "I", "b": "?3x"}
_SLOT_BYTES = 4


class InPlaceStepper:
    """Runs `start(config, seed)` and `step(config, state, input)`, which both return `(state, outputs)`.

    An input has the shape and dtype of `example_input`. `outputs` is a flat dict: its scalars are returned as Python
    numbers, and its arrays as new NumPy arrays. Nothing compiles before `start`. Steppers with equal `config` share
    their programs, and a stepper pickles with its state.

    The outputs, the input and the state share one buffer, which each step overwrites. The host reads and writes it in
    place, because each array that crosses a call costs more than a small step's arithmetic.
    """

    def __init__(self, start: StartFunction, step: StepFunction, config: Any, example_input: ArrayLike) -> None:
        self._program_arguments = start, step, config, np.zeros_like(example_input)
        self._buffer: Any = None
        self._address: int | None = None
        """Where the views point, or None if they are invalid."""
        self.lock = threading.RLock()
        """Without it, one thread could free the buffer while another writes to it."""

    @functools.cached_property
    def _program(self) -> "_StepperProgram":
        fork_guard.raise_if_forked()
        start, step, *values = self._program_arguments
        return _get_program(start, step, PytreeCacheKey(values), jax_internals.are_enabled())

    def __getstate__(self) -> dict[str, Any]:
        with self.lock:
            buffer = np.array(memoryview(self._buffer)) if self.is_started else None
        return {"_program_arguments": self._program_arguments, "_buffer": buffer, "_address": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=threading.RLock())

    @property
    def is_started(self) -> bool:
        return self._buffer is not None

    def get_state(self) -> Any:
        """Return a copy of the state on the host."""
        return PackedPytree(self._buffer, self._program.layout).to_host()[2]

    def start(self, seed: NDArray[np.uint32]) -> StepOutputs:
        """Start a new sequence from `seed`, of shape `[4]`, and return its first outputs."""
        fork_guard.raise_if_forked()
        with self.lock:
            self._address = None
            self._buffer = self._program.start(seed)
            self._map_buffer_views()
            return self._read_outputs(self._output_view)

    def step(self, value: Any) -> StepOutputs:
        with self.lock:
            if self._address is None:
                self._map_buffer_views()
            self._input_view[...] = value
            address, self._address = self._address, None  # an interrupt must not leave views of freed memory valid
            self._buffer = buffer = self._step_buffer(self._buffer)
            if address is not None and buffer.unsafe_buffer_pointer() == address:
                self._address = address
            else:
                self._map_buffer_views()
            return self._read_outputs(self._output_view)

    def _map_buffer_views(self) -> None:
        """Map the input and output views onto the current memory of `self._buffer`, or onto a copy on the host."""
        program, address = self._program, None
        if program.is_in_place:
            if isinstance(self._buffer, np.ndarray):  # from a pickle
                self._buffer = compilation.jit_synchronous_cached(jnp.copy)(self._buffer)
            memory, address = jax_internals.get_buffer_view(self._buffer), self._buffer.unsafe_buffer_pointer()
        else:
            self._buffer = np.array(self._buffer)
            memory = self._buffer.data.cast("B")
        input_offset = _SLOT_BYTES * program.input_slot.start
        self._output_view = memory[:input_offset]
        self._input_view = np.ndarray(program.input_slot.shape, program.input_slot.storage_dtype, memory, input_offset)
        self._step_buffer, self._read_outputs, self._address = program.step, program.read_outputs, address


class _StepperProgram:
    """The compiled functions of a stepper, and the layout of their buffer."""

    def __init__(self, start: StartFunction, step: StepFunction, values: PytreeCacheKey, is_in_place: bool) -> None:
        config, zero_input = values.tree
        self.is_in_place = is_in_place

        def pack_result(state: Any, outputs: StepOutputs, value: ArrayLike = zero_input) -> PackedPytree:
            return pack_pytree((jax.tree.map(_pack_narrow_values, outputs), value, state))

        start_with_config = jax.jit(functools.partial(start, config))
        with jax.enable_x64(False):
            state, outputs = start_with_config.eval_shape(np.zeros(4, np.uint32))
            self.layout = layout = jax.eval_shape(pack_result, state, outputs).layout

        def step_buffer(buffer: Array) -> Array:
            _, value, state = PackedPytree(buffer, layout).unpack()
            return pack_result(*step(config, state, value), value).buffer

        self.start = compilation.jit_synchronous(lambda seed: pack_result(*start_with_config(seed)).buffer)
        self.step = compilation.jit_synchronous(step_buffer, donate_argnums=0 if is_in_place else ())

        output_slots, self.input_slot, _ = jax.tree.unflatten(layout.structure, layout.slots)
        self.read_outputs = _make_output_reader(outputs, output_slots)


def _make_output_reader(
    output_types: dict[str, jax.ShapeDtypeStruct], slots: dict[str, LeafSlot]
) -> Callable[[memoryview], StepOutputs]:
    """Return a function that copies the outputs' memory once, and views the arrays in it as fields of a record."""
    codes = (
        f"{_SLOT_BYTES * (slot.stop - slot.start)}x" if slot.shape else _STRUCT_CODES[slot.dtype.kind]
        for slot in slots.values()
    )
    unpack_scalars = struct.Struct("<" + "".join(codes)).unpack_from
    array_fields: Any = {
        name: (
            (output.dtype if output.dtype.itemsize < _SLOT_BYTES else slots[name].storage_dtype, output.shape),
            _SLOT_BYTES * slots[name].start,
        )
        for name, output in output_types.items()
        if output.shape
    }
    record_dtype = np.dtype(array_fields)
    names = [name for name in slots if name not in array_fields] + list(array_fields)
    # `itemgetter` returns a tuple only for two keys or more. `zip` drops the values of the padding keys.
    get_arrays = operator.itemgetter(*[*array_fields, (), ()][: max(len(array_fields), 2)])

    def read_outputs(memory: memoryview) -> StepOutputs:
        copy = bytearray(memory)
        values = unpack_scalars(copy) + get_arrays(np.ndarray((), record_dtype, copy))
        return dict(zip(names, values))  # noqa: B905 (a keyword argument slows every step)

    return read_outputs


def _pack_narrow_values(values: Array) -> Array:
    """Pack an array of 8-bit or 16-bit values into uint32 elements, in NumPy's memory layout.

    XLA would turn a bitcast into a reduction, which is slow: see `batch_axes.sum_first_axis`.
    """
    if not jnp.ndim(values) or (item_bytes := values.dtype.itemsize) >= _SLOT_BYTES:
        return values
    items_per_slot = _SLOT_BYTES // item_bytes
    bits = values.ravel().view(f"u{item_bytes}").astype(jnp.uint32)
    columns = jnp.pad(bits, (0, -len(bits) % items_per_slot)).reshape(-1, items_per_slot).T
    return functools.reduce(operator.or_, (column << 8 * item_bytes * index for index, column in enumerate(columns)))


_get_program = functools.lru_cache(maxsize=64)(_StepperProgram)
