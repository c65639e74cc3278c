import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env

from intentgym import estimators
from intentgym.envs import BeliefWrapper
from tests.envs.playing import assert_trees_close, run_episode

KLD = estimators.make("kld", 3)
LOG_LIKELIHOODS = np.log(np.eye(3) + 1e-4)
SIGNALS = LOG_LIKELIHOODS[[0, 0, 0, 2, 2, 1, 1]]
SPACES = {
    "Discrete": spaces.Discrete(9),
    "Dict": spaces.Dict({"door": spaces.Discrete(2), "light": spaces.Box(0, 1, (2,))}),
    "image": spaces.Box(0, 255, (2, 2), np.uint8),
    "float64": spaces.Box(-1, 1, (2,), np.float64),
}


class ScriptedSignalEnv(gym.Env):
    """Returns random observations, and the index into `signals` in the info."""

    def __init__(self, signals, space=SPACES["Discrete"]):
        self.signals, self.observation_space, self.action_space = signals, space, spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_index = -1
        observation, *_, info = self.step(0)
        return observation, info

    def step(self, action):
        self.step_index += 1
        self.observation_space.seed(int(self.np_random.integers(1000)))
        self.last_observation = self.observation_space.sample()
        return (
            self.last_observation,
            1.0,
            self.step_index == len(self.signals) - 1,
            False,
            {"step_index": self.step_index},
        )


def make_scripted_env(signals, space=SPACES["Discrete"], estimator=KLD):
    return BeliefWrapper(ScriptedSignalEnv(signals, space), lambda _, info: signals[info["step_index"]], estimator)


def collect_estimates(env):
    """Return the estimates of one episode of a wrapped `ScriptedSignalEnv`."""
    episode = run_episode(env, lambda *_: 0, seed=0)
    beliefs = np.array([observation["belief"] for observation in episode["observation"]])
    return estimators.Estimate(beliefs, episode["alarm_score"], episode["alarm"], episode["impossible"])


def compute_angle_log_likelihoods(observation, info):
    """Return Gaussian log-likelihoods of the pole's angle under three intentions."""
    return -(((observation[2] - np.array([-0.05, 0, 0.05])) / 0.02) ** 2)


def balance_pole(observation, info):
    return int(observation[2] + 0.02 * observation[3] > 0)


@pytest.mark.parametrize("estimator", estimators.FILTER_FACTORIES)
def test_cartpole_belief_matches_track(estimator):
    estimator = estimators.make(estimator, 3)
    env = BeliefWrapper(gym.make("CartPole-v1"), compute_angle_log_likelihoods, estimator)
    for seed in 0, 1:
        episode, unwrapped_episode = (
            run_episode(env, balance_pole, 30, seed=seed),
            run_episode(gym.make("CartPole-v1"), balance_pole, 30, seed=seed),
        )
        observations = episode.pop("observation")
        assert all(observation in env.observation_space for observation in observations)
        belief, *rest = estimators.track(
            estimator,
            [compute_angle_log_likelihoods(observation, {}) for observation in unwrapped_episode["observation"]],
        )
        expected = (
            unwrapped_episode
            | {"belief": belief}
            | dict(zip(["alarm_score", "alarm", "impossible"], rest, strict=True))
        )
        assert_trees_close(
            episode | {field: observations[:, field_slice] for field, field_slice in env.layout.items()}, expected, 1e-4
        )


@pytest.mark.parametrize("kind", SPACES)
def test_observation_of_any_space_is_preserved(kind):
    env, expected = make_scripted_env(SIGNALS, SPACES[kind]), estimators.track(KLD, SIGNALS)
    for step_index, belief in enumerate(np.asarray(expected.belief)):
        observation, *_, info = env.step(0) if step_index else env.reset(seed=0)
        assert observation in env.observation_space
        last_observation = env.unwrapped.last_observation
        if kind == "float64":
            observation = {field: observation[field_slice] for field, field_slice in env.layout.items()}
        np.testing.assert_allclose(observation.pop("belief"), belief, atol=1e-6)
        assert_trees_close(observation, last_observation if kind == "Dict" else {"observation": last_observation})
        assert (info["step_index"], info["alarm"]) == (step_index, step_index in (3, 5))


