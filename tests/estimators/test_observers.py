import jax
import jax.numpy as jnp
import numpy as np
import pytest

from intentgym.estimators import Conditional, Filter, Observer, make
from tests.estimators import reference

MEANS = np.arange(4.0)


def compute_log_likelihood(evidence):
    """Return `[4]` for one episode. With batch axes, these shapes would not broadcast."""
    return -8 * (evidence["reading"] - MEANS) ** 2


def scan_updates(observer, readings):
    return jax.lax.scan(observer.update, observer.init(readings.shape[1:]), {"reading": readings})[1]


@pytest.mark.parametrize("batch_shape", [(), (3,), (2, 3)], ids=str)
def test_plain_function_is_accepted_as_user_model(batch_shape):
    readings = np.random.default_rng(0).normal(0, 0.2, (*batch_shape, 20)) + np.repeat([0, 3], 10)
    observer = Observer(compute_log_likelihood, make("kld", n=4))
    estimate = jax.jit(scan_updates)(observer, np.moveaxis(readings, -1, 0))
    assert observer.n == 4
    for batch_index in np.ndindex(batch_shape):
        expected = reference.run_filter("kld", compute_log_likelihood({"reading": readings[batch_index][:, None]}))
        assert expected.changed[10]
        reference.assert_estimates_close(
            reference.FilterTrace(*(np.asarray(field)[..., *batch_index] for field in estimate[:3])), expected
        )


def test_transition_receives_evidence_and_filter_receives_mask():
    to_first = Conditional(lambda evidence: jnp.where(evidence["reset"], np.eye(4)[[0, 0, 0, 0]], np.eye(4)))
    observer = Observer(compute_log_likelihood, Filter(4, to_first))
    for reset, expected in [(False, [0, 1, 0, 0]), (True, [1, 0, 0, 0])]:
        _, estimate = observer.update(observer.init(), {"reading": 1.5, "reset": reset}, MEANS != 2)
        np.testing.assert_allclose(estimate.belief, expected, atol=1e-5)


def test_invalid_user_model_raises():
    with pytest.raises(ValueError, match=r"function of the evidence.*'ideal'"):
        Observer("ideal", make("kld", n=4))
    observer = Observer(compute_log_likelihood, make("kld", n=5))
    with pytest.raises(ValueError, match=r"\(5,\), got \(4,\)"):
        observer.update(observer.init(), {"reading": 0.0})
