"""Reference implementations in float64, written from Demeester and Hüntemann's text.

They share no code with the package.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logsumexp, softmax


def run_algorithm_1(probabilities, alpha):
    """Return the floor by subtraction of normalized input, and the number of passes that changed a value."""
    p, n = [float(x) for x in probabilities], len(probabilities)
    has_min, m, passes = [False] * n, 0, 0
    while True:
        sum_p = 0.0
        for i in range(n):
            if p[i] < alpha:
                sum_p += alpha - p[i]
                p[i], has_min[i], m = alpha, True, m + 1
        if sum_p == 0:
            return np.array(p), passes
        passes += 1
        for i in range(n):
            if not has_min[i]:
                p[i] -= sum_p / (n - m)


def run_algorithm_2(values, alpha):
    """Return the floor by multiplication, with line 16 inside the `if`, and the number of passes."""
    v, n = [float(x) for x in values], len(values)
    p, has_min, sum_v, m, passes = [0.0] * n, [False] * n, sum(v), 0, 0
    while True:
        m_new = 0
        for i in range(n):
            if not has_min[i]:
                p[i] = (1 - m * alpha) * v[i] / sum_v
                if p[i] <= alpha:
                    sum_v -= v[i]
                    p[i], has_min[i], m, m_new = alpha, True, m + 1, m_new + 1
        if m_new == 0:
            break
        passes += 1
    for i in range(n):
        if not has_min[i]:
            p[i] = (1 - m * alpha) * v[i] / sum_v
    return np.array(p), passes


FLOOR_ALGORITHMS = {"subtract": run_algorithm_1, "multiply": run_algorithm_2}


def apply_floor(values, alpha, method="multiply"):
    values = np.asarray(values, np.float64)
    return FLOOR_ALGORITHMS[method](values / values.sum(), alpha)[0]


def compute_symmetric_kld(p, q):
    """Return the distance of equations 6 and 7, in bits."""
    return np.sum(p * np.log2(p / q)) + np.sum(q * np.log2(q / p))


def compute_threshold_bounds(n, alpha):
    """Return the lower bound, the minimum distance over all partitions, and the upper bound."""
    one_hot = np.eye(n)
    first, second = apply_floor(one_hot[0], alpha), apply_floor(one_hot[1], alpha)
    splits = [np.arange(n) < h for h in range(1, n)]
    minimum = min(compute_symmetric_kld(apply_floor(split, alpha), apply_floor(~split, alpha)) for split in splits)
    return compute_symmetric_kld(np.full(n, 1 / n), first), minimum, compute_symmetric_kld(first, second)


def compute_kld_threshold(n, alpha):
    """Return the paper's threshold, or the midpoint of its bounds if it is not strictly between them."""
    if n == 1:
        return np.inf
    lower, minimum, upper = compute_threshold_bounds(n, alpha)
    return minimum if lower < minimum < upper - 1e-9 else (lower + upper) / 2


class FilterTrace(NamedTuple):
    belief: np.ndarray
    score: np.ndarray
    changed: np.ndarray


def run_filter(name, log_likelihoods, active=None, *, alpha=None, method="multiply", hazard=0.02, threshold=None):
    """Run the filter `name` over one sequence `[T, n]`. Each step uses only the active intentions."""
    log_likelihoods = np.asarray(log_likelihoods, np.float64)
    steps, n = log_likelihoods.shape
    masks = np.broadcast_to(True if active is None else active, (steps, n))
    trace = FilterTrace(np.zeros((steps, n)), np.zeros(steps), np.zeros(steps, bool))
    belief, previous_mask, thresholds = np.zeros(n), np.zeros(n, bool), {}
    for t, mask in enumerate(masks):
        count, is_retained = int(mask.sum()), previous_mask[mask]
        prior, likelihood = np.full(count, 1 / count), softmax(log_likelihoods[t, mask])
        if is_retained.any():
            prior[is_retained] = belief[mask & previous_mask] / belief[mask & previous_mask].sum() * is_retained.mean()
        floor_alpha = 0.01 / count if alpha is None else alpha
        if name == "switching":
            hazards = np.broadcast_to(hazard, n)[mask]
            inflow = hazards @ prior / count
            prior = (1 - hazards) * prior + inflow
            trace.score[t] = inflow / (prior @ likelihood)
            trace.changed[t] = trace.score[t] > (0.5 if threshold is None else threshold)
        if name == "kld":
            if count not in thresholds:
                thresholds[count] = compute_kld_threshold(count, floor_alpha) if threshold is None else threshold
            trace.score[t] = compute_symmetric_kld(
                apply_floor(prior, floor_alpha, method), apply_floor(likelihood, floor_alpha, method)
            )
            trace.changed[t] = trace.score[t] > thresholds[count]
            if trace.changed[t]:
                prior = np.full(count, 1 / count)
        posterior = prior * likelihood / (prior @ likelihood)
        trace.belief[t, mask] = apply_floor(posterior, floor_alpha, method) if name in ("floor", "kld") else posterior
        belief, previous_mask = trace.belief[t], mask
    return trace


def run_forward_algorithm(log_likelihoods, matrices):
    """Run equations 1 and 2 in log space, with a transition matrix for each step."""
    steps, n = np.shape(log_likelihoods)
    with np.errstate(divide="ignore"):
        log_matrices = np.log(np.broadcast_to(matrices, (steps, n, n)))
    log_belief, beliefs = np.zeros(n), []
    for log_likelihood, log_matrix in zip(log_likelihoods, log_matrices, strict=True):
        log_belief = logsumexp(log_belief[:, None] + log_matrix, axis=0) + log_likelihood
        beliefs.append(softmax(log_belief))
    return np.array(beliefs)


def compute_button_probabilities(bearing_deg, cone_deg=12.0, slip=0.003):
    """Return left, forward and right on the first axis, for a forward cone and a rear sector with 3° logistic edges."""
    left, right = expit((bearing_deg - cone_deg) / 3), expit((-bearing_deg - cone_deg) / 3)
    # The probability of the opposite turn rises across 170° and 190°, so it is 0.5 at 180°.
    opposite_turn = (expit((abs(bearing_deg) - 170) / 3) + expit((abs(bearing_deg) - 190) / 3)) / 2
    to_right = np.where(bearing_deg > 0, left, -right) * opposite_turn
    return (1 - slip) * np.stack([left - to_right, 1 - left - right, right + to_right]) + slip / 3


def sample_switching_log_likelihoods(seed, *shape):
    """Return noisy float32 log-likelihoods `[..., T, n]` for an intention that changes every 8 signals."""
    *batch, steps, n = shape
    rng = np.random.default_rng(seed)
    intention = (rng.integers(n, size=(*batch, 1)) + np.arange(steps) // 8) % n
    sharpness = rng.uniform(0, 14, (*batch, steps, 1))
    return (rng.normal(size=shape) - sharpness * (np.arange(n) != intention[..., None])).astype(np.float32)


def assert_estimates_close(actual, expected, rtol=2e-3):
    """Compare small probabilities with a relative tolerance too, because they determine a filter's recovery time."""
    np.testing.assert_allclose(actual.belief, expected.belief, rtol=rtol, atol=1e-30)
    np.testing.assert_allclose(actual.score, expected.score, rtol=rtol, atol=1e-5)
    np.testing.assert_array_equal(actual.changed, expected.changed)
