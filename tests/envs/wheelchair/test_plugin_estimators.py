import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from intentgym import envs, estimators
from intentgym.envs.wheelchair import SwitchUser
from tests.envs.wheelchair.driving import ENV_ID

EVERY_FACTORY = pytest.mark.parametrize("make", [gym.make, lambda *args, **options: gym.make_vec(*args, 2, **options)])


def get_belief_after_step(env):
    env.reset(seed=0)
    forward = np.full(env.action_space.shape, 21)
    return env.step(forward)[0][..., env.unwrapped.layout["belief"]]


@EVERY_FACTORY
def test_new_observer_retraces_its_function(make):
    slope = [0.0]

    def compute_log_likelihoods(observation):
        return -slope[0] * jnp.arange(24.0)

    for slope[0] in 0.1, 1:
        belief = get_belief_after_step(
            make(ENV_ID, estimator=estimators.Observer(compute_log_likelihoods, estimators.make("bayes", 24)))
        )
        np.testing.assert_allclose(belief[..., 0], 1 / np.exp(-2 * slope[0] * np.arange(24)).sum(), rtol=1e-5)


@estimators.pytree
class PressCountingEstimator:
    """Assigns probability 1 to goal k after k presses."""

    n: int = estimators.static()

    def init(self):
        return jnp.float32(0)

    def update(self, press_count, observation):
        press_count += observation["press"].sum()
        return press_count, estimators.Estimate(
            jax.nn.one_hot(press_count.astype(int), self.n), press_count, press_count < 0, press_count < 0
        )


@EVERY_FACTORY
def test_plugin_estimator_is_vectorized(make):
    assert np.all(get_belief_after_step(make(ENV_ID, estimator=PressCountingEstimator(24)))[..., 2] == 1)


@EVERY_FACTORY
@pytest.mark.parametrize("min_x_m", [-1, 0.1], ids=["at reset", "at a step"])
def test_nan_evidence_raises_error(make, min_x_m):
    def compute_log_likelihoods(observation):
        return jnp.zeros(24).at[5].set(jnp.where(observation["pose"][0] > min_x_m, jnp.nan, 0))

    env = make(ENV_ID, estimator=estimators.Observer(compute_log_likelihoods, estimators.make("floor", 24)))
    with pytest.raises(ValueError, match=r"belief is NaN.*user model"):
        get_belief_after_step(env)


def test_incompatible_estimator_is_rejected():
    with pytest.raises(ValueError, match="over 10 intentions, but the task has 24"):
        gym.make(ENV_ID, estimator=PressCountingEstimator(10))
    with pytest.raises(ValueError, match="is no estimator"):
        gym.make(ENV_ID, estimator={"name": "kld"})


def test_user_trait_may_be_traced():
    def sample_slip(value):
        return envs.make_task("wheelchair", None, user=SwitchUser(slip=value)).reset(jax.random.key(0))[0].traits.slip

    np.testing.assert_allclose(jax.vmap(sample_slip)(jnp.array([0.1, 0.2])), [0.1, 0.2])
