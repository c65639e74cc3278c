import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from intentgym.estimators import FILTER_FACTORIES, Conditional, Filter, Hazard, KLTest, MeanLikelihood, make, track
from tests.estimators import reference

N, STEPS = 6, 40


def select_sequence(estimate, index):
    return jax.tree.map(lambda field: np.asarray(field)[index], estimate)


@pytest.mark.parametrize("shape", [(1, N), (1, 37, N), (2, 1, 3, 11, N), (130, 7, N), (5, 3, 1)], ids=str)
def test_each_sequence_of_batch_equals_reference(shape):
    evidence = reference.sample_switching_log_likelihoods(0, *shape)
    estimate = track(make("kld", n=shape[-1]), evidence)
    assert [field.shape for field in estimate] == [shape] + 3 * [shape[:-1]]
    assert [field.dtype for field in estimate] == [np.float32, np.float32, bool, bool]
    for index in np.ndindex(shape[:-2]):
        reference.assert_estimates_close(select_sequence(estimate, index), reference.run_filter("kld", evidence[index]))


@pytest.mark.parametrize("masked", [False, True])
def test_state_carries_across_tiles_of_large_batch(masked):
    evidence = reference.sample_switching_log_likelihoods(1, 130, 701, 24)
    active = np.random.default_rng(0).random(evidence.shape) < (0.9 if masked else 1)
    estimator, mask = make("switching", n=24), active if masked else None
    estimate = track(estimator, evidence, mask)
    for index in (0, 127, 128, 129):
        reference.assert_estimates_close(
            select_sequence(estimate, index), reference.run_filter("switching", evidence[index], active[index])
        )
    assert_allclose(estimate.belief, jax.jit(track)(estimator, evidence, mask).belief, rtol=1e-4)


@pytest.mark.parametrize(("name", "masked"), [("switching", True), ("kld", False)])
def test_concatenated_sequences_stay_independent_within_tile(name, masked):
    evidence = reference.sample_switching_log_likelihoods(2, 7, 701, 130)
    active = np.random.default_rng(0).random(evidence.shape) < (0.9 if masked else 1)
    estimate = track(make(name, n=130), evidence, active if masked else None)
    for index in range(7):
        reference.assert_estimates_close(
            select_sequence(estimate, index), reference.run_filter(name, evidence[index], active[index])
        )


@pytest.mark.parametrize("shape", [(0, N), (3, 0, N), (0, 5, N)], ids=str)
def test_empty_input_gives_empty_output(shape):
    estimate = track(make("kld", n=N), np.zeros(shape))
    assert [field.shape for field in estimate] == [shape] + 3 * [shape[:-1]]


def make_read_only(array):
    array.flags.writeable = False
    return array


INPUT_FORMATS = {
    "float32": lambda x: x.astype(np.float32),
    "float16": lambda x: x.astype(np.float16),
    "float64 far below 0": lambda x: x - 1e12,
    "float64 with an offset for each step": lambda x: x + 1e9 * np.arange(STEPS)[:, None],
    "int64": lambda x: x.astype(np.int64),
    "int64 far below 0": lambda x: x.astype(np.int64) - 10**12,
    "uint8": lambda x: (x + 200).astype(np.uint8),
    "lists": lambda x: x.tolist(),
    "JAX": jnp.asarray,
    "column-major": lambda x: np.asfortranarray(x, np.float32),
    "strided": lambda x: np.repeat(x.astype(np.float32), 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1].astype(np.float32)[::-1],
    "big-endian": lambda x: x.astype(">f4"),
    "read-only": lambda x: make_read_only(x - 1e6),
}


@pytest.mark.parametrize("input_format", INPUT_FORMATS)
def test_every_input_format_gives_same_result_and_is_unmodified(input_format):
    values = reference.sample_switching_log_likelihoods(2, STEPS, N).astype(np.float64).round()
    evidence = INPUT_FORMATS[input_format](values)
    original = np.array(evidence)
    reference.assert_estimates_close(track(make("kld", n=N), evidence), reference.run_filter("kld", values))
    assert_array_equal(evidence, original)


def test_result_is_unaffected_by_later_calls_and_input_changes():
    estimator, evidence = make("kld", n=N), reference.sample_switching_log_likelihoods(3, 64, N)
    expected, estimate = reference.run_filter("kld", evidence), track(estimator, evidence)
    evidence[:] = 0
    track(estimator, evidence)
    reference.assert_estimates_close(estimate, expected)


def test_track_works_under_jit_and_vmap_and_on_concrete_values_inside_jit():
    estimator, evidence = make("kld", n=N), reference.sample_switching_log_likelihoods(4, 3, STEPS, N)
    expected = track(estimator, evidence)
    reference.assert_estimates_close(jax.jit(jax.vmap(track, (None, 0)))(estimator, evidence), expected)
    reference.assert_estimates_close(jax.jit(lambda: track(estimator, evidence))(), expected)


