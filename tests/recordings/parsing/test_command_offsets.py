import numpy as np
import pandas as pd
import pytest

from intentgym.recordings import read

GOALS = {"door": (4, 1), "desk": (0, 4)}


def simulate_log(speed, offset=0j, gain=1.0, rest_s=0.5, directions=(1 + 0.25j, -0.8 + 0.55j), noise=0.0):
    """Return 8 s of rest and then two pushes. The robot follows at `speed`, and the log adds `offset` to commands."""
    rng, t = np.random.default_rng(0), np.arange(80) / 10
    stick = np.select([t < rest_s, t < 4], [0, directions[0]], directions[1])
    position = speed * stick.cumsum() / 10 + rng.normal(0, noise, (80, 2)) @ (1, 1j)
    command = offset + gain * (stick + rng.normal(0, noise, (80, 2)) @ (1, 1j))
    return pd.DataFrame({"t": t, "x": position.real, "y": position.imag, "ux": command.real, "uy": command.imag})


@pytest.mark.parametrize("noise", [0, 0.003])
@pytest.mark.parametrize("rest_s", [0, 0.5])
@pytest.mark.parametrize("speed", [0, 0.5])
@pytest.mark.parametrize(("offset", "gain"), [(512 + 512j, 400), (32768 + 32768j, 9000), (2.5 + 2.5j, 2)])
def test_unsigned_counts_are_rejected(offset, gain, speed, rest_s, noise):
    with pytest.raises(ValueError, match=r"commands in 'ux' and 'uy' appear to have a resting offset"):
        read(simulate_log(speed, offset, gain, rest_s, noise=noise), GOALS)


def test_error_names_resting_value_of_commands_on_separate_rows():
    log = simulate_log(0, 512 + 512j, 400)
    merged = pd.concat([log[["t", "x", "y"]], log[["t", "ux", "uy"]]]).sort_values("t", kind="stable")
    with pytest.raises(ValueError, match=r"resting offset, near \(512, 512\)"):
        read(merged, GOALS)


def test_unsigned_counts_in_robot_frame_are_rejected():
    with pytest.raises(ValueError, match="resting offset"):
        read(simulate_log(0.5, 512 + 512j, 400).assign(theta_rad=0), GOALS, command_frame="robot")


def test_signed_offset_is_detected_from_motion_and_explicit_frame_gives_note():
    log = simulate_log(0.5, offset=0.1 - 0.6j)
    with pytest.raises(ValueError, match=r"near \(0.1, -0.6\).*--command-frame world"):
        read(log, GOALS)
    (note,) = read(log, GOALS, command_frame="world").notes
    assert "resting offset" in note


def test_short_log_with_offset_gives_note():
    (note,) = read(simulate_log(0, 512 + 512j, 400)[:15], GOALS).notes
    assert "resting offset" in note


@pytest.mark.parametrize("gain", [1, 512])
@pytest.mark.parametrize(("speed", "rest_s"), [(0, 0.5), (0.5, 0.5), (0.5, 0)])
@pytest.mark.parametrize("directions", [(0.7 + 0.7j, 0.7 + 0.7j), (0.7 + 0.7j, 0.2 + 0.9j), (1, -1j)])
def test_commands_without_offset_are_accepted(directions, speed, rest_s, gain):
    assert not read(simulate_log(speed, gain=gain, rest_s=rest_s, directions=directions), GOALS).notes
