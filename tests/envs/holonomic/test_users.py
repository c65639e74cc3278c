"""The users' statistics. Under a passive machine alone the robot is at rest, so the intended force is constant."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from intentgym.envs.holonomic import JoystickUser
from tests.envs.holonomic import reference
from tests.envs.holonomic.driving import PASSIVE_POLICY, compute_record_legs, make_user_variant, run_batch

NOISE_FREE = {"force_noise_n": 0, "aim_noise_deg": 0, "lapses_per_s": 0}
TYPICAL = {
    "cruise_m_s": (0.4, 0.8),
    "braking_m_s2": (0.4, 1),
    "feedforward_kg_s": (15, 30),
    "feedback_kg_s": (25, 45),
    "delay_s": (0.2, 0.4),
    "force_noise_n": (6, 6),
    "aim_noise_deg": (15, 15),
    "lapses_per_s": (0.05, 0.05),
}
TRAITS = {
    "typical": TYPICAL,
    "ideal": TYPICAL | dict.fromkeys([*NOISE_FREE, "delay_s"], (0, 0)) | {"braking_m_s2": (0.25, 0.25)},
    "tremor": TYPICAL | {"force_noise_n": (12, 12), "aim_noise_deg": (30, 30)},
    "slow": TYPICAL | {"delay_s": (0.5, 0.7)},
}


def record_forces(steps, noise_traits):
    """Return the forces of a typical user who has only `noise_traits` and intends 5 N northward."""
    zeroed_traits = {name: 0 for name in NOISE_FREE if name not in noise_traits}
    user = make_user_variant("typical", cruise_m_s=0.1, feedforward_kg_s=20, feedback_kg_s=30, **zeroed_traits)
    return run_batch("wall", PASSIVE_POLICY, 60 + steps, user=user, arbitration="machine").human_force_n[61:]


def assert_ornstein_uhlenbeck(noise, sd, time_constant_s):
    assert_allclose(noise.mean(), 0, atol=0.05 * sd)
    assert_allclose(noise.std(), sd, rtol=0.03)
    for lag in 1, round(10 * time_constant_s):
        correlation = np.mean(noise[lag:] * noise[:-lag]) / noise.var()
        assert_allclose(-0.1 * lag / np.log(correlation), time_constant_s, rtol=0.08)


@pytest.mark.parametrize("user", TRAITS)
def test_traits_are_sampled_uniformly_from_their_ranges(user):
    traits = [run_batch("wall", PASSIVE_POLICY, 0, seed, user=user).traits for seed in range(16)]
    for name, (low, high) in TRAITS[user].items():
        quartiles = np.quantile([getattr(sample, name) for sample in traits], [0, 0.25, 0.5, 0.75, 1])
        assert_allclose(quartiles, np.linspace(low, high, 5), atol=0.04 * (high - low) + 1e-6, err_msg=name)
        assert low - 1e-6 <= quartiles[0] <= quartiles[-1] <= high + 1e-6


def test_population_has_independent_traits_and_covers_other_users():
    traits = run_batch("wall", PASSIVE_POLICY, 0, user="population").traits
    assert_allclose(np.corrcoef(traits), np.eye(len(traits)), atol=0.25)
    for name in TYPICAL:
        ends = np.array([user[name] for user in TRAITS.values()])
        assert getattr(traits, name).min() <= ends.min() + 0.03 * np.ptp(ends), name
        assert getattr(traits, name).max() >= ends.max() - 0.03 * np.ptp(ends), name


@pytest.mark.parametrize(("name", "delays"), [("ideal", {0}), ("typical", {2, 3, 4}), ("slow", {5, 6, 7})])
def test_noise_free_force_is_delayed_control_law(name, delays):
    record = run_batch(
        "wall", PASSIVE_POLICY, 250, user=name if name == "ideal" else make_user_variant(name, **NOISE_FREE)
    )
    traits, legs = record.traits, compute_record_legs(record)
    aim = reference.compute_desired_velocity(legs, traits.cruise_m_s, traits.braking_m_s2)
    intended = reference.clip_magnitude(
        traits.feedforward_kg_s * aim + traits.feedback_kg_s * (aim - record.true_velocity)
    )
    delay = np.round(traits.delay_s / 0.1).astype(int)
    assert set(delay) == delays
    delayed = np.take_along_axis(intended, np.maximum(np.arange(250)[:, None] - delay, 0), axis=0)
    is_compared = legs.is_reliable & ~record.terminated[:-1]
    assert_allclose(record.human_force_n[1:][is_compared], delayed[is_compared], atol=0.05)


def test_force_noise_has_stated_deviation_and_time_constant():
    noise = record_forces(400, ["force_noise_n"]) - 5j
    assert_ornstein_uhlenbeck(noise.real, 6, 0.5)
    assert_ornstein_uhlenbeck(noise.imag, 6, 0.5)
    assert abs(np.mean(noise.real * noise.imag)) < 0.04 * 6**2


def test_direction_noise_has_stated_deviation_and_time_constant():
    force = record_forces(800, ["aim_noise_deg"])
    assert_allclose(abs(force), 5, atol=1e-3)
    assert_ornstein_uhlenbeck(np.angle(force / 1j, deg=True), 15, 2)


def test_lapses_have_stated_rate_kind_and_duration():
    force = record_forces(1000, ["force_noise_n", "lapses_per_s"])
    released = force[1:] == 0
    lapsed = released | (force[1:] == force[:-1])
    edges = np.diff(lapsed.T.astype(int), prepend=0, append=0)
    (batch_index, start), (_, end) = np.nonzero(edges == 1), np.nonzero(edges == -1)
    assert_allclose(len(start) / (0.1 * (~lapsed).sum()), 0.05, rtol=0.1)
    assert_allclose(released[start, batch_index].mean(), 0.5, atol=0.05)
    length_s = 0.1 * (end - start)[(start > 0) & (end < len(lapsed))]
    # The few that are longer are two lapses in a row.
    assert_allclose(np.quantile(length_s, [0, 0.25, 0.5, 0.75, 0.98]), [0.5, 0.75, 1, 1.25, 1.5], atol=0.06)


def test_user_force_saturates_at_30_n():
    assert_allclose(abs(run_batch("wall", PASSIVE_POLICY, 100, user="tremor").human_force_n).max(), 30, rtol=1e-5)


@pytest.mark.parametrize(
    ("trait", "value"), [("delay_s", 300), ("cruise_m_s", (0.8, 0.4)), ("force_noise_n", np.nan), ("delay_s", "short")]
)
def test_invalid_trait_is_rejected(trait, value):
    with pytest.raises(ValueError, match=f"{trait} must be.*got"):
        JoystickUser(**{trait: value})
