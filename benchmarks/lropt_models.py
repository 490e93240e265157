"""The three experiments of Wang, Becker, Van Parys and Stellato, for any uncertainty set.

Each takes a seed, a set, and a `level`. With a level, the uncertain rows are bounded jointly by
their CVaR at that level, as a `Wasserstein` set needs. The seed alone fixes the data.
"""

import cvxpy as cp
import numpy as np

import lropt_dsl as lr
from benchmarks.problems import Case

TEST_ROWS = 10_000


def bounded(rows, level):
    return [row <= 0 for row in rows] if level is None else [lr.cvar(rows, level) <= 0]


def newsvendor(seed, uncertainty_set, level=None, rows=50):
    """Two products sold as a bundle, with lognormal demands and eight instances of prices."""
    market, rng = np.random.default_rng(0), np.random.default_rng([seed, 7])
    costs = market.uniform(2, 6, (8, 2))
    prices, covariance = costs + market.uniform(2, 4, (8, 2)), [[0.593, -0.314], [-0.314, 0.267]]
    demands = np.exp(rng.multivariate_normal([0.9, 0.7], covariance, rows + TEST_ROWS))
    u = lr.UncertainParameter(2, uncertainty_set, demands[:rows])
    k, p = lr.ContextParameter(2, costs, False), lr.ContextParameter(2, prices, False)
    x, t = cp.Variable(2, nonneg=True), cp.Variable()
    constraints = bounded([k @ x + cp.maximum(-p @ x, -p @ u) - t], level)

    def excess(v):
        return k.value @ x.value - np.minimum(p.value @ x.value, v @ p.value) - t.value

    problem = lr.RobustProblem(cp.Minimize(t), constraints)
    return Case(problem, u, demands[rows:], excess, {k: costs, p: prices})


def portfolio(seed, uncertainty_set, level=None, rows=500):
    """Fifteen assets in a market with three modes, and a cost of leaving the present holdings."""
    rng, i = np.random.default_rng([seed, 7]), np.arange(1, 16)
    weights = [2.5, 1, 0.6, 0.5, 0.4, 0.3, 0.3, 0.2, 0.2, 0.15, 0.1, 0.1, 0.1, 0.1, 0.1]
    holdings = np.random.default_rng(0).dirichlet(weights, 5)
    mode = rng.choice([1, 2, 3], (rows + TEST_ROWS, 1))
    returns = rng.normal(0.1 + 0.05 * i * mode, np.hypot(0.02, 0.08 * i))
    u = lr.UncertainParameter(15, uncertainty_set, returns[:rows])
    x, t, y = cp.Variable(15, nonneg=True), cp.Variable(), lr.ContextParameter(15, holdings, False)
    constraints = [*bounded([-u @ x - t], level), cp.sum(x) == 1]
    problem = lr.RobustProblem(cp.Minimize(t + 0.05 * cp.norm1(x - y)), constraints)
    return Case(problem, u, returns[rows:], lambda v: -v @ x.value - t.value, {y: holdings})


def inventory(seed, uncertainty_set, level=None, rows=300):
    """Stock at ten sites, with sales affine in four factors of demand, and five price lists."""
    draw, rng = np.random.RandomState(27), np.random.default_rng([seed, 7])
    capacity, Q = draw.uniform(300, 500, 10), draw.uniform(-2, 2, (10, 4))
    base, cost = draw.uniform(100, 200, 10), draw.uniform(1, 3, (2, 10)).sum(axis=0)
    draw = np.random.RandomState(32)
    prices = draw.uniform(20, 40, 10) + draw.normal(0, 0.1, (5, 10))
    i, mode = np.arange(1, 5), rng.choice([10, 20, 30], (rows + TEST_ROWS, 1))
    factors = rng.normal(0.03 * i * mode, np.hypot(0.02, 0.1 * i))
    u = lr.UncertainParameter(4, uncertainty_set, factors[:rows])
    r = lr.ContextParameter(10, prices, False)
    stock, sales, t = cp.Variable(10), lr.DecisionRule(10, u), cp.Variable()
    # A joint CVaR compares rows, so money is brought to the scale of goods. No set is affected.
    unit = np.linalg.norm(prices.mean(axis=0))
    uncertain = [(cost @ stock - r @ sales - t) / unit, sales - stock, sales - base - Q @ u]
    constraints = [*bounded(uncertain, level), cp.sum(stock) == 2000, stock >= 0, stock <= capacity]

    def excess(v):
        sold = sales(v)
        loss = (cost @ stock.value - sold @ r.value - t.value) / unit
        return np.c_[loss, sold - stock.value, sold - base - v @ Q.T].max(axis=1) / 100

    problem = lr.RobustProblem(cp.Minimize(t), constraints)
    return Case(problem, u, factors[rows:], excess, {r: prices})
