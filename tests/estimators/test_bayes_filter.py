import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from intentgym.estimators import FILTER_FACTORIES, Markov, make, track
from intentgym.estimators.bayes_filter import apply_floor, condition_on_likelihood, predict_belief
from tests.estimators import reference

N, STEPS = 6, 40
parametrize_filters = pytest.mark.parametrize("name", FILTER_FACTORIES)


def run_updates(update, state, *sequences):
    outputs = []
    for inputs in zip(*sequences, strict=True):
        state, estimate = update(state, *inputs)
        outputs.append(estimate)
    return jax.tree.map(lambda *steps: np.stack(steps), *outputs)


def sample_masks(seed):
    """Return masks that last 4 steps each, including all active, one active, and one disjoint from its predecessor."""
    masks = np.random.default_rng(seed).random((STEPS // 4, N)) < 0.6
    masks[:, seed % N] |= ~masks.any(-1)
    masks[2], masks[4], masks[5] = True, np.arange(N) == 3, np.arange(N) < 2
    return np.repeat(masks, 4, axis=0)


def test_step_functions_compute_equations_1_and_2():
    matrix, belief, likelihood = np.array([[0.9, 0.1], [0.3, 0.7]]), np.array([0.2, 0.8]), np.array([1.0, 0.5])
    prediction = predict_belief(Markov(matrix), belief, np.full(2, 0.5), None)
    assert_allclose(prediction.belief, belief @ matrix, rtol=1e-6)
    assert_allclose(prediction.inflow, [0.8 * 0.3, 0.2 * 0.1], rtol=1e-6)
    for restart, expected in (False, belief @ matrix * likelihood), (True, likelihood):
        joint, is_disjoint = condition_on_likelihood(prediction.belief, likelihood, restart, may_be_disjoint=True)
        assert not is_disjoint
        assert_allclose(apply_floor(None, joint, joint.sum(), None), expected / expected.sum(), rtol=1e-6)


@parametrize_filters
def test_eager_jit_vmap_batch_axes_and_track_agree(name):
    estimator, evidence = make(name, n=N), reference.sample_switching_log_likelihoods(0, 3, STEPS, N)
    tracked = track(estimator, evidence)
    states = jax.vmap(lambda _: estimator.init())(np.arange(3))
    mapped = run_updates(jax.jit(jax.vmap(estimator.update)), states, evidence.swapaxes(0, 1))
    batched = run_updates(estimator.update, estimator.init((3,)), evidence.transpose(1, 2, 0))
    reference.assert_estimates_close(jax.tree.map(lambda x: np.moveaxis(x, 1, 0), mapped), tracked, rtol=2e-4)
    reference.assert_estimates_close(jax.tree.map(lambda x: np.moveaxis(x, -1, 0), batched), tracked, rtol=2e-4)
    for update in (estimator.update, jax.jit(estimator.update)):
        stepped = run_updates(update, estimator.init(), evidence[2])
        reference.assert_estimates_close(stepped, jax.tree.map(lambda x: np.asarray(x)[2], tracked), rtol=2e-4)


@parametrize_filters
def test_changing_mask_ignores_evidence_of_inactive_intentions(name):
    estimator = make(name, n=N)
    for seed, inactive_value in enumerate([np.nan, np.inf, -np.inf, 1e30]):
        evidence, active = reference.sample_switching_log_likelihoods(seed, STEPS, N), sample_masks(seed)
        expected = reference.run_filter(name, evidence, active)
        evidence = np.where(active, evidence, np.float32(inactive_value))
        reference.assert_estimates_close(track(estimator, evidence, active), expected)
    # A mask applies until the next one.
    sparse_masks = [mask if t % 4 == 0 else None for t, mask in enumerate(active)]
    reference.assert_estimates_close(run_updates(estimator.update, estimator.init(), evidence, sparse_masks), expected)


@parametrize_filters
@pytest.mark.parametrize("count", [1, 2, 4])
def test_fixed_mask_equals_smaller_filter(name, count):
    evidence = reference.sample_switching_log_likelihoods(4, STEPS, N)
    evidence[:, :count] = reference.sample_switching_log_likelihoods(4, STEPS, count)
    estimate = track(make(name, n=N), evidence, np.arange(N) < count)
    belief = np.asarray(estimate.belief)
    reference.assert_estimates_close(
        estimate._replace(belief=belief[:, :count]), reference.run_filter(name, evidence[:, :count])
    )
    assert not belief[:, count:].any()


def test_threshold_depends_on_active_count():
    evidence = np.full((STEPS, N), -50.0)
    evidence[0, 0], evidence[1, :2] = 0, (-5, 0)
    estimate = track(make("kld", n=N), evidence, np.arange(N) < 3)
    assert (
        reference.compute_kld_threshold(N, 0.01 / N) < estimate.score[1] < reference.compute_kld_threshold(3, 0.01 / 3)
    )
    assert not estimate.changed[1]


@parametrize_filters
@pytest.mark.parametrize("excluded_value", [-200, -np.inf])
def test_belief_stays_valid_when_only_excluded_intentions_remain(name, excluded_value):
    evidence, active = np.zeros((STEPS, N)), np.ones((STEPS, N), bool)
    evidence[0, 1:], active[1:, 0] = excluded_value, False
    belief = np.asarray(track(make(name, n=N), evidence, active).belief)
    assert_allclose(belief[1], [0, 0.2, 0.2, 0.2, 0.2, 0.2], rtol=1e-4)


@parametrize_filters
@pytest.mark.parametrize(("value", "label"), [(np.nan, "NaN"), (np.inf, r"\+inf")])
def test_update_reports_index_of_invalid_evidence(name, value, label):
    estimator = make(name, n=N)
    with pytest.raises(ValueError, match=rf"index \(4,\) is {label}"):
        estimator.update(estimator.init(), [0, -np.inf, 0, 0, value, 0])


def test_batched_update_reports_index_of_invalid_evidence():
    estimator, evidence = make("kld", n=N), np.zeros((N, 3), np.float32)
    evidence[4, 1] = np.nan
    with pytest.raises(ValueError, match=r"index \(4, 1\) is NaN"):
        estimator.update(estimator.init((3,)), evidence)


def test_update_preserves_precision_of_float64_evidence_with_large_offset():
    estimator, evidence = make("kld", n=N), reference.sample_switching_log_likelihoods(5, STEPS, N).astype(np.float64)
    estimate = run_updates(estimator.update, estimator.init(), evidence - 1e9)
    reference.assert_estimates_close(estimate, reference.run_filter("kld", evidence))


@pytest.mark.parametrize(
    ("evidence", "active", "message"),
    [
        (np.zeros(5), None, r"\(6,\), got \(5,\)"),
        (np.zeros((3, N)), None, r"got \(3, 6\).*track"),
        (["left"] * N, None, "real numbers"),
        (np.zeros(N), np.zeros(N, bool), "at least one intention"),
        (np.zeros(N), np.arange(N), "boolean"),
        (np.zeros(N), [True, False], r"active has shape \(2,\)"),
    ],
)
def test_update_rejects_invalid_input(evidence, active, message):
    estimator = make("kld", n=N)
    with pytest.raises(ValueError, match=message):
        estimator.update(estimator.init(), evidence, active)
