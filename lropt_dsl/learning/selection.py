"""Whether a learned shape beats the standard one, on rows that trained neither."""

import numpy as np

from lropt_dsl.arrays import Array
from lropt_dsl.learning.sizing import Curve

RESAMPLES = 100


def costs_at_equal_violation(curve: Curve, eta: float, rungs: int, weights: Array) -> Array:
    """The least cost at violations from `eta / 2` to `2 eta`, averaged, for each row weighting."""
    if curve(high := curve.size_for_violation(eta / 4, 0.1)).violation > eta:
        return np.full(len(weights), np.inf)
    for size in np.geomspace(curve.size_for_violation(3 * eta, 0.1) / 1.1, high, rungs):
        curve(float(size))
    outcomes = [outcome for outcome in curve.outcomes.values() if np.isfinite(outcome.cost)]
    costs = np.array([outcome.cost for outcome in outcomes])
    violations = weights @ np.array([outcome.failures for outcome in outcomes]).T
    levels = np.maximum(np.linspace(eta / 2, 2 * eta, 13)[:, None], violations.min(axis=1))
    return np.where(violations <= levels[..., None], costs, np.inf).min(axis=-1).mean(axis=0)


def choose(
    curves: list[Curve], eta: float, rungs: int, margin: float, rng: np.random.Generator
) -> int:
    """The best curve's index. The first is kept unless it loses by `margin` standard errors."""
    rows = curves[0].trial.rows
    resamples = rng.multinomial(rows, np.full(rows, 1 / rows), RESAMPLES)
    weights = np.vstack([np.ones(rows), resamples]) / rows
    standard, *learned = (costs_at_equal_violation(each, eta, rungs, weights) for each in curves)
    best = int(np.argmin([costs[0] for costs in learned]))
    if np.isinf(standard[0]) or np.isinf(learned[best][0]):
        return 0 if np.isinf(learned[best][0]) else best + 1
    gain = standard - learned[best]
    return best + 1 if gain[0] > margin * gain[1:].std() else 0
