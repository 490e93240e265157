"""Counterparts against hand derivations, and against direct maximization over the set."""

from itertools import product

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from pytest import approx

import lropt_dsl as lr

RNG = np.random.default_rng(0)
CENTER, SCALE, WIDTHS = (
    RNG.uniform(1, 2, 3),
    0.2 * RNG.normal(size=(3, 4)),
    RNG.uniform(0.1, 0.4, 3),
)
CENTERS = CENTER + 0.3 * RNG.normal(size=(4, 3))
SUPPORTS = {
    "ellipsoid": (
        lr.Ellipsoidal(CENTER, SCALE, 1.5),
        lambda a: CENTER @ a + 1.5 * cp.norm(SCALE.T @ a),
    ),
    "box": (lr.Box(CENTER, WIDTHS, 2), lambda a: CENTER @ a + 2 * WIDTHS @ cp.abs(a)),
    "union": (lr.UnionOfBalls(CENTERS, 0.3), lambda a: cp.max(CENTERS @ a) + 0.3 * cp.norm(a)),
}
each_set = pytest.mark.parametrize(("region", "support"), SUPPORTS.values(), ids=SUPPORTS)


def by_hand(objective, constraints):
    return cp.Problem(objective, constraints).solve(solver=cp.CLARABEL)


@each_set
@pytest.mark.parametrize("beside", [cp.norm, cp.norm1, cp.sum_squares, cp.log_sum_exp, cp.sum])
def test_a_convex_term_beside_an_uncertain_one(region, support, beside):
    x, u = cp.Variable(3), lr.UncertainParameter(3, region)
    goal = cp.Minimize(cp.quad_form(x, np.eye(3) + 0.5) - [3, 9, 5] @ x)
    problem = lr.RobustProblem(goal, [row := u @ x + beside(x) + 1 <= 4])
    value, dual = problem.solve(), row.dual_value
    assert problem.worst_case(row).value == approx(0, abs=1e-6)
    assert value == approx(by_hand(goal, [hand := support(x) + beside(x) + 1 <= 4]), rel=1e-6)
    assert dual == approx(hand.dual_value, rel=1e-3)


@each_set
def test_uncertain_objectives(region, support):
    x, u = cp.Variable(3), lr.UncertainParameter(3, region)
    simplex = [cp.sum(x) == 1, x >= 0]
    lowest = lr.RobustProblem(cp.Minimize(u @ x + cp.sum_squares(x) + 7), simplex).solve()
    assert lowest == approx(by_hand(cp.Minimize(support(x) + cp.sum_squares(x) + 7), simplex))
    highest = lr.RobustProblem(cp.Maximize(7 + u @ x), simplex).solve()
    assert highest == approx(by_hand(cp.Maximize(7 - support(-x)), simplex))


@each_set
def test_newsvendor_with_parameters_is_compiled_once(region, support):
    x, t, u = cp.Variable(3), cp.Variable(), lr.UncertainParameter(3, region)
    k, p, rate = cp.Parameter(3), cp.Parameter(3, nonneg=True), cp.Parameter(nonneg=True)
    problem = lr.RobustProblem(cp.Minimize(t), [k @ x - rate * p @ cp.minimum(x, u) <= t, x >= 0])
    counterpart = problem.counterpart()
    assert counterpart.is_dpp()
    assert not any(isinstance(leaf, lr.UncertainParameter) for leaf in counterpart.parameters())
    for seed in range(3):
        rng = np.random.default_rng(seed)
        k.value, p.value, rate.value = rng.uniform(1, 2, 3), rng.uniform(2, 4, 3), 1 + seed
        prices, masks = rate.value * p.value, map(np.array, product((0, 1), repeat=3))
        pieces = [k.value @ x - (prices * m) @ x + support(-prices * (1 - m)) <= t for m in masks]
        assert problem.solve() == approx(by_hand(cp.Minimize(t), [*pieces, x >= 0]), abs=1e-5)
    before = problem.value
    u.uncertainty_set = u.uncertainty_set.scaled(0.5)
    assert problem.solve() < before and problem.counterpart() is counterpart


M = RNG.normal(size=(3, 3))
AFFINE = {
    "index": lambda U: U[1:, ::-1],
    "fancy": lambda U: U[[0, 1, 1], [2, 0, 0]],
    "mask": lambda U: U[np.array([[True, False, True], [False, True, True]])],
    "transpose": lambda U: U.T,
    "reshape": lambda U: cp.reshape(U, (3, 2), order="F") + cp.reshape(U, (3, 2), order="C"),
    "sums": lambda U: cp.sum(U, axis=0) + cp.sum(U, axis=1, keepdims=True) - cp.mean(U),
    "cumsum": lambda U: cp.cumsum(U, axis=0) - cp.cumsum(U, axis=1),
    "diff": lambda U: cp.diff(U, axis=1),
    "stacks": lambda U: cp.vstack([cp.hstack([U, -U]), np.ones((1, 6)), cp.vec(U, order="C")]),
    "concatenate": lambda U: cp.concatenate([U, 2 * U], axis=1),
    "diag": lambda U: cp.diag(U[0], 1) + cp.diag(U[1], -1) + cp.diag(U[:, :2])[1],
    "trace": lambda U: cp.trace(M[:, :2] @ U) + cp.vec(cp.upper_tri(M[:, :2] @ U), order="C"),
    "matmul": lambda U: sp.csr_array(M[:, :2]) @ U @ M,
    "batched": lambda U: cp.stack([U, 2 * U]) @ np.stack([M, M.T]) + M[:2, :2] @ cp.stack([U, -U]),
    "axes": lambda U: cp.sum(cp.transpose(cp.broadcast_to(U, (2, 2, 3)), (2, 0, 1)), axis=(0, 2)),
    "multiply": lambda U: cp.multiply(sp.csr_array(M[:2]), U) / M[1:] + cp.multiply(M[0], U),
    "kron": lambda U: cp.kron(M[:2, :2], U) + cp.kron(U, M[1:, 1:]),
    "convolve": lambda U: cp.convolve(M[0, :2], U[1]),
    "outer": lambda U: cp.outer(U[0], M[0]) + cp.vdot(U, M[:2]),
    "einsum": lambda U: cp.einsum("ij,kj->ik", U, M),
}


