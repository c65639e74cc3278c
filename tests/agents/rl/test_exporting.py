import dataclasses
import pickle
import subprocess
import sys

import gymnasium as gym
import jax
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from numpy.testing import assert_allclose
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from torch import nn
from typer.testing import CliRunner

from intentgym import agents, benchmarks, envs, estimators
from intentgym.agents import rl
from intentgym.agents.rl.network import ACTIVATIONS
from intentgym.agents.rl.normalization import NormalizationEvidence, classify_inputs
from intentgym.cli import app
from intentgym.envs.adapters.provenance import get_provenance
from intentgym.envs.transforms import IdentityTransform
from tests.agents.rl import task_variants
from tests.envs import playing


def make_untrained_model(algo, env, network=None, **settings):
    """Return a model whose weights are large enough that some actions saturate."""
    if algo not in ("PPO", "A2C"):
        settings["buffer_size"] = 10
    env = rl.TaskVecEnv(env, playing.NUM_ENVS) if isinstance(env, str) else env
    model = getattr(sb3, algo)(
        "MlpPolicy", env, policy_kwargs={"net_arch": [16, 8]} | (network or {}), seed=0, **settings
    )
    with torch.no_grad():
        for parameter in model.policy.parameters():
            parameter.normal_(0, 0.4)
    return model


def assert_predicts_as(policy, model, normalise=lambda x: x):
    observations = np.random.default_rng(0).normal(size=(200, *model.observation_space.shape)).astype(np.float32)
    expected = model.predict(normalise(observations), deterministic=True)[0]
    agent = policy.make_agent(playing.make_task(policy.setup.env).world)
    assert_allclose(jax.jit(agent.predict)(observations.T).T, expected, atol=2e-5)
    assert len(np.unique(expected)) > 2
    return expected


def run_export(*arguments):
    output = [] if "--out" in arguments else ["--out", "p.npz"]
    return CliRunner().invoke(app, ["export", "model.zip", *output, *arguments], catch_exceptions=False)


@pytest.fixture(autouse=True, scope="module")
def _register_variants(shelf_task):
    with task_variants.use_variants():
        yield


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("algo", "env", "network", "settings"),
    [
        *(("PPO", "wheelchair", {"activation_fn": getattr(nn, name)}, {}) for name in ACTIVATIONS if hasattr(nn, name)),
        ("PPO", "wall", {"activation_fn": nn.ReLU}, {}),
        ("PPO", "wall", {"net_arch": []}, {}),
        ("PPO", "wall", {"squash_output": True}, {"use_sde": True}),
        ("A2C", "wall", {"net_arch": {"pi": [5], "vf": [7, 7]}}, {}),
        ("DQN", "wheelchair", {}, {}),
        ("SAC", "room", {}, {}),
        ("SAC", "wall", {}, {"use_sde": True}),
        ("TD3", "wall", {}, {}),
        ("DDPG", "wall", {}, {}),
    ],
)
def test_exported_policy_matches_predict(algo, env, network, settings):
    model = make_untrained_model(algo, env, network, **settings)
    model.save("model.zip")
    assert run_export("--env", env).exit_code == 0
    expected = assert_predicts_as(rl.load("p.npz"), model)
    assert env == "wheelchair" or abs(expected).max() > 0.95


@pytest.mark.parametrize("algo", ["PPO", "SAC", "TD3"])
def test_exported_policy_keeps_action_bounds_of_outside_task(algo):
    model = make_untrained_model(algo, task_variants.OFFSET)
    with torch.no_grad():
        for parameter in model.policy.parameters():
            parameter *= 3
    rl.export(model).save("p.npz")
    actions = assert_predicts_as(rl.load("p.npz"), model)
    assert 0 <= actions.min() < 1 < 3 < actions.max() <= 4


