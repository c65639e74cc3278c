"""Saving, loading and copying preserve every field of an estimator."""

import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from intentgym import estimators
from intentgym.estimators import DBN, ChangePosterior, Floor, GoalGRU, KLTest, Motion, MotionGRU, serialization
from intentgym.estimators.detectors.protocols import ThresholdDetector
from intentgym.estimators.holonomic.factory import make_dbn_kld

DETECTORS = [
    None,
    KLTest(),
    KLTest(np.inf),
    estimators.MeanLikelihood(-0.1),
    estimators.ConsecutiveLow(3.3, count=4),
    estimators.ChiSquare(1.1),
    estimators.CUSUM(2.7),
    ChangePosterior(0.3, window=4),
    ChangePosterior(0.3).with_padded_window(2, 5),
    estimators.NewFavourite(0.9),
]
FLOORS = [None, Floor(), Floor(0.003, "subtract")]


def assert_identical(actual, expected):
    """The tree structure covers the classes and the static fields."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for leaves in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(*leaves, strict=True)


def save_and_load(estimator, directory):
    estimator.save(directory / "estimator", overwrite=True)
    return type(estimator).load(directory / "estimator")


def test_round_trip_cases_cover_every_exported_detector():
    exported = {getattr(estimators, name) for name in estimators.detectors.__all__}
    assert exported & set(ThresholdDetector.__subclasses__()) == {type(detector) for detector in DETECTORS[1:]}


@pytest.mark.parametrize("detector", DETECTORS, ids=repr)
def test_dbn_round_trip_preserves_floor_and_detector(detector, tmp_path):
    for floor, window in zip(FLOORS, (2, None, 3), strict=True):
        dbn = DBN(0.2, window, 3, "human", floor=floor, detector=detector)
        assert_identical(save_and_load(dbn, tmp_path), dbn)


def test_dbn_round_trip_preserves_calibrated_threshold(tmp_path):
    dbn = estimators.with_threshold(make_dbn_kld(), 5.4321)
    assert_identical(save_and_load(dbn, tmp_path), dbn)


@given(st.floats(1e-36, 0.25))
@example(1e-36)
@settings(derandomize=True, deadline=None)
def test_floor_round_trip_is_exact_for_any_alpha(alpha):
    floor = Floor(alpha)
    assert_identical(serialization.decode_part("floor", serialization.encode_part("floor", floor)), floor)


@pytest.mark.parametrize(
    "model",
    [
        GoalGRU.make_untrained(),
        dataclasses.replace(GoalGRU.make_untrained(), threshold=0.3).with_goals(
            [[0.1, 2, 3], [4, 5, -6.7]], reach_m=0.8
        ),
        dataclasses.replace(MotionGRU.make_untrained(), threshold=0.7),
    ],
    ids=["without-goals", "with-goals", "motion"],
)
def test_gru_round_trip_preserves_every_field(model, tmp_path):
    assert_identical(save_and_load(model, tmp_path), model)


@estimators.pytree
class CustomDetector(KLTest):
    restarts = False


@estimators.pytree
class CustomFloor(Floor):
    pass


@estimators.pytree
class CustomGRU(MotionGRU):
    gain: float = 1.0


@estimators.pytree
class CustomDBN(DBN):
    gain: float

    def __init__(self, gain):
        super().__init__(floor=Floor(0.01), detector=KLTest(3))
        vars(self).update(gain=gain)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (DBN(detector=CustomDetector()), "detector of type CustomDetector.*one of: KLTest"),
        (DBN(floor=CustomFloor()), "floor of type CustomFloor"),
        (CustomDBN(2.0), r"CustomDBN.*\['gain'\]"),
        (CustomGRU.make_untrained(), r"CustomGRU.*\['gain'\]"),
    ],
)
def test_save_rejects_custom_part_and_keeps_existing_file(estimator, message, tmp_path):
    (path := tmp_path / "estimator").write_text("previous")
    with pytest.raises(ValueError, match=message):
        estimator.save(path, overwrite=True)
    assert path.read_text() == "previous"


def test_with_table_preserves_class_and_other_fields():
    dbn = CustomDBN(2.0)
    changed = dbn.with_table("I", np.eye(4))
    assert changed.network["I"].table[0, 1] == 0 < dbn.network["I"].table[0, 1]
    assert_identical(changed.with_table("I", dbn.network["I"].table), dbn)


@pytest.mark.usefixtures("no_xla_optimizations")
def test_learn_preserves_floor_and_detector():
    floor, detector = Floor(0.003, "subtract"), estimators.ConsecutiveLow(3.3, count=4)
    motions = Motion(3.0, 0.0, 0.0, 0.0, 0.0, 3.0, np.zeros(3), 0.0)
    learned = DBN(floor=floor, detector=detector).learn(motions, rounds=1)
    assert_identical(learned, DBN(network=learned.network, floor=floor, detector=detector))
