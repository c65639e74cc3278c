import gymnasium as gym
import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from intentgym import agents, benchmarks, estimators
from intentgym.agents.holonomic import BarrierAgent, GuidedAgent
from intentgym.agents.holonomic.compliant import CompliantAgent
from intentgym.benchmarks.metrics import accumulators
from intentgym.benchmarks.simulation import compiled_rollout, episode_recording
from intentgym.envs.holonomic import Scene

WALL = "intentgym/HolonomicWall-v0"
G, R, P, N = range(4)
act = jax.jit(lambda agent, state, observation: agent.act(state, observation))


def sample_observation(seed, objects=5):
    """Return a random observation twice: with vectors as complex numbers, and as an agent receives it."""
    rng = np.random.default_rng(seed)
    sensed = rng.random(objects) < 0.6
    complex_fields = {
        "velocity": rng.normal(0, 0.4, 2) @ [1, 1j],
        "machine_stick": rng.uniform(-0.7, 0.7, 2) @ [1, 1j],
        "sensed": sensed,
        "distance": np.where(sensed, rng.exponential(0.6, objects), 2.5),
        "direction": sensed * np.exp(2j * np.pi * rng.random(objects)),
        "flat": sensed,
        "belief": rng.dirichlet(np.ones(4), objects).T,
    }
    arrays = {name: [x.real, x.imag] if np.iscomplexobj(x) else x for name, x in complex_fields.items()}
    return complex_fields, {name: np.array(x, np.float32) for name, x in arrays.items()}


def saturate_force(force):
    return force / max(abs(force) / 30, 1)


@given(st.integers(0, 2**32))
@settings(derandomize=True, deadline=None, max_examples=200)
def test_compliant_matches_equations_5_to_7(seed):
    complex_fields, observation = sample_observation(seed)
    forces = []
    for index in np.flatnonzero(complex_fields["sensed"]):
        direction, distance, intention = (
            complex_fields["direction"][index],
            complex_fields["distance"][index],
            complex_fields["belief"][:, index].argmax(),
        )
        velocity = complex_fields["velocity"] / direction
        desired = {G: 0.2 * distance, R: -2 / max(distance, 0.05)}.get(intention, 1j * velocity.imag)
        forces.append(saturate_force(15 * (desired - velocity) + 15 * desired) * direction)
    assert_allclose(
        30 * act(CompliantAgent(), None, observation)[1] @ np.array([1, 1j]), np.mean(forces or 0), atol=1e-3
    )


def test_compliant_treats_uniform_belief_as_n():
    _, observation = sample_observation(1)
    uniform, certain_n = (observation | {"belief": np.tile(np.c_[row], 5)} for row in ([0.25] * 4, [0.0, 0, 0, 1]))
    assert_allclose(act(CompliantAgent(), None, uniform)[1], act(CompliantAgent(), None, certain_n)[1])


@given(st.integers(0, 2**32))
@settings(derandomize=True, deadline=None, max_examples=100)
def test_barrier_matches_reference(seed):
    state, previous_velocity, human, decay = BarrierAgent().init(jax.random.key(0)), 0, 0, np.exp(-0.05)
    for complex_fields, observation in map(sample_observation, (seed, seed + 1)):
        velocity = complex_fields["velocity"]
        human += 0.4 * (
            30 * (velocity - decay * previous_velocity) / (1 - decay) - 30 * complex_fields["machine_stick"] - human
        )
        previous_velocity, force = velocity, 1.5 * human - 35 * velocity
        for index in sorted(np.flatnonzero(complex_fields["sensed"]), key=complex_fields["distance"].__getitem__)[:2][
            ::-1
        ]:
            direction = complex_fields["direction"][index]
            speed = (velocity / direction).real
            max_force = 2 * (15 * speed + 90 * (0.8 * (complex_fields["distance"][index] - 0.1) - speed))
            force -= max(((force + human) / direction).real - max_force, 0) * direction
        state, action = act(BarrierAgent(), state, observation)
        assert_allclose(30 * action @ np.array([1, 1j]), saturate_force(force), atol=1e-2)


@given(st.integers(0, 2**32), st.floats(0, 6.3))
@settings(derandomize=True, deadline=None, max_examples=50)
def test_guided_is_equivariant_to_rotation_and_object_order(seed, angle):
    _, observation = sample_observation(seed)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]], np.float32)
    transformed = {name: x[..., ::-1] if x.shape[-1] == 5 else x for name, x in observation.items()}
    transformed |= {name: rotation @ transformed[name] for name in ("velocity", "machine_stick", "direction")}
    first, second = (
        act(GuidedAgent(), GuidedAgent().init(jax.random.key(0)), fields)[1] for fields in (observation, transformed)
    )
    assert_allclose(second, rotation @ first, atol=1e-3)


def compute_returns(name, env="wall", **options):
    rollout_options = {"episodes": range(128), "capacity": 128, "max_steps": 1000}
    return compiled_rollout.run_rollout(
        *agents.make_task_and_agent(env, name, **options),
        (accumulators.EPISODE_ACCUMULATOR,),
        seed=5,
        **rollout_options,
    )["return"]


def test_belief_improves_guided_at_wall():
    gain = compute_returns("guided") - compute_returns("guided-blind")
    assert gain.mean() > 3 * gain.std() / np.sqrt(128)


def test_guided_blind_ignores_the_belief():
    (_, one), (_, other), blind = (
        sample_observation(1),
        sample_observation(2),
        agents.make_task_and_agent("room", "guided-blind")[1],
    )
    actions = [act(blind, blind.init(jax.random.key(0)), one | {"belief": x["belief"]})[1] for x in (one, other)]
    assert_allclose(*actions)


