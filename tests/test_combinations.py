"""Features used together give the right answer, or a refusal that is true."""

import cvxpy as cp
import numpy as np
import pytest
from pytest import approx

import lropt_dsl as lr

POSITIVE = lr.Box.from_bounds(0, np.inf)


def capacity(u):
    x = cp.Variable(u.shape)
    return lr.RobustProblem(cp.Minimize(cp.sum(x)), [u <= x]), x


def test_rows_that_shaped_a_member_are_not_held_out_again():
    rows, fresh = np.split(np.random.default_rng(0).normal(10, 1, (5160, 30)), [160])
    u = lr.UncertainParameter(data=rows)
    u.uncertainty_set = u.uncertainty_set & POSITIVE
    other = lr.UncertainParameter(30, u.uncertainty_set, rows.copy())
    for each in (u, other):
        assert each.calibrate(0.2).contains(fresh).mean() == approx(0.8, abs=0.1)


def test_rows_that_are_a_set_s_points_are_not_held_out():
    rows, fresh = np.split(np.random.default_rng(0).normal(10, 1, (5400, 50)), [400])
    with pytest.raises(lr.DataError, match="made from 400 of the 400 rows"):
        capacity(lr.UncertainParameter(50, lr.Scenarios(rows), rows))[0].train()
    problem, x = capacity(lr.UncertainParameter(50, lr.Scenarios(rows[:330]), rows))
    assert problem.train().rows["certificate"] <= 70
    problem.solve()
    assert (fresh > x.value).any(axis=1).mean() <= 0.05


def test_rows_are_recognized_among_repeats_and_new_rows():
    rng = np.random.default_rng(0)
    rows = (rng.random((220, 1)) < 0.5) * rng.lognormal(size=(220, 5))
    earlier = lr.UncertainParameter(5, lr.Ellipsoidal(radius=1), rows[:200]).uncertainty_set
    for each in (earlier, lr.UnionOfBalls(np.unique(rows, axis=0))):
        with pytest.raises(lr.DataError, match="must be held out"):
            capacity(lr.UncertainParameter(5, each, rows))[0].train()


def test_a_box_plus_a_point_holds_its_own_points():
    region = lr.Box([0.1, 0.7], 0.3, 1) + lr.Ellipsoidal([0.2, 1.1], 1, 0)
    assert region.contains(
        np.random.default_rng(0).uniform(-0.29, 0.29, (99, 2)) + np.r_[0.3, 1.8]
    ).all()


def test_a_polyhedron_with_an_entry_pinned_at_zero():
    segment = lr.Polyhedral(np.r_[np.eye(2), -np.eye(2)], [2e3, 0, 0, 0]).scaled(0.5)
    assert segment.contains([[501, 0], [499, 0]]).tolist() == [True, False]


def test_known_values_that_recur_in_the_data_spend_no_rows():
    rows = np.random.default_rng(0).integers(3, size=200)
    assert capacity(lr.UncertainParameter((), lr.Scenarios([0, 1, 2]), rows))[0].train().issued


@pytest.mark.parametrize("paired", [False, True])
def test_without_a_certificate_the_cvar_of_all_rows_meets_kappa_as_written(paired):
    rng = np.random.default_rng(0)
    z = lr.ContextParameter(1, rng.uniform(size=(500, 1)))
    rows = z.data + rng.lognormal(0, [0.3, 1], (500, 2)) * [1, 100]
    problem, x = capacity(lr.UncertainParameter(2, lr.Box(context=z if paired else None), rows))
    problem.train(beta=None, kappa=-2, steps=10)
    stock = problem.solve_many({z: z.data})[x] if paired else (problem.solve(), x.value)[1]
    assert np.sort((rows - stock).max(axis=1))[-25:].mean() == approx(-2.05, abs=0.05)


