import dataclasses
import json
import pickle
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from intentgym import envs
from intentgym.estimators import GoalGRU, MotionGRU
from intentgym.estimators.gru.gru_estimator import BUILTIN_WEIGHTS_DIRECTORY

GOOD = BUILTIN_WEIGHTS_DIRECTORY / "wheelchair.npz"


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_edited_model(entries=(), **header):
    with np.load(GOOD) as archive:
        arrays = dict(archive)
    arrays |= {"header": json.dumps(json.loads(str(arrays["header"])) | header)} | dict(entries)
    np.savez("model.npz", **{name: x for name, x in arrays.items() if x is not None})
    return "model.npz"


def test_saved_model_loads_and_runs_in_environment():
    model = dataclasses.replace(GoalGRU.make_untrained(3), threshold=0.25)
    model.save("deep/model")
    loaded = GoalGRU.load("deep/model")
    assert loaded.threshold == 0.25
    np.testing.assert_equal(loaded.weights, model.weights)
    selected, builtin = (gym.make("intentgym/Wheelchair-v0", n_goals=5, estimator=each) for each in (loaded, "gru"))
    beliefs = [env.reset(seed=0)[0][env.unwrapped.layout["belief"]] for env in (selected, builtin)]
    assert beliefs[0].sum() == pytest.approx(1)
    assert np.ptp(beliefs[0]) < 0.2 < np.ptp(beliefs[1])


def test_save_overwrites_only_on_request(tmp_path):
    (path := tmp_path / "mine").write_text("notes")
    with pytest.raises(FileExistsError, match="mine"):
        MotionGRU.shipped().save(path)
    assert path.read_text() == "notes"
    MotionGRU.shipped().save(path, overwrite=True)
    np.testing.assert_equal(MotionGRU.load(path).weights, MotionGRU.shipped().weights)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: data[:3000] + bytes(100) + data[3100:], "damaged"),
        (lambda data: b"", "not a gru model"),
        (lambda data: b"t,x,y\n", "not a gru model"),
        (lambda data: pickle.dumps(Trap()), "not a gru model"),
    ],
)
def test_load_rejects_corrupt_file(damage, cause):
    Path("model.npz").write_bytes(damage(GOOD.read_bytes()))
    with pytest.raises(ValueError, match=f"model.npz .*{cause}"):
        GoalGRU.load("model.npz")
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    ("entries", "header", "cause"),
    [
        ({"header": None}, {}, "no header"),
        ({"header": "[1]"}, {}, "no header"),
        ({}, {"format": "other"}, "no header"),
        ({}, {"format_version": 3}, "format version 3.*Upgrade"),
        ({}, {"format_version": 0}, "format version 0"),
        ({}, {"format_version": 2}, "no key 'goals_m'"),
        ({}, {"task": "holonomic"}, "for the holonomic task, not the wheelchair"),
        ({}, {"threshold": None}, "threshold must be between"),
        ({"goal.bias": None}, {}, "'goal.bias' is missing"),
        ({"extra": np.zeros(1)}, {}, "'extra' is unknown"),
        ({"output.bias": np.zeros(4)}, {}, r"shape \(3,\), got \(4,\)"),
        ({"output.bias": np.full(3, np.nan)}, {}, "finite"),
        ({"output.bias": np.array([Trap()])}, {}, "more than plain arrays"),
    ],
)
def test_load_rejects_invalid_contents(entries, header, cause):
    with pytest.raises(ValueError, match=f"model.npz.*{cause}"):
        GoalGRU.load(write_edited_model(entries, **header))
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(("env", "kind"), [("wheelchair", MotionGRU), ("room", GoalGRU), ("wall", GoalGRU)])
def test_environment_rejects_model_of_other_task(env, kind):
    with pytest.raises(ValueError, match=f"trained for the {kind.task} task"):
        envs.make_task(env, estimator=kind.shipped())
