"""Estimators, which compute a belief over intentions from a user's signals, and their components."""

from intentgym.core.pytrees import pytree, static
from intentgym.estimators.bayes_filter import Filter
from intentgym.estimators.bayesian_network.network import Network, Node
from intentgym.estimators.calibration import Calibration, UnreachableRateError, calibrate, with_threshold
from intentgym.estimators.detectors import (
    CUSUM,
    ChangePosterior,
    ChiSquare,
    Comparison,
    ConsecutiveLow,
    Detector,
    KLTest,
    MeanLikelihood,
    NewFavourite,
)
from intentgym.estimators.factory import FILTER_FACTORIES, make
from intentgym.estimators.gru.holonomic import MotionGRU
from intentgym.estimators.gru.wheelchair import GoalGRU
from intentgym.estimators.holonomic.dbn import DBN
from intentgym.estimators.holonomic.factory import continuous
from intentgym.estimators.holonomic.motion import Motion, PerObject
from intentgym.estimators.holonomic.motion_samples import MotionSamples
from intentgym.estimators.holonomic.robot_model import Intention
from intentgym.estimators.holonomic.user_models import ForceModel, HeadingModel
from intentgym.estimators.kl_divergence import KLThresholds, kld_thresholds, symmetric_kld
from intentgym.estimators.observers import Observer
from intentgym.estimators.online import Live
from intentgym.estimators.probability_floor import Floor, min_probability
from intentgym.estimators.protocols import Estimate, Estimator
from intentgym.estimators.sequence_filtering import track
from intentgym.estimators.sliding_window import Windowed
from intentgym.estimators.switch_input.adaptive_filter import Adaptive, Arrivals
from intentgym.estimators.switch_input.driver_fitting import fit_driver
from intentgym.estimators.switch_input.press_model import SwitchModel, SwitchTraits
from intentgym.estimators.trajectory.pressing import Pressing
from intentgym.estimators.trajectory.steering import Steering
from intentgym.estimators.trajectory.tracker import Tracker
from intentgym.estimators.transitions import Conditional, Flow, Hazard, Markov, Stay, Transition

__all__ = [
    "CUSUM",
    "DBN",
    "FILTER_FACTORIES",
    "Adaptive",
    "Arrivals",
    "Calibration",
    "ChangePosterior",
    "ChiSquare",
    "Comparison",
    "Conditional",
    "ConsecutiveLow",
    "Detector",
    "Estimate",
    "Estimator",
    "Filter",
    "Floor",
    "Flow",
    "ForceModel",
    "GoalGRU",
    "Hazard",
    "HeadingModel",
    "Intention",
    "KLTest",
    "KLThresholds",
    "Live",
    "Markov",
    "MeanLikelihood",
    "Motion",
    "MotionGRU",
    "MotionSamples",
    "Network",
    "NewFavourite",
    "Node",
    "Observer",
    "PerObject",
    "Pressing",
    "Stay",
    "Steering",
    "SwitchModel",
    "SwitchTraits",
    "Tracker",
    "Transition",
    "UnreachableRateError",
    "Windowed",
    "calibrate",
    "continuous",
    "fit_driver",
    "kld_thresholds",
    "make",
    "min_probability",
    "pytree",
    "static",
    "symmetric_kld",
    "track",
    "with_threshold",
]
