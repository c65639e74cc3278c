"""`Tracker`'s arguments and goal changes. All trackers have the default `max_goals`, so they share two programs."""

import copy

import jax.monitoring
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from intentgym.estimators import Pressing, Steering, Tracker
from intentgym.recordings import infer
from tests.estimators.trajectory.simulated_logs import (
    GOAL_POSITIONS,
    GOALS,
    get_belief_array,
    scale_commands,
    simulate_commands,
    simulate_reaches,
)

GOAL_IDS = list(GOALS["id"])
MODELS = {"steering": Steering(), "pressing": Pressing()}
MAP_ORIGIN = 3.5e6 + 5.8e6j
parametrize_models = pytest.mark.parametrize("kind", MODELS)


def create_goals(origin=0, unit=1):
    points = origin + unit * GOAL_POSITIONS
    return {name: (point.real, point.imag) for name, point in zip(GOAL_IDS, points, strict=True)}


def create_samples(kind, origin=0, unit=1):
    """Return `update`'s keyword arguments for two reaches."""
    log = simulate_reaches(legs=2)
    path = (log["x"] + 1j * log["y"]).to_numpy()
    points = origin + unit * path
    samples = log[["t"]].assign(x=points.real, y=points.imag)
    if kind == "pressing":
        samples = samples.assign(theta=np.angle(np.gradient(path)), button="forward")
    return samples.to_dict("records")


def track_samples(tracker, samples):
    outputs = [tracker.update(**sample) for sample in samples]
    return np.array([[reading.belief[name] for name in GOAL_IDS] for reading in outputs])


def move_goals(tracker, goals):
    for name, position in goals.items():
        tracker.move_goal(name, position)


@pytest.mark.parametrize("unit", [1e-3, 1, 512])
def test_tracker_matches_infer_with_faulty_commands(unit):
    log = simulate_commands().drop(columns="goal")
    factor = np.full(len(log), float(unit))
    factor[[0, 30, 31, 32]] *= 25
    factor[40:45], factor[55:90] = np.nan, 0
    log = scale_commands(log, factor)
    log.loc[44, "x"] = log.loc[39, "x"] = np.nan
    actual = track_samples(Tracker(create_goals()), log.to_dict("records"))
    assert_allclose(actual, get_belief_array(infer(log, GOALS)), atol=1e-5)


@pytest.mark.parametrize("missing", [None, np.nan])
def test_theta_rotates_command_to_map_frame(missing):
    log = simulate_commands(speed=0.05).drop(columns="goal")
    theta = np.random.default_rng(0).uniform(-7, 7, len(log))
    samples = scale_commands(log, np.exp(-1j * theta)).assign(theta=theta).to_dict("records")
    for sample in samples[10:20]:
        sample.update(ux=missing, uy=missing)
    for sample in samples[20:30]:
        sample.update(theta=missing)
    log.loc[10:29, ["ux", "uy"]] = np.nan
    assert_allclose(track_samples(Tracker(create_goals()), samples), get_belief_array(infer(log, GOALS)), atol=1e-5)


@pytest.mark.parametrize(
    ("command", "theta", "expected"),
    [((1, 0), 3.14, "west"), ((0, 1), 0, "north"), ((0, 1), np.pi / 2, "west"), ((1, 0), None, "east")],
)
def test_robot_frame_is_forward_and_left(command, theta, expected):
    tracker = Tracker({"east": (1, 0), "north": (0, 1), "west": (-1, 0), "south": (0, -1)})
    tracker.update(0, 0, 0, 0, 0, theta=1)
    tracker.reset()
    for step in range(20):
        tracker.update(step / 10, 0, 0, *command, theta=theta)
    assert tracker.belief[expected] > 0.9


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        ("steering", {"theta": 1}, "theta=1 without ux and uy"),
        ("steering", {"ux": 1}, "ux=1 requires uy"),
        ("steering", {"ux": None, "uy": 1, "theta": 0}, "uy=1 requires ux"),
        ("steering", {"ux": 1, "uy": 0, "theta": 0, "button": "left"}, "does not use button"),
        ("steering", {"ux": 1, "uy": 0, "theta": np.inf}, "infinite"),
        ("pressing", {"ux": 1, "uy": 0, "theta": 0, "button": "left"}, "does not use ux"),
        ("pressing", {"uy": 0, "theta": 0, "button": None}, "does not use uy"),
        ("pressing", {"button": "left"}, "needs theta"),
        ("pressing", {"theta": 0}, "button="),
    ],
)
def test_invalid_arguments_raise_and_leave_state_unchanged(kind, arguments, message):
    tracker, samples = Tracker(create_goals(), MODELS[kind]), create_samples(kind)
    track_samples(tracker, samples[:20])
    unchanged = copy.deepcopy(tracker)
    with pytest.raises(ValueError, match=message):
        tracker.update(100, 0.5, 0.5, **arguments)
    assert (track_samples(tracker, samples[20:]) == track_samples(unchanged, samples[20:])).all()
    assert tracker.dropped == 0


