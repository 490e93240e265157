"""A violation is counted whatever the numbers' sizes, and a solver's noise is not."""

import cvxpy as cp
import numpy as np
import pytest
import torch
from pytest import approx

import lropt_dsl as lr

POSITIVE = lr.Box.from_bounds(0, np.inf)


def offset_squares(rng, rows):
    u, x = lr.UncertainParameter(data=1e4 + rng.normal(size=(rows, 2))), cp.Variable(2)
    return u, cp.sum_squares(u - x), [], lambda v: ((v - x.value) ** 2).sum(axis=1)


def offset_maxima(rng, rows):
    u, x = lr.UncertainParameter(8, lr.Box(), 1e6 + rng.normal(size=(rows, 8))), cp.Variable(8)
    return u, cp.norm1(u - x), [], lambda v: abs(v - x.value).sum(axis=1)


def cancelled(rng, rows):
    u = lr.UncertainParameter(data=rng.normal(size=(rows, 2)) * [1e6, 1])
    y = lr.DecisionRule((), u[0])
    return u, y - u[0], [y >= cp.sum(u)], lambda v: v[:, 1]


def outliers(rng, rows):
    data = np.where(rng.random(rows) < 0.02, -1e8, rng.normal(size=rows))
    return (u := lr.UncertainParameter((), lr.Box(0, 1), data)), u, [], lambda v: v


def tiny_decisions(rng, rows):
    u, x = lr.UncertainParameter(data=rng.normal(1e9, 3e8, (rows, 2))), cp.Variable(2, nonneg=True)
    return u, u @ x, [cp.sum(x) == 1e-9], lambda v: v @ x.value


def small_trade(rng, rows):
    u, x = lr.UncertainParameter(data=rng.normal(size=(rows, 2))), cp.Variable(2)
    return u, u @ (x - 2e6), [x == 2e6 + 1], lambda v: v.sum(axis=1)


@pytest.mark.parametrize(
    "make", [offset_squares, offset_maxima, cancelled, outliers, tiny_decisions, small_trade]
)
def test_the_certificate_holds_among_extreme_numbers(make):
    _, cost, constraints, realized = make(np.random.default_rng(0), 1500)
    problem = lr.RobustProblem(cp.Minimize(cost), constraints)
    problem.train(learn="size")
    value, fresh = problem.solve(), make(np.random.default_rng(1), 30_000)[0].data
    assert (realized(fresh) > value).mean() <= 0.05


def test_a_context_with_a_wide_range_hides_no_violation():
    rng = np.random.default_rng(0)
    planned = rng.uniform(0, 3e7, (2000, 1))
    actual = planned + rng.normal(0, 180, planned.shape)
    z, x = lr.ContextParameter(1, planned[:1000]), cp.Variable(1)
    u = lr.UncertainParameter(1, lr.Box(context=z), actual[:1000])
    problem = lr.RobustProblem(cp.Minimize(x[0]), [u <= x])
    problem.train(learn="size")
    late = (actual[1000:] > problem.solve_many({z: planned[1000:]})[x]).mean()
    assert late <= 0.05
    assert problem.evaluate({u: actual[1000:], z: planned[1000:]}).violation == approx(late)


def test_an_outlier_hides_no_violation():
    u, x = lr.UncertainParameter((), lr.Box.from_bounds(1, 3)), cp.Variable()
    assert lr.RobustProblem(cp.Minimize(x), [u <= x]).evaluate([3.5] * 9 + [1e5]).violation == 1


def test_noise_on_flat_data_is_no_violation():
    rows = 100 * np.random.default_rng(0).dirichlet([5, 5, 5], 600)
    u = lr.UncertainParameter(3, lr.Box() & lr.Polyhedral(A_eq=[[1, 1, 1]], b_eq=[100]), rows)
    y, cap = lr.DecisionRule(3, u), cp.Variable(3)
    problem = lr.RobustProblem(cp.Minimize(cp.sum(cap)), [y == u, y <= cap])
    problem.solve()
    assert problem.evaluate(rows).violation == (rows > cap.value + 1e-6).any(axis=1).mean()


@pytest.mark.parametrize("rate", [0, 0.01])
def test_a_portfolio_that_goes_all_to_cash(rate):
    rows = np.c_[np.full(800, rate), np.random.default_rng(0).normal(0.03, 0.1, (800, 3))]
    u, x = lr.UncertainParameter(data=rows), cp.Variable(4, nonneg=True)
    problem = lr.RobustProblem(cp.Maximize(u @ x), [cp.sum(x) == 1])
    assert problem.evaluate(rows).violation == 0
    assert problem.train(steps=5).objective == approx(rate, abs=1e-6)


