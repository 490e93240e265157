"""Distributionally robust values against closed forms and RSOME's `dro` module."""

import cvxpy as cp
import numpy as np
import pytest
import rsome
from pytest import approx
from rsome import E, dro
from scipy.optimize import minimize_scalar
from scipy.stats import norm

import lropt_dsl as lr
from benchmarks.peers import solved_with_clarabel

RNG = np.random.default_rng(0)
DATA, A, B = (
    RNG.uniform(0, 1, (8, 2)),
    np.array([[1.0, -2], [-1, 0.5], [3, 1]]),
    np.array([0, 0.5, -2]),
)
ORDERS = [1, 2, np.inf]


def worst(build, data=DATA, **ball):
    u = lr.UncertainParameter(data.shape[1:], lr.Wasserstein(**ball), data)
    return lr.RobustProblem(cp.Minimize(build(u))).solve()


def largest(u):
    return lr.expectation(cp.max(A @ u + B))


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("p", "q"), [(1, np.inf), (2, 2), (3, 1.5), (np.inf, 1)])
def test_the_mean_of_an_affine_function(order, p, q):
    expected = DATA.mean(axis=0) @ A[0] + 0.3 * np.linalg.norm(A[0], q)
    assert worst(lambda u: lr.expectation(A[0] @ u), radius=0.3, order=order, p=p) == approx(
        expected
    )


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("support", [None, lr.Box.from_bounds(0, 1)])
def test_radius_zero_is_the_sample_average(order, support):
    values = DATA @ A.T + B
    assert values.max(axis=1).mean() > values.mean(axis=0).max() + 0.1
    assert worst(largest, radius=0, order=order, support=support) == approx(
        values.max(axis=1).mean()
    )


def test_the_mean_of_a_maximum_in_closed_form():
    values, slopes = DATA @ A.T + B, np.linalg.norm(A, axis=1)
    assert worst(largest, radius=0.2) == approx(values.max(axis=1).mean() + 0.2 * slopes.max())
    assert worst(largest, radius=0.2, order=np.inf) == approx((values + 0.2 * slopes).max(1).mean())
    dual = minimize_scalar(
        lambda m: 0.04 * m + (values + slopes**2 / (4 * m)).max(1).mean(), bounds=(0.1, 99)
    )
    assert worst(largest, radius=0.2, order=2) == approx(dual.fun, rel=1e-5)


@pytest.mark.parametrize(("order", "gain"), [(1, 4), (2, 2), (np.inf, 1)])
def test_cvar_in_closed_form(order, gain):
    tail = np.sort(DATA @ A[0])[-2:].mean()
    value = worst(lambda u: lr.cvar(A[0] @ u, 0.25), radius=0.1, order=order)
    assert value == approx(tail + 0.1 * gain * np.linalg.norm(A[0]))


def test_a_vector_cvar_is_joint():
    expected = np.sort((DATA @ A.T + B).max(axis=1))[-4:].mean()
    assert worst(lambda u: lr.cvar(A @ u + B, 0.5), radius=0) == approx(expected)


def test_terms_in_one_row_share_a_distribution():
    value = worst(lambda u: 3 * lr.expectation(u[0]) - lr.expectation(2 * u[0]), radius=1)
    assert value == approx(DATA[:, 0].mean() + 1)


def test_a_concave_piece():
    data = np.array([1.0, 4, 9])
    value = worst(lambda u: lr.expectation(cp.sqrt(u)), data, radius=0.5, order=np.inf)
    assert value == approx(np.sqrt(data + 0.5).mean())
    # The whole budget goes to the point where the root is steepest.
    value = worst(lambda u: lr.expectation(cp.sqrt(u)), data, radius=0.5)
    assert value == approx((2.5**0.5 + 2 + 3) / 3, rel=1e-5)


def rsome_newsvendor(radius, order, p, bounded):
    """Solved by CVXPY's Clarabel from the cone program that RSOME derives."""
    model = dro.Model(len(DATA))
    u, moved, x, y = model.rvar(2), model.rvar(), model.dvar(2), model.dvar()
    ball = model.ambiguity()
    for i, row in enumerate(DATA):
        distance = rsome.sumsqr(u - row) if order == 2 else rsome.norm(u - row, p)
        limits = [distance <= moved] + [moved <= radius] * (order == np.inf)
        ball[i].suppset(*limits, *([u >= 0, u <= 1] * bounded))
        y.adapt(i)
    ball.exptset(E(moved) <= radius ** (2 if order == 2 else 1))
    ball.probset(model.p == 1 / len(DATA))
    y.adapt(u), y.adapt(moved)
    model.minsup(x.sum() + E(y), ball)
    model.st(
        x >= 0, y >= 0, y >= 3 * (u[0] - x[0]), y >= 2 * (u[1] - x[1]), y >= 2.5 * (u - x).sum()
    )
    return solved_with_clarabel(model)[0]


