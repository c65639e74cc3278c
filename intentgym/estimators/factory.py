"""The built-in filters, by name."""

import inspect
from collections.abc import Callable
from typing import Any

from numpy.typing import ArrayLike

from intentgym.core import validation
from intentgym.estimators.bayes_filter import Filter
from intentgym.estimators.detectors import ChangePosterior, KLTest
from intentgym.estimators.probability_floor import Floor
from intentgym.estimators.transitions import Hazard


def _make_bayes_filter(n: int) -> Filter:
    return Filter(n)


def _make_floor_filter(n: int, alpha: float | None = None, method: str = "multiply") -> Filter:
    return Filter(n, floor=Floor(alpha, method))


def _make_kld_filter(
    n: int, alpha: float | None = None, method: str = "multiply", threshold: float | None = None
) -> Filter:
    return Filter(n, floor=Floor(alpha, method), detector=KLTest(threshold))


def _make_switching_filter(n: int, hazard: ArrayLike = 0.02, threshold: float = 0.5) -> Filter:
    return Filter(n, transition=Hazard(hazard), detector=ChangePosterior(threshold))


FILTER_FACTORIES: dict[str, Callable[..., Filter]] = {
    "bayes": _make_bayes_filter,
    "floor": _make_floor_filter,
    "kld": _make_kld_filter,
    "switching": _make_switching_filter,
}


def make(name: str, n: int, **options: Any) -> Filter:
    """Return the filter called `name`, over `n` intentions.

    | Name | Filter | Options |
    |---|---|---|
    | `bayes` | Bayes' rule alone | |
    | `floor` | with a minimum probability | `alpha`, `method` |
    | `kld` | with the floor and the KL test: the paper's filter | `alpha`, `method`, `threshold` |
    | `switching` | with a probability of change at each step | `hazard`, `threshold` |
    """
    make_filter = validation.validate_choice("estimator", name, FILTER_FACTORIES)
    validation.validate_option_names(
        f"Estimator {name!r}", options, list(inspect.signature(make_filter).parameters)[1:]
    )
    return make_filter(n, **options)