@pytest.mark.parametrize("kind", SPACES)
def test_check_env_warns_only_about_wrapping(kind, recwarn):
    check_env(make_scripted_env(SIGNALS, SPACES[kind]), skip_render_check=True)
    assert [str(warning.message) for warning in recwarn if "unwrapped" not in str(warning.message)] == []


@pytest.mark.parametrize("estimator", ["kld", "switching"])
def test_missing_signal_keeps_belief_without_alarm(estimator):
    estimator = estimators.make(estimator, 3)
    first, second = LOG_LIKELIHOODS[[0, 2]]
    env = make_scripted_env([None, first, None, None, second, None], estimator=estimator)
    belief = np.asarray(estimators.track(estimator, [first, second]).belief)
    for _ in range(2):
        estimates = collect_estimates(env)
        assert_trees_close(estimates.belief, np.array([np.full(3, 1 / 3), *belief[[0, 0, 0, 1, 1]]]), 1e-5)
        assert np.flatnonzero(estimates.changed).tolist() == [4]
        assert not estimates.score[[0, 2, 3, 5]].any()


def test_overwriting_returned_belief_does_not_change_stored_belief():
    env = make_scripted_env([LOG_LIKELIHOODS[0], None, None])
    belief = env.reset(seed=0)[0]["belief"]
    expected, belief[:] = belief.copy(), 7
    np.testing.assert_array_equal(env.step(0)[0]["belief"], expected)


def test_impossible_evidence_gives_valid_belief_and_flag():
    estimates = collect_estimates(make_scripted_env([LOG_LIKELIHOODS[0], np.full(3, -np.inf), LOG_LIKELIHOODS[0]]))
    assert estimates.impossible.tolist() == [False, True, False]
    np.testing.assert_allclose(estimates.belief.sum(1), 1, atol=1e-6)


def test_log_likelihoods_beyond_float32_keep_their_differences():
    assert_trees_close(
        collect_estimates(make_scripted_env(SIGNALS - 1e9)), collect_estimates(make_scripted_env(SIGNALS)), 1e-4
    )


def test_signals_of_any_type_compile_once():
    env = make_scripted_env(
        [[0.0] * 5, [0, 1, 2, 3, 4], None, np.ones(5, np.float16)], estimator=estimators.make("kld", 5)
    )
    env.reset(seed=0)
    with jax.no_tracing():
        assert collect_estimates(env).belief[-1].argmax() == 4


def test_gym_spec_recreates_environment():
    env = BeliefWrapper(gym.make("CartPole-v1"), compute_angle_log_likelihoods, KLD)
    assert_trees_close(
        run_episode(gym.make(env.spec), balance_pole, 30, seed=0), run_episode(env, balance_pole, 30, seed=0)
    )


@pytest.mark.parametrize(
    ("signal", "message"),
    [
        ([0, np.nan, 0], r"index \(1,\) is NaN"),
        ([0, 0, np.inf], r"index \(2,\) is \+inf"),
        ([0, 0], r"3 intentions.*\(2,\)"),
        (0.5, r"3 intentions.*\(\)"),
        (["a", "b", "c"], "real numbers"),
    ],
)
def test_invalid_evidence_is_rejected_without_belief_change(signal, message):
    env = make_scripted_env([SIGNALS[0], signal, SIGNALS[1]])
    env.reset(seed=0)
    with pytest.raises(ValueError, match=message):
        env.step(0)
    np.testing.assert_array_equal(
        env.step(0)[0]["belief"], collect_estimates(make_scripted_env(SIGNALS[:2])).belief[-1]
    )


def test_step_requires_reset():
    with pytest.raises(ResetNeeded, match=r"step.*before.*reset"):
        make_scripted_env(SIGNALS).step(0)


def test_invalid_arguments_are_rejected():
    with pytest.raises(ValueError, match=r"estimators\.make.*got 'kld'"):
        make_scripted_env(SIGNALS, estimator="kld")
    with pytest.raises(ValueError, match="already has a key 'belief'"):
        make_scripted_env(SIGNALS, spaces.Dict({"belief": spaces.Discrete(2)}))
    with pytest.raises(ValueError, match="Wrap each before vectorising"):
        BeliefWrapper(gym.make_vec("CartPole-v1", 2), compute_angle_log_likelihoods, KLD)
