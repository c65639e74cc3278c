"""Simulated people, and an independent float64 reference for the steering model."""

import numpy as np
import pandas as pd

GOAL_POSITIONS = np.exp(2j * np.pi * np.arange(9) / 9)
GOALS = pd.DataFrame({"id": list("abcdefghi"), "x": GOAL_POSITIONS.real, "y": GOAL_POSITIONS.imag})


def simulate_reaches(seed=0, legs=6, hz=20, noise=0.002, dwell_s=0.0):
    """Curved two-second reaches, in a random order. The goal changes after `dwell_s` at the last one."""
    rng = np.random.default_rng(seed)
    visits, bends = np.cumsum(rng.integers(1, 9, legs + 1)) % 9, rng.normal(0, 0.15, legs)
    t = np.arange(0, legs * (2 + dwell_s) - 1e-9, 1 / hz)
    leg, into = (t // (2 + dwell_s)).astype(int), t % (2 + dwell_s)
    done = (1 - np.cos(np.pi * np.clip((into - 0.3) / 1.7, 0, 1))) / 2
    start, end = GOAL_POSITIONS[visits[leg]], GOAL_POSITIONS[visits[leg + 1]]
    path = start + (end - start) * done * (1 + 1j * bends[leg] * (1 - done))
    x, y = (axis + rng.normal(0, noise, len(t)) for axis in (path.real, path.imag))
    return pd.DataFrame({"t": t, "x": x, "y": y, "goal": GOALS["id"].to_numpy()[visits[leg + 1]]})


def get_belief_array(result):
    return result.frame().filter(regex="^p_").to_numpy()


def compute_reference_beliefs(log, m):
    """The filtered and the smoothed beliefs, by forward-backward with whole matrices. The model has one reach."""
    apart = abs(GOAL_POSITIONS[:, None] - GOAL_POSITIONS)[~np.eye(9, dtype=bool)]
    span, spacing = np.median(apart), apart.min()
    goals, points = GOAL_POSITIONS / span, (log["x"] + 1j * log["y"]).to_numpy() / span
    same, others, none = np.eye(9), (1 - np.eye(9)) / 8, np.zeros((9, 9))

    def near(distance):
        return 1 / (1 + (distance * span / spacing / m.reach[0]) ** (1 / float(m.reach_blur)))

    anchor, last, last_step, jitter, matrices = points[0], 0, 0j, 0.0, []
    t, count, speed, has_departed = log["t"].to_numpy(), 1, 0.0, False
    for i in range(1, len(t)):
        dt, step, max_reversal = t[i] - t[last], points[i] - points[last], 4 * (max(jitter, 0) + 0.016**2)
        if last == i - 1 and abs(step) > 0.032 + 9 * np.sqrt(max(jitter, 0) / 2) + 3 * speed * dt + 10 * dt**2:
            matrices.append(np.eye(27))
            continue
        last, count, speed, dt = i, min(count + 1, 200), abs(step) / dt, min(dt, 2)
        jitter += (np.clip(-(step * np.conj(last_step)).real, -max_reversal, max_reversal) - jitter) / count
        dead_band, offset, last_step = 0.004 + 3 * np.sqrt(max(jitter, 0) / 2), points[i] - anchor, step
        move = offset * max(0, 1 - dead_band / abs(offset))
        s, before = abs(move), abs(goals - anchor)
        wasted = s - (before - abs(goals - anchor - move))
        nearest = abs(goals - anchor - move * np.clip(((goals - anchor) / move).real, 0, 1)) if s else before
        anchor += move
        has_departed |= abs(anchor - points[0]) > 0.05
        inside_s, stay = np.maximum(2 * near(nearest) - 1, 0) * dt, m.stay + (1 - m.stay) * m.again / 9
        start = 1 - np.exp(-m.start_per_s * dt - m.start_per_span * s)
        change = 1 - np.exp(-m.change_per_s * min(dt, s / 0.01) - m.change_per_span * s)
        stray, rested = 1 - np.exp(-m.stray_per_span * s), m.rest_per_s * inside_s * has_departed
        lasts = (1 - near(nearest) * (1 - stay)) / (1 - near(before) * (1 - stay))
        lasts = np.diag(lasts * np.exp(-m.dwell_per_s * inside_s - near(nearest) * m.leave_per_span * s))
        kept, ends = (1 - change) * same, others @ (same - lasts)
        changing = [[(1 - start) * same, none, none], [start * same, kept + change * others, change * others]]
        straying = np.kron([[1, 0, 0], [0, 1 - stray, 0], [0, stray, 1]], same)
        lost = np.r_[np.full(9, m.undecided * s), m.direct * wasted - rested, m.roundabout * wasted - rested]
        evidence = np.diag(np.exp(-lost))
        ending = np.block([[same, ends, ends], [none, lasts, none], [none, none, lasts]])
        matrices.append(ending @ evidence @ straying @ np.block([*changing, [none, none, kept]]))
    forward, backward = [np.r_[np.ones(9), np.zeros(18)]], [np.ones(27)]
    for early, late in zip(matrices, matrices[::-1], strict=True):
        forward.append(early @ forward[-1] / forward[-1].sum())
        backward.append(backward[-1] @ late / backward[-1].sum())
    joint = (np.reshape(x, (-1, 3, 9)).sum(1) for x in (forward, np.multiply(forward, backward[::-1])))
    return [x / x.sum(1, keepdims=True) for x in joint]


def simulate_commands(rate_hz=20, speed=0.25, duration_s=6, change_s=3):
    """Return a log of unit commands, toward goal a and from `change_s` toward goal e. The robot follows at `speed`."""
    t = np.arange(round(duration_s * rate_hz)) / rate_hz
    turn_point = speed * change_s * GOAL_POSITIONS[0]
    directions = np.where(
        t < change_s, GOAL_POSITIONS[0], (GOAL_POSITIONS[4] - turn_point) / abs(GOAL_POSITIONS[4] - turn_point)
    )
    path = np.cumsum(directions) * speed / rate_hz
    columns = {"t": t, "x": path.real, "y": path.imag, "ux": directions.real, "uy": directions.imag}
    return pd.DataFrame(columns | {"goal": np.where(t < change_s, "a", "e")})


def scale_commands(log, factor):
    """Multiply the commands, as complex numbers, by `factor`: one value, or one for each row."""
    commands = (log["ux"] + 1j * log["uy"]).to_numpy() * factor
    return log.assign(ux=commands.real, uy=commands.imag)
