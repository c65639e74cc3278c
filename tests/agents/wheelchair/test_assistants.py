"""Each assistant against a plain float64 statement of its rule, on random observations."""

import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from intentgym import agents
from intentgym.agents.wheelchair.value_iteration import compute_cost_to_go_table
from tests.envs.wheelchair import reference

MOTIONS = list(itertools.product([-90, -45, -30, -15, -7.5, 0, 7.5, 15, 30, 45, 90], [0, 0.25, 0.5, 1]))
TURN_DEG, ADVANCE_M = np.array(MOTIONS).T
AGREES = np.array([TURN_DEG > 0, (ADVANCE_M > 0) & (abs(TURN_DEG) <= 45), TURN_DEG < 0])
GOALS = 3 * np.exp(2j * np.pi * np.arange(24) / 24)
BATCH_SIZE = 300

rng = np.random.default_rng(0)
POSITION = 3.3 * np.sqrt(rng.random(BATCH_SIZE)) * np.exp(2j * np.pi * rng.random(BATCH_SIZE))
HEADING = np.exp(1j * np.radians(7.5) * rng.integers(48, size=BATCH_SIZE))
PRESS = rng.integers(3, size=BATCH_SIZE)
BELIEF = rng.dirichlet(np.full(24, 0.1), BATCH_SIZE).T
INTENT = rng.integers(24, size=BATCH_SIZE)
OBSERVATION = {
    "pose": np.float32([POSITION.real, POSITION.imag, HEADING.real, HEADING.imag]),
    "press": np.eye(3, dtype=np.float32)[:, PRESS],
    "belief": np.float32(BELIEF),
}


def compute_action_sequence(name, step_count, intent=INTENT):
    """Return the actions `[step_count, batch]` of an agent that receives OBSERVATION repeatedly."""
    _, agent = agents.make_task_and_agent("wheelchair", name)
    state, actions = agent.init(jax.random.split(jax.random.key(0), BATCH_SIZE)), []
    for _ in range(step_count):
        state, action = jax.jit(agents.step_agent)(agent, state, OBSERVATION, {"intent": intent})
        actions.append(action)
    return np.array(actions)


def compute_actions(name):
    return compute_action_sequence(name, 1)[0]


def compute_costs(cost_to_go):
    """Return the costs `[action, goal, batch]`."""
    heading = HEADING * np.exp(1j * np.radians(TURN_DEG))[:, None, None]
    offset = (GOALS[:, None] - POSITION - ADVANCE_M[:, None, None] * heading) / heading
    wasted = ADVANCE_M[:, None, None] - (abs(GOALS[:, None] - POSITION) - abs(offset))
    return 4 * wasted + np.where(abs(offset) <= 0.35, 0, cost_to_go(abs(offset), abs(np.angle(offset))))


def estimate_manual_cost(distance, bearing):
    return (distance - 0.35) / 0.25 + np.degrees(bearing) / 15


def get_optimal_cost(distance, bearing):
    return np.asarray(compute_cost_to_go_table()(np.float32(distance), np.float32(bearing)))


def assert_minimum_cost(actions, cost, allowed=None):
    allowed = AGREES[PRESS].T if allowed is None else allowed
    assert_allclose(cost[actions, np.arange(BATCH_SIZE)], np.where(allowed, cost, np.inf).min(0), atol=2e-3)


@pytest.mark.parametrize("name", sorted(set(agents.get_agent_catalog("wheelchair").controllers) - {"tour", "oracle"}))
def test_assistant_agrees_with_press_and_ignores_true_goal(name):
    actions = compute_action_sequence(name, 2)
    max_override_count = 1 if name in ("planner", "ppo", "dqn") else 0
    # The inputs repeat, so an agent without the limit would override both presses.
    assert (~AGREES[PRESS, actions[0]]).max() == max_override_count
    is_forward, veer_deg = PRESS == 1, TURN_DEG[actions].cumsum(0)
    agrees = np.where(is_forward, (ADVANCE_M[actions] > 0) & (abs(veer_deg) <= 45), AGREES[PRESS, actions])
    assert (~agrees).sum(0).max() == max_override_count
    assert_array_equal(compute_action_sequence(name, 1, intent=None)[0], actions[0])


def test_only_oracle_is_instance_of_oracle():
    names = agents.get_agent_catalog("wheelchair").controllers
    assert [name for name in names if isinstance(agents.make_task_and_agent("wheelchair", name)[1], agents.Oracle)] == [
        "oracle"
    ]


