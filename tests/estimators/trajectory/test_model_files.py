import pytest

from intentgym.estimators import Steering
from intentgym.estimators.trajectory import model_files
from intentgym.recordings.fitting import FitResult


def test_model_with_scores_of_many_runs_round_trips(tmp_path):
    score = {"name": "participant P01, trial 100000", "rows": 20, "fitted_bits": 1 / 3, "default_bits": 2 / 3}
    path, model = tmp_path / "model.json", Steering(direct=17.5)
    FitResult(model, True, "runs", [score] * 110_000).save(path)
    assert path.stat().st_size > 17e6
    assert model_files.get_parameters(model_files.load_model(path)) == model_files.get_parameters(model)

    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(ValueError, match="is not valid JSON"):
        model_files.load_model(path)
