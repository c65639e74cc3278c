"""Expectation-maximisation on sequences that a known network drew."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from intentgym.estimators import DBN, MotionSamples
from intentgym.estimators.bayesian_network import smoothing
from tests.estimators.holonomic import reference as holonomic_reference

SHAPE = 200, 40
TRUE_TABLES = {
    "I": 0.7 * np.eye(4) + 0.2 * np.roll(np.eye(4), 1, 1) + 0.025,
    "DVy": np.array([[0, 0, 8, 1, 1], [1, 1, 8, 0, 0], [4, 1, 0, 1, 4], [0, 5, 0, 5, 0]]) / 10,
}
# Sharp tables below DVy let a few thousand samples pin it down.
SHOWN = np.broadcast_to(0.9 * np.eye(5)[:, None] + 0.02, (5, 5, 5))
START = DBN(arbitration="human").with_table("HFy", SHOWN).with_table("Vy", SHOWN)
START = START.with_table("DVy", 0.5 * TRUE_TABLES["DVy"] + 0.1)
TRUTH = START.with_table("I", TRUE_TABLES["I"]).with_table("DVy", TRUE_TABLES["DVy"])
DRAWN = holonomic_reference.sample_network(TRUTH.network, 0, *SHAPE)
MOTION = holonomic_reference.convert_levels_to_motion(DRAWN)


def labels(share):
    return np.where(np.random.default_rng(1).random(SHAPE) < share, DRAWN["I"], -1)


def count_levels(shape, *levels):
    counts = np.zeros(shape)
    np.add.at(counts, levels, 1)
    return counts


@pytest.mark.parametrize(("labelled", "tolerance"), [(1, 0.04), (0.2, 0.05), (0, 0.08)])
def test_learn_recovers_generating_tables(labelled, tolerance):
    learned = START.learn(MotionSamples(MOTION, intent=labels(labelled)), TRUE_TABLES, rounds=40)
    for node in START.network:
        if node.name in TRUE_TABLES:
            assert abs(node.table - TRUE_TABLES[node.name]).max() > 0.15
            assert_allclose(learned.network[node.name].table, TRUE_TABLES[node.name], atol=tolerance)
        else:
            assert_allclose(learned.network[node.name].table, node.table, rtol=0)


@pytest.mark.parametrize("labelled", [1, 0.2, 0])
def test_no_round_lowers_the_evidence(labelled):
    levels = {name: np.int32(DRAWN[name].T) for name in holonomic_reference.OBSERVED_NODE_EDGES}
    slices, trace = smoothing.TimeSlices(levels, np.ones(SHAPE[::-1], bool), np.int32(labels(labelled).T)), []
    smoothing.fit_tables(START.network, slices, list(START.network.tables), 10, 1e-3, trace.append)
    assert np.diff(trace).min() > -0.5
    assert trace[-1] > trace[0] + 500


def test_with_labels_one_round_counts_the_changes():
    present = np.broadcast_to(np.arange(SHAPE[1]) != 20, SHAPE)
    table = START.network["I"].table
    counts = count_levels((4, 4), DRAWN["I'"][:, np.r_[1:20, 22:40]], DRAWN["I"][:, np.r_[1:20, 22:40]])
    # Each run starts from an unseen uniform slice, whose posterior is a column of the table.
    counts += table / table.sum(0) * count_levels(4, DRAWN["I"][:, [0, 21]])
    counts += 7 * table
    learned = START.learn(MotionSamples(MOTION, present, DRAWN["I"]), "I", rounds=1, prior_samples=7)
    assert_allclose(learned.network["I"].table, counts / counts.sum(1, keepdims=True), rtol=1e-4)


def test_learn_fits_nodes_independent_of_intention():
    present = DRAWN["D"] != 1
    counts = (
        count_levels((5, 5, 5), *(DRAWN[name][present] for name in ("Vx", "D'", "D"))) + 5 * START.network["D"].table
    )
    learned = START.learn(MotionSamples(MOTION, present), ["D"], rounds=1)
    assert_allclose(learned.network["D"].table, counts / counts.sum(-1, keepdims=True), rtol=1e-3)


def test_rows_that_no_sample_reaches_stay_as_they_were():
    near = MotionSamples(MOTION._replace(previous_d=0.1), intent=np.minimum(DRAWN["I"], holonomic_reference.P))
    learned = START.learn(near, rounds=3).network
    assert_allclose(learned["DD"].table[:, 1:], START.network["DD"].table[:, 1:], atol=1e-12)
    assert_allclose(
        learned["DVy"].table[holonomic_reference.N], START.network["DVy"].table[holonomic_reference.N], atol=1e-12
    )
    assert abs(learned["DVy"].table - START.network["DVy"].table).max() > 0.1


def test_labels_and_evidence_that_zeros_rule_out_leave_valid_tables():
    exact = np.broadcast_to(np.eye(5)[:, None], (5, 5, 5))
    rigid = TRUTH.with_table("I", np.eye(4)).with_table("HFy", exact).with_table("Vy", exact).with_table("D", exact)
    learned = rigid.learn(MotionSamples(MOTION, intent=labels(0.2)), rigid.network.tables, rounds=2).network
    for node in rigid.network:
        assert ((learned[node.name].table == 0) == (node.table == 0)).all()
