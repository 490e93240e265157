"""The volume of a norm ball or a budget set of unit size, and uniform points in it."""

from math import ceil, comb, lgamma, log

import numpy as np

from lropt_dsl.arrays import Array
from lropt_dsl.sets.ball import Ball
from lropt_dsl.sets.budget import Budget
from lropt_dsl.sets.norm_ball import NormBall

BLOCK = 2_000_000  # The most numbers to draw at once.


def unit_log_volume(ball: Ball, dimension: int) -> float:
    """The log of the volume of the ball's unit body."""
    if isinstance(ball, Budget):
        return dimension * np.log(2) + _log_irwin_hall(dimension, ball.gamma)
    assert isinstance(ball, NormBall)
    return dimension * (np.log(2) + lgamma(1 + 1 / ball.p)) - lgamma(1 + dimension / ball.p)


def unit_sample(ball: Ball, dimension: int, count: int, rng: np.random.Generator) -> Array:
    """Uniform points in the ball's unit body."""
    shape = (count, dimension)
    if isinstance(ball, Budget) and ball.gamma < dimension:
        return _below(ball.gamma, dimension, count, rng) * rng.choice([-1.0, 1.0], shape)
    if not isinstance(ball, NormBall) or ball.p == np.inf:
        return rng.uniform(-1, 1, shape)
    # With density exp(-|g|^p) and e exponential, g / (sum |g|^p + e)^(1/p) is uniform.
    p = ball.p
    if p == 2:
        g = rng.normal(0, 0.5**0.5, shape)
    else:
        g = rng.uniform(-1, 1, shape) * rng.gamma(1 + 1 / p, size=shape) ** (1 / p)
    return g / ((abs(g) ** p).sum(axis=1) + rng.exponential(size=count))[:, None] ** (1 / p)


def _log_irwin_hall(count: int, total: float) -> float:
    """log P(a sum of `count` standard uniforms is at most `total`).

    The recurrence `n F_n(x) = x F_(n-1)(x) + (n - x) F_(n-1)(x - 1)` has no negative terms, where
    the textbook's alternating sum loses every digit unless its terms fall from the start.
    """
    if total >= count:
        return 0.0
    if total <= 1 or count * (1 - 1 / total) ** count < 0.5:
        first = range(min(ceil(total), 20))
        terms = [(-1) ** k * comb(count, k) * (1 - k / total) ** count for k in first]
        return count * log(total) - lgamma(count + 1) + log(sum(terms))
    x = np.arange(np.ceil(total)) + (total % 1 or 1.0)
    log_x, logs = np.log(x), np.zeros(len(x))
    for n in range(1, count + 1):
        live = x.searchsorted(n)  # Past these, F_n is 1.
        lower = np.r_[-np.inf, logs[:live]][:live] + np.log(n - x[:live])
        logs[:live] = np.logaddexp(log_x[:live] + logs[:live], lower) - np.log(n)
    return float(logs[-1])


def _below(total: float, dimension: int, count: int, rng: np.random.Generator) -> Array:
    """Uniform points of the unit cube whose sum is at most `total`.

    Entries are proposed with density exp(-rate z), tilted so that their sum is near `total`, and
    accepted with the probability that undoes the tilt.
    """
    from scipy.optimize import brentq

    def excess(rate: float) -> float:
        return 1 / rate + np.exp(-rate) / np.expm1(-rate) - total / dimension

    rate = brentq(excess, 1e-3, 2 * dimension / total) if excess(1e-3) > 0 else 1e-9
    batch, kept = max(1, min(4 * count + 100, BLOCK // dimension)), [np.zeros((0, dimension))]
    while sum(map(len, kept)) < count:
        z = -np.log1p(rng.random((batch, dimension)) * np.expm1(-rate)) / rate
        room = total - z.sum(axis=1)
        kept.append(z[(room >= 0) & (rate * room <= rng.exponential(size=batch))])
    return np.vstack(kept)[:count]
