"""`Observer`, which composes a user model and a filter into an estimator of raw signals."""

from collections.abc import Callable
from typing import ClassVar

import jax
from jax import Array

from intentgym.core import batch_axes, validation
from intentgym.core.pytrees import pytree, set_frozen_fields, static, wrap_for_retracing
from intentgym.estimators.bayes_filter import Filter, FilterState
from intentgym.estimators.evidence_validation import MaskLike
from intentgym.estimators.protocols import Estimate
from intentgym.estimators.sliding_window import Windowed


@pytree
class _StaticUserModel[Evidence]:
    """Wraps a user model that is not a pytree, such as a plain function."""

    log_likelihood: Callable[[Evidence], Array] = static()

    def __call__(self, evidence: Evidence) -> Array:
        return self.log_likelihood(evidence)


@pytree
class Observer[Evidence]:
    """Updates `filter` with `user_model(evidence)`, and passes the evidence to its transition as the context.

    `user_model` is the paper's p_user: any JAX function from one signal to its log-likelihoods `[n]`.
    """

    user_model: Callable[[Evidence], Array]
    filter: Filter | Windowed
    supports_batch_axes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not callable(self.user_model):
            raise ValueError(f"A user model must be a function of the evidence, got {self.user_model!r}.")
        if jax.tree_util.all_leaves([self.user_model]):
            set_frozen_fields(self, user_model=_StaticUserModel(wrap_for_retracing(self.user_model)))
        validation.validate_component("user model", self.user_model, (), "a function")
        validation.validate_component("filter", self.filter, ("init", "update", "n"), "estimators.make(...)")

    @property
    def n(self) -> int:
        return self.filter.n

    def init(self, batch_shape: tuple[int, ...] = (), *, masked: bool = False) -> FilterState:
        return self.filter.init(batch_shape, masked=masked)

    def update(
        self, state: FilterState, evidence: Evidence, active: MaskLike | None = None
    ) -> tuple[FilterState, Estimate]:
        model = batch_axes.vectorize_if_unbatched(self.user_model, self.user_model, self.filter.count_batch_axes(state))
        return self.filter.update(state, model(evidence), active, evidence)