def test_guided_allows_docking_at_wall():
    docking = {"scene": Scene([[(0, 0), (0, 3.6)]], walls=[(-9, 4, 9, 4)]), "user": "ideal"}
    assert compute_returns("guided", **docking).mean() > 1.5 * compute_returns("barrier", **docking).mean()


def test_custom_estimator_can_be_recorded():
    beliefs = benchmarks.record("wall", "compliant", estimator=estimators.DBN(0.2))[0]["belief"]
    assert np.flatnonzero(np.diff(beliefs[:, 0, 0]))[0] == 1


def test_guided_generalizes_to_untuned_scene():
    scene = Scene(
        [[(0, 0), (4, 2.3, 1.5), (7, 1, 0, 0.4), (5, -2), (0.5, -1)], [(0, 0), (3, -3), (8, 0), (8, 3)]],
        walls=[(-1, 0.5, 5, 4), (9, -3, 9, 4), (-1, -2, 3, -4.2)],
        pillars=[(4, -0.2, 0.4)],
    )
    cost = {}
    for name in "guided", "barrier", "passive":
        episodes = episode_recording.record_timesteps(
            *agents.make_task_and_agent("room", name, scene=scene), seed=0, episodes=range(32), max_steps=1000
        )
        cost[name] = -np.mean([steps.reward.sum() for steps in episodes])
    assert cost["guided"] < 0.95 * min(cost["barrier"], cost["passive"])


@pytest.mark.parametrize("name", ["guided", "oracle", "random", "manual"])
def test_gymnasium_loop_reproduces_benchmark_episodes(name):
    env = gym.make(WALL, estimator="continuous", arbitration="human" if name == "manual" else "average")
    policy, recorded = agents.Policy(name, env, seed=3), benchmarks.record("wall", name, 3, seed=3)
    for episode, selects_episode in (0, False), (1, False), (1, True):
        obs, info = env.reset(seed=3, options={"episode": episode})
        policy.reset(episode=episode if selects_episode else None)
        for expected in recorded[episode]["reward"][1:60]:
            obs, reward, _, _, info = env.step(policy(obs, info))
            assert reward == pytest.approx(expected, abs=1e-4)


def test_policy_acts_identically_in_vector_and_single_env():
    one, vector_env = gym.make(WALL), gym.make_vec(WALL, 3)
    for name in "compliant", "oracle":
        last_observations = []
        for env in one, vector_env:
            policy, (obs, info) = agents.Policy(name, env), env.reset(seed=0)
            for _ in range(40):
                obs, *_, info = env.step(policy(obs, info))
            last_observations.append(obs)
        assert_allclose(last_observations[1][0], last_observations[0], atol=1e-3)


def test_random_force_has_stated_deviation_and_time_constant():
    forces = 30 * np.concatenate([fields["machine_stick"][20:] for fields in benchmarks.record("wall", "random", 32)])
    assert 13 < forces.std() < 15  # saturation trims it
    assert np.corrcoef(forces[5:, 0], forces[:-5, 0])[0, 1] == pytest.approx(np.exp(-1), abs=0.06)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: agents.Policy("manual", gym.make(WALL)), "needs an environment with arbitration='human'"),
        (
            lambda: agents.make_task_and_agent("room", "guided", arbitration="subsumption"),
            "'average', but this has 'subsumption'",
        ),
        (lambda: agents.Policy("guided", gym.make(WALL, estimator=None)), "needs a belief"),
        (
            lambda: agents.make_task_and_agent("wall", "compliant+kld"),
            "Unknown estimator 'kld'. Choose from: dbn, dbn-kld",
        ),
        (lambda: agents.make_task_and_agent("wall", "compliant+dbn", estimator="heading"), "controller alone"),
        (lambda: agents.make_task_and_agent("wall", GuidedAgent()), "given by its name"),
        (lambda: agents.Policy("guided", gym.make(WALL)).reset([True, False]), r"mask must have shape \(\)"),
        (lambda: agents.Policy("oracle", gym.make(WALL))(np.zeros(13), {}), "needs the truth"),
        (lambda: benchmarks.record("wall", "passive", 0), "episodes must be an integer"),
    ],
)
def test_invalid_input_error_names_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_builtin_ppo_beats_compliant_in_room():
    ppo, compliant = (compute_returns(name, "room") for name in ("ppo", "compliant"))
    assert ppo.mean() > compliant.mean() + 10


@pytest.mark.verify_results
def test_learned_policies_beat_compliant_and_stop_on_release():
    episodes = benchmarks.run("room", "ppo,sac,compliant+dbn", episodes=128, seed=77)
    gains = benchmarks.pairs(episodes, "return").query("other == 'compliant+dbn'")
    assert gains["difference_low"].min() > 10
    assert episodes.query("user == 'ideal' and agent != 'compliant+dbn'")["finished"].all()
    assert benchmarks.run("wall", "ppo,sac", "typical", 64, 77).groupby("agent")["drift_m"].median().max() < 1.5


def test_safeguard_overrides_policy_that_cancels_user_force():
    env = gym.make("intentgym/HolonomicWall-v0", user="ideal", **agents.rl.Setup("wall", None, safeguard=True).options)
    _, info = env.reset(seed=0)
    start_m = info["position_m"]
    for _ in range(200):
        info = env.step(-info["human_force_n"] / 30)[4]
    assert np.hypot(*(info["position_m"] - start_m)) > 2