@parametrize_models
@pytest.mark.parametrize("edit", ["move", "replace", "reset", "samples_first"])
@settings(max_examples=5, deadline=None, derandomize=True)
@given(origin=st.sampled_from([MAP_ORIGIN, -4e4]), unit=st.sampled_from([3, 1e-3, 20]), spread=st.sampled_from([1, 0]))
def test_replaced_placeholder_goals_match_new_tracker(kind, edit, origin, unit, spread):
    goals, samples = create_goals(origin, unit), create_samples(kind, origin, unit)
    tracker = Tracker(create_goals(unit=spread), MODELS[kind])
    if edit == "reset":
        track_samples(tracker, create_samples(kind))
    elif edit == "samples_first":
        track_samples(tracker, samples[:1] * 3)
    if edit == "replace":
        for name, position in goals.items():
            tracker.remove_goal(name)
            tracker.add_goal(name, position)
    else:
        move_goals(tracker, goals)
    if edit == "reset":
        tracker.reset()
    expected = track_samples(Tracker(goals, MODELS[kind]), samples)
    assert_allclose(track_samples(tracker, samples), expected, atol=1e-4)


@parametrize_models
def test_reverted_goal_changes_preserve_state(kind):
    goals, samples = create_goals(MAP_ORIGIN), create_samples(kind, MAP_ORIGIN)
    tracker = Tracker(goals, MODELS[kind])
    expected = track_samples(copy.deepcopy(tracker), samples)
    track_samples(tracker, samples[:25])
    move_goals(tracker, create_goals())
    assert_allclose(list(tracker.belief.values()), expected[24], atol=1e-5)
    move_goals(tracker, goals)
    assert_allclose(track_samples(tracker, samples[25:]), expected[25:], atol=1e-4)


@parametrize_models
def test_frame_change_converts_stored_positions(kind):
    """The first sample is taken in another frame. For presses, it is equally likely under both sets of goals."""
    goals, samples = create_goals(MAP_ORIGIN), create_samples(kind, MAP_ORIGIN)
    start = complex(samples[0]["x"], samples[0]["y"])
    tracker = Tracker(create_goals(start + 3 * (MAP_ORIGIN - start), 3), MODELS[kind])
    track_samples(tracker, samples[:1])
    move_goals(tracker, goals)
    expected = track_samples(Tracker(goals, MODELS[kind]), samples)
    assert_allclose(track_samples(tracker, samples[1:]), expected[1:], atol=2e-3)


@parametrize_models
@pytest.mark.parametrize(("origin", "unit"), [(MAP_ORIGIN, 1), (0, 1000), (MAP_ORIGIN, 1e-2)])
def test_mid_run_change_of_coordinates_preserves_belief_without_compilation(kind, origin, unit):
    tracker, events = Tracker(create_goals(), MODELS[kind]), []
    expected = track_samples(copy.deepcopy(tracker), create_samples(kind))

    def record_event(name, *arguments, **options):
        events.append(name)

    jax.monitoring.register_event_duration_secs_listener(record_event)
    try:
        track_samples(tracker, create_samples(kind)[:25])
        move_goals(tracker, create_goals(origin, unit))
        assert_allclose(list(tracker.belief.values()), expected[24], atol=1e-5)
        actual = track_samples(tracker, create_samples(kind, origin, unit)[25:])
    finally:
        jax.monitoring.unregister_event_duration_listener(record_event)
    assert not events
    assert abs(actual - expected[25:]).max(1).mean() < 0.05
    assert_allclose(actual[-1], expected[-1], atol=0.02)


@parametrize_models
def test_goal_that_moves_at_every_sample_does_not_accumulate_error(kind):
    goals, samples = create_goals(MAP_ORIGIN), create_samples(kind, MAP_ORIGIN)
    tracker, actual = Tracker(goals, MODELS[kind]), []
    for index, sample in enumerate(samples):
        move_goals(tracker, create_goals(MAP_ORIGIN + 1e-5 * (index % 2), 1 + 1e-5 * (index % 3)))
        actual.extend(track_samples(tracker, [sample]))
    assert_allclose(actual, track_samples(Tracker(goals, MODELS[kind]), samples), atol=2e-3)
