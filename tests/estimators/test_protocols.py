"""Plug-in transitions and detectors are written for one episode, and must not mix the episodes of a batch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from intentgym import estimators
from intentgym.estimators import Conditional, Filter, Floor, Flow, Markov, track
from tests.estimators.plugin_components import CumulativeLikelihoodDetector

EVIDENCE = np.random.default_rng(0).normal(0, 2, (3, 8, 4)).astype(np.float32)


@estimators.pytree
class DriftTransition:
    probability: float

    def predict(self, belief, uniform, context):
        return Flow(1 - self.probability, self.probability * jnp.roll(belief, 1))

    def predict_in_logs(self, log_belief, uniform, context):
        return jnp.logaddexp(
            jnp.log1p(-self.probability) + log_belief, jnp.log(self.probability) + jnp.roll(log_belief, 1)
        )

    def keeps_all_alive(self, n):
        return False


@pytest.mark.parametrize("floor", [None, Floor()])
def test_plugin_transition_equals_its_matrix_in_batch(floor):
    matrix = 0.8 * np.eye(4) + 0.2 * np.roll(np.eye(4), 1, axis=1)
    actual, expected = (
        track(Filter(4, transition, floor), EVIDENCE).belief for transition in (DriftTransition(0.2), Markov(matrix))
    )
    assert_allclose(actual, expected, atol=1e-5)


def test_plugin_detector_keeps_state_per_sequence():
    estimate = track(Filter(4, detector=CumulativeLikelihoodDetector()), EVIDENCE)
    predicted = np.concatenate([np.full((3, 1, 4), 0.25), estimate.belief[:, :-1]], axis=1)
    marginal_likelihoods = (predicted * np.exp(EVIDENCE - EVIDENCE.max(-1, keepdims=True))).sum(-1)
    assert_allclose(estimate.score, marginal_likelihoods.cumsum(1), rtol=1e-5)


def test_track_passes_context_to_each_step():
    jumps = np.zeros((3, 8), np.float32)
    jumps[1, 5] = 1
    estimator = Filter(4, Conditional(lambda context: (1 - context["jump"]) * jnp.eye(4) + context["jump"] / 4))
    belief, bayes_filter = track(estimator, EVIDENCE, context={"jump": jumps}).belief, estimators.make("bayes", 4)
    assert_allclose(belief[::2], track(bayes_filter, EVIDENCE[::2]).belief, atol=1e-5)
    assert_allclose(belief[1, 5:], track(bayes_filter, EVIDENCE[1, 5:]).belief, atol=1e-5)
    with pytest.raises(ValueError, match=r"context must have a shape that starts with \(3, 8\)"):
        track(estimator, EVIDENCE, context={"jump": jumps.T})


def test_hazard_sweep_may_include_zero():
    evidence = np.array([[0, -9]] * 30 + [[-9, 0]] * 60, np.float32)
    compute_final_belief = jax.vmap(
        lambda hazard: track(estimators.make("switching", 2, hazard=hazard), evidence).belief[-1, 1]
    )
    assert_allclose(compute_final_belief(jnp.array([0, 0.1])), 1, atol=1e-4)


@pytest.mark.parametrize("transition", [estimators.Hazard([0, 0.1, 0.1, 0]), Markov(np.eye(4)[[0, 2, 1, 3]])])
def test_gradient_matches_finite_differences_with_mask_and_sparse_transition(transition):
    active = np.ones((8, 4), bool)
    active[:3, 0] = False
    perturbation = np.zeros_like(EVIDENCE[0])
    perturbation[1, 2] = 0.01

    def compute_final_mean(evidence):
        return track(Filter(4, transition), evidence, active).belief[-1] @ jnp.arange(4.0)

    gradient = jax.grad(compute_final_mean)(EVIDENCE[0] / 4)
    assert np.isfinite(gradient).all()
    assert_allclose(
        gradient[1, 2],
        (compute_final_mean(EVIDENCE[0] / 4 + perturbation) - compute_final_mean(EVIDENCE[0] / 4 - perturbation))
        / 0.02,
        atol=1e-3,
    )


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_precision_and_lists_are_accepted(dtype):
    assert_allclose(jax.jit(estimators.min_probability)(jnp.array([1, 0], dtype), 0.25), [0.75, 0.25])
    bayes, evidence = estimators.make("bayes", 3), jnp.zeros(3, dtype)
    for update in bayes.update, jax.jit(bayes.update):
        assert_allclose(update(bayes.init(), evidence, [True, False, True])[1].belief, [0.5, 0, 0.5], atol=1e-6)


class NoPytree:
    predict = predict_in_logs = keeps_all_alive = None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Filter(4, NoPytree()), r"must be a pytree of numbers.*@estimators\.pytree"),
        (lambda: Filter(2, np.eye(2)), r"is no transition.*Markov\(matrix\)"),
        (lambda: Filter(4, floor=0.01), "None or a Floor"),
        (lambda: Filter(4, detector="kl"), "'kl' is no detector.*KLTest"),
        (lambda: track(Filter(2), jnp.ones((3, 2), bool)), "real numbers, got dtype bool"),
    ],
)
def test_invalid_component_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
