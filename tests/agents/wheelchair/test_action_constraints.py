"""The user stays in control, whatever the assistant believes."""

import jax
import numpy as np
import pytest

from intentgym import agents, benchmarks, envs
from intentgym.core import batch_axes
from intentgym.envs.wheelchair import world

AGENT_NAMES = sorted(set(agents.get_agent_catalog("wheelchair").controllers) - {"tour", "oracle"})
BATCH_SIZE, PRESS_COUNT = 256, 20
update = jax.jit(lambda estimator, estimator_state, evidence: estimator.update(estimator_state, evidence))
act = jax.jit(lambda agent, state, observation: agent.act(state, observation))


def hold_button(name, button, estimator=None):
    """Return the turns and the displacements from random poses. Without an `estimator`, the beliefs are constant."""
    rng, agent = np.random.default_rng(0), agents.make_task_and_agent("wheelchair", name)[1]
    estimator_state = estimator and batch_axes.broadcast_to_batch(estimator.init(), (BATCH_SIZE,))
    start, start_heading = (
        4 * rng.random(BATCH_SIZE) * np.exp(7j * rng.random(BATCH_SIZE)),
        np.exp(7j * rng.random(BATCH_SIZE)),
    )
    belief = np.float32(rng.dirichlet(np.full(24, 0.02), BATCH_SIZE).T)
    state, position, heading, turns = (
        agent.init(jax.random.split(jax.random.key(0), BATCH_SIZE)),
        start,
        start_heading,
        [],
    )
    for _ in range(PRESS_COUNT):
        pose = np.float32([position.real, position.imag, heading.real, heading.imag])
        press = np.eye(3, dtype=np.float32)[:, [button] * BATCH_SIZE]
        if estimator:
            estimator_state, (belief, *_) = update(estimator, estimator_state, {"pose": pose, "press": press})
        state, action = act(agent, state, {"pose": pose, "press": press, "belief": belief})
        turns.append(world.ACTION_TURN_DEG[np.asarray(action)])
        heading = heading * np.exp(1j * np.radians(turns[-1]))
        position = position + heading * world.ACTION_ADVANCE_M[np.asarray(action)]
    return np.array(turns), (position - start) / start_heading


@pytest.mark.parametrize("name", AGENT_NAMES)
def test_holding_forward_moves_chair_forward(name):
    _, displacement = hold_button(name, 1)
    assert displacement.real.min() > 2.5
    assert abs(np.angle(displacement, deg=True)).max() < 60


@pytest.mark.parametrize("estimator", ["adaptive", "gru"])
def test_planner_keeps_held_course_as_belief_changes(estimator):
    turns, displacement = hold_button("planner", 1, envs.make_task("wheelchair", estimator).estimator)
    assert (abs(turns.cumsum(0)) > 45).sum(0).max() <= 1
    assert displacement.real.min() > 2.5


@pytest.mark.parametrize("name", AGENT_NAMES)
@pytest.mark.parametrize(("button", "sign"), [(0, 1), (2, -1)])
def test_holding_side_button_turns_chair_to_that_side(name, button, sign):
    turns, _ = hold_button(name, button)
    assert (sign * turns <= 0).sum(0).max() <= (name in ("planner", "ppo", "dqn"))
    assert (sign * turns).sum(0).min() > 45


@pytest.mark.parametrize("position_m", [(1.2, -0.8), (-3.2, 3.6)], ids=["inside", "outside"])
def test_user_reaches_unlisted_goal(position_m):
    episodes = benchmarks.record("wheelchair", "planner", 32, user="noisy", itinerary=[3, 24], unlisted_m=[position_m])
    assert max(np.hypot(*(episode["pose"][-1, :2] - position_m)) for episode in episodes) <= 0.35
    assert all(episode["intent"][-1] == -1 for episode in episodes)
    if np.hypot(*position_m) > 3:
        assert np.mean([episode["impossible"].any() for episode in episodes]) > 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unlisted_m": [(0, 1)]}, "Only a scripted itinerary"),
        ({"unlisted_m": (0, 1), "itinerary": [24]}, "list of positions"),
        ({"unlisted_m": [(0, 1)], "itinerary": [25]}, "from 0 to 24"),
    ],
)
def test_invalid_unlisted_goals_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        envs.make_task("wheelchair", **options)
