"""The fast form of the DBN against pyAgrum's junction tree on the unrolled network."""

import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from intentgym.estimators import DBN, Floor, KLTest, Live, Motion, MotionSamples
from intentgym.estimators.holonomic import dbn_tables, robot_model
from performance import pyagrum_reference
from tests.estimators import reference
from tests.estimators.holonomic import reference as holonomic_reference

SEQUENCES, STEPS = 2, 7
STILL = Motion(3.0, 0.0, 0.0, 0.0, 0.0, 3.0, 0.0, 0.0)


def randomize_tables(dbn, **parents):
    """With a random table for every node, and other parents for some."""
    rng = np.random.default_rng(0)
    for node in dbn.network:
        given = parents.get(node.name, node.parents)
        dbn = dbn.with_table(
            node.name,
            holonomic_reference.sample_table(rng, *map(dbn.network.get_level_count, (*given, node.name))),
            given,
        )
    return dbn


STEERED = {"I": ("D'", "I'", "Vx'", "MFx")}
CASES = {
    "the paper's": DBN,
    "subsumption": lambda: DBN(arbitration="subsumption"),
    "human alone": lambda: DBN(arbitration="human"),
    "machine alone": lambda: DBN(arbitration="machine"),
    "random tables": lambda: randomize_tables(DBN()),
    "window 1": lambda: DBN(window=1),
    "7 levels, window 2": lambda: DBN(0.2, window=2, levels=7),
    "steered": lambda: randomize_tables(DBN(), **STEERED),
    "x and y joined, no window": lambda: randomize_tables(DBN(window=None), DVy=("DD", "I")),
}


def list_slices(levels, sequence):
    return [{name: int(values[sequence, t]) for name, values in levels.items()} for t in range(STEPS)]


