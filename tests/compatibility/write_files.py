"""Write one small file of each stored format with the installed release, and record what that release reads from them.

    python tests/compatibility/write_files.py RELEASE_SOURCE_DIRECTORY OUTPUT_DIRECTORY

Run it in an environment that has the release installed, with PYTHONPATH unset. `data/0.4.0` was written by intentgym
0.4.0 with the `rl` and `play` extras, on Python 3.11, jax 0.10.2, gymnasium 1.3.0 and torch 2.13.0.
Never rewrite a release's files with later code.
"""

import contextlib
import dataclasses
import json
import re
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import readers
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

from intentgym import benchmarks, estimators, recordings
from intentgym.agents import rl
from intentgym.benchmarks.runner import run_benchmark
from intentgym.cli import app
from intentgym.estimators.switch_input.press_model import Button
from intentgym.play.holonomic import RobotDrive
from intentgym.play.wheelchair import WheelchairSession
from intentgym.recordings import room, writing

SUITE = """\
name = "lab"
version = 3
base = "quick"
episodes = 3
seed = 7

[sweep]
slip = [0.0, 0.1]

[wheelchair]
agents = ["greedy+kld", "trained-1000.npz", "trained-1001.npz", "oracle"]
users = ["ideal"]
detectors = ["kld"]

[wall]
agents = ["compliant+dbn"]
users = ["typical"]
options = { distance_noise_m = 0.03 }
"""


def interrupt_after(call_count: int) -> Callable[[object], None]:
    """Return a callback that raises `KeyboardInterrupt` on call number `call_count`."""
    calls = []

    def record_call(argument: object) -> None:
        calls.append(argument)
        if len(calls) == call_count:
            raise KeyboardInterrupt

    return record_call


def write_wheelchair_log() -> None:
    drive, path = WheelchairSession("wheelchair", "greedy"), Path("drive.csv")
    writing.write_goals(path, drive.goals_m)
    with writing.LogWriter(path, [*drive.columns, "participant"]) as log:
        drive.log = lambda row: log.write(row | {"participant": "Zoë"})
        for trial, device in enumerate(("keys", "gamepad")):
            for step in range(24):
                x, y, cos, sin = drive.observation["pose"]
                goal = complex(*drive.goals_m[drive.info["intent"]])
                bearing_deg = np.angle((goal - complex(x, y)) / complex(cos, sin), deg=True)
                button = Button(int(np.digitize(-bearing_deg, [-12, 12])))
                drive.press_button(button, 20 * trial + 0.5 * step, device)
            drive.start_next_trial()
            drive.toggle_assistant()


