"""Open each stored file, and describe its fields and its behaviour as JSON values.

`write_files.py` runs these functions under the release that wrote the files, and stores the output in `expected.json`.
`test_stored_files.py` runs them under the current code. All paths are relative to the release's data directory.
"""

import dataclasses
import hashlib
import json
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import gymnasium as gym
import jax
import numpy as np
import pandas as pd

from intentgym import agents, benchmarks, estimators, recordings
from intentgym.agents import rl
from intentgym.benchmarks.configuration import suites
from intentgym.benchmarks.execution import episode_table
from intentgym.benchmarks.storage import chunk_store
from intentgym.benchmarks.training import PolicyTraining
from intentgym.estimators.gru import gru_estimator as gru_model
from intentgym.estimators.trajectory import model_files
from intentgym.recordings import room

ENV_IDS = {"wheelchair": "intentgym/Wheelchair-v0", "wall": "intentgym/HolonomicWall-v0"}
POLICY_NAMES = "discrete", "normalised", "residual", "trained-1000"
LOGS = {"steering": ("steering.csv", "steering-goals.csv"), "pressing": ("drive.csv", "drive-goals.csv")}
UNFINISHED_RUN = {"envs": "wheelchair", "agents": "greedy+kld", "users": "ideal", "episodes": 4, "batch_size": 2}

_NETWORK = {"policy_kwargs": {"net_arch": [4]}}
_REPLAY = _NETWORK | {"learning_starts": 256, "buffer_size": 512, "batch_size": 32}
_TRAININGS = {
    "ppo": ("wheelchair", _NETWORK | {"n_steps": 2, "batch_size": 256}),
    "dqn": ("wheelchair", _REPLAY),
    "sac": ("wall", _REPLAY),
}
ALGORITHMS = tuple(_TRAININGS)


def make_training(algorithm: str) -> PolicyTraining:
    """Return the training run of 4 rounds that `<algorithm>.npz.checkpoint` belongs to."""
    env, settings = _TRAININGS[algorithm]
    return PolicyTraining(env, algorithm, steps=2048, estimator=None, frame="world", settings=settings)


