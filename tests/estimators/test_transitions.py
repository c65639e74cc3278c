import dataclasses
import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from intentgym.estimators import FILTER_FACTORIES, Conditional, Filter, Markov, make, track
from tests.estimators import reference

N, STEPS = 6, 40
EVIDENCE = reference.sample_switching_log_likelihoods(0, STEPS, N)
DENSE = np.random.default_rng(0).dirichlet(np.ones(N), size=N)
CHAIN = 0.9 * np.eye(N) + 0.1 * np.eye(N, k=1)
"""Each intention can change only to the next, and the last is absorbing."""
CHAIN[-1, -1] = 1


@pytest.mark.parametrize(
    ("estimator", "matrix"),
    [(make("switching", n=N, hazard=0.1), 0.9 * np.eye(N) + 0.1 / N), (Filter(N, Markov(DENSE)), DENSE)],
    ids=["switching", "markov"],
)
@pytest.mark.requires_dm_tree
def test_beliefs_equal_dynamax(estimator, matrix):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=DeprecationWarning, module="tensorflow_probability")
        from dynamax.hidden_markov_model import hmm_filter

    # dynamax starts from the first prediction, whereas a filter starts from the belief before it.
    expected = hmm_filter(jnp.asarray(matrix.mean(0)), jnp.asarray(matrix), jnp.asarray(EVIDENCE)).filtered_probs
    assert_allclose(track(estimator, EVIDENCE).belief, expected, rtol=1e-4)


def test_sparse_matrix_equals_reference():
    belief = track(Filter(N, Markov(CHAIN)), EVIDENCE).belief
    assert_allclose(belief, reference.run_forward_algorithm(EVIDENCE, CHAIN), rtol=1e-3, atol=1e-30)


def test_path_through_underflowed_intention_is_preserved():
    evidence = np.where(np.eye(N)[np.repeat([0, 2], STEPS // 2)], 0.0, -120.0)
    estimate = track(Filter(N, Markov(CHAIN)), evidence)
    assert_allclose(estimate.belief, reference.run_forward_algorithm(evidence, CHAIN), atol=1e-4)


@pytest.mark.parametrize("name", FILTER_FACTORIES)
def test_sparse_transitions_and_sparse_evidence_give_no_nan(name):
    estimator = dataclasses.replace(make(name, n=N), transition=Markov(np.eye(N)[[1, 2, 3, 4, 5, 5]]))
    # Nothing leads to intention 0, so a signal that only it explains is impossible.
    evidence = np.where(np.random.default_rng(0).random((STEPS, N)) < 0.4, -np.inf, EVIDENCE)
    evidence[10] = np.where(np.arange(N) == 0, 0, -np.inf)
    estimate = track(estimator, evidence)
    assert_allclose(np.sum(estimate.belief, -1), 1, atol=1e-5)
    assert np.min(estimate.belief) >= 0
    assert np.isfinite(estimate.score).all()
    assert estimate.impossible[10]
    assert estimate.belief[10, 0] > 0.99


def test_belief_stays_valid_when_all_transitions_lead_to_inactive_intention():
    estimator = dataclasses.replace(make("kld", n=N), transition=Markov(np.eye(N)[[5] * N]))
    estimate = track(estimator, EVIDENCE, np.arange(N) < 5)
    assert_allclose(np.sum(estimate.belief, -1), 1, atol=1e-5)
    assert estimate.impossible.all()


@pytest.mark.parametrize("batch_shape", [(), (3,)])
def test_conditional_transition_follows_context(batch_shape):
    estimator = Filter(N, Conditional(lambda mix: mix * DENSE + (1 - mix) * CHAIN))
    evidence, mixes = (
        reference.sample_switching_log_likelihoods(1, *batch_shape, STEPS, N),
        np.random.default_rng(1).random((*batch_shape, STEPS)),
    )
    state, beliefs = estimator.init(batch_shape), []
    for log_likelihood, mix in zip(np.moveaxis(evidence, (-2, -1), (0, 1)), mixes.T, strict=True):
        state, estimate = estimator.update(state, log_likelihood, context=mix)
        beliefs.append(estimate.belief)
    for batch_index in np.ndindex(batch_shape):
        mix = mixes[batch_index][:, None, None]
        expected = reference.run_forward_algorithm(evidence[batch_index], mix * DENSE + (1 - mix) * CHAIN)
        assert_allclose(np.array(beliefs)[..., *batch_index], expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[1, 0], [0.5, 0.4]], r"Row 1 .* sums to 0\.9"),
        ([[1.5, -0.5], [0, 1]], "between 0 and 1"),
        ([[np.nan, 1], [0, 1]], "between 0 and 1.*nan"),
        ([[0.5, 0.5]], r"square.*\(1, 2\)"),
        (np.eye(3), r"2 by 2.*\(3, 3\)"),
    ],
)
def test_invalid_matrix_raises(matrix, message):
    with pytest.raises(ValueError, match=message):
        Filter(2, Markov(matrix))
