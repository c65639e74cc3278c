import numpy as np
import pytest

from intentgym.recordings import read, scoring

GOALS = {"door": (4, 1), "desk": (0, 4)}


@pytest.mark.parametrize(("step_s", "expected"), [(0.1, (1, 0, -0.1)), (2, (0, 1, None))])
def test_alarm_for_new_goal_may_be_one_second_early(step_s, expected):
    recording = read({"t": step_s * np.arange(3), "x": [0] * 3, "y": [0] * 3, "goal": ["door", "door", "desk"]}, GOALS)
    scores = scoring.score_beliefs(
        recording.stream, recording.labels, np.float32([[1, 0, 0], [0, 1, 1]]), np.arange(3) == 1
    )
    assert (scores.detected, scores.false_alarms, scores.alarm_delay_s) == pytest.approx(expected)


def test_scores_match_manual_calculation():
    goal = ["door", "door", "desk", "desk", "desk", "door", "door"]
    recording = read({"t": range(7), "x": [0] * 7, "y": [0] * 7, "trial": [1] * 5 + [2] * 2, "goal": goal}, GOALS)
    door = np.float32([0.5, 1, 0.75, 0.5, 0, 1, 1])
    scores = scoring.score_beliefs(
        recording.stream, recording.labels, np.stack([door, 1 - door]), np.isin(range(7), [1, 3, 4])
    )
    assert scores == pytest.approx((7, 4 / 7, 5 / 7, 1, 1, 2, 1, 2))
