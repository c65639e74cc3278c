"""`Live`, the public interface to an estimator in a control loop."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike
from numpy.typing import NDArray

from intentgym.core import validation
from intentgym.estimators.bayes_filter import Filter
from intentgym.estimators.evidence_codecs import DictCodec, EvidenceCodec, LogLikelihoodCodec, TupleCodec
from intentgym.estimators.protocols import Estimate, Estimator, get_evidence_validator
from intentgym.estimators.runner import EstimatorRunner
from intentgym.estimators.sliding_window import Windowed

type Signal = Sequence[float] | NDArray[np.number] | Mapping[str, Sequence[float] | ArrayLike]


class Live:
    """Holds an estimator's state, and updates it with one signal at a time from plain Python.

    `example` is a signal of the form that `update` will receive: a tuple of numbers, such as a `Motion`, a dict of
    vectors, such as a pose and a press, or the `n` log-likelihoods for a `Filter` or a `Windowed`. The constructor
    compiles the update, so no later call compiles.
    """

    def __init__(self, estimator: Estimator[Any, Any], example: Signal) -> None:
        validation.validate_component(
            "estimator", estimator, ("init", "update", "n"), "a DBN, an Adaptive or an Observer"
        )
        self._runner = EstimatorRunner(estimator, _select_codec(estimator, example))
        if validate_evidence := get_evidence_validator(estimator):
            validate_evidence(example)  # before compilation, which could fail with an obscure error
        self.reset()
        self.update(example)
        self.reset()

    def reset(self) -> None:
        """Restore the state before the first signal."""
        self._runner.reset()

    def update(self, signal: Signal) -> Estimate:
        """Process one signal, and return the estimate as a NumPy belief `[n]` and Python scalars.

        An invalid signal raises `ValueError` and leaves the state unchanged. A signal that makes the belief NaN
        raises `ValueError` and resets the state.
        """
        outputs = self._runner.update(signal)
        belief = outputs["belief"]
        if math.isnan(belief[0]):
            self.reset()
            raise ValueError(f"The signal {signal!r} made the belief NaN, so the estimator was reset.")
        return Estimate(belief, outputs["score"], outputs["changed"], outputs["impossible"])


def _select_codec(estimator: Estimator[Any, Any], example: Signal) -> EvidenceCodec[Any, Any]:
    if isinstance(estimator, Filter | Windowed):
        return LogLikelihoodCodec(estimator.n)
    if isinstance(example, Mapping) and all(np.ndim(vector) == 1 for vector in example.values()):
        return DictCodec.from_shapes({key: np.shape(vector) for key, vector in example.items()})
    if isinstance(example, tuple) and not any(map(np.ndim, example)):
        return TupleCodec(len(example), jax.tree.structure(example))
    raise ValueError(f"example must be a tuple of numbers, or a dict of vectors, got {example!r}.")
