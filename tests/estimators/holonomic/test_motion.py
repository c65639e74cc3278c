"""From observations to samples and beliefs for each object, online and offline."""

import gymnasium as gym
import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from intentgym.core import batch_axes
from intentgym.estimators import DBN, Filter, ForceModel, HeadingModel, Markov, Motion, Observer, PerObject
from tests.estimators import reference
from tests.estimators.holonomic import reference as holonomic_reference
from tests.estimators.holonomic.reference import G, N, P, R

ROWS, OBJECTS, STEPS = 41, 3, 3
MATRIX = holonomic_reference.sample_table(np.random.default_rng(0), 4, 4)


def make_random_episode(seed, rows=ROWS, objects=OBJECTS):
    """Frames that turn at every step, a machine that often idles, and objects that appear and disappear."""
    rng = np.random.default_rng(seed)
    velocity, stick = rng.uniform(-0.7, 0.7, (2, rows, 2)) @ [1, 1j]
    return {
        "velocity": 0.05 * velocity.cumsum(),
        "machine_stick": stick * (rng.random(rows) < 0.6),
        "distance": rng.uniform(0, 2.5, (rows, objects)),
        "direction": np.exp(1j * rng.uniform(0, 2 * np.pi, (rows, objects))),
        "sensed": rng.random((rows, objects)) < 0.9,
        "intent": rng.integers(4, size=(rows, objects)),
    }


def convert_to_recording(episode):
    return {name: np.stack([x.real, x.imag], -1) if np.iscomplexobj(x) else x for name, x in episode.items()}


def convert_to_observations(episode):
    return {name: np.float32(np.moveaxis(x, -1, 1)) for name, x in convert_to_recording(episode).items()}


@pytest.mark.parametrize("arbitration", ["average", "human", "machine", "subsumption"])
def test_samples_are_decay_weighted_and_in_the_frame_of_their_end(arbitration):
    episodes = [make_random_episode(0), make_random_episode(1, rows=20, objects=2)]
    samples = DBN(STEPS / 10, arbitration=arbitration).sample(list(map(convert_to_recording, episodes)))
    assert samples.present.shape == (2, OBJECTS, 13)
    assert 20 < samples.present.sum() < 45
    for index in np.ndindex(samples.present.shape):
        episode, target, start, end = episodes[index[0]], index[1], STEPS * index[2], STEPS * (index[2] + 1)
        sensed = episode["sensed"]
        present = end < len(sensed) and target < sensed.shape[1] and sensed[start : end + 1, target].all()
        assert samples.present[index] == present
        assert samples.intent[index] == (episode["intent"][end, target] if present else -1)
        if present:
            expected = holonomic_reference.extract_motion(episode, target, start, end, arbitration)
            assert_allclose([field[index] for field in samples.motion], expected, rtol=1e-4, atol=1e-4)


@jax.jit
def run_online(estimator, observations):
    start = batch_axes.broadcast_to_batch(estimator.init(), observations["velocity"].shape[2:])
    return jax.lax.scan(estimator.update, start, observations)[1].belief


def compute_expected_beliefs(episode):
    beliefs = np.full((ROWS, 4, OBJECTS), 0.25)
    for target in range(OBJECTS):
        logs = []
        for row in range(1, ROWS):
            if not episode["sensed"][row, target]:
                logs = []
            elif row % STEPS == 0 and episode["sensed"][row - STEPS : row, target].all():
                motion = holonomic_reference.extract_motion(episode, target, row - STEPS, row, "average")
                logs.append(np.log(holonomic_reference.compute_continuous_likelihoods(motion)))
            if logs:
                beliefs[row, :, target] = reference.run_forward_algorithm(logs, MATRIX)[-1]
    return beliefs


CONTINUOUS = PerObject(Observer(ForceModel(), Filter(4, Markov(MATRIX))), OBJECTS, STEPS / 10)


@settings(max_examples=5, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32))
def test_belief_holds_between_samples_and_restarts_with_object(seed):
    episode = make_random_episode(seed)
    assert_allclose(
        run_online(CONTINUOUS, convert_to_observations(episode)), compute_expected_beliefs(episode), atol=1e-4
    )


