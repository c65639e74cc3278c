import itertools

import jax
import numpy as np
import pytest
from scipy import ndimage

from intentgym import envs
from intentgym.envs.holonomic import Scene, intention_labels, scene_geometry, viewer
from intentgym.envs.rendering import canvas
from intentgym.estimators import Intention
from tests.envs import playing
from tests.envs.holonomic.driving import follow_desired_velocity
from tests.envs.playing import run_episode

MAP_AREA = np.s_[:, : 4 * viewer.IMAGE_WIDTH_PX // 5 - 1]


def render_after_steps(name, steps, policy=follow_desired_velocity, **options):
    env = playing.make_env(name, render_mode="rgb_array", **options)
    run_episode(env, policy, steps, seed=0)
    return env.render()


def get_color_mask(frame, color):
    return (frame[MAP_AREA] == color).all(-1)


def count_regions(frame, color, width):
    """Return the number of connected regions of `color` that are at least `width` pixels across."""
    return ndimage.label(ndimage.binary_erosion(get_color_mask(frame, color), np.ones((width, width))))[1]


def render_initial_frame(task, fields=(), info=(), steps=1):
    """Render the start of an episode, with `fields` of the observation and `info` overridden."""
    state, timestep = jax.device_get(playing.reset_task(task, jax.random.key(0)))
    episode_viewer = viewer.HolonomicViewer(task.world)
    episode_viewer.record_step(timestep.observation | dict(fields), timestep.info | dict(info), state)
    for _ in range(steps - 1):
        episode_viewer.record_step(timestep.observation | dict(fields), timestep.info, state)
    return episode_viewer.render_image()


@pytest.fixture
def wall():
    return envs.make_task("wall", None)


def test_intentions_have_distinct_colors_for_belief_and_truth(wall):
    for believed, true in itertools.permutations(Intention, 2):
        frame = render_initial_frame(wall, {"belief": np.eye(4)[:, [believed]]}, {"intent": np.array([true])})
        areas = [get_color_mask(frame, color).sum() for color in intention_labels.INTENTION_COLORS.values()]
        assert areas[believed] > 3 * areas[true] > 30


def test_belief_bar_shows_every_probability(wall):
    frame = render_initial_frame(wall, {"belief": np.array([[0.4], [0.2], [0.3], [0.1]])})
    assert get_color_mask(frame, canvas.BLUE).sum() > get_color_mask(frame, canvas.PINK).sum() > 10


def test_only_truth_is_drawn_without_belief():
    truth_area, belief_area = (
        get_color_mask(render_after_steps("wall", 60, **o), canvas.GREEN).sum() for o in ({"estimator": None}, {})
    )
    assert 10 < truth_area < belief_area / 3


def test_each_joystick_shows_its_own_force(wall):
    def find_knob_pixels(fields, info):
        return np.argwhere(
            (render_initial_frame(wall, fields, info) != render_initial_frame(wall)).any(-1)
            & (render_initial_frame(wall) == canvas.BACKGROUND_COLOR).all(-1)
        )

    north, south = np.array([0, 1.0]), np.array([0, -1.0])
    human, machine = (
        [find_knob_pixels({}, {"human_force_n": 30 * direction})[:, 0].mean() for direction in (north, south)],
        [find_knob_pixels({"machine_stick": direction}, {})[:, 0].mean() for direction in (north, south)],
    )
    assert human[0] < human[1] < machine[0] < machine[1]


def test_alarm_and_contact_are_highlighted_for_five_steps(wall):
    belief = {"belief": np.full((4, 1), 0.25)}
    for event, color in ({"alarm": np.array([True])}, canvas.ALARM_COLOR), ({"contact": True}, viewer.CONTACT_COLOR):
        areas = [get_color_mask(render_initial_frame(wall, belief, event, steps), color).sum() for steps in (1, 5, 6)]
        assert areas[0] == areas[1] > 200
        assert areas[2] == get_color_mask(render_initial_frame(wall, belief), color).sum() == 0


@pytest.mark.parametrize(
    ("name", "steps", "policy"),
    [("wall", 0, follow_desired_velocity), ("room", 100, follow_desired_velocity), ("wall", 900, lambda *_: (-1, 0))],
    ids=["wall", "room", "off route"],
)
def test_fixed_size_frame_contains_robot_and_walls(name, steps, policy):
    frame = render_after_steps(name, steps, policy)
    assert frame.shape == (viewer.IMAGE_HEIGHT_PX, viewer.IMAGE_WIDTH_PX, 3)
    assert count_regions(frame, viewer.ROBOT_COLOR, 5 if steps > 100 else 16) == 1
    assert get_color_mask(frame, viewer.WALL_COLOR).sum(1).max() > 500


def test_labels_do_not_overlap_among_many_objects():
    walls = [(101, 51, 101 + 3 * np.cos(angle), 51 + 3 * np.sin(angle)) for angle in np.linspace(0, 1.5, 6)]
    task = envs.make_task("room", None, scene=Scene([[(100, 50), (96, 50)]], walls))
    frame = render_initial_frame(task, {"belief": np.eye(4)[:, [Intention.G] * 6]}, {"alarm": np.ones(6, bool)})
    outlines = ndimage.find_objects(ndimage.label(get_color_mask(frame, canvas.ALARM_COLOR))[0])
    assert len(outlines) == 6
    assert count_regions(frame, viewer.ROBOT_COLOR, 16) == 1


def test_view_contains_whole_pillar_and_near_section_of_long_wall():
    scene = Scene([[(0, 0), (2, 0)]], walls=[(-200, -1, 200, -1), (0, 50, 1, 50)], pillars=[(1, 5, 3)])
    geometry = scene_geometry.SceneGeometry(scene.objects, jax.tree.map(lambda x: x[..., 0], scene.routes))
    assert scene_geometry.compute_bounding_box(geometry.find_view_points_m()).tolist() == [[-2, -1], [4, 8]]
