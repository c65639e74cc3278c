import numpy as np
import pytest

from intentgym.benchmarks.replay_scene import build_default_scene, normalize_scene
from intentgym.envs import TimeStep

INTENT = np.array([[0, 1], [2, 1], [2, -1]])
INFO = {"intent": INTENT, "intent_changed": np.diff(INTENT, axis=0, prepend=INTENT[:1]) != 0}
SCENE = build_default_scene(None, TimeStep({}, np.zeros(3), np.zeros(3, bool), INFO))


def test_default_scene_has_track_for_each_subject_without_estimator():
    assert SCENE.intentions == ["intent 0", "intent 1", "intent 2"]
    assert [track[1:4] for track in SCENE.subjects] == [([0, 2, 2], None, [1]), ([1, 1, -1], None, [2])]


def test_default_view_contains_geometry_and_small_scene_keeps_precision():
    path_m, polygon_m = np.array([[0, 0], [0.0012, 0], [0.0024, 0]]), [[0.01, 0], [0.02, 0], [0.02, 0.03]]
    scene = normalize_scene(SCENE._replace(path_m=path_m, polygons_m=[polygon_m], obstacles_m=[[0, 0, 0, 0, 0.01]]), 3)
    assert scene.path_m == path_m.tolist()
    assert scene.view_m == [[-0.016, -0.016], [0.026, 0.036]]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"path_m": np.zeros((2, 3))}, r"path_m must have the shape \[3, 2\], got \[2, 3\]"),
        ({"polygons_m": [[0, 1, 2]]}, "each of polygons_m must have the shape"),
        ({"goals_m": np.full((3, 2), np.nan)}, "goals_m must be finite"),
        ({"path_m": np.zeros((3, 2)), "view_m": [[1, 1], [0, 0]]}, "view_m must be the lower left"),
    ],
)
def test_normalize_scene_rejects_invalid_geometry(fields, message):
    with pytest.raises(ValueError, match=message):
        normalize_scene(SCENE._replace(**fields), 3)
