"""The wheelchair's named estimators, and the adapter for a caller's estimator."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from intentgym import estimators
from intentgym.envs.stateful_user import StatefulUser
from intentgym.envs.wheelchair.task import WheelchairTask
from intentgym.envs.wheelchair.world import GOAL_RADIUS_M, GoalCircle


def adapt_estimator(world: GoalCircle, estimator: Any) -> estimators.Estimator:
    """Return an estimator of the observation: a filter gets the paper's user model, and a GRU gets the goals."""
    estimators.GoalGRU.validate_model_task(estimator)
    if isinstance(estimator, estimators.GoalGRU):
        return estimator.with_goals(world.goals_m, GOAL_RADIUS_M)
    if not isinstance(estimator, estimators.Filter | estimators.Windowed):
        return estimator
    # The paper's change test needs a sharp likelihood, so the model of the ideal user serves for every user.
    return estimators.Observer(estimators.SwitchModel(world.goals_m), estimator)


def make_oracle_estimator(task: WheelchairTask) -> estimators.Adaptive:
    """Return `adaptive` with the true traits of the task's user, or a grid over the ranges that they come from."""
    if isinstance(task.user, StatefulUser):
        raise ValueError(
            f"The estimator 'oracle' reads the traits of a SwitchUser, and the user {task.user.source!r} has init and "
            "act instead. Choose another estimator, such as 'adaptive'."
        )
    ranges = (getattr(task.user, name) for name in estimators.SwitchTraits._fields)
    traits = estimators.SwitchTraits(*(np.linspace(low, high, 11)[1::2] for low, high in ranges))
    return estimators.Adaptive(task.world.goals_m, traits, estimators.Arrivals(GOAL_RADIUS_M), faultless=0)


def _make_named_filter(name: str, world: GoalCircle) -> estimators.Estimator:
    return adapt_estimator(world, estimators.make(name, world.n_goals))


def _make_fitted_kld(world: GoalCircle) -> estimators.Estimator:
    """Return the paper's filter, with the maximum-likelihood cone and slip for `population` and the best-F1 threshold.

    A model with so many slips never reaches the paper's threshold. This one is a fraction of the paper's, so that it
    scales with the number of goals.
    """
    n_goals = world.n_goals
    threshold = 0.8 * estimators.kld_thresholds(n_goals, estimators.Floor().get_alpha(n_goals)).threshold
    model = estimators.SwitchModel(world.goals_m, cone_deg=17, slip=0.29)
    return estimators.Observer(model, estimators.make("kld", n_goals, threshold=threshold))


def _make_adaptive(world: GoalCircle) -> estimators.Adaptive:
    return estimators.Adaptive(world.goals_m, arrivals=estimators.Arrivals(GOAL_RADIUS_M))


def _make_gru(world: GoalCircle) -> estimators.Estimator:
    return adapt_estimator(world, estimators.GoalGRU.shipped())


ESTIMATOR_FACTORIES: dict[str, Callable[[GoalCircle], estimators.Estimator]] = {
    **{name: partial(_make_named_filter, name) for name in estimators.FILTER_FACTORIES},
    "kld-fitted": _make_fitted_kld,
    "adaptive": _make_adaptive,
    "gru": _make_gru,
}
