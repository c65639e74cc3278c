"""Conversions between one signal and the flat float32 vector that `EstimatorRunner` passes to compiled code.

A codec is a frozen dataclass, so runners with equal codecs and estimators share a compiled program.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, cast

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

from intentgym.core import validation
from intentgym.estimators import evidence_validation

type EncodedSignal = Sequence[float] | NDArray[np.float32]


class EvidenceCodec[Signal, Evidence](Protocol):
    """Encodes a `Signal` on the host, and decodes it to the estimator's `Evidence` in compiled code."""

    @property
    def size(self) -> int:
        """The length of an encoded signal."""

    def encode(self, signal: Signal, /) -> EncodedSignal:
        """Return `signal` as `size` numbers, or raise `ValueError` if it is invalid."""

    def decode(self, encoded: Array, /) -> Evidence:
        """Return the argument of the estimator's `update`, from float32 `encoded` `[size]`."""


@dataclass(frozen=True)
class LogLikelihoodCodec:
    """Encodes `n` log-likelihoods as `n` shifted values and their offset, which preserves float64 differences."""

    n: int

    @property
    def size(self) -> int:
        return self.n + 1

    def encode(self, log_likelihood: ArrayLike | Sequence[float]) -> NDArray[np.float32]:
        array = np.asarray(evidence_validation.convert_to_real_array(log_likelihood))
        if array.shape != (self.n,):
            raise ValueError(f"Expected one log-likelihood for each of {self.n} intentions, got shape {array.shape}.")
        encoded, maximum, limit = np.zeros(self.n + 1, np.float32), array.max(), evidence_validation.MAX_UNSHIFTED
        if not maximum < np.inf:
            raise evidence_validation.make_invalid_evidence_error(array, None)
        if -limit < array.min() <= maximum < limit:  # the fast path of a control loop
            encoded[:-1] = array
        else:
            encoded[:-1], offset = evidence_validation.shift_to_float32(array, None)
            encoded[-1] = 0 if offset is None else offset
        return encoded

    def decode(self, encoded: Array) -> evidence_validation.ShiftedEvidence:
        return evidence_validation.ShiftedEvidence(encoded[:-1], encoded[-1])


@dataclass(frozen=True)
class TupleCodec:
    """Encodes a tuple or a named tuple of `size` finite scalars, such as a `Motion`."""

    size: int
    structure: Any
    """The tuple's `PyTreeDef`."""

    def encode(self, signal: Sequence[float]) -> Sequence[float]:
        try:
            if len(signal) == self.size and math.hypot(*signal) <= validation.MAX_FLOAT32:
                return signal
        except (TypeError, KeyError, IndexError):
            pass
        raise _make_invalid_signal_error(signal, self.size)

    def decode(self, encoded: Array) -> tuple[Array, ...]:
        return self.structure.unflatten([scalar.reshape(()) for scalar in jnp.split(encoded, self.size)])


@dataclass(frozen=True)
class DictCodec:
    """Encodes a dict of finite arrays, such as an observation. Each is decoded as float32. Other keys are ignored."""

    shapes: tuple[tuple[str, tuple[int, ...]], ...]
    """The key and the shape of each array."""

    @classmethod
    def from_shapes(cls, shapes: Mapping[str, tuple[int, ...]]) -> "DictCodec":
        return cls(tuple(sorted(shapes.items())))

    @cached_property
    def size(self) -> int:
        return sum(math.prod(shape) for _, shape in self.shapes)

    def encode(self, signal: Mapping[str, Any]) -> list[float]:
        encoded: list[float] = []
        try:
            for key, shape in self.shapes:
                array = signal[key]
                if len(shape) == 1:  # NumPy would be slower for a short list
                    if len(array) == shape[0]:
                        encoded.extend(array)
                elif np.shape(array) == shape:
                    encoded.extend(np.ravel(array).tolist())
            if len(encoded) == self.size and math.hypot(*encoded) <= validation.MAX_FLOAT32:
                return encoded
        except (TypeError, KeyError, IndexError):
            pass
        raise _make_invalid_signal_error(signal, self.size)

    def decode(self, encoded: Array) -> dict[str, Array]:
        arrays = jnp.split(encoded, np.cumsum([math.prod(shape) for _, shape in self.shapes])[:-1])
        return {key: array.reshape(shape) for (key, shape), array in zip(self.shapes, arrays, strict=True)}


@dataclass(frozen=True)
class VectorCodec:
    """Passes a float32 vector `[size]` through without validation, for a caller that fills the vector itself."""

    size: int
    # The identity on an array, without the cost of a Python call.
    encode = staticmethod(cast(Callable[[NDArray[np.float32]], NDArray[np.float32]], np.asarray))

    def decode(self, encoded: Array) -> Array:
        return encoded


def _make_invalid_signal_error(signal: object, size: int) -> ValueError:
    return ValueError(f"A signal must be {size} finite numbers, in the example's form, got {signal!r}.")
