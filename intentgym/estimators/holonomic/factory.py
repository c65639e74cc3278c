"""The named estimators of one object's motion, other than `dbn`."""

import numpy as np

from intentgym.core import validation
from intentgym.estimators.bayes_filter import Filter
from intentgym.estimators.detectors import KLTest, NewFavourite
from intentgym.estimators.holonomic import robot_model, user_models
from intentgym.estimators.holonomic.dbn import DBN
from intentgym.estimators.holonomic.motion import DEFAULT_INTERVAL_S
from intentgym.estimators.observers import Observer
from intentgym.estimators.probability_floor import Floor
from intentgym.estimators.transitions import Hazard

_INTENTION_COUNT = len(robot_model.Intention)


def continuous(
    interval_s: float = DEFAULT_INTERVAL_S, velocity_noise_m_s: float = robot_model.VELOCITY_NOISE_M_S
) -> Observer:
    """Return the estimator `continuous`, for a `Motion` about every `interval_s`."""
    change_probability = 1 - user_models.compute_stay_probability(
        float(validation.validate_number("interval_s", interval_s, 1e-3, robot_model.MAX_INTERVAL_S))
    )
    bayes_filter = Filter(
        _INTENTION_COUNT,
        Hazard(change_probability * _INTENTION_COUNT / (_INTENTION_COUNT - 1)),
        detector=NewFavourite(),
    )
    return Observer(user_models.ForceModel(velocity_noise_m_s), bayes_filter)


def make_dbn_kld(arbitration: str = "average", threshold: float | None = 8.0) -> DBN:
    """Return the DBN's likelihood in Demeester and Hüntemann's filter: no transition, a floor and the KL test.

    That likelihood is never sharp enough for the paper's threshold, which None gives.
    """
    dbn = DBN(window=None, arbitration=arbitration, floor=Floor(), detector=KLTest(threshold))
    return dbn.with_table("I", np.eye(_INTENTION_COUNT))


def make_heading_estimator() -> Observer:
    return Observer(user_models.HeadingModel(), Filter(_INTENTION_COUNT, Hazard(1)))
