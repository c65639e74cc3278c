"""The room, and scenes that users supply."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from intentgym import envs
from intentgym.envs.holonomic import Scene, Waypoint
from tests.envs.holonomic import reference
from tests.envs.holonomic.driving import BATCH_SIZE, PASSIVE_POLICY, correct_velocity_error, run_batch

VALID_ARGUMENTS = {"routes": [[(0, 0), (3, 0)]], "walls": [(-1, 1, 5, 1)]}


@pytest.fixture(scope="module")
def rooms():
    return [run_batch("room", PASSIVE_POLICY, 0, seed) for seed in range(16)]


def test_room_has_documented_dimensions(rooms):
    start, end, radius = rooms[0].objects
    assert ((radius > 0) == (start == end)).all()
    assert ((radius > 0).sum(1) == 2).all()
    ends = np.hstack([start, end])
    for axis, size_m in (ends.real, 12), (ends.imag, 8):
        assert_allclose([axis.min(1), axis.max(1) - size_m], 0, atol=1e-5)

    gaps = reference.compute_segment_distance(start[..., None], end[..., None], start[:, None], end[:, None])
    gaps = gaps - radius[..., None] - radius[:, None]
    across = abs((end - start).real) < 1e-5
    doors = np.isclose(gaps, 1.2, atol=1e-5) & across[..., None] & across[:, None]
    corridors = np.isclose(gaps, 1.5, atol=1e-5) & ~across[..., None] & ~across[:, None]
    assert (np.triu(doors).sum((1, 2)) == 2).all()
    assert (np.triu(corridors).sum((1, 2)) == 2).all()
    assert gaps[gaps > 1e-5].min() > 1.2 - 1e-5, "no passage is narrower than a door"


def test_objects_and_routes_vary(rooms):
    objects, points = rooms[0].objects, rooms[0].route.points
    assert ((objects.start + objects.end).std(0) > 0.1).sum() == 7, "all but the four outer walls"
    assert len({tuple(route) for route in points.round().T}) > 0.9 * BATCH_SIZE
    assert not np.isin(objects.start[:, -1], rooms[1].objects.start).any()
    # The middle wall stands within 0.4 m of x = 6, and no waypoint within 1 m of it.
    assert 0.3 < np.diff(points.real > 6, axis=0).any(0).mean() < 1


def test_routes_have_pauses_and_sudden_turns(rooms):
    route = rooms[0].route
    assert 0.1 < (route.pause_s > 0).mean() < 0.3
    assert route.pause_s[route.pause_s > 0].min() >= 1
    dropped, lines = route.beyond_m > 0, np.diff(route.points, axis=0)
    assert 0.1 < dropped.mean() < 0.3
    assert not dropped[-1].any()
    assert abs(np.angle(lines[1:] / lines[:-1], deg=True))[dropped[:-1]].min() > 45
    assert not route.pause_s[1:][dropped[:-1]].any()


def test_legs_and_paths_to_dropped_goals_are_clear(rooms):
    for room in rooms:
        starts, lines = room.route.points[:-1], np.diff(room.route.points, axis=0)
        assert abs(lines).min() > 0.15
        goals = starts + lines * (1 + room.route.beyond_m / abs(lines))
        assert reference.compute_swept_clearance(room.objects, starts, goals).min() > 0.1


def test_assisted_user_finishes_every_room_with_few_contacts():
    record = run_batch("room", correct_velocity_error, 1000, user="ideal")
    assert record.terminated[-1].all()
    assert record.contact.sum() < 0.02 * BATCH_SIZE


def test_each_episode_samples_one_route():
    routes = [[(0, 0), (2, 0)], [(1, -1), Waypoint(1, -3, pause_s=2), Waypoint(5, -3, drop_at=0.5), (3, -5)]]
    record = run_batch(
        "room", correct_velocity_error, 300, scene={"routes": routes, "walls": VALID_ARGUMENTS["walls"]}, user="ideal"
    )
    is_short_route = record.position_m[0] == 0
    assert 0.4 < is_short_route.mean() < 0.6
    assert record.terminated[-1].all()
    assert abs(record.position_m[-1] - np.where(is_short_route, 2, 3 - 5j)).max() < 0.53
    assert_allclose((record.wanted_velocity == 0).sum(0), 20 * ~is_short_route)
    assert 3 < record.position_m.real[:, ~is_short_route].max(0).min() < record.position_m.real.max() < 4
    assert (record.sudden_change.sum((0, 2)) == 0)[is_short_route].all()


@pytest.mark.parametrize(
    "arguments",
    [
        {"walls": [((-1, 1), (5, 1))]},
        {"walls": np.array([[-1, 1, 5, 1]]), "routes": np.array([[[0, 0], [3, 0]]]), "pillars": np.empty((0, 3))},
        {"routes": ((Waypoint(0, 0), [3.0, np.float32(0)]),), "pillars": []},
    ],
    ids=["points", "arrays", "mixed"],
)
def test_scene_accepts_equivalent_argument_forms(arguments):
    scene, expected = Scene(**VALID_ARGUMENTS | arguments), Scene(**VALID_ARGUMENTS)
    np.testing.assert_equal((scene.objects, scene.routes), (expected.objects, expected.routes))


@pytest.mark.parametrize(
    ("invalid_arguments", "message"),
    [
        ({"routes": [[(0, 0.9), (3, 0)]]}, r"Route 0 starts inside wall 0: at \(0, 0.9\).*radius 0.3 m.*by 0.2 m"),
        ({"pillars": [(9, 9, 1), (0.5, 0, 2)]}, "Route 0 starts inside pillar 1"),
        ({"routes": [[(0, 0), (3, 0)], [(0, 0), (3, 1)]]}, "Route 1 has waypoint 1 inside wall 0"),
        ({"routes": [[(0, 0), (0, 2, 0, 0.5), (3, 0)]]}, r"waypoint 1 inside wall 0: at \(0, 1\)"),
        ({"routes": [(0, 0), (3, 0)]}, r"Route 0 must be.*One route is written routes=\[\["),
        ({"routes": [[(0, 0)]]}, "Route 0 must be two or more waypoints"),
        ({"routes": []}, "routes must be a list of routes"),
        ({"routes": None}, "routes must be a list of routes"),
        ({"routes": [[((0, 0), 2), (3, 0)]]}, r"\(x, y\[, pause_s.*waypoint 0 of route 0 is \(\(0, 0\), 2\)"),
        ({"routes": [[(0, 0), {"x": 3, "y": 0}]]}, "waypoint 1 of route 0 is {'x'"),
        ({"routes": [[(0, 0), ("3", "0")]]}, "must be the numbers.*waypoint 1 of route 0"),
        ({"routes": [[(0, 0), (np.nan, 0)]]}, "waypoint 1 of route 0 must be between.*nan"),
        ({"routes": [[(0, 0), (0, 0), (3, 0)]]}, "Waypoint 1 of route 0 repeats.*pause_s"),
        ({"routes": [[(0, 0, -1), (3, 0)]]}, "pause_s of waypoint 0 of route 0.*-1"),
        ({"routes": [[(0, 0), (3, 0, 2)]]}, "ends at a route's last waypoint.*pause_s"),
        ({"routes": [[(0, 0), (3, 0, 0, 0.5)]]}, "cannot be dropped"),
        ({"routes": [[(0, 0), (3, 0, 0, 50), (0, 0)]]}, "drop_at of waypoint 1 of route 0.*50"),
        ({"routes": [[(0, 0), (3, 0)]] * 2049}, "holds 4,096 waypoints.*2,049 of up to 2"),
        ({"walls": []}, "from 1 to 256 walls and pillars.*got 0"),
        ({"walls": 3}, r"walls must be a list of \(x, y, x, y\), got 3"),
        ({"walls": (-1, 1, 5, 1)}, r"One wall is written walls=\[\(x, y, x, y\)\]"),
        ({"walls": [(-1, 1), (5, 1)]}, r"\(x, y, x, y\), but wall 0 is \(-1, 1\)"),
        ({"walls": [[(-1, 1), (5, 1), (5, 3), (0, 3)]]}, r"\(x, y, x, y\), but wall 0 is"),
        ({"walls": [(-1, 1, 5, None)]}, "but wall 0 is"),
        ({"walls": [(1, 1, 1, 1)]}, "length or radius of wall 0"),
        ({"walls": [(0, 1000, 5000, 1000)]}, "wall 0 must be between -200 and 200"),
        ({"pillars": [(2, 2)]}, r"\(x, y, radius\), but pillar 0 is \(2, 2\)"),
        ({"pillars": [((2, 2), 0.3)]}, r"\(x, y, radius\), but pillar 0 is"),
        ({"pillars": [(2, -2, -0.3)]}, "radius of pillar 0 must be at least"),
        ({"range_m": 0}, "range_m must be between"),
        ({"doors": []}, "no option 'doors'.*walls"),
    ],
)
def test_malformed_scene_error_names_cause(invalid_arguments, message):
    with pytest.raises(ValueError, match=message):
        envs.make_task("room", None, scene=VALID_ARGUMENTS | invalid_arguments)