def test_manual_turns_15_degrees_or_advances_a_quarter_metre():
    assert [MOTIONS[action] for action in compute_actions("manual")] == [
        [(15, 0), (0, 0.25), (-15, 0)][p] for p in PRESS
    ]


@pytest.mark.parametrize(("name", "cost_to_go"), [("greedy", estimate_manual_cost), ("qmdp", get_optimal_cost)])
def test_action_minimizes_expected_cost(name, cost_to_go):
    assert_minimum_cost(compute_actions(name), (compute_costs(cost_to_go) * BELIEF).sum(1))


def test_planner_adds_expected_posterior_scatter():
    heading = HEADING * np.exp(1j * np.radians(TURN_DEG))[:, None, None]
    offset = (GOALS[:, None] - POSITION - ADVANCE_M[:, None, None] * heading) / heading
    wasted = ADVANCE_M[:, None, None] - (abs(GOALS[:, None] - POSITION) - abs(offset))
    weight = BELIEF * (abs(offset) > 0.35)
    press_probabilities = reference.compute_press_probabilities(np.angle(offset, deg=True), np.array(-1), slip=0.05)
    resultants, unreached_probability = (
        abs(((weight * offset / abs(offset))[..., None] * press_probabilities).sum(1)),
        weight.sum(1),
    )
    scatter = np.sqrt(unreached_probability * (unreached_probability - resultants.sum(-1)).clip(0) + 1e-4)
    cost = (
        ((compute_costs(get_optimal_cost) - 0.86 * wasted) * BELIEF).sum(1) + 2.8 * scatter - 0.45 * resultants[..., 1]
    )
    assert_minimum_cost(compute_actions("planner"), cost, allowed=True)


def test_map_drives_to_most_probable_goal():
    assert_minimum_cost(
        compute_actions("map"), compute_costs(estimate_manual_cost)[:, BELIEF.argmax(0), np.arange(BATCH_SIZE)]
    )


def test_ml_drives_to_maximum_likelihood_goal():
    task, _ = agents.make_task_and_agent("wheelchair", "ml+kld")
    likelihood = np.exp(task.estimator.user_model(OBSERVATION))
    cost = compute_costs(estimate_manual_cost)
    excess = cost[compute_actions("ml"), :, np.arange(BATCH_SIZE)].T - np.where(
        AGREES[PRESS].T[:, None], cost, np.inf
    ).min(0)
    assert ((excess < 2e-3) & (likelihood >= 0.998 * likelihood.max(0))).any(0).all()


def test_blend_interpolates_manual_and_map_by_belief_gap():
    second, first = np.sort(BELIEF, axis=0)[-2:]
    blend, manual, assisted = map(compute_actions, ("blend", "manual", "map"))
    for motion in TURN_DEG, ADVANCE_M:
        mixed = motion[manual] + (first - second) * (motion[assisted] - motion[manual])
        assert_array_equal(motion[blend], motion[abs(motion[:, None] - mixed).argmin(0)])
    assert (blend != manual).any()
    assert (blend != assisted).any()


def test_oracle_ignores_press():
    assert_minimum_cost(
        compute_actions("oracle"), compute_costs(get_optimal_cost)[:, INTENT, np.arange(BATCH_SIZE)], allowed=True
    )


def test_cost_table_matches_exhaustive_search():
    """A plan of five presses costs 5 or more, so a search of depth four is exact for any lower optimum."""
    starts = rng.uniform(0.4, 2, 24) * np.exp(1j * rng.uniform(0, np.pi, 24))
    searched_costs = []
    for start in starts:
        offset, path_cost, best = np.array([start]), np.zeros(1), np.inf
        for _ in range(4):
            next_offset = offset[:, None] * np.exp(-1j * np.radians(TURN_DEG)) - ADVANCE_M
            total = path_cost[:, None] + 1 + 4 * (ADVANCE_M - abs(offset[:, None]) + abs(next_offset))
            best = min(best, total[abs(next_offset) <= 0.35].min(initial=np.inf))
            offset, path_cost = next_offset[total + 1 < min(best, 5)], total[total + 1 < min(best, 5)]
        searched_costs.append(best)
    assert max(searched_costs) < 5
    # Interpolation smooths the discontinuities at which one more press is needed.
    error = abs(get_optimal_cost(abs(starts), np.angle(starts)) - searched_costs)
    assert np.median(error) < 0.01
    assert error.mean() < 0.06
