"""`solve_many` against a loop over the counterpart derived by hand, as a DPP problem in CVXPY."""

import argparse
import time

import cvxpy as cp
import numpy as np

import lropt_dsl as lr
from benchmarks.timing import seconds


def newsvendor(rng, count):
    """Two products, with costs and prices that vary."""
    center, scale = np.array([3.3, 2.1]), np.array([[1.5, -0.3], [-0.3, 0.5]])
    k, p = cp.Parameter(2), cp.Parameter(2, nonneg=True)
    x, t, u = cp.Variable(2), cp.Variable(), lr.UncertainParameter(2, lr.Ellipsoidal(center, scale))
    robust = lr.RobustProblem(cp.Minimize(t), [k @ x - p @ cp.minimum(x, u) <= t, x >= 0])
    constraints = [x >= 0, k @ x - p @ x <= t]
    for short in np.array([[1.0, 0], [0, 1], [1, 1]]):  # The products whose demand is below stock.
        lost = cp.multiply(p, short)
        constraints.append(k @ x - (p - lost) @ x - lost @ center + cp.norm(scale.T @ lost) <= t)
    costs = np.array([4, 5]) + rng.normal(0, 0.5, (count, 2))
    rows = {k: costs, p: costs + rng.uniform(1, 3, (count, 2))}
    return robust, cp.Problem(cp.Minimize(t), constraints), x, rows


def portfolio(rng, count, assets=5):
    """Rebalancing from holdings that vary, with returns in an ellipsoid."""
    mean, scale = rng.uniform(0, 0.2, assets), rng.normal(0, 0.1, (assets, assets))
    x, held = cp.Variable(assets, nonneg=True), cp.Parameter(assets)
    u, fee = lr.UncertainParameter(assets, lr.Ellipsoidal(mean, scale)), 0.05 * cp.norm1(x - held)
    robust = lr.RobustProblem(cp.Minimize(fee - u @ x), [cp.sum(x) == 1])
    by_hand = cp.Problem(cp.Minimize(fee - mean @ x + cp.norm(scale.T @ x)), [cp.sum(x) == 1])
    return robust, by_hand, x, {held: rng.dirichlet(np.ones(assets), count)}


def production(rng, count):
    """Six products on three machines, with times in a box, and profits and hours that vary."""
    times = rng.uniform(1, 3, (3, 6))
    x, profit, hours = cp.Variable(6, nonneg=True), cp.Parameter(6), cp.Parameter(3)
    u = lr.UncertainParameter((3, 6), lr.Box(times, 0.2 * times))
    robust = lr.RobustProblem(cp.Maximize(profit @ x), [u @ x <= hours])
    by_hand = cp.Problem(cp.Maximize(profit @ x), [1.2 * times @ x <= hours])
    rows = {profit: rng.uniform(5, 8, (count, 6)), hours: rng.uniform(80, 120, (count, 3))}
    return robust, by_hand, x, rows


def loop(problem, x, rows):
    values, decisions = [], []
    for instance in zip(*rows.values(), strict=True):
        for parameter, value in zip(rows, instance, strict=True):
            parameter.value = value
        values.append(problem.solve(solver=cp.CLARABEL))
        decisions.append(x.value)
    return np.array(values), np.array(decisions)


def cpu_seconds(function, repeats):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def report(make, count, clock, repeats):
    """Every timed call builds and compiles its model afresh."""
    answers = {}

    def batched():
        robust, _, x, rows = make(np.random.default_rng(0), count)
        result = robust.solve_many(rows)
        answers["batched"] = result.values, result[x]

    def by_hand():
        _, problem, x, rows = make(np.random.default_rng(0), count)
        assert problem.is_dpp()
        answers["by hand"] = loop(problem, x, rows)

    ratio = clock(by_hand, repeats) / clock(batched, repeats)
    values, decisions = (
        abs(ours - theirs).max() / abs(theirs).max()
        for ours, theirs in zip(answers["batched"], answers["by hand"], strict=True)
    )
    print(f"  {make.__name__:12} {ratio:5.1f} times faster   {values:9.1e} {decisions:9.1e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--instances", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cpu", action="store_true", help="count CPU time, for a busy machine")
    given = parser.parse_args()
    print(f"{given.instances:,} instances; then the largest relative gap in values and decisions")
    for make in (newsvendor, portfolio, production):
        report(make, given.instances, cpu_seconds if given.cpu else seconds, given.repeats)
