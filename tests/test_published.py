"""Optima from the literature: Bertsimas and Sim, Ben-Tal et al., YALMIP's docs and the MO-book."""

import cvxpy as cp
import numpy as np
import pytest
from pytest import approx

import lropt_dsl as lr

I = np.arange(1, 151)  # noqa: E741
RETURNS, RISKS = 1.15 + 0.05 * I / 150, 0.05 / 450 * np.sqrt(2 * 150 * 151 * I)


@pytest.mark.parametrize(
    ("region", "value"),
    [
        (lr.Budget(5, RETURNS, RISKS), 1.1708896),
        (lr.Budget(10, RETURNS, RISKS), 1.1601091),
        (lr.Ellipsoidal(RETURNS, RISKS, 1.5), 1.15),
    ],
)
def test_150_stocks(region, value):
    x, u = cp.Variable(150, nonneg=True), lr.UncertainParameter(150, region)
    assert lr.RobustProblem(cp.Maximize(u @ x), [cp.sum(x) == 1]).solve() == approx(value, abs=1e-6)


def production(lag):
    """Output in period t sees the demands up to t - lag."""
    season = 1 + 0.5 * np.sin(np.pi * np.arange(24) / 12)
    demand = lr.UncertainParameter(24, lr.Box.from_bounds(800 * season, 1200 * season))
    output = lr.DecisionRule((3, 24), demand, mask=np.tri(24, k=-lag))
    stock = 500 + cp.cumsum(cp.sum(output, axis=0) - demand)
    costs = np.outer([1, 1.5, 2], season)
    constraints = [output >= 0, output <= 567, cp.sum(output, axis=1) <= 13600]
    problem = lr.RobustProblem(
        cp.Minimize(cp.sum(cp.multiply(costs, output))), [*constraints, stock >= 500, stock <= 2000]
    )
    return problem, lambda: (costs * output(1000 * season)).sum()


@pytest.mark.parametrize(("lag", "value"), [(1, 44272.827493), (0, 44198.645537), (24, np.inf)])
def test_production_and_inventory(lag, value):
    assert production(lag)[0].solve() == approx(value, rel=1e-7)


def test_production_is_cheapest_at_the_center_among_robust_optima():
    problem, nominal_cost = production(1)
    assert problem.solve(tiebreak="center") == approx(44272.827493, rel=1e-7)
    assert nominal_cost() == approx(35076.736758, rel=1e-5)


def test_production_counterpart_is_about_the_size_of_the_papers():
    assert sum(v.size for v in production(1)[0].counterpart().variables()) <= 3000


@pytest.mark.parametrize(("adaptive", "value"), [(False, 45120), (True, 19660)])
def test_warehouse(adaptive, value):
    sales = lr.UncertainParameter(10, lr.Box.from_bounds(200, 1000))
    orders = lr.DecisionRule(8, sales, mask=np.tri(8, 10)) if adaptive else cp.Variable(8)
    levels = [cp.Constant(2500), 2500 - sales[0]]
    for k in range(2, 10):
        levels.append(levels[-1] - sales[k - 1] + orders[k - 2] + 0.1 * sales[k - 2])
    stock = cp.hstack(levels)
    constraints = [stock >= 0, stock <= 8000, stock >= sales, orders >= 0]
    assert lr.RobustProblem(cp.Minimize(cp.sum(stock)), constraints).solve() == approx(value)


def test_warehouse_with_plain_stock_variables_points_to_rules():
    sales = lr.UncertainParameter(2, lr.Box.from_bounds(200, 1000))
    stock = cp.Variable(3)
    balance = [stock[0] == 2500, stock[1:] == stock[:-1] - sales]
    with pytest.raises(lr.ModelError, match=r"(?s)equality.*DecisionRule"):
        lr.RobustProblem(cp.Minimize(cp.sum(stock)), balance).solve()


def microchips(region, integer=False):
    x, z = cp.Variable(2, integer=integer), lr.UncertainParameter(2, region)
    shared = [x[0] + x[1] <= 1750, (np.array([4, 2]) + z) @ x <= 4800]
    problem = lr.RobustProblem(cp.Maximize([12, 9] @ x), [x >= 0, x <= [1000, 1500], *shared])
    return problem.solve(), shared


@pytest.mark.parametrize(
    ("region", "integer", "value"),
    [
        (lr.Box(radius=0.05), False, 17568.75),
        (lr.Ellipsoidal(radius=0.05), False, 17603.26),
        (lr.Ellipsoidal(radius=0.05), True, 17601),
        (lr.Budget(2, scale=0.01), True, 17673),
    ],
)
def test_microchips(region, integer, value):
    assert microchips(region, integer)[0] == approx(value, abs=0.01)


def test_microchips_duals():
    value, shared = microchips(lr.Box(radius=0))
    assert [value, *(c.dual_value for c in shared)] == approx([17700, 6, 1.5], rel=1e-6)


def test_equality_on_a_flat_set():
    z = lr.UncertainParameter(2, lr.Polyhedral(-np.eye(2), 0, [[1, 1]], [1]))
    x = cp.Variable(2)
    assert lr.RobustProblem(cp.Maximize(cp.sum(x)), [x <= 10, z @ x == 1]).solve() == approx(2)


def test_uncertain_covariance():
    rng = np.random.default_rng(0)
    root, means = rng.normal(size=(8, 4)), rng.normal(1, 0.5, 4)
    covariance = root.T @ root / 8 + np.eye(4)
    sigma = np.sqrt(np.diag(covariance))
    w = cp.Variable(4, nonneg=True)
    mean = lr.UncertainParameter(4, lr.Box(means, 0.2))
    S = lr.UncertainParameter((4, 4), lr.Box(covariance, 0.2 * np.outer(sigma, sigma)))
    ours = lr.RobustProblem(cp.Maximize(mean @ w - cp.quad_form(w, S)), [cp.sum(w) == 1]).solve()
    known = means @ w - 0.2 * cp.sum(w) - cp.quad_form(w, covariance) - 0.2 * cp.square(sigma @ w)
    assert ours == approx(cp.Problem(cp.Maximize(known), [cp.sum(w) == 1]).solve(), abs=1e-6)
