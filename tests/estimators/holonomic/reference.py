"""Slow float64 versions of the holonomic estimators, and their inputs. They share no code with the package."""

import numpy as np
from scipy.stats import norm

from intentgym.estimators import Motion

G, R, P, N = range(4)
VELOCITY_EDGES, FORCE_EDGES = np.array([-1.2, -0.6, -0.25, 0.25, 0.6, 1.2]), np.array([-30.0, -18, -6, 6, 18, 30])
DISTANCE_EDGES = np.array([0, 0.5, 1, 2, 4, 8])
OBSERVED_NODE_EDGES = {
    **{"D'": DISTANCE_EDGES, "Vx'": VELOCITY_EDGES, "Vy'": VELOCITY_EDGES, "MFx": FORCE_EDGES, "MFy": FORCE_EDGES},
    **{"D": DISTANCE_EDGES, "Vx": VELOCITY_EDGES, "Vy": VELOCITY_EDGES},
}
"""In the order of a `Motion`'s fields."""


def sample_levels(seed, *shape, count=5):
    rng = np.random.default_rng(seed)
    return {name: rng.integers(count, size=shape) for name in OBSERVED_NODE_EDGES}


def convert_levels_to_motion(levels, count=5):
    """The middle of each level. With more or fewer levels than five, they share the five's span in proportion."""
    fields = [
        np.interp((levels[name] + 0.5) * 5 / count, range(6), edges) for name, edges in OBSERVED_NODE_EDGES.items()
    ]
    return Motion(*(np.float32(field) for field in fields))


def sample_table(rng, *shape):
    return rng.dirichlet(np.full(shape[-1], 0.5), shape[:-1])


def sample_network(network, seed, sequences, steps):
    """Ancestral sampling: the level of each node, `[sequences, steps]`. Primed roots are drawn evenly."""
    rng, slices = np.random.default_rng(seed), []
    intention = rng.integers(4, size=sequences)
    for _ in range(steps):
        levels = {"I'": intention} | {name: rng.integers(5, size=sequences) for name in ("D'", "Vx'", "Vy'")}
        for node in network:
            rows = node.table[tuple(levels[parent] for parent in node.parents)]
            levels[node.name] = (rng.random((sequences, 1)) > rows.cumsum(-1)[..., :-1]).sum(-1)
        intention = levels["I"]
        slices.append(levels)
    return {name: np.stack([levels[name] for levels in slices], -1) for name in slices[0]}


def extract_motion(episode, target, start, end, arbitration):
    """The sample between two rows of an episode whose vectors are complex numbers."""
    sticks = episode["machine_stick"][start + 1 : end + 1]
    idle = sticks == 0
    shares = {"average": 0.5, "human": 1, "machine": 0, "subsumption": idle}[arbitration] * np.ones(len(sticks))
    weights = np.exp(-0.05 * np.arange(len(sticks))[::-1])
    machine = np.average(30 * sticks, weights=weights * (1 - shares)) if (shares < 1).any() else 0j
    vectors = episode["velocity"][start], machine, episode["velocity"][end]
    before, machine, now = np.array(vectors) * episode["direction"][end, target].conjugate()
    return Motion(
        *(episode["distance"][start, target], before.real, before.imag, machine.real, machine.imag),
        *(episode["distance"][end, target], now.real, now.imag, np.average(shares, weights=weights), len(sticks) / 10),
    )


def compute_continuous_likelihoods(motion, velocity_noise=0.01):
    """The continuous form under averaging, `[4, ...]`."""
    a = np.exp(-motion.interval_s / 2)
    before, now = np.array([motion.previous_vx, motion.previous_vy]), np.array([motion.vx, motion.vy])
    human = 30 * (now - a * before) / (1 - a) - np.array([motion.mfx, motion.mfy])
    x, y = (human + 35 * before) / 55
    extra = (64 + (30 * velocity_noise / (1 - a)) ** 2 * (1 + a**2)) / 55**2

    def normal(mean_x, mean_y, sd_x, sd_y):
        return norm.pdf(x, mean_x, np.sqrt(sd_x**2 + extra)) * norm.pdf(y, mean_y, np.sqrt(sd_y**2 + extra))

    parallel = (normal(0, 0.5, 0.1, 0.2) + normal(0, -0.5, 0.1, 0.2)) / 2
    nothing = (normal(0, 0, 0.05, 0.05) + normal(0, 0, 0.5, 0.5)) / 2
    return np.array([normal(0.5, 0, 0.2, 0.1), normal(-0.5, 0, 0.2, 0.1), parallel, nothing]) + 0.01
