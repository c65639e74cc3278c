import numpy as np
import pandas as pd
import pytest

from intentgym.recordings import fit, infer

GOALS = {"door": (4, 1), "desk": (0, 4)}
TIMES_S = np.arange(80) / 10
SMALL_COMMANDS = pd.DataFrame({"t": TIMES_S, "x": 0.0, "y": 0.0, "ux": 0.04, "uy": 0.01})


@pytest.mark.parametrize("function", [infer, fit])
@pytest.mark.parametrize("position_noise_m", [0, 0.002])
def test_ignored_commands_with_stationary_robot_are_rejected(function, position_noise_m):
    x, y = np.random.default_rng(0).normal(0, position_noise_m, (2, len(TIMES_S)))
    with pytest.raises(ValueError, match=r"never moves, and the commands are all under 0.1 \(the largest is 0.0412\)"):
        function(SMALL_COMMANDS.assign(x=x, y=y, ux=0.01, uy=0.04), GOALS)


@pytest.mark.parametrize(
    "changes",
    [
        pytest.param({"x": TIMES_S / 4, "y": TIMES_S / 16}, id="moving robot"),
        pytest.param({"ux": 0.04 * np.minimum(TIMES_S, 1) ** 2, "uy": 0}, id="rising from rest"),
        pytest.param({"ux": 0.4, "uy": 0.1}, id="rescaled"),
    ],
)
def test_small_commands_with_evidence_are_accepted(changes):
    assert infer(SMALL_COMMANDS.assign(**changes), GOALS).frame()["p_door"].iloc[-1] > 0.8
