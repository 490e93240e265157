"""The projected subgradient method, against the exact counterpart and closed forms."""

import cvxpy as cp
import numpy as np
import pytest
import torch

import lropt_dsl as lr

CENTERS = np.random.default_rng(0).uniform(1, 3, (4, 5))
SHEAR = np.eye(5) + np.random.default_rng(1).normal(0, 0.3, (5, 5))
SETS = [
    lr.UnionOfBalls(CENTERS, 0.5),
    lr.UnionOfBalls(CENTERS, 0.5, p=1, scale=SHEAR),
    lr.Ellipsoidal(CENTERS[0], SHEAR, 0.8),
    lr.Box(CENTERS[0], SHEAR, 0.3),
    lr.NormBall(3, CENTERS[1], radius=0.7),
    lr.Budget(1.5, CENTERS[0], 0.6) | lr.Ellipsoidal(CENTERS[1], 0.4),
]


def linear(x, u):
    return u @ x


def on_simplex(given):
    x = cp.Variable(5, nonneg=True)
    return x, lr.UncertainParameter(5, given), [cp.sum(x) == 1]


def check(result, exact, tolerance):
    slack = 1e-6 * abs(exact)
    assert result.lower_bound - slack <= exact <= result.value + slack
    assert result.value == pytest.approx(exact, rel=tolerance)


@pytest.mark.parametrize("given", SETS, ids=repr)
def test_affine_cost(given):
    x, u, constraints = on_simplex(given)
    problem = lr.RobustProblem(cp.Minimize(u @ x), constraints)
    exact, dual = problem.solve(), constraints[0].dual_value
    result = lr.projected_subgradient(linear, x, u, constraints, steps=300)
    check(result, exact, 3e-3)
    assert result.gap < 0.01 * exact
    assert result.value == pytest.approx(problem.worst_case(u @ x).value, rel=1e-6)
    assert result.realization @ x.value == pytest.approx(result.value)
    assert constraints[0].dual_value == dual


@pytest.mark.parametrize("curvature", [0.05, 3])
@pytest.mark.parametrize("given", SETS, ids=repr)
def test_strictly_concave_cost(given, curvature):
    x, u, constraints = on_simplex(given)
    cost = u @ x + cp.sum_squares(x) - curvature * cp.sum_squares(u - CENTERS[0])
    exact = lr.RobustProblem(cp.Minimize(cost), constraints).solve()

    def concave(x, u):
        return u @ x + x @ x - curvature * (u - torch.tensor(CENTERS[0])).square().sum()

    check(lr.projected_subgradient(concave, x, u, constraints, steps=150), exact, 3e-3)


@pytest.mark.parametrize(("money", "weight"), [(1, 1), (1e6, 1e-4), (1e-6, 1e5)])
def test_a_knapsack_in_any_units(money, weight):
    x, u = cp.Variable(5), lr.UncertainParameter(5, lr.UnionOfBalls(-money * CENTERS, money / 2))
    constraints = [x >= 0, x <= weight, np.arange(1, 6) @ x <= 6 * weight]
    exact = lr.RobustProblem(cp.Minimize(u @ x), constraints).solve()
    check(lr.projected_subgradient(linear, x, u, constraints, steps=300), exact, 3e-3)


def test_the_papers_step_meets_its_bound():
    # The simplex has diameter sqrt 2, and the gradient u is no longer than `slope`.
    x, u, constraints = on_simplex(SETS[0])
    exact = lr.RobustProblem(cp.Minimize(u @ x), constraints).solve()
    slope, errors = np.linalg.norm(CENTERS, axis=1).max() + 0.5, []
    for steps in (25, 400):
        size = 2**0.5 / (slope * steps**0.5)
        errors.append(
            lr.projected_subgradient(linear, x, u, constraints, steps, size).value - exact
        )
        assert 0 <= errors[-1] <= 2**0.5 * slope / steps**0.5
    assert errors[1] < errors[0] / 2


def test_matrices_without_constraints():
    # The worst case is |X|^2 / 2 + <C, X> + |X|, which is least at -C (1 - 1 / |C|).
    center = np.array([[1.0, 2], [4, 2]])
    x, u = cp.Variable((2, 2)), lr.UncertainParameter((2, 2), lr.Ellipsoidal(center))
    result = lr.projected_subgradient(lambda x, u: (x * (x / 2 + u)).sum(), x, u, steps=200)
    assert result.value == pytest.approx(-8, rel=1e-4)
    assert x.value == pytest.approx(-0.8 * center, abs=1e-2)
    assert "200 projected steps" in str(result)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, u: {"cost": lambda x, u: (u @ x) ** 2}, "not concave"),
        (lambda x, u: {"cost": lambda x, u: u @ x - 5 * x @ x}, "not convex"),
        (lambda x, u: {"cost": lambda x, u: u * x}, "one number"),
        (lambda x, u: {"cost": lambda x, u: (-u @ x).log()}, "NaN"),
        (lambda x, u: {"constraints": [x <= -1]}, "infeasible"),
        (lambda x, u: {"constraints": [u @ x <= 1]}, "uncertain"),
        (lambda x, u: {"constraints": x <= 1}, "list"),
        (lambda x, u: {"x": cp.Variable(5, integer=True)}, "Integer"),
        (lambda x, u: {"u": on_simplex(lr.Polyhedral(np.eye(5), 1))[1]}, "union of balls"),
        (lambda x, u: {"step_size": 0}, "step_size"),
    ],
)
def test_refusals_leave_the_variable_alone(change, message):
    x, u, constraints = on_simplex(SETS[0])
    arguments = {"cost": linear, "x": x, "u": u, "constraints": constraints} | change(x, u)
    with pytest.raises(lr.LroptError, match=message):
        lr.projected_subgradient(**arguments, steps=30)
    assert x.value is None