@pytest.mark.parametrize("atom", AFFINE.values(), ids=AFFINE)
def test_every_affine_atom(atom):
    center, widths = M[:2], abs(M[1:])
    U = lr.UncertainParameter((2, 3), lr.Box(center, widths, 1))
    top = cp.Variable(atom(U).shape)
    lr.RobustProblem(cp.Minimize(cp.sum(top)), [atom(U) <= top]).solve()
    corners = (center + widths * np.reshape(s, (2, 3)) for s in product((-1, 1), repeat=6))
    values = [atom(cp.Constant(corner)).value for corner in corners]
    expected = np.max([v.toarray() if sp.issparse(v) else v for v in values], axis=0)
    assert top.value == approx(expected.reshape(top.shape), abs=1e-6)


def test_no_point_of_the_set_violates_a_row():
    X, u = cp.Variable((2, 3)), lr.UncertainParameter(3, SUPPORTS["ellipsoid"][0])
    row = cp.abs(X @ u - 1) + cp.maximum(u[:2], X[:, 0]) <= 3
    lr.RobustProblem(cp.Maximize(cp.sum(X) - cp.sum_squares(X) / 10), [row]).solve()
    z = np.random.default_rng(0).normal(size=(200_000, 4))
    points = CENTER + 1.5 * z / np.linalg.norm(z, axis=1, keepdims=True) @ SCALE.T
    values = abs(points @ X.value.T - 1) + np.maximum(points[:, :2], X.value[:, 0])
    assert values.max(axis=0) == approx([3, 3], abs=2e-3) and values.max() <= 3 + 1e-6


@pytest.mark.parametrize("factor", [1e-8, 1e-4, 1e5, 1e10])
def test_the_optimum_is_exact_in_any_units(factor):
    x, u = (
        cp.Variable(3),
        lr.UncertainParameter(3, lr.Ellipsoidal(factor * CENTER, factor * SCALE, 1.5)),
    )
    simplex = [cp.sum(x) == 1, x >= 0]
    expected = by_hand(cp.Minimize(SUPPORTS["ellipsoid"][1](x)), simplex)
    assert lr.RobustProblem(cp.Minimize(u @ x), simplex).solve() / factor == approx(expected)
    y = cp.Variable(3)
    total = lr.RobustProblem(cp.Minimize(cp.sum(y)), [u <= y]).solve()
    assert total / factor == approx(np.sum(CENTER + 1.5 * np.linalg.norm(SCALE, axis=1)))


def test_a_plain_problem_refuses_an_uncertain_parameter():
    x, u = cp.Variable(2), lr.UncertainParameter(2)
    problem = cp.Problem(cp.Minimize(cp.sum(x)), [u <= x])
    for route in (
        problem.solve,
        lambda: problem.get_problem_data(cp.CLARABEL),
        lambda: (u + 1).value,
    ):
        with pytest.raises(lr.ModelError, match="RobustProblem"):
            route()


@pytest.mark.parametrize("bound", [1e3, 1e6, 1e9, 1e12])
def test_a_loose_bound_changes_nothing(bound):
    x, u = cp.Variable(3), lr.UncertainParameter(3, SUPPORTS["union"][0])
    expected = by_hand(cp.Minimize(SUPPORTS["union"][1](-x) + cp.sum_squares(x)), [x >= 0])
    problem = lr.RobustProblem(cp.Minimize(-u @ x + cp.sum_squares(x)), [x >= 0, x <= bound])
    assert problem.solve() == approx(expected, rel=1e-6)


@pytest.mark.parametrize("penalty", [1e4, 1e9, 1e12])
def test_an_unused_penalty_changes_nothing(penalty):
    x, slack, u = cp.Variable(3), cp.Variable(3), lr.UncertainParameter(3, SUPPORTS["box"][0])
    goal = cp.Minimize(cp.sum(x) + penalty * cp.sum(slack))
    value = lr.RobustProblem(goal, [u <= x + slack, slack >= 0]).solve()
    assert value == approx(np.sum(CENTER + 2 * WIDTHS), rel=1e-6)


def test_contradictory_equalities_are_infeasible():
    x = cp.Variable(2)
    assert lr.RobustProblem(cp.Minimize(0), [cp.sum(x) == 0, cp.sum(x) == 1]).solve() == np.inf
