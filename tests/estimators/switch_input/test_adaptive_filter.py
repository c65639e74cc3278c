import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from intentgym import benchmarks, envs, estimators
from intentgym.envs.wheelchair import SwitchUser
from intentgym.estimators import Adaptive, Arrivals, ChangePosterior, SwitchTraits
from tests.envs.wheelchair import reference

GOALS, GOALS_M = reference.make_goals(), envs.make_task("wheelchair", None).world.goals_m
DRIVER = SwitchTraits(slip=0.08, lag=0.2, thrift=0.7, weak=-0.25)


@pytest.fixture(scope="module")
def episodes():
    return benchmarks.record("wheelchair", "manual-tuned", 24, seed=5, user=SwitchUser(*DRIVER))


@jax.jit
def filter_episode(estimator, episode):
    return jax.lax.scan(estimator.update, estimator.init(), {name: episode[name] for name in ("pose", "press")})


def run_exact_filter(episode, values, faultless=0.6):
    """Return the belief and the change posterior of the joint filter over the goal and all combinations of `values`."""
    grids = [np.atleast_1d(np.array(candidates, float)) for candidates in values]
    priors = [faultless * (np.arange(len(x)) == abs(x).argmin()) + (1 - faultless) / len(x) for x in grids]
    drivers = np.array(list(itertools.product(*grids))).T[..., None]
    joint = np.outer(np.prod(list(itertools.product(*priors)), axis=1), [*[0.99 / 24] * 24, 0.01])
    previous, previous_position, beliefs, changes = -1, None, [], []
    for pose, press in zip(episode["pose"], episode["press"].argmax(1), strict=True):
        position = reference.get_position(pose)
        reached = (abs(GOALS - position) <= 0.35) & (previous >= 0)
        abandon_hazard = 1 - 0.999 * np.exp(
            -0.08 * (0 if previous_position is None else abs(position - previous_position))
        )
        hazard, next_goal_weights = np.append(np.where(reached, 1, abandon_hazard), 0.05), np.where(reached, 1e-3, 1)
        inflow = (joint @ hazard)[:, None] * np.append(0.99 * next_goal_weights / next_goal_weights.sum(), 0.01)
        listed = reference.compute_press_probabilities(
            reference.compute_bearing_deg(pose, GOALS), np.array(previous), *drivers
        )[..., press]
        slip, lag, _, weak = drivers[..., 0]
        lag, repeats = lag * (previous >= 0), np.arange(3)[:, None] == previous
        unlisted = (1 - lag) * (
            (1 - slip) * (1 / 6 + repeats / 2 if previous >= 0 else np.full((3, 1), 1 / 3)) + slip / 3
        )
        left, _, right = (unlisted + lag * repeats) * [1 - weak.clip(0), 1 + 0 * weak, 1 + weak.clip(max=0)]
        likelihood = np.c_[listed, [left, 1 - left - right, right][press]]
        joint = (joint * (1 - hazard) + inflow) * likelihood
        changes.append((inflow * likelihood).sum() / joint.sum())
        joint, previous, previous_position = joint / joint.sum(), press, position
        beliefs.append(joint.sum(0)[:-1] + joint.sum(0)[-1] / 24)
    return np.array(beliefs), np.array(changes)


@pytest.mark.parametrize(
    ("values", "tolerance"),
    [(DRIVER, 1e-3), (DRIVER._replace(weak=(-0.4, 0, 0.4)), 0.01), (DRIVER._replace(thrift=(0, 0.6, 1.2)), 0.01)],
    ids=["known", "weak", "thrift"],
)
def test_one_unknown_trait_matches_exact_joint_filter(episodes, values, tolerance):
    _, estimates = filter_episode(Adaptive(GOALS_M, values, detector=ChangePosterior()), episodes[0])
    belief, change = run_exact_filter(episodes[0], values)
    assert_allclose(estimates.belief, belief, atol=tolerance)
    assert_allclose(estimates.score, change, atol=2 * tolerance)  # it ignores that a change is evidence of the trait