def test_the_reported_objective_is_over_every_instance():
    rng, x = np.random.default_rng(0), cp.Variable()
    y = lr.ContextParameter(2, rng.lognormal(0, 1.5, (200, 2)), paired=False)
    u = lr.UncertainParameter(data=rng.lognormal(0, [0.1, 1], (500, 2)))
    result, ball = lr.RobustProblem(cp.Minimize(x), [y @ u <= x]).train(steps=10), u.region()
    exact = y.data @ ball.center + ball.radius * np.linalg.norm(y.data @ ball.scale, axis=1)
    assert result.objective == approx(exact.mean())


def test_a_file_knows_its_context_and_its_sampler(tmp_path):
    first, second, rows = np.random.default_rng(0).normal(size=(3, 100, 1))

    def declare(which, sampler):
        contexts = [lr.ContextParameter(1, first), lr.ContextParameter(1, second)]
        u = lr.UncertainParameter(1, lr.ConformalUnion(contexts[which], sampler), rows)
        return lr.RobustProblem(cp.Minimize(cp.sum(u + contexts[0] + 2 * contexts[1])))

    def normal(spread, own=None):
        return lambda z, k, rng: (own or rng).normal(0, spread, (len(z), k, 1))

    declare(0, normal(1)).save(path := tmp_path / "a")
    declare(0, normal(1)).load(path)
    with pytest.raises(lr.ModelError, match="another context"):
        declare(1, normal(1)).load(path)
    with pytest.raises(lr.ModelError, match="other draws"):
        declare(0, normal(2)).load(path)
    with pytest.raises(lr.DataError, match="new draws on every call"):
        declare(0, normal(1, np.random.default_rng(0))).save(path)


@pytest.mark.parametrize("risk", [lr.expectation, lambda u: lr.cvar(u, 0.5)])
def test_scenarios_have_no_probabilities(risk):
    u = lr.UncertainParameter((), lr.Scenarios([1, 2, 3, 10]))
    with pytest.raises(lr.RobustRuleError, match="Wasserstein"):
        lr.RobustProblem(cp.Minimize(risk(u))).solve()


def test_a_set_may_not_hide_a_decision_or_a_parameter():
    x = cp.Variable(bounds=[0, 1])
    u = lr.UncertainParameter((), lr.Box(0, 20) & lr.ConvexSet(lambda u: [u <= 10 - 8 * x]))
    with pytest.raises(lr.DataError, match="has the decision"):
        lr.RobustProblem(cp.Minimize(u + x)).solve()
    with pytest.raises(lr.DataError, match="support has a parameter"):
        lr.Wasserstein(0.5, support=lr.Box(0, 1, cp.Parameter()))


def test_a_single_point_or_ball_in_a_combination():
    for ball in (lr.Scenarios([[5, 5]]) + lr.Ellipsoidal(0, 1, 1), lr.UnionOfBalls([[5, 5]], 1)):
        problem = capacity(lr.UncertainParameter(2, ball & lr.Box.from_bounds(0, 5.5)))[0]
        assert problem.solve() == approx(11)
        assert problem.evaluate([[5, 5], [4, 4]]).coverage == 0.5


def test_scenarios_plus_a_ball_are_calibrated_as_a_union_of_balls():
    rows, centers = np.random.default_rng(0).lognormal(0, 0.5, (100, 2)), [[1, 1], [2, 2]]
    sets = lr.Scenarios(centers) + lr.Ellipsoidal([0, 0], 1), lr.UnionOfBalls(centers)
    summed, union = (capacity(lr.UncertainParameter(2, each, rows))[0].solve() for each in sets)
    assert summed == approx(union, rel=1e-5)