def test_batch_axes_and_vmap_keep_episodes_independent():
    episodes = [make_random_episode(seed) for seed in range(OBJECTS)]  # as many as objects, so a mix-up would broadcast
    batch = jax.tree.map(lambda *xs: np.stack(xs, -1), *map(convert_to_observations, episodes))
    expected = np.stack(list(map(compute_expected_beliefs, episodes)), -1)
    assert_allclose(run_online(CONTINUOUS, batch), expected, atol=1e-4)
    assert_allclose(jax.vmap(run_online, (None, -1), -1)(CONTINUOUS, batch), expected, atol=1e-4)


def test_filtering_a_recording_gives_the_beliefs_that_the_environment_showed():
    scene = {"routes": [[(0, 0), (5, 0), (0, 0), (5, 0)]], "pillars": [(0, 1.5, 0.3), (5, -1.5, 0.3), (3, 1, 0.2)]}
    env = gym.make("intentgym:intentgym/HolonomicRoom-v0", scene=scene | {"range_m": 2.0}, estimator="dbn")
    rng, steps = np.random.default_rng(0), [env.reset(seed=0)]
    for _ in range(400):
        observation, _, ended, _, info = env.step(np.float32(rng.uniform(-0.5, 0.5, 2)))
        steps.append((observation, info))
        if ended:
            break
    observations = np.array([observation for observation, _ in steps])
    episode = {name: observations[:, where] for name, where in env.unwrapped.layout.items()}
    episode["intent"] = np.array([info["intent"] for _, info in steps])
    assert (np.diff(episode["sensed"], axis=0) != 0).sum(0).min() >= 2
    shown, samples = episode["belief"].reshape(-1, 3, 4)[5::5].swapaxes(0, 1), DBN().sample(episode)
    assert_allclose(DBN().filter(samples), shown, atol=1e-5)
    assert_array_equal(samples.intent[samples.present], episode["intent"][5::5].T[samples.present])
    assert shown.max() > 0.8


def pushed(human_n, share, interval_s):
    """A robot that moves by its equation of motion, with this share for the human's force."""
    before, machine_n = np.random.default_rng(1).uniform(-1, 1, (2, *human_n.shape)) * [[[0.6]], [[20]]]
    decay = np.exp(-interval_s / 2)
    now = decay * before + (1 - decay) * (share * human_n + (1 - share) * machine_n) / 15
    return Motion(1.0, *before, *machine_n, 1.0, *now, share, interval_s)


HUMAN_N = np.random.default_rng(0).uniform(-30, 30, (2, 500))
force_model = jax.jit(ForceModel.__call__)


@pytest.mark.parametrize(("interval_s", "noise"), [(0.2, 0.01), (0.1, 0.05), (1.0, 0.0)])
def test_force_model_matches_reference(interval_s, noise):
    motion = pushed(HUMAN_N, 0.5, interval_s)
    expected = np.log(holonomic_reference.compute_continuous_likelihoods(motion, noise))
    assert_allclose(force_model(ForceModel(noise), motion), expected, atol=1e-3)


def test_force_model_is_invariant_to_nonzero_human_share():
    expected = np.log(holonomic_reference.compute_continuous_likelihoods(pushed(HUMAN_N, 0.5, 0.2), 0))
    for share in 0.3, 1.0:
        assert_allclose(force_model(ForceModel(0), pushed(HUMAN_N, share, 0.2)), expected, atol=1e-3)
    assert_allclose(force_model(ForceModel(), pushed(HUMAN_N, 0.0, 0.2)), np.log(0.01), atol=1e-3)


def test_heading_model_labels_velocity_direction():
    degrees = np.array([0, 29, 31, 59, 61, 119, 121, 149, 151, 180])
    velocity = np.array([0, 0.14, 0.16, 1])[:, None] * np.exp(1j * np.radians([*degrees, *-degrees]))
    likelihoods = np.exp(jax.jit(HeadingModel())(Motion(1, 0, 0, 0, 0, 1, velocity.real, velocity.imag)))
    assert_array_equal(likelihoods.argmax(0), 2 * [[N] * 20] + 2 * [[G, G, N, N, P, P, N, N, R, R] * 2])
    assert_allclose(likelihoods.sum(0), 1, rtol=1e-6)
