"""Squares, powers, logarithms and matrix inequalities give the same answers in any units."""

import cvxpy as cp
import numpy as np
import pytest
from pytest import approx
from test_numerics import least

import lropt_dsl as lr

WEIGHTS = np.array([1, 2, 1.5])
CORRELATION = np.array([[1, 0.3, 0.1], [0.3, 1, -0.2], [0.1, -0.2, 1]])


@pytest.mark.parametrize("s", [1e-4, 1, 1e6])
def test_a_convex_set_of_squares_or_quotients(s):
    center, widths = s * WEIGHTS, s * np.array([0.1, 0.3, 0.2])
    ball = lr.ConvexSet(lambda u: [cp.sum(cp.square(u - center) / widths**2) <= 1])
    expected = center.sum() + np.linalg.norm(widths)
    assert least(cp.sum(lr.UncertainParameter(3, ball))) == approx(expected, rel=1e-5)
    bowl = lr.ConvexSet(lambda u: [center @ cp.inv_pos(u) <= 3.3, u <= 2 * center])
    expected = np.sqrt(center).sum() ** 2 / 3.3  # By Cauchy and Schwarz.
    assert least(-cp.sum(lr.UncertainParameter(3, bowl))) == approx(-expected, rel=1e-5)


@pytest.mark.parametrize("budget", [1e-4, 1e6, 1e8])
def test_logarithms_of_money(budget):
    x, price = cp.Variable(3), lr.UncertainParameter(3, lr.Box(WEIGHTS, 0.1))
    least(-WEIGHTS @ cp.log(x), spent := price @ x <= budget)
    assert x.value / budget == approx(WEIGHTS / 4.5 / (WEIGHTS + 0.1), rel=1e-3)
    assert spent.dual_value * budget == approx(4.5, rel=1e-3)


def test_duals_of_a_rebalanced_exponential_cone():
    t, w = cp.Variable(), cp.Variable()
    cone = cp.ExpCone(t, cp.Constant(1), w)
    least(-t, cone, w <= lr.UncertainParameter((), lr.Box.from_bounds(1e6, 2e6)))
    assert np.ravel(cone.dual_value) == approx([-1, np.log(1e6) - 1, 1e-6], rel=1e-3)


@pytest.mark.parametrize("units", [[1, 10, 100], [1e4, 1, 1]])
def test_a_matrix_whose_rows_have_their_own_units(units):
    def log_det(units):
        x = cp.Variable(3, nonneg=True)
        u = lr.UncertainParameter(3, lr.Ellipsoidal(WEIGHTS / units**2, 0.1 / units**2))
        matrix = cp.diag(x) + CORRELATION * np.outer(units, units)
        return least(-cp.log_det(matrix), u @ x <= 1) + 2 * np.log(units).sum()

    z = cp.Variable(3, nonneg=True)
    budget = [WEIGHTS @ z + 0.1 * cp.norm(z) <= 1]
    plain = cp.Problem(cp.Minimize(-cp.log_det(cp.diag(z) + CORRELATION)), budget)
    assert log_det(np.array(units)) == approx(plain.solve(cp.CLARABEL), rel=1e-4)


def test_an_uncertain_covariance_in_mixed_units():
    units, x = np.array([1, 10, 100]), cp.Variable(3, nonneg=True)
    box = lr.Box(CORRELATION * np.outer(units, units), 0.1 * np.outer(units, units))
    S = lr.UncertainParameter((3, 3), box & lr.ConvexSet(lambda S: [S >> 0, S == S.T]))
    expected = 1 / np.linalg.inv(CORRELATION + 0.1).sum()
    assert least(cp.quad_form(x, S), units @ x == 1) == approx(expected, rel=1e-5)


@pytest.mark.parametrize("budget", [1e4, 1e6])
def test_large_integers_in_quotients_and_squares(budget):
    u, z = lr.UncertainParameter(3, lr.Ellipsoidal(WEIGHTS, 0.2)), cp.Variable(3, nonneg=True)
    for cost, power in (
        (lambda v, s: cp.sum(cp.inv_pos(v)), -1),
        (lambda v, s: cp.sum_squares(v - s / 2), 2),
    ):
        rows = [WEIGHTS @ z + 0.2 * cp.norm(z) <= 1]
        relaxed = cp.Problem(cp.Minimize(cost(z, 1)), rows).solve(cp.CLARABEL)
        x = cp.Variable(3, integer=True)
        assert least(cost(x, budget), x >= 0, u @ x <= budget) / budget**power == approx(
            relaxed, 1e-3
        )


def test_a_dense_portfolio_on_which_the_solver_first_fails():
    rows, x = np.random.default_rng(0).normal(0.1, 1, (400, 60)), cp.Variable(60)
    u = lr.UncertainParameter(data=rows)
    value, ball = least(-u @ x, cp.sum(x) == 1), u.region()
    # The closed form on the efficient frontier.
    inverse, mean, one = np.linalg.inv(ball.scale @ ball.scale.T), ball.center, np.ones(60)
    a, b, c = one @ inverse @ one, one @ inverse @ mean, mean @ inverse @ mean
    assert -value == approx((b - np.sqrt(a * ball.radius**2 + b * b - a * c)) / a, rel=1e-5)


def test_parameters_that_cvxpy_would_mishandle_are_refused():
    x, p = cp.Variable(3), cp.Parameter(pos=True, value=0.3)
    with pytest.raises(lr.RobustRuleError, match="exponent is fixed"):
        least(x[0], cp.PowCone3D(*x, p))
    with pytest.raises(lr.RobustRuleError, match="not linear in the parameters"):
        least(cp.Variable(bounds=[1 / p, 9]))
    assert least(cp.Variable(bounds=[2 * p + 1, 9])) == approx(1.6)


@pytest.mark.filterwarnings("ignore:Power atom")
@pytest.mark.parametrize("s", [1e-6, 1e-3, 0.1, 1e2, 1e4, 1e7])
@pytest.mark.parametrize("approx_", [True, False])
def test_powers_and_quotients_of_decisions(approx_, s):
    x, y = cp.Variable(), cp.Variable(3)
    d = lr.UncertainParameter((), lr.Box.from_bounds(s, 2 * s))

    def power(base, p):
        return cp.power(base, p, approx=approx_)

    cases = [(least(power(x - d, p)), (s / 2) ** p) for p in (4, 8)]
    cases += [(least(power(x, p), x >= d), (2 * s) ** p) for p in (1.5, 2.7, 3)]
    cases += [(least(power(x, p), x <= d), s**p) for p in (-2, -1, -0.5)]
    cases += [
        (least(-power(x, 0.3), x <= d), -(s**0.3)),
        (least(-x, power(x, 3) + d * s**2 <= 10 * s**3), -2 * s),
        (least(cp.quad_over_lin(y, x), y >= 1, x <= d), 3 / s),
        (least(x / s + s * cp.inv_pos(x) + d / s), 4),
    ]
    assert [value / exact for value, exact in cases] == approx([1] * len(cases), rel=2e-5)


@pytest.mark.parametrize("approx_", [True, False])
def test_duals_of_a_rebalanced_power(approx_):
    x, t, d = cp.Variable(), cp.Variable(), lr.UncertainParameter((), lr.Box.from_bounds(1e3, 2e3))
    rows = [x >= d, cp.power(x, 3, approx=approx_) <= t]
    least(t, *rows)
    assert [row.dual_value for row in rows] == approx([3 * 2e3**2, 1], rel=1e-4)