def test_a_nonlinear_coefficient_beside_distributions_or_an_approximation():
    u = lr.UncertainParameter((), lr.Wasserstein(0.1, support=POSITIVE), [1, 2, 3])
    x, v = cp.Variable(), lr.UncertainParameter((), lr.Box.from_bounds(1, 2))
    assert lr.RobustProblem(cp.Minimize(lr.expectation(u * x**2 - x))).solve() == approx(
        -1 / 8.4, 1e-5
    )
    with pytest.raises(lr.RobustRuleError, match="uncertain equality"):
        lr.RobustProblem(cp.Minimize(0), [lr.expectation(u) <= cp.Variable(), x == v]).solve()
    d, q = lr.UncertainParameter(14, lr.Ellipsoidal(5, 2, 1)), cp.Variable(14)
    cost = cp.norm1(cp.cumsum(q - d)) + d @ cp.square(q) / 100
    bound = lr.RobustProblem(cp.Minimize(cost), approximate=True).solve()
    draws = d.region().sample(1000)
    assert (
        abs((q.value - draws).cumsum(axis=1)).sum(axis=1) + draws @ q.value**2 / 100
    ).max() < bound


def test_a_tiebreak_with_a_matrix_that_is_not_symmetric():
    S = lr.UncertainParameter((2, 2), lr.Scenarios([[[2, 1], [0, 2]], [[1, 0], [0, 1]]]))
    x = cp.Variable(2)
    problem = lr.RobustProblem(cp.Minimize(cp.quad_form(x, S)), [cp.sum(x) == 1])
    assert problem.solve(tiebreak="center") == approx(1.25)


@pytest.mark.parametrize(
    "constraints",
    [
        lambda u: [cp.norm(np.tri(3) @ u - 0.5, 3) <= 1.5, cp.sum(cp.exp(u[:2])) <= 3 + u[2]],
        lambda u: [cp.hstack([u, 0.3])[1:] / [1, 2, 3] >= -0.4, cp.log_sum_exp(u) <= 1.5],
        lambda u: [cp.sum(cp.sqrt(u + 1)) >= 2.5, cp.norm1(u) + cp.maximum(u, [0, 1, 0]) <= 3],
    ],
)
def test_membership_of_many_points_agrees_with_cvxpy_point_by_point(constraints):
    points, v = np.random.default_rng(0).normal(size=(60, 3)), cp.Variable(3)
    with np.errstate(invalid="ignore"):
        expected = [all(np.all(c.expr.value <= 0) for c in constraints(v)) for v.value in points]
    region = lr.UncertainParameter(3, lr.ConvexSet(constraints)).region()
    assert region.contains(points).tolist() == expected and 0 < sum(expected) < 60


def test_a_symmetric_parameter_is_followed_from_solve_to_solve():
    x, u, y = cp.Variable(2), lr.UncertainParameter(2, lr.Box(1, 1)), cp.Parameter(value=0)
    S = cp.Parameter((2, 2), symmetric=True)
    problem = lr.RobustProblem(cp.Minimize(cp.sum(S @ x) + y), [u <= x])
    for factor in (1, 2, 3):
        S.value = factor * np.eye(2)
        assert [problem.solve(), *problem.solve_many({y: [0]}).values] == approx([4 * factor] * 2)


def test_a_later_solve_sets_all_that_the_first_does():
    def solved(prices):
        x, price = cp.Variable(2, nonneg=True), cp.Parameter(2)
        rows = [lr.UncertainParameter(2, lr.Ellipsoidal([1, 2], 0.3)) @ x <= 4, x[0] <= price[1]]
        problem = lr.RobustProblem(cp.Maximize(price @ x + price[0] - cp.sum_squares(x)), rows)
        for price.value in prices:
            problem.solve()
        return problem.status, np.hstack([problem.value, x.value, *(r.dual_value for r in rows)])

    status, numbers = solved([[1, 1], [2, -1], [9, 1.5]])
    assert (status, approx(numbers, abs=1e-9)) == solved([[9, 1.5]])
    assert solved([[1, 1], [2, -1]])[0] == "infeasible"


def test_an_infinite_limit_spoils_no_other_row():
    u, x = lr.UncertainParameter((), lr.Box.from_bounds(1, 3)), cp.Variable()
    problem = lr.RobustProblem(cp.Minimize(x), [u <= x, u * x <= cp.Parameter(value=np.inf)])
    assert problem.evaluate([1, 2, 3, 4]).violation == 0.25
