"""A filter over a sliding window of signals."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from intentgym.core import validation
from intentgym.core.pytrees import pytree, set_frozen_fields, static
from intentgym.estimators import evidence_validation
from intentgym.estimators.bayes_filter import Filter, FilterState
from intentgym.estimators.evidence_validation import LogLikelihoodsLike, MaskLike
from intentgym.estimators.protocols import Estimate

MAX_WINDOW = 100


@pytree
class Windowed:
    """Runs `filter` from a uniform belief over only the last `window` signals.

    No signal is stored. A copy of the filter starts at each signal, and the copies are one more batch axis, ordered by
    age. The oldest gives the estimate and is then discarded.

    The detector has a single state, taken from the oldest copy. A state for each copy would miss a change that appears
    as the window slides, because the next copy may never have favored the previous intention.
    """

    filter: Filter
    window: int = static()
    used: np.int32 | Array | None = None
    """The effective window length, if `window` is padded. See `with_padded_window`."""
    supports_batch_axes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not isinstance(self.filter, Filter):
            raise ValueError(f"A window needs a filter, such as estimators.make('bayes', n=4), got {self.filter!r}.")
        set_frozen_fields(self, window=validation.validate_integer("window", self.window, 1, MAX_WINDOW))

    def with_padded_window(self, window: int, max_window: int) -> "Windowed":
        """Return a copy with another `window`, padded so that all windows up to `max_window` share one program."""
        return Windowed(self.filter, max_window, np.int32(validation.validate_integer("window", window, 1, max_window)))

    @property
    def n(self) -> int:
        return self.filter.n

    def init(self, batch_shape: tuple[int, ...] = (), *, masked: bool = False) -> FilterState:
        copies = self.filter.init((self.window - 1, *batch_shape), masked=masked)
        return copies._replace(detector=self.filter.init(batch_shape).detector)

    def count_batch_axes(self, state: FilterState) -> int:
        return self.filter.count_batch_axes(state) - 1

    def update(
        self,
        state: FilterState,
        log_likelihood: LogLikelihoodsLike,
        active: MaskLike | None = None,
        context: object = None,
    ) -> tuple[FilterState, Estimate]:
        """Return the next state and the estimate, as `Filter.update` does, but apply `active` to this signal only."""
        batch_shape = state.weights.shape[2:]
        shape, copy_axis = (self.n, *batch_shape), -len(batch_shape) - 1
        # Validate here, because the filter would see the evidence rounded to float32 and with the copy axis.
        signal, active = evidence_validation.validate_signal(log_likelihood, active, shape)
        if state.active is not None or active is not None:
            active = jnp.asarray(np.ones(shape, bool) if active is None else active)

        def repeat_for_copies(values: ArrayLike) -> Array:
            values = jnp.asarray(values)
            values = values if values.ndim else jnp.broadcast_to(values, batch_shape)
            return jnp.repeat(jnp.expand_dims(values, copy_axis), self.window, copy_axis)

        def select_oldest(values: Array) -> Array:
            oldest_index = (self.window if self.used is None else self.used) - 1
            return jax.lax.dynamic_index_in_dim(values, oldest_index, values.ndim + copy_axis, keepdims=False)

        def drop_oldest(values: Array) -> Array:
            return jax.lax.slice_in_dim(values, 0, self.window - 1, axis=copy_axis)

        new_copy = self.filter.init((1, *batch_shape), masked=state.active is not None)
        weights, copy_masks = jax.tree.map(lambda *copies: jnp.concatenate(copies, copy_axis), new_copy[:2], state[:2])
        detector_state, mask, context = jax.tree.map(repeat_for_copies, (state.detector, active, context))
        copies = FilterState(weights, copy_masks, detector_state)
        values, offset = jax.tree.map(lambda array: jnp.expand_dims(array, copy_axis), signal)
        copies, estimates = self.filter.update_unchecked(copies, values, mask, context, offset)
        weights, copy_masks = jax.tree.map(drop_oldest, copies[:2])
        detector_state, estimate = jax.tree.map(select_oldest, (copies.detector, estimates))
        return FilterState(weights, copy_masks, detector_state), estimate
