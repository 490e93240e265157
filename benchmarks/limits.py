"""Refusals past the size limits, long models, and memory over long use. Each runs under 2 GB."""

import gc
import time

import cvxpy as cp
import numpy as np

import lropt_dsl as lr
from benchmarks.timing import capped


def too_large(name):
    u, rng = lr.UncertainParameter, np.random.default_rng(0)
    balls = lr.UnionOfBalls(rng.normal(size=(300, 2)), 9)
    return {
        "pieces": lambda: cp.norm1(u(100_000)),
        "vertices": lambda: cp.log_sum_exp(u(5000, lr.Box())),
        "vertices of a polyhedron": lambda: cp.log_sum_exp(
            u(90, lr.Polyhedral(rng.normal(size=(400, 90)), 1))
        ),
        "matrix inequality": lambda: cp.sum_squares(u(20_000)),
        "dense block": lambda: cp.max(u(50_000, lr.Ellipsoidal() & lr.Box(0, 0.1))),
        "convex parts": lambda: u(2, balls & balls & balls)[0],
        "Wasserstein pieces": lambda: lr.expectation(
            cp.norm1(u(12, lr.Wasserstein(1), rng.normal(size=(20_000, 12))))
        ),
    }[name]()


def refusal(name):
    """Seconds from the model's text to the error."""
    start = time.perf_counter()
    try:
        lr.RobustProblem(cp.Minimize(too_large(name))).solve()
    except lr.LroptError:
        return time.perf_counter() - start
    raise AssertionError(f"{name} was not refused")


def long_sum(terms):
    start, total = time.perf_counter(), 0
    u, x = lr.UncertainParameter(terms, lr.Box(1, 0.5)), cp.Variable(terms, bounds=[1, 2])
    for i in range(terms):
        total = total + u[i] * x[i]
    written = time.perf_counter()
    assert np.isclose(lr.RobustProblem(cp.Minimize(total)).solve(), 1.5 * terms)
    return written - start, time.perf_counter() - written


def periods(count):
    start, stock, rows = time.perf_counter(), 0, []
    demand, order = lr.UncertainParameter(count, lr.Box(10, 1)), cp.Variable(count)
    for t in range(count):
        stock = 0.99 * stock + order[t] - demand[t]
        rows.append(stock >= 0)
    written = time.perf_counter()
    assert np.isclose(lr.RobustProblem(cp.Minimize(cp.sum(order)), rows).solve(), 11 * count)
    return written - start, time.perf_counter() - written


def resident():
    gc.collect()
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmRSS")) / 1024


def growth(verb, repeats):
    """Megabytes gained over some repeats, after a tenth as many to warm up."""
    rng, x, y = np.random.default_rng(0), cp.Variable(5), cp.Parameter(5, value=np.ones(5))
    u = lr.UncertainParameter(data=rng.lognormal(size=(1000, 5)))
    problem = lr.RobustProblem(cp.Minimize(y @ x), [u <= x])

    def after(count):
        for seed in range(count):
            y.value = rng.uniform(1, 2, 5)
            problem.train(seed=seed, progress=False) if verb == "train" else problem.solve()
        return resident()

    before = after(repeats // 10)
    return after(repeats) - before


if __name__ == "__main__":
    names = "pieces, vertices, vertices of a polyhedron, matrix inequality, dense block"
    for name in [*names.split(", "), "convex parts", "Wasserstein pieces"]:
        print("Refusing {}: {:.2f} s, {:.2f} GB".format(name, *capped(refusal, name, gigabytes=2)))
    for model, size in ((long_sum, 1000), (long_sum, 10_000), (periods, 200)):
        (writing, solving), _ = capped(model, size, gigabytes=2)
        print(
            f"{model.__name__}({size:,}): {writing:.2f} s in CVXPY, then {solving:.2f} s to solve"
        )
    for verb, repeats in (("solve", 10_000), ("train", 50)):
        print(f"{repeats:,} x {verb}(): {capped(growth, verb, repeats, gigabytes=2)[0]:+.1f} MB")
