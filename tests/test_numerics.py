"""Numbers of very different sizes give the exact answer or an error, never a wrong one."""

from itertools import combinations

import cvxpy as cp
import numpy as np
import pytest
from pytest import approx

import lropt_dsl as lr

SIZES = [1e-7, 1e-4, 1e6, 1e9]


def least(cost, *constraints, **options):
    return lr.RobustProblem(cp.Minimize(cost), constraints).solve(**options)


@pytest.mark.parametrize("s", SIZES)
@pytest.mark.parametrize(("kind", "pair"), [(lr.Ellipsoidal, 7 + 0.5**0.5), (lr.Box, 8)])
def test_integer_models(kind, pair, s):
    u, x = (
        lr.UncertainParameter(4, kind(np.arange(3, 7) * s, 0.5 * s)),
        cp.Variable(4, boolean=True),
    )
    assert least(-np.array([4, 5, 7, 8]) @ x, u @ x <= 11.01 * s) == approx(-13)
    assert least(u @ x, cp.sum(x) >= 2) / s == approx(pair, rel=1e-5)


@pytest.mark.parametrize("big", [1e4, 1e7, 1e9])
def test_big_m(big):
    u, x = lr.UncertainParameter(2, lr.Box([1, 2], 0.5)), cp.Variable(2, nonneg=True)
    z = cp.Variable(2, boolean=True)
    assert least(u @ x + [10, 5] @ z, x <= big * z, cp.sum(x) >= 1) == approx(7.5)


@pytest.mark.parametrize("offset", [1e6, 1e8])
def test_large_offsets(offset):
    u, x = lr.UncertainParameter(2, lr.Ellipsoidal([offset, offset])), cp.Variable(2)
    assert least(cp.norm(x - u)) == approx(1, rel=1e-5)
    assert least(cp.sum_squares(x - u)) == approx(1, rel=1e-5)
    v = lr.UncertainParameter((), lr.Wasserstein(0.1), offset + np.array([1, 2, 6]))
    assert least(lr.expectation(cp.abs(v - x[0]))) == approx(5 / 3 + 0.1, rel=1e-5)


@pytest.mark.parametrize("s", SIZES)
def test_squares_and_roots(s):
    for square in (cp.sum_squares, cp.square, lambda u: cp.quad_form(u, np.eye(2))):
        u = lr.UncertainParameter(2, lr.ConvexSet(lambda u, f=square: [f(u) <= s * s]))
        assert least(u[0]) / s == approx(1, rel=1e-5)
    v, x = lr.UncertainParameter((), lr.Box.from_bounds(s, 2 * s)), cp.Variable(2)
    assert least(-cp.square(v - 3 * s)) / s**2 == approx(-1, rel=1e-5)
    assert least(cp.sqrt(v)) / s**0.5 == approx(2**0.5, rel=1e-5)
    w = lr.UncertainParameter(2, lr.Ellipsoidal([s, s], s))
    assert least(cp.sum_squares(w - x)) / s**2 == approx(1, rel=1e-5)


@pytest.mark.parametrize("upper", [1e6, 1e9, np.inf])
def test_a_loose_support(upper):
    u = lr.UncertainParameter(
        (), lr.Wasserstein(0.1, support=lr.Box.from_bounds(0, upper)), [1, 2, 3]
    )
    assert least(lr.cvar(-u, 0.5)) == approx(-4 / 3 + 0.2, rel=1e-5)


def test_a_relaxation_is_judged_by_its_own_term():
    y, z = cp.Variable(bounds=[0, 3]), cp.Variable()
    u, v = (lr.UncertainParameter((), lr.Box.from_bounds(-2 * s, -s)) for s in (1, 1e-9))
    for rows in ([u * y**2 + z <= 1e7 - 1, z == 1e7], [v * y**2 <= -1e-9]):
        with pytest.raises(lr.RobustRuleError, match="wrong sign"):
            least(y, *rows)


def test_a_dear_unused_option_hides_no_violation():
    rng, x = np.random.default_rng(0), cp.Variable(2, nonneg=True)
    u = lr.UncertainParameter(data=rng.normal([5e6, 1], [1e6, 0.3], (1000, 2)))
    problem = lr.RobustProblem(cp.Minimize(u @ x), [cp.sum(x) == 1])
    problem.train(learn="size")
    assert 1.64 < (problem.solve() - 1) / 0.3 < 2.5


