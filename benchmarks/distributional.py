"""A Wasserstein CVaR portfolio, built and solved here and by RSOME, both with Clarabel.

Run `python -m benchmarks.distributional [ROWS] [ASSETS]`. The ball has order 1, the Euclidean norm
and no support. RSOME states it as an event-wise set, with a scenario for each row.
"""

import argparse
import time

import cvxpy as cp
import numpy as np
import rsome
from rsome import E, dro

import lropt_dsl as lr
from benchmarks.peers import solved_with_clarabel
from benchmarks.timing import capped

RADIUS, ETA = 0.01, 0.05


def ours(returns):
    assets = returns.shape[1]
    u = lr.UncertainParameter(assets, lr.Wasserstein(RADIUS), returns)
    x = cp.Variable(assets, nonneg=True)
    return lr.RobustProblem(cp.Minimize(lr.cvar(-u @ x, ETA)), [cp.sum(x) == 1]).solve()


def theirs(returns):
    rows, assets = returns.shape
    model = dro.Model(rows)
    u, moved = model.rvar(assets), model.rvar()
    ball = model.ambiguity()
    for i, row in enumerate(returns):
        ball[i].suppset(rsome.norm(u - row) <= moved)
    ball.exptset(E(moved) <= RADIUS)
    ball.probset(model.p == 1 / rows)
    x, threshold = model.dvar(assets), model.dvar()
    model.minsup(E(rsome.maxof(threshold, threshold - (u @ x + threshold) * (1 / ETA))), ball)
    model.st(x >= 0, x.sum() == 1)
    return solved_with_clarabel(model)[0]


def by_hand(returns):
    """The closed form: the sample's CVaR, plus `radius ||x|| / eta`."""
    x = cp.Variable(returns.shape[1], nonneg=True)
    tail = cp.sum_largest(-returns @ x, ETA * len(returns)) / (ETA * len(returns))
    cost = tail + RADIUS * cp.norm(x) / ETA
    return cp.Problem(cp.Minimize(cost), [cp.sum(x) == 1]).solve(cp.CLARABEL)


def timed(function, returns):
    start = time.perf_counter()
    return function(returns), time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="?", default=1000)
    parser.add_argument("assets", type=int, nargs="?", default=50)
    arguments = parser.parse_args()
    rng, i = np.random.default_rng(0), np.arange(1, arguments.assets + 1) / arguments.assets
    market = rng.normal(0, 0.02, (arguments.rows, 1))
    returns = market + rng.normal(0.3 * i, 0.25 * i, (arguments.rows, arguments.assets))
    exact, times = by_hand(returns), []
    for name, function in (("lropt_dsl", ours), ("RSOME", theirs)):
        (value, seconds), peak = capped(timed, function, returns)
        error = abs(value / exact - 1)
        print(
            f"{name:10} {value:.7f}, off the closed form by {error:.0e}; {peak:.2f} GB", flush=True
        )
        times.append(seconds)
    print(f"lropt_dsl builds and solves {times[1] / times[0]:.0f} times faster")


if __name__ == "__main__":
    main()
