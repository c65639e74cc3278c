"""The wheelchair's `gru` in float64 NumPy, one goal at a time."""

import numpy as np
from scipy.special import expit, softmax


def apply_dense(weights, name, inputs):
    return weights[f"{name}.matrix"].astype(float) @ inputs + weights[f"{name}.bias"]


def apply_gru(weights, name, hidden, inputs, shared=0):
    new = (apply_dense(weights, name, inputs) + shared).reshape(3, -1)
    old = (weights[f"{name}.recurrent"].astype(float) @ hidden).reshape(3, -1)
    reset, update = expit(new[:2] + old[:2])
    return (1 - update) * hidden + update * np.tanh(new[2] + reset * old[2])


def compute_sectors(bearing_deg, cone_deg):
    size = abs(bearing_deg)
    toward, away = expit((size - cone_deg) / 3), expit((-size - cone_deg) / 3)
    crossing = toward * (expit((size - 170) / 3) + expit((size - 190) / 3)) / 2
    probabilities = np.array([toward - crossing, 1 - toward - away, away + crossing])
    return probabilities if bearing_deg > 0 else probabilities[::-1]


def goal_inputs(goal, pose, press, odds):
    offset = (complex(*goal) - complex(*pose[:2])) / complex(*pose[2:])
    bearing_deg, distance = np.angle(offset, deg=True), abs(offset)
    fits = np.array([compute_sectors(bearing_deg, cone) @ press for cone in (7, 12, 22)])
    of_press = [*(2 * fits - 1), np.log(fits[1] + 0.01) / 2 + 1]
    of_bearing = [*compute_sectors(bearing_deg, 12)[::2], abs(bearing_deg) / 180]
    of_distance = [min(distance, 8) / 2 - 1.5, np.exp(-distance), 4 * (distance <= 0.35)]
    return [*of_press, *of_bearing, *of_distance, np.log(odds + 1e-4) / 4]


def run_goal_gru(weights, goals, poses, presses, threshold=0.5):
    """Beliefs and scores. `joint[k]` is P of each goal and an unreported change `k` presses ago, or none."""
    n, poses, presses = len(goals), poses.astype(float), presses.astype(float)
    hidden = np.zeros((n, weights["goal.recurrent"].shape[1]))
    driver = np.zeros(weights["driver.recurrent"].shape[1])
    joint, beliefs, scores = np.outer([0, 0, 0, 1], np.full(n, 1 / n)), [], []
    for t, (pose, press) in enumerate(zip(poses, presses, strict=True)):
        belief, previous = joint.sum(0), presses[t - 1] * (t > 0)
        driven = min(np.hypot(*(pose - poses[t - 1])[:2]), 1) * (t > 0)
        of_press = np.r_[press, previous, press @ previous, 2 * driven]
        of_goals = np.array([goal_inputs(goal, pose, press, n * p) for goal, p in zip(goals, belief, strict=True)])
        driver = apply_gru(weights, "driver", driver, np.r_[belief @ of_goals, belief @ hidden, of_press])
        shared = apply_dense(weights, "shared", np.tanh(apply_dense(weights, "context", np.r_[driver, of_press])))
        hidden = np.array([apply_gru(weights, "goal", hidden[i], of_goals[i], shared) for i in range(n)])
        fit, ending, new_instance = np.transpose(
            [apply_dense(weights, "output", np.r_[hidden[i], of_goals[i]]) for i in range(n)]
        )
        hazard = 1 - 0.9998 * expit(4 - ending)
        kept = joint * (1 - hazard)
        joint = np.array([belief @ hazard * bounded_softmax(new_instance), kept[0], kept[1], kept[2] + kept[3]])
        joint *= bounded_softmax(fit)
        joint /= joint.sum()
        beliefs.append(joint.sum(0))
        scores.append(joint[:3].sum())
        if scores[-1] > threshold:
            joint = np.outer([0, 0, 0, 1], joint.sum(0))
    return np.array(beliefs), np.array(scores)


def bounded_softmax(logs):
    return softmax(np.maximum(logs, logs.max() - 16))