def test_a_power_is_concave_only_above_zero():
    u = lr.UncertainParameter((), lr.Box.from_bounds(0.5, 2))
    assert least(-(u**3)) == approx(-0.125, rel=1e-5) and least(-cp.inv_pos(u)) == approx(-0.5)
    u.uncertainty_set = u.uncertainty_set.scaled(3)
    for power in (u**3, cp.inv_pos(u)):
        with pytest.raises(lr.RobustRuleError, match="argument is negative"):
            least(-power)


def test_sets_that_only_touch_are_refused():
    u = lr.UncertainParameter(2, lr.Ellipsoidal([-1, 0]) & lr.Ellipsoidal([1, 0]))
    with pytest.raises(lr.DataError, match="only touch"):
        least(u[1])


def test_a_parameter_changed_in_place_is_followed():
    center = cp.Parameter(2, value=np.zeros(2))
    problem = lr.RobustProblem(
        cp.Minimize(cp.sum(cp.exp(lr.UncertainParameter(2, lr.Box(center)))))
    )
    problem.solve()
    center.value[:] = 1
    assert problem.solve() == approx(2 * np.e**2)


def test_a_slice_that_has_lost_its_parameter():
    p, x = cp.Parameter(2, value=[1, 2]), cp.Variable(3)
    problem = lr.RobustProblem(cp.Minimize(cp.sum(x) + p[0]), [0.5 * cp.hstack([p, x])[2:] >= 1])
    assert [problem.solve(), *problem.solve_many({p: [[3, 0]]}).values] == approx([7, 9])


def test_a_tiebreak_with_a_risk_measure():
    u, x = (
        lr.UncertainParameter(2, lr.Wasserstein(0), [[1, 1], [3, 4]]),
        cp.Variable(2, nonneg=True),
    )
    assert least(lr.cvar(u @ x, 0.5), cp.sum(x) == 1, tiebreak="center") == approx(3)


@pytest.mark.parametrize("s", [1e-4, 1e3, 1e5, 1e7])
def test_squares_of_decisions(s):
    x, t, d = cp.Variable(), cp.Variable(), lr.UncertainParameter((), lr.Box.from_bounds(s, 2 * s))
    assert least(cp.square(x - d)) / s**2 == approx(0.25, rel=1e-5)
    assert least(t, cp.square(x) + d * s <= t, x >= s) / s**2 == approx(3, rel=1e-5)


@pytest.mark.parametrize("total", [1e-4, 1, 1e5])
@pytest.mark.parametrize("kind", [lr.Ellipsoidal, lr.Scenarios])
def test_an_equality_that_holds_because_shares_add_up(kind, total):
    rows = total * np.random.default_rng(0).dirichlet([5, 5, 5], 100)
    u, x = lr.UncertainParameter(3, kind(), rows), cp.Variable(nonneg=True)
    assert least(-x, cp.sum(x * u) == total * x, x <= 5) == approx(-5, rel=1e-5)


@pytest.mark.parametrize("weights", [[0.1, 0.2, 0.7], [0.7, 0.2, 0.1]])
def test_terms_that_cancel_to_within_rounding_constrain_nothing(weights):
    u, x = lr.UncertainParameter((), lr.Box.from_bounds(1e3, 3e3)), cp.Variable()
    for term in (u * x, x):
        assert least(-x, cp.sum(cp.multiply(weights, term)) == term, x <= 5) == approx(-5)


@pytest.mark.parametrize("s", [1e-3, 0.02, 30])
def test_integers_with_a_small_ellipsoid(s):
    rng, x, z = np.random.default_rng(1), cp.Variable(5, nonneg=True), cp.Variable(5, boolean=True)
    mean, root, w = rng.uniform(1, 2, 5), 0.5 * rng.normal(size=(5, 5)), cp.Variable(3, nonneg=True)
    best = max(
        cp.Problem(cp.Maximize(mean[c] @ w - cp.norm(root[c].T @ w)), [cp.sum(w) == 1]).solve()
        for c in map(list, combinations(range(5), 3))
    )
    u = lr.UncertainParameter(5, lr.Ellipsoidal(s * mean, s * root, 1))
    rows = [cp.sum(x) == 1, x <= z, cp.sum(z) <= 3]
    assert least(-u @ x, *rows) == approx(-s * best, rel=1e-5)
    assert least(0, *rows, u @ x >= 1.001 * s * best) == np.inf