@pytest.mark.parametrize("algo", ["PPO", "SAC"])
def test_export_requires_statistics_in_task_without_binary_fields(algo):
    env = VecNormalize(rl.TaskVecEnv(task_variants.OFFSET, playing.NUM_ENVS))
    model = train_and_save(algo, env)
    model._last_obs = env.get_original_obs()  # a normalised observation can lie within the space too
    model.save("model.zip")
    with pytest.raises(ValueError, match="--vecnormalize FILE"):
        rl.export_file("model.zip")
    assert "input.mean" in rl.export(model).network.weights


ALGORITHMS = pytest.mark.parametrize(
    ("algo", "env"), [("DQN", "wheelchair"), *((algo, "wall") for algo in ("PPO", "A2C", "SAC", "TD3", "DDPG"))]
)


def train_and_save(algo, env):
    """Write `model.zip`, and `reloaded.zip`, whose last observation `load(env=...)` has cleared."""
    settings = {"n_steps": 8, "batch_size": 8, "n_epochs": 1} if algo == "PPO" else {}
    model = make_untrained_model(algo, env, **settings).learn(30)
    model.save("model.zip")
    type(model).load("model.zip", env=env).save("reloaded.zip")
    return model


@ALGORITHMS
def test_export_applies_or_requires_normalisation_statistics(algo, env):
    env = VecNormalize(rl.TaskVecEnv(env, playing.NUM_ENVS), clip_obs=2)
    model = train_and_save(algo, env)
    env.save("statistics.pkl")
    assert_predicts_as(rl.export(model), model, env.normalize_obs)
    for path in "model.zip", "reloaded.zip":
        with pytest.raises(ValueError, match=r"VecNormalize.*--vecnormalize FILE"):
            rl.export_file(path)
        with pytest.raises(ValueError, match="VecNormalize"):
            rl.export(type(model).load(path))
        assert_predicts_as(rl.export(type(model).load(path, env=env)), model, env.normalize_obs)
        assert_predicts_as(rl.export_file(path, vecnormalize="statistics.pkl"), model, env.normalize_obs)
        with pytest.raises(ValueError, match=r"VecNormalize.*--vecnormalize FILE"):
            rl.export(type(model).load(path, env=env.venv))
        with pytest.raises(ValueError, match="has processed no observations"):
            rl.export(type(model).load(path, env=VecNormalize(env.venv)))
    assert "--vecnormalize" in run_export().stderr
    assert "VecNormalize normalised" in run_export("--vecnormalize", "none").stderr
    assert "not what VecNormalize.save" in run_export("--vecnormalize", "model.zip").stderr
    assert run_export("--vecnormalize", "statistics.pkl").exit_code == 0
    assert_predicts_as(rl.load("p.npz"), model, env.normalize_obs)


@ALGORITHMS
@pytest.mark.parametrize("normalise_rewards", [False, True])
def test_export_accepts_raw_observations(algo, env, normalise_rewards):
    raw_env = rl.TaskVecEnv(env, playing.NUM_ENVS)
    env = VecNormalize(raw_env, norm_obs=False) if normalise_rewards else raw_env
    model = train_and_save(algo, env)
    for policy in rl.export(model), rl.export_file("model.zip"), rl.export(type(model).load("model.zip")):
        assert_predicts_as(policy, model)
    reloaded = type(model).load("model.zip", env=env)
    if algo in ("PPO", "A2C") or normalise_rewards:
        assert_predicts_as(rl.export(reloaded), model)
    else:  # the model's attributes are the same as after training under VecNormalize
        with pytest.raises(ValueError, match="--vecnormalize none"):
            rl.export(reloaded)
    assert_predicts_as(rl.export(reloaded, vecnormalize=False), model)
    if algo in ("PPO", "A2C") and not normalise_rewards:
        assert_predicts_as(rl.export_file("reloaded.zip"), model)
    else:
        with pytest.raises(ValueError, match="--vecnormalize none"):
            rl.export_file("reloaded.zip")
    assert_predicts_as(rl.export_file("reloaded.zip", vecnormalize=False), model)
    VecNormalize(raw_env).save("unrelated.pkl")
    with pytest.raises(ValueError, match="trained on raw observations"):
        rl.export_file("model.zip", vecnormalize="unrelated.pkl")


