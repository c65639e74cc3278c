import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from intentgym import estimators
from intentgym.estimators import Estimate, Live, Observer
from intentgym.estimators.evidence_codecs import DictCodec, LogLikelihoodCodec
from intentgym.estimators.runner import EstimatorRunner
from tests.estimators import reference

KLD = estimators.make("kld", 3)
SIGNALS = reference.sample_switching_log_likelihoods(0, 24, 3)


@estimators.pytree
class FunctionEstimator:
    """Returns `compute_output(evidence)` as its estimate."""

    compute_output: object = estimators.static()
    n = 2

    def init(self):
        return jnp.float32(0)

    def update(self, state, evidence):
        return state, self.compute_output(evidence)


def test_runner_matches_reference_and_reset_restores_initial_state():
    runner = EstimatorRunner(KLD, LogLikelihoodCodec(3))
    assert not runner.is_started
    for _ in range(2):
        outputs = runner.reset()
        assert_allclose(outputs.pop("belief"), 1 / 3)
        assert outputs == {"score": 0, "changed": False, "impossible": False}
        estimates = [Estimate(**runner.update(signal)) for signal in SIGNALS]
        actual = Estimate(*map(np.stack, zip(*estimates, strict=True)))
        reference.assert_estimates_close(actual, reference.run_filter("kld", SIGNALS))


def test_pickled_live_continues_from_same_state():
    live = Live(KLD, SIGNALS[0])
    live.update(SIGNALS[0])
    restored = pickle.loads(pickle.dumps(live))
    assert_array_equal(restored.update(SIGNALS[1]).belief, live.update(SIGNALS[1]).belief)


def test_dict_codec_preserves_arrays_of_any_rank_and_ignores_other_keys():
    observation = {"scalar": 1.5, "vector": [2, 3], "matrix": np.arange(6.0).reshape(2, 3)}
    codec = DictCodec.from_shapes({key: np.shape(value) for key, value in observation.items()})
    decoded = jax.jit(codec.decode)(np.float32(codec.encode(observation | {"other": None})))
    assert decoded.keys() == observation.keys()
    for key, value in observation.items():
        assert_array_equal(decoded[key], np.float32(value), strict=True)


@pytest.mark.parametrize(
    "invalid_fields",
    [{"vector": [1]}, {"vector": 1}, {"vector": [1, np.nan]}, {"vector": ["a", "b"]}, {"matrix": np.zeros((3, 2))}],
    ids=str,
)
def test_dict_codec_rejects_invalid_signal(invalid_fields):
    codec = DictCodec.from_shapes({"vector": (2,), "matrix": (2, 3)})
    with pytest.raises(ValueError, match="A signal must be 8 finite numbers"):
        codec.encode({"vector": [1, 2], "matrix": np.zeros((2, 3))} | invalid_fields)


@pytest.mark.parametrize(
    ("compute_output", "message"),
    [
        (lambda evidence: jnp.ones(2), "must return its state and an Estimate"),
        (lambda evidence: Estimate(jnp.ones(3), 0.0, False, False), r"must have shape \(2,\), got \(3,\)"),
    ],
)
def test_invalid_estimate_is_reported_on_construction(compute_output, message):
    with pytest.raises(ValueError, match=message):
        Live(FunctionEstimator(compute_output), (0.0,))


def test_live_accepts_python_scalars_in_estimate():
    estimator = FunctionEstimator(lambda evidence: Estimate(jax.nn.softmax(jnp.stack(evidence)), 0.0, False, False))
    belief, *scalars = Live(estimator, (0.0, 0.0)).update((0.0, 1.0))
    assert_allclose(belief, softmax([0, 1]), rtol=1e-6)
    assert scalars == [0, False, False]


def test_live_resets_after_nan_belief():
    live = Live(Observer(lambda evidence: jnp.log(jnp.stack(evidence)), estimators.make("bayes", 2)), (1.0, 1.0))
    live.update((9.0, 1.0))
    with pytest.raises(ValueError, match="made the belief NaN"):
        live.update((-1.0, 1.0))
    assert_allclose(live.update((1.0, 1.0)).belief, 0.5, rtol=1e-6)
