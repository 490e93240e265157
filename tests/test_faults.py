"""Injected faults end in a right result or a clear error, and long use leaks nothing."""

import gc
import threading
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from pytest import approx
from scipy.stats import norm

import lropt_dsl as lr
from lropt_dsl.learning import layer
from lropt_dsl.solvers.cones import ConeSolver


def capacity(seed=0, rows=600):
    u, x = (
        lr.UncertainParameter(data=np.random.default_rng(seed).normal(size=(rows, 2))),
        cp.Variable(2),
    )
    y = cp.Parameter(value=1.0)
    return lr.RobustProblem(cp.Minimize(y * x[0] + x[1]), [u <= x]), u, x, y


def failing(monkeypatch, when):
    attempt, calls = ConeSolver._attempt, iter(range(10**9))

    def flaky(*arguments, **settings):
        answer = attempt(*arguments, **settings)
        return (
            replace(answer, status="NumericalError", x=answer.x * np.nan)
            if when(next(calls))
            else answer
        )

    monkeypatch.setattr(ConeSolver, "_attempt", flaky)


def test_a_solver_that_always_fails(monkeypatch):
    problem, u, x, _ = capacity()
    value, decision, installed = problem.solve(), x.value.copy(), u.uncertainty_set
    failing(monkeypatch, lambda call: True)
    with pytest.raises(lr.SolveError, match="solver="):
        problem.solve()
    with pytest.raises(lr.TrainingError, match="solver failed"):
        problem.train()
    assert (problem.value, u.uncertainty_set) == (value, installed) and x.value == approx(decision)


def test_a_solver_that_sometimes_fails(monkeypatch):
    expected = capacity()[0].train(steps=10).objective
    failing(monkeypatch, lambda call: call % 3 == 0)
    assert capacity()[0].train(steps=10).objective == approx(expected, rel=1e-4)


@pytest.mark.parametrize("period", [1, 3])
def test_a_layer_that_fails(monkeypatch, period):
    statuses, calls = layer.moreau_statuses, iter(range(10**9))
    monkeypatch.setattr(
        layer,
        "moreau_statuses",
        lambda each: statuses(each) if next(calls) % period else ["NumericalError"],
    )
    problem, _, x, _ = capacity(rows=2000)
    assert min(step.solved for step in problem.train(steps=20).history) == 0
    problem.solve()
    assert 0.01 < 1 - norm.cdf(x.value).prod() <= 0.05


def test_instances_without_a_solution_count_against_eta():
    u, x = lr.UncertainParameter(data=np.random.default_rng(0).normal(size=4000)), cp.Variable()

    def problem(infeasible):
        cap = lr.ContextParameter((), np.where(np.arange(50) < infeasible, -9, 9), paired=False)
        return lr.RobustProblem(cp.Minimize(x), [u <= x, x <= cap]), cap

    rare, cap = problem(1)
    rare.train(steps=10)
    cap.value = 9
    assert 0.02 + 0.98 * norm.sf(rare.solve()) <= 0.05
    with pytest.raises(lr.TrainingError, match="had no solution"):
        problem(5)[0].train(steps=10)


@pytest.mark.parametrize(("count", "trains"), [(300, False), (4, True)])
def test_repetition_leaks_nothing(count, trains):
    problem, u, _, y = capacity()

    def held_after(repeats):
        for i in range(repeats):
            y.value = 1 + i / 1000
            if trains:
                problem.train(steps=3, seed=i)
            u.uncertainty_set = u.uncertainty_set.scaled(1.0001)
            problem.solve()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    held_after(2)
    tracemalloc.start()
    try:
        before = held_after(2)
        assert held_after(count) - before < 100_000
    finally:
        tracemalloc.stop()


def test_separate_problems_in_separate_threads():
    def run(seed):
        problem, _, _, y = capacity(seed)
        values = [problem.train(steps=10).objective]
        for y.value in (1.0, 2.0, 3.0):
            values.append(problem.solve())
        return values

    alone, filters, ready = (
        [run(seed) for seed in range(4)],
        list(warnings.filters),
        threading.Barrier(4),
    )
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda seed: (ready.wait(), run(seed))[1], range(4)))
    assert np.array(together) == approx(np.array(alone)) and warnings.filters == filters


def explosions():
    u, box = lr.UncertainParameter(3000), lr.UncertainParameter(60, lr.Box())
    yield "pieces", cp.norm1(u), "approximate=True"
    yield "vertices", cp.log_sum_exp(box), "1,024 vertices"
    yield "matrix", cp.sum_squares(u), "limit of 150"
    cut = lr.UncertainParameter(6000, lr.Ellipsoidal() & lr.Box(0, 0.1))
    yield "dense", cp.max(cut), "20,000,000"
    balls = [lr.UnionOfBalls(np.random.default_rng(0).normal(size=(30, 2)), 9)] * 3
    yield "parts", lr.UncertainParameter(2, balls[0] & balls[1] & balls[2])[0], "10,000"


@pytest.mark.parametrize("case", list(explosions()), ids=lambda case: case[0])
def test_an_explosion_is_refused_before_it_takes_memory(case):
    tracemalloc.start()
    try:
        with pytest.raises(lr.LroptError, match=case[2]):
            lr.RobustProblem(cp.Minimize(case[1])).solve()
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()