@pytest.mark.parametrize("frame", ["world", "robot"])
@pytest.mark.parametrize("estimator", [None, "default"])
@pytest.mark.parametrize("name", ["wheelchair", "wall"])
def test_classify_inputs_separates_raw_from_normalised_at_every_step(name, estimator, frame):
    env = VecNormalize(DummyVecEnv([lambda: playing.make_env(name, estimator=estimator, frame=frame)]))
    space, layout = env.observation_space, get_provenance(env.observation_space)["layout"]
    binary_fields = envs.get_environment_spec(name).binary_fields
    env.seed(0)
    env.action_space.seed(0)
    env.reset()
    while not (env.get_original_obs() == 1).any():  # normalisation maps a binary field that has always been 0 to 0
        env.step([env.action_space.sample()])
    for _ in range(200):
        normalised, raw = env.step([env.action_space.sample()])[0], env.get_original_obs()
        for last, expected in (normalised, NormalizationEvidence.NORMALIZED), (raw, NormalizationEvidence.RAW):
            fields = {"_last_obs": last, "_last_original_obs": raw, "observation_space": space}
            assert classify_inputs(fields, layout, binary_fields, on_policy=False) is expected


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (lambda env: VecFrameStack(DummyVecEnv([lambda: env]), 2), "VecFrameStack"),
        (gym.wrappers.NormalizeObservation, "NormalizeObservation"),
        (lambda env: gym.wrappers.TransformObservation(env, lambda x: x / 2, None), "other than a single VecNormalize"),
    ],
)
def test_export_reports_other_observation_wrappers(wrap, message):
    model = make_untrained_model("A2C", wrap(playing.make_env("wheelchair"))).learn(5)
    with pytest.raises(ValueError, match=message):
        rl.export(model, rl.Setup("wheelchair", "kld"))


@pytest.mark.parametrize("native", [True, False])
def test_setup_survives_save_and_load_and_contradictions_raise(native):
    setup = rl.Setup("wheelchair", "switching", "robot", "greedy", True)
    options = setup.options | {"n_goals": 8}
    env = rl.make_vec_env("wheelchair", 2, **options) if native else playing.make_env("wheelchair", **options)
    make_untrained_model("PPO", env).save("model.zip")
    model = sb3.PPO.load("model.zip")
    model.save("model.zip")
    assert run_export().exit_code == 0
    assert rl.load("p.npz").setup == rl.export(model).setup == rl.export(model, setup, **options).setup == setup
    for name, value in {"estimator": "gru", "frame": "world", "residual": "map", "safeguard": False}.items():
        with pytest.raises(ValueError, match=f"trained with {name}={getattr(setup, name)!r}, but {name}={value!r}"):
            rl.export(model, dataclasses.replace(setup, **{name: value}))
    for name, value in {"n_goals": 24, "radius_m": 5}.items():
        with pytest.raises(ValueError, match=f"but {name}={value}"):
            rl.export_file("model.zip", setup, **{name: value})
    assert "safeguard=True" in run_export("--overwrite", "--no-safeguard").stderr
    assert "residual='greedy'" in run_export("--overwrite", "--residual", "none").stderr


def test_model_without_provenance_requires_stated_setup():
    model = make_untrained_model("PPO", "wheelchair")
    model.observation_space = gym.spaces.Box(model.observation_space.low, model.observation_space.high)
    model.save("model.zip")
    assert "--env and --estimator" in run_export().stderr
    assert "State its estimator" in run_export("--env", "wheelchair").stderr
    with pytest.raises(ValueError, match="State its estimator"):
        rl.export_file("model.zip", rl.Setup("wheelchair"))
    for arguments, message in [
        (["--env", "room", "--estimator", "dbn"], "actions are Discrete(44)"),
        (["--estimator", "none"], "not those of wheelchair with estimator None"),
        (["--estimator", "kld", "--frame", "robot"], "and frame robot"),
        (["--estimator", "kld", "--safeguard"], "hold [3]"),
    ]:
        assert message in run_export(*([] if "--env" in arguments else ["--env", "wheelchair"]), *arguments).stderr
    assert run_export("--env", "wheelchair", "--estimator", "kld").exit_code == 0
    assert_predicts_as(rl.load("p.npz"), model)


