"""The declared network against the paper, and its physics against Monte Carlo."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

from intentgym.estimators import DBN, Network
from intentgym.estimators.holonomic import dbn_tables
from tests.estimators.holonomic.reference import DISTANCE_EDGES, FORCE_EDGES, VELOCITY_EDGES, G, N, P, R

PAPERS_TABLE_I = """
    30 70 0 0 0    50 50 0 0 0    70 30 0 0 0    90 10 0 0 0    100 0 0 0 0
    0 20 80 0 0    20 80 0 0 0    50 50 0 0 0    70 30 0 0 0    90 10 0 0 0
    0 0 0 80 20    0 0 50 50 0    0 0 100 0 0    0 50 50 0 0    20 80 0 0 0
    0 0 0 10 90    0 0 0 30 70    0 0 0 50 50    0 0 0 80 20    0 0 80 20 0
    0 0 0 0 100    0 0 0 10 90    0 0 0 30 70    0 0 0 50 50    0 0 0 70 30
"""
PERCENT = np.array(PAPERS_TABLE_I.split(), int).reshape(5, 5, 5)
NETWORK = DBN().network
DRAWS = 40_000


def test_table_i_is_the_papers():
    assert_array_equal(dbn_tables.TABLE_I, PERCENT / 100)
    assert_allclose(dbn_tables.TABLE_I.sum(-1), 1)
    assert_array_equal(dbn_tables.TABLE_I, np.flip(dbn_tables.TABLE_I))
    assert np.count_nonzero(dbn_tables.TABLE_I == 0) == 78
    for name in "HFx", "HFy":
        assert_allclose(NETWORK[name].table, 0.95 * PERCENT / 100 + 0.01)


def test_arcs_match_figure_9():
    assert {node.name: " ".join(node.parents) for node in NETWORK} == {
        **{"I": "I'", "DD": "I D'", "DVx": "I DD", "DVy": "I", "HFx": "DVx Vx'", "HFy": "DVy Vy'", "MFx": ""},
        **{"MFy": "", "TFx": "HFx MFx", "TFy": "HFy MFy", "Vx": "TFx Vx'", "Vy": "TFy Vy'", "D": "Vx D'"},
    }


def test_human_force_is_unobserved():
    assert set(NETWORK.observed) == {"MFx", "MFy", "Vx", "Vy", "D"}
    with pytest.raises(ValueError, match="doesn't observe HFx"):
        DBN(network=Network(node._replace(observed=node.observed or node.name == "HFx") for node in NETWORK))


def test_emission_model_has_two_small_tables():
    sizes = {frozenset(factor.observed_nodes): factor.table.size for factor in DBN().emission.factors}
    assert sizes == {frozenset(["D'", "Vx'", "MFx", "Vx"]): 2500, frozenset(["Vy'", "MFy", "Vy"]): 500}


def test_desired_state_matches_equation_4_and_documented_rows():
    distance, toward, across = (NETWORK[name].table for name in ("DD", "DVx", "DVy"))
    assert toward[G, 2, 3] == 0.7
    zero, unrelated, one_hot = [0, 0.05, 0.9, 0.05, 0], [0.14, 0.14, 0.44, 0.14, 0.14], np.eye(5)
    assert_allclose(across[[G, R, P, N]], [zero, zero, [0.125, 0.35, 0.05, 0.35, 0.125], unrelated])
    for level in range(5):
        away = [0.4, 0.55, 0.05, 0, 0] if level == 4 else [0.2, 0.7, 0.1, 0, 0]
        assert_allclose(toward[:, level], [[0, 0, 0.1, 0.7, 0.2], away, zero, unrelated])
        further = (one_hot[min(level + 1, 4)] + one_hot[4]) / 2
        assert_allclose(distance[:, level], [one_hot[0], further, one_hot[level], [0.2] * 5])


def estimate_table(function, first, second, result, sd=0.0):
    """The level of `function` plus noise, with its two inputs uniform in each pair of levels."""
    rng = np.random.default_rng(0)
    x, y = (rng.uniform(edges[:-1, None], edges[1:, None], (len(edges) - 1, DRAWS)) for edges in (first, second))
    levels = np.digitize(function(x[:, None], y) + rng.normal(0, sd, DRAWS), result[1:-1])
    return np.stack([(levels == level).mean(-1) for level in range(len(result) - 1)], -1)


@pytest.mark.parametrize(("interval_s", "levels"), [(0.5, 5), (0.1, 5), (2.0, 7)])
def test_physics_tables_match_monte_carlo(interval_s, levels):
    network, a = DBN(interval_s, levels=levels).network, np.exp(-interval_s / 2)
    velocity, force, distance = (
        (VELOCITY_EDGES, FORCE_EDGES, DISTANCE_EDGES) if levels == 5 else dbn_tables.compute_level_edges(levels)
    )
    moved = estimate_table(lambda f, v: a * v + (1 - a) * f / 15, force, velocity, velocity, 0.02)
    neared = estimate_table(lambda v, d: d - interval_s * v, velocity, distance, distance, 0.05)
    for name, expected in ("Vx", moved), ("Vy", moved), ("D", neared):
        assert_allclose(network[name].table, expected, atol=0.012)
        assert network[name].table.min() == pytest.approx(0.001 / levels, rel=1e-3)
    for name in "TFx", "TFy":
        assert_allclose(network[name].table, estimate_table(lambda h, m: (h + m) / 2, force, force, force), atol=0.012)
    stay = np.exp(-interval_s / 8)
    assert_allclose(network["I"].table, stay * np.eye(4) + (1 - stay) / 3 * (1 - np.eye(4)))


@pytest.mark.parametrize(
    ("arbitration", "total"),
    [("human", lambda h, m: h), ("machine", lambda h, m: m), ("subsumption", lambda h, m: h if m == 2 else m)],
)
def test_total_force_follows_arbitration(arbitration, total):
    expected = np.eye(5)[[[total(h, m) for m in range(5)] for h in range(5)]]
    assert_array_equal(DBN(arbitration=arbitration).network["TFx"].table, expected)


def test_other_numbers_of_levels_take_the_continuous_user():
    network, (velocity, force, _) = DBN(levels=15).network, dbn_tables.compute_level_edges(15)
    assert_allclose(velocity[::3], VELOCITY_EDGES)
    pushed = estimate_table(lambda desired, v: 20 * desired + 35 * (desired - v), velocity, velocity, force, 8)
    assert_allclose(network["HFx"].table, 0.95 * pushed + 0.05 / 15, atol=0.012)
    go = np.diff(norm.cdf([-np.inf, *velocity[1:-1], np.inf], 0.5, 0.2))
    assert_allclose(network["DVx"].table[[G, R], 3], [go, go[::-1]], atol=1e-9)
    assert_allclose(network["DVy"].table[P], (go + go[::-1]) / 2, atol=1e-9)


@pytest.mark.parametrize("levels", [3, 9, 31])
@pytest.mark.parametrize("interval_s", [0.1, 10])
def test_extreme_settings_keep_the_tables_mirror_symmetric(interval_s, levels):
    network = dbn_tables.build_network(interval_s, levels, "average")
    for name in "HFx", "TFx", "Vx":
        assert_allclose(network[name].table, np.flip(network[name].table), atol=1e-7)