def write_robot_log(env: str, step_count: int) -> None:
    drive = RobotDrive(env, "guided")
    with writing.LogWriter(Path(f"{env}.csv"), drive.columns) as log:
        drive.log = log.write
        for _ in range(2):
            for step in range(step_count):
                drive.push((0, 0.9) if step < step_count // 2 else (0.9, -0.3))
            drive.start_next_trial()
            drive.toggle_assistant()


def write_steering_log() -> None:
    """Two participants move at constant speed through three goals."""
    goals = pd.DataFrame({"id": ["door", "desk", "window"], "x": [4, 0, -3], "y": [1, 4, 2]})
    runs = []
    for participant, order in {"a": [0, 1, 2], "b": [2, 0, 1]}.items():
        waypoints, progress = np.array([(0, 0), *goals[["x", "y"]].to_numpy()[order]]), np.arange(60) / 20
        x, y = (np.interp(progress, range(4), coordinate).round(3) for coordinate in waypoints.T)
        labels = goals["id"].to_numpy()[order][progress.astype(int)]
        runs.append(pd.DataFrame({"participant": participant, "t": np.arange(60) / 10, "x": x, "y": y, "goal": labels}))
    for table, path in zip((pd.concat(runs), goals), readers.LOGS["steering"], strict=True):
        table.to_csv(path, index=False)


def write_person_models_and_beliefs() -> None:
    for kind, paths in readers.LOGS.items():
        recordings.fit(*paths, folds=2).save(f"{kind}.json")
    log, goals = readers.LOGS["steering"]
    for path in "beliefs.csv", "beliefs.parquet":
        arguments = ["infer", log, "--goals", goals, "--model", "steering.json", "--no-plot", "--out", path]
        app(arguments, standalone_mode=False)


def write_estimators() -> None:
    dbn = estimators.DBN(interval_s=0.3, window=2, levels=3)
    dbn.learn(dbn.sample(room.read_episodes("wall.csv")), rounds=2).save("dbn.json")
    for model_class, path in (estimators.GoalGRU, "goal-gru.npz"), (estimators.MotionGRU, "motion-gru.npz"):
        dataclasses.replace(model_class.shipped(), threshold=0.25).save(path, training={"command": "shipped"})


def write_exported_policies() -> None:
    setups = {
        "discrete": rl.Setup("wheelchair", "kld", "robot", safeguard=True),
        "normalised": rl.Setup("wall", "dbn", "robot", safeguard=True),
        "residual": rl.Setup("wheelchair", "kld", "world", residual="greedy"),
    }
    for name, setup in setups.items():
        env = rl.make_vec_env(readers.ENV_IDS[setup.env], 4, **setup.options)
        if name == "normalised":
            env = VecNormalize(env, clip_obs=2)
        # Without the orthogonal initialisation, the output layer is large enough for the actions to vary.
        network = {"net_arch": [8], "ortho_init": False}
        model = PPO("MlpPolicy", env, n_steps=32, learning_rate=0.05, policy_kwargs=network, seed=1000).learn(128)
        rl.export(model, setup).save(f"{name}.npz")


def write_observations() -> None:
    observations = {}
    for name in readers.POLICY_NAMES:
        env = readers.make_policy_env(name)
        env.action_space.seed(0)
        observations[name] = [env.reset(seed=0)[0], *(env.step(env.action_space.sample())[0] for _ in range(39))]
    np.savez_compressed("observations.npz", **observations)


def write_checkpoints() -> None:
    """Interrupt each run after 3 of its 4 rounds."""
    for algorithm in readers.ALGORITHMS:
        with contextlib.suppress(KeyboardInterrupt):
            readers.make_training(algorithm).run(f"{algorithm}.npz", on_point=interrupt_after(4))
    readers.make_training("ppo").run_seeds(2, "trained.npz")


def write_results() -> None:
    Path("lab.toml").write_text(SUITE, encoding="utf-8")
    run_benchmark(benchmarks.plan(suite="lab.toml"), Path("benchmark"), report=False)


def write_unfinished_run() -> None:
    """Interrupt the run when its chunks are stored, before it writes its results."""
    plan = benchmarks.plan(**readers.UNFINISHED_RUN)
    with contextlib.suppress(KeyboardInterrupt):
        run_benchmark(plan, Path("unfinished"), report=False, on_results=interrupt_after(1))


def write_expected_values() -> None:
    expected = {name: read_file() for name, read_file in readers.READERS.items()}
    for algorithm in readers.ALGORITHMS:
        state = torch.load(f"{algorithm}.npz.checkpoint", weights_only=True)["state"]
        expected[f"checkpoint-{algorithm}"] = readers.hash_arrays(state)
    expected["beliefs"] = recordings.infer(*readers.LOGS["steering"], "steering.json").frame()
    lines = [f"{json.dumps(name)}: {json.dumps(readers.to_json(value))}" for name, value in expected.items()]
    Path("expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def write_documented_code(source_directory: Path) -> None:
    """Store the Python blocks and the `intentgym` command lines of each page."""
    pages = {}
    for page in source_directory / "README.md", *sorted(source_directory.glob("docs/*.md")):
        text = page.read_text(encoding="utf-8")
        shell_code = "".join(re.findall(r"^```(?:sh)?\n(intentgym .*?|dask .*?)^```", text, re.DOTALL | re.MULTILINE))
        commands = re.findall(r"^intentgym .*", shell_code, re.MULTILINE)
        pages[page.relative_to(source_directory).as_posix()] = {
            "python": readers.read_python_blocks(page).splitlines(),
            "commands": commands,
        }
    Path("documented-code.json").write_text(json.dumps(pages, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def write_files() -> None:
    write_wheelchair_log()
    write_robot_log("wall", 40)
    write_robot_log("room", 5)
    write_steering_log()
    write_person_models_and_beliefs()
    write_estimators()
    write_exported_policies()
    write_checkpoints()
    write_observations()
    write_results()
    write_unfinished_run()
    write_expected_values()
    for pattern in "*.png", "*.lock":  # no release reads their contents
        for path in Path().rglob(pattern):
            path.unlink()


if __name__ == "__main__":
    source_directory, output_directory = (Path(argument).resolve() for argument in sys.argv[1:])
    output_directory.mkdir(parents=True)
    with contextlib.chdir(output_directory):
        write_files()
        write_documented_code(source_directory)