def test_policy_keeps_training_arbitration_and_scene_layout():
    scene = {"routes": [[(0, 0), (2, 0)]], "pillars": [(0, 2, 0.3), (0, -2, 0.3)]}
    make_untrained_model("PPO", playing.make_env("room", scene=scene, arbitration="machine")).save("model.zip")
    assert run_export().exit_code == 0
    assert agents.make_task_and_agent("room", "p.npz", scene=scene)[0].world.arbitration == "machine"
    with pytest.raises(ValueError, match="arbitration='machine', but this has 'average'"):
        agents.Policy("p.npz", playing.make_env("room", scene=scene))


def test_custom_estimator_must_be_named_where_policy_runs():
    estimator = estimators.make("kld", 24, threshold=3)
    model = make_untrained_model("PPO", env := playing.make_env("wheelchair", estimator=estimator))
    with pytest.raises(ValueError, match="trained with estimator='custom', but estimator='kld'"):
        rl.export(model, rl.Setup("wheelchair", "kld"))
    rl.export(model).save("p.npz")
    with pytest.raises(ValueError, match=r"p\.npz\+module:object"):
        agents.make_task_and_agent("wheelchair", "p.npz")
    with pytest.raises(ValueError, match="any_estimator=True"):
        agents.Policy("p.npz", env)
    agents.Policy("p.npz", env, any_estimator=True)
    assert (
        agents.make_task_and_agent("wheelchair", "p.npz", estimator=estimator)[0].estimator.filter.detector.threshold
        == 3
    )
    assert agents.agent_spec.resolve_agent("wheelchair", "p.npz+gru").estimator == "gru"
    equal_to_built_in = make_untrained_model(
        "PPO", playing.make_env("wheelchair", estimator=estimators.make("kld", 24))
    )
    assert rl.export(equal_to_built_in, rl.Setup("wheelchair", "kld")).setup.estimator == "kld"


def test_export_rejects_custom_frame():
    with pytest.raises(ValueError, match="custom frame"):
        rl.export(make_untrained_model("PPO", playing.make_env("wheelchair", frame=lambda world: IdentityTransform())))


@pytest.mark.parametrize(
    "setup",
    [
        rl.Setup("wheelchair", None),
        rl.Setup("wheelchair", "kld", "robot", "greedy", True),
        rl.Setup("wall", "dbn", "robot"),
    ],
    ids=str,
)
def test_benchmark_episode_matches_predict_in_training_environment(setup):
    env = playing.make_env(setup.env, user="ideal", **setup.options)
    model = make_untrained_model("PPO", env)
    rl.export(model, setup).save("a+b.npz")
    expected = playing.run_episode(
        env, lambda observation, _: model.predict(observation, deterministic=True)[0], 30, seed=4
    )
    recorded = benchmarks.record(setup.env, "a+b.npz", seed=4, user="ideal")[0]
    assert_allclose(recorded["reward"][:31], expected["reward"], atol=2e-3)


class CustomExtractor(FlattenExtractor):
    pass


@pytest.mark.parametrize(
    ("network", "arguments", "message"),
    [
        ({"activation_fn": nn.Softsign}, [], "Unsupported network: it has the layer Softsign"),
        ({"activation_fn": lambda: nn.LeakyReLU(0.3)}, [], "negative_slope=0.3"),
        ({"features_extractor_class": CustomExtractor}, [], "features extractor CustomExtractor"),
        ({}, ["--env", "room"], "trained with env='wheelchair', but env='room'"),
        ({}, ["--estimator", "none"], "trained with estimator='kld', but estimator=None"),
        ({}, ["--estimator", "gru"], "trained with estimator='kld', but estimator='gru'"),
        ({}, ["--frame", "robot"], "trained with frame='world', but frame='robot'"),
        ({}, ["--estimator", "oracle"], "Unknown estimator 'oracle'"),
        ({}, ["--out", "model.zip", "--overwrite"], "would replace the model"),
    ],
)
def test_export_rejects_unsupported_or_mismatched_model(network, arguments, message, tmp_path):
    make_untrained_model("PPO", "wheelchair", network).save("model.zip")
    result = run_export(*arguments)
    assert (result.exit_code, [path.name for path in tmp_path.iterdir()]) == (2, ["model.zip"])
    assert message in result.stderr