@pytest.mark.parametrize(("s", "rate"), [(1, 0.3), (1e6, 0.3), (1e-4, 0.03)])
def test_rules_on_demands_that_are_mostly_zero(s, rate):
    rng = np.random.default_rng(0)
    rows = (rng.random((800, 3)) < rate) * rng.lognormal(1, 0.2, (800, 3)) * s
    u, cap = lr.UncertainParameter(3, lr.Ellipsoidal() & POSITIVE, rows), cp.Variable(3)
    a, b = lr.DecisionRule(3, u), lr.DecisionRule(3, u)
    problem = lr.RobustProblem(
        cp.Minimize(cp.sum(cap + a + 1.5 * b)), [a + b == u, a >= 0, b >= 0, a <= s, b <= cap]
    )
    value, first, second = problem.solve(), a(rows), b(rows)
    cost = (cap.value + first + 1.5 * second).sum(axis=1)
    excess = np.c_[-first, -second, first - s, second - cap.value, cost - value].max(axis=1)
    assert problem.evaluate(rows).violation == (excess > 1e-5 * s).mean()


@pytest.mark.parametrize("s", [1e-4, 1e6])
def test_a_product_that_never_sells_costs_nothing(s):
    sales, x = np.random.default_rng(0).lognormal(0, 0.5, 1000), cp.Variable(2, nonneg=True)
    u = lr.UncertainParameter(data=s * np.c_[0 * sales, sales])
    result = lr.RobustProblem(cp.Minimize(cp.sum(x)), [u <= x]).train(learn="size")
    assert np.exp(0.5 * 1.645) < result.objective / s < np.exp(0.5 * 2.33)


def test_a_rare_event_counts_in_the_cvar():
    rng, x = np.random.default_rng(0), cp.Variable(2)
    rows = rng.lognormal([0, 2], 0.3, (2000, 2)) * (rng.random((2000, 2)) < [1, 0.01])
    problem = lr.RobustProblem(cp.Minimize(cp.sum(x)), [lr.UncertainParameter(data=rows) <= x])
    problem.train(beta=None, steps=5)
    problem.solve()
    assert np.sort((rows - x.value).max(axis=1))[-100:].mean() <= 1e-5


def test_small_contexts_keep_their_own_tolerance():
    class Forecast(torch.nn.Module):
        def forward(self, z):
            return z, 0.1 * z

    rng, x = np.random.default_rng(0), cp.Variable(1)
    z = lr.ContextParameter(1, rng.choice([1, 1e6], (400, 1)))
    rows = z.data * rng.normal(1, 0.1, (400, 1))
    u = lr.UncertainParameter(1, lr.Box(radius=1, context=z, predictor=Forecast()), rows)
    result = lr.RobustProblem(cp.Minimize(x[0]), [u <= x]).evaluate({u: rows, z: z.data})
    assert result.violation == (rows > 1.1 * z.data).mean()


@pytest.mark.parametrize("kind", [lr.Box, lr.Ellipsoidal])
def test_a_large_integer_or_matrix_entry_hides_no_violation(kind):
    rows = np.random.default_rng(0).normal(1, 0.2, (500, 3))
    u, x, X = (
        lr.UncertainParameter(3, kind(1, 0.2, 1)),
        cp.Variable(3),
        cp.Variable((2, 2), PSD=True),
    )
    k = cp.Variable(3, integer=True)
    for gain, limits in ((cp.sum(k), [x + k <= 3e6]), (X[1, 1], [X[1, 1] <= 3e4, x[0] == X[0, 0]])):
        problem = lr.RobustProblem(cp.Maximize(2 * cp.sum(x) + gain), [u @ x <= 1, x >= 0, *limits])
        problem.solve()
        assert problem.evaluate(rows).violation == approx((rows @ x.value > 1).mean(), abs=0.004)


def test_rows_on_the_boundary_break_no_nonlinear_constraint():
    rows = np.random.default_rng(0).integers(1, 4, (100, 2))
    u, x = lr.UncertainParameter(2, lr.Box.from_bounds(1, 3)), cp.Variable(2, nonneg=True)
    for row in (cp.norm(u - x) <= 2, cp.sum_squares(u - x) <= 4, cp.log_sum_exp(u + x) <= 5):
        assert lr.RobustProblem(cp.Maximize(cp.sum(x)), [row]).evaluate(rows).violation == 0


def test_one_row_beside_a_large_offset():
    u, x = lr.UncertainParameter((), lr.Box.from_bounds(1, 3)), cp.Variable()
    assert lr.RobustProblem(cp.Minimize(x), [u + 1e6 <= x]).evaluate([3.5]).violation == 1
