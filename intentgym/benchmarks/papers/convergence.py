"""Demeester and Hüntemann's figures 3 and 4: a sharp prior f, updated 100 times with a likelihood g elsewhere.

The paper gives the bins and the means 7 and 8. The other means and both widths are ours.
"""

from typing import Any

import jax
import numpy as np
from jax import Array
from matplotlib.axes import Axes
from numpy.typing import NDArray

from intentgym import estimators
from intentgym.benchmarks.papers.experiment_result import BLUE, RED, ExperimentResult, Finding, create_subplots
from intentgym.estimators import Estimate

BIN_COUNT, X_MAX, UPDATE_COUNT = 50, 15.0, 100
X = (np.arange(BIN_COUNT) + 0.5) * X_MAX / BIN_COUNT
F_MEAN, F_SD, G_MEAN, G_SD = 3, 0.5, 10, 2.5
_MODE_TOLERANCE = 0.31
"""Slightly more than the width of one bin."""


def _compute_log_gaussian(mean: float, sd: float) -> NDArray[np.floating]:
    return -0.5 * ((X - mean) / sd) ** 2  # equation 5, up to a constant


def _run_filter(name: str, f_mean: float = F_MEAN, **options: Any) -> Estimate:
    """Return the estimates, where row k is f after k updates. The filter starts uniform, so f is its first signal."""
    signals = np.stack([_compute_log_gaussian(f_mean, F_SD), *[_compute_log_gaussian(G_MEAN, G_SD)] * UPDATE_COUNT])
    return jax.device_get(estimators.track(estimators.make(name, BIN_COUNT, **options), signals))


def _count_updates_to_converge(belief: Array) -> str:
    has_converged = np.abs(X[belief.argmax(1)] - G_MEAN) < _MODE_TOLERANCE
    return str(has_converged.argmax()) if has_converged.any() else f"over {UPDATE_COUNT}"


def _draw_belief(axes: Axes, belief: Array, title: str) -> None:
    # Each column is scaled to its own peak, or the broad early ones would be invisible.
    intensities = (belief / belief.max(1, keepdims=True)).T
    axes.imshow(intensities, cmap="Greys", origin="lower", aspect="auto", extent=(-0.5, UPDATE_COUNT + 0.5, 0, X_MAX))
    axes.axhline(G_MEAN, color=RED, linewidth=0.8, linestyle=":")
    axes.set(title=title, xlabel="update k", ylabel="x")


def reproduce_figure_3() -> ExperimentResult:
    figure, (density_axes, bayes_axes, floor_axes) = create_subplots(
        "Figure 3. A minimum probability speeds up convergence", 1, 3, (12, 3.8)
    )
    for label, mean, sd, colour in ("prior f", F_MEAN, F_SD, BLUE), ("observation g", G_MEAN, G_SD, RED):
        weights = np.exp(_compute_log_gaussian(mean, sd))
        density_axes.bar(X, weights / weights.sum(), 0.27, color=colour, label=label, alpha=0.8)
    density_axes.set(title="(a) The two functions", xlabel="x", ylabel="probability", xlim=(0, X_MAX))
    density_axes.legend()

    beliefs = {"no floor": _run_filter("bayes").belief}
    beliefs |= {
        f"floor {mass:g}/n": _run_filter("floor", alpha=mass / BIN_COUNT).belief for mass in (1e-30, 1e-10, 0.01)
    }
    _draw_belief(bayes_axes, beliefs["no floor"], "(b) No floor")
    _draw_belief(floor_axes, beliefs["floor 1e-10/n"], "(c) Floor 1e-10/n")
    claims = "very slow", "more delayed", "much faster", "not stated"
    findings = [
        Finding(f"Updates until the mode reaches g's, {label}", claim, _count_updates_to_converge(belief))
        for (label, belief), claim in zip(beliefs.items(), claims, strict=True)
    ]
    return ExperimentResult(figure, findings)


def reproduce_figure_4() -> ExperimentResult:
    figure, axes = create_subplots(
        "Figure 4. A nearby prior defeats the floor, and the KL test resets a far one", 1, 3, (12, 3.8)
    )
    findings = []
    for panel, letter, f_mean in zip(axes, "ab", (7, 8), strict=False):
        belief = _run_filter("floor", f_mean, alpha=1e-10 / BIN_COUNT).belief
        _draw_belief(panel, belief, f"({letter}) Floor 1e-10/n, f at {f_mean}")
        for label, claim, history in (
            ("1e-10/n", "slow", belief),
            ("0.01/n", "better", _run_filter("floor", f_mean).belief),
        ):
            gap = abs(G_MEAN - history[UPDATE_COUNT] @ X)
            findings.append(Finding(f"Final gap to g's mean, floor {label}, f at {f_mean}", claim, f"{gap:.2f}"))

    kld_estimates = {f_mean: _run_filter("kld", f_mean, threshold=8) for f_mean in (F_MEAN, 7, 8)}
    _draw_belief(axes[2], kld_estimates[F_MEAN].belief, f"(c) Floor 0.01/n, KL threshold 8, f at {F_MEAN}")
    alarms = np.flatnonzero(kld_estimates[F_MEAN].changed[1:]) + 1
    axes[2].plot(alarms, np.full(len(alarms), 0.6), "^", color=RED, label="alarm")
    axes[2].legend(loc="center right", bbox_to_anchor=(1, 0.2))
    for (f_mean, estimates), claim in zip(kld_estimates.items(), ("alarm", "none", "none"), strict=True):
        outcome = f"{'alarm' if estimates.changed[1] else 'none'} ({estimates.score[1]:.1f} bits)"
        findings.append(Finding(f"First update at threshold 8, f at {f_mean}", claim, outcome))
    findings.append(
        Finding(f"Later alarms in {UPDATE_COUNT} updates, f at {F_MEAN}", "not stated", str((alarms > 1).sum()))
    )
    return ExperimentResult(figure, findings)
