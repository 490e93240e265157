"""What the language accepts beyond affine rows, and the faults that it must not have."""

from itertools import product

import cvxpy as cp
import numpy as np
import pytest
from pytest import approx

import lropt_dsl as lr

RNG = np.random.default_rng(0)


def worst(expression, *constraints, **options):
    return lr.RobustProblem(cp.Minimize(expression), constraints, **options).solve()


def box(lower, upper, shape=None):
    return lr.UncertainParameter(
        np.shape(lower) if shape is None else shape, lr.Box.from_bounds(lower, upper)
    )


def test_sums_of_maxima_are_not_bounded_term_by_term():
    u = lr.UncertainParameter(4)
    assert worst(cp.norm1(u)) == approx(2) and worst(cp.sum(cp.pos(u))) == approx(2)
    v = box(-1.0, 1.0)
    assert worst(cp.pos(v) + cp.pos(-v)) == approx(1)
    w = box([-1, -1], [1, 1])  # The linear term reads both terms' entries.
    assert worst(cp.abs(w[0] + w[1]) + cp.abs(w[0] - w[1]) - w[0]) == approx(3)


def test_200_products_over_a_box_stay_small():
    low, high = RNG.uniform(1, 2, 200), RNG.uniform(3, 4, 200)
    u, x = box(low, high), cp.Variable(200)
    problem = lr.RobustProblem(cp.Minimize(cp.sum(3 * cp.pos(u - x) + cp.pos(x - u))))
    assert problem.solve() == approx(0.75 * (high - low).sum())
    assert sum(v.size for v in problem.counterpart().variables()) < 1000
    found = problem.worst_case(problem.objective)
    assert found.value == approx(problem.value)
    assert np.maximum(3 * (found[u] - x.value), x.value - found[u]).sum() == approx(found.value)


def test_a_large_sum_is_refused_or_safely_bounded():
    u = lr.UncertainParameter(40)
    with pytest.raises(lr.RobustRuleError, match=r"(?s)4,096.*approximate=True"):
        worst(cp.norm1(u))
    problem = lr.RobustProblem(cp.Minimize(cp.norm1(u)), approximate=True)
    assert np.sqrt(40) <= problem.solve() <= 40 + 1e-6 and "APPROXIMATE" in problem.explain()
    assert worst(cp.norm1(u[:5]), approximate=True) == approx(np.sqrt(5))


def test_squares_and_norms_over_an_ellipsoid():
    S, root = RNG.normal(size=(3, 3)), RNG.normal(size=(3, 3))
    u, x = lr.UncertainParameter(3, lr.Ellipsoidal([1, 2, 3], S, 1)), cp.Variable(3)
    top = np.linalg.norm(root @ S, 2)  # The smallest enclosing ball is centered too.
    assert worst(cp.norm(root @ (u - x))) == approx(top) and x.value == approx([1, 2, 3], abs=1e-3)
    assert worst(cp.sum_squares(root @ (u - x))) == approx(top**2)
    assert worst(cp.quad_form(u - x, root.T @ root)) == approx(top**2)
    centered = u - np.array([1, 2, 3])
    assert worst(cp.quad_form(centered, root.T @ root)) == approx(top**2)
    assert worst(centered @ centered) == approx(np.linalg.norm(S, 2) ** 2)
    t = cp.Variable()
    assert worst(t, cp.SOC(t, centered)) == approx(np.linalg.norm(S, 2))


def test_nonlinear_atoms_are_not_taken_for_zero():
    u, x = box(1.0, 2.0), cp.Variable(nonneg=True)
    assert worst(u * u) == approx(4) and worst(cp.exp(u)) == approx(np.e**2)
    assert worst(-x, x * cp.inv_pos(u) <= 3) == approx(-3)
    scenarios = lr.UncertainParameter(2, lr.Scenarios([[1, -2], [2, 0.5]]))
    assert worst(-x, x / scenarios[0] + scenarios[0] * scenarios[1] <= 2) == approx(-2)


def test_concave_terms():
    u, x = lr.UncertainParameter(2, lr.Polyhedral(np.ones((1, 2)), [3])), cp.Variable(2)
    # With weights x, the best split of 3 is in proportion to x.
    value = worst(x @ cp.log(u), x >= 0, x == [1, 2])
    assert value == approx(2 * np.log(2))
    wide = box(-9.0, 9.0, 2)
    assert worst(x @ wide - cp.quad_form(wide, np.diag([1.0, 2])), x == 2) == approx(1.5)
    assert worst(cp.maximum(cp.sqrt(wide[0]) - wide[0], -cp.norm(wide - 1) + 0.1)) == approx(0.25)