@pytest.mark.parametrize(("offset", "s"), [(1e7, 1), (0, 1e-8)])
def test_membership_goes_by_the_width_of_a_set(offset, s):
    faces, reach = np.r_[np.eye(2), -np.eye(2)], 2 * s
    for each in (
        lr.Ellipsoidal([offset, offset], s, 1) + lr.Box(0, s, 1),
        lr.Polyhedral(faces, faces @ [offset, offset] + reach),
        lr.ConvexSet(lambda u: [u <= offset + reach, u >= offset - reach]),
    ):
        points = offset + s * np.array([[1.9, 0], [2.5, 0]])
        assert lr.UncertainParameter(2, each).region().contains(points).tolist() == [True, False]


@pytest.mark.parametrize("s", [1e-9, 1, 1e4])
def test_emptiness_is_seen_in_any_units(s):
    for each in (
        lr.Box([0, 0], s, 1) & lr.Ellipsoidal([3 * s, 0], s, 1),
        lr.Box([4 * s, 4 * s], [s, 0], 1) & lr.Scenarios(s * np.array([[4, 4.004], [9, 9]])),
    ):
        with pytest.raises(lr.EmptySetError):
            least(lr.UncertainParameter(2, each)[0])


def test_the_worst_case_over_an_unbounded_set_ignores_noise():
    u = lr.UncertainParameter(2, lr.Box.from_bounds(0, np.inf))
    x, y = cp.Variable(2), lr.DecisionRule(2, u)
    problem = lr.RobustProblem(cp.Maximize(cp.sum(x)), [u @ (x - 1) <= 0, y == 2 * u])
    problem.solve()
    assert np.hstack([problem.worst_case(c).value for c in problem.constraints]) == approx(
        0, abs=1e-6
    )
    assert problem.worst_case(u @ x).value == np.inf


def test_a_row_that_would_vanish_is_refused():
    box = lr.UncertainParameter((), lr.Box.from_bounds(-2, -1))
    ball = lr.UncertainParameter((), lr.Wasserstein(0.1), [-1, 1, 2])
    for cost in (cp.log(box), lr.expectation(cp.log(ball))):
        with pytest.raises(lr.RobustRuleError, match="constrain nothing"):
            least(cp.maximum(cost, -50))


def test_an_empty_part_with_unbounded_members_is_refused():
    strips = lr.Polyhedral([[0, 1], [1, 0]], [1, 3]) | lr.Polyhedral([[0, -1]], [-5])
    with pytest.raises(lr.DataError, match="empty part"):
        least(lr.UncertainParameter(2, strips & lr.Polyhedral([[0, 1]], [2]))[0])


@pytest.mark.parametrize("offset", [1e3, 1e4, 1e6])
def test_the_square_of_a_small_difference(offset):
    d = lr.UncertainParameter((), lr.Box.from_bounds(offset, offset + 2))
    assert least(cp.square(cp.Variable() - d)) == approx(1, rel=1e-5)


def test_a_span_past_double_precision_is_not_called_optimal():
    u, x = lr.UncertainParameter(2, lr.Ellipsoidal([1, 2], 0.5)), cp.Variable(3, nonneg=True)
    problem = lr.RobustProblem(cp.Minimize(u @ x[:2] + 1e15 * x[2]), [cp.sum(x) >= 1])
    with pytest.warns(UserWarning, match="inaccurate"):
        problem.solve()
    assert problem.status == "optimal_inaccurate"


def test_a_big_m_row_holds_even_if_its_switch_is_free():
    u = lr.UncertainParameter(3, lr.Box([1, 1, 1.1], 0.2))
    x, z = cp.Variable(3, nonneg=True), cp.Variable(3, boolean=True)
    least(-u @ x, x <= 3e7 * z, cp.sum(x) == 1, cp.sum(z) <= 2)
    assert (x.value[2], z.value[2]) == approx((1, 1))