def test_all_unknown_traits_approximate_exact_joint_filter(episodes):
    estimator = Adaptive(GOALS_M)
    belief, _ = run_exact_filter(episodes[0], estimator.traits)
    assert abs(filter_episode(estimator, episodes[0])[1].belief - belief).sum(1).mean() < 0.1


def test_trait_posterior_converges_to_driver(episodes):
    estimator, prefixes = Adaptive(GOALS_M), [{name: x[:150] for name, x in episode.items()} for episode in episodes]
    learned = [
        estimator.traits_of(filter_episode(estimator, episode)[0])
        for episode in prefixes
        if len(episode["pose"]) == 150
    ]
    assert (abs(np.mean(learned, axis=0) - DRIVER) < [0.07, 0.05, 0.2, 0.05]).all()


@pytest.mark.parametrize("labelled", [True, False])
def test_fit_driver_recovers_traits(episodes, labelled):
    training_episodes = [
        episode if labelled else episode | {"intent": np.full(len(episode["pose"]), -1)} for episode in episodes
    ]
    fit = estimators.fit_driver(GOALS_M, training_episodes)
    assert (abs(np.subtract(fit.traits, DRIVER)) < [0.03, 0.04, 0.2, 0.05]).all()
    assert 0.04 < fit.arrivals.per_m < 0.13
    held_out_episode = benchmarks.record("wheelchair", "manual-tuned", 1, seed=6, user=SwitchUser(*DRIVER))[0]

    def compute_log_loss_bits(estimator):
        belief = np.asarray(filter_episode(estimator, held_out_episode)[1].belief)
        return -np.log2(belief[np.arange(len(belief)), held_out_episode["intent"]]).mean()

    assert (
        compute_log_loss_bits(fit.estimator(GOALS_M)) < compute_log_loss_bits(Adaptive(GOALS_M, SwitchTraits())) - 0.3
    )


@pytest.mark.parametrize("name", ["adaptive", "gru"])
def test_live_matches_scan_and_invalid_signal_changes_no_state(episodes, name):
    estimator, episode = envs.make_task("wheelchair", name).estimator, episodes[0]
    signals = [
        {"press": press.tolist(), "pose": pose} for pose, press in zip(episode["pose"], episode["press"], strict=True)
    ]
    live = estimators.Live(estimator, signals[0])
    beliefs = [live.update(signal).belief for signal in signals[:20]]
    for invalid_fields in (
        {"pose": [np.nan, 0, 1, 0]},
        {"pose": [0, 0, 1.5]},
        {"pose": [0, 0, 90, 0]},
        {"press": [0, 0, 0]},
        {"press": 1},
    ):
        for update in live.update, lambda signal: estimator.update(estimator.init(), signal):
            with pytest.raises(ValueError, match=f"A (signal|{next(iter(invalid_fields))}) must be"):
                update(signals[0] | invalid_fields)
    beliefs += [live.update(signal).belief for signal in signals[20:]]
    assert_allclose(beliefs, filter_episode(estimator, episode)[1].belief, atol=1e-3)


STEP = {"pose": [[0, 0, 1, 0]], "press": [[0, 1, 0]]}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Adaptive(GOALS_M, SwitchTraits(slip=2)), "slip must be between 0 and 1"),
        (lambda: Adaptive(GOALS_M, SwitchTraits(lag=())), "lag needs at least one value"),
        (lambda: Adaptive(GOALS_M, {"slip": 0.1}), "traits must be a SwitchTraits"),
        (lambda: Adaptive(GOALS_M.T), r"shape \[2, n\]"),
        (lambda: Arrivals(per_m=-1), "per_m must be between"),
        (lambda: estimators.fit_driver(GOALS_M, []), "no episodes"),
        (lambda: estimators.fit_driver(GOALS_M, [STEP | {"press": [1]}]), "one-hot"),
        (lambda: estimators.fit_driver(GOALS_M, [STEP | {"pose": [[0, 0, 90, 0]]}]), "cosine and the sine"),
        (lambda: estimators.fit_driver(GOALS_M, [STEP, STEP | {"intent": [24]}]), "episode 1, intent.*0 to 23"),
        (lambda: envs.make_task("room", Adaptive(GOALS_M)), "over 24 intentions"),
    ],
)
def test_invalid_input_raises_with_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