def test_a_concave_term_sees_the_gaps_in_a_union():
    u = lr.UncertainParameter((), lr.UnionOfBalls([-3, 3], 1))
    assert worst(-cp.square(u)) == approx(-4)


def test_a_nonlinear_coefficient_is_exact_or_refused():
    x = cp.Variable(2)
    assert worst(box([1, 1], [2, 4]) @ cp.square(x), cp.sum(x) == 3) == approx(12)
    with pytest.raises(lr.RobustRuleError, match="wrong sign"):
        worst(box([-2, -2], [-1, -1]) @ cp.square(x), cp.abs(x) <= 1)
    S = lr.UncertainParameter((2, 2), lr.Scenarios([np.eye(2), [[0, 9], [9, 0]]]))
    with pytest.raises(lr.RobustRuleError, match="semidefinite"):
        worst(cp.quad_form(x, S), x == 1)


def test_an_uncertain_matrix_inequality_over_a_box():
    u, t = box([0, -1], [1, 2]), cp.Variable()
    matrix = cp.bmat([[t - u[0], u[1]], [u[1], t]])
    assert worst(t, matrix >> 0) == approx((1 + np.sqrt(17)) / 2)


def test_parameters_range_independently_and_constants_count_once():
    u, v, x = box([0, 1], [1, 3]), lr.UncertainParameter(2), cp.Variable(2)
    assert worst((u + v + 1) @ x + 5 + (u[0] + 2), x == [3, 4]) == approx(15 + 5 + 7 + 5 + 3)


def test_products_of_parameters():
    p, q, u, x = cp.Parameter(2), cp.Parameter(pos=True), box([1, 1], [2, 3]), cp.Variable(2)
    problem = lr.RobustProblem(cp.Minimize(cp.exp(q) * (p @ cp.multiply(u, x)) / q), [x == q * q])
    for p.value, q.value in (([1, -1], 2.0), ([0, 3], 0.5)):
        top = np.maximum(p.value, p.value * [2, 3]).sum()
        assert problem.solve() == approx(np.exp(q.value) * q.value * top)
    assert problem.counterpart().is_dpp()


def test_integers():
    values, weights = np.array([5, 4, 3, 6]), np.array([2.0, 3, 1, 4])
    x, u = cp.Variable(4, boolean=True), lr.UncertainParameter(4, lr.Budget(1, weights, 1))
    feasible = [c for c in product((0, 1), repeat=4) if weights @ c + max(c) <= 7]
    problem = lr.RobustProblem(cp.Maximize(values @ x), [u @ x <= 7])
    assert problem.solve() == approx(max(values @ c for c in feasible))
    assert problem.solver_stats.solver_name == "HIGHS"


def test_scip_is_named_when_it_is_missing(monkeypatch):
    monkeypatch.setattr(cp, "installed_solvers", lambda: ["CLARABEL", "HIGHS"])
    x = cp.Variable(2, integer=True)
    with pytest.raises(lr.SolveError, match="pyscipopt"):
        worst(-cp.sum(x), lr.UncertainParameter(2) @ x <= 3)


def test_duals_are_sensitivities():
    u, x, b = (
        lr.UncertainParameter(2, lr.Ellipsoidal([2, 1], 0.5, 1)),
        cp.Variable((2, 2)),
        cp.Parameter((2, 2)),
    )
    rule = lr.DecisionRule((), u)
    rows = [cp.abs(x - u) + cp.multiply(x, u) <= b, rule == u[0] + x[0, 1] + b[0, 0]]
    problem = lr.RobustProblem(cp.Minimize(cp.sum_squares(x - 5) + rule), rows)
    b.value = base = np.array([[4.0, 5], [6, 3]])
    problem.solve()
    duals = rows[0].dual_value + np.diag([rows[1].dual_value, 0])
    for i in np.ndindex(2, 2):
        step, values = 1e-3 * (np.arange(4).reshape(2, 2) == 2 * i[0] + i[1]), []
        for b.value in (base - step, base + step):
            values.append(problem.solve())
        assert duals[i] == approx((values[0] - values[1]) / 2e-3, rel=1e-3)


