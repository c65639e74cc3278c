"""Demeester and Hüntemann's figure 6: the bounds on the KL test's threshold."""

import numpy as np
from numpy.typing import NDArray

from intentgym import estimators
from intentgym.benchmarks.papers.experiment_result import BLUE, GREY, RED, ExperimentResult, Finding, create_subplots

N = 24
ALPHA = 0.01 / N


def _make_uniform_belief(support: NDArray[np.bool_]) -> NDArray[np.floating]:
    """Return the belief that is uniform where `support` is true, and at the floor elsewhere."""
    return np.asarray(estimators.min_probability(support.astype(float), ALPHA))


def reproduce_figure_6() -> ExperimentResult:
    figure, (no_alarm_axes, alarm_axes, split_axes, floor_axes) = create_subplots(
        f"Figure 6. Bounds on the KL threshold, n = {N}", 2, 2, (10, 7)
    )
    intents, bounds = np.arange(N), estimators.kld_thresholds(N, ALPHA)
    cases = (no_alarm_axes, "(a) Must not alarm", intents >= 0), (alarm_axes, "(b) Must alarm", intents == 6)
    for axes, title, support in cases:
        predicted, signal = _make_uniform_belief(support), _make_uniform_belief(intents == 16)
        axes.bar(intents - 0.2, predicted, 0.4, color=BLUE, label="prediction")
        axes.bar(intents + 0.2, signal, 0.4, color=RED, label="user model")
        distance = estimators.symmetric_kld(predicted, signal)
        axes.set(title=f"{title}: {distance:.2f} bits", xlabel="intention", ylabel="probability")
        axes.legend(loc="upper right")

    h = np.arange(1, N)
    bits = np.asarray(
        estimators.symmetric_kld(
            _make_uniform_belief(intents < h[:, None]), _make_uniform_belief(intents >= h[:, None])
        )
    )
    split_axes.plot(h, bits, "o-", color=BLUE)
    split_axes.axhline(bounds.threshold, color=GREY, linestyle="--")
    split_axes.set(
        title=f"(c) h intentions against the other n − h: minimum {bits.min():.2f}", xlabel="h", ylabel="bits"
    )

    masses = np.logspace(-6, -1, 41)
    curves = np.array([estimators.kld_thresholds(N, mass / N) for mass in masses]).T
    for curve, label, colour in zip(
        curves, ("lower bound", "threshold", "upper bound"), (GREY, BLUE, RED), strict=True
    ):
        floor_axes.semilogx(masses, curve, color=colour, label=label)
    floor_axes.plot(ALPHA * N, bounds.threshold, "o", color=BLUE)
    floor_axes.set(title="(d) The threshold depends on the floor", xlabel="floor × n", ylabel="bits")
    floor_axes.legend()
    return ExperimentResult(
        figure,
        [
            Finding("Lower bound, bits", "10.64", f"{bounds.lower:.2f}"),
            Finding("Threshold, bits", "15.12", f"{bounds.threshold:.2f}"),
            Finding("Upper bound, bits", "22.21", f"{bounds.upper:.2f}"),
            Finding("Split h with the least distance", "12", str(h[bits.argmin()])),
        ],
    )