@pytest.mark.parametrize("bounded", [False, True])
@pytest.mark.parametrize(("order", "p"), [(1, 1), (1, 2), (2, 2), (np.inf, 2), (np.inf, np.inf)])
def test_against_rsome(order, p, bounded):
    support = lr.Box.from_bounds(0, 1) if bounded else None
    x, u = (
        cp.Variable(2),
        lr.UncertainParameter(2, lr.Wasserstein(0.3, order, p, None, support), DATA),
    )
    shortage = cp.maximum(0, 3 * (u[0] - x[0]), 2 * (u[1] - x[1]), 2.5 * cp.sum(u - x))
    value = lr.RobustProblem(cp.Minimize(cp.sum(x) + lr.expectation(shortage)), [x >= 0]).solve()
    assert value == approx(rsome_newsvendor(0.3, order, p, bounded), rel=1e-5)


def test_clusters():
    assert worst(largest, radius=0.1, clusters=8) == approx(worst(largest, radius=0.1))
    data = np.array([0.0, 1, 2, 10, 12])  # Two clusters: 3/5 at 1 and 2/5 at 11.
    value = worst(lambda u: lr.expectation(cp.pos(u - 1.5)), data, radius=0.1, clusters=2)
    assert value == approx(0.4 * 9.5 + 0.1)


def test_the_compact_form_has_one_cone_per_piece():
    x, u = cp.Variable(5), lr.UncertainParameter(5, lr.Wasserstein(0.1), RNG.normal(size=(300, 5)))
    problem = lr.RobustProblem(cp.Minimize(lr.cvar(-u @ x, 0.1)), [cp.sum(x) == 1])
    assert problem.counterpart().get_problem_data(cp.CLARABEL)[0]["dims"].soc == [6]


def test_a_decision_rule():
    u = lr.UncertainParameter(2, lr.Wasserstein(0.2), DATA)
    forecast = lr.DecisionRule((), u[0])
    error = lr.expectation(cp.abs(2 * u[0] + 1 - forecast))
    assert lr.RobustProblem(cp.Minimize(error)).solve() == approx(0, abs=1e-7)
    assert forecast(3.0) == approx(7, abs=1e-5)


def test_worst_case_and_maximize():
    x, u = cp.Variable(2, nonneg=True), lr.UncertainParameter(2, lr.Wasserstein(0.1), DATA)
    problem = lr.RobustProblem(cp.Maximize(lr.expectation(u @ x)), [cp.sum(x) == 1])
    value = problem.solve()
    assert value == approx(DATA.mean(axis=0) @ x.value - 0.1 * np.linalg.norm(x.value))
    assert problem.worst_case(problem.objective).value == approx(value)


def test_training_certifies_a_radius():
    x = cp.Variable(3)
    u = lr.UncertainParameter(3, lr.Wasserstein(), np.random.default_rng(1).normal(size=(600, 3)))
    problem = lr.RobustProblem(cp.Minimize(cp.sum(x)), [lr.cvar(u - x, 0.4) <= 0])
    with pytest.raises(lr.DataError, match="train"):
        problem.solve()
    assert problem.train().certificate.eta == 0.05
    problem.solve()
    assert u.uncertainty_set.radius > 0 and 0.005 < 1 - norm.cdf(x.value).prod() <= 0.05


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda u: u[0], "outside expectation"),
        (lambda u: cp.abs(u[0]) + lr.expectation(u[1]), "outside expectation"),
        (lambda u: cp.sqrt(u[0]), "outside expectation"),
        (lambda u: -lr.cvar(u[0], 0.1), "bounded above"),
        (lambda u: lr.expectation(cp.exp(u[0])), "affine or concave"),
        (lambda u: lr.expectation(lr.cvar(u[0], 0.1)), "do not nest"),
        (lambda u: lr.expectation(lr.UncertainParameter()), "Wasserstein ball"),
        (lambda u: lr.expectation(u[0] + lr.UncertainParameter()), "exactly one"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(lr.RobustRuleError, match=message):
        worst(build, radius=0.1)


def test_data_outside_the_support_is_refused():
    with pytest.raises(lr.DataError, match="outside support"):
        worst(largest, radius=0.1, support=lr.Box.from_bounds(0, 0.5))