def test_a_rule_is_more_than_its_intercept():
    u = box([0, 0, 0], [1, 1, 1])
    rule = lr.DecisionRule(2, [u[0], u[2:]], mask=[[1, 0], [1, 1]])
    problem = lr.RobustProblem(cp.Minimize(0), [rule == cp.hstack([1 + 2 * u[0], u[0] - u[2]])])
    problem.solve()
    assert rule.slopes == approx(np.array([[2, 0], [1, -1]]), abs=1e-6)
    assert rule([[1, 1], [0, 2]]) == approx(np.array([[3, 0], [1, -2]]), abs=1e-6)
    assert sum(v.size for v in problem.counterpart().variables()) == 5
    with pytest.raises(lr.ModelError, match="intercept"):
        _ = rule.value


def test_statuses():
    u, x = box(1.0, 2.0), cp.Variable()
    for constraints, status, value in (
        ([x >= u, x <= 1.5], "infeasible", np.inf),
        ([x <= u], "unbounded", -np.inf),
    ):
        problem = lr.RobustProblem(cp.Minimize(x), constraints)
        assert (problem.solve(), problem.status, x.value) == (value, status, None)


def test_long_sums_and_deep_recursions():
    u, x = box(0.0, 1.0, 200), cp.Variable(200)
    stock, limits = 0, []
    for t in range(200):
        stock = 0.99 * stock + x[t] - u[t]
        limits.append(stock >= 0)
    assert worst(cp.sum(x), *limits) == approx(200)
    deep = lr.RobustProblem(cp.Minimize(cp.sum(x) + 0 * stock), limits)
    assert deep.solve(tiebreak="center") == approx(200)
    backlog = 0
    for t in range(200):
        backlog = cp.pos(backlog + u[t] - 0.5)
    assert worst(backlog) == approx(100)
    assert worst(cp.sum([u[i % 200] * 1e-2 for i in range(10_000)])) == approx(100)


U, X = lr.UncertainParameter(3, name="u"), cp.Variable(3, name="x")
REFUSED = {
    "x / u": (lambda: cp.sum(X / U), "x / u"),
    "u * v": (lambda: U[0] * U[1] + X[0], r"u\[0\] \* u\[1\]"),
    "exp": (lambda: cp.sum(X) + cp.sum(cp.exp(U)), r"^exp\(u\)"),
    "minimum": (lambda: cp.sum(cp.minimum(X, U)), r"^minimum\(x, u\)"),
    "unsigned": (lambda: cp.Parameter(3, value=[1, 1, 1]) @ cp.abs(U), "nonneg=True"),
    "two norms": (lambda: cp.norm(U - X) + cp.norm(U), "S-lemma"),
    "norm and linear": (lambda: cp.norm(U - X) + U[0], "beside the norm"),
    "concave in x": (lambda: U @ X - cp.norm(X), "not convex in the decisions"),
    "bilinear": (lambda: (U @ X) * X[0], "both hold decisions"),
    "rule times u": (lambda: lr.DecisionRule(3, U) @ U, "neither convex nor concave"),
    "bounds": (lambda: cp.sum(cp.Variable(3, bounds=[U, 5])), "bounds"),
    "threshold": (lambda: cp.huber(X[0], cp.abs(lr.UncertainParameter())), "threshold"),
    "exponent": (lambda: cp.power(X[0], lr.UncertainParameter()), "exponent"),
    "domain": (lambda: cp.inv_pos(box(-1.0, 2.0)), "undefined"),
    "cumprod": (lambda: cp.sum(cp.cumprod(U)), "neither convex nor concave"),
}


@pytest.mark.parametrize(("build", "message"), REFUSED.values(), ids=REFUSED)
def test_refusals_show_the_smallest_subexpression(build, message):
    with pytest.raises(lr.RobustRuleError, match=message):
        worst(build())


def test_large_parameters_multiply_decisions_and_uncertainty():
    rng = np.random.default_rng(0)
    P, Q = cp.Parameter((150, 200)), cp.Parameter((150, 200))
    center, x = cp.Parameter((150, 200)), cp.Variable(200)
    U, top = lr.UncertainParameter((150, 200), lr.Box(center, 0.5)), cp.Variable(150)
    problem = lr.RobustProblem(cp.Minimize(cp.sum(top)), [(P + U) @ x + Q[:, 0] <= top, x == 2])
    for _ in range(2):
        P.value, Q.value, center.value = rng.normal(size=(3, 150, 200))
        expected = 2 * (P.value + center.value + 0.5).sum(axis=1) + Q.value[:, 0]
        problem.solve()
        assert top.value == approx(expected, abs=1e-5)
    assert problem.solve_many({P: [P.value, P.value + 1]})[top] == approx(
        np.array([expected, expected + 400]), abs=1e-5
    )
