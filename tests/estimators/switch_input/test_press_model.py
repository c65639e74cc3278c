import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from intentgym.estimators import Observer, SwitchModel, make
from tests.estimators import reference

ANGLES_RAD = np.radians(np.arange(24) * 15)
GOALS_M = 3 * np.stack([np.cos(ANGLES_RAD), np.sin(ANGLES_RAD)])
CENTER_POSE = np.array([0.0, 0.0, 1.0, 0.0])


@jax.jit
def compute_probabilities(model, pose):
    """Return `[button, goal, *batch]`."""
    return jax.vmap(lambda press: jax.numpy.exp(model({"pose": pose, "press": press})))(np.eye(3))


@pytest.mark.parametrize("options", [{}, {"cone_deg": 22, "slip": 0.15}, {"cone_deg": 90, "slip": 1}], ids=str)
def test_press_probabilities_equal_reference(options):
    x, y, heading = np.random.default_rng(0).uniform(-np.pi, np.pi, (3, 300))
    bearing_deg = np.degrees(np.arctan2(GOALS_M[1, :, None] - y, GOALS_M[0, :, None] - x) - heading)
    expected = reference.compute_button_probabilities((bearing_deg + 180) % 360 - 180, **options)
    actual = compute_probabilities(SwitchModel(GOALS_M, **options), np.stack([x, y, np.cos(heading), np.sin(heading)]))
    assert_allclose(actual, expected, rtol=5e-4)
    assert_allclose(np.sum(actual, 0), 1, atol=1e-5)


def test_driver_presses_toward_goal_and_either_side_for_goal_behind():
    ahead, left, behind, right = np.asarray(compute_probabilities(SwitchModel(GOALS_M), CENTER_POSE)).T[::6]
    assert_allclose(ahead, [0.019, 0.962, 0.019], atol=1e-3)
    assert_allclose(left, [0.998, 0.001, 0.001], atol=1e-5)
    assert_allclose(behind, [0.4995, 0.001, 0.4995], atol=1e-4)
    assert_allclose(right, [0.001, 0.001, 0.998], atol=1e-5)


def test_pose_exactly_on_goal_has_valid_probabilities():
    assert_allclose(np.sum(compute_probabilities(SwitchModel(GOALS_M), np.array([3.0, 0, 1, 0])), 0), 1, atol=1e-5)


def test_observer_computes_belief_from_press():
    observer = Observer(SwitchModel(GOALS_M), make("bayes", n=24))
    _, estimate = jax.jit(observer.update)(observer.init(), {"pose": CENTER_POSE, "press": np.eye(3)[0]})
    left = reference.compute_button_probabilities((np.degrees(ANGLES_RAD) + 180) % 360 - 180)[0]
    assert_allclose(estimate.belief, left / left.sum(), rtol=5e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"goals_m": GOALS_M.T}, r"\[2, n\], got \(24, 2\)"),
        ({"goals_m": [[0], [np.nan]]}, "goal coordinate.*nan"),
        ({"cone_deg": 120}, "cone_deg.*0 and 90.*120"),
        ({"slip": 2}, "slip.*0 and 1.*2"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(ValueError, match=message):
        SwitchModel(**{"goals_m": GOALS_M, **options})