def compute_junction_tree_beliefs(dbn, levels):
    """The filtered and the smoothed beliefs, each `[sequence, step, 4]`."""
    window, beliefs = dbn.window or 2 * STEPS, np.zeros((2, SEQUENCES, STEPS, 4))
    engine = pyagrum_reference.Engine(dbn.network, min(window, STEPS), "LazyPropagation")
    for sequence, t in np.ndindex(SEQUENCES, STEPS):
        slices, start = list_slices(levels, sequence), max(t - (window - 1) // 2, 0)
        beliefs[0, sequence, t] = engine.compute_posterior(slices[max(t + 1 - window, 0) : t + 1])
        beliefs[1, sequence, t] = engine.compute_posterior(slices[start : t + window // 2 + 1], t - start)
    return beliefs


@functools.cache
def solve_case(case):
    dbn = CASES[case]()
    levels = holonomic_reference.sample_levels(1, SEQUENCES, STEPS, count=dbn.levels)
    if dbn.levels == 5:  # one sequence is plausible, and the other is noise
        drawn = holonomic_reference.sample_network(dbn.network, 1, 1, STEPS)
        levels = {name: np.concatenate([drawn[name], values[1:]]) for name, values in levels.items()}
    fields = (
        holonomic_reference.convert_levels_to_motion(levels, dbn.levels)[:8],
        robot_model.get_human_shares(dbn.arbitration)[0],
        dbn.interval_s,
    )
    motion = Motion(*np.broadcast_arrays(*map(np.float32, (*fields[0], *fields[1:]))))
    return dbn, motion, *compute_junction_tree_beliefs(dbn, levels)


def at(motion, *index):
    return Motion(*(field[index] for field in motion))


@pytest.mark.parametrize("case", CASES)
def test_filtering_and_smoothing_equal_the_junction_tree(case):
    dbn, motion, filtered, smoothed = solve_case(case)
    assert_allclose(dbn.filter(motion), filtered, rtol=0, atol=1e-5)
    assert_allclose(dbn.smooth(motion), smoothed, rtol=0, atol=1e-5)


@pytest.mark.parametrize("case", ["the paper's", "steered"])
def test_live_matches_junction_tree_and_resets(case):
    dbn, motion, filtered, _ = solve_case(case)
    live = Live(dbn, STILL)
    for sequence in range(SEQUENCES):
        estimates = [live.update(at(motion, sequence, t)) for t in range(STEPS)]
        assert_allclose([estimate.belief for estimate in estimates], filtered[sequence], rtol=0, atol=1e-5)
        live.reset()
    for signal in STILL._replace(vx=np.nan), STILL[:8]:
        with pytest.raises(ValueError, match="must be 10 finite numbers"):
            live.update(signal)


def test_update_matches_junction_tree_eager_batched_and_vmapped():
    dbn, motion, filtered, _ = solve_case("steered")
    ways = (
        (dbn.update, dbn.init(), 0),
        (jax.jit(dbn.update), dbn.init((SEQUENCES,)), slice(None)),
        (jax.jit(jax.vmap(dbn.update, -1, -1)), dbn.init((SEQUENCES,)), slice(None)),
    )
    for update, state, which in ways:
        for t in range(STEPS):
            state, estimate = update(state, at(motion, which, t))
            assert_allclose(estimate.belief.T, filtered[which, t], rtol=0, atol=1e-5)


def test_reused_pyagrum_engine_matches_lazy_propagation():
    network, slices = DBN().network, list_slices(holonomic_reference.sample_levels(2, 1, STEPS), 0)
    timed = pyagrum_reference.Engine(network, 5)
    for start, end, target in (0, 5, -1), (1, 6, -1), (2, 7, 1), (3, 5, -1):
        new_instance = pyagrum_reference.Engine(network, end - start, "LazyPropagation")
        assert_allclose(
            *(engine.compute_posterior(slices[start:end], target) for engine in (timed, new_instance)), atol=1e-12
        )
    assert pyagrum_reference.unroll_network(network, 2).size() == 1 + 2 * (13 + 3)


def test_absent_sample_splits_sequence():
    dbn, motion, _, _ = solve_case("x and y joined, no window")
    levels, present = jax.device_get(dbn.discretize_motion(motion)), np.arange(STEPS) != 3
    engine, slices = pyagrum_reference.Engine(dbn.network, 3), list_slices(levels, 0)
    for method, part in (dbn.filter, lambda t: t + 1), (dbn.smooth, lambda t: 3):
        first, second = ([engine.compute_posterior(slices[s : s + part(t)], t) for t in range(3)] for s in (0, 4))
        assert_allclose(method(MotionSamples(motion, present))[0], [*first, [0.25] * 4, *second], atol=1e-5)


def test_smoothing_recovers_intention_below_float32_range():
    dbn = DBN(window=None).with_table("I", np.eye(4))
    toward, away = (
        dict.fromkeys(holonomic_reference.OBSERVED_NODE_EDGES, 2) | {"Vx'": level, "Vx": level} for level in (4, 0)
    )
    slices = 200 * [toward] + 201 * [away]
    logs = np.log([pyagrum_reference.Engine(dbn.network, 1).compute_posterior([levels]) for levels in (toward, away)])
    assert 200 * (logs[0, holonomic_reference.G] - logs[0, holonomic_reference.R]) > 110
    motion = holonomic_reference.convert_levels_to_motion(
        {name: np.array([levels[name] for levels in slices]) for name in toward}
    )
    assert_allclose(dbn.smooth(motion), np.tile(softmax([200, 201] @ logs), (401, 1)), atol=1e-3)


def test_floor_and_kl_test_use_network_likelihoods():
    dbn = DBN(window=None, floor=Floor(), detector=KLTest()).with_table("I", np.eye(4))
    levels, engine = holonomic_reference.sample_levels(3, SEQUENCES, STEPS), pyagrum_reference.Engine(dbn.network, 1)
    logs = np.log([engine.compute_posterior([each]) for each in list_slices(levels, 0)])
    assert_allclose(
        dbn.filter(holonomic_reference.convert_levels_to_motion(levels))[0],
        reference.run_filter("kld", logs).belief,
        atol=1e-5,
    )


def test_impossible_evidence_is_flagged_and_ignored():
    # The velocity shows the total force exactly, and every user wants to go fast, which needs no backward force.
    dbn = (
        DBN(arbitration="human").with_table("HFx", dbn_tables.TABLE_I).with_table("DVx", np.eye(5)[np.full((4, 5), 4)])
    )
    dbn = dbn.with_table("Vx", np.broadcast_to(np.eye(5)[:, None], (5, 5, 5)))
    live = Live(dbn, STILL)
    before, after = (live.update(STILL._replace(vx=vx, vy=0.4)) for vx in (1.0, -1.0))
    assert (before.impossible, after.impossible) == (False, True)
    assert_allclose(after.belief, before.belief @ dbn.network["I"].table, atol=1e-6)

    motion = STILL._replace(vx=np.tile(np.resize([1, -1], STEPS), (SEQUENCES, 1)), vy=0.4)
    for beliefs in dbn.filter(motion), dbn.smooth(motion):
        assert_allclose(beliefs.sum(-1), 1, atol=1e-6)
        assert_array_equal(beliefs.argmax(-1), holonomic_reference.P)


@pytest.mark.parametrize(
    ("field", "node"), list(zip(Motion._fields, holonomic_reference.OBSERVED_NODE_EDGES, strict=False))
)
def test_discretize_motion_uses_edges_and_clips_outliers(field, node):
    edges = holonomic_reference.OBSERVED_NODE_EDGES[node]
    values = np.concatenate([edges - 1e-3, edges + 1e-3, [-1e30, 1e30]])
    levels = DBN().discretize_motion(STILL._replace(**{field: values}))
    assert levels[node].tolist() == [0, 0, 1, 2, 3, 4, 0, 1, 2, 3, 4, 4, 0, 4]
