import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from intentgym.envs.holonomic import Scene, Waypoint
from tests.envs.holonomic import reference
from tests.envs.holonomic.driving import PASSIVE_POLICY, run_batch

LEG = [[(0, 0), (4, 0)]]


def make_door(width_m, centre_y=0.0):
    return [(2, -5, 2, centre_y - width_m / 2), (2, centre_y + width_m / 2, 2, 5)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"walls": [(2, -1, 2, 1)]}, r"Route 0 .* waypoint 0 at \(0, 0\) to waypoint 1 at \(4, 0\) .* through wall 0"),
        ({"walls": [(9, 9, 9, 8), (2, -1, 2, 0), (2, 0, 3, 1)]}, "passes through wall 1"),
        ({"walls": [(9, 9, 9, 8)], "pillars": [(2, 0.4, 0.5)]}, "passes through pillar 0"),
        ({"walls": [(1, 0, 2, 0)]}, "passes through wall 0"),
        ({"walls": [(1, 1, 2, 2)], "routes": [[(0, 0), (3, 3)]]}, "passes through wall 0"),
        ({"walls": make_door(0.5)}, "between wall 0 and wall 1, which are 0.5 m apart, while the robot is 0.6 m wide"),
        ({"walls": [(-9, 0.35, 9, 0.35)], "pillars": [(2, -0.5, 0.3)]}, "wall 0 and pillar 0, which are 0.55 m"),
        ({"walls": [(1, 0.2, 3, 0.2), (1.5, -0.2, 2.5, -0.2)]}, "wall 0 and wall 1, which are 0.4 m"),
        (
            {"walls": make_door(1), "routes": [*LEG, [(0, 0), Waypoint(0, 8, drop_at=0.5), (4, -1)]]},
            r"Route 1 .* waypoint 1 at \(0, 4\) to waypoint 2 .* through wall 1",
        ),
    ],
)
def test_blocked_leg_is_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        Scene(**{"routes": LEG} | arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        {"walls": make_door(0.65)},
        {"walls": make_door(0.9, centre_y=0.35)},
        {"walls": [(4.2, -1, 4.2, 1), (4.2, 1, 0, 1)]},
        {"walls": make_door(0.1), "routes": [[(0, 0), Waypoint(4, 0, drop_at=0.75), (0, 2)]]},
    ],
    ids=["narrow door", "grazed door post", "goal at a wall", "leg dropped before a wall"],
)
def test_accepted_route_is_completed_without_assistance(arguments):
    record = run_batch("room", PASSIVE_POLICY, 400, scene={"routes": LEG} | arguments, user="ideal")
    assert record.terminated[-1].all()


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.integers(0, 2**32 - 1))
def test_single_wall_blocks_exactly_the_legs_that_intersect_it(seed):
    points = np.random.default_rng(seed).uniform(-5, 5, (4, 2))
    start, end, wall_start, wall_end = points @ [1, 1j]
    assume(abs(reference.find_nearest_point(wall_start, wall_end, np.array([start, end])) - [start, end]).min() > 0.31)
    arguments = [points[:2]], [points[2:]]
    if reference.compute_segment_distance(start, end, wall_start, wall_end) == 0:
        with pytest.raises(ValueError, match="passes through wall 0"):
            Scene(*arguments)
    else:
        assert Scene(*arguments).n_objects == 1