def to_json(value: object) -> object:
    """Convert dataclasses, named tuples, tables and arrays to JSON values. A missing table cell becomes None."""
    if isinstance(value, pd.DataFrame):
        return to_json(value.astype(object).where(value.notna(), None).to_dict("list"))
    if dataclasses.is_dataclass(value):
        return {field.name: to_json(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if hasattr(value, "_asdict"):
        return to_json(value._asdict())
    if isinstance(value, Mapping):
        return {str(key): to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if hasattr(value, "tolist"):
        return to_json(value.tolist())
    return float(f"{value:.7g}") if isinstance(value, float) else value


def hash_arrays(tree: object) -> object:
    """Replace each array or tensor in `tree` with its dtype, shape and SHA-256 prefix."""
    if isinstance(tree, Mapping):
        return {key: hash_arrays(item) for key, item in tree.items()}
    if not hasattr(tree, "shape"):
        return tree
    array = np.asarray(tree)
    return f"{array.dtype}{list(array.shape)} {hashlib.sha256(array.tobytes()).hexdigest()[:16]}"


def read_results() -> dict[str, object]:
    """`load` recomputes the statistics, so intervals and the ranks of ties follow the current methods: exclude them."""
    results = benchmarks.load("benchmark")
    stored = {name: getattr(results, name) for name in ("manifest", "episodes", "detectors", "calibration")}
    derived = {name: getattr(results, name) for name in ("leaderboard", "pairs", "seeds")}
    summary = results.summary.pivot(index=["env", "agent", "user", "sweep_slip"], columns="figure", values="value")
    # A ratio for each goal of an agent that reached none is missing in 0.4.0, and infinite in later versions.
    derived["summary"] = summary.replace(np.inf, np.nan).reset_index()
    return stored | {name: table.filter(regex=r"^(?!(.*_)?(low|high|rank)$)") for name, table in derived.items()}


def read_chunks() -> list[dict[str, object]]:
    contents = map(chunk_store.CHUNK_FORMAT.read, sorted(Path("unfinished/chunks").glob("*.npz")))
    return [
        {"header": header, "totals": totals, "episodes": episode_table.compute_episode_columns(header["env"], totals)}
        for header, totals in contents
    ]


def read_suite() -> suites.Suite:
    return suites.load_suite("lab.toml")


def make_policy_env(name: str) -> gym.Env:
    setup = rl.load(f"{name}.npz").setup
    return gym.make(ENV_IDS[setup.env], estimator=setup.estimator)


def read_policy(name: str) -> dict[str, object]:
    """The observations are stored, because random streams differ between JAX versions."""
    policy, assistant = rl.load(f"{name}.npz"), agents.Policy(f"{name}.npz", make_policy_env(name))
    with np.load("observations.npz") as observations:
        actions = [assistant(observation) for observation in observations[name]]
    fields = {field: getattr(policy, field) for field in ("setup", "layout", "discrete", "training")}
    network = {"weights": hash_arrays(policy.network.weights), "activations": policy.network.activations}
    return fields | network | {"actions": actions}


def _read_gru(model: estimators.GoalGRU | estimators.MotionGRU, signals: list) -> dict[str, object]:
    live = estimators.Live(model, signals[0])
    estimates = [live.update(signal) for signal in signals]
    return {"threshold": model.threshold, "weights": hash_arrays(model.weights), "estimates": estimates}


def read_goal_gru() -> dict[str, object]:
    log, goals = map(pd.read_csv, LOGS["pressing"])
    signals = [
        {
            "pose": [row.x, row.y, np.cos(row.theta), np.sin(row.theta)],
            "press": [float(row.button == button) for button in ("left", "forward", "right")],
        }
        for row in log.head(8).itertuples()
    ]
    return _read_gru(estimators.GoalGRU.load("goal-gru.npz").with_goals(goals[["x", "y"]].to_numpy().T), signals)


def read_motion_gru() -> dict[str, object]:
    signals = [estimators.Motion(2.0, 0.1 * step, 0.1, 1.0, -2.0, 1.9, 0.1 * step + 0.1, 0.0) for step in range(8)]
    return _read_gru(estimators.MotionGRU.load("motion-gru.npz"), signals)


def read_gru_metadata() -> list[object]:
    return [gru_model.GRU_FILE_FORMAT.read(path)[0] for path in ("goal-gru.npz", "motion-gru.npz")]


def read_dbn() -> dict[str, object]:
    dbn = estimators.DBN.load("dbn.json")
    settings = {name: getattr(dbn, name) for name in ("interval_s", "window", "levels", "arbitration")}
    nodes = [node._replace(table=hash_arrays(node.table)) for node in dbn.network]
    samples = dbn.sample(room.read_episodes("wall.csv")[0])
    signals = [estimators.Motion(*values) for values in np.stack(samples.motion, axis=-1)[0].tolist()]
    live = estimators.Live(dbn, signals[0])
    return settings | {"nodes": nodes, "estimates": [live.update(signal) for signal in signals]}


def read_person_model(kind: str) -> dict[str, object]:
    beliefs = recordings.infer(*LOGS[kind], f"{kind}.json").frame()
    return {"parameters": model_files.load_model(f"{kind}.json"), "beliefs": beliefs.iloc[::8]}


def read_simulated_user() -> object:
    return jax.tree.leaves(gym.make(ENV_IDS["wheelchair"], user="pressing.json", estimator=None).unwrapped.task.user)


def read_wheelchair_log() -> dict[str, object]:
    recording = recordings.read(*LOGS["pressing"])
    columns = {name: recording.stream.columns[name] for name in ("t", "x", "y", "theta", "button")}
    return columns | {"labels": recording.labels, "runs": recording.runs, "goal_ids": recording.goals.ids}


def read_robot_log(env: str) -> list[object]:
    return [hash_arrays(episode) for episode in room.read_episodes(f"{env}.csv")]


READERS: dict[str, Callable[[], object]] = {
    "results": read_results,
    "chunks": read_chunks,
    "suite": read_suite,
    **{f"policy-{name}": partial(read_policy, name) for name in POLICY_NAMES},
    "goal-gru": read_goal_gru,
    "motion-gru": read_motion_gru,
    "gru-metadata": read_gru_metadata,
    "dbn": read_dbn,
    **{f"model-{kind}": partial(read_person_model, kind) for kind in LOGS},
    "simulated-user": read_simulated_user,
    "log-wheelchair": read_wheelchair_log,
    **{f"log-{env}": partial(read_robot_log, env) for env in ("wall", "room")},
}


def read_python_blocks(page: Path) -> str:
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))


def read_expected_values() -> dict[str, object]:
    return json.loads(Path("expected.json").read_text(encoding="utf-8"))