def test_parameter_sweep_is_traced_once():
    traces = []

    def compute_identity_matrix(context):
        traces.append(context)
        return jnp.eye(N)

    counts, transition = [], Conditional(compute_identity_matrix)
    for threshold in (8, 9.5, np.float64(10), jnp.asarray(11.0)):
        track(Filter(N, transition, detector=KLTest(threshold)), np.zeros((STEPS, N)))
        counts.append(len(traces))
    assert 0 < counts[0] == counts[-1]


@pytest.mark.parametrize(
    ("hazard", "offset"), [(0.05, 0), (np.linspace(0.02, 0.4, N), 0), (0.05, -1e9)], ids=["scalar", "vector", "offset"]
)
def test_hazard_gradient_matches_finite_differences(hazard, offset):
    evidence = reference.sample_switching_log_likelihoods(5, STEPS, N).astype(np.float64)
    weights = np.random.default_rng(0).normal(size=(STEPS, N))

    def compute_loss(hazard):
        return (track(make("switching", n=N, hazard=hazard), evidence + offset).belief * weights).sum()

    def compute_reference_loss(hazard):
        return (reference.run_filter("switching", evidence, hazard=hazard).belief * weights).sum()

    perturbations = 1e-6 * np.eye(np.size(hazard))
    expected = [(compute_reference_loss(hazard + h) - compute_reference_loss(hazard - h)) / 2e-6 for h in perturbations]
    assert_allclose(np.ravel(jax.jit(jax.grad(compute_loss))(hazard)), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", FILTER_FACTORIES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("value", "label"), [(np.nan, "NaN"), (np.inf, r"\+inf")])
def test_invalid_evidence_error_reports_index(name, dtype, value, label):
    for index in [(0, 0, 0), (1, 17, 3), (2, STEPS - 1, N - 1)]:
        evidence = reference.sample_switching_log_likelihoods(6, 3, STEPS, N).astype(dtype)
        evidence[index] = value
        with pytest.raises(ValueError, match=rf"index \({', '.join(map(str, index))}\) is {label}"):
            track(make(name, n=N), evidence)


@pytest.mark.parametrize("name", FILTER_FACTORIES)
def test_nan_is_detected_anywhere_in_large_batch(name):
    # Over 4,096 entries or more, XLA's maximum on a CPU may drop a NaN.
    evidence = np.zeros((130, 8, 64), np.float32)
    for index in [(5, 3, 0), (77, 4, 11), (129, 7, 63)]:
        evidence[index] = np.nan
        with pytest.raises(ValueError, match=rf"index \({', '.join(map(str, index))}\) is NaN"):
            track(make(name, n=64), evidence)
        evidence[index] = 0


def test_invalid_evidence_index_skips_inactive_entries():
    evidence = np.zeros((STEPS, N))
    evidence[:, 0] = evidence[9, 2] = np.nan
    with pytest.raises(ValueError, match=r"index \(9, 2\)"):
        track(make("kld", n=N), evidence, np.arange(N) > 0)


@pytest.mark.parametrize(
    ("evidence", "active", "message"),
    [
        (np.zeros(N), None, r"T, 6\], got \(6,\)"),
        (np.zeros((N, 4)), None, r"T, 6\], got \(6, 4\)"),
        (np.zeros((4, N), complex), None, "real numbers.*complex"),
        (np.zeros((4, N)), np.ones(N), "boolean.*float64"),
        (np.zeros((4, N)), np.ones((3, N), bool), r"active has shape \(3, 6\).*\(4, 6\)"),
        (np.zeros((4, N)), np.ones((2, 4, N), bool), r"active has shape \(2, 4, 6\)"),
        (np.zeros((4, N)), np.tri(4, N, -1, bool), "at least one intention"),
    ],
)
def test_invalid_shapes_and_masks_raise(evidence, active, message):
    with pytest.raises(ValueError, match=message):
        track(make("kld", n=N), evidence, active)


def test_track_rejects_name_instead_of_filter():
    with pytest.raises(ValueError, match=r"estimators\.make.*got 'kld'"):
        track("kld", np.zeros((4, N)))


def test_excluded_intention_does_not_affect_scale_of_float64_evidence():
    evidence = np.array([[-1.0, -2, -np.inf], [-7, -8, -9]])
    estimator = Filter(3, Hazard(0.1), detector=MeanLikelihood(5))
    np.testing.assert_array_equal(*(track(estimator, x).score for x in (evidence, np.float32(evidence))))
