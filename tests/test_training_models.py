"""Whatever `solve()` accepts, `train()` learns for. Violations are counted on fresh rows."""

import cvxpy as cp
import numpy as np
import pytest
from pytest import approx

import lropt_dsl as lr

ORTHANT = lr.Polyhedral(-np.eye(3), 0)
SIMPLEX = lr.Polyhedral(np.vstack([-np.eye(3), np.eye(3), np.ones(3)]), [0, 0, 0, 3, 3, 3, 7])
SETS = {
    "box": lr.Box(),
    "3-norm": lr.NormBall(3),
    "1-norm": lr.NormBall(1),
    "budget": lr.Budget(2),
    "polyhedron": SIMPLEX,
    "balls": lr.UnionOfBalls([[1, 1, 1], [2, 2, 2]]),
    "support": lr.Ellipsoidal() & ORTHANT,
    "union": lr.Box() | lr.Ellipsoidal([2, 2, 2], 1),
    "sum": lr.Ellipsoidal() + lr.Box.from_bounds(-0.1, 0.1),
    "parameter radius": lr.Ellipsoidal(radius=cp.Parameter(value=1)),
}


def draw(rows, seed):
    """The first entry has a light right tail and the last a heavy one, so a shape can gain."""
    noise = np.random.default_rng(seed).lognormal(0, [0.9, 0.1, 0.9], (rows, 3))
    return np.c_[3 * np.exp(-noise[:, 0] / 3), noise[:, 1:]]


DATA, FRESH = draw(2500, 0), draw(100_000, 1)


def trained(problem, violated, gains=True, **options):
    result = problem.train(steps=50, **options)
    problem.solve()
    assert 0.012 < violated().mean() <= 0.05
    assert result.learned is gains and problem.value == approx(result.objective, rel=1e-5)
    return result


@pytest.mark.parametrize("region", SETS.values(), ids=SETS)
def test_every_set_with_a_shape(region):
    u, x = lr.UncertainParameter(3, region, DATA), cp.Variable(3)
    problem = lr.RobustProblem(cp.Minimize(cp.sum(x)), [u <= x])
    result = trained(problem, lambda: (x.value < FRESH).any(axis=1))
    assert result.objective < result.standard_objective
    assert type(u.uncertainty_set) is type(region)


def test_a_support_stays_fixed():
    u, x = lr.UncertainParameter(3, SETS["support"], DATA), cp.Variable(3)
    problem = lr.RobustProblem(cp.Maximize(cp.sum(x)), [x <= u])
    problem.train(steps=20)
    problem.solve()
    assert u.uncertainty_set.members[1].b == approx(0) and (x.value >= -1e-7).all()


def test_several_parameters():
    u, v = (
        lr.UncertainParameter(2, data=DATA[:, :2]),
        lr.UncertainParameter((), lr.Box(), DATA[:, 2]),
    )
    x = cp.Variable(2)
    problem = lr.RobustProblem(cp.Minimize([20, 1] @ x), [u[0] <= x[0], u[1] + v <= x[1]])
    trained(problem, lambda: (FRESH[:, 0] > x.value[0]) | (FRESH[:, 1:].sum(axis=1) > x.value[1]))


def test_integers_are_certified_as_integers():
    u, x = lr.UncertainParameter(3, lr.Box(), 10 * DATA), cp.Variable(3, integer=True)
    trained(
        lr.RobustProblem(cp.Minimize(cp.sum(x)), [u <= x]), lambda: (x.value < 10 * FRESH).any(1)
    )
    assert x.value == approx(x.value.round())


def test_a_rule_with_an_equality():
    u, x = lr.UncertainParameter(3, data=DATA), cp.Variable(2)
    flow = lr.DecisionRule(3, u)
    problem = lr.RobustProblem(cp.Minimize([20, 1] @ x), [flow == cp.cumsum(u), flow[::2] <= x])
    trained(problem, lambda: (FRESH.cumsum(axis=1)[:, ::2] > x.value).any(axis=1))


def test_a_concave_row():
    u, x = lr.UncertainParameter(3, data=DATA), cp.Variable(3, nonneg=True)
    problem = lr.RobustProblem(cp.Minimize(cp.sum(x)), [cp.sqrt(u) <= x])
    trained(problem, lambda: (np.sqrt(FRESH) > x.value).any(axis=1))


def test_a_norm_over_an_ellipsoid():
    u, x, t = lr.UncertainParameter(3, data=DATA), cp.Variable(3), cp.Variable()
    problem = lr.RobustProblem(cp.Minimize(t), [cp.norm(u - x) <= t])
    trained(problem, lambda: np.linalg.norm(FRESH - x.value, axis=1) > t.value)


@pytest.mark.parametrize("region", [lr.Box(), lr.Scenarios()])
def test_a_row_that_is_written_out_at_points_learns_its_size(region):
    data = DATA[:700] if isinstance(region, lr.Box) else DATA[:120]
    u, x = lr.UncertainParameter(3, region, data), cp.Variable()
    problem = lr.RobustProblem(cp.Minimize(x), [cp.log_sum_exp(u) <= x])
    assert not problem.train().learned
    assert (np.log(np.exp(FRESH).sum(axis=1)) > problem.solve()).mean() <= 0.05


def test_an_approximate_counterpart():
    data, fresh = np.split(np.random.default_rng(0).exponential(size=(21_000, 14)), [1000])
    u, x = lr.UncertainParameter(14, data=data), cp.Variable(14)
    problem = lr.RobustProblem(cp.Minimize(cp.norm1(u - x)), approximate=True)
    assert len(problem.train(steps=5).history) == 5
    value = problem.solve()
    assert 0.01 < (abs(fresh - x.value).sum(axis=1) > value).mean() <= 0.05


@pytest.mark.parametrize("risk_weight", [0, 1])
def test_realized_cost(risk_weight):
    u, x = lr.UncertainParameter((), data=DATA[:, 2]), cp.Variable()
    problem = lr.RobustProblem(cp.Minimize(cp.maximum(3 * (u - x), x - u)))
    result = problem.train(objective="realized", risk_weight=risk_weight)
    value = problem.solve()

    def criterion(order):
        costs = np.maximum(3 * (FRESH[:, 2] - order), order - FRESH[:, 2])
        return np.sort(costs)[-5000:].mean() if risk_weight else costs.mean()

    best = min(map(criterion, np.linspace(0, 10, 101)))
    assert criterion(x.value) <= 1.03 * best and result.objective == approx(best, rel=0.15)
    assert (np.maximum(3 * (FRESH[:, 2] - x.value), x.value - FRESH[:, 2]) > value).mean() <= 0.05


def test_many_entries_learn_a_sparse_shape():
    data = np.random.default_rng(0).lognormal(size=(1500, 250)) + np.arange(1500)[:, None] % 3
    u, x = lr.UncertainParameter(250, data=data), cp.Variable(250, nonneg=True)
    problem = lr.RobustProblem(cp.Minimize(u @ x), [cp.sum(x) == 1])
    assert problem.train(steps=5).certificate and u.uncertainty_set.scale.nnz <= 11 * 250


def test_stopping_early():
    u, x = lr.UncertainParameter(3, data=DATA), cp.Variable(3)
    problem = lr.RobustProblem(cp.Minimize(cp.sum(x)), [u <= x])
    assert len(problem.train(callback=lambda step: step.step == 3).history) == 4
    result = problem.train(time_limit=0)
    assert len(result.history) == 1 and result.certificate