def test_export_rejects_environment_or_statistics_with_another_estimator():
    model = make_untrained_model("PPO", "wheelchair")
    with pytest.raises(ValueError, match="estimator='kld', but estimator='switching'"):
        rl.export(model, rl.Setup("intentgym/Wheelchair-v0", "switching"))
    env = rl.TaskVecEnv("wheelchair", playing.NUM_ENVS, estimator="switching")
    VecNormalize(env).save("statistics.pkl")
    with pytest.raises(ValueError, match=r"statistics\.pkl has estimator='switching'"):
        rl.export(model, vecnormalize="statistics.pkl")
    model.set_env(env)
    with pytest.raises(ValueError, match="environment has estimator='switching', but the model has 'kld'"):
        rl.export(model)
    model.observation_space = env.observation_space
    assert rl.export(model).setup.estimator == "switching"


@pytest.mark.parametrize("reload", [True, False])
def test_export_requires_setup_after_training_under_another_estimator(reload):
    first_env, second_env = (playing.make_env("wheelchair", estimator=name) for name in ("kld", "switching"))
    model = train_and_save("A2C", first_env)
    assert rl.export_file("model.zip").setup.estimator == "kld"
    assert "--override-setup" in run_export("--estimator", "switching").stderr
    assert "estimator=switching" in run_export("--estimator", "switching", "--override-setup").stdout
    with pytest.raises(ValueError, match="environment has estimator='switching'"):
        rl.export(sb3.A2C.load("model.zip", env=second_env, force_reset=False))
    if reload:
        model = sb3.A2C.load("model.zip", env=second_env)
    else:
        model.set_env(second_env)
    model.learn(5)
    first_env.reset()  # as in an evaluation
    model.save("model.zip")
    assert rl.export(model).setup.estimator == "switching"
    for setup in None, rl.Setup("wheelchair"):
        with pytest.raises(ValueError, match=r"created with .*estimator='kld'.* State --estimator"):
            rl.export_file("model.zip", setup)
    assert rl.export_file("model.zip", {"estimator": "switching"}).setup.estimator == "switching"
    assert b"intentgym." not in pickle.dumps(model.observation_space)  # it loads without the package


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (lambda env: gym.wrappers.DelayObservation(env, 1), "DelayObservation, which changes the observations"),
        (lambda env: gym.wrappers.TransformObservation(env, np.copy, None), "TransformObservation, which changes"),
        (lambda env: gym.wrappers.TransformAction(env, lambda action: 43 - action, None), "changes the actions"),
    ],
)
def test_export_rejects_wrapper_in_model_environment(wrap, message):
    model = make_untrained_model("A2C", wrap(playing.make_env("wheelchair"))).learn(5)
    with pytest.raises(ValueError, match=message):
        rl.export(model)
    assert_predicts_as(rl.export(model, override_setup=True), model)


def test_export_rejects_truncated_model(tmp_path):
    make_untrained_model("PPO", gym.make("intentgym/Wheelchair-v0")).save(path := tmp_path / "model.zip")
    with pytest.raises(ValueError, match="intentgym export"):
        agents.make_task_and_agent("wheelchair", str(path))
    path.write_bytes(path.read_bytes()[:-900])
    assert "truncated" in run_export("--env", "wheelchair").stderr


def test_policy_runs_without_torch_and_training_names_extra():
    script = """
import sys
sys.modules.update(torch=None, stable_baselines3=None)
from intentgym import agents, benchmarks
print(benchmarks.record("wheelchair", "ppo")[0]["arrived"].sum())
agents.rl.make_vec_env
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert result.stdout == "10\n"
    assert "pip install '.[rl]'" in result.stderr
