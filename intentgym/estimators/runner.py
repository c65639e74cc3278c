"""`EstimatorRunner`, which steps an estimator from Python."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from intentgym.core.pytrees import pytree, static
from intentgym.core.runtime.in_place_stepper import InPlaceStepper, StepOutputs
from intentgym.estimators import protocols
from intentgym.estimators.evidence_codecs import EvidenceCodec
from intentgym.estimators.protocols import Estimate, Estimator

type OutputFormatter = Callable[[Estimate], StepOutputs]

_UNUSED_SEED = np.zeros(4, np.uint32)


def _convert_to_dict(estimate: Estimate) -> StepOutputs:
    return estimate._asdict()


class EstimatorRunner[Signal]:
    """Holds the state of `estimator` for one episode, and updates it with one compiled call for each signal.

    `codec` converts a signal to the estimator's evidence. `format_outputs` runs in compiled code and converts the
    `Estimate` to the flat dict that `reset` and `update` return, by default of its fields. Scalars are returned as
    Python numbers and arrays as new NumPy arrays. Pass a module-level function, because it is part of the compilation
    cache's key and is pickled with the runner.

    Call `reset` before the first `update`. Each compiles on its first call.
    """

    def __init__[Evidence](
        self,
        estimator: Estimator[Any, Evidence],
        codec: EvidenceCodec[Signal, Evidence],
        format_outputs: OutputFormatter = _convert_to_dict,
    ) -> None:
        self._encode = codec.encode
        self._validate_evidence: Callable[[Any], None] | None = protocols.get_evidence_validator(estimator)
        config = _RunnerConfig(estimator, codec, format_outputs)
        self._stepper = InPlaceStepper(_init_state, _update_state, config, np.zeros(codec.size, np.float32))

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "lock"}

    @property
    def is_started(self) -> bool:
        """Whether `reset` has been called."""
        return self._stepper.is_started

    @cached_property  # a property would add a Python call to each update of a `Tracker`
    def lock(self) -> AbstractContextManager[bool]:
        """The reentrant lock that `reset` and `update` hold. Acquire it to make several calls atomic."""
        return self._stepper.lock

    def reset(self) -> StepOutputs:
        """Restore the initial state, and return the outputs for a uniform belief with score 0 and no alarm."""
        return self._stepper.start(_UNUSED_SEED)

    def update(self, signal: Signal) -> StepOutputs:
        """Process one signal and return the outputs. An invalid signal raises `ValueError` and changes no state."""
        encoded = self._encode(signal)
        if self._validate_evidence:
            self._validate_evidence(signal)
        return self._stepper.step(encoded)


@pytree
class _RunnerConfig:
    estimator: Estimator[Any, Any]
    codec: EvidenceCodec[Any, Any] = static()
    format_outputs: OutputFormatter = static()


def _init_state(config: _RunnerConfig, seed_data: Array) -> tuple[object, StepOutputs]:
    state = config.estimator.init()
    # Only the shapes and dtypes of this estimate are used, so XLA removes the update.
    _, estimate = _compute_estimate(config, state, jnp.zeros(config.codec.size, jnp.float32))
    zeros = jax.tree.map(jnp.zeros_like, estimate)
    return state, config.format_outputs(zeros._replace(belief=jnp.full_like(zeros.belief, 1 / config.estimator.n)))


def _update_state(config: _RunnerConfig, state: object, encoded: Array) -> tuple[object, StepOutputs]:
    state, estimate = _compute_estimate(config, state, encoded)
    return state, config.format_outputs(estimate)


def _compute_estimate(config: _RunnerConfig, state: object, encoded: Array) -> tuple[object, Estimate]:
    state, estimate = config.estimator.update(state, config.codec.decode(encoded))
    protocols.validate_estimate(config.estimator, estimate)
    return state, estimate
