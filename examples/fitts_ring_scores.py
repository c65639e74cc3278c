"""Fit to the odd-numbered Fitts-ring participants, and score on the even-numbered ones.

    python examples/fitts_ring_scores.py DIRECTORY

DIRECTORY is the output of examples/fitts_ring.py, which also credits the data. The default parameters were tuned on the
odd-numbered participants, so every model is scored on held-out participants.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from intentgym import recordings


def transform_positions(table: pd.DataFrame, transform: Callable[[np.ndarray], np.ndarray]) -> pd.DataFrame:
    """Apply `transform` to the positions, as complex numbers."""
    points = transform(table["x"].to_numpy() + 1j * table["y"].to_numpy())
    return table.assign(x=points.real, y=points.imag)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory
    log, goals = pd.read_csv(directory / "log.csv"), pd.read_csv(directory / "goals.csv")
    training_log, test_log = log[log["participant"] % 2 == 1], log[log["participant"] % 2 == 0]
    models = {
        "no model": None,
        "fitted": recordings.fit(training_log, goals, folds=0).model,
        "fitted without labels": recordings.fit(training_log.drop(columns="goal"), goals, folds=0).model,
    }
    transforms = {"mirrored": np.conj, "rotated": lambda z: z * np.exp(1j), "rescaled": lambda z: z / 25.4}
    cases = {
        name: (transform_positions(test_log, transform), transform_positions(goals, transform))
        for name, transform in transforms.items()
    }
    ids = np.random.default_rng(0).permutation(9)
    cases["relabelled"] = (
        test_log.assign(goal=ids[test_log["goal"]]),
        goals.assign(id=ids[goals["id"]]).sort_values("id"),
    )
    cases |= {"10 Hz": (test_log[::4], goals), "5 Hz": (test_log[::8], goals)}

    for name, model in models.items():
        scores = recordings.infer(test_log, goals, model).scores
        smoothed = recordings.infer(test_log, goals, model, smooth=True).scores
        print(
            f"{name}: log-loss {scores.log_loss_bits:.3f} bits, accuracy {scores.accuracy:.1%}, "
            f"delay {scores.delay_s:.2f} s, {scores.detected} of {scores.changes} changes detected, "
            f"{scores.false_alarms} false alarms, smoothed {smoothed.log_loss_bits:.3f} bits"
        )
        losses = (
            f"{case} {recordings.infer(*tables, model).scores.log_loss_bits:.3f}" for case, tables in cases.items()
        )
        print("   ", ", ".join(losses))


if __name__ == "__main__":
    main()
